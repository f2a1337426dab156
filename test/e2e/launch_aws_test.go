package e2e

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/awssim"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

func TestAVMThatShowsLateWithAnOldNodesNameIsReplaced(t *testing.T) {
	e := newEnv(t, "aws")
	oldNode := e.Namespace + ".eu-west-1.compute.internal"
	_, err := e.Core.CoreV1().Nodes().Create(e.ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: oldNode}}, metav1.CreateOptions{})
	e.must(err)
	e.cloud.(*awssim.Server).ReuseDNSName(oldNode)
	e.world.HideNewVMs(true)
	e.start()
	e.must(e.pool.Create(e.ctx, e.pool.Class(nil), 1, stack.Template{}))
	e.waitLog(e.sidecar, "Error while creating machine", "does not show it")
	first := e.first().Name
	e.world.HideNewVMs(false)

	e.eventually(func() error {
		if left := e.resources(first); len(left) > 0 {
			return fmt.Errorf("the VM with the old Node's name still has %v", left)
		}
		return nil
	})
	e.waitLog(e.sidecar, "Stale node obj", oldNode)
	e.waitRunningAndSynced()
	if node := e.node(e.first()); node.Name == oldNode {
		t.Errorf("%s runs on the old Node", e.first().Name)
	}
}

// The first VM stays hidden for longer than the provider waits for it, and then both VMs show at once.
func TestASecondVMAfterALostLaunchIsCollected(t *testing.T) {
	e := newEnv(t, "aws")
	e.world.HideNewVMs(true)
	var lost atomic.Bool
	arrived, release := e.stallFirst(sim.Create)
	e.world.Intercept(sim.Hook{Before: func(call sim.Call) sim.Fault {
		if call.Kind == sim.Create && !lost.Swap(true) {
			return sim.LostReply
		}
		return sim.None
	}})
	e.start("--machine-safety-orphan-vms-period=500ms")
	e.must(e.pool.Create(e.ctx, e.pool.Class(nil), 1, labels(kv{pathKey + "team": "blue"})))
	e.await(arrived, "the launch")
	e.setLabel(pathKey+"team", "green")
	e.waitCopied(kv{pathKey + "team": "green"})
	release()
	name := e.first().Name
	e.eventually(func() error {
		if n := e.world.Launches(name); n != 2 {
			return fmt.Errorf("%d VMs were launched", n)
		}
		return nil
	})
	e.waitLog(e.sidecar, "Error while creating machine", "does not show it")
	e.world.HideNewVMs(false)

	e.waitFor(driver.Synced)
	e.eventually(func() error {
		// One VM has two disks and a NIC.
		if left := e.world.All(); len(left) != 4 || !strings.HasSuffix(e.first().Spec.ProviderID, e.resources(name)[0].ID) {
			return fmt.Errorf("the Machine has %s, and the account %v", e.first().Spec.ProviderID, left)
		}
		return nil
	})
	e.wantTags(kv{"team": "green"})
}
