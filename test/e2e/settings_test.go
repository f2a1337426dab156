package e2e

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/controller/trial"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/router"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

// A trial of an hour ends only by what a test does to it.
const shortTrial, endlessTrial = "--settings-trial-period=1s", "--settings-trial-period=1h"

// settingsEnv is an env with one setting of its cloud, and two values for it.
type settingsEnv struct {
	*env
	cloud   sim.SettingsCloud
	setting string
	values  [2]string
}

func withSettings(e *env) settingsEnv {
	cloud := e.cloud.(sim.SettingsCloud)
	setting := slices.Max(slices.Collect(maps.Keys(cloud.TwoValues())))
	e.t.Cleanup(func() {
		if disruptions := e.world.Disruptions(); len(disruptions) > 0 {
			e.t.Errorf("VMs were disrupted: %v", disruptions)
		}
	})
	return settingsEnv{e, cloud, setting, cloud.TwoValues()[setting]}
}

func (e settingsEnv) create(replicas int32, annotations kv, entries ...string) {
	e.t.Helper()
	class := e.pool.Class(nil)
	class.ProviderSpec.Raw = e.cloud.SettingsSpec(e.Namespace, entries...)
	e.must(e.pool.Create(e.ctx, class, replicas, stack.Template{ObjectMeta: metav1.ObjectMeta{Annotations: annotations}}))
	e.waitFor(driver.Synced)
}

func (e settingsEnv) ask(value string) {
	e.t.Helper()
	e.must(e.pool.SetSetting(e.ctx, e.setting, value))
}

// waitForSettings is waitFor for settings.
func (e settingsEnv) waitForSettings(mention string, reasons ...driver.Reason) {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(e.ctx, patience)
	defer cancel()
	e.must(e.pool.WaitForSettings(ctx, reasons...))
	e.everyMachine(func(machine *v1alpha1.Machine) error {
		onMachine, onNode := condition.OfType("VMSettingsSynced", machine.Status.Conditions), condition.OfType("VMSettingsSynced", e.node(machine).Status.Conditions)
		if !condition.Same(onMachine, onNode) || !containsAll(onNode.Message, []string{mention}) {
			return fmt.Errorf("%s has %v and its Node %v; want %q", machine.Name, onMachine, onNode, mention)
		}
		return nil
	})
}

func (e settingsEnv) having(value string) (machines []*v1alpha1.Machine) {
	return slices.DeleteFunc(e.pool.Members(), func(m *v1alpha1.Machine) bool { return e.cloud.Setting(m.Name, e.setting) != value })
}

func (e settingsEnv) waitHaving(value string, count int) {
	e.t.Helper()
	e.eventually(func() error {
		if having := e.having(value); len(having) != count {
			return fmt.Errorf("%d machines have %s=%s, want %d", len(having), e.setting, value, count)
		}
		return nil
	})
}

func (e settingsEnv) wantChanges(count int) {
	e.t.Helper()
	if changes := e.world.SettingChanges(); len(changes) != count || slices.ContainsFunc(changes, func(c sim.SettingChange) bool { return c.Empty }) {
		e.t.Errorf("want %d changes and none for nothing, got %v", count, changes)
	}
}

func TestASettingLandsInPlaceAndAtLaunch(t *testing.T) {
	onEveryCloud(t, func(plain *env) {
		e := withSettings(plain)
		if e.cloudName == "gcp" {
			e.start(shortTrial, fastSweeps, e.serve(router.New(nil, e.provider())))
		} else {
			e.start(shortTrial, fastSweeps)
		}
		e.create(3, nil)
		vms := e.providerIDs()
		e.ask(e.values[0])
		e.waitForSettings(e.setting+"="+e.values[0], driver.Synced)
		e.waitHaving(e.values[0], 3)
		if !slices.Equal(e.providerIDs(), vms) {
			e.t.Errorf("the VMs were %v and are %v", vms, e.providerIDs())
		}
		e.scale(4)
		e.waitFor(driver.Synced)
		e.waitForSettings(e.setting, driver.Synced)
		e.waitHaving(e.values[0], 4)
		e.wantChanges(3)
		e.waitMetric(`mcm_settings_sync_machines{reason="Synced"}`, 4)
		e.wantIdle()
		e.wantNoCalls(sim.SettingWrite)

		e.t.Log("a misspelt setting stops no launch and no tag")
		e.edit(func(t *stack.Template) {
			t.Annotations["settings.provider.gardener.cloud/"+e.setting], t.Labels[pathKey+"team"] = e.values[1], "blue"
		})
		e.scale(5)
		e.waitForSettings(tags.SettingPrefix+e.setting, driver.InvalidSetting)
		e.waitFor(driver.Synced)
		e.wantTags(kv{"team": "blue"})

		e.t.Log("a pool that asks for nothing loses the condition, and its VMs stay as they are")
		e.edit(func(t *stack.Template) { clear(t.Annotations) })
		e.everyMachine(func(machine *v1alpha1.Machine) error {
			if c := condition.OfType(condition.SettingsType, slices.Concat(machine.Status.Conditions, e.node(machine).Status.Conditions)); c.Type != "" {
				return fmt.Errorf("%s or its Node has %v", machine.Name, c)
			}
			return nil
		})
		e.waitFor(driver.Synced)
		e.waitHaving(e.values[0], 5)
		e.wantChanges(3)
	})
}

func TestAHaltOutlivesItsMachineAndTheSidecar(t *testing.T) {
	e := withSettings(newEnv(t, "aws"))
	e.start(endlessTrial, "--leader-elect=false")
	good, bad := e.values[0], e.values[1]
	e.create(3, kv{tags.SettingPrefix + e.setting: good})
	e.waitForSettings(good, driver.Synced)
	e.wantChanges(0)

	e.ask(bad)
	e.waitHaving(bad, 1)
	e.waitForSettings("", driver.Synced, driver.Pending)
	first := e.having(bad)[0]
	_, err := e.Core.CoreV1().Nodes().Patch(e.ctx, e.node(first).Name, types.StrategicMergePatchType,
		[]byte(`{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`), metav1.PatchOptions{}, "status")
	e.must(err)
	e.waitForSettings(first.Name, driver.Halted)
	e.eventually(func() error {
		secret, err := e.Core.CoreV1().Secrets(e.Namespace).Get(e.ctx, trial.Secret, metav1.GetOptions{})
		if err == nil && !containsAll(string(secret.Data[trial.Key]), []string{"halts"}) {
			err = fmt.Errorf("the trials are %s", secret.Data[trial.Key])
		}
		return err
	})

	e.sidecar.Kill()
	e.must(e.machineClient().Delete(e.ctx, first.Name, metav1.DeleteOptions{}))
	e.startSidecar(shortTrial, "--leader-elect=false")
	e.waitHaving(good, 3)
	e.waitFor(driver.Synced)
	e.waitForSettings(first.Name, driver.Halted)
	e.wantChanges(1)

	// The new sidecar cannot know that the old one sent nothing to the other machines, and distrusts its reads for five minutes.
	e.ask(good)
	e.waitForSettings("", driver.Synced, driver.Pending)
	e.wantChanges(1)
}

func TestRunningVMsFollowTheirClass(t *testing.T) {
	onEveryCloud(t, func(plain *env) {
		e := withSettings(plain)
		e.start(shortTrial)
		e.create(2, kv{tags.FollowClassAnnotation: "true"}, "old")
		e.waitForSettings("matches its class", driver.Synced)
		e.wantChanges(0)
		var want [][]string
		for _, machine := range e.pool.Members() {
			e.cloud.PutEntry(machine.Name, "theirs", true)
			others := slices.DeleteFunc(e.cloud.Entries(machine.Name), func(entry string) bool { return entry == "old" })
			want = append(want, slices.Sorted(slices.Values(append(others, "new"))))
		}
		e.must(e.pool.EditClass(e.ctx, func(class *v1alpha1.MachineClass) { class.ProviderSpec.Raw = e.cloud.SettingsSpec(e.Namespace, "new") }))
		e.waitForSettings("matches its class", driver.Synced)
		for i, machine := range e.pool.Members() {
			if got := e.cloud.Entries(machine.Name); !slices.Equal(got, want[i]) {
				e.t.Errorf("%s has %v, want %v", machine.Name, got, want[i])
			}
		}
		e.wantChanges(2)
	})
}

func TestARefusedSettingStopsNoScaleUp(t *testing.T) {
	e := withSettings(newEnv(t, "gcp"))
	e.start(shortTrial)
	e.world.RefuseSetting(e.setting, e.values[0])
	e.create(2, kv{tags.SettingPrefix + e.setting: e.values[0]})
	e.waitForSettings(e.setting, driver.InvalidSetting, driver.Pending)
	e.waitMetric(`mcm_settings_sync_machines{reason="InvalidSetting"}`, 1)
	e.wantOneVMEach()
	e.wantChanges(0)
}

func TestTagsOnlyChangesSettingsInPlace(t *testing.T) {
	e := withSettings(newEnv(t, "aws"))
	e.start("--leader-elect=false")
	e.create(2, nil)
	e.sidecar.Kill()
	e.startSidecar("--tags-only", shortTrial)
	e.edit(func(t *stack.Template) { t.Annotations[tags.SyncAnnotation] = tags.PausedValue })
	e.ask(e.values[0])
	e.setPolicy("settings: {aws: {http-hop-limit: 7}}")
	e.waitForSettings("paused", driver.Paused)
	e.everyMachine(func(machine *v1alpha1.Machine) error {
		if got := e.cloud.Setting(machine.Name, "http-hop-limit"); got != "7" {
			return fmt.Errorf("%s has the hop limit %q", machine.Name, got)
		}
		return nil
	})
	e.waitHaving(e.values[0], 0)
	e.edit(func(t *stack.Template) { delete(t.Annotations, tags.SyncAnnotation) })
	e.waitForSettings("http-hop-limit=7", driver.Synced)
	e.waitHaving(e.values[0], 2)
}

func TestListingTheConditionOfSettingsReplacesNoMachine(t *testing.T) {
	e := withSettings(newEnv(t, "aws"))
	e.start(shortTrial, fastSweeps, "--node-conditions=KernelDeadlock,"+string(condition.SettingsType))
	e.create(1, kv{tags.SettingPrefix + e.setting: e.values[0]})
	e.waitForSettings(e.setting, driver.Synced)
	e.wantIdle()
	if status := e.first().Status; status.CurrentStatus.Phase != v1alpha1.MachineRunning ||
		condition.OfType(condition.SettingsType, status.Conditions).Status != corev1.ConditionTrue {
		t.Errorf("the Machine's status is %v", status)
	}
}
