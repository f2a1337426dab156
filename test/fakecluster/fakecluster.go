// Package fakecluster gives the controllers' tests client-go's fake clients, with the resourceVersions, conflicts
// and late events of a real API server. It runs inside a testing/synctest bubble.
package fakecluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	machinefake "github.com/gardener/machine-controller-manager/pkg/client/clientset/versioned/fake"
	machineinformers "github.com/gardener/machine-controller-manager/pkg/client/informers/externalversions"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	corefake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
)

// Namespace holds all objects but the Nodes and the PersistentVolumes.
const Namespace = "machines"

// What a patch can be sent to.
const (
	Machine       = "machines/"
	MachineStatus = "machines/status"
	Node          = "nodes/"
	NodeStatus    = "nodes/status"
	Volume        = "persistentvolumes/"
)

func init() {
	// The fakes panic when a watcher is this many events behind.
	watch.DefaultChanSize = 10_000
}

// Object is a Machine, MachineClass, Node, Secret, PersistentVolume or PersistentVolumeClaim.
type Object interface {
	metav1.Object
	runtime.Object
}

// Hook sees a patch before it is applied. It may change it, or refuse it with an error.
type Hook func(name string, patch *unstructured.Unstructured) error

// Cluster is an API server. The clients are for the code under test, and its methods for the test itself.
type Cluster struct {
	MCM  *machinefake.Clientset
	Core *corefake.Clientset

	t testing.TB

	mu      sync.Mutex
	version int
	patches map[string]int
	hooks   map[string]Hook
	// eventsFrom is when watchers get events again.
	eventsFrom time.Time
}

// New returns an empty Cluster.
func New(t testing.TB) *Cluster {
	c := &Cluster{
		MCM: machinefake.NewSimpleClientset(), Core: corefake.NewSimpleClientset(),
		t: t, version: 1000, patches: map[string]int{}, hooks: map[string]Hook{},
	}
	for fake, tracker := range map[*clienttesting.Fake]clienttesting.ObjectTracker{&c.MCM.Fake: c.MCM.Tracker(), &c.Core.Fake: c.Core.Tracker()} {
		fake.PrependReactor("patch", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
			patched, err := c.patch(tracker, action.(clienttesting.PatchActionImpl))
			return true, patched, err
		})
		fake.PrependWatchReactor("*", func(action clienttesting.Action) (bool, watch.Interface, error) {
			events, err := tracker.Watch(action.GetResource(), action.GetNamespace())
			return true, drainingWatch{watch.Filter(events, c.delay)}, err
		})
	}
	return c
}

// drainingWatch lets a filter's goroutine end although its reader has left, as a bubble demands.
type drainingWatch struct{ watch.Interface }

func (w drainingWatch) Stop() {
	w.Interface.Stop()
	for range w.ResultChan() {
		continue
	}
}

func (c *Cluster) patch(tracker clienttesting.ObjectTracker, action clienttesting.PatchActionImpl) (runtime.Object, error) {
	c.mu.Lock()
	target := action.Resource.Resource + "/" + action.Subresource
	c.patches[target]++
	hook := c.hooks[target]
	c.mu.Unlock()

	var patch unstructured.Unstructured
	if err := json.Unmarshal(action.Patch, &patch.Object); err != nil {
		return nil, err
	}
	if hook != nil {
		if err := hook(action.Name, &patch); err != nil {
			return nil, err
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	stored, err := tracker.Get(action.Resource, action.Namespace, action.Name)
	if err != nil {
		return nil, err
	}
	if version := patch.GetResourceVersion(); version != "" && version != stored.(Object).GetResourceVersion() {
		return nil, apierrors.NewConflict(action.Resource.GroupResource(), action.Name, errors.New("the object has been modified"))
	}
	patch.SetResourceVersion(c.nextVersion())
	if action.Patch, err = json.Marshal(patch.Object); err != nil {
		return nil, err
	}
	_, patched, err := clienttesting.ObjectReaction(tracker)(action)
	return patched, err
}

func (c *Cluster) nextVersion() string {
	c.version++
	return strconv.Itoa(c.version)
}

func (c *Cluster) delay(event watch.Event) (watch.Event, bool) {
	c.mu.Lock()
	from := c.eventsFrom
	c.mu.Unlock()
	time.Sleep(time.Until(from))
	return event, true
}

// HoldEvents keeps all events from the informers for a while.
func (c *Cluster) HoldEvents(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.eventsFrom = time.Now().Add(d)
}

// RewindVersions makes resourceVersions go back, as a restore of etcd does.
func (c *Cluster) RewindVersions() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.version = 0
}

// OnPatch sets the Hook of a target, or removes it if nil.
func (c *Cluster) OnPatch(target string, hook Hook) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hooks[target] = hook
}

// Patches returns how many patches each target was sent since the last call, failed ones included.
func (c *Cluster) Patches() map[string]int {
	c.mu.Lock()
	defer c.mu.Unlock()
	patches := c.patches
	c.patches = map[string]int{}
	return patches
}

func (c *Cluster) locate(object Object) (tracker clienttesting.ObjectTracker, resource schema.GroupVersionResource, namespace string) {
	switch object.(type) {
	case *v1alpha1.Machine:
		return c.MCM.Tracker(), v1alpha1.SchemeGroupVersion.WithResource("machines"), Namespace
	case *v1alpha1.MachineClass:
		return c.MCM.Tracker(), v1alpha1.SchemeGroupVersion.WithResource("machineclasses"), Namespace
	case *corev1.Secret:
		return c.Core.Tracker(), corev1.SchemeGroupVersion.WithResource("secrets"), Namespace
	case *corev1.Node:
		return c.Core.Tracker(), corev1.SchemeGroupVersion.WithResource("nodes"), ""
	case *corev1.PersistentVolume:
		return c.Core.Tracker(), corev1.SchemeGroupVersion.WithResource("persistentvolumes"), ""
	case *corev1.PersistentVolumeClaim:
		return c.Core.Tracker(), corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims"), Namespace
	}
	panic(fmt.Sprintf("the cluster holds no %T", object))
}

func (c *Cluster) check(err error) {
	if err != nil {
		c.t.Fatal(err)
	}
}

// Create stores a new object.
func (c *Cluster) Create(object Object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	tracker, resource, namespace := c.locate(object)
	object.SetNamespace(namespace)
	object.SetResourceVersion(c.nextVersion())
	c.check(tracker.Create(resource, object, namespace))
}

// Get returns a copy of a stored object.
func Get[T Object](c *Cluster, name string) (object T) {
	tracker, resource, namespace := c.locate(object)
	stored, err := tracker.Get(resource, namespace, name)
	c.check(err)
	return stored.(T)
}

// Edit changes a stored object.
func Edit[T Object](c *Cluster, name string, change func(T)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	object := Get[T](c, name)
	change(object)
	object.SetResourceVersion(c.nextVersion())
	tracker, resource, namespace := c.locate(object)
	c.check(tracker.Update(resource, object, namespace))
}

// Delete removes a stored object.
func Delete[T Object](c *Cluster, name string) {
	var kind T
	tracker, resource, namespace := c.locate(kind)
	c.check(tracker.Delete(resource, namespace, name))
}

// Informers are one process's view of the Cluster.
type Informers struct {
	MCM  machineinformers.SharedInformerFactory
	Core informers.SharedInformerFactory
}

// Informers returns new factories.
func (c *Cluster) Informers() Informers {
	// Without a resync period an informer waits on a channel from outside the bubble, which stops its clock.
	const resync = 1000 * time.Hour
	return Informers{MCM: machineinformers.NewSharedInformerFactory(c.MCM, resync), Core: informers.NewSharedInformerFactory(c.Core, resync)}
}

// Start runs the informers until ctx ends, and returns once they have synced.
func (i Informers) Start(ctx context.Context) {
	i.MCM.Start(ctx.Done())
	i.Core.Start(ctx.Done())
	i.MCM.WaitForCacheSync(ctx.Done())
	i.Core.WaitForCacheSync(ctx.Done())
	synctest.Wait()
}

// Advance moves the bubble's clock, and returns once all that was due has been done.
func Advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
