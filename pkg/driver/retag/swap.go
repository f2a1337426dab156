package retag

import (
	"errors"
	"slices"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

var (
	errNoSlot   = driver.Refusal(driver.TagLimitExceeded, "no slot is free: the resource has as many tags as the cloud allows, counting those that others have set")
	errSlotLags = driver.Postponed(0, "the cloud to finish a removal that makes room for a new tag")
)

// swap is how far a full resource has got with exchanging old keys for new ones. It asks, makes room, swaps the new keys
// in, and puts the old ones back if that is refused. On an Atomic resource, one write does it all.
type swap struct {
	// lacksOnlyRoom holds the steps that the cloud would accept if there were room.
	lacksOnlyRoom []ledger.Step
	// roomMade says that old keys have been removed, and the new ones are not in.
	roomMade bool
	// refusedSwap is why the swap failed, here or on other resources. It goes into the ledger.
	refusedSwap *driver.Error
}

// exchange is new keys, and the removals that free a slot for each.
type exchange struct {
	in, out []ledger.Step
	// evicts says that it is for enforced tags, for which requested ones give way too.
	evicts bool
}

// splitByRoom separates the tags that fit on a resource from those for which it has no slot. New keys take the free
// slots in the order of sets.
func splitByRoom(sets []ledger.Step, free int) (fitting, withoutSlot []ledger.Step) {
	for _, step := range sets {
		if step.Old == nil {
			if free--; free < 0 {
				withoutSlot = append(withoutSlot, step)
				continue
			}
		}
		fitting = append(fitting, step)
	}
	return fitting, withoutSlot
}

// exchangeFor returns how tags without a slot can get one, or the zero exchange. Enforced tags go by themselves, so that a
// problem with the pool's cannot hold them up. The others go all at once or not at all: a dropped key could otherwise be
// removed for one new key while its own new name is refused.
func (r *resource) exchangeFor(withoutSlot, drops []ledger.Step, free int) exchange {
	// A resource can seem to be over its limit if the limit was lowered or the read is stale. No new key would follow then.
	if len(withoutSlot) == 0 || free < 0 {
		return exchange{}
	}
	if enforced := where(withoutSlot, func(step ledger.Step) bool { return step.Demanded }); len(enforced) > 0 {
		victims := r.subject.Evictable(r.target, r.Tags)
		n := min(len(enforced), len(victims))
		if r.oneKeyAtATime {
			n = min(n, 1)
		}
		return exchange{enforced[:n], victims[:n], true}
	}
	if removals := where(drops, freesSlot); len(removals) >= len(withoutSlot) {
		return exchange{in: withoutSlot, out: removals[:len(withoutSlot)]}
	}
	return exchange{}
}

func freesSlot(drop ledger.Step) bool {
	return drop.Remove && !drop.Precaution
}

// noteRoom records the tags that may be removed to make room, so that a crash does not lose them, and reports whether the
// ledger changed. It records all dropped ones, since it is not yet known which new keys the cloud will take.
func (r *resource) noteRoom() bool {
	d := r.diff()
	_, withoutSlot := splitByRoom(unheld(d.Set), d.Free)
	if r.Atomic || len(withoutSlot) == 0 {
		return false
	}
	removals := where(unheld(d.Drop), freesSlot)
	return r.subject.NoteDisplaced(r.target, slices.Concat(removals, r.exchangeFor(withoutSlot, removals, d.Free).out))
}

// nextOfSwap returns the next write for the tags that have no slot.
func (r *resource) nextOfSwap(withoutSlot []ledger.Step, e exchange, known *probes) write {
	unasked := where(e.in, func(step ledger.Step) bool {
		return !slices.ContainsFunc(r.lacksOnlyRoom, func(asked ledger.Step) bool { return asked.Key == step.Key })
	})
	ofPool := where(withoutSlot, func(step ledger.Step) bool { return !step.By.IsPolicy() })
	switch obstacle := r.obstacleTo(e, known); {
	case len(e.in) == 0 && e.evicts:
		r.end(withoutSlot[:1], skipped, errNoSlot)
	// The policy's own renames do not wait for the pool's new keys, so they get another look without those.
	case len(e.in) == 0 && len(ofPool) > 0:
		r.end(ofPool, skipped, errNoSlot)
	case len(e.in) == 0:
		r.end(withoutSlot, skipped, errNoSlot)
	case obstacle != nil:
		r.end(e.in, skipped, obstacle)
	case r.Atomic:
		return write{slices.Concat(e.in, e.out), swappingIn}
	case len(unasked) > 0:
		return write{r.together(unasked, known), asking}
	default:
		return write{e.out, makingRoom}
	}
	return r.next(known)
}

// obstacleTo returns why an exchange is not tried, or nil.
func (r *resource) obstacleTo(e exchange, known *probes) error {
	r.open(e.out, known)
	for _, removal := range e.out {
		// Evicting another tag instead would only be refused as well.
		if err := r.failure(removal); err != nil {
			return err
		}
		if hold := r.subject.HoldOfDisplacing(r.target, removal); hold != "" && !r.Atomic {
			return ledgerErrors[hold]
		}
	}
	// Anyone who can edit the ledger could add a refusal, so for an enforced tag it counts only if we remember it.
	if r.Atomic || e.evicts && !slices.ContainsFunc(e.in, func(step ledger.Step) bool { return known.refusals.get(swapScope(r, step)).err != nil }) {
		return nil
	}
	return r.swapRefusal()
}

// swapRefusal returns why the resource's old keys had to be put back since the request last changed, or nil.
func (r *resource) swapRefusal() error {
	refused, ok := r.subject.Ledger.RefusedSwaps[r.target.Name]
	if !ok {
		return nil
	}
	return driver.Refusal(driver.Reason(refused.Reason), refused.Message+" (the resource is full, so this is not tried again until the requested tags change)")
}

// nextPutBack restores the keys that made room in vain.
func (r *resource) nextPutBack(d ledger.Delta, failed []ledger.Step, known *probes) write {
	steps := r.putBack(d, failed)
	if len(steps) == 0 {
		return write{}
	}
	for _, step := range failed {
		// TagLimitExceeded does not mean that the new key is refused, only that the read which showed a free slot was stale.
		if err, ok := errors.AsType[*driver.Error](r.failure(step)); ok && err.Lasts() && err.Reason != driver.TagLimitExceeded {
			r.giveUpSwap(step, err, known.refusals)
		}
	}
	return write{r.together(steps, known), puttingBack}
}

// putBack returns the tags that were removed to make room and that the resource has free slots for again.
func (r *resource) putBack(d ledger.Delta, failed []ledger.Step) []ledger.Step {
	steps := where(r.subject.PutBack(r.target, r.Tags, failed), func(step ledger.Step) bool { return len(r.attemptsAt(step)) == 0 })
	// A tag that this pass took off gets its slot back before one that lost it earlier.
	var now, earlier []ledger.Step
	for _, step := range steps {
		// The ledger has a key only in the form in which the cloud compares it.
		if spelling, _, wasThere := r.target.Rules.Lookup(r.before, step.Key); wasThere {
			step.Key = spelling
			now = append(now, step)
		} else {
			earlier = append(earlier, step)
		}
	}
	return slices.Concat(now, earlier)[:min(len(steps), max(0, d.Free))]
}

// giveUpSwap keeps the resource from making room for a step again, now or after a restart.
func (r *resource) giveUpSwap(step ledger.Step, err *driver.Error, refusals *refusals) {
	_ = refusals.add(swapScope(r, step), r.subject, err)
	if r.refusedSwap == nil {
		r.refusedSwap = err
	}
}
