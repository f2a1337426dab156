package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// ledgerState is a subject's ledger in its stored and newer forms.
type ledgerState struct {
	// stored is the object's annotation, and revision is its revision.
	stored   string
	revision int
	// current is what the driver is sent: stored, plus the progress that is only in memory. unsaved says that it should
	// be stored.
	current string
	unsaved bool
	// needed is a ledger that must be stored before the next pass.
	needed string
	// sending is the ledger of a patch that is under way. maybeStored is that of the last patch if it failed, since it
	// may have been applied all the same.
	sending, maybeStored *string
	rivalry              rivalry
}

// rivalry is what another writer has done to a ledger since the last sweep. Each change costs a pass and up to three
// patches, so a ledger is restored once per sweep, and two changes are followed at most.
type rivalry int

const (
	undisturbed rivalry = iota
	overwritten
	// lastChance is for a ledger that has been restored, or overwritten twice.
	lastChance
	contested
)

// Ledger returns the ledger to send to the driver.
func (s *Subject[In]) Ledger() string {
	return s.ledger.current
}

// Revision returns the revision of the stored ledger.
func (s *Subject[In]) Revision() int {
	return s.ledger.revision
}

func (l *ledgerState) replace(stored string) {
	*l = ledgerState{stored: stored, current: stored, revision: ledger.RevisionOf(stored), rivalry: l.rivalry}
}

// see compares the annotation in the cache with ours. If it is another, see adopts it and reports true.
func (l *ledgerState) see(cached string) (replaced bool) {
	is := func(ours *string) bool { return ours != nil && *ours == cached }
	switch {
	case cached == l.stored:
		// Sharing the cache's copy of the text saves memory.
		if l.stored = cached; l.current == cached {
			l.current = cached
		}
		return false
	case is(l.sending):
		return false
	case is(l.maybeStored):
	case l.rivalry != contested:
		l.rivalry++
	}
	l.replace(cached)
	return true
}

// confirm restores, after a restart, the progress that was only in memory. Without it, later drift would be reported as
// an unfinished edit.
func (l *ledgerState) confirm(syncedAt time.Time) {
	if l.revision == 0 || syncedAt.IsZero() {
		return
	}
	if parsed, err := ledger.Parse(l.stored); err == nil && parsed.Confirm(syncedAt) {
		l.current = parsed.String()
	}
}

// noteStored takes in a patch that has stored a ledger.
func (l *ledgerState) noteStored(stored string) {
	if stored != l.stored && l.rivalry == overwritten {
		l.rivalry = lastChance
	}
	l.stored, l.revision, l.unsaved = stored, ledger.RevisionOf(stored), l.unsaved && l.current != stored
}

// need makes a subject wait for a ledger to be stored.
func (s *Subject[In]) need(text string) {
	s.Stage, s.ledger.needed = Storing, text
	// A status names the revision that it is about, and no pass has seen this one.
	if ledger.RevisionOf(text) != s.ledger.revision {
		s.Verdict.invalidate(time.Now())
	}
}

func asksForLedger(answer *driver.UpdateMachineResponse) bool {
	return answer.Reason == driver.LedgerNeeded && answer.Ledger != ""
}

// declare asks the driver whether the ledger lists every requested value. That needs no cloud call, so it does not wait
// for a pass, and a large pool's ledgers are stored while MCM is still copying its edit. It gives up the lock for the
// call.
func (e *Engine[In]) declare(ctx context.Context, s *Subject[In]) {
	call := e.job.Declare(s)
	if call == nil || e.config.DryRun {
		e.makeReady(s, time.Now())
		return
	}
	ctx, cancel := context.WithTimeout(ctx, declareTimeout)
	defer cancel()
	s.Stage = Declaring
	e.config.Lock.Unlock()
	answer, err := call(ctx)
	e.config.Lock.Lock()
	switch {
	case s.Stage != Declaring:
		// The answer is about an earlier input.
	case err == nil && asksForLedger(answer):
		s.need(answer.Ledger)
	default:
		// After an error, the pass meets the same one and reports it.
		e.makeReady(s, time.Now())
	}
}

// ledgerIsDue reports whether storeLedger has anything to do.
func (s *Subject[In]) ledgerIsDue() bool {
	return s.Stage == Changed || s.ledger.needed != "" || s.ledger.unsaved && !s.Stage.Blocked()
}

// storeLedger finds out what the ledger must hold, if the input has changed, and stores what is due.
func (e *Engine[In]) storeLedger(ctx context.Context, s *Subject[In]) error {
	if s.Stage == Changed {
		e.declare(ctx, s)
	}
	// A patch is conditional on the object for which the ledger was worked out, so that is brought up to date first.
	if e.refresh(s.Name) != s || s.Stage == Changed || !s.ledgerIsDue() {
		return nil
	}
	needed, text := s.ledger.needed != "", s.ledger.current
	if needed {
		text = s.ledger.needed
	}
	if text != s.ledger.stored {
		patch, why := e.job.LedgerPatch(s, text), causeOf(text)
		if wait := s.lastLedgerPatch.waitFor(why); wait > 0 {
			e.ledgers.AddAfter(s, wait)
			return nil
		}
		if err := e.send(ctx, s, patch, why, &s.lastLedgerPatch); err != nil {
			e.failedToStore(s, err)
			return fmt.Errorf("store the ledger: %w", err)
		}
		text = *patch.Ledger
	}
	// If another writer has replaced the ledger meanwhile, theirs counts.
	if needed && s.ledger.stored == text {
		s.ledger.current = text
	}
	s.ledger.unsaved = s.ledger.unsaved && s.ledger.current != s.ledger.stored
	// If the subject was edited during the patch, it is at another stage, and the driver is asked again.
	if needed && (s.Stage == Storing || s.Stage == StoringAgain) {
		s.ledger.needed = ""
		e.makeReady(s, s.readyAt)
	}
	e.statuses.Add(s)
	return nil
}

// failedToStore keeps a subject that still needs its ledger from holding up others, and notes why it waits.
func (e *Engine[In]) failedToStore(s *Subject[In], err error) {
	if s.ledger.needed == "" || apierrors.IsConflict(err) {
		return
	}
	s.Stage = StoringAgain
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || errors.Is(err, errNotKept) {
		s.Stage, s.ledger.needed = Refused, ""
	}
	s.Verdict.waitFor(fmt.Sprintf("waiting to store the annotation %s on the %s: %v", e.config.LedgerAnnotation, e.config.Kind, err))
	// A status that goes in the same patch cannot be stored either.
	if e.statuses != e.ledgers {
		e.statuses.Add(s)
	}
}
