package aws

import (
	"context"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const (
	csiDriver = "ebs.csi.aws.com"
	// owned is the value that both provisioners give the cluster's key on a volume.
	owned = "owned"
)

var (
	// volumeNameKeys are the tags that hold the PersistentVolume's name. The CSI driver always writes the first. The
	// in-tree provisioner writes the second, and so does the CSI driver under --extra-create-metadata.
	volumeNameKeys  = []string{"CSIVolumeName", "kubernetes.io/created-for/pv/name"}
	volumeIDPattern = regexp.MustCompile(`^vol-[0-9a-fA-F]{8,64}$`)
)

// VolumeID returns the ID of an EBS volume, whether in-tree or CSI.
func (*Provider) VolumeID(pv *corev1.PersistentVolumeSpec) (string, bool) {
	return volumeID(&pv.PersistentVolumeSource)
}

func volumeID(source *corev1.PersistentVolumeSource) (string, bool) {
	switch {
	case source.AWSElasticBlockStore != nil:
		return inTreeVolumeID(source.AWSElasticBlockStore.VolumeID)
	case source.CSI != nil && source.CSI.Driver == csiDriver && source.CSI.VolumeHandle != "":
		return source.CSI.VolumeHandle, true
	}
	return "", false
}

func inTreeVolumeID(name string) (string, bool) {
	if !strings.HasPrefix(name, "aws://") {
		return name, true
	}
	u, err := url.Parse(name)
	if err != nil {
		return "", false
	}
	id := strings.Trim(u.Path, "/")
	return id, strings.HasPrefix(id, "vol-") && !strings.Contains(id, "/")
}

// IsBlockVolume reports whether a source is of EBS.
func (*Provider) IsBlockVolume(source *corev1.PersistentVolumeSource) bool {
	return source.AWSElasticBlockStore != nil || source.CSI != nil && source.CSI.Driver == csiDriver
}

// volumeAccount is an account whose subjects are the persistent volumes of one cluster.
type volumeAccount struct {
	*account
	clusterKeys []string
}

// VolumeAccount opens the class's region for the volumes of the class's cluster.
func (p *Provider) VolumeAccount(class *v1alpha1.MachineClass, secret *corev1.Secret, patience time.Duration) (driver.Account, error) {
	s, c, err := p.connect(class, secret, (*spec).checkLookup)
	if err != nil {
		return nil, err
	}
	return &volumeAccount{p.newAccount(c, s.Region, patience), s.keysWith(awstags.ClusterKeyPart)}, nil
}

func (a *volumeAccount) Place() string {
	return fmt.Sprintf("%s %q", a.region, a.clusterKeys)
}

// Observe judges each volume as its page arrives, and keeps only the tags of those that are ours.
func (a *volumeAccount) Observe(ctx context.Context, subjects []driver.Subject) []driver.Observation {
	observations := make([]driver.Observation, len(subjects))
	// Several PersistentVolumes can name one volume, so each ID has a list of positions among the subjects.
	positions := make(map[string][]int, len(subjects))
	var wanted []subject
	for i, s := range subjects {
		id, ok := volumeID(s.Volume)
		if !ok || !volumeIDPattern.MatchString(id) {
			observations[i].Err = driver.Refusal(driver.NotOurs, "the PersistentVolume holds no valid EBS volume ID, and is left alone")
			continue
		}
		if positions[id] = append(positions[id], i); len(positions[id]) == 1 {
			wanted = append(wanted, subject{id: id})
		}
	}
	shared := texts{}
	r := a.reader(func(page *ec2.DescribeVolumesOutput) (ids []string) {
		for _, volume := range page.Volumes {
			id := sdk.ToString(volume.VolumeId)
			for _, i := range positions[id] {
				observations[i] = a.observation(subjects[i].Name, &volume, shared)
			}
			delete(positions, id)
			ids = append(ids, id)
		}
		return ids
	})
	r.readSubjects(ctx, wanted)
	for id, unseen := range positions {
		err := r.err
		if !r.unread[id] {
			err = driver.Refusal(driver.VMNotFound, "volume "+id+" is deleted or unknown to EC2 in "+a.region)
		}
		for _, i := range unseen {
			observations[i].Err = err
		}
	}
	return observations
}

// reader lists only the volumes that a provisioner made for the cluster, which leaves out the machines' disks.
func (a *volumeAccount) reader(add func(*ec2.DescribeVolumesOutput) []string) *reader {
	r := a.volumeReader(add)
	r.listing = []types.Filter{filter("tag:"+a.clusterKeys[0], owned), filter("tag-key", volumeNameKeys...)}
	return r
}

func (a *volumeAccount) observation(name string, volume *types.Volume, shared texts) driver.Observation {
	id := sdk.ToString(volume.VolumeId)
	if why := a.whyNotOurs(name, volume.Tags); why != "" {
		return driver.Observation{Err: driver.Refusal(driver.NotOurs, "volume "+id+" is left alone, because "+why)}
	}
	if volume.State == types.VolumeStateDeleting || volume.State == types.VolumeStateDeleted {
		gone := driver.Refusal(driver.VMNotFound, "volume "+id+" is being deleted")
		gone.Culprits = []string{id}
		return driver.Observation{Err: gone}
	}
	return driver.Observation{Resources: []driver.Resource{{Kind: driver.Volume, Name: id, TagSet: driver.TagSet{Tags: shared.tagMap(volume.Tags)}}}}
}

// whyNotOurs returns "" if the tags name both the cluster and the PersistentVolume. Its text says what was expected
// and never what was found, since the volume may be another cluster's.
func (a *volumeAccount) whyNotOurs(name string, list []types.Tag) string {
	for _, key := range a.clusterKeys {
		if value, _ := tagValue(list, key); value != owned {
			return "it does not have this cluster's tag " + tags.Quote(key+"="+owned)
		}
	}
	// A class can give its disks any of the other marks, and must give them a role.
	if slices.ContainsFunc(list, func(tag types.Tag) bool { return strings.Contains(sdk.ToString(tag.Key), awstags.RoleKeyPart) }) {
		return "it is a machine's own disk"
	}
	var names []string
	for _, key := range volumeNameKeys {
		if value, ok := tagValue(list, key); ok {
			names = append(names, value)
		}
	}
	if !slices.Equal(slices.Compact(names), []string{name}) {
		return "its tags do not say that it was made for this PersistentVolume"
	}
	return ""
}
