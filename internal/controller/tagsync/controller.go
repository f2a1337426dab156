// Package tagsync keeps the tags of running VMs as requested, and reports the outcome in a condition on each Machine
// and its Node. It contains nothing that is specific to a cloud.
//
// A machine whose input changes goes through three stages. First the ledger queue stores, in an annotation, the values
// that the driver is about to write. Then the dispatcher gathers the machines of one account into a pass, which is one
// UpdateMachines call. Last, the report queue writes the conditions. A sweep, which is the periodic resync of all
// machines, starts at the second stage.
package tagsync

import (
	"context"
	"errors"
	"sync"
	"time"

	machineclient "github.com/gardener/machine-controller-manager/pkg/client/clientset/versioned/typed/machine/v1alpha1"
	machineinformers "github.com/gardener/machine-controller-manager/pkg/client/informers/externalversions/machine/v1alpha1"
	"k8s.io/apimachinery/pkg/util/wait"
	coreinformers "k8s.io/client-go/informers/core/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/mcm-driver/mcm-driver/internal/controller/caches"
	"github.com/mcm-driver/mcm-driver/internal/controller/machines"
	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const (
	workers = 10
	// Retries have no jitter, so that machines which failed together share a pass again.
	firstRetry, slowestRetry = time.Second, 2 * time.Minute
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
	Clock                      clock.WithTicker

	ResyncPeriod time.Duration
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
	nodes            *machines.Nodes
	ledgers, reports workqueue.TypedRateLimitingInterface[string]
	retries          workqueue.TypedRateLimiter[string]
	// wake tells the dispatcher that a machine is ready.
	wake chan struct{}

	// mu guards all fields below it, including the content of each state. It is never held during I/O.
	mu       sync.Mutex
	active   bool
	resolver *fleet.Resolver
	states   map[string]*state
	// nextPass holds, per account, the earliest start of the next pass. A pass for a user's edit may start sooner.
	nextPass map[fleet.Account]time.Time
	// warned holds the warnings that were raised about each class.
	warned map[string][]string
	// announced is the last policy that announcePolicy has seen, so that it raises one event per unreadable policy.
	announced *tags.Policy
	// lastEdit is when an edit last reached any machine.
	lastEdit time.Time
}

// New returns a Controller whose handlers are registered with the informers.
func New(config Config) (*Controller, error) {
	c := &Controller{
		Config:   config,
		ledgers:  config.Machines.NewQueue("tagsync", config.Clock, 20*time.Millisecond),
		reports:  config.Machines.NewQueue("tagreport", config.Clock, 200*time.Millisecond),
		retries:  workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstRetry, slowestRetry),
		wake:     make(chan struct{}, 1),
		resolver: fleet.NewResolver(config.Namespace, config.Classes.Lister(), config.Secrets.Lister()),
		states:   map[string]*state{},
		nextPass: map[fleet.Account]time.Time{},
		warned:   map[string][]string{},
	}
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
		err = errors.Join(err, caches.OnChange(c.Nodes.Informer(), c.nodeChanged))
	}
	return c, err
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
	if secret == tags.PolicySecret && c.resolver.RefreshPolicy() {
		c.observeAll()
	}
}

// observeAll handles a change that concerns all machines.
func (c *Controller) observeAll() {
	for _, name := range c.Machines.Names() {
		c.observe(name)
	}
	c.announcePolicy()
}

func (c *Controller) nodeChanged(node string) {
	for _, name := range c.Machines.OfNode(node) {
		c.reports.Add(name)
	}
}

// Run works until ctx ends, whenever the controller is active. The informers must have synced.
func (c *Controller) Run(ctx context.Context) {
	defer c.ledgers.ShutDown()
	defer c.reports.ShutDown()
	for range workers {
		go machines.Work(ctx, c.ledgers, "store the tag ledger", c.storeLedger)
		go machines.Work(ctx, c.reports, "write the tag condition", c.report)
	}
	go c.dispatch(ctx)
	go c.recheckNewVMs(ctx)
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.Clock.After(wait.Jitter(c.ResyncPeriod, 0.1)):
			c.sweep()
		}
	}
}

// SetActive starts the controller's work, or stops it and forgets all machines. A new Controller is not active.
func (c *Controller) SetActive(active bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.active = active
	c.observeAll()
}

// sweep makes all idle machines ready at once, so that they share their reads. A machine that waits for a retry keeps
// its backoff, and one that is in a pass is being compared anyway.
func (c *Controller) sweep() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.active {
		return
	}
	klog.V(3).InfoS("Comparing tags with the cloud", "machines", len(c.states))
	for name := range c.states {
		// Look at the Machine again. If one of our writes disappears from the cache, as after a restore of etcd, no
		// event says so.
		if c.observe(name); c.states[name] != nil && c.states[name].stage == idle {
			c.makeReady(c.states[name], 0)
		}
	}
	sweeps.Inc()
}
