package settings

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	tagledger "github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

const (
	version = 1
	// maxLedgerBytes leaves the Machine's other annotations their room. It holds some 400 fields.
	maxLedgerBytes = 64 << 10
	// maxEarlier bounds the values of a shared entry that were asked for and may never have been replaced.
	maxEarlier = 16
)

// ledger is stored in tags.SettingsLedgerAnnotation. It lists the fields that the driver may have written.
type ledger struct {
	Version int `json:"version"`
	// Revision counts the changes of what is requested, as in the ledger of tags.
	Revision int `json:"revision"`
	// Fields is indexed by a Field's Path, a space and its Item.
	Fields map[string]*entry `json:"fields"`
}

type entry struct {
	Value  string `json:"value"`
	By     author `json:"by,omitempty"`
	Shared bool   `json:"shared,omitempty"`
	Hidden bool   `json:"hidden,omitempty"`
	// Earlier holds the values of a shared entry that Value replaces. They are ours too.
	Earlier []string `json:"earlier,omitempty"`
	Dropped bool     `json:"dropped,omitempty"`
	// Changed is when the entry was last dropped or given another value. A write of the former one may have been sent until then.
	Changed time.Time `json:"changed,omitzero"`
}

// asksFor reports whether the entry, which may be nil, has the same aim as a Want.
func (e *entry) asksFor(want Want) bool {
	return e != nil && e.Dropped == want.Remove && (want.Remove || e.Value == want.target())
}

func (f Field) key() string {
	if f.Item == "" {
		return f.Path
	}
	return f.Path + " " + f.Item
}

func fieldOf(key string) Field {
	path, item, _ := strings.Cut(key, " ")
	return Field{Path: path, Item: item}
}

// recorded returns one of the field's values in the form in which it may be stored.
func (w Want) recorded(value string) string {
	if !w.Hidden {
		return value
	}
	sum := sha256.Sum256([]byte(value))
	return fmt.Sprintf("%x", sum[:8])
}

// parseLedger returns an empty ledger for empty text, and also along with an error.
func parseLedger(text string) (*ledger, error) {
	empty := &ledger{Version: version, Fields: map[string]*entry{}}
	if text == "" {
		return empty, nil
	}
	l := &ledger{}
	switch err := json.Unmarshal([]byte(text), l); {
	case l.Version > version:
		return empty, fmt.Errorf("%w: it has version %d, and this one reads up to %d", tagledger.ErrNewer, l.Version, version)
	case err != nil:
		return empty, err
	case l.Version != version || l.Fields == nil || l.Revision < 0 || l.Revision > tagledger.MaxRevision:
		return empty, errors.New("it lacks a valid version, revision or map of fields")
	}
	for key, e := range l.Fields {
		if e == nil || fieldOf(key).key() != key {
			return empty, fmt.Errorf("the field %q holds nothing, or its name ends in a space", key)
		}
		// Go reads some times that it cannot write.
		if _, err := e.Changed.MarshalJSON(); err != nil {
			return empty, fmt.Errorf("the field %q: %w", key, err)
		}
	}
	return l, nil
}

// Stored returns the ledger's stored form.
func (m *Machine) Stored() string {
	return tagledger.Encode(m.ledger, m.stored)
}

// Declare enters the plan in the ledger, and reports whether that changed it. It must then be stored before anything is written.
func (m *Machine) Declare(now time.Time) (changed bool) {
	if !m.mayChangeLedger() {
		return false
	}
	now = now.UTC().Truncate(time.Second).Add(time.Second)
	wanted := map[string]bool{}
	for _, want := range m.Plan.Wants {
		wanted[want.key()] = true
		if want.Way == InPlace && (m.Launching || m.holdOf(want) == "") {
			changed = m.ledger.enter(want, m.Plan.authorOf(want), now) || changed
		}
	}
	for key, e := range m.ledger.Fields {
		// While a pool does not follow its class, our entries in shared sets stay as they are, and stay ours.
		stays := wanted[key] || e.Shared && !m.Plan.FollowClass || m.Plan.doubts(e.By) || m.Paused && e.By != byPolicy
		if !e.Dropped && !stays {
			e.Dropped, e.Changed, changed = true, now, true
		}
	}
	if !changed {
		return false
	}
	m.ledger.Revision = m.ledger.Revision%tagledger.MaxRevision + 1
	if size := len(m.Stored()); size > maxLedgerBytes {
		m.ledger, _ = parseLedger(m.stored)
		m.Unusable = fmt.Errorf("it would take %d KiB, and the limit is %d", size>>10, maxLedgerBytes>>10)
		return false
	}
	return true
}

func (l *ledger) enter(want Want, by author, now time.Time) (changed bool) {
	value, e := want.recorded(want.Value), l.Fields[want.key()]
	switch {
	case e == nil:
		l.Fields[want.key()] = &entry{Value: value, By: by, Shared: want.Shared, Hidden: want.Hidden}
		return true
	case e.Value == value && !e.Dropped:
		changed, e.By = e.By != by, by
		return changed
	case e.Shared:
		e.Earlier = slices.DeleteFunc(append(e.Earlier, e.Value), func(earlier string) bool { return earlier == value })
		// The oldest is the likeliest to be on a VM that has taken none of the others.
		if len(e.Earlier) > maxEarlier {
			e.Earlier = slices.Delete(e.Earlier, 1, 2)
		}
	}
	e.Value, e.By, e.Dropped, e.Changed = value, by, false, now
	return true
}

// Settle takes out of the ledger what no write can bring back, and reports whether that changed it. steps are a whole Diff.
func (m *Machine) Settle(steps []Step, now time.Time) (changed bool) {
	if !m.mayChangeLedger() {
		return false
	}
	// In a pause the plan can have a value that the ledger lacks, and its match says nothing about the ledger's.
	inPlace := map[string]bool{}
	for _, step := range steps {
		inPlace[step.key()] = step.Outcome == Matches && m.ledger.Fields[step.key()].asksFor(step.Want)
	}
	for key, e := range m.ledger.Fields {
		_, recent := m.History.recent(fieldOf(key), now)
		switch atRest := !recent && now.Sub(e.Changed) >= tagledger.LateWrites && (!e.Shared || inPlace[key]); {
		case atRest && e.Dropped:
			delete(m.ledger.Fields, key)
			delete(m.History.sent, fieldOf(key))
			changed = true
		case atRest && e.Earlier != nil:
			e.Earlier, changed = nil, true
		}
	}
	return changed
}
