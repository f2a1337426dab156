package azure

import (
	"maps"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure/azuretags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/volumemarks"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// volumeNameKey is the tag in which the CSI driver and the in-tree provisioner record the PersistentVolume's name.
const volumeNameKey = "kubernetes.io-created-for-pv-name"

func notOurs(why string) error {
	return driver.Refusal(driver.NotOurs, why+", so it is left alone")
}

// volumeMarks reads a disk's name and tags for the class's cluster.
func (s *spec) volumeMarks(disk string, have map[string]string, inOwnGroup bool) (m volumemarks.Marks) {
	// Every class must give its machines' disks a role.
	for key := range have {
		m.Machine = m.Machine || hasPrefixFold(key, azuretags.RoleKeyPrefix)
	}
	index, clusters := azuretags.Rules.Index(have), s.clusterNames()
	_, m.UID, m.HandedOver = index.Find(tags.VolumeUIDKey)
	_, madeFor, tagged := index.Find(volumeNameKey)
	// Until November 2024, Gardener's CSI driver did not set that tag.
	if disk = strings.ToLower(disk); !tagged && volumemarks.NamedFor(disk, clusters...) {
		madeFor = disk
	}
	m.MadeFor = madeFor
	own, other := s.clusterKeys(have)
	m.OfOther = other > 0 || volumemarks.NamedForOther(disk, clusters...) || volumemarks.NamedForOther(madeFor, clusters...)
	switch named := clusterInName(madeFor, disk); {
	case own > 0, other == 0 && spelling(clusters, named) != "":
	// Outside Gardener, a provisioner's name prefix need not be the cluster's name, and proves nothing.
	case other > 0, strings.HasPrefix(named, "shoot-"):
		m.NotOfCluster = "it is marked as another cluster's"
	case !inOwnGroup:
		m.NotOfCluster = "it is outside the machines' resource group and lacks their " + azuretags.ClusterKeyPrefix + "* tag"
	case madeFor == "":
		m.NotOfCluster = "it has no marks of a provisioner"
	}
	return m
}

// clusterInName returns the cluster that a provisioner put into a name, or nothing. Neither provisioner tags a disk
// with its cluster. But Gardener has the CSI driver name its volumes pv-<cluster>-<UID>, and the in-tree provisioner
// named its disks <cluster>-dynamic-<volume>. disk is in lower case.
func clusterInName(volume, disk string) string {
	if cluster := volumemarks.ClusterInName(volume); cluster != "" {
		return cluster
	}
	if cluster, ok := strings.CutSuffix(disk, "-dynamic-"+volume); ok {
		return cluster
	}
	return ""
}

// clusterNames returns the names in the class's cluster keys, sorted. There is usually one.
func (s *spec) clusterNames() (names []string) {
	for _, key := range slices.Sorted(maps.Keys(s.Tags)) {
		if name, ok := strings.CutPrefix(key, azuretags.ClusterKeyPrefix); ok {
			names = append(names, name)
		}
	}
	return names
}

// marksIn returns the tags that volumeMarks reads, from all of the given tag sets.
func marksIn(sets ...map[string]string) map[string]string {
	marks := map[string]string{}
	for _, set := range sets {
		for key, text := range set {
			if strings.EqualFold(key, volumeNameKey) || strings.EqualFold(key, tags.VolumeUIDKey) ||
				hasPrefixFold(key, azuretags.ClusterKeyPrefix) || hasPrefixFold(key, azuretags.RoleKeyPrefix) {
				marks[key] = text
			}
		}
	}
	return marks
}

// hasPrefixFold takes a prefix in lower case.
func hasPrefixFold(key, prefix string) bool {
	return strings.HasPrefix(strings.ToLower(key), prefix)
}
