package aws

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
)

// spec is a MachineClass's providerSpec. A pointer marks a field whose absence differs from its zero value.
type spec struct {
	APIVersion  string `json:"apiVersion"`
	AMI         string `json:"ami"`
	Region      string `json:"region"`
	MachineType string `json:"machineType"`
	KeyName     string `json:"keyName"`
	IAM         struct {
		Name string `json:"name"`
		ARN  string `json:"arn"`
	} `json:"iam"`
	Tags                   map[string]string `json:"tags"`
	SrcAndDstChecksEnabled *bool             `json:"srcAndDstChecksEnabled"`
	EBSOptimized           bool              `json:"ebsOptimized"`
	Monitoring             *bool             `json:"monitoring"`
	SpotPrice              *string           `json:"spotPrice"`
	InstanceMarketOptions  *struct {
		MarketType string `json:"marketType"`
	} `json:"instanceMarketOptions"`
	BlockDevices            []blockDevice        `json:"blockDevices"`
	NetworkInterfaces       []networkInterface   `json:"networkInterfaces"`
	InstanceMetadataOptions *metadataOptions     `json:"instanceMetadataOptions"`
	CPUOptions              *cpuOptions          `json:"cpuOptions"`
	CapacityReservation     *capacityReservation `json:"capacityReservation"`
	Placement               *placement           `json:"placement"`
}

type blockDevice struct {
	DeviceName  string  `json:"deviceName"`
	EBS         ebs     `json:"ebs"`
	NoDevice    *string `json:"noDevice"`
	VirtualName string  `json:"virtualName"`
}

type ebs struct {
	VolumeType          string  `json:"volumeType"`
	VolumeSize          int32   `json:"volumeSize"`
	IOPS                int32   `json:"iops"`
	Throughput          *int32  `json:"throughput"`
	Encrypted           bool    `json:"encrypted"`
	KMSKeyID            string  `json:"kmsKeyID"`
	DeleteOnTermination *bool   `json:"deleteOnTermination"`
	SnapshotID          *string `json:"snapshotID"`
}

type networkInterface struct {
	SubnetID                 string   `json:"subnetID"`
	SecurityGroupIDs         []string `json:"securityGroupIDs"`
	AssociatePublicIPAddress *bool    `json:"associatePublicIPAddress"`
	Description              *string  `json:"description"`
	DeleteOnTermination      *bool    `json:"deleteOnTermination"`
	DeviceIndex              *int32   `json:"deviceIndex"`
	NetworkCardIndex         *int32   `json:"networkCardIndex"`
	InterfaceType            string   `json:"interfaceType"`
	IPv6AddressCount         *int32   `json:"ipv6AddressCount"`
	PrimaryIPv6              *bool    `json:"primaryIpv6"`
	IPv6PrefixCount          int32    `json:"ipv6PrefixCount"`
}

type metadataOptions struct {
	HTTPEndpoint            string `json:"httpEndpoint"`
	HTTPProtocolIPv6        string `json:"httpProtocolIpv6"`
	HTTPTokens              string `json:"httpTokens"`
	HTTPPutResponseHopLimit *int32 `json:"httpPutResponseHopLimit"`
}

type cpuOptions struct {
	CoreCount      *int32 `json:"coreCount"`
	ThreadsPerCore *int32 `json:"threadsPerCore"`
	AMDSevSnp      string `json:"amdSevSnp"`
}

type capacityReservation struct {
	Preference       string  `json:"capacityReservationPreference"`
	ID               *string `json:"capacityReservationId"`
	ResourceGroupARN *string `json:"capacityReservationResourceGroupArn"`
}

type placement struct {
	GroupID         *string `json:"groupId"`
	Tenancy         string  `json:"tenancy"`
	Affinity        string  `json:"affinity"`
	HostID          *string `json:"hostId"`
	PartitionNumber *int32  `json:"partitionNumber"`
}

// rootAlias stands for the AMI's root device name.
const rootAlias = "/root"

func (s *spec) isRoot(d blockDevice) bool {
	return len(s.BlockDevices) == 1 || d.DeviceName == rootAlias
}

// isEBS is true for an entry that also has noDevice or virtualName. EC2 takes one of the three, and the
// upstream provider gives such a class its EBS volume.
func (s *spec) isEBS(d blockDevice) bool {
	return s.isRoot(d) || d.EBS != ebs{} || d.NoDevice == nil && d.VirtualName == ""
}

func (s *spec) disablesSourceCheck() bool {
	return !*orDefault(s.SrcAndDstChecksEnabled, true)
}

func (s *spec) wantsPrefixes() bool {
	return slices.ContainsFunc(s.NetworkInterfaces, func(nic networkInterface) bool { return nic.IPv6PrefixCount > 0 })
}

func (s *spec) usesOwnKey() bool {
	return slices.ContainsFunc(s.BlockDevices, func(d blockDevice) bool { return d.EBS.KMSKeyID != "" })
}

// deviceIndex returns the device index of the i-th network interface.
func (s *spec) deviceIndex(i int) int32 {
	return *orDefault(s.NetworkInterfaces[i].DeviceIndex, int32(i))
}

func (s *spec) nicSlot(i int) string {
	return nicSlot(s.NetworkInterfaces[i].NetworkCardIndex, new(s.deviceIndex(i)))
}

// nicSlot names the place where a network interface is attached, as a device name does for a volume.
func nicSlot(card, device *int32) string {
	return fmt.Sprintf("index %d of network card %d", sdk.ToInt32(device), sdk.ToInt32(card))
}

// keysWith returns the sorted tag keys that contain part.
func (s *spec) keysWith(part string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.Tags)), func(key string) bool { return !strings.Contains(key, part) })
}

func orDefault[T any](value *T, otherwise T) *T {
	if value == nil {
		return &otherwise
	}
	return value
}

func orZero[T any](value *T) (zero T) {
	return *orDefault(value, zero)
}

func unlessZero[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}
