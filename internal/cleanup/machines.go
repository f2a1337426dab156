package cleanup

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mcm-driver/mcm-driver/internal/cluster"
	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/nodetemplate"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

var machineAnnotations = []string{tags.LedgerAnnotation, tags.SettingsLedgerAnnotation, nodetemplate.CreatedWithTaintsAnnotation}

func isOurs(c corev1.NodeCondition) bool {
	return slices.Contains(condition.Types, c.Type)
}

func ourConditions(all []corev1.NodeCondition) (names []string) {
	for _, c := range all {
		if isOurs(c) {
			names = append(names, string(c.Type))
		}
	}
	return names
}

func (r *run) readMachines(ctx context.Context) (all []v1alpha1.Machine, err error) {
	err = cluster.Each(ctx, r.Control, cluster.Machines, r.Namespace, r.Selector, func(machine *v1alpha1.Machine) {
		machine.ManagedFields = nil
		all = append(all, *machine)
	})
	return all, err
}

// cleanPair cleans a Machine and its Node, which may be nil. The order matters twice. MCM copies the Node's conditions
// to the Machine, so the Node's goes first. And a driver that returns would taint a Node again if the Machine still
// lists initial taints and the Node is not marked as having had them, so the Machine's annotations go first.
func (r *run) cleanPair(ctx context.Context, machine *v1alpha1.Machine, node *corev1.Node) error {
	if machine.Spec.ProviderID == "" {
		if machine.DeletionTimestamp == nil && len(present(machine.Annotations, machineAnnotations)) > 0 {
			r.Launching = append(r.Launching, machine.Name)
		}
		return nil
	}
	err := r.cleanMachineAnnotations(ctx, machine)
	if node != nil {
		err = errors.Join(err, r.cleanNode(ctx, node, machine, err == nil))
	}
	return errors.Join(err, r.cleanMachineCondition(ctx, machine))
}

func (r *run) cleanMachineAnnotations(ctx context.Context, machine *v1alpha1.Machine) error {
	return untilCurrent(ctx, r.Control, cluster.Machines, machine, func() error {
		change := Change{Kind: "Machine", Name: machine.Name, Annotations: present(machine.Annotations, machineAnnotations)}
		// A Machine of this name may have been made anew, and be launching.
		if machine.Spec.ProviderID == "" {
			return nil
		}
		return r.removeMetadata(ctx, r.Control, cluster.Machines, machine, change)
	})
}

// cleanMachineCondition must replace the whole list, since Machines take no strategic merge. A list that is out of
// date could show a dead Node as ready, so the patch is conditional.
func (r *run) cleanMachineCondition(ctx context.Context, machine *v1alpha1.Machine) error {
	return untilCurrent(ctx, r.Control, cluster.Machines, machine, func() error {
		change := Change{Kind: "Machine", Name: machine.Name, Conditions: ourConditions(machine.Status.Conditions)}
		if len(change.Conditions) == 0 {
			return nil
		}
		var patch struct {
			Metadata metadata `json:"metadata"`
			Status   struct {
				Conditions []corev1.NodeCondition `json:"conditions"`
			} `json:"status"`
		}
		patch.Metadata.ResourceVersion = machine.ResourceVersion
		// Without other conditions this is nil, which removes the field.
		patch.Status.Conditions = append(patch.Status.Conditions,
			slices.DeleteFunc(slices.Clone(machine.Status.Conditions), isOurs)...)
		if err := r.write(ctx, r.Control, cluster.Machines, machine, change, types.MergePatchType, patch, "status"); err != nil {
			return fmt.Errorf("remove the condition of Machine %s: %w", machine.Name, err)
		}
		return nil
	})
}
