package volumemarks

import "github.com/mcm-driver/mcm-driver/pkg/driver"

// List reports a disk that has these marks for an inventory. volumes are the PersistentVolumes that point to it, and
// ofCluster says that it has the marks of the cluster's machines, or was made with one of their VMs.
//
// A PersistentVolume can be forged. So it brings a disk into the inventory only if that is its own, is the cluster's,
// or has no marks at all.
func (m Marks) List(disk driver.ListedResource, ofCluster bool, volumes []driver.Subject, visit func(driver.ListedResource)) {
	unmarked, inUse := !m.OfOther && !m.Machine && m.MadeFor == "", false
	for _, volume := range volumes {
		listed, err := disk, m.Check("its disk", volume.Name, volume.VolumeUID)
		if err == nil || !m.HandedOver && (unmarked || m.NamesCluster()) {
			inUse = true
		} else {
			listed = driver.ListedResource{}
		}
		listed.Kind, listed.Machine, listed.PersistentVolume, listed.Err = driver.Volume, "", volume.Name, err
		visit(listed)
	}
	// A machine's disk has its pool's name in its own, which can look like a provisioner's for another cluster.
	if inUse || !m.NamesCluster() && (!ofCluster || m.OfOther && !m.Machine) {
		return
	}
	if disk.Kind = driver.Disk; !m.Machine && (m.MadeFor != "" || m.HandedOver) {
		disk.Kind, disk.Machine, disk.HandedOver = driver.Volume, "", m.HandedOver
	}
	visit(disk)
}
