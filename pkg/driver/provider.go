package driver

import (
	"context"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Provider is one cloud. The router has checked that requests are complete and name this provider, and
// counts the call; the gRPC server has set a deadline. Lifecycle calls return an *Error.
type Provider interface {
	// Rules describes the cloud's tags: their limits and characters, the keys that identify a VM, and where a
	// providerSpec keeps them.
	Rules() *tags.Rules

	// CreateMachine launches a VM with exactly the given tags. Repeating it, with other tags or user data
	// too, never leaves two VMs. If the cloud definitely created nothing and a tag may be the cause, the error has
	// TagRefusal.
	CreateMachine(context.Context, *mcm.CreateMachineRequest, tags.Launch) (*mcm.CreateMachineResponse, error)
	InitializeMachine(context.Context, *mcm.InitializeMachineRequest) (*mcm.InitializeMachineResponse, error)
	DeleteMachine(context.Context, *mcm.DeleteMachineRequest) (*mcm.DeleteMachineResponse, error)
	GetMachineStatus(context.Context, *mcm.GetMachineStatusRequest) (*mcm.GetMachineStatusResponse, error)
	ListMachines(context.Context, *mcm.ListMachinesRequest) (*mcm.ListMachinesResponse, error)
	// VolumeID returns the cloud's ID of a persistent volume, if it is one of this cloud's.
	VolumeID(*corev1.PersistentVolumeSpec) (string, bool)

	// UnknownFields lists the paths in a providerSpec that the provider ignores.
	UnknownFields(providerSpec []byte) []string
	// CheckSpec returns the error with which CreateMachine refuses a providerSpec before it calls the cloud, or nil.
	CheckSpec(providerSpec []byte) error
	// Account opens the place where a class's machines live, for one pass, without calling the cloud. The Secret
	// has no user data. A bad spec or Secret is an *Error that names the field. patience is how long one request
	// may wait for a rate limit.
	Account(class *v1alpha1.MachineClass, secret *corev1.Secret, patience time.Duration) (Account, error)
}
