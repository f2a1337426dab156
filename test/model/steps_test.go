package model

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

// lateWrites is how long a write may take to land and to show in reads.
const lateWrites = 5 * time.Minute

func pick[T any](m *model, from []T) T {
	return from[m.random.IntN(len(from))]
}

func (m *model) step() {
	steps := []func(){
		m.edit, m.edit, m.edit, m.rename, m.revert, m.otherWriter, m.otherWriter, m.fillOrEmpty, m.refuse, m.deny, m.pause, m.mistype,
		m.troubledPass, m.troubledPass, m.troubledPass, m.troubledPass, m.killedPass, m.sweeps, m.sweeps, m.land, m.moveVolume,
		m.launch, m.editTwice, m.forge,
		func() { m.logf("kill"); m.restart() },
		func() { m.wait(pick(m, []time.Duration{time.Minute, 4 * time.Minute, 10 * time.Minute})) },
	}
	if !m.plain {
		steps = append(steps, m.edit, m.compete, m.compete, m.move, m.move, m.changePolicyState, m.changePolicyState, m.ignore)
	}
	pick(m, steps)()
}

func (m *model) ask(all entries) {
	m.previous, m.entries = m.entries, all
	classTags := all.of(class, "vm")
	classTags["tier"] = "a"
	m.class.ProviderSpec.Raw = m.cloud.Spec("shoot", classTags)
	m.logf("ask for %v", all)
}

func (m *model) existingEntry() (entry, bool) {
	all := slices.SortedFunc(maps.Keys(m.entries), func(a, b entry) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	if len(all) == 0 {
		return entry{}, false
	}
	return pick(m, all), true
}

// edit drops entries more often the more there are, so that keys keep coming and going.
func (m *model) edit() {
	all, e := maps.Clone(m.entries), m.anyEntry(pick(m, keys))
	if old, ok := m.existingEntry(); ok && m.random.IntN(8) < len(all) {
		delete(all, old)
	} else {
		all[e] = pick(m, []string{ours + "-" + e.source + "0", ours + "-" + e.source + "1", shared})
	}
	m.ask(all)
}

func (m *model) rename() {
	if from, ok := m.existingEntry(); ok {
		all := maps.Clone(m.entries)
		delete(all, from)
		all[entry{from.source, from.kind, pick(m, keys)}] = m.entries[from]
		m.ask(all)
	}
}

func (m *model) revert() {
	m.ask(m.previous)
}

// toggle turns trouble on seldom and off often, so that most passes can do their work.
func (m *model) toggle(on bool) bool {
	return !on && m.random.IntN(3) == 0
}

func (m *model) pause() {
	m.paused = m.toggle(m.paused)
	m.logf("paused: %t", m.paused)
}

func (m *model) mistype() {
	m.doubt = m.toggle(m.doubt)
	m.logf("doubt: %t", m.doubt)
}

func (m *model) refuse() {
	key := pick(m, keys)
	m.refused[key] = m.toggle(m.refused[key])
	m.world.Refuse(key, map[bool]sim.Refusal{true: pick(m, []sim.Refusal{sim.Policy, sim.Invalid})}[m.refused[key]])
	m.logf("%s refused: %t", key, m.refused[key])
}

// deny keeps to one machine and one volume. The driver may take a right that several lack for one that all lack.
func (m *model) deny() {
	r := pick(m, slices.DeleteFunc(m.resources(), func(r sim.Resource) bool { return r.Machine != m.members[0].Name && r.Machine != "pv-csi" }))
	m.denied[r.ID] = m.toggle(m.denied[r.ID])
	m.world.Deny(r.ID, m.denied[r.ID])
	m.logf("%s denied: %t", r.ID, m.denied[r.ID])
}

func (m *model) otherWriter() {
	r, key := pick(m, m.resources()), pick(m, keys)
	at := place{r.ID, key}
	_, present := r.Tags[key]
	m.serial++
	m.world.EditTags(r.ID, func(all kv) {
		switch {
		case present && m.random.IntN(3) == 0:
			delete(all, key)
			m.erased[at] = true
		case present || !m.full(r):
			all[key] = fmt.Sprint("theirs", m.serial)
		}
		m.logf("another writer leaves %s=%q on %s", key, all[key], r.ID)
	})
	// The evidence of an earlier overwrite is gone.
	delete(m.unreported, at)
	delete(m.protected, at)
}

func (m *model) limit() int {
	return map[string]int{"aws": 50, "azure": 50, "gcp": 64}[m.name]
}

func (m *model) full(r sim.Resource) bool {
	return len(r.Tags) >= m.limit()
}

func crowded(r sim.Resource) bool {
	_, ok := r.Tags["filler0"]
	return ok
}

func (m *model) fillOrEmpty() {
	all := m.resources()
	if i := slices.IndexFunc(all, crowded); i >= 0 && m.random.IntN(3) == 0 {
		m.empty(all[i])
		return
	}
	r := pick(m, all)
	m.world.EditTags(r.ID, func(all kv) {
		for i := 0; len(all) < m.limit(); i++ {
			all[fmt.Sprint("filler", i)] = "x"
		}
	})
	m.logf("fill %s", r.ID)
}

func (m *model) empty(r sim.Resource) {
	if crowded(r) {
		m.world.EditTags(r.ID, func(all kv) {
			maps.DeleteFunc(all, func(key, _ string) bool { return strings.HasPrefix(key, "filler") })
		})
		m.logf("empty %s", r.ID)
	}
}

// wait lets time pass.
func (m *model) wait(d time.Duration) {
	time.Sleep(d)
	m.keepDeadlines()
	m.world.CatchUp()
	m.logf("wait %v", d)
}

// keepDeadlines sees that no write lands later than the driver allows for.
func (m *model) keepDeadlines() {
	if m.world.Late() > 0 && time.Since(m.lateSince) >= lateWrites {
		m.land()
	}
}

func (m *model) land() {
	before := m.snapshot()
	m.logf("%d late writes land", m.world.Late())
	m.world.Land()
	for _, r := range m.resources() {
		for _, key := range keys {
			old, had := before[r.ID].Tags[key]
			if _, wasWanted := m.lateKeys[key]; had && !strings.HasPrefix(old, ours) && r.Tags[key] != old && !wasWanted {
				m.fatalf("a late write took %s=%s off %s", key, old, r.ID)
			}
			if r.Tags[key] != old {
				delete(m.protected, place{r.ID, key})
			}
			if _, has := r.Tags[key]; had && !has {
				m.erased[place{r.ID, key}] = true
				delete(m.unreported, place{r.ID, key})
			}
		}
	}
	clear(m.lateKeys)
}

// troubledPass is a pass in which calls fail, lose their replies, land late or read an earlier state.
func (m *model) troubledPass() {
	stale := m.random.IntN(2) == 0
	m.logf("troubled pass, stale reads: %t", stale)
	faults := map[sim.CallKind][]sim.Fault{
		sim.TagWrite: {sim.LostReply, sim.LateWrite, sim.ServerError, sim.None, sim.None, sim.None, sim.None},
		sim.Read:     {sim.None},
	}
	if stale {
		faults[sim.Read] = []sim.Fault{sim.StaleRead, sim.StaleRead, sim.None}
	}
	m.trouble = func(call sim.Call) sim.Fault {
		if choices := faults[call.Kind]; choices != nil {
			return pick(m, choices)
		}
		return sim.None
	}
	m.checkedPass(m.t.Context(), conditions{stale: stale, interrupted: true})
	for e, value := range m.entries {
		m.lateKeys[e.key] = value
	}
}

// killedPass is a pass whose driver dies at one of its writes. Nothing that it sends afterwards arrives.
func (m *model) killedPass() {
	left := m.random.IntN(8)
	m.logf("pass killed after %d writes", left)
	ctx, kill := context.WithCancel(m.t.Context())
	defer kill()
	m.trouble = func(call sim.Call) sim.Fault {
		if call.Kind == sim.TagWrite {
			if left--; left < 0 {
				m.killed = true
				kill()
				return sim.ServerError
			}
		}
		return sim.None
	}
	m.checkedPass(ctx, conditions{interrupted: true})
	m.restart()
}

func (m *model) cleanPass() map[string]*driver.UpdateMachineResponse {
	m.logf("clean pass")
	return m.checkedPass(m.t.Context(), conditions{})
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
	results := m.cleanPass()
	m.checkNothingIsHeldUp(results)
	before := m.snapshot()
	if m.cleanPass(); !contended(slices.Collect(maps.Values(results))...) {
		m.checkUnchanged(before, "a needless sweep")
	}
}
