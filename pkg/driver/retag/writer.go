package retag

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

const (
	// groupsInFlight is how many groups of subjects are written at once. It is high enough to use the whole rate limit
	// while earlier operations are still running.
	groupsInFlight = 32
	// subjectsInFlight limits the subjects in those groups, because each holds its plan and ledger in memory.
	subjectsInFlight = 2000
)

// writer takes a place's differing resources through their requests. Only the requests themselves run in other goroutines.
//
// A resource is ready, or waits for a probe, or is in a request, or is done. Each reply makes its resources ready again.
type writer struct {
	*place
	// groups have yet to be started. load is the weight of those that have.
	groups []*group
	load   int
	ready  []*resource
	probes probes

	// filling holds the requests that further resources can join, by their signatures. They are sent in the order of unsent.
	filling map[string]*request
	unsent  []*request
	running int
	replies chan *request
	// batchSize is how many resources one request takes. halvings counts how often it has been halved.
	batchSize, halvings int
}

// turn is a resource's part of the writer's state.
type turn struct {
	group *group
	done  bool
	// lastRequest is the latest that the resource was put into.
	lastRequest *request
	// batchSize, if not zero, is smaller than the writer's, because a request with this resource in it was refused.
	batchSize int
	// leads holds the probes in which others wait for this resource.
	leads []*probe
	// awaitedBy holds, for a VM, the disks and NICs that wait until it is done.
	awaitedBy []*resource
}

// group is subjects that need the same changes, up to as many as one request can take.
type group struct {
	subjects []*subject
	// left counts those that are not done.
	left int
}

func (g *group) weight() int {
	return min(max(len(g.subjects), subjectsInFlight/groupsInFlight), subjectsInFlight)
}

// newWriter puts the subjects of smaller pools first. Before that counts who was refused longest ago, since the
// others would otherwise be tried as well (see isDue).
func newWriter(p *place, subjects []*subject) *writer {
	w := &writer{
		place: p, probes: probes{refusals: p.refusals, all: map[scope]*probe{}},
		filling: map[string]*request{}, replies: make(chan *request), batchSize: p.account.BatchSize(),
	}
	p.refusals.forgetOld()
	sizes, lastRefused := map[*Pool]int{}, map[*subject]int{}
	for _, s := range subjects {
		sizes[s.pool]++
		lastRefused[s] = p.refusals.get(subjectScope(s)).serial
	}
	slices.SortStableFunc(subjects, func(a, b *subject) int { return cmp.Or(lastRefused[a]-lastRefused[b], sizes[a.pool]-sizes[b.pool]) })
	open := map[uint64]*group{}
	for _, s := range subjects {
		if g := open[s.changes]; g == nil || len(g.subjects) == w.batchSize {
			open[s.changes] = &group{}
			w.groups = append(w.groups, open[s.changes])
		}
		open[s.changes].subjects = append(open[s.changes].subjects, s)
	}
	return w
}

// run returns once all subjects have been reported. In a cancelled pass they go on too, and their requests are not sent.
func (w *writer) run(ctx context.Context) {
	// After a panic, the subjects must stay reserved for as long as a write to them is under way.
	defer func() {
		for ; w.running > 0; w.running-- {
			<-w.replies
		}
	}()
	patience := time.NewTicker(longestProbe / 2)
	defer patience.Stop()
	for w.dispatch(ctx); w.running > 0; w.dispatch(ctx) {
		select {
		case req := <-w.replies:
			// A request that has panicked still has the error with which it was made.
			if w.running--; errors.Is(req.err, driver.ErrPanic) {
				return
			}
			w.takeReply(req)
			w.ready = append(w.ready, req.resources...)
		case <-patience.C:
			w.probes.stopWaiting()
		}
	}
}

// dispatch advances each resource that can be, and sends the requests that come of it.
func (w *writer) dispatch(ctx context.Context) {
	for r := w.nextResource(); r != nil; r = w.nextResource() {
		w.advance(r)
	}
	for _, req := range w.unsent {
		w.running++
		go func() {
			defer func() { w.replies <- req }()
			defer w.survivePanic()
			req.send(ctx, w.place)
		}()
	}
	w.unsent = nil
	clear(w.filling)
}

func (w *writer) nextResource() (r *resource) {
	for len(w.ready) == 0 {
		if w.ready = w.probes.release(); len(w.ready) > 0 {
			break
		}
		if len(w.groups) == 0 || w.load+w.groups[0].weight() > subjectsInFlight {
			return nil
		}
		w.start(w.groups[0])
		w.groups = w.groups[1:]
	}
	r, w.ready[0], w.ready = w.ready[0], nil, w.ready[1:]
	return r
}

// start works out again what the read has shown of a group's subjects.
func (w *writer) start(g *group) {
	w.load, g.left = w.load+g.weight(), len(g.subjects)
	for _, s := range g.subjects {
		// The first time gave no error.
		_ = s.loadResources()
		for _, r := range s.resources {
			r.group = g
		}
		w.ready = append(w.ready, s.resources...)
	}
}

// advance puts a resource's next write into a request, or lets it wait, or ends its turn.
func (w *writer) advance(r *resource) {
	next := r.next(&w.probes)
	if len(next.steps) == 0 {
		w.finish(r)
		return
	}
	signature, gates := next.signature(), w.probes.gatesOf(r, next)
	most := min(w.batchSize, cmp.Or(r.batchSize, w.batchSize))
	if goesAlone(next, gates) {
		most = 1
	}
	req := w.filling[signature]
	if req == nil || len(req.resources) >= min(req.most, most) {
		if w.probes.makeWait(r, next, gates) {
			return
		}
		req = &request{most: most, err: driver.ErrPanic}
		if w.unsent = append(w.unsent, req); most > 1 {
			w.filling[signature] = req
		}
	}
	r.lead(gates)
	req.add(r, next, most)
}

// finish ends a resource's turn, and reports its subject after the last one.
func (w *writer) finish(r *resource) {
	w.probes.learnFrom(r)
	r.stopLeading()
	r.done, w.ready = true, append(w.ready, r.awaitedBy...)
	if slices.ContainsFunc(r.subject.resources, func(other *resource) bool { return !other.done }) {
		return
	}
	r.subject.finish()
	if r.group.left--; r.group.left == 0 {
		w.load -= r.group.weight()
	}
}
