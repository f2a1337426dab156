package router

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// searchLifetime is how long a pool's launches reuse the result of a search for the tags that the cloud refuses.
const searchLifetime = 10 * time.Minute

// outcome is what a pool's launches have found out about its tags. At most one of its lists is set.
type outcome struct {
	// suspected holds the tags without which one launch was no longer refused. That proves little, since the refusal may
	// have had another cause that passed during the search. So the next launch still tries all tags first.
	suspected []tags.Tag
	// refused holds the tags that launches leave out untried. Either the cloud has quoted their keys, or they were suspected, and
	// a later launch was again refused with them and accepted without.
	refused []tags.Tag
	// refusals holds the different error messages of a search in which every try was refused.
	refusals []string
	// expires is zero if nothing is known.
	expires time.Time
}

// poolSearch is the search for one set of tags, class and credentials.
type poolSearch struct {
	// searching lets one launch search while the pool's others wait for the answer.
	searching sync.Mutex
	outcome   atomic.Pointer[outcome]
}

func (l *launch) searchOfPool() *poolSearch {
	class := l.req.MachineClass
	key := fmt.Sprintf("%x %q %q %#v", driver.Fingerprint(l.req.Secret.Data), class.Provider, class.ProviderSpec.Raw, l.optional)
	l.poolSearchesMu.Lock()
	defer l.poolSearchesMu.Unlock()
	if known, ok := l.poolSearches.Get(key); ok {
		return known.(*poolSearch)
	}
	search := &poolSearch{}
	search.outcome.Store(&outcome{})
	l.poolSearches.Add(key, search)
	return search
}

// get returns the same pointer until the outcome is replaced or has expired.
func (s *poolSearch) get(now time.Time) *outcome {
	if o := s.outcome.Load(); !o.expires.IsZero() && now.After(o.expires) {
		s.outcome.CompareAndSwap(o, &outcome{})
	}
	return s.outcome.Load()
}
