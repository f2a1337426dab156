package aws

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// maxFilterValues is EC2's limit per request, and so the size of a batch of reads.
const maxFilterValues = 200

var primaryNIC = slot{driver.NIC, nicSlot(nil, nil)}

type readResult struct {
	inventory *driver.Inventory
	err       error
}

// Read shares three requests with up to 199 other machines.
func (r *resources) Read(ctx context.Context) (*driver.Inventory, error) {
	result, err := r.provider.reads.Do(ctx, r.client, r)
	return result.inventory, cmp.Or(err, result.err)
}

// sighting is what a batch saw of one instance.
type sighting struct {
	tags, nodeLabels map[string]string
	pending          bool
	root             slot
	// attached is what the instance says it has, and parts is what the other two calls listed.
	attached []slot
	parts    map[slot]part
}

// part is an attached volume or network interface.
type part struct {
	id string
	// tags is nil if a CSI driver or CNI plugin has marked the part as its own.
	tags map[string]string
}

type sightings map[string]*sighting

// readBatch uses filters, because one unknown ID in an ID list would fail the request for all.
func readBatch(ctx context.Context, c *client, machines []*resources) []readResult {
	ids := make([]string, len(machines))
	for i, m := range machines {
		ids[i] = m.instanceID
	}
	seen := sightings{}
	err := seen.read(ctx, c, ids)
	if f, ok := errors.AsType[*failure](err); ok && f.code == codeUnauthorized {
		err = &driver.Fault{Reason: driver.PermissionDenied, Message: f.Error()}
	}
	results := make([]readResult, len(machines))
	for i, m := range machines {
		switch s := seen[m.instanceID]; {
		case err != nil:
			results[i].err = err
		case s == nil:
			results[i].err = vmNotFound(m.instanceID)
		default:
			results[i].inventory = s.inventory(m)
		}
	}
	return results
}

func (seen sightings) read(ctx context.Context, c *client, ids []string) error {
	instances := &ec2.DescribeInstancesInput{Filters: []types.Filter{filter("instance-id", ids...)}, MaxResults: new(pageSize)}
	err := eachPage(ctx, c, describeInstances, ec2.NewDescribeInstancesPaginator(c.api, instances),
		func(page *ec2.DescribeInstancesOutput) { eachInstance(page, seen.addInstance) })
	if err != nil || len(seen) == 0 {
		return err
	}
	attachedTo := []types.Filter{filter("attachment.instance-id", ids...)}
	volumes := &ec2.DescribeVolumesInput{Filters: attachedTo, MaxResults: new(pageSize)}
	if err := eachPage(ctx, c, describeVolumes, ec2.NewDescribeVolumesPaginator(c.api, volumes), seen.addVolumes); err != nil {
		return err
	}
	nics := &ec2.DescribeNetworkInterfacesInput{Filters: attachedTo, MaxResults: new(pageSize)}
	return eachPage(ctx, c, describeNICs, ec2.NewDescribeNetworkInterfacesPaginator(c.api, nics), seen.addNICs)
}

type pager[Page any] interface {
	HasMorePages() bool
	NextPage(context.Context, ...func(*ec2.Options)) (Page, error)
}

func eachPage[Page any](ctx context.Context, c *client, action tagAction, pages pager[Page], visit func(Page)) error {
	for pages.HasMorePages() {
		var page Page
		err := c.tagCall(ctx, action, func() (err error) {
			page, err = pages.NextPage(ctx)
			return err
		})
		if err != nil {
			return err
		}
		visit(page)
	}
	return nil
}

func (seen sightings) addInstance(in *types.Instance) {
	if isGone(in) {
		return
	}
	s := &sighting{
		tags:       tagMap(in.Tags),
		nodeLabels: map[string]string{driver.CapacityTypeLabel: driver.OnDemand},
		pending:    isPending(in),
		root:       slot{driver.Disk, sdk.ToString(in.RootDeviceName)},
		parts:      map[slot]part{},
	}
	if in.InstanceLifecycle == types.InstanceLifecycleTypeSpot {
		s.nodeLabels[driver.CapacityTypeLabel] = driver.Spot
	}
	if in.Placement != nil && sdk.ToString(in.Placement.AvailabilityZoneId) != "" {
		s.nodeLabels[driver.ZoneIDLabel] = *in.Placement.AvailabilityZoneId
	}
	for _, mapping := range in.BlockDeviceMappings {
		s.attached = append(s.attached, slot{driver.Disk, sdk.ToString(mapping.DeviceName)})
	}
	for _, nic := range in.NetworkInterfaces {
		if a := nic.Attachment; a != nil {
			s.attached = append(s.attached, slot{driver.NIC, nicSlot(a.NetworkCardIndex, a.DeviceIndex)})
		}
	}
	seen[sdk.ToString(in.InstanceId)] = s
}

func (seen sightings) addVolumes(page *ec2.DescribeVolumesOutput) {
	for _, volume := range page.Volumes {
		claimed := hasKeyWithPrefix(volume.Tags, "ebs.csi.aws.com/cluster", "CSIVolumeName", "kubernetes.io/created-for/")
		for _, a := range volume.Attachments {
			if s := seen[sdk.ToString(a.InstanceId)]; s != nil && a.State != types.VolumeAttachmentStateDetached {
				s.add(slot{driver.Disk, sdk.ToString(a.Device)}, sdk.ToString(volume.VolumeId), volume.Tags, claimed)
			}
		}
	}
}

func (seen sightings) addNICs(page *ec2.DescribeNetworkInterfacesOutput) {
	for _, nic := range page.NetworkInterfaces {
		a := nic.Attachment
		if a == nil || seen[sdk.ToString(a.InstanceId)] == nil {
			continue
		}
		claimed := strings.HasPrefix(sdk.ToString(nic.Description), "aws-K8S-") ||
			hasKeyWithPrefix(nic.TagSet, "node.k8s.amazonaws.com/instance_id", "cluster.k8s.amazonaws.com/name")
		at := slot{driver.NIC, nicSlot(a.NetworkCardIndex, a.DeviceIndex)}
		seen[sdk.ToString(a.InstanceId)].add(at, sdk.ToString(nic.NetworkInterfaceId), nic.TagSet, claimed)
	}
}

func (s *sighting) add(at slot, id string, list []types.Tag, claimed bool) {
	p := part{id: id}
	if !claimed || s.inherent(at) {
		// Mostly the tags are the instance's, and a thousand machines need not hold four copies each.
		if p.tags = tagMap(list); maps.Equal(p.tags, s.tags) {
			p.tags = s.tags
		}
	}
	s.parts[at] = p
}

// inherent reports the slots that hold the machine's own part whatever its tags say.
func (s *sighting) inherent(at slot) bool {
	return at == s.root || at == primaryNIC
}

func (s *sighting) inventory(m *resources) *driver.Inventory {
	inventory := &driver.Inventory{NodeLabels: s.nodeLabels}
	own := map[slot]bool{}
	for at, p := range s.parts {
		if own[at] = s.inherent(at) || p.tags[nameKey] == m.machine; own[at] {
			inventory.Resources = append(inventory.Resources, driver.Resource{Kind: at.kind, Name: p.id, Tags: p.tags})
		} else if at.kind == driver.Disk {
			inventory.ForeignVolumes++
		}
	}
	// In descending order "disk" precedes "NIC".
	slices.SortFunc(inventory.Resources, func(a, b driver.Resource) int {
		return cmp.Or(cmp.Compare(b.Kind, a.Kind), cmp.Compare(a.Name, b.Name))
	})
	inventory.Resources = slices.Insert(inventory.Resources, 0, driver.Resource{Kind: driver.VM, Name: m.instanceID, Tags: s.tags})

	// Only these slots are waited for: persistent volumes come and go between two of our requests.
	for _, at := range append([]slot{s.root, primaryNIC}, m.declared...) {
		_, listed := s.parts[at]
		if s.pending && !own[at] || !listed && slices.Contains(s.attached, at) {
			inventory.Missing = "the " + string(at.kind) + " at " + at.at
			break
		}
	}
	return inventory
}

func tagMap(list []types.Tag) map[string]string {
	tags := make(map[string]string, len(list))
	for _, tag := range list {
		tags[sdk.ToString(tag.Key)] = sdk.ToString(tag.Value)
	}
	return tags
}

func hasKeyWithPrefix(list []types.Tag, prefixes ...string) bool {
	return slices.ContainsFunc(list, func(tag types.Tag) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(sdk.ToString(tag.Key), prefix) })
	})
}
