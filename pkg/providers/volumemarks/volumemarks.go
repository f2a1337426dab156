// Package volumemarks decides whether a disk belongs to a PersistentVolume, by the same rules on every cloud.
//
// A cluster's admins can give a PersistentVolume any name, source and annotations, and clusters share cloud accounts.
// So only two things count: what the disk says of itself in the cloud, and the UID that the API server has chosen.
package volumemarks

import (
	"regexp"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Marks is what a disk's name, tags and metadata say about its owner, as one cluster sees it.
type Marks struct {
	// Machine says that it is a machine's own disk, in whichever cluster.
	Machine bool
	// HandedOver says that it has the tag tags.VolumeUIDKey, and UID is that tag's value.
	HandedOver bool
	UID        string
	// MadeFor is the name of the PersistentVolume that it was provisioned for, or "".
	MadeFor string
	// NotOfCluster is empty if the marks name the cluster, and otherwise says what is amiss. It quotes nothing from the
	// disk, because whoever reads it may have forged a PersistentVolume.
	NotOfCluster string
	// OfOther says that some mark names another cluster. A disk that was made by hand names none.
	OfOther bool
}

// NamesCluster reports whether the disk was provisioned as a volume of the cluster. It may since have been handed over to
// a PersistentVolume of any cluster, which only Check can tell.
func (m Marks) NamesCluster() bool {
	return !m.Machine && m.NotOfCluster == ""
}

// Check returns a NotOurs error unless the disk belongs to the PersistentVolume with this name and UID. what names the
// disk in that error.
func (m Marks) Check(what, name, uid string) error {
	why := m.NotOfCluster
	switch {
	// A class can give its machines' disks nearly any other mark.
	case m.Machine:
		return driver.Refusal(driver.NotOurs, what+" is left alone, because it is a machine's own disk")
	case m.HandedOver && m.UID == uid && uid != "":
		return nil
	case m.HandedOver:
		why = "its tag " + tags.VolumeUIDKey + " does not name this PersistentVolume"
	case m.MadeFor != name:
		why = "its marks do not say that it was made for this PersistentVolume"
	case why == "":
		return nil
	}
	if uid != "" {
		why += "; to hand it over, give it the tag " + tags.VolumeUIDKey + "=" + uid
	}
	return driver.Refusal(driver.NotOurs, what+" is left alone, because "+why)
}

// The UUID has a fixed length, so a name can be read in only one way, even if one cluster's name starts with another's.
var gardenerName = regexp.MustCompile(`^pv-(.+)-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// ClusterInName returns the cluster in a name of Gardener's form pv-<cluster>-<UUID>. It returns "" for any other name,
// such as one that a CSI driver has cut short.
func ClusterInName(name string) string {
	if match := gardenerName.FindStringSubmatch(name); match != nil {
		return match[1]
	}
	return ""
}

// NamedFor reports whether a name has Gardener's form for the one cluster that a class names. A worker's labels can add
// clusters to a class, and it is then unknown which is its own.
func NamedFor(name string, clusters ...string) bool {
	return len(clusters) == 1 && clusters[0] != "" && ClusterInName(name) == clusters[0]
}

// NamedForOther reports whether a name has Gardener's form, or the provisioners' <cluster>-dynamic-<PersistentVolume>, for
// none of these clusters.
func NamedForOther(name string, clusters ...string) bool {
	cluster := ClusterInName(name)
	if i := strings.LastIndex(name, "-dynamic-"); cluster == "" && i > 0 {
		cluster = name[:i]
	}
	return cluster != "" && !slices.Contains(clusters, cluster)
}
