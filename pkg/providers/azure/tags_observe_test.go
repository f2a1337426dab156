package azure_test

import (
	"reflect"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/azuresim"
)

func (f *fixture) wantCalls(what string, want map[string]int) {
	f.Helper()
	got := map[string]int{}
	for call, n := range f.world.Counts().Calls {
		if call.Kind != sim.Login {
			got[call.Action] = n
		}
	}
	f.equal(what, got, want)
	f.world.ResetCounts()
}

func names(o driver.Observation) (names []string) {
	for _, r := range o.Resources {
		names = append(names, r.String())
	}
	return names
}

func TestIdleSweepCostsOneListing(t *testing.T) {
	f := setup(t)
	machines := f.fleet(150, nil)
	f.syncTogether(machines...)
	f.wantCalls("calls of an idle sweep", map[string]int{"VirtualMachines.List": 3, "Disks.List": 6, "NetworkInterfaces.List": 3})
}

func TestFewMachinesOfABigGroupAreReadDirectly(t *testing.T) {
	f := setup(t)
	f.cloud.SetPageSize(5)
	machines := f.fleet(60, nil)
	f.syncTogether(machines[57:]...)
	f.wantCalls("calls for three", map[string]int{"VirtualMachines.Get": 3, "Disks.Get": 6, "NetworkInterfaces.Get": 3})

	gets := map[string]int{"VirtualMachines.Get": 8, "Disks.Get": 16, "NetworkInterfaces.Get": 8}
	f.syncTogether(machines[52:]...)
	f.equal("reads for eight, with two pages of each list of unknown length", f.world.Counts().Of(sim.Read), 32+6)
	f.world.ResetCounts()
	f.syncTogether(machines[52:]...)
	f.wantCalls("calls for eight, once the lists are known to be long", gets)
}

func TestEachKindIsListedOnlyIfThatIsCheaper(t *testing.T) {
	f := setup(t)
	f.cloud.SetPageSize(8)
	machines := f.fleet(8, nil)
	for range 200 {
		f.cloud.AttachVolume("vm0000")
	}
	f.syncTogether(machines...)
	f.world.ResetCounts()
	f.syncTogether(machines[:2]...)
	f.wantCalls("calls for two", map[string]int{"VirtualMachines.List": 1, "Disks.Get": 4, "NetworkInterfaces.List": 1})
	f.syncTogether(machines...)
	f.wantCalls("calls for all", map[string]int{"VirtualMachines.List": 1, "Disks.Get": 16, "NetworkInterfaces.List": 1})
}

func TestListedResourcesShareEqualTags(t *testing.T) {
	f := setup(t)
	var subjects []driver.Subject
	for _, m := range f.fleet(4, nil) {
		subjects = append(subjects, driver.Subject{Name: m.Name, Class: f.class})
	}
	f.edit("vm0002", vm, func(tags kv) { tags["odd"] = "1" })
	seen := f.account().Observe(f.Context(), subjects)
	tagsOf := func(i int) kv { return seen[i].Resources[vm].Tags }
	f.equal("one map", reflect.ValueOf(tagsOf(0)).Pointer(), reflect.ValueOf(tagsOf(1)).Pointer())
	f.equal("the odd tag", []string{tagsOf(1)["odd"], tagsOf(2)["odd"], tagsOf(3)["odd"]}, []string{"", "1", ""})
}

func TestOnlyADirectGetSaysThatAVMIsGone(t *testing.T) {
	f := setup(t)
	machines := f.fleet(3, nil)
	f.world.HideNewVMs(true)
	machines = append(machines, f.adopt("hidden", nil), f.adopt("gone", nil))
	f.cloud.RemoveVM("gone")
	results := f.pass(machines...)
	f.equal("reasons", []driver.Reason{results["hidden"].Reason, results["gone"].Reason}, []driver.Reason{driver.Synced, driver.VMNotFound})
	f.equal("direct reads", f.calls("VirtualMachines.Get"), 2)

	f.cloud.Fail("VirtualMachines.List", failure(404, "ResourceGroupNotFound", "lagging"))
	f.syncTogether(machines[:4]...)
	f.cloud.RemoveGroup(cluster)
	f.equal("reason without the group", f.pass(machines...)["hidden"].Reason, driver.VMNotFound)
}

func TestFailedListIsNoMissingVMAndStartsNoGets(t *testing.T) {
	f := setup(t)
	machines := f.fleet(4, nil)
	f.once("VirtualMachines.List", sim.ServerError)
	f.equal("reason", f.pass(machines...)["vm0000"].Reason, driver.CloudError)
	f.wantCalls("calls", map[string]int{"VirtualMachines.List": 1})
}

func TestDiskThatIsNotVisibleYetIsPendingAndHidesNoFault(t *testing.T) {
	f := setup(t)
	f.cloud.Fail("Disks.Get", failure(404, "ResourceNotFound", "not yet"))
	m := f.adopt("vm", blue)
	f.wantReason(m, driver.Pending, "disk vm-os-disk")
	f.wantValues("vm", "team", "blue", absent, absent, "blue")
	f.once("NetworkInterfaces.Get", sim.Denied)
	f.wantReason(m, driver.PermissionDenied, "networkInterfaces/read")
}

func TestDiskThatTheClassStopsListingStaysTheMachines(t *testing.T) {
	f := setup(t)
	const cache = "vm-cache-0-data-disk"
	all, rest := []string{"VM vm", "disk " + cache, "disk vm-os-disk", "NIC vm-nic"}, []string{"VM vm", "disk vm-os-disk", "NIC vm-nic"}
	m := f.adopt("vm", blue)
	f.syncTogether(m)
	f.set("properties.storageProfile.dataDisks", "[]")
	f.equal("by its name and deleteOption", names(f.observe("vm")), all)

	f.cloud.KeepPartsOf("vm")
	f.equal("without deleteOption", names(f.observe("vm")), rest)
	f.equal("if it is known", names(f.observe("vm", cache, "detached-disk")), all)
	ask(m, nil)
	f.syncTogether(m)
	f.wantTag("vm", "team", absent)
}

func TestKnownNameDoesNotMakeAVolumeTheMachines(t *testing.T) {
	f := setup(t)
	f.adopt("vm", nil)
	f.cloud.AttachVolume("vm")
	seen := f.observe("vm", "pv-00000001")
	f.equal("resources and volumes", []int{len(seen.Resources), seen.ForeignVolumes}, []int{4, 1})
}

func TestNameThatWouldChangeThePathIsNotRead(t *testing.T) {
	f := setup(t)
	for _, name := range []string{"", ".."} {
		f.wantFailure(f.observe(name).Err, driver.CloudError, "the Machine's name")
	}
	f.wantCalls("calls", map[string]int{})
}

func TestGroupsAndRegionsArePlacesOfTheirOwn(t *testing.T) {
	f := setup(t)
	first := f.account().Place()
	for _, c := range []struct {
		path, value string
		same        bool
	}{{"location", `"North Europe"`, true}, {"resourceGroup", `"SHOOT--demo--harbor"`, true}, {"resourceGroup", `"other"`, false}, {"location", `"westeurope"`, false}} {
		f.class.ProviderSpec.Raw = f.cloud.Spec(cluster, nil)
		f.set(c.path, c.value)
		f.equal("same place with "+c.value, f.account().Place() == first, c.same)
	}
}

func TestCapacityTypeFollowsThePriority(t *testing.T) {
	f := setup(t)
	m := f.adopt("vm", nil)
	for priority, want := range map[string]string{"": driver.OnDemand, "Regular": driver.OnDemand, "Spot": driver.Spot, "SpotPlus": driver.Spot, "Low": driver.Spot} {
		f.cloud.EditVM("vm", func(vm *azuresim.VM) { vm.Priority = priority })
		f.equal("labels", f.update(m).NodeLabels, map[string]string{driver.CapacityTypeLabel: want})
	}
}
