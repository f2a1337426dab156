package azure_test

import (
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim/azuresim"
)

const otherClusterTags = `{"kubernetes.io-cluster-other":"1","kubernetes.io-role-node":"1"}`

func TestRunningVMIsNeverCalledGoneAfterAnEdit(t *testing.T) {
	t.Parallel()
	inOwnGroup := "resource group " + cluster + " of subscription " + azuresim.Subscription
	for name, c := range map[string]struct {
		edit  func(*fixture)
		words string
	}{
		"resource group": {func(f *fixture) { f.set("resourceGroup", `"other"`) }, inOwnGroup},
		"resource group that does not exist": {func(f *fixture) {
			f.cloud.RemoveGroup("other")
			f.set("resourceGroup", `"other"`)
		}, inOwnGroup},
		"cluster key": {func(f *fixture) { f.set("tags", otherClusterTags) }, "kubernetes.io-cluster-other"},
		"group, cluster key and location": {func(f *fixture) {
			f.class.ProviderSpec.Raw = f.cloud.Spec("other", nil)
			f.set("location", `"westeurope"`)
		}, inOwnGroup},
		"subscription": {func(f *fixture) { f.secret.Data["subscriptionID"] = []byte(azuresim.EmptySubscription) }, inOwnGroup},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			m, class := f.adopt("vm", blue), f.class.DeepCopy()
			c.edit(f)
			_, err := f.statusOf(m)
			f.wantError(err, codes.FailedPrecondition, c.words)
			f.wantError(f.deleteMachine(m), codes.FailedPrecondition, c.words)
			f.wantReason(m, driver.IdentityChanged, c.words)
			f.equal("resources", len(f.world.All()), 4)
			f.wantTag("vm", "team", absent)

			f.class, f.secret.Data = class, f.cloud.Secret()
			f.must(f.deleteMachine(m))
			f.equal("resources left once the edit is undone", len(f.world.All()), 0)
		})
	}
}

func TestVMWhoseProviderIDWasNeverStoredIsNotLeftInItsOldGroup(t *testing.T) {
	f := setup(t)
	f.adopt("vm", nil)
	f.set("resourceGroup", `"other"`)
	f.wantError(f.delete("vm"), codes.FailedPrecondition, "resource group "+cluster)

	f.set("tags", otherClusterTags)
	f.must(f.delete("vm"))
	f.equal("resources of the other cluster", len(f.world.All()), 4)
}

func TestNamesakeThatCannotBeTheMachinesVMBlocksNothing(t *testing.T) {
	t.Parallel()
	for name, edit := range map[string][2]string{"in another region": {"location", `"westeurope"`}, "of no cluster": {"tags", `{"team":"web"}`}} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			class := f.class.DeepCopy()
			f.set("resourceGroup", `"other"`)
			f.set(edit[0], edit[1])
			m := f.adopt("vm", blue)
			f.class, m.Spec.ProviderID = class, "azure:///northeurope/vm"
			_, err := f.statusOf(m)
			f.wantError(err, codes.NotFound)
			f.wantReason(m, driver.VMNotFound)
			f.must(f.deleteMachine(m))
			f.equal("the namesake's resources", len(f.world.All()), 4)
		})
	}
}

func TestVMIsNotCalledGoneWhileTheSearchFails(t *testing.T) {
	f := setup(t)
	m := f.adopt("vm", blue)
	f.set("resourceGroup", `"other"`)
	f.cloud.Fail("ResourceGraph.Resources", failure(409, "Conflict", "not now"))
	_, err := f.statusOf(m)
	f.wantError(err, codes.Internal, "not now")
	f.wantError(f.deleteMachine(m), codes.Internal, "not now")
	f.wantReason(m, driver.CloudError, "not now")
}

func TestMissingVMsOfAPassShareTheSearch(t *testing.T) {
	f := setup(t)
	machines := f.fleet(120, nil)
	f.set("resourceGroup", `"other"`)
	f.cloud.RemoveVM("vm0000")
	for name, resp := range f.pass(machines...) {
		f.equal(name+" is gone", resp.Reason == driver.VMNotFound, name == "vm0000")
	}
	f.equal("queries", f.calls("ResourceGraph.Resources"), 2)
}

func TestMachineInALocationThatDoesNotExistCanBeDeleted(t *testing.T) {
	f := setup(t)
	f.set("location", `"nowhere"`)
	f.cloud.Fail("NetworkInterfaces.Create", failure(400, "LocationNotAvailableForResourceType", "The provided location 'nowhere' is not available."))
	f.wantError(f.create(newMachine("vm", nil)), codes.Internal, "nowhere")
	_, err := f.status()
	f.wantError(err, codes.NotFound)
	f.wantListed()
	f.must(f.delete("vm"))
}

func TestLaunchThatIsRepeatedWhileReadsLagHarmsNothing(t *testing.T) {
	f := setup(t)
	f.set("properties.storageProfile.dataDisks", imageDisk)
	again := func() *v1alpha1.Machine { return newMachine("vm", nil) }
	f.must(f.create(again()))
	f.edit("vm", vm, func(tags kv) { tags["scan"] = "ok" })
	before := len(f.world.All())

	reads := []string{"VirtualMachines.Get", "NetworkInterfaces.Get"}
	for _, action := range reads {
		f.cloud.Fail(action, failure(404, "ResourceNotFound", "not yet"))
	}
	f.wantError(f.create(again()), codes.Unavailable)
	for _, action := range reads {
		f.cloud.Fail(action, azuresim.Failure{})
	}
	f.must(f.create(again()))
	f.equal("launches and resources", []int{f.world.Launches("vm"), len(f.world.All())}, []int{1, before})
	f.equal("the VM's tag", f.tagsOf(vm)["scan"], "ok")
}
