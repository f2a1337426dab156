package azure_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/azuresim"
)

// onEachRoute runs a test on each way of writing a resource of the machine "vm". action is the write's call.
func onEachRoute(t *testing.T, test func(f *fixture, resource int, action string)) {
	t.Parallel()
	for name, route := range map[string]struct {
		resource int
		action   string
	}{"VM": {vm, "Tags.Update"}, "disk": {osDisk, "Tags.Update"}, "NIC": {nic, "Tags.Update"}, "patched VM": {vm, "VirtualMachines.Update"}} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.adopt("vm", nil)
			f.cloud.DenyTagsAPI(route.action != "Tags.Update")
			test(f, route.resource, route.action)
		})
	}
}

func (f *fixture) tagsOf(resource int) kv {
	return f.world.Resources("vm")[resource].Tags
}

func TestKeySpelling(t *testing.T) {
	f := setup(t)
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
}

func TestLockedScopeIsALastingFault(t *testing.T) {
	f := setup(t)
	f.cloud.Fail("Tags.Update", failure(409, "ScopeLocked", "The scope is locked."))
	f.equal("transient", f.wantReason(f.adopt("vm", blue), driver.CloudError, "ScopeLocked").Transient, false)
}

func TestReservedValueIsRefusedBeforeAzureIsAsked(t *testing.T) {
	f := setup(t)
	m := f.adopt("vm", kv{"a": "null", "b": "NuLL", "c": " null ", "null": "nullable"})
	f.wantReason(m, driver.InvalidTag, `"a"`, `"b"`, "the value null is reserved")
	f.wantTag("vm", "c", " null ")
	f.wantTag("vm", "null", "nullable")
	f.equal("writes", f.world.Counts().Of(sim.TagWrite), 4)
}

func TestWriteReturnsTheTagsThatItLeft(t *testing.T) {
	onEachRoute(t, func(f *fixture, resource int, action string) {
		f.before(action, sim.None, func() { f.setEverywhere("vm", "scan", "ok") })
		for _, step := range []struct {
			set, remove kv
			want        string
		}{{set: blue, want: "blue"}, {remove: kv{"TEAM": "blue"}}} {
			after, err := f.write(f.change("vm", resource, step.set, step.remove))
			f.must(err)
			f.equal("tags", after.Tags, f.tagsOf(resource))
			f.equal("ours and theirs", []string{after.Tags["team"], after.Tags["scan"]}, []string{step.want, "ok"})
		}
	})
}

func TestChangeThatSeemsInPlaceIsCheckedAndNotSent(t *testing.T) {
	onEachRoute(t, func(f *fixture, resource int, _ string) {
		f.setEverywhere("vm", "team", "blue")
		for _, change := range []driver.Change{f.change("vm", resource, blue, nil), f.change("vm", resource, nil, kv{"old": "1"})} {
			after, err := f.write(change)
			f.must(err)
			f.equal("tags", after.Tags, f.tagsOf(resource))
		}
		change := f.change("vm", resource, blue, nil)
		f.setEverywhere("vm", "team", "green")
		after, err := f.write(change)
		f.equal("stale", errors.Is(err, driver.ErrStale) && after.Tags["team"] == "green", true)
		f.equal("writes", f.world.Counts().Of(sim.TagWrite), 0)
	})
}

func TestVMIsNotWrittenOverAValueThatThePassHasNotSeen(t *testing.T) {
	f := setup(t)
	f.adopt("vm", nil)
	change := f.change("vm", vm, blue, nil)
	f.setEverywhere("vm", "Team", "theirs")
	after, err := f.write(change)
	f.equal("stale", errors.Is(err, driver.ErrStale), true)
	f.equal("fresh tags", after.Tags, f.tagsOf(vm))
	f.wantTag("vm", "Team", "theirs")
}

func TestRemovalSparesAnotherValueEvenIfAzureDeletesByName(t *testing.T) {
	onEachRoute(t, func(f *fixture, resource int, action string) {
		f.cloud.DeleteByName(true)
		f.setEverywhere("vm", "team", "blue")
		change := f.change("vm", resource, nil, blue)
		f.setEverywhere("vm", "team", "theirs")
		_, err := f.write(change)
		f.equal("stale", errors.Is(err, driver.ErrStale), true)

		f.setEverywhere("vm", "old", "1")
		_, err = f.write(f.change("vm", resource, nil, kv{"team": "blue", "old": "1"}))
		f.must(err)
		f.equal("theirs and ours", []string{f.tagsOf(resource)["team"], f.tagsOf(resource)["old"]}, []string{"theirs", ""})

		// The value changes while the write is held up by a throttle.
		f.setEverywhere("vm", "team", "blue")
		f.before(action, sim.Throttle, func() { f.setEverywhere("vm", "team", "theirs") })
		_, err = f.write(f.change("vm", resource, nil, blue))
		f.equal("stale after the throttle", errors.Is(err, driver.ErrStale), true)
		f.wantTag("vm", "team", "theirs")
	})
}

func TestRemovalWaitsIfTheNewKeyOfARenameHasGone(t *testing.T) {
	onEachRoute(t, func(f *fixture, resource int, _ string) {
		f.setEverywhere("vm", "team", "blue")
		f.setEverywhere("vm", "squad", "blue")
		change := f.change("vm", resource, nil, blue)
		f.edit("vm", resource, func(tags kv) { delete(tags, "squad") })
		_, err := f.write(change)
		f.equal("stale", errors.Is(err, driver.ErrStale), true)
		f.wantTag("vm", "team", "blue")
	})
}

func TestRemovalDoesNotTrustAStaleList(t *testing.T) {
	f := setup(t)
	f.cloud.DeleteByName(true)
	machines := f.fleet(4, blue)
	f.syncTogether(machines...)
	f.setEverywhere("vm0000", "team", "theirs")
	f.world.FailCalls(sim.Read, sim.StaleRead)
	for _, m := range machines {
		ask(m, nil)
	}
	f.equal("released", len(f.pass(machines...)["vm0000"].Released), 4)
	f.wantTag("vm0000", "team", "theirs")
}

func TestBusyVMAloneWaits(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		vm     azuresim.VM
		words  string
		writes int
	}{
		"updating":  {azuresim.VM{ProvisioningState: "Updating"}, "another operation", 15},
		"deleting":  {azuresim.VM{ProvisioningState: "Deleting"}, "another operation", 15},
		"throttled": {azuresim.VM{ProvisioningState: "Succeeded", Throttled: true}, "rate limit on this one resource", 16},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			machines := f.fleet(4, blue)
			f.cloud.EditVM("vm0000", func(vm *azuresim.VM) { *vm = c.vm })
			for name, resp := range f.pass(machines...) {
				if name != "vm0000" {
					f.equal(name, resp.Reason, driver.Synced)
					continue
				}
				f.equal("waits", resp.Reason == driver.Pending && resp.RetryAfter >= 10*time.Second, true)
				f.contains(resp.Message, c.words)
			}
			f.wantValues("vm0000", "team", absent, "blue", "blue", "blue")
			f.equal("writes", f.world.Counts().Of(sim.TagWrite), c.writes)

			f.cloud.EditVM("vm0000", func(vm *azuresim.VM) { *vm = azuresim.VM{ProvisioningState: "Succeeded"} })
			f.syncTogether(machines...)
		})
	}
}

func TestVMThatHasSpentItsOwnUpdatesSlowsNoOther(t *testing.T) {
	f := setup(t)
	f.world.ScaleQuotas(1)
	f.fleet(2, nil)
	var err error
	for i := 0; err == nil && i < 16; i++ {
		_, err = f.write(f.change("vm0000", vm, kv{"count": fmt.Sprint(i)}, nil))
	}
	f.wantFailure(err, driver.Pending, "this one resource")
	_, err = f.write(f.change("vm0001", vm, blue, nil))
	f.must(err)
	landed := f.world.Resources("vm0000")[vm].Version + f.world.Resources("vm0001")[vm].Version
	f.equal("throttled writes", f.calls("Tags.Update")-landed, 1)
}

func TestRenameWaitsOutItsOwnUpdateOfTheVM(t *testing.T) {
	f := setup(t)
	m := f.adopt("vm", blue)
	f.syncTogether(m)
	f.cloud.SlowOperations(2)
	ask(m, kv{"squad": "blue"})
	f.syncTogether(m)
	f.wantTag("vm", "team", absent)
}

func TestThrottledSubscriptionIsLeftAloneButLaunchesGoOn(t *testing.T) {
	f := setup(t)
	f.cloud.Fail("Tags.Update", azuresim.Failure{Status: 429, Code: "TooManyRequests", RetryAfter: 4000})
	resp := f.wantReason(f.adopt("a", blue), driver.Pending, "throttling")
	f.equal("obeys Retry-After", resp.RetryAfter > time.Hour, true)
	tries := f.calls("Tags.Update")
	f.wantReason(f.adopt("b", blue), driver.Pending, "throttling")
	f.equal("further tries", f.calls("Tags.Update")-tries, 0)
	f.must(f.create(newMachine("c", nil)))
}

func TestVMsAreNotReadForWritesThatCannotBeSent(t *testing.T) {
	f := setup(t)
	f.cloud.Fail("Tags.Update", azuresim.Failure{Status: 429, Code: "TooManyRequests", RetryAfter: 4000})
	for name, resp := range f.pass(f.fleet(100, blue)...) {
		f.equal(name+" obeys Retry-After", resp.Reason == driver.Pending && resp.RetryAfter > time.Hour, true)
	}
	if n := f.calls("VirtualMachines.Get"); n > 32 {
		t.Errorf("%d gets, which is more than the machines in flight", n)
	}
}

func TestBusyNICDoesNotSlowTheAccount(t *testing.T) {
	f := setup(t)
	m := f.adopt("vm", blue)
	f.cloud.Fail("Tags.Update", azuresim.Failure{Status: 429, Code: "RetryableErrorDueToAnotherOperation", RetryAfter: 4000})
	_, err := f.write(f.change("vm", nic, blue, nil))
	f.wantFailure(err, driver.Pending, "another operation")
	f.cloud.Fail("Tags.Update", azuresim.Failure{})
	f.syncTogether(m)
}

func TestRefusalsSayWhatTheyAreAbout(t *testing.T) {
	onEachRoute(t, func(f *fixture, resource int, action string) {
		f.world.Refuse("odd", sim.Invalid)
		f.world.RefuseValue("stage", "trail", sim.Policy)
		_, err := f.write(f.change("vm", resource, kv{"odd": "1"}, nil))
		f.wantFailure(err, driver.InvalidTag, "InvalidTagName")
		_, err = f.write(f.change("vm", resource, kv{"stage": "trail"}, nil))
		f.wantFailure(err, driver.PolicyDenied, "RequestDisallowedByPolicy")
		f.equal("used PATCH", f.calls("VirtualMachines.Update") > 0, action != "Tags.Update")

		for i := range 47 {
			f.setEverywhere("vm", fmt.Sprint("foreign", i), "1")
		}
		_, err = f.write(f.change("vm", resource, blue, nil))
		f.wantFailure(err, driver.TagLimitExceeded, "TooManyTags")

		f.world.Deny(f.world.Resources("vm")[resource].ID, true)
		_, err = f.write(f.change("vm", resource, blue, nil))
		f.wantFailure(err, driver.PermissionDenied, "deny assignment")
		f.equal("about the whole kind", driver.AsError(err).WholeKind, false)
	})
}

func TestTransientErrorsPromiseNothingAndKeepTheirText(t *testing.T) {
	onEachRoute(t, func(f *fixture, resource int, action string) {
		for i, fault := range []sim.Fault{sim.ServerError, sim.LostReply, sim.LateWrite} {
			var texts [2]string
			for try := range texts {
				f.once(action, fault)
				_, err := f.write(f.change("vm", resource, kv{"team": fmt.Sprint(i, try)}, nil))
				f.wantUnknown(err)
				texts[try] = err.Error()
			}
			f.equal("second text", texts[1], texts[0])
		}
	})
}

func TestFailedLoginOrReadIsTransientWithStableText(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*fixture) (stop func()){
		"server error": func(f *fixture) func() { return f.world.FailCalls(sim.Read, sim.ServerError) },
		"lost reply":   func(f *fixture) func() { return f.world.FailCalls(sim.Read, sim.LostReply) },
		"login": func(f *fixture) func() {
			// The SDK repeats a login for many seconds, unless it is told to wait for over a minute.
			f.cloud.Fail("Token", azuresim.Failure{Status: 503, Code: "temporarily_unavailable", RetryAfter: 100})
			return func() { f.cloud.Fail("Token", azuresim.Failure{}) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			stop := fail(f)
			m := f.adopt("vm", blue)
			first := f.wantReason(m, driver.CloudError)
			f.equal("transient", first.Transient, true)
			f.equal("second message", f.update(m).Message, first.Message)
			stop()
			f.syncTogether(m)
		})
	}
}

func TestOnlyAGetSaysThatAWrittenVMIsGone(t *testing.T) {
	f := setup(t)
	m := f.adopt("vm", blue)
	f.cloud.Fail("Tags.Update", failure(404, "ResourceNotFound", "lagging"))
	f.wantReason(m, driver.Pending)
	f.cloud.Fail("Tags.Update", azuresim.Failure{})
	f.before("Tags.Update", sim.None, func() { f.cloud.RemoveVM("vm") })
	f.wantReason(m, driver.VMNotFound)
}

func TestChangesThatAzureCannotMakeAreRefused(t *testing.T) {
	f := setup(t)
	one := driver.Resource{Kind: driver.NIC, Name: "vm-nic"}
	for _, change := range []driver.Change{
		{Resources: []driver.Resource{{Kind: driver.NetworkTags, Name: "vm-nic"}}, Set: blue},
		{Resources: []driver.Resource{one, one}, Set: blue},
		{Resources: []driver.Resource{one}, Set: blue, Remove: kv{"old": "1"}},
	} {
		_, err := f.write(change)
		f.wantFailure(err, driver.CloudError)
	}
	f.wantCalls("calls", map[string]int{})
}
