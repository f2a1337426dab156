package gcp_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/gcpsim"
)

func TestLifecycle(t *testing.T) {
	f := parallel(t)
	id := "gce:///" + f.cloud.Project() + "/europe-west3-a/node-a"
	_, err := f.status()
	f.fails(err, codes.NotFound, "node-a")

	for range 2 {
		created, err := f.create(machine("node-a", nil))
		f.must(err)
		equal(f, "created", *created, mcm.CreateMachineResponse{ProviderID: id, NodeName: "node-a", LastKnownState: "Created " + id})
	}
	equal(f, "VMs", f.world.Launches("node-a"), 1)
	_, err = f.driver.InitializeMachine(t.Context(), &mcm.InitializeMachineRequest{Machine: machine("node-a", nil), MachineClass: f.class, Secret: f.secret})
	f.fails(err, codes.Unimplemented)

	f.cloud.StopVM("node-a", time.Hour)
	status, err := f.status()
	f.must(err)
	equal(f, "status of a stopped VM", *status, mcm.GetMachineStatusResponse{ProviderID: id, NodeName: "node-a"})

	volume := f.cloud.AttachVolume("node-a")
	f.must(f.delete("node-a"))
	equal(f, "left", f.remaining(), []string{volume})
	f.fails(f.delete("node-a"), codes.NotFound)
	equal(f, "instances read with user data", f.cloud.Traffic().Metadata, 0)

	f.launch("node-a", nil)
	equal(f, "a name can be used again", len(f.world.Resources("node-a")), 3)
}

func TestListHoldsExactlyTheClustersVMs(t *testing.T) {
	f := parallel(t)
	f.cloud.SetPageSize(2)
	want := labels{}
	for i := range 3 {
		m := f.adopt(fmt.Sprint("node-", i), nil)
		want[m.Spec.ProviderID] = m.Name
	}
	const cluster, role = `"kubernetes-io-cluster-demo"`, `"kubernetes-io-role-node"`
	for name, c := range map[string]struct {
		patch string
		ours  bool
	}{
		"other-pool":    {`{"tags":["x",` + role + `,` + cluster + `]}`, true},
		"last-is-ours":  {`{"tags":["kubernetes-io-cluster-b",` + cluster + `,` + role + `]}`, true},
		"last-is-other": {`{"tags":[` + cluster + `,"old-kubernetes-io-cluster-b",` + role + `]}`, false},
		"longer-name":   {`{"tags":["kubernetes-io-cluster-demo2",` + role + `]}`, false},
		"other-role":    {`{"tags":[` + cluster + `,"kubernetes-io-role-bastion"]}`, false},
		"untagged":      {`{"tags":null}`, false},
		"other-zone":    {`{"zone":"europe-west3-b"}`, false},
	} {
		if id, _ := f.cloud.AddUpstreamVM(name, f.patched(f.class.ProviderSpec.Raw, c.patch)); c.ours {
			want[id] = name
		}
	}
	f.inject("instances.list", sim.None, sim.ServerError, sim.Throttle)
	got, err := f.list()
	f.must(err)
	equal(f, "list", got, want)
	equal(f, "instances read with user data", f.cloud.Traffic().Metadata, 0)
}

func TestClassWithoutIdentityTagsFindsNothing(t *testing.T) {
	f := parallel(t)
	f.patchSpec(`{"tags":null}`)
	f.launch("node-a", nil)
	f.calls()
	listed, err := f.list()
	f.must(err)
	equal(f, "list", listed, labels{})
	f.fails(f.delete("node-a"), codes.NotFound)
	equal(f, "calls", f.calls(), map[string]int{})
}

func TestNamesThatNoVMCanHaveReachNoURL(t *testing.T) {
	f := parallel(t)
	f.adopt("node-a", nil)
	for _, name := range []string{"node.a", ".*", `x" OR name eq "node-a`, "../disks/node-a", "1234567"} {
		m := machine(name, nil)
		_, err := f.create(m)
		f.fails(err, codes.Internal, "Machine's name")
		f.fails(f.delete(name), codes.NotFound)
		m.Spec.ProviderID = "gce:///p/z/" + name
		f.expect(m, driver.VMNotFound)
	}
	equal(f, "requests", len(f.wire.sent), 0)
}

func TestVMMissingFromListsIsStillFound(t *testing.T) {
	f := parallel(t)
	f.world.HideNewVMs(true)
	f.launch("node-a", nil)
	m := f.launch("node-a", nil)
	equal(f, "VMs", f.world.Launches("node-a"), 1)
	_, err := f.status()
	f.must(err)
	ask(m, labels{"team": "blue"})
	f.expect(m, driver.Synced)
	equal(f, "labels", f.values("team"), []string{"blue", "blue", "blue"})
	f.must(f.delete("node-a"))
	equal(f, "left", f.remaining(), nil)
}

func TestLifecycleNeedsNoMorePermissionsThanUpstream(t *testing.T) {
	f := parallel(t)
	for _, permission := range []string{"compute.instances.get", "compute.disks.get", "compute.disks.list"} {
		f.cloud.DenyPermission(permission, true)
	}
	f.launch("node-a", nil)
	f.must(f.delete("node-a"))
	f.fails(f.delete("node-a"), codes.NotFound)
}

func TestFailedLookupIsNeverNotFound(t *testing.T) {
	type trouble struct {
		cause func(*fixture)
		words string
	}
	each(t, map[string]trouble{
		"reads denied": {func(f *fixture) { f.always(sim.Denied, "instances.get", "instances.list") }, "Error 403"},
		"get fails":    {func(f *fixture) { f.always(sim.ServerError, "instances.get") }, "backendError"},
		"a 404 that is not Google's": {func(f *fixture) {
			f.cloud.FailNext("instances.get", gcpsim.Failure{Status: 404})
		}, "Error 404"},
		"wrong project": {func(f *fixture) { f.useProject("elsewhere") }, "projects/elsewhere"},
	}, func(f *fixture, c trouble) {
		f.world.HideNewVMs(true)
		f.adopt("node-a", nil)
		c.cause(f)
		f.fails(f.delete("node-a"), codes.Internal, c.words)
	})
}

func failedOperation(status int, code string, earlier ...gcpsim.Failure) gcpsim.Failure {
	return gcpsim.Failure{InOperation: true, Status: status, Reason: code, Message: "the cloud's words", Earlier: earlier}
}

func TestCodesOfFailedCreatesAndDeletes(t *testing.T) {
	type refusal struct {
		failure gcpsim.Failure
		code    codes.Code
		words   string
	}
	quota := gcpsim.Failure{Reason: "QUOTA_EXCEEDED", Message: "first"}
	each(t, map[string]refusal{
		"pool":                     {failedOperation(503, "RESOURCE_POOL_EXHAUSTED"), codes.ResourceExhausted, "the cloud's words"},
		"zone pool":                {failedOperation(503, "ZONE_RESOURCE_POOL_EXHAUSTED"), codes.ResourceExhausted, "the cloud's words"},
		"zone pool, detail":        {failedOperation(503, "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS"), codes.ResourceExhausted, "the cloud's words"},
		"quota":                    {failedOperation(403, "QUOTA_EXCEEDED", quota), codes.ResourceExhausted, "first; the cloud's words"},
		"any error counts":         {failedOperation(500, "INTERNAL_ERROR", quota), codes.ResourceExhausted, "first; the cloud's words"},
		"subnet, detail":           {failedOperation(400, "IP_SPACE_EXHAUSTED_WITH_DETAILS"), codes.ResourceExhausted, "the cloud's words"},
		"subnet, in the reply":     {gcpsim.Failure{Status: 400, Reason: "ipSpaceExhausted"}, codes.ResourceExhausted, "Error 400"},
		"pool, in the reply":       {gcpsim.Failure{Status: 503, Reason: "ZONE_RESOURCE_POOL_EXHAUSTED"}, codes.ResourceExhausted, "Error 503"},
		"quota, in the reply":      {gcpsim.Failure{Status: 403, Reason: "quotaExceeded"}, codes.ResourceExhausted, "Error 403"},
		"quota, in a reply of 429": {gcpsim.Failure{Status: 429, Reason: "QUOTA_EXCEEDED"}, codes.ResourceExhausted, "Error 429"},
		"another code with 429":    {failedOperation(429, "RESOURCE_EXHAUSTED"), codes.Internal, "the cloud's words"},
		"stockout":                 {failedOperation(503, "ZONE_RESOURCE_STOCKOUT"), codes.ResourceExhausted, "the cloud's words"},
		"pool capacity":            {failedOperation(503, "POOL_CAPACITY_INSUFFICIENT"), codes.ResourceExhausted, "the cloud's words"},
		"unsupported type":         {failedOperation(400, "MACHINE_TYPE_UNSUPPORTED"), codes.ResourceExhausted, "the cloud's words"},
		"unavailable":              {gcpsim.Failure{Status: 503, Message: "A n2 VM instance is currently unavailable in the z zone."}, codes.ResourceExhausted, "n2"},
		"reservation": {gcpsim.Failure{Status: 412, Message: "Specified reservation r does not have available resources for the request."},
			codes.ResourceExhausted, "reservation"},
		"GPU type": {gcpsim.Failure{Status: 404, Reason: "notFound", Message: "The resource 'projects/p/zones/z/acceleratorTypes/t4' was not found"},
			codes.ResourceExhausted, "t4"},
		"no HTTP status": {failedOperation(0, "INTERNAL_ERROR"), codes.Internal, "the cloud's words"},
		"machine type": {gcpsim.Failure{Status: 400, Reason: "invalid", Message: "Machine type with name 'n9' does not exist in zone 'z'."},
			codes.ResourceExhausted, "does not exist in zone"},
		"forbidden": {gcpsim.Failure{Status: 403, Reason: "forbidden", Message: "no"}, codes.Internal, "Error 403: no"},
	}, func(f *fixture, c refusal) {
		f.cloud.FailNext("instances.insert", c.failure)
		_, err := f.create(machine("new", labels{"team": "blue"}))
		f.fails(err, c.code, c.words)
		equal(f, "inserts", f.calls()["instances.insert"], 1)

		f.adopt("old", nil)
		f.cloud.FailNext("instances.delete", c.failure)
		f.fails(f.delete("old"), c.code, c.words)
	})
}

func TestDeleteOfAVMThatJustWentSucceeds(t *testing.T) {
	each(t, map[string]func(*fixture){
		"in the reply":     func(f *fixture) { f.before("instances.delete", func() { f.cloud.RemoveVM("node-a") }) },
		"in the operation": func(f *fixture) { f.cloud.FailNext("instances.delete", failedOperation(404, "RESOURCE_NOT_FOUND")) },
	}, func(f *fixture, vanish func(*fixture)) {
		f.adopt("node-a", nil)
		vanish(f)
		f.must(f.delete("node-a"))
	})
}

func TestLostOperationIsNotADeletedVM(t *testing.T) {
	f := parallel(t)
	f.adopt("node-a", nil)
	f.cloud.FailNext("zoneOperations.wait", gcpsim.Failure{Status: 404, Reason: "notFound"})
	f.fails(f.delete("node-a"), codes.Internal, "waiting for operation-")
}

func TestDeletionProtectionIsNeverLifted(t *testing.T) {
	f := parallel(t)
	f.patchSpec(`{"deletionProtection":true}`)
	f.launch("node-a", nil)
	f.fails(f.delete("node-a"), codes.Internal, "protected against deletion")
	equal(f, "resources", len(f.remaining()), 3)
}

func TestCreateOutlastsTransientErrors(t *testing.T) {
	type trouble struct {
		cause func(*fixture)
		// ids counts the distinct request IDs among that many inserts.
		inserts, ids int
	}
	each(t, map[string]trouble{
		"lost reply":     {func(f *fixture) { f.inject("instances.insert", sim.LostReply) }, 2, 1},
		"throttle, 503":  {func(f *fixture) { f.inject("instances.insert", sim.Throttle, sim.ServerError) }, 3, 1},
		"failing polls":  {func(f *fixture) { f.inject("zoneOperations.wait", sim.Throttle, sim.LostReply) }, 1, 1},
		"failing logins": {func(f *fixture) { f.inject("oauth2.token", sim.ServerError, sim.Throttle) }, 1, 1},
		"throttled operation": {func(f *fixture) {
			f.cloud.FailNext("instances.insert", failedOperation(403, "CONCURRENT_OPERATIONS_QUOTA_EXCEEDED"))
		}, 2, 2},
		"throttled operation with 429": {func(f *fixture) {
			f.cloud.FailNext("instances.insert", failedOperation(429, "RATE_LIMIT_EXCEEDED"))
		}, 2, 2},
		"429 without a reason": {func(f *fixture) { f.cloud.FailNext("instances.insert", gcpsim.Failure{Status: 429}) }, 2, 1},
		"a rate quota under the reason of the others": {func(f *fixture) {
			f.cloud.FailNext("instances.insert", gcpsim.Failure{Status: 429, Reason: "quotaExceeded", Message: "Quota exceeded for quota metric 'Queries'."})
		}, 2, 1},
		"too many operations on the VM": {func(f *fixture) {
			f.cloud.FailNext("instances.insert", failedOperation(403, "RESOURCE_OPERATION_RATE_EXCEEDED"))
		}, 2, 2},
		"a twin call wins the race": {func(f *fixture) { f.before("instances.insert", func() { f.adopt("node-a", nil) }) }, 1, 1},
	}, func(f *fixture, c trouble) {
		c.cause(f)
		f.launch("node-a", nil)
		ids := f.wire.requestIDs()
		equal(f, "inserts, request IDs, VMs", []int{len(ids), len(slices.Compact(ids)), f.world.Launches("node-a")}, []int{c.inserts, c.ids, 1})
	})
}

func TestCreateEndsWithItsContextAndCanBeResumed(t *testing.T) {
	f := parallel(t)
	f.cloud.StallOperations(true)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	waits := 0
	f.world.Intercept(sim.Hook{Before: func(call sim.Call) sim.Fault {
		f.world.Do(func(*sim.State) {
			if call.Kind == sim.Poll {
				if waits++; waits == 2 {
					cancel()
				}
			}
		})
		return sim.None
	}})
	_, err := f.driver.CreateMachine(ctx, &mcm.CreateMachineRequest{Machine: machine("node-a", nil), MachineClass: f.class, Secret: f.secret})
	f.fails(err, codes.Internal, "waiting for operation-")
	f.launch("node-a", nil)
	equal(f, "VMs", f.world.Launches("node-a"), 1)
}

func TestListThatGetsNoReplyEndsWithItsContext(t *testing.T) {
	f := parallel(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	f.before("instances.list", func() {
		cancel()
		<-t.Context().Done()
	})
	_, err := f.provider.ListMachines(ctx, &mcm.ListMachinesRequest{MachineClass: f.class, Secret: f.secret})
	f.fails(err, codes.Internal, "context canceled")
}

func TestVMIsBornWithTheNetworkTagsThatAreAllowedAndAccepted(t *testing.T) {
	f := parallel(t)
	f.world.Refuse("allow-db", sim.Invalid)
	f.world.Refuse("odd", sim.Invalid)
	f.world.Refuse("banned", sim.Policy)
	f.launch("node-a", labels{"team": "blue", "odd": "x", "banned": "x", "net:allow-web": "", "net:allow-db": "", "net:open-ssh": ""})
	equal(f, "labels", f.values("team"), []string{"blue", "blue", "blue"})
	equal(f, "network tags", f.networkTags(), classTags("allow-web"))
}

func TestVolumeIDs(t *testing.T) {
	f := parallel(t)
	csi := func(name, handle string) *corev1.PersistentVolumeSpec {
		return &corev1.PersistentVolumeSpec{PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: name, VolumeHandle: handle}}}
	}
	resp, err := f.driver.GetVolumeIDs(t.Context(), &mcm.GetVolumeIDsRequest{PVSpecs: []*corev1.PersistentVolumeSpec{
		csi("pd.csi.storage.gke.io", "projects/p/zones/z/disks/d"), csi("pd.csi.storage.gke.io", ""), csi("nfs.csi.k8s.io", "share"), {},
		{PersistentVolumeSource: corev1.PersistentVolumeSource{GCEPersistentDisk: &corev1.GCEPersistentDiskVolumeSource{PDName: "in-tree"}}},
	}})
	f.must(err)
	equal(f, "IDs", resp.VolumeIDs, []string{"projects/p/zones/z/disks/d", "in-tree"})
}

// It is not parallel, because the counters are global.
func TestMetricNames(t *testing.T) {
	f := newFixture(t)
	counters := func() map[string]float64 {
		families, err := prometheus.DefaultGatherer.Gather()
		f.must(err)
		values := map[string]float64{}
		for _, family := range families {
			for _, metric := range family.GetMetric() {
				if l := metric.GetLabel(); metric.Counter != nil && len(l) == 2 && l[0].GetValue() == "gcp" {
					values[family.GetName()+" "+l[1].GetValue()] = metric.GetCounter().GetValue()
				}
			}
		}
		return values
	}
	before := counters()
	m := f.launch("node-a", nil)
	ask(m, labels{"team": "blue", "net:allow-web": ""})
	f.before("instances.setLabels", func() { f.world.EditTags("instances/node-a", func(have labels) { have["scan"] = "ok" }) })
	f.world.Do(func(s *sim.State) { s.Get("disks/node-a-1").Hidden = true })
	f.expect(m, driver.Synced)
	_, err := f.list()
	f.must(err)
	f.inject("instances.delete", sim.Denied)
	f.fails(f.delete("node-a"), codes.Internal)
	f.must(f.delete("node-a"))

	grown := map[string]float64{}
	for name, value := range counters() {
		if value > before[name] {
			grown[name] = value - before[name]
		}
	}
	const ok = "mcm_cloud_api_requests_total "
	equal(f, "counters", grown, map[string]float64{
		ok + "instance_create": 1, ok + "instance_delete": 1, ok + "instance_list": 1, ok + "instance_get": 2, ok + "operations_get": 2,
		ok + "instance_list_labels": 1, ok + "instance_get_labels": 1, ok + "instance_set_labels": 1, ok + "instance_set_tags": 1,
		ok + "disk_list_labels": 1, ok + "disk_get_labels": 1, ok + "disk_set_labels": 2, ok + "operations_wait_labels": 2,
		"mcm_cloud_api_requests_failed_total instance_delete": 1, "mcm_cloud_api_requests_failed_total instance_set_labels": 1,
	})
}
