package azure_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

// settingsPass is one UpdateMachines for machines that follow their class and are past the trial. It returns the first one's result.
func (f *fixture) settingsPass(values kv, machines ...*v1alpha1.Machine) *driver.UpdateMachineResponse {
	pool := driver.Pool{MachineClass: f.class, Annotations: kv{tags.FollowClassAnnotation: "true"}}
	for name, text := range values {
		pool.Annotations[tags.SettingPrefix+name] = text
	}
	for _, m := range machines {
		pool.Machines = append(pool.Machines, driver.Member{Name: m.Name, ProviderID: m.Spec.ProviderID,
			SettingsLedger: m.Annotations[tags.SettingsLedgerAnnotation], Cleared: []settings.Item{settings.AllItems}})
	}
	secret, results := f.secret.DeepCopy(), map[string]*driver.UpdateMachineResponse{}
	delete(secret.Data, driver.UserDataKey)
	f.must(f.driver.UpdateMachines(f.Context(), &driver.UpdateMachinesRequest{Secret: secret, Settings: true, Pools: []driver.Pool{pool}},
		func(r driver.Result) { results[r.Subject] = r.UpdateMachineResponse }))
	for _, m := range machines {
		if stored := results[m.Name].Ledger; stored != "" {
			m.Annotations[tags.SettingsLedgerAnnotation] = stored
		}
	}
	if first := results[machines[0].Name]; first.Reason != driver.LedgerNeeded {
		return first
	}
	return f.settingsPass(values, machines...)
}

func TestAPoolsChangeTakesOneWritePerVM(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		f.world.SetSettingTimes(sim.SettingTimes{Busy: 20 * time.Second})
		f.setIdentity("old")
		machines := f.fleet(200, nil)
		f.cloud.AddSystemIdentity("vm0000")
		f.cloud.PutEntry("vm0000", "agent", true)
		f.equal("at first", f.settingsPass(nil, machines...).Reason, driver.Synced)
		f.world.ResetCounts()

		f.setIdentity("new")
		f.equal("once sent", f.settingsPass(bothSettings, machines...).Reason, driver.Pending)
		time.Sleep(time.Minute)
		f.equal("once done", f.settingsPass(bothSettings, machines...).Reason, driver.Synced)
		f.wantCalls("calls", map[string]int{"VirtualMachines.List": 8, "NetworkInterfaces.List": 8, "VirtualMachines.Get": 200, updateVM: 200})
		f.equal("identities", f.cloud.Entries("vm0000"), []string{"agent", "new"})
		f.wantUndisturbed()
	})
}

func TestARemovalWhoseUpdateHasFailedIsSentAgain(t *testing.T) {
	t.Parallel()
	for _, undo := range []bool{false, true} {
		t.Run(fmt.Sprint(undo), func(t *testing.T) {
			inVirtualTime(t, func(f *fixture) {
				f.cloud.UndoFailedUpdates(undo)
				f.setIdentity("old")
				m := f.adopt("vm", nil)
				f.settingsPass(nil, m)
				f.set("properties.identityID", "null")
				f.cloud.Fail(updateVM, failure(200, "InternalExecutionError", "no"))
				for range 4 {
					f.equal("Synced while updates fail", f.settingsPass(nil, m).Reason == driver.Synced, false)
					time.Sleep(6 * time.Minute)
				}
				f.cloud.Fail(updateVM, failure(0, "", ""))
				f.equal("reason", f.settingsPass(nil, m).Reason, driver.Synced)
				f.equal("identities", f.cloud.Entries("vm"), []string(nil))
				f.wantUndisturbed()
			})
		})
	}
}

func TestARefusedReservationHoldsUpNoOtherSetting(t *testing.T) {
	t.Parallel()
	for reason, refuse := range map[driver.Reason]func(*fixture){
		driver.InvalidSetting: func(f *fixture) { f.world.RefuseSetting(reservation, spare) },
		driver.PermissionDenied: func(f *fixture) {
			f.cloud.DenyPermission("Microsoft.Compute/capacityReservationGroups/deploy/action", true)
		},
		driver.NeedsReplacement: func(f *fixture) {
			f.cloud.Fail(updateVM, failure(409, "OperationNotAllowed", "Deallocate the VM to join a capacity reservation group."))
			f.afterCalls(updateVM, 1, func() { f.cloud.Fail(updateVM, failure(0, "", "")) })
		},
	} {
		t.Run(string(reason), func(t *testing.T) {
			inVirtualTime(t, func(f *fixture) {
				m := f.adopt("vm", nil)
				refuse(f)
				f.settingsPass(bothSettings, m)
				f.equal("reason", f.settingsPass(bothSettings, m).Reason, reason)
				f.equal("diagnostics", f.cloud.Setting("vm", diagnostics), "true")
				f.wantUndisturbed()
			})
		})
	}
}
