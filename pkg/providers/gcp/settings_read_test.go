package gcp_test

import (
	"fmt"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

func TestNewVMsDoNotDifferFromTheirClass(t *testing.T) {
	type class struct{ example, patch string }
	each(t, map[string]class{
		"Gardener's":     {"gardener", `{}`},
		"all fields":     {"all-fields", `{}`},
		"false flags":    {"all-fields", `{"canIpForward": false, "shieldedInstanceConfiguration": {"vtpm": false, "integrityMonitoring": false, "secureBoot": false}}`},
		"left to Google": {"gardener", `{"disks": [{"boot": true, "image": "i"}, {}], "networkInterfaces": [{"network": "a"}, {"subnetwork": "b"}], "scheduling": {"automaticRestart": null}}`},
		"odd metadata":   {"gardener", `{"metadata": [{"key": "empty"}, {"key": "shutdown-script", "value": "x"}], "minCpuPlatform": "Automatic"}`},
	}, func(f *fixture, c class) {
		f.loadExample(c.example)
		f.patchSpec(c.patch)
		f.launch("ours", nil)
		f.adopt("theirs", nil)
		f.cloud.AttachVolume("theirs")
		equal(f, "differences", f.look(nil, nil, "ours", "theirs").differences(), nil)
	})
}

func TestAnEditOfTheClassShowsAsADifference(t *testing.T) {
	const boot, data = `{"boot": true, "image": "i", "type": "pd-balanced"`, `{"type": "pd-balanced"}`
	type edit struct {
		patch string
		want  []string
	}
	each(t, map[string]edit{
		"machine type":    {`{"machineType": "n2-standard-8"}`, []string{"machineType=n2-standard-4"}},
		"CPU":             {`{"minCpuPlatform": "Intel Ice Lake"}`, []string{"minCpuPlatform=automatic"}},
		"GPU":             {`{"gpu": {"acceleratorType": "nvidia-l4", "count": 1}}`, []string{"gpu="}},
		"forwarding":      {`{"canIpForward": false}`, []string{"canIpForward=true"}},
		"preemptible":     {`{"scheduling": {"preemptible": true}}`, []string{"scheduling.preemptible=false"}},
		"nesting":         {`{"advancedMachineFeatures": {"enableNestedVirtualization": true}}`, []string{"advancedMachineFeatures=false"}},
		"secure boot":     {`{"shieldedInstanceConfiguration": {"secureBoot": true}}`, []string{"shieldedInstanceConfiguration[secureBoot]=false"}},
		"scopes":          {`{"serviceAccounts": [{"scopes": ["https://www.googleapis.com/auth/cloud-platform"]}]}`, []string{"serviceAccounts[].scopes=compute"}},
		"network":         {`{"networkInterfaces": [{"network": "b"}]}`, []string{"networkInterfaces[].network=inferred"}},
		"second NIC":      {`{"networkInterfaces": [{"subnetwork": "demo-nodes"}, {"subnetwork": "b"}]}`, []string{"networkInterfaces[].subnetwork=demo-nodes"}},
		"public address":  {`{"networkInterfaces": [{"disableExternalIP": false}]}`, []string{"networkInterfaces[].disableExternalIP=true"}},
		"larger disk":     {`{"disks": [` + boot + `, "sizeGb": 51}, ` + data + `]}`, []string{"disks.sizeGb[root]=50"}},
		"smaller disk":    {`{"disks": [` + boot + `, "sizeGb": 49}, ` + data + `]}`, nil},
		"kept disk":       {`{"disks": [` + boot + `, "autoDelete": false}, ` + data + `]}`, []string{"disks.autoDelete[root]=true"}},
		"key":             {`{"disks": [` + boot + `, "encryption": {"kmsKeyName": "projects/p/k"}}, ` + data + `]}`, []string{"disks.encryption.kmsKeyName[root]="}},
		"one disk less":   {`{"disks": [` + boot + `}]}`, []string{"disks[].type=pd-balanced, pd-balanced"}},
		"local SSD":       {`{"disks": [` + boot + `}, ` + data + `, {"type": "SCRATCH", "interface": "NVME"}]}`, []string{"disks[].interface="}},
		"Gardener's edit": {`{"description": "new", "deletionProtection": true, "networkInterfaces": [{"subnetwork": "demo-nodes", "stackType": "IPV4_IPV6"}]}`, nil},
		"Hyperdisk": {`{"disks": [{"boot": true, "type": "hyperdisk-balanced", "provisionedIops": 4000}, ` + data + `]}`, []string{
			"disks.provisionedIops[root]=disk node-a is pd-balanced, whose IOPS cannot be changed", "disks[].type=pd-balanced, pd-balanced",
		}},
	}, func(f *fixture, c edit) {
		f.adopt("node-a", nil)
		f.patchSpec(c.patch)
		equal(f, "differences", f.compare(nil).differences(), c.want)
	})
}

func TestAVMInTheClassesFormerZoneNeedsAReplacementAndIsStillChanged(t *testing.T) {
	f := parallel(t)
	f.useHyperdisks()
	m := f.adopt("node-a", nil)
	f.patchSpec(`{"zone": "europe-west3-b"}`)
	f.settles(m, labels{followClass: "true", rootIOPS: "4000"}, driver.NeedsReplacement, `zone (has "europe-west3-a"`)
	equal(f, "IOPS", f.cloud.Setting("node-a", "root-disk-iops"), "4000")
}

func TestDataDisksAreLeftAloneOnceTheClassListsOthers(t *testing.T) {
	f := parallel(t)
	f.useHyperdisks()
	m := f.adopt("node-a", nil)
	f.patchSpec(`{"disks": [{"boot": true, "image": "i", "type": "hyperdisk-balanced"}, {"type": "hyperdisk-balanced"}, {"type": "hyperdisk-balanced"}]}`)
	f.settles(m, labels{rootIOPS: "4000", "setting.provider.gardener.cloud/data-disk-iops": "5000"}, driver.NeedsReplacement, "not those that the class lists", "no such disk")
	equal(f, "changes", f.sent(), []string{"disks/node-a provisionedIops=4000"})
}

func TestIdleReadOfAThousandMachinesListsOnlyFingerprints(t *testing.T) {
	f := unpaced(t)
	f.useHyperdisks("a")
	var names []string
	for i := range 1000 {
		names = append(names, f.adopt(fmt.Sprint("node-", i), nil).Name)
	}
	sweep := func(what string, lists, gets, downloads int, differences ...string) {
		before := f.cloud.Traffic().Metadata
		equal(f, what+": differences", f.look(nil, nil, names...).differences(), differences)
		calls := f.calls()
		equal(f, what+": lists of VMs and disks, gets, downloads of user data",
			[]int{calls["instances.list"], calls["disks.list"], calls["instances.get"] + calls["disks.get"], f.cloud.Traffic().Metadata - before},
			[]int{lists, 4, gets, downloads})
	}
	sweep("first", 2+20, 0, 1000)
	sweep("idle", 2, 0, 0)
	f.cloud.PutEntry("node-7", "a", false)
	sweep("after drift", 2, 1, 1, "metadata[entry-a]=")
	sweep("idle with drift", 2, 0, 0, "metadata[entry-a]=")
}

func TestOnlyTheListsThatTheWantsNeedAreSent(t *testing.T) {
	f := parallel(t)
	f.useHyperdisks()
	m := f.adopt("node-a", nil)
	f.settles(m, labels{rootIOPS: "3000"}, driver.Synced)
	equal(f, "calls for a setting", f.calls(), map[string]int{"instances.list": 1, "disks.list": 1})

	l := f.compare(nil)
	f.calls()
	l.subjects[0].Wants = []settings.Want{{Field: settings.Field{Path: "machineType"}}}
	l.account.ReadSettings(f.Context(), l.subjects)
	equal(f, "calls for a field of the VM", f.calls(), map[string]int{"instances.list": 1})
	l.subjects[0].Wants = nil
	l.account.ReadSettings(f.Context(), l.subjects)
	equal(f, "calls for nothing", f.calls(), map[string]int{})
}

func TestANewKeyIsReadAlthoughTheFingerprintIsKnown(t *testing.T) {
	f := parallel(t)
	f.useHyperdisks("a")
	f.adopt("node-a", nil)
	f.cloud.PutEntry("node-a", "b", true)
	f.compare(nil)
	f.useHyperdisks("a", "b")
	equal(f, "differences", f.compare(nil).differences(), nil)
}

func TestAListThatLagsDoesNotBringBackOldMetadata(t *testing.T) {
	f := parallel(t)
	f.useHyperdisks()
	f.world.SetSettingTimes(sim.SettingTimes{Lag: time.Hour})
	f.adopt("node-a", nil)
	f.useHyperdisks("a")
	f.must(f.compare(labels{"root-disk-iops": "4000"}).change())
	f.must(f.compare(nil).change())
	equal(f, "differences", f.compare(labels{"root-disk-iops": "4000"}).differences(), []string{"disks.provisionedIops[root]=3000"})
}

func TestWhatCannotBeReadIsAnErrorAndHoldsUpNoOtherField(t *testing.T) {
	each(t, map[string]string{"disks.list": "disks", "instances.get": "metadata"}, func(f *fixture, unread string) {
		f.useHyperdisks()
		f.adopt("node-a", nil)
		f.always(sim.Denied, path.Base(f.Name()))
		l := f.compare(nil)
		for i, want := range l.subjects[0].Wants {
			equal(f, "whether "+want.String()+" has an error", l.readings[0].Haves[i].Err != nil, strings.HasPrefix(want.Path, unread))
		}
	})
}

func TestAMissingOrForeignVMIsNotRead(t *testing.T) {
	f := parallel(t)
	f.useHyperdisks()
	f.cloud.AddUpstreamVM("rival", f.cloud.SettingsSpec("other"))
	l := f.look(nil, nil, "gone", "rival", "Not a name")
	for i, reason := range []driver.Reason{driver.VMNotFound, driver.IdentityChanged, driver.VMNotFound} {
		f.ends(l.readings[i].Err, reason)
	}
	equal(f, "downloads of user data", f.cloud.Traffic().Metadata, 0)
}
