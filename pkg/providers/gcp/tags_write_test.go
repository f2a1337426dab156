package gcp_test

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/gcpsim"
)

// onEveryKind runs a test on the VM, the boot disk and the network tags of a new node-a.
func onEveryKind(t *testing.T, test func(*fixture, *observed)) {
	each(t, kinds, func(f *fixture, kind driver.Kind) {
		f.adopt("node-a", nil)
		test(f, f.read(kind))
	})
}

func TestRenameIsOneWriteWithoutAGet(t *testing.T) {
	onEveryKind(t, func(f *fixture, o *observed) {
		o.plant("old")
		o.plant("theirs")
		o = f.read(o.Kind)
		after, err := o.write(labels{"new": ""}, labels{"old": ""})
		f.must(err)
		equal(f, "tags", o.has("old", "new", "theirs"), []string{"new", "theirs"})
		equal(f, "atomic", o.Atomic, true)
		equal(f, "returned tags", after, nil)
		want := map[string]int{o.writeAction(): 1, "zoneOperations.wait": 1}
		if o.Kind == driver.Disk {
			delete(want, "zoneOperations.wait")
		}
		equal(f, "calls", f.calls(), want)
	})
}

func TestRemovalLeavesAnotherValue(t *testing.T) {
	f := parallel(t)
	f.adopt("node-a", nil)
	f.world.EditTags("instances/node-a", func(have labels) { have["cost"], have["unit"] = "theirs", "ours" })
	_, err := f.read(driver.Instance).write(nil, labels{"cost": "ours", "unit": "ours"})
	f.must(err)
	equal(f, "cost and unit", []string{f.values("cost")[0], f.values("unit")[0]}, []string{"theirs", "-"})
}

func TestLastLabelCanBeRemoved(t *testing.T) {
	f := parallel(t)
	f.patchSpec(`{"disks":[{"boot":true,"labels":{"a":"1"}}]}`)
	f.adopt("node-a", nil)
	_, err := f.read(driver.Disk).write(nil, labels{"a": "1"})
	f.must(err)
	equal(f, "labels", f.values("a"), []string{"-", "-"})
}

func TestConflictReturnsTheFreshTags(t *testing.T) {
	onEveryKind(t, func(f *fixture, o *observed) {
		for key, inOperation := range map[string]bool{"in-the-reply": false, "in-the-operation": true} {
			f.cloud.ConflictsInOperations(inOperation)
			o = f.read(o.Kind)
			o.plant(key + "-theirs")
			fresh, err := o.write(labels{key: ""}, nil)
			f.ends(err, stale)
			equal(f, "after the conflict", o.has(key), nil)
			o.TagSet = *fresh
			f.must(o.add(key))
			equal(f, "after the second write", o.has(key, key+"-theirs"), []string{key, key + "-theirs"})
			equal(f, "gets", f.calls()[o.getAction()], 1)
		}
	})
}

func TestWriteWithoutAVersionGetsFirst(t *testing.T) {
	onEveryKind(t, func(f *fixture, o *observed) {
		o.Version = ""
		f.must(o.add("first"))
		calls := f.calls()
		equal(f, "gets and writes", []int{calls[o.getAction()], calls[o.writeAction()]}, []int{1, 1})

		fresh, err := o.write(labels{"second": ""}, nil)
		f.ends(err, stale)
		equal(f, "calls when the tags are not as believed", f.calls(), map[string]int{o.getAction(): 1})
		equal(f, "fresh tags", *fresh, f.read(o.Kind).TagSet)
	})
}

func TestChangeThatSeemsInPlaceIsCheckedWithAGet(t *testing.T) {
	onEveryKind(t, func(f *fixture, o *observed) {
		o.plant("theirs")
		fresh, err := o.write(nil, labels{"ours": ""})
		f.must(err)
		equal(f, "calls", f.calls(), map[string]int{o.getAction(): 1})
		equal(f, "returned tags", *fresh, f.read(o.Kind).TagSet)

		o.plant("ours")
		fresh, err = o.write(nil, labels{"ours": ""})
		f.ends(err, stale)
		equal(f, "returned tags", *fresh, f.read(o.Kind).TagSet)
	})
}

func TestNetworkTagsKeepTheirOrder(t *testing.T) {
	f := parallel(t)
	f.adopt("node-a", nil)
	// In sorted order the first would win, and the VM would become another cluster's.
	existing := append([]string{"kubernetes-io-cluster-zeta"}, classTags("bastion")...)
	f.setNetworkTags(slices.Insert(slices.Clone(existing), 1, "old")...)
	_, err := f.read(driver.NetworkTags).write(labels{"allow-web": "", "allow-db": ""}, labels{"old": ""})
	f.must(err)
	equal(f, "network tags", f.networkTags(), append(existing, "allow-db", "allow-web"))
}

func TestResourceThatWentSinceTheList(t *testing.T) {
	onEveryKind(t, func(f *fixture, o *observed) {
		f.cloud.RemoveVM("node-a")
		want := driver.VMNotFound
		if o.Kind == driver.Disk {
			want = driver.Pending
		}
		f.ends(o.add("env"), want, "node-a")
		o.Version = ""
		f.ends(o.add("env"), want, "node-a")
	})
}

func TestVMThatChangedHandsSinceTheListKeepsItsNetworkTags(t *testing.T) {
	f := parallel(t)
	f.adopt("node-a", nil)
	o := f.read(driver.NetworkTags)
	f.cloud.RemoveVM("node-a")
	f.cloud.AddUpstreamVM("node-a", f.cloud.Spec("other", nil))
	f.ends(o.add("allow-web"), driver.Pending, "another cluster's tags")
	equal(f, "network tags", f.networkTags(), []string{"other", otherClusterTag, roleTag})
}

func TestUnknownKindIsNeverWritten(t *testing.T) {
	f := parallel(t)
	f.adopt("node-a", nil)
	o := f.read(driver.Instance)
	o.Kind = driver.NIC
	f.ends(o.add("env"), driver.CloudError, "NIC node-a")
	o.Version = ""
	f.ends(o.add("env"), driver.CloudError, "NIC node-a")
	equal(f, "calls", f.calls(), map[string]int{})
}

func TestRefusedWrites(t *testing.T) {
	onEveryKind(t, func(f *fixture, o *observed) {
		f.world.Refuse("odd", sim.Invalid)
		f.world.Refuse("banned", sim.Policy)
		for key, reason := range map[string]driver.Reason{"odd": driver.InvalidTag, "banned": driver.PolicyDenied} {
			err := o.add(key)
			f.ends(err, reason, key)
			equal(f, "a tag may be the cause", driver.AsError(err).TagRefusal, true)
		}
		f.world.Deny(o.id(), true)
		f.ends(o.add("env"), driver.PermissionDenied, "compute."+o.writeAction()+" was denied")
		equal(f, "calls", f.calls(), map[string]int{o.writeAction(): 3})
	})
}

func TestWriteThatIsPutOffIsNoRefusal(t *testing.T) {
	type putOff struct {
		failure gcpsim.Failure
		reason  driver.Reason
		writes  int
	}
	each(t, map[string]putOff{
		"403 throttle":           {gcpsim.Failure{Status: 403, Reason: "rateLimitExceeded"}, succeeded, 2},
		"429":                    {gcpsim.Failure{Status: 429}, succeeded, 2},
		"expired token":          {gcpsim.Failure{Status: 401, Reason: "authError"}, succeeded, 2},
		"throttled operation":    {failedOperation(403, "RATE_LIMIT_EXCEEDED"), driver.Pending, 1},
		"too many operations":    {failedOperation(403, "CONCURRENT_OPERATIONS_QUOTA_EXCEEDED"), driver.Pending, 1},
		"busy VM":                {gcpsim.Failure{Status: 400, Reason: "resourceNotReady"}, driver.Pending, 1},
		"the VM's own limit":     {gcpsim.Failure{Status: 403, Reason: "resourceOperationRateExceeded"}, driver.Pending, 1},
		"that limit, a bit late": {failedOperation(403, "RESOURCE_OPERATION_RATE_EXCEEDED"), driver.Pending, 1},
	}, func(f *fixture, c putOff) {
		f.adopt("node-a", nil)
		o := f.read(driver.Instance)
		f.cloud.FailNext("instances.setLabels", c.failure)
		f.ends(o.add("env"), c.reason)
		equal(f, "written", o.has("env") != nil, c.reason == succeeded)
		equal(f, "writes", f.calls()["instances.setLabels"], c.writes)
	})
}

func TestWaitOutlastsTransientErrors(t *testing.T) {
	each(t, map[string]sim.Fault{"503": sim.ServerError, "throttle": sim.Throttle, "lost reply": sim.LostReply}, func(f *fixture, fault sim.Fault) {
		f.adopt("node-a", nil)
		o := f.read(driver.Instance)
		f.inject("zoneOperations.wait", fault)
		f.must(o.add("env"))
		equal(f, "tags", o.has("env"), []string{"env"})
		equal(f, "calls", f.calls(), map[string]int{"instances.setLabels": 1, "zoneOperations.wait": 2})
	})
}

// whileHeld holds writes, runs do at the first wait, and lets the writes land at the second.
func (f *fixture) whileHeld(do func()) {
	f.world.HoldWrites(true)
	var waits atomic.Int32
	f.world.Intercept(sim.Hook{Before: func(call sim.Call) sim.Fault {
		if call.Kind == sim.Poll {
			if waits.Add(1) == 1 {
				do()
			} else {
				f.world.Land()
			}
		}
		return sim.None
	}})
}

func TestSentWriteIsAwaitedThoughItsContextEnds(t *testing.T) {
	onEveryKind(t, func(f *fixture, o *observed) {
		ctx, cancel := context.WithCancel(f.Context())
		f.whileHeld(cancel)
		_, err := o.account.Write(ctx, o.change(labels{"sent": ""}, nil))
		f.must(err)
		o = f.read(o.Kind)
		_, err = o.account.Write(ctx, o.change(labels{"unsent": ""}, nil))
		f.ends(err, driver.Pending)
		equal(f, "tags", o.has("sent", "unsent"), []string{"sent"})
	})
}

func TestWriterThatOvertakesARunningWriteKeepsItsTag(t *testing.T) {
	onEveryKind(t, func(f *fixture, o *observed) {
		f.whileHeld(func() { o.plant("theirs") })
		f.ends(o.add("ours"), stale)
		equal(f, "tags", o.has("ours", "theirs"), []string{"theirs"})
	})
}

func TestUnknownOutcomeIsAPlainErrorAndWordedAlike(t *testing.T) {
	type trouble struct {
		action string
		fault  sim.Fault
		words  string
	}
	each(t, map[string]trouble{
		"503 on the write":  {"instances.setLabels", sim.ServerError, "backendError"},
		"lost reply":        {"instances.setLabels", sim.LostReply, "no usable reply"},
		"late write":        {"instances.setLabels", sim.LateWrite, "no usable reply"},
		"503 on every wait": {"zoneOperations.wait", sim.ServerError, "outcome is unknown"},
		"denied wait":       {"zoneOperations.wait", sim.Denied, "compute.zoneOperations.get was denied"},
	}, func(f *fixture, c trouble) {
		f.adopt("node-a", nil)
		f.always(c.fault, c.action)
		first := f.read(driver.Instance).add("first")
		f.ends(first, unknown, c.words)
		equal(f, "writes", f.calls()["instances.setLabels"], 1)
		equal(f, "second error", f.read(driver.Instance).add("second").Error(), first.Error())
		equal(f, "holds an address", strings.Contains(first.Error(), "127.0.0.1"), false)
	})
}

func TestLostOperationIsNotALostVM(t *testing.T) {
	f := parallel(t)
	f.adopt("node-a", nil)
	f.cloud.FailNext("zoneOperations.wait", gcpsim.Failure{Status: 404, Reason: "notFound"})
	f.ends(f.read(driver.Instance).add("env"), unknown, "outcome is unknown")
}
