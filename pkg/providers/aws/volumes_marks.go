package aws

import (
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/volumemarks"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// owned is the value that both provisioners give the cluster's key on a volume.
const owned = "owned"

// volumeNameKeys are the tags that hold the PersistentVolume's name. The CSI driver always writes the first. The
// in-tree provisioner writes the second, and so does the CSI driver under --extra-create-metadata.
var volumeNameKeys = []string{"CSIVolumeName", "kubernetes.io/created-for/pv/name"}

// volumeMarks reads a volume's tags for the cluster whose class has these cluster keys.
func volumeMarks(list []types.Tag, clusterKeys []string) (m volumemarks.Marks) {
	clusters := make([]string, len(clusterKeys))
	for i, key := range clusterKeys {
		_, clusters[i], _ = strings.Cut(key, awstags.ClusterKeyPart)
	}
	taggedForOther := false
	for _, tag := range list {
		key := sdk.ToString(tag.Key)
		// Every class must give its machines' disks a role.
		m.Machine = m.Machine || strings.Contains(key, awstags.RoleKeyPart)
		taggedForOther = taggedForOther || strings.Contains(key, awstags.ClusterKeyPart) && !slices.Contains(clusterKeys, key) ||
			key == "KubernetesCluster" && !slices.Contains(clusters, sdk.ToString(tag.Value))
	}
	m.UID, m.HandedOver = tagValue(list, tags.VolumeUIDKey)
	m.MadeFor = madeFor(list, clusters)
	name, _ := tagValue(list, nameKey)
	m.OfOther = taggedForOther || volumemarks.NamedForOther(name, clusters...) || volumemarks.NamedForOther(m.MadeFor, clusters...)
	// A copy keeps the original's name, so another cluster's tag outweighs that.
	if !taggedForOther && volumemarks.NamedFor(m.MadeFor, clusters...) {
		return m
	}
	for _, key := range clusterKeys {
		if value, _ := tagValue(list, key); value != owned {
			m.NotOfCluster = "it does not have this cluster's tag " + tags.Quote(key+"="+owned)
			break
		}
	}
	return m
}

// madeFor returns the PersistentVolume on which a volume's tags agree, or "".
func madeFor(list []types.Tag, clusters []string) string {
	var names []string
	for _, key := range volumeNameKeys {
		if value, ok := tagValue(list, key); ok {
			names = append(names, value)
		}
	}
	switch names = slices.Compact(names); {
	case len(names) == 1:
		return names[0]
	case len(names) > 1:
		return ""
	}
	// An EBS volume has no name but this tag, in which the provisioners write <cluster>-dynamic-<PersistentVolume>.
	name, _ := tagValue(list, nameKey)
	for _, cluster := range clusters {
		if name := strings.TrimPrefix(name, cluster+"-dynamic-"); volumemarks.NamedFor(name, clusters...) {
			return name
		}
	}
	return ""
}
