package driver

import (
	"context"
	"net/http"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/cloud/credentials"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Provider is one cloud. The router has checked that requests are complete and name this provider, and
// counts the call; the gRPC server has set a deadline. Lifecycle calls return an *Error.
type Provider interface {
	Rules() *tags.Rules

	// CreateMachine launches a VM with exactly the given tags. Repeating it, with other tags or user data
	// too, never leaves two VMs.
	CreateMachine(context.Context, *mcm.CreateMachineRequest, tags.Launch) (*mcm.CreateMachineResponse, error)
	InitializeMachine(context.Context, *mcm.InitializeMachineRequest) (*mcm.InitializeMachineResponse, error)
	DeleteMachine(context.Context, *mcm.DeleteMachineRequest) (*mcm.DeleteMachineResponse, error)
	GetMachineStatus(context.Context, *mcm.GetMachineStatusRequest) (*mcm.GetMachineStatusResponse, error)
	ListMachines(context.Context, *mcm.ListMachinesRequest) (*mcm.ListMachinesResponse, error)
	// VolumeID returns the cloud's ID of a persistent volume, if it is one of this cloud's.
	VolumeID(*corev1.PersistentVolumeSpec) (string, bool)

	// UnknownFields lists the paths in a providerSpec that the provider ignores.
	UnknownFields(providerSpec []byte) []string
	// Resources gives access to a machine's tags, without calling the cloud. The Secret has no user data.
	// A bad spec or Secret is an *Error that names the field.
	Resources(*v1alpha1.Machine, *v1alpha1.MachineClass, *corev1.Secret) (Resources, error)
}

// ProviderOptions come from the operator, never from a class or Secret.
type ProviderOptions struct {
	Allow credentials.Allowlist
	// QuotaShare is the part of each documented API quota that tagging may use.
	QuotaShare float64
	// Endpoint, if set, replaces the cloud's API and login endpoints.
	Endpoint string
	// Transport, if set, carries all requests.
	Transport http.RoundTripper
}

// Resources reads and writes the tags of one machine. Batching and rate limits hide behind it.
//
// Its errors are a *Fault if the cloud's answer will last, a *Deferred if a rate limit is in the way, and
// anything else if a retry may help. Their text reaches users, so it holds no request ID or timestamp.
type Resources interface {
	// Read returns the VM and its own disks and NICs. The answer may be stale.
	Read(context.Context) (*Inventory, error)
	// Write returns one error, or nil, per change. It changes no key that a change does not name. Nil means
	// that the cloud acknowledged the change, or that a read which cannot be stale showed it to be in place.
	Write(context.Context, []Change) []error
}

// Inventory is what a Read found.
type Inventory struct {
	// Resources has the VM first, and a stable order.
	Resources []Resource
	// ForeignVolumes counts attached volumes that are not the machine's own.
	ForeignVolumes int
	// Missing names a resource that should be there and is not visible yet.
	Missing string
	// NodeLabels hold CapacityTypeLabel and the like.
	NodeLabels map[string]string
}

// Node labels that providers supply, and the values of the first.
const (
	CapacityTypeLabel = "provider.gardener.cloud/capacity-type"
	ZoneIDLabel       = "provider.gardener.cloud/zone-id"
	Spot              = "spot"
	OnDemand          = "on-demand"
)

// Kind is the kind of a Resource.
type Kind string

// The kinds. A VM's network tags count as a resource of their own, whose tags have empty values.
const (
	VM          Kind = "VM"
	Disk        Kind = "disk"
	NIC         Kind = "NIC"
	NetworkTags Kind = "network tags of"
)

// Resource is something that carries tags.
type Resource struct {
	Kind Kind
	// Name is the short name or ID by which users and the provider know it.
	Name string
	// Tags is only read, so a provider may share it between calls.
	Tags map[string]string
	// Own holds tags that the class declares for this resource alone.
	Own map[string]string
}

func (r Resource) String() string {
	return string(r.Kind) + " " + r.Name
}

// Change is one write. Exactly one of Set and Remove is not empty, and Remove may name absent keys.
type Change struct {
	Resource Resource
	Set      map[string]string
	Remove   []string
}

// WriteEach is Write for a cloud that takes one resource per call. admit waits for the rate limits of all
// changes at once, so that a machine is not left half done in a long queue.
func WriteEach(changes []Change, admit func() error, write func(Change) error) []error {
	errs := make([]error, len(changes))
	refused := admit()
	for i, change := range changes {
		if errs[i] = refused; refused != nil {
			continue
		}
		errs[i] = write(change)
		if deferred := AsDeferred(errs[i]); deferred != nil {
			refused = deferred
		}
	}
	return errs
}
