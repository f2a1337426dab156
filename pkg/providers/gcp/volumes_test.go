package gcp_test

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp/gcptags"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

// pv is a PersistentVolume, with the ID of its disk in the simulator.
type pv struct {
	driver.PersistentVolume
	id string
}

// volume makes a disk, by default for the PersistentVolume pv-a of the class's cluster.
func (f *fixture) volume(v sim.Volume) *pv {
	if v.Name == "" {
		v.Name = "pv-a"
	}
	if v.Cluster == "" {
		v.Cluster = "demo"
	}
	id, source := f.cloud.AddVolume(v)
	return &pv{driver.PersistentVolume{Name: v.Name, Source: &source}, id}
}

// volumes makes n volumes, of all sorts in turn.
func (f *fixture) volumes(n int) (volumes []*pv) {
	for i := range n {
		volumes = append(volumes, f.volume(sim.Volume{Name: fmt.Sprint("pv-", i), InTree: i%2 == 1, Elsewhere: i%3 == 1, Regional: i%5 == 4}))
	}
	return volumes
}

func (f *fixture) forged(name, handle string) *pv {
	handle = strings.ReplaceAll(handle, "$P", f.cloud.Project())
	source := &corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "pd.csi.storage.gke.io", VolumeHandle: handle}}
	return &pv{PersistentVolume: driver.PersistentVolume{Name: name, Source: source}}
}

// tagVolumes runs passes until the ledgers are stored, under a policy that enforces env=qa on volumes.
func (f *fixture) tagVolumes(volumes ...*pv) map[string]*driver.UpdateMachineResponse {
	f.Helper()
	req := &driver.UpdateVolumesRequest{Secret: f.secret, Classes: []*v1alpha1.MachineClass{f.class},
		Policy: policyfile.Read("enforced: {volume: {env: qa}}")}
	f.must(req.Policy.Err())
	results := map[string]*driver.UpdateMachineResponse{}
	for again := true; again; {
		again, req.Volumes = false, nil
		for _, v := range volumes {
			req.Volumes = append(req.Volumes, v.PersistentVolume)
		}
		f.must(f.driver.UpdateVolumes(f.Context(), req, func(r driver.Result) { results[r.Subject] = r.UpdateMachineResponse }))
		for _, v := range volumes {
			if record := results[v.Name].Ledger; record != "" {
				v.Ledger = record
			}
			again = again || results[v.Name].Reason == driver.LedgerNeeded
		}
	}
	return results
}

func countReasons(results map[string]*driver.UpdateMachineResponse) map[driver.Reason]int {
	counts := map[driver.Reason]int{}
	for _, result := range results {
		counts[result.Reason]++
	}
	return counts
}

func (f *fixture) expectVolume(v *pv, reason driver.Reason, words ...string) string {
	f.Helper()
	result := f.tagVolumes(v)[v.Name]
	if result.Reason != reason {
		f.Errorf("%s is %s, want %s: %s", v.Name, result.Reason, reason, result.Message)
	}
	f.contains(result.Message, words...)
	return result.Message
}

func (f *fixture) labelsOf(id string) (found labels) {
	f.world.Do(func(s *sim.State) { found = s.Get(id).Tags })
	return found
}

func (f *fixture) observeVolumes(volumes ...*pv) (driver.Account, []driver.Observation) {
	account, err := f.provider.VolumeAccount(f.class, f.secret, time.Minute)
	f.must(err)
	return account, account.Observe(f.Context(), f.volumeSubjects(volumes...))
}

func (f *fixture) volumeSubjects(volumes ...*pv) (subjects []driver.Subject) {
	for _, v := range volumes {
		subjects = append(subjects, v.Subject())
	}
	return subjects
}

func TestMarksThatMakeAVolumeOurs(t *testing.T) {
	const longCluster, uid = "shoot--acme--production", "pvc-0b7f8c1e-52d4-4f6a-9a53-7c1d2e3f4a5b"
	each(t, map[string]func(*fixture) *pv{
		"CSI without --extra-create-metadata": func(f *fixture) *pv {
			v := f.volume(sim.Volume{})
			f.cloud.SetDescription(v.id, "Disk created by GCE-PD CSI Driver")
			return v
		},
		"a handle without project and zone": func(f *fixture) *pv {
			v := f.forged("pv-a", "projects/UNSPECIFIED/zones/UNSPECIFIED/disks/pv-a")
			v.id = f.volume(sim.Volume{Elsewhere: true}).id
			return v
		},
		"a shortened in-tree name, once the label is added": func(f *fixture) *pv {
			f.class.ProviderSpec.Raw = f.cloud.Spec(longCluster, nil)
			v := f.volume(sim.Volume{Name: uid, Cluster: longCluster, InTree: true})
			f.expectVolume(v, driver.NotOurs, "k8s-cluster-name="+longCluster)
			f.world.EditTags(v.id, func(have labels) { have["k8s-cluster-name"] = longCluster })
			return v
		},
		"a class with the label alone": func(f *fixture) *pv {
			f.patchSpec(`{"tags": []}`)
			return f.volume(sim.Volume{})
		},
	}, func(f *fixture, arrange func(*fixture) *pv) {
		v := arrange(f)
		f.expectVolume(v, driver.Synced)
		equal(f, "env", f.labelsOf(v.id)["env"], "qa")
	})
}

func TestDiskWithoutBothMarksIsLeftAlone(t *testing.T) {
	each(t, map[string]func(*fixture) *pv{
		"another cluster's":         func(f *fixture) *pv { return f.volume(sim.Volume{Cluster: "rival"}) },
		"another cluster's in-tree": func(f *fixture) *pv { return f.volume(sim.Volume{Cluster: "rival", InTree: true}) },
		"of a cluster whose name starts with ours": func(f *fixture) *pv {
			return f.volume(sim.Volume{Cluster: "demo-dynamic", InTree: true})
		},
		"with our name and another cluster's label": func(f *fixture) *pv {
			v := f.volume(sim.Volume{InTree: true})
			f.world.EditTags(v.id, func(have labels) { have["k8s-cluster-name"] = "rival" })
			return v
		},
		"of the cluster that a worker label names": func(f *fixture) *pv {
			f.patchSpec(`{"labels": {"k8s-cluster-name": "rival"}}`)
			return f.volume(sim.Volume{Cluster: "rival"})
		},
		"another PersistentVolume's": func(f *fixture) *pv {
			v := f.volume(sim.Volume{})
			v.Name = "pv-b"
			return v
		},
		"another PersistentVolume's, by its name": func(f *fixture) *pv {
			v := f.volume(sim.Volume{})
			f.cloud.SetDescription(v.id, "Disk created by GCE-PD CSI Driver")
			v.Name = "pv-b"
			return v
		},
		"a machine's boot disk": func(f *fixture) *pv {
			f.adopt("node-a", nil)
			return f.forged("node-a", "projects/$P/zones/europe-west3-a/disks/node-a")
		},
		"under a class that names no cluster": func(f *fixture) *pv {
			f.patchSpec(`{"tags": [], "labels": null}`)
			v := f.volume(sim.Volume{})
			f.world.EditTags(v.id, func(have labels) { have["k8s-cluster-name"] = "" })
			return v
		},
	}, func(f *fixture, arrange func(*fixture) *pv) {
		v := arrange(f)
		// The ledger of a volume that is ours makes the first pass write at once.
		honest := f.volume(sim.Volume{Name: "pv-honest"})
		f.tagVolumes(honest)
		f.calls()
		for _, v.Ledger = range []string{"", honest.Ledger} {
			if message := f.expectVolume(v, driver.NotOurs); strings.Contains(message, "=rival") || strings.Contains(message, `"rival"`) {
				f.Errorf("the message shows the disk's label: %s", message)
			}
		}
		equal(f, "writes", f.world.Counts().Of(sim.TagWrite), 0)
	})
}

func TestAMachinesDiskIsKnownByItsVMOrByItsLabels(t *testing.T) {
	handOver := func(f *fixture, v *pv, more labels) *pv {
		v.UID = "5d0c8e1a"
		f.world.EditTags(v.id, func(have labels) {
			clear(have)
			maps.Copy(have, more)
			have[tags.VolumeUIDKey] = v.UID
		})
		return v
	}
	f := parallel(t)
	f.adopt("node-a", nil)
	disks := slices.DeleteFunc(f.world.Resources("node-a"), func(r sim.Resource) bool { return r.Kind != sim.Disk })
	equal(f, "disks", len(disks), 2)
	for _, disk := range disks {
		unlabelled := f.forged("pv-a", "projects/$P/zones/europe-west3-a/disks/"+path.Base(disk.ID))
		unlabelled.id = disk.ID
		f.expectVolume(handOver(f, unlabelled, nil), driver.NotOurs, "a machine's own disk")
	}
	leftBehind := f.volume(sim.Volume{Name: "node-b-1", Bare: true})
	f.expectVolume(handOver(f, leftBehind, labels{"name": "demo", "k8s-cluster-name": "demo"}), driver.NotOurs, "a machine's own disk")

	attached := f.volume(sim.Volume{Name: "node-archive", Bare: true})
	f.cloud.AttachExistingVolume(attached.id, "node-a")
	f.expectVolume(handOver(f, attached, labels{"name": "archive"}), driver.Synced)
}

func TestForgedHandleCausesNoRequest(t *testing.T) {
	f := parallel(t)
	f.volume(sim.Volume{})
	for _, handle := range []string{
		"", "pv-a", "projects/other/zones/europe-west3-a/disks/pv-a", "projects/$P/zones/europe-west3-a/instances/pv-a",
		"projects/$P/zones/../disks/pv-a", "projects/$P/zones/europe-west3-a/disks/..", "projects/$P/zones/europe-west3-a/disks/pv-a/../x",
		"projects/$P/zones/europe-west3-a/disks/pv-a?alt=media", "projects/$P/zones/europe-west3-a/disks/.*", "projects/$P/zones/europe-west3-a/disks/pv-a\n",
		`projects/$P/zones/UNSPECIFIED/disks/x" OR name eq "pv-a`, "projects/$P/zones/europe-west3-a/disks/5974694459844331869",
	} {
		f.expectVolume(f.forged("pv-a", handle), driver.NotOurs)
	}
	inTree := f.volume(sim.Volume{Name: "pv-b", InTree: true})
	inTree.Source.GCEPersistentDisk.PDName = "demo.*|x"
	f.expectVolume(inTree, driver.NotOurs, "not a valid name")
	equal(f, "calls", f.world.Counts().Of(), 0)
}

func TestVolumesCostOneListingAndOneWriteEach(t *testing.T) {
	f := unpaced(t)
	volumes := f.volumes(60)
	f.cloud.SetPageSize(25)
	equal(f, "reasons", countReasons(f.tagVolumes(volumes...)), map[driver.Reason]int{driver.Synced: 60})
	equal(f, "calls for the first tag", f.calls(),
		map[string]int{"disks.aggregatedList": 2 * 3, "disks.setLabels": 48, "regionDisks.setLabels": 12, "regionOperations.wait": 12})
	for _, c := range []struct {
		volumes, listed int
		calls           map[string]int
	}{{60, 60, map[string]int{"disks.aggregatedList": 3}}, {5, 5, map[string]int{"disks.aggregatedList": 1}}, {1, 0, map[string]int{"disks.get": 1}}} {
		before := f.cloud.Traffic().Listed
		equal(f, "reasons", countReasons(f.tagVolumes(volumes[:c.volumes]...)), map[driver.Reason]int{driver.Synced: c.volumes})
		equal(f, fmt.Sprint("calls to compare ", c.volumes), f.calls(), c.calls)
		equal(f, fmt.Sprint("disks listed to compare ", c.volumes), f.cloud.Traffic().Listed-before, c.listed)
	}
}

func TestVolumesWithoutOurMarksCostOneListing(t *testing.T) {
	f := parallel(t)
	var volumes []*pv
	for i := range 2000 {
		volumes = append(volumes, f.volume(sim.Volume{Name: fmt.Sprint("pv-demo-", i), Cluster: "unlabelled"}))
	}
	f.volume(sim.Volume{Name: "pv-rival-0", Cluster: "rival"})
	equal(f, "reasons", countReasons(f.tagVolumes(volumes...)), map[driver.Reason]int{driver.NotOurs: 2000})
	equal(f, "calls, at 500 disks a page", f.calls(), map[string]int{"disks.aggregatedList": 4})
	equal(f, "disks listed", f.cloud.Traffic().Listed, 2000)
}

func TestBadVolumesFailOnlyThemselves(t *testing.T) {
	each(t, map[string]int{"few": 5, "many": 55}, func(f *fixture, n int) {
		volumes := f.volumes(n)
		f.cloud.DetachVolume(volumes[0].id)
		f.cloud.DetachVolume(volumes[1].id)
		f.world.Do(func(s *sim.State) { s.Get(volumes[2].id).Hidden = true })
		// This one is the first regional volume, and goes in mid-pass.
		f.before("regionDisks.setLabels", func() { f.cloud.DetachVolume(volumes[4].id) })
		volumes = append(volumes, f.volume(sim.Volume{Name: "pv-rival", Cluster: "rival"}),
			f.forged("pv-no-zone", "projects/$P/zones/nowhere/disks/pv-3"), f.forged("pv-no-region", "projects/$P/regions/nowhere/disks/pv-3"),
			f.forged("pv-twin", "projects/$P/zones/europe-west3-a/disks/pv-2"), f.forged("pv-junk", "junk"))
		equal(f, "reasons", countReasons(f.tagVolumes(volumes...)),
			map[driver.Reason]int{driver.Synced: n - 3, driver.VolumeNotFound: 5, driver.NotOurs: 3})
	})
}

// twoZones answers lists of the project with a disk named "copy" in each of two zones, made for these
// PersistentVolumes. The simulator cannot do that, since its names are unique across zones.
type twoZones struct {
	http.RoundTripper
	inA, inB string
}

func (z twoZones) RoundTrip(req *http.Request) (*http.Response, error) {
	if !strings.HasSuffix(req.URL.Path, "/aggregated/disks") {
		return z.RoundTripper.RoundTrip(req)
	}
	const disks = `{"disks": [{"name": "copy", "labels": {"k8s-cluster-name": "demo"}, "labelFingerprint": "42WmSpB8rSM=",
		"description": "{\"kubernetes.io/created-for/pv/name\": \"%s\"}"}]}`
	body := fmt.Sprintf(`{"items": {"zones/europe-west3-a": `+disks+`, "zones/europe-west3-b": `+disks+`}}`, z.inA, z.inB)
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(body))}, nil
}

func TestDisksOfOneNameInTwoZonesAreKeptApart(t *testing.T) {
	f := parallel(t)
	const handle = "projects/$P/zones/UNSPECIFIED/disks/copy"
	simulator := f.wire.next
	f.wire.next = twoZones{simulator, "pv-a", "pv-a"}
	f.expectVolume(f.forged("pv-a", handle), driver.NotOurs, "several zones")

	f.wire.next = twoZones{simulator, "pv-a", "pv-b"}
	account, seen := f.observeVolumes(f.forged("pv-a", handle), f.forged("pv-b", handle))
	for i, zone := range []string{"europe-west3-a", "europe-west3-b"} {
		f.must(seen[i].Err)
		_, err := account.Write(f.Context(), driver.Change{Resources: seen[i].Resources, Set: labels{"env": "qa"}})
		f.ends(err, driver.VMNotFound, "zone "+zone, "no disk copy")
	}
}

func TestZoneThatAListLeavesOutMakesNoVolumeGone(t *testing.T) {
	const zone = "europe-west3-b"
	outages := map[string]func(*fixture){"unreachables": func(f *fixture) { f.cloud.SetUnreachable(zone) }}
	for _, code := range []string{"UNREACHABLE", "PARTIAL_SUCCESS", "LIST_OVERHEAD_QUOTA_EXCEED"} {
		outages[code] = func(f *fixture) { f.cloud.WarnInLists(zone, code) }
	}
	each(t, outages, func(f *fixture, begin func(*fixture)) {
		hit, spared := f.volume(sim.Volume{InTree: true, Elsewhere: true}), f.volume(sim.Volume{Name: "pv-b", InTree: true})
		located := f.volume(sim.Volume{Name: "pv-c", Elsewhere: true})
		// This disk is not ours, but one of the same name in the zone that was left out may be.
		namesake := f.volume(sim.Volume{Name: "pv-d", InTree: true, Cluster: "rival"})
		begin(f)
		_, seen := f.observeVolumes(hit, spared, located, namesake)
		f.ends(seen[0].Err, unknown, "could not search all zones")
		f.ends(seen[1].Err, succeeded)
		f.ends(seen[2].Err, succeeded)
		f.ends(seen[3].Err, unknown, "could not search all zones")
	})
}

func TestZoneThatAListLeavesOutCostsFewGets(t *testing.T) {
	f := unpaced(t)
	var volumes []*pv
	for i := range 60 {
		volumes = append(volumes, f.volume(sim.Volume{Name: fmt.Sprint("pv-", 10+i)}))
	}
	f.cloud.WarnInLists("europe-west3-a", "LIST_OVERHEAD_QUOTA_EXCEED")
	_, seen := f.observeVolumes(volumes...)
	f.ends(seen[59].Err, unknown, "could not search all zones")
	equal(f, "calls", f.calls(), map[string]int{"disks.aggregatedList": 1, "disks.get": 50})
}

func TestFailedListingIsEachVolumesErrorAndCostsOneCall(t *testing.T) {
	f := parallel(t)
	f.cloud.DenyPermission("compute.disks.list", true)
	_, seen := f.observeVolumes(f.volumes(60)...)
	for _, observation := range seen {
		f.ends(observation.Err, driver.PermissionDenied, "compute.disks.list was denied")
	}
	equal(f, "calls", f.calls(), map[string]int{"disks.aggregatedList": 1})
}

func TestVolumeThatChangesBetweenReadAndWrite(t *testing.T) {
	type edit struct {
		key, value string
		want       driver.Reason
	}
	each(t, map[string]edit{
		"gets another writer's label": {"scan", "ok", stale},
		"is handed over":              {tags.VolumeUIDKey, "another", driver.Pending},
		"becomes another cluster's":   {"k8s-cluster-name", "rival", driver.Pending},
	}, func(f *fixture, c edit) {
		v := f.volume(sim.Volume{Regional: true})
		account, seen := f.observeVolumes(v)
		f.world.EditTags(v.id, func(have labels) { have[c.key] = c.value })
		fresh, err := account.Write(f.Context(), driver.Change{Resources: seen[0].Resources, Set: labels{"env": "qa"}})
		f.ends(err, c.want)
		equal(f, "whether its labels are returned", fresh != nil, c.want == stale)
		equal(f, "env", f.labelsOf(v.id)["env"], "")
	})
}

func TestOnlyAnObservedVolumeCanBeWritten(t *testing.T) {
	f := parallel(t)
	v := f.volume(sim.Volume{})
	_, seen := f.observeVolumes(v)
	unobserved, _ := f.observeVolumes()
	for _, account := range []driver.Account{unobserved, f.account()} {
		if _, err := account.Write(f.Context(), driver.Change{Resources: seen[0].Resources, Set: labels{"env": "qa"}}); err == nil {
			t.Errorf("%T wrote a volume whose marks it has not checked", account)
		}
	}
}

func TestLabelsOfTheCSIDriverAreReserved(t *testing.T) {
	for _, key := range []string{"k8s-cluster-name", "K8s-Cluster-Name", "cluster-id-gke-io", "volume-publish-status-gke-io", "goog-gke-multi-zone"} {
		if _, _, why := gcptags.Rules.Sanitize(key, "x"); why == nil || why.Code != tags.ReservedKey {
			t.Errorf("%s is not reserved: %v", key, why)
		}
	}
}
