package aws

import (
	"context"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
)

const csiDriver = "ebs.csi.aws.com"

var volumeIDPattern = regexp.MustCompile(`^vol-[0-9a-fA-F]{8,64}$`)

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

// validVolumeID returns only an ID that is safe in a filter, since a cluster's admins can write anything into a source.
func validVolumeID(source *corev1.PersistentVolumeSource) (string, error) {
	id, ok := volumeID(source)
	if !ok || !volumeIDPattern.MatchString(id) {
		return "", driver.Refusal(driver.NotOurs, "the PersistentVolume holds no valid EBS volume ID, and is left alone")
	}
	return id, nil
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
		id, err := validVolumeID(s.Volume)
		if err != nil {
			observations[i].Err = err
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
				observations[i] = a.observation(subjects[i], &volume, shared)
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
// Those without today's marks are then read by their IDs.
func (a *volumeAccount) reader(add func(*ec2.DescribeVolumesOutput) []string) *reader {
	r := a.volumeReader(add)
	r.listing = []types.Filter{filter("tag:"+a.clusterKeys[0], owned), filter("tag-key", volumeNameKeys...)}
	return r
}

func (a *volumeAccount) observation(s driver.Subject, volume *types.Volume, shared texts) driver.Observation {
	id := sdk.ToString(volume.VolumeId)
	if err := volumeMarks(volume.Tags, a.clusterKeys).Check("volume "+id, s.Name, s.VolumeUID); err != nil {
		return driver.Observation{Err: err}
	}
	if volume.State == types.VolumeStateDeleting || volume.State == types.VolumeStateDeleted {
		gone := driver.Refusal(driver.VMNotFound, "volume "+id+" is being deleted")
		gone.Culprits = []string{id}
		return driver.Observation{Err: gone}
	}
	return driver.Observation{Resources: []driver.Resource{{Kind: driver.Volume, Name: id, TagSet: driver.TagSet{Tags: shared.tagMap(volume.Tags)}}}}
}
