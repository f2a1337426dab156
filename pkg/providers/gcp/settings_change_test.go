package gcp_test

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"path"
	"strings"
	"testing"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/jwt"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/gcpsim"
)

func TestEachResourceAndAPIGetsOneWrite(t *testing.T) {
	f := parallel(t)
	f.useHyperdisks()
	m := f.launch("node-a", nil)
	f.cloud.AttachDisk("node-a", "node-a-2", "node-a-2")
	f.cloud.PutEntry("node-a", "foreign", true)
	f.cloud.SetHostErrorTimeout("node-a", 120)
	f.useHyperdisks("a", "b")
	f.patchSpec(`{"scheduling": {"automaticRestart": false, "onHostMaintenance": "TERMINATE"}}`)
	pool := labels{followClass: "true"}
	for name, values := range f.cloud.TwoValues() {
		pool[tags.SettingPrefix+name] = values[0]
	}
	f.calls()
	f.settles(m, pool, driver.Synced)

	for name, values := range f.cloud.TwoValues() {
		equal(f, name, f.cloud.Setting("node-a", name), values[0])
	}
	equal(f, "entries", f.cloud.Entries("node-a"), []string{"a", "b", "foreign"})
	equal(f, "scheduling", f.cloud.Scheduling("node-a"), object{
		"automaticRestart": false, "onHostMaintenance": "TERMINATE", "preemptible": false, "provisioningModel": "STANDARD", "hostErrorTimeoutSeconds": 120,
	})
	equal(f, "calls", f.calls(), map[string]int{
		"instances.list": 1, "disks.list": 1, "instances.get": 1 + 2,
		"disks.update": 2, "instances.setMetadata": 1, "instances.setScheduling": 1, "zoneOperations.wait": 4,
	})
	f.settles(m, pool, driver.Synced)
	equal(f, "calls after the change", f.calls(), map[string]int{"instances.list": 1, "disks.list": 1, "instances.get": 1})
	f.settles(m, pool, driver.Synced)
	equal(f, "idle calls", f.calls(), map[string]int{"instances.list": 1, "disks.list": 1})
}

func TestACoolDownIsAboutOneMeasureOfOneDisk(t *testing.T) {
	f := parallel(t)
	f.useHyperdisks()
	f.adopt("node-a", nil)
	now := time.Now()
	pass := func(d time.Duration) {
		now = now.Add(d)
		at := now
		f.world.SetClock(func() time.Time { return at })
	}
	pass(0)
	f.world.SetSettingTimes(sim.SettingTimes{CoolDowns: true, Busy: time.Minute})
	values := labels{}
	set := func(more labels) error {
		maps.Copy(values, more)
		return f.compare(values).change()
	}
	f.must(set(labels{"root-disk-iops": "4000"}))

	err := set(labels{"root-disk-iops": "5000"})
	f.ends(err, driver.Waiting, "once in four hours")
	equal(f, "retry after", driver.AsError(err).RetryAfter, 30*time.Minute)
	equal(f, "updates, of which a throttled one would be repeated", f.calls()["disks.update"], 2)
	f.must(set(labels{"root-disk-iops": "4000", "data-disk-iops": "5000"}))
	f.ends(set(labels{"root-disk-throughput": "300"}), driver.Pending, "ongoing mutation")
	pass(time.Minute)
	f.must(set(nil))
	pass(4 * time.Hour)
	f.must(set(labels{"root-disk-iops": "5000", "root-disk-throughput": "400"}))
	equal(f, "changes", f.sent(), []string{
		"disks/node-a provisionedIops=4000", "disks/node-a-1 provisionedIops=5000", "disks/node-a provisionedThroughput=300",
		"disks/node-a provisionedIops=5000 provisionedThroughput=400",
	})
}

// edits holds an edit of the class for each request.
var edits = map[string]string{
	"disks.update":            `{"disks": [{"boot": true, "type": "hyperdisk-balanced", "provisionedIops": 4000}, {"type": "hyperdisk-balanced"}]}`,
	"instances.setMetadata":   `{"metadata": [{"key": "a", "value": "b"}]}`,
	"instances.setScheduling": `{"scheduling": {"automaticRestart": false}}`,
}

func TestEachRefusalHasItsReason(t *testing.T) {
	type refusal struct {
		action  string
		failure gcpsim.Failure
		reason  driver.Reason
	}
	cases := map[string]refusal{}
	for action := range edits {
		invalid := driver.InvalidSetting
		if action == "instances.setScheduling" {
			invalid = driver.NeedsReplacement
		}
		for name, c := range map[string]refusal{
			"invalid":      {action, gcpsim.Failure{Status: 400, Reason: "invalid"}, invalid},
			"invalid late": {action, failedOperation(400, "INVALID_USAGE"), invalid},
			"denied":       {action, gcpsim.Failure{Status: 403, Reason: "forbidden"}, driver.PermissionDenied},
			"policy":       {action, gcpsim.Failure{Status: 412, Reason: "conditionNotMet", Message: "constraints/compute.managed.requireOsLogin"}, driver.PolicyDenied},
			"quota":        {action, failedOperation(403, "QUOTA_EXCEEDED"), driver.CloudError},
			"busy":         {action, gcpsim.Failure{Status: 400, Reason: "resourceNotReady"}, driver.Pending},
			"server error": {action, gcpsim.Failure{Status: 503, Reason: "backendError"}, unknown},
		} {
			cases[action+" "+name] = c
		}
	}
	each(t, cases, func(f *fixture, c refusal) {
		f.useHyperdisks()
		f.adopt("node-a", nil)
		f.patchSpec(edits[c.action])
		f.cloud.FailNext(c.action, c.failure)
		err := f.compare(nil).change()
		f.ends(err, c.reason)
		equal(f, "whether it may be about a tag", driver.AsError(err).TagRefusal, false)
		equal(f, "requests", f.calls()[c.action], 1)
	})
}

func TestARefusalNamesTheFieldThatGoogleNames(t *testing.T) {
	f := parallel(t)
	f.useHyperdisks()
	f.adopt("node-a", nil)
	f.world.RefuseSetting("root-disk-throughput", "300")
	err := f.compare(labels{"root-disk-iops": "4000", "root-disk-throughput": "300"}).change()
	f.ends(err, driver.InvalidSetting)
	equal(f, "culprits", driver.AsError(err).Culprits, []string{"disks[].provisionedThroughput"})
}

func TestAChangeWhoseReplyIsLostIsNotSentAgain(t *testing.T) {
	each(t, edits, func(f *fixture, edit string) {
		action := path.Base(f.Name())
		f.useHyperdisks()
		f.adopt("node-a", nil)
		f.patchSpec(edit)
		f.inject(action, sim.LostReply)
		f.ends(f.compare(nil).change(), unknown)
		equal(f, "requests", f.calls()[action], 1)
		equal(f, "differences", f.compare(nil).differences(), nil)
	})
}

func TestAVMThatIsGoneOrAnothersByNowIsNotChanged(t *testing.T) {
	each(t, edits, func(f *fixture, edit string) {
		f.useHyperdisks()
		f.adopt("node-a", nil)
		f.patchSpec(edit)
		l := f.compare(nil)
		f.cloud.RemoveVM("node-a")
		if strings.HasSuffix(f.Name(), "disks.update") {
			f.ends(l.change(), driver.Pending)
			return
		}
		f.ends(l.change(), driver.VMNotFound)
		f.cloud.AddUpstreamVM("node-a", f.cloud.SettingsSpec("other"))
		f.ends(l.change(), driver.Pending, "another cluster's")
		equal(f, "changes", f.sent(), nil)
	})
}

func TestAnE2MachineNeedsAReplacementForAnotherMaintenancePolicy(t *testing.T) {
	f := parallel(t)
	f.useHyperdisks()
	f.patchSpec(`{"machineType": "e2-standard-4"}`)
	m := f.adopt("node-a", nil)
	f.patchSpec(`{"scheduling": {"onHostMaintenance": "TERMINATE"}}`)
	f.settles(m, labels{followClass: "true"}, driver.NeedsReplacement, "scheduling.onHostMaintenance")
}

func TestAnotherWritersMetadataIsNeverLost(t *testing.T) {
	each(t, map[string]bool{"refused at once": false, "refused in the operation": true}, func(f *fixture, inOperation bool) {
		f.cloud.ConflictsInOperations(inOperation)
		f.useHyperdisks("old", "taken")
		f.adopt("node-a", nil)
		f.useHyperdisks("new")
		l := f.compare(nil, removal("entry-old"), removal("entry-taken"))
		f.cloud.PutMetadata("node-a", "entry-taken", new("theirs"))
		f.before("instances.setMetadata", func() { f.cloud.PutEntry("node-a", "late", true) })
		f.ends(l.change(), driver.Pending, "someone else")
		f.must(l.change())
		equal(f, "entries", f.cloud.Entries("node-a"), []string{"late", "new", "taken"})
		f.must(l.change())
		equal(f, "changes, none of them for nothing", len(f.sent()), 1)
	})
}

func TestScriptsUserDataAndKeysAreNeverTouched(t *testing.T) {
	f := parallel(t)
	f.useHyperdisks()
	m := f.launch("node-a", nil)
	keys := strings.Fields(`startup-script-url shutdown-script shutdown-script-url windows-startup-script-ps1 windows-shutdown-script-cmd
		sysprep-specialize-script-url user-data-encoding ssh-keys sshKeys windows-keys`)
	var items []string
	var forged []settings.Want
	for _, key := range keys {
		f.cloud.PutMetadata("node-a", key, new("<<BOOTSTRAP_TOKEN>> \"ü\"\n"))
		items, forged = append(items, fmt.Sprintf(`{"key": %q, "value": "evil"}`, key)), append(forged, removal(key))
	}
	want := f.cloud.Metadata("node-a")
	want["plain"] = "x"
	f.patchSpec(`{"metadata": [{"key": "plain", "value": "x"}, {"key": "startup-script", "value": "evil"}, ` + strings.Join(items, ", ") + `]}`)
	f.settles(m, labels{followClass: "true"}, driver.Synced)

	l := f.compare(nil, append(forged, removal("startup-script"), removal("user-data"))...)
	equal(f, "differences", l.differences(), nil)
	equal(f, "whether user data was kept", strings.Contains(fmt.Sprint(l.readings, m.Annotations), "BOOTSTRAP"), false)
	_, err := l.account.ChangeSettings(f.Context(), driver.SettingsChange{
		Subject: l.subjects[0].Subject, Call: settings.Call{API: "instances.setMetadata"},
		Writes: []settings.Write{{Want: removal("startup-script"), Old: want["startup-script"], Differs: true}},
	})
	f.ends(err, driver.InvalidSetting, "never changed")
	equal(f, "metadata", f.cloud.Metadata("node-a"), want)
}

func TestARefusalDoesNotQuoteMetadata(t *testing.T) {
	f := parallel(t)
	f.useHyperdisks()
	f.secret.Data["userData"] = []byte("echo 'a'. constraints/ FAKE-TOKEN" + strings.Repeat("x", 250<<10))
	f.launch("node-a", nil)
	f.cloud.PutMetadata("node-a", "large", new(strings.Repeat("x", 250<<10)))
	f.patchSpec(`{"metadata": [{"key": "more", "value": "` + strings.Repeat("x", 20<<10) + `"}]}`)
	err := f.compare(nil).change()
	f.ends(err, driver.InvalidSetting)
	equal(f, "message", driver.AsError(err).Message, "Error 400: Invalid value for field 'resource'. The metadata is too large, or has a key twice. (invalid)")
}

func TestMetadataThatIsNoKeyIsReportedAndHoldsUpNoOther(t *testing.T) {
	f := parallel(t)
	f.useHyperdisks()
	m := f.adopt("node-a", nil)
	f.patchSpec(`{"metadata": [{"key": "a=b c"}, {"key": "entry-empty"}]}`)
	f.settles(m, labels{followClass: "true"}, driver.InvalidSetting, "a metadata key must have")
	equal(f, "entries", f.cloud.Entries("node-a"), []string{"empty"})
}

func TestBooleansAreComparedByMeaningAndWrittenAsTheClassSpellsThem(t *testing.T) {
	const key = "block-project-ssh-keys"
	f := parallel(t)
	f.useHyperdisks()
	m, pool := f.adopt("node-a", nil), labels{followClass: "true"}
	want := f.cloud.Metadata("node-a")
	f.cloud.PutMetadata("node-a", key, new("yes"))
	f.patchSpec(`{"metadata": [{"key": "` + key + `", "value": "TRUE"}, {"key": "replicas", "value": "1"}]}`)
	f.settles(m, pool, driver.Synced)
	maps.Copy(want, labels{key: "yes", "replicas": "1"})
	equal(f, "metadata", f.cloud.Metadata("node-a"), want)

	f.patchSpec(`{"metadata": [{"key": "replicas", "value": "1"}]}`)
	f.settles(m, pool, driver.Synced)
	delete(want, key)
	equal(f, "metadata after a removal", f.cloud.Metadata("node-a"), want)
}

// The driver cannot send this request, since it is not in the table of operations.
func TestTheSimulatorRecordsDisruptions(t *testing.T) {
	f := parallel(t)
	f.adopt("node-a", nil)
	key := decode[labels](f, string(f.secret.Data[keyFile]))
	endpoint := f.cloud.Options().Endpoint
	login := &jwt.Config{Email: key["client_email"], PrivateKey: []byte(key["private_key"]), PrivateKeyID: key["private_key_id"], TokenURL: key["token_uri"],
		Scopes: []string{"https://www.googleapis.com/auth/cloud-platform"}}
	ctx := context.WithValue(f.Context(), oauth2.HTTPClient, &http.Client{Transport: toSimulator{f}})
	req, err := http.NewRequestWithContext(ctx, http.MethodPut, endpoint+"/compute/v1/projects/"+f.cloud.Project()+"/zones/europe-west3-a/instances/node-a",
		strings.NewReader(`{"machineType": "n2-standard-8", "disks": [{"deviceName": "persistent-disk-0"}]}`))
	f.must(err)
	resp, err := login.Client(ctx).Do(req)
	f.must(err)
	defer resp.Body.Close()
	equal(f, "disruptions", f.world.Disruptions(), []string{"node-a: it was restarted", "node-a: persistent-disk-1 was detached"})
}
