package e2e

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/awssim"
)

// The pool always asks for these two tags. A policy may require the first, and refuse a value of the second.
const requiredKey, editedKey = "fund", "stage"

// lifecycleModel creates and deletes Machines under real MCM while launches fail and the sidecar is killed, and checks
// what becomes of the VMs. As in the model of tags, the seed fixes the steps but not their timing.
type lifecycleModel struct {
	*env
	random   *rand.Rand
	args     []string
	replicas int
	serial   int
	// tampered holds the Machines whose VMs had an identity tag changed.
	tampered sets.Set[string]
	retries  map[string]retryTimer

	// mu guards what follows, which the cloud's hooks use too. They may hold the World's lock, so the World is never
	// called with mu held.
	mu        sync.Mutex
	violation error
	// faulty turns random faults on.
	faulty bool
	aimed  *aimedFault
	// doomed holds the Machines that were given a VM which dies at once.
	doomed sets.Set[string]
	// strangers holds the names of another cluster's VMs.
	strangers sets.Set[string]
	// launched holds the ID of the first healthy VM that was seen of each Machine.
	launched map[string]string
}

func TestLifecycleModel(t *testing.T) {
	t.Parallel()
	for i := range uint64(*modelSeeds) {
		seed := *modelFirstSeed + i
		t.Run(fmt.Sprintf("seed=%d", seed), func(t *testing.T) {
			onEveryCloud(t, func(e *env) {
				m := startLifecycleModel(e, seed, useLogins(e)...)
				go m.boundLag()
				for range *modelRounds {
					m.setFaulty(true)
					e.must(m.run(lifecycleRound...))
				}
			})
		})
	}
}

func startLifecycleModel(e *env, seed uint64, args ...string) *lifecycleModel {
	m := &lifecycleModel{
		env: e, random: rand.New(rand.NewPCG(seed, 1)), replicas: 2, tampered: sets.New[string](), retries: map[string]retryTimer{},
		doomed: sets.New[string](), strangers: sets.New[string](), launched: map[string]string{},
	}
	m.args = slices.Concat(args, []string{
		fastSweeps, "--tag-quota-share=50", "--machine-safety-orphan-vms-period=500ms", "--v=3",
		// Past this age, a sweep would edit the Nodes of the other tests, which share the API server.
		"--machine-creation-timeout=24h",
	})
	e.world.ScaleQuotas(100)
	e.world.WatchDeletes(m.checkDelete)
	faults := rand.New(rand.NewPCG(seed, 2))
	e.world.Intercept(sim.Hook{Before: func(call sim.Call) sim.Fault { return m.chooseFault(faults, call) }})

	// MCM would otherwise freeze the pool while several of its Machines are terminating.
	_, err := e.StartMCM("--safety-up=100")
	e.must(err)
	e.startSidecar(m.args...)
	template := labels(kv{pathKey + requiredKey: "42", pathKey + editedKey: "first"})
	e.must(e.pool.Create(e.ctx, e.pool.Class(nil), int32(m.replicas), template))
	m.until(m.poolIsUp)
	return m
}

// useLogins switches AWS to workload identity, since an access key needs no login that could fail.
func useLogins(e *env) (args []string) {
	ec2, ok := e.cloud.(*awssim.Server)
	if !ok {
		return nil
	}
	role, token := ec2.WebIdentity()
	file := filepath.Join(e.Dir, e.Namespace+".token")
	e.must(os.WriteFile(file, []byte(token), 0o600))
	e.setCredentials(map[string][]byte{"roleARN": []byte(role), "workloadIdentityTokenFile": []byte(file)})
	return []string{"--allow-token-files=" + file}
}

// boundLag lands late calls and reveals hidden VMs every few seconds, however long a step takes. EC2 gives no way to
// tell an instance that stays unseen from a launch that failed, so the driver allows it a limited time.
func (m *lifecycleModel) boundLag() {
	for {
		select {
		case <-m.ctx.Done():
			return
		case <-time.After(8 * time.Second):
			m.world.Land()
			m.world.HideNewVMs(false)
		}
	}
}

// run takes steps in random order, lets the pool settle, and returns the first broken promise. A step does not wait
// for its Machine to come up, so the faults of the next ones meet it too.
func (m *lifecycleModel) run(steps ...lifecycleStep) error {
	for _, i := range m.random.Perm(len(steps)) {
		if m.broken() != nil {
			break
		}
		m.t.Log(steps[i].name)
		clear(m.retries)
		steps[i].take(m)
		if m.random.IntN(3) == 0 {
			m.world.Land()
		}
	}
	m.settle()
	return m.broken()
}

func (m *lifecycleModel) locked(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

func (m *lifecycleModel) setFaulty(faulty bool) {
	m.locked(func() { m.faulty = faulty })
}

// aimedFault is a fault for the next call that matches.
type aimedFault struct {
	fault   sim.Fault
	matches func(sim.Call) bool
}

// aim sets the fault, and returns a function that reports whether a call has met it.
func (m *lifecycleModel) aim(fault sim.Fault, matches func(sim.Call) bool) (met func() bool) {
	m.locked(func() { m.aimed = &aimedFault{fault, matches} })
	return func() (met bool) {
		m.locked(func() { met = m.aimed == nil })
		return met
	}
}

// chooseFault adds faults to those that the steps aim. No delete is late: one that lands after the next launch of the
// same name would take that VM under any driver.
func (m *lifecycleModel) chooseFault(random *rand.Rand, call sim.Call) sim.Fault {
	m.mu.Lock()
	defer m.mu.Unlock()
	if aimed := m.aimed; aimed != nil && aimed.matches(call) {
		m.aimed = nil
		return aimed.fault
	}
	switch roll := random.IntN(100); {
	case !m.faulty || call.Kind == sim.TagWrite:
	case roll < 1:
		return sim.Throttle
	case roll < 3:
		return sim.ServerError
	case roll < 20 && call.Kind == sim.Read:
		return sim.StaleRead
	case roll < 10 && (call.Kind == sim.Create || call.Kind == sim.Delete):
		return sim.LostReply
	case roll < 14 && call.Kind == sim.Create:
		return sim.LateWrite
	}
	return sim.None
}

// until is eventually for the model: it keeps MCM going meanwhile, and ends at a broken promise.
func (m *lifecycleModel) until(check func() error) {
	m.t.Helper()
	m.eventually(func() error {
		for _, r := range m.world.All() {
			m.checkLaunch(r)
		}
		if m.broken() != nil {
			return nil //nolint:nilerr // The wait ends, and run returns the broken promise.
		}
		for _, machine := range m.pool.Members() {
			m.replaceIfDead(machine)
			m.hurry(machine)
		}
		return check()
	})
}

// retryTimer says when to hurry a Machine that stays in one state.
type retryTimer struct {
	state string
	pause time.Duration
	due   time.Time
}

// hurry stands in for MCM's timers, which run from five seconds to ten minutes and have no flags. MCM reconciles a
// Machine whose spec has changed, and reads the class's API group nowhere. The edit also makes a write of MCM's that
// is under way conflict, so the pauses grow until one gets through.
func (m *lifecycleModel) hurry(machine *v1alpha1.Machine) {
	if isUp(machine) {
		return
	}
	timer, state := m.retries[machine.Name], machine.Spec.ProviderID+machine.Status.LastOperation.Description
	switch {
	case timer.state != state || timer.pause == 0:
		timer = retryTimer{state: state, pause: 150 * time.Millisecond}
	case time.Now().Before(timer.due):
		return
	default:
		patch := fmt.Appendf(nil, `{"spec":{"class":{"apiGroup":"retry-%d"}}}`, machine.Generation)
		_, err := m.machineClient().Patch(m.ctx, machine.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		m.must(client.IgnoreNotFound(err))
		timer.pause = min(2*timer.pause, 5*time.Second)
	}
	timer.due = time.Now().Add(timer.pause)
	m.retries[machine.Name] = timer
}

// replaceIfDead stands in for MCM's creation timeout, which ends a Machine whose VM died before its Node could join.
func (m *lifecycleModel) replaceIfDead(machine *v1alpha1.Machine) {
	if machine.DeletionTimestamp == nil && m.holdsDeadVM(machine) {
		m.deleteMachine(machine.Name)
	}
}

func (m *lifecycleModel) holdsDeadVM(machine *v1alpha1.Machine) (dead bool) {
	m.locked(func() { dead = m.doomed.Has(machine.Name) })
	return dead && machine.Spec.ProviderID != "" && !slices.ContainsFunc(m.resources(machine.Name), isHealthyVM)
}

// deleteMachine waits for the cache, so that no Machine is chosen twice.
func (m *lifecycleModel) deleteMachine(name string) {
	m.must(client.IgnoreNotFound(m.machineClient().Delete(m.ctx, name, metav1.DeleteOptions{})))
	m.eventually(func() error {
		if includes(m.live(), name) {
			return errors.New("the cache has yet to see the deletion of " + name)
		}
		return nil
	})
}

func includes(machines []*v1alpha1.Machine, name string) bool {
	return slices.ContainsFunc(machines, func(machine *v1alpha1.Machine) bool { return machine.Name == name })
}

func isUp(machine *v1alpha1.Machine) bool {
	return machine.DeletionTimestamp == nil && machine.Status.CurrentStatus.Phase == v1alpha1.MachineRunning
}

func isHealthyVM(r sim.Resource) bool {
	return r.Kind == sim.VM && r.Fault == sim.Launches
}

// live returns the Machines that are not being deleted.
func (m *lifecycleModel) live() []*v1alpha1.Machine {
	return slices.DeleteFunc(m.pool.Members(), func(machine *v1alpha1.Machine) bool { return machine.DeletionTimestamp != nil })
}

func (m *lifecycleModel) poolIsUp() (err error) {
	members := m.pool.Members()
	if len(members) != m.replicas {
		err = fmt.Errorf("the pool has %d machines, want %d", len(members), m.replicas)
	}
	for _, machine := range members {
		if !isUp(machine) || m.holdsDeadVM(machine) {
			err = errors.Join(err, fmt.Errorf("%s is %q: %s", machine.Name, machine.Status.CurrentStatus.Phase, machine.Status.LastOperation.Description))
		}
	}
	return err
}

// fresh returns a name or value that was never used.
func (m *lifecycleModel) fresh(prefix string) string {
	m.serial++
	return fmt.Sprint(prefix, m.serial)
}
