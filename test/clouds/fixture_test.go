package clouds

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	testingclock "k8s.io/utils/clock/testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/router"
	"github.com/mcm-driver/mcm-driver/pkg/driver/rpc"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure"
	"github.com/mcm-driver/mcm-driver/pkg/providers/calls"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/simulators"
)

type kv = map[string]string

const (
	// sweepPeriod is long enough for a ledger to be trimmed.
	sweepPeriod = 2 * ledger.LateWrites
	// absent stands for the value of a key that a resource lacks.
	absent = "<absent>"
)

// account is one simulator.
type account struct {
	sim.Cloud
	name string
	// share is the part of the documented quotas that each new driver allows itself.
	share float64
}

// newAccount scales the cloud's quotas and the drivers' limits alike.
func newAccount(t testing.TB, name string, scale float64) *account {
	a := &account{Cloud: simulators.New(name), name: name, share: calls.DefaultShare * scale}
	t.Cleanup(a.Close)
	a.World().ScaleQuotas(scale)
	return a
}

// together runs subtests at once. They mostly wait, and t.Parallel would run only one per core.
func together(t *testing.T, names []string, test func(t *testing.T, name string)) {
	var wg sync.WaitGroup
	for _, name := range names {
		wg.Go(func() { t.Run(name, func(t *testing.T) { test(t, name) }) })
	}
	wg.Wait()
}

// onEachCloud gives a test a new account whose quotas are out of the way.
func onEachCloud(t *testing.T, test func(*testing.T, *account)) {
	together(t, simulators.Names, func(t *testing.T, name string) { test(t, newAccount(t, name, 1000)) })
}

// failCalls injects a fault into the calls of a kind that chosen picks by their number, which starts at 1.
func (a *account) failCalls(kind sim.CallKind, fault sim.Fault, chosen func(n int) bool) (stop func()) {
	var count atomic.Int64
	return a.World().Intercept(sim.Hook{Before: func(call sim.Call) sim.Fault {
		if call.Kind == kind && chosen(int(count.Add(1))) {
			return fault
		}
		return sim.None
	}})
}

func always(int) bool { return true }

// beforeFirst runs do ahead of the first call of a kind.
func (a *account) beforeFirst(kind sim.CallKind, do func()) {
	do = sync.OnceFunc(do)
	a.failCalls(kind, sim.None, func(int) bool {
		do()
		return false
	})
}

// holdCalls blocks the calls of a kind until release. The channel closes when the first has arrived.
func (a *account) holdCalls(t *testing.T, kind sim.CallKind) (arrived <-chan struct{}, release func()) {
	first, released := make(chan struct{}), make(chan struct{})
	signal, release := sync.OnceFunc(func() { close(first) }), sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	a.failCalls(kind, sim.None, func(int) bool {
		signal()
		<-released
		return false
	})
	return first, release
}

func (a *account) writes() int {
	return a.World().Counts().Of(sim.TagWrite)
}

// cluster is one driver behind gRPC, and one pool. It stands in for the tag controller.
type cluster struct {
	*account
	t      testing.TB
	clock  *testingclock.FakePassiveClock
	router *router.Router
	client *rpc.Client
	secret *corev1.Secret
	policy *tags.Policy
	// pool holds each machine's latest ledger, and stored the one that outlives a restart.
	pool   driver.Pool
	stored kv
}

// newCluster adopts VMs that the upstream provider made, with the class tag tier=a.
func (a *account) newCluster(t testing.TB, name string, size int) *cluster {
	c := &cluster{
		account: a, t: t, clock: testingclock.NewFakePassiveClock(time.Now()),
		secret: &corev1.Secret{Data: a.Secret()}, stored: kv{},
	}
	class := &v1alpha1.MachineClass{Provider: a.Provider()}
	class.Name, class.ProviderSpec.Raw = name, a.Spec(name, kv{"tier": "a"})
	c.pool.MachineClass = class
	for i := range size {
		m := driver.Member{Name: fmt.Sprintf("%s-m%d", name, i)}
		m.ProviderID, _ = a.AddUpstreamVM(m.Name, class.ProviderSpec.Raw)
		c.pool.Machines = append(c.pool.Machines, m)
	}
	c.restart()
	return c
}

// restart starts a driver that knows only the stored ledgers.
func (c *cluster) restart(allowNetworkTags ...string) {
	options := c.Options()
	options.QuotaShare = c.share
	c.router = router.NewWithClock(c.clock, allowNetworkTags, map[string]func() driver.Provider{
		"aws":   func() driver.Provider { return aws.New(options) },
		"azure": func() driver.Provider { return azure.New(options).AssumeDiskLag(50 * time.Millisecond) },
		"gcp":   func() driver.Provider { return gcp.New(options) },
	}[c.name]())
	c.client = c.connect(c.router)
	for i, m := range c.pool.Machines {
		c.pool.Machines[i].Ledger = c.stored[m.Name]
	}
}

func (c *cluster) connect(d driver.Driver) *rpc.Client {
	client, err := rpc.InMemory(d)
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { _ = client.Close() })
	return client
}

// ask makes these the pool's tags, and clears its other annotations.
func (c *cluster) ask(pool kv) {
	c.pool.Annotations = kv{}
	for key, value := range pool {
		c.pool.Annotations[tags.VMDomainPrefix+key] = value
	}
}

// editClass changes the members of the providerSpec.
func (c *cluster) editClass(edit func(spec map[string]json.RawMessage)) {
	raw := &c.pool.MachineClass.ProviderSpec.Raw
	var spec map[string]json.RawMessage
	err := json.Unmarshal(*raw, &spec)
	if err == nil {
		edit(spec)
		*raw, err = json.Marshal(spec)
	}
	if err != nil {
		c.t.Fatal(err)
	}
}

// results holds the last response of each machine, with the changes and releases of those before it.
type results map[string]*driver.UpdateMachineResponse

func (r results) add(later results) {
	for name, resp := range later {
		if earlier := r[name]; earlier != nil {
			resp.Changes, resp.Released = append(earlier.Changes, resp.Changes...), append(earlier.Released, resp.Released...)
		}
		r[name] = resp
	}
}

// pass makes one UpdateMachines call for the chosen machines, and keeps nothing.
func (c *cluster) pass(chosen func(name string) bool) results {
	pool, got := c.pool, results{}
	pool.Machines = slices.DeleteFunc(slices.Clone(pool.Machines), func(m driver.Member) bool { return !chosen(m.Name) })
	if len(pool.Machines) == 0 {
		return nil
	}
	reported := 0
	err := c.client.UpdateMachines(c.t.Context(), &driver.UpdateMachinesRequest{Secret: c.secret, Policy: c.policy, Pools: []driver.Pool{pool}}, func(r driver.Result) {
		if !r.InProgress {
			got[r.Subject] = r.UpdateMachineResponse
			reported++
		}
	})
	if err != nil || reported != len(pool.Machines) || len(got) != reported {
		c.t.Errorf("%d results for %d of %d machines: %v", reported, len(got), len(pool.Machines), err)
	}
	return got
}

func everyMachine(string) bool { return true }

func (c *cluster) keep(got results) {
	for i, m := range c.pool.Machines {
		if resp := got[m.Name]; resp != nil && resp.Ledger != "" {
			c.pool.Machines[i].Ledger = resp.Ledger
			if !resp.LedgerCanWait {
				c.stored[m.Name] = resp.Ledger
			}
		}
	}
}

// repeat passes over all machines, and then over those whose response calls for it.
func (c *cluster) repeat(again func(*driver.UpdateMachineResponse) bool, keep func(results)) results {
	all := results{}
	for range 50 {
		got := c.pass(func(name string) bool { return all[name] == nil || again(all[name]) })
		if len(got) == 0 {
			return all
		}
		keep(got)
		all.add(got)
		var pause time.Duration
		for _, resp := range got {
			if again(resp) {
				pause = max(pause, resp.RetryAfter)
			}
		}
		time.Sleep(pause)
	}
	c.t.Errorf("the passes do not end: %+v", all[c.pool.Machines[0].Name])
	return all
}

func needsRecord(resp *driver.UpdateMachineResponse) bool {
	return resp.Reason == driver.LedgerNeeded
}

// try stores the ledgers that the driver asks for, and retries nothing.
func (c *cluster) try() results {
	return c.repeat(needsRecord, c.keep)
}

// tryAndDie is a try whose outcome is never heard, followed by a restart.
func (c *cluster) tryAndDie() {
	c.repeat(needsRecord, func(got results) {
		asked := maps.Clone(got)
		maps.DeleteFunc(asked, func(_ string, resp *driver.UpdateMachineResponse) bool { return !needsRecord(resp) })
		c.keep(asked)
	})
	c.restart()
}

// settle is a try that also retries transient errors.
func (c *cluster) settle() results {
	return c.repeat(func(resp *driver.UpdateMachineResponse) bool { return needsRecord(resp) || resp.Transient }, c.keep)
}

// sweep settles after the time between two sweeps.
func (c *cluster) sweep() results {
	c.clock.SetTime(c.clock.Now().Add(sweepPeriod))
	return c.settle()
}

// establish brings the pool to these tags, long enough ago for the ledgers to be at rest.
func (c *cluster) establish(pool kv) {
	c.t.Helper()
	c.ask(pool)
	c.want(c.settle(), driver.Synced)
	c.want(c.sweep(), driver.Synced)
	c.World().ResetCounts()
}

// declare stores the ledgers that the pool's tags need, and does not touch the cloud.
func (c *cluster) declare() {
	c.t.Helper()
	got := c.pass(everyMachine)
	c.want(got, driver.LedgerNeeded)
	c.keep(got)
}

// watched shows a test the server's side of one pass.
type watched struct {
	driver.FleetDriver
	cancelled, ended chan struct{}
}

func (w watched) UpdateMachines(ctx context.Context, req *driver.UpdateMachinesRequest, report func(driver.Result)) error {
	defer close(w.ended)
	context.AfterFunc(ctx, func() { close(w.cancelled) })
	return w.FleetDriver.UpdateMachines(ctx, req, report)
}

// startPass runs a pass whose results are not heard. cancel returns once the driver knows of it, and the channel
// closes when the driver has done all that it will.
func (c *cluster) startPass() (cancel func(), ended <-chan struct{}) {
	w, pool := watched{c.router, make(chan struct{}), make(chan struct{})}, c.pool
	pool.Machines = slices.Clone(pool.Machines)
	client, req := c.connect(w), &driver.UpdateMachinesRequest{Secret: c.secret, Pools: []driver.Pool{pool}}
	ctx, stop := context.WithCancel(c.t.Context())
	go func() { _ = client.UpdateMachines(ctx, req, func(driver.Result) {}) }()
	return func() {
		stop()
		<-w.cancelled
	}, w.ended
}
