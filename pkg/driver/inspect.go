package driver

import (
	"context"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// Inspector is a driver that can show the tags on each resource. Its calls write nothing.
type Inspector interface {
	// InspectMachines gives each result an Inspection, unless the class or Secret cannot be used.
	InspectMachines(ctx context.Context, req *UpdateMachinesRequest, report func(Result)) error
	// TakeInventory reports the resources that have the cluster's marks. It also answers at least once for each
	// PersistentVolume on the cloud's block storage. An error means that some resources may be missing.
	TakeInventory(ctx context.Context, req *InventoryRequest, report func(InventoryItem)) error
	// Locate returns, by their names, where those of a Secret's classes are that can be used.
	Locate(ctx context.Context, secret *corev1.Secret, classes []*v1alpha1.MachineClass) (map[string]Location, error)
	// ClassRefusal says why no VM can be created from a class, or is empty. It does not call the cloud.
	ClassRefusal(*v1alpha1.MachineClass) string
}

// Inspection is the wanted and the actual tags of a machine or a volume.
type Inspection struct {
	Plan      *tags.Plan
	Resources []InspectedResource
	// Complete says that every resource was read. Otherwise the result's message says why not.
	Complete bool
}

// InspectedResource is one resource with all of its tags and those that it lacks, in key order.
type InspectedResource struct {
	Kind tags.Kind
	Name string
	Tags []ledger.Comparison
}
