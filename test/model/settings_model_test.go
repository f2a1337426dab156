package model

import (
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/azuresim"
	"github.com/mcm-driver/mcm-driver/test/sim/gcpsim"
	"github.com/mcm-driver/mcm-driver/test/sim/simulators"
)

// These are the sidecar's defaults.
const trialPeriod, driftPeriod = 2 * time.Minute, 10 * time.Minute

// settingsModel is one pool with settings. Of the model of tags it uses the seed, the gate, the network and the log.
type settingsModel struct {
	*model
	sim      sim.SettingsCloud
	provider settingsProvider
	times    sim.SettingTimes
	// names lists the settings that the run plays with, and nameOf has each by the field that it sets.
	names  []string
	nameOf map[settings.Field]string

	wishes
	nodes []*node
	sidecar
	verdicts

	// refusals ends each of the cloud's refusals of a value.
	refusals []func()
	// meanwhile, if set, runs between a pass's read and each of its changes.
	meanwhile func(*node)
	// throttles says that some changes meet a rate limit. The gate plays that, since the pacer's pause after the cloud's own
	// throttle is random, and no run would repeat itself.
	throttles bool
	// changesFailed says that the cloud has failed to make a change, after which it may need hours to take another.
	changesFailed bool
	// failsUpdates says that Azure does so now.
	failsUpdates bool
}

// node is a Machine with its VM and its Node.
type node struct {
	driver.Member
	template template
	// health is as in trial.Machine.
	health         string
	leaving, large bool

	memory
	truth
}

func TestModelOfSettings(t *testing.T) {
	watchLog(t)
	eachSeed(t, *seeds, func(t *testing.T, name string, seed uint64) { runSettings(t, name, seed) })
}

func TestASeedRepeatsItsRunWithSettings(t *testing.T) {
	eachSeed(t, (*seeds+7)/8, func(t *testing.T, name string, seed uint64) {
		wantSameLog(t, runSettings(t, name, seed), runSettings(t, name, seed))
	})
}

// leakFinder keeps a line of the driver's log that has user data.
type leakFinder struct{ found atomic.Pointer[string] }

func (f *leakFinder) Write(text []byte) (int, error) {
	if hasUserData(string(text)) {
		f.found.Store(new(string(text)))
	}
	return len(text), nil
}

// watchLog reads the log of all runs, at every level.
func watchLog(t *testing.T) {
	finder, flags := &leakFinder{}, flag.NewFlagSet("", flag.PanicOnError)
	klog.InitFlags(flags)
	_ = flags.Set("v", "10")
	klog.SetSlogLogger(slog.New(slog.NewTextHandler(finder, &slog.HandlerOptions{Level: slog.Level(-10)})))
	t.Cleanup(func() {
		_ = flags.Set("v", "0")
		klog.SetSlogLogger(slog.New(slog.DiscardHandler))
		if text := finder.found.Load(); text != nil {
			t.Errorf("the log has user data: %s", *text)
		}
	})
}

func runSettings(t *testing.T, name string, seed uint64) (log []line) {
	cloud := simulators.NewIn(name, sim.NewSeededWorld(seed))
	defer cloud.Close()
	synctest.Test(t, func(t *testing.T) {
		m := newSettingsModel(t, name, seed, cloud)
		if *wholeLog {
			defer m.printLog()
		}
		for m.stepNumber = range *steps {
			m.step()
			m.tick()
		}
		m.heal()
		log = m.log
	})
	return log
}

func newSettingsModel(t *testing.T, name string, seed uint64, cloud simulators.Simulator) *settingsModel {
	m := &settingsModel{
		model: &model{
			t: t, seed: seed, random: rand.New(rand.NewPCG(seed, uint64(name[1]))), gate: newGate(rand.New(rand.NewPCG(seed, 0))),
			name: name, cloud: cloud, world: cloud.World(),
			secret: &corev1.Secret{Data: cloud.Secret()}, class: &v1alpha1.MachineClass{Provider: cloud.Provider()},
			request: request{policy: readable}, delays: delays{unseenSince: time.Now()},
		},
		sim:      cloud.(sim.SettingsCloud),
		verdicts: verdicts{proven: map[item]bool{}, unneeded: map[item]bool{}, halted: map[item]string{}},
	}
	m.class.Name = "class"
	m.secret.Data[driver.UserDataKey] = []byte(userData)
	m.world.ScaleQuotas(1000)
	m.world.Intercept(sim.Hook{Before: m.chooseFault})
	m.times = sim.SettingTimes{Lag: pick(m.model, 0, 3*time.Second, time.Minute), Busy: pick(m.model, 0, 5*time.Second, 3*time.Minute), CoolDowns: m.oneIn(4)}
	m.world.SetSettingTimes(m.times)
	unknown := m.oneIn(2)
	switch cloud := cloud.(type) {
	case *azuresim.Server:
		cloud.UndoFailedUpdates(unknown)
	case *gcpsim.Server:
		cloud.ConflictsInOperations(unknown)
	}
	m.logf("modes: %+v %t", m.times, unknown)
	m.restart()
	m.learnSettings()
	m.setClass(classWish{entries: []string{"e0"}})
	for range 2 + m.random.IntN(3) {
		n := m.newNode()
		n.ProviderID, _ = cloud.AddUpstreamVM(n.Name, m.class.ProviderSpec.Raw)
		m.join(n)
	}
	return m
}

func (m *settingsModel) newNode() *node {
	name := fmt.Sprint("shoot-m", m.next())
	n := &node{Member: driver.Member{Name: name, UID: "uid-" + name}, template: m.template, large: m.classWish.large, truth: newTruth()}
	m.nodes = append(m.nodes, n)
	return n
}

// join makes a node's VM known to the checks, and its Node Ready.
func (m *settingsModel) join(n *node) {
	n.values, n.entries = m.valuesOf(n), m.sim.Entries(n.Name)
	m.recover(n)
}

// heal ends all trouble. The pool must then converge and fall silent, and do so again when it only follows a bare class.
func (m *settingsModel) heal() {
	m.logf("heal")
	m.land()
	m.stopRefusing()
	m.storeFails, m.policy, m.policyPaused = false, readable, false
	m.edit(func(t *template) { t.paused, t.mistyped = false, "" })
	m.copyToAll()
	if len(m.nodes) == 0 {
		m.launch()
	}
	for _, n := range m.running() {
		if n.health == "" {
			m.recover(n)
		}
	}
	if m.oneIn(2) {
		m.convergeDespiteARefusal()
	}
	m.comeToRest()
	if n := m.launch(); n != nil && m.asks(n) {
		m.checkBornComplete(n)
	}
	m.policyValues = nil
	m.setClass(classWish{large: m.classWish.large})
	m.edit(func(t *template) { t.values, t.follow = nil, true })
	m.copyToAll()
	m.comeToRest()
	m.checkLedgersAreTrimmed()
}

// sweepUntilNot sweeps for as long as there is a complaint.
func (m *settingsModel) sweepUntilNot(complaint func() string) {
	for sweep := 1; ; sweep++ {
		m.sweep()
		m.retryIfHalted()
		text := complaint()
		if text == "" {
			return
		}
		if sweep == 16 {
			m.fatalf("after %d sweeps %s", sweep, text)
		}
		// A machine can wait for a day's cool-down before the trial, and again after it.
		if m.wait(driftPeriod); (m.times.CoolDowns || m.changesFailed) && sweep > 3 {
			m.wait(9 * time.Hour)
		}
	}
}

// convergeDespiteARefusal checks that a value which the cloud refuses holds up no other.
func (m *settingsModel) convergeDespiteARefusal() {
	defer m.stopRefusing()
	name := pick(m.model, m.names...)
	value := m.anyValue(name)
	if value == m.classValues[name] {
		return
	}
	m.edit(func(t *template) {
		t.values = kv{}
		for _, other := range m.names {
			t.values[other] = m.anyValue(other)
		}
		t.values[name] = value
	})
	m.copyToAll()
	m.refuseValue(name, value)
	m.sweepUntilNot(func() string {
		for _, n := range m.running() {
			for _, i := range m.lacks(n) {
				// EC2 does not say which of a disk's values it refuses.
				if i.name != name && (m.name != "aws" || !strings.HasPrefix(i.name, name[:len("root-disk")])) {
					return fmt.Sprintf("%s lacks %v, and the cloud refuses only %s", n.Name, i, name)
				}
			}
		}
		return ""
	})
}

// comeToRest sweeps until every machine has its last result, and then checks that nothing more is written.
func (m *settingsModel) comeToRest() {
	m.sweepUntilNot(m.restless)
	m.world.ResetCounts()
	for sweep := range 3 {
		stored := m.storedText()
		m.wait(driftPeriod)
		m.sweep()
		if restless := m.restless(); restless != "" || m.world.Counts().Of(sim.SettingWrite) > 0 {
			m.fatalf("a pool at rest made the calls %v; %s", m.world.Counts().Calls, restless)
		}
		// The ledgers are trimmed first.
		if sweep == 2 && stored != m.storedText() {
			m.fatalf("a pool at rest stored\n%s\nin place of\n%s", m.storedText(), stored)
		}
	}
}

// retryIfHalted does what the manual says: it takes the settings away, waits for the conditions, and puts them back.
func (m *settingsModel) retryIfHalted() {
	if len(m.trials.Halts) == 0 {
		return
	}
	m.logf("try the halted request again")
	template, policy := m.template, m.policyValues
	m.policyValues, m.template.values, m.template.follow = nil, nil, false
	m.copyToAll()
	m.sweep()
	m.template, m.policyValues = template, policy
	m.copyToAll()
	m.sweep()
}

func (m *settingsModel) storedText() string {
	text := m.storedTrials
	for _, n := range m.nodes {
		text += "\n" + n.SettingsLedger
	}
	return text
}
