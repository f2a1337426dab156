package volumesync

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/mcm-driver/mcm-driver/internal/controller/caches"
	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// watch holds the caches that are needed for as long as volumes are on.
type watch struct {
	ctx    context.Context
	cancel context.CancelFunc

	volumes, claims cache.SharedInformer
	written         *caches.WriteCache[*corev1.PersistentVolume]
	resolver        *fleet.Resolver
	accounts        []fleet.VolumeAccount
}

// startWatch returns nil if volumes are off.
func (c *Controller) startWatch(ctx context.Context, leftOver bool) *watch {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.active || c.scope.Policy == nil || !c.scope.Policy.TagsVolumes() && !leftOver {
		return nil
	}
	w := &watch{resolver: fleet.NewResolver(c.Namespace, c.Classes.Lister(), c.Secrets.Lister())}
	w.ctx, w.cancel = context.WithCancel(ctx)
	w.volumes, w.claims = c.Source.Informers(w.ctx)
	w.written, w.accounts = caches.NewWriteCache[*corev1.PersistentVolume](w.volumes), w.resolver.VolumeAccounts()
	c.watch, c.nothingLeft = w, false
	return w
}

// endWatch stops all passes.
func (c *Controller) endWatch() {
	c.engine.SetActive(false)
	c.watch.cancel()
	c.watch = nil
}

// endWatchIfDone turns volumes off once the policy asks nothing of them, and none has our annotations.
func (c *Controller) endWatchIfDone() {
	if c.engine.Active() && c.engine.Len() == 0 && !c.scope.Policy.TagsVolumes() {
		c.nothingLeft = true
		c.endWatch()
	}
}

// runWatch feeds the engine until the watch ends.
func (c *Controller) runWatch(w *watch) {
	klog.InfoS("Watching PersistentVolumes and their claims")
	defer klog.InfoS("Stopped watching PersistentVolumes and their claims")
	defer c.follow(w.volumes, func(obj any) string { return obj.(*corev1.PersistentVolume).Name })()
	defer c.follow(w.claims, func(obj any) string { return obj.(*corev1.PersistentVolumeClaim).Spec.VolumeName })()
	if !cache.WaitForCacheSync(w.ctx.Done(), w.volumes.HasSynced, w.claims.HasSynced) {
		return
	}
	c.mu.Lock()
	if c.watch == w {
		c.engine.SetActive(true)
		c.endWatchIfDone()
	}
	c.mu.Unlock()
	<-w.ctx.Done()
}

// follow observes the volume that each of an informer's events is about, until stop is called.
func (c *Controller) follow(informer cache.SharedInformer, volumeOf func(obj any) string) (stop func()) {
	handle := func(obj any) {
		if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
			obj = tombstone.Obj
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if obj != nil {
			c.engine.Observe(volumeOf(obj))
			c.endWatchIfDone()
		}
	}
	registration, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: handle, UpdateFunc: func(_, obj any) { handle(obj) }, DeleteFunc: handle,
	})
	// Only an informer that has stopped refuses a handler, and then the watch has ended too.
	if err != nil {
		return func() {}
	}
	return func() { _ = informer.RemoveEventHandler(registration) }
}

// refreshClasses gives the volumes that are in trouble another try if a class or its credentials have changed.
func (c *Controller) refreshClasses(names ...string) {
	changed := false
	for _, name := range names {
		changed = c.watch.resolver.Refresh(name) || changed
	}
	if !changed {
		return
	}
	c.watch.accounts = c.watch.resolver.VolumeAccounts()
	c.engine.ObserveAll()
	for s := range c.engine.Subjects() {
		if s.Verdict.Reason != driver.Synced {
			c.engine.Recheck(s)
		}
	}
}
