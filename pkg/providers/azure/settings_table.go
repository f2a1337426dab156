package azure

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/providers/fields"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
)

// The fields that change in place. Ledgers store these paths.
const (
	identityPath    = "properties.identityID"
	diagnosticsPath = "properties.diagnosticsProfile.enabled"
	storageURIPath  = "properties.diagnosticsProfile.storageURI"
	reservationPath = "properties.capacityReservation"
)

const (
	inOS       = "properties.osProfile."
	inStorage  = "properties.storageProfile."
	inSecurity = "properties.securityProfile."
)

type settingsRow = fields.Row[spec, vmView]

var settingsTable = &fields.Table[spec, vmView]{Overlay: overlay, Rows: []settingsRow{
	{
		Path: diagnosticsPath, Way: settings.InPlace, Note: "The setting `boot-diagnostics`",
		Want: func(s *spec) map[string]string {
			if d := s.Properties.DiagnosticsProfile; d != nil {
				return fields.One(fields.Flag(&d.Enabled))
			}
			return nil
		},
		Have: func(vm *vmView, want settings.Want) settings.Have {
			return vm.inPlace(want, settings.Have{Value: fields.Flag(&vm.DiagnosticsProfile.BootDiagnostics.Enabled)})
		},
	},
	{
		Path: storageURIPath, Way: settings.InPlace, Note: "While diagnostics are on. Azure may refuse a bad account only at the VM's next start",
		Want: func(s *spec) map[string]string { return fields.One(s.diagnosticsStorage()) },
		Have: func(vm *vmView, want settings.Want) settings.Have {
			return vm.inPlace(want, like(want, vm.DiagnosticsProfile.BootDiagnostics.StorageURI))
		},
	},
	{
		Path: reservationPath, Way: settings.InPlace,
		Note: "The setting `capacity-reservation-group`. Only a zonal VM can join while it runs, and none can leave or change its group",
		Want: func(s *spec) map[string]string {
			return fields.One(strings.TrimSpace(s.Properties.CapacityReservation.GroupID))
		},
		Have: (*vmView).reservation,
	},
	{
		Path: identityPath, Way: settings.InPlace, Shared: true, Note: "Other identities stay, and so does a system-assigned one",
		Want: func(s *spec) map[string]string {
			if blank(s.Properties.IdentityID) {
				return nil
			}
			return map[string]string{strings.ToLower(s.Properties.IdentityID): settings.Present}
		},
		Have: func(vm *vmView, want settings.Want) settings.Have {
			if vm.identity.spelling(want.Item) == "" {
				return vm.inPlace(want, settings.Have{Absent: true})
			}
			return vm.inPlace(want, settings.Have{Value: settings.Present})
		},
	},

	fixed("location", func(s *spec) string { return region(s.Location) }, func(vm *vmView) string { return region(vm.location) }),
	{
		Path: subnetPath, Way: settings.ByReplacement,
		Want: func(s *spec) map[string]string {
			return fields.One(s.vnetGroup() + "/" + s.SubnetInfo.VnetName + "/" + s.SubnetInfo.SubnetName)
		},
		Have: (*vmView).subnet,
	},
	fixed("properties.hardwareProfile", func(s *spec) string { return s.Properties.HardwareProfile.VMSize },
		func(vm *vmView) string { return vm.HardwareProfile.VMSize }),
	fixed("properties.zone", func(s *spec) string {
		if s.Properties.Zone == nil {
			return ""
		}
		return strconv.Itoa(*s.Properties.Zone)
	}, func(vm *vmView) string { return strings.Join(vm.zones, ",") }),
	fixed("properties.availabilitySet", func(s *spec) string { id, _ := s.Properties.sets(); return id },
		func(vm *vmView) string { return vm.AvailabilitySet.ID }),
	fixed("properties.virtualMachineScaleSet", func(s *spec) string { _, id := s.Properties.sets(); return id },
		func(vm *vmView) string { return vm.VirtualMachineScaleSet.ID }, "properties.machineSet"),
	fixed(inSecurity+"securityType", func(s *spec) string { return value(s.Properties.SecurityProfile).SecurityType },
		func(vm *vmView) string { return vm.SecurityProfile.SecurityType }),
	fixed(inSecurity+"uefiSettings.vtpmEnabled", func(s *spec) string {
		return fields.Flag(value(value(s.Properties.SecurityProfile).UefiSettings).VTpmEnabled)
	},
		func(vm *vmView) string { return fields.Flag(&vm.SecurityProfile.UefiSettings.VTpmEnabled) }),
	fixed(inSecurity+"uefiSettings.secureBootEnabled", func(s *spec) string {
		return fields.Flag(value(value(s.Properties.SecurityProfile).UefiSettings).SecureBootEnabled)
	}, func(vm *vmView) string { return fields.Flag(&vm.SecurityProfile.UefiSettings.SecureBootEnabled) }),
	fixed(inOS+"adminUsername", func(s *spec) string { return s.Properties.OSProfile.AdminUsername },
		func(vm *vmView) string { return vm.OSProfile.AdminUsername }),
	// A class cannot tell false from unset here.
	fixed(inOS+"linuxConfiguration.disablePasswordAuthentication", func(s *spec) string {
		return strings.TrimPrefix(fields.Flag(&s.Properties.OSProfile.LinuxConfiguration.DisablePasswordAuthentication), "false")
	}, func(vm *vmView) string {
		return fields.Flag(&vm.OSProfile.LinuxConfiguration.DisablePasswordAuthentication)
	}),
	fixed(inStorage+"diskControllerType", func(s *spec) string { return s.Properties.StorageProfile.DiskControllerType },
		func(vm *vmView) string { return cmp.Or(vm.StorageProfile.DiskControllerType, "SCSI") }),
	fixed(inStorage+"osDisk.managedDisk.securityProfile", func(s *spec) string {
		return s.Properties.StorageProfile.OSDisk.ManagedDisk.SecurityProfile.SecurityEncryptionType
	}, func(vm *vmView) string {
		return value(vm.StorageProfile.OSDisk.ManagedDisk).SecurityProfile.SecurityEncryptionType
	}),
	ofDisks("osDisk.caching", osDiskOf, diskCaching),
	ofDisks("osDisk.managedDisk.storageAccountType", osDiskOf, diskType),
	ofDisks("osDisk.diskSizeGB", osDiskOf, diskSize),
	ofDisks("dataDisks[].caching", dataDisksOf, diskCaching),
	ofDisks("dataDisks[].storageAccountType", dataDisksOf, diskType),
	ofDisks("dataDisks[].diskSizeGB", dataDisksOf, diskSize, inStorage+"dataDisks[].lun"),

	{Path: inStorage + "imageReference", Note: "Gardener rewrites them under the same class name", Also: []string{
		inStorage + "dataDisks[].name", inOS + "linuxConfiguration.ssh", "properties.networkProfile.acceleratedNetworking",
	}},
	{Path: "resourceGroup", Note: "They say [where the VM is](#editing-a-class-or-its-secret)", Also: []string{"cloudConfiguration"}},
	{Path: "tags", Note: "They change as tags"},
	{Path: inStorage + "osDisk.createOption", Note: "Used only at launch, or ignored", Also: []string{
		inStorage + "dataDisks[].imageRef", inStorage + "osDisk.name", inStorage + "osDisk.managedDisk.id",
		inOS + "adminPassword", inOS + "computerName", inOS + "customData", "properties.networkProfile.networkInterfaces",
	}},
}}

// fixed returns the row of a single field that needs a replacement.
func fixed(path string, want func(*spec) string, have func(*vmView) string, also ...string) settingsRow {
	return settingsRow{
		Path: path, Also: also, Way: settings.ByReplacement,
		Want: func(s *spec) map[string]string { return fields.One(strings.TrimSpace(want(s))) },
		Have: func(vm *vmView, want settings.Want) settings.Have { return like(want, have(vm)) },
	}
}

// like returns what a VM shows, in the wanted spelling if it means the same. Azure changes the case of names and IDs, and
// may end a URI with a slash.
func like(want settings.Want, shown string) settings.Have {
	if strings.EqualFold(strings.TrimSuffix(shown, "/"), strings.TrimSuffix(want.Value, "/")) {
		shown = want.Value
	}
	return settings.Have{Value: shown}
}

// diskField reads one field from a disk of a class, and from a VM's entry for a disk.
type diskField struct {
	want func(dataDisk) string
	have func(diskBody, settings.Want) string
}

var (
	diskCaching = diskField{
		func(d dataDisk) string { return d.Caching },
		func(d diskBody, _ settings.Want) string { return d.Caching },
	}
	diskType = diskField{
		func(d dataDisk) string { return d.StorageAccountType },
		func(d diskBody, _ settings.Want) string { return value(d.ManagedDisk).StorageAccountType },
	}
	diskSize = diskField{
		func(d dataDisk) string { return strconv.Itoa(int(d.DiskSizeGB)) },
		func(d diskBody, want settings.Want) string {
			if least, _ := strconv.Atoi(want.Value); d.DiskSizeGB == 0 || d.DiskSizeGB >= least {
				return want.Value
			}
			return strconv.Itoa(d.DiskSizeGB)
		},
	}
)

// ofDisks returns the row of a field that each of some disks has.
func ofDisks(path string, disks func(*spec) map[string]dataDisk, field diskField, also ...string) settingsRow {
	return settingsRow{
		Path: inStorage + path, Also: also, Way: settings.ByReplacement, Note: "A larger disk will do",
		Want: func(s *spec) map[string]string {
			wanted := map[string]string{}
			for item, disk := range disks(s) {
				if text := field.want(disk); !blank(text) {
					wanted[item] = text
				}
			}
			return wanted
		},
		Have: func(vm *vmView, want settings.Want) settings.Have {
			disk, found := vm.disk(want.Item)
			if !found {
				return settings.Have{}
			}
			// A deallocated VM shows neither the size nor the type of its disks.
			return like(want, cmp.Or(field.have(disk, want), want.Value))
		},
	}
}

func osDiskOf(s *spec) map[string]dataDisk {
	d := &s.Properties.StorageProfile.OSDisk
	return map[string]dataDisk{"": {DiskSizeGB: d.DiskSizeGB, StorageAccountType: d.ManagedDisk.StorageAccountType, Caching: d.Caching}}
}

func dataDisksOf(s *spec) map[string]dataDisk {
	disks := map[string]dataDisk{}
	for _, disk := range s.Properties.StorageProfile.DataDisks {
		disks[lunItem(int(disk.Lun))] = disk
	}
	return disks
}

func lunItem(lun int) string {
	return "lun " + strconv.Itoa(lun)
}
