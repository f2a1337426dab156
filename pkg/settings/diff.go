package settings

import (
	"cmp"
	"maps"
	"slices"
	"time"

	tagledger "github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// Situation is what a pass knows about a machine besides its plan and its ledger.
type Situation struct {
	// Launching says that the VM has yet to be created, and Paused that the machine or its pool is paused.
	Launching, Paused, DryRun bool
	// Cleared holds the items that may be changed on this machine: those that have passed a trial, or are having it here.
	Cleared []Item
	History *History
}

// Machine is one machine during a pass.
type Machine struct {
	Plan *Plan
	Situation
	// Unusable says why the ledger cannot be read or kept. It then stays as it is.
	Unusable error

	stored string
	ledger *ledger
}

// Open returns the Machine for a plan and a stored ledger.
func Open(plan *Plan, stored string, situation Situation) *Machine {
	m := &Machine{Plan: plan, Situation: situation, stored: stored}
	m.ledger, m.Unusable = parseLedger(stored)
	return m
}

// Outcome is what is to be done about one field.
type Outcome string

// The outcomes. If several apply to a field, it has the first.
const (
	Unread Outcome = "Unread"
	// UnderWay: the cloud is making a change, or one was sent too recently for a read to be trusted.
	UnderWay Outcome = "UnderWay"
	Matches  Outcome = "Matches"
	// Impossible: only a new VM can have the value. Skipped is the same for a setting of the policy.
	Skipped    Outcome = "Skipped"
	Impossible Outcome = "Impossible"
	// HeldByDoubt: the field has the value of a stronger author, whose entries are missing or have a mistake.
	HeldByDoubt Outcome = "HeldByDoubt"
	// HeldByLedger: the ledger is Unusable, so a shared entry could not be known as ours later.
	HeldByLedger       Outcome = "HeldByLedger"
	HeldByPolicyError  Outcome = "HeldByPolicyError"
	HeldByPolicysPause Outcome = "HeldByPolicysPause"
	HeldByPause        Outcome = "HeldByPause"
	HeldByDryRun       Outcome = "HeldByDryRun"
	// Untried: the item is not cleared for this machine.
	Untried     Outcome = "Untried"
	CoolingDown Outcome = "CoolingDown"
	Due         Outcome = "Due"
)

// Step is one field, compared.
type Step struct {
	Want
	Have    Have
	Outcome Outcome
	// Why is the cause of a cool-down, or of a value being impossible or skipped, if the cloud has given one.
	Why string
}

// Differs reports whether the field is not known to be as it should.
func (s Step) Differs() bool {
	return s.Outcome != Matches && s.Outcome != Skipped
}

// Shown returns the field's present and wanted values for a message. nil stands for none.
func (s Step) Shown() (have, want *string) {
	show := func(value string, exists bool, hidden string) *string {
		switch {
		case !exists:
			return nil
		case s.Hidden:
			return &hidden
		}
		return &value
	}
	return show(s.Have.Value, !s.Have.Absent && (s.Shared || s.Have.Value != ""), "another value"), show(s.Value, !s.Remove, "the class's value")
}

// Wants returns the fields to read: the plan's, and our shared entries that it no longer has.
func (m *Machine) Wants() []Want {
	wants := slices.Clip(m.Plan.Wants)
	for _, key := range slices.Sorted(maps.Keys(m.ledger.Fields)) {
		e, field := m.ledger.Fields[key], fieldOf(key)
		if e.Shared && m.Plan.FollowClass && !slices.ContainsFunc(m.Plan.Wants, func(w Want) bool { return w.Field == field }) {
			wants = append(wants, Want{Field: field, Way: InPlace, Shared: true, Hidden: e.Hidden, Remove: true})
		}
	}
	return wants
}

// Diff compares each of Wants with what a read has shown, and notes in the History what that proves.
func (m *Machine) Diff(haves []Have, now time.Time) []Step {
	m.History.forgetOld(now)
	assumed, steps := m.History.assumed(now), make([]Step, len(haves))
	for i, want := range m.Wants() {
		steps[i] = Step{Want: want, Have: haves[i]}
		steps[i].Outcome, steps[i].Why = m.outcomeOf(want, haves[i], assumed[want.key()], now)
	}
	m.History.noteRead(steps, assumed, now)
	return steps
}

func (m *Machine) outcomeOf(want Want, have Have, assumed *entry, now time.Time) (outcome Outcome, why string) {
	if have.Err != nil {
		return Unread, ""
	}
	differs := m.differs(want, have, now)
	refused, wasRefused := m.History.impossible[want]
	switch impossible := want.Way != InPlace || have.Cannot != "" || wasRefused; {
	case have.Changing || m.awaits(want, differs, assumed, now):
		return UnderWay, ""
	case !differs:
		m.History.NoteConfirmed(want)
		return Matches, ""
	case impossible:
		return m.cannotTake(want, cmp.Or(have.Cannot, refused.why))
	case m.holdOf(want) != "":
		return m.holdOf(want), ""
	case !slices.Contains(m.Cleared, m.Plan.itemOf(want)) && !slices.Contains(m.Cleared, AllItems):
		return Untried, ""
	}
	if c, ok := m.History.coolDowns[have.Call]; ok {
		return CoolingDown, c.why
	}
	return Due, ""
}

func (m *Machine) cannotTake(want Want, why string) (Outcome, string) {
	if m.Plan.authorOf(want) == byPolicy {
		return Skipped, skipped(want.Setting, why)
	}
	return Impossible, why
}

// Refuse changes a Due step for the cloud's answer that only a new VM can have its value. It is asked again a day later.
func (m *Machine) Refuse(step *Step, why string, now time.Time) {
	if m.History.impossible == nil {
		m.History.impossible = map[Want]refusal{}
	}
	m.History.impossible[step.Want] = refusal{now.Add(24 * time.Hour), why}
	step.Outcome, step.Why = m.cannotTake(step.Want, why)
}

func (m *Machine) differs(want Want, have Have, now time.Time) bool {
	if !want.Remove {
		return have.Absent || have.Value != want.Value
	}
	e, value := m.ledger.Fields[want.key()], want.recorded(have.Value)
	// An entry that is there long after the cloud has confirmed its removal was put back by someone who wants it.
	last, sent := m.History.sent[want.Field]
	_, recent := m.History.recent(want.Field, now)
	returned := sent && last.confirmed && !recent && last.value == "" && e.Dropped && !last.at.Before(e.Changed.Add(-time.Second))
	return !have.Absent && !returned && (value == e.Value || slices.Contains(e.Earlier, value))
}

// awaits reports whether a recent request may yet change what the read has shown.
func (m *Machine) awaits(want Want, differs bool, assumed *entry, now time.Time) bool {
	last, recent := m.History.recent(want.Field, now)
	switch {
	case recent && !differs && last.value == want.target():
		if !last.confirmed && slices.Contains(last.replaced, last.value) {
			return true
		}
		last.unanswered = false
		m.History.sent[want.Field] = last
		return false
	case recent:
		return !differs || last.unanswered || last.value == want.target()
	case assumed == nil:
		return false
	}
	// Until the entry last changed, any other value may have been sent.
	return assumed.asksFor(want) == differs || now.Sub(assumed.Changed) < tagledger.LateWrites
}

// holdOf returns why a field must not be changed whatever its trial says, or "".
func (m *Machine) holdOf(want Want) Outcome {
	by, e := m.Plan.authorOf(want), m.ledger.Fields[want.key()]
	switch {
	case e != nil && !e.Dropped && e.By.rank() > by.rank() && m.Plan.doubts(e.By):
		return HeldByDoubt
	case m.Unusable != nil && want.Shared:
		return HeldByLedger
	case m.Plan.Policy.Err() != nil:
		return HeldByPolicyError
	case m.Plan.Policy.Paused():
		return HeldByPolicysPause
	case m.Paused && by != byPolicy:
		return HeldByPause
	case m.DryRun:
		return HeldByDryRun
	}
	return ""
}

// mayChangeLedger is true for any launch, since what that sends must be declared.
func (m *Machine) mayChangeLedger() bool {
	return m.Unusable == nil && !m.DryRun && (m.Launching || m.Plan.Policy.Err() == nil && !m.Plan.Policy.Paused())
}

// Change is one request: all the managed fields that have its Call.
type Change struct {
	Call
	Writes []Write
}

// Split returns the part of a refused request that has the fields with these paths, and the rest if any of that differs.
func (c Change) Split(paths []string) (blamed Change, rest []Change) {
	blamed, others := Change{Call: c.Call}, Change{Call: c.Call}
	for _, w := range c.Writes {
		if slices.Contains(paths, w.Path) {
			blamed.Writes = append(blamed.Writes, w)
		} else {
			others.Writes = append(others.Writes, w)
		}
	}
	if len(blamed.Writes) == 0 || !slices.ContainsFunc(others.Writes, func(w Write) bool { return w.Differs }) {
		return c, nil
	}
	return blamed, []Change{others}
}

// Changes returns the requests that are due. One waits for any of its fields that is under way. It does not wait for a field's
// trial, which may never pass. But a shared set changes as a whole, or an entry could go long before its successor comes. And
// a field that SetsAll would bring an untried value with it.
func Changes(steps []Step) (changes []Change) {
	isDue := func(step Step) bool {
		return step.Outcome == Due && !slices.ContainsFunc(steps, func(s Step) bool {
			return s.Have.Call == step.Have.Call && (s.Outcome == UnderWay || s.Outcome == Untried && (step.Have.SetsAll || s.Shared && s.Path == step.Path))
		})
	}
	for _, first := range steps {
		call := first.Have.Call
		if slices.ContainsFunc(changes, func(c Change) bool { return c.Call == call }) || !isDue(first) {
			continue
		}
		change := Change{Call: call}
		for _, s := range steps {
			// A removal that needs no write may be of an entry that is someone else's by now.
			if s.Have.Call == call && (isDue(s) || s.Outcome == Matches && (!s.Remove || s.Have.Absent)) {
				change.Writes = append(change.Writes, Write{Want: s.Want, Old: s.Have.Value, Differs: s.Outcome == Due})
			}
		}
		changes = append(changes, change)
	}
	return changes
}
