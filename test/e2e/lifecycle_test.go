package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/controller/machines"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

// addUpstreamMachine makes a VM as the upstream provider would, and its Machine as a restore would: with a
// providerID, and with no status and no annotations. The class must exist or follow.
func (e *env) addUpstreamMachine(suffix string, classTags kv, template stack.Template) string {
	e.t.Helper()
	name := e.pool.Name + "-" + suffix
	providerID, node := e.cloud.AddUpstreamVM(name, e.cloud.Spec(e.Namespace, classTags))
	_, err := e.machineClient().Create(e.ctx, &v1alpha1.Machine{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: kv{"name": e.pool.Name, v1alpha1.NodeLabelKey: node}},
		Spec: v1alpha1.MachineSpec{
			Class: v1alpha1.ClassSpec{Kind: "MachineClass", Name: e.pool.Name}, ProviderID: providerID, NodeTemplateSpec: template,
		},
	}, metav1.CreateOptions{})
	e.must(err)
	return name
}

func (e *env) createClass(classTags kv) {
	e.t.Helper()
	_, err := e.Machines.MachineV1alpha1().MachineClasses(e.Namespace).Create(e.ctx, e.pool.Class(classTags), metav1.CreateOptions{})
	e.must(err)
}

func (e *env) waitRunningAndSynced() {
	e.t.Helper()
	e.everyMachine(func(machine *v1alpha1.Machine) error {
		if phase := machine.Status.CurrentStatus.Phase; phase != v1alpha1.MachineRunning {
			return fmt.Errorf("phase is %q", phase)
		}
		return e.reports(machine, driver.Synced)
	})
}

func TestUpstreamVMsAreAdoptedAndOnlyOrphansDeleted(t *testing.T) {
	onEveryCloud(t, func(e *env) {
		class := kv{"cost-center": "4711"}
		e.createClass(class)
		matching := e.addUpstreamMachine("matching", class, stack.Template{})
		orphan, stranger := e.pool.Name+"-orphan", e.pool.Name+"-stranger"
		e.cloud.AddUpstreamVM(orphan, e.cloud.Spec(e.Namespace, class))
		e.cloud.AddUpstreamVM(stranger, e.cloud.Spec("another-cluster", class))
		e.waitForSize(1)
		ids := e.providerIDs()

		e.start(fastSweeps)
		e.waitRunningAndSynced()
		e.eventually(func() error {
			if left := e.resources(orphan); len(left) > 0 {
				return fmt.Errorf("the orphan still has %v", left)
			}
			return nil
		})
		e.wantNoCalls(sim.TagWrite, sim.Create)
		e.must(errors.Join(e.tagged(matching, class), e.tagged(stranger, class)))
		if !slices.Equal(ids, e.providerIDs()) {
			e.t.Errorf("the providerID was %v and is now %v", ids, e.providerIDs())
		}
		e.wantIdle()

		e.t.Log("a first pass corrects values, keeps the old ones in an event, and removes nothing")
		outdated := e.addUpstreamMachine("outdated", kv{"cost-center": "1000", "former": "1"}, stack.Template{})
		e.waitEvent("Normal", "TagOverwritten", `"cost-center" from "1000" to "4711"`)
		e.must(e.tagged(outdated, kv{"cost-center": "4711", "former": "1"}))
	})
}

func TestScalingDownWithAClassWithoutNodeTemplate(t *testing.T) {
	e := newEnv(t, "aws")
	e.start()
	class := e.pool.Class(nil)
	class.NodeTemplate = nil
	e.must(e.pool.Create(e.ctx, class, 3, labels(kv{pathKey + "team": "blue"})))
	e.waitFor(driver.Synced)
	before := e.pool.Members()

	e.scale(1)
	e.waitFor(driver.Synced)
	e.wantTags(kv{"team": "blue"})
	for _, machine := range before {
		if left := e.resources(machine.Name); machine.Name != e.first().Name && len(left) > 0 {
			t.Errorf("%s left %v", machine.Name, left)
		}
	}
	stored, err := e.Machines.MachineV1alpha1().MachineClasses(e.Namespace).Get(e.ctx, class.Name, metav1.GetOptions{})
	e.must(err)
	if stored.NodeTemplate != nil || len(stored.Finalizers) == 0 {
		t.Errorf("MCM must have written the class without the placeholder: %+v", stored)
	}
}

func TestALaggingLookupLaunchesOneVM(t *testing.T) {
	onEveryCloud(t, func(e *env) {
		e.world.HideNewVMs(true)
		e.start()
		arrived, release := e.stall(sim.Create)
		e.must(e.pool.Create(e.ctx, e.pool.Class(nil), 1, labels(kv{pathKey + "team": "blue"})))
		e.await(arrived, "the launch")
		// This makes MCM's update conflict, and changes the tags that the next attempt sends.
		e.setLabel(pathKey+"team", "green")
		e.waitCopied(kv{pathKey + "team": "green"})
		release()
		e.eventually(func() error {
			if e.first().Spec.ProviderID == "" && strings.Count(e.sidecar.Log(), "Error while creating machine") < 3 {
				return errors.New("MCM has neither found the VM nor tried again")
			}
			return nil
		})
		e.world.HideNewVMs(false)
		e.waitFor(driver.Synced)
		e.wantTags(kv{"team": "green"})
		e.wantOneVMEach()
	})
}

func TestAMachineDeletedDuringItsUpdate(t *testing.T) {
	onEveryCloud(t, func(e *env) {
		e.start()
		e.createPool(1, stack.Template{}, nil)
		name := e.first().Name
		arrived, release := e.stall(sim.TagWrite)
		e.setLabel(pathKey+"team", "blue")
		e.await(arrived, "the write")
		e.scale(0)
		e.waitForSize(0)
		release()

		e.scale(1)
		e.waitFor(driver.Synced)
		e.wantTags(kv{"team": "blue"})
		if left := e.resources(name); len(left) > 0 {
			e.t.Errorf("the deleted machine left %v", left)
		}
		e.eventually(func() error {
			if n, err := e.sidecar.Metric(`mcm_tag_sync_machines{reason="Pending"}`); err != nil || n != 0 {
				return errors.Join(err, fmt.Errorf("%v machines are still tracked as pending", n))
			}
			return nil
		})
	})
}

// Azure and GCP address a VM by its Machine's name.
func TestAWaitingWriteDoesNotReachANewVMOfTheSameName(t *testing.T) {
	t.Parallel()
	for _, cloud := range []string{"azure", "gcp"} {
		t.Run(cloud, func(t *testing.T) {
			e := newEnv(t, cloud)
			e.NoTarget = true
			e.createClass(nil)
			e.start()
			name := e.pool.Name + "-fixed"
			launch := func() {
				created, err := e.machineClient().Create(e.ctx, &v1alpha1.Machine{
					ObjectMeta: metav1.ObjectMeta{Name: name, Labels: kv{"name": e.pool.Name}},
					Spec:       v1alpha1.MachineSpec{Class: v1alpha1.ClassSpec{Kind: "MachineClass", Name: e.pool.Name}},
				}, metav1.CreateOptions{})
				e.must(err)
				e.everyMachine(func(m *v1alpha1.Machine) error {
					if m.UID != created.UID || m.Status.CurrentStatus.Phase != v1alpha1.MachineAvailable {
						return errors.New("the new Machine is not up")
					}
					return nil
				})
			}
			synced := func(m *v1alpha1.Machine) error { return e.reports(m, driver.Synced, "0 tags") }
			launch()
			e.everyMachine(synced)

			mend := e.world.FailCalls(sim.TagWrite, sim.Throttle)
			e.must(stack.Update(e.ctx, e.machineClient(), name, func(m *v1alpha1.Machine) { m.Spec.NodeTemplateSpec = labels(kv{domainKey + "team": "old"}) }))
			e.waitMetric(`mcm_tag_sync_throttled_total{provider="`+cloud+`"}`, 1)
			e.must(e.machineClient().Delete(e.ctx, name, metav1.DeleteOptions{}))
			e.waitForSize(0)
			launch()
			mend()
			// The driver compares a VM only once no earlier pass is writing to it.
			e.everyMachine(synced)
			e.wantTags(nil, "team")
		})
	}
}

func TestARestoredMachineStillOwnsItsTags(t *testing.T) {
	e := newEnv(t, "gcp")
	e.createClass(nil)
	name := e.addUpstreamMachine("restored", kv{"dropped": "1", "foreign": "1"}, labels(kv{pathKey + "team": "blue"}))
	e.annotate(name, tags.LedgerAnnotation, `{"vm":["dropped"],"network":[]}`)
	e.start()
	e.waitRunningAndSynced()
	e.wantTags(kv{"team": "blue", "foreign": "1"}, "dropped")
	e.wantClaims(kv{"team": "blue"})
	e.wantOneVMEach()
}

func TestOurConditionNeverRevivesANode(t *testing.T) {
	e := newEnv(t, "azure")
	e.start()
	e.createPool(1, stack.Template{}, nil)
	node := machines.NodeName(e.first())
	var once sync.Once
	e.Proxy.BeforeWrite(func(w stack.Write) {
		if w.Ours && w.Path == "/api/v1/nodes/"+node+"/status" {
			once.Do(func() {
				if _, err := e.Core.CoreV1().Nodes().PatchStatus(e.ctx, node, []byte(`{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`)); err != nil {
					t.Error(err)
				}
			})
		}
	})
	e.setLabel(pathKey+"team", "blue")
	e.everyMachine(func(machine *v1alpha1.Machine) error {
		notReady := func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionFalse
		}
		if machine.Status.CurrentStatus.Phase != v1alpha1.MachineUnknown ||
			!slices.ContainsFunc(machine.Status.Conditions, notReady) || !slices.ContainsFunc(e.node(machine).Status.Conditions, notReady) {
			return fmt.Errorf("the machine is %s with %v", machine.Status.CurrentStatus.Phase, machine.Status.Conditions)
		}
		return e.reports(machine, driver.Synced, "1 tag")
	})
}

func TestANodeWithoutReadyGetsNoCondition(t *testing.T) {
	e := newEnv(t, "gcp")
	e.Kubelet.Hold()
	e.start()
	e.must(e.pool.Create(e.ctx, e.pool.Class(nil), 1, stack.Template{}))
	e.everyMachine(func(machine *v1alpha1.Machine) error {
		if c := condition.Find(machine.Status.Conditions); !strings.Contains(c.Message, "0 tags") {
			return fmt.Errorf("the condition is %v", c)
		}
		return nil
	})
	name := machines.NodeName(e.first())
	_, err := e.Core.CoreV1().Nodes().Create(e.ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	e.must(err)
	waitShown := e.watchCondition(e.first().Name)
	e.setLabel(pathKey+"team", "blue")
	waitShown(driver.Synced, "1 tag")
	if got := e.node(e.first()).Status.Conditions; len(got) > 0 || e.first().Status.CurrentStatus.Phase == v1alpha1.MachineRunning {
		t.Fatalf("a Node that never reported has %v, and its Machine is %s", got, e.first().Status.CurrentStatus.Phase)
	}

	_, err = e.Core.CoreV1().Nodes().Patch(e.ctx, name, types.StrategicMergePatchType,
		[]byte(`{"status":{"conditions":[{"type":"Ready","status":"True"}]}}`), metav1.PatchOptions{}, "status")
	e.must(err)
	e.waitFor(driver.Synced)
}
