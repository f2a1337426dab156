package model

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

// This file has the steps that are passes.

func (m *model) cleanPass() results {
	// A resource with an accepted write is busy, and the driver would rightly wait for it.
	if m.held {
		m.land()
	}
	m.logf("clean pass")
	return m.checkedPass(m.t.Context(), conditions{})
}

// troubledPass is a pass in which calls fail, lose their replies, land late or read an earlier state.
func (m *model) troubledPass() {
	stale, holds, lands := m.oneIn(2), m.modes.holdsWrites && m.oneIn(3), !m.oneIn(4)
	// The simulator checks the number of tags only when it accepts a write.
	if m.name == "aws" && slices.ContainsFunc(m.resources(), m.crowded) {
		holds = false
	}
	m.logf("troubled pass, stale reads: %t, held writes: %t", stale, holds)
	m.trouble = func(call sim.Call) sim.Fault {
		switch {
		case call.Kind == sim.Read && stale:
			return pick(m, sim.StaleRead, sim.StaleRead, sim.None)
		case call.Kind == sim.TagWrite && holds && m.oneIn(3):
			m.holdWrite()
		case call.Kind == sim.TagWrite:
			return pick(m, sim.LostReply, sim.LateWrite, sim.ServerError, sim.None, sim.None, sim.None, sim.None)
		case m.held && lands && m.name != "aws" && m.oneIn(4):
			m.land()
		}
		return sim.None
	}
	// EC2 answers a held write as if it had landed, which misleads the driver as a stale read does.
	m.checkedPass(m.t.Context(), conditions{stale: stale || holds && m.name == "aws", interrupted: true})
}

// blindPass is a pass in which all reads fail, or those of one kind of resource.
func (m *model) blindPass() {
	fault := pick(m, sim.ServerError, sim.ServerError, sim.Denied)
	kind := pick(m, []string{""}, []string{""}, []string{"instance", "virtualmachine"}, []string{"disk", "volume"}, []string{"disk", "volume"}, []string{"interface"})
	m.logf("pass that fails to read %q: %s", kind, faultNames[fault])
	m.trouble = func(call sim.Call) sim.Fault {
		if call.Kind == sim.Read && slices.ContainsFunc(kind, func(word string) bool { return strings.Contains(strings.ToLower(call.Action), word) }) {
			return fault
		}
		return sim.None
	}
	m.checkedPass(m.t.Context(), conditions{interrupted: true})
}

// cancelledPass is a pass that the controller gives up at one of its calls. The writes that are under way arrive.
func (m *model) cancelledPass() {
	left := m.random.IntN(4 * len(m.members))
	m.logf("pass cancelled after %d calls", left)
	ctx, cancel := context.WithCancel(m.t.Context())
	defer cancel()
	m.trouble = func(sim.Call) sim.Fault {
		if left--; left < 0 {
			cancel()
		}
		return sim.None
	}
	m.checkedPass(ctx, conditions{interrupted: true})
}

// killedPass is a pass whose driver dies at one of its writes. No write that it sends afterwards arrives.
func (m *model) killedPass() {
	left := m.random.IntN(2 * len(m.members))
	m.logf("pass killed after %d writes", left)
	ctx, kill := context.WithCancel(m.t.Context())
	defer kill()
	m.trouble = func(call sim.Call) sim.Fault {
		if call.Kind == sim.TagWrite {
			if left--; left < 0 {
				kill()
				return sim.ServerError
			}
		}
		return sim.None
	}
	m.checkedPass(ctx, conditions{interrupted: true})
	m.restart()
}

// sweeps are passes in which nothing goes wrong but what lasts. The first may only find that a refusal has ended,
// and each denied resource may cost one more. The next must do all that can be done, and the last change nothing.
func (m *model) sweeps() {
	m.cleanPass()
	for _, denied := range m.denied {
		if denied {
			m.cleanPass()
		}
	}
	heard := m.cleanPass()
	// The simulator ends a slow update of a VM only after so many direct reads, however much time passes.
	for range m.modes.slowPolls {
		if anyTransient(heard) {
			heard = m.cleanPass()
		}
	}
	// A late write that lands after the pass has read is the next pass's to mend.
	if slices.Contains(slices.Collect(maps.Values(m.overtaken)), true) {
		return
	}
	m.checkNothingIsHeldUp(heard)
	before, late := m.snapshot(), m.world.Late()
	if m.cleanPass(); m.world.Late() == late && !contended(slices.Collect(maps.Values(heard))...) && !anyTransient(heard) {
		m.checkUnchanged(before, "a needless sweep")
	}
}

// editTwice makes an edit, and then reverts or follows it while the cloud's reads still show the tags from before.
// The driver knows that it has written since, so it must not take those reads for proof.
func (m *model) editTwice() {
	m.land()
	m.cleanPass()
	m.wait(0)
	pick(m, m.edit, m.move)()
	between := m.cleanPass()
	pick(m, m.revert, m.revert, m.edit, m.move)()
	m.logf("pass with stale reads")
	m.trouble = func(call sim.Call) sim.Fault {
		return map[bool]sim.Fault{true: sim.StaleRead, false: sim.None}[call.Kind == sim.Read]
	}
	heard := m.checkedPass(m.t.Context(), conditions{stale: true})
	for _, r := range m.resources() {
		x, name := m.expect(r.identity), r.owner.Name
		if x.frozen || x.paused || x.noPolicy || m.isDenied(r) || m.crowded(r) || m.refusesAny() {
			continue
		}
		wrong := slices.DeleteFunc(m.differences(r), func(key string) bool {
			return (x.source[key] == "" || x.source[key] == defaults) && m.histories[place{r.name, key}].wouldGuess()
		})
		if len(wrong) > 0 && between[name].Reason == driver.Synced && heard[name].Reason == driver.Synced {
			m.fatalf("%s is Synced by a stale read, and %s has %s=%q", name, r.name, wrong[0], r.Tags[wrong[0]])
		}
	}
}

func anyTransient(heard results) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(heard)), func(resp *driver.UpdateMachineResponse) bool { return resp.Transient })
}
