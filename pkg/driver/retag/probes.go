package retag

import (
	"math"
	"slices"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// longestProbe is how long other writes wait to learn whether the cloud takes a key.
const longestProbe = 5 * time.Second

// probe lets one request go first with a key on a kind of resource, so that a whole fleet does not run into the same
// refusal at once. The others wait until the cloud has accepted it, or its resources are done. There is also a probe for
// each kind as such, which the resources go through that are expected to be denied.
type probe struct {
	state   probeState
	leaders map[*resource]bool
	// slow says that stopWaiting has seen these leaders.
	slow    bool
	waiting []*resource
	evidence
}

type probeState int

const (
	// unprobed: one request goes at a time, with as many resources as it can take.
	unprobed probeState = iota
	// doubted: one resource goes at a time, so that a refusal shows whose it is.
	doubted
	// open: all go.
	open
)

// probes are those of one pass in one place.
type probes struct {
	refusals *refusals
	all      map[scope]*probe
	// blocked holds those for which resources wait.
	blocked []*probe
}

func (ps *probes) of(about scope) *probe {
	if ps.all[about] == nil {
		ps.all[about] = &probe{leaders: map[*resource]bool{}, evidence: evidence{oldestTurn: math.MaxInt}}
		if about.about == aboutKind || ps.refusals.get(about).err != nil {
			ps.all[about].state = doubted
		}
	}
	return ps.all[about]
}

// gatesOf returns the probes that a write has to go through. A resource that has given up a key goes through none.
func (ps *probes) gatesOf(r *resource, next write) (gates []*probe) {
	if r.roomMade || next.role == puttingBack {
		return nil
	}
	for _, step := range next.steps {
		if gates = append(gates, ps.of(keyScope(r, step))); ps.expectedDenial(r, step) != nil {
			gates = append(gates, ps.of(kindScope(r, step)))
		}
	}
	return slices.DeleteFunc(gates, func(p *probe) bool { return p.state == open })
}

// goesAlone reports whether a write shares its request with no other resource. One that starts a swap does not, until the
// cloud has taken its keys, so that a refusal costs a single resource its old key for a moment.
func goesAlone(next write, gates []*probe) bool {
	return slices.ContainsFunc(gates, func(p *probe) bool { return p.state == doubted || next.role == asking })
}

// makeWait reports whether a resource has to wait before it starts a request, and if so notes what for.
func (ps *probes) makeWait(r *resource, next write, gates []*probe) bool {
	if vm := r.subject.resources[0]; len(gates) > 0 && r != vm && !vm.done && ps.of(kindScope(r, next.steps[0])).deniesKind() {
		r.stopLeading()
		vm.awaitedBy = append(vm.awaitedBy, r)
		return true
	}
	i := slices.IndexFunc(gates, func(p *probe) bool { return len(p.leaders) > 0 && !p.leaders[r] })
	if i < 0 {
		return false
	}
	// Two resources could otherwise wait for each other.
	r.stopLeading()
	if gates[i].waiting = append(gates[i].waiting, r); !slices.Contains(ps.blocked, gates[i]) {
		ps.blocked = append(ps.blocked, gates[i])
	}
	return true
}

// release returns some of the resources that need wait no longer.
func (ps *probes) release() (released []*resource) {
	ps.blocked = slices.DeleteFunc(ps.blocked, func(p *probe) bool { return len(p.waiting) == 0 })
	for _, p := range ps.blocked {
		switch {
		case p.state != open && len(p.leaders) > 0:
		case p.state == doubted:
			released, p.waiting = p.waiting[:1:1], p.waiting[1:]
			return released
		default:
			released, p.waiting = p.waiting, nil
			return released
		}
	}
	return nil
}

// stopWaiting is called twice per longestProbe. It gives up on the leaders that it finds a second time, since one throttled
// VM must not hold up the others.
func (ps *probes) stopWaiting() {
	for _, p := range ps.blocked {
		if p.slow = !p.slow; p.slow {
			continue
		}
		if clear(p.leaders); p.state == unprobed {
			p.state = open
		}
	}
}

// doubt is for steps that were in a request which the cloud refused.
func (ps *probes) doubt(r *resource, steps []ledger.Step) {
	for _, step := range steps {
		ps.of(keyScope(r, step)).state = doubted
	}
}

func (r *resource) lead(gates []*probe) {
	for _, p := range gates {
		if !p.leaders[r] {
			p.leaders[r], p.slow, r.leads = true, false, append(r.leads, p)
		}
	}
}

func (r *resource) stopLeading() {
	for _, p := range r.leads {
		delete(p.leaders, r)
	}
	r.leads = nil
}
