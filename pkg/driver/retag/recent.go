package retag

import (
	"maps"
	"sync"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// staleness is how long a cloud may take to show a write.
const staleness = 5 * time.Minute

// recentWrites remembers what was just written. When an edit is reverted at once, a stale read still shows
// the first value, and the revert would otherwise look as if it were in place.
type recentWrites struct {
	mu        sync.Mutex
	byMachine map[string]*machineWrites
}

type machineWrites struct {
	writes writes
	// displaced holds the values of tags that were removed to make room, and not written since.
	displaced map[place]string
	expiry    *time.Timer
}

// writes holds the last value sent per resource and key. Nil means removed, or that the outcome is unknown.
type writes map[place]*string

type place struct {
	kind      driver.Kind
	name, key string
}

func (t *target) place(key string) place {
	return place{t.Kind, t.Name, t.rules.Fold(key)}
}

func (r *recentWrites) get(providerID string) writes {
	r.mu.Lock()
	defer r.mu.Unlock()
	if m := r.byMachine[providerID]; m != nil {
		return maps.Clone(m.writes)
	}
	return nil
}

func (r *recentWrites) note(providerID string, steps []*step) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range steps {
		if !s.mayHaveLanded() {
			continue
		}
		for _, key := range s.keys() {
			var sent *string
			if value, ok := s.Set[key]; ok && s.err == nil {
				sent = &value
			}
			m := r.of(providerID)
			m.writes[s.target.place(key)] = sent
			if sent != nil {
				delete(m.displaced, s.target.place(key))
			}
		}
	}
}

// noteRoom keeps what the steps removed, or may have. The refusal that calls for it can come a pass later.
func (r *recentWrites) noteRoom(providerID string, steps []*step) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range steps {
		if !s.mayHaveLanded() {
			continue
		}
		m := r.of(providerID)
		if m.displaced == nil {
			m.displaced = map[place]string{}
		}
		for _, key := range s.Remove {
			m.displaced[s.target.place(key)] = s.Resource.Tags[key]
		}
	}
}

func (r *recentWrites) displaced(providerID string, at place) (value string, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if m := r.byMachine[providerID]; m != nil {
		value, ok = m.displaced[at]
	}
	return value, ok
}

func (s *step) mayHaveLanded() bool {
	return driver.AsFault(s.err) == nil && driver.AsDeferred(s.err) == nil
}

func (r *recentWrites) of(providerID string) *machineWrites {
	m := r.byMachine[providerID]
	if m != nil && m.expiry.Stop() {
		m.expiry.Reset(staleness)
		return m
	}
	if r.byMachine == nil {
		r.byMachine = map[string]*machineWrites{}
	}
	m = &machineWrites{writes: writes{}}
	m.expiry = time.AfterFunc(staleness, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		// A write may have come while this waited for the lock.
		if r.byMachine[providerID] == m {
			delete(r.byMachine, providerID)
		}
	})
	r.byMachine[providerID] = m
	return m
}

// insist adds the wanted tags that the read shows in place although we last sent something else.
func (w writes) insist(t *target, want map[string]string) {
	if len(w) == 0 {
		return
	}
	for key, value := range want {
		sent, written := w[t.place(key)]
		if spelling, seen, ok := t.rules.Lookup(t.Tags, key); written && ok && seen == value && (sent == nil || *sent != value) {
			t.Set[spelling] = value
		}
	}
}
