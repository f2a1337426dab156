// Package ledger compares a resource's tags with a plan, and keeps the ledger: the list of the values that the driver has
// asked the cloud for on one subject, which is a machine or a persistent volume. It does no I/O.
//
// A value in the ledger is ours, and only ours may be removed. Any other is foreign. A foreign value that was on a
// resource before a policy first set its key there is found. A value that is no longer requested is dropped.
//
// A pass takes a Subject through four calls:
//
//	Declare  enters the requested values. They must be stored before they are written.
//	Note     enters what a read has shown and a write would destroy. That must be stored first too.
//	Diff     lists the steps that bring one resource to the plan, each with the Hold that keeps it from being written, if any.
//	Settle   records what became of the steps, and lets go of the values that can no longer be on any resource.
package ledger

import (
	"slices"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Ledger is stored in tags.LedgerAnnotation.
type Ledger struct {
	Version int `json:"version"`
	// Revision counts the changes of what is requested. The condition's message repeats it. When an edit is reverted,
	// the digest is the same as before, and only the revision shows that an old condition is out of date.
	Revision int `json:"revision"`
	// Tags and Network are indexed by the cloud's key, in the form in which the cloud compares keys.
	Tags    map[string]*Entry `json:"tags,omitempty"`
	Network map[string]*Entry `json:"network,omitempty"`
	// Resources names the resources that a pass has found to belong to the subject.
	Resources []string `json:"resources,omitempty"`
	// RefusedSwaps lists the full resources on which an old key was removed to make room for a new one that the cloud
	// then refused. That is not tried again until the Revision changes.
	RefusedSwaps map[string]RefusedSwap `json:"refusedSwaps,omitempty"`
	// Ignored holds the patterns under the last policy's ignored, which stay in force while its Secret is missing.
	Ignored []string `json:"ignored,omitempty"`

	// withUnknown is the stored form, if that has fields which this version does not know.
	withUnknown string
}

// RefusedSwap is the reason and message of a refusal.
type RefusedSwap struct {
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// Entry is all that the ledger says about one key.
type Entry struct {
	// Values are in the order in which they were last requested. Of those requested together, the strongest is last.
	Values []Value `json:"values,omitempty"`
	// AnyValue marks a key from format 1, which did not list values. Whatever the key holds is ours.
	AnyValue bool `json:"anyValue,omitempty"`
	// Found holds, per resource, the value that was there before the policy set the key.
	Found map[string]Found `json:"found,omitempty"`
	// FirstRead is set from when the policy gets the key until all resources have been read for what they hold.
	FirstRead *FirstRead `json:"firstRead,omitempty"`
	// Replaced holds, per resource, a foreign value that we are about to overwrite, so that it can be reported whatever
	// happens to the write's reply.
	Replaced map[string]string `json:"replaced,omitempty"`
	// Displaced holds, per full resource, our value that may be removed to make room for a new key, so that it can be put
	// back if the new key is refused.
	Displaced map[string]string `json:"displaced,omitempty"`

	// The remaining fields only track progress. If an update of them is lost, a request is repeated at worst.

	// New says that no pass has finished since the request changed. Behind lists the resources that do not have the
	// requested value yet. A difference on any other resource is drift: someone else has changed it.
	New    bool     `json:"new,omitempty"`
	Behind []string `json:"behind,omitempty"`
	// Recheck lists the kinds of resource on which the request went back to a recent state. A stale read would show
	// that state, so they are written even if the read shows no difference.
	Recheck KindList `json:"recheck,omitempty"`
	// Inherited says that the launch gave the disks the VM's tag in place of their own, and that no pass has corrected
	// that yet.
	Inherited bool `json:"inherited,omitempty"`
	// Written is when the key was last written. It is cleared once LateWrites has passed.
	Written time.Time `json:"written,omitzero"`
	// Unanswered counts the recent writes whose outcome is unknown. Each of them may still take effect.
	Unanswered int `json:"unanswered,omitempty"`
	// Reverts counts the passes in a row that found drift.
	Reverts int `json:"reverts,omitempty"`
	// Returns counts, per resource, how often a dropped value came back after its removal.
	Returns map[string]int `json:"returns,omitempty"`
}

const (
	// allResources stands in Entry.Behind for a list that the ledger has no room for.
	allResources = "*"
	// released stands in Entry.Returns for a value that has come back so often that it counts as foreign.
	released = -1
)

// Value is one value that we declared.
type Value struct {
	Text string      `json:"value"`
	Kind tags.Kind   `json:"kind,omitempty"`
	By   tags.Author `json:"by,omitempty"`
	// Dropped says that the value is not requested any more. Gone says that no resource had it at the end of the last
	// pass.
	Dropped bool `json:"dropped,omitempty"`
	Gone    bool `json:"gone,omitempty"`
}

// Confirm records that every resource had the requested tags at a time after our last write, and reports whether that
// changed the ledger. After a restart, a True condition with the ledger's Revision proves this, and so replaces the
// progress that was never stored.
func (l *Ledger) Confirm(at time.Time) (changed bool) {
	for _, e := range l.entries {
		if e.New || len(e.Behind) > 0 {
			e.New, e.Behind, e.Recheck, e.Inherited, e.Written = false, nil, nil, false, at.UTC()
			changed = true
		}
	}
	return changed
}

func (l *Ledger) section(network bool) map[string]*Entry {
	if network {
		return l.Network
	}
	return l.Tags
}

func (l *Ledger) entries(yield func(tags.Key, *Entry) bool) {
	for _, network := range []bool{false, true} {
		for name, e := range l.section(network) {
			if !yield(tags.Key{Network: network, Name: name}, e) {
				return
			}
		}
	}
}

// entry returns a key's entry, or an empty one that is not part of the ledger.
func (l *Ledger) entry(key tags.Key) *Entry {
	if e := l.section(key.Network)[key.Name]; e != nil {
		return e
	}
	return &Entry{}
}

// put makes an entry part of the ledger.
func (l *Ledger) put(key tags.Key, e *Entry) {
	l.section(key.Network)[key.Name] = e
}

// reached reports whether a pass has brought a resource to what an entry requests.
func (l *Ledger) reached(e *Entry, resource string) bool {
	return !e.New && !slices.Contains(e.Behind, resource) && !slices.Contains(e.Behind, allResources) &&
		(len(l.Resources) == 0 || slices.Contains(l.Resources, resource))
}

// current returns the values that are not dropped.
func (e *Entry) current() []Value {
	return slices.DeleteFunc(slices.Clone(e.Values), func(v Value) bool { return v.Dropped })
}

// listed returns the latest of the values that has this text and applies to this kind of resource. What a class gives to
// a single disk comes last, since that may be another disk.
func (e *Entry) listed(text string, kind tags.Kind) (latest Value, ok bool) {
	for _, v := range e.Values {
		if v.Text == text && v.Kind.Reaches(kind) && (!ok || v.By != tags.ByClassDisk) {
			latest, ok = v, true
		}
	}
	return latest, ok
}

// Winner returns the value that is requested for a kind of resource. It leaves out what a class gives to single disks.
func (e *Entry) Winner(kind tags.Kind) (Value, bool) {
	for _, v := range slices.Backward(e.Values) {
		if !v.Dropped && v.By != tags.ByClassDisk && v.Kind.Reaches(kind) {
			return v, true
		}
	}
	return Value{}, false
}

func (v Value) same(other Value) bool {
	return v.Text == other.Text && v.Kind == other.Kind
}

func valuesOf(planned []tags.Value) []Value {
	values := make([]Value, len(planned))
	for i, v := range planned {
		values[i] = Value{Text: v.Text, Kind: v.Kind, By: v.By}
	}
	return values
}

func withEntry[K comparable, V any](m map[K]V, key K, value V) map[K]V {
	if m == nil {
		m = map[K]V{}
	}
	m[key] = value
	return m
}
