// Package awstags holds EC2's tag rules. It needs no SDK.
package awstags

import (
	"errors"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// MCM finds a cluster's VMs by tag keys that contain these.
const (
	ClusterKeyPart = "kubernetes.io/cluster/"
	RoleKeyPart    = "kubernetes.io/role/"
)

// Rules are EC2's tag rules.
var Rules = &tags.Rules{
	Provider:        "AWS",
	MaxTags:         50,
	MaxKey:          128,
	MaxValue:        256,
	AccessFoldsCase: true,
	NameKey:         "Name",
	CheckCharacters: checkCharacters,
	ReservedKey:     reserved,
	FindsVM:         findsVM,
	Uncounted:       reservedByAWS,
}

var (
	reservedKeys     = []string{"CSIVolumeName", "CSIVolumeSnapshotName", tags.VolumeUIDKey}
	reservedPrefixes = []string{
		"ebs.csi.aws.com/", "kubernetes.io/created-for/",
		"node.k8s.amazonaws.com/", "cluster.k8s.amazonaws.com/",
		"eks:", "karpenter.sh/",
	}
)

func findsVM(key string) bool {
	return key == "Name" || key == "KubernetesCluster" || strings.Contains(key, ClusterKeyPart) || strings.Contains(key, RoleKeyPart)
}

func reserved(key string) bool {
	return findsVM(key) || reservedByAWS(key) || slices.Contains(reservedKeys, key) ||
		slices.ContainsFunc(reservedPrefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

func reservedByAWS(key string) bool {
	return len(key) >= 4 && strings.EqualFold(key[:4], "aws:")
}

// checkCharacters refuses what EC2's XML replies cannot carry: such a tag would never read back as written.
func checkCharacters(key, value string) error {
	if strings.ContainsFunc(key+value, func(r rune) bool {
		return r < ' ' && r != '\t' && r != '\n' || r == 0xFFFE || r == 0xFFFF
	}) {
		return errors.New("it holds a control character; remove that")
	}
	return nil
}
