package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// pass is one Pass while it runs.
type pass struct {
	startedAt time.Time
	stop      context.CancelFunc
	// resumes says that its subjects are the rest of an earlier pass.
	resumes bool
}

func sortByName[In any](subjects []*Subject[In]) {
	slices.SortFunc(subjects, func(a, b *Subject[In]) int { return strings.Compare(a.Name, b.Name) })
}

func (e *Engine[In]) startPass(ctx context.Context, subjects []*Subject[In]) {
	sortByName(subjects)
	ctx, stop := context.WithCancel(ctx)
	p := &pass{startedAt: time.Now(), stop: stop, resumes: subjects[0].wave.pass != 0}
	e.passes++
	for _, s := range subjects {
		s.Stage, s.pass, s.wave = Reading, p, wave{pass: e.passes}
		s.lane.Store(&lane{pool: s.Pool, pass: e.passes})
	}
	go e.run(ctx, p, e.job.Pass(subjects))
}

func (e *Engine[In]) run(ctx context.Context, p *pass, call Pass) {
	defer p.stop()
	err := call(ctx, func(result driver.Result, foundIn fleet.Account) {
		e.config.Lock.Lock()
		defer e.config.Lock.Unlock()
		if gone := e.departed[result.Subject]; gone != nil && gone.pass == p && !result.InProgress {
			delete(e.departed, result.Subject)
		}
		if s := e.subjects[result.Subject]; s != nil && s.pass == p {
			s.Account = cmp.Or(foundIn, s.Account)
			e.takeResult(s, result, ctx.Err() != nil)
		}
	})

	e.config.Lock.Lock()
	defer e.config.Lock.Unlock()
	failure := &driver.UpdateMachineResponse{
		Reason: driver.CloudError, Transient: true,
		Message: driver.AsError(cmp.Or(err, errors.New("the driver left this "+e.config.Kind+" out of its answer"))).Message,
	}
	for name, gone := range e.departed {
		if gone.pass == p {
			delete(e.departed, name)
		}
	}
	var rest []*Subject[In]
	for _, s := range e.subjects {
		switch {
		case s.pass != p:
		case ctx.Err() != nil:
			rest = append(rest, s)
		default:
			e.takeResult(s, driver.Result{UpdateMachineResponse: failure}, false)
		}
	}
	e.regroup(p, rest)
}

// regroup readies the subjects that a stopped pass has left unfinished. They stay a wave, without the subject that
// stopped it, so one that keeps changing costs the others one listing.
//
// Any of them can stop the next pass, though, since the driver cannot be told to leave out one subject's writes. So the
// rest of a rest goes on in two halves. However the others are edited, a subject that is one of n is then alone after
// about log2(n) stops, and no stop costs more than two listings. The backoff doubles as the passes do, which keeps a
// flood of edits from causing a flood of listings.
func (e *Engine[In]) regroup(stopped *pass, rest []*Subject[In]) {
	if stopped.resumes && len(rest) > 1 {
		// A pool's machines have similar names and are edited together, so they had best stay together.
		sortByName(rest)
		e.passes++
		for _, s := range rest[len(rest)/2:] {
			s.wave = wave{pass: e.passes}
		}
	}
	now := time.Now()
	for _, s := range rest {
		e.makeReady(s, now.Add(backoff(s.retries)))
		s.pass, s.retries = nil, s.retries+1
	}
}

// takeResult handles what a pass says about a subject's present input.
func (e *Engine[In]) takeResult(s *Subject[In], result driver.Result, stopped bool) {
	answer, before, now := result.UpdateMachineResponse, s.Verdict, time.Now()
	defer e.statuses.Add(s)
	if result.InProgress || answer.Differs {
		s.Verdict.noteDifference(now)
	}
	switch {
	case result.InProgress:
		s.Stage = Writing
		return
	case asksForLedger(answer) && !e.config.DryRun:
		e.sendBack(s, answer.Ledger)
		return
	}
	klog.V(4).InfoS("The driver has answered", "kind", e.config.Kind, "name", s.Name, "reason", answer.Reason, "message", answer.Message)
	if answer.Ledger != "" && !e.config.DryRun {
		if s.ledger.current, s.ledger.unsaved = answer.Ledger, s.ledger.unsaved || !answer.LedgerCanWait; s.ledger.unsaved {
			e.ledgers.Add(s)
		}
	}
	// A pass that was stopped for another subject's sake says nothing about this one, which stays in it until it ends.
	if !stopped || answer.Reason != driver.CloudError && answer.Reason != driver.Pending {
		e.conclude(s, answer, now)
	}
	e.job.Announce(s, before, answer)
}

// sendBack has a subject's ledger stored. It stays in its wave, and so shares its next pass with the others that this
// one sends back.
func (e *Engine[In]) sendBack(s *Subject[In], ledger string) {
	// Without the backoff, another writer who changes a tag after each of our reads would cause an endless loop of ledger
	// patches. It counts from the start of the pass, so that it ends for the whole wave at once.
	s.readyAt = s.pass.startedAt.Add(backoffAfterOne(s.retries))
	s.pass, s.retries, s.recheck = nil, s.retries+1, false
	s.need(ledger)
	e.ledgers.Add(s)
}

// conclude takes a subject out of its pass, with an answer.
func (e *Engine[In]) conclude(s *Subject[In], answer *driver.UpdateMachineResponse, now time.Time) {
	retry := s.Verdict.take(answer, now.Sub(s.Object.GetCreationTimestamp().Time), now) || s.recheck && answer.Reason != driver.Synced
	s.Stage, s.pass, s.wave, s.recheck, s.notBefore = Idle, nil, s.ownWave(), false, now.Add(answer.RetryAfter)
	if !retry {
		s.retries = 0
		return
	}
	e.makeReady(s, later(s.notBefore, now.Add(backoff(s.retries))))
	s.retries++
}
