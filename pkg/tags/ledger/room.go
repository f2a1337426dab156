package ledger

import (
	"cmp"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Evictable returns the removals that can make room for an enforced tag on a full resource, in the order in which our
// tags give way: dropped ones, defaults, the pool's, the class's, and last those that the policy requires. A key with a
// found value never does. What the class gives to a single disk does, since Gardener puts all of a pool's labels there.
func (s *Subject) Evictable(t Target, have map[string]string) []Step {
	var dropped, wanted []Step
	for _, step := range s.Diff(t, have).Drop {
		if step.Remove && step.Differs() {
			dropped = append(dropped, step)
		}
	}
	present := t.Rules.Index(have)
	for key, value := range t.want {
		k, by := s.spot(t, key, present), s.Plan.AuthorOn(t.Kind, key, value)
		// A paused pool's tags may not be declared yet. One that is in place is the pool's all the same.
		if _, found := k.found(); by != tags.ByEnforced && !found && (k.ours() || by != tags.ByDefault && k.hasValue(value)) {
			wanted = append(wanted, Step{Key: k.spelling, Value: *k.have, Remove: true, Old: k.have, Cause: Edit, By: by})
		}
	}
	slices.SortFunc(wanted, func(a, b Step) int {
		return cmp.Or(s.rank(b)-s.rank(a), givesWay(a.By)-givesWay(b.By), strings.Compare(b.Key, a.Key))
	})
	steps := append(dropped, wanted...)
	for i := range steps {
		steps[i].Demanded, steps[i].Hold = true, ""
	}
	return steps
}

func givesWay(by tags.Author) int {
	return slices.Index([]tags.Author{tags.ByDefault, tags.ByPool, tags.ByClass}, by)
}

// NoteDisplaced enters the tags that these removals may take off to make room, and reports whether that changed the
// ledger. It must then be stored first.
func (s *Subject) NoteDisplaced(t Target, removals []Step) (changed bool) {
	for _, step := range removals {
		if s.HoldOfDisplacing(t, step) == "" || !s.makeRoom(step.onBehalfOf(), step.Key, step.Value, step.Value, t.Name) {
			continue
		}
		e := s.Ledger.entry(t.key(step.Key))
		if _, listed := e.listed(step.Value, t.Kind); !listed {
			e.addDropped([]Value{{Text: step.Value, Kind: t.Kind, By: step.By}})
		}
		e.Displaced, changed = withEntry(e.Displaced, t.Name, step.Value), true
		s.Ledger.put(t.key(step.Key), e)
	}
	return changed
}

// HoldOfDisplacing returns why a removal may not make room yet: the tag could not be put back. Without a readable ledger only
// requested tags are evicted, and a later pass adds those again.
func (s *Subject) HoldOfDisplacing(t Target, removal Step) Hold {
	switch {
	case s.Unreadable != nil || hasNote(s.Ledger.entry(t.key(removal.Key)).Displaced, t.Name, removal.Value):
		return ""
	case s.isFull(removal.onBehalfOf()):
		return HoldLedgerFull
	}
	return HoldUnrecorded
}

// onBehalfOf says whose share of the ledger a removal's note takes. A pool's swaps must not use up the room that is kept
// for enforced values.
func (removal Step) onBehalfOf() tags.Author {
	if removal.Demanded {
		return tags.ByEnforced
	}
	return tags.ByPool
}

// PutBack returns the steps that restore the tags which made room in vain. failed are the steps of Delta.Set that the
// pass could not write. A pool's pause does not hold these steps, since it would leave the resource with neither key.
func (s *Subject) PutBack(t Target, have map[string]string, failed []Step) (steps []Step) {
	if s.globalHold() != "" {
		return nil
	}
	section := s.Ledger.section(t.Kind == tags.Network)
	for key, e := range section {
		value, displaced := e.Displaced[t.Name]
		if _, _, present := t.Rules.Lookup(have, key); displaced && !present && s.owesReturn(t, key, slices.Concat(failed, s.pausedNewKeys(t, have))) {
			v, _ := e.listed(value, t.Kind)
			steps = append(steps, Step{Key: key, Value: value, Cause: Edit, By: v.By})
		}
	}
	slices.SortFunc(steps, func(a, b Step) int { return strings.Compare(a.Key, b.Key) })
	return steps
}

func (s *Subject) pausedNewKeys(t Target, have map[string]string) []Step {
	return slices.DeleteFunc(s.Diff(t, have).Set, func(set Step) bool { return set.Old != nil || set.Hold != HoldPoolPaused })
}

// owesReturn reports whether a displaced tag belongs on a resource while that lacks these tags: if it were still there,
// it would not be taken off. Anyone who can edit the ledger can add a displaced tag, so it must also be one that may be
// asked for.
func (s *Subject) owesReturn(t Target, key string, lacking []Step) bool {
	value := s.Ledger.entry(t.key(key)).Displaced[t.Name]
	k := s.spot(t, key, t.Rules.Index(map[string]string{key: value}))
	if !k.ours() || k.ignored() || !t.Rules.Takes(key, value) || s.Plan.Enforced(t.Kind, key) != nil {
		return false
	}
	if _, _, wanted := t.Rules.Lookup(t.want, key); wanted {
		return slices.ContainsFunc(lacking, func(set Step) bool { return set.Demanded })
	}
	old, _ := k.listed()
	drop := k.takeOff(value, old.By, false)
	return drop.Hold == HoldPoolMistake || drop.Hold == HoldPolicyMistake || slices.ContainsFunc(lacking, func(set Step) bool {
		return drop.WaitsFor(set) && (set.Hold != HoldPoolPaused || drop.Hold == HoldPoolPaused)
	})
}

// settleDisplaced forgets the displaced tags of a resource that need not be put back any more. If it reports a change,
// the ledger is to be stored: after a restart, an outdated note could bring back a tag that has rightly gone.
func (s *Subject) settleDisplaced(t Target, after Delta) (changed bool) {
	lacking := slices.DeleteFunc(slices.Clone(after.Set), func(set Step) bool { return set.Old != nil || !set.Differs() })
	for key, e := range s.Ledger.section(t.Kind == tags.Network) {
		if _, displaced := e.Displaced[t.Name]; displaced && !s.owesReturn(t, key, lacking) {
			delete(e.Displaced, t.Name)
			changed = true
		}
	}
	return changed
}

// NoteRefusedSwap records why a full resource could not exchange an old key for a new one.
func (l *Ledger) NoteRefusedSwap(resource string, refusal RefusedSwap) {
	l.RefusedSwaps = withEntry(l.RefusedSwaps, resource, refusal)
}
