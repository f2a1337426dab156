package tagsync

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/controller/engine"
	"github.com/mcm-driver/mcm-driver/internal/controller/machines"
	"github.com/mcm-driver/mcm-driver/internal/controller/trial"
	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// trialTick is the least time between two looks at the trials, each of which goes through all Machines.
const trialTick = 200 * time.Millisecond

// trials feeds package trial with the Machines, their Nodes and the driver's answers, and carries out what it decides.
type trials struct {
	wake chan struct{}
	// pools is indexed by MachineDeployment. It is nil until the Secret has been read, and while that cannot be.
	pools map[string]*trial.Pool
	// stored is the text in the Secret. problem says why that cannot be read or written.
	stored, problem string
	// notBefore is the earliest time to write it again after a failure.
	notBefore time.Time
	// lastItems lets the machines of a pool share one list.
	lastItems []settings.ItemProgress
	// busy holds the pools in which a trial is under way or needed, so that a change of any of their Nodes can matter.
	busy map[string]bool
}

// onTrial is a settings subject's part in its pool's trials.
type onTrial struct {
	// cleared is what its last pass was allowed to change.
	cleared []settings.Item
	// items and their request are from the last answer, which was about answered.
	items    []settings.ItemProgress
	request  string
	answered fleet.Input
}

func (t *trials) nudge() {
	select {
	case t.wake <- struct{}{}:
	default:
	}
}

// restart forgets the pools when the controller stands down, since another process will change them.
func (t *trials) restart(active bool) {
	if !active {
		t.pools = nil
	}
	t.nudge()
}

// concernsTrials reports whether a change of a Machine or its Node needs a look. Those of a pool at rest do not, since an edit
// leads to an answer, and nor do those of a pool that asks for nothing.
func (c *Controller) concernsTrials(name string) bool {
	machine := c.Machines.Get(name)
	if machine == nil {
		return len(c.trials.pools) > 0
	}
	pool := fleet.DeploymentName(machine)
	return c.trials.busy[pool] || c.trials.pools[pool] != nil && c.settings.Current(name) == nil
}

func (t *trials) poolOf(machine *v1alpha1.Machine) *trial.Pool {
	if p := t.pools[fleet.DeploymentName(machine)]; p != nil {
		return p
	}
	return &trial.Pool{}
}

func (t *trials) clearedFor(s *subject) []settings.Item {
	return t.poolOf(s.Input.machine).Cleared(string(s.Input.machine.UID))
}

// take keeps the items of an answer, unless it could not tell all that the machine asks for.
func (t *trials) take(s *subject, answer *driver.UpdateMachineResponse) {
	t.nudge()
	if len(answer.Items) == 0 && answer.Reason == driver.CloudError || s.Input.Policy.Err() != nil {
		return
	}
	if !slices.Equal(answer.Items, t.lastItems) {
		t.lastItems = answer.Items
	}
	r := s.Input.reported
	r.items, r.request, r.answered = t.lastItems, trial.RequestOf(t.lastItems), s.Input.Input
}

// amend returns a subject's verdict in the light of its pool's trial.
func (t *trials) amend(s *subject) engine.Verdict {
	verdict, r := s.Verdict, s.Input.reported
	switch halt := t.poolOf(s.Input.machine).HaltOf(r.request); {
	case halt != nil && r.answered.Digest == s.Digest && verdict.Reason != driver.VMNotFound:
		verdict.Reason, verdict.Message = driver.Halted, haltMessage(halt)
	case verdict.Reason == driver.Waiting && t.problem != "":
		verdict.Reason, verdict.Message = driver.CloudError, "no trial can start, because "+t.problem
	}
	return verdict
}

func haltMessage(halt *trial.Halt) string {
	what := "its Node failed"
	if halt.Unseen {
		what = "it was deleted while the driver was not running"
	}
	return fmt.Sprintf("the machine %s went first with %s, and %s; no other machine gets this until the request changes", halt.Machine, itemList(halt.Items), what)
}

func itemList(items []settings.Item) string {
	texts := make([]string, len(items))
	for i, item := range items {
		if texts[i] = string(item); !item.Sets() {
			texts[i] = "the removal of " + texts[i]
		}
	}
	return tags.SomeOf(texts)
}

// Withheld returns the settings that a Machine must not be launched with yet, each with its last good value, or "".
func (c *Controller) Withheld(machine *v1alpha1.Machine, values map[string]string) map[string]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.trials.nudge()
	if c.readTrials(); c.trials.pools != nil {
		c.trials.pools[fleet.DeploymentName(machine)] = c.trials.poolOf(machine)
	}
	// Without a healthy machine no trial can start, and the last good value may be what keeps new Nodes from joining.
	noneCanTry := !slices.ContainsFunc(c.Machines.OfClass(machine.Spec.Class.Name), func(name string) bool {
		other := c.Machines.Active(name)
		return other != nil && machines.PoolOf(other) == machines.PoolOf(machine) && c.healthOf(other) != ""
	})
	return c.trials.poolOf(machine).Withheld(values, noneCanTry)
}

// runTrials works until ctx ends.
func (c *Controller) runTrials(ctx context.Context) {
	var timer <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.trials.wake:
		case <-timer:
		}
		c.mu.Lock()
		again := c.advanceTrials(ctx)
		c.mu.Unlock()
		if timer = nil; again > 0 {
			timer = time.After(again)
		}
		time.Sleep(trialTick)
	}
}

// advanceTrials returns how soon it must be called again even if nothing changes, or zero.
func (c *Controller) advanceTrials(ctx context.Context) (again time.Duration) {
	if !c.settings.Active() || c.DryRun {
		return 0
	}
	if c.readTrials(); c.trials.pools == nil {
		return 0
	}
	sooner := func(wait time.Duration) {
		if again == 0 || 0 < wait && wait < again {
			again = wait
		}
	}
	at := trial.Moment{Now: time.Now(), Period: c.TrialPeriod, Patience: c.ResyncPeriod, PolicyMissing: !c.resolver.Policy().InForce()}
	clear(c.trials.busy)
	for name, members := range c.machinesByPool() {
		p := c.trials.pools[name]
		first, halts := p.First, slices.Clone(p.Halts)
		sooner(p.Advance(members, at))
		c.announceTrial(p, first, halts, members)
		if c.trials.busy[name] = p.First != nil || p.Awaits(members); !c.trials.busy[name] && p.Empty() {
			delete(c.trials.pools, name)
		}
	}
	sooner(c.storeTrials(ctx))
	for s := range c.settings.Subjects() {
		if c.isNewlyCleared(s) {
			c.settings.Recheck(s)
		}
	}
	return again
}

// machinesByPool returns all Machines of each pool that asks for settings or has a state, and makes sure that it has one.
func (c *Controller) machinesByPool() map[string][]trial.Machine {
	for s := range c.settings.Subjects() {
		c.trials.pools[fleet.DeploymentName(s.Input.machine)] = c.trials.poolOf(s.Input.machine)
	}
	byPool := map[string][]trial.Machine{}
	for name := range c.trials.pools {
		byPool[name] = nil
	}
	if len(byPool) == 0 {
		return nil
	}
	for _, name := range c.Machines.Names() {
		if machine := c.Machines.Get(name); machine != nil {
			if pool := fleet.DeploymentName(machine); c.trials.pools[pool] != nil {
				byPool[pool] = append(byPool[pool], c.trialMachine(machine))
			}
		}
	}
	return byPool
}

func (c *Controller) trialMachine(machine *v1alpha1.Machine) trial.Machine {
	m := trial.Machine{Name: machine.Name, UID: string(machine.UID), Health: c.healthOf(machine), Leaving: machine.DeletionTimestamp != nil}
	switch s := c.settings.Current(machine.Name); {
	case m.Leaving:
	// A launch goes by the last readable policy, so under an unreadable one its request is not known here.
	case machine.Spec.ProviderID == "" && c.resolver.Policy().Err() == nil:
		m.Launching = true
		for name, value := range c.resolver.SettingsRequest(machine).Values {
			m.Items = append(m.Items, settings.ItemProgress{Item: settings.ItemOf(name, value), Progress: settings.Unknown})
		}
	case s == nil:
		// It asks for nothing, unless it is the policy that cannot be read.
		m.Answered, m.Idle = c.resolver.Policy().Err() == nil, true
	case s.Input.reported.answered == s.Input.Input:
		m.Answered, m.Idle = true, s.Stage == engine.Idle && !c.isNewlyCleared(s)
		m.Items, m.Request = s.Input.reported.items, s.Input.reported.request
	}
	return m
}

// healthOf is as in trial.Machine. MCM's own judgement counts too, since that is what gets a machine replaced.
func (c *Controller) healthOf(machine *v1alpha1.Machine) string {
	if phase := machine.Status.CurrentStatus.Phase; phase == v1alpha1.MachineUnknown || phase == v1alpha1.MachineFailed {
		return ""
	}
	if c.nodes == nil {
		return "no Node is expected"
	}
	if node, carries := c.nodeOf(machine); carries {
		if ready := condition.OfType(corev1.NodeReady, node.Status.Conditions); ready.Status == corev1.ConditionTrue {
			return "Ready since " + ready.LastTransitionTime.UTC().Format(time.RFC3339)
		}
	}
	return ""
}

// isNewlyCleared reports whether a subject lacks an item that its last pass was not allowed to change, and its next one is.
func (c *Controller) isNewlyCleared(s *subject) bool {
	r := s.Input.reported
	return slices.ContainsFunc(r.items, func(i settings.ItemProgress) bool {
		return (i.Progress == settings.Needed || i.Progress == settings.Started) && !slices.Contains(r.cleared, i.Item) && slices.Contains(c.trials.clearedFor(s), i.Item)
	})
}

// announceTrial raises an event for a new trial or halt, given the earlier ones, and has the conditions follow the halts.
func (c *Controller) announceTrial(p *trial.Pool, first *trial.First, halts []trial.Halt, members []trial.Machine) {
	if p.First != nil && p.First != first {
		if machine := c.Machines.Get(p.First.Machine); machine != nil {
			c.Events.Eventf(machine, corev1.EventTypeNormal, eventTrial, "this machine goes first with %s; the others follow once it has stayed healthy for %s",
				itemList(p.First.Items), c.TrialPeriod)
		}
	}
	if slices.EqualFunc(halts, p.Halts, func(a, b trial.Halt) bool { return a.Request == b.Request }) {
		return
	}
	if first != nil && p.Failed == first.UID {
		if machine, halt := c.Machines.Get(first.Machine), p.HaltOf(first.Request); machine != nil && halt != nil {
			c.Events.Event(machine, corev1.EventTypeWarning, string(driver.Halted), haltMessage(halt))
		}
	}
	for _, m := range members {
		c.report(m.Name)
	}
}
