package model

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

// This file writes the request as its authors would, and has the steps that edit it.

// annotations returns the pool's or a claim's entries of these kinds. The first kind has the mistake, if there is one.
func (m *model) annotations(kinds ...string) kv {
	annotations := kv{}
	for _, kind := range kinds {
		long := kv{}
		for key, value := range m.entries.of(pool, kind) {
			if isBulk(key) {
				long[key] = value
			} else {
				annotations[kind+".tag.provider.gardener.cloud/"+key] = value
			}
		}
		if len(long) > 0 {
			text, _ := json.Marshal(long)
			annotations["provider.gardener.cloud/"+kind+"-tags"] = string(text)
		}
	}
	if m.doubt {
		annotations["provider.gardener.cloud/"+kinds[0]+"-tags"] = `{"cut": "short`
	}
	return annotations
}

func (m *model) pool(machines ...*member) driver.Pool {
	p := driver.Pool{MachineClass: m.class, Annotations: m.annotations(vm, instance, disk, nic)}
	if m.paused {
		p.Annotations["provider.gardener.cloud/tag-sync"] = "paused"
	}
	for _, machine := range machines {
		p.Machines = append(p.Machines, machine.Member)
	}
	return p
}

// policySecret returns the policy as the operator has written it.
func (m *model) policySecret() *tags.Policy {
	if m.policy == missing {
		return nil
	}
	fields := map[string]any{"paused": m.policyPaused}
	for field, list := range map[string]map[string]bool{"ignored": m.ignored, "claimKeys": m.claimKeys} {
		if len(list) > 0 {
			fields[field] = slices.Sorted(maps.Keys(list))
		}
	}
	for _, source := range []string{enforced, defaults} {
		section := map[string]kv{}
		for _, kind := range []string{vm, instance, disk, nic, volume} {
			if entries := m.entries.of(source, kind); len(entries) > 0 {
				section[kind] = entries
			}
		}
		fields[source] = section
	}
	if m.policy == unreadable {
		fields["enforce"] = kv{}
	}
	if text, _ := json.Marshal(fields); m.lastPolicy == nil || m.lastPolicy.Text != string(text) {
		m.lastPolicy = policyfile.Read(string(text))
	}
	return m.lastPolicy
}

func (m *model) ask(all entries) {
	m.previous, m.entries = m.entries, all
	classTags := all.of(class, vm)
	classTags["tier"] = "a"
	m.class.ProviderSpec.Raw = m.cloud.Spec("shoot", classTags)
	m.logf("ask for %v", all)
}

// anyEntry picks a source and a kind that can go together.
func (m *model) anyEntry(key string) entry {
	if m.modes.plain {
		return entry{pool, vm, key}
	}
	e := entry{pick(m, pool, pool, pool, enforced, enforced, defaults, defaults, class), pick(m, vm, vm, instance, disk, nic, volume, volume), key}
	if e.source == class || e.source == pool && e.kind == nic && m.name == "gcp" {
		e.kind = vm
	}
	return e
}

func (m *model) existingEntry() (entry, bool) {
	if len(m.entries) == 0 {
		return entry{}, false
	}
	return pick(m, slices.SortedFunc(maps.Keys(m.entries), entry.compare)...), true
}

// edit drops entries more often the more there are, so that keys keep coming and going.
func (m *model) edit() {
	all, e := maps.Clone(m.entries), m.anyEntry(pick(m, keys...))
	switch old, ok := m.existingEntry(); {
	case ok && m.random.IntN(10) < len(all):
		delete(all, old)
	case e.kind == volume && isPolicy(e.source) && m.oneIn(3):
		all[e] = valueOf(e.source, claimVariable)
	default:
		all[e] = pick(m, valueOf(e.source, 0), valueOf(e.source, 1), shared)
	}
	m.ask(all)
}

// editValue gives an entry a value that was never asked for.
func (m *model) editValue(e entry) {
	all := maps.Clone(m.entries)
	all[e] = valueOf(e.source, fmt.Sprint("v", m.next()))
	m.ask(all)
}

// drop takes away all entries of a key.
func (m *model) drop(key string) {
	all := maps.Clone(m.entries)
	maps.DeleteFunc(all, func(e entry, _ string) bool { return e.key == key })
	m.ask(all)
}

func (m *model) rename() {
	if from, ok := m.existingEntry(); ok {
		m.replace(from, entry{from.source, from.kind, pick(m, keys...)})
	}
}

func (m *model) revert() {
	m.ask(m.previous)
}

// move gives an entry another kind or another source.
func (m *model) move() {
	if from, ok := m.existingEntry(); ok {
		m.replace(from, m.anyEntry(from.key))
	}
}

// switchSection makes a default of an enforced tag, or the reverse.
func (m *model) switchSection() {
	if from, ok := m.existingEntry(); ok && isPolicy(from.source) {
		m.replace(from, entry{map[string]string{enforced: defaults, defaults: enforced}[from.source], from.kind, from.key})
	}
}

// replace moves a value from one entry to another, as far as the other can hold it.
func (m *model) replace(from, to entry) {
	all, value := maps.Clone(m.entries), strings.Replace(m.entries[from], from.source, to.source, 1)
	if strings.HasPrefix(value, equal) && !isPolicy(to.source) || strings.Contains(value, claimVariable) && (to.kind != volume || !isPolicy(to.source)) {
		value = valueOf(to.source, 0)
	}
	delete(all, from)
	all[to] = value
	m.ask(all)
}

// compete adds an entry for a key that has one already, often from the same source.
func (m *model) compete() {
	rival, ok := m.existingEntry()
	if !ok {
		return
	}
	all, e := maps.Clone(m.entries), m.anyEntry(rival.key)
	for tries := m.random.IntN(2) * 8; tries > 0 && e.source != rival.source; tries-- {
		e = m.anyEntry(rival.key)
	}
	all[e] = valueOf(e.source, 2)
	m.ask(all)
}

func (m *model) pause() {
	m.paused = m.toggle(m.paused)
	m.logf("paused: %t", m.paused)
}

func (m *model) mistype() {
	m.doubt = m.toggle(m.doubt)
	m.logf("doubt: %t", m.doubt)
}

func (m *model) changePolicyState() {
	switch {
	case m.policy != readable || m.policyPaused:
		m.policy, m.policyPaused = readable, false
	case m.oneIn(2):
		return
	case m.oneIn(4):
		m.policyPaused = true
	default:
		// Half of the time, the policy's tags are in place before it goes, and a pass follows at once.
		if m.oneIn(2) {
			m.cleanPass()
			defer m.cleanPass()
		}
		m.policy = pick(m, missing, missing, unreadable)
		if m.oneIn(3) {
			m.restart()
		}
	}
	m.logf("the policy is %s, paused: %t", m.policy, m.policyPaused)
}

func (m *model) ignore() {
	if key := pick(m, keys...); len(m.ignored) == 0 && m.toggle(false) {
		m.ignored[key] = true
		m.logf("the policy ignores %s", key)
		return
	}
	m.stopIgnoring()
}

// stopIgnoring lets another writer replace the values that the driver gave up, which the checks could not tell from
// those that it still owns.
func (m *model) stopIgnoring() {
	for key := range m.ignored {
		m.land()
		for _, r := range m.resources() {
			delete(m.unreported, place{r.name, key})
			delete(m.protected, place{r.name, key})
			if value := r.Tags[key]; value != "" && !m.isTheirs(r.identity, key, value) {
				m.writeAsOther(r, key, fmt.Sprint("theirs", m.next()))
			}
		}
		m.wait(0)
		m.logf("the policy stops ignoring %s", key)
	}
	clear(m.ignored)
}
