package retag

import (
	"slices"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// longestTrial is how long other writes wait to learn whether the cloud takes a key.
const longestTrial = 5 * time.Second

// trial lets one request go first with a key on a kind of resource, so that a whole fleet does not run into the same
// refusal at once. The others wait until the cloud has accepted it, or its resources are done. There is also a trial for
// each kind as such, which the resources go through that are expected to be denied.
type trial struct {
	state   trialState
	leaders map[*resource]bool
	// slow says that stopWaiting has seen these leaders.
	slow    bool
	waiting []*resource
	evidence
}

type trialState int

const (
	// untried: one request goes at a time, with as many resources as it can take.
	untried trialState = iota
	// doubted: one resource goes at a time, so that a refusal shows whose it is.
	doubted
	// open: all go.
	open
)

// trials are those of one pass in one place.
type trials struct {
	refusals *refusals
	all      map[scope]*trial
	// blocked holds those for which resources wait.
	blocked []*trial
}

func (ts *trials) of(about scope) *trial {
	if ts.all[about] == nil {
		ts.all[about] = &trial{leaders: map[*resource]bool{}}
		if about.about == aboutKind || ts.refusals.get(about).err != nil {
			ts.all[about].state = doubted
		}
	}
	return ts.all[about]
}

// gatesOf returns the trials that a write has to go through. A resource that has given up a key goes through none.
func (ts *trials) gatesOf(r *resource, next write) (gates []*trial) {
	if r.roomMade || next.role == puttingBack {
		return nil
	}
	for _, step := range next.steps {
		if gates = append(gates, ts.of(keyScope(r, step))); ts.expectedDenial(r, step) != nil {
			gates = append(gates, ts.of(kindScope(r, step)))
		}
	}
	return slices.DeleteFunc(gates, func(t *trial) bool { return t.state == open })
}

// goesAlone reports whether a write shares its request with no other resource. One that starts a swap does not, until the
// cloud has taken its keys, so that a refusal costs a single resource its old key for a moment.
func goesAlone(next write, gates []*trial) bool {
	return slices.ContainsFunc(gates, func(t *trial) bool { return t.state == doubted || next.role == asking })
}

// makeWait reports whether a resource has to wait before it starts a request, and if so notes what for.
func (ts *trials) makeWait(r *resource, next write, gates []*trial) bool {
	if vm := r.subject.resources[0]; len(gates) > 0 && r != vm && !vm.done && ts.of(kindScope(r, next.steps[0])).deniesKind() {
		r.stopLeading()
		vm.awaitedBy = append(vm.awaitedBy, r)
		return true
	}
	i := slices.IndexFunc(gates, func(t *trial) bool { return len(t.leaders) > 0 && !t.leaders[r] })
	if i < 0 {
		return false
	}
	// Two resources could otherwise wait for each other.
	r.stopLeading()
	if gates[i].waiting = append(gates[i].waiting, r); !slices.Contains(ts.blocked, gates[i]) {
		ts.blocked = append(ts.blocked, gates[i])
	}
	return true
}

// release returns some of the resources that need wait no longer.
func (ts *trials) release() (released []*resource) {
	ts.blocked = slices.DeleteFunc(ts.blocked, func(t *trial) bool { return len(t.waiting) == 0 })
	for _, t := range ts.blocked {
		switch {
		case t.state != open && len(t.leaders) > 0:
		case t.state == doubted:
			released, t.waiting = t.waiting[:1:1], t.waiting[1:]
			return released
		default:
			released, t.waiting = t.waiting, nil
			return released
		}
	}
	return nil
}

// stopWaiting is called twice per longestTrial. It gives up on the leaders that it finds a second time, since one throttled
// VM must not hold up the others.
func (ts *trials) stopWaiting() {
	for _, t := range ts.blocked {
		if t.slow = !t.slow; t.slow {
			continue
		}
		if clear(t.leaders); t.state == untried {
			t.state = open
		}
	}
}

// doubt is for steps that were in a request which the cloud refused.
func (ts *trials) doubt(r *resource, steps []ledger.Step) {
	for _, step := range steps {
		ts.of(keyScope(r, step)).state = doubted
	}
}

func (r *resource) lead(gates []*trial) {
	for _, t := range gates {
		if !t.leaders[r] {
			t.leaders[r], t.slow, r.leads = true, false, append(r.leads, t)
		}
	}
}

func (r *resource) stopLeading() {
	for _, t := range r.leads {
		delete(t.leaders, r)
	}
	r.leads = nil
}
