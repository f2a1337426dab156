package engine_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/fakecluster"
)

const (
	// A sweep starts between one resync period and a tenth more after the last.
	resync, sweep = time.Hour, 67 * time.Minute
	// moment is enough for a pass and its status, and too short for Pending.
	moment = 4 * time.Second

	class, first = "main", "web-0"
)

var (
	blue, red = kv{"team": "blue"}, kv{"team": "red"}

	// advance moves the clock of the test's bubble, which takes no real time.
	advance = fakecluster.Advance
)

func init() {
	// The default handlers pace errors by the clock outside the bubbles.
	utilruntime.ErrorHandlers = nil
}

// fixture is the controller of one kind of subject, between a fake cluster and a fake driver.
type fixture struct {
	*fakecluster.Cluster
	t        *testing.T
	subjects kind
	cloud    *cloud
	dryRun   bool
	stops    []context.CancelFunc
}

// forBothKinds runs a test on machines and on volumes. It starts with the subject first, which has its tag team=blue.
func forBothKinds(t *testing.T, test func(*fixture)) {
	for name, newKind := range map[string]func(*fixture) kind{
		"machines": func(f *fixture) kind { return machineKind{f} },
		"volumes":  func(f *fixture) kind { return volumeKind{f} },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := &fixture{Cluster: fakecluster.New(t), t: t}
				f.subjects, f.cloud = newKind(f), &cloud{f: f, tags: map[string]kv{}}
				f.Create(&v1alpha1.MachineClass{ObjectMeta: metav1.ObjectMeta{Name: class}, ProviderSpec: runtime.RawExtension{Raw: []byte("{}")}})
				f.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: tags.PolicySecret}})
				f.enforce(nil)
				f.subjects.add(first)
				f.start(t.Context())
				f.settle()
				f.want(first, driver.Synced, blue)
				test(f)
				f.stop()
				advance(time.Minute)
			})
		})
	}
}

// start starts a process, beside those that are running.
func (f *fixture) start(ctx context.Context) {
	ctx, stop := context.WithCancel(ctx)
	f.stops = append(f.stops, stop)
	informers := f.Informers()
	c, err := f.subjects.newController(informers, f.dryRun)
	if err != nil {
		f.t.Fatal(err)
	}
	informers.Start(ctx)
	go c.Run(ctx)
	c.SetActive(true)
}

func (f *fixture) stop() {
	for _, stop := range f.stops {
		stop()
	}
	synctest.Wait()
}

func (f *fixture) restart() {
	f.stop()
	f.start(f.t.Context())
}

// settle lets the work end, and forgets what it cost. Afterwards no subject is young.
func (f *fixture) settle() {
	advance(6 * time.Minute)
	f.patches()
	f.cloud.takeListings()
}

func (f *fixture) addPools(pools, size int) (names []string) {
	for i := range pools * size {
		names = append(names, fmt.Sprintf("db%d-%d", i/size, i%size))
		f.subjects.add(names[i])
	}
	f.settle()
	return names
}

func (f *fixture) enforce(enforced kv) {
	spec := tags.PolicySpec{Enforced: tags.KindTags{VM: enforced, Volume: enforced}, ClaimKeys: []string{"team"}}
	fakecluster.Edit(f.Cluster, tags.PolicySecret, func(s *corev1.Secret) { s.Data = map[string][]byte{tags.PolicyKey: []byte(spec.Marshal())} })
}

// patches returns how many were sent to Kubernetes since the last call.
func (f *fixture) patches() (count int) {
	for _, n := range f.Patches() {
		count += n
	}
	return count
}

func (f *fixture) ledger(name string) string {
	annotations, _ := f.subjects.annotations(name)
	return annotations[tags.LedgerAnnotation]
}

func (f *fixture) stripLedger(name string) {
	f.subjects.editAnnotations(name, func(annotations kv) { delete(annotations, tags.LedgerAnnotation) })
}

func (f *fixture) checkLedgerLists(name string, written kv) {
	annotations, exists := f.subjects.annotations(name)
	stored := parseLedger(annotations[tags.LedgerAnnotation])
	for key, text := range written {
		if exists && !slices.Contains(stored.Tags[key].Values, value{text}) {
			f.t.Errorf("%s: %s=%s is written under the stored ledger %s", name, key, text, stored)
		}
	}
}

func (f *fixture) want(name string, reason driver.Reason, want kv) {
	f.t.Helper()
	if got, have := f.subjects.reason(name), f.cloud.tagsOf(name); got != reason || !maps.Equal(have, want) {
		f.t.Fatalf("%s is %q and has %v, want %q and %v", name, got, have, reason, want)
	}
}

// wantListings checks how many passes have read the cloud since the last check.
func (f *fixture) wantListings(want int) {
	f.t.Helper()
	if got := f.cloud.takeListings(); len(got) != want {
		f.t.Fatalf("the cloud was read at %v, want %d listings", got, want)
	}
}

// wantGaps checks the whole seconds between the listings since the last check.
func (f *fixture) wantGaps(want ...int) {
	f.t.Helper()
	var got []int
	listings := f.cloud.takeListings()
	for i := 1; i < len(listings); i++ {
		got = append(got, int(listings[i].Sub(listings[i-1]).Seconds()))
	}
	if !slices.Equal(got, want) {
		f.t.Fatalf("the listings were %v seconds apart, want %v", got, want)
	}
}

func (f *fixture) wantPatchesAtMost(most int) {
	f.t.Helper()
	if got := f.patches(); got > most {
		f.t.Fatalf("there were %d patches, want %d at most", got, most)
	}
}
