package retag_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure/azuretags"
)

// fullFleet is one machine with the tag old, whose VM has no free slot.
func fullFleet(t *testing.T) *fleet {
	f := newFleet(t, 1).settle(kv{"old": "1"})
	f.fill("vm0")
	return f
}

var renamed = kv{"new": "1"}

func TestAFullResourceAsksAndThenSwaps(t *testing.T) {
	f := fullFleet(t)
	f.sync(renamed, driver.Synced, "disk0 +new, disk0 -old, vm0 ?+new, vm0 +new, vm0 -old, vm0 +new")
	equal(t, "tags", f.visible("vm0"), renamed)

	f = fullFleet(t)
	f.atomic = true
	f.sync(renamed, driver.Synced, "disk0 +new-old, vm0 +new-old")
}

func TestAFullResourceSwapsAllNewKeysOrNone(t *testing.T) {
	for _, atomic := range []bool{false, true} {
		f := fullFleet(t)
		f.atomic = atomic
		responses, _ := f.pass(kv{"another": "1", "new": "1"})
		equal(t, "reason", responses[0].Reason, driver.TagLimitExceeded)
		equal(t, "tags", f.visible("vm0"), kv{"old": "1"})
	}
}

func TestNewKeysFillTheFreeSlotsInKeyOrder(t *testing.T) {
	f := fullFleet(t)
	f.put("vm0", f.rules.Apply(f.of("vm0"), nil, kv{"filler0": ""}))
	f.sync(kv{"a": "1", "b": "1", "old": "2"}, driver.TagLimitExceeded, "disk0 +a+b+old, vm0 +a+old")
}

func TestASwapThatIsNotAllowedTouchesNothing(t *testing.T) {
	f := fullFleet(t)
	f.check = setting(errUnauthorized, "new")
	for range 3 {
		f.pass(renamed)
		f.sync(renamed, driver.PermissionDenied, "vm0 ?+new")
	}
	f.check = nil
	f.sync(renamed, driver.Synced, "vm0 ?+new, vm0 +new, vm0 -old, vm0 +new")
}

func TestAPolicyThatRefusesTheNewKeyIsFoundWithoutMakingRoom(t *testing.T) {
	f := fullFleet(t)
	f.fill("disk0")
	f.refuse = setting(errPolicy, "new", "old")
	for range 4 {
		if responses, writes := f.pass(renamed); responses[0].Reason != driver.PolicyDenied || strings.Contains(strings.Join(writes, " "), "old") {
			t.Fatalf("got %s after %q", responses[0].Reason, writes)
		}
	}
}

func TestARefusalThatCostASwapIsNotProbedOnFullResources(t *testing.T) {
	f := newFleet(t, 100).settle(kv{"old": "1"})
	for resource := range f.tags {
		f.fill(resource)
	}
	f.refuse = func(resource string, change driver.Change) error {
		return setting(map[bool]error{true: errPolicy}[f.of(resource)["old"] == ""], "new")(resource, change)
	}
	f.pass(renamed)
	for range 4 {
		if responses, writes := f.pass(renamed); reasons(responses)[driver.PolicyDenied] != 100 || len(writes) > 0 {
			t.Fatalf("got %v after %q", reasons(responses), writes)
		}
	}
	for resource := range f.tags {
		equal(t, resource, f.visible(resource), kv{"old": "1"})
	}
}

func TestARefusedSwapIsUndoneAndNotRepeatedUntilTheInputChanges(t *testing.T) {
	f := fullFleet(t)
	f.refuse = func(resource string, change driver.Change) error {
		// This cloud counts the slots before it asks its policy.
		if resource == "vm0" && change.Set["new"] == "1" && f.of("vm0")["old"] == "" {
			return errPolicy
		}
		return nil
	}
	first := f.sync(renamed, driver.PolicyDenied, "disk0 +new, disk0 -old, vm0 ?+new, vm0 +new, vm0 -old, vm0 +new, vm0 +old")
	equal(t, "changes", worded(first.Changes), []string{"disk disk0 new: >1 (edit)", "disk disk0 old: 1> (edit)"})
	for i := range 4 {
		if f.wait(time.Hour); i%2 == 1 {
			f.restart()
		}
		equal(t, "message", f.sync(renamed, driver.PolicyDenied, "").Message, first.Message)
	}
	f.sync(kv{"new": "2"}, driver.Synced, "disk0 +new, vm0 ?+new, vm0 +new, vm0 -old, vm0 +new")
}

func TestASwapThatWasCutShortIsFinishedOrUndone(t *testing.T) {
	for name, c := range map[string]struct {
		then, want kv
		refusal    error
	}{
		"accepted":              {renamed, renamed, nil},
		"refused":               {renamed, kv{"old": "1"}, errPolicy},
		"edited into a mistake": {kv{"Name": "1"}, kv{"old": "1"}, nil},
		"dropped":               {nil, nil, nil},
	} {
		t.Run(name, func(t *testing.T) {
			f := fullFleet(t)
			f.refuse = func(resource string, change driver.Change) error {
				return setting(map[bool]error{true: errBroken}[f.of(resource)["old"] == ""], "new")(resource, change)
			}
			f.pass(renamed)
			equal(t, "meanwhile", f.visible("vm0"), nil)
			f.wait(time.Hour)
			f.restart()
			f.refuse = setting(c.refusal, "new")
			f.pass(c.then)
			equal(t, "tags", f.visible("vm0"), c.want)
		})
	}
}

func TestAPauseDoesNotStopASwapHalfway(t *testing.T) {
	f := fullFleet(t)
	ctx, cancel := context.WithCancel(t.Context())
	f.written = func(resource string) error {
		if resource == "vm0" {
			cancel()
		}
		return nil
	}
	for f.once(ctx, renamed)[0].Reason == driver.LedgerNeeded {
	}
	equal(t, "tags", f.visible("vm0"), renamed)
}

func TestASlotThatIsNotFreeYetIsWaitedFor(t *testing.T) {
	f := fullFleet(t)
	f.refuse = func(resource string, change driver.Change) error {
		return setting(map[string]error{"vm0": driver.Refusal(driver.TagLimitExceeded, "too many")}[resource], "new")(resource, change)
	}
	f.sync(renamed, driver.Pending, "disk0 +new, disk0 -old, vm0 ?+new, vm0 +new, vm0 -old, vm0 +new")
	f.refuse = nil
	f.sync(renamed, driver.Synced, "vm0 +new")
}

func TestAStaleReadDoesNotEndASwapForGood(t *testing.T) {
	f := fullFleet(t)
	f.check = setting(errBroken, "new")
	f.pass(renamed)
	f.check = nil
	f.observed = func(o *driver.Observation) { o.Resources[0].Tags = f.rules.Apply(f.of("vm0"), nil, kv{"old": "1"}) }
	f.pass(renamed)
	f.observed = nil
	f.sync(renamed, driver.Synced, "vm0 ?+new, vm0 +new, vm0 -old, vm0 +new")
}

func TestEachOldKeyThatCanGoBackDoes(t *testing.T) {
	f := newFleet(t, 1).settle(kv{"a": "1", "b": "1"})
	f.fill("vm0")
	f.refuse = func(resource string, change driver.Change) error {
		// This cloud counts the slots before it asks its policy.
		if resource != "vm0" || len(f.of(resource)) == f.rules.MaxTags {
			return nil
		}
		return setting(errPolicy, "a", "a2", "b2")(resource, change)
	}
	f.pass(kv{"a2": "1", "b2": "1"})
	equal(t, "tags", f.visible("vm0"), kv{"b": "1"})
}

func TestNoRoomIsMadeWhereNoNewKeyFollows(t *testing.T) {
	t.Run("others were refused the key meanwhile", func(t *testing.T) {
		for _, batch := range []int{1, 1000} {
			f := newFleet(t, 20).settle(kv{"old": "1"})
			for resource := range f.tags {
				f.fill(resource)
			}
			f.batch, f.refuse = batch, func(resource string, change driver.Change) error {
				return setting(map[bool]error{true: errPolicy}[f.of(resource)["old"] == ""], "new")(resource, change)
			}
			_, writes := f.pass(renamed)
			equal(t, "removals", slices.DeleteFunc(writes, func(write string) bool { return !strings.HasSuffix(write, "-old") }),
				[]string{"disk0 -old", "disk1 -old", "vm0 -old", "vm1 -old"})
		}
	})
	t.Run("the resource is over its limit", func(t *testing.T) {
		f := fullFleet(t)
		f.add("vm0", kv{"filler-over": ""})
		f.sync(renamed, driver.TagLimitExceeded, "disk0 +new, disk0 -old")
	})
}

func TestAResumedSwapIsStillAllOrNothing(t *testing.T) {
	f := newFleet(t, 1).settle(kv{"a": "1", "b": "1"})
	f.fill("vm0")
	next := kv{"a2": "1", "b2": "1"}
	broken := true
	f.refuse = func(resource string, change driver.Change) error {
		switch {
		case resource != "vm0" || len(f.of(resource)) == f.rules.MaxTags:
			return nil
		case broken:
			return errThrottled
		}
		return setting(&driver.Error{Reason: driver.PolicyDenied, Message: "no", TagRefusal: true}, "b2")(resource, change)
	}
	f.pass(next)
	broken = false
	f.checks(next, 4)
	if have := f.visible("vm0"); have["b"] == "" && have["b2"] == "" {
		t.Errorf("neither b nor b2: %v", have)
	}
}

func TestAPauseInTheMiddleOfASwapPutsTheOldKeyBack(t *testing.T) {
	f := fullFleet(t)
	f.refuse = func(resource string, _ driver.Change) error {
		if resource == "vm0" && len(f.of(resource)) < f.rules.MaxTags {
			return errThrottled
		}
		return nil
	}
	f.pass(renamed)
	f.refuse, f.paused = nil, true
	if resp := f.checks(renamed, 4); len(f.visible("vm0")) == 0 {
		t.Errorf("neither key: %s %s", resp.Reason, resp.Message)
	}
}

func TestAKeyIsPutBackInItsSpelling(t *testing.T) {
	f := newFleet(t, 1)
	f.rules = azuretags.Rules
	f.settle(kv{"CostCenter": "1"}).fill("vm0")
	f.refuse = func(resource string, change driver.Change) error {
		if len(f.of(resource)) == f.rules.MaxTags {
			return nil
		}
		return setting(errPolicy, "new")(resource, change)
	}
	f.checks(renamed, 2)
	equal(t, "tags", f.visible("vm0"), kv{"CostCenter": "1"})
}

func TestTheTagThatJustMadeRoomGoesBackBeforeAnOlderOne(t *testing.T) {
	f := newFleet(t, 1)
	f.under("defaults: {vm: {a: x}}")
	f.fill("vm0")
	f.refuse = func(resource string, change driver.Change) error {
		// This cloud counts the slots before it asks its policy.
		if resource != "vm0" || len(f.of(resource)) == f.rules.MaxTags {
			return nil
		}
		return setting(errPolicy, "c")(resource, change)
	}
	f.under("{enforced: {vm: {b: x}}, defaults: {vm: {c: x}}}")
	equal(t, "tags under the enforced key", f.visible("vm0"), kv{"b": "x"})
	f.under("defaults: {vm: {c: x}}")
	equal(t, "tags after the refusal", f.visible("vm0"), kv{"b": "x"})
}
