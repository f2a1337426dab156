package tags

import (
	"maps"
	"slices"
	"strings"
)

// Unmet is a tag that the policy requires and that a plan lacks.
type Unmet struct {
	Key string
	Why *Finding
	// nearMiss remarks on a tag that was probably meant to be this one.
	nearMiss string
}

func (u Unmet) String() string {
	return "the operator's policy requires the tag " + Quote(u.Key) + ": " + u.Why.String() + u.nearMiss
}

// plannedValue returns the value that a key is planned to have on one kind of resource. Both the key and the value are as
// the user typed them, before they are mapped to the cloud's characters. own has the same meaning as in Plan.Tags.
func (p *Plan) plannedValue(kind Kind, own map[string]string, key string) (value string, ok bool) {
	cloudKey := mapped(p.Rules.MapKey, key)
	_, value, ok = p.Rules.Lookup(p.Tags(kind, own), cloudKey)
	if winner := p.Winner(kind, cloudKey); ok && winner != nil && winner.CloudValue == value {
		return winner.Value, true
	}
	for _, e := range p.With(Identity) {
		if p.Rules.Fold(e.CloudKey) == p.Rules.Fold(cloudKey) {
			return e.Value, true
		}
	}
	return value, ok
}

// Lacks checks that a key is planned for the VM and for each of its disks, with a value for which accepts returns true.
// It returns what is wrong, or nil. wanted completes the sentence "the value must", as in `match ".+"`.
func (p *Plan) Lacks(key, wanted string, accepts func(value string) bool) *Finding {
	return p.lacks(func(Kind) string { return key }, wanted, accepts)
}

func (p *Plan) lacks(keyOn func(Kind) string, wanted string, accepts func(value string) bool) *Finding {
	disks := p.class.Disks
	if len(disks) == 0 {
		disks = []map[string]string{nil}
	}
	var missing []Kind
	for i, own := range append([]map[string]string{nil}, disks...) {
		kind := Instance
		if i > 0 {
			kind = Disk
		}
		value, ok := p.plannedValue(kind, own, keyOn(kind))
		if ok && !accepts(value) {
			return &Finding{Code: WrongValue, Text: value, On: []Kind{kind}, Detail: wanted}
		}
		if !ok && !slices.Contains(missing, kind) {
			missing = append(missing, kind)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return &Finding{Code: MissingTag, On: missing, Detail: wanted}
}

// requiredSpelling returns a required key as the policy enforces it, if it does. No pool could add it in another case.
func (p *Plan) requiredSpelling(kind Kind, key string) string {
	if enforced := p.Enforced(kind, mapped(p.Rules.MapKey, key)); enforced != nil {
		return enforced.Key
	}
	return key
}

// Requires reports whether the policy lists a cloud key under required.
func (p *Plan) Requires(cloudKey string) bool {
	return slices.Contains(p.requiredKeys, p.Rules.Fold(cloudKey))
}

func (p *Plan) checkRequired() {
	policy := p.Operator.Policy
	if !policy.InForce() {
		return
	}
	for _, key := range slices.Sorted(maps.Keys(policy.required)) {
		p.requiredKeys = append(p.requiredKeys, p.Rules.Fold(mapped(p.Rules.MapKey, key)))
		wanted := "not be empty"
		if pattern := policy.Spec.Required[key]; pattern != "" {
			// The pattern is not quoted, because that would double each backslash.
			wanted = "match " + Printable(Shorten(strings.TrimSpace(pattern)))
		}
		why := p.lacks(func(kind Kind) string { return p.requiredSpelling(kind, key) }, wanted, func(value string) bool {
			// The expression prefers the longest match, so it finds the whole value if that matches.
			span := policy.required[key].FindStringIndex(value)
			return span != nil && span[1]-span[0] == len(value)
		})
		// The policy's reader refuses this, unless only this cloud's spelling makes the two keys one.
		if why != nil && p.Ignores(mapped(p.Rules.MapKey, key)) {
			why = &Finding{Code: RequiredAndIgnored, Provider: p.Rules.Provider}
		}
		switch {
		case why == nil:
		case why.Code == MissingTag:
			p.Unmet = append(p.Unmet, Unmet{key, why, p.NearMiss(key)})
		default:
			p.Unmet = append(p.Unmet, Unmet{Key: key, Why: why})
		}
	}
}
