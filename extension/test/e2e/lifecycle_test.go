package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	gardencorev1beta1 "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	v1beta1constants "github.com/gardener/gardener/pkg/apis/core/v1beta1/constants"
	extensionsv1alpha1 "github.com/gardener/gardener/pkg/apis/extensions/v1alpha1"
	machinev1alpha1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/mcm-driver/mcm-driver/extension/pkg/apis/v1alpha1"
	"github.com/mcm-driver/mcm-driver/extension/test/landscape"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

func (s shoot) createExtension(annotations map[string]string) *extensionsv1alpha1.Extension {
	s.e.Helper()
	ex := &extensionsv1alpha1.Extension{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: v1alpha1.ExtensionType, Annotations: annotations}}
	ex.Spec.Type = v1alpha1.ExtensionType
	s.e.must(world.Client.Create(s.e.ctx, ex))
	return ex
}

func (s shoot) extensionIsGone() error {
	if _, err := s.Extension(s.e.ctx); !apierrors.IsNotFound(err) {
		return errors.Join(errors.New("the Extension is still there"), err)
	}
	return nil
}

// waitForError waits until the Extension reports what it is waiting for.
func (s shoot) waitForError(text string) {
	s.e.Helper()
	s.e.eventually(func() error {
		ex, err := s.Extension(s.e.ctx)
		s.e.must(err)
		if last := ex.Status.LastError; last == nil || !strings.Contains(last.Description, text) {
			return fmt.Errorf("the Extension's last error is %v, want %q", last, text)
		}
		return nil
	})
}

// loseAPIServer makes the Shoot unreachable for the extension.
func (s shoot) loseAPIServer(ctx context.Context) error {
	return world.Client.Delete(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: v1beta1constants.SecretNameGardenerInternal}})
}

func (s shoot) wantEvents(reason string, want int) {
	s.e.Helper()
	s.e.eventually(func() error {
		var events eventsv1.EventList
		if err := world.Client.List(s.e.ctx, &events, client.InNamespace(s.Namespace), client.MatchingFields{"reason": reason}); err != nil || len(events.Items) != want {
			return errors.Join(fmt.Errorf("there are %d %s events, want %d", len(events.Items), reason, want), err)
		}
		return nil
	})
}

func hibernated(is bool) func(*gardencorev1beta1.Shoot) {
	return func(s *gardencorev1beta1.Shoot) {
		s.Spec.Hibernation, s.Status.IsHibernated = &gardencorev1beta1.Hibernation{Enabled: &is}, is
	}
}

func TestOptingOutCleansUpOnlyAfterTheUpstreamSidecarRuns(t *testing.T) {
	e := parallel(t)
	s := e.runningShoot("aws", optIn(""), machines(1))
	s.waitFor(driver.Synced, nil)

	s.Pods.Stall(true)
	optOut(s.Object)
	// gardenlet writes MCM only after the Extension is gone, so nothing here does.
	s.steps(s.Begin, s.Extensions().DeleteStaleResources)
	s.waitForError("waiting for the upstream sidecar")
	s.wantImage(landscape.UpstreamImage)
	s.wantObjects(4)
	e.must(s.Reports(e.ctx, driver.Synced, nil))

	s.Pods.Stall(false)
	s.steps(s.Extensions().WaitCleanupStaleResources)
	s.wantObjects(0)
	e.must(s.Reports(e.ctx, "", map[string]string{"cost-center": "4711"}))
	s.wantEvents("CleanupSkipped", 0)
}

func TestOptingOutGivesWayToGardenersFlowInTheEnd(t *testing.T) {
	t.Parallel()
	for waitingFor, obstruct := range map[string]func(shoot){
		"waiting for the upstream sidecar": func(s shoot) { s.Pods.Stall(true) },
		"connect to the Shoot":             func(s shoot) { s.steps(s.loseAPIServer) },
	} {
		t.Run(waitingFor, func(t *testing.T) {
			s := parallel(t).runningShoot("gcp", optIn(""))
			obstruct(s)
			optOut(s.Object)
			s.steps(s.Begin, s.Extensions().DeleteStaleResources)
			s.waitForError(waitingFor)

			s.backdate(v1alpha1.OptingOut)
			s.reconcile()
			s.wantImage(landscape.UpstreamImage)
			s.wantObjects(0)
			s.wantEvents("CleanupSkipped", 1)
		})
	}
}

func TestOptingOutNeverSkipsTheCleanupIfThatCouldCostAMachine(t *testing.T) {
	e := parallel(t)
	s := e.runningShoot("gcp", optIn(""))
	s.Pods.Stall(true)
	machine := &machinev1alpha1.Machine{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "watchful"}}
	machine.Spec.MachineConfiguration = &machinev1alpha1.MachineConfiguration{NodeConditions: new("VMTagsSynced")}
	e.must(world.Client.Create(e.ctx, machine))
	optOut(s.Object)
	s.steps(s.Begin, s.Extensions().DeleteStaleResources)
	s.backdate(v1alpha1.OptingOut)
	s.waitForError("cannot be skipped: the Machine watchful lists VMTagsSynced")

	e.must(world.Client.Patch(e.ctx, machine, client.RawPatch(types.MergePatchType, []byte(`{"spec": {"nodeConditions": null}}`))))
	e.eventually(s.extensionIsGone)
}

func TestDeletingTheExtensionByHandIsOptingOutUntilTheNextReconciliation(t *testing.T) {
	e := parallel(t)
	s := e.runningShoot("azure", optIn(""))
	s.steps(s.Extensions().Destroy, s.Extensions().WaitCleanup)
	e.must(s.touch())
	s.wantImage(landscape.UpstreamImage)
	s.wantObjects(0)

	s.reconcile()
	s.wantImage(driverImage)
	s.wantObjects(4)
}

func TestAHibernatedShootCanOptInAndOutWithoutItsAPIServer(t *testing.T) {
	s := parallel(t).runningShoot("aws", hibernated(true))
	s.steps(s.loseAPIServer)
	s.edit(optIn(teamBlue))
	s.wantImage(driverImage)
	s.wantObjects(4)
	s.waitForHealth(gardencorev1beta1.LastOperationStateSucceeded, gardencorev1beta1.ConditionTrue, "hibernated")

	s.edit(hibernated(false))
	s.wantImage(driverImage)
	s.edit(hibernated(true))

	s.edit(optOut)
	s.steps(s.Extensions().WaitCleanupStaleResources)
	s.wantImage(landscape.UpstreamImage)
	s.wantObjects(0)
	s.wantEvents("CleanupSkipped", 0)
	if replicas := *s.deployment().Spec.Replicas; replicas != 0 {
		t.Errorf("MCM has %d replicas", replicas)
	}
}

func TestOptingOutWhileHibernatedSaysIfVolumesCouldNotBeCleaned(t *testing.T) {
	s := parallel(t).runningShoot("aws", hibernated(true), optIn(landscape.Config(`"claimKeys": ["app"]`)))
	s.edit(optOut)
	s.steps(s.Extensions().WaitCleanupStaleResources)
	s.wantObjects(0)
	s.wantEvents("CleanupSkipped", 1)
}

func TestDeletingAShootNeedsNeitherItsAPIServerNorARollout(t *testing.T) {
	t.Parallel()
	for _, forced := range []bool{false, true} {
		t.Run(fmt.Sprint("forced=", forced), func(t *testing.T) {
			s := parallel(t).runningShoot("aws", optIn(""))
			s.Pods.Stall(true)
			s.Object.DeletionTimestamp = new(metav1.Now())
			if forced {
				s.Object.Annotations = map[string]string{v1beta1constants.AnnotationConfirmationForceDeletion: "true"}
			}
			// The driver deletes the VMs that it may have made.
			s.steps(s.Begin, s.DeployMCM)
			s.wantImage(driverImage)
			generation := s.deployment().Generation

			s.steps(s.loseAPIServer, s.Extensions().DestroyBeforeKubeAPIServer, s.Extensions().WaitCleanupBeforeKubeAPIServer)
			s.wantObjects(0)
			s.wantEvents("CleanupSkipped", 0)
			if s.deployment().Generation != generation {
				t.Error("MCM was restarted")
			}
		})
	}
}

func TestAMigrationKeepsTheMachinesAndTheLastGoodProviderConfig(t *testing.T) {
	e := parallel(t)
	s := e.runningShoot("aws", optIn(teamBlue), machines(1))
	s.waitFor(driver.Synced, map[string]string{"team": "blue"})
	landscape.OptIn(s.Object, landscape.Config(`"tag": {}`))
	s.reconcile()

	source := s.Extensions()
	s.steps(s.Begin, s.MCMDeployer().Destroy, source.MigrateBeforeKubeAPIServer, source.WaitMigrateBeforeKubeAPIServer)
	ex, err := s.Extension(e.ctx)
	e.must(err)
	state := &gardencorev1beta1.ShootState{Spec: gardencorev1beta1.ShootStateSpec{Extensions: []gardencorev1beta1.ExtensionResourceState{
		{Kind: extensionsv1alpha1.ExtensionResource, Name: &ex.Name, State: ex.Status.State},
	}}}
	s.steps(source.DestroyBeforeKubeAPIServer, source.WaitCleanupBeforeKubeAPIServer)
	s.wantObjects(0)
	e.must(s.Reports(e.ctx, driver.Synced, map[string]string{"team": "blue"}))

	s.Object.Spec.SeedName = new("seed-2")
	destination := s.Extensions()
	restore := func(ctx context.Context) error { return destination.RestoreAfterKubeAPIServer(ctx, state) }
	s.steps(s.Begin, restore, destination.WaitAfterKubeAPIServer, s.DeployMCM)
	s.wantImage(driverImage)
	s.wantObjects(4)
	if got := s.policy(); got.Defaults.VM["team"] != "blue" || got.Variables["seed"] != "seed-2" {
		t.Errorf("the restored policy is %+v", got)
	}
}
