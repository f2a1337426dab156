package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/internal/controller/machines"
)

// nodesToTry is how many Machines' Nodes are looked for. One would do, unless its Node has just been deleted.
const nodesToTry = 5

// Target is a cluster that may be the one that a namespace's Nodes join.
type Target struct {
	*Client
	// Guessed says that the user did not name it. It then counts as the target only if it has the Machines' Nodes.
	Guessed bool
}

// ErrNoTarget says that no target cluster was named, and that no Machine has a Node by which to recognize one.
var ErrNoTarget = errors.New("no Machine has a Node that would show which cluster is the target; name it with --target-kubeconfig")

// Confirm returns an error unless this is the target cluster of the Machines. Without that test, a command that is
// run against a seed would take the seed's own volumes for a Shoot's.
func (t Target) Confirm(ctx context.Context, all []v1alpha1.Machine) error {
	tried := 0
	for i := 0; i < len(all) && tried < nodesToTry; i++ {
		machine := &all[i]
		if !HasJoined(machine) {
			continue
		}
		tried++
		node, err := Find[corev1.Node](ctx, t.Client, Nodes, "", machines.NodeName(machine))
		switch {
		case err != nil && t.Guessed:
			return fmt.Errorf("cannot tell whether this is also the target cluster, so name that with --target-kubeconfig: %w", err)
		case err != nil:
			return fmt.Errorf("read the target cluster: %w", err)
		case node != nil && IsNodeOf(machine, node):
			return nil
		}
	}
	switch {
	case tried > 0 && t.Guessed:
		return errors.New("the Machines' Nodes are in another cluster; name it with --target-kubeconfig")
	case tried > 0:
		return errors.New("the cluster that was named as the target does not have the Machines' Nodes")
	case t.Guessed:
		return ErrNoTarget
	}
	return nil
}

// MayShareTarget reports whether the driver of another namespace can serve a namespace's target cluster too. A Shoot's
// operator runs only one, so a volume's status that names another comes from the Shoot's owner, and excuses nothing.
func MayShareTarget(namespace string) bool {
	return !strings.HasPrefix(namespace, "shoot-")
}

// HasJoined reports whether MCM has seen a Machine's Node, whose conditions it then copies, and is not removing it.
func HasJoined(machine *v1alpha1.Machine) bool {
	return machine.DeletionTimestamp == nil && machines.NodeName(machine) != "" &&
		slices.ContainsFunc(machine.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
}

// IsNodeOf reports whether a Node is a Machine's. The name is not enough, since on AWS it is a private address.
func IsNodeOf(machine *v1alpha1.Machine, node *corev1.Node) bool {
	return node.Name == machines.NodeName(machine) && (node.Spec.ProviderID == "" || machines.SameVMName(node.Spec.ProviderID, machine.Spec.ProviderID))
}
