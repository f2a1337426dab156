package azuresim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

// model is the part of a VM that can change while it runs. Its members are replaced and never edited, so a copy stays valid.
type model struct {
	// principal numbers the system-assigned identity, and is 0 without one.
	principal   int
	identities  []string
	diagnostics *bootDiagnostics
	reservation string
}

type bootDiagnostics struct {
	Enabled    bool   `json:"enabled"`
	StorageURI string `json:"storageUri,omitempty"`
}

// build is the part of a VM that is fixed, or that changes only with a reboot.
type build struct {
	size, controller, admin   string
	zones                     []string
	availabilitySet, scaleSet string
	passwordDisabled          bool
	security                  *securityProfile
}

type securityProfile struct {
	SecurityType string `json:"securityType,omitempty"`
	UefiSettings *struct {
		SecureBootEnabled bool `json:"secureBootEnabled"`
		VTpmEnabled       bool `json:"vTpmEnabled"`
	} `json:"uefiSettings,omitempty"`
}

// shape is what a disk or a NIC was made with.
type shape struct {
	sizeGB                           int
	storageType, caching, encryption string
	subnet                           string
	accelerated                      bool
}

type link struct{ ID string }

// vmProperties are the members that a VM's PUT and PATCH have in common. A providerSpec spells most of them alike.
type vmProperties struct {
	HardwareProfile                         struct{ VMSize string }
	AvailabilitySet, VirtualMachineScaleSet link
	SecurityProfile                         *securityProfile
	OSProfile                               json.RawMessage
	DiagnosticsProfile                      struct{ BootDiagnostics *bootDiagnostics }
	CapacityReservation                     *struct{ CapacityReservationGroup link }
	StorageProfile                          struct {
		DiskControllerType string
		OSDisk             diskRequest
		DataDisks          []diskRequest
	}
}

// build fills in the controller, as Azure does for a size and an image that have the choice.
func (p *vmProperties) build(zones []string) build {
	var os struct {
		AdminUsername      string
		LinuxConfiguration struct{ DisablePasswordAuthentication bool }
	}
	_ = json.Unmarshal(p.OSProfile, &os)
	return build{
		size: p.HardwareProfile.VMSize, controller: cmp.Or(p.StorageProfile.DiskControllerType, "SCSI"), zones: zones, security: p.SecurityProfile,
		availabilitySet: p.AvailabilitySet.ID, scaleSet: p.VirtualMachineScaleSet.ID,
		admin: os.AdminUsername, passwordDisabled: os.LinuxConfiguration.DisablePasswordAuthentication,
	}
}

// shape fills in the defaults that the recorded VMs show.
func (d diskRequest) shape() shape {
	caching := "None"
	if d.Lun < 0 {
		caching = "ReadWrite"
	}
	return shape{sizeGB: d.DiskSizeGB, caching: cmp.Or(d.Caching, caching), encryption: d.ManagedDisk.SecurityProfile.SecurityEncryptionType,
		storageType: cmp.Or(d.ManagedDisk.StorageAccountType, "Standard_LRS")}
}

// respelled returns an ID with its group in upper case, as Compute spells its references.
func respelled(id string) string {
	segments := strings.Split(id, "/")
	if len(segments) > 4 {
		segments[4] = strings.ToUpper(segments[4])
	}
	return strings.Join(segments, "/")
}

// renderBuild follows the recorded VMs, and the SDK's model for what they lack. No reply has customData.
func (o *object) renderBuild(body, properties fields) {
	b := &o.build
	if b.zones != nil {
		body["zones"] = b.zones
	}
	properties["hardwareProfile"] = fields{"vmSize": b.size}
	properties["osProfile"] = fields{"adminUsername": b.admin, "linuxConfiguration": fields{"disablePasswordAuthentication": b.passwordDisabled}}
	if b.availabilitySet != "" {
		properties["availabilitySet"] = fields{"id": respelled(b.availabilitySet)}
	}
	if b.scaleSet != "" {
		properties["virtualMachineScaleSet"] = fields{"id": respelled(b.scaleSet)}
	}
	if b.security != nil {
		properties["securityProfile"] = b.security
	}
}

// renderDisk adds to a VM's entry for a disk. Users report that a deallocated VM shows neither its size nor its type.
func (o *object) renderDisk(part *object, disk fields) {
	managed := disk["managedDisk"].(fields)
	if part.caching != "" {
		disk["caching"] = part.caching
	}
	if part.sizeGB > 0 && o.PowerState != "deallocated" {
		disk["diskSizeGB"], managed["storageAccountType"] = part.sizeGB, part.storageType
	}
	if part.encryption != "" {
		managed["securityProfile"] = fields{"securityEncryptionType": part.encryption}
	}
}

// render replaces what a VM's body shows of its model. Identities are as in Entra's page on configuring them through REST.
func (m model) render(body fields) {
	properties := body["properties"].(fields)
	delete(body, "identity")
	delete(properties, "diagnosticsProfile")
	delete(properties, "capacityReservation")
	if m.diagnostics != nil {
		properties["diagnosticsProfile"] = fields{"bootDiagnostics": m.diagnostics}
	}
	if m.reservation != "" {
		properties["capacityReservation"] = fields{"capacityReservationGroup": fields{"id": respelled(m.reservation)}}
	}
	if m.principal == 0 && len(m.identities) == 0 {
		return
	}
	identity, types := fields{}, []string{}
	if m.principal != 0 {
		identity["principalId"], identity["tenantId"] = fmt.Sprintf("00000000-0000-4000-8000-%012d", m.principal), Tenant
		types = append(types, "SystemAssigned")
	}
	if len(m.identities) > 0 {
		assigned := fields{}
		for _, id := range m.identities {
			assigned[respelled(id)] = fields{"principalId": Client, "clientId": Client}
		}
		identity["userAssignedIdentities"], types = assigned, append(types, "UserAssigned")
	}
	identity["type"], body["identity"] = strings.Join(types, ", "), identity
}

func (m model) withIdentity(id string, present bool) model {
	m.identities = slices.DeleteFunc(slices.Clone(m.identities), func(other string) bool { return strings.EqualFold(id, other) })
	if present {
		m.identities = append(m.identities, id)
		slices.SortFunc(m.identities, func(a, b string) int { return strings.Compare(strings.ToLower(a), strings.ToLower(b)) })
	}
	return m
}

func (m model) equal(other model) bool {
	var a, b bootDiagnostics
	if m.diagnostics != nil {
		a = *m.diagnostics
	}
	if other.diagnostics != nil {
		b = *other.diagnostics
	}
	return a == b && m.principal == other.principal && strings.EqualFold(m.reservation, other.reservation) &&
		slices.EqualFunc(m.identities, other.identities, strings.EqualFold)
}

// upstreamSpec is a providerSpec, as far as the upstream provider sends it.
type upstreamSpec struct {
	Location, ResourceGroup string
	Tags                    map[string]string
	SubnetInfo              struct{ VnetName, VnetResourceGroup, SubnetName string }
	Properties              struct {
		vmProperties
		Zone                *json.Number
		MachineSet          struct{ ID, Kind string }
		IdentityID          string
		NetworkProfile      struct{ AcceleratedNetworking bool }
		DiagnosticsProfile  *bootDiagnostics
		CapacityReservation struct{ CapacityReservationGroupID string }
	}
}

// equip gives a VM that has its parts all else that the upstream provider would have sent.
func (u *upstreamSpec) equip(vm *object) {
	p := &u.Properties
	var zones []string
	if p.Zone != nil {
		zones = []string{p.Zone.String()}
	}
	vm.build = p.build(zones)
	switch p.MachineSet.Kind {
	case "vmo":
		vm.build.scaleSet = cmp.Or(vm.build.scaleSet, p.MachineSet.ID)
	case "availabilityset":
		vm.build.availabilitySet = cmp.Or(vm.build.availabilitySet, p.MachineSet.ID)
	}
	vm.shown = model{diagnostics: p.DiagnosticsProfile, reservation: p.CapacityReservation.CapacityReservationGroupID}.withIdentity(p.IdentityID, p.IdentityID != "")
	vm.applied = vm.shown
	for _, disk := range p.disks() {
		disk.ManagedDisk.StorageAccountType = cmp.Or(disk.StorageAccountType, disk.ManagedDisk.StorageAccountType)
		vm.diskAt(disk.Lun).shape = disk.shape()
	}
	subnet := subscriptionID + "/resourceGroups/" + cmp.Or(u.SubnetInfo.VnetResourceGroup, u.ResourceGroup) +
		"/providers/Microsoft.Network/virtualNetworks/" + u.SubnetInfo.VnetName + "/subnets/" + u.SubnetInfo.SubnetName
	vm.parts[len(vm.parts)-1].shape = shape{subnet: subnet, accelerated: p.NetworkProfile.AcceleratedNetworking}
}

// diskAt returns the disk at a LUN, which is -1 for the OS disk, or nil.
func (o *object) diskAt(lun int) *object {
	if i := slices.IndexFunc(o.parts, func(part *object) bool { return part.Kind == sim.Disk && part.lun == lun }); i >= 0 {
		return o.parts[i]
	}
	return nil
}
