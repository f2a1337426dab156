package ledger

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Declare enters the plan's values in the ledger, and marks the others as dropped. If it reports a change, the ledger must
// be stored before any tag is written. If the ledger then AwaitsRead, that can wait until Note has been called.
func (s *Subject) Declare(now time.Time) (changed bool) {
	if s.DryRun || s.Unreadable != nil {
		return false
	}
	changed = s.rememberIgnored()
	// Neither a pause nor an unreadable policy holds back a launch.
	if s.globalHold() == "" || s.Launching {
		changed = s.forgetIgnored() || changed
		changed = s.declareKeys(now) || changed
	}
	if changed {
		s.Ledger.Revision, s.Ledger.RefusedSwaps = s.Ledger.Revision%MaxRevision+1, nil
	}
	return changed
}

// rememberIgnored is for machines alone, since nothing is written to a volume without a policy.
func (s *Subject) rememberIgnored() (changed bool) {
	policy := s.Plan.Operator.Policy
	if !policy.InForce() || s.Plan.Kinds[0] == tags.Volume {
		return false
	}
	patterns := slices.Sorted(slices.Values(policy.Spec.Ignored))
	if changed = !slices.Equal(patterns, s.Ledger.Ignored); changed {
		s.Ledger.Ignored = patterns
		s.remeasure()
	}
	return changed
}

// forgetIgnored gives up the values of ignored keys, so that they are never removed, whatever becomes of the policy.
func (s *Subject) forgetIgnored() (changed bool) {
	count := len(s.Ledger.Tags)
	maps.DeleteFunc(s.Ledger.Tags, func(key string, _ *Entry) bool { return s.ignores(key) })
	return len(s.Ledger.Tags) < count
}

// declareKeys brings each entry up to date, as far as there is room. Enforced and required keys come first.
func (s *Subject) declareKeys(now time.Time) (changed bool) {
	for _, key := range s.keysToDeclare() {
		e := s.Ledger.entry(key)
		wanted, fallbacks := s.inEffect(key, e), s.fallbacks(key, e)
		admit := func(values []Value) []Value {
			return slices.DeleteFunc(values, func(v Value) bool {
				return !slices.ContainsFunc(e.Values, v.same) && !s.makeRoom(v.By, key.Name, v.Text)
			})
		}
		values := admit(slices.Clone(wanted))
		// A fallback is of no use without the value that overrides it, and would be trimmed and entered again and again.
		edited := (len(values) == len(wanted) || s.Launching) && e.addDropped(admit(fallbacks))
		// While the plan is in doubt, a key that is not requested may be missing by mistake.
		if len(s.Plan.Requested()[key]) > 0 || s.Plan.Doubt() == "" || s.operatorDecides(key, e) {
			edited = s.request(key, e, values, now) || edited
		}
		if s.markInherited(key, e) || edited {
			s.Ledger.put(key, e)
			changed = true
		}
	}
	return changed
}

// keysToDeclare returns the keys whose entries may have to change.
func (s *Subject) keysToDeclare() (keys []tags.Key) {
	all := maps.Collect(s.Ledger.entries)
	for key := range s.Plan.Requested() {
		all[key] = s.Ledger.entry(key)
	}
	if s.Launching {
		for _, more := range []map[tags.Key][]tags.Value{s.Plan.Fallbacks(), s.Plan.LaunchOnly()} {
			for key := range more {
				all[key] = s.Ledger.entry(key)
			}
		}
	}
	ranks := map[tags.Key]int{}
	for key, e := range all {
		if !s.Launching && slices.Equal(e.current(), s.inEffect(key, e)) || !s.follows(key, e) || !key.Network && s.ignores(key.Name) {
			continue
		}
		strongest := Step{Key: key.Name}
		for _, v := range s.Plan.Requested()[key] {
			strongest.By = v.By
		}
		keys, ranks[key] = append(keys, key), s.rank(strongest)
	}
	slices.SortFunc(keys, func(a, b tags.Key) int { return cmp.Or(ranks[a]-ranks[b], strings.Compare(a.Name, b.Name)) })
	return keys
}

// inEffect returns the values of a key that are not to be dropped: those that are requested and, while there is no
// readable policy, those that the last one set.
func (s *Subject) inEffect(key tags.Key, e *Entry) []Value {
	requested := valuesOf(s.Plan.Requested()[key])
	if s.Plan.Operator.Policy.InForce() {
		return requested
	}
	values := slices.DeleteFunc(e.current(), func(v Value) bool { return !v.By.IsPolicy() })
	for _, v := range requested {
		if !slices.ContainsFunc(values, v.same) {
			values = append(values, v)
		}
	}
	slices.SortStableFunc(values, func(a, b Value) int { return cmp.Or(a.By.Compare(b.By), cmp.Compare(a.Kind, b.Kind)) })
	return values
}

// fallbacks returns the values that a launch may have put on a resource although they are not requested there.
func (s *Subject) fallbacks(key tags.Key, e *Entry) []Value {
	switch {
	case s.Launching:
		return valuesOf(slices.Concat(s.Plan.Fallbacks()[key], s.Plan.LaunchOnly()[key]))
	// A running VM may have been launched with the class's value too. It is entered only when the key first is, or it
	// would come back each time that it has been trimmed.
	case len(e.Values) == 0 && !e.AnyValue:
		return valuesOf(s.Plan.Fallbacks()[key])
	}
	return nil
}

// markInherited marks a key that will be wrong on a new machine's disks, because the cloud gives them the VM's tags.
func (s *Subject) markInherited(key tags.Key, e *Entry) (changed bool) {
	values := valuesOf(s.Plan.Requested()[key])
	changed = s.Launching && s.Plan.Rules.DisksInherit && !e.Inherited && len(e.Values) > 0 && !slices.Equal(textsOn(values, tags.Instance), textsOn(values, tags.Disk))
	e.Inherited = e.Inherited || changed
	return changed
}

func (s *Subject) kindsOf(key tags.Key) []tags.Kind {
	if key.Network {
		return []tags.Kind{tags.Network}
	}
	return s.Plan.Kinds
}

// addDropped enters values that may be on a resource although they are not requested.
func (e *Entry) addDropped(values []Value) (changed bool) {
	for _, v := range values {
		if !slices.ContainsFunc(e.Values, v.same) {
			v.Dropped = true
			e.Values, e.New, changed = append(e.Values, v), true, true
		}
	}
	return changed
}

// request makes these the key's requested values, marks the others as dropped, and reports whether that is a change.
func (s *Subject) request(key tags.Key, e *Entry, values []Value, now time.Time) bool {
	current := e.current()
	if slices.Equal(current, values) {
		return false
	}
	e.Recheck = slices.DeleteFunc(slices.Clone(s.kindsOf(key)), func(kind tags.Kind) bool {
		return !slices.Contains(e.Recheck, kind) && !e.needsRecheck(values, kind, now)
	})
	if !s.Launching {
		e.FirstRead = e.firstReadFor(values, s.kindsOf(key))
	}
	dropped := slices.DeleteFunc(e.withoutLongGone(), func(v Value) bool { return slices.ContainsFunc(values, v.same) })
	for i := range dropped {
		dropped[i].Dropped = true
	}
	// The previous edit's pass did not finish, so one of its writes may still take effect.
	if e.New && len(current) > 0 {
		e.Unanswered++
	}
	e.AnyValue = e.AnyValue && !slices.ContainsFunc(values, func(v Value) bool { return v.Kind == tags.VM && !v.By.IsPolicy() })
	e.Values, e.New, e.Behind, e.Inherited, e.Reverts, e.Returns = append(dropped, values...), true, nil, false, 0, nil
	return true
}

// needsRecheck reports whether a stale read of a resource of this kind could show the key as it is about to be
// requested. Soon after a write that can be any value, since the ledger does not keep the foreign ones that it replaced.
func (e *Entry) needsRecheck(values []Value, kind tags.Kind, now time.Time) bool {
	// Written is stored late, so an unfinished edit may have been written too, and so may a noted overwrite.
	recent := now.Sub(e.Written) < LateWrites || e.New && len(e.current()) > 0
	for _, found := range e.Found {
		if found.Touched && recent {
			return true
		}
	}
	texts := textsOn(values, kind)
	if slices.Equal(texts, textsOn(e.current(), kind)) {
		return false
	}
	earlier := slices.Collect(maps.Values(e.Replaced))
	for _, v := range e.Values {
		if v.Dropped && v.Kind.Reaches(kind) {
			earlier = append(earlier, v.Text)
		}
	}
	return recent || slices.ContainsFunc(texts, func(text string) bool { return slices.Contains(earlier, text) })
}

// textsOn returns what a key holds on the resources of one kind, given its requested values. There can be several texts,
// because a class can give each disk a value of its own.
func textsOn(values []Value, kind tags.Kind) (texts []string) {
	for _, v := range values {
		switch {
		case !v.Kind.Reaches(kind):
		case v.By == tags.ByClassDisk:
			texts = append(texts, v.Text)
		default:
			texts = []string{v.Text}
		}
	}
	return texts
}
