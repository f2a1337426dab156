package azure_test

import (
	"bytes"
	"net/http"
	"regexp"
	"testing"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

const clusterKey, roleKey = "kubernetes.io-cluster-" + cluster, "kubernetes.io-role-node"

func (f *fixture) wantListed(names ...string) {
	f.Helper()
	want := kv{}
	for _, name := range names {
		want["azure:///northeurope/"+name] = name
	}
	listed, err := f.list()
	f.must(err)
	f.equal("list", listed, want)
}

func TestVMIsItsMachinesWhateverBecameOfItsTags(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		edit  func(kv)
		words string
	}{
		"cluster key removed":  {func(tags kv) { delete(tags, clusterKey) }, clusterKey},
		"role key removed":     {func(tags kv) { delete(tags, roleKey) }, roleKey},
		"role key in capitals": {func(tags kv) { delete(tags, roleKey); tags["Kubernetes.io-Role-Node"] = "1" }, "Kubernetes.io-Role-Node"},
		"cluster key replaced": {func(tags kv) { delete(tags, clusterKey); tags["kubernetes.io-cluster-other"] = "1" }, clusterKey},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			m := f.adopt("vm", blue)
			f.edit("vm", vm, c.edit)
			f.wantReason(m, driver.IdentityChanged, c.words)
			f.wantTag("vm", "team", "blue")
			_, err := f.statusOf(m)
			f.must(err)
			f.wantListed()
			f.must(f.deleteMachine(m))
			f.equal("resources left", len(f.world.All()), 0)
		})
	}
}

func TestEditsThatHideNoVMAreNotReported(t *testing.T) {
	f := setup(t)
	m := f.adopt("vm", nil)
	f.edit("vm", vm, func(tags kv) { tags["Name"], tags[roleKey] = "web", "yes" })
	f.edit("vm", nic, func(tags kv) { delete(tags, clusterKey) })
	f.edit("vm", osDisk, func(tags kv) { delete(tags, roleKey) })
	f.syncTogether(m)
	f.wantListed("vm")
}

func TestAnotherClustersVMOfTheSameNameIsNeverTouched(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*fixture){
		"running": func(*fixture) {},
		"dead":    func(f *fixture) { f.cloud.EditVM("vm", neverAllocated) },
		"dead, with a NIC of another name": func(f *fixture) {
			f.cloud.EditVM("vm", neverAllocated)
			f.cloud.DetachVolume(f.world.Resources("vm")[nic].ID)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			own := f.class.ProviderSpec.Raw
			f.set("tags", otherClusterTags)
			m := f.adopt("vm", blue)
			f.class.ProviderSpec.Raw = own
			prepare(f)
			before := len(f.world.All())

			_, err := f.status()
			f.wantError(err, codes.NotFound)
			f.wantError(f.create(newMachine("vm", nil)), codes.AlreadyExists)
			f.wantReason(m, driver.IdentityChanged, "another cluster")
			f.wantListed()
			f.wantError(f.deleteMachine(m), codes.FailedPrecondition, "another cluster")
			f.must(f.delete("vm"))
			f.equal("resources", len(f.world.All()), before)
			f.equal("tag writes and deleted VMs", f.world.Counts().Of(sim.TagWrite)+f.calls("VirtualMachines.Delete"), 0)
		})
	}
}

func TestOurTagsOnAPartDoNotListSomeoneElsesVM(t *testing.T) {
	f := setup(t)
	f.adopt("bastion", nil)
	f.edit("bastion", vm, func(tags kv) { clear(tags) })
	f.world.HideNewVMs(true)
	f.adopt("new", nil)
	f.wantListed("new")
}

func TestAnotherRegionsVMIsNotListedUnderThisOnesProviderID(t *testing.T) {
	f := setup(t)
	f.adopt("here", nil)
	f.set("location", `"westeurope"`)
	f.adopt("there", nil)
	f.set("location", `"northeurope"`)
	f.wantListed("here")
}

func TestProviderIDNamesTheVM(t *testing.T) {
	f := setup(t)
	m := f.adopt("vm", blue)
	m.Name = "renamed"
	f.adopt("renamed", nil)
	f.set("location", `"North Europe"`)
	status, err := f.statusOf(m)
	f.must(err)
	f.equal("status", status, &mcm.GetMachineStatusResponse{ProviderID: "azure:///northeurope/vm", NodeName: "vm"})
	f.syncTogether(m)
	f.wantTag("vm", "team", "blue")
	f.must(f.deleteMachine(m))
	f.equal("resources left", []int{len(f.world.Resources("vm")), len(f.world.Resources("renamed"))}, []int{0, 4})
}

func TestListThatRepeatsItsPageTokenEnds(t *testing.T) {
	token := regexp.MustCompile(`"\$skipToken":"[^"]*",`)
	f := tampered(t, func(_ *http.Response, body []byte) []byte {
		return bytes.Replace(token.ReplaceAll(body, nil), []byte(`"resultTruncated"`), []byte(`"$skipToken":"/","resultTruncated"`), 1)
	})
	resp, err := f.provider.ListMachines(f.Context(), &mcm.ListMachinesRequest{MachineClass: f.class, Secret: f.secret})
	f.must(err)
	f.equal("machines and pages", []int{len(resp.MachineList), f.calls("ResourceGraph.Resources")}, []int{1, 2})
}
