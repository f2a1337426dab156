package retag

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// maxSends is how often one pass sends a step that the cloud acknowledges while its reply shows the step as not done.
const maxSends = 2

var errUndone = errors.New("the cloud acknowledged the write, and its reply shows it undone")

// write is the next request for one resource.
type write struct {
	steps []ledger.Step
	role  role
}

type role int

const (
	ordinary role = iota
	// asking finds out whether a full resource would take the steps if it had room.
	asking
	// makingRoom removes our tags from a full resource, and swappingIn adds the keys that take their slots.
	makingRoom
	swappingIn
	// puttingBack restores what made room in vain.
	puttingBack
)

// maySplit reports whether the steps may be sent one by one. Old keys go and new ones come all together or not at all,
// since it is not known which replaces which. An enforced key replaces none in particular.
func (r *resource) maySplit(w write) bool {
	// A swap that an earlier pass left halfway goes on with an ordinary write.
	swapsIn := w.role == swappingIn || w.role == ordinary && !w.steps[0].Remove && len(r.putBack(r.diff(), w.steps)) > 0
	return w.role != makingRoom && (!swapsIn || w.steps[0].Demanded)
}

// signature is equal for writes that can share a request.
func (w write) signature() string {
	var text strings.Builder
	fmt.Fprint(&text, w.role)
	for _, step := range w.steps {
		fmt.Fprintf(&text, "%q%q%t", step.Key, step.Value, step.Remove)
	}
	return text.String()
}

// next returns what to send to a resource now, or no steps if it is done. New keys go before removals, so that a
// rename never leaves neither key.
func (r *resource) next(known *probes) write {
	if r.halted != nil {
		return write{}
	}
	d := r.diff()
	sets, failed := r.open(d.Set, known), r.failed(d.Set)
	drops := r.open(where(d.Drop, func(drop ledger.Step) bool { return !slices.ContainsFunc(failed, drop.WaitsFor) }), known)
	fitting, withoutSlot := splitByRoom(sets, d.Free)
	exchange, all := r.exchangeFor(withoutSlot, drops, d.Free), slices.Concat(sets, drops)
	switch {
	case r.roomMade && len(fitting) > 0 && r.oneKeyAtATime && fitting[0].Demanded:
		return write{fitting[:1], swappingIn}
	case r.roomMade && len(fitting) > 0:
		return write{fitting, swappingIn}
	// Tags that made room in an earlier pass get their slots back before some of the new keys could take them.
	case len(failed) > 0 && len(fitting) > 0 && !fitting[0].Demanded && len(r.putBack(d, failed)) > 0:
		return r.nextPutBack(d, failed, known)
	case r.Atomic && len(sets) > 0 && len(exchange.in) == len(withoutSlot) && !exchange.evicts && len(r.together(all, known)) == len(all):
		return write{all, ordinary}
	// These go first, since a key that then holds our value can make room too.
	case len(fitting) > 0:
		return write{r.together(fitting, known), ordinary}
	case len(withoutSlot) > 0:
		return r.nextOfSwap(withoutSlot, exchange, known)
	case len(drops) > 0:
		return write{r.together(drops, known), ordinary}
	}
	return r.nextPutBack(d, failed, known)
}

// open returns the steps that are still to be sent. It gives up those that would be sent in vain.
func (r *resource) open(steps []ledger.Step, known *probes) (open []ledger.Step) {
	for _, step := range unheld(steps) {
		tries := len(r.attemptsAt(step))
		switch {
		case r.failure(step) != nil, tries > 0 && step.Precaution:
		// One request can name a key only once.
		case len(open) > 0 && open[len(open)-1].Key == step.Key:
		case tries >= maxSends:
			r.end([]ledger.Step{step}, skipped, errUndone)
		// Once room is made, the new keys are tried whatever other resources have been told meanwhile.
		case r.roomMade || !known.presume(r, step):
			open = append(open, step)
		}
	}
	return open
}

// failed returns the sets that this pass should have written and cannot.
func (r *resource) failed(sets []ledger.Step) []ledger.Step {
	return where(sets, func(step ledger.Step) bool {
		return !step.Precaution && (r.failure(step) != nil || ledgerErrors[step.Hold] != nil)
	})
}

// together returns the steps to send in one request. A step that the cloud may refuse is sent alone, so that it cannot make
// the others fail.
func (r *resource) together(steps []ledger.Step, known *probes) []ledger.Step {
	if i := slices.IndexFunc(steps, func(step ledger.Step) bool { return r.oneKeyAtATime || known.suspects(r, step) }); i >= 0 {
		return steps[i : i+1]
	}
	return where(steps, func(step ledger.Step) bool { return r.Atomic || step.Remove == steps[0].Remove })
}
