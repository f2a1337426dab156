package gcp

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/providerspec"
)

var netmask = regexp.MustCompile(`^/0*([12]?[0-9]|3[0-2])$`)

// complaints collects every mistake in a spec, so that the user can fix them all in one edit.
type complaints []string

func (c *complaints) require(ok bool, field, rule string) {
	if !ok {
		*c = append(*c, "providerSpec."+field+" "+rule)
	}
}

// launchSpec decodes a providerSpec, and refuses one that no VM can be made from.
func launchSpec(providerSpec []byte) (*spec, error) {
	s, err := providerspec.Decode[spec](providerSpec)
	if err != nil {
		return nil, err
	}
	return s, cmp.Or(s.validate(), s.checkZone())
}

func (s *spec) validate() error {
	var c complaints
	c.require(s.Region != "", "region", "is required")
	c.require(s.Zone != "", "zone", "is required")
	c.require(s.MachineType != "", "machineType", "is required")
	maintenance := s.Scheduling.OnHostMaintenance
	c.require(maintenance == "MIGRATE" || maintenance == "TERMINATE", "scheduling.onHostMaintenance", "must be MIGRATE or TERMINATE")
	if s.GPU != nil {
		c.require(s.GPU.AcceleratorType != "", "gpu.acceleratorType", "is required")
		c.require(s.GPU.Count != 0, "gpu.count", "must not be 0")
		c.require(maintenance != "MIGRATE", "scheduling.onHostMaintenance", "must be TERMINATE with a GPU")
	}
	for i, item := range s.Metadata {
		c.require(item.Key != userDataKey, fmt.Sprintf("metadata[%d].key", i), "must not be user-data, which comes from the Secret")
	}
	c.require(len(s.Disks) > 0, "disks", "needs at least one entry")
	for i, disk := range s.Disks {
		disk.validate(&c, fmt.Sprintf("disks[%d].", i))
	}
	c.require(len(s.NetworkInterfaces) > 0, "networkInterfaces", "needs at least one entry")
	for i, nic := range s.NetworkInterfaces {
		nic.validate(&c, fmt.Sprintf("networkInterfaces[%d].", i))
	}
	if len(c) > 0 {
		return driver.Errorf(codes.Internal, "%s", strings.Join(c, "; "))
	}
	return nil
}

func (d diskSpec) validate(c *complaints, at string) {
	c.require(!d.Boot || d.Image != "", at+"image", "is required for a boot disk")
	c.require(d.Type != scratch || d.Interface == "NVME" || d.Interface == "SCSI", at+"interface", "must be NVME or SCSI for a SCRATCH disk")
	if e := d.Encryption; e != nil {
		c.require(strings.TrimSpace(e.KMSKeyName) != "", at+"encryption.kmsKeyName", "is required")
		c.require(e.KMSKeyServiceAccount == "" || strings.TrimSpace(e.KMSKeyServiceAccount) != "", at+"encryption.kmsKeyServiceAccount", "must not be blank")
	}
}

func (n nicSpec) validate(c *complaints, at string) {
	c.require(n.Network != "" || n.Subnetwork != "", at+"network", "or subnetwork is required")
	c.require(slices.Contains([]string{"", "IPV4_ONLY", dualStack}, n.StackType), at+"stackType", "must be IPV4_ONLY or IPV4_IPV6")
	c.require(slices.Contains([]string{"", "INTERNAL", "EXTERNAL"}, n.IPv6AccessType), at+"ipv6accessType", "must be INTERNAL or EXTERNAL")
	c.require(n.IPCIDRRange == "" || netmask.MatchString(n.IPCIDRRange), at+"ipCidrRange", "must be a mask from /0 to /32")
}
