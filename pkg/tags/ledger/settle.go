package ledger

import (
	"slices"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// LateWrites is the longest time that we expect a write to need to take effect and to show in reads. A dropped value
// stays in the ledger until a pass, at least this long after the last write, finds it on no resource.
const LateWrites = 5 * time.Minute

// Progress is what one pass saw on a resource and wrote to it.
type Progress struct {
	Target
	// Before is the tags of the first read, and After the tags as they are known at the end of the pass.
	Before, After map[string]string
	// Acknowledged steps were written. Unanswered ones were sent, with an unknown outcome. Unfinished ones are still to
	// be written, and a retry may get them through.
	Acknowledged, Unanswered, Unfinished []Step
}

// Settled is what Settle found.
type Settled struct {
	Replacements []Replacement
	// Changed says that the ledger may have changed. Store says that it should be stored now. Otherwise only its progress
	// has changed and will change again, so it can be kept in memory.
	Changed, Store bool
}

// Settle records a pass's progress in the ledger, and deletes the dropped values that can no longer be on any resource.
// complete says that the pass saw all of the subject's resources.
func (s *Subject) Settle(resources []Progress, complete bool, now time.Time) (result Settled) {
	if !s.mayChangeLedger() {
		return result
	}
	l, passes := s.Ledger, make([]resourcePass, len(resources))
	for i, r := range resources {
		passes[i] = resourcePass{r, r.Rules.Index(r.Before), r.Rules.Index(r.After), s.Diff(r.Target, r.Before), s.Diff(r.Target, r.After)}
	}
	var unseen []string
	if !complete {
		unseen = slices.DeleteFunc(slices.Clone(l.Resources), func(name string) bool {
			return slices.ContainsFunc(resources, func(r Progress) bool { return r.Name == name })
		})
	}
	var followed []*keyPass
	for key, e := range l.entries {
		if s.follows(key, e) {
			followed = append(followed, s.gather(key, e, passes, unseen))
		}
	}
	if result.Changed = len(followed) > 0 || !s.Paused; !result.Changed {
		return result
	}
	due, moving := false, false
	for _, r := range passes {
		due = s.settleDisplaced(r.Target, r.left) || due
	}
	for _, k := range followed {
		k.advance(now)
		due = complete && k.trim(now) || k.noted || due
		moving = moving || !k.Written.IsZero() || k.Reverts > 0
		result.Replacements = append(result.Replacements, k.replacements...)
	}
	l.Resources = unseen
	for _, r := range resources {
		l.Resources = append(l.Resources, r.Name)
	}
	slices.Sort(l.Resources)
	if len(l.Tags)+len(l.Network) == 0 {
		l.Resources = nil
	}
	result.Store = due || !moving
	return result
}

// resourcePass is a resource's Progress, with the steps that it needed and those that are left.
type resourcePass struct {
	Progress
	before, after tags.Index
	needed, left  Delta
}

// keyPass is what a pass did to one key on all resources.
type keyPass struct {
	*Entry
	subject *Subject
	key     tags.Key
	// spots are as the pass left them.
	spots        []spot
	behind       []string
	replacements []Replacement
	// written says that a write may have taken effect, and noted that the entry has more than progress to store.
	written, noted bool
	// repaired says that the key had drifted and was corrected, or was skipped as contended. repairing says that its
	// correction needs a retry.
	repaired, repairing bool
}

func (s *Subject) gather(key tags.Key, e *Entry, passes []resourcePass, unseen []string) *keyPass {
	k := &keyPass{Entry: e, subject: s, key: key}
	k.behind = slices.DeleteFunc(slices.Clone(unseen), func(name string) bool { return s.Ledger.reached(e, name) })
	for _, r := range passes {
		if key.Network == (r.Kind == tags.Network) {
			k.add(r)
		}
	}
	return k
}

// add takes in the writes to one resource, and whether it still differs from the request.
func (k *keyPass) add(r resourcePass) {
	about := func(step Step) bool { return r.key(step.Key) == k.key }
	before, after := k.subject.spot(r.Target, k.key.Name, r.before), k.subject.spot(r.Target, k.key.Name, r.after)
	reached := k.subject.Ledger.reached(k.Entry, r.Name)
	acknowledged, unfinished := slices.ContainsFunc(r.Acknowledged, about), slices.ContainsFunc(r.Unfinished, about)
	k.written = k.written || acknowledged
	if slices.ContainsFunc(r.Unanswered, about) {
		k.written, k.Unanswered = true, k.Unanswered+1
	}
	if step, _ := k.seen(r, r.needed.Set); step.Cause == Drift && step.Differs() {
		k.repaired, k.repairing = k.repaired || acknowledged || step.Hold == HoldContended, k.repairing || unfinished
	}
	k.countReturn(r, reached)
	differs := slices.ContainsFunc(slices.Concat(r.left.Set, r.left.Drop), func(step Step) bool { return about(step) && step.Differs() })
	if !reached && (unfinished || differs || !after.foundIsRecorded()) {
		k.behind = append(k.behind, r.Name)
	}
	// A key from format 1 gets the value that it is found to hold. From then on only that value is ours, so a value
	// that someone else writes later stays.
	if k.AnyValue && before.have != nil && !slices.ContainsFunc(k.Values, Value{Text: *before.have}.same) {
		k.Values = slices.Insert(k.Values, 0, Value{Text: *before.have, Dropped: true})
	}
	k.replacements = append(k.replacements, settleReplaced(before, after, r.Acknowledged, reached)...)
	k.noteRewrite(r, after)
	k.spots = append(k.spots, after)
}

// seen returns the step for what a read showed of the key.
func (k *keyPass) seen(r resourcePass, steps []Step) (Step, bool) {
	if i := slices.IndexFunc(steps, func(step Step) bool { return r.key(step.Key) == k.key && !step.Precaution }); i >= 0 {
		return steps[i], true
	}
	return Step{}, false
}

// countReturn counts a dropped value that has come back, which it has only if we took that very value off. Another writer
// may put it back before the next pass, or so quickly that the write's reply shows it. One that made room for a refused
// key was put back by us.
func (k *keyPass) countReturn(r resourcePass, reached bool) {
	left, stillThere := k.seen(r, r.left.Drop)
	tookOff, _ := k.seen(r, r.Acknowledged)
	if _, displaced := k.Displaced[r.Name]; left.Hold == HoldReleased && !left.Foreign {
		k.Returns = withEntry(k.Returns, r.Name, released)
	} else if tookOff.drops && !displaced && (reached || stillThere) {
		k.Returns = withEntry(k.Returns, r.Name, k.Returns[r.Name]+1)
	}
}

// noteRewrite is for a rule of the cloud that stores another value than the policy's. That is one to replace, and was not
// found.
func (k *keyPass) noteRewrite(r resourcePass, after spot) {
	wrote, _ := k.seen(r, r.Acknowledged)
	if wrote.By.IsPolicy() && !wrote.drops && !wrote.restores && after.foreign() && !after.hasFoundValue() {
		k.noted = k.noted || !hasNote(k.Replaced, r.Name, *after.have)
		k.Replaced = withEntry(k.Replaced, r.Name, *after.have)
	}
}

// advance updates the entry's progress.
func (k *keyPass) advance(now time.Time) {
	switch {
	// A pass that nobody heard of may have written a new value.
	case k.written || k.New:
		k.Written = nextSecond(now)
	case now.Sub(k.Written) >= LateWrites:
		k.Written, k.Unanswered, k.Recheck = time.Time{}, 0, nil
	}
	switch {
	case k.repairing:
		// One revert counts once, however many passes its repair takes.
	case !k.repaired:
		k.Reverts = 0
	case k.Reverts < revertsUntilContended+passesToSkip:
		k.Reverts++
	default:
		k.Reverts = revertsUntilContended
	}
	slices.Sort(k.behind)
	if k.New, k.Behind = false, k.behind; len(k.behind) == 0 {
		k.Recheck, k.Inherited = nil, false
	}
	for _, after := range k.spots {
		after.settleFound()
	}
}

func nextSecond(now time.Time) time.Time {
	return now.UTC().Truncate(time.Second).Add(time.Second)
}

// trim marks the values that are on no resource as Gone, and deletes them once no write is recent. It reports whether
// it deleted any.
func (k *keyPass) trim(now time.Time) bool {
	k.AnyValue = false
	requested, recent := valuesOf(k.subject.Plan.Requested()[k.key]), !k.Written.IsZero()
	for i := range k.Values {
		v := &k.Values[i]
		if slices.ContainsFunc(requested, v.same) {
			continue
		}
		v.Gone = v.By == tags.ByClassDisk || !k.isPresent(*v, requested)
		// Declare drops no key while the plan is in doubt. A value that is on no resource is dropped here, or the
		// ledger would keep it for as long as the doubt lasts. Soon after a write, though, the read may be stale, and
		// only Declare arranges for a removal that a stale read cannot confirm.
		if v.Gone = v.Gone && (v.Dropped || v.By != tags.ByClassDisk && !recent); v.Gone && !v.Dropped {
			v.Dropped, k.Written = true, nextSecond(now)
		}
	}
	if !k.Written.IsZero() || len(k.Displaced) > 0 {
		return false
	}
	count := len(k.Values)
	if k.Values = slices.DeleteFunc(k.Values, func(v Value) bool { return v.Gone }); len(k.Values) == 0 {
		delete(k.subject.Ledger.section(k.key.Network), k.key.Name)
		return true
	}
	// A found value leaves with the last value in whose place it could come back, also if the key stays for other kinds.
	for _, after := range k.spots {
		if !slices.ContainsFunc(k.Values, func(v Value) bool { return v.Kind.Reaches(after.target.Kind) }) {
			delete(k.Found, after.target.Name)
		}
	}
	return len(k.Values) < count
}

// isPresent reports whether a value that is not requested is still on some resource. Where a requested value has the
// same text, as after a move to a narrower kind, the tag counts as that one's. A missing policy's tags stay its own, also
// where they equal what was found. A value also counts as present while a found one may have to come back in its place.
func (k *keyPass) isPresent(v Value, requested []Value) bool {
	kept := !k.subject.Plan.Operator.Policy.InForce() && v.By.IsPolicy() && !v.Dropped
	return slices.ContainsFunc(k.spots, func(after spot) bool {
		on := func(v Value) bool {
			return v.By != tags.ByClassDisk && after.hasValue(v.Text) && v.Kind.Reaches(after.target.Kind)
		}
		if v.By.IsPolicy() && v.Kind.Reaches(after.target.Kind) && after.foundAwaitsPolicy() {
			return true
		}
		return on(v) && k.Returns[after.target.Name] != released && (kept || after.ours() && !slices.ContainsFunc(requested, on))
	})
}
