package azure

import (
	"slices"
	"strings"
)

// spec is the providerSpec of the upstream Azure provider. Fields that nothing reads are accepted and
// ignored there too.
type spec struct {
	Location           string            `json:"location"`
	ResourceGroup      string            `json:"resourceGroup"`
	Tags               map[string]string `json:"tags"`
	CloudConfiguration *struct {
		Name string `json:"name"`
	} `json:"cloudConfiguration"`
	SubnetInfo struct {
		VnetName          string `json:"vnetName"`
		VnetResourceGroup string `json:"vnetResourceGroup"`
		SubnetName        string `json:"subnetName"`
	} `json:"subnetInfo"`
	Properties properties `json:"properties"`
}

type properties struct {
	HardwareProfile struct {
		VMSize string `json:"vmSize"`
	} `json:"hardwareProfile"`
	Zone                   *int       `json:"zone"`
	AvailabilitySet        *reference `json:"availabilitySet"`
	VirtualMachineScaleSet *reference `json:"virtualMachineScaleSet"`
	MachineSet             *struct {
		ID   string `json:"id"`
		Kind string `json:"kind"`
	} `json:"machineSet"`
	IdentityID     string `json:"identityID"`
	NetworkProfile struct {
		AcceleratedNetworking *bool `json:"acceleratedNetworking"`
		NetworkInterfaces     struct {
			ID         string `json:"id"`
			Properties struct {
				Primary bool `json:"primary"`
			} `json:"properties"`
		} `json:"networkInterfaces"`
	} `json:"networkProfile"`
	DiagnosticsProfile *diagnosticsProfile `json:"diagnosticsProfile"`
	SecurityProfile    *struct {
		SecurityType string `json:"securityType"`
		UefiSettings *struct {
			VTpmEnabled       *bool `json:"vtpmEnabled"`
			SecureBootEnabled *bool `json:"secureBootEnabled"`
		} `json:"uefiSettings"`
	} `json:"securityProfile"`
	CapacityReservation struct {
		GroupID string `json:"capacityReservationGroupID"`
	} `json:"capacityReservation"`
	OSProfile      osProfile      `json:"osProfile"`
	StorageProfile storageProfile `json:"storageProfile"`
}

type diagnosticsProfile struct {
	Enabled    bool   `json:"enabled"`
	StorageURI string `json:"storageURI"`
}

type reference struct {
	ID string `json:"id"`
}

type osProfile struct {
	AdminUsername      string `json:"adminUsername"`
	AdminPassword      string `json:"adminPassword"`
	ComputerName       string `json:"computerName"`
	CustomData         string `json:"customData"`
	LinuxConfiguration struct {
		DisablePasswordAuthentication bool `json:"disablePasswordAuthentication"`
		SSH                           struct {
			PublicKeys struct {
				Path    string `json:"path"`
				KeyData string `json:"keyData"`
			} `json:"publicKeys"`
		} `json:"ssh"`
	} `json:"linuxConfiguration"`
}

type storageProfile struct {
	ImageReference     image  `json:"imageReference"`
	DiskControllerType string `json:"diskControllerType"`
	OSDisk             struct {
		Name         string `json:"name"`
		CreateOption string `json:"createOption"`
		DiskSizeGB   int32  `json:"diskSizeGB"`
		Caching      string `json:"caching"`
		ManagedDisk  struct {
			ID                 string `json:"id"`
			StorageAccountType string `json:"storageAccountType"`
			SecurityProfile    struct {
				SecurityEncryptionType string `json:"securityEncryptionType"`
			} `json:"securityProfile"`
		} `json:"managedDisk"`
	} `json:"osDisk"`
	DataDisks []dataDisk `json:"dataDisks"`
}

type dataDisk struct {
	Name               string `json:"name"`
	Lun                int32  `json:"lun"`
	DiskSizeGB         int32  `json:"diskSizeGB"`
	StorageAccountType string `json:"storageAccountType"`
	Caching            string `json:"caching"`
	ImageRef           *image `json:"imageRef"`
}

type image struct {
	ID                       string `json:"id"`
	URN                      string `json:"urn"`
	CommunityGalleryImageID  string `json:"communityGalleryImageID"`
	SharedGalleryImageID     string `json:"sharedGalleryImageID"`
	SkipMarketplaceAgreement bool   `json:"skipMarketplaceAgreement"`
}

type urn struct {
	publisher, offer, sku, version string
}

func (i image) urn() (urn, bool) {
	parts := strings.Split(i.URN, ":")
	if len(parts) != 4 {
		return urn{}, false
	}
	return urn{parts[0], parts[1], parts[2], parts[3]}, true
}

// imageDisks returns the data disks that are made from an image.
func (s *spec) imageDisks() []dataDisk {
	return slices.DeleteFunc(slices.Clone(s.Properties.StorageProfile.DataDisks), func(d dataDisk) bool { return d.ImageRef == nil })
}

// termsImage returns the OS image if a launch has to look up its marketplace terms.
func (s *spec) termsImage() (urn, bool) {
	source := s.Properties.StorageProfile.ImageReference
	u, ok := source.urn()
	return u, ok && !source.SkipMarketplaceAgreement
}

func (s *spec) cloudName() string {
	if s.CloudConfiguration == nil {
		return publicCloud
	}
	return s.CloudConfiguration.Name
}

// The kinds of the deprecated machineSet, which Gardener still sends for pools without zones.
const (
	scaleSetKind        = "vmo"
	availabilitySetKind = "availabilityset"
)

// sets returns the IDs of the availability set and the scale set. machineSet stands in for an absent one.
func (p *properties) sets() (availabilitySet, scaleSet string) {
	id := func(set *reference, kind string) string {
		if set == nil && p.MachineSet != nil && p.MachineSet.Kind == kind {
			return p.MachineSet.ID
		}
		return value(set).ID
	}
	return id(p.AvailabilitySet, availabilitySetKind), id(p.VirtualMachineScaleSet, scaleSetKind)
}
