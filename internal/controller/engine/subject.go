package engine

import (
	"sync/atomic"
	"time"
)

// Stage is where a subject is on its way.
type Stage int

// The stages, in their usual order.
const (
	// Idle subjects wait for an edit or a sweep.
	Idle Stage = iota
	// Changed subjects have a new input, and Declaring ones are asking the driver whether their ledger covers it.
	Changed
	Declaring
	// Storing subjects wait for the ledger that the driver asked for to be stored. For those in StoringAgain, an attempt
	// has failed.
	Storing
	StoringAgain
	// Ready subjects wait for a pass.
	Ready
	// Reading subjects are in a pass, and so are Writing ones, for which it has found a difference.
	Reading
	Writing

	// Refused subjects have a ledger that the API server does not take, and Contested ones a ledger that another writer
	// keeps changing. Both wait for an edit or a sweep.
	Refused
	Contested
	// Gone subjects have been deleted, or have left the Job's scope.
	Gone
)

// InPass reports whether a pass has yet to answer for the subject.
func (s Stage) InPass() bool {
	return s == Reading || s == Writing
}

// Blocked reports whether the subject's ledger cannot be stored for now.
func (s Stage) Blocked() bool {
	return s == Refused || s == Contested
}

// Subject is what the Engine remembers about one object. After a restart, one read of the cloud rebuilds it. A Job only
// reads it.
type Subject[In any] struct {
	Name string
	View[In]
	Stage   Stage
	Verdict Verdict
	ledger  ledgerState

	// wave is the subjects with which it shares its next pass, or shares the present one.
	wave wave
	// copiedAt is when an edit of its own, and not of the policy, last reached it.
	copiedAt time.Time
	// readyAt is when it became, or will become, due for a pass. notBefore is the earliest time that the driver's last
	// answer allows.
	readyAt, notBefore time.Time
	// pass is the one whose answer is awaited. An answer from any other is about an earlier input, and is ignored.
	pass *pass
	// retries counts the passes in a row after which it needed another. recheck says that Recheck was called during the
	// present one.
	retries int
	recheck bool

	lastLedgerPatch, lastStatusPatch repeats
	// lane is read by the queues, which do not hold the lock.
	lane atomic.Pointer[lane]
}

// refresh updates a subject from the caches, and returns it, or nil if there is none. It runs in the informers' handlers
// and not behind a queue, because an edit or a pause must stop unsent writes at once.
func (e *Engine[In]) refresh(name string) *Subject[In] {
	if !e.active {
		return nil
	}
	var last View[In]
	s := e.subjects[name]
	if s != nil {
		last = s.View
	}
	view := e.job.Look(name, last)
	if s != nil && (!view.InScope || view.Object.GetUID() != s.Object.GetUID()) {
		e.drop(s)
		return e.refresh(name)
	}
	// Some clouds address a resource by its name, so what a pass has yet to write for an earlier object would reach the
	// resources of its successor. The successor need not be in scope: its VM exists before its Machine says so.
	if earlier := e.departed[name]; earlier != nil && (view.InScope || view.Object != nil && view.Object.GetUID() != earlier.Object.GetUID()) {
		earlier.stopPass()
		delete(e.departed, name)
	}
	switch {
	case !view.InScope:
		return nil
	case s == nil:
		return e.add(name, view)
	}
	e.update(s, view)
	return s
}

func (e *Engine[In]) add(name string, view View[In]) *Subject[In] {
	s := &Subject[In]{Name: name, View: view, Verdict: Verdict{WaitingSince: time.Now()}}
	e.subjects[name] = s
	s.ledger.replace(view.Object.GetAnnotations()[e.config.LedgerAnnotation])
	s.ledger.confirm(e.job.SyncedAt(s))
	e.restart(s)
	return s
}

// drop forgets a subject. That does not stop its pass, since the others in it would have to be listed again.
func (e *Engine[In]) drop(s *Subject[In]) {
	s.Stage, s.ledger.needed = Gone, ""
	delete(e.subjects, s.Name)
	if s.pass != nil {
		e.departed[s.Name] = s
	}
}

func (e *Engine[In]) update(s *Subject[In], view View[In]) {
	change, now := e.job.Compare(s.Input, view.Input), time.Now()
	s.View = view
	replaced := s.ledger.see(view.Object.GetAnnotations()[e.config.LedgerAnnotation])
	if change == Unchanged && !replaced {
		return
	}
	s.Verdict.invalidate(now)
	if change == Unchanged && s.ledger.rivalry == contested {
		s.stopPass()
		s.Stage, s.ledger.needed = Contested, ""
		s.Verdict.waitFor("another writer keeps changing the annotation " + e.config.LedgerAnnotation + "; it is restored at the next drift check")
		e.statuses.Add(s)
		return
	}
	e.restart(s)
	if change == Edited || change == EditedByPolicy {
		e.lastEdit = now
		s.Verdict.noteEdit(now)
	}
	if change == Edited {
		s.copiedAt = now
	}
	if change == EditedByPolicy {
		s.wave = wave{policy: true}
	}
}

// restart sends a subject back to the stage Changed.
func (e *Engine[In]) restart(s *Subject[In]) {
	s.stopPass()
	s.Stage, s.wave, s.ledger.needed = Changed, s.ownWave(), ""
	s.readyAt, s.notBefore, s.retries, s.recheck = time.Time{}, time.Time{}, 0, false
	s.lane.Store(&lane{pool: s.Pool})
	e.ledgers.Forget(s)
	e.ledgers.Add(s)
	e.statuses.Add(s)
}

// stopPass ends the subject's pass. The others in it get a new one.
func (s *Subject[In]) stopPass() {
	if s.pass != nil {
		s.pass.stop()
		s.pass = nil
	}
}

// makeReady hands a subject to the dispatcher, for a pass no sooner than at.
func (e *Engine[In]) makeReady(s *Subject[In], at time.Time) {
	s.Stage, s.readyAt = Ready, later(at, time.Now())
	select {
	case e.wake <- struct{}{}:
	default:
	}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
