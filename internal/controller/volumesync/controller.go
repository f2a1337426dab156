// Package volumesync keeps the tags of persistent volumes as the operator's policy and their claims ask, and reports
// the outcome in an annotation. It knows no cloud.
//
// The Controller holds nothing but the policy until that asks for volumes. It then watches the PersistentVolumes and
// their claims, which become the subjects of an engine.
package volumesync

import (
	"context"
	"errors"
	"sync"
	"time"

	machineinformers "github.com/gardener/machine-controller-manager/pkg/client/informers/externalversions/machine/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	coreinformers "k8s.io/client-go/informers/core/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/mcm-driver/mcm-driver/internal/controller/caches"
	"github.com/mcm-driver/mcm-driver/internal/controller/engine"
	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const (
	// workers is small, because one claim's patch waits at the client's rate limit behind one patch of each worker.
	workers = 5
	// Claims are edited one by one by people's tools, which are slower than MCM's copy, and nothing tells how many will
	// follow. So a pass waits longer for the next volume than for the next machine.
	quiet, longestStream = 300 * time.Millisecond, 30 * time.Second
	// failureRetry is the longest wait after the API server has failed. It is long, because thousands of volumes may be
	// waiting for it.
	failureRetry = 2 * time.Minute
)

// Source shows the target cluster's PersistentVolumes and claims.
type Source interface {
	// Informers returns informers that run at least until ctx ends. They need not have synced.
	Informers(ctx context.Context) (volumes, claims cache.SharedInformer)
	// AnyAnnotated reports whether fleet.IsAnnotated holds for some PersistentVolume.
	AnyAnnotated(context.Context) (bool, error)
}

// Config holds the controller's parts and settings.
type Config struct {
	Driver    driver.VolumeDriver
	Namespace string
	Classes   machineinformers.MachineClassInformer
	Secrets   coreinformers.SecretInformer
	Source    Source
	// Client has a rate limit of its own, so that no machine waits behind volumes.
	Client coreclient.PersistentVolumeInterface

	ResyncPeriod time.Duration
	// DryRun logs the differences and writes nothing anywhere.
	DryRun bool
}

// Controller is the volume controller.
type Controller struct {
	Config
	// changed tells Run that the policy or active has changed.
	changed chan struct{}

	// mu guards all below, and the engine with its subjects. It is never held during I/O.
	mu     sync.Mutex
	engine *engine.Engine[fleet.Volume]
	active bool
	scope  *fleet.VolumeScope
	// watch is nil while volumes are off.
	watch *watch
	// nothingLeft says that no volume is left over from an earlier policy.
	nothingLeft bool
}

// New returns a Controller whose handlers are registered with the informers of classes and Secrets.
func New(config Config) (*Controller, error) {
	c := &Controller{Config: config, changed: make(chan struct{}, 1), scope: fleet.NewVolumeScope(config.Namespace, nil)}
	c.engine = engine.New(job{c}, engine.Config{
		Kind: "PersistentVolume", LedgerAnnotation: tags.LedgerAnnotation, Lock: &c.mu,
		LedgerQueue: "volumesync", StatusQueue: "volumesync", Workers: workers, SlowestPatchRetry: failureRetry,
		Quiet: quiet, LongestStream: longestStream, SweepPeriod: config.ResyncPeriod, DryRun: config.DryRun,
	})
	return c, errors.Join(caches.OnChange(c.Classes.Informer(), c.classChanged), caches.OnChange(c.Secrets.Informer(), c.secretChanged))
}

func (c *Controller) classChanged(class string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watch != nil {
		c.refreshClasses(class)
	}
}

func (c *Controller) secretChanged(secret string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if secret == tags.PolicySecret {
		c.scope = fleet.NewVolumeScope(c.Namespace, fleet.CachedPolicy(c.Secrets.Lister(), c.Namespace))
		c.applySettings()
	}
	if c.watch != nil {
		c.refreshClasses(c.watch.resolver.ClassesOf(secret)...)
	}
}

// SetActive starts the controller's work, or stops it and forgets all volumes. A new Controller is not active.
func (c *Controller) SetActive(active bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// While this process is not active, another one may annotate volumes.
	c.active, c.nothingLeft = active, false
	c.applySettings()
}

// applySettings acts at once and not in Run, because an edit or a pause must stop the writes that have not been sent.
func (c *Controller) applySettings() {
	switch {
	case c.watch == nil:
	case !c.active || c.scope.Policy == nil:
		c.endWatch()
	case !c.engine.Active() && !c.scope.Policy.TagsVolumes():
		// Informers that lack a right would never sync. Run starts another watch if there is anything to take off.
		c.endWatch()
	default:
		c.engine.ObserveAll()
		c.endWatchIfDone()
	}
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

// Run works until ctx ends, whenever the controller is active. The informers of classes and Secrets must have synced.
func (c *Controller) Run(ctx context.Context) {
	go c.engine.Run(ctx)
	for ctx.Err() == nil {
		var retry <-chan time.Time
		leftOver, err := c.anyLeftOver(ctx)
		if err != nil {
			klog.ErrorS(err, "Failed to look for PersistentVolumes that an earlier policy tagged; trying again")
			retry = time.After(failureRetry)
		}
		if w := c.startWatch(ctx, leftOver); w != nil {
			c.runWatch(w)
			continue
		}
		select {
		case <-ctx.Done():
		case <-c.changed:
		case <-retry:
		}
	}
}

// anyLeftOver looks, once, for the volumes of a policy that was emptied or broken while this process was not active.
func (c *Controller) anyLeftOver(ctx context.Context) (bool, error) {
	c.mu.Lock()
	look := c.active && c.scope.Policy != nil && !c.scope.Policy.TagsVolumes() && !c.nothingLeft
	c.mu.Unlock()
	if !look {
		return false, nil
	}
	found, err := c.Source.AnyAnnotated(ctx)
	// Whoever has no use for volumes need not grant the right to list them.
	if err != nil && !apierrors.IsForbidden(err) {
		return false, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nothingLeft = !found
	return found, nil
}
