package tags

import (
	"maps"
	"slices"
)

// Launch is the tags with which a new machine is created.
type Launch struct {
	// base is the plan without the pool's entries.
	plan, base *Plan
	machine    string
	without    []Tag
}

// Tag is one tag that a launch could do without, as the cloud spells it.
type Tag struct {
	Key, Value string
	Network    bool
	// FromClass is true for the class's and the policy's tags, and false for the pool's.
	FromClass bool
	// Mandatory says that the policy enforces this tag, or requires its key.
	Mandatory bool
}

// Launch returns the tags for creating the named machine.
func (p *Plan) Launch(machine string) Launch {
	return Launch{plan: p, base: NewPlan(p.Rules, Request{Pool: p.pool}, Class{Tags: p.class.Tags}, p.Operator), machine: machine}
}

// Optional returns the tags that may be left out if the cloud refuses them: the pool's, then the others. Those that
// identify the VM are not among them, nor the class's network tags, which select its firewall rules.
func (l Launch) Optional() (optional []Tag) {
	add := func(e Entry, fromClass bool) {
		tag := Tag{Key: e.CloudKey, Value: e.CloudValue, Network: e.Kind == Network, Mandatory: l.isMandatory(e)}
		// Gardener copies a pool's labels into its class, and several kinds can ask for one tag.
		if !slices.ContainsFunc(optional, func(t Tag) bool { t.FromClass = false; return t == tag }) {
			tag.FromClass = fromClass
			optional = append(optional, tag)
		}
	}
	for _, e := range l.plan.With(Applied) {
		if e.Source.author() == ByPool && (e.Kind != Network || !slices.Contains(l.plan.class.Network, e.CloudKey)) {
			add(e, false)
		}
	}
	for _, e := range l.base.With(Applied) {
		add(e, true)
	}
	return optional
}

// isMandatory also covers a pool's entry that equals an enforced one, since leaving out one leaves out both.
func (l Launch) isMandatory(e Entry) bool {
	return e.Kind != Network && (l.plan.Requires(e.CloudKey) || slices.ContainsFunc(l.plan.Kinds, func(kind Kind) bool {
		return l.plan.AuthorOn(kind, e.CloudKey, e.CloudValue) == ByEnforced
	}))
}

// Without returns the launch without these tags. If the pool's value for a key is left out, the class's value or the
// default is used.
func (l Launch) Without(tags []Tag) Launch {
	l.without = tags
	return l
}

func (l Launch) leavesOut(key, value string, network bool) bool {
	return slices.ContainsFunc(l.without, func(t Tag) bool {
		return t.Network == network && t.Value == value && l.plan.Rules.Fold(t.Key) == l.plan.Rules.Fold(key)
	})
}

// Tags returns all tags of one new resource. Those by which it is found are always included. The others fill the remaining
// slots in this order: enforced tags, required ones, the class's reserved keys, its other keys, the pool's, the
// defaults. own has the same meaning as in Plan.Tags.
func (l Launch) Tags(kind Kind, own map[string]string) map[string]string {
	rules, reserved := l.plan.Rules, l.plan.ReservedTags(l.machine, own)
	tags := maps.Clone(reserved)
	maps.DeleteFunc(tags, func(key, _ string) bool { return key != rules.NameKey && (rules.FindsVM == nil || !rules.FindsVM(key)) })
	add := func(key, value string) {
		if _, _, taken := rules.Lookup(tags, key); !taken && rules.Slots(tags) < rules.MaxTags && !l.leavesOut(key, value, false) {
			tags[key] = value
		}
	}
	want, base := l.plan.Tags(kind, own), l.base.Tags(kind, own)
	addOfBase := func(by Author) {
		for _, key := range slices.Sorted(maps.Keys(base)) {
			if l.base.AuthorOn(kind, key, base[key]) != by {
				continue
			}
			if spelling, value, ok := rules.Lookup(want, key); ok {
				add(spelling, value)
			}
			// This has an effect only if the pool's entry for the key was refused or left out.
			add(key, base[key])
		}
	}
	addOfBase(ByEnforced)
	for _, key := range l.plan.requiredKeys {
		for _, source := range []map[string]string{reserved, want, base} {
			if spelling, value, ok := rules.Lookup(source, key); ok {
				add(spelling, value)
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(reserved)) {
		add(key, reserved[key])
	}
	addOfBase(ByClass)
	for _, key := range slices.Sorted(maps.Keys(want)) {
		if l.plan.AuthorOn(kind, key, want[key]) == ByPool {
			add(key, want[key])
		}
	}
	addOfBase(ByDefault)
	return tags
}

// ReservedTags returns the name and the class's reserved tags for a resource of the named machine. They are set at launch only.
func (p *Plan) ReservedTags(machine string, own map[string]string) map[string]string {
	rules, tags := p.Rules, map[string]string{}
	if rules.NameKey != "" {
		tags[rules.NameKey] = machine
	}
	for _, declared := range []map[string]string{own, p.class.Tags} {
		for _, key := range slices.Sorted(maps.Keys(declared)) {
			if _, _, taken := rules.Lookup(tags, key); !taken && rules.classEntry(key, declared[key]).Outcome == Identity {
				tags[key] = declared[key]
			}
		}
	}
	return tags
}

// NetworkTags returns the class's network tags in their order, then the pool's as far as they fit.
func (l Launch) NetworkTags() []string {
	names := slices.Clone(l.plan.class.Network)
	for _, name := range slices.Sorted(maps.Keys(l.plan.NetworkTags())) {
		if !slices.Contains(names, name) && len(names) < l.plan.Rules.Network.MaxTags && !l.leavesOut(name, "", true) {
			names = append(names, name)
		}
	}
	return names
}
