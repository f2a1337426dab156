package ledger

import (
	"slices"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Hold says why a step is not written. It is empty for a step that is.
type Hold string

// The holds. If several apply to a step, it has the first.
const (
	// HoldIgnored: the policy's Secret is missing, and the last policy ignored the key.
	HoldIgnored Hold = "Ignored"
	// HoldFound: the resource had a value before the default came.
	HoldFound Hold = "Found"
	// HoldNoPolicy: a policy set the value, and there is no readable one to say that it may go.
	HoldNoPolicy Hold = "NoPolicy"
	// HoldPoolMistake and HoldPolicyMistake: an entry is refused or cannot be read, and may be the one that asks for the
	// value which the step would take off.
	HoldPoolMistake   Hold = "PoolMistake"
	HoldPolicyMistake Hold = "PolicyMistake"
	// These four hold steps whatever they do.
	HoldPolicyUnreadable Hold = "PolicyUnreadable"
	HoldPolicyPaused     Hold = "PolicyPaused"
	HoldPoolPaused       Hold = "PoolPaused"
	HoldDryRun           Hold = "DryRun"
	// HoldReleased: the value to remove is someone else's, or comes back each time.
	HoldReleased Hold = "Released"
	// HoldContended: another writer keeps reverting the key, and it is left alone for some passes.
	HoldContended Hold = "Contended"
	// HoldLedgerFull and HoldUnrecorded: the ledger lacks the step's value, or the foreign value that it would replace.
	// It has no room for that, or the next pass enters it.
	HoldLedgerFull Hold = "LedgerFull"
	HoldUnrecorded Hold = "Unrecorded"
)

const (
	// revertsUntilContended is how many passes in a row must repair a key before it counts as contended. passesToSkip is
	// how many passes then skip the key before one writes it again.
	revertsUntilContended, passesToSkip = 3, 6
	// returnsUntilReleased is how often a removed value must come back before it counts as someone else's.
	returnsUntilReleased = 3
)

// hold decides whether a step of a Delta may be written. Only a full resource gets further steps, which make room or undo
// that; room.go has those.
//
//nolint:gocyclo // The order of the holds is easiest to check in one list.
func (k spot) hold(step Step) Hold {
	// What the operator demands is not the pool's to hold back, and neither is the rest of a launch.
	poolMayHold := !step.Demanded && !k.finishesLaunch()
	switch stop := k.globalHold(); {
	case k.ignored():
		return HoldIgnored
	case !step.drops && step.By == tags.ByDefault && step.Foreign && k.precedes(step.Value):
		return HoldFound
	case !k.Plan.Operator.Policy.InForce() && k.removesPolicyValue(step):
		return HoldNoPolicy
	case poolMayHold && k.Plan.Doubt() != "" && (step.drops || k.weakens(step)):
		return HoldPoolMistake
	case step.drops && (poolMayHold && step.By.IsPolicy() || k.enforcedIsRefused()):
		return HoldPolicyMistake
	case poolMayHold && k.Paused && (stop == "" || stop == HoldDryRun):
		return HoldPoolPaused
	case stop != "":
		return stop
	case step.drops:
		return k.holdOfDrop(step)
	}
	return k.holdOfSet(step)
}

// globalHold returns the hold that every step has at least, or "". While there is one, the ledger does not change either.
func (s *Subject) globalHold() Hold {
	switch policy := s.Plan.Operator.Policy; {
	case policy.Err() != nil:
		return HoldPolicyUnreadable
	case policy.Paused():
		return HoldPolicyPaused
	case s.DryRun:
		return HoldDryRun
	}
	return ""
}

// mayChangeLedger reports whether a pass over a running subject may change its ledger.
func (s *Subject) mayChangeLedger() bool {
	return s.globalHold() == "" && s.Unreadable == nil
}

func (k spot) holdOfDrop(step Step) Hold {
	// Each unanswered write may account for one return.
	if step.Foreign || !step.Precaution && k.entry.Returns[k.target.Name]+1 >= returnsUntilReleased+k.entry.Unanswered {
		return HoldReleased
	}
	return ""
}

func (k spot) holdOfSet(step Step) Hold {
	skipped := k.entry.Reverts >= revertsUntilContended && k.entry.Reverts < revertsUntilContended+passesToSkip
	_, declared := k.entry.listed(step.Value, k.target.Kind)
	replaced, noted := k.entry.Replaced[k.target.Name]
	switch {
	case step.Cause == Drift && skipped, slices.ContainsFunc(k.Contended, func(key string) bool { return k.target.key(key) == k.key }):
		return HoldContended
	// Otherwise whoever can break a ledger could keep an enforced tag off.
	case k.Unreadable != nil:
		return ""
	case !declared && !step.restores:
		return HoldLedgerFull
	case k.foundIsRecorded() && !k.unread() && (!step.Foreign || noted && replaced == *step.Old):
		return ""
	case k.isFull(step.By):
		return HoldLedgerFull
	}
	return HoldUnrecorded
}

// enforcedIsRefused reports whether an enforced entry has the key and cannot be applied. That must leave the tag as it is.
func (k spot) enforcedIsRefused() bool {
	enforced := k.Plan.Enforced(k.target.Kind, k.key.Name)
	return enforced != nil && enforced.Outcome == tags.Refused
}

// removesPolicyValue reports whether a step removes a policy's value, or replaces an enforced one.
func (k spot) removesPolicyValue(step Step) bool {
	if step.drops {
		return step.By.IsPolicy()
	}
	old, _ := k.listed()
	return old.By == tags.ByEnforced && !old.Dropped && !step.Precaution
}

// weakens reports whether a step replaces a value of the pool or the class that would win over the new one, if it were
// still requested. That is as good as a removal.
func (k spot) weakens(step Step) bool {
	old, _ := k.listed()
	switch {
	case !k.ours() || step.Precaution || k.entry.AnyValue && old == Value{}:
		return false
	case old.By != tags.ByPool:
		return !old.By.IsPolicy() && step.By == tags.ByDefault
	case step.By == tags.ByPool:
		return old.Kind != tags.VM && k.Plan.Winner(k.target.Kind, k.key.Name).Kind == tags.VM
	}
	return step.By != tags.ByEnforced
}

// withdrawn reports whether the operator demands that an author's value for a key leaves a kind of resource.
func (s *Subject) withdrawn(kind tags.Kind, key string, by tags.Author) bool {
	if by.IsPolicy() {
		return s.Plan.PolicyLacks(kind, key)
	}
	return s.Plan.Forbids(kind, key, by)
}

func (k spot) finishesLaunch() bool {
	return k.target.Kind == tags.Disk && k.inherited(k.key, k.entry)
}

// inherited reports whether the disks still lack what was requested for a key at launch, and the request has not changed
// since.
func (s *Subject) inherited(key tags.Key, e *Entry) bool {
	return e.Inherited && slices.Equal(e.current(), s.inEffect(key, e))
}

// follows reports whether the ledger follows the plan for a key. In a pause it does so only for the keys that can have a
// step which the pause does not hold.
func (s *Subject) follows(key tags.Key, e *Entry) bool {
	return !s.Paused || s.Launching || s.inherited(key, e) || s.operatorDecides(key, e)
}

// operatorDecides reports whether the operator enforces a key, or demands that one of its values goes.
func (s *Subject) operatorDecides(key tags.Key, e *Entry) bool {
	return slices.ContainsFunc(s.Plan.Requested()[key], func(v tags.Value) bool { return v.By == tags.ByEnforced }) ||
		slices.ContainsFunc(s.kindsOf(key), func(kind tags.Kind) bool {
			return e.AnyValue && s.withdrawn(kind, key.Name, tags.ByPool) ||
				slices.ContainsFunc(e.Values, func(v Value) bool { return v.Kind.Reaches(kind) && s.withdrawn(kind, key.Name, v.By) })
		})
}
