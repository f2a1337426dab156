package azure_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/azuresim"
)

var blue = map[string]string{"team": "blue"}

func firstWrite(patching bool) string {
	if patching {
		return "VirtualMachines.Update"
	}
	return "Tags.Update"
}

func TestAddChangeAndRemoveSpareForeignTagsAndVolumes(t *testing.T) {
	onBothPaths(t, func(f *fixture, _ bool) {
		m := f.adopt("vm", blue)
		f.cloud.AttachVolume("vm")
		f.before("Tags.Update", sim.None, func() { f.setEverywhere("vm", "audit", "on") })
		f.wantReason(m, driver.Synced, "2 disks and 1 NIC", "1 attached volume")
		f.wantTag("vm", "team", "blue")

		ask(m, map[string]string{"team": ""})
		f.syncTogether(m)
		f.wantTag("vm", "team", "")

		ask(m, nil)
		f.syncTogether(m)
		f.wantTag("vm", "team", absent)
		f.wantTag("vm", "audit", "on")
		f.wantTag("vm", "Name", cluster)
		f.equal("writes to the volume", f.world.Resources("")[0].Version, 0)
	})
}

func TestKeySpelling(t *testing.T) {
	onBothPaths(t, func(f *fixture, _ bool) {
		m := f.adopt("vm", map[string]string{"BuildRing": "Inner", "example.org/tier": "gold", "squad": "red"})
		f.setEverywhere("vm", "Squad", "red")
		f.wantReason(m, driver.Synced, "renamed", "example.org_tier")
		f.wantTag("vm", "BuildRing", "Inner")
		f.wantTag("vm", "example.org_tier", "gold")

		f.world.ResetCounts()
		ask(m, map[string]string{"buildring": "Inner", "example.org/tier": "gold", "SQUAD": "red"})
		f.syncTogether(m)
		f.equal("writes for a change of case", f.world.Counts().Of(sim.TagWrite), 0)
		f.wantTag("vm", "Squad", "red")

		ask(m, nil)
		f.syncTogether(m)
		f.wantTag("vm", "Squad", absent)

		ask(m, map[string]string{"zone": "x", "ZONE": "y"})
		for range 2 {
			f.wantReason(m, driver.InvalidTag, `"zone"`, `"ZONE"`)
			f.wantTag("vm", "ZONE", "y")
			f.wantTag("vm", "zone", absent)
		}
	})
}

func TestOnlyTheResourceThatLacksATagIsWritten(t *testing.T) {
	f := setup(t)
	m := f.adopt("vm", blue)
	f.setEverywhere("vm", "team", "blue")
	f.world.EditTags(f.world.Resources("vm")[3].ID, func(tags map[string]string) { delete(tags, "team") })
	f.syncTogether(m)
	f.wantTag("vm", "team", "blue")
	f.equal("writes", f.world.Counts().Of(sim.TagWrite), 1)
}

func TestRemovalDoesNotTrustAStaleList(t *testing.T) {
	onBothPaths(t, func(f *fixture, _ bool) {
		machines := f.fleet(4, blue)
		f.syncTogether(machines...)
		// The lists miss the key on three machines, and show an old value on this one.
		f.setEverywhere("vm0000", "team", "green")
		f.always(sim.Read, sim.StaleRead)
		for _, m := range machines {
			ask(m, nil)
		}
		f.syncTogether(machines...)
		for _, m := range machines {
			f.wantTag(m.Name, "team", absent)
		}
	})
}

func TestRemovalThatMissesKeepsTheKeyOwned(t *testing.T) {
	f := setup(t)
	m := f.adopt("vm", blue)
	f.syncTogether(m)
	ask(m, nil)
	f.before("Tags.Update", sim.None, func() { f.setEverywhere("vm", "team", "green") })
	f.wantReason(m, driver.CloudError, "another writer")
	f.contains(m.Annotations[tags.RecordAnnotation], "team")
	f.syncTogether(m)
	f.wantTag("vm", "team", absent)
}

func TestPatchFollowsItsReadAndRereadsOnConflict(t *testing.T) {
	f := setup(t)
	f.cloud.DenyTagsAPI(true)
	m := f.adopt("vm", blue)
	var mu sync.Mutex
	var order []string
	f.world.Intercept(sim.Hook{After: func(call sim.Call) {
		mu.Lock()
		defer mu.Unlock()
		if call.Action == "Tags.Update" || order != nil {
			order = append(order, call.Action)
		}
	}})
	f.before("VirtualMachines.Update", sim.None, func() { f.setEverywhere("vm", "scan", "ok") })
	f.syncTogether(m)
	f.wantTag("vm", "team", "blue")
	f.wantTag("vm", "scan", "ok")
	f.equal("calls", order, []string{
		"Tags.Update",
		"VirtualMachines.Get", "VirtualMachines.Update", "VirtualMachines.Get", "VirtualMachines.Update",
		"Disks.Get", "Disks.Update", "Operations.Get", "Disks.Get", "Disks.Update", "Operations.Get",
		"NetworkInterfaces.Get", "NetworkInterfaces.Update",
	})
}

func TestPatchGivesUpOnAVMThatKeepsChanging(t *testing.T) {
	f := setup(t)
	f.cloud.DenyTagsAPI(true)
	f.cloud.Fail("VirtualMachines.Update", failure(412, "PreconditionFailed", "changed"))
	f.equal("transient", f.wantReason(f.adopt("vm", blue), driver.CloudError, "keeps changing").Transient, true)
	f.equal("tries", f.calls("VirtualMachines.Update"), 3)
}

func TestPatchDoesNotPreemptAnotherUpdate(t *testing.T) {
	f := setup(t)
	f.cloud.DenyTagsAPI(true)
	m := f.adopt("vm", blue)
	f.cloud.EditVM("vm", func(vm *azuresim.VM) { vm.ProvisioningState = "Updating" })
	f.wantReason(m, driver.Pending, "another operation")
	f.equal("PATCHes", f.calls("VirtualMachines.Update"), 0)
}

func TestFailedOperationIsNoAcknowledgement(t *testing.T) {
	t.Parallel()
	for action, refusal := range map[string]azuresim.Failure{
		"VirtualMachines.Update": failure(200, "OperationPreempted", "another came first"),
		"Disks.Update":           failure(200, "InternalOperationError", "broken"),
		"Operations.Get":         failure(403, "AuthorizationFailed", "no right"),
	} {
		t.Run(action, func(t *testing.T) {
			f := setup(t)
			f.cloud.DenyTagsAPI(true)
			m := f.adopt("vm", blue)
			f.syncTogether(m)
			ask(m, nil)
			f.cloud.Fail(action, refusal)
			f.wantReason(m, driver.CloudError, refusal.Code)
			f.contains(m.Annotations[tags.RecordAnnotation], "team")
		})
	}
}

func TestSlowAndThrottledOperationsAreAwaited(t *testing.T) {
	onBothPaths(t, func(f *fixture, _ bool) {
		f.cloud.AsyncTagsAPI(true)
		f.cloud.SlowOperations(1)
		f.once("Operations.Get", sim.Throttle)
		m := f.adopt("vm", blue)
		f.setEverywhere("vm", "team", "blue")
		f.world.EditTags(f.world.Resources("vm")[1].ID, func(tags map[string]string) { delete(tags, "team") })
		f.syncTogether(m)
		f.wantTag("vm", "team", "blue")
		f.equal("polls", f.world.Counts().Of(sim.Poll), 3)
	})
}

func TestRefusedKeyFailsAloneAndChangesNoPath(t *testing.T) {
	onBothPaths(t, func(f *fixture, patching bool) {
		f.world.Refuse("banned", sim.Policy)
		f.world.Refuse("odd", sim.Invalid)
		f.wantReason(f.adopt("a", map[string]string{"team": "blue", "banned": "1"}), driver.PolicyDenied, `"banned"`, "RequestDisallowedByPolicy")
		f.wantReason(f.adopt("b", map[string]string{"team": "blue", "odd": "1"}), driver.InvalidTag, `"odd"`, "InvalidTagName")
		f.wantTag("a", "team", "blue")
		f.wantTag("b", "team", "blue")
		f.equal("used PATCH", f.calls("Disks.Update") > 0, patching)
	})
}

func TestLastSlotTakenByAnotherWriter(t *testing.T) {
	onBothPaths(t, func(f *fixture, _ bool) {
		m := f.adopt("vm", blue)
		f.before("Tags.Update", sim.None, func() {
			for i := range 47 {
				f.setEverywhere("vm", fmt.Sprint("foreign", i), "1")
			}
		})
		f.wantReason(m, driver.TagLimitExceeded, "TooManyTags")
	})
}

func TestMissingRightsAreNamedAndAGrantWorksAtOnce(t *testing.T) {
	f := setup(t)
	m := f.adopt("vm", blue)
	stop := f.always(sim.Read, sim.Denied)
	f.wantReason(m, driver.PermissionDenied, "Microsoft.Compute/virtualMachines/read")
	stop()

	stop = f.always(sim.TagWrite, sim.Denied)
	resp := f.wantReason(m, driver.PermissionDenied, "AuthorizationFailed", "Microsoft.Resources/tags/write",
		"Microsoft.Compute/virtualMachines/write", "Microsoft.Compute/disks/write", "Microsoft.Network/networkInterfaces/write")
	f.equal("transient", resp.Transient, false)
	stop()

	f.world.ResetCounts()
	f.syncTogether(m)
	f.equal("Tags API writes", f.calls("Tags.Update"), 4)
}

func TestThrottledWriteIsDeferredAndNotRetried(t *testing.T) {
	onBothPaths(t, func(f *fixture, patching bool) {
		f.cloud.Fail(firstWrite(patching), azuresim.Failure{Status: 429, Code: "TooManyRequests", RetryAfter: 40})
		resp := f.wantReason(f.adopt("a", blue), driver.Pending, "throttling")
		f.equal("obeys Retry-After", resp.RetryAfter >= 40*time.Second, true)
		f.wantReason(f.adopt("b", blue), driver.Pending, "rate limit")
		f.equal("tries", f.calls(firstWrite(patching)), 1)
		f.must(f.create(newMachine("c", nil)))
	})
}

func TestBusyNICDoesNotSlowTheAccount(t *testing.T) {
	f := setup(t)
	f.cloud.DenyTagsAPI(true)
	f.cloud.Fail("NetworkInterfaces.Update", azuresim.Failure{Status: 429, Code: "RetryableErrorDueToAnotherOperation", RetryAfter: 40})
	f.wantReason(f.adopt("a", blue), driver.Pending, "another operation")
	f.cloud.Fail("NetworkInterfaces.Update", azuresim.Failure{})
	f.syncTogether(f.adopt("b", blue))
}

func TestPassingFaultsAreTransientWithStableText(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]sim.Fault{"server error": sim.ServerError, "lost reply": sim.LostReply} {
		for _, kind := range []sim.CallKind{sim.Login, sim.Read, sim.TagWrite} {
			t.Run(name+" on "+string(kind), func(t *testing.T) {
				f := setup(t)
				stop := f.always(kind, fault)
				m := f.adopt("vm", blue)
				first := f.wantReason(m, driver.CloudError)
				f.equal("transient", first.Transient, true)
				f.equal("second message", f.update(m).Message, first.Message)
				stop()
				f.syncTogether(m)
				f.wantTag("vm", "team", "blue")
			})
		}
	}
}

func TestVMDeletedDuringItsUpdate(t *testing.T) {
	onBothPaths(t, func(f *fixture, patching bool) {
		f.before(firstWrite(patching), sim.None, func() { f.cloud.RemoveVM("vm") })
		f.wantReason(f.adopt("vm", blue), driver.VMNotFound)
	})
}

func TestLockedScopeIsALastingFault(t *testing.T) {
	f := setup(t)
	f.cloud.Fail("Tags.Update", failure(409, "ScopeLocked", "The scope is locked."))
	f.equal("transient", f.wantReason(f.adopt("vm", blue), driver.CloudError, "ScopeLocked").Transient, false)
}
