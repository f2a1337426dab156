// Package e2e tests the extension's programs, installed from its charts, against Gardener's own deployers.
//
// The tests share one landscape. Those that restart or stop the extension are not parallel, so Go runs them before
// the others start, and they put the example's values back when they end.
package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1beta1helper "github.com/gardener/gardener/pkg/api/core/v1beta1/helper"
	gardencorev1beta1 "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/mcm-driver/mcm-driver/extension/pkg/sidecar"
	"github.com/mcm-driver/mcm-driver/extension/test/landscape"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

// driverImage is that of the example, with the chart's version as its tag.
const driverImage = "registry.example.com/mcm-driver:v0.1.0"

var world *landscape.Landscape

func TestMain(m *testing.M) {
	// These tests mostly wait, so more run at once than there are cores. A -parallel flag still wins.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	flag.Parse()
	code, err := run(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func run(m *testing.M) (code int, err error) {
	if world, err = landscape.Start(context.Background()); errors.Is(err, stack.ErrNoAssets) {
		return m.Run(), nil
	} else if err != nil {
		return 1, err
	}
	defer func() { err = errors.Join(err, world.Stop()) }()
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	if err := world.Install(ctx, nil); err != nil {
		return 1, err
	}
	return m.Run(), errors.Join(deniedIn(&world.Controller), deniedIn(&world.Admission))
}

// deniedIn finds a request that the charts' roles refused, which a program might otherwise survive unnoticed.
func deniedIn(server *landscape.Server) error {
	for line := range strings.Lines(server.Log()) {
		if strings.Contains(line, "is forbidden: User") {
			return fmt.Errorf("%s lacks a permission: %s", server.Deployment.Name, line)
		}
	}
	return nil
}

type env struct {
	testing.TB
	ctx context.Context
}

func newEnv(t testing.TB) *env {
	t.Helper()
	if world == nil && os.Getenv("CI") == "true" {
		t.Fatal(stack.ErrNoAssets)
	} else if world == nil {
		t.Skip(stack.ErrNoAssets)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 4*time.Minute)
	t.Cleanup(cancel)
	return &env{TB: t, ctx: ctx}
}

func parallel(t *testing.T) *env {
	t.Parallel()
	return newEnv(t)
}

func (e *env) must(err error) {
	e.Helper()
	if err != nil {
		e.Fatal(err)
	}
}

func (e *env) eventually(check func() error) {
	e.Helper()
	e.must(stack.Wait(e.ctx, check))
}

// install restarts the extension with other values.
func (e *env) install(overrides landscape.Values) {
	e.Helper()
	if err := errors.Join(deniedIn(&world.Controller), deniedIn(&world.Admission)); err != nil {
		e.Error(err)
	}
	e.must(world.Install(e.ctx, overrides))
}

// restoreAfterwards takes a new deadline, since a test that failed may have used up its own.
func (e *env) restoreAfterwards() {
	e.Cleanup(func() { newEnv(e.TB).install(nil) })
}

// shoot has helpers that end the test on an error.
type shoot struct {
	*landscape.Shoot
	e *env
}

var shootCount atomic.Int32

// manifest returns a Shoot with a name that no other has, also when tests are repeated.
func manifest(cloud string, edits ...func(*gardencorev1beta1.Shoot)) *gardencorev1beta1.Shoot {
	object := landscape.Manifest(fmt.Sprint("s", shootCount.Add(1)), cloud)
	for _, edit := range edits {
		edit(object)
	}
	return object
}

// newShoot does not reconcile the Shoot.
func (e *env) newShoot(cloud string, edits ...func(*gardencorev1beta1.Shoot)) shoot {
	e.Helper()
	s, err := world.NewShoot(e.ctx, manifest(cloud, edits...))
	e.must(err)
	e.Cleanup(func() {
		if e.Failed() {
			e.Log(s.Pods.Report())
			lines := slices.DeleteFunc(strings.Split(world.Controller.Log(), "\n"), func(line string) bool {
				return !strings.Contains(line, `"`+s.Namespace+`"`) || !strings.Contains(line, `"error"`)
			})
			e.Log("The controller's last errors:\n", strings.Join(lines[max(0, len(lines)-3):], "\n"))
		}
		s.Stop()
	})
	return shoot{s, e}
}

// runningShoot returns a reconciled Shoot whose MCM has rolled out.
func (e *env) runningShoot(cloud string, edits ...func(*gardencorev1beta1.Shoot)) shoot {
	e.Helper()
	s := e.newShoot(cloud, edits...)
	s.reconcile()
	s.waitForRollout()
	return s
}

func (s shoot) waitForRollout() {
	s.e.Helper()
	s.e.eventually(func() error {
		if d := s.deployment(); d.Status.ObservedGeneration != d.Generation {
			return errors.New("MCM has not rolled out")
		}
		return nil
	})
}

func optIn(providerConfig string) func(*gardencorev1beta1.Shoot) {
	return func(s *gardencorev1beta1.Shoot) { landscape.OptIn(s, providerConfig) }
}

func optOut(s *gardencorev1beta1.Shoot) { s.Spec.Extensions = nil }

// autoEnable turns the extension on for all Shoots until the test ends, so the test must not be parallel.
func (e *env) autoEnable() {
	e.Helper()
	e.must(world.Register(e.ctx, true))
	e.Cleanup(func() {
		e := newEnv(e.TB)
		e.must(world.Register(e.ctx, false))
	})
}

func machines(n int32) func(*gardencorev1beta1.Shoot) {
	return func(s *gardencorev1beta1.Shoot) { s.Spec.Provider.Workers[0].Minimum = n }
}

var teamBlue = landscape.Config(`"tags": {"vm": {"team": "blue"}}`)

func (s shoot) reconcile() {
	s.e.Helper()
	s.e.must(s.Reconcile(s.e.ctx))
}

func (s shoot) edit(edit func(*gardencorev1beta1.Shoot)) {
	s.e.Helper()
	s.e.must(s.Edit(s.e.ctx, edit))
}

func (s shoot) steps(steps ...func(context.Context) error) {
	s.e.Helper()
	s.e.must(landscape.Steps(s.e.ctx, steps...))
}

func (s shoot) deployment() *appsv1.Deployment {
	s.e.Helper()
	deployment, err := s.Deployment(s.e.ctx)
	s.e.must(err)
	return deployment
}

func (s shoot) wantImage(want string) {
	s.e.Helper()
	if got := sidecar.Container(s.deployment()).Image; got != want {
		s.e.Fatalf("the sidecar's image is %s, want %s", got, want)
	}
}

func (s shoot) policySecret() *corev1.Secret {
	s.e.Helper()
	secret := &corev1.Secret{}
	s.e.must(world.Client.Get(s.e.ctx, client.ObjectKey{Namespace: s.Namespace, Name: tags.PolicySecret}, secret))
	return secret
}

func (s shoot) policy() tags.PolicySpec {
	s.e.Helper()
	policy, err := policyfile.Parse(string(s.policySecret().Data[tags.PolicyKey]))
	s.e.must(err)
	return policy.Spec
}

// condition returns a condition of the Extension, or the zero condition.
func (s shoot) condition(conditionType gardencorev1beta1.ConditionType) gardencorev1beta1.Condition {
	s.e.Helper()
	ex, err := s.Extension(s.e.ctx)
	s.e.must(err)
	if c := v1beta1helper.GetCondition(ex.Status.Conditions, conditionType); c != nil {
		return *c
	}
	return gardencorev1beta1.Condition{}
}

// objects returns, by kind, those of the extension's objects that are in the namespace.
func (s shoot) objects() map[string]*unstructured.Unstructured {
	s.e.Helper()
	found := map[string]*unstructured.Unstructured{}
	for _, o := range [][3]string{
		{"v1", "Secret", tags.PolicySecret},
		{"v1", "ConfigMap", "extension-shoot-mcm-driver"},
		{"monitoring.coreos.com/v1", "ServiceMonitor", "extension-shoot-mcm-driver"},
		{"monitoring.coreos.com/v1", "PrometheusRule", "extension-shoot-mcm-driver"},
	} {
		object := &unstructured.Unstructured{Object: map[string]any{"apiVersion": o[0], "kind": o[1]}}
		if err := world.Client.Get(s.e.ctx, client.ObjectKey{Namespace: s.Namespace, Name: o[2]}, object); !apierrors.IsNotFound(err) {
			s.e.must(err)
			found[o[1]] = object
		}
	}
	return found
}

func (s shoot) wantObjects(want int) {
	s.e.Helper()
	if got := s.objects(); len(got) != want {
		s.e.Fatalf("the namespace has %d of the extension's objects, want %d", len(got), want)
	}
}

// backdate moves a condition's last transition an hour into the past.
func (s shoot) backdate(conditionType gardencorev1beta1.ConditionType) {
	s.e.Helper()
	s.e.eventually(func() error {
		ex, err := s.Extension(s.e.ctx)
		if err != nil {
			return err
		}
		for i, c := range ex.Status.Conditions {
			if c.Type == conditionType {
				ex.Status.Conditions[i].LastTransitionTime.Time = time.Now().Add(-time.Hour)
				return world.Client.Status().Update(s.e.ctx, ex)
			}
		}
		return fmt.Errorf("the Extension has no condition %s", conditionType)
	})
}
