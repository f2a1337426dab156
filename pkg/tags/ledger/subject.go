package ledger

import (
	"slices"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Situation is what a pass knows about a subject besides its plan and its ledger.
type Situation struct {
	// Launching says that the machine's VM has yet to be created.
	Launching bool
	// Paused says that the machine or its pool is paused.
	Paused bool
	DryRun bool
	// Contended lists cloud keys that the caller wants compared but not written.
	Contended []string
}

// Subject is a machine or a persistent volume, with what it should carry and what is ours on it.
type Subject struct {
	Plan   *tags.Plan
	Ledger *Ledger
	// Unreadable is why the stored ledger cannot be used. Overwriting it would lose what it says, so Ledger is then
	// empty and stays so: tags are added without a record, and none is removed.
	Unreadable error
	Situation

	// ignores reports whether a cloud key belongs to someone else, by the policy or, without one, by the last.
	ignores func(key string) bool
	// size is no less than the length of the stored form. estimated says that it may be more.
	size      int
	estimated bool
}

// Open returns the Subject for a plan and a stored ledger.
func Open(plan *tags.Plan, stored string, situation Situation) *Subject {
	s := &Subject{Plan: plan, Situation: situation, ignores: plan.Ignores, size: len(stored)}
	s.Ledger, s.Unreadable = Parse(stored)
	s.Ledger.fold(plan.Rules)
	// A launch goes by the plan alone, and what it sends must be declared.
	if !plan.Operator.Policy.InForce() && !s.Launching && len(s.Ledger.Ignored) > 0 {
		s.ignores = plan.Rules.Ignoring(s.Ledger.Ignored)
	}
	return s
}

// Target is one resource, with the tags that a plan wants on it.
type Target struct {
	// Name is unique among a subject's resources.
	Name  string
	Kind  tags.Kind
	Rules *tags.Rules
	want  map[string]string
	own   map[string]string
}

// Target returns what the plan asks of a resource. own has the same meaning as in tags.Plan.Tags.
func (s *Subject) Target(name string, kind tags.Kind, own map[string]string) Target {
	if kind == tags.Network {
		return Target{Name: name, Kind: kind, Rules: s.Plan.Rules.Network, want: s.Plan.NetworkTags()}
	}
	return Target{Name: name, Kind: kind, Rules: s.Plan.Rules, want: s.Plan.Tags(kind, own), own: own}
}

func (t Target) key(cloudKey string) tags.Key {
	return tags.Key{Network: t.Kind == tags.Network, Name: t.Rules.Fold(cloudKey)}
}

// spot is one key on one resource, with all that is known about it.
type spot struct {
	*Subject
	target Target
	key    tags.Key
	entry  *Entry
	// spelling is the key as the resource has it, if it does, and have is its value there, or nil.
	spelling string
	have     *string
}

func (s *Subject) spot(t Target, key string, present tags.Index) spot {
	k := spot{Subject: s, target: t, key: t.key(key), spelling: key}
	k.entry = s.Ledger.entry(k.key)
	if spelling, value, ok := present.Find(key); ok {
		k.spelling, k.have = spelling, new(value)
	}
	return k
}

func (k spot) hasValue(value string) bool {
	return k.have != nil && *k.have == value
}

// listed returns the ledger's value with the text that the resource holds.
func (k spot) listed() (Value, bool) {
	if k.have == nil {
		return Value{}, false
	}
	v, ok := k.entry.listed(*k.have, k.target.Kind)
	if _, isOwn := k.target.own[k.spelling]; v.By == tags.ByClassDisk && !isOwn {
		// The class gives it to another disk.
		v, ok = Value{}, false
	}
	return v, ok || k.entry.AnyValue
}

// ours reports whether the resource holds a value that we may have put there.
func (k spot) ours() bool {
	_, listed := k.listed()
	return listed && !k.hasFoundValue()
}

// foreign reports whether the resource holds someone else's value. What the class gives to this one disk is not.
func (k spot) foreign() bool {
	own, isOwn := k.target.own[k.spelling]
	return k.have != nil && !k.ours() && (!isOwn || own != *k.have)
}

// reached reports whether a pass has brought the resource to this value. In a pause or a dry run the ledger can be about
// an earlier request.
func (k spot) reached(value string) bool {
	return k.Ledger.reached(k.entry, k.target.Name) && slices.ContainsFunc(k.entry.Values, func(v Value) bool { return v.Text == value && !v.Dropped })
}

// mayBeStale reports whether a read that shows the resource as requested proves nothing.
func (k spot) mayBeStale() bool {
	return slices.Contains(k.entry.Recheck, k.target.Kind) && !k.Ledger.reached(k.entry, k.target.Name)
}

func (k spot) ignored() bool {
	return !k.key.Network && k.ignores(k.key.Name)
}
