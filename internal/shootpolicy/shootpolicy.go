// Package shootpolicy makes one Shoot's policy from the landscape's policy and the owner's providerConfig. The Gardener
// extension and the plan command both use it, so it imports nothing of Gardener.
package shootpolicy

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

// Shoot is what a landscape's policy can refer to. All but Name and Namespace may be empty.
type Shoot struct {
	Name, Namespace, TechnicalID, Seed, Purpose string
}

// Variables returns the variables that the extension adds to the policy.
func (s Shoot) Variables() map[string]string {
	// A project's namespace need not be named after it, so the technical ID is preferred. That is
	// shoot--<project>--<name>, or has single dashes if the Shoot is old.
	project := strings.Trim(strings.TrimSuffix(strings.TrimPrefix(s.TechnicalID, "shoot"), s.Name), "-")
	return map[string]string{
		"shoot":   s.Name,
		"project": cmp.Or(project, strings.TrimPrefix(s.Namespace, "garden-")),
		"seed":    cmp.Or(s.Seed, "unscheduled"),
		"purpose": cmp.Or(s.Purpose, "evaluation"),
	}
}

// Merge returns a Shoot's policy. Variables that the operator's part already has stay as they are.
func Merge(rules *tags.Rules, operator OperatorPart, shoot Shoot, owner Owner) (*tags.Policy, error) {
	spec, variables := operator.Spec, shoot.Variables()
	maps.Copy(variables, spec.Variables)
	spec.Variables = variables
	for _, kind := range tags.Kinds {
		merged := map[string]string{}
		for key, value := range *spec.Defaults.Of(kind) {
			if !owner.overrides(rules, kind, key) {
				merged[key] = value
			}
		}
		maps.Copy(merged, *owner.defaults.Of(kind))
		*spec.Defaults.Of(kind) = merged
	}
	spec.ClaimKeys = slices.Concat(spec.ClaimKeys, owner.claimKeys)
	return policyfile.Parse(spec.Marshal())
}

func largestList(section tags.KindTags, claimKeys []string) (name string, size int) {
	name, size = "claimKeys", len(claimKeys)
	for _, kind := range tags.Kinds {
		if n := len(*section.Of(kind)); n > size {
			name, size = "the kind "+kind.String(), n
		}
	}
	return name, size
}
