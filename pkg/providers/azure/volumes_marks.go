package azure

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure/azuretags"
)

// volumeNameKey is the tag in which the CSI driver and the in-tree provisioner record the PersistentVolume's name.
const volumeNameKey = "kubernetes.io-created-for-pv-name"

func notOurs(why string) error {
	return driver.Refusal(driver.NotOurs, why+", so it is left alone")
}

// checkMarks returns a NotOurs error unless a disk was made for this PersistentVolume of the class's cluster. The
// error quotes nothing from the disk, because whoever reads it may have forged the PersistentVolume.
func (s *spec) checkMarks(volume, disk string, tags map[string]string, inOwnGroup bool) error {
	if _, madeFor, _ := azuretags.Rules.Lookup(tags, volumeNameKey); madeFor != volume {
		return notOurs("the disk's tag " + volumeNameKey + " is missing or does not name this PersistentVolume")
	}
	// A class can give its machines' disks any tag, the one above included. They all have the role key as well.
	for key := range tags {
		if hasPrefixFold(key, azuretags.RoleKeyPrefix) {
			return notOurs("the disk is tagged as a machine's own disk")
		}
	}
	own, other := s.clusterKeys(tags)
	named := clusterInName(volume, disk)
	switch {
	case own > 0, other == 0 && spelling(s.clusterNames(), named) != "":
		return nil
	// Outside Gardener, a provisioner's name prefix need not be the cluster's name, and proves nothing.
	case other > 0, strings.HasPrefix(named, "shoot-"):
		return notOurs("the disk is marked as another cluster's")
	case !inOwnGroup:
		return notOurs("the disk is outside the machines' resource group and lacks their " + azuretags.ClusterKeyPrefix + "* tag")
	}
	return nil
}

var gardenerVolumeName = regexp.MustCompile(`^pv-(.+)-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// clusterInName returns the cluster that a provisioner put into a name, or nothing. Neither provisioner tags a disk
// with its cluster. But Gardener has the CSI driver name its volumes pv-<cluster>-<UID>, and the in-tree provisioner
// named its disks <cluster>-dynamic-<volume>.
func clusterInName(volume, disk string) string {
	if match := gardenerVolumeName.FindStringSubmatch(volume); match != nil {
		return match[1]
	}
	if cluster, ok := strings.CutSuffix(strings.ToLower(disk), "-dynamic-"+volume); ok {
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

// marksIn returns the tags that checkMarks reads, from all of the given tag sets.
func marksIn(sets ...map[string]string) map[string]string {
	marks := map[string]string{}
	for _, tags := range sets {
		for key, text := range tags {
			if strings.EqualFold(key, volumeNameKey) || hasPrefixFold(key, azuretags.ClusterKeyPrefix) || hasPrefixFold(key, azuretags.RoleKeyPrefix) {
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
