package tags

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

// Plan is the tags that a machine should carry on one cloud.
type Plan struct {
	Rules *Rules
	// Entries lists every requested tag with its outcome, strongest source first.
	Entries []Entry
	class   Class
}

// NewPlan applies a cloud's rules to a request and a class. allowNetwork holds the operator's patterns, in
// the syntax of path.Match, for the network tags that a pool may ask for.
func NewPlan(rules *Rules, request Request, class Class, allowNetwork []string) *Plan {
	p := &Plan{Rules: rules, class: class}
	for _, entry := range request.Entries {
		switch {
		case entry.Outcome == Refused:
		case entry.Network:
			entry = rules.networkEntry(entry, allowNetwork)
		default:
			entry = rules.poolEntry(entry)
		}
		p.Entries = append(p.Entries, entry)
	}
	var fromClass []Entry
	for _, key := range slices.Sorted(maps.Keys(class.Tags)) {
		fromClass = append(fromClass, rules.classEntry(key, class.Tags[key]))
	}
	if len(fromClass) > MaxEntries {
		// Identity outlives the refusal, or a VM would be born hidden from MCM.
		identity := slices.DeleteFunc(slices.Clone(fromClass), func(e Entry) bool { return e.Outcome != Identity })
		fromClass = append(identity, bounded(fromClass)...)
	}
	p.Entries = append(p.Entries, fromClass...)
	p.resolve()
	return p
}

func (r *Rules) poolEntry(e Entry) Entry {
	var err error
	if e.CloudKey, e.CloudValue, err = r.Sanitize(e.Key, e.Value); err != nil {
		return e.refused(err.Error())
	}
	e.Outcome = Applied
	return e
}

func (r *Rules) networkEntry(e Entry, allowed []string) Entry {
	if r.Network == nil {
		return e.refused(r.Provider + " has no network tags; remove it")
	}
	e = r.Network.poolEntry(e)
	matches := func(pattern string) bool {
		ok, _ := path.Match(pattern, e.Key)
		return ok
	}
	if e.Outcome == Applied && !slices.ContainsFunc(allowed, matches) {
		return e.refused("network tags select firewall rules, and the operator's --allow-network-tags does not list this one")
	}
	return e
}

func (r *Rules) classEntry(key, value string) Entry {
	e := Entry{Source: FromClass, Origin: key, Key: key, Value: value, CloudKey: key, CloudValue: value}
	switch {
	case r.isEcho(key):
		e.Outcome, e.Why = Echo, "it is Gardener's copy of a tag label"
	case r.isIdentity(key):
		e.Outcome, e.Why = Identity, "it is set at creation only"
	case r.check(key, value) == nil:
		e.Outcome = Applied
	default:
		return r.poolEntry(e)
	}
	return e
}

// resolve leaves one entry per cloud key. A refused entry still overrides weaker sources, so that a bad
// edit leaves the tag as it is instead of falling back to an older value.
func (p *Plan) resolve() {
	var order []*Entry
	for i := range p.Entries {
		if e := &p.Entries[i]; e.CloudKey != "" && (e.Outcome == Applied || e.Outcome == Refused) {
			order = append(order, e)
		}
	}
	slices.SortStableFunc(order, func(a, b *Entry) int {
		return cmp.Or(
			cmp.Compare(a.Source, b.Source),
			falseFirst(a.Outcome == Refused, b.Outcome == Refused),
			falseFirst(a.Key != a.CloudKey, b.Key != b.CloudKey),
			strings.Compare(a.Key, b.Key),
		)
	})
	type slot struct {
		network bool
		key     string
	}
	winners := map[slot]*Entry{}
	for _, e := range order {
		at := slot{e.Network, p.Rules.Fold(e.CloudKey)}
		winner, taken := winners[at]
		switch {
		case !taken:
			winners[at] = e
		case winner.Source != e.Source:
			e.Outcome, e.Why = Overridden, winner.Name()+" overrides it"
		case e.Outcome == Refused:
		case winner.CloudValue == e.CloudValue:
			e.Outcome, e.Why = Overridden, winner.Name()+" gives the same tag"
		default:
			*e = e.refused(fmt.Sprintf("it collides with %s, which wins the key %s; remove one", winner.Name(), Quote(winner.CloudKey)))
		}
	}
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

// With returns the entries that have this outcome.
func (p *Plan) With(outcome Outcome) []Entry {
	var entries []Entry
	for _, e := range p.Entries {
		if e.Outcome == outcome {
			entries = append(entries, e)
		}
	}
	return entries
}

// Tags returns the tags that a running resource should have. own holds what the class says about this
// resource alone, which overrides the class's tags and yields to the pool's.
func (p *Plan) Tags(own map[string]string) map[string]string {
	want := make(map[string]string, len(p.Entries))
	fromPool := map[string]bool{}
	for _, e := range p.Entries {
		if e.Network {
			continue
		}
		if e.Outcome == Applied {
			want[e.CloudKey] = e.CloudValue
		}
		if e.Source != FromClass {
			fromPool[p.Rules.Fold(e.CloudKey)] = true
		}
	}
	for _, key := range slices.Sorted(maps.Keys(own)) {
		if e := p.Rules.classEntry(key, own[key]); e.Outcome == Applied && !fromPool[p.Rules.Fold(e.CloudKey)] {
			if spelling, _, ok := p.Rules.Lookup(want, e.CloudKey); ok {
				e.CloudKey = spelling
			}
			want[e.CloudKey] = e.CloudValue
		}
	}
	return want
}

// NetworkTags returns the network tags that the pool asks for, as keys with empty values.
func (p *Plan) NetworkTags() map[string]string {
	want := map[string]string{}
	for _, e := range p.Entries {
		if e.Network && e.Outcome == Applied {
			want[e.CloudKey] = ""
		}
	}
	return want
}
