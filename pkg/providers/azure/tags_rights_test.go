package azure_test

import (
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

const (
	tagsWrite = "Microsoft.Resources/tags/write"
	vmWrite   = "Microsoft.Compute/virtualMachines/write"
)

func TestWithoutTheTagsRightOnlyTheVMIsRetagged(t *testing.T) {
	f := setup(t)
	m := f.adopt("vm", blue)
	f.syncTogether(m)
	f.cloud.DenyTagsAPI(true)
	f.before("VirtualMachines.Update", sim.None, func() { f.setEverywhere("vm", "scan", "ok") })
	ask(m, kv{"squad": "blue"})
	resp := f.wantReason(m, driver.PermissionDenied, tagsWrite, "az role assignment create", "disk vm-os-disk", "NIC vm-nic")
	f.equal("transient", resp.Transient, false)
	f.wantValues("vm", "squad", "blue", absent, absent, absent)
	f.wantValues("vm", "team", absent, "blue", "blue", "blue")
	f.wantTag("vm", "scan", "ok")

	f.cloud.DenyTagsAPI(false)
	f.syncTogether(m)
	f.wantTag("vm", "squad", "blue")
	f.wantTag("vm", "team", absent)
}

func TestRefusalsOfTheTagsAPIDoNotGrowWithTheFleet(t *testing.T) {
	f := setup(t)
	f.cloud.DenyTagsAPI(true)
	machines := f.fleet(200, blue)
	for name, resp := range f.pass(machines...) {
		f.equal(name, resp.Reason, driver.PermissionDenied)
		f.wantValues(name, "team", "blue", absent, absent, absent)
	}
	f.equal("PATCHes", f.calls("VirtualMachines.Update"), 200)
	// The disks and NICs of the 32 machines in flight may all be tried before the first refusals are in.
	if n := f.calls("Tags.Update"); n > 4*32 {
		t.Errorf("%d refused writes", n)
	}
}

func TestVMsShareWhatOneRefusalShowed(t *testing.T) {
	f := setup(t)
	f.cloud.DenyTagsAPI(true)
	for _, m := range f.fleet(5, nil) {
		_, err := f.write(f.change(m.Name, vm, blue, nil))
		f.must(err)
	}
	f.equal("refused writes", f.calls("Tags.Update"), 1)
}

func TestOneStrayRefusalDoesNoHarm(t *testing.T) {
	t.Parallel()
	for name, resource := range map[string]int{"VM": vm, "disk": osDisk, "NIC": nic} {
		for role, mayPatch := range map[string]bool{"both rights": true, "only the tags right": false} {
			t.Run(name+" with "+role, func(t *testing.T) {
				f := setup(t)
				f.cloud.DenyPermission(vmWrite, !mayPatch)
				machines := f.fleet(4, blue)
				f.once("Tags.Update", sim.Denied)
				_, err := f.write(f.change("vm0000", resource, blue, nil))
				f.equal("written", err == nil, resource == vm && mayPatch)

				_, err = f.write(f.change("vm0001", vm, blue, nil))
				f.must(err)
				_, err = f.write(f.change("vm0001", nic, blue, nil))
				f.must(err)
				f.world.ResetCounts()
				f.syncTogether(machines...)
				f.equal("PATCHes once the Tags API has answered again", f.calls("VirtualMachines.Update"), 0)
			})
		}
	}
}

func TestMissingRightsAreNamed(t *testing.T) {
	f := setup(t)
	m := f.adopt("vm", blue)
	stop := f.world.FailCalls(sim.Read, sim.Denied)
	f.wantReason(m, driver.PermissionDenied, "Microsoft.Compute/virtualMachines/read")
	stop()

	f.world.FailCalls(sim.TagWrite, sim.Denied)
	for resource, words := range map[int]string{vm: "lack " + vmWrite + " or " + tagsWrite, osDisk: "lack " + tagsWrite, nic: "lack " + tagsWrite} {
		_, err := f.write(f.change("vm", resource, blue, nil))
		f.wantFailure(err, driver.PermissionDenied, words, "Tag Contributor")
		f.equal("about the whole kind", driver.AsError(err).WholeKind, true)
	}
}

func TestPatchGivesUpOnAVMThatKeepsChanging(t *testing.T) {
	f := setup(t)
	f.adopt("vm", nil)
	f.cloud.DenyTagsAPI(true)
	f.cloud.Fail("VirtualMachines.Update", failure(412, "PreconditionFailed", "changed"))
	_, err := f.write(f.change("vm", vm, blue, nil))
	f.wantFailure(err, driver.Pending, "keeps changing")
	f.equal("tries", f.calls("VirtualMachines.Update"), 6)
}
