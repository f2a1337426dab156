package e2e

import (
	"bytes"
	"fmt"
	"maps"
	"strings"
	"testing"

	gardencorev1beta1 "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/mcm-driver/mcm-driver/extension/pkg/apis/v1alpha1"
	"github.com/mcm-driver/mcm-driver/extension/test/landscape"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

func TestNoProviderConfigStopsAShoot(t *testing.T) {
	e := parallel(t)
	s, neverGood := e.runningShoot("aws", optIn(teamBlue)), e.newShoot("aws")
	good, generation := s.policySecret(), s.deployment().Generation
	for providerConfig, want := range map[string]string{
		`{"tags": {}}`: "write apiVersion",
		landscape.Config(`"enforced": {"vm": {"cost-center": "1"}}`):                     `unknown field "enforced"`,
		landscape.Config(`"tags": {"vm": {"team": 7}}`):                                  "quotes",
		landscape.Config(`"tags": {"vm": {"aws:team": "red"}}`):                          "aws:team",
		landscape.Config(`"claimKeys": ["[a"]`):                                          "wildcard",
		landscape.Config(`"tags": {"vm": {"a": "` + strings.Repeat("x", 70_000) + `"}}`): "limit of 16 KiB",
	} {
		// The garden's admission may be down or not installed.
		landscape.OptIn(s.Object, providerConfig)
		s.reconcile()
		if c := s.condition(v1alpha1.ProviderConfigValid); c.Status != gardencorev1beta1.ConditionFalse || !strings.Contains(c.Message, want) {
			t.Errorf("the Extension reports %s: %s; want %q", c.Status, c.Message, want)
		}
		if !bytes.Equal(s.policySecret().Data[tags.PolicyKey], good.Data[tags.PolicyKey]) || s.deployment().Generation != generation {
			t.Fatalf("the policy or MCM changed over %q", want)
		}
	}
	s.waitForHealth(gardencorev1beta1.LastOperationStateSucceeded, gardencorev1beta1.ConditionTrue, "")

	// Removing the providerConfig is a good one, and becomes the one to fall back to.
	for _, providerConfig := range []string{"", `{"tags": {}}`} {
		landscape.OptIn(s.Object, providerConfig)
		s.reconcile()
		if got := s.policy().Defaults.VM["team"]; got != "" {
			t.Errorf("with the providerConfig %q the policy has team=%s", providerConfig, got)
		}
	}

	landscape.OptIn(neverGood.Object, `{"tags": {}}`)
	neverGood.reconcile()
	neverGood.wantImage(driverImage)
	if got := neverGood.policy().Enforced.VM["cost-center"]; got != "4711" {
		t.Errorf("a Shoot that never had a good providerConfig has cost-center=%q", got)
	}
}

func TestNewValuesReachEveryPolicyAtOnceAndEachSidecarAtItsNextReconciliation(t *testing.T) {
	e := newEnv(t)
	e.restoreAfterwards()
	s := e.runningShoot("aws", optIn(landscape.Config(`"tags": {"vm": {"team": "${seed}", "env": "prod"}}`)))
	asleep := e.runningShoot("gcp", optIn(""), hibernated(true))
	landscape.OptIn(s.Object, `{"kind": "Broken"}`)
	s.reconcile()
	failed, migrated := e.runningShoot("aws", optIn("")), e.runningShoot("aws", optIn(""))
	migrated.steps(migrated.Extensions().MigrateBeforeKubeAPIServer, migrated.Extensions().WaitMigrateBeforeKubeAPIServer)
	e.must(failed.SyncCluster(e.ctx, gardencorev1beta1.LastOperationStateFailed))
	e.must(migrated.SyncCluster(e.ctx, gardencorev1beta1.LastOperationStateFailed))

	e.push(landscape.Values{
		"driver": landscape.Values{"image": landscape.Values{"tag": "sha256:0123"}},
		"policy": "enforced:\n  vm: {cost-center: 0471, env: dev, price: $$5}\n",
	})
	want := map[string]string{"cost-center": "0471", "env": "dev", "price": "$$5"}
	for _, each := range []shoot{s, asleep, failed} {
		e.eventually(func() error {
			if got := each.policy().Enforced.VM; !maps.Equal(got, want) {
				return fmt.Errorf("%s enforces %v, want %v", each.Namespace, got, want)
			}
			return nil
		})
	}
	// The owner's last good tags stay, although the operator has since enforced one of their keys.
	if got, want := s.policy().Defaults.VM, (map[string]string{"team": "$${seed}", "env": "prod"}); !maps.Equal(got, want) {
		t.Errorf("the defaults are %v, want %v", got, want)
	}
	s.wantImage(driverImage)
	s.waitForHealth(gardencorev1beta1.LastOperationStateSucceeded, gardencorev1beta1.ConditionTrue, "")
	s.reconcile()
	s.wantImage("registry.example.com/mcm-driver@sha256:0123")
	migrated.wantObjects(0)
}

func TestAnOutageSwapsNoSidecarBackAndBlocksOnlyOptedInMCMs(t *testing.T) {
	e := newEnv(t)
	e.restoreAfterwards()
	s, plain, leaving := e.runningShoot("aws", optIn("")), e.runningShoot("aws"), e.runningShoot("aws", optIn(""))
	e.autoEnable()
	otherCloud := e.runningShoot("openstack")
	world.Controller.Stop()
	world.Admission.Stop()

	if err := s.DeployMCM(e.ctx); err == nil || !strings.Contains(err.Error(), "sidecar.shoot-mcm-driver") {
		t.Errorf("writing an opted-in Shoot's MCM gave %v", err)
	}
	s.wantImage(driverImage)
	plain.steps(plain.DeployMCM)
	otherCloud.steps(otherCloud.DeployMCM)

	other := &appsv1.Deployment{Spec: s.deployment().Spec}
	other.Namespace, other.Name, other.Labels = s.Namespace, "kube-apiserver", map[string]string{"app": "kubernetes", "role": "apiserver"}
	e.must(world.Client.Create(e.ctx, other))
	// dependency-watchdog sends such a patch before it scales MCM down, and gives up if it fails.
	annotate := client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"annotations": {"dependency-watchdog.gardener.cloud/replicas": "1"}}}`))
	if err := world.Client.Patch(e.ctx, s.deployment(), annotate); err == nil || !strings.Contains(err.Error(), "sidecar.shoot-mcm-driver") {
		t.Errorf("annotating an opted-in Shoot's MCM gave %v", err)
	}
	// Hibernation scales MCM this way.
	scale, err := s.Core.AppsV1().Deployments(s.Namespace).GetScale(e.ctx, "machine-controller-manager", metav1.GetOptions{})
	e.must(err)
	scale.Spec.Replicas, scale.ResourceVersion = 0, ""
	_, err = s.Core.AppsV1().Deployments(s.Namespace).UpdateScale(e.ctx, "machine-controller-manager", scale, metav1.UpdateOptions{})
	e.must(err)

	// The garden goes on taking edits, and the way back to upstream needs no webhook of ours.
	optOut(leaving.Object)
	e.must(world.Client.Update(e.ctx, leaving.Object))
	leaving.steps(leaving.Begin)
	e.eventually(leaving.touch)
	leaving.wantImage(landscape.UpstreamImage)
}
