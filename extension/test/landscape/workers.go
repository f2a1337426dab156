package landscape

import (
	"context"
	"slices"
	"time"

	"github.com/Masterminds/semver/v3"
	extensionsworker "github.com/gardener/gardener/extensions/pkg/controller/worker"
	"github.com/gardener/gardener/extensions/pkg/controller/worker/genericactuator"
	gardencorev1beta1 "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	"github.com/gardener/gardener/pkg/component/extensions/operatingsystemconfig"
	"github.com/gardener/gardener/pkg/component/extensions/worker"
	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/mcm-driver/mcm-driver/test/stack"
)

// newWorkerReconciler returns the reconciler and the actuator that each provider extension runs for Workers.
func (l *Landscape) newWorkerReconciler() (reconcile.Reconciler, error) {
	// The manager only hands out its clients, and is never started.
	mgr, err := manager.New(l.Config, manager.Options{
		Scheme: l.Client.Scheme(), Metrics: metricsserver.Options{BindAddress: "0"},
		NewClient: func(*rest.Config, client.Options) (client.Client, error) { return l.Client, nil },
	})
	if err != nil {
		return nil, err
	}
	return extensionsworker.NewReconciler(mgr, genericactuator.NewActuator(mgr, nil, providers{l}, nil)), nil
}

// deployWorker writes the Worker with gardenlet's deployer, and reconciles it until its machines are there.
func (s *Shoot) deployWorker(ctx context.Context) error {
	spec := s.Object.Spec
	// Most tests need no machines, and a Worker would cost each of them a process of MCM.
	if !slices.ContainsFunc(spec.Provider.Workers, func(pool gardencorev1beta1.Worker) bool { return pool.Minimum > 0 }) {
		return nil
	}
	version, err := semver.NewVersion(spec.Kubernetes.Version)
	if err != nil {
		return err
	}
	// The key of a pool's operating system config decides whether its machines are replaced.
	configs := map[string]*operatingsystemconfig.OperatingSystemConfigs{}
	for _, pool := range spec.Provider.Workers {
		configs[pool.Name] = &operatingsystemconfig.OperatingSystemConfigs{Init: operatingsystemconfig.Data{
			GardenerNodeAgentSecretName: operatingsystemconfig.Key(version, nil, &pool, false, spec.Kubernetes.Kubelet, spec.Kubernetes.KubeProxy),
			SecretName:                  new(stack.UserDataSecret),
		}}
	}
	deployer := worker.New(logr.Discard(), s.landscape.Client, &worker.Values{
		Namespace: s.Namespace, Name: s.Object.Name, Type: spec.Provider.Type, Region: spec.Region, Workers: spec.Provider.Workers,
		KubernetesVersion: version, KubeletConfig: spec.Kubernetes.Kubelet, WorkerPoolNameToOperatingSystemConfigsMap: configs,
	}, 100*time.Millisecond, worker.DefaultSevereThreshold, worker.DefaultTimeout)
	if err := deployer.Deploy(ctx); err != nil {
		return err
	}
	// Its controller would try again too.
	if err := stack.Wait(ctx, func() error {
		_, err := s.landscape.workers.Reconcile(ctx, reconcile.Request{NamespacedName: client.ObjectKey{Namespace: s.Namespace, Name: s.Object.Name}})
		return err
	}); err != nil {
		return err
	}
	return deployer.Wait(ctx)
}
