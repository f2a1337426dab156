package e2e

import (
	"fmt"
	"maps"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/mcm-driver/mcm-driver/extension/pkg/apis/v1alpha1"
	"github.com/mcm-driver/mcm-driver/extension/test/landscape"
	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/controller/trial"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

// waitForSettings waits until each VM has these settings and its Node reports this reason. It returns each machine's class.
func (s shoot) waitForSettings(reason driver.Reason, want map[string]string) map[string]string {
	s.e.Helper()
	cloud, classes := world.Clouds[s.Object.Spec.Provider.Type].(sim.SettingsCloud), map[string]string{}
	s.e.eventually(func() error {
		clear(classes)
		vms, err := s.VMs(s.e.ctx)
		for _, vm := range vms {
			name := vm.Machine.Name
			if classes[name] = vm.Machine.Spec.Class.Name; vm.Launches != 1 {
				s.e.Fatalf("%s was launched %d times", name, vm.Launches)
			}
			if vm.Settings.Reason != string(reason) {
				return fmt.Errorf("the Node of %s has %v, want %q", name, vm.Settings, reason)
			}
			for setting, value := range want {
				if got := cloud.Setting(name, setting); got != value {
					return fmt.Errorf("%s has %s=%s, want %s: %s", name, setting, got, value, vm.Settings.Message)
				}
			}
		}
		return err
	})
	return classes
}

func (s shoot) storedTrials() string {
	s.e.Helper()
	var secret corev1.Secret
	s.e.must(world.Client.Get(s.e.ctx, client.ObjectKey{Namespace: s.Namespace, Name: trial.Secret}, &secret))
	return string(secret.Data[trial.Key])
}

func TestAWorkersAndTheOperatorsSettingsLandWithoutARollAndOutlastOptingOut(t *testing.T) {
	e := newEnv(t)
	e.restoreAfterwards()
	withPolicy := func(policy string) landscape.Values {
		return landscape.Values{"policy": policy, "driver": landscape.Values{"settings": landscape.Values{"settingsTrialPeriod": "1s"}}}
	}
	e.install(withPolicy("{}"))
	cloud := world.Clouds["aws"].(sim.SettingsCloud)
	s := e.runningShoot("aws", optIn(""), machines(2))
	s.waitFor(driver.Synced, nil)
	first := s.waitForSettings("", nil)
	want := map[string]string{}
	wantInPlace := func(reason driver.Reason) {
		t.Helper()
		if now := s.waitForSettings(reason, want); !maps.Equal(now, first) {
			t.Fatalf("the machines and their classes were %v and are %v", first, now)
		}
	}

	t.Log("the owner asks for more IOPS")
	s.edit(annotate(setting+"root-disk-iops", "6000"))
	want["root-disk-iops"] = "6000"
	wantInPlace(driver.Synced)

	t.Log("the operator enforces IMDSv2 on VMs that allow IMDSv1, and a hop limit by an override")
	for name := range first {
		cloud.PutSetting(name, "http-tokens", "optional")
	}
	const policy = `
settings:
  aws: {http-tokens: required}
overrides:
  - match: {project: ` + landscape.Project + `}
    settings:
      aws: {%s: 3}
`
	e.must(world.Push(e.ctx, withPolicy(fmt.Sprintf(policy, "http-hop-limit"))))
	want["http-tokens"], want["http-hop-limit"] = "required", "3"
	wantInPlace(driver.Synced)

	t.Log("a typo leaves the last good settings, with which a new VM is launched")
	e.must(world.Push(e.ctx, withPolicy(fmt.Sprintf(policy, "http-hop-limt"))))
	s.waitForValues(v1alpha1.InvalidPolicy, `did you mean "http-hop-limit"?`)
	changes := len(cloud.World().SettingChanges())
	s.edit(machines(3))
	first = s.waitForSettings(driver.Synced, want)
	if late := cloud.World().SettingChanges()[changes:]; len(late) > 0 {
		t.Errorf("the new VM needed %v", late)
	}

	t.Log("opting out leaves the VMs as they are, and nothing of the driver")
	if s.storedTrials() == "" || s.vm(nil).Machine.Annotations[tags.SettingsLedgerAnnotation] == "" {
		t.Error("there is no trial or no ledger to remove")
	}
	s.edit(optOut)
	wantInPlace("")
	s.wantEvents("SettingsDropped", 1)
	e.eventually(func() error {
		vms, err := s.VMs(e.ctx)
		for _, vm := range vms {
			if m := vm.Machine; m.Annotations[tags.SettingsLedgerAnnotation] != "" || condition.OfType(condition.SettingsType, m.Status.Conditions).Type != "" {
				return fmt.Errorf("%s keeps the ledger or the condition of its settings", m.Name)
			}
		}
		return err
	})
	if left := s.storedTrials(); left != "" {
		t.Errorf("the trials are still %s", left)
	}
	if disruptions := cloud.World().Disruptions(); len(disruptions) > 0 {
		t.Errorf("VMs were disrupted: %v", disruptions)
	}
}
