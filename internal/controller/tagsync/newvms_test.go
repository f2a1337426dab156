package tagsync_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/controller/tagsync"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/fakecluster"
)

var dead = response{Reason: driver.VMNotFound, Message: "it died of an internal error", Differs: true}

// launched makes a machine one whose VM has just been launched, and that has no Node.
func (f *fixture) launched(name string, phase v1alpha1.MachinePhase) {
	fakecluster.Delete[*corev1.Node](f.Cluster, name)
	f.enter(name, phase)
}

func (f *fixture) enter(name string, phase v1alpha1.MachinePhase) {
	f.edit(name, func(m *v1alpha1.Machine) {
		m.Status.CurrentStatus = v1alpha1.CurrentStatus{Phase: phase, LastUpdateTime: metav1.Now()}
	})
}

func TestNewVMsAreReadTogetherUntilTheirNodesJoin(t *testing.T) {
	converged(t, func(f *fixture) {
		for i := 1; i <= 3; i++ {
			name := fmt.Sprint("web-", i)
			f.addMachine(name)
			f.launched(name, v1alpha1.MachinePending)
			advance(moment)
		}
		f.wantPasses(1, 1, 1)
		f.Patches()
		advance(time.Minute)
		f.wantPasses(3, 3)
		f.wantWrites(0, 0, 0)

		f.Create(&corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: "web-1"},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady}}},
		})
		f.enter("web-2", v1alpha1.MachineFailed)
		advance(time.Minute)
		f.wantPasses(1, 1)
		f.enter("web-3", v1alpha1.MachineRunning)
		advance(30 * time.Minute)
		f.wantPasses()
	})
}

func TestADeadVMShowsTheCloudsReasonWithinAMinute(t *testing.T) {
	for name, before := range map[string]response{"seen alive": {Reason: driver.Synced}, "never seen": {Reason: driver.VMNotFound}} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(f *fixture) {
				f.launched("web-0", v1alpha1.MachinePending)
				f.driver.answer(before)
				f.start()
				// By then the retries for a missing VM would be two minutes apart.
				advance(130 * time.Second)
				f.driver.answer(dead)
				advance(35 * time.Second)
				f.equal("message", condition.Text(f.onMachine("web-0")), dead.Message)

				f.driver.answer(response{Reason: driver.VMNotFound, Message: "the cloud has forgotten it"})
				advance(10 * time.Minute)
				f.equal("message", condition.Text(f.onMachine("web-0")), dead.Message)
				f.wantEvents("Warning VMNotFound " + dead.Message)
			})
		})
	}
}

func TestANewVMWaitsAsLongAsTheDriverAsks(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.launched("web-0", v1alpha1.MachinePending)
		f.driver.answer(response{Reason: driver.Pending, RetryAfter: 100 * time.Second})
		f.start()
		advance(110 * time.Second)
		f.wantGaps(100)
	})
}

func TestWithoutATargetClusterANewVMIsReadForFiveMinutes(t *testing.T) {
	scenario(t, func(f *fixture) {
		noTarget := func(c *tagsync.Config) { c.Nodes, c.NodeClient = nil, nil }
		advance(15 * time.Minute)
		f.launched("web-0", v1alpha1.MachineAvailable)
		f.start(noTarget)
		advance(30 * time.Minute)
		f.equal("passes", len(f.driver.takePasses()), 10)
		f.start(noTarget)
		advance(30 * time.Minute)
		f.wantPasses(1)
	})
}
