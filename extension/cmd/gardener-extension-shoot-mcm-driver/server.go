package main

import (
	"context"
	"errors"
	"fmt"
	"maps"

	controllercmd "github.com/gardener/gardener/extensions/pkg/controller/cmd"
	extensionswebhook "github.com/gardener/gardener/extensions/pkg/webhook"
	"github.com/gardener/gardener/extensions/pkg/webhook/certificates"
	webhookcmd "github.com/gardener/gardener/extensions/pkg/webhook/cmd"
	gardenerhealthz "github.com/gardener/gardener/pkg/healthz"
	"github.com/spf13/pflag"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/mcm-driver/mcm-driver/extension/pkg/config"
)

// server is what both commands share: Gardener's usual flags, a manager, and one webhook with its certificates.
type server struct {
	// name is that of the Service and the webhook configuration, without Gardener's prefix.
	name    string
	rest    controllercmd.RESTOptions
	manager controllercmd.ManagerOptions
	webhook webhookcmd.ServerOptions
}

func newServer(name string, flags *pflag.FlagSet) *server {
	s := &server{
		name: name,
		manager: controllercmd.ManagerOptions{
			LeaderElection:    true,
			LeaderElectionID:  controllercmd.LeaderElectionNameID(name),
			WebhookServerPort: 10250,
			WebhookCertDir:    "/tmp/webhook-certificate",
		},
		webhook: webhookcmd.ServerOptions{Mode: extensionswebhook.ModeService, ServicePort: 443},
	}
	s.rest.AddFlags(flags)
	s.manager.AddFlags(flags)
	s.webhook.AddFlags(flags)
	return s
}

// newManager also returns the chart's values, which are in the namespace of the webhook's certificates. cached
// restricts the cache of other kinds.
func (s *server) newManager(ctx context.Context, scheme *runtime.Scheme, cached map[client.Object]cache.ByObject) (manager.Manager, *config.Store, error) {
	if s.webhook.Namespace == "" {
		return nil, nil, errors.New("--" + webhookcmd.NamespaceFlag + " is required")
	}
	if s.manager.LeaderElectionNamespace == "" {
		s.manager.LeaderElectionNamespace = s.webhook.Namespace
	}
	if err := errors.Join(s.rest.Complete(), s.manager.Complete(), s.webhook.Complete()); err != nil {
		return nil, nil, err
	}
	options := s.manager.Completed().Options()
	log.SetLogger(options.Logger)
	klog.SetLogger(options.Logger)
	options.Scheme, options.LeaderElectionReleaseOnCancel = scheme, true
	options.Cache.ByObject = map[client.Object]cache.ByObject{&corev1.ConfigMap{}: {Namespaces: map[string]cache.Config{s.webhook.Namespace: {}}}}
	maps.Copy(options.Cache.ByObject, cached)
	options.Cache.DefaultTransform = cache.TransformStripManagedFields()
	// A cache of these kinds would need the right to list all of them in the cluster.
	options.Client.Cache = &client.CacheOptions{DisableFor: []client.Object{
		&corev1.Secret{}, &corev1.Namespace{}, &coordinationv1.Lease{},
		&admissionregistrationv1.MutatingWebhookConfiguration{}, &admissionregistrationv1.ValidatingWebhookConfiguration{},
	}}
	restConfig := s.rest.Completed().Config
	restConfig.QPS, restConfig.Burst = 100, 130
	mgr, err := manager.New(restConfig, options)
	if err != nil {
		return nil, nil, fmt.Errorf("create the manager: %w", err)
	}
	values, err := config.AddToManager(ctx, mgr, s.webhook.Namespace)
	return mgr, values, errors.Join(
		err,
		mgr.AddReadyzCheck("informer-sync", gardenerhealthz.NewCacheSyncHealthz(mgr.GetCache())),
		mgr.AddHealthzCheck("ping", healthz.Ping),
		mgr.AddReadyzCheck("webhook-server", mgr.GetWebhookServer().StartedChecker()),
	)
}

// serve registers the webhook and runs the manager until ctx ends. It takes the steps of Gardener's
// AddToManager one by one, because that function cannot set a reinvocation policy.
func (s *server) serve(ctx context.Context, mgr manager.Manager, hook *extensionswebhook.Webhook) error {
	at := s.webhook.Completed()
	mgr.GetWebhookServer().Register(hook.Path, hook.Webhook)
	configs, _, err := extensionswebhook.BuildWebhookConfigs(
		[]*extensionswebhook.Webhook{hook}, mgr.GetClient(), at.Namespace, s.name, false, at.ServicePort, at.Mode, at.URL, nil, false)
	if err != nil {
		return fmt.Errorf("build the webhook configuration: %w", err)
	}
	if mutating := configs.MutatingWebhookConfig; mutating != nil {
		// The provider's webhook replaces the container whole. If it runs after ours, ours must run again.
		mutating.Webhooks[0].ReinvocationPolicy = new(admissionregistrationv1.IfNeededReinvocationPolicy)
	}
	// This comes before the controllers start, so that no Extension is ready while MCM can bypass the webhook.
	// Replicas that start together race to create the configuration.
	if err := retry.OnError(retry.DefaultBackoff, apierrors.IsAlreadyExists, func() error {
		return extensionswebhook.ReconcileSeedWebhookConfig(ctx, mgr.GetClient(), configs.DeepCopy().GetWebhookConfigs()[0], at.OwnerNamespace, nil)
	}); err != nil {
		return fmt.Errorf("register the webhook: %w", err)
	}
	if err := certificates.AddCertificateManagementToManager(
		ctx, mgr, nil, clock.RealClock{}, configs, nil, nil, nil, "", s.name, false, at.Namespace, at.Mode, at.URL); err != nil {
		return err
	}
	mgr.GetLogger().Info("Starting", "version", version)
	return mgr.Start(ctx)
}
