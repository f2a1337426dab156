package model

import (
	"context"
	"fmt"
	"maps"
	"slices"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/router"
	"github.com/mcm-driver/mcm-driver/pkg/providers"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp"
)

// This file does what the sidecar does: it calls the driver, and keeps the ledgers.

// results holds responses by the member's name.
type results map[string]*driver.UpdateMachineResponse

// restart is a kill: all is lost but what was stored.
func (m *model) restart() {
	m.logf("restart")
	options := providers.Options{Endpoint: endpoint, Transport: m, QuotaShare: 500}
	provider := map[string]func() volumeProvider{
		"aws":   func() volumeProvider { return aws.New(options) },
		"azure": func() volumeProvider { return azure.New(options) },
		"gcp":   func() volumeProvider { return gcp.New(options) },
	}[m.name]()
	m.driver = router.New(nil, gatedProvider{provider, m})
	for _, member := range m.members {
		member.Ledger = member.stored.text
	}
	m.noteRestart()
}

// pass takes every member to a result, storing the ledgers that are needed on the way. Once ctx has ended, no result
// is heard.
func (m *model) pass(ctx context.Context) results {
	groups := [][]*member{m.machines()}
	// Without a policy, volumes are left as they are.
	if m.policy != missing {
		groups = append(groups, slices.DeleteFunc(slices.Clone(m.members), func(member *member) bool { return !member.isVolume() }))
	}
	if m.oneIn(2) {
		slices.Reverse(groups)
	}
	heard := results{}
	for _, members := range groups {
		for round := 0; len(members) > 0 && ctx.Err() == nil; round++ {
			// A declaration, then notes for a stale read and for a fresh one, which can alternate for a while.
			if round > 20 {
				m.fatalf("the driver keeps asking for a ledger")
			}
			if answers := m.call(ctx, members); ctx.Err() == nil {
				members = m.hear(members, answers, heard)
			}
		}
	}
	return heard
}

// hear takes in the answers of one call, and returns the members that need another.
func (m *model) hear(members []*member, answers, heard results) (again []*member) {
	for _, member := range members {
		resp := answers[member.Name]
		m.noteAnswer(member)
		switch {
		case resp.Ledger != "" && resp.LedgerCanWait:
			m.logf("    %s keeps %s", member.Name, resp.Ledger)
			member.Ledger = resp.Ledger
		case resp.Ledger != "":
			m.store(member, resp.Ledger)
		}
		if resp.Reason == driver.LedgerNeeded {
			again = append(again, member)
			continue
		}
		heard[member.Name] = resp
		m.logf("    %s: %s: %s", member.Name, resp.Reason, resp.Message)
	}
	return again
}

func (m *model) store(member *member, text string) {
	m.logf("    %s stores %s", member.Name, text)
	old := member.stored
	member.Ledger, member.stored = text, m.readLedger(text)
	m.checkLedgerFits(member)
	if m.policy == readable {
		member.ignored = maps.Clone(m.ignored)
	}
	m.noteLedger(member, old)
}

// call makes one call for some machines, or for some volumes.
func (m *model) call(ctx context.Context, members []*member) results {
	m.noteRequest(members)
	answers := results{}
	report := func(result driver.Result) {
		if !result.InProgress {
			answers[result.Subject] = result.UpdateMachineResponse
		}
	}
	var err error
	if members[0].isVolume() {
		req := m.volumesRequest(members)
		m.gate.run(func() { err = m.driver.UpdateVolumes(ctx, req, report) })
	} else {
		req := &driver.UpdateMachinesRequest{Secret: m.secret, Policy: m.policySecret(), Pools: []driver.Pool{m.pool(members...)}}
		m.gate.run(func() { err = m.driver.UpdateMachines(ctx, req, report) })
	}
	if ctx.Err() == nil && (err != nil || len(answers) != len(members)) {
		m.fatalf("%d results for %d members: %v", len(answers), len(members), err)
	}
	return answers
}

// launch adds a machine as the sidecar does: it stores the ledger first.
func (m *model) launch() {
	number := len(m.machines()) - m.modes.machines
	// GCP launches no VM with labels for those who may not set them.
	if number == m.modes.launches || m.noRights && m.name == "gcp" {
		return
	}
	machine := newMember(fmt.Sprint("shoot-new", number))
	machine.launched = true
	m.logf("launch %s", machine.Name)
	m.store(machine, m.call(m.t.Context(), []*member{machine})[machine.Name].Ledger)
	pool, ctx := m.pool(), driver.WithPolicy(m.t.Context(), m.policySecret())
	var created *mcm.CreateMachineResponse
	var err error
	m.gate.run(func() {
		created, err = m.driver.CreateMachine(ctx, &mcm.CreateMachineRequest{Machine: pool.Machine(machine.Member), MachineClass: m.class, Secret: m.secret})
	})
	if err != nil {
		m.fatalf("launch %s: %v", machine.Name, err)
	}
	machine.ProviderID = created.ProviderID
	m.addMachine(machine)
	m.noteLaunch(machine)
	m.wait(0)
	m.checkLaunch(machine)
}
