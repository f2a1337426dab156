package gcp_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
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

func TestLabelIsRespeltAndCostsOneWritePerResource(t *testing.T) {
	f := parallel(t)
	m := f.adopt("node-a", labels{"rel": "V2.4"})
	f.expect(m, driver.Synced, `"rel=V2.4" to "rel=v2_4"`)
	equal(f, "added", f.values("rel"), []string{"v2_4", "v2_4", "v2_4"})
	equal(f, "calls", f.calls(), map[string]int{
		"instances.list": 1, "disks.list": 1, "instances.setLabels": 1, "disks.setLabels": 2, "zoneOperations.wait": 1,
	})
	f.expect(m, driver.Synced)
	equal(f, "calls when idle", f.calls(), map[string]int{"instances.list": 1, "disks.list": 1})
	ask(m, nil)
	f.expect(m, driver.Synced)
	equal(f, "instances read with user data", f.cloud.Traffic().Metadata, 0)
}

func TestEachDiskGetsItsOwnLabelsAndNoVolumeAny(t *testing.T) {
	f := parallel(t)
	const disks = `{"labels":{"use":"vm"},"disks":[{"boot":true},{"labels":{"use":"%s"}},{"labels":{"use":"logs"}},{"type":"SCRATCH"}]}`
	f.patchSpec(fmt.Sprintf(disks, "db"))
	m := f.adopt("node-a", labels{"crew": "teal"})
	volume := f.cloud.AttachVolume("node-a")
	f.expect(m, driver.Synced, "3 disks")
	equal(f, "pool label", f.values("crew"), []string{"teal", "teal", "teal", "teal"})
	equal(f, "class label", f.values("use"), []string{"vm", "vm", "db", "logs"})
	f.patchSpec(fmt.Sprintf(disks, "cache"))
	f.expect(m, driver.Synced)
	equal(f, "edited class label", f.values("use"), []string{"vm", "vm", "cache", "logs"})
	for _, r := range f.world.All() {
		equal(f, r.ID+" was written", r.Version > 0, r.ID != volume)
	}
}

func TestDroppedLabelLeavesADiskThatStoppedLookingLikeOurs(t *testing.T) {
	each(t, map[string]func(*fixture){
		"the class stops listing it": func(f *fixture) { f.patchSpec(`{"disks":[{"boot":true,"image":"i"}]}`) },
		"it has another device name": func(f *fixture) {
			f.cloud.DetachDisk("node-a", "node-a-1")
			f.cloud.ReattachDisk("node-a", "node-a-1", "data")
		},
	}, func(f *fixture, disguise func(*fixture)) {
		m := f.adopt("node-a", labels{"env": "qa"})
		f.expect(m, driver.Synced)
		disguise(f)
		ask(m, nil)
		f.expect(m, driver.Synced)
		equal(f, "labels", f.values("env"), []string{"-", "-", "-"})
	})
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
	equal(f, "labels", f.values("env"), []string{"-", "qa", "qa"})
}

func TestStaleListLosesNothing(t *testing.T) {
	f := parallel(t)
	m := f.adopt("node-a", labels{"env": "qa"})
	f.expect(m, driver.Synced)
	f.always(sim.StaleRead, "instances.list", "disks.list")
	f.expect(m, driver.Synced)

	f.world.EditTags("instances/node-a", func(have labels) { have["scan"] = "ok" })
	ask(m, nil)
	f.expect(m, driver.Synced)
	equal(f, "ours", f.values("env"), []string{"-", "-", "-"})
	equal(f, "theirs", f.values("scan"), []string{"ok", "-", "-"})
}

func TestLimitReachedSinceTheListIsReported(t *testing.T) {
	f := parallel(t)
	m := f.adopt("node-a", labels{"env": "qa"})
	f.before("instances.setLabels", func() {
		f.world.EditTags("instances/node-a", func(have labels) {
			for len(have) < 64 {
				have[fmt.Sprint("other-", len(have))] = ""
			}
		})
	})
	f.expect(m, driver.TagLimitExceeded, `"env" on VM node-a`)
	equal(f, "labels", f.values("env"), []string{"-", "qa", "qa"})
}

func TestNetworkTagsFollowThePoolAndTheClass(t *testing.T) {
	f := parallel(t)
	f.patchSpec(`{"tags":["demo","kubernetes-io-cluster-demo","kubernetes-io-role-node","lb-old"]}`)
	m := f.adopt("node-a", labels{"net:allow-web": ""})
	f.setNetworkTags(append(f.networkTags(), "bastion")...)
	f.expect(m, driver.Synced)
	equal(f, "added", f.networkTags(), classTags("lb-old", "bastion", "allow-web"))
	ask(m, nil)
	f.patchSpec(`{"tags":["demo","kubernetes-io-cluster-demo","kubernetes-io-role-node","lb-new"]}`)
	f.expect(m, driver.Synced)
	equal(f, "edited", f.networkTags(), classTags("bastion", "lb-new"))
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
