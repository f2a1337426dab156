package aws

import (
	"slices"
	"strings"
	"sync"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// These prefixes of tag keys and descriptions show that a volume or interface belongs to a CSI driver or CNI plugin.
var (
	csiKeys         = []string{"ebs.csi.aws.com/cluster", "CSIVolumeName", "kubernetes.io/created-for/"}
	cniKeys         = []string{"node.k8s.amazonaws.com/instance_id", "cluster.k8s.amazonaws.com/name"}
	cniDescriptions = []string{"aws-K8S-", "aws-k8s-", "Cilium-CNI"}
)

// inventory keeps what EC2's replies say about the wanted instances, and drops the rest.
type inventory struct {
	mu       sync.Mutex
	machines map[string]*machineState
	texts    texts
	// onInstance and onVolume, if set, see all that a reply says about a wanted instance, and about a volume.
	onInstance func(*types.Instance)
	onVolume   func(*types.Volume)
}

// machineState is what was read of one instance and its parts.
type machineState struct {
	exists, pending bool
	// died is the reason why an instance that EC2 still lists was terminated.
	died             string
	tags, nodeLabels map[string]string
	root             slot
	// attached comes from DescribeInstances, which shows no tags for volumes and interfaces. parts comes from the
	// reads that do.
	attached []attachment
	parts    []part
}

// attachment is a volume or network interface at its slot.
type attachment struct {
	slot
	id    string
	since time.Time
	// claimed says that it carries the mark of a CSI driver or CNI plugin.
	claimed bool
}

type part struct {
	attachment
	tags map[string]string
}

func newInventory(targets []target) *inventory {
	seen := &inventory{machines: make(map[string]*machineState, len(targets)), texts: texts{}}
	for _, t := range targets {
		seen.machines[t.instanceID] = &machineState{}
	}
	return seen
}

func (seen *inventory) addInstances(page *ec2.DescribeInstancesOutput) (instanceIDs []string) {
	seen.mu.Lock()
	defer seen.mu.Unlock()
	eachInstance(page, func(in *types.Instance) {
		id := sdk.ToString(in.InstanceId)
		instanceIDs = append(instanceIDs, id)
		if vm := seen.machines[id]; vm != nil {
			vm.exists, vm.pending = !isGone(in), isPending(in)
			if !vm.exists {
				vm.died = stateReason(in)
			}
			vm.tags, vm.nodeLabels = seen.tagMap(vm, in.Tags), nodeLabels(in)
			vm.root, vm.attached = slot{driver.Disk, sdk.ToString(in.RootDeviceName)}, attachments(in)
			if seen.onInstance != nil {
				seen.onInstance(in)
			}
		}
	})
	return instanceIDs
}

func eachInstance(page *ec2.DescribeInstancesOutput, visit func(*types.Instance)) {
	for _, reservation := range page.Reservations {
		for i := range reservation.Instances {
			visit(&reservation.Instances[i])
		}
	}
}

func nodeLabels(in *types.Instance) map[string]string {
	labels := map[string]string{driver.CapacityTypeLabel: driver.OnDemand}
	if in.InstanceLifecycle == types.InstanceLifecycleTypeSpot {
		labels[driver.CapacityTypeLabel] = driver.Spot
	}
	if in.Placement != nil && sdk.ToString(in.Placement.AvailabilityZoneId) != "" {
		labels[driver.ZoneIDLabel] = *in.Placement.AvailabilityZoneId
	}
	return labels
}

func attachments(in *types.Instance) []attachment {
	all := make([]attachment, 0, len(in.BlockDeviceMappings)+len(in.NetworkInterfaces))
	for _, mapping := range in.BlockDeviceMappings {
		if ebs := mapping.Ebs; ebs != nil && ebs.Status != types.AttachmentStatusDetached {
			all = append(all, attachment{
				slot: slot{driver.Disk, sdk.ToString(mapping.DeviceName)}, id: sdk.ToString(ebs.VolumeId), since: sdk.ToTime(ebs.AttachTime),
			})
		}
	}
	for _, nic := range in.NetworkInterfaces {
		if a := nic.Attachment; a != nil && a.Status != types.AttachmentStatusDetached {
			all = append(all, attachment{
				slot: slot{driver.NIC, nicSlot(a.NetworkCardIndex, a.DeviceIndex)}, id: sdk.ToString(nic.NetworkInterfaceId),
				since: sdk.ToTime(a.AttachTime), claimed: hasPrefix(nic.Description, cniDescriptions),
			})
		}
	}
	return all
}

func (seen *inventory) addVolumes(page *ec2.DescribeVolumesOutput) (instanceIDs []string) {
	for _, volume := range page.Volumes {
		if seen.onVolume != nil {
			seen.onVolume(&volume)
		}
		for _, a := range volume.Attachments {
			if a.State == types.VolumeAttachmentStateDetached {
				continue
			}
			instanceIDs = append(instanceIDs, sdk.ToString(a.InstanceId))
			seen.addPart(sdk.ToString(a.InstanceId), volume.Tags, attachment{
				slot: slot{driver.Disk, sdk.ToString(a.Device)}, id: sdk.ToString(volume.VolumeId),
				since: sdk.ToTime(a.AttachTime), claimed: hasKey(volume.Tags, csiKeys),
			})
		}
	}
	return instanceIDs
}

func (seen *inventory) addNICs(page *ec2.DescribeNetworkInterfacesOutput) (instanceIDs []string) {
	for _, nic := range page.NetworkInterfaces {
		if a := nic.Attachment; a != nil && a.Status != types.AttachmentStatusDetached {
			instanceIDs = append(instanceIDs, sdk.ToString(a.InstanceId))
			seen.addPart(sdk.ToString(a.InstanceId), nic.TagSet, attachment{
				slot: slot{driver.NIC, nicSlot(a.NetworkCardIndex, a.DeviceIndex)}, id: sdk.ToString(nic.NetworkInterfaceId),
				since: sdk.ToTime(a.AttachTime), claimed: hasPrefix(nic.Description, cniDescriptions) || hasKey(nic.TagSet, cniKeys),
			})
		}
	}
	return instanceIDs
}

func (seen *inventory) addPart(instanceID string, list []types.Tag, at attachment) {
	seen.mu.Lock()
	defer seen.mu.Unlock()
	if vm := seen.machines[instanceID]; vm != nil && !vm.hasPart(at.id) {
		vm.parts = append(vm.parts, part{at, seen.tagMap(vm, list)})
	}
}

func (vm *machineState) hasPart(id string) bool {
	return slices.ContainsFunc(vm.parts, func(p part) bool { return p.id == id })
}

// tagMap reuses the map of another of the machine's resources if that has the same tags, as most have.
func (seen *inventory) tagMap(vm *machineState, list []types.Tag) map[string]string {
	if sameTags(vm.tags, list) {
		return vm.tags
	}
	for _, p := range vm.parts {
		if sameTags(p.tags, list) {
			return p.tags
		}
	}
	return seen.texts.tagMap(list)
}

// texts holds one copy of each tag key and value, since most are the same on every resource.
type texts map[string]string

func (t texts) tagMap(list []types.Tag) map[string]string {
	tags := make(map[string]string, len(list))
	for _, tag := range list {
		tags[t.intern(tag.Key)] = t.intern(tag.Value)
	}
	return tags
}

func (t texts) intern(field *string) string {
	text := sdk.ToString(field)
	if _, ok := t[text]; !ok {
		t[text] = text
	}
	return t[text]
}

func sameTags(tags map[string]string, list []types.Tag) bool {
	return len(tags) == len(list) && !slices.ContainsFunc(list, func(tag types.Tag) bool {
		value, ok := tags[sdk.ToString(tag.Key)]
		return !ok || value != sdk.ToString(tag.Value)
	})
}

func hasKey(list []types.Tag, prefixes []string) bool {
	return slices.ContainsFunc(list, func(tag types.Tag) bool { return hasPrefix(tag.Key, prefixes) })
}

func hasPrefix(text *string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(sdk.ToString(text), prefix) })
}
