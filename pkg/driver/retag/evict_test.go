package retag_test

import (
	"strings"
	"testing"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

var two = kv{"a": "1", "b": "1"}

// crowded returns a machine whose VM is full, and a policy that enforces one more tag on it.
func crowded(t *testing.T) *fleet {
	f := newFleet(t, 1).settle(two)
	f.fill("vm0")
	f.policy = policyfile.Read("enforced: {instance: {z: e}}")
	return f
}

func TestAnEnforcedTagEvictsOneOfOurs(t *testing.T) {
	for name, prepare := range map[string]func(*fleet){
		"running": func(*fleet) {},
		"paused":  func(f *fleet) { f.paused = true },
		"a made-up refusal": func(f *fleet) {
			f.once(f.t.Context(), two)
			f.members[0].Ledger = strings.TrimSuffix(f.members[0].Ledger, "}") + `,"refusedSwaps":{"VM vm0":{"reason":"PolicyDenied","message":"no"}}}`
		},
		"an unreadable ledger": func(f *fleet) { f.members[0].Ledger = "{" },
	} {
		t.Run(name, func(t *testing.T) {
			f := crowded(t)
			prepare(f)
			responses, writes := f.pass(two)
			equal(t, "writes", writes, []string{"vm0 ?+z", "vm0 +z", "vm0 -b", "vm0 +z"})
			equal(t, "tags", f.visible("vm0"), kv{"a": "1", "z": "e"})
			if responses[0].Reason == driver.Synced {
				t.Error("the evicted tag is not reported")
			}
			f.wait(time.Hour)
			f.sync(two, responses[0].Reason, "")
		})
	}
}

func TestAnAtomicEvictionTakesOneWrite(t *testing.T) {
	f := crowded(t)
	f.atomic = true
	f.sync(two, driver.TagLimitExceeded, "vm0 +z-b")
}

func TestOtherWritersTagsAreNeverEvicted(t *testing.T) {
	f := newFleet(t, 1)
	f.fill("vm0")
	f.policy = policyfile.Read("enforced: {instance: {z: e}}")
	f.sync(nil, driver.TagLimitExceeded, "")
}

func TestNothingIsEvictedForATagThatTheCloudRefuses(t *testing.T) {
	f := crowded(t)
	f.refuse = setting(errPolicy, "z")
	f.sync(two, driver.PolicyDenied, "vm0 ?+z, vm0 +z")
}

func TestAnEvictedTagComesBackIfItMadeRoomInVain(t *testing.T) {
	for _, paused := range []bool{false, true} {
		f := crowded(t)
		f.paused = paused
		f.refuse = func(resource string, change driver.Change) error {
			if len(f.of(resource)) == f.rules.MaxTags {
				return nil
			}
			return setting(errPolicy, "z")(resource, change)
		}
		f.sync(two, driver.PolicyDenied, "vm0 ?+z, vm0 +z, vm0 -b, vm0 +z, vm0 +b")
		f.wait(time.Hour)
		f.sync(two, driver.PolicyDenied, "")
	}
}

func TestARefusedEnforcedTagKeepsNoOtherOffAFullResource(t *testing.T) {
	for refused, taken := range (kv{"y": "z", "z": "y"}) {
		for _, atomic := range []bool{false, true} {
			f := crowded(t)
			f.atomic, f.policy = atomic, policyfile.Read("enforced: {instance: {y: e, z: e}}")
			f.refuse = func(resource string, change driver.Change) error {
				if len(f.of(resource)) == f.rules.MaxTags && !atomic {
					return nil
				}
				return setting(errPolicy, refused)(resource, change)
			}
			f.pass(two)
			if got := f.visible("vm0"); got[taken] != "e" || len(got) != 2 {
				t.Errorf("with %s refused and atomic writes %t, the VM has %v", refused, atomic, got)
			}
		}
	}
}

func TestADeniedEvictionIsReportedAndTriesNoOtherTag(t *testing.T) {
	f := crowded(t)
	f.refuse = func(_ string, change driver.Change) error {
		if len(change.Remove) > 0 {
			return errDenied
		}
		return nil
	}
	f.sync(two, driver.PermissionDenied, "vm0 ?+z, vm0 +z, vm0 -b")
}

func TestADroppedPolicyKeyWaitsOnlyForThePolicysOwnNewKeys(t *testing.T) {
	f := newFleet(t, 1)
	f.policy = policyfile.Read("enforced: {instance: {old: e}}")
	f.settle(nil)
	f.refuse = setting(errPolicy, "new", "pools")
	f.policy = policyfile.Read("enforced: {instance: {new: e}}")
	f.sync(nil, driver.PolicyDenied, "vm0 +new")
	f.policy = policyfile.Read("{}")
	f.pass(kv{"pools": "1"})
	equal(t, "tags", f.of("vm0"), nil)
}
