package azure_test

import (
	"testing"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/azuresim"
)

const diskOperationTime = 1500 * time.Millisecond

// wantAtMost checks the number of calls since the last time, other than logins.
func (f *fixture) wantAtMost(what string, most int) {
	f.Helper()
	if counts := f.world.Counts(); counts.Of()-counts.Of(sim.Login) > most {
		f.Errorf("%s took over %d calls: %v", what, most, counts.Calls)
	}
	f.world.ResetCounts()
}

func TestSlowDisksAreConfirmedByThePage(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		const size = 150
		f.cloud.SetDiskOperationTime(diskOperationTime)
		f.cloud.SetDiskLag(4 * time.Second)
		f.cloud.EditStaleCopies(true)
		machines := f.fleet(size, blue)
		f.syncTogether(machines...)
		f.wantOnDisks("team", "blue")
		// A machine takes four writes and a read of its VM, and a rename adds four removals and a read before each.
		f.wantAtMost("a new tag", 5*size+50)

		time.Sleep(10 * time.Minute)
		for _, m := range machines {
			ask(m, kv{"squad": "blue"})
		}
		f.syncTogether(machines...)
		f.wantOnDisks("squad", "blue")
		f.wantOnDisks("team", "")
		f.equal("a read before each removal", min(f.calls("Disks.Get")/2, f.calls("NetworkInterfaces.Get")) >= size, true)
		f.wantAtMost("a rename", 14*size)
	})
}

func TestTagOnTwentyNewMachinesCostsTwoCallsPerResource(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		f.cloud.SetDiskOperationTime(diskOperationTime)
		machines := f.launch(20)
		f.syncTogether(machines...)
		f.world.ResetCounts()
		for _, m := range machines {
			ask(m, blue)
		}
		f.syncTogether(machines...)
		f.wantOnDisks("team", "blue")
		f.wantAtMost("the tag", 2*len(f.world.All()))
	})
}

func TestSlowDiskIsPolledOnceWhenDisksAreKnownToBeSlow(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		f.adopt("vm", nil)
		f.cloud.SetDiskOperationTime(diskOperationTime)
		for _, step := range []struct{ disk, polls int }{{osDisk, 2}, {dataDisk, 1}} {
			f.world.ResetCounts()
			after, err := f.write(f.change("vm", step.disk, blue, nil))
			f.must(err)
			f.equal("returned and stored", []string{after.Tags["team"], f.tagsOf(step.disk)["team"]}, []string{"blue", "blue"})
			f.equal("polls", f.calls(diskPoll), step.polls)
		}
	})
}

func TestWhatAPageDoesNotConfirmIsPolled(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		trouble func(*fixture)
		want    driver.Reason
	}{
		"the list lags": {func(f *fixture) { f.world.FailCalls(sim.Read, sim.StaleRead) }, driver.Synced},
		"the link has expired": {func(f *fixture) {
			f.afterCalls("Disks.List", 1, func() { f.cloud.Fail("Disks.List", failure(400, "InvalidParameter", "The token is invalid.")) })
		}, driver.Synced},
		"the disks have moved to other pages": {func(f *fixture) {
			f.afterCalls("Disks.List", 1, func() { f.cloud.SetPageSize(1) })
		}, driver.Synced},
		"the operations outlast the rounds": {func(f *fixture) { f.cloud.SetDiskOperationTime(20 * time.Second) }, driver.Synced},
		"a policy rewrites the value":       {func(f *fixture) { f.world.Rewrite("team", "blue", "red") }, driver.PolicyDenied},
		"the operations fail": {func(f *fixture) {
			f.cloud.Fail("Tags.Update", azuresim.Failure{Status: 200, Code: "InvalidTagName", Message: "reserved"})
		}, driver.InvalidTag},
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(f *fixture) {
				f.cloud.SetDiskOperationTime(diskOperationTime)
				c.trouble(f)
				for name, resp := range f.pass(f.fleet(6, blue)...) {
					f.equal(name+": "+resp.Message, resp.Reason, c.want)
				}
				if c.want == driver.Synced {
					f.wantOnDisks("team", "blue")
				}
			})
		})
	}
}
