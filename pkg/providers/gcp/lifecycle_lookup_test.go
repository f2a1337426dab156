package gcp_test

import (
	"testing"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/gcpsim"
)

// classEdit changes a class or its Secret under a running VM.
type classEdit struct {
	apply func(*fixture)
	// refusal holds words of the error with which the VM's deletion is refused. It is empty if the VM is still found.
	refusal string
}

func specEdit(patch, refusal string) classEdit {
	return classEdit{func(f *fixture) { f.patchSpec(patch) }, refusal}
}

func (f *fixture) useProject(project string) {
	f.useWorkloadIdentity(false)
	f.secret.Data["projectID"] = []byte(project)
}

func classEdits() map[string]classEdit {
	return map[string]classEdit{
		"zone":            specEdit(`{"zone":"europe-west3-b"}`, ""),
		"zone and region": specEdit(`{"zone":"us-east1-b","region":"us-east1"}`, ""),
		"no such zone":    specEdit(`{"zone":"europe-west3-z"}`, ""),
		"cluster":         specEdit(`{"tags":["other","`+otherClusterTag+`","`+roleTag+`"]}`, otherClusterTag),
		"project":         {func(f *fixture) { f.useProject("elsewhere") }, ""},
		"project, with no rights on the first": {func(f *fixture) {
			f.useProject("elsewhere")
			f.always(sim.Denied, "instances.get", "instances.list")
		}, "in zone europe-west3-a of project sim-"},
	}
}

func TestVMIsNeverGoneBecauseItsClassWasEdited(t *testing.T) {
	each(t, classEdits(), func(f *fixture, edit classEdit) {
		m := f.launch("node-a", nil)
		edit.apply(f)
		_, statusErr := f.statusOf(m)
		_, createErr := f.create(m)
		for _, err := range []error{statusErr, createErr, f.deleteMachine(m)} {
			if edit.refusal == "" {
				f.must(err)
				continue
			}
			if err == nil || driver.CodeOf(err) == codes.NotFound {
				f.Fatalf("got %v, want a refusal", err)
			}
			f.contains(err.Error(), edit.refusal)
		}
		equal(f, "the VM is left", len(f.remaining()) > 0, edit.refusal != "")
		equal(f, "VMs", f.world.Launches("node-a"), 1)
	})
}

func TestLaunchWithAnUnknownOutcomeIsFoundAfterAnEdit(t *testing.T) {
	each(t, classEdits(), func(f *fixture, edit classEdit) {
		m := machine("node-a", nil)
		f.cloud.FailNext("zoneOperations.wait", gcpsim.Failure{Status: 403, Reason: "forbidden"})
		failed, err := f.create(m)
		f.fails(err, codes.Internal, "waiting for operation-")
		if failed != nil {
			m.Status.LastKnownState = failed.LastKnownState
		}
		edit.apply(f)
		status, statusErr := f.statusOf(m)
		created, createErr := f.create(m.DeepCopy())
		deleted, deleteErr := f.driver.DeleteMachine(f.Context(), &mcm.DeleteMachineRequest{Machine: m, MachineClass: f.class, Secret: f.secret})
		equal(f, "VMs", f.world.Launches("node-a"), 1)
		for _, err := range []error{statusErr, createErr, deleteErr} {
			if edit.refusal == "" {
				f.must(err)
			} else {
				// MCM keeps the LastKnownState after this code.
				f.fails(err, codes.Unavailable, edit.refusal)
			}
		}
		if edit.refusal != "" {
			equal(f, "the state after the delete", deleted.LastKnownState, m.Status.LastKnownState)
			return
		}
		id := "gce:///" + f.cloud.Project() + "/europe-west3-a/node-a"
		equal(f, "providerIDs", []string{status.ProviderID, created.ProviderID}, []string{id, id})
		equal(f, "left", f.remaining(), nil)
	})
}

func TestLaunchThatMadeNoVMDoesNotTieAMachineToItsPlace(t *testing.T) {
	each(t, map[string]func(*fixture){
		"mistyped project": func(f *fixture) { f.useProject("mistyped") },
		"server errors in another zone": func(f *fixture) {
			f.patchSpec(`{"zone":"europe-west3-b"}`)
			f.inject("instances.insert", sim.ServerError, sim.ServerError, sim.ServerError, sim.ServerError)
		},
	}, func(f *fixture, spoil func(*fixture)) {
		m := machine("node-a", nil)
		spoil(f)
		failed, err := f.create(m)
		f.fails(err, codes.Internal)
		if failed != nil {
			m.Status.LastKnownState = failed.LastKnownState
		}
		f.class.ProviderSpec.Raw, f.secret.Data = f.cloud.Spec("demo", nil), f.cloud.Secret()
		_, err = f.statusOf(m)
		f.fails(err, codes.NotFound)
		_, err = f.create(m)
		f.must(err)
		equal(f, "providerID", m.Spec.ProviderID, "gce:///"+f.cloud.Project()+"/europe-west3-a/node-a")
	})
}

func TestZoneThatAnswers403(t *testing.T) {
	const zone, cause = "europe-west3-z", "does not exist, or the project may not use it"
	f := parallel(t)
	f.cloud.ForbidUnknownZones(true)
	f.patchSpec(`{"zone":"` + zone + `"}`)
	m := machine("node-a", labels{"team": "blue"})
	_, err := f.create(m)
	f.fails(err, codes.Internal, zone)
	_, err = f.statusOf(m)
	f.fails(err, codes.NotFound)
	f.fails(f.deleteMachine(m), codes.NotFound)
	listed, err := f.list()
	f.must(err)
	equal(f, "list", listed, labels{})
	equal(f, "calls", f.calls(), map[string]int{"instances.insert": 1, "instances.get": 3, "instances.list": 1})

	// A providerID shows that the zone once took a VM, which may still run.
	m.Spec.ProviderID = "gce:///" + f.cloud.Project() + "/" + zone + "/node-a"
	_, err = f.statusOf(m)
	f.fails(err, codes.Internal, "zone "+zone, cause)
	f.fails(f.deleteMachine(m), codes.Internal, "zone "+zone, cause)
	f.expect(m, driver.CloudError, zone, cause)
	f.expectVolume(f.forged("pv-a", "projects/$P/zones/"+zone+"/disks/pv-a"), driver.CloudError, zone, cause)
}

func TestListThatIsOnlyAWarningMakesNoVMGone(t *testing.T) {
	f := parallel(t)
	m := f.adopt("node-a", nil)
	f.cloud.DenyPermission("compute.instances.get", true)
	f.cloud.WarnInLists("europe-west3-a", "LIST_OVERHEAD_QUOTA_EXCEED")
	f.fails(f.deleteMachine(m), codes.Internal, "LIST_OVERHEAD_QUOTA_EXCEED")
	f.ends(f.observe().Err, unknown, "LIST_OVERHEAD_QUOTA_EXCEED")
}
