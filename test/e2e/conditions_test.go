package e2e

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/controller/machines"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

func TestUnrepairedDriftDoesNotShowAsSynced(t *testing.T) {
	e := newEnv(t, "azure")
	e.start(fastSweeps)
	e.createPool(1, labels(kv{pathKey + "team": "blue"}), nil)
	drift := func() { e.world.EditTags(e.resources(e.first().Name)[0].ID, func(tags kv) { delete(tags, "team") }) }
	mend := e.world.FailCalls(sim.TagWrite, sim.Throttle)
	drift()
	e.waitFor(driver.Pending)
	mend()
	e.waitFor(driver.Synced)
	e.wantTags(kv{"team": "blue"})

	t.Log("the Machine shows a fault that its Node refuses to take")
	waitShown := e.watchCondition(e.first().Name)
	e.Proxy.Refuse(func(w stack.Write) bool { return w.Ours && strings.HasPrefix(w.Path, "/api/v1/nodes/") })
	e.world.FailCalls(sim.TagWrite, sim.Denied)
	drift()
	waitShown(driver.PermissionDenied)
	e.Proxy.Refuse(nil)
	e.waitFor(driver.PermissionDenied)
}

func TestNothingFightsOverACondition(t *testing.T) {
	e := newEnv(t, "aws")
	e.start(fastSweeps)
	e.createPool(3, stack.Template{}, nil)
	members := e.pool.Members()
	owner, namesake, unready := members[0], members[1], members[2]

	t.Log("two Machines with different messages name one Node")
	e.cloud.AttachVolume(owner.Name)
	e.must(stack.Update(e.ctx, e.machineClient(), namesake.Name, func(m *v1alpha1.Machine) {
		m.Labels[v1alpha1.NodeLabelKey] = machines.NodeName(owner)
	}))
	t.Log("a Node has conditions, but no Ready")
	_, err := e.Core.CoreV1().Nodes().Patch(e.ctx, machines.NodeName(unready), types.MergePatchType,
		[]byte(`{"status":{"conditions":[{"type":"MemoryPressure","status":"False"}]}}`), metav1.PatchOptions{}, "status")
	e.must(err)
	t.Log("tags-only, which would fault the pool's key, runs beside the full sidecar")
	tagsOnly, err := e.StartSidecar("--tags-only", fastSweeps)
	e.must(err)
	e.waitLog(tagsOnly, "Tags-only stands down while the full sidecar runs")

	e.setLabel(pathKey+"team", "blue")
	e.everyMachine(func(m *v1alpha1.Machine) error {
		c := condition.Find(m.Status.Conditions)
		switch {
		case m.Name == owner.Name:
			return e.reports(m, driver.Synced, "1 tag", "1 attached volume")
		case m.Name == namesake.Name && !strings.Contains(c.Message, "1 tag"):
			return fmt.Errorf("the condition is %v", c)
		}
		return e.tagged(m.Name, kv{"team": "blue"})
	})
	// Ten sweeps span two of MCM's five-second retries.
	e.eventually(func() error {
		e.Proxy.ResetWrites()
		start := e.waitMetric(sweepsSeries, 0)
		e.eventually(func() error {
			if e.waitMetric(sweepsSeries, 0) < start+10 && len(e.ownWrites()) == 0 {
				return errors.New("the sweeps have stopped")
			}
			return nil
		})
		if writes := e.ownWrites(); len(writes) > 0 {
			return fmt.Errorf("the writes do not end: %v", writes)
		}
		return nil
	})
	if c := condition.Find(e.node(unready).Status.Conditions); c.Type != "" {
		t.Errorf("the Node without Ready got %v", c)
	}

	t.Log("tags-only takes over when the full sidecar ends")
	e.sidecar.Stop(syscall.SIGTERM)
	e.edit(func(t *stack.Template) { t.Labels = kv{domainKey + "team": "green"} })
	e.everyMachine(func(m *v1alpha1.Machine) error { return e.tagged(m.Name, kv{"team": "green"}) })
}

// otherPool creates a second pool of one machine in the same account, and returns an env for it.
func (e *env) otherPool() *env {
	e.t.Helper()
	other := *e
	other.pool = e.Pool("small")
	other.createPool(1, stack.Template{}, nil)
	return &other
}

func TestASmallPoolDoesNotWaitForALargeOne(t *testing.T) {
	e := newEnv(t, "gcp")
	e.start()
	e.createPool(5, stack.Template{}, nil)
	small := e.otherPool()
	arrived, release := e.stallFirst(sim.TagWrite)
	e.setLabel(pathKey+"team", "blue")
	e.await(arrived, "the large pool's write")

	small.setLabel(pathKey+"team", "green")
	small.waitFor(driver.Synced)
	small.wantTags(kv{"team": "green"})
	var untagged error
	for _, machine := range e.pool.Members() {
		untagged = errors.Join(untagged, e.tagged(machine.Name, kv{"team": "blue"}))
	}
	if untagged == nil {
		t.Error("the small pool's edit landed only after the large one's write had timed out and been repeated")
	}
	release()
	e.waitFor(driver.Synced)
	e.wantTags(kv{"team": "blue"})
}
