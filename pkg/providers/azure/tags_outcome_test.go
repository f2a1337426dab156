package azure_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/azuresim"
)

const (
	diskPoll      = "DiskOperations.Get"
	diskPollRight = "Microsoft.Compute/locations/diskOperations/read"
)

func TestHeldWriteIsAwaitedEvenIfThePassEnds(t *testing.T) {
	onEachRoute(t, func(f *fixture, resource int, action string) {
		change := f.change("vm", resource, blue, nil)
		ctx, cancel := context.WithCancel(f.Context())
		f.world.HoldWrites(true)
		f.before(action, sim.None, func() {
			cancel()
			for _, look := range []string{diskPoll, "Operations.Get", "VirtualMachines.Get"} {
				f.afterCalls(look, 8, f.world.Land)
			}
		})
		after, err := f.account().Write(ctx, change)
		f.must(err)
		f.equal("returned and stored", []string{after.Tags["team"], f.tagsOf(resource)["team"]}, []string{"blue", "blue"})
	})
}

func TestWriteThatHangsHasAnUnknownOutcome(t *testing.T) {
	onEachRoute(t, func(f *fixture, resource int, _ string) {
		f.provider.FollowOperationsFor(50 * time.Millisecond)
		f.world.HoldWrites(true)
		_, err := f.write(f.change("vm", resource, blue, nil))
		f.wantUnknown(err, "outcome is unknown")
	})
}

func TestNothingIsSentOnceThePassHasEnded(t *testing.T) {
	onEachRoute(t, func(f *fixture, resource int, _ string) {
		f.setEverywhere("vm", "team", "blue")
		change := f.change("vm", resource, nil, blue)
		ctx, cancel := context.WithCancel(f.Context())
		f.world.Intercept(sim.Hook{After: func(sim.Call) { cancel() }})
		_, err := f.account().Write(ctx, change)
		f.wantFailure(err, driver.Pending)
		f.equal("writes", f.world.Counts().Of(sim.TagWrite), 0)
	})
}

func TestFailedOperationIsNoSuccess(t *testing.T) {
	onEachRoute(t, func(f *fixture, resource int, action string) {
		f.setEverywhere("vm", "team", "green")
		for _, code := range []string{"OperationPreempted", "InternalOperationError"} {
			f.cloud.Fail(action, failure(200, code, "it failed"))
			_, err := f.write(f.change("vm", resource, blue, nil))
			if f.wantUnknown(err, "was accepted"); action == "Tags.Update" {
				f.contains(err.Error(), code)
			}
		}
	})
}

func TestOperationThatRefusesATagIsARefusal(t *testing.T) {
	f := setup(t)
	f.adopt("vm", nil)
	f.cloud.Fail("Tags.Update", failure(200, "InvalidTagName", "reserved"))
	_, err := f.write(f.change("vm", osDisk, blue, nil))
	f.wantFailure(err, driver.InvalidTag, "InvalidTagName")
}

func TestRenameKeepsTheOldKeyIfTheAdditionFailsInItsOperation(t *testing.T) {
	t.Parallel()
	for _, action := range []string{"Tags.Update", "VirtualMachines.Update"} {
		t.Run(action, func(t *testing.T) {
			f := setup(t)
			m := f.adopt("vm", blue)
			f.syncTogether(m)
			f.cloud.DenyTagsAPI(action != "Tags.Update")
			f.cloud.Fail(action, failure(200, "OperationPreempted", "another came first"))
			f.afterCalls(action, map[string]int32{"Tags.Update": 4, "VirtualMachines.Update": 1}[action], func() { f.cloud.Fail(action, azuresim.Failure{}) })
			ask(m, kv{"squad": "blue"})
			f.contains(f.update(m).Message, "was accepted")
			f.wantTag("vm", "team", "blue")

			f.cloud.DenyTagsAPI(false)
			f.syncTogether(m)
			f.wantTag("vm", "squad", "blue")
			f.wantTag("vm", "team", absent)
		})
	}
}

func TestDeleteThatMissesAChangedValueReleasesIt(t *testing.T) {
	f := setup(t)
	m := f.adopt("vm", blue)
	f.syncTogether(m)
	for _, resource := range []int{vm, dataDisk, nic} {
		f.edit("vm", resource, func(tags kv) { delete(tags, "team") })
	}
	ask(m, nil)
	f.before("Tags.Update", sim.None, func() { f.edit("vm", osDisk, func(tags kv) { tags["team"] = "theirs" }) })
	resp := f.wantReason(m, driver.Synced)
	f.equal("changes", len(resp.Changes), 0)
	f.equal("released", len(resp.Released) == 1 && resp.Released[0].Resource == "disk vm-os-disk" && *resp.Released[0].Old == "theirs", true)
	f.syncTogether(m)
	f.wantValues("vm", "team", absent, absent, "theirs", absent)
}

func TestRewrittenValueIsReturned(t *testing.T) {
	onEachRoute(t, func(f *fixture, resource int, _ string) {
		f.world.Rewrite("stage", "trial", "live")
		for range 2 {
			after, err := f.write(f.change("vm", resource, kv{"stage": "trial"}, nil))
			f.must(err)
			f.equal("stage", after.Tags["stage"], "live")
		}
	})
}

func TestPolicyThatRewritesAValueIsNeverSynced(t *testing.T) {
	f := setup(t)
	f.world.Rewrite("stage", "trial", "live")
	m := newMachine("vm", kv{"stage": "trial"})
	f.must(f.create(m))
	f.wantTag("vm", "stage", "live")
	for range 8 {
		f.wantReason(m, driver.PolicyDenied, `"live"`, `"trial"`)
	}
}

func TestFailedPollIsRepeated(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]sim.Fault{"server error": sim.ServerError, "throttle": sim.Throttle, "lost reply": sim.LostReply, "denial": sim.Denied} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.adopt("vm", nil)
			f.world.HoldWrites(true)
			f.once(diskPoll, fault)
			f.afterCalls(diskPoll, 2, f.world.Land)
			after, err := f.write(f.change("vm", osDisk, blue, nil))
			f.must(err)
			f.equal("team", after.Tags["team"], "blue")
		})
	}
}

func TestDeniedPollIsReplacedByGetsAndBlamedOnItsOwnRight(t *testing.T) {
	f := setup(t)
	m := f.adopt("vm", blue)
	f.cloud.DenyPermission(diskPollRight, true)
	f.syncTogether(m)
	f.wantTag("vm", "team", "blue")

	f.world.HoldWrites(true)
	_, err := f.write(f.change("vm", osDisk, kv{"team": "green"}, nil))
	f.wantUnknown(err, diskPollRight)
	f.equal("blames the tags right", strings.Contains(err.Error(), tagsWrite), false)
}
