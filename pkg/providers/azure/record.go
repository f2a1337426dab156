package azure

import (
	"context"
	"fmt"
	"path"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// record is all that tagging keeps of a resource.
type record struct {
	name string
	tags map[string]string

	// The rest is set for VMs only.
	etag *string
	spot bool
	// busy says that an update would now preempt another, such as a volume's attachment.
	busy  bool
	disks []attachedDisk
	nics  []string
}

type attachedDisk struct {
	// name is empty for a disk in another resource group.
	name string
	// bornWithVM marks the OS disk, and data disks that a class made, even if it no longer lists them.
	bornWithVM bool
}

// get reads one resource directly, which cannot be stale. It returns nil if there is none, and leaves the
// limiter to its caller.
func (s tagScope) get(ctx context.Context, kind driver.Kind, name string) (*record, error) {
	var got *record
	found, f := find(gets[kind].service, func() error {
		switch kind {
		case driver.VM:
			resp, err := s.vms.Get(ctx, s.group, name, nil)
			got = s.vmRecord(&resp.VirtualMachine)
			return err
		case driver.Disk:
			resp, err := s.disks.Get(ctx, s.group, name, nil)
			got = diskRecord(&resp.Disk)
			return err
		default:
			resp, err := s.nics.Get(ctx, s.group, name, nil)
			got = nicRecord(&resp.Interface)
			return err
		}
	})
	if !found {
		return nil, s.explain(gets[kind], f)
	}
	return got, nil
}

func diskRecord(disk *armcompute.Disk) *record {
	return &record{name: value(disk.Name), tags: fromSDK(disk.Tags)}
}

func nicRecord(nic *armnetwork.Interface) *record {
	return &record{name: value(nic.Name), tags: fromSDK(nic.Tags)}
}

func (s tagScope) vmRecord(vm *armcompute.VirtualMachine) *record {
	p, state := value(vm.Properties), provisioningState(vm)
	r := &record{
		name: value(vm.Name),
		tags: fromSDK(vm.Tags),
		etag: vm.Etag,
		spot: value(p.Priority) == armcompute.VirtualMachinePriorityTypesSpot || value(p.Priority) == armcompute.VirtualMachinePriorityTypesLow,
		busy: state == "Creating" || state == "Updating" || state == "Deleting",
	}
	storage := value(p.StorageProfile)
	// An ephemeral OS disk is no resource.
	if disk := value(storage.OSDisk); disk.ManagedDisk != nil && disk.DiffDiskSettings == nil {
		r.disks = append(r.disks, attachedDisk{name: s.diskName(disk.ManagedDisk, disk.Name), bornWithVM: true})
	}
	for _, entry := range storage.DataDisks {
		disk := value(entry)
		name := s.diskName(disk.ManagedDisk, disk.Name)
		lower := strings.ToLower(name)
		patterned := strings.HasPrefix(lower, strings.ToLower(r.name)+"-") && strings.HasSuffix(lower, fmt.Sprintf("-%d-data-disk", value(disk.Lun)))
		r.disks = append(r.disks, attachedDisk{name: name, bornWithVM: patterned && value(disk.DeleteOption) == armcompute.DiskDeleteOptionTypesDelete})
		r.busy = r.busy || value(disk.ToBeDetached)
	}
	for _, nic := range value(p.NetworkProfile).NetworkInterfaces {
		r.nics = append(r.nics, s.nameInGroup(value(value(nic).ID)))
	}
	return r
}

// diskName goes by the ID, which a disk that is still being created lacks.
func (s tagScope) diskName(managed *armcompute.ManagedDiskParameters, name *string) string {
	if id := value(managed).ID; id != nil {
		return s.nameInGroup(*id)
	}
	return value(name)
}

// nameInGroup returns the name in a resource ID, or nothing if the resource is in another group.
func (s tagScope) nameInGroup(id string) string {
	if !strings.HasPrefix(strings.ToLower(id), strings.ToLower("/subscriptions/"+s.subscription+"/resourceGroups/"+s.group+"/")) {
		return ""
	}
	return path.Base(id)
}
