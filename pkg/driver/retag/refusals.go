package retag

import (
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/utils/clock"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// refusalLifetime is how long a refusal is remembered after it was last met. Without a limit, the names of deleted
// machines would pile up.
const refusalLifetime = 24 * time.Hour

// scope is what a refusal is about.
type scope struct {
	about      about
	kind       driver.Kind
	remove     bool
	by         tags.Author
	key, value string
	// name is that of a resource or a subject.
	name string
}

type about int

const (
	aboutKind about = iota
	aboutKey
	aboutTag
	aboutResource
	aboutSwap
	aboutSubject
)

// kindScope is setting, or removing, any tag on a kind of resource.
func kindScope(r *resource, step ledger.Step) scope {
	return scope{about: aboutKind, kind: r.Kind, remove: step.Remove}
}

// keyScope is one author's key on a kind of resource, with any value. A policy can give each volume another.
func keyScope(r *resource, step ledger.Step) scope {
	return scope{about: aboutKey, kind: r.Kind, remove: step.Remove, by: step.By, key: r.fold(step.Key)}
}

func tagScope(r *resource, step ledger.Step) scope {
	return scope{about: aboutTag, kind: r.Kind, remove: step.Remove, key: r.fold(step.Key), value: step.Value}
}

// resourceScope is setting, or removing, any tag on one resource.
func resourceScope(r *resource, remove bool) scope {
	return scope{about: aboutResource, remove: remove, name: r.target.Name}
}

// swapScope is making room for one tag on one resource.
func swapScope(r *resource, step ledger.Step) scope {
	return scope{about: aboutSwap, key: r.fold(step.Key), value: step.Value, name: r.target.Name}
}

// subjectScope is any write to a subject. It only says whose turn it is to go first.
func subjectScope(s *subject) scope {
	return scope{about: aboutSubject, name: s.id}
}

// turnScope is one resource's part in a probe. It only says when the resource was last tried there.
func turnScope(probe scope, r *resource) scope {
	probe.name = r.Name
	return probe
}

// refusal is what is remembered about a scope. The zero value stands for nothing.
type refusal struct {
	// err is the first error, so that a subject's message is the same whether or not it was tried itself.
	err *driver.Error
	// witnesses names, for a tag, the first few subjects that have got it. For a key it names their classes, since a
	// cloud's rule can depend on what a class gives its VMs.
	witnesses []string
	// at and serial say when it was last met, and in which order.
	at     time.Time
	serial int
}

// refusals remembers what one account has refused. It only says what to expect: each pass finds out again, on a few
// resources, whether that still holds.
type refusals struct {
	clock clock.PassiveClock

	mu     sync.Mutex
	known  map[scope]refusal
	serial int
}

func (m *refusals) get(of scope) refusal {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.known[of]
}

// add records that a subject has got a refusal, and returns the error to report for it.
func (m *refusals) add(of scope, s *subject, err *driver.Error) *driver.Error {
	m.mu.Lock()
	defer m.mu.Unlock()
	known := m.known[of]
	if known.err == nil || known.err.Reason != err.Reason {
		known.err = err
	}
	witness := s.Name
	if of.about == aboutKey {
		witness = s.pool.Class.Name
	}
	if (of.about == aboutKey || len(known.witnesses) < subjectsToRefuseTag) && !slices.Contains(known.witnesses, witness) {
		known.witnesses = append(slices.Clip(known.witnesses), witness)
	}
	m.serial++
	known.at, known.serial = m.clock.Now(), m.serial
	m.known[of] = known
	return known.err
}

func (m *refusals) forget(scopes ...scope) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, of := range scopes {
		delete(m.known, of)
	}
}

func (m *refusals) forgetOld() {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.known, func(_ scope, known refusal) bool { return m.clock.Since(known.at) > refusalLifetime })
}
