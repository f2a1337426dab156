package retag_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure/azuretags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp/gcptags"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

var (
	aws, azure, gcp = awstags.Rules, azuretags.Rules, gcptags.Rules

	errPolicy    = &driver.Fault{Reason: driver.PolicyDenied, Message: "TagPolicyViolation: not allowed."}
	errDenied    = &driver.Fault{Reason: driver.PermissionDenied, Message: "ec2:CreateTags was denied"}
	errBroken    = errors.New("connection reset")
	errThrottled = &driver.Deferred{After: 7 * time.Second, On: "the rate limit on CreateTags"}
)

func TestAKeyIsRecordedBeforeTheCloudIsTouched(t *testing.T) {
	m := newMachine(t, aws, nil)
	m.job.Record = ""
	resp := m.pass(kv{"a": "1"})
	equal(t, "response", resp, &driver.UpdateMachineResponse{Reason: driver.RecordNeeded, Record: `{"vm":["a"],"network":[]}`})
	equal(t, "cloud calls", m.reads+len(m.writes), 0)

	m.sync(kv{"a": "1"}, driver.Synced, "vm +a, disk +a")
	resp = m.sync(kv{"a": "1"}, driver.Synced)
	equal(t, "a converged pass", resp, &driver.UpdateMachineResponse{Reason: driver.Synced, Message: "1 tag on the VM and 1 disk"})
}

func TestAMachineWithoutAVMOnlyGetsItsRecord(t *testing.T) {
	for _, paused := range []bool{false, true} {
		m := newMachine(t, aws, nil, "old")
		m.job.ProviderID, m.job.Paused = "", paused
		m.sync(kv{"a": "1"}, driver.Pending)
		m.wantState(nil, "a", "old")
		equal(t, "reads", m.reads, 0)
	}
}

func TestAFirstStartCorrectsAndRemovesNothing(t *testing.T) {
	m := newMachine(t, aws, kv{"Name": "m", "fund": "10", "audit": "on", "pool": "p1"})
	m.class.Tags = kv{"pool": "p1", "Name": "other"}
	m.resource("disk").Tags = kv{"Name": "m", "fund": "20", "audit": "on"}
	resp := m.sync(kv{"fund": "20"}, driver.Synced, "vm +fund, disk +pool")
	m.wantState(kv{"Name": "m", "fund": "20", "audit": "on", "pool": "p1"}, "fund", "pool")
	equal(t, "changes", changes(resp), []string{"VM vm: fund 10>20", "disk disk: pool none>p1"})
}

func TestARenameAddsFirstAndThenReleasesTheOldKey(t *testing.T) {
	m := newMachine(t, aws, kv{"old": "1", "theirs": "2"}, "old")
	resp := m.sync(kv{"new": "1"}, driver.Synced, "vm +new, disk +new", "vm -old, disk -old")
	m.wantState(kv{"new": "1", "theirs": "2"}, "new")
	equal(t, "changes", changes(resp), []string{"VM vm: new none>1", "disk disk: new none>1", "VM vm: old 1>none", "disk disk: old 1>none"})
}

func TestAFailedAdditionRemovesNothingAnywhere(t *testing.T) {
	for reason, err := range map[driver.Reason]error{driver.PolicyDenied: errPolicy, driver.PermissionDenied: errDenied, driver.CloudError: errBroken, driver.Pending: errThrottled} {
		t.Run(string(reason), func(t *testing.T) {
			m := newMachine(t, aws, kv{"old": "1"}, "old")
			m.refuse = whenever("disk", "new", err)
			resp := m.sync(kv{"new": "1"}, reason, "vm +new, disk +new")
			equal(t, "transient", resp.Transient, driver.AsFault(err) == nil)
			equal(t, "record", m.job.Record, recordOf("new", "old"))

			m.refuse = nil
			m.sync(kv{"new": "1"}, driver.Synced, "disk +new", "vm -old, disk -old")
		})
	}
}

func TestOurOwnRefusalRemovesNothing(t *testing.T) {
	m := newMachine(t, aws, kv{"old": "1"}, "old")
	m.sync(kv{"aws:new": "1", "b": "2"}, driver.InvalidTag, "vm +b, disk +b")
	m.wantState(kv{"old": "1", "b": "2"}, "b", "old")
}

func TestAnUnreadableRecordIsKeptAndRemovesNothing(t *testing.T) {
	m := newMachine(t, aws, kv{"old": "1"})
	m.job.Record = `{"vm":["old"]`
	resp := m.sync(kv{"b": "2"}, driver.InvalidTag, "vm +b, disk +b")
	equal(t, "new record", resp.Record, "")
	if !strings.Contains(resp.Message, tags.RecordAnnotation) {
		t.Errorf("the annotation is not named in %q", resp.Message)
	}
}

func TestOneBadKeyFailsOnlyItself(t *testing.T) {
	m := newMachine(t, aws, nil)
	m.refuse = whenever("", "b", errPolicy)
	pool := kv{"a": "1", "b": "2", "c": "3"}
	first := m.sync(pool, driver.PolicyDenied, "vm +a +b +c, disk +a +b +c", "vm +a, disk +a", "vm +b, disk +b", "vm +c, disk +c")
	m.wantState(kv{"a": "1", "c": "3"}, "a", "b", "c")
	equal(t, "message", first.Message, `key "b" on VM vm, key "b" on disk disk: TagPolicyViolation: not allowed; change the tag or the policy`)
	equal(t, "the next message", m.sync(pool, driver.PolicyDenied, "vm +b, disk +b").Message, first.Message)
}

func TestAFaultThatIsNotAboutKeysIsNotRepeatedPerKey(t *testing.T) {
	m := newMachine(t, aws, nil)
	m.refuse = whenever("", "a", errDenied)
	m.sync(kv{"a": "1", "b": "2"}, driver.PermissionDenied, "vm +a +b, disk +a +b")
}

func TestAKeyLeavesTheRecordOnlyWhenItIsGoneEverywhere(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(*machine)
		reason  driver.Reason
		kept    []string
	}{
		"one removal is refused": {func(m *machine) { m.refuse = whenever("disk", "b", errPolicy) }, driver.PolicyDenied, []string{"b"}},
		"a reply is lost":        {func(m *machine) { m.lose = whenever("disk", "b", errBroken) }, driver.CloudError, []string{"a", "b"}},
		"a removal is deferred":  {func(m *machine) { m.refuse = whenever("vm", "a", errThrottled) }, driver.Pending, []string{"a", "b"}},
		"a disk is not visible":  {func(m *machine) { m.inventory.Missing = "disk data" }, driver.Pending, []string{"a", "b"}},
		"the read fails":         {func(m *machine) { m.readErr = errBroken }, driver.CloudError, []string{"a", "b"}},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t, azure, kv{"a": "1", "B": "2"}, "a", "b")
			m.resource("disk").Tags = kv{"a": "1", "b": "2"}
			c.arrange(m)
			equal(t, "reason", m.pass(nil).Reason, c.reason)
			equal(t, "record", m.job.Record, recordOf(c.kept...))

			m.refuse, m.lose, m.readErr, m.inventory.Missing = nil, nil, nil, ""
			equal(t, "reason afterwards", m.pass(nil).Reason, driver.Synced)
			m.wantState(nil)
		})
	}
}

func TestAnIdentityKeyInTheRecordIsNeverRemoved(t *testing.T) {
	m := newMachine(t, aws, kv{"Name": "m"}, "Name")
	m.sync(nil, driver.Synced)
	m.wantState(kv{"Name": "m"})
}

func TestCountLimits(t *testing.T) {
	t.Run("the rest is reported", func(t *testing.T) {
		m := newMachine(t, aws, nil)
		m.resource("disk").Tags = crowded(1, kv{"z": "1"})
		resp := m.sync(kv{"a": "1", "b": "1"}, driver.TagLimitExceeded, "vm +a +b, disk +a")
		equal(t, "message", resp.Message, `key "b" on disk disk: no slot is free, other writers' tags included; remove a tag`)
	})
	t.Run("only a full resource removes first", func(t *testing.T) {
		m := newMachine(t, aws, kv{"old": "1"}, "old")
		m.resource("disk").Tags = crowded(0, kv{"old": "1"})
		m.sync(kv{"new": "1"}, driver.Synced, "disk -old", "vm +new, disk +new", "vm -old")
		equal(t, "record", m.job.Record, recordOf("new"))
	})
	t.Run("without room only corrections are sent", func(t *testing.T) {
		m := newMachine(t, aws, crowded(0, kv{"old": "1", "b": "1"}), "old")
		m.refuse = whenever("", "old", errDenied)
		m.sync(kv{"new": "1", "b": "2"}, driver.PermissionDenied, "vm -old, disk -old", "vm +b, disk +b")
		equal(t, "record", m.job.Record, recordOf("b", "new", "old"))
	})
	t.Run("room that a refused key did not take is given back", func(t *testing.T) {
		have := crowded(0, kv{"old": "1"})
		m := newMachine(t, aws, have, "old")
		m.refuse = whenever("", "new", errPolicy)
		resp := m.sync(kv{"new": "1"}, driver.PolicyDenied, "vm -old, disk -old", "vm +new, disk +new", "vm +old, disk +old")
		m.wantState(have, "new", "old")
		equal(t, "changes", changes(resp), nil)
	})
	t.Run("even if the refusal comes a pass later", func(t *testing.T) {
		have := crowded(0, kv{"old": "1"})
		m := newMachine(t, aws, have, "old")
		m.refuse, m.lose = whenever("", "new", errThrottled), whenever("disk", "old", errBroken)
		m.sync(kv{"new": "1"}, driver.CloudError, "vm -old, disk -old", "vm +new")
		m.refuse, m.lose = whenever("", "new", errPolicy), nil
		resp := m.sync(kv{"new": "1"}, driver.PolicyDenied, "vm +new, disk +new", "vm +old, disk +old")
		m.wantState(have, "new", "old")
		equal(t, "changes", changes(resp), []string{"VM vm: old none>1", "disk disk: old none>1"})
	})
	t.Run("and no more than that", func(t *testing.T) {
		m := newMachine(t, aws, crowded(0, kv{"x": "1", "y": "2"}), "x", "y")
		m.refuse = whenever("", "b", errPolicy)
		equal(t, "first reason", m.pass(kv{"a": "1", "b": "2"}).Reason, driver.RecordNeeded)
		resp := m.pass(kv{"a": "1", "b": "2"})
		m.wantState(crowded(0, kv{"a": "1", "x": "1"}), "a", "b", "x", "y")
		equal(t, "changes", changes(resp), []string{"VM vm: y 2>none", "disk disk: y 2>none", "VM vm: a none>1", "disk disk: a none>1"})
	})
}

func TestStaleReads(t *testing.T) {
	frozen := func(t *testing.T, have kv, record ...string) *machine {
		m := newMachine(t, aws, have, record...)
		m.stale = slices.Clone(m.inventory.Resources)
		return m
	}
	t.Run("a key that the read does not show is still deleted", func(t *testing.T) {
		m := frozen(t, nil)
		m.sync(kv{"a": "1"}, driver.Synced, "vm +a, disk +a")
		m.sync(nil, driver.Synced, "vm -a, disk -a")
		m.wantState(nil)
	})
	t.Run("a reverted value is written, once", func(t *testing.T) {
		m := frozen(t, kv{"a": "1"}, "a")
		m.sync(kv{"a": "2"}, driver.Synced, "vm +a, disk +a")
		m.sync(kv{"a": "1"}, driver.Synced, "vm +a, disk +a")
		m.sync(kv{"a": "1"}, driver.Synced)
		m.wantState(kv{"a": "1"}, "a")
	})
	t.Run("a reverted removal is written", func(t *testing.T) {
		m := frozen(t, kv{"a": "1"}, "a")
		m.sync(nil, driver.Synced, "vm -a, disk -a")
		m.sync(kv{"a": "1"}, driver.Synced, "vm +a, disk +a")
	})
	t.Run("a write whose reply was lost counts, a refused one does not", func(t *testing.T) {
		m := frozen(t, kv{"a": "1"}, "a")
		m.lose, m.refuse = whenever("vm", "a", errBroken), whenever("disk", "a", errThrottled)
		m.sync(kv{"a": "2"}, driver.CloudError, "vm +a, disk +a")
		m.lose, m.refuse = nil, nil
		m.sync(kv{"a": "1"}, driver.Synced, "vm +a")
	})
	t.Run("doubt lasts five minutes from the last write", func(t *testing.T) {
		for wait, writes := range map[time.Duration][]string{4 * time.Minute: {"vm +a, disk +a"}, 6 * time.Minute: nil} {
			synctest.Test(t, func(t *testing.T) {
				m := frozen(t, kv{"a": "1"}, "a")
				for _, value := range []string{"2", "3"} {
					m.sync(kv{"a": value}, driver.Synced, "vm +a, disk +a")
					time.Sleep(wait)
				}
				m.sync(kv{"a": "1"}, driver.Synced, writes...)
			})
		}
	})
	t.Run("a contended key is not written on a doubt", func(t *testing.T) {
		m := frozen(t, kv{"a": "1"}, "a")
		m.sync(kv{"a": "2"}, driver.Synced, "vm +a, disk +a")
		m.job.Contended = []string{"a"}
		m.sync(kv{"a": "1"}, driver.Contended)
	})
}

func TestPauseAndDryRunCompareAndWriteNothing(t *testing.T) {
	for why, job := range map[string]func(*machine){
		"this is a dry run": func(m *machine) { m.job.DryRun = true },
		"tag-sync is paused; remove the annotation provider.gardener.cloud/tag-sync to apply the change": func(m *machine) { m.job.Paused = true },
	} {
		m := newMachine(t, aws, kv{"old": "1"}, "old", "unseen")
		job(m)
		resp := m.sync(kv{"new": "2"}, driver.Paused)
		equal(t, "message", resp.Message, `key "new" differs, key "old" differs: `+why)
		equal(t, "changes", changes(resp), []string{"VM vm: new none>2", "VM vm: old 1>none", "disk disk: new none>2", "disk disk: old 1>none"})
		m.sync(kv{"old": "1"}, driver.Synced)
		m.wantState(kv{"old": "1"}, "old", "unseen")
	}
}

func TestContendedKeysAreComparedButNotWritten(t *testing.T) {
	m := newMachine(t, azure, kv{"OWNER": "them"})
	m.job.Contended = []string{"owner"}
	resp := m.sync(kv{"owner": "us", "b": "1"}, driver.Contended, "vm +b, disk +b")
	equal(t, "message", resp.Message,
		`key "OWNER" on VM vm, key "OWNER" on disk disk: another writer keeps reverting it; stop that writer, or stop asking for the key`)
	m.sync(kv{"owner": "them", "b": "1"}, driver.Synced)
}

func TestNetworkTagsAndOwnLabels(t *testing.T) {
	m := newMachine(t, gcp, nil)
	m.class = tags.Class{Tags: kv{"tier": "a"}, Network: []string{"lb"}}
	m.resource("disk").Own = kv{"tier": "b"}
	m.inventory.Resources = append(m.inventory.Resources, driver.Resource{Kind: driver.NetworkTags, Name: "net", Tags: kv{"lb": "", "theirs": ""}})

	resp := m.sync(kv{tags.NetworkDomainPrefix + "web": "x", tags.NetworkDomainPrefix + "lb": ""}, driver.Synced, "vm +tier, disk +tier, net +web")
	equal(t, "message", resp.Message, "1 tag on the VM and 1 disk; 2 network tags")
	equal(t, "record", m.job.Record, `{"vm":["tier"],"network":["lb","web"]}`)
	equal(t, "the disk", m.resource("disk").Tags, kv{"tier": "b"})

	m.sync(nil, driver.Synced, "net -web")
	equal(t, "network tags", m.resource("net").Tags, kv{"lb": "", "theirs": ""})
}

func TestReadFailures(t *testing.T) {
	for err, want := range map[error]*driver.UpdateMachineResponse{
		errBroken:    {Reason: driver.CloudError, Message: "connection reset; this is being retried", Transient: true},
		errThrottled: {Reason: driver.Pending, Message: "waiting for the rate limit on CreateTags", Transient: true, RetryAfter: 7 * time.Second},
		errDenied:    {Reason: driver.PermissionDenied, Message: "ec2:CreateTags was denied; check the credentials and grant them this right"},
		&driver.Fault{Reason: driver.VMNotFound, Message: "i-1 is\n  unknown."}: {
			Reason: driver.VMNotFound, Message: "i-1 is unknown; if the VM is gone, delete the Machine"},
	} {
		m := newMachine(t, aws, nil)
		m.readErr = fmt.Errorf("%w", err)
		equal(t, "response", m.pass(nil), want)
	}
}

func TestTheSummaryNamesResourcesRenamesAndForeignVolumes(t *testing.T) {
	m := newMachine(t, azure, nil)
	m.inventory.Resources = append(m.inventory.Resources, driver.Resource{Kind: driver.Disk, Name: "data"}, driver.Resource{Kind: driver.NIC, Name: "nic"})
	m.inventory.ForeignVolumes, m.inventory.NodeLabels = 3, kv{driver.CapacityTypeLabel: driver.Spot}
	m.pass(kv{"a/b": "1", "c": "2"})
	resp := m.pass(kv{"a/b": "1", "c": "2"})
	equal(t, "message", resp.Message, `2 tags on the VM, 2 disks and 1 NIC; renamed "a/b=1" to "a_b=1"; 3 attached volumes not ours and left alone`)
	equal(t, "Node labels", resp.NodeLabels, m.inventory.NodeLabels)
}

func TestTheGravestTroubleNamesTheReasonAndAllAreListed(t *testing.T) {
	m := newMachine(t, aws, nil)
	m.refuse = func(c driver.Change) error {
		return map[string]error{"vm": errThrottled, "disk": errDenied}[c.Resource.Name]
	}
	resp := m.sync(kv{"a": "1", "Name": "x"}, driver.PermissionDenied, "vm +a, disk +a")
	equal(t, "message", strings.Split(resp.Message, ". "), []string{
		`key "a" on disk disk: ec2:CreateTags was denied; check the credentials and grant them this right`,
		`annotation "vm.tag.provider.gardener.cloud/Name": the key is reserved on AWS, where it identifies or steers the resource; choose another`,
		"waiting for the rate limit on CreateTags",
	})
	equal(t, "retry after", resp.RetryAfter, 7*time.Second)
}

func TestMessagesAreBounded(t *testing.T) {
	m, pool := newMachine(t, aws, nil), kv{}
	for i := range 100 {
		pool[fmt.Sprint("aws:", i)] = ""
	}
	m.readErr = errors.New(strings.Repeat("long ", 10000))
	if message := m.pass(pool).Message; len(message) > 1200 || !strings.Contains(message, "and 92 more") {
		t.Errorf("%d bytes: %s", len(message), message)
	}
}

func TestACredentialIsRedactedBeforeAMessageIsCutOrRespaced(t *testing.T) {
	secret := map[string][]byte{"clientSecret": []byte("hush-0123456789-0123456789"), "serviceAccountJSON": []byte("{\n  \"key\": \"hush\"\n}")}
	for _, text := range []string{strings.Repeat("x", 480) + string(secret["clientSecret"]), "bad " + string(secret["serviceAccountJSON"])} {
		for _, err := range []error{errors.New(text), &driver.Fault{Reason: driver.PermissionDenied, Message: text}} {
			m := newMachine(t, aws, nil)
			m.job.Secret, m.readErr = secret, err
			if message := m.pass(nil).Message; strings.Contains(message, "hush") {
				t.Errorf("leaked: %s", message)
			}
		}
	}
}
