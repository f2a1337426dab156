package tags

import (
	"cmp"
	"maps"
	"slices"
)

// policyEntries returns a section's tags for the plan's kinds. One policy serves every cloud, so a kind that this
// cloud lacks is skipped.
func (p *Plan) policyEntries(source Source, section KindTags, builtIn map[string]string) (entries []Entry) {
	for _, kind := range Kinds {
		if !slices.Contains(p.Kinds, cmp.Or(kind, Instance)) {
			continue
		}
		written := *section.Of(kind)
		for _, key := range slices.Sorted(maps.Keys(written)) {
			value, err := Expand(written[key], builtIn, p.Operator.Policy.Spec.Variables)
			e := p.Rules.sanitized(Entry{Source: source, Kind: kind, Origin: key, Key: key, Value: value})
			if unset := unsetIn(written[key], builtIn); unset != "" {
				e = e.refused("it uses " + unset + ", which has no value here")
			} else if err != nil {
				e = e.refused(err.Error())
			}
			entries = append(entries, e)
		}
	}
	return entries
}

// Ignores reports whether the policy lists a cloud key under ignored.
func (p *Plan) Ignores(cloudKey string) bool {
	return p.ignored.match(p.Rules.Fold(cloudKey))
}

// leaveOutIgnored leaves out the entries whose keys the policy ignores. Identity tags stay, because MCM could not find
// a new VM without them.
func (p *Plan) leaveOutIgnored() {
	const why = "the operator's policy lists the key under ignored, so it is never written"
	for i, e := range p.Entries {
		switch {
		case e.Kind == Network || e.CloudKey == "" || e.Outcome != Applied && e.Outcome != Refused || !p.Ignores(e.CloudKey):
		case e.Source == FromClass:
			p.Entries[i].Outcome, p.Entries[i].Why = Overridden, why
		default:
			p.Entries[i] = e.denied(why)
		}
	}
}
