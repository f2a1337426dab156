package tags

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
)

// Record lists the cloud keys that are ours to remove. It is stored in RecordAnnotation.
type Record struct {
	VM      []string `json:"vm"`
	Network []string `json:"network"`
}

// ParseRecord reads RecordAnnotation. The empty text is the empty record.
func ParseRecord(text string) (Record, error) {
	var r Record
	if text == "" {
		return r, nil
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	// Rewriting a record with fields that we do not know would lose them.
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&r); err != nil {
		return Record{}, err
	}
	if strings.TrimSpace(text[decoder.InputOffset():]) != "" {
		return Record{}, errors.New("text follows the record")
	}
	return Record{VM: sortedSet(r.VM), Network: sortedSet(r.Network)}, nil
}

// String returns the stored form.
func (r Record) String() string {
	text, _ := json.Marshal(Record{VM: append([]string{}, r.VM...), Network: append([]string{}, r.Network...)})
	return string(text)
}

// Equal reports whether both records hold the same keys.
func (r Record) Equal(other Record) bool {
	return slices.Equal(r.VM, other.VM) && slices.Equal(r.Network, other.Network)
}

// Without returns the keys of r that other lacks.
func (r Record) Without(other Record) Record {
	without := func(keys, drop []string) []string {
		drop = slices.Sorted(slices.Values(drop))
		return slices.DeleteFunc(slices.Clone(keys), func(key string) bool { _, found := slices.BinarySearch(drop, key); return found })
	}
	return Record{VM: without(r.VM, other.VM), Network: without(r.Network, other.Network)}
}

// Claim returns the record with every key that the plan may write. It must be stored before any is written.
func (p *Plan) Claim(r Record) Record {
	keys := slices.Clone(r.VM)
	known := map[string]bool{}
	for _, key := range keys {
		known[p.Rules.Fold(key)] = true
	}
	for _, key := range p.vmKeys() {
		if !known[p.Rules.Fold(key)] {
			keys, known[p.Rules.Fold(key)] = append(keys, key), true
		}
	}
	return Record{VM: sortedSet(keys), Network: sortedSet(slices.AppendSeq(slices.Clone(r.Network), maps.Keys(p.NetworkTags())))}
}

// Dropped returns the recorded keys that nothing asks for any more. It is empty while an entry is refused,
// since the refused entry may be the new name of a dropped key.
func (p *Plan) Dropped(r Record) Record {
	var dropped Record
	if len(p.With(Refused)) > 0 {
		return dropped
	}
	wanted := p.Rules.spellings(p.Tags(nil))
	for _, key := range r.VM {
		if _, ok := wanted[p.Rules.Fold(key)]; !ok {
			dropped.VM = append(dropped.VM, key)
		}
	}
	network := p.NetworkTags()
	for _, name := range r.Network {
		if _, ok := network[name]; !ok && !slices.Contains(p.class.Network, name) {
			dropped.Network = append(dropped.Network, name)
		}
	}
	return dropped
}

// vmKeys includes overridden class keys, which a launch falls back to when the pool's entry is refused.
func (p *Plan) vmKeys() []string {
	var keys []string
	for _, outcome := range []Outcome{Applied, Overridden} {
		for _, e := range p.With(outcome) {
			if !e.Network && !p.Rules.isIdentity(e.CloudKey) && p.Rules.check(e.CloudKey, e.CloudValue) == nil {
				keys = append(keys, e.CloudKey)
			}
		}
	}
	return keys
}

func sortedSet(keys []string) []string {
	slices.Sort(keys)
	return slices.Compact(keys)
}
