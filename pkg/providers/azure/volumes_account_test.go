package azure_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure/azuretags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/azuresim"
)

const (
	volumeMark = "kubernetes.io-created-for-pv-name"
	claimUID   = "0b1f6a52-7c3e-4d19-9a40-5e2f8c6d7b13"
	teamPolicy = "enforced: {volume: {team: blue}}"
)

// volume is a PersistentVolume and the ID of its disk.
type volume struct {
	driver.PersistentVolume
	id string
}

func (f *fixture) addVolume(v sim.Volume) *volume {
	v.Cluster, v.ClaimNamespace, v.ClaimName = cluster, "shop", "data"
	id, source := f.cloud.AddVolume(v)
	return &volume{driver.PersistentVolume{Name: v.Name, Source: &source}, id}
}

func (f *fixture) addVolumes(count int, like sim.Volume) (volumes []*volume) {
	prefix := like.Name
	for i := range count {
		like.Name = fmt.Sprintf("%s-%04d", prefix, i)
		volumes = append(volumes, f.addVolume(like))
	}
	return volumes
}

func csiVolume(name, handle string) *volume {
	source := &corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "disk.csi.azure.com", VolumeHandle: handle}}
	return &volume{driver.PersistentVolume{Name: name, Source: source}, handle}
}

// volumePass repeats UpdateVolumes for the volumes that need a ledger, and stores it as the controller would.
func (f *fixture) volumePass(policy string, volumes ...*volume) map[string]*driver.UpdateMachineResponse {
	f.Helper()
	parsed, err := policyfile.Parse(policy)
	f.must(err)
	results := map[string]*driver.UpdateMachineResponse{}
	for len(volumes) > 0 {
		req := &driver.UpdateVolumesRequest{Secret: f.secret, Classes: []*v1alpha1.MachineClass{f.class}, Policy: parsed}
		for _, v := range volumes {
			req.Volumes = append(req.Volumes, v.PersistentVolume)
		}
		f.must(f.driver.UpdateVolumes(f.Context(), req, func(result driver.Result) { results[result.Subject] = result.UpdateMachineResponse }))
		volumes = slices.DeleteFunc(slices.Clone(volumes), func(v *volume) bool {
			if record := results[v.Name].Ledger; record != "" {
				v.Ledger = record
			}
			return results[v.Name].Reason != driver.LedgerNeeded
		})
	}
	return results
}

func (f *fixture) wantResults(results map[string]*driver.UpdateMachineResponse, reason driver.Reason, volumes ...*volume) {
	f.Helper()
	for _, v := range volumes {
		if got := results[v.Name]; got.Reason != reason {
			f.Errorf("%s is %s (%s), want %s", v.Name, got.Reason, got.Message, reason)
		}
	}
}

func (f *fixture) syncVolumes(volumes ...*volume) {
	f.Helper()
	f.wantResults(f.volumePass(teamPolicy, volumes...), driver.Synced, volumes...)
}

func (f *fixture) diskTags(id string) (found kv) {
	f.world.Do(func(state *sim.State) { found = maps.Clone(state.Get(id).Tags) })
	return found
}

func TestDiskIDsMatchInAnyCase(t *testing.T) {
	f := setup(t)
	volumes := append(f.addVolumes(8, sim.Volume{Name: "near"}), f.addVolume(sim.Volume{Name: "pv-" + cluster + "-" + claimUID, Bare: true, Elsewhere: true}))
	for _, v := range volumes[4:] {
		v.Source.CSI.VolumeHandle = strings.ToUpper(v.id)
	}
	f.syncVolumes(volumes...)
	f.world.ResetCounts()
	f.syncVolumes(volumes...)
	f.wantCalls("a sweep", map[string]int{"Disks.List": 1, "Disks.Get": 1})
}

func TestDisksWithOtherMarksAreLeftAlone(t *testing.T) {
	t.Parallel()
	const other, elsewhere = "shoot--demo--other", azuresim.ElsewhereGroup
	ours, ofOther, ofLonger := "pv-"+cluster+"-"+claimUID, "pv-"+other+"-"+claimUID, "pv-"+cluster+"-2-"+claimUID
	for name, c := range map[string]struct {
		volume, group, disk string
		tags                kv
		words               string
	}{
		"no marks":                            {"pv", cluster, "disk", kv{}, "made for"},
		"another volume's":                    {"pv", cluster, "disk", kv{volumeMark: "confidential", clusterKey: "1"}, "made for"},
		"our name and another volume's tag":   {ours, cluster, ours, kv{volumeMark: "confidential"}, "made for"},
		"handed over, in capitals":            {"pv", cluster, "disk", kv{volumeMark: "pv", "MCM-Driver-Volume-UID": "confidential"}, "does not name"},
		"a machine's own":                     {"pv", cluster, "vm-os-disk", kv{volumeMark: "pv", clusterKey: "1", "Kubernetes.io-role-node": "1"}, "machine's own"},
		"another cluster's group":             {"pv", other, "disk", kv{volumeMark: "pv"}, "outside"},
		"a group with a longer name":          {"pv", cluster + "2", "disk", kv{volumeMark: "pv"}, "outside"},
		"another cluster's key in this group": {"pv", cluster, "disk", kv{volumeMark: "pv", "kubernetes.io-cluster-confidential": "1"}, "another cluster"},
		"another Shoot's name in this group":  {ofOther, cluster, ofOther, kv{volumeMark: ofOther}, "another cluster"},
		"a Shoot with a longer name":          {ofLonger, elsewhere, ofLonger, kv{volumeMark: ofLonger}, "another cluster"},
		"another Shoot's in-tree disk":        {"pv", elsewhere, other + "-dynamic-pv", kv{volumeMark: "pv"}, "another cluster"},
		"our name and another cluster's key":  {"pv", elsewhere, cluster + "-dynamic-pv", kv{volumeMark: "pv", "kubernetes.io-cluster-confidential": "1"}, "another cluster"},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			c.tags["owner"] = "confidential"
			forged, good := csiVolume(c.volume, f.cloud.AddDisk(c.group, c.disk, c.tags)), f.addVolume(sim.Volume{Name: "good"})
			f.syncVolumes(good)
			f.world.ResetCounts()
			// A ledger does not stand in for the marks.
			for _, forged.Ledger = range []string{"", good.Ledger} {
				got := f.volumePass(teamPolicy, forged)[c.volume]
				f.equal("reason", got.Reason, driver.NotOurs)
				f.contains(got.Message, c.words)
				f.equal("shows a tag", strings.Contains(got.Message, "confidential"), false)
			}
			f.equal("writes", f.world.Counts().Of(sim.TagWrite), 0)
		})
	}
}

// A worker's label can add a cluster key to the class.
func TestASecondClusterInTheClassOpensNoDiskByItsName(t *testing.T) {
	f := setup(t)
	f.class.ProviderSpec.Raw = f.cloud.Spec(cluster, kv{"kubernetes.io-cluster-shoot--demo--other": "1"})
	forged := f.addVolume(sim.Volume{Name: "pv-shoot--demo--other-" + claimUID, Bare: true, Elsewhere: true})
	f.wantResults(f.volumePass(teamPolicy, forged), driver.NotOurs, forged)
}

func TestHandlesThatNameNoDiskOfTheSubscriptionCostNoRequest(t *testing.T) {
	f := setup(t)
	id := f.addVolume(sim.Volume{Name: "pv"}).id
	for _, handle := range []string{
		"", "pv", id + "/", id + "\n", id + "?api-version=1", id + "#", id + "%2F..", id + "/../../virtualMachines/vm", "/." + id,
		strings.Replace(id, "/disks/pv", "/disks/..", 1),
		strings.Replace(id, "/disks/", "/virtualMachines/", 1),
		strings.Replace(id, cluster, "..", 1),
		strings.Replace(id, azuresim.Subscription, azuresim.Tenant, 1),
		id + strings.Repeat("x", 80),
		"https://127.0.0.1/vhds/pv.vhd",
	} {
		f.equal(handle, f.volumePass(teamPolicy, csiVolume("pv", handle))["pv"].Reason, driver.NotOurs)
	}
	file := csiVolume("pv", id)
	file.Source.CSI.Driver = "file.csi.azure.com"
	f.wantResults(f.volumePass(teamPolicy, file), driver.NotOurs, file)
	f.equal("calls", f.world.Counts().Of(), 0)
}

func TestEveryMarkIsAReservedKey(t *testing.T) {
	f := setup(t)
	marks := slices.Collect(maps.Keys(f.diskTags(f.addVolume(sim.Volume{Name: "pv", Elsewhere: true}).id)))
	// The CSI driver reads the last key when it attaches a disk.
	for _, key := range append(marks, "kubernetes.io-role-node", "writeAcceleratorEnabled") {
		f.equal(key, azuretags.Rules.ReservedKey(key) && azuretags.Rules.ReservedKey(strings.ToUpper(key)), true)
	}
}

func TestOneBadVolumeDoesNotHoldUpTheOthers(t *testing.T) {
	f := setup(t)
	good := f.addVolumes(8, sim.Volume{Name: "good"})
	deleted, groupGone := f.addVolume(sim.Volume{Name: "deleted"}), f.addVolumes(4, sim.Volume{Name: "far", Elsewhere: true})
	twin := csiVolume("twin", good[0].id)
	f.cloud.DetachVolume(deleted.id)
	f.cloud.RemoveGroup(azuresim.ElsewhereGroup)
	results := f.volumePass(teamPolicy, slices.Concat([]*volume{twin, deleted}, groupGone, good)...)
	f.wantResults(results, driver.Synced, good...)
	f.wantResults(results, driver.NotOurs, twin)
	f.wantResults(results, driver.VolumeNotFound, append(groupGone, deleted)...)
}

func TestVolumeDeletedInMidPass(t *testing.T) {
	t.Parallel()
	for _, action := range []string{"Tags.Update", diskPoll} {
		t.Run("before "+action, func(t *testing.T) {
			f := setup(t)
			pv := f.addVolume(sim.Volume{Name: "pv"})
			f.cloud.Fail(diskPoll, failure(404, "NotFound", "The disk was not found."))
			f.before(action, sim.None, func() { f.cloud.DetachVolume(pv.id) })
			f.wantResults(f.volumePass(teamPolicy, pv), driver.VolumeNotFound, pv)
		})
	}
}

func TestNothingIsRemovedFromADiskWhoseMarksChangedAfterTheListing(t *testing.T) {
	f := setup(t)
	volumes := f.addVolumes(4, sim.Volume{Name: "pv"})
	f.syncVolumes(volumes...)
	f.afterCalls("Disks.List", 1, func() {
		f.world.EditTags(volumes[0].id, func(tags kv) { tags[volumeMark] = "other" })
		f.world.EditTags(volumes[2].id, func(tags kv) { tags["mcm-driver-volume-uid"] = "other" })
	})
	f.wantResults(f.volumePass("{}", volumes...), driver.Pending, volumes[0], volumes[2])
	f.equal("team on the disk that was handed over", f.diskTags(volumes[2].id)["team"], "blue")
	f.equal("team", []string{f.diskTags(volumes[0].id)["team"], f.diskTags(volumes[1].id)["team"]}, []string{"blue", ""})
}

func TestCostOfVolumes(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		const count, pages = 300, 300 / azuresim.PageSize
		f.cloud.SetDiskOperationTime(diskOperationTime)
		volumes := f.addVolumes(count, sim.Volume{Name: "pv"})
		f.syncVolumes(volumes[:1]...)
		f.wantCalls("one volume", map[string]int{"Disks.Get": 3, "Tags.Get": 1, "Tags.Update": 1, diskPoll: 2})
		f.syncVolumes(volumes...)
		f.wantAtMost("the first tag", count+80)
		f.syncVolumes(volumes...)
		f.wantCalls("an idle sweep", map[string]int{"Disks.List": pages})
		f.syncVolumes(volumes[:5]...)
		f.wantCalls("five volumes", map[string]int{"Disks.Get": 5})
	})
}

func TestVolumesWithoutMarksCostOneListing(t *testing.T) {
	f := setup(t)
	volumes := f.addVolumes(4*azuresim.PageSize, sim.Volume{Name: "pv"})
	for _, v := range volumes {
		f.world.EditTags(v.id, func(tags kv) { clear(tags) })
	}
	f.wantResults(f.volumePass(teamPolicy, volumes...), driver.NotOurs, volumes...)
	f.wantCalls("calls", map[string]int{"Disks.List": 4})
}

func TestClassesShareAPlaceIfTheyAcceptTheSameVolumes(t *testing.T) {
	f := setup(t)
	place := func(path, value string) string {
		f.set(path, value)
		account, err := f.provider.VolumeAccount(f.class, f.secret, time.Minute)
		f.must(err)
		return account.Place()
	}
	first := place("properties.zone", "1")
	f.equal("another zone", place("properties.zone", "2"), first)
	second := place("tags", `{"kubernetes.io-cluster-other": "1"}`)
	f.equal("equal for another cluster or group", second == first || place("resourceGroup", `"other"`) == second, false)
}

func TestAGroupWithoutTheRightHoldsUpNoOtherGroup(t *testing.T) {
	f := setup(t)
	f.cloud.AssignRoles(azuresim.Role{Scope: groups + cluster, Actions: []string{"*"}}, azuresim.Role{Scope: groups + azuresim.ElsewhereGroup, Actions: []string{"*/read"}})
	readOnly, unreadable := f.addVolumes(40, sim.Volume{Name: "far", Elsewhere: true}), csiVolume("unread", f.cloud.AddDisk("closed", "disk", nil))
	results := f.volumePass(teamPolicy, readOnly...)
	f.wantResults(results, driver.PermissionDenied, readOnly...)
	f.contains(results["far-0000"].Message, azuresim.ElsewhereGroup, tagsWrite)

	near := f.addVolumes(40, sim.Volume{Name: "near"})
	results = f.volumePass(teamPolicy, slices.Concat(readOnly, []*volume{unreadable}, near)...)
	f.wantResults(results, driver.Synced, near...)
	f.wantResults(results, driver.PermissionDenied, unreadable)
}
