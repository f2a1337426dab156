// Package tagsync keeps the tags and the settings of running VMs as requested, and reports the outcome in conditions on each
// Machine and its Node. It contains nothing that is specific to a cloud.
//
// The Machines are the subjects of an engine, and those that ask for settings of a second one, so that trouble with either
// holds up nothing of the other. This package supplies their input, and stores their ledgers and conditions.
package tagsync

import (
	"context"
	"errors"
	"sync"
	"time"

	machineclient "github.com/gardener/machine-controller-manager/pkg/client/clientset/versioned/typed/machine/v1alpha1"
	machineinformers "github.com/gardener/machine-controller-manager/pkg/client/informers/externalversions/machine/v1alpha1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/mcm-driver/mcm-driver/internal/controller/caches"
	"github.com/mcm-driver/mcm-driver/internal/controller/engine"
	"github.com/mcm-driver/mcm-driver/internal/controller/machines"
	"github.com/mcm-driver/mcm-driver/internal/controller/trial"
	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const (
	workers = 10
	// slowestPatchRetry is short, because an outdated True stays until the patch goes through.
	slowestPatchRetry = 30 * time.Second
	// MCM's copy of an edit is waited for by pool, so a pass need not wait long for other machines.
	quiet, longestStream = 150 * time.Millisecond, 2 * time.Second
)

// Config holds the controller's parts and settings.
type Config struct {
	Driver    driver.FleetDriver
	Namespace string
	Machines  *machines.Index
	Classes   machineinformers.MachineClassInformer
	Secrets   coreinformers.SecretInformer
	// Nodes and NodeClient are nil without a target cluster.
	Nodes      coreinformers.NodeInformer
	NodeClient coreclient.NodeInterface
	// LedgerClient writes ledgers and StatusClient writes conditions. They have separate rate limits, so that a backlog
	// of conditions does not delay any tag.
	LedgerClient, StatusClient machineclient.MachineInterface
	Events                     record.EventRecorder

	// SecretClient stores the trials of settings.
	SecretClient coreclient.SecretInterface

	ResyncPeriod time.Duration
	// TrialPeriod is how long a pool's first machine must stay healthy with a setting before the others get it.
	TrialPeriod time.Duration
	// DryRun logs the differences and writes nothing anywhere.
	DryRun bool
	// BesideUpstream says that MCM's upstream sidecar syncs the Nodes, as in tags-only mode. That sidecar stops syncing
	// a Node if the nodeTemplate has an entry that is not valid on a Node.
	BesideUpstream bool
	// NodeConditions is the value of --node-conditions. It applies to the Machines that have no list of their own.
	NodeConditions string
	// OnNodeLabels, if set, receives what the cloud knows about a machine.
	OnNodeLabels func(machine string, labels map[string]string)
}

// Controller is the tag controller.
type Controller struct {
	Config
	nodes *machines.Nodes

	// mu guards all fields below it, and the engine with its subjects. It is never held during I/O.
	mu sync.Mutex
	// engine is for tags, and writes both conditions.
	engine, settings *engine.Engine[input]
	trials           trials
	resolver         *fleet.Resolver
	// warned holds the warnings that were raised about each class.
	warned map[string][]string
	// announced is the last policy that announcePolicy has seen, so that it raises one event per change.
	announced *tags.Policy
	// notice is the text under tags.NoticeKey.
	notice string
}

// New returns a Controller whose handlers are registered with the informers.
func New(config Config) (*Controller, error) {
	c := &Controller{
		Config:   config,
		resolver: fleet.NewResolver(config.Namespace, config.Classes.Lister(), config.Secrets.Lister()),
		warned:   map[string][]string{},
		trials:   trials{wake: make(chan struct{}, 1), busy: map[string]bool{}},
	}
	shared := engine.Config{
		Kind: "Machine", Lock: &c.mu, Workers: workers, SlowestPatchRetry: slowestPatchRetry,
		Quiet: quiet, LongestStream: longestStream, SweepPeriod: config.ResyncPeriod, DryRun: config.DryRun,
	}
	forTags, forSettings := shared, shared
	forTags.LedgerQueue, forTags.StatusQueue, forTags.LedgerAnnotation, forTags.OnSweep = "tagsync", "tagreport", tags.LedgerAnnotation, sweeps.Inc
	forSettings.LedgerQueue, forSettings.StatusQueue, forSettings.LedgerAnnotation = "settingsync", "settingreport", tags.SettingsLedgerAnnotation
	c.engine, c.settings = engine.New(job{c}, forTags), engine.New(settingsJob{job{c}}, forSettings)
	locked := func(handle func(string)) func(string) {
		return func(name string) {
			c.mu.Lock()
			defer c.mu.Unlock()
			handle(name)
		}
	}
	err := errors.Join(
		caches.OnChange(c.Machines.Informer, locked(c.observe)),
		caches.OnChange(c.Classes.Informer(), locked(c.classChanged)),
		caches.OnChange(c.Secrets.Informer(), locked(c.secretChanged)),
	)
	if c.Nodes != nil {
		c.nodes = machines.NewNodes(c.Nodes.Informer())
		err = errors.Join(err, caches.OnChange(c.Nodes.Informer(), locked(c.nodeChanged)))
	}
	return c, err
}

// observe takes in a change of a Machine, or of anything that it depends on.
func (c *Controller) observe(name string) {
	c.settings.Observe(name)
	c.engine.Observe(name)
	if c.concernsTrials(name) {
		c.trials.nudge()
	}
}

func (c *Controller) classChanged(class string) {
	if !c.resolver.Refresh(class) {
		return
	}
	if _, err := c.Classes.Lister().MachineClasses(c.Namespace).Get(class); err != nil {
		delete(c.warned, class)
	}
	for _, name := range c.Machines.OfClass(class) {
		c.observe(name)
	}
}

func (c *Controller) secretChanged(secret string) {
	for _, class := range c.resolver.ClassesOf(secret) {
		c.classChanged(class)
	}
	if secret == trial.Secret {
		c.trialsSecretChanged()
	}
	if secret != tags.PolicySecret {
		return
	}
	before := c.notice
	c.notice = fleet.CachedNotice(c.Secrets.Lister(), c.Namespace)
	if c.resolver.RefreshPolicy() {
		c.settings.ObserveAll()
		c.engine.ObserveAll()
		c.trials.nudge()
		c.announcePolicy()
	} else if c.notice != before {
		c.engine.ObserveAll()
	}
}

func (c *Controller) nodeChanged(node string) {
	for _, name := range c.Machines.OfNode(node) {
		c.observe(name)
	}
}

// Run works until ctx ends, whenever the controller is active. The informers must have synced.
func (c *Controller) Run(ctx context.Context) {
	go c.recheckNewVMs(ctx)
	go c.settings.Run(ctx)
	go c.runTrials(ctx)
	c.engine.Run(ctx)
}

// SetActive starts the controller's work, or stops it and forgets all machines. A new Controller is not active.
func (c *Controller) SetActive(active bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.settings.SetActive(active)
	c.engine.SetActive(active)
	c.trials.restart(active)
	c.announcePolicy()
}
