package tagsync_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/record"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/controller/machines"
	"github.com/mcm-driver/mcm-driver/internal/controller/tagsync"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
	"github.com/mcm-driver/mcm-driver/test/fakecluster"
)

const (
	teamKey = tags.VMDomainPrefix + "team"
	// A sweep starts between one resync period and a tenth more after the last.
	resync, sweep = time.Hour, 67 * time.Minute
	// moment is enough for a pass and its conditions, and too short for Pending.
	moment = 7 * time.Second
)

// advance moves the clock of the test's bubble, which takes no real time.
var advance = fakecluster.Advance

func init() {
	// The default handlers pace errors by the clock outside the bubbles.
	utilruntime.ErrorHandlers = nil
}

// fixture is a controller between a fake cluster and a scripted driver. A machine's name starts with its pool's, and
// each pool has a class of its own.
type fixture struct {
	*fakecluster.Cluster
	t          *testing.T
	driver     *scriptedDriver
	events     *record.FakeRecorder
	controller *tagsync.Controller
	stop       context.CancelFunc
}

// scenario runs a test in a bubble, on a cluster with the machine web-0, which asks for team=blue.
func scenario(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{Cluster: fakecluster.New(t), t: t, events: record.NewFakeRecorder(10_000)}
		f.driver = &scriptedDriver{t: t, cluster: f.Cluster, cloud: map[string]string{}}
		f.addPool("web", "main", 1)
		test(f)
		f.stop()
		advance(time.Minute)
	})
}

// converged is scenario with the controller started and done.
func converged(t *testing.T, test func(*fixture)) {
	scenario(t, func(f *fixture) {
		f.converge()
		test(f)
	})
}

func (f *fixture) addPool(pool, account string, size int) {
	if _, err := f.Core.CoreV1().Secrets(fakecluster.Namespace).Get(f.t.Context(), account, metav1.GetOptions{}); err != nil {
		f.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: account}, Data: map[string][]byte{"account": []byte(account)}})
	}
	f.addClass(pool, account)
	for i := range size {
		f.addMachine(fmt.Sprintf("%s-%d", pool, i))
	}
}

func (f *fixture) addClass(name, account string) {
	f.Create(&v1alpha1.MachineClass{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Provider: "AWS", ProviderSpec: runtime.RawExtension{Raw: []byte("{}")},
		SecretRef: &corev1.SecretReference{Namespace: fakecluster.Namespace, Name: account},
	})
}

func (f *fixture) addMachine(name string, edits ...func(*v1alpha1.Machine)) {
	pool, _, _ := strings.Cut(name, "-")
	m := &v1alpha1.Machine{ObjectMeta: metav1.ObjectMeta{
		Name: name, UID: types.UID(name), CreationTimestamp: metav1.Now(), Labels: map[string]string{v1alpha1.NodeLabelKey: name},
		OwnerReferences: []metav1.OwnerReference{{Name: pool, UID: types.UID(pool), Controller: new(true)}},
	}}
	m.Spec.Class.Name, m.Spec.ProviderID = pool, "cloud:///"+name
	m.Spec.NodeTemplateSpec.Annotations = map[string]string{teamKey: "blue"}
	m.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	f.Create(&corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{ProviderID: m.Spec.ProviderID},
		Status: corev1.NodeStatus{Conditions: m.Status.Conditions},
	})
	for _, edit := range edits {
		edit(m)
	}
	f.Create(m)
}

// start starts a controller, in place of the one that runs.
func (f *fixture) start(options ...func(*tagsync.Config)) {
	if f.stop != nil {
		f.stop()
		advance(0)
	}
	ctx, stop := context.WithCancel(f.t.Context())
	informers, client := f.Informers(), f.MCM.MachineV1alpha1().Machines(fakecluster.Namespace)
	index, err := machines.NewIndex(informers.MCM.Machine().V1alpha1().Machines().Informer(), fakecluster.Namespace)
	f.equal("error", err, nil)
	config := tagsync.Config{
		Driver: f.driver, Namespace: fakecluster.Namespace, Machines: index,
		Classes: informers.MCM.Machine().V1alpha1().MachineClasses(), Secrets: informers.Core.Core().V1().Secrets(),
		Nodes: informers.Core.Core().V1().Nodes(), NodeClient: f.Core.CoreV1().Nodes(),
		LedgerClient: client, StatusClient: client, Events: f.events, ResyncPeriod: resync,
	}
	for _, option := range options {
		option(&config)
	}
	f.stop = stop
	f.controller, err = tagsync.New(config)
	f.equal("error", err, nil)
	informers.Start(ctx)
	go f.controller.Run(ctx)
	f.controller.SetActive(true)
}

// converge starts a controller, lets it finish, and forgets what that cost.
func (f *fixture) converge(options ...func(*tagsync.Config)) {
	f.start(options...)
	advance(time.Minute)
	f.Patches()
	f.driver.takePasses()
}

func (f *fixture) machine(name string) *v1alpha1.Machine {
	return fakecluster.Get[*v1alpha1.Machine](f.Cluster, name)
}

func (f *fixture) edit(name string, change func(*v1alpha1.Machine)) {
	fakecluster.Edit(f.Cluster, name, change)
}

func (f *fixture) request(name, team string) {
	f.edit(name, func(m *v1alpha1.Machine) { m.Spec.NodeTemplateSpec.Annotations[teamKey] = team })
}

func (f *fixture) pause(name, value string) {
	f.edit(name, func(m *v1alpha1.Machine) { metav1.SetMetaDataAnnotation(&m.ObjectMeta, tags.SyncAnnotation, value) })
}

func (f *fixture) rotate() {
	fakecluster.Edit(f.Cluster, "main", func(s *corev1.Secret) { s.Data["key"] = append(s.Data["key"], 'x') })
}

// copyNodeConditions does what MCM does when a type or status differs.
func (f *fixture) copyNodeConditions(name, node string) {
	conditions := fakecluster.Get[*corev1.Node](f.Cluster, node).Status.Conditions
	f.edit(name, func(m *v1alpha1.Machine) { m.Status.Conditions = conditions })
}

func (f *fixture) onMachine(name string) corev1.NodeCondition {
	return condition.Find(f.machine(name).Status.Conditions)
}

func (f *fixture) onNode(name string) corev1.NodeCondition {
	return condition.Find(fakecluster.Get[*corev1.Node](f.Cluster, name).Status.Conditions)
}

func (f *fixture) equal(what string, got, want any) {
	f.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		f.t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// isCurrent reports whether a Machine's condition is about its request and its ledger, as the status command asks.
func (f *fixture) isCurrent(name string) bool {
	m := f.machine(name)
	subject, template := condition.RequestOf(condition.Find(m.Status.Conditions)), m.Spec.NodeTemplateSpec
	return subject.Digest.Pool == tags.Read(template.Labels, template.Annotations).Digest() &&
		subject.Revision == ledger.RevisionOf(m.Annotations[tags.LedgerAnnotation])
}

// wantReason checks that a Machine and its Node have the same, current condition, with this reason.
func (f *fixture) wantReason(name string, reason driver.Reason) {
	f.t.Helper()
	got := f.onMachine(name)
	if got.Reason != string(reason) || !f.isCurrent(name) || !condition.Same(got, f.onNode(name)) {
		f.t.Errorf("%s: want a current %s; the Machine has %s %q, its Node %s %q, and the ledger is %s", name, reason,
			got.Reason, got.Message, f.onNode(name).Reason, f.onNode(name).Message, f.machine(name).Annotations[tags.LedgerAnnotation])
	}
}

func (f *fixture) wantSynced(name, team string) {
	f.t.Helper()
	f.wantReason(name, driver.Synced)
	f.equal("team of "+name, f.driver.team(name), team)
}

// wantWrites checks the patches since the last check.
func (f *fixture) wantWrites(ledgers, nodes, conditions int) {
	f.t.Helper()
	want := map[string]int{fakecluster.Machine: ledgers, fakecluster.NodeStatus: nodes, fakecluster.MachineStatus: conditions}
	maps.DeleteFunc(want, func(_ string, count int) bool { return count == 0 })
	f.equal("patches", f.Patches(), want)
}

// wantPasses checks the sizes of the passes since the last check, in any order.
func (f *fixture) wantPasses(sizes ...int) {
	f.t.Helper()
	var got []int
	for _, pass := range f.driver.takePasses() {
		got = append(got, pass.size)
	}
	f.equal("sizes of the passes", slices.Sorted(slices.Values(got)), sizes)
}

// wantGaps checks the whole seconds between the passes since the last check.
func (f *fixture) wantGaps(seconds ...int) {
	f.t.Helper()
	var got []int
	passes := f.driver.takePasses()
	for i := 1; i < len(passes); i++ {
		got = append(got, int(passes[i].at.Sub(passes[i-1].at).Seconds()))
	}
	f.equal("seconds between the passes", got, seconds)
}

// wantEvents checks how the events since the last check start.
func (f *fixture) wantEvents(starts ...string) {
	f.t.Helper()
	var got []string
	for len(f.events.Events) > 0 {
		got = append(got, <-f.events.Events)
	}
	if !slices.EqualFunc(got, starts, strings.HasPrefix) {
		f.t.Errorf("got the events %q, want %q", got, starts)
	}
}

// refuse is a Hook that refuses the patches of one object, or of all.
func refuse(only string) fakecluster.Hook {
	return func(name string, _ *unstructured.Unstructured) error {
		if cmp.Or(only, name) != name {
			return nil
		}
		return apierrors.NewServiceUnavailable("refused")
	}
}
