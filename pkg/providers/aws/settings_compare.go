package aws

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
)

// failureLifetime is how long a failed modification is reported before it may be repeated. Repeats at this pace leave
// room among a volume's four a day.
const failureLifetime = 8 * time.Hour

// shownVM is one machine as the table of fields sees it.
type shownVM struct {
	target
	*shownInstance
	state     *machineState
	read      *settingsRead
	wants     []settings.Want
	unsettled bool
	reading   *driver.SettingsReading
}

// shownInstance is the part of DescribeInstances that is compared.
type shownInstance struct {
	resource        string
	fixed           map[string]string
	metadata        metadataOptions
	metadataPending bool
	monitoring      types.MonitoringState
	profileARN      string
	nics            []shownNIC
	// keptVolumes has the IDs of those that are not deleted on termination.
	keptVolumes []string
}

type shownNIC struct {
	id, item, kind string
	groups         []string
	checksSource   bool
	deleted        *bool
}

type shownDisk struct {
	performance
	id, snapshot string
	call         settings.Call
	size         int32
	encrypted    bool
	// change is the latest modification, if there is one and it was read.
	change modification
}

type modification struct {
	state          types.VolumeModificationState
	from, to       performance
	started, ended time.Time
	message        string
}

// newShownInstance shares the fixed values of another instance if they are the same, as in a pool they are.
func newShownInstance(in *types.Instance, other map[string]string) *shownInstance {
	options := orZero(in.MetadataOptions)
	shown := &shownInstance{
		resource: resourceName(driver.Instance, sdk.ToString(in.InstanceId)), fixed: fixedValues(in),
		metadata: metadataOptions{
			HTTPEndpoint: string(options.HttpEndpoint), HTTPProtocolIPv6: string(options.HttpProtocolIpv6),
			HTTPTokens: string(options.HttpTokens), HTTPPutResponseHopLimit: options.HttpPutResponseHopLimit,
		},
		metadataPending: options.State == types.InstanceMetadataOptionsStatePending,
		monitoring:      orZero(in.Monitoring).State, profileARN: sdk.ToString(orZero(in.IamInstanceProfile).Arn),
	}
	if maps.Equal(shown.fixed, other) {
		shown.fixed = other
	}
	for _, mapping := range in.BlockDeviceMappings {
		if e := mapping.Ebs; e != nil && !sdk.ToBool(e.DeleteOnTermination) {
			shown.keptVolumes = append(shown.keptVolumes, sdk.ToString(e.VolumeId))
		}
	}
	for i := range in.NetworkInterfaces {
		if n := &in.NetworkInterfaces[i]; n.Attachment != nil && !hasPrefix(n.Description, cniDescriptions) {
			shown.nics = append(shown.nics, shownNIC{
				id: sdk.ToString(n.NetworkInterfaceId), item: nicItem(n.Attachment.NetworkCardIndex, sdk.ToInt32(n.Attachment.DeviceIndex)),
				kind: cmp.Or(sdk.ToString(n.InterfaceType), "interface"), groups: groupIDs(n.Groups), checksSource: checksSource(n), deleted: n.Attachment.DeleteOnTermination,
			})
		}
	}
	return shown
}

func groupIDs(groups []types.GroupIdentifier) []string {
	ids := make([]string, len(groups))
	for i, group := range groups {
		ids[i] = sdk.ToString(group.GroupId)
	}
	return ids
}

func newShownDisk(v *types.Volume) *shownDisk {
	d := &shownDisk{
		performance: performance{string(v.VolumeType), sdk.ToInt32(v.Iops), sdk.ToInt32(v.Throughput)},
		id:          sdk.ToString(v.VolumeId), snapshot: sdk.ToString(v.SnapshotId), size: sdk.ToInt32(v.Size), encrypted: sdk.ToBool(v.Encrypted),
	}
	d.call = settings.Call{API: volumeAPI, Resource: resourceName(driver.Disk, d.id)}
	return d
}

// noteModification keeps the latest, for EC2-compatible APIs that list them all.
func (d *shownDisk) noteModification(m *types.VolumeModification) {
	if started := sdk.ToTime(m.StartTime); !started.Before(d.change.started) {
		d.change = modification{
			state: m.ModificationState, started: started, ended: sdk.ToTime(cmp.Or(m.EndTime, m.StartTime)), message: sdk.ToString(m.StatusMessage),
			from: performance{string(m.OriginalVolumeType), sdk.ToInt32(m.OriginalIops), sdk.ToInt32(m.OriginalThroughput)},
			to:   performance{string(m.TargetVolumeType), sdk.ToInt32(m.TargetIops), sdk.ToInt32(m.TargetThroughput)},
		}
	}
}

// underWay reports whether EC2 would refuse another modification.
func (m modification) underWay() bool {
	return m.state == types.VolumeModificationStateModifying || m.state == types.VolumeModificationStateOptimizing
}

// failedAt reports whether the modification was to give a field this value, and failed.
func (m modification) failedAt(want settings.Want) bool {
	return m.state == types.VolumeModificationStateFailed && m.to.value(want.Path) == want.Value && m.from.value(want.Path) != want.Value
}

func resourceName(kind driver.Kind, id string) string {
	return string(kind) + " " + id
}

func (vm *shownVM) call(api string) settings.Call {
	return settings.Call{API: api, Resource: vm.resource}
}

func (vm *shownVM) diskSlot(item string) slot {
	if item == rootAlias {
		return vm.state.root
	}
	return slot{driver.Disk, item}
}

// disk returns the machine's own disk of an item. It is nil, without an error, if there is none.
func (vm *shownVM) disk(item string) (*shownDisk, error) {
	at := vm.diskSlot(item)
	if i := slices.IndexFunc(vm.state.parts, func(p part) bool { return p.slot == at && vm.owns(vm.state, p) }); i >= 0 {
		return vm.read.disks[vm.state.parts[i].id], nil
	}
	unread := slices.ContainsFunc(vm.missed(vm.state), func(a attachment) bool { return a.slot == at })
	switch {
	case unread && vm.read.volumeReader.err != nil:
		return nil, vm.read.volumeReader.err
	case unread || vm.state.pending || item == rootAlias:
		return nil, at.notVisible()
	}
	return nil, nil
}

func (vm *shownVM) ofDisk(want settings.Want, have func(*shownDisk) settings.Have) settings.Have {
	switch d, err := vm.disk(want.Item); {
	case err != nil:
		return settings.Have{Err: err}
	case d != nil:
		return have(d)
	}
	return settings.Have{Cannot: fmt.Sprintf("the VM has no disk of its own at %q", want.Item)}
}

// ofNIC goes by what DescribeInstances shows, and so without the interfaces' tags.
func (vm *shownVM) ofNIC(want settings.Want, have func(*shownNIC) settings.Have) settings.Have {
	item, _ := splitNICItem(want.Item)
	for i, n := range vm.nics {
		if n.item == item && slices.ContainsFunc(vm.state.attached, func(a attachment) bool { return a.id == n.id && vm.owns(vm.state, part{attachment: a}) }) {
			return have(&vm.nics[i])
		}
	}
	if len(vm.nics) == 0 || vm.state.pending {
		return settings.Have{Err: driver.Postponed(visibilityDelay, "the instance's network interfaces to become visible")}
	}
	return settings.Have{Absent: true, Cannot: "the VM has no network interface of its own at index " + item}
}

func (vm *shownVM) havePerformance(want settings.Want) settings.Have {
	return vm.ofDisk(want, func(d *shownDisk) settings.Have {
		shown := d.performance
		// The volume can lag behind its modification, too.
		if d.change.underWay() {
			shown = d.change.to
		}
		have := settings.Have{Value: shown.value(want.Path), Changing: d.change.state == types.VolumeModificationStateModifying}
		volumeType := shown.volumeType
		for _, other := range vm.wants {
			if other.Path == typePath && other.Item == want.Item {
				volumeType = other.Value
			}
		}
		switch most := iopsRange(volumeType, d.size).Most; {
		case vm.read.changesReader.unread[d.id]:
			have.Err = vm.read.changesReader.err
		case d.change.failedAt(want) && vm.read.now.Sub(d.change.ended) < failureLifetime:
			have.Err = driver.Refusal(driver.CloudError, fmt.Sprintf("EC2 failed to modify %s (%s); it is tried again after %.0f hours, or with another value",
				d.call.Resource, cmp.Or(d.change.message, "no reason given"), failureLifetime.Hours()))
		case !typeHas(volumeType, want.Path):
			have.Cannot = "the disk is still " + volumeType + ", and neither a setting nor follow-class changes its type"
		case want.Path == iopsPath && have.Value != want.Value && int64(numberOf(want.Value)) > most:
			have.Cannot = fmt.Sprintf("the disk has only %d GiB, which allows %s %d IOPS", d.size, volumeType, most)
		default:
			have.Call, have.SetsAll = d.call, want.Path == typePath
		}
		return have
	})
}

func (vm *shownVM) haveGroup(want settings.Want) settings.Have {
	return vm.ofNIC(want, func(n *shownNIC) settings.Have {
		have := settings.Have{Absent: true, Call: settings.Call{API: groupsAPI, Resource: resourceName(driver.NIC, n.id)}}
		if _, group := splitNICItem(want.Item); slices.Contains(n.groups, group) {
			have.Value, have.Absent = settings.Present, false
		}
		return have
	})
}

func (vm *shownVM) haveSourceCheck(want settings.Want) settings.Have {
	return vm.ofNIC(want, func(n *shownNIC) settings.Have {
		return settings.Have{Value: strconv.FormatBool(n.checksSource), Call: settings.Call{API: sourceCheckAPI, Resource: resourceName(driver.NIC, n.id)}}
	})
}

func (vm *shownVM) haveMonitoring(settings.Want) settings.Have {
	pending := vm.monitoring == types.MonitoringStatePending
	return settings.Have{
		Value: strconv.FormatBool(pending || vm.monitoring == types.MonitoringStateEnabled), Call: vm.call(monitoringAPI),
		Changing: pending || vm.monitoring == types.MonitoringStateDisabling,
	}
}

func (vm *shownVM) haveProfile(want settings.Want) settings.Have {
	return settings.Have{Value: profileLike(vm.profileARN, want.Value), Call: vm.call(profileAPI)}
}

// profileLike spells a profile as the wanted one is spelt: by its ARN, or by its name, which ends the ARN. IAM ignores the
// case of names.
func profileLike(arn, wanted string) string {
	if !isARN(wanted) {
		arn = arn[strings.LastIndex(arn, "/")+1:]
	}
	if strings.EqualFold(arn, wanted) {
		return wanted
	}
	return arn
}

func isARN(profile string) bool {
	return strings.HasPrefix(profile, "arn:")
}
