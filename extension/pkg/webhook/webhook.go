// Package webhook swaps the provider's sidecar for the driver whenever MCM's Deployment is written.
package webhook

import (
	"cmp"
	"context"
	"fmt"

	extensionswebhook "github.com/gardener/gardener/extensions/pkg/webhook"
	v1beta1constants "github.com/gardener/gardener/pkg/apis/core/v1beta1/constants"
	extensionsv1alpha1 "github.com/gardener/gardener/pkg/apis/extensions/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/mcm-driver/mcm-driver/extension/pkg/apis/v1alpha1"
	"github.com/mcm-driver/mcm-driver/extension/pkg/config"
	"github.com/mcm-driver/mcm-driver/extension/pkg/policy"
	"github.com/mcm-driver/mcm-driver/extension/pkg/sidecar"
)

// New returns the webhook. It keeps Gardener's failure policy, Fail: if the API server skipped it, any write
// would put the upstream sidecar back. Its selectors keep an outage away from everything else in the seed.
func New(ctx context.Context, mgr manager.Manager, values *config.Store) (*extensionswebhook.Webhook, error) {
	// Replicas that do not lead run no controller that would start this informer.
	if _, err := mgr.GetCache().GetInformer(ctx, &extensionsv1alpha1.Extension{}); err != nil {
		return nil, fmt.Errorf("watch Extensions: %w", err)
	}
	namespaces := extensionswebhook.BuildExtensionTypeNamespaceSelector(v1alpha1.ExtensionType, nil)
	namespaces.MatchExpressions = append(namespaces.MatchExpressions, metav1.LabelSelectorRequirement{
		Key: v1beta1constants.LabelShootProvider, Operator: metav1.LabelSelectorOpIn, Values: policy.Clouds.Names(),
	})
	m := &mutator{cache: mgr.GetCache(), live: mgr.GetAPIReader(), values: values}
	return extensionswebhook.New(mgr, extensionswebhook.Args{
		Name:              "sidecar",
		Path:              "/sidecar",
		Target:            extensionswebhook.TargetSeed,
		NamespaceSelector: namespaces,
		ObjectSelector: &metav1.LabelSelector{MatchLabels: map[string]string{
			v1beta1constants.LabelApp:  v1beta1constants.LabelKubernetes,
			v1beta1constants.LabelRole: v1beta1constants.DeploymentNameMachineControllerManager,
		}},
		Mutators: map[extensionswebhook.Mutator][]extensionswebhook.Type{m: {{Obj: &appsv1.Deployment{}}}},
	})
}

type mutator struct {
	cache, live client.Reader
	values      *config.Store
}

func (m *mutator) Mutate(ctx context.Context, object, oldObject client.Object) error {
	deployment := object.(*appsv1.Deployment)
	container := sidecar.Container(deployment)
	// The container is missing if this webhook runs before the provider's. It is then called again.
	if deployment.Name != v1beta1constants.DeploymentNameMachineControllerManager || container == nil {
		return nil
	}
	ex, err := m.extension(ctx, deployment.Namespace)
	if err != nil {
		return fmt.Errorf("read the Extension %s: %w", v1alpha1.ExtensionType, err)
	}
	// Until the policy is written, and without an Extension, the Shoot keeps the sidecar that it has.
	old, isUpdate := oldObject.(*appsv1.Deployment)
	ranDriver := isUpdate && sidecar.IsDriver(old)
	if ex.DeletionTimestamp != nil || !v1alpha1.HasPolicy(ex) && !ranDriver {
		return nil
	}
	values, err := m.values.Current(ctx)
	if err != nil {
		return err
	}
	// A seed may never have had a good value. A Shoot then keeps the driver that it came with, or the one that it runs.
	if driver := cmp.Or(values.Driver.LastGood, v1alpha1.StateOf(ex).Driver); driver != nil {
		sidecar.Swap(container, driver.Image, driver.Variables())
	} else if ranDriver {
		sidecar.Keep(container, sidecar.Container(old))
	}
	return nil
}

// extension returns the namespace's Extension, or an empty one. gardenlet writes MCM right after the Extension is
// ready, when the cache may lag, so any answer but the usual one is checked with the API server.
func (m *mutator) extension(ctx context.Context, namespace string) (*extensionsv1alpha1.Extension, error) {
	key, ex := client.ObjectKey{Namespace: namespace, Name: v1alpha1.ExtensionType}, &extensionsv1alpha1.Extension{}
	if m.cache.Get(ctx, key, ex) == nil && ex.DeletionTimestamp == nil && v1alpha1.HasPolicy(ex) {
		return ex, nil
	}
	ex = &extensionsv1alpha1.Extension{}
	return ex, client.IgnoreNotFound(m.live.Get(ctx, key, ex))
}
