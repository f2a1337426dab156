package volumesync

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/mcm-driver/mcm-driver/internal/controller/caches"
	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// tracker follows the volumes that are in scope, for as long as volumes are on.
type tracker struct {
	*Controller
	ctx    context.Context
	cancel context.CancelFunc

	pvInformer, claimInformer cache.SharedInformer
	pvs                       *caches.WriteCache[*corev1.PersistentVolume]
	resolver                  *fleet.Resolver
	// wake tells run that there may be a batch to start, or nothing left to do.
	wake signal

	// volumes is nil until the informers have synced.
	volumes map[string]*volume
	// batches counts those that are running.
	batches int
	gathering
}

func newTracker(ctx context.Context, c *Controller) *tracker {
	t := &tracker{Controller: c, wake: make(signal, 1), resolver: fleet.NewResolver(c.Namespace, c.Classes.Lister(), c.Secrets.Lister())}
	t.ctx, t.cancel = context.WithCancel(ctx)
	t.pvInformer, t.claimInformer = c.Source.Informers(t.ctx)
	t.pvs = caches.NewWriteCache[*corev1.PersistentVolume](t.pvInformer)
	return t
}

// end stops all passes and patches.
func (t *tracker) end() {
	t.cancel()
	t.tracker = nil
}

// run starts batches until the tracker ends.
func (t *tracker) run() {
	klog.InfoS("Watching PersistentVolumes and their claims")
	defer klog.InfoS("Stopped watching PersistentVolumes and their claims")
	defer t.follow(t.pvInformer, func(obj any) string { return obj.(*corev1.PersistentVolume).Name })()
	defer t.follow(t.claimInformer, func(obj any) string { return obj.(*corev1.PersistentVolumeClaim).Spec.VolumeName })()
	if !cache.WaitForCacheSync(t.ctx.Done(), t.pvInformer.HasSynced, t.claimInformer.HasSynced) {
		return
	}
	t.mu.Lock()
	t.volumes = map[string]*volume{}
	t.refreshAll()
	t.mu.Unlock()

	sweepAt := time.Now().Add(wait.Jitter(t.ResyncPeriod, 0.1))
	for t.ctx.Err() == nil {
		t.mu.Lock()
		now := time.Now()
		if !now.Before(sweepAt) {
			t.sweep()
			sweepAt = now.Add(wait.Jitter(t.ResyncPeriod, 0.1))
		}
		next := t.dispatch(now, sweepAt)
		if len(t.volumes)+t.batches == 0 && !t.scope.Policy.TagsVolumes() && t.ctx.Err() == nil {
			t.nothingLeft = true
			t.end()
		}
		t.mu.Unlock()
		select {
		case <-t.ctx.Done():
		case <-t.wake:
		case <-time.After(next.Sub(now)):
		}
	}
}

// follow refreshes the volume that each of an informer's events is about, until stop is called.
func (t *tracker) follow(informer cache.SharedInformer, volumeOf func(obj any) string) (stop func()) {
	handle := func(obj any) {
		if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
			obj = tombstone.Obj
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		if obj != nil {
			t.refresh(volumeOf(obj))
		}
	}
	registration, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: handle, UpdateFunc: func(_, obj any) { handle(obj) }, DeleteFunc: handle,
	})
	// Only an informer that has stopped refuses a handler, and then the tracker has ended too.
	if err != nil {
		return func() {}
	}
	return func() { _ = informer.RemoveEventHandler(registration) }
}

func (t *tracker) refreshAll() {
	for _, name := range t.pvInformer.GetStore().ListKeys() {
		t.refresh(name)
	}
	t.wake.send()
}

// lookUp returns a PersistentVolume as the caches show it.
func (t *tracker) lookUp(name string) (v fleet.Volume, inScope bool) {
	pv := t.pvs.Get(name)
	if pv == nil {
		return v, false
	}
	item, _, _ := t.claimInformer.GetStore().GetByKey(fleet.ClaimKey(pv))
	claim, _ := item.(*corev1.PersistentVolumeClaim)
	return t.scope.Volume(pv, claim)
}

// refresh takes in the cached PersistentVolume, its claim and the policy.
func (t *tracker) refresh(name string) {
	if t.volumes == nil || t.ctx.Err() != nil {
		return
	}
	input, inScope := t.lookUp(name)
	v := t.volumes[name]
	if v != nil && (!inScope || input.Object.UID != v.Object.UID) {
		// A volume that is being deleted is not worth the listing that its pass would have to repeat.
		v.batch, v = nil, nil
		delete(t.volumes, name)
		t.wake.send()
	}
	if !inScope {
		return
	}
	if v == nil {
		t.volumes[name] = &volume{Volume: input, stored: annotationsOf(input.Object), dueAt: time.Now()}
		t.wake.send()
		return
	}
	edited, tampered := v.see(input)
	if !edited && !tampered {
		return
	}
	v.reset()
	// A writer who keeps changing our annotations is answered once per sweep, so that no loop of writes can start.
	if edited || !v.tampered {
		t.makeDue(v, 0)
	}
	v.tampered = v.tampered || tampered
}

// refreshClasses gives the volumes that are in trouble another try if a class or its credentials have changed.
func (t *tracker) refreshClasses(names ...string) {
	changed := false
	for _, name := range names {
		changed = t.resolver.Refresh(name) || changed
	}
	if !changed {
		return
	}
	for _, v := range t.volumes {
		if v.reason == driver.Synced {
			continue
		}
		// A pass that is under way has the old credentials.
		if v.retry = v.batch != nil; !v.retry {
			t.makeDue(v, 0)
		}
	}
}

// sweep makes all volumes due at once, so that they share their reads. One that waits for a retry keeps its turn.
func (t *tracker) sweep() {
	// No event follows when a write of ours drops out of the cache, as it does if resourceVersions go back.
	t.refreshAll()
	for _, v := range t.volumes {
		if v.tampered = false; v.batch == nil && v.dueAt.IsZero() {
			t.makeDue(v, 0)
		}
	}
}

func (t *tracker) makeDue(v *volume, after time.Duration) {
	v.dueAt = time.Now().Add(after)
	t.wake.send()
}
