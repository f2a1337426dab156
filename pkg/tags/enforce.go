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
			e := Entry{Source: source, Kind: kind, Origin: key, Key: key}
			here := p.expanded(e, written[key], builtIn)
			if here.Outcome == Refused {
				here.Why.OfSubject = p.expanded(e, written[key], withShortSubject(builtIn)).Outcome == Applied
			}
			entries = append(entries, here)
		}
	}
	return entries
}

// expanded gives a policy's entry its value, and maps it to the cloud.
func (p *Plan) expanded(e Entry, written string, builtIn map[string]string) Entry {
	var err error
	e.Value, err = Expand(written, builtIn, p.Operator.Policy.Spec.Variables)
	e = p.Rules.sanitized(e)
	if unset := unsetIn(written, builtIn); unset != "" {
		return e.refused(&Finding{Code: UnsetVariable, Text: unset})
	}
	if err != nil {
		return e.refused(&Finding{Code: BadExpansion, Detail: err.Error()})
	}
	return e
}

// Ignores reports whether the policy lists a cloud key under ignored.
func (p *Plan) Ignores(cloudKey string) bool {
	return p.ignored.match(p.Rules.foldForPolicy(cloudKey))
}

// leaveOutIgnored leaves out the entries whose keys the policy ignores. Identity tags stay, because MCM could not find
// a new VM without them.
func (p *Plan) leaveOutIgnored() {
	why := &Finding{Code: IgnoredKey}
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
