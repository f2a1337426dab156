package model

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

var kinds = []string{"vm", "instance", "disk", "nic"}

// pool returns the machines' pool as its owner has written it.
func (m *model) pool(machines ...driver.Member) driver.Pool {
	annotations := kv{}
	for _, kind := range kinds {
		for key, value := range m.entries.of(pool, kind) {
			annotations[kind+".tag.provider.gardener.cloud/"+key] = value
		}
	}
	if m.paused {
		annotations[tags.SyncAnnotation] = tags.PausedValue
	}
	if m.doubt {
		annotations[tags.MapAnnotation] = `{"cut": "short`
	}
	return driver.Pool{MachineClass: m.class, Annotations: annotations, Machines: machines}
}

// policySecret returns the policy as the operator has written it.
func (m *model) policySecret() *tags.Policy {
	if m.policy == missing {
		return nil
	}
	fields := map[string]any{"paused": m.policyPaused, "ignored": slices.Sorted(maps.Keys(m.ignored))}
	for _, source := range []string{enforced, defaults} {
		section := map[string]kv{}
		for _, kind := range kinds {
			section[kind] = m.entries.of(source, kind)
		}
		fields[source] = section
	}
	if m.policy == unreadable {
		fields["enforce"] = kv{}
	}
	text, _ := json.Marshal(fields)
	return policyfile.Read(string(text))
}

// anyEntry picks a source and a kind that can go together.
func (m *model) anyEntry(key string) entry {
	if m.plain {
		return entry{pool, "vm", key}
	}
	e := entry{pick(m, []string{pool, pool, pool, enforced, enforced, defaults, defaults, class}), pick(m, append(kinds, "vm")), key}
	if e.source == class || e.source == pool && e.kind == "nic" && m.name == "gcp" {
		e.kind = "vm"
	}
	return e
}

// move gives an entry another kind or another source.
func (m *model) move() {
	from, ok := m.existingEntry()
	if !ok {
		return
	}
	all, to := maps.Clone(m.entries), m.anyEntry(from.key)
	delete(all, from)
	all[to] = strings.Replace(m.entries[from], from.source, to.source, 1)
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
	all[e] = ours + "-" + e.source + "2"
	m.ask(all)
}

func (m *model) changePolicyState() {
	switch {
	case m.policy != readable || m.policyPaused:
		m.policy, m.policyPaused = readable, false
	case m.random.IntN(4) == 0:
		m.policyPaused = true
	default:
		// Half of the time, the policy's tags are in place before it goes, and a pass follows at once.
		if m.random.IntN(2) == 0 {
			m.cleanPass()
			defer m.cleanPass()
		}
		m.policy = pick(m, []policyState{missing, missing, unreadable})
	}
	m.logf("the policy is %s, paused: %t", m.policy, m.policyPaused)
}

func (m *model) ignore() {
	if key := pick(m, keys); len(m.ignored) == 0 && m.toggle(false) {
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
			if m.kindOf(r) == "volume" {
				continue
			}
			delete(m.unreported, place{r.ID, key})
			delete(m.protected, place{r.ID, key})
			if m.serial++; strings.HasPrefix(r.Tags[key], ours) {
				m.world.EditTags(r.ID, func(all kv) { all[key] = fmt.Sprint("theirs", m.serial) })
			}
		}
		m.wait(0)
		m.logf("the policy stops ignoring %s", key)
	}
	clear(m.ignored)
}

// launch adds a machine as the sidecar does: it stores the ledger first.
func (m *model) launch() {
	if len(m.launched) == 2 {
		return
	}
	member := driver.Member{Name: fmt.Sprint("shoot-new", len(m.launched))}
	m.logf("launch %s", member.Name)
	member.Record = m.call(m.t.Context(), []driver.Member{member})[member.Name].Record
	machines := m.pool()
	var created *mcm.CreateMachineResponse
	var err error
	m.gate.run(func() {
		created, err = m.driver.CreateMachine(driver.WithPolicy(m.t.Context(), m.policySecret()), &mcm.CreateMachineRequest{
			Machine: machines.Machine(member), MachineClass: m.class, Secret: &corev1.Secret{Data: m.cloud.Secret()},
		})
	})
	if err != nil {
		m.fatalf("launch %s: %v", member.Name, err)
	}
	member.ProviderID = created.ProviderID
	m.members, m.stored[member.Name], m.launched[member.Name] = append(m.members, member), m.readLedger(member.Record), true
	m.wait(0)
	for _, r := range m.resources() {
		x := m.expect(r)
		if r.Machine != member.Name || x.inherits {
			continue
		}
		for _, key := range x.differences(r) {
			// The search for a refused tag may leave out others too, but no enforced one.
			if !m.refusesAny() || x.source[key] == enforced && !m.refused[key] {
				m.fatalf("%s was launched with %s=%q", r.ID, key, r.Tags[key])
			}
		}
	}
}

func (m *model) refusesAny() bool {
	return slices.Contains(slices.Collect(maps.Values(m.refused)), true)
}

// editTwice makes an edit, and then reverts or follows it while the cloud's reads still show the tags from before.
// The driver knows that it has written since, so it must not take those reads for proof.
func (m *model) editTwice() {
	m.land()
	m.cleanPass()
	m.wait(0)
	pick(m, []func(){m.edit, m.move})()
	between := m.cleanPass()
	pick(m, []func(){m.revert, m.revert, m.edit, m.move})()
	m.logf("pass with stale reads")
	m.trouble = func(call sim.Call) sim.Fault {
		return map[bool]sim.Fault{true: sim.StaleRead, false: sim.None}[call.Kind == sim.Read]
	}
	results := m.checkedPass(m.t.Context(), conditions{stale: true})
	for _, r := range m.resources() {
		x := m.expect(r)
		mayWrite := !x.frozen && !x.paused && !x.noPolicy && !m.denied[r.ID] && !crowded(r) && !m.refusesAny()
		if wrong := x.differences(r); mayWrite && len(wrong) > 0 && between[r.Machine].Reason == driver.Synced && results[r.Machine].Reason == driver.Synced {
			m.fatalf("%s is Synced by a stale read, and %s has %s=%q", r.Machine, r.ID, wrong[0], r.Tags[wrong[0]])
		}
	}
}
