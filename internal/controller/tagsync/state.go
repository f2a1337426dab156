package tagsync

import (
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

type stage int

const (
	idle stage = iota
	// declaring machines have yet to ask the driver whether their ledger covers their input, and storing ones
	// wait for the ledger that it asked for to be stored.
	declaring
	storing
	// ready machines wait for a pass, and running ones are in one.
	ready
	running
)

// state is what the controller remembers about one machine. After a restart, one read of the cloud rebuilds it.
type state struct {
	machine *v1alpha1.Machine
	input   fleet.Input
	stage   stage
	// editedByPolicy says that the latest edit of the requested tags was one of the operator's policy.
	editedByPolicy bool
	// readyAt is when the machine became, or will become, due for a pass. notBefore is the earliest time that
	// the driver's last answer allows.
	readyAt, notBefore time.Time
	// pass is the call whose answer is awaited. An answer from any other call is about an earlier input, and is
	// ignored.
	pass *pass

	ledger  ledgerState
	verdict verdict
	written written
	// listedIn is the setting that was last seen to list our condition among the unhealthy ones.
	listedIn string
}

// observe handles an event that concerns a machine.
func (c *Controller) observe(name string) {
	if c.refresh(name); c.states[name] != nil {
		c.reports.Add(name)
	}
}

// refresh updates a machine's state from the cached Machine. It runs in the informers' handlers and not behind a queue,
// because an edit or a pause must stop unsent writes at once.
func (c *Controller) refresh(name string) {
	machine, s, now := c.Machines.Active(name), c.states[name], c.Clock.Now()
	if s != nil && (!c.active || machine == nil || machine.UID != s.machine.UID) {
		// A deleted Machine does not cancel its pass, since the other machines in it would have to be listed again.
		if !c.active {
			s.stopPass()
		}
		s.pass = nil
		delete(c.states, name)
		c.retries.Forget(name)
		s = nil
	}
	if !c.active || machine == nil {
		return
	}
	if s != nil && s.machine == machine && s.ledger.stored == machine.Annotations[tags.RecordAnnotation] && c.resolver.Current(s.input) {
		return
	}
	input, record := c.resolver.Input(machine), machine.Annotations[tags.RecordAnnotation]
	if s == nil {
		s = &state{machine: machine, input: input, verdict: verdict{waitingSince: now}}
		c.states[name] = s
		s.ledger.replace(record)
		s.ledger.confirm(condition.Find(machine.Status.Conditions), input.Digest)
		c.restart(s)
		return
	}
	s.machine = machine
	if replaced := s.ledger.see(record); input == s.input && !replaced {
		return
	}
	edited := input.Digest != s.input.Digest
	if edited {
		c.lastEdit, s.editedByPolicy = now, input.Digest.Policy != s.input.Digest.Policy
	}
	s.input = input
	s.verdict.invalidate(edited, now)
	c.restart(s)
}

// restart sends a machine back to the first stage.
func (c *Controller) restart(s *state) {
	s.stopPass()
	s.stage, s.ledger.needed = declaring, ""
	c.retries.Forget(s.machine.Name)
	c.ledgers.Add(s.machine.Name)
	c.reports.Add(s.machine.Name)
}

// stopPass ends the machine's pass. Its other machines get a new one.
func (s *state) stopPass() {
	if s.pass != nil {
		s.pass.cancel()
		s.pass = nil
	}
}

// makeReady hands a machine to the dispatcher, for a pass no sooner than after.
func (c *Controller) makeReady(s *state, after time.Duration) {
	s.stage, s.readyAt = ready, c.Clock.Now().Add(after)
	if s.input.Class.Object == nil {
		c.takeResult(s, missingClass(s.input.Class.Name))
		return
	}
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// preparing reports whether the machine's ledger is about to be stored. One that the API server has refused is not, since
// that may last.
func (s *state) preparing() bool {
	return s.stage == declaring || s.stage == storing && !s.ledger.refused
}

// awaitsPolicyPass reports whether the machine is ready for its first pass after an edit of the policy.
func (s *state) awaitsPolicyPass() bool {
	return s.stage == ready && s.editedByPolicy && s.verdict.awaitsFirstPass()
}

func (s *state) member() fleet.Member {
	return fleet.Member{Machine: s.machine, Input: s.input, Ledger: s.ledger.current}
}

// subject returns the digest and revision that a condition has if it is about the machine's current request.
func (s *state) subject() condition.Subject {
	return condition.Subject{Digest: s.input.Digest, Revision: s.ledger.revision}
}

// stored returns the condition on the Machine.
func (s *state) stored() corev1.NodeCondition {
	return condition.Find(s.machine.Status.Conditions)
}
