package gcp_test

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/gcpsim"
)

// addVMs makes VMs with two disks each, and returns their names.
func (f *fixture) addVMs(n int) (names []string) {
	for i := range n {
		names = append(names, f.adopt(fmt.Sprintf("demo-%04d", i), nil).Name)
	}
	return names
}

func namesOf(observation driver.Observation) (names []string) {
	for _, r := range observation.Resources {
		names = append(names, r.String())
	}
	return names
}

func TestMachinesShareTheirReads(t *testing.T) {
	type sweep struct{ machines, reads int }
	each(t, map[string]sweep{"by name": {3, 2}, "by prefix": {60, 2}, "in pages": {1000, 6}}, func(f *fixture, c sweep) {
		names := f.addVMs(c.machines)
		for i := range 20 {
			f.cloud.AddUpstreamVM(fmt.Sprint("other-", i), f.cloud.Spec("other", nil))
			f.cloud.AttachVolume(names[0])
		}
		tagMaps := map[uintptr]bool{}
		for i, observation := range f.account().Observe(f.Context(), f.subjects(names...)) {
			name := names[i]
			equal(f, "resources", namesOf(observation), []string{"VM " + name, "disk " + name, "disk " + name + "-1", "network tags of " + name})
			for _, r := range observation.Resources {
				tagMaps[reflect.ValueOf(r.Tags).Pointer()] = true
			}
		}
		equal(f, "reads", f.world.Counts().Of(sim.Read), c.reads)
		equal(f, "traffic", f.cloud.Traffic(), gcpsim.Traffic{Listed: 3 * c.machines})
		equal(f, "maps for the VMs' labels, the disks' and the network tags", len(tagMaps), 3)
	})
}

func TestEachMachineIsJudgedByItsOwnClass(t *testing.T) {
	f := parallel(t)
	f.adopt("node-a", nil)
	f.adopt("node-b", nil)
	other, broken := f.class.DeepCopy(), f.class.DeepCopy()
	other.ProviderSpec.Raw, broken.ProviderSpec.Raw = f.cloud.Spec("other", nil), []byte(`{"disks":1}`)
	f.cloud.AddUpstreamVM("node-c", other.ProviderSpec.Raw)
	seen := f.account().Observe(f.Context(), []driver.Subject{
		{Name: "node-a", Class: f.class}, {Name: "node-b", Class: other}, {Name: "node-c", Class: other}, {Name: "node-d", Class: broken},
	})
	f.must(seen[0].Err)
	f.ends(seen[1].Err, driver.IdentityChanged, "node-b")
	f.must(seen[2].Err)
	f.ends(seen[3].Err, unknown, "providerSpec.disks")
}

// diskUses returns, for each of node-a's own disks, the label "use" that it has and the one that its class entry has.
func diskUses(observation driver.Observation) (uses []string) {
	for _, r := range observation.Resources {
		if r.Kind == driver.Disk {
			uses = append(uses, r.Tags["use"]+"/"+r.Own["use"])
		}
	}
	return uses
}

func TestEachDiskIsMatchedToItsClassEntry(t *testing.T) {
	const boot, db, logs, ssd = `{"boot":true,"labels":{"use":"boot"}}`, `,{"labels":{"use":"db"}}`, `,{"labels":{"use":"logs"}}`, `,{"type":"SCRATCH"}`
	type layout struct {
		disks           string
		numberedInOrder bool
		dbDisk          string
	}
	each(t, map[string]layout{
		"no SSD":                  {boot + db + logs, false, "node-a-1"},
		"SSD last":                {boot + db + logs + ssd, false, "node-a-2"},
		"SSD last, other names":   {boot + db + logs + ssd, true, "node-a-1"},
		"SSDs apart":              {boot + ssd + db + ssd + logs, false, "node-a-3"},
		"SSDs apart, other names": {boot + ssd + db + ssd + logs, true, "node-a-1"},
	}, func(f *fixture, c layout) {
		f.cloud.NumberDisksInOrder(c.numberedInOrder)
		f.patchSpec(`{"disks":[` + c.disks + `]}`)
		f.adopt("node-a", nil)
		f.cloud.AttachVolume("node-a")
		equal(f, "with a volume", diskUses(f.observe()), []string{"boot/boot", "db/db", "logs/logs"})
		f.cloud.DetachDisk("node-a", c.dbDisk)
		equal(f, "with a disk detached", diskUses(f.observe()), []string{"boot/boot", "logs/logs"})
		equal(f, "foreign volumes", f.observe().ForeignVolumes, 1)
	})
}

func TestReattachedDisksKeepTheirClassEntries(t *testing.T) {
	f := parallel(t)
	f.patchSpec(`{"disks":[{"boot":true},{"labels":{"use":"db"}},{"labels":{"use":"logs"}}]}`)
	f.adopt("node-a", nil)
	f.cloud.DetachDisk("node-a", "node-a-1")
	f.cloud.DetachDisk("node-a", "node-a-2")
	f.cloud.ReattachDisk("node-a", "node-a-2", "persistent-disk-1")
	f.cloud.ReattachDisk("node-a", "node-a-1", "database")
	equal(f, "by their names alone", diskUses(f.observe()), []string{"/", "logs/logs"})
	equal(f, "if known from earlier", diskUses(f.observe("node-a-1")), []string{"/", "logs/logs", "db/db"})
}

func TestDiskThatTheClassStopsListingIsStillTheMachines(t *testing.T) {
	f := parallel(t)
	f.patchSpec(`{"disks":[{"boot":true},{"labels":{"use":"db"}}]}`)
	f.adopt("node-a", nil)
	f.patchSpec(`{"disks":[{"boot":true}]}`)
	equal(f, "disks", diskUses(f.observe()), []string{"/", "db/"})
}

func TestWhichAttachedDisksAreTheMachines(t *testing.T) {
	type attachment struct {
		name, device string
		known, own   bool
	}
	each(t, map[string]attachment{
		"a volume":                         {"pv-1", "pv-1", false, false},
		"a volume named after the VM":      {"node-a-7", "node-a-7", false, false},
		"a known disk that CSI attached":   {"node-a-7", "node-a-7", true, false},
		"a longer name":                    {"node-ab", "persistent-disk-2", false, false},
		"any suffix, at a class entry":     {"node-a-x1", "persistent-disk-2", false, true},
		"any suffix, beyond the class":     {"node-a-backup", "persistent-disk-3", false, false},
		"a date as suffix":                 {"node-a-2026", "persistent-disk-3", false, false},
		"a known disk, beyond the class":   {"node-a-x1", "persistent-disk-3", true, true},
		"a known disk with its own device": {"node-a-x1", "data", true, true},
	}, func(f *fixture, c attachment) {
		f.adopt("node-a", nil)
		f.patchSpec(`{"disks":[{"boot":true},{},{}]}`)
		f.cloud.AttachDisk("node-a", c.name, c.device)
		known := []string{"not-attached"}
		if c.known {
			known = append(known, c.name)
		}
		want := []int{2, 1}
		if c.own {
			want = []int{3, 0}
		}
		observation := f.observe(known...)
		equal(f, "own and foreign disks", []int{len(diskUses(observation)), observation.ForeignVolumes}, want)
	})
}

func TestOnlyAGetSaysThatAVMIsGone(t *testing.T) {
	f := parallel(t)
	f.world.HideNewVMs(true)
	f.adopt("node-a", nil)
	equal(f, "resources", len(f.observe().Resources), 4)
	f.inject("instances.get", sim.ServerError, sim.Denied)
	f.ends(f.observe().Err, unknown, "backendError")
	f.ends(f.observe().Err, driver.PermissionDenied, "compute.instances.get was denied")
	f.cloud.RemoveVM("node-a")
	f.ends(f.observe().Err, driver.VMNotFound, "node-a")
}

func TestLostVMsDoNotHoldUpTheOthers(t *testing.T) {
	f := unpaced(t)
	names := f.addVMs(53)
	lost := names[1:]
	for _, name := range lost {
		f.cloud.RemoveVM(name)
	}
	f.world.ResetCounts()
	reasons := func(names []string) map[driver.Reason]int {
		counts := map[driver.Reason]int{}
		for _, observation := range f.account().Observe(f.Context(), f.subjects(names...)) {
			counts[reasonOf(observation.Err)]++
		}
		return counts
	}
	equal(f, "beside a VM that is there", reasons(names), map[driver.Reason]int{succeeded: 1, driver.VMNotFound: 50, driver.Pending: 2})
	equal(f, "gets", f.calls()["instances.get"], 50)
	equal(f, "by themselves", reasons(lost), map[driver.Reason]int{driver.VMNotFound: 52})
}

func TestFailedListOfVMs(t *testing.T) {
	type trouble struct {
		failure gcpsim.Failure
		reason  driver.Reason
		words   string
	}
	each(t, map[string]trouble{
		"denied":        {gcpsim.Failure{Status: 403, Reason: "forbidden"}, driver.PermissionDenied, "compute.instances.list was denied"},
		"a perimeter":   {gcpsim.Failure{Status: 403, Reason: "forbidden", Message: "Prohibited by organization's policy."}, driver.PolicyDenied, "Prohibited"},
		"bad request":   {gcpsim.Failure{Status: 400, Reason: "invalid"}, driver.CloudError, "compute.instances.list"},
		"wrong project": {gcpsim.Failure{Status: 404, Reason: "notFound"}, unknown, "Error 404"},
	}, func(f *fixture, c trouble) {
		f.adopt("node-a", nil)
		f.cloud.FailNext("instances.list", c.failure)
		err := f.observe().Err
		f.ends(err, c.reason, c.words)
		equal(f, "a tag may be the cause", driver.AsError(err).TagRefusal, false)
	})
}

func TestUnreadDisksLeaveTheVMReadable(t *testing.T) {
	type trouble struct {
		cause  func(*fixture)
		reason driver.Reason
		words  string
		disks  int
	}
	unlist := func(f *fixture, ids ...string) {
		for _, id := range ids {
			f.world.Do(func(s *sim.State) { s.Get(id).Hidden = true })
		}
	}
	notFound := gcpsim.Failure{Status: 404, Reason: "notFound"}
	each(t, map[string]trouble{
		"list denied": {func(f *fixture) { f.cloud.DenyPermission("compute.disks.list", true) }, driver.PermissionDenied, "compute.disks.list was denied", 0},
		"list fails":  {func(f *fixture) { f.always(sim.ServerError, "disks.list") }, unknown, "backendError", 0},
		"get denied": {func(f *fixture) {
			unlist(f, "disks/node-a-1")
			f.cloud.DenyPermission("compute.disks.get", true)
		}, driver.PermissionDenied, "compute.disks.get was denied", 1},
		"not visible yet": {func(f *fixture) {
			unlist(f, "disks/node-a-1")
			f.cloud.FailNext("disks.get", notFound)
		}, driver.Pending, "disk node-a-1 to become visible", 1},
	}, func(f *fixture, c trouble) {
		f.adopt("node-a", nil)
		c.cause(f)
		observation := f.observe()
		f.must(observation.Err)
		f.ends(observation.Unread, c.reason, c.words)
		equal(f, "disks and all resources", []int{len(diskUses(observation)), len(observation.Resources)}, []int{c.disks, c.disks + 2})
	})
}

func TestDiskThatIsNotVisibleHidesNoRefusal(t *testing.T) {
	f := parallel(t)
	f.patchSpec(`{"disks":[{"boot":true},{},{},{},{},{},{},{}]}`)
	f.adopt("node-a", nil)
	for _, disk := range f.world.Resources("node-a")[1:] {
		f.world.Do(func(s *sim.State) { s.Get(disk.ID).Hidden = true })
		f.cloud.FailNext("disks.get", gcpsim.Failure{Status: 404, Reason: "notFound"})
	}
	f.inject("disks.get", sim.None, sim.None, sim.None, sim.None, sim.Denied)
	f.ends(f.observe().Unread, driver.PermissionDenied, "compute.disks.get")
}

func TestDiskMissingFromTheListIsFetched(t *testing.T) {
	f := parallel(t)
	f.adopt("node-a", nil)
	listed := f.observe()
	f.world.Do(func(s *sim.State) { s.Get("disks/node-a-1").Hidden = true })
	f.calls()
	equal(f, "observation", f.observe(), listed)
	equal(f, "calls", f.calls(), map[string]int{"instances.list": 1, "disks.list": 1, "disks.get": 1})
}

func TestSpotVMIsRecognisedByItsProvisioningModel(t *testing.T) {
	f := parallel(t)
	f.cloud.AddUpstreamVM("node-a", f.patched(f.class.ProviderSpec.Raw, `{"scheduling":{"provisioningModel":"SPOT"}}`))
	equal(f, "node labels", f.observe().NodeLabels, labels{driver.CapacityTypeLabel: driver.Spot})
}
