package model

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/router"
	"github.com/mcm-driver/mcm-driver/pkg/providers"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/simulators"
)

var (
	seeds     = flag.Int("model-seeds", 4, "seeds per cloud")
	firstSeed = flag.Uint64("model-first-seed", 0, "the seed to start from")
	wholeLog  = flag.Bool("model-log", false, "print each run's whole log, with every request to the cloud")
	steps     = flag.Int("model-steps", 120, "steps per seed")
)

type kv = map[string]string

// The pool, the class, the policy and other writers use the same keys. Other writers' values never start with ours.
const ours = "ours"

var keys = []string{"k0", "k1", "k2", "k3"}

// model is the controller's part of the protocol, and everything that happens around it. The seed fixes the steps,
// the faults and the order of concurrent calls.
type model struct {
	t          *testing.T
	random     *rand.Rand
	name       string
	seed       uint64
	cloud      simulators.Simulator
	world      *sim.World
	gate       *gate
	driver     *router.Router
	class      *v1alpha1.MachineClass
	log        []line
	stepNumber int

	// trouble, if set, chooses the fault of each call to the cloud. request is the call that is being served.
	trouble func(sim.Call) sim.Fault
	request string
	// killed says that the driver is dead, so that nothing which it sends arrives.
	killed bool

	// members hold the ledgers as the controller has them, and stored as a restart would find them.
	members []driver.Member
	stored  map[string]ledger
	volumes map[string]volume
	// volumesFirst changes with each step, so that a pass can be killed among the writes of either.
	volumesFirst bool

	// plain runs have no policy and only the kind vm, like most clusters.
	plain             bool
	entries, previous entries
	paused, doubt     bool
	policy            policyState
	policyPaused      bool
	ignored, launched map[string]bool
	// protected holds the enforced values that the driver knew to be in place when it last saw the policy.
	protected map[place]string
	// evictedFrom holds the resources on which the class's tag may have been removed, perhaps by a late write, to
	// make room for an enforced one.
	evictedFrom     map[string]bool
	refused, denied map[string]bool
	// lateSince is when the oldest write that has yet to land was sent, and lateKeys what was wanted since.
	lateSince time.Time
	lateKeys  kv
	// unreported holds the foreign values that were overwritten, and erased the tags that another writer took off.
	unreported map[place]string
	erased     map[place]bool
	serial     int
}

// place is one key on one resource.
type place struct{ resource, key string }

func TestMain(m *testing.M) {
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	// A run keeps little and allocates much.
	debug.SetGCPercent(1000)
	m.Run()
}

func TestModel(t *testing.T) {
	for _, name := range simulators.Names {
		for i := range uint64(*seeds) {
			t.Run(fmt.Sprint(name, "/", *firstSeed+i), func(t *testing.T) {
				t.Parallel()
				runSeed(t, name, *firstSeed+i)
			})
		}
	}
}

// runSeed returns the run's log. In the bubble, the SDKs' pauses and the model's waits take no time.
func runSeed(t *testing.T, name string, seed uint64) (log []line) {
	cloud := simulators.NewIn(name, sim.NewSeededWorld(seed))
	defer cloud.Close()
	synctest.Test(t, func(t *testing.T) {
		m := newModel(t, name, seed, cloud)
		if *wholeLog {
			defer m.printLog()
		}
		m.run()
		log = m.log
	})
	return log
}

func newModel(t *testing.T, name string, seed uint64, cloud simulators.Simulator) *model {
	cloud.World().ScaleQuotas(1000)
	m := &model{
		t: t, random: rand.New(rand.NewPCG(seed, 1)), name: name, cloud: cloud, world: cloud.World(),
		seed: seed, gate: newGate(rand.New(rand.NewPCG(seed, 2))), class: &v1alpha1.MachineClass{Provider: cloud.Provider()},
		plain: seed%4 == 0, policy: readable, ignored: map[string]bool{}, launched: map[string]bool{}, protected: map[place]string{},
		evictedFrom: map[string]bool{},
		stored:      map[string]ledger{}, previous: entries{}, lateKeys: kv{}, refused: map[string]bool{}, denied: map[string]bool{},
		unreported: map[place]string{}, erased: map[place]bool{},
	}
	if m.class.Name = "class"; m.plain {
		m.policy = missing
	}
	m.world.Intercept(sim.Hook{Before: m.chooseFault})
	m.entries = m.previous
	m.ask(entries{})
	for i := range 3 {
		member := driver.Member{Name: fmt.Sprint("shoot-m", i)}
		member.ProviderID, _ = cloud.AddUpstreamVM(member.Name, m.class.ProviderSpec.Raw)
		m.members = append(m.members, member)
	}
	m.addVolumes()
	m.restart()
	return m
}

func (m *model) run() {
	for m.stepNumber = range *steps {
		before := m.snapshot()
		m.volumesFirst = !m.volumesFirst
		m.step()
		m.checkLedgerCoversCloud()
		m.checkBystanders(before)
	}
	m.heal()
}

// restart is a kill: all is lost but what was stored.
func (m *model) restart() {
	options := providers.Options{Endpoint: endpoint, Transport: m, QuotaShare: 500}
	provider := map[string]func() volumeProvider{
		"aws":   func() volumeProvider { return aws.New(options) },
		"azure": func() volumeProvider { return azure.New(options) },
		"gcp":   func() volumeProvider { return gcp.New(options) },
	}[m.name]()
	m.driver, m.killed = router.New(nil, gatedProvider{provider, m}), false
	for i, member := range m.members {
		m.members[i].Record = m.stored[member.Name].text
	}
}

// resources returns those that carry tags. A NIC on GCP is no resource of its own.
func (m *model) resources() []sim.Resource {
	all := m.world.All()
	for i, r := range all {
		all[i] = m.withOwner(r)
	}
	return slices.DeleteFunc(all, func(r sim.Resource) bool { return r.Machine == "" || r.Kind == sim.NIC && m.name == "gcp" })
}

func (m *model) snapshot() map[string]sim.Resource {
	all := map[string]sim.Resource{}
	for _, r := range m.resources() {
		all[r.ID] = r
	}
	return all
}

// call makes one call for the machines among these members and one for the volumes, and returns their results.
func (m *model) call(ctx context.Context, members []driver.Member) map[string]*driver.UpdateMachineResponse {
	results := map[string]*driver.UpdateMachineResponse{}
	report := func(result driver.MachineResult) {
		if !result.InProgress {
			results[result.Machine] = result.UpdateMachineResponse
		}
	}
	machines := slices.DeleteFunc(slices.Clone(members), m.isVolume)
	volumes := slices.DeleteFunc(slices.Clone(members), func(member driver.Member) bool { return !m.isVolume(member) })
	calls := []func() error{
		func() (err error) {
			req := &driver.UpdateMachinesRequest{
				Secret: &corev1.Secret{Data: m.cloud.Secret()},
				Policy: m.policySecret(),
				Pools:  []driver.Pool{m.pool(machines...)},
			}
			m.gate.run(func() { err = m.driver.UpdateMachines(ctx, req, report) })
			return err
		},
		func() error { return m.callVolumes(ctx, volumes, report) },
	}
	if m.volumesFirst {
		slices.Reverse(calls)
	}
	err := errors.Join(calls[0](), calls[1]())
	if err != nil || len(results) != len(members) {
		m.fatalf("%d results for %d members: %v", len(results), len(members), err)
	}
	return results
}

// pass takes every machine to a result, storing the ledgers that are needed on the way. The results are heard only
// if ctx has not ended.
func (m *model) pass(ctx context.Context) map[string]*driver.UpdateMachineResponse {
	heard, members := map[string]*driver.UpdateMachineResponse{}, slices.Clone(m.members)
	for round := 0; len(members) > 0; round++ {
		results := m.call(ctx, members)
		if ctx.Err() != nil {
			return heard
		}
		members = nil
		for i := range m.members {
			member := &m.members[i]
			resp := results[member.Name]
			if resp == nil {
				continue
			}
			if resp.Record != "" {
				m.logf("    %s: ledger, can wait: %t: %s", member.Name, resp.RecordCanWait, resp.Record)
				if member.Record = resp.Record; !resp.RecordCanWait {
					m.stored[member.Name] = m.readLedger(resp.Record)
				}
			}
			if resp.Reason == driver.RecordNeeded {
				members = append(members, *member)
				continue
			}
			heard[member.Name] = resp
			m.logf("    %s: %s: %s", member.Name, resp.Reason, resp.Message)
		}
		// A claim, then notes for a stale read and for a fresh one, which can alternate for a while.
		if round > 20 {
			m.fatalf("the driver keeps asking for a ledger")
		}
	}
	return heard
}

// heal ends all trouble. The machines must then converge, trim their ledgers and fall silent.
func (m *model) heal() {
	m.logf("heal")
	m.land()
	for key := range m.refused {
		m.world.Refuse(key, sim.Accepted)
	}
	for id := range m.denied {
		m.world.Deny(id, false)
	}
	for _, r := range m.resources() {
		m.empty(r)
	}
	m.stopIgnoring()
	m.paused, m.doubt, m.refused, m.denied, m.policyPaused = false, false, nil, nil, false
	if !m.plain {
		m.policy = readable
	}
	// A contended key rests for six sweeps.
	for range 9 {
		m.cleanPass()
		m.wait(10 * time.Minute)
	}
	m.world.ResetCounts()
	for name, resp := range m.cleanPass() {
		if name == forged {
			continue
		}
		want := driver.Synced
		if m.deniesEntry() && !m.isVolume(driver.Member{Name: name}) {
			want = driver.PolicyDenied
		}
		if resp.Reason != want || resp.Record != "" || m.world.Counts().Of(sim.TagWrite) > 0 {
			m.fatalf("%s is not at rest: %+v after %v", name, resp, m.world.Counts().Calls)
		}
		m.checkLedgerIsTrimmed(name)
	}
	for _, r := range m.resources() {
		if m.evictedFrom[r.ID] && r.Tags["tier"] != "a" {
			m.fatalf("%s did not get the class's tag back", r.ID)
		}
	}
	if len(m.unreported) > 0 {
		m.fatalf("these values were overwritten and never reported: %v", m.unreported)
	}
}
