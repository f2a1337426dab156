package azure_test

import (
	"sync"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/azuresim"
)

func TestFleetCostsOneWritePerResourceAndSharesItsLists(t *testing.T) {
	onBothPaths(t, func(f *fixture, patching bool) {
		f.cloud.SetPageSize(6)
		machines := f.fleet(12, blue)
		f.syncTogether(machines...)
		writes, reads := 48, 8
		if patching {
			// One refusal by the Tags API, and a read before each PATCH.
			writes, reads = writes+1, reads+48
		}
		counts := f.world.Counts()
		f.equal("writes, reads and throttles", []int{counts.Of(sim.TagWrite), counts.Of(sim.Read), counts.Throttled}, []int{writes, reads, 0})

		f.world.ResetCounts()
		f.syncTogether(machines...)
		f.equal("calls of an idle sweep", f.world.Counts().Calls, map[sim.Call]int{
			{Kind: sim.Read, Action: "VirtualMachines.List"}:   2,
			{Kind: sim.Read, Action: "Disks.List"}:             4,
			{Kind: sim.Read, Action: "NetworkInterfaces.List"}: 2,
		})
	})
}

func TestFewMachinesOfABigGroupAreReadDirectly(t *testing.T) {
	f := setup(t)
	f.cloud.SetPageSize(4)
	machines := f.fleet(12, nil)
	f.syncTogether(machines...)
	f.world.ResetCounts()
	f.syncTogether(machines[:2]...)
	f.equal("calls", f.world.Counts().Calls, map[sim.Call]int{
		{Kind: sim.Read, Action: "VirtualMachines.Get"}:   2,
		{Kind: sim.Read, Action: "Disks.Get"}:             4,
		{Kind: sim.Read, Action: "NetworkInterfaces.Get"}: 2,
	})
}

func TestVMMissingFromAListIsLookedUp(t *testing.T) {
	f := setup(t)
	machines := f.fleet(3, blue)
	f.world.HideNewVMs(true)
	machines = append(machines, f.adopt("hidden", blue))
	gone := f.adopt("gone", blue)
	f.cloud.RemoveVM("gone")

	var wg sync.WaitGroup
	wg.Go(func() { f.wantReason(gone, driver.VMNotFound, "gone") })
	f.syncTogether(machines...)
	wg.Wait()
	f.wantTag("hidden", "team", "blue")
	f.equal("direct reads", f.calls("VirtualMachines.Get"), 2)
}

func TestMachinesOfAGoneGroupAreNotFound(t *testing.T) {
	f := setup(t)
	machines := f.fleet(2, blue)
	f.cloud.RemoveGroup(cluster)
	var wg sync.WaitGroup
	for _, m := range machines {
		wg.Go(func() { f.wantReason(m, driver.VMNotFound) })
	}
	wg.Wait()
}

func TestDiskThatIsNotVisibleYetIsPending(t *testing.T) {
	f := setup(t)
	f.cloud.Fail("Disks.Get", failure(404, "ResourceNotFound", "not yet"))
	f.wantReason(f.adopt("vm", blue), driver.Pending, "disk vm-os-disk")
	f.equal("tag on the VM", f.world.Resources("vm")[0].Tags["team"], "blue")
}

func TestDiskThatTheClassNoLongerListsIsStillTagged(t *testing.T) {
	f := setup(t)
	m := f.adopt("vm", blue)
	f.set("properties.storageProfile.dataDisks", "[]")
	f.syncTogether(m)
	f.wantTag("vm", "team", "blue")

	// Without deleteOption, only the class could tell it from a volume of that name.
	f.cloud.KeepPartsOf("vm")
	f.wantReason(m, driver.Synced, "1 disk and", "1 attached volume")
}

func TestCapacityTypeFollowsThePriority(t *testing.T) {
	f := setup(t)
	m := f.adopt("vm", nil)
	for priority, want := range map[string]string{"": driver.OnDemand, "Regular": driver.OnDemand, "Spot": driver.Spot, "Low": driver.Spot} {
		f.cloud.EditVM("vm", func(vm *azuresim.VM) { vm.Priority = priority })
		f.equal("labels", f.update(m).NodeLabels, map[string]string{driver.CapacityTypeLabel: want})
	}
}
