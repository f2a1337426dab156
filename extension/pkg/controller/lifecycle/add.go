// Package lifecycle acts on the Extension in each opted-in Shoot's control plane: it writes the policy and the
// monitoring, and takes the driver out again when the Shoot opts out.
package lifecycle

import (
	"context"
	"errors"
	"slices"

	extensionscontroller "github.com/gardener/gardener/extensions/pkg/controller"
	"github.com/gardener/gardener/extensions/pkg/controller/extension"
	extensionspredicate "github.com/gardener/gardener/extensions/pkg/predicate"
	v1beta1helper "github.com/gardener/gardener/pkg/api/core/v1beta1/helper"
	gardencorev1beta1 "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	extensionsv1alpha1 "github.com/gardener/gardener/pkg/apis/extensions/v1alpha1"
	"github.com/gardener/gardener/pkg/controllerutils"
	predicateutils "github.com/gardener/gardener/pkg/controllerutils/predicate"
	"github.com/gardener/gardener/pkg/extensions"
	"github.com/gardener/gardener/pkg/utils/kubernetes/health"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/mcm-driver/mcm-driver/extension/pkg/apis/v1alpha1"
	"github.com/mcm-driver/mcm-driver/extension/pkg/config"
)

// AddToManager adds the controller.
func AddToManager(mgr manager.Manager, values *config.Store) error {
	// The values may have changed while no replica was leading, and a new version may have other monitoring.
	atStart := predicate.Funcs{
		CreateFunc:  func(event.CreateEvent) bool { return true },
		UpdateFunc:  func(event.UpdateEvent) bool { return false },
		DeleteFunc:  func(event.DeleteEvent) bool { return false },
		GenericFunc: func(event.GenericEvent) bool { return false },
	}
	a := &actuator{
		seed: mgr.GetClient(), live: mgr.GetAPIReader(), seedConfig: mgr.GetConfig(),
		events: mgr.GetEventRecorder(v1alpha1.ExtensionType), values: values,
	}
	// An edit of the values reaches all Shoots at once, and not only at their next maintenance.
	everyExtension := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) (requests []reconcile.Request) {
		all, err := ourExtensions(ctx, mgr.GetCache())
		if err != nil {
			log.FromContext(ctx).Error(err, "Cannot list the Extensions for the new values")
		}
		for i := range all {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&all[i])})
		}
		return requests
	})
	err := builder.ControllerManagedBy(mgr).
		Named(v1alpha1.ExtensionType).
		WithOptions(controller.Options{MaxConcurrentReconciles: 10, ReconciliationTimeout: controllerutils.DefaultReconciliationTimeout}).
		For(&extensionsv1alpha1.Extension{}, builder.WithPredicates(
			predicateutils.HasType(v1alpha1.ExtensionType), predicateutils.HasClass(),
			predicate.Or(atStart, predicate.And(extensionspredicate.DefaultControllerPredicates(false)...)),
		)).
		Watches(&corev1.ConfigMap{}, everyExtension, builder.WithPredicates(config.Named(config.ValuesName))).
		Complete(reconciler{
			actuator:  a,
			gardeners: extension.NewReconciler(mgr, extension.AddArgs{Actuator: a, FinalizerSuffix: v1alpha1.ExtensionType}),
		})
	return errors.Join(err, metrics.Registry.Register(collector{mgr.GetCache()}))
}

// ourExtensions returns the Extensions that the controller watches.
func ourExtensions(ctx context.Context, cache client.Reader) ([]extensionsv1alpha1.Extension, error) {
	var list extensionsv1alpha1.ExtensionList
	err := cache.List(ctx, &list)
	return slices.DeleteFunc(list.Items, func(ex extensionsv1alpha1.Extension) bool {
		return !predicateutils.EvalGeneric(&ex, predicateutils.HasType(v1alpha1.ExtensionType), predicateutils.HasClass())
	}), err
}

// reconciler leaves gardenlet's operations to Gardener's reconciler, and between them keeps a Shoot's policy current.
// That is no operation, so it leaves lastOperation alone, and an error in it cannot fail the Shoot.
type reconciler struct {
	actuator  *actuator
	gardeners reconcile.Reconciler
}

func (r reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	// The cache may not have the state that was written last, and an older one must not come back.
	ex := &extensionsv1alpha1.Extension{}
	if err := r.actuator.live.Get(ctx, request.NamespacedName, ex); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	if r.isBetweenOperations(ctx, ex) {
		return reconcile.Result{}, r.actuator.refresh(ctx, ex)
	}
	return r.gardeners.Reconcile(ctx, request)
}

// isBetweenOperations reports whether an Extension is in use, and Gardener's reconciler has nothing to do for it.
func (r reconciler) isBetweenOperations(ctx context.Context, ex *extensionsv1alpha1.Extension) bool {
	migrating := v1beta1helper.ComputeOperationType(ex.ObjectMeta, ex.Status.LastOperation) == gardencorev1beta1.LastOperationTypeMigrate
	if ex.DeletionTimestamp != nil || migrating || extensionscontroller.IsMigrated(ex) {
		return false
	}
	// This is the check by which gardenlet sees that its last request has been carried out.
	if health.CheckExtensionObject(ex) == nil {
		return true
	}
	// Gardener's reconciler skips a Shoot whose last operation has failed. Its driver keeps running and its owner need
	// never retry, so it must get the operator's current policy too. Opting in waits for the retry. An error here is
	// that reconciler's to report.
	shoot, err := extensions.GetShoot(ctx, r.actuator.seed, ex.Namespace)
	return err == nil && extensionscontroller.IsShootFailed(shoot) && v1alpha1.HasPolicy(ex)
}
