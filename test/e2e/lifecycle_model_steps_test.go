package e2e

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

// maxReplicas is the size at which the pool gets a new Machine by losing one.
const maxReplicas = 4

// plantedKey marks a VM that has a Machine's name, and that the driver did not launch.
const plantedKey = "planted"

type lifecycleStep struct {
	name string
	take func(*lifecycleModel)
}

var (
	hiddenLaunchStep = lifecycleStep{"lose a launch's reply, while lookups lag", (*lifecycleModel).launchHidden}
	orphansStep      = lifecycleStep{"plant orphans and another cluster's VM", (*lifecycleModel).plantOrphans}

	lifecycleRound = []lifecycleStep{
		{"the zone has no capacity", failLaunches(sim.NoCapacity)},
		{"the subnet is full", failLaunches(sim.SubnetFull)},
		{"the quota is spent", failLaunches(sim.OverQuota)},
		{"a VM dies at once", failLaunches(sim.DiesAtOnce)},
		{"a launch meets a server error", breakLaunch(sim.ServerError)},
		{"a launch lands late", breakLaunch(sim.LateWrite)},
		{"a policy refuses one tag and requires another", (*lifecycleModel).launchUnderPolicy},
		{"crash as the cloud takes a launch, and fail the next login", (*lifecycleModel).crashAtLaunch},
		{"delete a Machine whose launch is under way", (*lifecycleModel).abandonLaunch},
		{"tamper with an identity tag", (*lifecycleModel).tamper},
		{"tamper with an identity tag, and delete the Machine", (*lifecycleModel).tamperAndDelete},
		{"scale down", (*lifecycleModel).shrink},
		hiddenLaunchStep, orphansStep,
	}
)

// addMachine makes MCM create a Machine.
func (m *lifecycleModel) addMachine() {
	if m.replicas < maxReplicas {
		m.resize(m.replicas + 1)
	} else if machine := m.some(m.live); machine != nil {
		m.deleteMachine(machine.Name)
	}
}

// launchUntil adds a Machine and waits for its launch to get somewhere. If the pool comes up without that, as when
// MCM took the change together with an earlier one, it adds another.
func (m *lifecycleModel) launchUntil(reached func() bool) {
	m.t.Helper()
	m.addMachine()
	m.until(func() error {
		pending := m.poolIsUp()
		if reached() {
			return nil
		}
		if pending == nil {
			m.addMachine()
		}
		return errors.Join(errors.New("no launch has got far enough"), pending)
	})
}

func (m *lifecycleModel) shrink() {
	m.resize(max(2, m.replicas-2))
}

// resize waits for MCM to follow, or the next change could cancel this one.
func (m *lifecycleModel) resize(replicas int) {
	m.replicas = replicas
	m.scale(int32(replicas))
	m.until(func() error {
		select {
		// MCM counts a deleted Machine until the sidecar has marked it as terminating, so after a crash it may not follow.
		case <-m.sidecar.Exited():
			return nil
		default:
		}
		if n := len(m.live()); n != replicas {
			return fmt.Errorf("the pool has %d live machines, want %d", n, replicas)
		}
		return nil
	})
}

// some waits until there is a Machine to choose from. After a broken promise it returns nil.
func (m *lifecycleModel) some(among func() []*v1alpha1.Machine) (chosen *v1alpha1.Machine) {
	roll := m.random.Int()
	m.until(func() error {
		machines := among()
		if len(machines) == 0 {
			return errors.Join(errors.New("there is no Machine to choose"), m.poolIsUp())
		}
		chosen = machines[roll%len(machines)]
		return nil
	})
	return chosen
}

// running returns the Machines that are up on a healthy VM.
func (m *lifecycleModel) running() []*v1alpha1.Machine {
	return slices.DeleteFunc(m.live(), func(machine *v1alpha1.Machine) bool { return !isUp(machine) || m.holdsDeadVM(machine) })
}

// changeRequest makes a launch's next try differ from its last.
func (m *lifecycleModel) changeRequest() {
	switch value := m.fresh("v"); m.random.IntN(3) {
	case 0:
		m.setLabel(pathKey+editedKey, value)
	case 1:
		m.must(m.pool.SetClassTags(m.ctx, kv{"tier": value}))
	default:
		m.must(stack.Update(m.ctx, m.Core.CoreV1().Secrets(m.Namespace), stack.UserDataSecret, func(s *corev1.Secret) {
			s.Data[driver.UserDataKey] = fmt.Appendf(nil, "%s\n# %s\n", m.cloud.Secret()[driver.UserDataKey], value)
		}))
	}
}

// interrupt comes between two tries of a launch.
func (m *lifecycleModel) interrupt() {
	m.changeRequest()
	if m.random.IntN(4) == 0 {
		m.t.Log("  and crash")
		m.sidecar.Kill()
		m.startSidecar(m.args...)
	}
}

func failLaunches(fault sim.LaunchFault) func(*lifecycleModel) {
	return func(m *lifecycleModel) {
		var met atomic.Bool
		// Without a limit, a Machine could use up all the VMs that the driver allows it while the model is busy.
		left := 3
		m.world.FailLaunches(func(machine string) sim.LaunchFault {
			if left--; left < 0 {
				return sim.Launches
			}
			if fault == sim.DiesAtOnce {
				m.locked(func() { m.doomed.Insert(machine) })
			}
			met.Store(true)
			return fault
		})
		defer m.world.FailLaunches(nil)
		m.launchUntil(met.Load)
		m.interrupt()
	}
}

// isLaunch tells the request for a VM from those for its NIC and disks, which come first on Azure.
func isLaunch(call sim.Call) bool {
	return call.Kind == sim.Create && !strings.HasPrefix(call.Action, "NetworkInterfaces.") && !strings.HasPrefix(call.Action, "Disks.")
}

func breakLaunch(fault sim.Fault) func(*lifecycleModel) {
	return func(m *lifecycleModel) {
		m.launchUntil(m.aim(fault, isLaunch))
		m.interrupt()
	}
}

// launchHidden keeps the new VM out of the lookups until MCM has come back for it.
func (m *lifecycleModel) launchHidden() {
	m.world.HideNewVMs(true)
	defer m.world.HideNewVMs(false)
	var applied atomic.Int32
	defer m.afterLaunches(func() { applied.Add(1) })()
	m.launchUntil(m.aim(sim.LostReply, isLaunch))
	m.changeRequest()
	// Where a lookup by name cannot lag, the VM is found and no second request comes.
	m.until(func() error {
		found := slices.DeleteFunc(m.live(), func(machine *v1alpha1.Machine) bool { return machine.Spec.ProviderID == "" })
		if len(found) < m.replicas && applied.Load() < 2 {
			return errors.New("MCM has neither found the VM nor tried again")
		}
		return nil
	})
}

// afterLaunches calls f each time that the cloud has handled a request for a VM, before it replies.
func (m *lifecycleModel) afterLaunches(f func()) (stop func()) {
	return m.world.Intercept(sim.Hook{After: func(call sim.Call) {
		if isLaunch(call) {
			f()
		}
	}})
}

// abandonLaunch leaves a VM that no lookup shows, or that does not exist yet, to a Machine that is being deleted.
func (m *lifecycleModel) abandonLaunch() {
	m.world.HideNewVMs(true)
	defer m.world.HideNewVMs(false)
	m.launchUntil(m.aim([]sim.Fault{sim.LostReply, sim.LateWrite}[m.random.IntN(2)], isLaunch))
	for _, machine := range m.live() {
		if !isUp(machine) {
			m.deleteMachine(machine.Name)
		}
	}
	m.letSweep(1)
}

// launchUnderPolicy waits for the VM while the policy stands, since it must not keep the pool from growing.
func (m *lifecycleModel) launchUnderPolicy() {
	value := m.fresh("refused")
	m.world.RefuseValue(editedKey, value, []sim.Refusal{sim.Policy, sim.Invalid}[m.random.IntN(2)])
	defer m.world.RefuseValue(editedKey, value, sim.Accepted)
	m.world.Require(requiredKey, true)
	defer m.world.Require(requiredKey, false)
	m.setLabel(pathKey+editedKey, value)
	// Once a Machine has the value, so has the template of the next.
	m.some(func() []*v1alpha1.Machine {
		return slices.DeleteFunc(m.live(), func(machine *v1alpha1.Machine) bool {
			return machine.Spec.NodeTemplateSpec.Labels[pathKey+editedKey] != value
		})
	})
	before := m.pool.Members()
	m.launchUntil(func() bool {
		return slices.ContainsFunc(m.live(), func(machine *v1alpha1.Machine) bool {
			return !includes(before, machine.Name) && machine.Spec.ProviderID != ""
		})
	})
}

func (m *lifecycleModel) crashAtLaunch() {
	var crashed atomic.Bool
	sidecar := m.sidecar
	disarm := m.afterLaunches(func() {
		sidecar.Kill()
		crashed.Store(true)
	})
	m.launchUntil(crashed.Load)
	disarm()
	sidecar.Kill()
	m.changeRequest()

	refused := m.aim([]sim.Fault{sim.Denied, sim.ServerError}[m.random.IntN(2)], func(call sim.Call) bool { return call.Kind == sim.Login })
	m.startSidecar(m.args...)
	m.until(func() error {
		if !refused() {
			return errors.New("the sidecar has not tried to log in")
		}
		return nil
	})
}

// tamper changes a tag by which the driver finds a VM, and lets a whole sweep see that.
func (m *lifecycleModel) tamper() {
	if machine := m.some(m.running); machine != nil {
		m.changeIdentity(machine, true)
		m.letSweep(2)
	}
}

func (m *lifecycleModel) tamperAndDelete() {
	if machine := m.some(m.running); machine != nil {
		m.changeIdentity(machine, m.random.IntN(2) == 0)
		m.deleteMachine(machine.Name)
	}
}

// changeIdentity takes the cluster's tag off a VM. On AWS, where the name is a tag too, it can instead rename the
// VM, even after another Machine.
func (m *lifecycleModel) changeIdentity(machine *v1alpha1.Machine, rename bool) {
	members := m.pool.Members()
	namesake := members[m.random.Int()%len(members)].Name
	if m.random.IntN(3) > 0 || namesake == machine.Name {
		namesake = m.fresh("renamed")
	}
	ofCluster := func(name string) bool {
		return strings.Contains(name, "cluster") && strings.HasSuffix(name, m.Namespace)
	}
	for _, r := range m.resources(machine.Name) {
		switch {
		case r.Kind != sim.VM || path.Base(r.ID) != path.Base(machine.Spec.ProviderID):
		case m.cloudName == "gcp":
			m.world.Do(func(s *sim.State) {
				if vm := s.Get(r.ID); vm != nil {
					vm.NetworkTags = slices.DeleteFunc(slices.Clone(vm.NetworkTags), ofCluster)
				}
			})
		case m.cloudName == "aws" && rename:
			m.world.EditTags(r.ID, func(tags kv) { tags["Name"] = namesake })
		default:
			m.world.EditTags(r.ID, func(tags kv) { maps.DeleteFunc(tags, func(key, _ string) bool { return ofCluster(key) }) })
		}
	}
	m.tampered.Insert(machine.Name)
}

// plantOrphans gives one orphan a live Machine's name, where the cloud allows two VMs of one name.
func (m *lifecycleModel) plantOrphans() {
	stranger := m.fresh(m.pool.Name + "-stranger")
	m.locked(func() { m.strangers.Insert(stranger) })
	m.cloud.AddUpstreamVM(stranger, m.cloud.Spec(m.Namespace+"-other", nil))
	m.cloud.AddUpstreamVM(m.fresh(m.pool.Name+"-orphan"), m.cloud.Spec(m.Namespace, nil))
	if m.cloudName != "aws" {
		return
	}
	if machine := m.some(m.running); machine != nil {
		m.cloud.AddUpstreamVM(machine.Name, m.cloud.Spec(m.Namespace, kv{plantedKey: "1"}))
	}
}
