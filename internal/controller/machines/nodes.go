package machines

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/mcm-driver/mcm-driver/internal/controller/caches"
)

// Nodes is a Node informer's cache that also shows our own recent writes.
type Nodes struct {
	cache *caches.WriteCache[*corev1.Node]
}

// NewNodes returns the Nodes of an informer.
func NewNodes(informer cache.SharedInformer) *Nodes {
	return &Nodes{cache: caches.NewWriteCache[*corev1.Node](informer)}
}

// Of returns a Machine's Node, or nil.
func (n *Nodes) Of(machine *v1alpha1.Machine) *corev1.Node {
	return n.cache.Get(NodeName(machine))
}

// Wrote records the Node that the API server returned for a write.
func (n *Nodes) Wrote(node *corev1.Node) {
	n.cache.Wrote(node)
}

// Owns reports whether a Node belongs to this Machine. Two Machines can name the same Node if the cloud gives a lost
// VM's address to a new VM. The Node then belongs to the Machine whose providerID it has or, if that does not decide,
// to the newer Machine.
func (i *Index) Owns(machine *v1alpha1.Machine, node *corev1.Node) bool {
	hasVM := func(m *v1alpha1.Machine) int {
		if SameVMName(m.Spec.ProviderID, node.Spec.ProviderID) {
			return 1
		}
		return 0
	}
	return !slices.ContainsFunc(i.OfNode(node.Name), func(name string) bool {
		other := i.Active(name)
		return other != nil && name != machine.Name && cmp.Or(
			cmp.Compare(hasVM(other), hasVM(machine)),
			other.CreationTimestamp.Compare(machine.CreationTimestamp.Time),
			strings.Compare(other.Name, machine.Name),
		) > 0
	})
}

// SameVMName reports whether two providerIDs end in the same name or ID. MCM, Kubernetes and the clouds spell the
// rest differently.
func SameVMName(a, b string) bool {
	return strings.EqualFold(path.Base(a), path.Base(b))
}
