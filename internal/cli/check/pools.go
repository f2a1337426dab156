package check

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/internal/cluster"
	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// templates returns the next Machine of each MachineDeployment, and of each MachineSet that belongs to none. A selector
// picks Machines, so it leaves these out.
func (c Checker) templates(ctx context.Context, f *cluster.Fleet) (next []v1alpha1.Machine, _ error) {
	if f.Selected {
		return nil, nil
	}
	// fleet.PoolName gives a Machine without a pool label and an owner its own name, which is here that of the pool.
	add := func(name string, template v1alpha1.MachineTemplateSpec) {
		template.Spec.ProviderID = ""
		next = append(next, v1alpha1.Machine{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: template.Spec})
	}
	err := errors.Join(
		cluster.Each(ctx, c.Control, cluster.MachineDeployments, f.Namespace, nil, func(d *v1alpha1.MachineDeployment) { add(d.Name, d.Spec.Template) }),
		cluster.Each(ctx, c.Control, cluster.MachineSets, f.Namespace, nil, func(set *v1alpha1.MachineSet) {
			if metav1.GetControllerOfNoCopy(set) == nil {
				add(set.Name, set.Spec.Template)
			}
		}))
	return next, err
}

// poolsOf returns the pools of each class, by the class's name. A pool whose Machines have different nodeTemplates, as in a
// rolling update, has an entry for each.
func poolsOf(f *cluster.Fleet, templates []v1alpha1.Machine, fail func(error)) map[string][]driver.Pool {
	pools, index, missing := map[string][]driver.Pool{}, map[string]int{}, map[string]bool{}
	add := func(kind string, machine *v1alpha1.Machine) {
		class, template := f.Class(machine.Spec.Class.Name), fleet.WithPoolName(machine).Spec.NodeTemplateSpec
		if class.Object == nil {
			if !missing[class.Name] {
				fail(fmt.Errorf("the MachineClass %s of %s %s does not exist", tags.Quote(class.Name), kind, machine.Name))
			}
			missing[class.Name] = true
			return
		}
		pool := driver.Pool{MachineClass: class.Object, Labels: forLaunch(template.Labels), Annotations: forLaunch(template.Annotations)}
		// fmt prints a map in key order.
		key := fmt.Sprintf("%q %q %q", class.Name, pool.Labels, pool.Annotations)
		if _, known := index[key]; !known {
			index[key], pools[class.Name] = len(pools[class.Name]), append(pools[class.Name], pool)
		}
		if members := &pools[class.Name][index[key]].Machines; machine.Spec.ProviderID != "" && machine.DeletionTimestamp == nil {
			*members = append(*members, driver.Member{Name: machine.Name, ProviderID: machine.Spec.ProviderID})
		}
	}
	for i := range f.Machines {
		add("Machine", &f.Machines[i])
	}
	for i := range templates {
		add("pool", &templates[i])
	}
	return pools
}

func forLaunch(entries map[string]string) map[string]string {
	kept := maps.Clone(entries)
	maps.DeleteFunc(kept, func(key, _ string) bool { return !cluster.ConcernsLaunch(key) })
	return kept
}

// PoolOfClass stands in for the pool of a class that none uses yet. It has the class's name, and asks for no tags.
func PoolOfClass(class *v1alpha1.MachineClass) driver.Pool {
	return driver.Pool{MachineClass: class, Labels: map[string]string{tags.PoolLabel: class.Name}}
}
