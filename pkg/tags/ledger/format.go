package ledger

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const (
	// A ledger says latestVersion only if it has one of that version's fields, because a driver that reads up to
	// baseVersion refuses it.
	baseVersion, latestVersion = 2, 3
	// MaxRevision is the highest revision. The one after it is 1.
	MaxRevision = 999_999_999
)

// ErrNewer is the error for a ledger that only a later version of the driver can read.
var ErrNewer = errors.New("a newer driver wrote it")

// Parse reads a stored ledger, in any of its formats. It returns an empty ledger for empty text, and also along with an
// error.
func Parse(text string) (*Ledger, error) {
	if text == "" {
		return empty(), nil
	}
	var header struct {
		Version *int `json:"version"`
	}
	l, err := empty(), json.Unmarshal([]byte(text), &header)
	switch {
	case err != nil:
	case header.Version == nil:
		err = l.readFormat1(text)
	case *header.Version > latestVersion:
		err = fmt.Errorf("%w: it has version %d, and this one reads up to %d", ErrNewer, *header.Version, latestVersion)
	case *header.Version < baseVersion:
		err = fmt.Errorf("there is no version %d", *header.Version)
	default:
		err = l.read(text)
	}
	if err != nil {
		return empty(), err
	}
	return l, nil
}

// RevisionOf returns the revision of a stored ledger, or zero if it has none.
func RevisionOf(text string) int {
	var header struct {
		Revision int `json:"revision"`
	}
	// The driver reports a ledger that cannot be read.
	_ = json.Unmarshal([]byte(text), &header)
	return header.Revision
}

func empty() *Ledger {
	return &Ledger{Version: baseVersion, Tags: map[string]*Entry{}, Network: map[string]*Entry{}}
}

// readFormat1 reads lists of keys, which meant that a key is ours whatever it holds. It has no other fields, so text that
// has one is a later format that has lost its version.
func (l *Ledger) readFormat1(text string) error {
	var keys struct {
		VM      []string `json:"vm"`
		Network []string `json:"network"`
	}
	err := decodeStrictly(text, &keys)
	for _, key := range keys.VM {
		l.Tags[key] = &Entry{AnyValue: true, New: true}
	}
	for _, name := range keys.Network {
		l.Network[name] = &Entry{AnyValue: true, New: true}
	}
	return err
}

func (l *Ledger) read(text string) error {
	if decodeStrictly(text, l) != nil {
		if err := json.Unmarshal([]byte(text), l); err != nil {
			return err
		}
		l.withUnknown = text
	}
	if l.Tags == nil || l.Network == nil {
		return errors.New("tags and network must be maps")
	}
	if l.Revision < 0 || l.Revision > MaxRevision {
		return errors.New("the revision is out of range")
	}
	for key, e := range l.entries {
		if e == nil {
			return fmt.Errorf("key %s holds nothing", tags.Quote(key.Name))
		}
		// Go reads some times that it cannot write.
		if _, err := e.Written.MarshalJSON(); err != nil {
			return fmt.Errorf("key %s: %w", tags.Quote(key.Name), err)
		}
		if slices.ContainsFunc(e.Values, func(v Value) bool {
			return !slices.Contains(tags.Kinds, v.Kind) || !slices.Contains(tags.Authors, v.By)
		}) {
			return fmt.Errorf("key %s has a value of an unknown kind or author", tags.Quote(key.Name))
		}
	}
	return nil
}

func decodeStrictly(text string, into any) error {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	return decoder.Decode(into)
}

// fold indexes the keys as a cloud compares them. Format 1 kept them as they were typed.
func (l *Ledger) fold(rules *tags.Rules) {
	for key, e := range l.Tags {
		if folded := rules.Fold(key); folded != key {
			delete(l.Tags, key)
			if other := l.Tags[folded]; other != nil {
				e.Values, e.AnyValue = append(e.Values, other.Values...), e.AnyValue || other.AnyValue
			}
			l.Tags[folded] = e
		}
	}
}

// String returns the stored form.
func (l *Ledger) String() string {
	stored := *l
	if l.needsLatestVersion() {
		stored.Version = latestVersion
	} else if l.withUnknown == "" {
		stored.Version = baseVersion
	}
	return Encode(&stored, l.withUnknown)
}

func (l *Ledger) needsLatestVersion() bool {
	for _, e := range l.entries {
		if len(e.Found) > 0 || e.FirstRead != nil {
			return true
		}
	}
	return len(l.Ignored) > 0
}

// encode is for the ledger's own types, which always encode.
func encode[T any](value T) json.RawMessage {
	text, _ := json.Marshal(value)
	return text
}

// KindList is a list of kinds. It can also be stored as true, which stands for all kinds of resource.
type KindList []tags.Kind

// UnmarshalJSON reads both forms.
func (k *KindList) UnmarshalJSON(text []byte) error {
	if string(text) == "true" {
		*k = KindList{tags.Instance, tags.Disk, tags.NIC, tags.Network}
		return nil
	}
	return json.Unmarshal(text, (*[]tags.Kind)(k))
}
