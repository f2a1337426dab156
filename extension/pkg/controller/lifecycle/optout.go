package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	extensionsconfigv1alpha1 "github.com/gardener/gardener/extensions/pkg/apis/config/v1alpha1"
	extensionscontroller "github.com/gardener/gardener/extensions/pkg/controller"
	"github.com/gardener/gardener/extensions/pkg/util"
	gardencorev1beta1 "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	extensionsv1alpha1 "github.com/gardener/gardener/pkg/apis/extensions/v1alpha1"
	reconcilerutils "github.com/gardener/gardener/pkg/controllerutils/reconciler"
	"github.com/gardener/gardener/pkg/extensions"
	"github.com/gardener/gardener/pkg/utils/kubernetes/health"
	machinev1alpha1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/mcm-driver/mcm-driver/extension/pkg/apis/v1alpha1"
	"github.com/mcm-driver/mcm-driver/extension/pkg/policy"
	"github.com/mcm-driver/mcm-driver/extension/pkg/sidecar"
	"github.com/mcm-driver/mcm-driver/internal/cleanup"
	"github.com/mcm-driver/mcm-driver/internal/cluster"
	"github.com/mcm-driver/mcm-driver/internal/condition"
)

const (
	// optOutTimeout bounds how long opting out may hold up the Shoot. gardenlet does not write MCM or the workers
	// until the Extension is gone, and that write may be the very repair that the wait needs.
	optOutTimeout = 10 * time.Minute
	// attemptTimeout leaves the reconciliation time to report. The next attempt skips what is already clean.
	attemptTimeout = time.Minute
	retryInterval  = 2 * time.Second
)

var errLaunching = errors.New("a Machine cannot be cleaned while its VM is being created")

// Delete is called when a Shoot opts out, and when it is deleted.
func (a *actuator) Delete(ctx context.Context, log logr.Logger, ex *extensionsv1alpha1.Extension) error {
	shoot, err := extensions.GetShoot(ctx, a.live, ex.Namespace)
	if err != nil {
		return fmt.Errorf("read the Cluster: %w", err)
	}
	// A deleted Shoot takes its Machines and Nodes along, and its MCM may be busy deleting them.
	if reason, _ := policy.Unsupported(shoot); reason != "" || shoot.DeletionTimestamp != nil {
		return a.remove(ctx, ex.Namespace)
	}

	// The time counts from the first attempt, as this controller may have been down since the deletion.
	before := ex.DeepCopy()
	began := setCondition(ex, v1alpha1.OptingOut, gardencorev1beta1.ConditionTrue, "OptingOut", "The upstream sidecar is being put back.").LastTransitionTime
	if err := a.saveStatus(ctx, ex, before); err != nil {
		return err
	}
	if err := a.handBack(ctx, ex.Namespace, shoot); err != nil {
		if time.Since(began.Time) < optOutTimeout {
			return &reconcilerutils.RequeueAfterError{Cause: err, RequeueAfter: retryInterval}
		}
		// A Machine that is being launched has no condition yet.
		if !errors.Is(err, errLaunching) {
			if danger := a.checkConditionIsHarmless(ctx, ex.Namespace); danger != nil {
				return &reconcilerutils.RequeueAfterError{Cause: fmt.Errorf("%w; this step cannot be skipped: %w", err, danger), RequeueAfter: retryInterval}
			}
		}
		log.Error(err, "Giving up on the clean-up, so that the Shoot can be reconciled")
		a.events.Eventf(ex, nil, corev1.EventTypeWarning, "CleanupSkipped", "OptOut",
			`Machines and Nodes may keep the driver's conditions; run "driver cleanup" once the upstream sidecar runs. The last error: %.700s`, err.Error())
	} else if isHibernated(shoot) && tagsVolumes(ex, shoot) {
		// Keeping the Extension until the Shoot wakes up would stand in the way of a migration or of opting in again.
		a.events.Eventf(ex, nil, corev1.EventTypeWarning, "CleanupSkipped", "OptOut",
			`The Shoot is hibernated, so its PersistentVolumes keep the driver's annotations; run "driver cleanup" once it is awake.`)
	}
	a.warnOfLostSettings(log, ex, shoot)
	return a.remove(ctx, ex.Namespace)
}

// warnOfLostSettings repeats the admission's warning for the operator. If autoEnable is turned off, there is no other.
func (a *actuator) warnOfLostSettings(log logr.Logger, ex *extensionsv1alpha1.Extension, shoot *gardencorev1beta1.Shoot) {
	merged, _, _ := policyOf(shoot, v1alpha1.StateOf(ex))
	if warnings, err := policy.OptOutWarnings(shoot, merged); err != nil {
		log.Error(err, "Cannot tell which settings new VMs will lack")
	} else if len(warnings) > 0 {
		a.events.Eventf(ex, nil, corev1.EventTypeWarning, "SettingsDropped", "OptOut", "%.900s", strings.Join(warnings, ". "))
	}
}

// checkConditionIsHarmless returns an error if the upstream sidecar would replace a Machine whose Node keeps our condition.
func (a *actuator) checkConditionIsHarmless(ctx context.Context, namespace string) error {
	var machines machinev1alpha1.MachineList
	if err := a.live.List(ctx, &machines, client.InNamespace(namespace)); err != nil {
		return fmt.Errorf("list the Machines: %w", err)
	}
	for i := range machines.Items {
		if list := condition.OwnList(&machines.Items[i]); list != nil && condition.Listed(*list) {
			return fmt.Errorf("the Machine %s lists %s in its nodeConditions, and would be replaced if its Node kept that condition", machines.Items[i].Name, condition.ListedIn(*list))
		}
	}
	return nil
}

func isHibernated(shoot *gardencorev1beta1.Shoot) bool {
	return extensionscontroller.IsHibernated(&extensions.Cluster{Shoot: shoot})
}

// tagsVolumes reports whether the Shoot's policy may have tagged volumes.
func tagsVolumes(ex *extensionsv1alpha1.Extension, shoot *gardencorev1beta1.Shoot) bool {
	merged, _, _ := policyOf(shoot, v1alpha1.StateOf(ex))
	return merged == nil || merged.TagsVolumes()
}

// handBack returns an error until the upstream sidecar runs and the driver's conditions, labels and annotations are gone.
func (a *actuator) handBack(ctx context.Context, namespace string, shoot *gardencorev1beta1.Shoot) error {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	if err := a.restoreUpstream(ctx, namespace); err != nil {
		return err
	}
	options := cleanup.Options{Namespace: namespace}
	var err error
	if options.Control, err = cluster.New(a.seedConfig); err != nil {
		return err
	}
	// A hibernated Shoot has no API server, and no Nodes either.
	if !isHibernated(shoot) {
		if options.Target.Client, err = a.connect(ctx, namespace); err != nil {
			return fmt.Errorf("connect to the Shoot: %w", err)
		}
	}
	// This refuses to run for as long as the driver's last pod holds the lease.
	result, err := cleanup.Run(ctx, options)
	if err == nil && len(result.Launching) > 0 {
		return fmt.Errorf("waiting for the VM of %s: %w", result.Launching[0], errLaunching)
	}
	return err
}

// restoreUpstream does not wait for gardenlet to write MCM, since gardenlet is waiting for the Extension.
func (a *actuator) restoreUpstream(ctx context.Context, namespace string) error {
	deployment := sidecar.Deployment(namespace)
	err := a.live.Get(ctx, client.ObjectKeyFromObject(deployment), deployment)
	if err == nil && sidecar.IsDriver(deployment) {
		// On any write the provider's webhook puts its own container back, and ours leaves it there.
		err = a.seed.Patch(ctx, deployment, client.RawPatch(types.MergePatchType, []byte("{}")))
	}
	switch {
	case apierrors.IsNotFound(err):
		return nil
	case err != nil:
		return fmt.Errorf("put the upstream sidecar back: %w", err)
	case sidecar.IsDriver(deployment):
		return errors.New("waiting for the provider's webhook to put the upstream sidecar back")
	}
	if rolling, why := health.IsDeploymentProgressing(deployment); rolling {
		return fmt.Errorf("waiting for the upstream sidecar to roll out: %s", why)
	}
	return nil
}

func (a *actuator) connect(ctx context.Context, namespace string) (*cluster.Client, error) {
	config, _, err := util.NewClientForShoot(ctx, a.seed, namespace, client.Options{}, extensionsconfigv1alpha1.RESTOptions{
		QPS: new(float32(50)), Burst: new(int32(100)),
	})
	if err != nil {
		return nil, err
	}
	return cluster.New(config)
}
