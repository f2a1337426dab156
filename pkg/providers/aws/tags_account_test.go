package aws_test

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

// lackingTeam returns the IDs of the resources without the key team.
func (a *account) lackingTeam() (ids []string) {
	for _, r := range a.world.All() {
		if _, ok := r.Tags["team"]; !ok {
			ids = append(ids, r.ID)
		}
	}
	return ids
}

func reasons(responses []*driver.UpdateMachineResponse) map[driver.Reason]int {
	counts := map[driver.Reason]int{}
	for _, resp := range responses {
		counts[resp.Reason]++
	}
	return counts
}

func (a *account) wantAtMost(kind sim.CallKind, most int) {
	a.Helper()
	if n := a.world.Counts().Of(kind); n > most {
		a.Errorf("got %d calls of the kind %q, want at most %d", n, kind, most)
	}
}

func TestTagsAreAddedChangedAndRemovedInPlace(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	m := a.adopt("m")
	a.world.EditTags(a.vmID("m"), func(tags map[string]string) { tags["audit"] = "on" })
	const key = "acme:cost center/*"

	a.wantReason(a.update(ask(m, map[string]string{key: "", "keep": "1"})), driver.Synced, "2 disks and 1 NIC")
	equal(t, "added", valuesOf(a.world.Resources("m"), key), "   ")
	a.wantReason(a.update(ask(m, map[string]string{key: "<ü&=+>", "keep": "1"})), driver.Synced)
	equal(t, "changed", valuesOf(a.world.Resources("m"), key), "<ü&=+> <ü&=+> <ü&=+> <ü&=+>")
	a.wantReason(a.update(m), driver.Synced)
	a.wantReason(a.update(ask(m, map[string]string{"keep": "1"})), driver.Synced)
	equal(t, "removed", valuesOf(a.world.Resources("m"), key), "- - - -")

	equal(t, "kept", valuesOf(a.world.Resources("m"), "keep"), "1 1 1 1")
	equal(t, "foreign", valuesOf(a.world.Resources("m"), "audit"), "on - - -")
	equal(t, "writes", a.world.Counts().Of(sim.TagWrite), 3)
	equal(t, "reads", a.world.Counts().Of(sim.Read), 12)
}

func TestOnlyTheResourceThatDiffersIsWritten(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.class.ProviderSpec.Raw = a.cloud.Spec(cluster, team)
	m := a.adopt("m")
	nic := a.world.Resources("m")[3].ID
	a.world.EditTags(nic, func(tags map[string]string) { clear(tags) })
	a.wantReason(a.update(m), driver.Synced)
	equal(t, "requests", a.sent("CreateTags"), []url.Values{{
		"Action": {"CreateTags"}, "Version": {"2016-11-15"}, "ResourceId.1": {nic}, "Tag.1.Key": {"team"}, "Tag.1.Value": {"blue"},
	}})
}

func TestIAMConditionOnOneKeySparesTheOthers(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.answer("CreateTags", func(form url.Values) *http.Response {
		if form.Get("Tag.1.Key") == "bad" {
			return refusal(http.StatusForbidden, "UnauthorizedOperation", "You are not authorized to perform this operation.")
		}
		return nil
	})
	a.wantReason(a.update(ask(a.adopt("m"), map[string]string{"bad": "1", "team": "blue"})), driver.PermissionDenied, "ec2:CreateTags")
	equal(t, "resources without the good tag", a.lackingTeam(), nil)
}

func TestDeniedReadOfPartsHoldsBackNothingOnTheVM(t *testing.T) {
	t.Parallel()
	for action, want := range map[string]string{"DescribeVolumes": "- blue blue -", "DescribeNetworkInterfaces": "- - - blue"} {
		a := newAccount(t)
		m := ask(a.adopt("m"), team)
		a.wantReason(a.update(m), driver.Synced)
		a.cloud.DenyAction(action, true)
		a.wantReason(a.update(ask(m, map[string]string{"crew": "red"})), driver.PermissionDenied, "ec2:"+action)
		equal(t, "added to the VM", a.world.Resources("m")[0].Tags["crew"], "red")
		equal(t, "team", valuesOf(a.world.Resources("m"), "team"), want)

		a.cloud.DenyAction(action, false)
		a.wantReason(a.update(m), driver.Synced)
		equal(t, "team", valuesOf(a.world.Resources("m"), "team"), "- - - -")
	}
}

func TestVolumesThatComeAndGoChangeNothing(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	m := ask(a.adopt("m"), team)
	a.wantReason(a.update(m), driver.Synced)
	record := m.Annotations[tags.LedgerAnnotation]
	for range 5 {
		volumes := []string{a.cloud.AttachVolume("m"), a.cloud.AttachVolume("m")}
		a.wantReason(a.update(m), driver.Synced, "2 attached volumes")
		for _, id := range volumes {
			a.cloud.DetachVolume(id)
		}
	}
	equal(t, "record", m.Annotations[tags.LedgerAnnotation], record)
	equal(t, "writes", a.world.Counts().Of(sim.TagWrite), 1)
}

func TestDroppedTagLeavesAVolumeThatNoLongerLooksLikeTheMachines(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	m := ask(a.adopt("m"), team)
	a.wantReason(a.update(m), driver.Synced)
	for _, id := range a.ids("m")[1:] {
		a.setTag(id, "Name", "edited")
	}
	a.setSpec(`"blockDevices": [` + rootDisk + `]`)
	a.wantReason(a.update(ask(m, map[string]string{})), driver.Synced, "2 disks")
	equal(t, "team", valuesOf(a.world.Resources("m"), "team"), "- - - -")
}

func TestValueThatChangesJustBeforeItsRemovalStays(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	m := ask(a.adopt("m"), team)
	a.wantReason(a.update(m), driver.Synced)
	a.answer("DeleteTags", func(url.Values) *http.Response {
		a.setTag(a.vmID("m"), "team", "theirs")
		return nil
	})
	a.update(ask(m, map[string]string{}))
	a.wantReason(a.update(m), driver.Synced)
	equal(t, "team", valuesOf(a.world.Resources("m"), "team"), "theirs - - -")
}

func TestRefusedRenameOnAFullVMKeepsTheOldKey(t *testing.T) {
	t.Parallel()
	for name, row := range map[string]struct {
		refuse   func(*account)
		reason   driver.Reason
		removals int
	}{
		"only DeleteTags is allowed": {func(a *account) { a.cloud.DenyAction("CreateTags", true) }, driver.PermissionDenied, 0},
		"a policy that DryRun applies": {func(a *account) {
			a.world.Refuse("crew", sim.Policy)
			a.cloud.SetDryRunChecksTags(true)
		}, driver.PolicyDenied, 0},
		"a policy that DryRun skips": {func(a *account) { a.world.Refuse("crew", sim.Policy) }, driver.PolicyDenied, 1},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAccount(t)
			m := ask(a.adopt("m"), team)
			a.wantReason(a.update(m), driver.Synced)
			a.fill(a.vmID("m"))
			row.refuse(a)
			for range 3 {
				a.wantReason(a.update(ask(m, map[string]string{"crew": "blue"})), row.reason)
				equal(t, "team", valuesOf(a.world.Resources("m"), "team"), "blue blue blue blue")
			}
			if removals := len(a.sent("DeleteTags")); removals > row.removals {
				t.Errorf("got %d removals, want at most %d", removals, row.removals)
			}
		})
	}
}

func TestDeniedTagThatIsDroppedAgainLeavesNoFault(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	m := a.adopt("m")
	a.cloud.DenyAction("CreateTags", true)
	a.cloud.DenyAction("DeleteTags", true)
	a.wantReason(a.update(ask(m, team)), driver.PermissionDenied, "ec2:CreateTags")
	a.wantReason(a.update(ask(m, map[string]string{})), driver.Synced)
}

func TestFewAllowedVMsAmongManyDeniedAreTagged(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	machines := a.fleet(200, team)
	var denied []string
	for i, m := range machines {
		if i != 70 && i != 199 {
			denied = append(denied, a.vmID(m.Name))
			a.world.Deny(a.vmID(m.Name), true)
		}
	}
	a.updateAll(machines)
	equal(t, "reasons", reasons(a.updateAll(machines)), map[driver.Reason]int{driver.PermissionDenied: 198, driver.Synced: 2})
	slices.Sort(denied)
	equal(t, "resources without the tag", a.lackingTeam(), denied)
}

func TestVMThatGoesBetweenReadAndWriteFailsOnlyItself(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	machines := a.fleet(20, team)
	a.answer("CreateTags", func(url.Values) *http.Response {
		a.cloud.RemoveVM("m0")
		return nil
	})
	responses := a.updateAll(machines)
	a.wantReason(responses[0], driver.VMNotFound)
	equal(t, "others", reasons(responses[1:]), map[driver.Reason]int{driver.Synced: 19})
	equal(t, "resources without the tag", a.lackingTeam(), nil)
	a.wantAtMost(sim.TagWrite, 4)
}

func TestOneTagOnAThousandMachinesTakesFewCalls(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	machines := a.fleet(1000, team)
	for pass := range slices.Chunk(machines, 400) {
		equal(t, "reasons", reasons(a.updateAll(pass)), map[driver.Reason]int{driver.Synced: len(pass)})
	}
	equal(t, "resources without the tag", a.lackingTeam(), nil)
	a.wantAtMost(sim.Read, 11)
	a.wantAtMost(sim.TagWrite, 11)
}

func TestWriteThatIsTooLargeIsSplit(t *testing.T) {
	t.Parallel()
	for _, asServerError := range []bool{false, true} {
		a := newAccount(t)
		a.cloud.LimitWrites(200, asServerError)
		equal(t, "reasons", reasons(a.updateAll(a.fleet(200, team))), map[driver.Reason]int{driver.Synced: 200})
		equal(t, "resources without the tag", a.lackingTeam(), nil)
		a.wantAtMost(sim.TagWrite, 10)
	}
}

// EC2's API reference has this code for a resource whose tags another request is changing. It names no resource.
func TestResourceThatIsBrieflyBusyFailsNoMachine(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	machines := a.fleet(100, team)
	busy := a.ids("m50")[3]
	var tries atomic.Int32
	a.answer("CreateTags", func(form url.Values) *http.Response {
		if strings.Contains(form.Encode(), busy) && tries.Add(1) <= 2 {
			return refusal(http.StatusBadRequest, "ConcurrentTagAccess", "Concurrent access to tags.")
		}
		return nil
	})
	equal(t, "reasons", reasons(a.updateAll(machines)), map[driver.Reason]int{driver.Synced: 100})
	equal(t, "resources without the tag", a.lackingTeam(), nil)
	equal(t, "writes to the busy resource", tries.Load(), 3)
}
