package tags

import (
	"cmp"
	"encoding/json"
	"slices"
)

// Key is a tag's key, in the form in which the cloud compares keys, or the name of a network tag.
type Key struct {
	Network bool
	Name    string
}

// Value is a value that a plan may put on the resources of a kind.
type Value struct {
	Text string
	Kind Kind
	By   Author
}

// Author says who asks for a value.
type Author string

// The authors.
const (
	// ByPool is the pool's nodeTemplate or, for a persistent volume, its PersistentVolumeClaim.
	ByPool  Author = ""
	ByClass Author = "class"
	// ByClassDisk is the class's entry for one disk. Its values are corrected but never removed.
	ByClassDisk Author = "classDisk"
	// ByDefault is one of the policy's defaults, and ByEnforced one of its enforced tags.
	ByDefault  Author = "policy"
	ByEnforced Author = "enforced"
)

// Authors lists them all, the weakest first.
var Authors = []Author{ByDefault, ByClass, ByPool, ByEnforced, ByClassDisk}

// IsPolicy reports whether the author is the operator's policy.
func (a Author) IsPolicy() bool {
	return a == ByDefault || a == ByEnforced
}

// Compare orders authors, the weakest first.
func (a Author) Compare(b Author) int {
	return slices.Index(Authors, a) - slices.Index(Authors, b)
}

// Requested returns each key's values, in such an order that on each kind of resource the last one that reaches it wins.
// The caller must not change the result, nor that of the next two methods.
func (p *Plan) Requested() map[Key][]Value {
	return p.requested
}

// Fallbacks returns the class's overridden values, which any VM may have been launched with.
func (p *Plan) Fallbacks() map[Key][]Value {
	return p.fallbacks
}

// LaunchOnly returns the other values that a launch by this driver may leave on a resource although they are not
// requested there.
func (p *Plan) LaunchOnly() map[Key][]Value {
	return p.launchOnly
}

// AuthorOn returns the author of a tag that a resource should have.
func (p *Plan) AuthorOn(kind Kind, key, value string) Author {
	if winner := p.Winner(kind, key); winner != nil && winner.CloudValue == value {
		return winner.Source.author()
	}
	return ByClass
}

// listValues works out the values that the ledger must hold for this plan.
func (p *Plan) listValues() {
	for _, name := range p.classNetwork() {
		p.list(&p.requested, Key{true, name}, Value{By: ByClass})
	}
	for _, e := range p.With(Applied) {
		p.list(&p.requested, p.keyOf(e), valueOf(e))
	}
	for _, own := range p.class.Disks {
		for key, value := range p.Tags(Disk, own) {
			if common, ok := p.wanted[Disk][key]; !ok || common != value {
				p.list(&p.requested, Key{false, p.Rules.Fold(key)}, Value{Text: value, Kind: Disk, By: ByClassDisk})
			}
		}
	}
	for _, e := range p.Entries {
		// A launch uses the class's value or the default if the pool's value is refused, so the ledger must list those
		// too.
		fallback := e.Outcome == Overridden && e.Source >= FromClass &&
			!p.Rules.Reserved(e.CloudKey) && !p.Ignores(e.CloudKey) && p.Rules.check(e.CloudKey, e.CloudValue) == nil
		v := valueOf(e)
		if fallback && e.Source == FromClass {
			p.list(&p.fallbacks, p.keyOf(e), v)
		} else if fallback {
			p.list(&p.launchOnly, p.keyOf(e), v)
		}
		// Disks that inherit the VM's tags also get the ones meant for the VM alone. Listing them lets a pass remove
		// them.
		if v.Kind = Disk; p.Rules.DisksInherit && e.Kind == Instance && (fallback || e.Outcome == Applied) {
			p.list(&p.launchOnly, p.keyOf(e), v)
		}
	}
	for _, values := range p.requested {
		slices.SortStableFunc(values, func(a, b Value) int { return cmp.Or(a.By.Compare(b.By), cmp.Compare(a.Kind, b.Kind)) })
	}
}

func (p *Plan) list(to *map[Key][]Value, at Key, v Value) {
	same := func(other Value) bool { return other.Text == v.Text && other.Kind == v.Kind }
	if !slices.ContainsFunc((*to)[at], same) && !slices.ContainsFunc(p.requested[at], same) {
		*to = withEntry(*to, at, append((*to)[at], v))
	}
}

func (p *Plan) keyOf(e Entry) Key {
	return Key{e.Kind == Network, p.Rules.Fold(e.CloudKey)}
}

func valueOf(e Entry) Value {
	v := Value{Text: e.CloudValue, By: e.Source.author()}
	// Network tags have a section of the ledger to themselves.
	if e.Kind != Network {
		v.Kind = e.Kind
	}
	return v
}

// refuseExcess refuses the entries beyond MaxRequestedBytes. The pool's are refused before the class's.
func refuseExcess(entries []Entry) {
	// This allows for the JSON field names and the progress that a ledger stores with a value.
	const overhead = 200
	left := MaxRequestedBytes
	for _, ofClass := range []bool{true, false} {
		for i, e := range entries {
			if e.Outcome != Applied || (e.Source == FromClass) != ofClass {
				continue
			}
			text, _ := json.Marshal([]string{e.CloudKey, e.CloudValue})
			if left -= len(text) + overhead; left < 0 {
				entries[i] = e.refused(&Finding{Code: OverLedgerLimit, Limit: MaxRequestedBytes})
			}
		}
	}
}

func withEntry[K comparable, V any](m map[K]V, key K, value V) map[K]V {
	if m == nil {
		m = map[K]V{}
	}
	m[key] = value
	return m
}
