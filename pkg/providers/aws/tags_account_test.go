package aws_test

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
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

func TestOddCharactersAreWrittenAndRemovedAsTheyAre(t *testing.T) {
	t.Parallel()
	const key, value = "acme:cost center/*", "<ü&=+>"
	a := newAccount(t)
	m := a.adopt("m")
	for range 2 {
		a.wantReason(a.update(ask(m, map[string]string{key: value})), driver.Synced)
	}
	equal(t, "added", valuesOf(a.world.Resources("m"), key), "<ü&=+> <ü&=+> <ü&=+> <ü&=+>")
	a.wantReason(a.update(ask(m, map[string]string{})), driver.Synced)
	equal(t, "removed", valuesOf(a.world.Resources("m"), key), "- - - -")
	equal(t, "writes and reads", []int{a.world.Counts().Of(sim.TagWrite), a.world.Counts().Of(sim.Read)}, []int{2, 9})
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

func TestPolicyThatDryRunSkipsCostsAFullVMOneRemovalAtMost(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	m := ask(a.adopt("m"), team)
	a.wantReason(a.update(m), driver.Synced)
	a.fill(a.vmID("m"))
	a.world.Refuse("crew", sim.Policy)
	for range 3 {
		a.wantReason(a.update(ask(m, map[string]string{"crew": "blue"})), driver.PolicyDenied)
		equal(t, "team", valuesOf(a.world.Resources("m"), "team"), "blue blue blue blue")
	}
	if removals := len(a.sent("DeleteTags")); removals > 1 {
		t.Errorf("got %d removals", removals)
	}
}

func TestVMThatGoesBetweenReadAndWriteCostsFewWrites(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.answer("CreateTags", func(url.Values) *http.Response {
		a.cloud.RemoveVM("m0")
		return nil
	})
	equal(t, "reasons", reasons(a.updateAll(a.fleet(20, team))), map[driver.Reason]int{driver.VMNotFound: 1, driver.Synced: 19})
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
