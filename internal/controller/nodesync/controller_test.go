package nodesync_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/record"

	"github.com/mcm-driver/mcm-driver/internal/controller/machines"
	"github.com/mcm-driver/mcm-driver/internal/controller/nodesync"
	"github.com/mcm-driver/mcm-driver/internal/nodetemplate"
	"github.com/mcm-driver/mcm-driver/test/fakecluster"
)

var (
	startup = corev1.Taint{Key: nodetemplate.StartupTaint, Effect: corev1.TaintEffectNoSchedule}
	gpu     = corev1.Taint{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}
)

type fixture struct {
	*fakecluster.Cluster
	*nodesync.Controller
	t      *testing.T
	events *record.FakeRecorder
}

// running runs a test against a controller, with a Machine named one whose Node has yet to join.
func running(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{Cluster: fakecluster.New(t), t: t, events: record.NewFakeRecorder(10)}
		f.addMachine("one")
		informers := f.Informers()
		index, err := machines.NewIndex(informers.MCM.Machine().V1alpha1().Machines().Informer(), fakecluster.Namespace)
		if err != nil {
			t.Fatal(err)
		}
		f.Controller, err = nodesync.New(nodesync.Config{
			Machines: index, Nodes: informers.Core.Core().V1().Nodes(), NodeClient: f.Core.CoreV1().Nodes(), Events: f.events,
		})
		if err != nil {
			t.Fatal(err)
		}
		informers.Start(t.Context())
		go f.Run(t.Context())
		synctest.Wait()
		test(f)
	})
}

func (f *fixture) addMachine(name string) {
	f.Create(&v1alpha1.Machine{
		ObjectMeta: metav1.ObjectMeta{Name: name, Generation: 1, Labels: map[string]string{v1alpha1.NodeLabelKey: "node"}},
		Spec:       v1alpha1.MachineSpec{ProviderID: "cloud:///" + name},
	})
	synctest.Wait()
}

func (f *fixture) editPool(change func(*v1alpha1.NodeTemplateSpec)) {
	fakecluster.Edit(f.Cluster, "one", func(m *v1alpha1.Machine) {
		change(&m.Spec.NodeTemplateSpec)
		m.Generation++
	})
	synctest.Wait()
}

func (f *fixture) join(taints ...corev1.Taint) {
	f.Create(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}, Spec: corev1.NodeSpec{ProviderID: "cloud:///one", Taints: taints}})
}

func (f *fixture) setTaints(taints ...corev1.Taint) {
	fakecluster.Edit(f.Cluster, "node", func(n *corev1.Node) { n.Spec.Taints = taints })
}

// want checks the Node a minute later, and the patches since the last check.
func (f *fixture) want(patches int, labels map[string]string, taints ...corev1.Taint) {
	f.t.Helper()
	fakecluster.Advance(time.Minute)
	node := fakecluster.Get[*corev1.Node](f.Cluster, "node")
	if got, want := fmt.Sprint(f.Patches()[fakecluster.Node], node.Labels, node.Spec.Taints), fmt.Sprint(patches, labels, taints); got != want {
		f.t.Errorf("got the patches, labels and taints %s, want %s", got, want)
	}
}

func TestTheStartupTaintHoldsUntilThePoolsTaintsAreOn(t *testing.T) {
	running(t, func(f *fixture) {
		f.editPool(func(pool *v1alpha1.NodeTemplateSpec) { pool.Spec.Taints = []corev1.Taint{gpu} })
		f.join(startup)
		f.want(0, nil, startup)
		f.setTaints(startup, gpu)
		f.want(1, nil, gpu)
	})
}

func TestATaintThatIsRemovedDuringOurPatchStaysOff(t *testing.T) {
	running(t, func(f *fixture) {
		f.OnPatch(fakecluster.Node, func(string, *unstructured.Unstructured) error {
			f.OnPatch(fakecluster.Node, nil)
			f.setTaints(startup)
			return nil
		})
		f.join(startup, gpu)
		fakecluster.Advance(time.Minute)
		if taints := fakecluster.Get[*corev1.Node](f.Cluster, "node").Spec.Taints; len(taints) > 0 {
			t.Errorf("got %v", taints)
		}
	})
}

func TestASharedNodeGetsTheLabelsOfItsOwnVM(t *testing.T) {
	running(t, func(f *fixture) {
		f.addMachine("two")
		f.join()
		f.askFor("one", "capacity-type")
		f.askFor("two", "capacity-type")
		f.SetProviderLabels("two", kv{capacity: "on-demand"})
		f.want(0, nil)
		f.SetProviderLabels("one", kv{capacity: "spot"})
		f.want(1, kv{capacity: "spot"})
	})
}

func TestAWarningIsRaisedOnceWhileItApplies(t *testing.T) {
	running(t, func(f *fixture) {
		for _, taints := range [][]corev1.Taint{{startup}, {startup, gpu}, nil, {startup}} {
			f.editPool(func(pool *v1alpha1.NodeTemplateSpec) { pool.Spec.Taints = taints })
		}
		if count := len(f.events.Events); count != 2 || !strings.HasPrefix(<-f.events.Events, "Warning StartupTaintInPool") {
			t.Errorf("got %d events, want two of StartupTaintInPool", count)
		}
	})
}
