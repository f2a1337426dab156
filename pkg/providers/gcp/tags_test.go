package gcp_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/gcpsim"
)

func classTags(more ...string) []string {
	return append([]string{"demo", "kubernetes-io-cluster-demo", "kubernetes-io-role-node"}, more...)
}

func (f *fixture) networkTags() []string {
	return f.world.Resources("node-a")[0].NetworkTags
}

func (f *fixture) setNetworkTags(names ...string) {
	f.world.Do(func(s *sim.State) { s.Get("instances/node-a").NetworkTags = names })
}

// settle repeats passes, as the controller would, while a rate limit is in the way.
func (f *fixture) settle(m *v1alpha1.Machine) {
	resp := f.update(m)
	for ; resp.Reason == driver.Pending && resp.RetryAfter > 0; resp = f.update(m) {
		time.Sleep(resp.RetryAfter)
	}
	if resp.Reason != driver.Synced {
		f.Errorf("%s is %s: %s", m.Name, resp.Reason, resp.Message)
	}
}

func TestLabelIsAddedChangedAndRemoved(t *testing.T) {
	f := parallel(t)
	m := f.adopt("node-a", labels{"rel": "V2.4"})
	f.world.EditTags("disks/node-a", func(have labels) { have["audit"] = "on" })
	f.expect(m, driver.Synced, "2 disks", `"rel=V2.4" to "rel=v2_4"`)
	equal(f, "added", f.values("rel"), []string{"v2_4", "v2_4", "v2_4"})
	equal(f, "calls", f.calls(), map[string]int{
		"instances.list": 1, "disks.list": 1, "instances.get": 1, "disks.get": 2, "instances.setLabels": 1, "disks.setLabels": 2, "zoneOperations.wait": 3,
	})
	f.expect(m, driver.Synced)
	equal(f, "calls when idle", f.calls(), map[string]int{"instances.list": 1, "disks.list": 1})

	ask(m, labels{"rel": ""})
	f.expect(m, driver.Synced)
	equal(f, "changed", f.values("rel"), []string{"", "", ""})
	ask(m, nil)
	f.expect(m, driver.Synced)
	equal(f, "removed", f.values("rel"), []string{"-", "-", "-"})
	equal(f, "another writer's label", f.values("audit"), []string{"-", "on", "-"})
	equal(f, "identity", f.values("k8s-cluster-name"), []string{"demo", "demo", "demo"})
	equal(f, "instances read with user data", f.cloud.Traffic().Metadata, 0)
}

func TestOnlyTheMachinesOwnPersistentDisksAreLabelled(t *testing.T) {
	f := parallel(t)
	f.patchSpec(`{"labels":{"role":"vm"},"disks":[{"boot":true,"labels":{"role":"boot"}},{"type":"SCRATCH"},{"autoDelete":false,"labels":{"role":"data"}}]}`)
	m := f.adopt("node-a", labels{"crew": "teal"})
	// The class now has disks at the next two positions, though this VM was made without them.
	f.patchSpec(`{"disks":[{"boot":true,"labels":{"role":"boot"}},{"type":"SCRATCH"},{"labels":{"role":"data"}},{},{}]}`)
	foreign := []string{
		f.cloud.AttachDisk("node-a", "node-a-cache", "node-a-cache"),
		f.cloud.AttachDisk("node-a", "node-ab", "persistent-disk-4"),
		f.cloud.AttachDisk("node-a", "node-a-5", "persistent-disk-5"),
		f.cloud.AttachVolume("node-a"),
	}
	f.expect(m, driver.Synced, "2 disks", "4 attached volumes not ours")
	equal(f, "pool label", f.values("crew"), []string{"teal", "teal", "teal"})
	equal(f, "each disk's own label", f.values("role"), []string{"vm", "boot", "data"})
	for _, r := range f.world.All() {
		equal(f, r.ID+" was written", r.Version > 0, !slices.Contains(foreign, r.ID))
	}
}

func TestConflictIsMergedHoweverItArrives(t *testing.T) {
	each(t, map[string]bool{"as HTTP 412": false, "in the operation": true}, func(f *fixture, inOperation bool) {
		f.cloud.ConflictsInOperations(inOperation)
		m := f.adopt("node-a", labels{"env": "qa", "net:allow-web": ""})
		scan := func(have labels) { have["scan"] = "ok" }
		f.before("instances.setLabels", func() { f.world.EditTags("instances/node-a", scan) })
		f.before("disks.setLabels", func() { f.world.EditTags("disks/node-a", scan) })
		f.before("instances.setTags", func() { f.setNetworkTags(classTags("bastion")...) })
		f.expect(m, driver.Synced)
		equal(f, "ours", f.values("env"), []string{"qa", "qa", "qa"})
		equal(f, "theirs", f.values("scan"), []string{"ok", "ok", "-"})
		equal(f, "network tags", f.networkTags(), classTags("bastion", "allow-web"))
		equal(f, "distinct request IDs", len(slices.Compact(f.wire.requestIDs())), 7)
	})
}

func TestEndlessConflictsAreLeftToTheController(t *testing.T) {
	f := parallel(t)
	m := f.adopt("node-a", labels{"env": "qa"})
	f.world.Intercept(sim.Hook{Before: func(call sim.Call) sim.Fault {
		if call.Action == "instances.setLabels" {
			f.world.EditTags("instances/node-a", func(have labels) { have["count"] += "i" })
		}
		return sim.None
	}})
	equal(f, "transient", f.expect(m, driver.CloudError, "another writer").Transient, true)
	equal(f, "attempts", f.values("count")[0], "iiii")
	equal(f, "labels", f.values("env"), []string{"-", "qa", "qa"})
}

func TestStaleListCausesNoWriteAndLosesNothing(t *testing.T) {
	f := parallel(t)
	m := f.adopt("node-a", labels{"env": "qa"})
	f.expect(m, driver.Synced)
	f.always(sim.StaleRead, "instances.list", "disks.list")
	f.calls()
	f.expect(m, driver.Synced)
	equal(f, "calls", f.calls(), map[string]int{"instances.list": 1, "disks.list": 1, "instances.get": 1, "disks.get": 2})

	f.world.EditTags("instances/node-a", func(have labels) { have["scan"] = "ok" })
	ask(m, nil)
	f.expect(m, driver.Synced)
	equal(f, "ours", f.values("env"), []string{"-", "-", "-"})
	equal(f, "theirs", f.values("scan"), []string{"ok", "-", "-"})
}

func TestLimitReachedSinceTheListIsReported(t *testing.T) {
	f := parallel(t)
	m := f.adopt("node-a", labels{"env": "qa"})
	f.before("instances.get", func() {
		f.world.EditTags("instances/node-a", func(have labels) {
			for len(have) < 64 {
				have[fmt.Sprint("other-", len(have))] = ""
			}
		})
	})
	f.expect(m, driver.TagLimitExceeded, `"env" on VM node-a`)
	equal(f, "labels", f.values("env"), []string{"-", "qa", "qa"})
}

func TestNetworkTagsKeepTheirOrder(t *testing.T) {
	f := parallel(t)
	m := f.adopt("node-a", labels{"net:allow-web": "", "net:allow-db": "ignored", "net:demo": ""})
	// In sorted order the first would win, and the VM would become another cluster's.
	existing := append([]string{"kubernetes-io-cluster-zeta"}, classTags("bastion")...)
	f.setNetworkTags(existing...)
	f.expect(m, driver.Synced, "3 network tags")
	equal(f, "added", f.networkTags(), slices.Concat(existing, []string{"allow-db", "allow-web"}))
	ask(m, nil)
	f.expect(m, driver.Synced)
	equal(f, "removed", f.networkTags(), existing)
	equal(f, "writes", f.world.Counts().Of(sim.TagWrite), 2)
}

func TestNetworkTagIsRefusedByName(t *testing.T) {
	each(t, map[string]string{
		"open-ssh":                      "--allow-network-tags",
		"kubernetes-io-cluster-other":   "reserved",
		"allow-kubernetes-io-role-edge": "reserved",
		"allow-my_app":                  "lower-case letters",
	}, func(f *fixture, why string) {
		_, name, _ := strings.Cut(f.Name(), "/")
		f.expect(f.adopt("node-a", labels{"net:" + name: "", "net:allow-web": ""}), driver.InvalidTag, name, why)
		equal(f, "network tags", f.networkTags(), classTags("allow-web"))
	})
}

func TestKeyThatTheCloudRefusesFailsOnlyItself(t *testing.T) {
	type refusal struct {
		how    sim.Refusal
		reason driver.Reason
	}
	each(t, map[string]refusal{
		"invalid":                            {sim.Invalid, driver.InvalidTag},
		"policy, with the status of a clash": {sim.Policy, driver.PolicyDenied},
	}, func(f *fixture, c refusal) {
		f.world.Refuse("bad", c.how)
		resp := f.expect(f.adopt("node-a", labels{"bad": "x", "good": "y"}), c.reason, `key "bad" on VM node-a`)
		equal(f, "transient", resp.Transient, false)
		equal(f, "labels", f.values("good"), []string{"y", "y", "y"})
	})
}

var tagActions = map[string]string{
	"instances.list": "instances.list", "instances.get": "instances.get", "instances.setLabels": "instances.setLabels", "instances.setTags": "instances.setTags",
	"disks.list": "disks.list", "disks.get": "disks.get", "disks.setLabels": "disks.setLabels", "zoneOperations.get": "zoneOperations.wait",
}

func TestMissingPermissionIsNamed(t *testing.T) {
	each(t, tagActions, func(f *fixture, action string) {
		_, permission, _ := strings.Cut(f.Name(), "/")
		f.cloud.FailNext(action, gcpsim.Failure{Status: 403, Reason: "forbidden", Message: "No."})
		resp := f.expect(f.adopt("node-a", labels{"env": "qa", "net:allow-web": ""}), driver.PermissionDenied, "compute."+permission)
		equal(f, "transient", resp.Transient, false)
	})
}

func TestThrottleIsNeverAPermissionFault(t *testing.T) {
	reply := gcpsim.Failure{Status: 403, Reason: "rateLimitExceeded", Message: "Quota exceeded."}
	type throttle struct {
		action  string
		failure gcpsim.Failure
	}
	each(t, map[string]throttle{
		"list":               {"disks.list", reply},
		"get":                {"instances.get", reply},
		"write":              {"instances.setLabels", reply},
		"429":                {"instances.setLabels", gcpsim.Failure{Status: 429}},
		"operation":          {"instances.setLabels", failedOperation(403, "RATE_LIMIT_EXCEEDED")},
		"operations in all":  {"instances.setLabels", failedOperation(403, "CONCURRENT_OPERATIONS_QUOTA_EXCEEDED")},
		"operations on a VM": {"instances.setLabels", failedOperation(403, "RESOURCE_OPERATION_RATE_EXCEEDED")},
	}, func(f *fixture, c throttle) {
		m := f.adopt("node-a", labels{"env": "qa"})
		f.cloud.FailNext(c.action, c.failure)
		equal(f, "has a retry-after", f.expect(m, driver.Pending, "throttling").RetryAfter > 0, true)
		equal(f, "labels while throttled", f.values("env"), []string{"-", "-", "-"})
		f.settle(m)
		equal(f, "labels", f.values("env"), []string{"qa", "qa", "qa"})
	})
}

func TestThrottledPollStillLearnsTheOutcome(t *testing.T) {
	f := parallel(t)
	f.inject("zoneOperations.wait", sim.Throttle)
	f.expect(f.adopt("node-a", labels{"env": "qa"}), driver.Synced)
	equal(f, "writes and polls", []int{f.world.Counts().Of(sim.TagWrite), f.world.Counts().Of(sim.Poll)}, []int{3, 4})
}

func TestPassingFaultsAreTransientAndWordedAlike(t *testing.T) {
	type fault struct {
		action string
		fault  sim.Fault
	}
	each(t, map[string]fault{
		"503 on a list":  {"instances.list", sim.ServerError},
		"503 on a write": {"instances.setLabels", sim.ServerError},
		"503 on a poll":  {"zoneOperations.wait", sim.ServerError},
		"503 on a login": {"oauth2.token", sim.ServerError},
		"lost reply":     {"instances.setLabels", sim.LostReply},
	}, func(f *fixture, c fault) {
		f.patchSpec(`{"disks":[]}`)
		m := f.adopt("node-a", labels{"env": "qa"})
		stop := f.always(c.fault, c.action)
		first := f.expect(m, driver.CloudError)
		equal(f, "transient", first.Transient, true)
		equal(f, "attempts", f.world.Counts().Calls[callOf(f, c.action)], 1)
		ask(m, labels{"env": "prod"})
		equal(f, "message", f.update(m).Message, first.Message)
		equal(f, "holds an address", strings.Contains(first.Message, "127.0.0.1"), false)
		stop()
		f.expect(m, driver.Synced)
		equal(f, "labels", f.values("env"), []string{"prod"})
	})
}

func callOf(f *fixture, action string) sim.Call {
	for call := range f.world.Counts().Calls {
		if call.Action == action {
			return call
		}
	}
	return sim.Call{}
}

func TestUnacknowledgedRemovalStaysInTheRecord(t *testing.T) {
	f := parallel(t)
	m := f.adopt("node-a", labels{"env": "qa"})
	f.expect(m, driver.Synced)
	ask(m, nil)
	f.cloud.FailNext("disks.setLabels", failedOperation(400, "RESOURCE_NOT_READY"))
	equal(f, "transient", f.expect(m, driver.CloudError, "RESOURCE_NOT_READY").Transient, true)
	f.contains(m.Annotations[tags.RecordAnnotation], "env")
	f.expect(m, driver.Synced)
	equal(f, "labels", f.values("env"), []string{"-", "-", "-"})
	equal(f, "record", m.Annotations[tags.RecordAnnotation], `{"vm":[],"network":[]}`)
}

func TestVMThatGoesOrChangesHandsDuringAnUpdate(t *testing.T) {
	each(t, map[string]func(*fixture){
		"gone before the read":  func(f *fixture) { f.before("instances.get", func() { f.cloud.RemoveVM("node-a") }) },
		"gone before the write": func(f *fixture) { f.before("instances.setLabels", func() { f.cloud.RemoveVM("node-a") }) },
		"another cluster's now": func(f *fixture) {
			f.before("instances.get", func() { f.setNetworkTags(classTags("kubernetes-io-cluster-other")...) })
		},
	}, func(f *fixture, cause func(*fixture)) {
		m := f.adopt("node-a", labels{"env": "qa"})
		cause(f)
		f.expect(m, driver.VMNotFound)
		equal(f, "something was labelled", slices.Contains(f.values("env"), "qa"), false)
	})
}

func TestDiskMissingFromTheList(t *testing.T) {
	f := parallel(t)
	m := f.adopt("node-a", labels{"env": "qa"})
	f.world.Do(func(s *sim.State) { s.Get("disks/node-a-1").Hidden = true })
	f.cloud.FailNext("disks.get", gcpsim.Failure{Status: 404, Reason: "notFound"})
	f.expect(m, driver.Pending, "disk node-a-1 to become visible")
	equal(f, "labels", f.values("env"), []string{"qa", "qa", "-"})
	f.expect(m, driver.Synced)
	equal(f, "labels", f.values("env"), []string{"qa", "qa", "qa"})
}

func TestSpotVMIsRecognisedByItsProvisioningModel(t *testing.T) {
	f := parallel(t)
	m := machine("node-a", nil)
	m.Spec.ProviderID, _ = f.cloud.AddUpstreamVM("node-a", f.patched(f.class.ProviderSpec.Raw, `{"scheduling":{"provisioningModel":"SPOT"}}`))
	equal(f, "node labels", f.expect(m, driver.Synced).NodeLabels, labels{driver.CapacityTypeLabel: driver.Spot})
}
