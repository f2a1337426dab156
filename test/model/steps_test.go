package model

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

func pick[T any](m *model, from ...T) T {
	return from[m.random.IntN(len(from))]
}

func (m *model) oneIn(n int) bool {
	return m.random.IntN(n) == 0
}

// next returns a number that the run has not used.
func (m *model) next() int {
	m.serial++
	return m.serial
}

func (m *model) step() {
	type choice struct {
		weight int
		step   func()
	}
	choices := []choice{
		{12, m.edit}, {4, m.rename}, {4, m.revert}, {4, m.pause}, {4, m.mistype},
		{12, m.otherWriter}, {4, m.fillOrEmpty}, {4, m.refuse}, {4, m.deny}, {3, m.changeRights},
		{12, m.troubledPass}, {3, m.killedPass}, {2, m.cancelledPass}, {2, m.blindPass}, {4, m.sweeps},
		{4, m.land}, {4, m.restart}, {6, m.letTimePass}, {2, m.launch},
		{2, m.editTwice}, {1, m.keepChanging}, {1, m.dropWithoutRights},
	}
	if !m.modes.plain {
		choices = append(choices, []choice{
			{4, m.edit}, {6, m.compete}, {6, m.move}, {6, m.switchSection}, {8, m.changePolicyState}, {4, m.ignore},
			{3, m.editClaimKeys}, {1, m.moveVolume}, {1, m.forge}, {3, m.findValues},
		}...)
	}
	total := 0
	for _, c := range choices {
		total += c.weight
	}
	lot := m.random.IntN(total)
	for _, c := range choices {
		if lot -= c.weight; lot < 0 {
			c.step()
			return
		}
	}
}

func (m *model) letTimePass() {
	m.wait(pick(m, time.Minute, 4*time.Minute, 10*time.Minute))
}

// toggle turns trouble on seldom and off often, so that most passes can do their work.
func (m *model) toggle(on bool) bool {
	return !on && m.oneIn(3)
}

func (m *model) refuse() {
	key := pick(m, keys...)
	m.refused[key] = m.toggle(m.refused[key])
	m.world.Refuse(key, map[bool]sim.Refusal{true: pick(m, sim.Policy, sim.Invalid)}[m.refused[key]])
	m.logf("%s refused: %t", key, m.refused[key])
}

func (m *model) refusesAny() bool {
	return slices.Contains(slices.Collect(maps.Values(m.refused)), true)
}

// deny keeps to one machine and one volume. The driver may take a right that several lack for one that all lack.
func (m *model) deny() {
	r := pick(m, m.resourcesWhere(func(r identity) bool { return r.owner == m.members[0] || r.owner.Name == "pv-csi" })...)
	m.denied[r.name] = m.toggle(m.denied[r.name])
	m.world.Deny(r.ID, m.denied[r.name])
	m.logf("%s denied: %t", r.name, m.denied[r.name])
}

func (m *model) changeRights() {
	m.setRights(m.noRights || !m.oneIn(6))
}

// otherWriter prefers the keys that another writer has set before, since their owners go on editing them.
func (m *model) otherWriter() {
	all := m.resources()
	r, key := pick(m, all...), pick(m, keys...)
	for tries := m.random.IntN(2) * 4; tries > 0 && !m.histories[place{r.name, key}].mayHaveFoundSomething(); tries-- {
		r, key = pick(m, all...), pick(m, keys...)
	}
	switch _, present := r.Tags[key]; {
	case present && m.oneIn(3):
		m.writeAsOther(r, key, nothing)
	case present || len(r.Tags) < m.limit():
		m.writeAsOther(r, key, fmt.Sprint("theirs", m.next()))
	}
}

func (m *model) writeAsOther(r resource, key, value string) {
	at := place{r.name, key}
	m.noteIfOnFull(r, key)
	m.world.EditTags(r.ID, func(all kv) {
		if all[key] = value; value == nothing {
			delete(all, key)
			m.erased[at] = true
		}
	})
	m.logf("another writer leaves %s=%q on %s", key, value, r.name)
	m.histories[at].otherWrote(value)
	// The evidence of an earlier overwrite is gone.
	delete(m.unreported, at)
	delete(m.protected, at)
}

// findValues lets the policy ask for a key that some resources have already, with its value or with another.
func (m *model) findValues() {
	key, value := pick(m, keys...), fmt.Sprint(equal, m.next())
	m.drop(key)
	m.land()
	if slices.ContainsFunc(m.members, func(member *member) bool { return len(member.stored.Tags[key].Values) > 0 }) {
		m.cleanPass()
		m.wait(10 * time.Minute)
		m.cleanPass()
	}
	for _, r := range m.resources() {
		switch {
		// Where the ledger still has the key, an equal value could be a late write of the driver's.
		case len(r.Tags) >= m.limit() || len(r.owner.stored.Tags[key].Values) > 0 || m.oneIn(3):
		case m.oneIn(2):
			m.histories[place{r.name, key}].planted[value] = true
			m.writeAsOther(r, key, value)
		default:
			m.writeAsOther(r, key, fmt.Sprint("theirs", m.next()))
		}
	}
	// If a stale read hid an equal value, no later read could tell it from the driver's.
	m.wait(0)
	all, source := maps.Clone(m.entries), pick(m, enforced, defaults)
	all[entry{source, pick(m, vm, vm, instance, disk), key}], all[entry{source, volume, key}] = value, value
	m.ask(all)
}

// keepChanging edits one entry again and again, while no pass gets to its end. Once in a while there are more edits
// than any limit on the values of a key should allow for.
func (m *model) keepChanging() {
	e, ok := m.existingEntry()
	if !ok {
		return
	}
	for range pick(m, 3, 3, 5, 20) {
		m.editValue(e)
		pick(m, m.cancelledPass, m.blindPass, m.blindPass, func() {})()
		m.checkLedgerCoversCloud()
	}
}

// dropWithoutRights edits a tag and then drops it while no write gets through, but for removals that change nothing.
func (m *model) dropWithoutRights() {
	e, ok := m.existingEntry()
	if !ok {
		return
	}
	m.cleanPass()
	m.setRights(false)
	m.editValue(e)
	m.cleanPass()
	m.drop(e.key)
	for range 3 {
		m.cleanPass()
		m.letTimePass()
	}
	m.setRights(true)
}

func (m *model) limit() int {
	if m.name == "gcp" {
		return 64
	}
	return 50
}

// crowded reports whether a resource may lack the room for a tag.
func (m *model) crowded(r resource) bool {
	_, filled := r.Tags["filler0"]
	return filled || m.flooding
}

// fillOrEmpty keeps few resources full, since their tags make each read slow.
func (m *model) fillOrEmpty() {
	all := m.resources()
	if full := slices.DeleteFunc(slices.Clone(all), func(r resource) bool { return !m.crowded(r) }); m.random.IntN(3) < len(full) {
		m.empty(pick(m, full...))
		return
	}
	if m.held {
		m.land()
	}
	r := pick(m, all...)
	m.world.EditTags(r.ID, func(all kv) {
		for i := 0; len(all) < m.limit(); i++ {
			all[fmt.Sprint("filler", i)] = "x"
		}
	})
	m.logf("fill %s", r.name)
}

func (m *model) empty(r resource) {
	if m.crowded(r) {
		m.world.EditTags(r.ID, func(all kv) {
			maps.DeleteFunc(all, func(key, _ string) bool { return strings.HasPrefix(key, "filler") })
		})
		m.logf("empty %s", r.name)
	}
}
