// Package sidecar sets up the process: Kubernetes clients, shared informers, leader election and the health endpoint.
// On these it runs MCM's machine controller and the driver's own controllers.
package sidecar

import (
	"context"
	"fmt"
	"time"

	"github.com/Masterminds/semver/v3"
	machinescheme "github.com/gardener/machine-controller-manager/pkg/client/clientset/versioned/scheme"
	machineinformers "github.com/gardener/machine-controller-manager/pkg/client/informers/externalversions"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/app/options"
	machinecontroller "github.com/gardener/machine-controller-manager/pkg/util/provider/machinecontroller"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machineutils"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/controller/machines"
	"github.com/mcm-driver/mcm-driver/internal/controller/nodesync"
	"github.com/mcm-driver/mcm-driver/internal/controller/tagsync"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// Options are the sidecar's settings.
type Options struct {
	MCM                 *options.MCServer
	TagResyncPeriod     time.Duration
	SettingsTrialPeriod time.Duration
	// TagsOnly runs the tag and volume controllers alone, beside an upstream sidecar.
	TagsOnly bool
	DryRun   bool
}

// sidecar holds what the controllers share.
type sidecar struct {
	Options
	driver   driver.FleetDriver
	clients  *clients
	withheld withholder

	machineInformers machineinformers.SharedInformerFactory
	controlInformers informers.SharedInformerFactory
	// targetInformers is nil without a target cluster.
	targetInformers informers.SharedInformerFactory
}

// Run serves health and metrics, and runs the controllers while it leads. It returns nil once ctx ends.
func Run(ctx context.Context, o Options, d driver.FleetDriver) error {
	if err := o.MCM.Validate(); err != nil {
		return err
	}
	clients, err := newClients(o.MCM)
	if err != nil {
		return err
	}
	stopServing, err := serveHTTP(o.MCM)
	if err != nil {
		return err
	}
	defer stopServing()

	s := &sidecar{Options: o, driver: d, clients: clients}
	// A dry run writes nothing, not even a lease.
	if !o.MCM.LeaderElection.LeaderElect || o.DryRun {
		return s.runControllers(ctx)
	}
	return s.whileLeading(ctx, s.runControllers)
}

func (s *sidecar) runControllers(ctx context.Context) error {
	resync, namespace := s.MCM.MinResyncPeriod.Duration, s.MCM.Namespace
	s.machineInformers = machineinformers.NewSharedInformerFactoryWithOptions(s.clients.machines("informers"), resync,
		machineinformers.WithNamespace(namespace), machineinformers.WithTransform(transform))
	s.controlInformers = informers.NewSharedInformerFactoryWithOptions(s.clients.control("informers"), resync,
		informers.WithNamespace(namespace), informers.WithTransform(transform))
	if s.clients.hasTarget() {
		s.targetInformers = informers.NewSharedInformerFactoryWithOptions(s.clients.target("informers"), resync, informers.WithTransform(transform))
	}

	runs, err := s.ownControllers(ctx)
	if err != nil {
		return err
	}
	if !s.TagsOnly {
		machineController, err := s.machineController(ctx)
		if err != nil {
			return err
		}
		go machineController.Run(int(s.MCM.ConcurrentNodeSyncs), ctx.Done())
	}

	s.machineInformers.Start(ctx.Done())
	s.controlInformers.Start(ctx.Done())
	if s.targetInformers != nil {
		s.targetInformers.Start(ctx.Done())
		s.targetInformers.WaitForCacheSync(ctx.Done())
	}
	s.machineInformers.WaitForCacheSync(ctx.Done())
	s.controlInformers.WaitForCacheSync(ctx.Done())
	if ctx.Err() == nil {
		klog.InfoS("Controllers started", "namespace", namespace, "tagsOnly", s.TagsOnly, "dryRun", s.DryRun)
		for _, run := range runs {
			go run(ctx)
		}
	}
	<-ctx.Done()
	return nil
}

// ownControllers builds the tag, volume and Node controllers. They have clients of their own, so that MCM never
// queues behind their patches.
func (s *sidecar) ownControllers(ctx context.Context) ([]func(context.Context), error) {
	namespace := s.MCM.Namespace
	index, err := machines.NewIndex(s.machineInformers.Machine().V1alpha1().Machines().Informer(), namespace)
	if err != nil {
		return nil, err
	}
	config := tagsync.Config{
		Driver:         s.driver,
		Namespace:      namespace,
		Machines:       index,
		Classes:        s.machineInformers.Machine().V1alpha1().MachineClasses(),
		Secrets:        s.controlInformers.Core().V1().Secrets(),
		LedgerClient:   s.clients.machines(ownAgent).MachineV1alpha1().Machines(namespace),
		StatusClient:   s.clients.machines(ownAgent).MachineV1alpha1().Machines(namespace),
		Events:         s.recorder(ctx, ownAgent),
		SecretClient:   s.clients.control(ownAgent).CoreV1().Secrets(namespace),
		ResyncPeriod:   s.TagResyncPeriod,
		TrialPeriod:    s.SettingsTrialPeriod,
		DryRun:         s.DryRun,
		BesideUpstream: s.TagsOnly,
		NodeConditions: s.MCM.NodeConditions,
	}
	var runs []func(context.Context)
	if s.targetInformers != nil {
		config.Nodes, config.NodeClient = s.targetInformers.Core().V1().Nodes(), s.clients.target(ownAgent).CoreV1().Nodes()
	}
	if s.targetInformers != nil && !s.TagsOnly {
		nodes, err := nodesync.New(nodesync.Config{
			Machines: index, Nodes: config.Nodes, NodeClient: s.clients.target(ownAgent).CoreV1().Nodes(), Events: config.Events,
		})
		if err != nil {
			return nil, err
		}
		config.OnNodeLabels, runs = nodes.SetProviderLabels, append(runs, nodes.Run)
	}
	tags, err := tagsync.New(config)
	if err != nil {
		return nil, err
	}
	s.withheld = tags.Withheld
	volumes, err := s.volumeController()
	if err != nil {
		return nil, err
	}
	taggers := []tagger{tags}
	if volumes != nil {
		taggers = append(taggers, volumes)
	}
	for _, t := range taggers {
		if err := prometheus.Register(t); err != nil {
			return nil, err
		}
		runs = append(runs, t.Run)
	}
	return append(runs, func(ctx context.Context) { s.activate(ctx, config.Events, taggers) }), nil
}

// tagger is a controller that writes tags while it is active.
type tagger interface {
	prometheus.Collector
	Run(context.Context)
	SetActive(bool)
}

// activate turns the taggers on. In tags-only mode, it turns them off for as long as the full sidecar runs.
func (s *sidecar) activate(ctx context.Context, events record.EventRecorder, taggers []tagger) {
	setActive := func(active bool) {
		for _, t := range taggers {
			t.SetActive(active)
		}
	}
	// A dry run writes nothing, so it can run beside the full sidecar.
	if !s.TagsOnly || s.DryRun {
		setActive(true)
		return
	}
	standby := &standby{leases: s.clients.control(ownAgent).CoordinationV1().Leases(s.MCM.Namespace), events: events, setActive: setActive}
	standby.run(ctx, s.MCM.LeaderElection.RetryPeriod.Duration)
}

// machineController builds MCM's controller on our informers. MCM's app.Run would make its own, without
// the transforms.
func (s *sidecar) machineController(ctx context.Context) (machinecontroller.Controller, error) {
	var target kubernetes.Interface
	var targetVersion *semver.Version
	if s.clients.hasTarget() {
		target = strippingClientset{s.clients.target(mcmAgent)}
		info, err := target.Discovery().ServerVersion()
		if err != nil {
			return nil, fmt.Errorf("ask the target cluster for its version: %w", err)
		}
		if targetVersion, err = semver.NewVersion(info.GitVersion); err != nil {
			return nil, fmt.Errorf("read the target cluster's version %q: %w", info.GitVersion, err)
		}
	}
	policy, err := newLaunchPolicy(s.controlInformers.Core().V1().Secrets(), s.MCM.Namespace)
	if err != nil {
		return nil, err
	}
	shared := s.machineInformers.Machine().V1alpha1()
	own := s.clients.machines(ownAgent).MachineV1alpha1().Machines(s.MCM.Namespace)
	cached := shared.Machines().Informer().GetStore()
	scoper, _ := s.driver.(driver.ListScoper)
	return machinecontroller.NewController(
		s.MCM.Namespace,
		unmaskingClientset{s.clients.machines(mcmAgent).MachineV1alpha1()},
		s.clients.control(mcmAgent),
		target,
		&sweepingDriver{
			Driver: guard(annotatingDriver{Driver: s.driver, machines: own, policy: policy, withheld: s.withheld}, cached, own),
			scoper: scoper, machines: cached, longestRest: s.MCM.SafetyOptions.MachineSafetyOrphanVMsPeriod.Duration, stopping: ctx.Done(),
		},
		s.targetInformers,
		s.controlInformers.Core().V1().Secrets(),
		shared.MachineClasses(),
		shared.Machines(),
		s.recorder(ctx, mcmAgent),
		s.MCM.SafetyOptions,
		condition.Mask(s.MCM.NodeConditions),
		s.MCM.BootstrapTokenAuthExtraGroups,
		targetVersion,
		machineutils.RetryPeriod(s.MCM.ResourceExhaustedRetry.Duration),
	)
}

func (s *sidecar) recorder(ctx context.Context, agent string) record.EventRecorder {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartStructuredLogging(2)
	broadcaster.StartRecordingToSink(&coreclient.EventSinkImpl{Interface: s.clients.control(agent).CoreV1().Events("")})
	return broadcaster.NewRecorder(machinescheme.Scheme, corev1.EventSource{Component: agent})
}
