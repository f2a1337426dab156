package landscape

import (
	"context"
	"fmt"
	"strings"

	machinev1alpha1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

// VM is what the API server and the cloud know of one machine.
type VM struct {
	Machine *machinev1alpha1.Machine
	// Reason is that of the Node's VMTagsSynced condition, or empty if it has none.
	Reason driver.Reason
	// Settings is the Node's VMSettingsSynced condition, or the zero condition.
	Settings corev1.NodeCondition
	// SyncedTags is the Node's annotation with the tags that the condition is about.
	SyncedTags string
	// Resources are the VM, its disks and its NIC. Launches counts the VMs that were ever made for the machine.
	Resources []sim.Resource
	Launches  int
}

// PoolHash returns Gardener's hash of the worker, which ends the name of the machine's class.
func (vm VM) PoolHash() string {
	class := vm.Machine.Spec.Class.Name
	return class[strings.LastIndex(class, "-")+1:]
}

// VMs returns the machines of the Shoot's first worker. It fails unless all that it asks for are running.
func (s *Shoot) VMs(ctx context.Context) ([]VM, error) {
	worker, world := s.Object.Spec.Provider.Workers[0], s.landscape.Clouds[s.Pods.cloud].World()
	var vms []VM
	for _, machine := range s.Pool(worker.Name + zoneSuffix).Members() {
		if phase := machine.Status.CurrentStatus.Phase; phase != machinev1alpha1.MachineRunning {
			return nil, fmt.Errorf("%s is %q: %s", machine.Name, phase, machine.Status.LastOperation.Description)
		}
		node, err := s.Core.CoreV1().Nodes().Get(ctx, machine.Labels[machinev1alpha1.NodeLabelKey], metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		vms = append(vms, VM{
			Machine: machine, Reason: driver.Reason(condition.Find(node.Status.Conditions).Reason), SyncedTags: node.Annotations[tags.SyncedAnnotation],
			Settings:  condition.OfType(condition.SettingsType, node.Status.Conditions),
			Resources: world.Resources(machine.Name), Launches: world.Launches(machine.Name),
		})
	}
	if len(vms) != int(worker.Minimum) {
		return nil, fmt.Errorf("the worker has %d machines, want %d", len(vms), worker.Minimum)
	}
	return vms, nil
}

// Reports checks that each Node reports this reason, and that each VM and disk has these tags. An empty value
// stands for a tag that must be absent.
func (s *Shoot) Reports(ctx context.Context, reason driver.Reason, want map[string]string) error {
	vms, err := s.VMs(ctx)
	for _, vm := range vms {
		if vm.Reason != reason {
			return fmt.Errorf("the Node of %s reports %q, want %q: %s", vm.Machine.Name, vm.Reason, reason, condition.Find(vm.Machine.Status.Conditions).Message)
		}
		for _, resource := range vm.Resources {
			for key, value := range want {
				if resource.Kind != sim.NIC && resource.Tags[key] != value {
					return fmt.Errorf("%s has %s=%q, want %q", resource.ID, key, resource.Tags[key], value)
				}
			}
		}
	}
	return err
}
