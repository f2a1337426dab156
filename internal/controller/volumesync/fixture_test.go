package volumesync_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/mcm-driver/mcm-driver/internal/controller/volumesync"
	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/router"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/fakecluster"
)

type kv = map[string]string

const (
	// A sweep starts between one resync period and a tenth more after the last.
	resync, sweep = time.Hour, 67 * time.Minute
	// moment is enough for a few volumes to get their tags, and too short for Pending.
	moment = 3 * time.Second

	policy = "enforced: {volume: {cost: '4711'}}\nclaimKeys: [team]\n"
	first  = "pv-0"
)

// advance moves the clock of the test's bubble, which takes no real time.
var advance = fakecluster.Advance

func init() {
	// The default handlers pace errors by the clock outside the bubbles.
	utilruntime.ErrorHandlers = nil
}

// fixture is a controller between a fake cluster and the real pass over a fake cloud. A claim has the name of its
// PersistentVolume.
type fixture struct {
	*fakecluster.Cluster
	t          *testing.T
	cloud      *cloud
	config     volumesync.Config
	controller *volumesync.Controller
	stop       context.CancelFunc
	// watches counts the pairs of informers that are running, and scans the calls of AnyAnnotated.
	watches, scans atomic.Int32
	scanErr        error
}

// scenario runs a test in a bubble, on a cluster with one class and the volume first.
func scenario(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{Cluster: fakecluster.New(t), t: t, cloud: &cloud{disks: map[string]*disk{}}}
		f.config = volumesync.Config{Namespace: fakecluster.Namespace, Source: f, ResyncPeriod: resync}
		f.addAccount("main")
		f.addVolume(first, "main")
		test(f)
		f.stop()
		advance(time.Minute)
	})
}

// converged is scenario with the policy in force, the claim's team=blue in place and the ledger at rest.
func converged(t *testing.T, test func(*fixture)) {
	scenario(t, func(f *fixture) {
		f.ask(first, "blue")
		f.setPolicy(policy)
		f.start()
		advance(sweep)
		f.want(first, driver.Synced, kv{"cost": "4711", "team": "blue"})
		f.forgetCalls()
		test(f)
	})
}

// Informers implements volumesync.Source.
func (f *fixture) Informers(ctx context.Context) (volumes, claims cache.SharedInformer) {
	factory := f.Cluster.Informers().Core
	volumes, claims = factory.Core().V1().PersistentVolumes().Informer(), factory.Core().V1().PersistentVolumeClaims().Informer()
	factory.Start(ctx.Done())
	f.watches.Add(1)
	context.AfterFunc(ctx, func() { f.watches.Add(-1) })
	return volumes, claims
}

// AnyAnnotated implements volumesync.Source.
func (f *fixture) AnyAnnotated(ctx context.Context) (bool, error) {
	if f.scans.Add(1) == 1 && f.scanErr != nil {
		return false, f.scanErr
	}
	list, err := f.Core.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	return slices.ContainsFunc(list.Items, func(pv corev1.PersistentVolume) bool { return fleet.IsAnnotated(&pv) }), err
}

// pacedClient has the default rate limit of the sidecar's clients, which client-go's fakes lack.
type pacedClient struct {
	coreclient.PersistentVolumeInterface
	limiter flowcontrol.RateLimiter
}

func (c pacedClient) Patch(ctx context.Context, name string, kind types.PatchType, body []byte, options metav1.PatchOptions, _ ...string) (*corev1.PersistentVolume, error) {
	if err := c.limiter.Wait(ctx); err != nil {
		return nil, err
	}
	return c.PersistentVolumeInterface.Patch(ctx, name, kind, body, options)
}

// start starts a process, or restarts it.
func (f *fixture) start() {
	if f.stop != nil {
		f.stop()
		synctest.Wait()
	}
	ctx, stop := context.WithCancel(f.t.Context())
	informers, config := f.Cluster.Informers(), f.config
	config.Driver = router.New(nil, f.cloud)
	config.Client = pacedClient{f.Core.CoreV1().PersistentVolumes(), flowcontrol.NewTokenBucketRateLimiter(20, 30)}
	config.Classes, config.Secrets = informers.MCM.Machine().V1alpha1().MachineClasses(), informers.Core.Core().V1().Secrets()
	var err error
	if f.controller, err = volumesync.New(config); err != nil {
		f.t.Fatal(err)
	}
	informers.Start(ctx)
	go f.controller.Run(ctx)
	f.controller.SetActive(true)
	f.stop = stop
	advance(moment)
}

func (f *fixture) addAccount(name string) {
	f.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string][]byte{"account": []byte(name)}})
	f.Create(&v1alpha1.MachineClass{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Provider: f.cloud.Rules().Provider, ProviderSpec: runtime.RawExtension{Raw: []byte("{}")},
		SecretRef: &corev1.SecretReference{Namespace: fakecluster.Namespace, Name: name},
	})
}

// addVolume makes a disk in an account, and binds it.
func (f *fixture) addVolume(name, account string) {
	f.cloud.do(func() { f.cloud.disks[name] = &disk{account: account, tags: kv{}} })
	f.bind(name, csiDriver)
}

func (f *fixture) addVolumes(count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprint("pv-many-", i))
		f.addVolume(names[i], "main")
	}
	return names
}

func (f *fixture) bind(name, storageDriver string) {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name, UID: uuid.NewUUID()}}
	claim.Spec.VolumeName = name
	f.Create(claim)
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name, UID: uuid.NewUUID(), CreationTimestamp: metav1.Now(), Annotations: kv{"theirs": "x"}}}
	pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: storageDriver, VolumeHandle: name}
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: fakecluster.Namespace, Name: name, UID: claim.UID}
	f.Create(pv)
}

// ask makes a claim ask for a team, and returns once the controller has seen that.
func (f *fixture) ask(name, team string) {
	fakecluster.Edit(f.Cluster, name, func(claim *corev1.PersistentVolumeClaim) {
		claim.Annotations = kv{tags.Volume.DomainPrefix() + "team": team}
	})
	synctest.Wait()
}

func (f *fixture) setPolicy(text string) {
	data := map[string][]byte{tags.PolicyKey: []byte(text)}
	if f.policy() == nil {
		f.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: tags.PolicySecret}, Data: data})
	} else {
		fakecluster.Edit(f.Cluster, tags.PolicySecret, func(secret *corev1.Secret) { secret.Data = data })
	}
	synctest.Wait()
}

func (f *fixture) policy() *tags.Policy {
	secret, err := f.Core.CoreV1().Secrets(fakecluster.Namespace).Get(f.t.Context(), tags.PolicySecret, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	return fleet.PolicyIn(secret)
}

func (f *fixture) pv(name string) *corev1.PersistentVolume {
	return fakecluster.Get[*corev1.PersistentVolume](f.Cluster, name)
}

func (f *fixture) editVolume(name string, change func(*corev1.PersistentVolume)) {
	fakecluster.Edit(f.Cluster, name, change)
	synctest.Wait()
}

// reason returns what a reader such as driver status would take for the present outcome, or "".
func (f *fixture) reason(name string) driver.Reason {
	claim, err := f.Core.CoreV1().PersistentVolumeClaims(fakecluster.Namespace).Get(f.t.Context(), name, metav1.GetOptions{})
	if err != nil {
		claim = nil
	}
	v, _ := fleet.NewVolumeScope(fakecluster.Namespace, f.policy()).Volume(f.pv(name), claim)
	if status, current := v.Status(); current {
		return status.Reason
	}
	return ""
}

// want checks a volume's present reason, and all the tags of its disk.
func (f *fixture) want(name string, reason driver.Reason, want kv, mentions ...string) {
	f.t.Helper()
	status := f.pv(name).Annotations[tags.StatusAnnotation]
	unmentioned := slices.ContainsFunc(mentions, func(text string) bool { return !strings.Contains(status, text) })
	if got, have := f.reason(name), f.cloud.tagsOf(name); got != reason || !maps.Equal(have, want) || unmentioned {
		f.t.Fatalf("%s is %q with the status %q and has %v; want %q, %q and %v", name, got, status, have, reason, mentions, want)
	}
}

func (f *fixture) wantUnannotated(name string) {
	f.t.Helper()
	if got := f.pv(name).Annotations; !maps.Equal(got, kv{"theirs": "x"}) {
		f.t.Fatalf("%s has the annotations %v", name, got)
	}
}

// calls are the cloud's reads and writes, and the patches of PersistentVolumes.
type calls struct{ reads, writes, patches int }

func (f *fixture) forgetCalls() (got calls) {
	f.cloud.do(func() { got, f.cloud.calls = f.cloud.calls, calls{} })
	got.patches = f.Patches()[fakecluster.Volume]
	return got
}

// wantCalls checks the calls since the last check.
func (f *fixture) wantCalls(want calls) {
	f.t.Helper()
	if got := f.forgetCalls(); got != want {
		f.t.Fatalf("the calls were %+v, want %+v", got, want)
	}
}

// wantGauge checks the reasons that are above zero. Nil stands for no series at all.
func (f *fixture) wantGauge(want map[string]float64) {
	f.t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(f.controller)
	families, err := registry.Gather()
	if err != nil || (len(families) == 0) != (want == nil) {
		f.t.Fatalf("the metrics are %v, want %v: %v", families, want, err)
	}
	for _, family := range families {
		for _, series := range family.Metric {
			if reason := series.Label[0].GetValue(); family.GetName() != "mcm_tag_sync_volumes" || series.Gauge.GetValue() != want[reason] {
				f.t.Fatalf("%s is %v, want %v", family.GetName(), series, want)
			}
		}
	}
}

const csiDriver = "disk.example.com"

// cloud is a provider whose accounts hold disks that are named after their PersistentVolumes.
type cloud struct {
	driver.Provider

	mu    sync.Mutex
	disks map[string]*disk
	calls calls
	// beforeRead and beforeWrite may wait, and may fail the call.
	beforeRead  func(ctx context.Context, account string) error
	beforeWrite func(ctx context.Context) error
}

type disk struct {
	account string
	tags    kv
}

var rules = &tags.Rules{Provider: "Fake", MaxTags: 50, MaxKey: 128, MaxValue: 256}

func (c *cloud) do(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

func (c *cloud) tagsOf(name string) (have kv) {
	c.do(func() {
		if d := c.disks[name]; d != nil {
			have = d.tags
		}
	})
	return have
}

func (c *cloud) setTag(key, value string) {
	c.do(func() { c.disks[first].tags = rules.Apply(c.disks[first].tags, kv{key: value}, nil) })
}

func (c *cloud) onRead(hook func(ctx context.Context, account string) error) {
	c.do(func() { c.beforeRead = hook })
}

func (c *cloud) onWrite(hook func(ctx context.Context) error) {
	c.do(func() { c.beforeWrite = hook })
}

// waiting returns a hook that waits as a rate limit does.
func waiting(d time.Duration) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case <-ctx.Done():
			return driver.Postponed(0, "the rate limit")
		case <-time.After(d):
			return nil
		}
	}
}

func (*cloud) Rules() *tags.Rules { return rules }

func (*cloud) IsBlockVolume(source *corev1.PersistentVolumeSource) bool {
	return source.CSI.Driver == csiDriver
}

func (c *cloud) VolumeAccount(_ *v1alpha1.MachineClass, secret *corev1.Secret, _ time.Duration) (driver.Account, error) {
	return account{c, string(secret.Data["account"])}, nil
}

type account struct {
	cloud *cloud
	name  string
}

func (a account) Place() string                            { return a.name }
func (account) BatchSize() int                             { return 1000 }
func (account) Check(context.Context, driver.Change) error { return nil }

func (a account) Observe(ctx context.Context, subjects []driver.Subject) (observations []driver.Observation) {
	var hook func(context.Context, string) error
	a.cloud.do(func() { hook, a.cloud.calls.reads = a.cloud.beforeRead, a.cloud.calls.reads+1 })
	var err error
	if hook != nil {
		err = hook(ctx, a.name)
	}
	a.cloud.mu.Lock()
	defer a.cloud.mu.Unlock()
	for _, subject := range subjects {
		observation := driver.Observation{Err: err}
		switch d := a.cloud.disks[subject.Name]; {
		case err != nil:
		case d == nil || d.account != a.name:
			observation.Err = driver.Refusal(driver.VMNotFound, "there is no such disk")
		default:
			observation.Resources = []driver.Resource{{Kind: driver.Volume, Name: subject.Name, TagSet: driver.TagSet{Tags: d.tags}, Atomic: true}}
		}
		observations = append(observations, observation)
	}
	return observations
}

func (a account) Write(ctx context.Context, change driver.Change) (*driver.TagSet, error) {
	var hook func(context.Context) error
	if a.cloud.do(func() { hook = a.cloud.beforeWrite }); hook != nil {
		if err := hook(ctx); err != nil {
			return nil, err
		}
	}
	a.cloud.do(func() {
		a.cloud.calls.writes++
		for _, r := range change.Resources {
			a.cloud.disks[r.Name].tags = rules.Apply(a.cloud.disks[r.Name].tags, change.Set, change.Remove)
		}
	})
	return nil, nil
}
