package model

import (
	"bytes"
	"fmt"
	"maps"
	"strings"
	"time"
)

// bulk begins the keys of a flood.
const bulk = "bulk"

func isBulk(key string) bool {
	return strings.HasPrefix(key, bulk)
}

// flood takes the ledgers to their bound. The pool or the claims ask for one set of long entries after another, and
// then for none. The first set fills the resources, so that the others keep it from being removed.
func (m *model) flood() {
	m.logf("flood")
	m.calm()
	m.flooding = true
	kind, base := vm, m.entries
	if !m.modes.plain && m.oneIn(2) {
		kind, m.claimKeys[bulk+"*"] = volume, true
	}
	if kind == vm && m.name == "azure" && m.oneIn(2) {
		defer m.remove(m.addWideMachine())
	}
	// Each set is just within the limits on a pool's tags.
	count, keyLength, valueLength := 130, 120, 250
	if m.name == "gcp" {
		count, keyLength, valueLength = 230, 63, 63
	}
	for wave := range 5 {
		all := maps.Clone(base)
		for i := range count {
			all[entry{pool, kind, padded(fmt.Sprint(bulk, wave, "-", i, "-"), keyLength)}] = padded(valueOf(pool, wave), valueLength)
		}
		m.ask(all)
		if wave == 0 || m.oneIn(3) {
			m.cleanPass()
		} else {
			pick(m, m.blindPass, m.cancelledPass)()
		}
		m.checkLedgerCoversCloud()
	}
	if !m.modes.plain {
		// Room is kept for an enforced value, in the ledger and on the resource.
		m.editValue(entry{enforced, kind, pick(m, keys...)})
		m.cleanPass()
		m.checkEnforcedAreListed()
	}
	m.ask(base)
	m.previous = base
	for range 3 {
		m.cleanPass()
		m.checkLedgerCoversCloud()
		m.wait(10 * time.Minute)
	}
	delete(m.claimKeys, bulk+"*")
	m.flooding = false
}

// addWideMachine adds an Azure VM with 16 data disks. Their long names swell any note that lists resources.
func (m *model) addWideMachine() *member {
	disks := []byte(`"dataDisks":[`)
	for lun := 1; lun < 16; lun++ {
		disks = fmt.Appendf(disks, `{"name":%q,"lun":%d},`, padded("data", 40), lun)
	}
	machine := newMember("shoot-wide")
	machine.ProviderID, _ = m.cloud.AddUpstreamVM(machine.Name, bytes.Replace(m.cloud.Spec("shoot", nil), []byte(`"dataDisks":[`), disks, 1))
	m.addMachine(machine)
	m.logf("%s has %d resources", machine.Name, len(m.resourcesOf(machine)))
	return machine
}

func padded(text string, length int) string {
	return text + strings.Repeat("x", length-len(text))
}

func (m *model) checkEnforcedAreListed() {
	for _, r := range m.resources() {
		x := m.expect(r.identity)
		for _, key := range keys {
			if x.source[key] == enforced && !r.owner.stored.lists(r.kind, key, x.tags[key]) {
				m.fatalf("the ledger of %s has no room for the enforced %s=%s", r.owner.Name, key, x.tags[key])
			}
		}
	}
}
