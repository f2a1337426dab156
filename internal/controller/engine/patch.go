package engine

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"time"
)

var errNotKept = errors.New("the API server did not keep the annotation; an admission webhook may be changing it")

// repeats backs off a patch whose cause has already led to one that the API server took. It is needed only because
// someone else has written since, and two writers that answered each other at once would never stop.
type repeats struct {
	cause     cause
	count     int
	notBefore time.Time
}

// cause is a hash of what a patch has to tell.
type cause uint64

var causeSeed = maphash.MakeSeed()

func causeOf[T comparable](news T) cause {
	return cause(maphash.Comparable(causeSeed, news))
}

// statusNews is what makes a status worth writing at once. The status's text will not do, because that holds things that
// another writer can change, such as the ledger's revision.
type statusNews struct {
	verdict       Verdict
	target, other string
}

// waitFor returns how long a patch has to wait.
func (r *repeats) waitFor(why cause) time.Duration {
	if why != r.cause {
		return 0
	}
	return max(0, time.Until(r.notBefore))
}

func (r *repeats) note(why cause) {
	if why != r.cause {
		*r = repeats{cause: why}
	}
	r.count, r.notBefore = r.count+1, time.Now().Add(backoffAfterOne(r.count))
}

// storeStatus brings a subject's status up to date.
func (e *Engine[In]) storeStatus(ctx context.Context, s *Subject[In]) error {
	if e.config.DryRun || e.refresh(s.Name) != s {
		return nil
	}
	patch, again := e.job.StatusPatch(s, time.Now())
	if again > 0 {
		e.statuses.AddAfter(s, again)
	}
	if patch == nil {
		return nil
	}
	why := causeOf(statusNews{s.Verdict, patch.Target, patch.News})
	if wait := s.lastStatusPatch.waitFor(why); wait > 0 {
		e.statuses.AddAfter(s, wait)
		return nil
	}
	if err := e.send(ctx, s, patch, why, &s.lastStatusPatch); err != nil {
		return fmt.Errorf("store the status: %w", err)
	}
	return nil
}

// storeEither serves a Job whose ledger patch holds the status too.
func (e *Engine[In]) storeEither(ctx context.Context, s *Subject[In]) error {
	if s.ledgerIsDue() {
		if err := e.storeLedger(ctx, s); err != nil || s.ledgerIsDue() {
			return err
		}
	}
	if s.Stage.Blocked() {
		return nil
	}
	return e.storeStatus(ctx, s)
}

// ReportAfter has a subject's status looked at again after some time.
func (e *Engine[In]) ReportAfter(s *Subject[In], after time.Duration) {
	e.statuses.AddAfter(s, after)
}

// send gives up the lock for the request.
func (e *Engine[In]) send(ctx context.Context, s *Subject[In], patch *Patch, why cause, last *repeats) error {
	ctx, cancel := context.WithTimeout(ctx, patchTimeout)
	defer cancel()
	if patch.Ledger != nil {
		s.ledger.sending = patch.Ledger
	}
	e.config.Lock.Unlock()
	patched, err := patch.Send(ctx)
	e.config.Lock.Lock()
	defer e.refresh(s.Name)
	if err == nil {
		last.note(why)
	}
	if patch.Ledger == nil {
		return err
	}
	// sending is gone if another writer has replaced the ledger meanwhile, and refresh then finds out whose is the last.
	awaited := s.ledger.sending != nil
	s.ledger.sending, s.ledger.maybeStored = nil, nil
	switch {
	case err != nil:
		s.ledger.maybeStored = patch.Ledger
		return err
	case patched.GetAnnotations()[e.config.LedgerAnnotation] != *patch.Ledger:
		return errNotKept
	case awaited:
		s.ledger.noteStored(*patch.Ledger)
	case s.ledger.rivalry == overwritten:
		s.ledger.rivalry = lastChance
	}
	return nil
}
