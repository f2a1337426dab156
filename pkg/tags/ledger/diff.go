package ledger

import (
	"cmp"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Cause says why a resource's tag differs from the plan.
type Cause string

const (
	// Edit means that the request changed, and the resource holds nothing or an earlier value of ours.
	Edit Cause = "edit"
	// Drift means that the resource was as requested, and someone else changed it.
	Drift Cause = "drift"
	// Overwrite means that the request changed, and the resource holds someone else's value.
	Overwrite Cause = "overwrite"
)

// Step is one tag to set or remove. If the resource already has the key in another case, Key has the resource's
// spelling.
type Step struct {
	Key, Value string
	Remove     bool
	// Old is what the resource holds, or nil. Foreign says that this is someone else's value.
	Old     *string
	Foreign bool
	Cause   Cause
	// By is the author of the value that is set, or else of the one that is taken off.
	By tags.Author
	// Demanded says that the operator demands this step: it sets an enforced tag, or takes off a tag that the operator
	// has dropped or does not allow.
	Demanded bool
	// Precaution says that the resource seems not to need this step. It is written because the read may be stale.
	Precaution bool
	// Contended says that another writer keeps reverting the key.
	Contended bool
	Hold      Hold

	// drops says that the step is one of Delta.Drop, and restores that its Value is a found one.
	drops, restores bool
}

// Delta is how one resource differs from the plan.
type Delta struct {
	// Set is for the keys that are requested, in the order in which new keys take the free slots.
	Set []Step
	// Drop is for the keys that are not, in key order. Each step removes our value, or restores a found one in its place.
	Drop []Step
	// Free is the number of unused slots.
	Free int
}

// Diff compares the tags that a resource has with the plan. It takes off only values that are in the ledger, and never
// those of a reserved or ignored key.
func (s *Subject) Diff(t Target, have map[string]string) Delta {
	d := Delta{Free: t.Rules.MaxTags - t.Rules.Slots(have)}
	present, wanted := t.Rules.Index(have), t.Rules.Index(t.want)
	for key, value := range t.want {
		if step, ok := s.spot(t, key, present).set(value); ok {
			d.Set = append(d.Set, step)
		}
	}
	for key := range s.Ledger.section(t.Kind == tags.Network) {
		if _, _, ok := wanted.Find(key); !ok {
			d.Drop = append(d.Drop, s.spot(t, key, present).drop()...)
		}
	}
	slices.SortFunc(d.Set, func(a, b Step) int { return cmp.Or(s.rank(a)-s.rank(b), strings.Compare(a.Key, b.Key)) })
	slices.SortStableFunc(d.Drop, func(a, b Step) int { return strings.Compare(a.Key, b.Key) })
	return d
}

// rank orders tags by their claim to a free slot: enforced ones, required ones, the pool's and the class's, defaults.
func (s *Subject) rank(step Step) int {
	switch {
	case step.By == tags.ByEnforced:
		return 0
	case s.Plan.Requires(step.Key):
		return 1
	case step.By != tags.ByDefault:
		return 2
	}
	return 3
}

// set returns the step that gives the resource a requested value, if it needs one.
func (k spot) set(value string) (Step, bool) {
	if k.hasValue(value) && len(k.entry.Found) == 0 && !k.mayBeStale() {
		return Step{}, false
	}
	step := Step{Key: k.spelling, Value: value, Old: k.have, Cause: Edit, By: k.Plan.AuthorOn(k.target.Kind, k.key.Name, value)}
	step.Demanded = step.By == tags.ByEnforced
	// A default leaves what was found, so that must come back if an enforced value has replaced it.
	if found, _ := k.found(); step.By == tags.ByDefault && found.Touched && (k.ours() || k.hasValue(found.Value) && k.mayBeStale()) {
		step.Value, step.restores = found.Value, true
	}
	if k.hasValue(step.Value) {
		step.Precaution = true
		step.Hold = k.hold(step)
		return step, k.mayBeStale() && step.Hold == "" && (step.By != tags.ByDefault || step.restores || k.ours())
	}
	switch step.Foreign = k.foreign(); {
	case k.reached(value):
		step.Cause, step.Contended = Drift, k.entry.Reverts+1 >= revertsUntilContended
	case step.Foreign:
		step.Cause = Overwrite
	}
	step.Hold = k.hold(step)
	return step, true
}

// drop returns the steps for a key that is in the ledger and that the resource should not have: one for the value that
// the read shows, and one for the value that was written last, which a stale read may not show.
func (k spot) drop() (steps []Step) {
	latest, removable := k.latestRemovable()
	if !removable && !k.entry.AnyValue || k.outOfReach() {
		return nil
	}
	// In a pause or a dry run the ledger can be about an earlier request.
	_, requested := k.entry.Winner(k.target.Kind)
	reached := k.Ledger.reached(k.entry, k.target.Name) && !requested
	switch old, _ := k.listed(); {
	case k.ours() && old.By != tags.ByClassDisk:
		step := k.takeOff(*k.have, old.By, false)
		if reached {
			step.Cause = Drift
		}
		if steps = append(steps, step); step.Hold != "" || step.restores {
			return steps
		}
	// That the key is left to its new owner is reported once.
	case k.foreign() && !k.hasFoundValue() && !reached:
		step := k.withHold(Step{Key: k.spelling, Value: *k.have, Remove: true, Old: k.have, Foreign: true, Cause: Edit, By: latest.By})
		if step.Hold == HoldReleased {
			steps = append(steps, step)
		}
	}
	if removable && k.mayHide(latest) {
		if step := k.takeOff(latest.Text, latest.By, true); step.Hold == "" {
			// It waits whenever the value that is seen does, or it would be repeated in each pass for as long as that lasts.
			step.Demanded = step.Demanded && (len(steps) == 0 || steps[0].Demanded || steps[0].Foreign)
			steps = append(steps, step)
		}
	}
	return steps
}

// outOfReach reports whether the key is not the driver's to take off this resource, whatever the ledger lists.
func (k spot) outOfReach() bool {
	return k.key.Name == "" || k.target.Rules.Reserved(k.key.Name) || k.ignored() || k.entry.Returns[k.target.Name] == released
}

// mayHide reports whether the read may be stale and hide a value that can be taken off unseen. If a value was found, that
// is so only where the read shows it: removing ours would leave no value in whose place it could come back.
// It would come back over any hidden value, though, so the policy must be known to have let go of its own.
func (k spot) mayHide(latest Value) bool {
	if found, recorded := k.found(); recorded {
		return k.mayBeStale() && found.Touched && k.hasValue(found.Value) && !k.foundAwaitsPolicy()
	}
	return k.mayBeStale() && !k.hasValue(latest.Text)
}

// latestRemovable returns the latest of the values that may be taken off the resource. What a class gave to a single disk
// may not, and neither may a policy's value while there is no policy, unless the key has no other.
func (k spot) latestRemovable() (latest Value, ok bool) {
	for _, v := range k.entry.Values {
		kept := v.By.IsPolicy() && !k.Plan.Operator.Policy.InForce()
		if v.By != tags.ByClassDisk && v.Kind.Reaches(k.target.Kind) && (!kept || !ok) {
			latest, ok = v, true
		}
	}
	return latest, ok
}

// takeOff returns the step that removes one of our values, or restores the found value in its place.
func (k spot) takeOff(value string, by tags.Author, precaution bool) Step {
	step := Step{Key: k.spelling, Value: value, Remove: true, Old: k.have, Cause: Edit, By: by, Precaution: precaution}
	if found, recorded := k.found(); recorded {
		step.Value, step.Remove, step.restores = found.Value, false, true
	}
	return k.withHold(step)
}

func (k spot) withHold(drop Step) Step {
	drop.drops, drop.Demanded = true, k.withdrawn(k.target.Kind, k.key.Name, drop.By)
	drop.Hold = k.hold(drop)
	return drop
}

// WaitsFor reports whether a step of Delta.Drop must wait while a step of Delta.Set cannot be written, because that may
// be its key's new name. A tag that the policy has dropped waits only for the policy's own tags, and one that the operator
// forbids does not wait.
func (drop Step) WaitsFor(set Step) bool {
	return !drop.Demanded || drop.By.IsPolicy() && set.By.IsPolicy()
}

// Differs reports whether the step shows that the resource is not as it should be. A value that is rightly left in place
// does not.
func (step Step) Differs() bool {
	return !step.Precaution && !slices.Contains([]Hold{HoldIgnored, HoldFound, HoldNoPolicy, HoldReleased}, step.Hold)
}
