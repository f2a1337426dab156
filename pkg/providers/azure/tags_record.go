package azure

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// The provisioning states.
const (
	creating  = "Creating"
	updating  = "Updating"
	deleting  = "Deleting"
	succeeded = "Succeeded"
	failed    = "Failed"
)

// resourceBody is what the provider reads of a VM, disk or NIC, or of the Tags API's own resource.
type resourceBody struct {
	Name, ETag string
	Tags       map[string]string
	Properties propertiesBody
	// Only settings read these.
	Location string
	Zones    []string
	Identity identities
}

type propertiesBody struct {
	// Tags is where the Tags API has them.
	Tags                        map[string]string
	ProvisioningState, Priority string
	StorageProfile              struct {
		DiskControllerType string
		OSDisk             diskBody
		DataDisks          []diskBody
	}
	NetworkProfile struct {
		NetworkInterfaces []struct {
			ID         string
			Properties struct{ DeleteOption string }
		}
	}
	// InstanceView is there only if it was asked for.
	InstanceView struct {
		Statuses []statusBody
		VMAgent  struct{ Statuses []statusBody }
	}
	// VirtualMachine is the VM that a NIC is attached to.
	VirtualMachine *reference
	settingsBody
}

type statusBody struct {
	Code, DisplayStatus, Message string
}

// death returns why a VM is dead, or nil if it is not or the body has no instance view. Failed alone says only that
// the VM's last operation failed, such as a volume's attachment. The power state can be missing for a moment, so the
// guest's agent counts as a sign of life too.
func (b *resourceBody) death() *failure {
	view := &b.Properties.InstanceView
	if b.Properties.ProvisioningState != failed || slices.ContainsFunc(view.VMAgent.Statuses, func(s statusBody) bool { return s.DisplayStatus == "Ready" }) {
		return nil
	}
	power := ""
	for _, status := range view.Statuses {
		if state, ok := strings.CutPrefix(status.Code, "PowerState/"); ok {
			power = state
		}
	}
	cause := b.lastFailure()
	// A VM that is slow to start may yet run, unless it has found no host.
	if cause == nil || power == "running" || power == "unknown" || power == "starting" && !cause.exhausted(driver.Instance) {
		return nil
	}
	return cause
}

// lastFailure returns what the instance view says of a Failed VM's last operation, or nil.
func (b *resourceBody) lastFailure() (cause *failure) {
	for _, status := range b.Properties.InstanceView.Statuses {
		if code, ok := strings.CutPrefix(status.Code, "ProvisioningState/failed"); ok {
			cause = &failure{code: strings.TrimPrefix(code, "/"), words: cmp.Or(status.Message, "its last operation failed")}
		}
	}
	return cause
}

// deletedWithVM returns the IDs of the disks and NICs that Azure deletes together with a VM. Like upstream, it does not
// count on that for a VM whose last operation has not succeeded.
func (b *resourceBody) deletedWithVM() (ids []string) {
	if b == nil || b.Properties.ProvisioningState != succeeded {
		return nil
	}
	p := &b.Properties
	for _, disk := range append([]diskBody{p.StorageProfile.OSDisk}, p.StorageProfile.DataDisks...) {
		if disk.DeleteOption == "Delete" && !disk.ToBeDetached {
			ids = append(ids, value(disk.ManagedDisk).ID)
		}
	}
	for _, nic := range p.NetworkProfile.NetworkInterfaces {
		if nic.Properties.DeleteOption == "Delete" {
			ids = append(ids, nic.ID)
		}
	}
	return ids
}

type diskBody struct {
	Name, DeleteOption, Caching string
	Lun, DiskSizeGB             int
	ToBeDetached                bool
	ManagedDisk                 *struct {
		ID, StorageAccountType string
		SecurityProfile        struct{ SecurityEncryptionType string }
	}
	DiffDiskSettings *struct{}
}

// tags is nil if the body shows none.
func (b *resourceBody) tags() map[string]string {
	if b.Tags != nil {
		return b.Tags
	}
	return b.Properties.Tags
}

// record is all that tagging keeps of a resource.
type record struct {
	tags map[string]string
	// busy says that an operation is under way. On a VM, a write may preempt it, such as a volume's attachment.
	busy bool
	// body is the whole reply but its tags. It is kept only for settings.
	body *resourceBody

	// The rest is used for VMs only.
	etag string
	spot bool
	// fleeting says that the VM is being created or deleted.
	fleeting bool
	// failed says that the last operation failed, and death, after a read with the instance view, that the VM is dead.
	failed bool
	death  *failure
	disks  []attachedDisk
	nics   []string
}

type attachedDisk struct {
	// name is empty for a disk in another resource group.
	name string
	// createdWithVM marks the OS disk, and data disks that a class made, whether or not it still lists them.
	createdWithVM bool
}

func (g *resourceGroup) record(body *resourceBody) *record {
	p := &body.Properties
	r := &record{
		tags: body.Tags,
		busy: slices.Contains([]string{creating, updating, deleting}, p.ProvisioningState),
		etag: body.ETag,
		// Spot and SpotPlus, and Low, which is the older name.
		spot:     strings.HasPrefix(p.Priority, "Spot") || p.Priority == "Low",
		failed:   p.ProvisioningState == failed,
		death:    body.death(),
		fleeting: p.ProvisioningState == creating || p.ProvisioningState == deleting,
	}
	if g.keepsBodies {
		r.body = new(*body)
		r.body.Tags = nil
	}
	// An ephemeral OS disk is no resource.
	if disk := p.StorageProfile.OSDisk; disk.ManagedDisk != nil && disk.DiffDiskSettings == nil {
		r.disks = append(r.disks, attachedDisk{name: g.diskName(disk), createdWithVM: true})
	}
	for _, disk := range p.StorageProfile.DataDisks {
		name := g.diskName(disk)
		r.disks = append(r.disks, attachedDisk{name: name, createdWithVM: namedByClass(body.Name, name, disk.Lun) && disk.DeleteOption == "Delete"})
		r.busy = r.busy || disk.ToBeDetached
	}
	for _, nic := range p.NetworkProfile.NetworkInterfaces {
		r.nics = append(r.nics, g.nameInGroup(nic.ID))
	}
	return r
}

// diskName goes by the ID, which a disk that is still being created lacks.
func (g *resourceGroup) diskName(disk diskBody) string {
	if id := value(disk.ManagedDisk).ID; id != "" {
		return g.nameInGroup(id)
	}
	return disk.Name
}

// nameInGroup returns the name in a resource ID, or nothing if the resource is in another group.
func (g *resourceGroup) nameInGroup(id string) string {
	if !strings.HasPrefix(strings.ToLower(id), strings.ToLower(g.groupID()+"/")) {
		return ""
	}
	// A substring would keep the whole ID in memory.
	return strings.Clone(path.Base(id))
}
