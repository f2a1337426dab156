package clouds

import (
	"fmt"
	"sync"
	"testing"
	"time"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/gcpsim"
	"github.com/mcm-driver/mcm-driver/test/sim/simulators"
)

func TestAFleetConvergesAfterItsFirstCallsAreThrottled(t *testing.T) {
	t.Parallel()
	together(t, []string{string(sim.Read), string(sim.TagWrite)}, func(t *testing.T, kind string) {
		onEachCloud(t, func(t *testing.T, a *account) {
			c := a.newCluster(t, "shoot", 300)
			a.failCalls(sim.CallKind(kind), sim.Throttle, func(n int) bool { return n <= 3 })
			c.ask(kv{"team": "blue"})
			c.want(c.try(), driver.Synced)
			c.wantTags(kv{"team": "blue"})
			if counts := a.World().Counts(); counts.Throttled != 3 || a.writes() > len(c.resources())+3 {
				t.Errorf("%d throttles and the calls %v for %d resources", counts.Throttled, counts.Calls, len(c.resources()))
			}
		})
	})
}

// crowdedAccount makes the tightest burst a little too small for twenty drivers, though ample for one.
func crowdedAccount(t testing.TB, name string) *account {
	a := newAccount(t, name, map[string]float64{"aws": 0.17, "azure": 1.3, "gcp": 1.15}[name])
	shortenWindow(a)
	return a
}

// shortenWindow refills Google's quota every five seconds, at the same rate, so that a throttle does not last a minute.
func shortenWindow(a *account) {
	if project, ok := a.Cloud.(*gcpsim.Server); ok {
		project.SetQuotas(gcpsim.CallsPerMinute/12, time.Minute/12)
	}
}

// editTeam expects that one pass sits out all throttles.
func (c *cluster) editTeam(value string) {
	c.ask(kv{"team": value})
	for name, resp := range c.try() {
		if resp.Reason != driver.Synced {
			c.t.Errorf("%s is %s: %s", name, resp.Reason, resp.Message)
		}
	}
}

func twentyClusters(t testing.TB, a *account, size int) (clusters []*cluster) {
	for i := range 20 {
		clusters = append(clusters, a.newCluster(t, fmt.Sprint("shoot", i), size))
	}
	return clusters
}

// crowd edits all clusters until the cloud throttles, creates a VM at that moment, and waits for the last edits.
func crowd(t testing.TB, a *account, clusters []*cluster) {
	crowded := make(chan struct{})
	signal := sync.OnceFunc(func() { close(crowded) })
	done := func() bool { return a.World().Counts().Throttled > 0 || t.Failed() }
	a.World().Intercept(sim.Hook{Before: func(sim.Call) sim.Fault {
		if done() {
			signal()
		}
		return sim.None
	}})
	first := clusters[0]
	create := &mcm.CreateMachineRequest{Machine: first.pool.Machine(driver.Member{Name: "added", UID: "added"}), MachineClass: first.pool.MachineClass, Secret: first.secret}

	var wg sync.WaitGroup
	values := make([]string, len(clusters))
	for i, c := range clusters {
		wg.Go(func() {
			defer signal()
			// A starved machine may be too slow ever to reach the quota.
			for edit := 0; edit == 0 || edit < 10 && !done(); edit++ {
				values[i] = fmt.Sprint("v", edit)
				c.editTeam(values[i])
			}
		})
	}
	<-crowded
	if _, err := first.client.CreateMachine(t.Context(), create); err != nil || a.World().Launches("added") != 1 {
		t.Errorf("%d launches: %v", a.World().Launches("added"), err)
	}
	wg.Wait()
	for i, c := range clusters {
		c.wantTags(kv{"team": values[i]})
	}
}

func TestTwentyDriversShareOneQuota(t *testing.T) {
	t.Parallel()
	together(t, simulators.Names, func(t *testing.T, name string) {
		a := crowdedAccount(t, name)
		// The drivers' own limits are out of the way, so only their answer to a throttle holds them back.
		a.share *= 1000
		crowd(t, a, twentyClusters(t, a, 2))
		counts := a.World().Counts()
		t.Logf("%d of %d calls were throttled", counts.Throttled, counts.Of())
		if most := 20 * 35; counts.Throttled > most {
			t.Errorf("that is more than %d", most)
		}
	})
}

// backloggedAccount lets one edit of twenty clusters of three machines through in ten seconds at best.
func backloggedAccount(t testing.TB, name string) *account {
	a := newAccount(t, name, map[string]float64{"aws": 0.1, "azure": 0.8, "gcp": 0.48}[name])
	shortenWindow(a)
	return a
}

func BenchmarkTwentyDriversShareOneQuota(b *testing.B) {
	for _, name := range simulators.Names {
		b.Run("until throttled/"+name, func(b *testing.B) { benchmarkCrowd(b, name, crowdedAccount, 2, crowd) })
		b.Run("backlog/"+name, func(b *testing.B) {
			benchmarkCrowd(b, name, backloggedAccount, 3, func(_ testing.TB, _ *account, clusters []*cluster) {
				var wg sync.WaitGroup
				for _, c := range clusters {
					wg.Go(func() { c.editTeam("blue") })
				}
				wg.Wait()
			})
		})
	}
}

func benchmarkCrowd(b *testing.B, name string, open func(testing.TB, string) *account, size int, run func(testing.TB, *account, []*cluster)) {
	sent, throttled := 0, 0
	for b.Loop() {
		b.StopTimer()
		a := open(b, name)
		clusters := twentyClusters(b, a, size)
		b.StartTimer()
		run(b, a, clusters)
		sent, throttled = sent+a.World().Counts().Of(), throttled+a.World().Counts().Throttled
	}
	b.ReportMetric(float64(sent)/float64(b.N), "calls/op")
	b.ReportMetric(float64(throttled)/float64(b.N), "throttled/op")
}

// EC2 takes a whole pool in one write, so there is no queue to wait in.
func TestASmallPassDoesNotQueueBehindALargeOne(t *testing.T) {
	t.Parallel()
	bursts := map[string]int{"azure": 100, "gcp": 60}
	together(t, []string{"azure", "gcp"}, func(t *testing.T, name string) {
		a := newAccount(t, name, 1)
		large, small := a.newCluster(t, "large", 100), a.newCluster(t, "small", 1)
		small.client = large.client
		large.ask(kv{"team": "blue"})
		small.ask(kv{"team": "red"})
		large.declare()
		small.declare()

		paced := make(chan struct{})
		a.failCalls(sim.TagWrite, sim.None, func(n int) bool {
			if n == bursts[name]+10 {
				close(paced)
			}
			return false
		})
		cancel, ended := large.startPass()
		select {
		case <-paced:
		case <-ended:
			t.Fatal("the large pass ended before its rate limit held it back")
		}
		before := a.writes()
		small.want(small.try(), driver.Synced)
		// The large pass has about a hundred writes waiting at any time.
		if meanwhile := a.writes() - before; meanwhile > 60 {
			t.Errorf("the small pass lasted for %d writes", meanwhile)
		}
		cancel()
		<-ended
		small.wantTags(kv{"team": "red"})
	})
}
