package engine

import (
	"context"
	"maps"
	"time"

	"github.com/mcm-driver/mcm-driver/internal/fleet"
)

// dispatch starts passes until ctx ends.
func (e *Engine[In]) dispatch(ctx context.Context) {
	for {
		e.config.Lock.Lock()
		now := time.Now()
		e.startDuePasses(ctx, now)
		next := e.untilNextLook(now)
		e.config.Lock.Unlock()

		var timer <-chan time.Time
		if next > 0 {
			timer = time.After(next)
		}
		wake := e.wake
		// Each iteration scans all subjects, so those that become ready within one tick share an iteration.
		if next == tick {
			wake = nil
		}
		select {
		case <-ctx.Done():
			return
		case <-timer:
		case <-wake:
		}
	}
}

// untilNextLook is zero if no subject is waiting for a pass.
func (e *Engine[In]) untilNextLook(now time.Time) (next time.Duration) {
	for _, s := range e.subjects {
		if wait := max(tick, s.readyAt.Sub(now)); s.Stage == Ready && (next == 0 || wait < next) {
			next = wait
		}
	}
	return next
}

// batchKey identifies the subjects that may share a pass. Each account has its own passes, so that its trouble holds up
// no other. The rest of an earlier pass takes no newcomers, since one of them may be the subject that stopped it.
type batchKey struct {
	account     fleet.Account
	earlierPass int
}

// batch is the ready subjects that may share a pass, and that wait for no others.
type batch[In any] struct {
	arrivals
	subjects []*Subject[In]
	// edited says that one of them has an edit that no pass has answered yet. incomplete says that further subjects
	// would be in the batch if they were not waiting for others.
	edited, incomplete bool
}

// pace is what an account's last pass means for its next one.
type pace struct {
	restsUntil time.Time
	// streamWait is how long the last pass waited for a stream of subjects to end, or zero if it did end.
	streamWait time.Duration
}

func (e *Engine[In]) startDuePasses(ctx context.Context, now time.Time) {
	survey, batches := newSurvey(e.subjects, now), map[batchKey]*batch[In]{}
	for _, s := range survey.ready {
		key := batchKey{s.Account, s.wave.pass}
		if batches[key] == nil {
			batches[key] = &batch[In]{}
		}
		b := batches[key]
		if survey.waits(s) {
			b.incomplete = true
			continue
		}
		b.add(s.readyAt)
		b.subjects, b.edited = append(b.subjects, s), b.edited || s.Verdict.editIsNew
	}
	for key, b := range batches {
		if len(b.subjects) > 0 && (key.earlierPass != 0 || e.debounce(key.account, b, now)) {
			e.startPass(ctx, b.subjects)
		}
	}
	// Credentials are rotated, so accounts come and go.
	maps.DeleteFunc(e.paces, func(_ fleet.Account, p pace) bool { return now.Sub(p.restsUntil) > e.config.LongestStream })
}

// debounce reports whether a batch has waited long enough for newcomers, and if so takes its pass as started.
func (e *Engine[In]) debounce(account fleet.Account, b *batch[In], now time.Time) (due bool) {
	last := e.paces[account]
	quiet, rested := now.Sub(b.last) >= e.config.Quiet, !now.Before(last.restsUntil)
	next := pace{restsUntil: now.Add(min(time.Duration(len(b.subjects))*restPerSubject, longestRest))}
	if quiet {
		// A user is waiting for an edit, so one that has reached all its subjects does not wait for the rest to end.
		due = rested || b.edited && !b.incomplete
	} else {
		next.streamWait = min(max(firstStreamWait, 2*last.streamWait), e.config.LongestStream)
		due = rested && now.Sub(b.first) >= next.streamWait
	}
	if due {
		e.paces[account] = next
	}
	return due
}
