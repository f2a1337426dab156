package ledger

import (
	"slices"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Found is a foreign value that a resource had before the policy first set its key there. It stays under a default, and
// comes back when nothing asks for the key any more.
type Found struct {
	Value string `json:"value"`
	// Touched says that a value of ours is on the resource in its place, or may come to be. Value is then fixed.
	// Otherwise whatever the resource holds is its owner's, even if it equals ours.
	Touched bool `json:"touched,omitempty"`
}

// FirstRead is the read that has to come between the policy getting a key and the key's first write. It usually comes
// before the ledger is stored, so a stored ledger has one only while some resource cannot be read.
type FirstRead struct {
	// Kinds are those on which the policy has newly got the key.
	Kinds KindList `json:"kinds"`
	// Unsent holds, for each of Kinds, the values that the policy has added to the ledger since. On a resource that has
	// yet to be read, an equal value is foreign.
	Unsent map[tags.Kind][]string `json:"unsent,omitempty"`
	// Done names the resources that have been read.
	Done []string `json:"done,omitempty"`
}

// AwaitsRead reports whether Note must see the resources before a key of the policy can be written.
func (l *Ledger) AwaitsRead() bool {
	for _, e := range l.Tags {
		if e.FirstRead != nil {
			return true
		}
	}
	return false
}

// firstReadFor returns the entry's FirstRead once these values are the requested ones.
func (e *Entry) firstReadFor(values []Value, kinds []tags.Kind) *FirstRead {
	var old, next FirstRead
	if e.FirstRead != nil {
		old, next.Done = *e.FirstRead, e.FirstRead.Done
	}
	for _, kind := range kinds {
		was, _ := e.Winner(kind)
		now, requested := (&Entry{Values: values}).Winner(kind)
		// The read is still owed when the key is dropped, or an equal value would be removed as ours.
		owed := slices.Contains(old.Kinds, kind) && (now.By.IsPolicy() || !requested)
		if gained := now.By.IsPolicy() && !was.By.IsPolicy(); !gained && !owed {
			continue
		}
		next.Kinds = append(next.Kinds, kind)
		if unsent := slices.Concat(old.Unsent[kind], e.newTexts(values, kind)); len(unsent) > 0 {
			next.Unsent = withEntry(next.Unsent, kind, unsent)
		}
	}
	if next.Kinds == nil {
		return nil
	}
	return &next
}

// newTexts returns the policy's values that the entry does not list for a kind of resource, also those that lose there.
func (e *Entry) newTexts(values []Value, kind tags.Kind) (texts []string) {
	for _, v := range values {
		if _, listed := e.listed(v.Text, kind); v.By.IsPolicy() && v.Kind.Reaches(kind) && !listed && !e.AnyValue {
			texts = append(texts, v.Text)
		}
	}
	return texts
}

func (k spot) found() (Found, bool) {
	found, ok := k.entry.Found[k.target.Name]
	return found, ok
}

// unread reports whether the resource awaits its FirstRead.
func (k spot) unread() bool {
	first := k.entry.FirstRead
	return first != nil && slices.Contains(first.Kinds, k.target.Kind) && !slices.Contains(first.Done, k.target.Name)
}

// hasFoundValue reports whether the resource's value is its owner's, whether or not the ledger lists the same text.
func (k spot) hasFoundValue() bool {
	if found, ok := k.found(); ok {
		return k.hasValue(found.Value) || k.have != nil && !found.Touched
	}
	return k.unread() && slices.ContainsFunc(k.entry.FirstRead.Unsent[k.target.Kind], k.hasValue)
}

// precedes reports whether a foreign value was there before the policy's value, as opposed to having replaced it or an
// earlier one.
func (k spot) precedes(value string) bool {
	if _, ok := k.found(); ok || k.unread() {
		return true
	}
	winner, _ := k.entry.Winner(k.target.Kind)
	return !k.reached(value) && !hasNote(k.entry.Replaced, k.target.Name, *k.have) && !slices.ContainsFunc(k.entry.Values, func(v Value) bool {
		return (v.Dropped || v == winner) && v.By.IsPolicy() && v.Kind.Reaches(k.target.Kind) && v.Text != value && !v.Gone
	})
}

// foundNow returns what the ledger should say was found, given what the resource holds.
func (k spot) foundNow() (Found, bool) {
	found, recorded := k.found()
	winner, requested := k.entry.Winner(k.target.Kind)
	enforced := winner.By == tags.ByEnforced
	_, isOwn := k.target.own[k.spelling]
	switch {
	case !requested && !recorded && k.hasFoundValue():
		return Found{Value: *k.have}, true
	case !requested && !isOwn:
		return found, recorded
	// An entry of the pool, class or claim takes the key over when it is applied.
	case !winner.By.IsPolicy() || !enforced && k.overridesDefault():
		return found, recorded && k.Paused
	// Drift never replaces what was found.
	case found.Touched && (enforced || k.have != nil):
		return found, true
	// There is nothing to find. If an owner has removed a value, the default fills the gap.
	case k.have == nil:
		return Found{}, false
	case recorded && !enforced:
		return found, true
	case k.foreign() && k.precedes(winner.Text):
		return Found{Value: *k.have, Touched: enforced || k.mayBeWritten()}, true
	}
	return Found{}, false
}

// overridesDefault reports whether the pool or the class asks for the key on this resource although the ledger's winner is
// a default: it is one disk's own label, or it has the very value of a default whose policy is missing.
func (k spot) overridesDefault() bool {
	_, isOwn := k.target.own[k.spelling]
	_, _, wanted := k.target.Rules.Lookup(k.target.want, k.key.Name)
	return isOwn || wanted && !k.Plan.Operator.Policy.InForce()
}

// mayBeWritten reports whether a value of ours may be under way, or hidden by a stale read: any that was in the ledger
// before the policy got the key may have been sent.
func (k spot) mayBeWritten() bool {
	return !k.unread() || slices.ContainsFunc(k.entry.Values, func(v Value) bool {
		return v.Kind.Reaches(k.target.Kind) && !slices.Contains(k.entry.FirstRead.Unsent[k.target.Kind], v.Text)
	})
}

// foundIsRecorded reports whether the ledger says all that it should about what was found.
func (k spot) foundIsRecorded() bool {
	found, recorded := k.found()
	now, toRecord := k.foundNow()
	return recorded == toRecord && (!recorded || found == now)
}

// noteFound brings one key's found values up to date, and reports whether that changed the ledger.
func (s *Subject) noteFound(spots []spot, e *Entry, complete bool) (changed bool) {
	var read []string
	for _, k := range spots {
		unread := k.unread()
		winner, _ := e.Winner(k.target.Kind)
		switch found, toRecord := k.foundNow(); {
		case k.foundIsRecorded():
		case !toRecord:
			delete(e.Found, k.target.Name)
			changed = true
			// Its owner has left a gap. Until the policy has filled that, the next value there is found too, and is no drift.
			if winner.By.IsPolicy() && k.have == nil && s.Ledger.reached(e, k.target.Name) {
				e.Behind = append(e.Behind, k.target.Name)
			}
		case s.makeRoom(winner.By, k.target.Name, found.Value):
			e.Found, changed = withEntry(e.Found, k.target.Name, found), true
		default:
			unread, complete = false, false
		}
		if unread {
			read = append(read, k.target.Name)
		}
	}
	switch {
	case e.FirstRead == nil:
	case complete:
		e.FirstRead, changed = nil, true
	case len(read) > 0 && s.makeRoom(tags.ByEnforced, read...):
		e.FirstRead.Done, changed = append(e.FirstRead.Done, read...), true
	}
	return changed
}

// settleFound hands a key back to its owner, once no write of ours can reach it any more.
func (k spot) settleFound() {
	winner, _ := k.entry.Winner(k.target.Kind)
	if _, recorded := k.found(); recorded && k.entry.Written.IsZero() && winner.By != tags.ByEnforced && k.foreign() && !k.foundAwaitsPolicy() {
		k.entry.Found[k.target.Name] = Found{Value: *k.have}
	}
}

// foundAwaitsPolicy reports whether a value was replaced, and the policy is missing or has a mistake, so that it is not
// known whether it is to come back. Until it is, nothing changes what was found.
func (k spot) foundAwaitsPolicy() bool {
	found, _ := k.found()
	winner := k.Plan.Winner(k.target.Kind, k.key.Name)
	asked := k.Plan.Operator.Policy.InForce() && winner != nil && winner.Outcome == tags.Applied
	return found.Touched && !asked && !k.Plan.PolicyLacks(k.target.Kind, k.key.Name)
}
