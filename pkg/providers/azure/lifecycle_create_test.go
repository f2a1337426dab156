package azure_test

import (
	"fmt"
	"testing"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/azuresim"
)

func (f *fixture) failLaunches(fault sim.LaunchFault) {
	f.world.FailLaunches(func(string) sim.LaunchFault { return fault })
}

// launchOnce is one try of the router's search, with the class's tags and these.
func (f *fixture) launchOnce(extra kv) error {
	classTags := kv{"kubernetes.io-cluster-" + cluster: "1", "kubernetes.io-role-node": "1"}
	for key, text := range extra {
		classTags[key] = text
	}
	_, err := f.provider.CreateMachine(f.Context(), &mcm.CreateMachineRequest{Machine: newMachine("vm", nil), MachineClass: f.class, Secret: f.secret},
		tags.NewPlan(f.provider.Rules(), tags.Request{}, tags.Class{Tags: classTags}, tags.Operator{}).Launch("vm"))
	return err
}

func neverAllocated(vm *azuresim.VM) {
	vm.ProvisioningState, vm.PowerState, vm.Failure = "Failed", "", failure(200, "AllocationFailed", "no room")
}

func TestCallsPerMachine(t *testing.T) {
	f := setup(t)
	m := newMachine("vm", blue)
	_, err := f.statusOf(m)
	f.wantError(err, codes.NotFound)
	f.wantCalls("status", map[string]int{"VirtualMachines.Get": 1})
	f.must(f.create(m))
	f.wantCalls("create", map[string]int{"NetworkInterfaces.Get": 1, putNIC: 1, putVM: 1, "Operations.Get": 2})
	f.must(f.deleteMachine(m))
	f.wantCalls("delete", map[string]int{"VirtualMachines.Get": 1, "VirtualMachines.Delete": 1, "Operations.Get": 1})
	f.equal("resources left", len(f.world.All()), 0)
}

func TestDeadVMOfAnInterruptedLaunchIsReplaced(t *testing.T) {
	t.Parallel()
	for name, interrupt := range map[string]func(*fixture){
		"before the cleanup": func(f *fixture) { f.cloud.EditVM("vm", neverAllocated) },
		"still shown as starting": func(f *fixture) {
			f.cloud.EditVM("vm", func(vm *azuresim.VM) { neverAllocated(vm); vm.PowerState = "starting" })
		},
		"with a reserved NIC": func(f *fixture) {
			f.cloud.EditVM("vm", neverAllocated)
			f.cloud.KeepPartsOf("vm")
			f.cloud.Fail("NetworkInterfaces.Delete", failure(400, "NicReservedForAnotherVm", "wait"))
		},
		"before the allocation failed": func(f *fixture) {
			f.cloud.EditVM("vm", func(vm *azuresim.VM) { vm.ProvisioningState = "Creating" })
			f.afterCalls("VirtualMachines.Get", 3, func() { f.cloud.EditVM("vm", neverAllocated) })
		},
		"during the cleanup": func(f *fixture) {
			f.cloud.EditVM("vm", func(vm *azuresim.VM) { vm.ProvisioningState = "Deleting" })
			f.afterCalls("VirtualMachines.Get", 3, func() { f.cloud.RemoveVM("vm") })
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.adopt("vm", nil)
			interrupt(f)
			_, err := f.status()
			f.wantError(err, codes.NotFound)
			f.must(f.create(newMachine("vm", blue)))
			f.wantTag("vm", "team", "blue")
			_, err = f.status()
			f.must(err)
		})
	}
}

func TestInterruptedLaunchThatSucceedsIsAdopted(t *testing.T) {
	f := setup(t)
	f.adopt("vm", nil)
	f.cloud.EditVM("vm", func(vm *azuresim.VM) { vm.ProvisioningState = "Creating" })
	f.afterCalls("VirtualMachines.Get", 2, func() { f.cloud.EditVM("vm", func(vm *azuresim.VM) { vm.ProvisioningState = "Succeeded" }) })
	f.must(f.create(newMachine("vm", nil)))
	f.wantCalls("calls", map[string]int{"NetworkInterfaces.Get": 1, "VirtualMachines.Get": 3})
}

func TestFailedVMStaysIfItsMachineHasAProviderID(t *testing.T) {
	f := setup(t)
	m := f.adopt("vm", nil)
	f.cloud.EditVM("vm", neverAllocated)
	_, err := f.statusOf(m)
	f.must(err)
	f.must(f.create(m))
	f.equal("writes", f.world.Counts().Of(sim.Create, sim.Delete), 0)
}

func TestVMWhoseLastUpdateFailedIsAlive(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		power string
		agent bool
	}{"running": {power: "running"}, "starting": {power: "starting"}, "power state missing": {agent: true}} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			m := f.adopt("vm", blue)
			f.cloud.EditVM("vm", func(vm *azuresim.VM) {
				vm.ProvisioningState, vm.Failure = "Failed", failure(200, "AttachDiskWhileBeingDetached", "busy")
				vm.PowerState, vm.AgentReady = c.power, c.agent
			})
			_, err := f.status()
			f.must(err)
			f.must(f.create(newMachine("vm", nil)))
			f.equal("writes", f.world.Counts().Of(sim.Create, sim.Delete), 0)
			f.syncTogether(m)
		})
	}
}

func TestVMThatDiedShowsAzuresReasonForOneMoreRead(t *testing.T) {
	f := setup(t)
	machines := f.fleet(7, nil)
	f.failLaunches(sim.DiesAtOnce)
	dead := newMachine("dead", nil)
	f.must(f.create(dead))
	f.world.ResetCounts()
	results := f.pass(append(machines, dead)...)
	f.equal("reasons", []driver.Reason{results["dead"].Reason, results["vm0000"].Reason}, []driver.Reason{driver.VMNotFound, driver.Synced})
	f.contains(results["dead"].Message, "InternalOperationError: Operation abandoned")
	f.equal("known to be dead", results["dead"].Differs, true)
	f.wantCalls("calls", map[string]int{"VirtualMachines.List": 1, "VirtualMachines.Get": 1, "Disks.List": 1, "NetworkInterfaces.List": 1})
}

func TestRefusedLaunchesAreCheapAndLeaveNothing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		refuse func(*sim.World)
		calls  map[string]int
	}{
		"at the NIC": {func(w *sim.World) { w.Refuse("try", sim.Policy) }, map[string]int{"NetworkInterfaces.Get": 1, putNIC: 1}},
		"at the VM": {func(w *sim.World) { w.Require("fund", true) },
			map[string]int{"NetworkInterfaces.Get": 1, putNIC: 1, putVM: 1, "VirtualMachines.Get": 1, "NetworkInterfaces.Delete": 1, "Operations.Get": 2}},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			c.refuse(f.world)
			for try := range 60 {
				f.equal("a tag may be the cause", driver.AsError(f.launchOnce(kv{"try": fmt.Sprint(try)})).TagRefusal, true)
				f.equal("resources left", len(f.world.All()), 0)
				f.wantCalls("calls", c.calls)
			}
			f.must(f.launchOnce(kv{"fund": "42"}))
			f.wantTag("vm", "fund", "42")
			f.wantTag("vm", "try", absent)
		})
	}
}

func TestPartsOfAnEarlierTryGetTheTagsOfTheLaunchThatSucceeds(t *testing.T) {
	f := setup(t)
	f.set("properties.storageProfile.dataDisks", imageDisk)
	f.cloud.Fail(putVM, azuresim.Failure{Status: 503, Code: "ServiceUnavailable", RetryAfter: 600})
	f.wantError(f.create(newMachine("vm", kv{"team": "red", "old": "1"})), codes.Internal)
	f.equal("resources left", len(f.world.All()), 2)
	f.cloud.Fail(putVM, noFailure)
	f.must(f.create(newMachine("vm", blue)))
	f.wantTag("vm", "team", "blue")
	f.wantTag("vm", "old", absent)
}

func TestTagRefusalPromisesThatThereIsNoVM(t *testing.T) {
	t.Parallel()
	byPolicy := func(status int, words string) azuresim.Failure {
		return failure(status, "RequestDisallowedByPolicy", words)
	}
	for name, c := range map[string]struct {
		prepare   func(*fixture)
		refusal   bool
		resources int
	}{
		"a disk's tag, in the operation": {func(f *fixture) { f.cloud.Fail(putVM, byPolicy(200, "Require a tag on disks")) }, true, 0},
		"no tag, in the operation":       {func(f *fixture) { f.cloud.Fail(putVM, byPolicy(200, "Allowed disk types")) }, false, 0},
		"the dead VM cannot be removed": {func(f *fixture) {
			f.cloud.Fail(putVM, byPolicy(200, "Require a tag on disks"))
			f.cloud.Fail("VirtualMachines.Delete", failure(409, "ScopeLocked", "locked"))
		}, false, 4},
		"the repeat of a request that landed": {func(f *fixture) {
			f.once(putVM, sim.LostReply)
			f.afterCalls(putVM, 1, func() { f.cloud.Fail(putVM, byPolicy(403, "new policy")) })
		}, false, 4},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			c.prepare(f)
			f.equal("TagRefusal", driver.AsError(f.launchOnce(nil)).TagRefusal, c.refusal)
			f.equal("resources", len(f.world.All()), c.resources)
		})
	}
}

func TestDiskOfAnEarlierVMBlocksOnlyOneTry(t *testing.T) {
	f := setup(t)
	f.adopt("vm", nil)
	f.cloud.KeepPartsOf("vm")
	f.cloud.RemoveVM("vm")
	f.wantError(f.create(newMachine("vm", nil)), codes.Internal, "ConflictingUserInput")
	f.must(f.create(newMachine("vm", nil)))
}

func TestVMThatIsNotVisibleYetIsDeleted(t *testing.T) {
	f := setup(t)
	m := f.adopt("vm", nil)
	f.cloud.Fail("VirtualMachines.Get", failure(404, "ResourceNotFound", "not yet"))
	f.must(f.deleteMachine(m))
	f.equal("resources left", len(f.world.All()), 0)
}

func TestOneFailedLoginIsRetried(t *testing.T) {
	t.Parallel()
	for _, action := range []string{"Token", "OpenIDConfiguration"} {
		t.Run(action, func(t *testing.T) {
			f := setup(t)
			f.once(action, sim.Denied)
			m := newMachine("vm", blue)
			f.must(f.create(m))
			f.equal("tries", f.calls(action), 2)

			f.start()
			f.once(action, sim.Denied)
			f.syncTogether(m)
		})
	}
}

func TestUnreachableTokenIssuerIsTransient(t *testing.T) {
	f := setup(t)
	f.cloud.Fail("Token", failure(400, "invalid_request", "AADSTS90061: Request to External OIDC endpoint failed."))
	f.equal("transient", f.wantReason(f.adopt("vm", blue), driver.CloudError, "AADSTS90061").Transient, true)
}
