package aws

import (
	"encoding/base64"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const placementAnnotation = "machine.sapcloud.io/awsPlacement"

// runInput maps a class to RunInstances, all but the client token. Equal arguments give an equal request,
// which EC2 demands of a repeated token.
func (s *spec) runInput(machine *v1alpha1.Machine, rootDevice string, userData []byte, tagging tags.Launch) (*ec2.RunInstancesInput, error) {
	where, err := s.placementOf(machine)
	if err != nil {
		return nil, err
	}
	in := &ec2.RunInstancesInput{
		MinCount:              new(int32(1)),
		MaxCount:              new(int32(1)),
		ImageId:               &s.AMI,
		InstanceType:          types.InstanceType(s.MachineType),
		KeyName:               unlessZero(s.KeyName),
		IamInstanceProfile:    &types.IamInstanceProfileSpecification{Name: unlessZero(s.IAM.Name), Arn: unlessZero(s.IAM.ARN)},
		UserData:              new(base64.StdEncoding.EncodeToString(userData)),
		EbsOptimized:          unlessZero(s.EBSOptimized),
		BlockDeviceMappings:   s.blockDeviceMappings(rootDevice),
		NetworkInterfaces:     s.interfaceSpecifications(),
		InstanceMarketOptions: s.marketOptions(),
		Placement:             where,
		TagSpecifications: []types.TagSpecification{
			{ResourceType: types.ResourceTypeInstance, Tags: tagList(tagging.Tags(tags.Instance, nil))},
			{ResourceType: types.ResourceTypeVolume, Tags: tagList(tagging.Tags(tags.Disk, nil))},
			{ResourceType: types.ResourceTypeNetworkInterface, Tags: tagList(tagging.Tags(tags.NIC, nil))},
		},
	}
	if orZero(s.Monitoring) {
		in.Monitoring = &types.RunInstancesMonitoringEnabled{Enabled: new(true)}
	}
	if m := s.InstanceMetadataOptions; m != nil {
		in.MetadataOptions = &types.InstanceMetadataOptionsRequest{
			HttpEndpoint:            types.InstanceMetadataEndpointState(m.HTTPEndpoint),
			HttpProtocolIpv6:        types.InstanceMetadataProtocolState(m.HTTPProtocolIPv6),
			HttpTokens:              types.HttpTokensState(m.HTTPTokens),
			HttpPutResponseHopLimit: m.HTTPPutResponseHopLimit,
		}
	}
	if c := s.CPUOptions; c != nil {
		in.CpuOptions = &types.CpuOptionsRequest{
			CoreCount: c.CoreCount, ThreadsPerCore: c.ThreadsPerCore, AmdSevSnp: types.AmdSevSnpSpecification(c.AMDSevSnp),
		}
	}
	if r := s.CapacityReservation; r != nil {
		in.CapacityReservationSpecification = &types.CapacityReservationSpecification{
			CapacityReservationPreference: types.CapacityReservationPreference(r.Preference),
			CapacityReservationTarget: &types.CapacityReservationTarget{
				CapacityReservationId: r.ID, CapacityReservationResourceGroupArn: r.ResourceGroupARN,
			},
		}
	}
	return in, nil
}

func (s *spec) blockDeviceMappings(rootDevice string) []types.BlockDeviceMapping {
	var mappings []types.BlockDeviceMapping
	for _, d := range s.BlockDevices {
		mapping := types.BlockDeviceMapping{DeviceName: &d.DeviceName}
		if s.isRoot(d) {
			mapping.DeviceName = &rootDevice
		}
		switch {
		case s.isEBS(d):
			mapping.Ebs = &types.EbsBlockDevice{
				VolumeType: types.VolumeType(d.EBS.VolumeType),
				VolumeSize: &d.EBS.VolumeSize,
				Iops:       unlessZero(d.EBS.IOPS),
				Throughput: d.EBS.Throughput,
				// EC2 refuses a key for an unencrypted volume.
				Encrypted:           new(d.EBS.Encrypted || d.EBS.KMSKeyID != ""),
				KmsKeyId:            unlessZero(d.EBS.KMSKeyID),
				DeleteOnTermination: orDefault(d.EBS.DeleteOnTermination, true),
				SnapshotId:          d.EBS.SnapshotID,
			}
		case d.VirtualName != "":
			mapping.VirtualName = &d.VirtualName
		default:
			mapping.NoDevice = new("")
		}
		mappings = append(mappings, mapping)
	}
	return mappings
}

func (s *spec) interfaceSpecifications() []types.InstanceNetworkInterfaceSpecification {
	nics := make([]types.InstanceNetworkInterfaceSpecification, len(s.NetworkInterfaces))
	for i, n := range s.NetworkInterfaces {
		nics[i] = types.InstanceNetworkInterfaceSpecification{
			SubnetId:                 &n.SubnetID,
			Groups:                   n.SecurityGroupIDs,
			AssociatePublicIpAddress: n.AssociatePublicIPAddress,
			Description:              n.Description,
			DeleteOnTermination:      orDefault(n.DeleteOnTermination, true),
			DeviceIndex:              new(s.deviceIndex(i)),
			NetworkCardIndex:         n.NetworkCardIndex,
			InterfaceType:            unlessZero(n.InterfaceType),
			Ipv6AddressCount:         n.IPv6AddressCount,
		}
		if n.IPv6AddressCount != nil {
			nics[i].PrimaryIpv6 = orDefault(n.PrimaryIPv6, true)
		}
	}
	return nics
}

func (s *spec) marketOptions() *types.InstanceMarketOptionsRequest {
	switch {
	case s.InstanceMarketOptions != nil:
		return &types.InstanceMarketOptionsRequest{MarketType: types.MarketType(s.InstanceMarketOptions.MarketType)}
	case s.SpotPrice != nil:
		return &types.InstanceMarketOptionsRequest{
			MarketType:  types.MarketTypeSpot,
			SpotOptions: &types.SpotMarketOptions{SpotInstanceType: types.SpotInstanceTypeOneTime, MaxPrice: unlessZero(*s.SpotPrice)},
		}
	}
	return nil
}

func (s *spec) placementOf(machine *v1alpha1.Machine) (*types.Placement, error) {
	if p := s.Placement; p != nil {
		return &types.Placement{
			GroupId: p.GroupID, Tenancy: types.Tenancy(p.Tenancy), Affinity: unlessZero(p.Affinity),
			HostId: p.HostID, PartitionNumber: p.PartitionNumber,
		}, nil
	}
	var where types.Placement
	if text := strings.TrimSpace(machine.Spec.NodeTemplateSpec.Annotations[placementAnnotation]); text != "" {
		if err := json.Unmarshal([]byte(text), &where); err != nil {
			return nil, driver.Errorf(codes.Internal, "the nodeTemplate annotation %s is not a placement in JSON: %v", placementAnnotation, err)
		}
	}
	return unlessZero(where), nil
}

// tagList is sorted, and has a Value even where that is empty. CreateTags requires one, and without one
// DeleteTags would delete the key whatever it holds.
func tagList(set map[string]string) []types.Tag {
	list := make([]types.Tag, 0, len(set))
	for _, key := range slices.Sorted(maps.Keys(set)) {
		list = append(list, types.Tag{Key: &key, Value: new(set[key])})
	}
	return list
}
