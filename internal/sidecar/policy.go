package sidecar

import (
	"sync"

	coreinformers "k8s.io/client-go/informers/core/v1"

	"github.com/mcm-driver/mcm-driver/internal/controller/caches"
	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// launchPolicy is the policy that new VMs are launched with. A mistake in the policy must not stop a pool from
// scaling, so while it is unreadable they get the last readable one.
type launchPolicy struct {
	secrets   coreinformers.SecretInformer
	namespace string

	mu       sync.Mutex
	readable *tags.Policy
}

func newLaunchPolicy(secrets coreinformers.SecretInformer, namespace string) (*launchPolicy, error) {
	l := &launchPolicy{secrets: secrets, namespace: namespace}
	// Read the policy at every change, so that it is remembered even if no VM is launched before it becomes unreadable.
	return l, caches.OnChange(secrets.Informer(), func(name string) {
		if name == tags.PolicySecret {
			l.get()
		}
	})
}

// get reads the cache itself, because MCM may launch a VM before the handler has run.
func (l *launchPolicy) get() *tags.Policy {
	l.mu.Lock()
	defer l.mu.Unlock()
	policy := fleet.CachedPolicy(l.secrets.Lister(), l.namespace)
	// While the Secret is missing, no policy applies. The last readable one stays in memory, because people often
	// replace a Secret by deleting it first, and the new one may be unreadable.
	if policy == nil {
		return nil
	}
	if policy.InForce() {
		l.readable = policy
	}
	return l.readable
}
