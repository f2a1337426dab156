package azure_test

import (
	"net/http"
	"testing"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/azuresim"
)

const imageDisk = `[{"name":"tools","diskSizeGB":8,"storageAccountType":"Premium_LRS","imageRef":{"urn":"corp:data:std:1"}}]`

const putVM, putNIC, putDisk = "VirtualMachines.Create", "NetworkInterfaces.Create", "Disks.Create"

var noFailure azuresim.Failure

func failure(status int, code, message string) azuresim.Failure {
	return azuresim.Failure{Status: status, Code: code, Message: message}
}

func TestCreateFailureCodes(t *testing.T) {
	t.Parallel()
	const vm = putVM
	for name, c := range map[string]struct {
		action  string
		failure azuresim.Failure
		code    codes.Code
		left    int
	}{
		"zone is full":                 {vm, failure(200, "ZonalAllocationFailed", "no room"), codes.ResourceExhausted, 0},
		"region is full":               {vm, failure(200, "AllocationFailed", "no room"), codes.ResourceExhausted, 0},
		"size unavailable":             {vm, failure(409, "SkuNotAvailable", "not here"), codes.ResourceExhausted, 0},
		"resource quota":               {vm, failure(400, "ResourceQuotaExceeded", "too much"), codes.ResourceExhausted, 0},
		"core quota":                   {vm, failure(409, "OperationNotAllowed", "It results in Exceeding approved cores Quota"), codes.ResourceExhausted, 0},
		"size unsupported":             {vm, failure(400, "BadRequest", "The size is Not Supported here"), codes.ResourceExhausted, 0},
		"no room for disk":             {"Disks.Create", failure(409, "SkuNotAvailable", "not here"), codes.ResourceExhausted, 0},
		"other prohibition":            {vm, failure(409, "OperationNotAllowed", "The quota is fine"), codes.Internal, 0},
		"zone too narrow":              {vm, failure(200, "OverconstrainedZonalAllocationRequest", "no room"), codes.ResourceExhausted, 0},
		"region too narrow":            {vm, failure(200, "OverConstrainedAllocationRequest", "no room"), codes.ResourceExhausted, 0},
		"region closed":                {vm, failure(400, "RegionDoesNotAllowProvisioning", "not here"), codes.ResourceExhausted, 0},
		"quota":                        {vm, failure(409, "QuotaExceeded", "too much"), codes.ResourceExhausted, 0},
		"size not in the set":          {vm, failure(400, "InvalidParameter", "the requested size D2 is not available in the cluster"), codes.ResourceExhausted, 0},
		"size not in the unit":         {vm, failure(409, "OperationNotAllowed", "The requested VM size D2 may not be available"), codes.ResourceExhausted, 0},
		"subnet is full":               {putNIC, failure(400, "SubnetIsFull", "no address"), codes.ResourceExhausted, 0},
		"subnet fills up":              {putNIC, failure(200, "SubnetIsFull", "no address"), codes.ResourceExhausted, 0},
		"too many NICs":                {putNIC, failure(400, "NetworkInterfaceCountLimitReached", "too many"), codes.ResourceExhausted, 0},
		"other parameter":              {vm, failure(400, "InvalidParameter", "wrong"), codes.Internal, 0},
		"internal error":               {vm, failure(200, "InternalOperationError", "sorry"), codes.Internal, 0},
		"unknown outcome":              {vm, azuresim.Failure{Status: 503, Code: "ServiceUnavailable", Message: "later", RetryAfter: 600}, codes.Internal, 2},
		"lost operation":               {"Operations.Get", failure(404, "NotFound", "lost"), codes.Internal, 1},
		"image at an unserved version": {"Images.Get", failure(404, "InvalidResourceType", "version"), codes.Internal, 0},
		"other bad request":            {vm, failure(400, "BadRequest", "wrong"), codes.Internal, 0},
		"failed boot":                  {vm, failure(200, "OSProvisioningTimedOut", "no boot"), codes.Internal, 4},
		"NIC refused":                  {"NetworkInterfaces.Create", failure(400, "BadRequest", "not supported"), codes.Internal, 0},
		"no OS image":                  {"Images.Get", failure(404, "NotFound", "no image"), codes.NotFound, 0},
		"no terms":                     {"Agreements.Get", failure(404, "NotFound", "no terms"), codes.NotFound, 0},
		"terms refused":                {"Agreements.Create", failure(403, "AuthorizationFailed", "no right"), codes.Internal, 0},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.set("properties.storageProfile.imageReference", `{"urn":"corp:linux:stable:1"}`)
			f.set("properties.storageProfile.dataDisks", imageDisk)
			f.cloud.Fail(c.action, c.failure)
			f.wantError(f.create(newMachine("vm", nil)), c.code, c.failure.Code+": "+c.failure.Message)
			f.equal("resources after the failure", len(f.world.All()), c.left)
			f.cloud.Fail(c.action, noFailure)
			f.must(f.delete("vm"))
			f.equal("resources after deletion", len(f.world.All()), 0)
		})
	}
}

func TestMissingDataDiskImageIsInternal(t *testing.T) {
	f := setup(t)
	f.set("properties.storageProfile.dataDisks", imageDisk)
	f.cloud.Fail("Images.Get", failure(404, "NotFound", "no image"))
	f.wantError(f.create(newMachine("vm", nil)), codes.Internal, "corp:data:std:1")
}

func TestFailedCleanupKeepsTheCode(t *testing.T) {
	f := setup(t)
	f.cloud.Fail("VirtualMachines.Create", failure(200, "AllocationFailed", "no room"))
	f.cloud.Fail("VirtualMachines.Delete", failure(409, "ScopeLocked", "locked"))
	f.wantError(f.create(newMachine("vm", nil)), codes.ResourceExhausted, "AllocationFailed")
}

func TestCleanupSparesAHealthyVM(t *testing.T) {
	f := setup(t)
	f.cloud.Fail("VirtualMachines.Create", failure(409, "SkuNotAvailable", "not here"))
	f.before("VirtualMachines.Create", sim.None, func() { f.adopt("vm", nil) })
	f.wantError(f.create(newMachine("vm", nil)), codes.ResourceExhausted)
	f.equal("deletes", f.world.Counts().Of(sim.Delete), 0)
}

func TestOtherCloudFailuresAreInternal(t *testing.T) {
	t.Parallel()
	for _, refusal := range []azuresim.Failure{
		failure(401, "ExpiredAuthenticationToken", "expired"),
		failure(403, "AuthorizationFailed", "no right"),
		{Status: 429, Code: "TooManyRequests", Message: "slow down", RetryAfter: 600},
		failure(404, "SubscriptionNotFound", "no subscription"),
		failure(404, "InvalidResourceType", "no such version"),
		failure(404, "", "a gateway"),
	} {
		t.Run(refusal.Code, func(t *testing.T) {
			f := setup(t)
			for _, action := range []string{"NetworkInterfaces.Get", "VirtualMachines.Get", "ResourceGraph.Resources"} {
				f.cloud.Fail(action, refusal)
			}
			for _, err := range f.lifecycle() {
				f.wantError(err, codes.Internal, refusal.Code)
			}
			if refusal.Status == http.StatusNotFound {
				f.equal("taken for gone", driver.AsError(f.observe("vm").Err).Reason == driver.VMNotFound, false)
				f.cloud.Fail("VirtualMachines.Get", noFailure)
				f.cloud.Fail("VirtualMachines.Delete", refusal)
				f.wantError(f.delete("vm"), codes.Internal, refusal.Message)
			}
		})
	}
}

func TestLifecycleRetriesAThrottleAndAwaitsOperations(t *testing.T) {
	f := setup(t)
	f.once("VirtualMachines.Create", sim.Throttle)
	f.cloud.SlowOperations(1)
	f.must(f.create(newMachine("vm", nil)))
	f.equal("throttled calls", f.world.Counts().Throttled, 1)
	f.equal("polls", f.world.Counts().Of(sim.Poll), 4)
}

func TestRepeatedCreateLeavesARunningVMAlone(t *testing.T) {
	f := setup(t)
	f.world.HideNewVMs(true)
	first := newMachine("vm", map[string]string{"team": "blue"})
	f.must(f.create(first))
	f.wantTag("vm", "team", "blue")
	f.cloud.AttachVolume("vm")
	f.world.ResetCounts()

	f.secret.Data["userData"] = []byte("another bootstrap token")
	second := newMachine("vm", map[string]string{"team": "red"})
	f.must(f.create(second))
	f.equal("providerID", second.Spec.ProviderID, first.Spec.ProviderID)
	f.equal("writes", f.world.Counts().Of(sim.Create, sim.TagWrite, sim.Delete), 0)
}

func TestCreateSurvivesALostReply(t *testing.T) {
	t.Parallel()
	for _, action := range []string{"NetworkInterfaces.Create", "VirtualMachines.Create"} {
		t.Run(action, func(t *testing.T) {
			f := setup(t)
			f.once(action, sim.LostReply)
			f.must(f.create(newMachine("vm", nil)))
			f.equal("tries", f.calls(action), 2)
			f.equal("launches", f.world.Launches("vm"), 1)
			f.equal("rewrites of the VM", f.world.Resources("vm")[0].Version, 0)
		})
	}
}

func TestCreateDoesNotReturnAVMThatIsBeingDeleted(t *testing.T) {
	f := setup(t)
	m := f.adopt("vm", nil)
	f.cloud.EditVM("vm", func(vm *azuresim.VM) { vm.ProvisioningState = "Deleting" })
	f.wantError(f.create(m), codes.Internal, "Deleting")
}

func TestTagThatIsRefusedAfterTheNICDoesNotStopTheLaunch(t *testing.T) {
	t.Parallel()
	for name, refusal := range map[string]sim.Refusal{"policy": sim.Policy, "invalid": sim.Invalid} {
		for _, action := range []string{putDisk, putVM} {
			t.Run(name+" at "+action, func(t *testing.T) {
				f := setup(t)
				f.set("properties.storageProfile.dataDisks", imageDisk)
				f.before(action, sim.None, func() { f.world.Refuse("team", refusal) })
				f.must(f.create(newMachine("vm", map[string]string{"team": "blue"})))
				f.equal("launches", f.world.Launches("vm"), 1)
				f.wantTag("vm", "team", absent)
			})
		}
	}
}

func TestUpstreamVMsAreFoundByTheClassesSpelling(t *testing.T) {
	f := setup(t)
	f.set("location", `"NorthEurope"`)
	_, err := f.status()
	f.wantError(err, codes.NotFound)

	f.adopt("vm", nil)
	status, err := f.status()
	f.must(err)
	f.equal("status", status, &mcm.GetMachineStatusResponse{ProviderID: "azure:///NorthEurope/vm", NodeName: "vm"})
	listed, err := f.list()
	f.must(err)
	f.equal("list", listed, map[string]string{"azure:///NorthEurope/vm": "vm"})
}

func TestListHoldsTheClustersVMsAndLeftovers(t *testing.T) {
	f := setup(t)
	f.cloud.SetPageSize(3)
	f.adopt("running", nil)
	f.cloud.AttachVolume("running")
	for name, keep := range map[string]int{"data": 0, "os": 1, "nic": 2} {
		f.adopt(name, nil)
		f.cloud.KeepPartsOf(name)
		f.cloud.RemoveVM(name)
		for i, part := range f.world.Resources(name) {
			if i != keep {
				f.cloud.DetachVolume(part.ID)
			}
		}
	}
	own := f.class.ProviderSpec.Raw
	f.set("properties.storageProfile.dataDisks", `[{"name":"big-cache"}]`)
	f.adopt("otherpool", nil)
	f.set("tags", `{"kubernetes.io-cluster-`+cluster+`-2":"1","kubernetes.io-role-node":"1"}`)
	f.adopt("othercluster", nil)
	f.set("tags", `{"kubernetes.io-cluster-`+cluster+`":"1"}`)
	f.adopt("bastion", nil)
	f.class.ProviderSpec.Raw = own
	f.set("resourceGroup", `"elsewhere"`)
	f.adopt("othergroup", nil)
	f.class.ProviderSpec.Raw = own

	listed, err := f.list()
	f.must(err)
	want := map[string]string{}
	for _, name := range []string{"running", "data", "os", "nic", "otherpool"} {
		want["azure:///northeurope/"+name] = name
	}
	f.equal("list", listed, want)
	f.equal("pages", f.calls("ResourceGraph.Resources"), 4)
}

func TestUsersTextStaysText(t *testing.T) {
	f := setup(t)
	f.set("resourceGroup", `"o'brien\\ (é) #1?"`)
	f.set("tags", `{"kubernetes.io-cluster-o'brien":"1","kubernetes.io-role-node":"1","kubernetes.io-role-extra":"1"}`)
	m := newMachine("vm", nil)
	f.must(f.create(m))
	listed, err := f.list()
	f.must(err)
	f.equal("list", listed, map[string]string{m.Spec.ProviderID: "vm"})
	ask(m, map[string]string{"team": "blue"})
	f.syncTogether(m)
	f.wantTag("vm", "team", "blue")
}

func TestDeleteLeavesOnlyPersistentVolumes(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*azuresim.Server){
		"running VM":           func(*azuresim.Server) {},
		"parts outlive the VM": func(s *azuresim.Server) { s.KeepPartsOf("vm") },
		"only parts are left":  func(s *azuresim.Server) { s.KeepPartsOf("vm"); s.RemoveVM("vm") },
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.adopt("vm", nil)
			volume := f.cloud.AttachVolume("vm")
			prepare(f.cloud)
			for range 2 {
				f.must(f.delete("VM"))
				left := f.world.All()
				f.equal("resources left", len(left), 1)
				f.equal("resource left", left[0].ID, volume)
			}
		})
	}
}

func TestDeleteReportsWhatItCouldNotDelete(t *testing.T) {
	f := setup(t)
	f.adopt("vm", nil)
	f.cloud.KeepPartsOf("vm")
	f.cloud.Fail("NetworkInterfaces.Delete", failure(400, "NicReservedForAnotherVm", "wait"))
	f.wantError(f.delete("vm"), codes.Internal, "vm-nic", "NicReservedForAnotherVm")
	f.equal("resources left", len(f.world.All()), 1)
}

func TestLostOperationIsNoProofOfDeletion(t *testing.T) {
	f := setup(t)
	f.adopt("vm", nil)
	f.cloud.Fail("Operations.Get", failure(http.StatusNotFound, "NotFound", "no such operation"))
	f.wantError(f.delete("vm"), codes.Internal, "VM vm")
}

func TestGoneResourceGroup(t *testing.T) {
	f := setup(t)
	f.adopt("vm", nil)
	f.cloud.RemoveGroup(cluster)
	f.must(f.delete("vm"))
	_, err := f.status()
	f.wantError(err, codes.NotFound)
}

func TestCallsThatNeedNoCloud(t *testing.T) {
	f := setup(t)
	_, err := f.driver.InitializeMachine(f.Context(), &mcm.InitializeMachineRequest{Machine: newMachine("vm", nil), MachineClass: f.class, Secret: f.secret})
	f.wantError(err, codes.Unimplemented)

	csi := func(driver, handle string) *corev1.PersistentVolumeSpec {
		return &corev1.PersistentVolumeSpec{PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: handle}}}
	}
	resp, err := f.driver.GetVolumeIDs(f.Context(), &mcm.GetVolumeIDsRequest{PVSpecs: []*corev1.PersistentVolumeSpec{
		{PersistentVolumeSource: corev1.PersistentVolumeSource{AzureDisk: &corev1.AzureDiskVolumeSource{DiskName: "in-tree"}}},
		csi("disk.csi.azure.com", "/subscriptions/s/disks/pv"), csi("disk.csi.azure.com", " "), csi("file.csi.azure.com", "share"), {},
	}})
	f.must(err)
	f.equal("volume IDs", resp.VolumeIDs, []string{"in-tree", "/subscriptions/s/disks/pv"})
	f.equal("calls", f.world.Counts().Of(), 0)
}
