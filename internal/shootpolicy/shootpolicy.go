// Package shootpolicy makes one Shoot's policy from the landscape's policy and the owner's providerConfig. The Gardener
// extension and the plan command both use it, so it imports nothing of Gardener.
package shootpolicy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

// The operator and the owner each have a fixed share of a policy's limits. An owner's part that was good therefore
// stays good, whatever the operator changes.
const (
	maxLandscapeBytes   = policyfile.MaxBytes - maxOwnerBytes
	maxLandscapeEntries = tags.MaxEntries - maxOwnerEntries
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

// CheckLandscape returns an error unless Merge succeeds on this policy for every Shoot and every Owner.
func CheckLandscape(spec tags.PolicySpec) error {
	longest := Shoot{}.Variables()
	for _, name := range slices.Sorted(maps.Keys(longest)) {
		if _, taken := spec.Variables[name]; taken {
			return fmt.Errorf("variables.%s: the extension sets this variable; choose another name", name)
		}
		// The limit of a value applies after expansion, and no name is longer than this.
		longest[name] = strings.Repeat("x", 63)
	}
	maps.Copy(longest, spec.Variables)
	spec.Variables = longest
	text := spec.Marshal()
	if len(text) > maxLandscapeBytes {
		return fmt.Errorf("it is larger than %d KiB, which leaves too little room for a Shoot's own tags", maxLandscapeBytes>>10)
	}
	if name, size := largestList(spec.Defaults, spec.ClaimKeys); size > maxLandscapeEntries {
		return fmt.Errorf("%s has %d entries and the limit is %d, which leaves room for a Shoot's own", name, size, maxLandscapeEntries)
	}
	_, err := policyfile.Parse(text)
	return err
}

// Merge returns a Shoot's policy. Variables that the spec already has stay as they are.
func Merge(rules *tags.Rules, spec tags.PolicySpec, shoot Shoot, owner Owner) (*tags.Policy, error) {
	variables := shoot.Variables()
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
