package driver

import (
	"context"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// InventoryRequest asks what one set of credentials can see of a cluster.
type InventoryRequest struct {
	Secret *corev1.Secret
	// Classes are those that use the Secret. They name the cloud, the region and the cluster to look in.
	Classes []*v1alpha1.MachineClass
	// Policy is nil if the operator has none.
	Policy *tags.Policy
	// Tagged are the PersistentVolumes to compare with the Policy, and Untagged are the cluster's other ones.
	Tagged, Untagged []PersistentVolume
	InventoryScope
}

// InventoryScope says what the caller has no use for. An Inventory need not read that, but may still report it.
type InventoryScope struct {
	// Known reports whether the caller has already read a VM, disk or NIC.
	Known     func(kind Kind, name string) bool
	NoVolumes bool
}

// InventoryItem is a resource of the cluster, or the answer for a PersistentVolume, or both.
type InventoryItem struct {
	ListedResource
	// Plan is what the policy alone asks of a resource of this kind. It shows how the cloud spells the policy's values.
	Plan *tags.Plan
	// Compared is set for the disk of a Tagged volume.
	Compared *Result
}

// Inventory is implemented by a provider's VolumeAccount, whose Place names the cluster. It writes nothing.
type Inventory interface {
	// List reports each VM, disk and NIC that has the cluster's marks, and the disk of each of the volumes. It never
	// reports another cluster's resource, nor a VM that is being created or terminated, nor the parts of such a VM.
	// classes all have this Place. An error means that some resources may be missing. visit is not called concurrently.
	List(ctx context.Context, classes []*v1alpha1.MachineClass, volumes []Subject, scope InventoryScope, visit func(ListedResource)) error
	// AccountID returns the AWS account, Azure subscription or GCP project.
	AccountID(context.Context) (string, error)
	// Region returns the region of the class for which it was opened.
	Region() string
}

// ListedResource is a resource as the cloud lists it.
type ListedResource struct {
	Kind Kind
	// Name is as in Resource. It is empty if there is only an Err to report for a PersistentVolume.
	Name, Region string
	Tags         map[string]string
	// Machine is the name of the Machine that a VM, disk or NIC was made for, if the cloud shows it.
	Machine string
	// PersistentVolume is the name of the one that points to this disk.
	PersistentVolume string
	// HandedOver says that the disk was handed over to a PersistentVolume that is none of those in the request.
	HandedOver bool
	// Err is NotOurs if the driver would not tag the disk for this PersistentVolume, or says why it was not read.
	Err error
}

// Location is where a class's machines are billed.
type Location struct {
	Account, Region string
}
