package tags

import (
	"maps"
	"strings"
)

// VolumeUIDKey is the tag that hands a disk over to the PersistentVolume whose UID it holds. It is reserved on every
// cloud, and never written by the driver: to set it must take access to the cloud.
const VolumeUIDKey = "mcm-driver-volume-uid"

// VolumeClaim is what a PersistentVolumeClaim contributes to its volume's tags.
type VolumeClaim struct {
	Namespace, Name string
	// Annotations need hold only those for which ConcernsClaim is true.
	Annotations map[string]string
}

// ConcernsClaim reports whether NewVolumePlan looks at a claim's annotation with this key.
func ConcernsClaim(key string) bool {
	return key != SyncAnnotation && !isAboutNodes(key) && Concerns(key)
}

// NamesClaims reports whether the tags of two volumes can differ by the names of their claims alone.
func (p *Policy) NamesClaims() bool {
	for _, section := range []KindTags{p.Spec.Enforced, p.Spec.Defaults} {
		for _, value := range section.Volume {
			if strings.Contains(value, "${claim") {
				return true
			}
		}
	}
	return false
}

// NewVolumePlan is NewPlan for a persistent volume. The claim takes the place of the pool, but is trusted less: it
// may ask only for the policy's claimKeys, and cannot pause.
func NewVolumePlan(rules *Rules, claim VolumeClaim, operator Operator) *Plan {
	p := &Plan{Rules: rules, Operator: operator, Kinds: []Kind{Volume}}
	var entries []Entry
	if operator.Policy.TagsVolumes() {
		p.claimKeys = rules.keyPatterns(operator.Policy.Spec.ClaimKeys, rules.Fold)
		asked := maps.Clone(claim.Annotations)
		maps.DeleteFunc(asked, func(key, _ string) bool { return !ConcernsClaim(key) })
		for _, e := range Read(nil, asked).Entries {
			entries = append(entries, p.claimEntry(e))
		}
	}
	p.compile(entries, volumeVariables(operator.Namespace, claim))
	return p
}

func (p *Plan) claimEntry(e Entry) Entry {
	switch {
	case e.Outcome == Refused:
		return e
	case e.Kind != Volume:
		return e.refused(&Finding{Code: NotAVolumeTag, Text: e.Key})
	}
	e = p.Rules.sanitized(e)
	if key := p.Rules.Fold(e.CloudKey); key != "" && !p.Rules.Reserved(e.CloudKey) && !p.claimKeys.match(key) {
		return e.denied(&Finding{Code: NotAClaimKey})
	}
	return e
}
