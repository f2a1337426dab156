package model

import (
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime/debug"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/router"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/simulators"
)

var (
	seeds     = flag.Int("model-seeds", 8, "seeds per cloud")
	firstSeed = flag.Uint64("model-first-seed", 0, "the seed to start from")
	steps     = flag.Int("model-steps", 200, "steps per seed")
	wholeLog  = flag.Bool("model-log", false, "print each run's whole log, with every request to the cloud")
)

type kv = map[string]string

// The pool, the class, the policy, claims and other writers use the same keys.
var keys = []string{"k0", "k1", "k2", "k3"}

// model is the controller's part of the protocol, and everything that happens around it. The seed fixes the modes,
// the steps, the faults and the order of concurrent calls.
type model struct {
	t          *testing.T
	seed       uint64
	random     *rand.Rand
	gate       *gate
	log        []line
	stepNumber int
	serial     int

	name   string
	cloud  simulators.Simulator
	world  *sim.World
	modes  modes
	driver *router.Router
	secret *corev1.Secret
	class  *v1alpha1.MachineClass

	// members are the machines and volumes, and ids lists their resources.
	members []*member
	ids     []identity

	request
	obstacles
	delays
	evidence
}

// request is what people have asked for.
type request struct {
	entries, previous entries
	// paused is the pool's pause. doubt is a mistake in the pool and in each claim.
	paused, doubt      bool
	policy             policyState
	policyPaused       bool
	ignored, claimKeys map[string]bool
	// lastPolicy saves reading the same text again.
	lastPolicy *tags.Policy
	flooding   bool
}

// obstacles are what keeps the cloud from carrying out a call.
type obstacles struct {
	// refused holds keys, and denied the names of resources. noRights is a role that may read tags and not write them.
	refused, denied map[string]bool
	noRights        bool
	// trouble, if set, chooses the fault of each call of one pass.
	trouble func(sim.Call) sim.Fault
}

// evidence is what the checks remember.
type evidence struct {
	// before holds the resources as they were when the pass began, but for the late writes that have landed since.
	before map[string]resource
	// overtaken holds the places that those have changed, perhaps after the pass had read them.
	overtaken map[place]bool
	histories map[place]*history
	// protected holds the enforced values that the driver knew to be in place when it last saw the policy.
	protected map[place]string
	// evictedFrom holds the resources on which the class's tag may have been removed, perhaps by a late write, to
	// make room for an enforced one.
	evictedFrom map[string]bool
	// onFull holds the last value of ours that a pass met on a full resource. If one made room, a pause does not keep it from going back.
	onFull map[place]string
	// unreported holds the foreign values that were overwritten, and erased the tags that another writer took off.
	unreported map[place]string
	erased     map[place]bool
	// outdated holds the tags of ours that a stale read has shown after they had left the resource and the ledger.
	outdated map[string]bool
}

func TestMain(m *testing.M) {
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	// A run keeps little and allocates much.
	debug.SetGCPercent(1000)
	m.Run()
}

func TestModel(t *testing.T) {
	eachSeed(t, *seeds, func(t *testing.T, name string, seed uint64) { runSeed(t, name, seed) })
}

func eachSeed(t *testing.T, count int, test func(t *testing.T, name string, seed uint64)) {
	for i := range uint64(count) {
		for _, name := range simulators.Names {
			t.Run(fmt.Sprint(name, "/", *firstSeed+i), func(t *testing.T) {
				t.Parallel()
				test(t, name, *firstSeed+i)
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
	// Each cloud gets other steps from the same seed.
	var stream uint64
	for _, letter := range name {
		stream = stream<<8 + uint64(letter)
	}
	m := &model{
		t: t, seed: seed, random: rand.New(rand.NewPCG(seed, stream)), gate: newGate(rand.New(rand.NewPCG(seed, 0))),
		name: name, cloud: cloud, world: cloud.World(),
		secret: &corev1.Secret{Data: cloud.Secret()}, class: &v1alpha1.MachineClass{Provider: cloud.Provider()},
		request:   request{entries: entries{}, policy: readable, ignored: map[string]bool{}, claimKeys: map[string]bool{}},
		obstacles: obstacles{refused: map[string]bool{}, denied: map[string]bool{}},
		delays:    delays{lateKeys: map[place]bool{}, unseenSince: time.Now()},
		evidence: evidence{
			histories: map[place]*history{}, protected: map[place]string{}, evictedFrom: map[string]bool{}, onFull: map[place]string{},
			unreported: map[place]string{}, erased: map[place]bool{}, outdated: map[string]bool{},
		},
	}
	m.class.Name = "class"
	m.world.ScaleQuotas(1000)
	m.world.Intercept(sim.Hook{Before: m.chooseFault})
	m.drawModes()
	m.ask(entries{})
	for i := range m.modes.machines {
		machine := newMember(fmt.Sprint("shoot-m", i))
		machine.ProviderID, _ = cloud.AddUpstreamVM(machine.Name, m.class.ProviderSpec.Raw)
		m.addMachine(machine)
	}
	if m.modes.plain {
		m.policy = missing
	} else {
		m.addVolumes()
	}
	m.restart()
	return m
}

func (m *model) run() {
	floodAt := m.random.IntN(*steps)
	for m.stepNumber = range *steps {
		before := m.snapshot()
		if m.modes.floods && m.stepNumber == floodAt {
			m.flood()
		} else {
			m.step()
		}
		m.checkLedgerCoversCloud()
		m.checkBystanders(before)
	}
	m.heal()
}

// heal ends all trouble. The members must then converge, trim their ledgers and fall silent, and do so again when
// nothing is asked for any more.
func (m *model) heal() {
	m.logf("heal")
	m.calm()
	for _, r := range m.resources() {
		m.empty(r)
	}
	m.stopIgnoring()
	m.comeToRest()
	for _, r := range m.resources() {
		if m.evictedFrom[r.name] && r.kind != volume && r.Tags["tier"] != "a" {
			m.fatalf("%s did not get the class's tag back", r.name)
		}
	}
	if len(m.unreported) > 0 {
		m.fatalf("these values were overwritten and never reported: %v", m.unreported)
	}
	m.ask(entries{})
	m.comeToRest()
	for _, member := range m.members {
		if member.stored.Version > 2 {
			m.fatalf("%s has a ledger that an older driver would refuse for nothing: %s", member.Name, member.stored.text)
		}
	}
}

// calm ends all that keeps the driver from writing, except for full resources and ignored keys.
func (m *model) calm() {
	m.land()
	for key := range m.refused {
		m.world.Refuse(key, sim.Accepted)
	}
	for _, r := range m.resources() {
		m.world.Deny(r.ID, false)
	}
	m.setRights(true)
	clear(m.refused)
	clear(m.denied)
	m.paused, m.doubt, m.policyPaused = false, false, false
	if !m.modes.plain {
		m.policy = readable
	}
	m.logf("no refusal, denial, pause or mistake is left")
}

// comeToRest sweeps until a pass writes nothing and has nothing to report.
func (m *model) comeToRest() {
	// A contended key rests for six sweeps.
	const patience = 10
	for sweep := 1; ; sweep++ {
		m.world.ResetCounts()
		restless := m.restless(m.cleanPass())
		if restless == "" && sweep > 1 {
			break
		}
		if sweep == patience {
			m.fatalf("after %d sweeps %s", sweep, restless)
		}
		m.wait(10 * time.Minute)
	}
	for _, member := range m.members {
		m.checkLedgerIsTrimmed(member)
	}
}

// restless says why a pass was not idle, or returns nothing.
func (m *model) restless(heard results) string {
	if writes := m.world.Counts().Of(sim.TagWrite); writes > 0 {
		return fmt.Sprint("there were ", writes, " writes")
	}
	for _, r := range m.resources() {
		want := driver.Synced
		if m.deniesEntry(r.owner) {
			want = driver.PolicyDenied
		}
		if resp := heard[r.owner.Name]; resp.Reason != want || resp.Ledger != "" {
			return fmt.Sprintf("%s has the result %+v", r.owner.Name, resp)
		}
		if wrong := m.differences(r); len(wrong) > 0 {
			return fmt.Sprintf("%s has %s=%q", r.name, wrong[0], r.Tags[wrong[0]])
		}
	}
	return ""
}
