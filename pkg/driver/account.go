package driver

import (
	"context"
	"errors"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
)

// Account reads and writes tags in one place of a cloud account, such as a region, during one pass. It makes no
// decisions: the pass works out what to write, in which order, and which key or resource caused a refusal. Its methods
// are called concurrently.
//
// Its methods return a Refusal if retrying soon will not change the cloud's answer, Postponed if the request has to
// wait, and any other error if the outcome is unknown. The first two promise that nothing was written. Users see the
// error's text in a condition, which is rewritten whenever the text changes, so it must hold no request ID or
// timestamp.
//
// A Refusal is reported with its reason, and tried again at each drift check. Postponed gives Pending and a retry after
// its delay. Any other error gives CloudError and a prompt retry.
type Account interface {
	// Place identifies the region, zone or resource group. Accounts with the same Secret and Place can read and write
	// each other's machines, so a pass uses only one of them.
	Place() string
	// BatchSize is how many resources one Write can take.
	BatchSize() int

	// Observe returns one Observation per subject, with as few requests as the cloud allows. The tags may be stale, but
	// VMNotFound must come from the most reliable read that the cloud offers. If that shows the VM as terminated, the
	// error gives the cloud's reason and has the VM among its Culprits.
	Observe(context.Context, []Subject) []Observation
	// Write makes one change to all its resources, and touches no other key. A nil error means that the cloud has
	// finished the change, or that a read which cannot be stale showed it to be in place already. Once a request is
	// sent, Write waits for its outcome even if the context ends.
	//
	// If the cloud's reply reliably shows the tags of the change's one resource afterwards, Write returns them.
	// With ErrStale it must return them.
	Write(context.Context, Change) (*TagSet, error)
	// Check asks whether the credentials may make a change, without making it. It is nil if the cloud cannot say.
	Check(context.Context, Change) error
}

// ErrStale says that nothing was written, because the resource's tags have changed since they were read. The pass
// then compares them again.
var ErrStale = errors.New("another writer changed the tags since they were read")

// Subject is a machine whose resources are to be found, or a persistent volume.
type Subject struct {
	Name, ProviderID string
	// Class is the same pointer for the machines of one pool.
	Class *v1alpha1.MachineClass
	// Volume is set for a persistent volume, and only then. Name is then the PersistentVolume's, and ProviderID is empty.
	Volume *corev1.PersistentVolumeSource
	// VolumeUID is as in PersistentVolume.UID.
	VolumeUID string
	// Known names the disks and NICs that belonged to the machine in an earlier pass. They still do while they are
	// attached to its VM, unless their tags show that a CSI driver or CNI plugin owns them.
	Known []string
}

// Observation is what the cloud showed of one machine.
type Observation struct {
	// Err says that the VM could not be read. The other fields are then empty.
	Err error
	// Resources starts with the VM, and is in the same order in every pass.
	Resources []Resource
	// Unread says why some of the machine's resources are not among them: Postponed if one is not visible yet,
	// or the error of the read.
	Unread error
	// ChangedIdentity, if set, says which of the tags that identify the VM is not as it was launched, as in
	// `the tag "Name" is "web" and must be "shoot-web-1"`. Such tags are reported and never written.
	ChangedIdentity string
	// ForeignVolumes counts attached volumes that are not the machine's own.
	ForeignVolumes int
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

// Kind is the kind of a Resource. A provider refuses to write a kind that it does not know.
type Kind string

// The kinds. A VM's network tags count as a resource of their own, whose tags have empty values.
const (
	Instance    Kind = "VM"
	Disk        Kind = "disk"
	NIC         Kind = "NIC"
	Volume      Kind = "volume"
	NetworkTags Kind = "network tags of"
)

// Resource is something that carries tags.
type Resource struct {
	Kind Kind
	// Name is the short name or ID by which users and the provider know it.
	Name string
	TagSet
	// Own holds tags that the class declares for this resource alone.
	Own map[string]string
	// Atomic says that one Write can set some tags and remove others, all or nothing.
	Atomic bool
}

func (r Resource) String() string {
	return string(r.Kind) + " " + r.Name
}

// TagSet is the tags of a resource at one time.
type TagSet struct {
	// Tags is only read, so a provider may share one map among resources.
	Tags map[string]string
	// Version is the provider's token for a conditional write. It is empty once a Write has changed the tags
	// without returning them.
	Version string
}

// Change is one write. At least one of Set and Remove has entries, and both do only for an Atomic resource.
type Change struct {
	// Resources come with the tags that the pass last saw on them. If those show the change as already made, the pass
	// suspects a stale read, and the change must still be written.
	Resources []Resource
	Set       map[string]string
	// Remove holds the tags to take off. A key that holds another value must stay.
	Remove map[string]string
}
