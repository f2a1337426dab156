package awssim

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"strconv"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

// upstreamSpec holds the fields that the upstream provider sends and that reads show. It sends neither monitoring nor
// kmsKeyID (the recorded requests).
type upstreamSpec struct {
	Region, MachineType     string
	Tags                    map[string]string
	IAM                     struct{ Name, ARN string }
	SrcAndDstChecksEnabled  *bool
	SpotPrice               *string
	InstanceMarketOptions   *struct{ MarketType string }
	InstanceMetadataOptions struct {
		HTTPTokens, HTTPEndpoint, HTTPProtocolIPv6 string
		HTTPPutResponseHopLimit                    int
	}
	CPUOptions          struct{ CoreCount, ThreadsPerCore int }
	CapacityReservation struct{ CapacityReservationPreference, CapacityReservationID, CapacityReservationResourceGroupARN string }
	Placement           struct {
		GroupID, Tenancy, HostID string
		PartitionNumber          int
	}
	BlockDevices []struct {
		DeviceName string
		EBS        struct {
			VolumeType, SnapshotID       string
			VolumeSize, IOPS, Throughput int
			Encrypted                    bool
			DeleteOnTermination          *bool
		}
	}
	NetworkInterfaces []struct {
		SubnetID, InterfaceType           string
		SecurityGroupIDs                  []string
		DeviceIndex                       *int
		NetworkCardIndex, IPv6PrefixCount int
		DeleteOnTermination               *bool
	}
}

// AddUpstreamVM makes an initialized instance, with the class's tags and the machine's Name on all parts.
func (s *Server) AddUpstreamVM(machine string, providerSpec []byte) (providerID, nodeName string) {
	var spec upstreamSpec
	if err := json.Unmarshal(providerSpec, &spec); err != nil {
		panic(fmt.Errorf("decoding the providerSpec of %s: %w", machine, err))
	}
	tags := map[string]string{}
	maps.Copy(tags, spec.Tags)
	tags["Name"] = machine
	launch := spec.request()
	s.world.Do(func(state *sim.State) {
		in := s.launch(request{form: launch, state: state, place: place{account, spec.Region}},
			map[string]map[string]string{"instance": tags, "volume": tags, "network-interface": tags})
		for i, nic := range in.parts[len(in.parts)-len(spec.NetworkInterfaces):] {
			nic.prefixes, nic.skipsCheck = spec.NetworkInterfaces[i].IPv6PrefixCount, isFalse(spec.SrcAndDstChecksEnabled) && !nic.isEFA()
		}
		providerID, nodeName = "aws:///"+spec.Region+"/"+in.ID, in.nodeName()
	})
	return providerID, nodeName
}

func isFalse(value *bool) bool {
	return value != nil && !*value
}

// request returns the parameters of RunInstances. An empty one reads like one that is absent.
func (spec upstreamSpec) request() form {
	f := form{url.Values{}}
	set := func(at string, parameters map[string]string) {
		for name, value := range parameters {
			f.Set(at+name, value)
		}
	}
	metadata, where, reservation := spec.InstanceMetadataOptions, spec.Placement, spec.CapacityReservation
	set("", map[string]string{"InstanceType": spec.MachineType, "IamInstanceProfile.Name": spec.IAM.Name, "IamInstanceProfile.Arn": spec.IAM.ARN})
	set("CpuOptions.", map[string]string{"CoreCount": textOf(spec.CPUOptions.CoreCount), "ThreadsPerCore": textOf(spec.CPUOptions.ThreadsPerCore)})
	set("Placement.", map[string]string{"GroupId": where.GroupID, "Tenancy": where.Tenancy, "HostId": where.HostID, "PartitionNumber": textOf(where.PartitionNumber)})
	set("MetadataOptions.Http", map[string]string{
		"Tokens": metadata.HTTPTokens, "Endpoint": metadata.HTTPEndpoint, "ProtocolIpv6": metadata.HTTPProtocolIPv6,
		"PutResponseHopLimit": textOf(metadata.HTTPPutResponseHopLimit),
	})
	set("CapacityReservationSpecification.CapacityReservation", map[string]string{
		"Preference": reservation.CapacityReservationPreference, "Target.CapacityReservationId": reservation.CapacityReservationID,
		"Target.CapacityReservationResourceGroupArn": reservation.CapacityReservationResourceGroupARN,
	})
	if market := spec.InstanceMarketOptions; market != nil {
		f.Set("InstanceMarketOptions.MarketType", market.MarketType)
	} else if spec.SpotPrice != nil {
		f.Set("InstanceMarketOptions.MarketType", "spot")
	}
	for i, d := range spec.BlockDevices {
		if len(spec.BlockDevices) == 1 || d.DeviceName == "/root" {
			d.DeviceName = rootDevice
		}
		set(fmt.Sprint("BlockDeviceMapping.", i+1, "."), map[string]string{
			"DeviceName": d.DeviceName, "Ebs.VolumeType": d.EBS.VolumeType, "Ebs.VolumeSize": textOf(d.EBS.VolumeSize),
			"Ebs.Iops": textOf(d.EBS.IOPS), "Ebs.Throughput": textOf(d.EBS.Throughput), "Ebs.SnapshotId": d.EBS.SnapshotID,
			"Ebs.Encrypted": strconv.FormatBool(d.EBS.Encrypted), "Ebs.DeleteOnTermination": strconv.FormatBool(!isFalse(d.EBS.DeleteOnTermination)),
		})
	}
	for i, nic := range spec.NetworkInterfaces {
		at, index := fmt.Sprint("NetworkInterface.", i+1, "."), i
		if nic.DeviceIndex != nil {
			index = *nic.DeviceIndex
		}
		set(at, map[string]string{
			"SubnetId": nic.SubnetID, "InterfaceType": nic.InterfaceType, "DeviceIndex": textOf(index),
			"NetworkCardIndex": textOf(nic.NetworkCardIndex), "DeleteOnTermination": strconv.FormatBool(!isFalse(nic.DeleteOnTermination)),
		})
		for j, group := range nic.SecurityGroupIDs {
			f.Set(fmt.Sprint(at, "SecurityGroupId.", j+1), group)
		}
	}
	return f
}
