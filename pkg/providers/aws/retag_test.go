package aws_test

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/awssim"
)

var team = map[string]string{"team": "blue"}

// fleet adopts n machines that ask for the tags.
func (a *account) fleet(n int, requested map[string]string) []*v1alpha1.Machine {
	machines := make([]*v1alpha1.Machine, n)
	for i := range machines {
		machines[i] = ask(a.adopt(fmt.Sprint("m", i)), requested)
	}
	return machines
}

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

func (a *account) resources(m *v1alpha1.Machine) driver.Resources {
	resources, err := a.provider.Resources(m, a.class, a.secret)
	a.must(err)
	return resources
}

// changesFor returns the change that sets team on each resource in the account.
func (a *account) changesFor() (changes []driver.Change) {
	for _, r := range a.world.All() {
		changes = append(changes, driver.Change{Resource: driver.Resource{Kind: driver.Kind(r.Kind.String()), Name: r.ID}, Set: team})
	}
	return changes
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

func TestOtherOwnersPartsAreLeftAlone(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.setSpec(threeNICs)
	m := a.launch(machine("m"))
	a.cloud.AttachVolume("m")
	a.world.EditTags(a.cloud.AttachVolume("m"), func(tags map[string]string) { clear(tags) })
	for _, id := range []string{a.cloud.AttachVolume("m"), a.cloud.AttachInterface("m")} {
		a.world.EditTags(id, func(tags map[string]string) { tags["Name"] = "m" })
	}
	a.wantReason(a.update(ask(m, team)), driver.Synced, "2 disks and 3 NICs", "3 attached volumes")
	equal(t, "own", valuesOf(a.world.Resources("m"), "team"), "blue blue blue blue blue blue")
	equal(t, "foreign", valuesOf(a.world.Resources(""), "team"), "- - - -")
}

func TestRootVolumeAndPrimaryNICAreOwnWhateverTheirTags(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.setSpec(`"blockDevices": [` + rootDisk + `]`)
	m := a.adopt("m")
	for _, r := range a.world.Resources("m")[1:] {
		a.world.EditTags(r.ID, func(tags map[string]string) {
			delete(tags, "Name")
			tags["node.k8s.amazonaws.com/instance_id"] = "set by the CNI plugin"
		})
	}
	a.wantReason(a.update(ask(m, team)), driver.Synced)
	equal(t, "team", valuesOf(a.world.Resources("m"), "team"), "blue blue blue")
}

func TestVolumesThatComeAndGoChangeNothing(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	m := ask(a.adopt("m"), team)
	a.wantReason(a.update(m), driver.Synced)
	record := m.Annotations[tags.RecordAnnotation]

	var volumes []string
	for range 20 {
		volumes = append(volumes, a.cloud.AttachVolume("m"))
	}
	// They are swapped between the read of the instance and that of its volumes.
	a.answer("DescribeVolumes", func(url.Values) *http.Response {
		for i := range 1000 {
			a.cloud.DetachVolume(volumes[i%len(volumes)])
			volumes[i%len(volumes)] = a.cloud.AttachVolume("m")
		}
		a.cloud.DetachVolume(volumes[0])
		return nil
	})
	for range 2 {
		a.wantReason(a.update(m), driver.Synced, "19 attached volumes")
	}
	equal(t, "record", m.Annotations[tags.RecordAnnotation], record)
	equal(t, "writes", a.world.Counts().Of(sim.TagWrite), 1)
}

func TestOwnPartThatLagsIsWaitedFor(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	machines := a.fleet(3, team)
	for i, m := range machines {
		id := a.world.Resources(m.Name)[i+1].ID
		a.world.Do(func(s *sim.State) { s.Get(id).Hidden = true })
	}
	for _, resp := range a.updateAll(machines) {
		a.wantReason(resp, driver.Pending, "to become visible")
	}
	equal(t, "resources without the tag", len(a.lackingTeam()), 3)
	a.world.HideNewVMs(false)
	equal(t, "reasons", reasons(a.updateAll(machines)), map[driver.Reason]int{driver.Synced: 3})
	equal(t, "resources without the tag", a.lackingTeam(), nil)
}

func TestPendingVMWaitsForItsVolumes(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	m := a.adopt("m")
	a.reply("DescribeInstances", "<reservationSet><item><instancesSet><item><instanceId>"+a.vmID("m")+"</instanceId>"+
		"<instanceState><name>pending</name></instanceState><rootDeviceName>/dev/sda1</rootDeviceName></item></instancesSet></item></reservationSet>")
	a.reply("DescribeVolumes", "<volumeSet/>")
	a.wantReason(a.update(m), driver.Pending, "the disk at /dev/sda1")
}

func TestNodeLabels(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	onDemand := a.launch(machine("on-demand"))
	a.setSpec(`"spotPrice": ""`)
	responses := a.updateAll([]*v1alpha1.Machine{onDemand, a.launch(machine("spot"))})
	for i, capacity := range []string{driver.OnDemand, driver.Spot} {
		equal(t, "labels", responses[i].NodeLabels, map[string]string{driver.CapacityTypeLabel: capacity, driver.ZoneIDLabel: awssim.ZoneID})
	}
}

func TestFleetSharesItsCalls(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	machines := a.fleet(300, team)
	equal(t, "reasons", reasons(a.updateAll(machines)), map[driver.Reason]int{driver.Synced: 300})
	equal(t, "resources without the tag", a.lackingTeam(), nil)
	// Two batches do; a slow test machine may need more.
	a.wantAtMost(sim.Read, 15)
	a.wantAtMost(sim.TagWrite, 10)

	a.world.ResetCounts()
	equal(t, "reasons", reasons(a.updateAll(machines)), map[driver.Reason]int{driver.Synced: 300})
	a.wantAtMost(sim.Read, 15)
	a.wantAtMost(sim.TagWrite, 0)
}

func TestReadsFollowPagesAndWritesStayApart(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.cloud.SetPageSize(2)
	machines := a.fleet(5, nil)
	for i, m := range machines {
		ask(m, map[string]string{"pool": fmt.Sprint(i % 2)})
	}
	equal(t, "reasons", reasons(a.updateAll(machines)), map[driver.Reason]int{driver.Synced: 5})
	for i, m := range machines {
		equal(t, m.Name, valuesOf(a.world.Resources(m.Name), "pool"), fmt.Sprint(i%2, i%2, i%2, i%2))
	}
}

func TestWriteSplitsAtAThousandResources(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	m := a.fleet(251, nil)[0]
	equal(t, "errors", a.resources(m).Write(t.Context(), a.changesFor()), make([]error, 1004))
	equal(t, "resources without the tag", a.lackingTeam(), nil)
	equal(t, "writes", a.world.Counts().Of(sim.TagWrite), 2)
}

func TestRemovalWithoutKeysIsNeverSent(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	m := a.adopt("m")
	vm := driver.Resource{Kind: driver.VM, Name: a.vmID("m")}
	if errs := a.resources(m).Write(t.Context(), []driver.Change{{Resource: vm}, {Resource: vm, Remove: []string{""}}}); slices.Contains(errs, nil) {
		t.Errorf("got %v, want two errors", errs)
	}
	equal(t, "requests", a.sent(""), nil)
}

func TestGoneVMsFailOnlyThemselves(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	machines := a.fleet(20, team)
	a.cloud.RemoveVM("m0")
	a.must(a.delete(machines[1]))
	machines[2].Spec.ProviderID = "aws:///eu-west-1/*"
	// This one goes between the read and the write.
	a.answer("CreateTags", func(form url.Values) *http.Response {
		if vm := a.world.Resources("m3"); len(vm) > 0 && strings.Contains(form.Encode(), vm[0].ID) {
			a.cloud.RemoveVM("m3")
		}
		return nil
	})
	responses := a.updateAll(machines)
	equal(t, "gone", reasons(responses[:4]), map[driver.Reason]int{driver.VMNotFound: 4})
	equal(t, "others", reasons(responses[4:]), map[driver.Reason]int{driver.Synced: 16})
	equal(t, "resources without the tag", len(a.lackingTeam()), len(a.world.Resources("m2")))
	a.wantAtMost(sim.TagWrite, 8)
}

func TestOneRefusedResourceFailsOnlyItself(t *testing.T) {
	t.Parallel()
	for name, row := range map[string]struct {
		spoil func(a *account, id string)
		want  driver.Reason
	}{
		"denied": {func(a *account, id string) { a.cloud.DenyTagging(id) }, driver.PermissionDenied},
		"full": {func(a *account, id string) {
			a.world.EditTags(id, func(tags map[string]string) {
				for len(tags) < 50 {
					tags[fmt.Sprint(len(tags))] = ""
				}
			})
		}, driver.TagLimitExceeded},
		"missing, and not named": {func(a *account, id string) {
			a.answer("CreateTags", func(form url.Values) *http.Response {
				if strings.Contains(form.Encode(), id) {
					return refusal(http.StatusBadRequest, "InvalidInstanceID.NotFound", "An instance does not exist")
				}
				return nil
			})
		}, driver.VMNotFound},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAccount(t)
			m := a.fleet(250, nil)[0]
			bad, changes := a.vmID("m7"), a.changesFor()
			row.spoil(a, bad)
			for i, err := range a.resources(m).Write(t.Context(), changes) {
				if id, fault := changes[i].Resource.Name, driver.AsFault(err); id != bad && err != nil || id == bad && (fault == nil || fault.Reason != row.want) {
					t.Errorf("%s: got %v; only %s should fail, with %s", id, err, bad, row.want)
				}
			}
			equal(t, "resources without the tag", a.lackingTeam(), []string{bad})
			a.wantAtMost(sim.TagWrite, 25)
		})
	}
}

func TestRefusalOfOneKindSparesTheOthers(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	m := a.fleet(250, nil)[0]
	var nics []string
	for _, r := range a.world.All()[750:] {
		nics = append(nics, r.ID)
	}
	a.cloud.DenyTagging(nics...)
	texts := map[string]int{}
	for _, err := range a.resources(m).Write(t.Context(), a.changesFor()) {
		texts[fmt.Sprint(err)]++
	}
	equal(t, "distinct results", len(texts), 2)
	equal(t, "resources without the tag", a.lackingTeam(), nics)
	a.wantAtMost(sim.TagWrite, 8)
}

func TestManyRefusedResourcesCostBoundedCalls(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	m := a.fleet(250, nil)[0]
	a.refuse("CreateTags", http.StatusBadRequest, "TagLimitExceeded")
	deferred := 0
	for _, err := range a.resources(m).Write(t.Context(), a.changesFor()) {
		if driver.AsDeferred(err) != nil {
			deferred++
		} else if driver.AsFault(err) == nil {
			t.Fatalf("got %v, want a fault or a deferral", err)
		}
	}
	equal(t, "writes", len(a.sent("CreateTags")), 60)
	if deferred == 0 || deferred == 1000 {
		t.Errorf("%d of 1000 were deferred, want some settled and the rest deferred", deferred)
	}
}

func TestRefusedKeyFailsOnlyItself(t *testing.T) {
	t.Parallel()
	for refusal, want := range map[sim.Refusal]driver.Reason{sim.Policy: driver.PolicyDenied, sim.Invalid: driver.InvalidTag} {
		a := newAccount(t)
		a.world.Refuse("bad", refusal)
		for _, resp := range a.updateAll(a.fleet(100, map[string]string{"bad": "1", "team": "blue"})) {
			a.wantReason(resp, want, "'bad'")
		}
		equal(t, "resources without the good tag", a.lackingTeam(), nil)
		// One batch takes 21.
		a.wantAtMost(sim.TagWrite, 65)
	}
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

func TestMissingPermissionIsNamedInStableWords(t *testing.T) {
	t.Parallel()
	for _, action := range []string{"DescribeInstances", "DescribeVolumes", "DescribeNetworkInterfaces", "CreateTags", "DeleteTags"} {
		t.Run(action, func(t *testing.T) {
			t.Parallel()
			a := newAccount(t)
			machines := a.fleet(50, team)
			for _, m := range machines {
				m.Annotations[tags.RecordAnnotation] = `{"vm":["old","team"]}`
			}
			a.fail(action, sim.Denied, -1)
			first := a.updateAll(machines)
			// One batch takes 11.
			a.wantAtMost(sim.TagWrite, 35)
			for _, resp := range first {
				a.wantReason(resp, driver.PermissionDenied, "ec2:"+action+" failed", "UnauthorizedOperation")
				equal(t, "transient", resp.Transient, false)
			}
			equal(t, "message", a.update(machines[0]).Message, first[0].Message)
		})
	}
}

func TestTagCallsLeaveRetriesToTheController(t *testing.T) {
	t.Parallel()
	for _, action := range []string{"DescribeVolumes", "CreateTags"} {
		for fault, want := range map[sim.Fault]driver.Reason{sim.Throttle: driver.Pending, sim.ServerError: driver.CloudError, sim.LostReply: driver.CloudError} {
			t.Run(fmt.Sprint(action, fault), func(t *testing.T) {
				t.Parallel()
				a := newAccount(t)
				m := ask(a.adopt("m"), team)
				a.fail(action, fault, 1)
				resp := a.update(m)
				a.wantReason(resp, want)
				equal(t, "transient", resp.Transient, true)
				equal(t, "has a time to retry", resp.RetryAfter > 0, fault == sim.Throttle)
				equal(t, "names an address", strings.Contains(resp.Message, "127.0.0.1"), false)
				equal(t, "calls", len(a.sent(action)), 1)
				a.wantReason(a.update(m), driver.Synced)
			})
		}
	}
}

func TestRetryAfterHoldsTaggingButNoLifecycleCall(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	m := a.adopt("m")
	a.answer("DescribeInstances", func(url.Values) *http.Response {
		reply := refusal(http.StatusServiceUnavailable, "RequestLimitExceeded", "Request limit exceeded.")
		reply.Header.Set("Retry-After", "600")
		return reply
	})
	equal(t, "waits as told", a.update(m).RetryAfter >= 10*time.Minute, true)
	a.wantReason(a.update(m), driver.Pending, "the rate limit on DescribeInstances")
	equal(t, "reads", len(a.sent("DescribeInstances")), 1)

	a.answer("DescribeInstances", nil)
	a.must(a.delete(a.launch(machine("new"))))
}
