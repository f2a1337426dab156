package e2e

import (
	"context"
	"strings"
	"testing"
	"time"

	resourcemanagerconfig "github.com/gardener/gardener/pkg/apis/config/resourcemanager/v1alpha1"
	gardencorev1beta1 "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	v1beta1constants "github.com/gardener/gardener/pkg/apis/core/v1beta1/constants"
	resourcesv1alpha1 "github.com/gardener/gardener/pkg/apis/resources/v1alpha1"
	"github.com/gardener/gardener/pkg/gardenlet/controller/seed/care"
	resourcehealth "github.com/gardener/gardener/pkg/resourcemanager/controller/health/health"
	"github.com/gardener/gardener/pkg/resourcemanager/controller/health/progressing"
	resourcepredicate "github.com/gardener/gardener/pkg/resourcemanager/predicate"
	"github.com/gardener/gardener/pkg/utils/kubernetes/health"
	"github.com/gardener/gardener/pkg/utils/kubernetes/health/checker"
	"github.com/go-logr/logr"
	monitoringv1 "github.com/prometheus-operator/prometheus-operator/pkg/apis/monitoring/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/mcm-driver/mcm-driver/extension/test/landscape"
)

// gardenersChecks runs gardener-resource-manager's two health controllers and gardenlet's care of a seed, step by step.
type gardenersChecks struct {
	*env
	controllers []reconcile.Reconciler
}

func newGardenersChecks(e *env) gardenersChecks {
	settings := resourcemanagerconfig.HealthControllerConfig{SyncPeriod: &metav1.Duration{Duration: time.Minute}}
	class := resourcepredicate.NewClassFilter(v1beta1constants.SeedResourceManagerClass)
	healthy := &resourcehealth.Reconciler{SourceClient: world.Client, TargetClient: world.Client, Config: settings, ClassFilter: class}
	// Only AddToManager completes this reconciler. The manager is never started.
	mgr, err := manager.New(world.Config, manager.Options{
		Scheme: world.Client.Scheme(), Logger: logr.Discard(), Controller: config.Controller{SkipNameValidation: new(true)},
	})
	e.must(err)
	e.must(healthy.AddToManager(mgr, mgr, mgr, ""))
	return gardenersChecks{e, []reconcile.Reconciler{
		healthy, &progressing.Reconciler{SourceClient: world.Client, TargetClient: world.Client, Config: settings, ClassFilter: class, Clock: clock.RealClock{}},
	}}
}

// failures returns what the checks hold against a ManagedResource with a chart's objects, and against its cluster.
func (g gardenersChecks) failures(release landscape.Release, values landscape.Values) (failures []string) {
	g.Helper()
	// The care looks at all ManagedResources of one namespace.
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "garden-of-seed-"}}
	g.must(world.Client.Create(g.ctx, namespace))
	mr := &resourcesv1alpha1.ManagedResource{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace.Name, Name: release.Chart},
		Spec:       resourcesv1alpha1.ManagedResourceSpec{Class: new(v1beta1constants.SeedResourceManagerClass), SecretRefs: []corev1.LocalObjectReference{}},
	}
	g.must(world.Client.Create(g.ctx, mr))
	objects, err := world.Render(release, values)
	g.must(err)
	for _, o := range objects {
		mr.Status.Resources = append(mr.Status.Resources, resourcesv1alpha1.ObjectReference{ObjectReference: corev1.ObjectReference{
			APIVersion: o.GetAPIVersion(), Kind: o.GetKind(), Namespace: o.GetNamespace(), Name: o.GetName(),
		}})
	}
	// The landscape has applied the objects.
	mr.Status.ObservedGeneration, mr.Status.Conditions = mr.Generation, []gardencorev1beta1.Condition{{
		Type: resourcesv1alpha1.ResourcesApplied, Status: gardencorev1beta1.ConditionTrue, LastTransitionTime: metav1.Now(), LastUpdateTime: metav1.Now(),
	}}
	g.must(world.Client.Status().Update(g.ctx, mr))
	for _, controller := range g.controllers {
		_, err := controller.Reconcile(log.IntoContext(g.ctx, logr.Discard()), reconcile.Request{NamespacedName: client.ObjectKeyFromObject(mr)})
		g.must(err)
	}
	g.must(world.Client.Get(g.ctx, client.ObjectKeyFromObject(mr), mr))

	// gardener-operator waits for these two, and so does a Shoot that needs the extension.
	for _, err := range []error{health.CheckManagedResource(mr), health.CheckManagedResourceProgressing(mr)} {
		if err != nil {
			failures = append(failures, "ManagedResource: "+err.Error())
		}
	}
	seed := &gardencorev1beta1.Seed{}
	check := care.NewHealth(seed, withoutPrometheuses{world.Client}, clock.RealClock{}, &namespace.Name, checker.NewHealthChecker(logr.Discard(), world.Client, clock.RealClock{}))
	seed.Status.Conditions = append(check.Check(g.ctx, care.NewSeedConditions(clock.RealClock{}, seed.Status)),
		gardencorev1beta1.Condition{Type: gardencorev1beta1.GardenletReady, Status: gardencorev1beta1.ConditionTrue})
	// gardenlet starts no operation on any Shoot while one of these fails.
	failing, err := health.CheckRequiredSeedConditions(seed)
	g.must(err)
	for _, c := range failing {
		failures = append(failures, "Seed: "+c.Message)
	}
	return failures
}

// withoutPrometheuses saves installing a large CRD.
type withoutPrometheuses struct {
	client.Client
}

func (c withoutPrometheuses) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	if _, ok := list.(*monitoringv1.PrometheusList); ok {
		return nil
	}
	return c.Client.List(ctx, list, options...)
}

func TestGardenersChecksPassWithBadValuesAndAnImageThatCannotBePulled(t *testing.T) {
	e := newEnv(t)
	e.restoreAfterwards()
	checks := newGardenersChecks(e)
	overrides := landscape.Values{"policy": badValues["policy"], "driver": badValues["driver"], "image": landscape.Values{"tag": "no-such-tag"}}
	e.push(overrides)
	values, err := world.Values(overrides)
	e.must(err)
	if failures := checks.failures(landscape.VirtualChart, values); len(failures) > 0 {
		t.Errorf("%s: %q", landscape.VirtualChart.Chart, failures)
	}
	for server, release := range map[*landscape.Server]landscape.Release{&world.Controller: landscape.SeedChart, &world.Admission: landscape.RuntimeChart} {
		deployment := server.Deployment.DeepCopy()
		// In an upgrade the previous pods stay available. In a first installation there are none.
		for _, available := range []corev1.ConditionStatus{corev1.ConditionTrue, corev1.ConditionFalse} {
			deployment.Status = appsv1.DeploymentStatus{ObservedGeneration: deployment.Generation, Conditions: []appsv1.DeploymentCondition{
				{Type: appsv1.DeploymentAvailable, Status: available},
				{Type: appsv1.DeploymentProgressing, Status: corev1.ConditionFalse, Reason: "ProgressDeadlineExceeded", Message: "it has timed out"},
			}}
			e.must(world.Client.Status().Update(e.ctx, deployment))
			if failures := checks.failures(release, values); len(failures) > 0 {
				t.Errorf("%s, with Available %s: %q", release.Chart, available, failures)
			}
		}

		// The checks can fail: it is the chart that keeps them from it.
		delete(deployment.Annotations, resourcesv1alpha1.SkipHealthCheck)
		e.must(world.Client.Update(e.ctx, deployment))
		if failures := checks.failures(release, values); len(failures) != 3 || !strings.Contains(failures[2], deployment.Name) {
			t.Errorf("%s, without its annotation: %q", release.Chart, failures)
		}
	}
}
