package caches

import (
	"strconv"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/tools/cache"
)

// writeLifetime limits how long a written object is preferred to the informer's. After a restore of etcd,
// resourceVersions go back, and a write that the informer never sees would otherwise look like the newest forever.
const writeLifetime = time.Minute

// WriteCache returns an informer's objects, or the results of our own writes until the informer has seen them.
// client-go's MutationCache does the same, but holds only 100 writes. During a large edit it would return older
// objects, and an older ledger looks as if someone else had changed it.
type WriteCache[T metav1.Object] struct {
	store cache.Store

	mu      sync.Mutex
	written *utilcache.Expiring
}

// NewWriteCache returns the WriteCache of an informer.
func NewWriteCache[T metav1.Object](informer cache.SharedInformer) *WriteCache[T] {
	return &WriteCache[T]{store: informer.GetStore(), written: utilcache.NewExpiring()}
}

// Get returns the newest known form of an object, or nil if the informer has none.
func (c *WriteCache[T]) Get(key string) T {
	c.mu.Lock()
	defer c.mu.Unlock()
	object, _ := c.newest(key)
	return object
}

// Wrote records the object that the API server returned for a write.
func (c *WriteCache[T]) Wrote(object T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := cache.MetaObjectToName(object).String()
	if known, exists := c.newest(key); exists && version(object) > version(known) {
		c.written.Set(key, object, writeLifetime)
	}
}

func (c *WriteCache[T]) newest(key string) (object T, exists bool) {
	item, exists, _ := c.store.GetByKey(key)
	cached, _ := item.(T)
	if written, ok := c.written.Get(key); ok {
		if exists && version(written.(T)) > version(cached) {
			return written.(T), true
		}
		c.written.Delete(key)
	}
	return cached, exists
}

// version returns zero for a resourceVersion that is not a number, so that the informer's object is used.
func version(object metav1.Object) uint64 {
	number, _ := strconv.ParseUint(object.GetResourceVersion(), 10, 64)
	return number
}
