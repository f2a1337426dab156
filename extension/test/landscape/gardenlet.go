package landscape

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1beta1helper "github.com/gardener/gardener/pkg/api/core/v1beta1/helper"
	gardencorev1beta1 "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	v1beta1constants "github.com/gardener/gardener/pkg/apis/core/v1beta1/constants"
	"github.com/gardener/gardener/pkg/component/extensions/extension"
	"github.com/gardener/gardener/pkg/component/nodemanagement/machinecontrollermanager"
	"github.com/gardener/gardener/pkg/extensions"
	gardenerutils "github.com/gardener/gardener/pkg/utils/gardener"
	"github.com/gardener/gardener/pkg/utils/managedresources"
	fakesecretsmanager "github.com/gardener/gardener/pkg/utils/secrets/manager/fake"
	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/mcm-driver/mcm-driver/extension/pkg/apis/v1alpha1"
	"github.com/mcm-driver/mcm-driver/extension/pkg/sidecar"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

// Reconcile takes the steps of gardenlet's flow that concern the extension, in gardenlet's order. Any error of the
// Extension that lasts would fail it, as it would fail a real Shoot.
func (s *Shoot) Reconcile(ctx context.Context) error {
	var registrations gardencorev1beta1.ControllerRegistrationList
	if err := s.landscape.Client.List(ctx, &registrations); err != nil {
		return err
	}
	s.registrations = registrations
	deployer := s.Extensions()
	waitForStale := deployer.WaitCleanupStaleResources
	if v1beta1helper.HibernationIsEnabled(s.Object) {
		waitForStale = func(context.Context) error { return nil }
	}
	return Steps(ctx,
		s.Begin,
		deployer.DeployAfterKubeAPIServer, deployer.DeleteStaleResources, deployer.WaitAfterKubeAPIServer, waitForStale,
		func(ctx context.Context) error { return stack.Wait(ctx, func() error { return s.DeployMCM(ctx) }) },
		s.deployWorker,
		func(ctx context.Context) error {
			return s.SyncCluster(ctx, gardencorev1beta1.LastOperationStateSucceeded)
		},
	)
}

// Steps runs steps until one fails.
func Steps(ctx context.Context, steps ...func(context.Context) error) error {
	for i, step := range steps {
		if err := step(ctx); err != nil {
			return fmt.Errorf("step %d of the flow: %w", i+1, err)
		}
	}
	return nil
}

// Begin is how each of gardenlet's flows starts: it writes the Cluster and labels the namespace.
func (s *Shoot) Begin(ctx context.Context) error {
	if err := s.SyncCluster(ctx, gardencorev1beta1.LastOperationStateProcessing); err != nil {
		return err
	}
	return stack.Update(ctx, s.Core.CoreV1().Namespaces(), s.Namespace, func(namespace *corev1.Namespace) {
		const label = v1beta1constants.LabelExtensionPrefix + v1alpha1.ExtensionType
		namespace.Labels[v1beta1constants.GardenRole] = v1beta1constants.GardenRoleShoot
		namespace.Labels[v1beta1constants.LabelShootProvider] = s.Object.Spec.Provider.Type
		delete(namespace.Labels, label)
		if s.hasExtension() {
			namespace.Labels[label] = "true"
		}
	})
}

// SyncCluster copies the Shoot into its Cluster, with this state of its last operation.
func (s *Shoot) SyncCluster(ctx context.Context, state gardencorev1beta1.LastOperationState) error {
	shoot := s.Object.DeepCopy()
	// The time makes each call a change, which also prompts a health check.
	shoot.Status.LastOperation = &gardencorev1beta1.LastOperation{
		Type: gardencorev1beta1.LastOperationTypeReconcile, State: state, Description: time.Now().String(),
	}
	return extensions.SyncClusterResourceToSeed(ctx, s.landscape.Client, s.Namespace, shoot, &gardencorev1beta1.CloudProfile{}, &gardencorev1beta1.Seed{})
}

func (s *Shoot) hasExtension() bool {
	return gardenerutils.ComputeEnabledTypesForKindExtensionShoot(s.Object, &s.registrations).Has(v1alpha1.ExtensionType)
}

// Extensions returns gardenlet's deployer of the Shoot's Extensions.
func (s *Shoot) Extensions() extension.Interface {
	values := &extension.Values{Namespace: s.Namespace, Extensions: map[string]extension.Extension{}}
	if s.hasExtension() {
		e := extension.Extension{Timeout: extension.DefaultTimeout}
		e.Name, e.Namespace, e.Spec.Type = v1alpha1.ExtensionType, s.Namespace, v1alpha1.ExtensionType
		for _, listed := range s.Object.Spec.Extensions {
			if listed.Type == v1alpha1.ExtensionType {
				e.Spec.ProviderConfig = listed.ProviderConfig
			}
		}
		values.Extensions[e.Name] = e
	}
	return extension.New(logr.Discard(), s.landscape.Client, values, 100*time.Millisecond, extension.DefaultSevereThreshold, extension.DefaultTimeout)
}

// DeployMCM writes MCM once, with gardenlet's deployer.
func (s *Shoot) DeployMCM(ctx context.Context) error {
	if v1beta1helper.IsWorkerless(s.Object) {
		return nil
	}
	if err := s.MCMDeployer().Deploy(ctx); err != nil {
		return err
	}
	// The API server may not have seen the namespace's labels yet. A real flow has them minutes earlier.
	if deployment, err := s.Deployment(ctx); err != nil || sidecar.Container(deployment) == nil {
		return errors.Join(errors.New("the provider's webhook was not called"), err)
	}
	// gardener-resource-manager would apply these roles in the Shoot.
	objects, err := managedresources.GetObjects(ctx, s.landscape.Client, s.Namespace, "shoot-core-machine-controller-manager")
	for _, object := range objects {
		if err := s.landscape.Client.Create(ctx, object); client.IgnoreAlreadyExists(err) != nil {
			return err
		}
	}
	return err
}

// MCMDeployer returns gardenlet's deployer of MCM.
func (s *Shoot) MCMDeployer() machinecontrollermanager.Interface {
	values := machinecontrollermanager.Values{Image: "registry.example.com/machine-controller-manager:v0.63.1", Replicas: 1}
	if v1beta1helper.HibernationIsEnabled(s.Object) && s.Object.Status.IsHibernated {
		values.Replicas = 0
	}
	return machinecontrollermanager.New(s.landscape.Client, s.Namespace, fakesecretsmanager.New(s.landscape.Client, s.Namespace), values)
}
