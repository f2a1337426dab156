package status

import (
	"maps"
	"slices"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/internal/cluster"
	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/plan"
)

// noteOtherClouds names those of a namespace's classes that are on other clouds, and reports whether all of them are.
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

func (f *family) noteOtherClouds(r *Report, c Criteria) {
	if c.SkipOtherClouds || !f.isServed() && (c.IsGate() || len(f.Machines) > 0) {
		r.noteOtherClouds(f.Namespace, f.classesInUse(), c)
	}
}

// leavesOut reports whether a pool is being deleted, or is skipped for its cloud.
func (f *family) leavesOut(o *origin, c Criteria) bool {
	class := f.classes[o.template.Spec.Class.Name]
	return o.deleted || c.SkipOtherClouds && class != nil && c.Clouds.IsOther(class.Provider)
}

// isServed reports whether the sidecar has been at work here. Over gRPC it can serve a cloud that this program does not.
func (f *Fleet) isServed() bool {
	return f.Driver.State == cluster.DriverRunning ||
		slices.ContainsFunc(f.Machines, func(m v1alpha1.Machine) bool { return condition.Find(m.Status.Conditions).Type != "" })
}

// classesInUse returns the classes of the selected pools and Machines.
func (f *family) classesInUse() []v1alpha1.MachineClass {
	used := map[string]bool{}
	for _, o := range f.origins {
		used[o.template.Spec.Class.Name] = used[o.template.Spec.Class.Name] || o.listed && !o.deleted
	}
	for i := range f.Machines {
		used[f.Machines[i].Spec.Class.Name] = true
	}
	return slices.DeleteFunc(slices.Clone(f.Classes), func(class v1alpha1.MachineClass) bool { return !used[class.Name] })
}
