package azuresim

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

// AddVolume makes an unattached disk. Its name and tags follow the source of azuredisk-csi-driver, run with
// --extra-create-metadata as Gardener does, and of the in-tree provisioner. A zone-redundant disk differs only in its
// SKU, which nothing here shows, so Regional has no effect.
func (s *Server) AddVolume(v sim.Volume) (id string, source corev1.PersistentVolumeSource) {
	group, name, creatorKey := v.Cluster, v.Name, "k8s-azure-created-by"
	if v.InTree {
		name, creatorKey = v.Cluster+"-dynamic-"+v.Name, "created-by"
	}
	tags := map[string]string{
		creatorKey:                                "kubernetes-azure-dd",
		"kubernetes.io-created-for-pv-name":       v.Name,
		"kubernetes.io-created-for-pvc-name":      v.ClaimName,
		"kubernetes.io-created-for-pvc-namespace": v.ClaimNamespace,
	}
	if v.Elsewhere {
		group = ElsewhereGroup
	}
	// Unless a name shows the cluster, it takes the StorageClass's parameter "tags" to mark a disk in another group.
	if v.Elsewhere && !v.InTree && !strings.HasPrefix(v.Name, "pv-"+v.Cluster+"-") {
		tags["kubernetes.io-cluster-"+v.Cluster] = "1"
	}
	if v.Bare {
		clear(tags)
	}
	id = s.AddDisk(group, name, tags)
	if v.InTree {
		return id, corev1.PersistentVolumeSource{AzureDisk: &corev1.AzureDiskVolumeSource{Kind: new(corev1.AzureManagedDisk), DiskName: name, DataDiskURI: id}}
	}
	return id, corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "disk.csi.azure.com", VolumeHandle: id}}
}

// ElsewhereGroup is the resource group of the volumes that are Elsewhere.
const ElsewhereGroup = "shared-volumes"

// AddDisk makes an unattached disk with exactly these tags.
func (s *Server) AddDisk(group, name string, tags map[string]string) (id string) {
	id = resourceID(group, sim.Disk, name)
	s.world.Do(func(state *sim.State) { s.add(state, sim.Resource{ID: id, Kind: sim.Disk, Tags: tags}, "northeurope") })
	return id
}

// AttachExistingVolume moves a disk to a machine's VM. Without a machine it only detaches the disk.
func (s *Server) AttachExistingVolume(id, machine string) {
	s.locked(func() {
		disk := s.object(id)
		if disk == nil {
			return
		}
		disk.detach()
		if vm := s.vms[machine]; vm != nil {
			vm.attach(disk, vm.freeLUN(), false)
		}
	})
}

func (o *object) freeLUN() (lun int) {
	for slices.ContainsFunc(o.parts, func(part *object) bool { return part.lun == lun }) {
		lun++
	}
	return lun
}
