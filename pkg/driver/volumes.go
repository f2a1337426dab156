package driver

import (
	"context"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// VolumeDriver is a driver that can also tag persistent volumes.
type VolumeDriver interface {
	// UpdateVolumes is UpdateMachines for volumes.
	UpdateVolumes(ctx context.Context, req *UpdateVolumesRequest, report func(Result)) error
}

// UpdateVolumesRequest asks for the tags of persistent volumes to be reconciled.
type UpdateVolumesRequest struct {
	Secret *corev1.Secret
	// Classes are those that use the Secret. They name the cloud, the region and the cluster to look in.
	Classes []*v1alpha1.MachineClass
	// Policy must not be nil: without one, volumes are left as they are.
	Policy  *tags.Policy
	Volumes []PersistentVolume
	// DryRun compares and writes nothing.
	DryRun bool
}

// PersistentVolume is one volume of a request. Its name is unique there.
type PersistentVolume struct {
	Name string
	// UID is the object's. It is empty if the caller does not send one, and no disk is then handed over to the volume.
	UID    string
	Source *corev1.PersistentVolumeSource
	// Ledger is the volume's ledger.
	Ledger string
	Claim  tags.VolumeClaim
}

// Subject returns the volume as an Account takes it.
func (v *PersistentVolume) Subject() Subject {
	return Subject{Name: v.Name, Volume: v.Source, VolumeUID: v.UID}
}

// VolumeProvider is a Provider that can tag the volumes of its cloud's block storage. Its Rules must reserve
// tags.VolumeUIDKey.
type VolumeProvider interface {
	// IsBlockVolume reports whether a source, CSI or in-tree, is of this cloud's block storage.
	IsBlockVolume(*corev1.PersistentVolumeSource) bool
	// VolumeAccount is like Account, for subjects that are volumes. Its Place is equal for the classes that would
	// find and accept the same volumes, so it names the cluster too.
	//
	// Each Observation has one Resource, of the kind Volume. A cluster's admins can forge a PersistentVolume, and
	// accounts are shared. So unless the volume's marks in the cloud show it to be this PersistentVolume's, as package
	// volumemarks decides, the Observation is a Refusal with the reason NotOurs, which shows none of the volume's
	// tags. A volume that is gone is VMNotFound, in a Write too; the pass rewords that.
	VolumeAccount(class *v1alpha1.MachineClass, secret *corev1.Secret, patience time.Duration) (Account, error)
}
