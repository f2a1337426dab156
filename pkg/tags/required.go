package tags

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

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
// It returns what is wrong, or "". wanted completes the sentence "the value must", as in `match ".+"`.
func (p *Plan) Lacks(key, wanted string, accepts func(value string) bool) string {
	disks := p.class.Disks
	if len(disks) == 0 {
		disks = []map[string]string{nil}
	}
	var missing []string
	for i, own := range append([]map[string]string{nil}, disks...) {
		kind, name := Instance, "the VM"
		if i > 0 {
			kind, name = Disk, "a disk"
		}
		value, ok := p.plannedValue(kind, own, key)
		if ok && !accepts(value) {
			return fmt.Sprintf("it is %s on %s and must %s", Quote(value), name, wanted)
		}
		if !ok && !slices.Contains(missing, name) {
			missing = append(missing, name)
		}
	}
	switch len(missing) {
	case 0:
		return ""
	case 1:
		return "it is missing on " + missing[0] + "; ask for it with the kind vm"
	}
	return "it is missing; add it to the pool, with a value that must " + wanted
}

// requires reports whether the policy lists a cloud key under required.
func (p *Plan) requires(cloudKey string) bool {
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
		why := p.Lacks(key, wanted, func(value string) bool {
			// The expression prefers the longest match, so it finds the whole value if that matches.
			span := policy.required[key].FindStringIndex(value)
			return span != nil && span[1]-span[0] == len(value)
		})
		if why != "" {
			p.Unmet = append(p.Unmet, "the operator's policy requires the tag "+Quote(key)+": "+why)
		}
	}
}
