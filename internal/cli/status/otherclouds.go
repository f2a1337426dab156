package status

import (
	"maps"
	"slices"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/internal/plan"
)

// noteOtherClouds names those of a namespace's classes that are on other clouds, and reports whether there are no others.
func (r *Report) noteOtherClouds(namespace string, classes []v1alpha1.MachineClass, c Criteria) (all bool) {
	others, served := map[string][]string{}, false
	for _, class := range classes {
		if c.Clouds.IsOther(class.Provider) {
			others[class.Provider] = append(others[class.Provider], class.Name)
		} else {
			served = true
		}
	}
	for _, provider := range slices.Sorted(maps.Keys(others)) {
		if why := plan.OnOtherCloud(provider, others[provider]...); c.SkipOtherClouds {
			r.Skipped = append(r.Skipped, Problem{namespace, why})
		} else {
			r.Problems, r.Unverifiable = append(r.Problems, Problem{namespace, why + plan.SkipOtherCloudsAdvice}), true
		}
	}
	return len(others) > 0 && !served
}
