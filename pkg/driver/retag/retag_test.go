package retag_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/retag"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure/azuretags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp/gcptags"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

func TestAValueIsInTheLedgerBeforeTheCloudIsTouched(t *testing.T) {
	f := newFleet(t, 1).settle(kv{"a": "1"})
	f.observed = func(*driver.Observation) { t.Error("the cloud was read") }
	resp := f.once(t.Context(), kv{"a": "2"})[0]
	if resp.Reason != driver.LedgerNeeded || resp.LedgerCanWait || !strings.Contains(resp.Ledger, `[{"value":"1","dropped":true},{"value":"2"}]`) {
		t.Errorf("got %+v", resp)
	}
	f.job.LedgerOnly = true
	f.sync(kv{"a": "2"}, driver.Pending, "")
	f.job.LedgerOnly, f.members[0].ProviderID, f.paused = false, "", true
	equal(t, "a paused launch", f.once(t.Context(), kv{"a": "3"})[0].Reason, driver.LedgerNeeded)
	f.sync(kv{"a": "3"}, driver.Pending, "")
}

func TestAConvergedMachineIsQuiet(t *testing.T) {
	for _, wanted := range []kv{nil, {"a": "1"}} {
		resp := newFleet(t, 1).settle(wanted).sync(wanted, driver.Synced, "")
		equal(t, "record", resp.Ledger, "")
	}
}

func TestARenameAddsFirstOrInTheSameWrite(t *testing.T) {
	for atomic, writes := range map[bool]string{false: "disk0 +new, disk0 -old, vm0 +new, vm0 -old", true: "disk0 +new-old, vm0 +new-old"} {
		f := newFleet(t, 1).settle(kv{"old": "1"})
		f.atomic = atomic
		resp := f.sync(kv{"new": "1"}, driver.Synced, writes)
		equal(t, "changes", worded(resp.Changes), []string{
			"VM vm0 new: >1 (edit)", "VM vm0 old: 1> (edit)", "disk disk0 new: >1 (edit)", "disk disk0 old: 1> (edit)"})
		equal(t, "can wait", resp.LedgerCanWait, true)
	}
}

func TestAFailedAdditionHoldsBackRemovalsOnItsResourceAlone(t *testing.T) {
	for err, reason := range map[error]driver.Reason{errBroken: driver.CloudError, errThrottled: driver.Pending, errDenied: driver.PermissionDenied} {
		f := newFleet(t, 1).settle(kv{"old": "1"})
		f.refuse = on("disk", err)
		equal(t, "differs", f.sync(kv{"new": "1"}, reason, "disk0 +new, vm0 +new, vm0 -old").Differs, true)
		f.refuse = nil
		resp := f.sync(kv{"new": "1"}, driver.Synced, "disk0 +new, disk0 -old")
		equal(t, "changes", worded(resp.Changes), []string{"disk disk0 new: >1 (edit)", "disk disk0 old: 1> (edit)"})
	}
}

func TestDoubtRemovesNothing(t *testing.T) {
	t.Run("a refused entry", func(t *testing.T) {
		newFleet(t, 1).settle(kv{"old": "1"}).sync(kv{"Name": "1", "b": "1"}, driver.InvalidTag, "disk0 +b, vm0 +b")
	})
	t.Run("an unreadable ledger", func(t *testing.T) {
		f := newFleet(t, 1).settle(kv{"old": "1"})
		f.members[0].Ledger = "{"
		equal(t, "record", f.sync(kv{"b": "1"}, driver.InvalidTag, "disk0 +b, vm0 +b").Ledger, "")
	})
	t.Run("a class that no launch would take", func(t *testing.T) {
		f := newFleet(t, 1).settle(kv{"old": "1"})
		f.class.Refusal = "providerSpec.ami is missing"
		f.sync(kv{"old": "1"}, driver.Synced, "")
		if resp := f.sync(nil, driver.CloudError, ""); !strings.Contains(resp.Message, f.class.Refusal) || resp.Transient {
			t.Errorf("got %+v", resp)
		}
		f.class.Refusal = ""
		f.sync(nil, driver.Synced, "disk0 -old, vm0 -old")
	})
}

func TestAnotherWritersValueStaysAndIsReleasedOnce(t *testing.T) {
	f := newFleet(t, 1).settle(kv{"cost": "ours"})
	f.add("vm0", kv{"cost": "9999"})
	equal(t, "released", worded(f.sync(nil, driver.Synced, "disk0 -cost").Released), []string{"VM vm0 cost: 9999>9999 (edit)"})
	equal(t, "again", f.sync(nil, driver.Synced, "").Released, nil)
	equal(t, "tags", f.of("vm0"), kv{"cost": "9999"})
}

func TestAnOverwrittenValueIsReportedWhateverBecomesOfTheReply(t *testing.T) {
	for _, then := range []kv{{"a": "1"}, {"a": "2"}, nil} {
		f := newFleet(t, 1)
		f.add("vm0", kv{"a": "theirs"})
		f.written = func(string) error { return errBroken }
		equal(t, "unanswered", f.sync(kv{"a": "1"}, driver.CloudError, "disk0 +a, vm0 +a").Changes, nil)
		f.written = nil
		f.restart()
		responses, _ := f.pass(then)
		if changes := strings.Join(worded(responses[0].Changes), "; "); strings.Count(changes, "overwrite") != 1 || !strings.Contains(changes, "VM vm0 a: theirs>1 (overwrite)") {
			t.Errorf("then %v: %s", then, changes)
		}
	}
}

func TestAnEditThatSpansARestartIsAnEdit(t *testing.T) {
	f := newFleet(t, 1).settle(kv{"a": "1"})
	f.once(t.Context(), kv{"a": "2"})
	f.restart()
	equal(t, "changes", worded(f.sync(kv{"a": "2"}, driver.Synced, "disk0 +a, vm0 +a").Changes), []string{"VM vm0 a: 1>2 (edit)", "disk disk0 a: 1>2 (edit)"})
}

func TestDriftIsDriftHoweverManyTriesItTakes(t *testing.T) {
	f := newFleet(t, 1).settle(kv{"a": "1"})
	for _, reason := range []driver.Reason{driver.Synced, driver.Synced, driver.Contended} {
		f.add("vm0", kv{"a": "theirs"})
		f.refuse = on("vm", errThrottled)
		f.sync(kv{"a": "1"}, driver.Pending, "vm0 +a")
		f.refuse = nil
		equal(t, "changes", worded(f.sync(kv{"a": "1"}, reason, "vm0 +a").Changes), []string{"VM vm0 a: theirs>1 (drift)"})
	}
	f.add("vm0", kv{"a": "theirs"})
	f.sync(kv{"a": "1"}, driver.Contended, "")
	f.sync(kv{"a": "1", "b": "1"}, driver.Contended, "disk0 +b, vm0 +b")
	f.sync(kv{"a": "1"}, driver.Contended, "disk0 -b, vm0 -b")
}

func TestTheCallersContendedKeysAreComparedButNotWritten(t *testing.T) {
	f := newFleet(t, 1)
	f.job.Contended = []string{"a"}
	f.sync(kv{"a": "1", "b": "1"}, driver.Contended, "disk0 +b, vm0 +b")
}

func TestAReplyThatShowsAnotherValueIsNeverSynced(t *testing.T) {
	f := newFleet(t, 1)
	f.add("vm0", kv{"stage": "theirs"})
	f.echoes, f.written = true, func(resource string) error {
		f.add(resource, kv{"stage": "live"})
		return nil
	}
	responses, _ := f.pass(kv{"stage": "trial"})
	first := responses[0]
	equal(t, "changes", worded(first.Changes), []string{"VM vm0 stage: theirs>live (overwrite)"})
	for range 9 {
		f.wait(10 * time.Minute)
		responses, writes := f.pass(kv{"stage": "trial"})
		if resp := responses[0]; resp.Reason != driver.PolicyDenied || resp.Message != first.Message || len(writes) != 2 || len(resp.Changes) > 0 {
			t.Fatalf("got %+v after %q", resp, writes)
		}
	}
}

func TestRepliesThatKeepShowingAWriteUndoneEndInNoLoop(t *testing.T) {
	f := newFleet(t, 1).settle(kv{"old": "1"})
	f.echoes, f.written = true, func(resource string) error {
		f.put(resource, kv{"old": "1"})
		return nil
	}
	responses, _ := f.pass(kv{"new": "1"})
	if resp := responses[0]; resp.Reason != driver.PolicyDenied || resp.Transient || len(resp.Changes) > 0 {
		t.Errorf("an addition gives %+v", resp)
	}
	for range 2 {
		f.pass(nil)
	}
	equal(t, "released", len(f.sync(nil, driver.Synced, "").Released), 2)
}

func TestAConflictIsDiffedAgain(t *testing.T) {
	f := newFleet(t, 1).settle(kv{"a": "1", "b": "1"})
	f.atomic = true
	f.refuse = func(resource string, change driver.Change) error {
		if resource == "vm0" && change.Resources[0].Tags["a"] == "1" {
			f.add("vm0", kv{"a": "theirs", "scan": "ok"})
			return driver.ErrStale
		}
		return nil
	}
	resp := f.sync(nil, driver.Synced, "disk0 -a-b, vm0 -a-b, vm0 -b")
	equal(t, "tags", f.of("vm0"), kv{"a": "theirs", "scan": "ok"})
	equal(t, "released", len(resp.Released), 1)

	f.refuse = on("vm", driver.ErrStale)
	f.sync(kv{"c": "1"}, driver.CloudError, "disk0 +c, vm0 +c, vm0 +c, vm0 +c, vm0 +c")
}

func TestAStaleReadDoesNotHideARevert(t *testing.T) {
	f := newFleet(t, 1).settle(kv{"a": "blue"})
	f.pass(kv{"a": "wrong"})
	f.observed = func(o *driver.Observation) { o.Resources[0].Tags = kv{"a": "blue"} }
	f.sync(kv{"a": "blue"}, driver.Synced, "disk0 +a, vm0 +a")
	equal(t, "tags", f.of("vm0"), kv{"a": "blue"})
	f.sync(kv{"a": "blue"}, driver.Synced, "")
}

func TestAnEarlierDenialDoesNotLetAStaleReadHideARemoval(t *testing.T) {
	f := newFleet(t, 1).settle(kv{"a": "blue"})
	f.refuse = setting(errUnauthorized, "b")
	f.pass(kv{"a": "blue", "b": "1"})
	f.refuse = nil
	f.pass(nil)
	f.observed = func(o *driver.Observation) { o.Resources[0].Tags = kv{"a": "blue"} }
	f.pass(kv{"a": "blue"})
	equal(t, "tags", f.of("vm0"), kv{"a": "blue"})
}

func TestATagThatNeverLandedIsNoFaultOnceDropped(t *testing.T) {
	f := newFleet(t, 20)
	f.batch, f.refuse = 1000, on("", errUnauthorized)
	f.pass(kv{"a": "1"})
	responses, writes := f.pass(nil)
	// One write is for the resources that were denied themselves, and one for those that were never tried.
	if reasons(responses)[driver.Synced] != 20 || len(writes) > 2 {
		t.Errorf("%v after %q", reasons(responses), writes)
	}
}

func TestPauseAndDryRunCompareAndWriteNothing(t *testing.T) {
	for _, paused := range []bool{true, false} {
		f := newFleet(t, 1).settle(kv{"a": "1", "b": "1"})
		f.paused, f.job.DryRun = paused, !paused
		f.sync(kv{"a": "1", "b": "1"}, driver.Synced, "")
		resp := f.sync(kv{"a": "2"}, driver.Paused, "")
		equal(t, "record", resp.Ledger, "")
		equal(t, "changes", worded(resp.Changes)[:2], []string{"VM vm0 a: 1>2 (edit)", "VM vm0 b: 1> (edit)"})
	}
}

func TestWhatTheOperatorForbidsGoesDespiteAPause(t *testing.T) {
	f := newFleet(t, 1)
	f.rules, f.atomic, f.paused = gcptags.Rules, true, true
	f.members[0].Ledger = `{"version":2,"revision":1,"network":{"ssh":{"values":[{"value":""}]},"lb":{"values":[{"value":"","by":"class"}]}}}`
	f.add("net", kv{"ssh": "", "lb": "", "theirs": ""})
	f.observed = func(o *driver.Observation) {
		o.Resources = append(o.Resources, driver.Resource{Kind: driver.NetworkTags, Name: "net", TagSet: driver.TagSet{Tags: f.of("net")}, Atomic: true})
	}
	f.sync(nil, driver.Paused, "net -ssh")
}

func TestCancellingStopsUnsentWrites(t *testing.T) {
	f := newFleet(t, 1).settle(kv{"a": "1"})
	f.once(t.Context(), nil)
	ctx, cancel := context.WithCancel(t.Context())
	f.observed = func(*driver.Observation) { cancel() }
	equal(t, "reason", f.once(ctx, nil)[0].Reason, driver.Pending)
	equal(t, "tags", f.of("vm0"), kv{"a": "1"})
}

func TestALargeFleetIsWrittenPartByPartInFullRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, answer := newFleet(t, 3000), make(chan struct{})
		f.batch, f.refuse = 1000, func(string, driver.Change) error { <-answer; return nil }
		go func() {
			defer close(answer)
			time.Sleep(time.Minute)
			f.mu.Lock()
			defer f.mu.Unlock()
			equal(t, "requests under way at once", len(f.writes), 4)
		}()
		responses, writes := f.pass(kv{"a": "1"})
		equal(t, "reasons", reasons(responses), map[driver.Reason]int{driver.Synced: 3000})
		equal(t, "requests", len(writes), 6)
	})
}

func TestAMachineWithAWriteUnderWayIsNotReadAgain(t *testing.T) {
	f := newFleet(t, 1)
	second := newFleet(t, 2)
	second.reconciler = f.reconciler
	f.refuse = func(resource string, _ driver.Change) error {
		if resource == "vm0" {
			responses := second.once(t.Context(), nil)
			equal(t, "reasons", []driver.Reason{responses[0].Reason, responses[1].Reason}, []driver.Reason{driver.Pending, driver.Synced})
		}
		return nil
	}
	f.sync(kv{"a": "1"}, driver.Synced, "disk0 +a, vm0 +a")
	equal(t, "afterwards", second.once(t.Context(), nil)[0].Reason, driver.Synced)
}

func TestAPanicFailsThePassAndFreesItsMachines(t *testing.T) {
	f := newFleet(t, 3)
	f.once(t.Context(), kv{"a": "1"})
	f.refuse = func(string, driver.Change) error { panic("bug") }
	plan := tags.NewPlan(f.rules, tags.Read(kv{tags.VMDomainPrefix + "a": "1"}, nil), tags.Class{}, tags.Operator{})
	job := retag.Job{Pools: []*retag.Pool{{Class: &v1alpha1.MachineClass{Provider: f.rules.Provider}, Plan: func(string) *tags.Plan { return plan }, Account: f, Members: f.members}}}
	if err := f.reconciler.Run(t.Context(), job, func(driver.Result) {}); !errors.Is(err, driver.ErrPanic) {
		t.Errorf("got %v", err)
	}
	f.refuse = nil
	f.settle(kv{"a": "1"})
}

func TestAnUnknownKindIsNeverTakenForWritten(t *testing.T) {
	f := newFleet(t, 1)
	f.observed = func(o *driver.Observation) { o.Resources[1].Kind = "bucket" }
	f.sync(kv{"a": "1"}, driver.CloudError, "")
}

func TestAnUnreadResourceHoldsBackNothingAndIsNotForgotten(t *testing.T) {
	f := newFleet(t, 1).settle(kv{"a": "1"})
	f.observed = func(o *driver.Observation) { o.Resources, o.Unread = o.Resources[:1], errDenied }
	f.sync(nil, driver.PermissionDenied, "vm0 -a")
	f.wait(time.Hour)
	f.sync(nil, driver.PermissionDenied, "")
	f.observed = nil
	f.sync(nil, driver.Synced, "disk0 -a")
}

func TestReadFailures(t *testing.T) {
	for err, want := range map[error]*driver.UpdateMachineResponse{
		errBroken:    {Reason: driver.CloudError, Message: "connection reset; this is being retried", Transient: true},
		errThrottled: {Reason: driver.Pending, Message: "waiting for the rate limit on CreateTags", Transient: true, RetryAfter: 7 * time.Second},
		errDenied:    {Reason: driver.PermissionDenied, Message: "tags/write was denied; check the credentials and grant them this right"},
		driver.Refusal(driver.VMNotFound, "i-1 is\n  un\u202eknown."): {
			Reason: driver.VMNotFound, Message: `i-1 is un\u202eknown; if the VM is gone, delete the Machine`},
	} {
		f := newFleet(t, 1)
		f.observed = func(o *driver.Observation) { *o = driver.Observation{Err: fmt.Errorf("%w", err)} }
		if want.Reason != driver.Pending {
			want.SyncedTags = `{"vm":{}}`
		}
		equal(t, "response", f.once(t.Context(), nil)[0], want)
	}
}

func TestTheSummaryNamesResourcesRenamesAndForeignVolumes(t *testing.T) {
	f := newFleet(t, 1)
	f.rules = azuretags.Rules
	f.add("vm0", kv{"C": "2"})
	f.observed = func(o *driver.Observation) {
		o.Resources = append(o.Resources, driver.Resource{Kind: driver.Disk, Name: "data"}, driver.Resource{Kind: driver.NIC, Name: "nic"})
		o.ForeignVolumes, o.NodeLabels = 3, kv{driver.CapacityTypeLabel: driver.Spot}
	}
	responses, _ := f.pass(kv{"a/b": "1", "c": "2"})
	equal(t, "message", responses[0].Message, `2 tags on the VM, 2 disks and 1 NIC; renamed "a/b=1" to "a_b=1"; `+
		`"c" stays spelt "C", as Azure ignores the case of keys; 3 attached volumes not ours and left alone`)
	equal(t, "Node labels", responses[0].NodeLabels, kv{driver.CapacityTypeLabel: driver.Spot})
}

func TestTheGravestTroubleNamesTheReasonAndAllAreListed(t *testing.T) {
	f := newFleet(t, 1)
	f.refuse = func(resource string, _ driver.Change) error {
		return map[string]error{"vm0": errThrottled, "disk0": errDenied}[resource]
	}
	resp := f.sync(kv{"a": "1", "Name": "x"}, driver.PermissionDenied, "disk0 +a, vm0 +a")
	equal(t, "message", strings.Split(resp.Message, ". "), []string{
		`key "a" on disk disk0: tags/write was denied; check the credentials and grant them this right`,
		`annotation "vm.tag.provider.gardener.cloud/Name": the key is reserved on AWS, where it identifies or steers the resource; choose another`,
	})
	equal(t, "retry after", resp.RetryAfter, 7*time.Second)

	f.observed = func(o *driver.Observation) { o.Err = errThrottled }
	f.sync(kv{"a": "1", "Name": "x"}, driver.Pending, "")
}

func TestMessagesAreBounded(t *testing.T) {
	f, wanted := newFleet(t, 1), kv{}
	for i := range 100 {
		wanted[fmt.Sprint("aws:", i)] = ""
	}
	f.observed = func(o *driver.Observation) { o.Err = driver.Refusal(driver.CloudError, strings.Repeat("long ", 10000)) }
	if message := f.once(t.Context(), wanted)[0].Message; len(message) > 1200 || !strings.Contains(message, "and 92 more") {
		t.Errorf("%d bytes: %s", len(message), message)
	}
}

func TestACredentialReachesNeitherAMessageNorTheLedger(t *testing.T) {
	secret := map[string][]byte{"clientSecret": []byte("hush-0123456789-0123456789"), "serviceAccountJSON": []byte("{\n  \"key\": \"hush\"\n}")}
	for _, text := range []string{strings.Repeat("x", 480) + string(secret["clientSecret"]), "bad " + string(secret["serviceAccountJSON"])} {
		for _, err := range []error{errors.New(text), driver.Refusal(driver.PolicyDenied, text)} {
			f := newFleet(t, 1).settle(kv{"old": "1"})
			f.fill("vm0")
			f.job.Secret, f.refuse = secret, setting(err, "new")
			if responses, _ := f.pass(kv{"new": "1"}); responses[0].Reason == driver.Synced || strings.Contains(responses[0].Message+responses[0].Ledger, "hush") {
				t.Errorf("got %+v", responses[0])
			}
		}
	}
}

func TestOnlyAReadCanShowThatAVMIsDead(t *testing.T) {
	missing := &driver.Error{Reason: driver.VMNotFound, Message: "unknown", Culprits: []string{"vm0"}}
	f := newFleet(t, 1)
	f.refuse = on("vm", missing)
	responses, _ := f.pass(kv{"a": "1"})
	equal(t, "after a write", []any{responses[0].Reason, responses[0].Differs}, []any{driver.VMNotFound, false})
	f.observed = func(o *driver.Observation) { o.Err = missing }
	equal(t, "after a read", f.sync(kv{"a": "1"}, driver.VMNotFound, "").Differs, true)
}

func TestTheLargestRenameLandsOrSaysWhyNot(t *testing.T) {
	named := func(prefix string) kv {
		all := kv{}
		for i := range 44 {
			all[fmt.Sprint(prefix, i)] = strings.Repeat("&", 256)
		}
		return all
	}
	// Where old keys must make room first, the ledger would have to hold their values twice.
	for atomic, reason := range map[bool]driver.Reason{true: driver.Synced, false: driver.TagLimitExceeded} {
		f := newFleet(t, 1).settle(named("old"))
		f.atomic = atomic
		equal(t, "reason", f.checks(named("new"), 3).Reason, reason)
	}
}

func TestAPrecautionIsNotRepeatedWhileTheSeenValueWaits(t *testing.T) {
	f := newFleet(t, 1).settle(kv{"a": "pool"})
	f.refuse, f.policy = setting(errPolicy, "a", "new"), policyfile.Read("enforced: {vm: {a: e}}")
	f.pass(nil)
	f.policy = policyfile.Read("{}")
	f.pass(kv{"new": "1"})
	f.sync(kv{"new": "1"}, driver.PolicyDenied, "disk0 +new, vm0 +new")
}
