package azure

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
)

// subnetPath is the only compared field that the VM's own body does not show.
const subnetPath = "subnetInfo"

var _ driver.SettingsProvider = (*Provider)(nil)

// settingsAccount implements driver.SettingsAccount.
type settingsAccount struct {
	*resourceGroup
}

// SettingsAccount opens the resource group of a class.
func (p *Provider) SettingsAccount(class *v1alpha1.MachineClass, secret *corev1.Secret, patience time.Duration) (driver.SettingsAccount, error) {
	s, group, err := p.open(class, secret)
	if err != nil {
		return nil, err
	}
	g := p.resourceGroup(s, group, patience)
	g.keepsBodies = true
	return settingsAccount{g}, nil
}

// ReadSettings reads the VMs, and their NICs only if the subnet is wanted or a VM may be another cluster's.
func (a settingsAccount) ReadSettings(ctx context.Context, subjects []driver.SettingsSubject) []driver.SettingsReading {
	plain := make([]driver.Subject, len(subjects))
	for i := range subjects {
		plain[i] = subjects[i].Subject
	}
	machines, nics, withNIC := a.findVMs(ctx, plain), lookups{}, 0
	for i := range machines {
		m := &machines[i]
		wantsSubnet := slices.ContainsFunc(subjects[i].Wants, func(want settings.Want) bool { return want.Path == subnetPath })
		if m.vm.record != nil && (wantsSubnet || m.spec.ofOtherCluster(m.vm.record.tags)) {
			m.findNICs(nics)
			withNIC++
		}
	}
	a.fetch(ctx, nicAPI, nics, withNIC)

	readings := make([]driver.SettingsReading, len(machines))
	for i := range machines {
		m := &machines[i]
		if readings[i].Err = a.unusable(m); readings[i].Err != nil {
			continue
		}
		vm := a.view(m.Name, m.vm.record, subjects[i].Unsettled)
		if len(m.parts) > 0 {
			vm.nic = m.parts[0].lookup
		}
		readings[i].Haves = settingsTable.Read(vm, subjects[i].Wants)
	}
	return readings
}

// settingsBody holds the properties of a VM or NIC that only settings read.
type settingsBody struct {
	HardwareProfile                         struct{ VMSize string }
	AvailabilitySet, VirtualMachineScaleSet reference
	CapacityReservation                     struct{ CapacityReservationGroup reference }
	DiagnosticsProfile                      struct{ BootDiagnostics bootDiagnostics }
	SecurityProfile                         struct {
		SecurityType string
		UefiSettings struct{ VTpmEnabled, SecureBootEnabled bool }
	}
	OSProfile struct {
		AdminUsername      string
		LinuxConfiguration struct{ DisablePasswordAuthentication bool }
	}
	IPConfigurations []struct {
		Properties struct{ Subnet reference }
	}
}

// bootDiagnostics always carries both members. An empty URI stands for managed storage.
type bootDiagnostics struct {
	Enabled    bool   `json:"enabled"`
	StorageURI string `json:"storageUri"`
}

// identities is a VM's member "identity". In a PATCH the type is replaced and the map is merged, where nil removes an entry.
type identities struct {
	Type         string               `json:"type"`
	UserAssigned map[string]*struct{} `json:"userAssignedIdentities,omitempty"`
}

// spelling returns an identity's ID as the VM spells it, or nothing if the VM does not have it.
func (i identities) spelling(id string) string {
	return spelling(slices.Collect(maps.Keys(i.UserAssigned)), id)
}

// vmView is what the table of fields reads of one machine.
type vmView struct {
	*propertiesBody
	group          *resourceGroup
	name, location string
	zones          []string
	identity       identities
	// nic is nil if the VM does not have the machine's NIC.
	nic *lookup
	// unsettled says that an update under way, or any failure, may be our own.
	unsettled bool
	// failedUpdate is why the VM's last update failed, if that may have been one of its settings. Azure may then go on
	// showing values that the VM does not have.
	failedUpdate *failure
}

// otherOperations matches the codes with which a disk's attachment, an extension or the first boot leaves a VM Failed.
var otherOperations = regexp.MustCompile(`Disk|Extension|OSProvisioning`)

// view takes a record that has the instance view if the VM is Failed.
func (a settingsAccount) view(name string, r *record, unsettled bool) *vmView {
	b := r.body
	vm := &vmView{propertiesBody: &b.Properties, group: a.resourceGroup, name: name, location: b.Location, zones: b.Zones, identity: b.Identity, unsettled: unsettled}
	if r.failed {
		if cause := cmp.Or(b.lastFailure(), &failure{words: "Azure gives no cause"}); unsettled || !otherOperations.MatchString(cause.code) {
			vm.failedUpdate = cause
		}
	}
	return vm
}

// inPlace completes the reading of a field that a PATCH can change. After a failed update it counts as not changed, so that
// it is sent again.
func (vm *vmView) inPlace(want settings.Want, have settings.Have) settings.Have {
	have.Call = settings.Call{API: "update", Resource: "VM " + vm.name}
	// Azure shows a new value as soon as it has accepted it, and does not say what an update is about.
	have.Changing = vm.unsettled && vm.ProvisioningState == updating
	switch {
	case vm.failedUpdate == nil || !satisfies(have, want):
	case want.Remove:
		have.Value, have.Absent = settings.Present, false
	case want.Shared:
		have.Value, have.Absent = "", true
	default:
		have.Value += " (but the VM's last update failed)"
	}
	return have
}

func satisfies(have settings.Have, want settings.Want) bool {
	return have.Absent == want.Remove && have.Value == want.Value
}

func (vm *vmView) reservation(want settings.Want) settings.Have {
	have := like(want, vm.CapacityReservation.CapacityReservationGroup.ID)
	switch {
	case have.Value == want.Value:
	case have.Value != "":
		have.Cannot = "a running VM cannot leave its capacity reservation group"
	case len(vm.zones) == 0:
		have.Cannot = "a VM without a zone cannot join a capacity reservation group while it runs"
	}
	if have.Cannot != "" {
		return have
	}
	return vm.inPlace(want, have)
}

// subnet returns the group, the network and the subnet of the machine's NIC.
func (vm *vmView) subnet(want settings.Want) settings.Have {
	switch {
	case vm.nic == nil:
		return settings.Have{}
	case vm.nic.record == nil:
		return settings.Have{Err: cmp.Or(vm.nic.err, vm.group.missing(driver.Resource{Kind: driver.NIC, Name: vm.nic.name}))}
	}
	// All of a NIC's configurations are in one subnet.
	for _, config := range vm.nic.record.body.Properties.IPConfigurations {
		if id := strings.Split(config.Properties.Subnet.ID, "/"); len(id) == 11 {
			return like(want, id[4]+"/"+id[8]+"/"+id[10])
		}
	}
	return settings.Have{}
}

// disk returns the OS disk for an empty item, and otherwise the class's data disk at a LUN. A volume may hold that LUN instead.
func (vm *vmView) disk(item string) (diskBody, bool) {
	if item == "" {
		return vm.StorageProfile.OSDisk, true
	}
	for _, disk := range vm.StorageProfile.DataDisks {
		if lunItem(disk.Lun) == item && namedByClass(vm.name, vm.group.diskName(disk), disk.Lun) {
			return disk, true
		}
	}
	return diskBody{}, false
}
