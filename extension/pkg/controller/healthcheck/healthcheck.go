// Package healthcheck makes a Shoot's control plane unhealthy if it opted in and does not run the driver. It
// does not look at tags or settings: a False condition hides Gardener's own checks, which a typo must not do.
package healthcheck

import (
	"context"
	"fmt"
	"time"

	extensionsconfigv1alpha1 "github.com/gardener/gardener/extensions/pkg/apis/config/v1alpha1"
	"github.com/gardener/gardener/extensions/pkg/controller/healthcheck"
	gardencorev1beta1 "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	extensionsv1alpha1 "github.com/gardener/gardener/pkg/apis/extensions/v1alpha1"
	"github.com/gardener/gardener/pkg/extensions"
	"github.com/gardener/gardener/pkg/utils/kubernetes/health"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/mcm-driver/mcm-driver/extension/pkg/apis/v1alpha1"
	"github.com/mcm-driver/mcm-driver/extension/pkg/policy"
	"github.com/mcm-driver/mcm-driver/extension/pkg/sidecar"
)

const (
	period = 30 * time.Second
	// patience is how long the condition may be Progressing before it turns False.
	patience = 10 * time.Minute
)

// AddToManager adds the health check. Gardener's controller skips hibernated, migrating and deleted Shoots.
func AddToManager(mgr manager.Manager) error {
	return healthcheck.DefaultRegistration(
		v1alpha1.ExtensionType,
		extensionsv1alpha1.SchemeGroupVersion.WithKind(extensionsv1alpha1.ExtensionResource),
		func() client.ObjectList { return &extensionsv1alpha1.ExtensionList{} },
		func() extensionsv1alpha1.Object { return &extensionsv1alpha1.Extension{} },
		mgr,
		healthcheck.DefaultAddArgs{
			Controller:        controller.Options{MaxConcurrentReconciles: 5},
			HealthCheckConfig: extensionsconfigv1alpha1.HealthCheckConfig{SyncPeriod: metav1.Duration{Duration: period}},
		},
		nil,
		[]healthcheck.ConditionTypeToHealthCheck{{
			ConditionType: string(gardencorev1beta1.ShootControlPlaneHealthy),
			HealthCheck:   runsDriver{seed: mgr.GetClient()},
		}},
		nil,
	)
}

type runsDriver struct {
	seed client.Reader
}

func (runsDriver) SetLoggerSuffix(string, string) {}

func (r runsDriver) Check(ctx context.Context, extension types.NamespacedName) (*healthcheck.SingleCheckResult, error) {
	shoot, err := extensions.GetShoot(ctx, r.seed, extension.Namespace)
	if err != nil {
		return nil, fmt.Errorf("read the Cluster: %w", err)
	}
	if reason, _ := policy.Unsupported(shoot); reason != "" || shoot.DeletionTimestamp != nil {
		return &healthcheck.SingleCheckResult{Status: gardencorev1beta1.ConditionTrue}, nil
	}
	deployment := sidecar.Deployment(extension.Namespace)
	if err := r.seed.Get(ctx, client.ObjectKeyFromObject(deployment), deployment); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("read the Deployment %s: %w", deployment.Name, err)
	}

	if !sidecar.IsDriver(deployment) {
		// gardenlet writes MCM some steps after the Extension.
		if last := shoot.Status.LastOperation; last == nil || last.State == gardencorev1beta1.LastOperationStateProcessing {
			return progressing("machine-controller-manager does not run mcm-driver yet"), nil
		}
		return &healthcheck.SingleCheckResult{
			Status: gardencorev1beta1.ConditionFalse,
			Detail: "the Shoot has the extension " + v1alpha1.ExtensionType + ", but machine-controller-manager does not run mcm-driver, " +
				"so tags and settings are not kept in sync; reconcile the Shoot",
		}, nil
	}
	// If the image cannot be pulled, the previous pod keeps running and the Deployment stays available.
	if rolling, why := health.IsDeploymentProgressing(deployment); rolling {
		return progressing("machine-controller-manager has not finished rolling out mcm-driver: " + why), nil
	}
	if err := health.CheckDeployment(deployment); err != nil {
		return progressing("machine-controller-manager with mcm-driver is not available: " + err.Error()), nil //nolint:nilerr // The error is the check's result.
	}
	return &healthcheck.SingleCheckResult{Status: gardencorev1beta1.ConditionTrue}, nil
}

func progressing(detail string) *healthcheck.SingleCheckResult {
	return &healthcheck.SingleCheckResult{Status: gardencorev1beta1.ConditionProgressing, Detail: detail, ProgressingThreshold: new(patience)}
}
