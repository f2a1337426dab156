package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	gardencorev1beta1 "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	extensionsv1alpha1 "github.com/gardener/gardener/pkg/apis/extensions/v1alpha1"
	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/mcm-driver/mcm-driver/extension/pkg/apis/v1alpha1"
	"github.com/mcm-driver/mcm-driver/extension/pkg/config"
	"github.com/mcm-driver/mcm-driver/extension/test/landscape"
	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// badValues has a mistake in both values, beside an image that must not come into use.
var badValues = landscape.Values{
	"policy": "paused: false\nenforce: {}",
	"driver": landscape.Values{"image": landscape.Values{"tag": "v9"}, "settings": landscape.Values{"tagResyncPeriod": "often"}},
}

// push edits the values under the running programs.
func (e *env) push(overrides landscape.Values) {
	e.Helper()
	e.must(world.Push(e.ctx, overrides))
}

// installAfresh is install on a seed that has never had other values.
func (e *env) installAfresh(overrides landscape.Values) {
	e.Helper()
	world.Controller.Stop()
	e.must(world.Client.Delete(e.ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: landscape.SeedChart.Namespace, Name: config.LastGoodName}}))
	e.install(overrides)
}

func (e *env) waitForMetric(server *landscape.Server, series string, check func(float64) bool) {
	e.Helper()
	e.eventually(func() error {
		if got, err := server.Metrics.Metric(series); err != nil || !check(got) {
			return errors.Join(fmt.Errorf("%s has %s %v", server.Deployment.Name, series, got), err)
		}
		return nil
	})
}

// waitForInvalid waits until both programs count exactly these values as bad.
func (e *env) waitForInvalid(policy, driver bool) {
	e.Helper()
	for _, server := range []*landscape.Server{&world.Controller, &world.Admission} {
		for value, invalid := range map[string]bool{"policy": policy, "driver": driver} {
			e.waitForMetric(server, `mcm_driver_extension_value_invalid{value="`+value+`"}`, func(got float64) bool { return (got == 1) == invalid })
		}
	}
}

func (s shoot) waitForValues(reason, text string) {
	s.e.Helper()
	s.e.eventually(func() error {
		c := s.condition(v1alpha1.ValuesValid)
		if c.Reason != reason || !strings.Contains(c.Message, text) || (c.Status == gardencorev1beta1.ConditionTrue) != (reason == "Valid") {
			return fmt.Errorf("%s has ValuesValid %s, %s: %s; want %s: %s", s.Namespace, c.Status, c.Reason, c.Message, reason, text)
		}
		return nil
	})
}

func (s shoot) waitForEnforced(want map[string]string) {
	s.e.Helper()
	s.e.eventually(func() error {
		if got := s.policy().Enforced.VM; !maps.Equal(got, want) {
			return fmt.Errorf("%s enforces %v, want %v", s.Namespace, got, want)
		}
		return nil
	})
}

func (s shoot) extension() *extensionsv1alpha1.Extension {
	s.e.Helper()
	ex, err := s.Extension(s.e.ctx)
	s.e.must(err)
	return ex
}

// leaveSeed takes the first half of a migration, and returns the second.
func (s shoot) leaveSeed() (arrive func()) {
	s.e.Helper()
	source := s.Extensions()
	s.steps(s.Begin, s.MCMDeployer().Destroy, source.MigrateBeforeKubeAPIServer, source.WaitMigrateBeforeKubeAPIServer)
	ex := s.extension()
	state := &gardencorev1beta1.ShootState{Spec: gardencorev1beta1.ShootStateSpec{Extensions: []gardencorev1beta1.ExtensionResourceState{
		{Kind: extensionsv1alpha1.ExtensionResource, Name: &ex.Name, State: ex.Status.State},
	}}}
	s.steps(source.DestroyBeforeKubeAPIServer, source.WaitCleanupBeforeKubeAPIServer)
	return func() {
		s.e.Helper()
		s.Object.Spec.SeedName = new("seed-2")
		destination := s.Extensions()
		restore := func(ctx context.Context) error { return destination.RestoreAfterKubeAPIServer(ctx, state) }
		s.steps(s.Begin, restore, destination.WaitAfterKubeAPIServer, s.DeployMCM)
	}
}

// wantCostCenterRefused checks that the garden still judges by a policy that enforces cost-center.
func (e *env) wantCostCenterRefused() {
	e.Helper()
	object := manifest("aws", optIn(landscape.Config(`"tags": {"vm": {"cost-center": "1"}}`)))
	if err := world.Client.Create(e.ctx, object, client.DryRunAll); !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "enforces") {
		e.Errorf("a Shoot that contradicts the last good policy gave %v", err)
	}
}

var costCenter4711 = map[string]string{"cost-center": "4711"}

func TestBadValuesAreReportedAndStopAndRemoveNothing(t *testing.T) {
	e := newEnv(t)
	e.restoreAfterwards()
	s := e.runningShoot("aws", optIn(teamBlue))
	secret, mcm := s.policySecret().ResourceVersion, s.deployment().Generation
	pods := []int64{world.Controller.Deployment.Generation, world.Admission.Deployment.Generation}
	for _, bad := range []struct {
		policy any
		want   string
	}{
		{"", "empty"},
		{"paused: false\nenforce: {}", "line 2: enforce: unknown field"},
		{nil, "empty"},
		{"defaults: {vm: {cluster: '${shot}'}}", `unknown variable "shot"`},
		{"# to do\n", "empty"},
		{landscape.Policy + strings.Repeat("# padding\n", 60_000), "512 KiB"},
	} {
		e.push(landscape.Values{"policy": bad.policy})
		s.waitForValues(v1alpha1.InvalidPolicy, bad.want)
	}
	e.waitForInvalid(true, false)
	e.push(landscape.Values{"driver": badValues["driver"]})
	s.waitForValues(v1alpha1.InvalidDriver, "driver.settings.tagResyncPeriod")
	e.waitForInvalid(false, true)
	if got := []int64{world.Controller.Deployment.Generation, world.Admission.Deployment.Generation}; !cmp.Equal(got, pods) {
		t.Errorf("the Deployments' generations went from %v to %v", pods, got)
	}

	t.Log("both programs restart while both values are bad")
	e.install(badValues)
	e.waitForInvalid(true, true)
	e.wantCostCenterRefused()
	s.reconcile()
	s.waitForValues(v1alpha1.InvalidPolicy, "tagResyncPeriod")
	if s.policySecret().ResourceVersion != secret || s.deployment().Generation != mcm {
		t.Error("the policy or MCM changed")
	}

	t.Log("owners go on editing, and opting in")
	s.edit(optIn(landscape.Config(`"tags": {"vm": {"team": "red"}}`)))
	late := e.runningShoot("gcp", optIn(teamBlue))
	late.wantImage(driverImage)
	if got := s.policy(); got.Defaults.VM["team"] != "red" || !maps.Equal(got.Enforced.VM, costCenter4711) {
		t.Errorf("after the owner's edit the policy is %+v", got)
	}
	if got := late.policy(); got.Defaults.VM["team"] != "blue" || len(got.Enforced.VM) > 0 {
		t.Errorf("a Shoot without a last good part has %+v", got)
	}

	t.Log("the Shoot moves to a seed that has never had good values")
	arrive := s.leaveSeed()
	e.installAfresh(badValues)
	arrive()
	s.wantImage(driverImage)
	if got := s.policy(); got.Defaults.VM["team"] != "red" || !maps.Equal(got.Enforced.VM, costCenter4711) || got.Variables["seed"] != "seed-2" {
		t.Errorf("the restored policy is %+v", got)
	}
	newcomer := e.runningShoot("aws", optIn(""))
	newcomer.wantImage(landscape.UpstreamImage)

	t.Log("good values reach everyone, and only {} takes the tags off")
	e.push(nil)
	late.waitForEnforced(costCenter4711)
	e.waitForInvalid(false, false)
	newcomer.reconcile()
	newcomer.wantImage(driverImage)
	e.push(landscape.Values{"policy": landscape.Values{}})
	s.waitForEnforced(nil)
	s.waitForValues("Valid", "")
}

func TestAnUpgradeWithBadValuesKeepsWhatFormat1HadInForce(t *testing.T) {
	// The release that wrote format 1 stored these bytes for this providerConfig.
	const format1 = `{"apiVersion":"mcm-driver.extensions.gardener.cloud/v1alpha1","claimKeys":["app"],"kind":"Config","tags":{"vm":{"team":"blue"}}}`
	e := newEnv(t)
	e.restoreAfterwards()
	s, plain, moving := e.runningShoot("aws", optIn(format1)), e.runningShoot("aws", optIn("")), e.runningShoot("aws", optIn(format1))
	landscape.OptIn(s.Object, `{"kind": "Broken"}`)
	s.reconcile()
	before, mcm := s.policy(), s.deployment().Generation
	downgrade := func(s shoot, state *runtime.RawExtension) {
		ex := s.extension()
		ex.Status.State = state
		e.must(world.Client.Status().Update(e.ctx, ex))
	}
	// A Shoot that is between two seeds has its state, and no Secret.
	source := moving.Extensions()
	moving.steps(source.MigrateBeforeKubeAPIServer, source.WaitMigrateBeforeKubeAPIServer)
	world.Controller.Stop()
	downgrade(s, &runtime.RawExtension{Raw: []byte(format1)})
	downgrade(moving, &runtime.RawExtension{Raw: []byte(format1)})
	downgrade(plain, nil)

	e.installAfresh(badValues)
	plain.waitForValues(v1alpha1.InvalidPolicy, "")
	plain.reconcile()
	plain.waitForEnforced(costCenter4711)
	s.reconcile()
	if diff := cmp.Diff(before, s.policy()); diff != "" || s.deployment().Generation != mcm {
		t.Errorf("MCM or the policy changed: %s", diff)
	}
	s.edit(optIn(""))
	want := tags.PolicySpec{Enforced: before.Enforced, Defaults: tags.KindTags{VM: map[string]string{"cluster": "${project}-${shoot}"}}, Variables: before.Variables}
	if diff := cmp.Diff(want, s.policy()); diff != "" {
		t.Errorf("the owner's old part was taken for the operator's: %s", diff)
	}

	// Without the Secret the driver keeps a policy's tags. With the owner's part alone it would remove them.
	moving.leaveSeed()()
	moving.reconcile()
	if _, written := moving.objects()["Secret"]; written || moving.condition(v1alpha1.PolicyWritten).Reason != "AwaitingValues" {
		t.Errorf("a Shoot whose last good part is unknown has a Secret: %t, and %+v", written, moving.condition(v1alpha1.PolicyWritten))
	}
	e.push(nil)
	e.eventually(func() error {
		return world.Client.Get(e.ctx, client.ObjectKey{Namespace: moving.Namespace, Name: tags.PolicySecret}, &corev1.Secret{})
	})
	moving.waitForEnforced(costCenter4711)
}

func TestAnEditWritesOnlyToTheShootsThatItConcerns(t *testing.T) {
	e := newEnv(t)
	e.restoreAfterwards()
	changed, untouched, overfull := e.runningShoot("aws", optIn("")), e.runningShoot("aws", optIn("")), e.runningShoot("aws", optIn(""))
	// Each of these overrides is good alone.
	hundredKeys := func(prefix string) string {
		text := "  - match: {shoot: " + overfull.Object.Name + "}\n    enforced: {vm: {cost-center: '2'} }\n    claimKeys:\n"
		for i := range 100 {
			text += fmt.Sprintf("      - %s%d\n", prefix, i)
		}
		return text
	}
	secrets := []string{untouched.policySecret().ResourceVersion, overfull.policySecret().ResourceVersion}
	operations := []*gardencorev1beta1.LastOperation{changed.extension().Status.LastOperation, untouched.extension().Status.LastOperation}
	// Only a write would bring this one back.
	e.must(world.Client.Delete(e.ctx, changed.objects()["PrometheusRule"]))

	e.push(landscape.Values{"policy": landscape.Policy + "overrides:\n" +
		"  - match: {shoot: " + changed.Object.Name + "}\n    enforced: {vm: {cost-center: '1'} }\n" + hundredKeys("a") + hundredKeys("b")})
	changed.waitForEnforced(map[string]string{"cost-center": "1"})
	overfull.waitForValues(v1alpha1.InvalidOverrides, "the overrides in lines 10, 113")
	e.waitForMetric(&world.Controller, "mcm_driver_extension_shoots_with_invalid_overrides", func(got float64) bool { return got == 1 })
	e.waitForInvalid(false, false)
	changed.wantObjects(3)
	if got := []*gardencorev1beta1.LastOperation{changed.extension().Status.LastOperation, untouched.extension().Status.LastOperation}; !cmp.Equal(got, operations) {
		t.Errorf("the edit ran an operation: %s", cmp.Diff(operations, got))
	}
	overfull.reconcile()
	untouched.reconcile()
	untouched.waitForValues("Valid", "")
	if got := []string{untouched.policySecret().ResourceVersion, overfull.policySecret().ResourceVersion}; !cmp.Equal(got, secrets) {
		t.Errorf("the other Shoots' Secrets went from the versions %v to %v", secrets, got)
	}
	changed.reconcile()
	changed.wantObjects(4)

	e.push(nil)
	changed.waitForEnforced(costCenter4711)
	e.waitForMetric(&world.Controller, "mcm_driver_extension_shoots_with_invalid_overrides", func(got float64) bool { return got == 0 })
}

func TestTheNodesTellAnOwnerWhatOfTheProviderConfigIsNotInForce(t *testing.T) {
	e := parallel(t)
	s := e.runningShoot("aws", optIn(teamBlue), machines(1))
	s.waitFor(driver.Synced, map[string]string{"team": "blue"})
	for _, step := range []struct{ providerConfig, want string }{
		{landscape.Config(`"tags": {"vm": {"team": "blue", "cost-center": "1"}}`), `are not applied: tags.vm["cost-center"]: the operator's policy enforces "cost-center=4711"`},
		{landscape.Config(`"tag": {}`), `is not in use, and its last good one stays: unknown field "tag"`},
		{teamBlue, ""},
	} {
		// The garden admitted it under an earlier policy, or while the admission was down.
		landscape.OptIn(s.Object, step.providerConfig)
		s.reconcile()
		e.eventually(func() error {
			var nodes corev1.NodeList
			e.must(world.Client.List(e.ctx, &nodes))
			for _, node := range nodes.Items {
				if !s.hasNode(node.Name) {
					continue
				}
				c := condition.Find(node.Status.Conditions)
				if c.Reason != string(driver.Synced) || !strings.Contains(c.Message, step.want) || strings.Contains(c.Message, "note:") != (step.want != "") {
					return fmt.Errorf("the Node has %s: %s; want %q", c.Reason, c.Message, step.want)
				}
				return nil
			}
			return errors.New("the Shoot has no Node")
		})
	}
}

func (s shoot) hasNode(name string) bool {
	s.e.Helper()
	machines, err := s.Machines.MachineV1alpha1().Machines(s.Namespace).List(s.e.ctx, metav1.ListOptions{LabelSelector: "node=" + name})
	s.e.must(err)
	return len(machines.Items) > 0
}
