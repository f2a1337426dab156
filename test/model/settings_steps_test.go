package model

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/awssim"
	"github.com/mcm-driver/mcm-driver/test/sim/azuresim"
)

func (m *settingsModel) step() {
	var lots []func()
	for _, choice := range []struct {
		weight int
		step   func()
	}{
		{8, m.editValues}, {3, m.revert}, {2, m.mistype}, {2, m.pause}, {3, m.follow}, {7, m.editClass}, {3, m.editPolicy}, {3, m.changePolicyState},
		{4, m.copyToAll}, {2, m.editTag}, {6, func() { m.writeAsOther(m.anyNode()) }}, {2, m.refuse},
		{14, m.work}, {5, m.sweep}, {8, m.troubledPass}, {3, m.killedPass}, {2, m.cancelledPass}, {3, m.eventfulPass}, {2, m.failingPass}, {2, m.takeOver},
		{2, m.editBackAndForth}, {3, m.failATrial}, {1, m.loseAnAuthor}, {1, m.failARemoval},
		{12, m.letTimePass}, {2, m.land}, {2, m.restart}, {2, m.outage}, {1, m.failStore},
		{4, func() { m.launch() }}, {2, m.scaleDown}, {4, m.failFirst}, {1, func() { m.fail(m.anyNode()) }}, {4, m.mendNodes},
	} {
		lots = append(lots, slices.Repeat([]func(){choice.step}, choice.weight)...)
	}
	if len(m.running()) == 0 {
		m.launch()
	}
	pick(m.model, lots...)()
}

func (m *settingsModel) anyNode() *node {
	return pick(m.model, m.running()...)
}

func (m *settingsModel) letTimePass() {
	m.wait(pick(m.model, 10*time.Second, time.Minute, trialPeriod, trialPeriod, lateWrites, lateWrites, driftPeriod))
	if m.times.CoolDowns && m.oneIn(4) {
		m.wait(9 * time.Hour)
	}
}

// edit changes the template. Now and then MCM has copied it to only some machines by the next step.
func (m *settingsModel) edit(change func(*template)) {
	m.formerTemplate = m.template
	change(&m.template)
	m.logf("template: %+v", m.template)
	slow := m.oneIn(5)
	for _, n := range m.nodes {
		if slow && m.oneIn(2) {
			m.logf("    not copied to %s", n.Name)
		} else {
			n.template = m.template
		}
	}
}

func (m *settingsModel) copyToAll() {
	m.logf("all machines have the template %+v", m.template)
	for _, n := range m.nodes {
		n.template = m.template
	}
}

func (m *settingsModel) editValues() {
	m.edit(func(t *template) { t.values = m.changed(t.values, 4) })
}

func (m *settingsModel) revert() {
	if former := m.formerTemplate; m.oneIn(2) {
		m.edit(func(t *template) { *t = former })
		return
	}
	m.stopRefusing()
	m.setClass(m.formerClass)
}

func (m *settingsModel) mistype() {
	m.edit(func(t *template) {
		if t.mistyped != "" || m.oneIn(2) {
			t.mistyped = ""
			return
		}
		t.mistyped, t.misspelt = pick(m.model, append(slices.Sorted(maps.Keys(t.values)), m.names[0])...), m.oneIn(2)
	})
}

func (m *settingsModel) pause() {
	m.edit(func(t *template) { t.paused = m.toggle(t.paused) })
}

func (m *settingsModel) follow() {
	m.edit(func(t *template) { t.follow = !t.follow || m.oneIn(2) })
}

func (m *settingsModel) editClass() {
	c := m.classWish
	switch lot := m.random.IntN(10); {
	case lot == 0:
		c.large = m.toggle(c.large)
	case lot < 4:
		// A class that the cloud refuses launches nothing, with or without settings.
		m.stopRefusing()
		c.values = m.changed(c.values, 4)
	case lot < 6 && len(c.entries) > 0:
		c.entries = c.entries[1:]
	default:
		most := map[bool]int{true: 1, false: 2}[m.name == "azure"]
		c.entries = append(slices.Clone(c.entries[max(0, len(c.entries)+1-most):]), fmt.Sprint("e", m.next()))
	}
	m.setClass(c)
}

// editPolicy edits only a policy that can be read, so that the checks know what the driver has last seen of it.
func (m *settingsModel) editPolicy() {
	m.policy, m.policyValues = readable, m.changed(m.policyValues, 2)
	m.logf("policy: %v", m.policyValues)
}

func (m *settingsModel) changePolicyState() {
	if m.policy != readable || m.policyPaused {
		m.policy, m.policyPaused = readable, false
	} else if m.oneIn(2) {
		m.policy = pick(m.model, missing, missing, unreadable, readable)
		m.policyPaused = m.policy == readable
	}
	m.logf("the policy is %v, paused: %t", m.policy, m.policyPaused)
}

// editTag checks that no trouble with settings holds up a tag.
func (m *settingsModel) editTag() {
	m.edit(func(t *template) { t.tag = fmt.Sprint("v", m.next()) })
	nodes := slices.DeleteFunc(m.running(), func(n *node) bool { return m.frozen(n, byPool) || n.template.tag == "" })
	for round := 0; len(nodes) > 0; round++ {
		answers := m.call(m.t.Context(), false, nodes...)
		nodes = slices.DeleteFunc(nodes, func(n *node) bool {
			resp := answers[n.Name]
			if resp.Ledger != "" {
				n.Ledger = resp.Ledger
			}
			// Azure takes one operation on a VM at a time.
			if round < 8 && (resp.Reason == driver.LedgerNeeded || resp.Transient && m.name == "azure") {
				return false
			}
			if has := m.world.Resources(n.Name)[0].Tags["k0"]; resp.Reason != driver.Synced || has != n.template.tag {
				m.fatalf("%s has the tag %q, and the result %s: %s", n.Name, has, resp.Reason, resp.Message)
			}
			return true
		})
		m.wait(time.Duration(round) * 20 * time.Second)
	}
}

func (m *settingsModel) writeAsOther(n *node) {
	m.observe()
	n.meddledAt = time.Now()
	switch lot := m.random.IntN(6); {
	case lot < 2:
		name := pick(m.model, m.names...)
		value := m.anyValue(name)
		m.logf("another writer sets %s=%s on %s", name, value, n.Name)
		m.sim.PutSetting(n.Name, name, value)
	case len(n.entries) > 3 || lot == 2 && len(n.entries) > 0:
		entry := pick(m.model, n.entries...)
		m.logf("another writer takes %s off %s", entry, n.Name)
		m.sim.PutEntry(n.Name, entry, false)
	default:
		m.addAsOther(n, m.world.Late() > 0)
	}
	n.values, n.entries = m.valuesOf(n), m.sim.Entries(n.Name)
}

// takeOver lets another writer put back an entry that was once ours, and that the driver has since let go of.
func (m *settingsModel) takeOver() {
	n := m.anyNode()
	m.observe()
	for _, entry := range slices.Sorted(maps.Keys(n.mustGo)) {
		if slices.Contains(slices.Concat(n.entries, m.classWish.entries, m.formerClass.entries), entry) || strings.Contains(n.SettingsLedger, entry+`"`) {
			continue
		}
		m.logf("another writer puts %s back on %s", entry, n.Name)
		m.sim.PutEntry(n.Name, entry, true)
		delete(n.mayGo, entry)
		delete(n.mustGo, entry)
		delete(n.carried, item{entry, gone})
		n.atRisk[entry] = m.world.Late() > 0 && m.name == "aws"
		n.meddledAt, n.entries = time.Now(), m.sim.Entries(n.Name)
		return
	}
}

// addAsOther is told whether a write that was prepared earlier has yet to arrive. EC2 replaces an interface's groups whole
// and takes no precondition, so that write alone may lose the entry.
func (m *settingsModel) addAsOther(n *node, writeOnItsWay bool) {
	entry := fmt.Sprint("theirs", m.next())
	m.logf("another writer puts %s on %s", entry, n.Name)
	m.sim.PutEntry(n.Name, entry, true)
	n.meddledAt, n.entries = time.Now(), append(n.entries, entry)
	if writeOnItsWay && m.name == "aws" {
		n.atRisk[entry] = true
	}
}

func (m *settingsModel) refuse() {
	m.stopRefusing()
	expected := m.expected(m.anyNode())
	if name := pick(m.model, m.names...); expected[name].by != byClass && expected[name].value != m.classValues[name] {
		m.refuseValue(name, expected[name].value)
	}
}

func (m *settingsModel) refuseValue(name, value string) {
	m.logf("the cloud refuses %s=%s", name, value)
	m.refusals = append(m.refusals, m.world.RefuseSetting(name, value))
}

func (m *settingsModel) stopRefusing() {
	for _, stop := range m.refusals {
		m.logf("the refusal ends")
		stop()
	}
	m.refusals = nil
}

func (m *settingsModel) land() {
	m.observe()
	m.model.land()
	m.observe()
}

// passWith makes one pass, of all machines if none is due, whose calls meet this trouble.
func (m *settingsModel) passWith(ctx context.Context, trouble func(sim.Call) sim.Fault) {
	if m.tick(); len(m.due()) == 0 {
		m.checkDrift()
	}
	m.trouble = trouble
	m.pass(ctx)
	m.trouble = nil
}

func (m *settingsModel) troubledPass() {
	blind, late := m.oneIn(5), m.world.Late()
	m.logf("troubled pass, reads fail: %t", blind)
	start := time.Now()
	m.throttles = true
	defer func() { m.throttles = false }()
	m.passWith(m.t.Context(), func(call sim.Call) sim.Fault {
		switch {
		case call.Kind == sim.SettingWrite:
			return pick(m.model, sim.LostReply, sim.LateWrite, sim.LateWrite, sim.ServerError, sim.Denied, sim.None)
		case blind:
			return pick(m.model, sim.ServerError, sim.Denied, sim.None, sim.None)
		}
		return sim.None
	})
	// The limit on a late write includes the time that it takes to show.
	if late == 0 {
		m.lateSince = start.Add(-m.times.Lag - time.Second)
	}
}

// failingPass is a pass whose changes the cloud accepts, and then fails to make.
func (m *settingsModel) failingPass() {
	m.land()
	m.logf("failing pass")
	switch cloud := m.cloud.(type) {
	case *awssim.Server:
		cloud.FailModifications(true)
		defer cloud.FailModifications(false)
	case *azuresim.Server:
		cloud.Fail("VirtualMachines.Update", azuresim.Failure{Status: http.StatusOK, Code: "InternalExecutionError", Message: "The update failed."})
		defer cloud.Fail("VirtualMachines.Update", azuresim.Failure{})
		m.failsUpdates = true
		defer func() { m.failsUpdates = false }()
	}
	m.passWith(m.t.Context(), func(call sim.Call) sim.Fault {
		m.changesFailed = m.changesFailed || call.Kind == sim.SettingWrite
		return sim.None
	})
}

// cancelledPass is a pass whose answers are lost. The writes that are under way arrive.
func (m *settingsModel) cancelledPass() {
	m.logf("cancelled pass")
	ctx, cancel := context.WithCancel(m.t.Context())
	defer cancel()
	m.passWith(ctx, func(call sim.Call) sim.Fault {
		if call.Kind == sim.SettingWrite || m.oneIn(8) {
			cancel()
		}
		return sim.None
	})
}

// killedPass is a pass whose driver dies just after one of its writes.
func (m *settingsModel) killedPass() {
	m.logf("killed pass")
	ctx, kill := context.WithCancel(m.t.Context())
	defer kill()
	m.passWith(ctx, func(call sim.Call) sim.Fault {
		if call.Kind == sim.SettingWrite && !m.oneIn(3) {
			kill()
			m.down = true
		}
		return sim.None
	})
	if m.down {
		m.outage()
	}
}

// eventfulPass is a pass during which Nodes fail and others write, both after its read and just before a write arrives.
func (m *settingsModel) eventfulPass() {
	m.logf("eventful pass")
	var writing *node
	m.meanwhile = func(n *node) {
		writing = n
		pick(m.model, m.writeAsOther, m.writeAsOther, m.fail, func(*node) {})(n)
		m.tick()
	}
	m.passWith(m.t.Context(), func(call sim.Call) sim.Fault {
		if call.Kind == sim.SettingWrite && m.oneIn(2) {
			m.addAsOther(writing, true)
		}
		return sim.None
	})
	m.meanwhile = nil
}

// outage is a time in which no driver runs.
func (m *settingsModel) outage() {
	m.logf("the driver is down")
	m.down = true
	for range m.random.IntN(4) {
		if len(m.running()) > 0 {
			pick(m.model, m.failFirst, m.mendNodes, m.scaleDown, m.letTimePass, m.editValues)()
			m.tick()
		}
	}
	m.restart()
}

func (m *settingsModel) failStore() {
	m.storeFails = m.toggle(m.storeFails)
	m.logf("the trials cannot be stored: %t", m.storeFails)
}

// first returns the machine that goes first, or nil.
func (m *settingsModel) first() *node {
	for _, n := range m.running() {
		if m.trials.First != nil && m.trials.First.UID == n.UID {
			return n
		}
	}
	return nil
}

func (m *settingsModel) failFirst() {
	if n := m.first(); n != nil {
		if m.fail(n); m.oneIn(3) {
			m.recover(n)
		}
	}
}

func (m *settingsModel) fail(n *node) {
	m.logf("the Node of %s fails", n.Name)
	m.noteFailure(n)
	n.health = ""
}

func (m *settingsModel) recover(n *node) {
	m.logf("the Node of %s is Ready", n.Name)
	n.health = fmt.Sprint("Ready ", m.next())
}

// mendNodes lets each failed Node recover, or MCM replace its machine.
func (m *settingsModel) mendNodes() {
	for _, n := range m.running() {
		switch {
		case n.health != "":
		case m.oneIn(2):
			m.recover(n)
		default:
			if m.remove(n); !m.down {
				m.launch()
			}
		}
	}
}

// scaleDown seldom goes to zero.
func (m *settingsModel) scaleDown() {
	n := m.first()
	if n == nil || m.oneIn(2) {
		n = m.anyNode()
	}
	if len(m.nodes) > 2 {
		m.remove(n)
	} else if m.oneIn(4) {
		for _, n := range m.running() {
			m.remove(n)
		}
	}
}

// remove drains a Node, which fails once its VM is gone, and then deletes the Machine.
func (m *settingsModel) remove(n *node) {
	m.logf("%s is deleted", n.Name)
	m.land()
	n.leaving = true
	m.tick()
	m.cloud.RemoveVM(n.Name)
	n.health = ""
	m.tick()
	m.nodes = slices.DeleteFunc(m.nodes, func(other *node) bool { return other == n })
	m.tick()
}
