package driver

import (
	"context"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
)

// ListScoper is a driver or Provider that can tell which classes ListMachines gives the same answer for.
type ListScoper interface {
	// ListScope is equal for two classes of a provider only if, with the same credentials, they list the same VMs. It
	// does not call the cloud, and is empty if it cannot tell.
	ListScope(context.Context, *v1alpha1.MachineClass) string
}
