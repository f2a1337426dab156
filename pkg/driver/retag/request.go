package retag

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

const (
	// maxRereads is how often one pass retries a resource whose tags changed between the read and the write.
	maxRereads = 3
	// maxHalvings is how often a pass makes its requests smaller because one has failed for no known cause. After that the
	// size is not to blame, and more requests would only burden a cloud that is in trouble.
	maxHalvings = 4
)

// request is equal writes to one or more resources.
type request struct {
	resources []*resource
	writes    []write
	// most is how many resources it can take.
	most   int
	change driver.Change
	// subjects counts the subjects that the resources belong to.
	subjects int
	// insists says that it is sent even if the pass is cancelled, because a resource has given up an old key for it.
	insists bool

	// after and err are the reply.
	after *driver.TagSet
	err   error
}

func (q *request) add(r *resource, next write, most int) {
	if len(q.resources) == 0 {
		q.change = driver.Change{Set: map[string]string{}, Remove: map[string]string{}}
		for _, step := range next.steps {
			if step.Remove {
				q.change.Remove[step.Key] = step.Value
			} else {
				q.change.Set[step.Key] = step.Value
			}
		}
	}
	if !slices.ContainsFunc(r.subject.resources, func(other *resource) bool { return other.lastRequest == q }) {
		q.subjects++
	}
	r.lastRequest = q
	q.resources, q.writes, q.change.Resources = append(q.resources, r), append(q.writes, next), append(q.change.Resources, r.Resource)
	q.most, q.insists = min(q.most, most), q.insists || r.roomMade
}

// send runs in a goroutine of its own, and touches nothing but the request.
func (q *request) send(ctx context.Context, p *place) {
	if q.insists {
		ctx = context.WithoutCancel(ctx)
	}
	if ctx.Err() != nil {
		q.err = errNextPass
		return
	}
	// A cloud's permission check may not cover tag policies, so the real write is sent too. It cannot succeed on a full
	// resource, but its error shows whether lack of room is the only problem.
	if q.writes[0].role == asking {
		if err := p.account.Check(ctx, q.change); err != nil {
			q.err = err
			return
		}
	}
	p.countBatch("write", q.subjects)
	q.after, q.err = p.account.Write(ctx, q.change)
}

// takeReply gives each resource of a request its outcome. If the request failed and it is not known for which of several
// resources, they get none, and are sent again in smaller requests.
func (w *writer) takeReply(q *request) {
	failure := &driver.Error{}
	if q.err != nil {
		failure = driver.AsError(q.err)
	}
	named := func(r *resource) bool { return slices.Contains(failure.Culprits, r.Name) }
	culpritsKnown, half := slices.ContainsFunc(q.resources, named), len(q.resources)/2
	aboutSome := failure.TagRefusal || failure.Reason == driver.VMNotFound || failure.Reason == driver.TagLimitExceeded && q.writes[0].role != asking
	resend := q.err != nil && failure.Reason == "" && w.halve(half)
	for i, r := range q.resources {
		switch next := q.writes[i]; {
		case resend:
			r.end(next.steps, resent, q.err)
			r.stopLeading()
		case half > 0 && aboutSome && !culpritsKnown:
			r.batchSize = half
			w.probes.doubt(r, next.steps)
			r.stopLeading()
		case !culpritsKnown || named(r):
			r.takeReply(next, q.after, q.err, &w.probes)
		}
	}
}

// halve is for a request that failed for no known cause, which may be its size. It reports whether to send it again.
func (w *writer) halve(half int) bool {
	if w.halvings++; half == 0 || w.halvings > maxHalvings {
		w.batchSize, w.halvings = w.account.BatchSize(), maxHalvings
		return false
	}
	w.batchSize = min(w.batchSize, half)
	return true
}

func (r *resource) takeReply(w write, after *driver.TagSet, err error, known *probes) {
	switch {
	case err == nil:
		r.acknowledge(w, after, known)
	case w.role == asking && driver.AsError(err).Reason == driver.TagLimitExceeded:
		r.lacksOnlyRoom = append(r.lacksOnlyRoom, w.steps...)
	case errors.Is(err, driver.ErrStale) && after != nil && r.rereads < maxRereads:
		r.TagSet, r.rereads = *after, r.rereads+1
	case driver.AsError(err).Lasts():
		r.refuse(w, driver.AsError(err), known)
	case driver.AsError(err).Reason == driver.Pending:
		r.end(w.steps, skipped, err)
		r.halted = err
	default:
		r.end(w.steps, unanswered, err)
		r.halted = err
	}
}

func (r *resource) acknowledge(w write, after *driver.TagSet, known *probes) {
	set, remove := map[string]string{}, map[string]string{}
	for _, step := range w.steps {
		if step.Remove {
			remove[step.Key] = step.Value
		} else {
			set[step.Key] = step.Value
		}
	}
	if r.TagSet = (driver.TagSet{Tags: r.target.Rules.Apply(r.Tags, set, remove)}); after != nil {
		r.TagSet = *after
	}
	for _, step := range w.steps {
		if refusal := r.rewriteOf(step); refusal != nil {
			r.end([]ledger.Step{step}, rewritten, refusal)
			known.doubt(r, []ledger.Step{step})
			known.endTurn(r, []ledger.Step{step}, refusal)
		} else {
			r.end([]ledger.Step{step}, acknowledged, nil)
			known.accept(r, step)
		}
	}
	r.roomMade = w.role == makingRoom || r.roomMade && w.role != swappingIn
}

// rewriteOf returns a refusal if a reply shows that a policy in the cloud account changed or dropped the tag that was
// just set. A missing tag is first written once more, since another writer may have removed it by chance.
func (r *resource) rewriteOf(step ledger.Step) *driver.Error {
	_, stored, ok := r.target.Rules.Lookup(r.Tags, step.Key)
	switch {
	case step.Remove || ok && stored == step.Value || !ok && len(r.attemptsAt(step))+1 < maxSends:
		return nil
	case !ok:
		return driver.Refusal(driver.PolicyDenied, "the cloud acknowledges the tag and does not store it")
	}
	return driver.Refusal(driver.PolicyDenied, "the cloud stored "+tags.Quote(stored)+" in place of "+tags.Quote(step.Value))
}

func (r *resource) refuse(w write, refusal *driver.Error, known *probes) {
	if refusal.Reason == driver.VMNotFound {
		for _, other := range r.subject.resources {
			other.halted = refusal
		}
		return
	}
	// The resource's name is taken out, because this message may be reused for other resources. The condition names the
	// resource anyway.
	refusal = new(*refusal)
	refusal.Message = strings.ReplaceAll(refusal.Message, r.Name, "…")
	steps, lacksRoom := w.steps, refusal.Reason == driver.TagLimitExceeded
	if w.role == swappingIn {
		// The removals in an atomic swap did not cause the refusal.
		steps = where(steps, func(step ledger.Step) bool { return !step.Remove })
	}
	if known.endTurn(r, steps, refusal); refusal.TagRefusal {
		known.doubt(r, steps)
	}
	unclear := len(steps) > 1 && (refusal.TagRefusal || lacksRoom) && !known.deniesMany(r, steps[0], refusal)
	afterRoom := r.roomMade && w.role == swappingIn
	splits := unclear && r.maySplit(w)
	if afterRoom && !lacksRoom && !splits {
		r.giveUpSwap(steps[0], refusal, known.refusals)
	}
	switch {
	case afterRoom && lacksRoom:
		r.halted = errSlotLags
	case splits:
		r.oneKeyAtATime = true
	case unclear || lacksRoom:
		r.end(steps, skipped, refusal)
	case afterRoom:
		r.end(steps, refusedAfterRoom, refusal)
	default:
		r.end(steps, refused, refusal)
	}
}
