// Package engine takes subjects from an edit to a status. A subject is an object that asks for something in a cloud,
// such as a Machine or a PersistentVolume. What differs between such kinds is a Job, and each Job has its own Engine.
//
// A subject whose input changes goes through these stages, which Stage divides further:
//
//  1. Its ledger is stored with the values that the driver is about to write (ledger.go).
//  2. It waits for other subjects, to share the cloud's calls with them (dispatch.go).
//  3. A pass takes them to the driver, which may send some back to the first stage (pass.go).
//  4. The driver's answers add up to a verdict (verdict.go), from which its status is written (patch.go).
//
// A sweep, which is the periodic drift check of all subjects, starts at the second stage.
package engine

import (
	"context"
	"iter"
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/mcm-driver/mcm-driver/internal/fleet"
)

// Config holds an Engine's settings.
type Config struct {
	// Kind names the subjects in messages, as in "Machine".
	Kind string
	// LedgerAnnotation is where their ledgers are stored.
	LedgerAnnotation string
	// Lock guards the Engine, its subjects and its Job. The caller holds it for each method but Run. It is never held
	// during I/O.
	Lock sync.Locker

	// LedgerQueue and StatusQueue name the work queues in the metrics. A Job whose patches hold both the ledger and the
	// status gives one name for both. They then share a queue, so that two patches of a subject never overlap.
	LedgerQueue, StatusQueue string
	// Workers is how many patches each queue has under way.
	Workers int
	// SlowestPatchRetry is the longest wait after a patch has failed.
	SlowestPatchRetry time.Duration

	// Quiet is how long a pass waits for another subject to become ready. LongestStream is the longest that it waits
	// while they keep coming.
	Quiet, LongestStream time.Duration
	SweepPeriod          time.Duration
	// OnSweep, if set, is called at the start of each sweep.
	OnSweep func()
	// DryRun stores no ledger and no status.
	DryRun bool
}

// Engine works on the subjects of one Job.
type Engine[In any] struct {
	config            Config
	job               Job[In]
	ledgers, statuses *queue[In]
	// wake tells the dispatcher that a subject is ready.
	wake chan struct{}
	// failureLog thins out the log, since one cause can fail the patches of thousands of subjects.
	failureLog rate.Sometimes

	active   bool
	subjects map[string]*Subject[In]
	// departed holds the subjects that are gone, for as long as a pass may still write to their resources.
	departed map[string]*Subject[In]
	paces    map[fleet.Account]pace
	// passes is the last number that was given to a pass, or to one half of a stopped one.
	passes   int
	lastEdit time.Time
}

// New returns an Engine that is not active.
func New[In any](job Job[In], config Config) *Engine[In] {
	e := &Engine[In]{
		config: config, job: job, ledgers: newQueue[In](config.LedgerQueue, config.SlowestPatchRetry), wake: make(chan struct{}, 1),
		failureLog: rate.Sometimes{First: config.Workers, Interval: firstRetry},
		subjects:   map[string]*Subject[In]{}, departed: map[string]*Subject[In]{}, paces: map[fleet.Account]pace{},
	}
	if e.statuses = e.ledgers; config.StatusQueue != config.LedgerQueue {
		e.statuses = newQueue[In](config.StatusQueue, config.SlowestPatchRetry)
	}
	return e
}

// Run works until ctx ends, whenever the Engine is active.
func (e *Engine[In]) Run(ctx context.Context) {
	defer e.ledgers.ShutDown()
	defer e.statuses.ShutDown()
	for range e.config.Workers {
		if e.ledgers == e.statuses {
			go e.work(ctx, e.ledgers, e.storeEither)
			continue
		}
		go e.work(ctx, e.ledgers, e.storeLedger)
		go e.work(ctx, e.statuses, e.storeStatus)
	}
	go e.dispatch(ctx)
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait.Jitter(e.config.SweepPeriod, 0.1)):
			e.sweep()
		}
	}
}

// SetActive starts the work, or stops all passes and forgets all subjects.
func (e *Engine[In]) SetActive(active bool) {
	if e.active = active; active {
		e.ObserveAll()
		return
	}
	for _, s := range e.subjects {
		e.drop(s)
	}
	for _, s := range e.departed {
		s.stopPass()
	}
	clear(e.departed)
}

// Active reports what SetActive was last given.
func (e *Engine[In]) Active() bool {
	return e.active
}

// Observe takes in a change of a subject's object, or of anything else that its input or its status depends on.
func (e *Engine[In]) Observe(name string) {
	if s := e.refresh(name); s != nil {
		e.statuses.Add(s)
	}
}

// ObserveAll takes in a change that concerns all subjects.
func (e *Engine[In]) ObserveAll() {
	if !e.active {
		return
	}
	for _, name := range e.job.Names() {
		e.Observe(name)
	}
}

// Current returns a subject as the caches show it now, or nil if there is none.
func (e *Engine[In]) Current(name string) *Subject[In] {
	return e.refresh(name)
}

// Subjects returns all subjects, in no order.
func (e *Engine[In]) Subjects() iter.Seq[*Subject[In]] {
	return maps.Values(e.subjects)
}

// Len returns the number of subjects.
func (e *Engine[In]) Len() int {
	return len(e.subjects)
}

// LastEdit returns when an edit last reached any subject.
func (e *Engine[In]) LastEdit() time.Time {
	return e.lastEdit
}

// Recheck asks for another pass over a subject whose input has not changed. That cuts our own backoff short, but not a
// delay that the driver asked for. A subject that is in a pass gets another one unless it ends as Synced.
func (e *Engine[In]) Recheck(s *Subject[In]) {
	now := time.Now()
	switch {
	case s.Stage.InPass():
		s.recheck = true
	case s.Stage == Idle, s.Stage == Ready && s.readyAt.After(now) && !s.notBefore.After(now):
		s.wave = s.ownWave()
		e.makeReady(s, now)
	}
}

// sweep makes all idle subjects ready at once, so that they share their reads. One that waits for a retry keeps its
// backoff, and one that is in a pass is being compared anyway.
func (e *Engine[In]) sweep() {
	e.config.Lock.Lock()
	defer e.config.Lock.Unlock()
	if !e.active {
		return
	}
	klog.V(3).InfoS("Comparing with the cloud", "kind", e.config.Kind, "subjects", len(e.subjects))
	if e.config.OnSweep != nil {
		e.config.OnSweep()
	}
	// If one of our writes disappears from the cache, as after a restore of etcd, no event says so.
	e.ObserveAll()
	for _, s := range e.subjects {
		s.ledger.rivalry = undisturbed
		switch {
		case s.Stage == Idle:
			e.Recheck(s)
		case s.Stage.Blocked():
			e.restart(s)
		}
	}
}
