package tagsync_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/controller/tagsync"
	"github.com/mcm-driver/mcm-driver/internal/controller/trial"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/fakecluster"
)

const synced, pending, halted = driver.Synced, driver.Pending, driver.Halted

func TestAPoolThatAsksForNoSettingCostsNothing(t *testing.T) {
	withSettings(t, func(f *settingsFixture) {
		f.Core.ClearActions()
		advance(3 * sweep)
		f.equal("calls", f.cloud.takeCalls(), [2]int{})
		f.equal("requests", len(f.Core.Actions()), 0)
		f.wantWrites(0, 0, 0)
		f.wantReasons("", "", "")
	})
}

func TestOneMachineGoesFirst(t *testing.T) {
	withSettings(t, func(f *settingsFixture) {
		f.ask(iops, "4000")
		f.wantReasons(synced, pending, pending)
		f.wantEvents("Normal SettingsTrial this machine goes first with root-disk-iops=4000")
		f.wantWithheld("4000", map[string]string{iops: ""})
		advance(trialPeriod - 2*moment)
		f.wantHaving(iops, "4000", "web-0")
		advance(3 * moment)
		f.wantReasons(synced, synced, synced)
		f.wantWithheld("4000", nil)
		f.equal("reads and changes", f.cloud.takeCalls(), [2]int{3, 3})
		f.wantPasses()

		f.Patches()
		f.Core.ClearActions()
		advance(sweep)
		f.equal("idle reads and changes", f.cloud.takeCalls(), [2]int{1, 0})
		f.equal("idle requests", len(f.Core.Actions()), 0)
		f.wantWrites(0, 0, 0)

		f.t.Log("a value that comes back gets a new trial, and new VMs get the last that passed")
		f.ask(iops, "5000")
		advance(trialPeriod + sweep)
		f.ask(iops, "4000")
		f.equal("machines that went first", len(f.cloud.having(iops, "4000")), 1)
		f.wantWithheld("4000", map[string]string{iops: "5000"})
	})
}

func TestAFailedFirstMachineHaltsThePool(t *testing.T) {
	withSettings(t, func(f *settingsFixture) {
		f.ask(iops, "4000")
		advance(sweep)
		f.ask(iops, "9000")
		first := f.cloud.having(iops, "9000")[0]
		f.setReady(first, corev1.ConditionFalse)
		f.wantReasons(halted, halted, halted)
		f.remove(first)
		f.start(f.configure)
		advance(2 * sweep)
		f.wantReasons(halted, halted)
		f.wantHaving(iops, "9000", first)
		f.wantWithheld("9000", map[string]string{iops: "4000"})
		if message := f.settingsOf(f.pool[0]).Message; !strings.Contains(message, first+" went first with root-disk-iops=9000") {
			f.t.Errorf("the message is %q", message)
		}
		f.wantReason(f.pool[0], driver.Synced)

		f.ask(iops, "5000")
		advance(trialPeriod + moment)
		f.wantReasons(synced, synced)
	})
}

func TestANewRequestReachesTheFailedMachineFirst(t *testing.T) {
	withSettings(t, func(f *settingsFixture) {
		f.ask(iops, "9000")
		f.setReady("web-0", corev1.ConditionUnknown)
		f.ask(iops, "4000")
		f.wantHaving(iops, "4000", "web-0")
		f.setReady("web-0", corev1.ConditionTrue)
		advance(trialPeriod - 2*moment)
		f.wantHaving(iops, "4000", "web-0")
		advance(3 * moment)
		f.wantReasons(synced, synced, synced)
	})
}

func TestWhatEndsATrial(t *testing.T) {
	for name, c := range map[string]struct {
		happens func(*settingsFixture)
		want    driver.Reason
	}{
		"a scale-down": {func(f *settingsFixture) { f.remove("web-0") }, synced},
		"a restart":    {func(f *settingsFixture) { f.start(f.configure) }, synced},
		"another Node's failure": {func(f *settingsFixture) {
			f.setReady("web-2", corev1.ConditionFalse)
		}, synced},
		"a failure that is over when the driver is back": {func(f *settingsFixture) {
			f.stop()
			f.setReady("web-0", corev1.ConditionFalse)
			f.setReady("web-0", corev1.ConditionTrue)
			f.start(f.configure)
		}, halted},
		"a deletion that nobody saw": {func(f *settingsFixture) {
			f.stop()
			f.remove("web-0")
			f.start(f.configure)
		}, halted},
		"MCM's verdict": {func(f *settingsFixture) {
			f.edit("web-0", func(m *v1alpha1.Machine) { m.Status.CurrentStatus.Phase = v1alpha1.MachineUnknown })
		}, halted},
		"the loss of the Secret": {func(f *settingsFixture) {
			f.setReady("web-0", corev1.ConditionFalse)
			fakecluster.Delete[*corev1.Secret](f.Cluster, trial.Secret)
			advance(moment)
			f.start(f.configure)
		}, halted},
	} {
		t.Run(name, func(t *testing.T) {
			withSettings(t, func(f *settingsFixture) {
				f.ask(iops, "4000")
				c.happens(f)
				advance(time.Minute)
				if len(f.cloud.having(iops, "4000")) == 3 {
					f.t.Error("all machines have it before any trial could pass")
				}
				advance(10 * time.Minute)
				f.equal("reason", f.settingsOf("web-1").Reason, c.want)
			})
		})
	}
}

func TestARefusedSettingStaysOnOneMachineAndHoldsUpNoOther(t *testing.T) {
	withSettings(t, func(f *settingsFixture) {
		f.cloud.refusing(func(_, setting string) error {
			return map[string]error{iops: driver.Refusal(driver.InvalidSetting, "too many")}[setting]
		})
		f.ask(iops, "4000")
		f.ask(hopLimit, "2")
		advance(trialPeriod + moment)
		f.wantHaving(hopLimit, "2", "web-0", "web-1", "web-2")
		f.wantReasons(driver.InvalidSetting, pending, pending)

		f.cloud.takeCalls()
		advance(10 * resync)
		if changes := f.cloud.takeCalls()[1]; changes == 0 || changes > 20 {
			f.t.Errorf("ten sweeps sent %d changes", changes)
		}
		f.cloud.refusing(func(machine, _ string) error {
			return map[string]error{"web-0": driver.Refusal(driver.PermissionDenied, "not this one")}[machine]
		})
		advance(3 * sweep)
		f.wantReasons(driver.PermissionDenied, synced, synced)
	})
}

func TestNoTrialStartsBeforeItIsStored(t *testing.T) {
	withSettings(t, func(f *settingsFixture) {
		until := time.Now().Add(time.Hour)
		f.Core.PrependReactor("*", "secrets", func(action clienttesting.Action) (bool, runtime.Object, error) {
			return (action.GetVerb() == "update" || action.GetVerb() == "create") && time.Now().Before(until), nil, errors.New("forbidden")
		})
		f.ask(iops, "4000")
		advance(time.Minute)
		f.wantHaving(iops, "4000")
		f.wantReasons(driver.CloudError, driver.CloudError, driver.CloudError)
		advance(sweep)
		f.wantReasons(synced, synced, synced)
	})
}

func TestAnUnreadableSecretOfTrialsIsKept(t *testing.T) {
	withSettings(t, func(f *settingsFixture) {
		f.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: trial.Secret}, Data: map[string][]byte{trial.Key: []byte(`{"version":9}`)}})
		f.start(f.configure)
		f.ask(iops, "4000")
		f.wantReasons(driver.CloudError, driver.CloudError, driver.CloudError)
		f.equal("the Secret", string(fakecluster.Get[*corev1.Secret](f.Cluster, trial.Secret).Data[trial.Key]), `{"version":9}`)
		fakecluster.Delete[*corev1.Secret](f.Cluster, trial.Secret)
		advance(trialPeriod + 2*moment)
		f.wantReasons(synced, synced, synced)
	})
}

func TestAPolicysHaltOutlivesItsSecret(t *testing.T) {
	withSettings(t, func(f *settingsFixture) {
		policy := func(text string) *corev1.Secret {
			return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: tags.PolicySecret}, Data: map[string][]byte{tags.PolicyKey: []byte(text)}}
		}
		const good = "settings: {aws: {root-disk-iops: 9000}}"
		for _, name := range f.pool {
			f.pause(name, "paused")
		}
		f.Create(policy(good))
		advance(moment)
		f.setReady("web-0", corev1.ConditionFalse)
		for _, next := range []*corev1.Secret{nil, policy("not: valid")} {
			if fakecluster.Delete[*corev1.Secret](f.Cluster, tags.PolicySecret); next != nil {
				f.Create(next)
				advance(moment)
				fakecluster.Delete[*corev1.Secret](f.Cluster, tags.PolicySecret)
			}
			advance(moment)
			f.Create(policy(good))
			advance(sweep)
			f.wantReasons(halted, halted, halted)
			f.wantHaving(iops, "9000", "web-0")
		}
	})
}

func TestAPoolThatStopsAskingLosesTheCondition(t *testing.T) {
	withSettings(t, func(f *settingsFixture) {
		f.ask(iops, "4000")
		advance(sweep)
		f.ask(iops, "")
		f.wantReasons("", "", "")
		f.wantHaving(iops, "4000", "web-0", "web-1", "web-2")
		f.wantReason("web-0", driver.Synced)
		f.equal("the Secret", string(fakecluster.Get[*corev1.Secret](f.Cluster, trial.Secret).Data[trial.Key]), "")
	})
}

func TestBothConditionsShareTheirPatches(t *testing.T) {
	withSettings(t, func(f *settingsFixture) {
		f.ask(iops, "4000")
		advance(sweep)
		f.Patches()
		fakecluster.Edit(f.Cluster, "web-1", func(n *corev1.Node) { n.Status.Conditions = n.Status.Conditions[:0] })
		f.copyNodeConditions("web-1", "web-1")
		advance(moment)
		fakecluster.Edit(f.Cluster, "web-1", func(n *corev1.Node) {
			n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		})
		advance(moment)
		f.wantWrites(0, 1, 1)
		f.wantReasons(synced, synced, synced)
		f.wantReason("web-1", driver.Synced)
	})
}

func TestAMistakeInASettingHoldsUpNoTag(t *testing.T) {
	withSettings(t, func(f *settingsFixture) {
		f.ask("root-disk-ipos", "4000")
		f.request("web-0", "red")
		advance(moment)
		f.wantSynced("web-0", "red")
		f.wantReasons(driver.InvalidSetting, driver.InvalidSetting, driver.InvalidSetting)
		f.equal("calls", f.cloud.takeCalls(), [2]int{})
	})
}

func TestTheConditionOfSettingsGetsNoMachineReplacedBesideUpstream(t *testing.T) {
	withSettings(t, func(f *settingsFixture) {
		f.start(f.configure, func(c *tagsync.Config) { c.BesideUpstream, c.NodeConditions = true, "DiskPressure,VMSettingsSynced" })
		f.ask(iops, "4000")
		f.wantReasons(condition.ListedReason, condition.ListedReason, condition.ListedReason)
		f.wantReason("web-0", driver.Synced)
	})
}

func TestADryRunChangesNoSetting(t *testing.T) {
	withSettings(t, func(f *settingsFixture) {
		f.start(f.configure, func(c *tagsync.Config) { c.DryRun = true })
		f.ask(iops, "4000")
		advance(trialPeriod + moment)
		f.equal("reads and changes", f.cloud.takeCalls(), [2]int{1, 0})
		f.wantWrites(0, 0, 0)
	})
}
