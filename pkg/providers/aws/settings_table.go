package aws

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/mcm-driver/mcm-driver/pkg/providers/fields"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
)

// The paths of the fields that change in place. Ledgers hold them.
const (
	typePath        = "blockDevices[].ebs.volumeType"
	iopsPath        = "blockDevices[].ebs.iops"
	throughputPath  = "blockDevices[].ebs.throughput"
	tokensPath      = "instanceMetadataOptions.httpTokens"
	hopLimitPath    = "instanceMetadataOptions.httpPutResponseHopLimit"
	endpointPath    = "instanceMetadataOptions.httpEndpoint"
	ipv6Path        = "instanceMetadataOptions.httpProtocolIpv6"
	groupsPath      = "networkInterfaces[].securityGroupIDs"
	sourceCheckPath = "srcAndDstChecksEnabled"
	profilePath     = "iam"
	monitoringPath  = "monitoring"
)

type row = fields.Row[spec, shownVM]

var fieldTable = fields.Table[spec, shownVM]{Overlay: overlay, Rows: []row{
	performanceRow(typePath), performanceRow(iopsPath), performanceRow(throughputPath),
	metadataRow(tokensPath), metadataRow(hopLimitPath), metadataRow(endpointPath), metadataRow(ipv6Path),
	{
		Path: profilePath, Way: settings.InPlace, Have: (*shownVM).haveProfile,
		Want: func(s *spec) map[string]string { return fields.One(cmp.Or(s.IAM.Name, s.IAM.ARN)) },
	},
	{
		Path: monitoringPath, Way: settings.InPlace, Have: (*shownVM).haveMonitoring,
		Want: func(s *spec) map[string]string { return fields.One(fields.Flag(s.Monitoring)) },
	},
	{Path: groupsPath, Way: settings.InPlace, Shared: true, Note: "Other writers' groups stay", Want: (*spec).groups, Have: (*shownVM).haveGroup},
	{
		Path: sourceCheckPath, Way: settings.InPlace, Note: "Only ever turned off", Have: (*shownVM).haveSourceCheck,
		Want: func(s *spec) map[string]string {
			if !s.disablesSourceCheck() {
				return nil
			}
			return s.perNIC(func(networkInterface) string { return "false" })
		},
	},

	{
		Path: "blockDevices[].ebs.volumeSize", Way: settings.ByReplacement, Note: "A larger disk will do",
		Want: func(s *spec) map[string]string {
			return s.perDisk(func(e ebs) string { return fields.Number(e.VolumeSize) })
		},
		Have: func(vm *shownVM, want settings.Want) settings.Have {
			return vm.ofDisk(want, func(d *shownDisk) settings.Have {
				return settings.Have{Value: fields.Number(min(d.size, numberOf(want.Value)))}
			})
		},
	},
	// An account can encrypt a disk whose class does not ask for it.
	diskRow("ebs.encrypted", func(e ebs) string { return fields.Flag(unlessZero(e.Encrypted)) }, func(d *shownDisk) string { return fields.Flag(&d.encrypted) }),
	diskRow("ebs.snapshotID", func(e ebs) string { return sdk.ToString(e.SnapshotID) }, func(d *shownDisk) string { return d.snapshot }),
	{
		Path: "blockDevices[].ebs.deleteOnTermination", Way: settings.ByReplacement,
		Want: func(s *spec) map[string]string {
			return s.perDisk(func(e ebs) string { return fields.Flag(e.DeleteOnTermination) })
		},
		Have: func(vm *shownVM, want settings.Want) settings.Have {
			return vm.ofDisk(want, func(d *shownDisk) settings.Have {
				return settings.Have{Value: strconv.FormatBool(!slices.Contains(vm.keptVolumes, d.id))}
			})
		},
	},
	diskRow("deviceName", func(ebs) string { return settings.Present }, func(*shownDisk) string { return settings.Present }),
	nicRow("deviceIndex", func(networkInterface) string { return settings.Present }, func(*shownNIC) string { return settings.Present },
		"networkInterfaces[].networkCardIndex"),
	nicRow("interfaceType", func(n networkInterface) string { return n.InterfaceType }, func(n *shownNIC) string { return n.kind }),
	nicRow("deleteOnTermination", func(n networkInterface) string { return fields.Flag(n.DeleteOnTermination) }, func(n *shownNIC) string { return fields.Flag(n.deleted) }),
	instanceRow("machineType", func(s *spec) string { return s.MachineType }),
	instanceRow("instanceMarketOptions", func(s *spec) string { return string(orZero(s.marketOptions()).MarketType) }, "spotPrice"),
	instanceRow("cpuOptions.coreCount", func(s *spec) string { return fields.Number(orZero(orZero(s.CPUOptions).CoreCount)) }),
	instanceRow("cpuOptions.threadsPerCore", func(s *spec) string { return fields.Number(orZero(orZero(s.CPUOptions).ThreadsPerCore)) }),
	instanceRow("capacityReservation", func(s *spec) string {
		r := orZero(s.CapacityReservation)
		return cmp.Or(sdk.ToString(r.ID), sdk.ToString(r.ResourceGroupARN), r.Preference)
	}),
	instanceRow("placement.groupId", func(s *spec) string { return sdk.ToString(orZero(s.Placement).GroupID) }),
	instanceRow("placement.hostId", func(s *spec) string { return sdk.ToString(orZero(s.Placement).HostID) }),
	instanceRow("placement.partitionNumber", func(s *spec) string { return fields.Number(orZero(orZero(s.Placement).PartitionNumber)) }),
	// A dedicated VPC overrides the tenancy "default".
	instanceRow("placement.tenancy", func(s *spec) string { return strings.TrimPrefix(orZero(s.Placement).Tenancy, "default") }),

	{Path: "ami", Note: "Gardener changes them without a roll", Also: []string{
		"keyName", "cpuOptions.amdSevSnp", "networkInterfaces[].subnetID", "networkInterfaces[].description",
		"networkInterfaces[].ipv6AddressCount", "networkInterfaces[].ipv6PrefixCount", "networkInterfaces[].primaryIpv6",
	}},
	{Path: "ebsOptimized", Note: "Upstream never sent them", Also: []string{"blockDevices[].ebs.kmsKeyID", "blockDevices[].virtualName", "blockDevices[].noDevice"}},
	{Path: "networkInterfaces[].associatePublicIPAddress", Note: "They matter only when an instance starts", Also: []string{"placement.affinity"}},
	{Path: "apiVersion", Also: []string{"region", "tags"}},
}}

// fixedValues returns what an instance has in the fields of instanceRow.
func fixedValues(in *types.Instance) map[string]string {
	cpu, where, reservation := orZero(in.CpuOptions), orZero(in.Placement), orZero(in.CapacityReservationSpecification)
	target := orZero(reservation.CapacityReservationTarget)
	return map[string]string{
		"machineType":               string(in.InstanceType),
		"instanceMarketOptions":     cmp.Or(string(in.InstanceLifecycle), "on-demand"),
		"cpuOptions.coreCount":      fields.Number(orZero(cpu.CoreCount)),
		"cpuOptions.threadsPerCore": fields.Number(orZero(cpu.ThreadsPerCore)),
		"capacityReservation": cmp.Or(sdk.ToString(target.CapacityReservationId), sdk.ToString(target.CapacityReservationResourceGroupArn),
			string(reservation.CapacityReservationPreference)),
		"placement.groupId":         sdk.ToString(where.GroupId),
		"placement.hostId":          sdk.ToString(where.HostId),
		"placement.partitionNumber": fields.Number(orZero(where.PartitionNumber)),
		"placement.tenancy":         string(where.Tenancy),
	}
}

func instanceRow(path string, want func(*spec) string, also ...string) row {
	return row{
		Path: path, Also: also, Way: settings.ByReplacement,
		Want: func(s *spec) map[string]string { return fields.One(want(s)) },
		Have: func(vm *shownVM, _ settings.Want) settings.Have { return settings.Have{Value: vm.fixed[path]} },
	}
}

func diskRow(name string, want func(ebs) string, have func(*shownDisk) string) row {
	return row{
		Path: "blockDevices[]." + name, Way: settings.ByReplacement,
		Want: func(s *spec) map[string]string { return s.perDisk(want) },
		Have: func(vm *shownVM, w settings.Want) settings.Have {
			return vm.ofDisk(w, func(d *shownDisk) settings.Have { return settings.Have{Value: have(d)} })
		},
	}
}

func nicRow(name string, want func(networkInterface) string, have func(*shownNIC) string, also ...string) row {
	return row{
		Path: "networkInterfaces[]." + name, Also: also, Way: settings.ByReplacement,
		Want: func(s *spec) map[string]string { return s.perNIC(want) },
		Have: func(vm *shownVM, w settings.Want) settings.Have {
			return vm.ofNIC(w, func(n *shownNIC) settings.Have { return settings.Have{Value: have(n)} })
		},
	}
}

func performanceRow(path string) row {
	return row{
		Path: path, Way: settings.InPlace, Have: (*shownVM).havePerformance,
		Want: func(s *spec) map[string]string {
			return s.perDisk(func(e ebs) string { return e.performance().value(path) })
		},
	}
}

func metadataRow(path string) row {
	return row{
		Path: path, Way: settings.InPlace,
		Want: func(s *spec) map[string]string { return fields.One(orZero(s.InstanceMetadataOptions).value(path)) },
		Have: func(vm *shownVM, _ settings.Want) settings.Have {
			return settings.Have{Value: vm.metadata.value(path), Call: vm.call(metadataAPI), Changing: vm.metadataPending}
		},
	}
}

func (m metadataOptions) value(path string) string {
	return map[string]string{
		tokensPath: m.HTTPTokens, hopLimitPath: fields.Number(orZero(m.HTTPPutResponseHopLimit)), endpointPath: m.HTTPEndpoint, ipv6Path: m.HTTPProtocolIPv6,
	}[path]
}

// performance is what a volume can change in place.
type performance struct {
	volumeType       string
	iops, throughput int32
}

func (e ebs) performance() performance {
	return performance{e.VolumeType, e.IOPS, sdk.ToInt32(e.Throughput)}
}

// value is empty for what cannot be set on the volume's type, such as the IOPS that EC2 shows for gp2.
func (p performance) value(path string) string {
	switch {
	case path == typePath:
		return p.volumeType
	case !typeHas(p.volumeType, path):
		return ""
	case path == iopsPath:
		return fields.Number(p.iops)
	}
	return fields.Number(p.throughput)
}

// diskItem names a disk alike on all images.
func (s *spec) diskItem(d blockDevice) string {
	if s.isRoot(d) {
		return rootAlias
	}
	return d.DeviceName
}

func (s *spec) perDisk(value func(ebs) string) map[string]string {
	values := map[string]string{}
	for _, d := range s.BlockDevices {
		if s.isEBS(d) && value(d.EBS) != "" {
			values[s.diskItem(d)] = value(d.EBS)
		}
	}
	return values
}

// nicItem is an interface's device index, after its network card's unless that is the first.
func nicItem(card *int32, device int32) string {
	return strings.TrimPrefix(fmt.Sprint(sdk.ToInt32(card), ".", device), "0.")
}

func (s *spec) perNIC(value func(networkInterface) string) map[string]string {
	values := map[string]string{}
	for i, n := range s.NetworkInterfaces {
		if value(n) != "" {
			values[nicItem(n.NetworkCardIndex, s.deviceIndex(i))] = value(n)
		}
	}
	return values
}

// groups has an item for each security group of each interface, as in 0/sg-0a1b.
func (s *spec) groups() map[string]string {
	values := map[string]string{}
	for i, n := range s.NetworkInterfaces {
		for _, group := range n.SecurityGroupIDs {
			values[nicItem(n.NetworkCardIndex, s.deviceIndex(i))+"/"+group] = settings.Present
		}
	}
	return values
}

func splitNICItem(item string) (nic, group string) {
	nic, group, _ = strings.Cut(item, "/")
	return nic, group
}

func numberOf(text string) int32 {
	n, _ := strconv.ParseInt(text, 10, 32)
	return int32(n)
}
