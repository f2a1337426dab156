package aws

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/providerspec"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

var (
	// The region becomes part of a host name.
	regionPattern = regexp.MustCompile(`^[A-Za-z0-9-]+$`)
	devicePattern = regexp.MustCompile(`^/dev/(sd[a-z]|xvd[a-c][a-z]?)$`)
)

// CheckSpec returns the error with which CreateMachine refuses a providerSpec, or nil.
func (*Provider) CheckSpec(raw []byte) error {
	_, err := readSpec(raw, (*spec).checkLaunch)
	return err
}

func readSpec(raw []byte, check func(*spec, *findings)) (*spec, error) {
	s, err := providerspec.Decode[spec](raw)
	if err != nil {
		return nil, err
	}
	var f findings
	check(s, &f)
	return s, f.err()
}

// findings gathers all that is wrong with a providerSpec, so that one edit can fix it.
type findings []string

func (f *findings) require(ok bool, field, rule string) {
	if !ok {
		*f = append(*f, "providerSpec."+field+" "+rule)
	}
}

// valid is like require, but adds the words "invalid value", which Gardener classifies as a configuration problem. It is
// used wherever the upstream provider uses them, so that a Shoot fails or keeps retrying just as it would with that.
func (f *findings) valid(ok bool, field, rule string) {
	f.require(ok, field, "has an invalid value: it "+rule)
}

func mustBeOneOf[Value ~string](value string, allowed []Value) string {
	return fmt.Sprintf("is %s and must be one of %v", tags.Quote(value), allowed)
}

// oneOf accepts all values that the SDK knows, as Gardener does.
func oneOf[Enum interface {
	~string
	Values() []Enum
}](f *findings, field string, value Enum) {
	f.require(slices.Contains(value.Values(), value), field, mustBeOneOf(string(value), value.Values()))
}

func (f *findings) emptyOrOneOf(field, value string, allowed ...string) {
	if value != "" {
		f.valid(slices.Contains(allowed, value), field, mustBeOneOf(value, allowed))
	}
}

func (f *findings) atLeast(field string, value *int32, least int32) {
	f.valid(value == nil || *value >= least, field, fmt.Sprintf("must be at least %d", least))
}

func (f findings) err() error {
	if len(f) == 0 {
		return nil
	}
	return driver.Errorf(codes.InvalidArgument, "%s", strings.Join(f, "; "))
}

// checkRegion is all that tagging needs.
func (s *spec) checkRegion(f *findings) {
	f.require(regionPattern.MatchString(s.Region), "region", "is "+tags.Quote(s.Region)+" and must be a region's name, such as eu-west-1")
}

// checkLookup is all that finding and deleting need, so that a mistake elsewhere strands no VM.
func (s *spec) checkLookup(f *findings) {
	s.checkRegion(f)
	for _, part := range []string{awstags.ClusterKeyPart, awstags.RoleKeyPart} {
		f.require(len(s.keysWith(part)) > 0, "tags", "needs a key that contains "+part)
	}
}

func (s *spec) checkLaunch(f *findings) {
	s.checkLookup(f)
	f.require(s.AMI != "", "ami", "is required")
	f.require(s.MachineType != "", "machineType", "is required")
	f.valid((s.IAM.Name == "") != (s.IAM.ARN == ""), "iam", "needs exactly one of name and arn")
	if market := s.InstanceMarketOptions; market != nil {
		oneOf(f, "instanceMarketOptions.marketType", types.MarketType(market.MarketType))
	}
	s.checkBlockDevices(f)
	f.require(len(s.NetworkInterfaces) > 0, "networkInterfaces", "needs at least one entry")
	for i, nic := range s.NetworkInterfaces {
		nic.check(f, fmt.Sprintf("networkInterfaces[%d].", i))
	}
	s.InstanceMetadataOptions.check(f)
	s.CPUOptions.check(f)
	s.CapacityReservation.check(f)
	s.Placement.check(f)
}

func (s *spec) checkBlockDevices(f *findings) {
	f.require(slices.ContainsFunc(s.BlockDevices, s.isRoot), "blockDevices", "needs a root disk: a lone entry, or one with the deviceName "+rootAlias)
	seen := map[string]bool{}
	for i, d := range s.BlockDevices {
		at := fmt.Sprintf("blockDevices[%d].", i)
		f.valid(s.isRoot(d) || devicePattern.MatchString(d.DeviceName), at+"deviceName", "must be "+rootAlias+" or match "+devicePattern.String())
		f.require(!seen[d.DeviceName], at+"deviceName", "repeats "+tags.Quote(d.DeviceName))
		seen[d.DeviceName] = true
		if !s.isEBS(d) {
			continue
		}
		oneOf(f, at+"ebs.volumeType", types.VolumeType(d.EBS.VolumeType))
		f.require(d.EBS.VolumeSize > 0, at+"ebs.volumeSize", "must be at least 1")
		f.require(d.EBS.IOPS >= 0, at+"ebs.iops", "must be at least 0")
		f.require(d.EBS.IOPS != 0 || d.EBS.VolumeType != "io1", at+"ebs.iops", "is required for io1")
		f.atLeast(at+"ebs.throughput", d.EBS.Throughput, 1)
	}
}

func (n networkInterface) check(f *findings, at string) {
	f.require(n.SubnetID != "", at+"subnetID", "is required")
	f.require(len(n.SecurityGroupIDs) > 0, at+"securityGroupIDs", "needs at least one entry")
	for i, id := range n.SecurityGroupIDs {
		f.require(strings.TrimSpace(id) != "", fmt.Sprintf("%ssecurityGroupIDs[%d]", at, i), "is blank")
	}
	f.atLeast(at+"deviceIndex", n.DeviceIndex, 0)
	f.atLeast(at+"networkCardIndex", n.NetworkCardIndex, 0)
	f.emptyOrOneOf(at+"interfaceType", n.InterfaceType, "interface", "efa", "efa-only")
}

func (m *metadataOptions) check(f *findings) {
	if m == nil {
		return
	}
	const at = "instanceMetadataOptions."
	f.emptyOrOneOf(at+"httpEndpoint", m.HTTPEndpoint, "enabled", "disabled")
	f.emptyOrOneOf(at+"httpProtocolIpv6", m.HTTPProtocolIPv6, "enabled", "disabled")
	f.emptyOrOneOf(at+"httpTokens", m.HTTPTokens, "required", "optional")
	hops := m.HTTPPutResponseHopLimit
	f.valid(hops == nil || *hops >= 0 && *hops <= 64, at+"httpPutResponseHopLimit", "must be from 0 to 64")
}

func (c *cpuOptions) check(f *findings) {
	if c == nil {
		return
	}
	threads := c.ThreadsPerCore
	f.require((c.CoreCount == nil) == (threads == nil), "cpuOptions", "needs both coreCount and threadsPerCore, or neither")
	f.valid(threads == nil || *threads == 1 || *threads == 2, "cpuOptions.threadsPerCore", "must be 1 or 2")
	f.emptyOrOneOf("cpuOptions.amdSevSnp", c.AMDSevSnp, "enabled", "disabled")
}

func (c *capacityReservation) check(f *findings) {
	if c == nil {
		return
	}
	f.require(c.ID == nil || c.ResourceGroupARN == nil, "capacityReservation",
		"takes only one of capacityReservationId and capacityReservationResourceGroupArn")
	only := string(types.CapacityReservationPreferenceCapacityReservationsOnly)
	f.require(c.Preference == "" || c.Preference == only || c.ID == nil && c.ResourceGroupARN == nil, "capacityReservation.capacityReservationPreference",
		"must be empty or "+only+" with capacityReservationId or capacityReservationResourceGroupArn")
}

func (p *placement) check(f *findings) {
	if p == nil {
		return
	}
	f.emptyOrOneOf("placement.tenancy", p.Tenancy, "default", "dedicated", "host")
	f.emptyOrOneOf("placement.affinity", p.Affinity, "default", "host")
	f.require(p.HostID == nil || p.Tenancy == "host", "placement.hostId", "needs the tenancy host")
	f.atLeast("placement.partitionNumber", p.PartitionNumber, 1)
}
