package gcp_test

import (
	"fmt"
	"net/http"
	"path"
	"sync"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/gcpsim"
)

func TestCallsPerMachine(t *testing.T) {
	f := parallel(t)
	_, err := f.status()
	f.fails(err, codes.NotFound)
	equal(f, "calls for a status", f.calls(), map[string]int{"instances.get": 1})
	m := f.launch("node-a", labels{"team": "blue"})
	equal(f, "calls for a create", f.calls(), map[string]int{"instances.insert": 1, "zoneOperations.wait": 1})
	f.must(f.deleteMachine(m))
	equal(f, "calls for a delete", f.calls(), map[string]int{"instances.get": 1, "instances.delete": 1, "zoneOperations.wait": 1})
}

func TestLackOfRoomWithStatus429IsNoThrottle(t *testing.T) {
	each(t, map[string]sim.LaunchFault{"capacity": sim.NoCapacity, "quota": sim.OverQuota}, func(f *fixture, fault sim.LaunchFault) {
		f.cloud.ExhaustWith429(true)
		var launches int
		f.world.FailLaunches(func(string) sim.LaunchFault {
			if launches++; launches > 1 {
				return sim.Launches
			}
			return fault
		})
		_, err := f.create(machine("node-a", nil))
		f.fails(err, codes.ResourceExhausted)
		equal(f, "inserts", f.calls()["instances.insert"], 1)
	})
}

func TestVMThatAFailedLaunchLeftIsDeletedOnlyIfItIsDown(t *testing.T) {
	type outcome struct {
		code      codes.Code
		resources int
	}
	each(t, map[string]outcome{
		"TERMINATED": {codes.ResourceExhausted, 0},
		"REPAIRING":  {codes.ResourceExhausted, 3},
		"RUNNING":    {codes.OK, 3},
	}, func(f *fixture, want outcome) {
		f.cloud.FailNext("instances.insert", failedOperation(503, "ZONE_RESOURCE_POOL_EXHAUSTED"))
		f.before("zoneOperations.wait", func() {
			f.adopt("node-a", nil)
			f.cloud.SetStatus("node-a", path.Base(f.Name()))
		})
		_, err := f.create(machine("node-a", nil))
		equal(f, "code", driver.CodeOf(err), want.code)
		equal(f, "resources", len(f.remaining()), want.resources)
	})
}

func TestVMIsAdoptedOnlyOnceItsLaunchHasSucceeded(t *testing.T) {
	type ending struct {
		end  func(*fixture)
		code codes.Code
	}
	each(t, map[string]ending{
		"it starts":        {func(f *fixture) { f.cloud.SetStatus("node-a", "RUNNING") }, codes.OK},
		"there is no room": {func(f *fixture) { f.cloud.RemoveVM("node-a") }, codes.NotFound},
	}, func(f *fixture, c ending) {
		f.adopt("node-a", nil)
		f.cloud.SetStatus("node-a", "STAGING")
		end := sync.OnceFunc(func() { c.end(f) })
		f.world.Intercept(sim.Hook{After: func(call sim.Call) {
			if call.Kind == sim.Read {
				end()
			}
		}})
		_, err := f.status()
		equal(f, "code", driver.CodeOf(err), c.code)
		equal(f, "gets", f.calls()["instances.get"], 2)
	})
}

func TestRepeatedCreateThatIsRefusedFindsTheFirstVM(t *testing.T) {
	f := parallel(t)
	f.launch("node-a", nil)
	f.world.Refuse("team", sim.Policy)
	f.calls()
	f.launch("node-a", labels{"team": "blue"})
	equal(f, "calls", f.calls(), map[string]int{"instances.insert": 1, "instances.get": 1})
}

func TestWhichRefusalsStartASearchForTags(t *testing.T) {
	type refusal struct {
		failure gcpsim.Failure
		search  bool
	}
	policy := func(message string) gcpsim.Failure {
		return gcpsim.Failure{InOperation: true, Status: 412, Reason: "CONDITION_NOT_MET", Message: message}
	}
	denial := func(permission, vm string) gcpsim.Failure {
		return gcpsim.Failure{Status: http.StatusForbidden, Reason: "forbidden", Message: "Required '" + permission + "' permission for 'projects/p/zones/z/instances/" + vm + "'"}
	}
	badField := func(field, value string) gcpsim.Failure {
		return gcpsim.Failure{Status: 400, Reason: "invalid", Message: "Invalid value for field '" + field + "': '" + value + "'."}
	}
	each(t, map[string]refusal{
		"custom constraint":          {policy(`Operation denied by custom org policy: ["customConstraints/custom.x": "No."]`), true},
		"Google's constraint":        {policy("Constraint constraints/compute.vmExternalIpAccess violated for project p."), false},
		"a label's value":            {badField("resource.labels", ""), true},
		"a network tag":              {badField("resource.tags.items[3]", "x"), true},
		"an image called tag":        {badField("resource.disks[0].initializeParams.sourceImage", "linux-tag-1"), false},
		"user data that sets labels": {badField("resource.metadata.items[0].value", "echo 'hi'; kubelet --node-labels=a=b"), false},
		"a service account called labels": {gcpsim.Failure{InOperation: true, Status: 400, Reason: "SERVICE_ACCOUNT_ACCESS_DENIED",
			Message: "The user does not have access to service account 'labels@p.iam.gserviceaccount.com'."}, false},
		// Every launch of the class has its identity label and network tags.
		"right to label":            {denial("compute.instances.setLabels", "a"), false},
		"right to set network tags": {denial("compute.instances.setTags", "a"), false},
		"a VM called tag":           {denial("compute.instances.create", "price-tag-1"), false},
		"server error":              {gcpsim.Failure{InOperation: true, Status: 500, Reason: "INTERNAL_ERROR", Message: "Could not store labels."}, false},
	}, func(f *fixture, c refusal) {
		f.cloud.FailNext("instances.insert", c.failure)
		_, err := f.create(machine("node-a", labels{"team": "blue"}))
		equal(f, "launched by a second try", err == nil, c.search)
	})
}

func TestRoleThatCannotLabelVMsLaunchesAClassWithoutLabels(t *testing.T) {
	f := parallel(t)
	f.patchSpec(`{"labels":null}`)
	f.cloud.DenyPermission("compute.instances.setLabels", true)
	f.launch("node-a", labels{"team": "blue"})
	equal(f, "the VM's label", f.values("team")[0], "-")
}

func TestLaunchWithoutARequiredLabelNamesIt(t *testing.T) {
	f := parallel(t)
	f.world.Require("fund", true)
	_, err := f.create(machine("node-a", nil))
	f.fails(err, codes.Internal, "fund is required")
}

func TestRoleThatCannotLabelDisksPaysForOneRefusedInsert(t *testing.T) {
	const machines = 8
	f := parallel(t)
	f.patchSpec(`{"disks":[{"boot":true,"image":"i"},{"labels":{"use":"db"}}]}`)
	f.cloud.DenyPermission("compute.disks.setLabels", true)
	var launches sync.WaitGroup
	for i := range machines - 1 {
		launches.Go(func() {
			if _, err := f.create(machine(fmt.Sprint("node-", i), labels{"team": "blue"})); err != nil {
				f.Error(err)
			}
		})
	}
	launches.Wait()
	m := f.launch("node-a", labels{"team": "blue"})
	equal(f, "inserts", f.calls()["instances.insert"], machines+1)
	equal(f, "labels", f.values("team"), []string{"blue", "-", "-"})
	f.expect(m, driver.PermissionDenied, "compute.disks.setLabels was denied", "disk node-a")
}

func TestDenialOfDiskLabelsInTheOperation(t *testing.T) {
	f := parallel(t)
	f.patchSpec(`{"disks":[{"boot":true,"image":"i"}]}`)
	f.cloud.FailNext("instances.insert", gcpsim.Failure{InOperation: true, Status: 403, Reason: "PERMISSIONS_ERROR",
		Message: "Required 'compute.disks.setLabels' permission for 'projects/p/zones/z/disks/first'"})
	f.launch("first", nil)
	f.launch("node-a", nil)
	equal(f, "labels", f.values("name"), []string{"demo", "-"})
	equal(f, "inserts", f.calls()["instances.insert"], 3)
}

func TestDiskNeverLosesAnIdentityLabelOfItsOwn(t *testing.T) {
	f := parallel(t)
	f.cloud.DenyPermission("compute.disks.setLabels", true)
	_, err := f.create(machine("node-a", labels{"team": "blue"}))
	f.fails(err, codes.Internal, "compute.disks.setLabels")
	equal(f, "inserts", f.calls()["instances.insert"], 1)
}

func TestOneRefusedLoginOrTokenIsRetried(t *testing.T) {
	each(t, map[string]func(*fixture){
		"key": func(f *fixture) { f.inject("oauth2.token", sim.Denied) },
		"token exchange": func(f *fixture) {
			f.useWorkloadIdentity(true)
			f.inject("sts.token", sim.Denied)
		},
		"impersonation": func(f *fixture) {
			f.useWorkloadIdentity(true)
			f.inject("iamcredentials.generateAccessToken", sim.Denied)
		},
	}, func(f *fixture, failOnce func(*fixture)) {
		failOnce(f)
		f.expect(f.adopt("node-a", labels{"team": "blue"}), driver.Synced)
		f.cloud.FailNext("instances.insert", gcpsim.Failure{Status: 401, Reason: "authError"})
		f.launch("node-b", nil)
	})
}

func TestListThatRepeatsItsPageTokenEnds(t *testing.T) {
	f := parallel(t)
	f.adopt("node-a", nil)
	f.cloud.RepeatPageTokens()
	_, err := f.list()
	f.fails(err, codes.Internal, "repeats a page token")
	f.ends(f.observe().Err, unknown, "repeats a page token")
	equal(f, "calls", f.calls(), map[string]int{"instances.list": 4})
}

func TestDeleteWithoutTheRightToGetOutlastsALaggingList(t *testing.T) {
	f := parallel(t)
	f.cloud.DenyPermission("compute.instances.get", true)
	f.world.HideNewVMs(true)
	m := f.launch("node-a", nil)
	f.world.Intercept(sim.Hook{After: func(call sim.Call) { f.world.HideNewVMs(call.Action != "instances.list") }})
	f.must(f.deleteMachine(m))
	equal(f, "left", f.remaining(), nil)
}

func TestOnlyTheVMsOwnNotFoundMeansGone(t *testing.T) {
	each(t, map[string]gcpsim.Failure{
		"the project":  {Status: 404, Reason: "notFound", Message: "The resource 'projects/p' was not found"},
		"its disk":     {InOperation: true, Status: 404, Reason: "RESOURCE_NOT_FOUND", Message: "The resource 'projects/p/zones/z/disks/node-a' was not found"},
		"another code": {InOperation: true, Status: 404, Reason: "NETWORK_NOT_FOUND", Message: "Network 'n' was not found."},
	}, func(f *fixture, failure gcpsim.Failure) {
		m := f.adopt("node-a", labels{"team": "blue"})
		f.cloud.FailNext("instances.delete", failure)
		f.fails(f.deleteMachine(m), codes.Internal, failure.Message)
		f.cloud.FailNext("instances.setLabels", failure)
		f.expect(m, driver.CloudError, failure.Reason)
	})
}
