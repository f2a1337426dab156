package gcp

import (
	"encoding/json"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"cloud.google.com/go/compute/apiv1/computepb"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp/gcptags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/volumemarks"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const (
	// unspecified stands for the project or location in a volume handle that was translated from an in-tree source.
	unspecified = "UNSPECIFIED"
	// multiZone stands for the zone in the handle of a volume that has a disk in each of several zones.
	multiZone = "multi-zone"
	// inTreeInfix is what the in-tree provisioner puts between the cluster's name and the PersistentVolume's.
	inTreeInfix = "-dynamic-"
)

var (
	volumeHandle = regexp.MustCompile(`^projects/([^/]+)/(zones|regions)/([^/]+)/disks/([^/]+)$`)
	// clusterName is what a label can hold.
	clusterName = regexp.MustCompile(`^[-_a-z0-9]{1,63}$`)
)

// volume is the disk that a PersistentVolume claims to have.
type volume struct {
	persistentVolume, uid, disk string
	// location is as in "zones/europe-west3-a" or "regions/europe-west3". It is empty if the source does not say.
	location string
}

// parseVolume reads a PersistentVolume's source. A cluster's admins can write anything there, so it accepts only
// names that are safe in a URL and in a filter, and only the Secret's project.
func parseVolume(name string, source *corev1.PersistentVolumeSource, project string) (volume, error) {
	v := volume{persistentVolume: name}
	switch {
	case source.GCEPersistentDisk != nil:
		v.disk = source.GCEPersistentDisk.PDName
	case source.CSI != nil:
		parts := volumeHandle.FindStringSubmatch(source.CSI.VolumeHandle)
		if parts == nil || parts[3] != unspecified && !resourceName.MatchString(parts[3]) {
			return v, notOurs("the volume handle %s does not name a disk in a zone or a region", tags.Quote(source.CSI.VolumeHandle))
		}
		if parts[1] != project && parts[1] != unspecified {
			return v, notOurs("the disk is in the project %s, which is not that of the machines", tags.Quote(parts[1]))
		}
		if v.disk = parts[4]; parts[3] != unspecified && parts[3] != multiZone {
			v.location = parts[2] + "/" + parts[3]
		}
	}
	if !resourceName.MatchString(v.disk) {
		return v, notOurs("%s is not a valid name for a disk", tags.Quote(v.disk))
	}
	return v, nil
}

func notOurs(format string, args ...any) error {
	return driver.Refusal(driver.NotOurs, fmt.Sprintf(format, args...))
}

// clusterOf returns the name of a class's cluster, or "". The network tag comes first, because on Gardener a worker's
// labels can overwrite the class's label.
func clusterOf(class tags.Class) string {
	_, name, tagged := strings.Cut(identityOf(class.Network).cluster, gcptags.ClusterTagPart)
	if !tagged {
		name = class.Tags[gcptags.ClusterLabel]
	}
	if !clusterName.MatchString(name) {
		return ""
	}
	return name
}

// checkMarks returns a NotOurs error unless the disk is this PersistentVolume's.
func (v volume) checkMarks(disk *computepb.Disk, cluster string) error {
	return volumeMarks(disk, cluster).Check("disk "+v.disk, v.persistentVolume, v.uid)
}

// volumeMarks reads the volumeFields of a disk for a cluster, whose name is as clusterOf returns it.
func volumeMarks(disk *computepb.Disk, cluster string) (m volumemarks.Marks) {
	m.UID, m.HandedOver = disk.Labels[tags.VolumeUIDKey]
	m.MadeFor = persistentVolumeOf(disk)
	m.Machine = m.MadeFor == "" && isMachineDisk(disk)
	if m.MadeFor == "" && volumemarks.NamedFor(disk.GetName(), cluster) {
		m.MadeFor = disk.GetName()
	}
	// The in-tree provisioner sets no label. It starts the disk's name with the cluster's, but cuts that short to
	// fit 63 characters, and what is then left could be the start of another cluster's name.
	named := disk.GetName() == cluster+inTreeInfix+m.MadeFor || disk.GetName() == m.MadeFor && volumemarks.NamedFor(m.MadeFor, cluster)
	owner, labelled := disk.Labels[gcptags.ClusterLabel]
	m.OfOther = labelled && owner != cluster || volumemarks.NamedForOther(disk.GetName(), cluster) || volumemarks.NamedForOther(m.MadeFor, cluster)
	switch {
	case cluster == "":
		m.NotOfCluster = "the MachineClass has no network tag " + gcptags.ClusterTagPart + "<name> to name its cluster"
	case labelled && owner != cluster, !labelled && !named:
		m.NotOfCluster = "it does not have the label " + gcptags.ClusterLabel + "=" + cluster
	}
	return m
}

// isMachineDisk recognizes a machine's own disk among those that no provisioner has described. A disk has no role, as
// on the other clouds. But it is named after the VM that it was made with, and Gardener gives it two labels, which
// stay when it is detached.
func isMachineDisk(disk *computepb.Disk) bool {
	_, hasShoot := disk.Labels["name"]
	_, hasCluster := disk.Labels[gcptags.ClusterLabel]
	return hasShoot && hasCluster || slices.ContainsFunc(disk.Users, func(vm string) bool {
		return strings.HasPrefix(disk.GetName()+"-", path.Base(vm)+"-")
	})
}

// persistentVolumeOf returns the name of the PersistentVolume that a disk was made for, or "". A machine's own
// disks have the cluster's label too, but no description.
func persistentVolumeOf(disk *computepb.Disk) string {
	// The CSI driver writes these words if its provisioner runs without --extra-create-metadata. It always names
	// a disk after its PersistentVolume.
	if disk.GetDescription() == "Disk created by GCE-PD CSI Driver" || disk.GetDescription() == "Regional disk created by GCE-PD CSI Driver" {
		return disk.GetName()
	}
	var marks struct {
		Name string `json:"kubernetes.io/created-for/pv/name"`
	}
	if json.Unmarshal([]byte(disk.GetDescription()), &marks) != nil {
		return ""
	}
	return marks.Name
}
