package azure

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// Read takes from the batch's lists what they hold, and reads the rest directly. A list can lag, so only a
// direct read shows that something is gone.
func (r *resources) Read(ctx context.Context) (*driver.Inventory, error) {
	ctx = withoutRetries(ctx)
	listed, err := r.lists.Do(ctx, r.tagScope, r.own)
	if err != nil {
		return nil, err
	}
	if listed.err != nil {
		return nil, listed.err
	}
	vm, err := r.lookUp(ctx, listed, driver.VM, r.own.vm)
	if err != nil {
		return nil, err
	}
	if vm == nil {
		return nil, r.vmNotFound()
	}
	inventory := &driver.Inventory{
		Resources:  []driver.Resource{{Kind: driver.VM, Name: r.own.vm, Tags: vm.tags}},
		NodeLabels: map[string]string{driver.CapacityTypeLabel: driver.OnDemand},
	}
	if vm.spot {
		inventory.NodeLabels[driver.CapacityTypeLabel] = driver.Spot
	}
	var parts []driver.Resource
	parts, inventory.ForeignVolumes = r.own.partsOf(vm)
	for _, part := range parts {
		found, err := r.lookUp(ctx, listed, part.Kind, part.Name)
		if err != nil {
			return nil, err
		}
		if found == nil {
			inventory.Missing = part.String()
			continue
		}
		part.Tags = found.tags
		inventory.Resources = append(inventory.Resources, part)
	}
	return inventory, nil
}

// partsOf returns the attached disks and NIC that are the machine's own. Every other disk is a persistent volume.
func (o ownNames) partsOf(vm *record) (parts []driver.Resource, volumes int) {
	for _, disk := range vm.disks {
		if disk.name != "" && (disk.bornWithVM || containsFold(o.disks, disk.name)) {
			parts = append(parts, driver.Resource{Kind: driver.Disk, Name: disk.name})
		} else {
			volumes++
		}
	}
	slices.SortFunc(parts, func(a, b driver.Resource) int { return strings.Compare(a.Name, b.Name) })
	if containsFold(vm.nics, o.nic) {
		parts = append(parts, driver.Resource{Kind: driver.NIC, Name: o.nic})
	}
	return parts, volumes
}

func containsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(name, other) })
}

func (r *resources) lookUp(ctx context.Context, listed listing, kind driver.Kind, name string) (found *record, err error) {
	if found = listed.records[kind][strings.ToLower(name)]; found != nil {
		return found, nil
	}
	if err := r.limiter.Wait(ctx, "", gets[kind].costs...); err != nil {
		return nil, err
	}
	err = r.inSlot(ctx, func() error {
		found, err = r.get(ctx, kind, name)
		return err
	})
	return found, err
}

// listing is what a batch's lists showed of its machines, by kind and lower-case name.
type listing struct {
	records map[driver.Kind]map[string]*record
	err     error
}

// listTogether lists each kind of which the batch wants more resources than the list has pages.
func listTogether(ctx context.Context, scope tagScope, machines []ownNames) []listing {
	wanted := map[driver.Kind]map[string]*record{driver.VM: {}, driver.Disk: {}, driver.NIC: {}}
	for _, m := range machines {
		wanted[driver.VM][strings.ToLower(m.vm)] = nil
		wanted[driver.NIC][strings.ToLower(m.nic)] = nil
		for _, disk := range m.disks {
			wanted[driver.Disk][strings.ToLower(disk)] = nil
		}
	}
	shared := listing{records: wanted}
	for _, kind := range []driver.Kind{driver.VM, driver.Disk, driver.NIC} {
		if shared.err == nil && len(machines) > 1 && len(wanted[kind]) > scope.listSizes.pages(scope.group, kind) {
			shared.err = scope.list(withoutRetries(ctx), kind, wanted[kind])
		}
	}
	return slices.Repeat([]listing{shared}, len(machines))
}

// list fills in the records whose names are keys of wanted.
func (s tagScope) list(ctx context.Context, kind driver.Kind, wanted map[string]*record) error {
	var last map[string]string
	keep := func(r *record) {
		name := strings.ToLower(r.name)
		if _, ok := wanted[name]; !ok {
			return
		}
		// Neighbours are mostly of one pool, and can share one map.
		if maps.Equal(r.tags, last) {
			r.tags = last
		}
		wanted[name], last = r, r.tags
	}
	switch kind {
	case driver.VM:
		return readPages(ctx, s, kind, s.vms.NewListPager(s.group, nil), func(page armcompute.VirtualMachinesClientListResponse) {
			for _, vm := range page.Value {
				keep(s.vmRecord(vm))
			}
		})
	case driver.Disk:
		return readPages(ctx, s, kind, s.disks.NewListByResourceGroupPager(s.group, nil), func(page armcompute.DisksClientListByResourceGroupResponse) {
			for _, disk := range page.Value {
				keep(diskRecord(disk))
			}
		})
	default:
		return readPages(ctx, s, kind, s.nics.NewListPager(s.group, nil), func(page armnetwork.InterfacesClientListResponse) {
			for _, nic := range page.Value {
				keep(nicRecord(nic))
			}
		})
	}
}

func readPages[Page any](ctx context.Context, s tagScope, kind driver.Kind, pager *runtime.Pager[Page], visit func(Page)) error {
	pages := 0
	for ; pager.More(); pages++ {
		if err := s.limiter.Wait(ctx, "", lists[kind].costs...); err != nil {
			return err
		}
		var page Page
		found, f := find(lists[kind].service, func() (err error) {
			page, err = pager.NextPage(ctx)
			return err
		})
		if !found {
			return s.explain(lists[kind], f)
		}
		visit(page)
	}
	s.listSizes.note(s.group, kind, pages)
	return nil
}

// listSizes remembers how many pages each list last had. Azure documents no page size.
type listSizes struct {
	mu     sync.Mutex
	byList map[listName]int
}

type listName struct {
	group string
	kind  driver.Kind
}

func (l *listSizes) pages(group string, kind driver.Kind) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.byList[listName{group, kind}]
}

func (l *listSizes) note(group string, kind driver.Kind, pages int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byList == nil {
		l.byList = map[listName]int{}
	}
	l.byList[listName{group, kind}] = pages
}
