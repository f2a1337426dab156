// Package machines finds Machines and their Nodes in the caches, and patches Machines.
package machines

import (
	"fmt"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/mcm-driver/mcm-driver/internal/controller/caches"
)

const (
	nodeIndex  = "node"
	classIndex = "class"
)

// Index is a Machine informer's cache for one namespace. It also shows our own recent writes.
type Index struct {
	Informer  cache.SharedIndexInformer
	namespace string
	cache     *caches.WriteCache[*v1alpha1.Machine]
}

// NewIndex adds the indexes to an informer that has not started.
func NewIndex(informer cache.SharedIndexInformer, namespace string) (*Index, error) {
	err := informer.AddIndexers(cache.Indexers{
		nodeIndex:  func(obj any) ([]string, error) { return []string{NodeName(obj.(*v1alpha1.Machine))}, nil },
		classIndex: func(obj any) ([]string, error) { return []string{obj.(*v1alpha1.Machine).Spec.Class.Name}, nil },
	})
	if err != nil {
		return nil, fmt.Errorf("index Machines: %w", err)
	}
	return &Index{Informer: informer, namespace: namespace, cache: caches.NewWriteCache[*v1alpha1.Machine](informer)}, nil
}

// Wrote records the Machine that the API server returned for a write.
func (i *Index) Wrote(machine *v1alpha1.Machine) {
	i.cache.Wrote(machine)
}

// PoolOf identifies the MachineSet of a Machine. One that has none is a pool by itself.
func PoolOf(machine *v1alpha1.Machine) string {
	if owner := metav1.GetControllerOfNoCopy(machine); owner != nil {
		return string(owner.UID)
	}
	return machine.Name
}

// NodeName returns the name of a Machine's Node, or "".
func NodeName(machine *v1alpha1.Machine) string {
	return machine.Labels[v1alpha1.NodeLabelKey]
}

// Get returns the named Machine, or nil.
func (i *Index) Get(name string) *v1alpha1.Machine {
	return i.cache.Get(i.namespace + "/" + name)
}

// IsActive reports whether a Machine has a VM and is not being deleted.
func IsActive(machine *v1alpha1.Machine) bool {
	return machine.DeletionTimestamp == nil && machine.Spec.ProviderID != ""
}

// Active returns the named Machine if it is active, or nil.
func (i *Index) Active(name string) *v1alpha1.Machine {
	if machine := i.Get(name); machine != nil && IsActive(machine) {
		return machine
	}
	return nil
}

// OfNode returns the names of the Machines that claim a Node.
func (i *Index) OfNode(node string) []string {
	return i.indexed(nodeIndex, node)
}

// OfClass returns the names of a class's Machines.
func (i *Index) OfClass(class string) []string {
	return i.indexed(classIndex, class)
}

// Names returns the names of all Machines.
func (i *Index) Names() []string {
	return i.names(i.Informer.GetStore().ListKeys())
}

func (i *Index) indexed(index, value string) []string {
	keys, _ := i.Informer.GetIndexer().IndexKeys(index, value)
	return i.names(keys)
}

func (i *Index) names(keys []string) []string {
	for n, key := range keys {
		keys[n] = key[len(i.namespace)+1:]
	}
	return keys
}
