package ledger

import (
	"maps"
	"slices"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Reading is the tags that a read showed on one resource.
type Reading struct {
	Target
	Tags map[string]string
}

// Note enters what a read has shown and a write would destroy: the values that the policy finds, and the foreign values
// that are about to be overwritten. complete says that the read showed all of the subject's resources. If Note reports a
// change, the ledger must be stored before any tag is written.
func (s *Subject) Note(readings []Reading, complete bool) (changed bool) {
	if !s.mayChangeLedger() {
		return false
	}
	for _, key := range slices.Sorted(maps.Keys(s.Ledger.Tags)) {
		e := s.Ledger.Tags[key]
		if len(e.Found) == 0 && !slices.ContainsFunc(e.Values, func(v Value) bool { return v.By.IsPolicy() }) {
			continue
		}
		var spots []spot
		for _, r := range readings {
			if r.Kind != tags.Network {
				spots = append(spots, s.spot(r.Target, key, r.Rules.Index(r.Tags)))
			}
		}
		changed = s.noteFound(spots, e, complete) || changed
		// Were the policy to go missing, a stale read could otherwise get the old value put back over the enforced one.
		for _, k := range spots {
			if _, displaced := e.Displaced[k.target.Name]; displaced && s.Plan.Enforced(k.target.Kind, key) != nil {
				delete(e.Displaced, k.target.Name)
				changed = true
			}
		}
	}
	for _, r := range readings {
		for _, step := range s.Diff(r.Target, r.Tags).Set {
			if step.Hold != HoldUnrecorded || !step.Foreign {
				continue
			}
			// A resource has room for one note. If the last one has yet to be reported, the step waits until Settle has done that.
			k := s.spot(r.Target, step.Key, r.Rules.Index(r.Tags))
			if !k.overwroteNoted() && !hasNote(k.entry.Replaced, r.Name, *step.Old) && s.makeRoom(step.By, r.Name, *step.Old) {
				k.entry.Replaced, changed = withEntry(k.entry.Replaced, r.Name, *step.Old), true
			}
		}
	}
	return changed
}

func hasNote(notes map[string]string, resource, value string) bool {
	noted, ok := notes[resource]
	return ok && noted == value
}

// overwroteNoted reports whether the resource holds something that we write in place of the value noted in Replaced: one of the
// ledger's values, or a found one that has come back since.
func (k spot) overwroteNoted() bool {
	old, noted := k.entry.Replaced[k.target.Name]
	_, listed := k.listed()
	found, _ := k.found()
	return noted && (listed || found.Touched && k.hasValue(found.Value)) && !k.hasValue(old)
}

// Replacement is a foreign value that an earlier pass overwrote but could not report, because it never got the cloud's
// reply.
type Replacement struct {
	Resource string
	Step
}

// settleReplaced deletes a value from Replaced once it has been overwritten. It returns the overwrite if no pass has
// reported it. before and after are the key's spots at the start and the end of the pass.
func settleReplaced(before, after spot, acknowledged []Step, reached bool) []Replacement {
	name := before.target.Name
	old, noted := before.entry.Replaced[name]
	if !noted {
		return nil
	}
	for _, k := range []spot{before, after} {
		if !k.overwroteNoted() {
			continue
		}
		delete(k.entry.Replaced, name)
		// A write that found our value in place already, after a stale read, has reported nothing.
		if slices.ContainsFunc(acknowledged, func(step Step) bool { return k.target.key(step.Key) == k.key && step.Foreign && *step.Old == old }) {
			return nil
		}
		step := Step{Key: k.spelling, Value: *k.have, Old: &old, Cause: Overwrite, Foreign: true}
		if reached {
			step.Cause = Drift
		}
		return []Replacement{{name, step}}
	}
	return nil
}
