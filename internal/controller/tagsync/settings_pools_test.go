package tagsync_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	clienttesting "k8s.io/client-go/testing"

	"github.com/mcm-driver/mcm-driver/internal/controller/tagsync"
	"github.com/mcm-driver/mcm-driver/internal/controller/trial"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/fakecluster"
)

// launch adds a machine that asks for IOPS, and gives its VM what the sidecar would.
func (f *settingsFixture) launch(name, value string, edits ...func(*v1alpha1.Machine)) {
	f.addMachine(name, append(edits, func(m *v1alpha1.Machine) {
		m.Spec.ProviderID, m.Spec.NodeTemplateSpec.Annotations[tags.SettingPrefix+iops] = "", value
	})...)
	advance(moment)
	if instead, withheld := f.controller.Withheld(f.machine(name), map[string]string{iops: value})[iops]; withheld {
		value = instead
	}
	advance(moment)
	f.cloud.mu.Lock()
	f.cloud.values[name+" "+iops] = value
	f.cloud.mu.Unlock()
	f.edit(name, func(m *v1alpha1.Machine) { m.Spec.ProviderID = "cloud:///" + name })
	f.pool = append(f.pool, name)
	advance(moment)
}

func (f *settingsFixture) scaleToZero() {
	for _, name := range slices.Clone(f.pool) {
		f.remove(name)
	}
}

func (f *settingsFixture) storedTrials() string {
	return string(fakecluster.Get[*corev1.Secret](f.Cluster, trial.Secret).Data[trial.Key])
}

func TestACorrectionReachesNewVMsWhenNoMachineIsReadyToTryIt(t *testing.T) {
	withSettings(t, func(f *settingsFixture) {
		f.ask(iops, "9000")
		advance(sweep)
		for _, name := range f.pool {
			f.setReady(name, corev1.ConditionFalse)
		}
		f.ask(iops, "4000")
		f.wantWithheld("4000", nil)
	})
}

func TestAHaltOutlivesAPoolsLastMachine(t *testing.T) {
	withSettings(t, func(f *settingsFixture) {
		f.scaleToZero()
		f.launch("web-3", "4000")
		f.wantReasons(synced)
		f.ask(iops, "9000")
		f.setReady("web-3", corev1.ConditionFalse)
		f.wantWithheld("9000", map[string]string{iops: "4000"})
		f.scaleToZero()
		f.start(f.configure)
		advance(sweep)
		f.launch("web-4", "9000")
		advance(sweep)
		f.wantHaving(iops, "4000", "web-4")
		f.wantReasons(halted)
	})
}

func TestAPoolThatIsScaledToZeroInATrialIsNotHalted(t *testing.T) {
	withSettings(t, func(f *settingsFixture) {
		f.ask(iops, "4000")
		f.scaleToZero()
		f.equal("the Secret", f.storedTrials(), "")
		f.start(f.configure)
		f.launch("web-3", "4000")
		f.launch("web-4", "4000")
		f.wantReasons(synced, synced)
	})
}

func TestTwoMachineSetsShareTheirPoolsHalt(t *testing.T) {
	inNewSet := func(m *v1alpha1.Machine) {
		m.Labels[v1alpha1.DefaultMachineDeploymentUniqueLabelKey] = "1"
		m.OwnerReferences[0].Name, m.OwnerReferences[0].UID = "web-new", types.UID("new")
	}
	withSettings(t, func(f *settingsFixture) {
		f.ask(iops, "9000")
		f.setReady("web-0", corev1.ConditionFalse)
		f.launch("web-3", "9000", inNewSet)
		f.wantReasons(halted, halted, halted, halted)
		f.wantHaving(iops, "9000", "web-0")

		f.t.Log("only the new set gets the correction")
		f.edit("web-3", func(m *v1alpha1.Machine) { m.Spec.NodeTemplateSpec.Annotations[tags.SettingPrefix+iops] = "4000" })
		advance(sweep)
		f.wantReasons(halted, halted, halted, synced)
		f.wantHaving(iops, "9000", "web-0")
	})
}

func (f *settingsFixture) setPolicy(text string) {
	fakecluster.Edit(f.Cluster, tags.PolicySecret, func(s *corev1.Secret) { s.Data = map[string][]byte{tags.PolicyKey: []byte(text)} })
	advance(moment)
}

func (f *settingsFixture) createPolicy(text string) {
	f.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: tags.PolicySecret}, Data: map[string][]byte{tags.PolicyKey: []byte(text)}})
	advance(moment)
}

func TestAHaltOutlivesAMissingClass(t *testing.T) {
	withSettings(t, func(f *settingsFixture) {
		f.ask(iops, "9000")
		f.setReady("web-0", corev1.ConditionFalse)
		fakecluster.Delete[*v1alpha1.MachineClass](f.Cluster, "web")
		advance(time.Minute)
		f.wantReasons(driver.CloudError, driver.CloudError, driver.CloudError)
		f.addClass("web", "main")
		advance(sweep)
		f.wantReasons(halted, halted, halted)
	})
}

func TestWhatHasPassedOutlivesAnUnreadablePolicy(t *testing.T) {
	withSettings(t, func(f *settingsFixture) {
		f.createPolicy("settings: {aws: {root-disk-iops: 4000}}")
		advance(sweep)
		f.setPolicy("not: valid")
		f.wantWithheld("4000", nil)
	})
}

func TestAPoolsSecondVMGetsWhatItsFirstWasLaunchedWith(t *testing.T) {
	const readable = "settings: {aws: {root-disk-iops: 4000}}"
	for _, policy := range []string{readable, "not: valid"} {
		withSettings(t, func(f *settingsFixture) {
			f.createPolicy(readable)
			f.scaleToZero()
			f.setPolicy(policy)
			f.addMachine("web-3", func(m *v1alpha1.Machine) { m.Spec.ProviderID = "" })
			advance(moment)
			f.pool = []string{"web-3"}
			f.wantWithheld("4000", nil)
			advance(moment)
			f.edit("web-3", func(m *v1alpha1.Machine) { m.Spec.ProviderID = "cloud:///web-3" })
			advance(time.Second)
			f.wantWithheld("4000", nil)
		})
	}
}

func TestATrialNeedsNoTargetCluster(t *testing.T) {
	withSettings(t, func(f *settingsFixture) {
		f.start(f.configure, func(c *tagsync.Config) { c.Nodes, c.NodeClient = nil, nil })
		f.ask(iops, "4000")
		f.wantHaving(iops, "4000", "web-0")
		advance(trialPeriod)
		f.equal("reason", f.settingsOf("web-2").Reason, synced)
	})
}

func TestATrialStartsWhenANodeBecomesReady(t *testing.T) {
	withSettings(t, func(f *settingsFixture) {
		for _, name := range f.pool {
			f.setReady(name, corev1.ConditionFalse)
		}
		f.ask(iops, "4000")
		advance(time.Minute)
		f.wantHaving(iops, "4000")
		f.setReady("web-1", corev1.ConditionTrue)
		f.wantHaving(iops, "4000", "web-1")
	})
}

func TestAControllerThatStoodDownReadsTheTrialsAgain(t *testing.T) {
	withSettings(t, func(f *settingsFixture) {
		f.controller.SetActive(false)
		standby, stopStandby := f.controller, f.stop
		f.stop = nil
		f.start(f.configure)
		f.ask(iops, "9000")
		f.setReady("web-0", corev1.ConditionFalse)
		f.remove("web-0")
		f.stop()
		f.stop = stopStandby
		standby.SetActive(true)
		advance(sweep)
		f.wantReasons(halted, halted)
	})
}

// slowSecrets applies each update at once, and answers late or with an error. While it fails, it does not empty the Secret.
type slowSecrets struct {
	coreclient.SecretInterface
	delay      time.Duration
	failsUntil time.Time
}

func (s slowSecrets) Update(ctx context.Context, secret *corev1.Secret, options metav1.UpdateOptions) (*corev1.Secret, error) {
	fails := time.Now().Before(s.failsUntil)
	if !fails || len(secret.Data[trial.Key]) > 0 {
		if _, err := s.SecretInterface.Update(ctx, secret, options); err != nil {
			return nil, err
		}
	}
	if <-time.After(s.delay); fails {
		return nil, errors.New("timeout")
	}
	return secret, nil
}

func (f *settingsFixture) startWith(secrets slowSecrets) {
	f.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: trial.Secret}})
	f.start(f.configure, func(c *tagsync.Config) { secrets.SecretInterface = c.SecretClient; c.SecretClient = secrets })
}

func TestASecretThatIsEmptiedDuringItsWriteIsWrittenAgain(t *testing.T) {
	withSettings(t, func(f *settingsFixture) {
		f.startWith(slowSecrets{delay: 2 * moment})
		f.ask(iops, "4000")
		fakecluster.Edit(f.Cluster, trial.Secret, func(s *corev1.Secret) { s.Data = nil })
		advance(time.Minute)
		f.equal("the Secret is empty", f.storedTrials() == "", false)
	})
}

func TestAWriteWhoseReplyWasLostLeavesNoTrialBehind(t *testing.T) {
	withSettings(t, func(f *settingsFixture) {
		f.startWith(slowSecrets{failsUntil: time.Now().Add(time.Minute)})
		f.ask(iops, "4000")
		f.ask(iops, "")
		advance(2 * time.Minute)
		f.equal("the Secret", f.storedTrials(), "")
	})
}

func TestAForbiddenSecretIsLeftAloneOnceNoPoolAsks(t *testing.T) {
	withSettings(t, func(f *settingsFixture) {
		f.Core.PrependReactor("update", "secrets", func(action clienttesting.Action) (bool, runtime.Object, error) {
			return true, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), trial.Secret, errors.New("no role"))
		})
		f.ask(iops, "4000")
		f.ask(iops, "")
		advance(time.Minute)
		f.Core.ClearActions()
		advance(sweep)
		f.equal("requests", len(f.Core.Actions()), 0)
	})
}

func TestOnlyAPoolsOwnNodesCauseALookAtItsTrial(t *testing.T) {
	withSettings(t, func(f *settingsFixture) {
		f.addPool("db", "main", 1)
		f.ask(iops, "4000")
		f.equal("in a trial", []bool{f.controller.ConcernsTrials("web-1"), f.controller.ConcernsTrials("db-0")}, []bool{true, false})
		advance(trialPeriod + moment)
		f.equal("at rest", []bool{f.controller.ConcernsTrials("web-1"), f.controller.ConcernsTrials("db-0")}, []bool{false, false})
	})
}
