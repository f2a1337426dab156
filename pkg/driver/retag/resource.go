package retag

import (
	"fmt"
	"slices"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

var ledgerKinds = map[driver.Kind]tags.Kind{
	driver.Instance: tags.Instance, driver.Disk: tags.Disk, driver.NIC: tags.NIC, driver.NetworkTags: tags.Network, driver.Volume: tags.Volume,
}

// resource is one VM, disk, NIC or volume during a pass.
type resource struct {
	subject *subject
	// Resource holds the tags as they are known now. before holds the tags of the first read.
	driver.Resource
	before map[string]string
	target ledger.Target

	// attempts holds, in order, the steps that were sent and those that were given up.
	attempts []attempt
	// halted is an error after which nothing more is sent to this resource.
	halted error
	// rereads counts the writes that failed because the tags had changed since they were read.
	rereads int
	// oneKeyAtATime is set once the cloud has refused several keys together, to find out which of them it objects to.
	oneKeyAtATime bool
	swap
	turn
}

// attempt is what became of one step.
type attempt struct {
	ledger.Step
	fate fate
	// err is nil if the step was acknowledged.
	err error
}

type fate int

const (
	acknowledged fate = iota
	// refused steps got a refusal that is known to be their own, and not that of another step in the request. Those that
	// were refusedAfterRoom got it only once a tag had been removed for them.
	refused
	refusedAfterRoom
	// rewritten steps were acknowledged, and the reply showed another value.
	rewritten
	// unanswered steps may or may not take effect. Those that are resent go into a smaller request.
	unanswered
	resent
	// skipped steps were not written, and show nothing about the cloud.
	skipped
)

func newResource(s *subject, observed driver.Resource) (*resource, error) {
	kind, ok := ledgerKinds[observed.Kind]
	if !ok || (kind == tags.Volume) != s.isVolume() || kind == tags.Network && s.Plan.Rules.Network == nil {
		return nil, driver.Refusal(driver.CloudError, fmt.Sprintf("the provider reported a resource of the unknown kind %q", observed.Kind))
	}
	return &resource{subject: s, Resource: observed, before: observed.Tags, target: s.Target(observed.String(), kind, observed.Own)}, nil
}

func (r *resource) diff() ledger.Delta {
	return r.subject.Diff(r.target, r.Tags)
}

// work returns the steps that a pass would start with.
func (r *resource) work() []ledger.Step {
	d := r.diff()
	return slices.Concat(unheld(d.Set), unheld(d.Drop), r.putBack(d, nil))
}

func unheld(steps []ledger.Step) []ledger.Step {
	return where(steps, func(step ledger.Step) bool { return step.Hold == "" })
}

func where(steps []ledger.Step, keep func(ledger.Step) bool) (kept []ledger.Step) {
	for _, step := range steps {
		if keep(step) {
			kept = append(kept, step)
		}
	}
	return kept
}

// attemptsAt returns what became of a step so far.
func (r *resource) attemptsAt(step ledger.Step) (found []attempt) {
	for _, a := range r.attempts {
		if a.fate != resent && a.Remove == step.Remove && a.Value == step.Value && r.fold(a.Key) == r.fold(step.Key) {
			found = append(found, a)
		}
	}
	return found
}

// failure returns the error for which a step was given up, or nil.
func (r *resource) failure(step ledger.Step) error {
	if attempts := r.attemptsAt(step); len(attempts) > 0 {
		return attempts[len(attempts)-1].err
	}
	return nil
}

func (r *resource) fold(key string) string {
	return r.target.Rules.Fold(key)
}

// end records what became of steps.
func (r *resource) end(steps []ledger.Step, fate fate, err error) {
	for _, step := range steps {
		r.attempts = append(r.attempts, attempt{step, fate, err})
	}
}
