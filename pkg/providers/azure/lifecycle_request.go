package azure

import (
	"cmp"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"fmt"
	"strconv"
	"sync"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"
	"golang.org/x/crypto/ssh"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

func (l *launch) nicRequest() armnetwork.Interface {
	name := l.name + nicSuffix
	return armnetwork.Interface{
		Name:     &name,
		Location: &l.spec.Location,
		Tags:     l.tagsOf(tags.NIC),
		Properties: &armnetwork.InterfacePropertiesFormat{
			EnableAcceleratedNetworking: l.spec.Properties.NetworkProfile.AcceleratedNetworking,
			EnableIPForwarding:          new(true),
			NicType:                     new(armnetwork.NetworkInterfaceNicTypeStandard),
			IPConfigurations: []*armnetwork.InterfaceIPConfiguration{{
				Name: &name,
				Properties: &armnetwork.InterfaceIPConfigurationPropertiesFormat{
					PrivateIPAllocationMethod: new(armnetwork.IPAllocationMethodDynamic),
					Subnet:                    &armnetwork.Subnet{ID: new(l.subnetID(l.spec)), Name: &l.spec.SubnetInfo.SubnetName},
				},
			}},
		},
	}
}

// diskRequest takes a source whose URN has been resolved to an ID.
func (l *launch) diskRequest(disk dataDisk, source image) armcompute.Disk {
	creation := &armcompute.CreationData{CreateOption: new(armcompute.DiskCreateOptionFromImage)}
	if blank(source.ID) {
		creation.GalleryImageReference = &armcompute.ImageDiskReference{
			CommunityGalleryImageID: optional[string](source.CommunityGalleryImageID),
			SharedGalleryImageID:    optional[string](source.SharedGalleryImageID),
		}
	} else {
		creation.ImageReference = &armcompute.ImageDiskReference{ID: &source.ID}
	}
	return armcompute.Disk{
		Location: &l.spec.Location,
		Zones:    l.zones(),
		Tags:     l.tagsOf(tags.Disk),
		SKU:      &armcompute.DiskSKU{Name: optional[armcompute.DiskStorageAccountTypes](disk.StorageAccountType)},
		Properties: &armcompute.DiskProperties{
			CreationData: creation,
			DiskSizeGB:   &disk.DiskSizeGB,
			OSType:       new(armcompute.OperatingSystemTypesLinux),
		},
	}
}

func (l *launch) vmRequest() (armcompute.VirtualMachine, error) {
	p := &l.spec.Properties
	operatingSystem, err := l.osProfile()
	if err != nil {
		return armcompute.VirtualMachine{}, err
	}
	availabilitySet, scaleSet := p.sets()
	vm := armcompute.VirtualMachine{
		Name:     &l.name,
		Location: &l.spec.Location,
		Zones:    l.zones(),
		Tags:     l.tagsOf(tags.Instance),
		Plan:     l.plan,
		Properties: &armcompute.VirtualMachineProperties{
			HardwareProfile:        &armcompute.HardwareProfile{VMSize: optional[armcompute.VirtualMachineSizeTypes](p.HardwareProfile.VMSize)},
			AvailabilitySet:        subResource(availabilitySet),
			VirtualMachineScaleSet: subResource(scaleSet),
			OSProfile:              operatingSystem,
			StorageProfile:         l.storageProfile(),
			NetworkProfile: &armcompute.NetworkProfile{NetworkInterfaces: []*armcompute.NetworkInterfaceReference{{
				ID:         new(l.id(nicAPI, l.name+nicSuffix)),
				Properties: &armcompute.NetworkInterfaceReferenceProperties{Primary: new(true), DeleteOption: new(armcompute.DeleteOptionsDelete)},
			}}},
		},
	}
	if !blank(p.IdentityID) {
		vm.Identity = &armcompute.VirtualMachineIdentity{
			Type:                   new(armcompute.ResourceIdentityTypeUserAssigned),
			UserAssignedIdentities: map[string]*armcompute.UserAssignedIdentitiesValue{p.IdentityID: {}},
		}
	}
	if diagnostics := p.DiagnosticsProfile; diagnostics != nil {
		vm.Properties.DiagnosticsProfile = &armcompute.DiagnosticsProfile{
			BootDiagnostics: &armcompute.BootDiagnostics{Enabled: &diagnostics.Enabled, StorageURI: optional[string](diagnostics.StorageURI)},
		}
	}
	if security := p.SecurityProfile; security != nil {
		vm.Properties.SecurityProfile = &armcompute.SecurityProfile{SecurityType: optional[armcompute.SecurityTypes](security.SecurityType)}
		if uefi := security.UefiSettings; uefi != nil {
			vm.Properties.SecurityProfile.UefiSettings = &armcompute.UefiSettings{VTpmEnabled: uefi.VTpmEnabled, SecureBootEnabled: uefi.SecureBootEnabled}
		}
	}
	if group := subResource(p.CapacityReservation.GroupID); group != nil {
		vm.Properties.CapacityReservation = &armcompute.CapacityReservationProfile{CapacityReservationGroup: group}
	}
	return vm, nil
}

func (l *launch) osProfile() (*armcompute.OSProfile, error) {
	profile := &l.spec.Properties.OSProfile
	key := profile.LinuxConfiguration.SSH.PublicKeys
	if blank(key.KeyData) {
		var err error
		if key.KeyData, err = throwawayKey(); err != nil {
			return nil, fmt.Errorf("making an SSH key: %w", err)
		}
	}
	return &armcompute.OSProfile{
		ComputerName:  &l.name,
		AdminUsername: &profile.AdminUsername,
		CustomData:    new(base64.StdEncoding.EncodeToString(l.userData)),
		LinuxConfiguration: &armcompute.LinuxConfiguration{
			DisablePasswordAuthentication: &profile.LinuxConfiguration.DisablePasswordAuthentication,
			SSH:                           &armcompute.SSHConfiguration{PublicKeys: []*armcompute.SSHPublicKey{{Path: &key.Path, KeyData: &key.KeyData}}},
		},
	}, nil
}

// throwawayKey returns a public key whose private half nobody has. Azure demands a key even without SSH access.
// Making one takes about a second of CPU, so all VMs get the same.
var throwawayKey = sync.OnceValues(func() (string, error) {
	private, err := rsa.GenerateKey(rand.Reader, 4096)
	if err != nil {
		return "", err
	}
	public, err := ssh.NewPublicKey(&private.PublicKey)
	if err != nil {
		return "", err
	}
	return string(ssh.MarshalAuthorizedKey(public)), nil
})

func (l *launch) storageProfile() *armcompute.StorageProfile {
	s := &l.spec.Properties.StorageProfile
	profile := &armcompute.StorageProfile{
		ImageReference:     imageReference(s.ImageReference),
		DiskControllerType: optional[armcompute.DiskControllerTypes](s.DiskControllerType),
		OSDisk: &armcompute.OSDisk{
			Name:         new(l.name + osDiskSuffix),
			CreateOption: optional[armcompute.DiskCreateOptionTypes](s.OSDisk.CreateOption),
			Caching:      optional[armcompute.CachingTypes](s.OSDisk.Caching),
			DiskSizeGB:   &s.OSDisk.DiskSizeGB,
			DeleteOption: new(armcompute.DiskDeleteOptionTypesDelete),
			ManagedDisk:  &armcompute.ManagedDiskParameters{StorageAccountType: optional[armcompute.StorageAccountTypes](s.OSDisk.ManagedDisk.StorageAccountType)},
		},
	}
	if encryption := optional[armcompute.SecurityEncryptionTypes](s.OSDisk.ManagedDisk.SecurityProfile.SecurityEncryptionType); encryption != nil {
		profile.OSDisk.ManagedDisk.SecurityProfile = &armcompute.VMDiskSecurityProfile{SecurityEncryptionType: encryption}
	}
	for _, disk := range s.DataDisks {
		creation := armcompute.DiskCreateOptionTypesEmpty
		var id *string
		if disk.ImageRef != nil {
			creation, id = armcompute.DiskCreateOptionTypesAttach, new(l.id(diskAPI, l.name+disk.suffix()))
		}
		profile.DataDisks = append(profile.DataDisks, &armcompute.DataDisk{
			Name:         new(l.name + disk.suffix()),
			Lun:          &disk.Lun,
			CreateOption: &creation,
			Caching:      cmp.Or(optional[armcompute.CachingTypes](disk.Caching), new(armcompute.CachingTypesNone)),
			DiskSizeGB:   &disk.DiskSizeGB,
			DeleteOption: new(armcompute.DiskDeleteOptionTypesDelete),
			ManagedDisk: &armcompute.ManagedDiskParameters{
				ID:                 id,
				StorageAccountType: optional[armcompute.StorageAccountTypes](disk.StorageAccountType),
			},
		})
	}
	return profile
}

func imageReference(i image) *armcompute.ImageReference {
	if u, ok := i.urn(); ok {
		return &armcompute.ImageReference{Publisher: &u.publisher, Offer: &u.offer, SKU: &u.sku, Version: &u.version}
	}
	return &armcompute.ImageReference{
		ID:                      optional[string](i.ID),
		CommunityGalleryImageID: optional[string](i.CommunityGalleryImageID),
		SharedGalleryImageID:    optional[string](i.SharedGalleryImageID),
	}
}

func (l *launch) zones() []*string {
	if l.spec.Properties.Zone == nil {
		return nil
	}
	return []*string{new(strconv.Itoa(*l.spec.Properties.Zone))}
}

func subResource(id string) *armcompute.SubResource {
	if blank(id) {
		return nil
	}
	return &armcompute.SubResource{ID: &id}
}

// optional leaves a blank text out of a request.
func optional[Text ~string](text string) *Text {
	if blank(text) {
		return nil
	}
	return new(Text(text))
}

// tagsOf returns the tags of one kind of resource. It never returns nil, which the SDK would leave out of a request.
// The disks that Azure makes together with a VM cannot be given their own tags, and start with a copy of the VM's.
func (l *launch) tagsOf(kind tags.Kind) map[string]*string {
	converted := map[string]*string{}
	for key, text := range l.tags.Tags(kind, nil) {
		converted[key] = &text
	}
	return converted
}
