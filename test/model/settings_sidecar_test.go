package model

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/internal/controller/trial"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/router"
	"github.com/mcm-driver/mcm-driver/pkg/providers"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// This file does for settings what the sidecar does: it calls the driver, keeps the ledgers, and feeds package trial.

type sidecar struct {
	trials *trial.Pool
	// storedTrials is the Secret's text. While storeFails, it cannot be written.
	storedTrials     string
	storeFails, down bool
	// wakeAt, unless it is zero, is when the trials want another look.
	wakeAt time.Time
}

// memory is what a running sidecar knows about a machine.
type memory struct {
	// seen is the input for which a pass was last made due, and answered the one that items are about.
	seen, answered string
	due            bool
	cleared        []settings.Item
	items          []settings.ItemProgress
	last           *driver.UpdateMachineResponse
}

func (m *settingsModel) restart() {
	m.logf("restart")
	options := providers.Options{Endpoint: endpoint, Transport: m.model, QuotaShare: 500}
	m.provider = map[string]func() settingsProvider{
		"aws":   func() settingsProvider { return aws.New(options) },
		"azure": func() settingsProvider { return azure.New(options) },
		"gcp":   func() settingsProvider { return gcp.New(options) },
	}[m.name]()
	m.driver = router.New(nil, gatedSettings{m.provider, m})
	pools, err := trial.Decode(m.storedTrials)
	if err != nil {
		m.fatalf("decode %s: %v", m.storedTrials, err)
	}
	if m.trials, m.down = pools["pool"], false; m.trials == nil {
		m.trials = &trial.Pool{}
	}
	for _, n := range m.nodes {
		n.memory = memory{}
	}
}

func (m *settingsModel) read(n *node) settings.Request {
	return settings.Read(m.class.Provider, nil, n.template.annotations(), m.policySecret())
}

// asks reports whether a machine has passes.
func (m *settingsModel) asks(n *node) bool {
	return !n.leaving && n.ProviderID != "" && (m.read(n).Asks() || m.policy == unreadable && n.last != nil)
}

func (m *settingsModel) inputOf(n *node) string {
	return fmt.Sprint(n.template.annotations(), m.classWish, m.policy, m.policyPaused, m.policyValues)
}

func (m *settingsModel) running() []*node {
	return slices.DeleteFunc(slices.Clone(m.nodes), func(n *node) bool { return n.leaving || n.ProviderID == "" })
}

// tick is the sidecar's look at the trials, which follows every event.
func (m *settingsModel) tick() {
	if m.observe(); m.down {
		return
	}
	var machines []trial.Machine
	for _, n := range m.nodes {
		if input := m.inputOf(n); !m.asks(n) {
			n.memory = memory{}
		} else if n.seen != input {
			n.seen, n.due = input, true
		}
		machines = append(machines, m.onTrial(n))
	}
	before := trial.Encode(map[string]*trial.Pool{"pool": m.trials})
	first := m.first()
	m.wakeAt = time.Time{}
	if again := m.trials.Advance(machines, trial.Moment{Now: time.Now(), Period: trialPeriod, Patience: driftPeriod, PolicyMissing: m.policy != readable}); again > 0 {
		m.wakeAt = time.Now().Add(again)
	}
	// A write can follow a brief failure. The halt that it brings ends that trial too.
	if first != nil && first != m.first() && m.trials.Failed == first.UID {
		clear(first.given)
	}
	text := trial.Encode(map[string]*trial.Pool{"pool": m.trials})
	if text != before {
		m.logf("    trials: %s", text)
		m.checkNoUserData(text)
	}
	if !m.storeFails {
		m.storedTrials = text
		m.trials.Storing()()
	}
	for _, n := range m.nodes {
		n.due = n.due || m.isNewlyCleared(n)
	}
}

func (m *settingsModel) onTrial(n *node) trial.Machine {
	machine := trial.Machine{Name: n.Name, UID: n.UID, Health: n.health, Leaving: n.leaving}
	switch {
	case n.leaving:
	case n.ProviderID == "":
		machine.Launching = true
		values := m.read(n).Values
		for _, name := range slices.Sorted(maps.Keys(values)) {
			machine.Items = append(machine.Items, settings.ItemProgress{Item: settings.ItemOf(name, values[name]), Progress: settings.Unknown})
		}
	case !m.asks(n):
		machine.Answered, machine.Idle = m.policy != unreadable, true
	case n.answered == n.seen:
		machine.Answered, machine.Idle = true, !n.due && !m.isNewlyCleared(n)
		machine.Items, machine.Request = n.items, trial.RequestOf(n.items)
	}
	return machine
}

func (m *settingsModel) isNewlyCleared(n *node) bool {
	return slices.ContainsFunc(n.items, func(i settings.ItemProgress) bool {
		return (i.Progress == settings.Needed || i.Progress == settings.Started) && !slices.Contains(n.cleared, i.Item) && slices.Contains(m.trials.Cleared(n.UID), i.Item)
	})
}

func (m *settingsModel) due() []*node {
	return slices.DeleteFunc(m.running(), func(n *node) bool { return !n.due })
}

// pass takes the machines that are due to a result. Once ctx has ended, none is heard.
func (m *settingsModel) pass(ctx context.Context) {
	m.tick()
	for round, nodes := 0, m.due(); len(nodes) > 0 && ctx.Err() == nil; round++ {
		if round == 2 {
			m.fatalf("the driver keeps asking for a ledger")
		}
		for _, n := range nodes {
			n.cleared = m.trials.Cleared(n.UID)
			m.noteCall(n)
		}
		answers := m.call(ctx, true, nodes...)
		nodes = slices.DeleteFunc(nodes, func(n *node) bool { return ctx.Err() != nil || m.hear(n, answers[n.Name]) })
	}
	m.tick()
}

// hear reports whether an answer is the machine's result.
func (m *settingsModel) hear(n *node, resp *driver.UpdateMachineResponse) bool {
	if resp.Ledger != "" {
		m.logf("    %s stores %s", n.Name, resp.Ledger)
		n.SettingsLedger = resp.Ledger
	}
	if resp.Reason == driver.LedgerNeeded {
		return false
	}
	m.logf("    %s: %s: %s %v", n.Name, resp.Reason, resp.Message, resp.Items)
	n.last, n.due = resp, resp.Transient || resp.Reason == driver.Pending
	if m.policy != unreadable && (len(resp.Items) > 0 || resp.Reason != driver.CloudError) {
		n.items, n.answered = resp.Items, n.seen
	}
	return true
}

func (m *settingsModel) poolOf(n *node) driver.Pool {
	member, annotations := n.Member, n.template.annotations()
	if member.Cleared = n.cleared; n.template.tag != "" {
		annotations[tags.VMDomainPrefix+"k0"] = n.template.tag
	}
	return driver.Pool{MachineClass: m.class, Annotations: annotations, Machines: []driver.Member{member}}
}

// call makes one call about settings, or about tags.
func (m *settingsModel) call(ctx context.Context, aboutSettings bool, nodes ...*node) results {
	req := &driver.UpdateMachinesRequest{Secret: m.secret, Policy: m.policySecret(), Settings: aboutSettings}
	for _, n := range nodes {
		pool := m.poolOf(n)
		if i := slices.IndexFunc(req.Pools, func(p driver.Pool) bool { return maps.Equal(p.Annotations, pool.Annotations) }); i >= 0 {
			req.Pools[i].Machines = append(req.Pools[i].Machines, pool.Machines...)
		} else {
			req.Pools = append(req.Pools, pool)
		}
	}
	answers := results{}
	var err error
	m.gate.run(func() {
		err = m.driver.UpdateMachines(ctx, req, func(result driver.Result) {
			if !result.InProgress {
				answers[result.Subject] = result.UpdateMachineResponse
			}
		})
	})
	if ctx.Err() == nil && (err != nil || len(answers) != len(nodes)) {
		m.fatalf("%d results for %d machines: %v", len(answers), len(nodes), err)
	}
	m.observe()
	for _, n := range nodes {
		if resp := answers[n.Name]; resp != nil && aboutSettings {
			m.checkAnswer(n, resp)
		}
	}
	return answers
}

// work makes the passes that are due, and soon makes those again that ask for it.
func (m *settingsModel) work() {
	m.logf("work")
	for _, pause := range []time.Duration{0, 0, 3 * time.Second, 10 * time.Second} {
		if m.tick(); len(m.due()) > 0 {
			m.wait(pause)
			m.pass(m.t.Context())
		}
	}
	m.checkHaltShows()
}

// sweep is a drift check.
func (m *settingsModel) sweep() {
	m.checkDrift()
	m.work()
}

func (m *settingsModel) checkDrift() {
	for _, n := range m.nodes {
		n.due = true
	}
}

// wait lets time pass, in which the trials go on and the late writes land.
func (m *settingsModel) wait(d time.Duration) {
	if d > 0 {
		m.logf("wait %v", d)
	}
	for end := time.Now().Add(d); time.Now().Before(end); m.tick() {
		pause := time.Until(end)
		if !m.wakeAt.IsZero() && !m.down {
			pause = min(pause, time.Until(m.wakeAt))
		}
		if m.world.Late() > 0 {
			pause = min(pause, lateWrites-time.Since(m.lateSince))
		}
		time.Sleep(pause)
		m.keepDeadlines()
	}
}

// launch adds a machine, unless the pool is full.
func (m *settingsModel) launch() *node {
	if len(m.nodes) == 5 {
		return nil
	}
	noneCanTry := !slices.ContainsFunc(m.running(), func(n *node) bool { return n.health != "" })
	n, ctx := m.newNode(), driver.WithPolicy(m.t.Context(), m.policySecret())
	m.logf("launch %s", n.Name)
	m.tick()
	if asked := m.read(n); asked.Asks() {
		withheld := m.trials.Withheld(asked.Values, noneCanTry)
		m.logf("    withheld: %v", withheld)
		if noneCanTry && len(withheld) > 0 && m.trials.First == nil && len(m.trials.Halts) == 0 {
			m.fatalf("%s does not get %v, which no machine can try", n.Name, withheld)
		}
		ctx = driver.Withhold(ctx, withheld)
		m.noteCall(n)
		n.SettingsLedger = m.call(ctx, true, n)[n.Name].Ledger
		m.tick()
	}
	n.Ledger = m.call(ctx, false, n)[n.Name].Ledger
	pool := m.poolOf(n)
	var created *mcm.CreateMachineResponse
	var err error
	m.gate.run(func() {
		created, err = m.driver.CreateMachine(ctx, &mcm.CreateMachineRequest{Machine: pool.Machine(n.Member), MachineClass: m.class, Secret: m.secret})
	})
	if err != nil {
		m.fatalf("launch %s: %v", n.Name, err)
	}
	m.checkLaunch(n, noneCanTry)
	n.ProviderID = created.ProviderID
	m.gate.run(func() {
		_, err = m.driver.InitializeMachine(ctx, &mcm.InitializeMachineRequest{Machine: pool.Machine(n.Member), MachineClass: m.class, Secret: m.secret})
	})
	if err != nil && m.name == "aws" {
		m.fatalf("initialize %s: %v", n.Name, err)
	}
	m.join(n)
	return n
}

type settingsProvider interface {
	driver.Provider
	driver.SettingsProvider
}

// gatedSettings is gatedProvider for this model.
type gatedSettings struct {
	settingsProvider
	m *settingsModel
}

func (p gatedSettings) Account(class *v1alpha1.MachineClass, secret *corev1.Secret, patience time.Duration) (driver.Account, error) {
	account, err := p.settingsProvider.Account(class, secret, patience)
	return orderedAccount{account, p.m.gate}, err
}

func (p gatedSettings) SettingsAccount(class *v1alpha1.MachineClass, secret *corev1.Secret, patience time.Duration) (driver.SettingsAccount, error) {
	account, err := p.settingsProvider.SettingsAccount(class, secret, patience)
	return gatedSettingsAccount{account, p.m}, err
}

// orderedAccount only puts the writes of tags in the seed's order.
type orderedAccount struct {
	driver.Account
	gate *gate
}

func (a orderedAccount) Write(ctx context.Context, change driver.Change) (*driver.TagSet, error) {
	a.gate.pass("write "+describe(change), func() {})
	defer a.gate.pass("wrote "+describe(change), func() {})
	return a.Account.Write(ctx, change)
}

type gatedSettingsAccount struct {
	driver.SettingsAccount
	m *settingsModel
}

func (a gatedSettingsAccount) ReadSettings(ctx context.Context, subjects []driver.SettingsSubject) []driver.SettingsReading {
	defer a.m.gate.pass("read", a.m.observe)
	return a.SettingsAccount.ReadSettings(ctx, subjects)
}

func (a gatedSettingsAccount) ChangeSettings(ctx context.Context, change driver.SettingsChange) (done bool, err error) {
	name := fmt.Sprint(change.Name, " ", change.Call)
	var n *node
	var items []item
	a.m.gate.pass("change "+name, func() {
		n = a.m.nodes[slices.IndexFunc(a.m.nodes, func(n *node) bool { return n.Name == change.Name })]
		if items = a.m.checkChange(n, change); a.m.meanwhile != nil {
			a.m.meanwhile(n)
		}
		if a.m.throttles && a.m.oneIn(6) {
			err = driver.Postponed(time.Second, "the rate limit")
		}
	})
	if err == nil {
		done, err = a.SettingsAccount.ChangeSettings(ctx, change)
	}
	a.m.gate.pass("changed "+name, func() {
		a.m.logf("    changed %s: done %t, %v", name, done, err)
		a.m.noteReply(n, items, err)
	})
	return done, err
}
