package fleet

import (
	"maps"
	"strings"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// PoolName returns the value of ${pool} for a Machine. That is the first of these that it has: Gardener's pool label,
// the name of its MachineDeployment, the name of its MachineSet, and its own name.
func PoolName(machine *v1alpha1.Machine) string {
	if name := machine.Spec.NodeTemplateSpec.Labels[tags.PoolLabel]; name != "" {
		return name
	}
	return DeploymentName(machine)
}

// DeploymentName is PoolName without Gardener's label. Gardener has one MachineDeployment for each zone of a pool.
func DeploymentName(machine *v1alpha1.Machine) string {
	set := metav1.GetControllerOfNoCopy(machine)
	if set == nil {
		return machine.Name
	}
	// The sidecar has no permission to read MachineSets. But a MachineDeployment names its MachineSets <name>-<hash>,
	// and puts this label on their Machines.
	if dash := strings.LastIndexByte(set.Name, '-'); dash > 0 && machine.Labels[v1alpha1.DefaultMachineDeploymentUniqueLabelKey] != "" {
		return set.Name[:dash]
	}
	return set.Name
}

// WithPoolName returns a shallow copy of a Machine whose nodeTemplate names its pool, as the driver expects.
func WithPoolName(machine *v1alpha1.Machine) *v1alpha1.Machine {
	named := *machine
	named.Spec.NodeTemplateSpec.Labels = map[string]string{}
	maps.Copy(named.Spec.NodeTemplateSpec.Labels, machine.Spec.NodeTemplateSpec.Labels)
	named.Spec.NodeTemplateSpec.Labels[tags.PoolLabel] = PoolName(machine)
	return &named
}
