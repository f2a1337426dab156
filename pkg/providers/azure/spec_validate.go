package azure

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure/azuretags"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const (
	propertiesField = "providerSpec.properties."
	storageField    = propertiesField + "storageProfile."
	maxUserData     = 65535
)

// problems collects every mistake, so that the user can correct them all in one edit.
type problems []string

func (p *problems) add(field, format string, args ...any) {
	*p = append(*p, field+" "+fmt.Sprintf(format, args...))
}

// invalid uses upstream's words "invalid value", because Gardener recognizes a configuration problem by them.
func (p *problems) invalid(field, format string, args ...any) {
	p.add(field, "has an invalid value: it "+format, args...)
}

func (p *problems) err() error {
	if len(*p) == 0 {
		return nil
	}
	return driver.Errorf(codes.InvalidArgument, "%s", strings.Join(*p, "; "))
}

func (p *problems) required(field, text string) {
	if blank(text) {
		p.add(field, "is required")
	}
}

// pathSegment also refuses "." and "..", which escaping leaves as they are and which would change a URL's path.
func (p *problems) pathSegment(field, text string) {
	p.required(field, text)
	if text == "." || text == ".." {
		p.add(field, "cannot be %s", tags.Quote(text))
	}
}

func (p *problems) positive(field string, n int32) {
	if n <= 0 {
		p.invalid(field, "must be above 0")
	}
}

func (p *problems) oneOf(field, text string, allowed ...string) {
	if !slices.Contains(allowed, text) {
		p.add(field, "is %s and must be one of %s", tags.Quote(text), strings.Join(allowed, ", "))
	}
}

func (p *problems) blankOrOneOf(field, text string, allowed ...string) {
	if !blank(text) {
		p.oneOf(field, text, allowed...)
	}
}

// CheckSpec returns the error with which CreateMachine refuses a providerSpec, or nil.
func (*Provider) CheckSpec(raw []byte) error {
	s, err := readSpec(raw)
	if err != nil {
		return err
	}
	found := s.launchProblems()
	return found.err()
}

func validateName(machine string) error {
	var found problems
	found.pathSegment("the Machine's name", machine)
	return found.err()
}

func (s *spec) validatePlace() error {
	var found problems
	found.pathSegment("providerSpec.location", s.Location)
	found.pathSegment("providerSpec.resourceGroup", s.ResourceGroup)
	found.oneOf("providerSpec.cloudConfiguration.name", s.cloudName(), slices.Sorted(maps.Keys(clouds))...)
	return found.err()
}

// identityKeys returns the tag keys that mark a resource as this cluster's node.
func (s *spec) identityKeys(found *problems) []string {
	var keys []string
	for _, prefix := range []string{azuretags.ClusterKeyPrefix, azuretags.RoleKeyPrefix} {
		before := len(keys)
		for _, key := range slices.Sorted(maps.Keys(s.Tags)) {
			if strings.HasPrefix(key, prefix) {
				keys = append(keys, key)
			}
		}
		if len(keys) == before {
			found.add("providerSpec.tags", "needs a key that starts with %s", prefix)
		}
	}
	return keys
}

func (s *spec) launchProblems() (found problems) {
	s.identityKeys(&found)
	found.pathSegment("providerSpec.subnetInfo.vnetName", s.SubnetInfo.VnetName)
	found.pathSegment("providerSpec.subnetInfo.subnetName", s.SubnetInfo.SubnetName)
	found.pathSegment("providerSpec.subnetInfo.vnetResourceGroup", s.vnetGroup())
	s.Properties.validate(&found)
	s.Properties.StorageProfile.validate(&found)
	return found
}

func (s *spec) validateLaunch(userData []byte) error {
	found := s.launchProblems()
	found.required("Secret key "+driver.UserDataKey, string(userData))
	if len(userData) > maxUserData {
		found.add("Secret key "+driver.UserDataKey, "has %d bytes and Azure allows %d", len(userData), maxUserData)
	}
	return found.err()
}

func (s *spec) vnetGroup() string {
	if blank(s.SubnetInfo.VnetResourceGroup) {
		return s.ResourceGroup
	}
	return s.SubnetInfo.VnetResourceGroup
}

func (p *properties) validate(found *problems) {
	found.required(propertiesField+"hardwareProfile.vmSize", p.HardwareProfile.VMSize)
	found.required(propertiesField+"osProfile.adminUsername", p.OSProfile.AdminUsername)
	found.blankOrOneOf(propertiesField+"securityProfile.securityType", value(p.SecurityProfile).SecurityType, "TrustedLaunch", "ConfidentialVM")

	placements := countSet(p.sets())
	if p.Zone != nil {
		placements++
	}
	if set := p.MachineSet; placements == 0 && set != nil && set.Kind != scaleSetKind && set.Kind != availabilitySetKind {
		found.invalid(propertiesField+"machineSet.kind", "must be %s or %s", scaleSetKind, availabilitySetKind)
	} else if placements != 1 {
		found.add("providerSpec.properties", "needs exactly one of zone, availabilitySet.id, virtualMachineScaleSet.id and machineSet (of kind %s or %s)",
			scaleSetKind, availabilitySetKind)
	}
	if !p.validReservation() {
		found.invalid(propertiesField+"capacityReservation.capacityReservationGroupID", "must be the resource ID of a capacity reservation group")
	}
}

func (p *properties) validReservation() bool {
	id, err := arm.ParseResourceID(p.CapacityReservation.GroupID)
	return blank(p.CapacityReservation.GroupID) || err == nil && strings.EqualFold(id.ResourceType.Type, "capacityReservationGroups")
}

func (s *storageProfile) validate(found *problems) {
	s.ImageReference.validate(found, storageField+"imageReference")
	found.blankOrOneOf(storageField+"diskControllerType", s.DiskControllerType, "SCSI", "NVMe")
	found.required(storageField+"osDisk.createOption", s.OSDisk.CreateOption)
	found.positive(storageField+"osDisk.diskSizeGB", s.OSDisk.DiskSizeGB)
	found.blankOrOneOf(storageField+"osDisk.managedDisk.securityProfile.securityEncryptionType",
		s.OSDisk.ManagedDisk.SecurityProfile.SecurityEncryptionType, "VMGuestStateOnly", "DiskWithVMGuestState")

	taken := map[int32]bool{}
	for i, disk := range s.DataDisks {
		field := fmt.Sprintf("%sdataDisks[%d].", storageField, i)
		if disk.Lun < 0 || taken[disk.Lun] {
			found.invalid(field+"lun", "is %d and must be unique and not negative", disk.Lun)
		}
		taken[disk.Lun] = true
		found.positive(field+"diskSizeGB", disk.DiskSizeGB)
		found.required(field+"storageAccountType", disk.StorageAccountType)
		if disk.ImageRef != nil {
			disk.ImageRef.validate(found, field+"imageRef")
		}
	}
}

func (i image) validate(found *problems, field string) {
	if countSet(i.ID, i.URN, i.CommunityGalleryImageID, i.SharedGalleryImageID) != 1 {
		found.add(field, "needs exactly one of id, urn, communityGalleryImageID and sharedGalleryImageID")
	}
	if blank(i.URN) {
		return
	}
	u, ok := i.urn()
	if !ok || countSet(u.publisher, u.offer, u.sku, u.version) != 4 {
		found.invalid(field+".urn", "must be publisher:offer:sku:version")
		return
	}
	found.pathSegment("the publisher in "+field+".urn", u.publisher)
	found.pathSegment("the offer in "+field+".urn", u.offer)
	found.pathSegment("the sku in "+field+".urn", u.sku)
	found.pathSegment("the version in "+field+".urn", u.version)
}

func countSet(texts ...string) int {
	return len(slices.DeleteFunc(texts, blank))
}
