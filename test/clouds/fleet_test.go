package clouds

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

func TestAFleetConvergesAfterItsFirstCallsAreThrottled(t *testing.T) {
	t.Parallel()
	for _, kind := range []sim.CallKind{sim.Read, sim.TagWrite} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			onEachCloud(t, func(t *testing.T, a *account) {
				c := a.newCluster(t, "shoot", 300)
				var calls atomic.Int64
				a.World().Intercept(sim.Hook{Before: func(call sim.Call) sim.Fault {
					if call.Kind == kind && calls.Add(1) <= 3 {
						return sim.Throttle
					}
					return sim.None
				}})
				c.ask(kv{"team": "blue"})
				c.converge()
				tagged, counts := c.wantTag(c.machines, "team", "blue"), a.World().Counts()
				if counts.Throttled != 3 || counts.Of(sim.TagWrite) > tagged+3 {
					t.Errorf("%d throttles and the calls %v for %d resources", counts.Throttled, counts.Calls, tagged)
				}
			})
		})
	}
}

func TestAMissingVMDoesNotHoldUpItsBatch(t *testing.T) {
	for when, remove := range map[string]func(c *cluster){
		"before the read": func(c *cluster) { c.RemoveVM(c.machines[0].Name) },
		"before the write": func(c *cluster) {
			once := sync.OnceFunc(func() { c.RemoveVM(c.machines[0].Name) })
			c.World().Intercept(sim.Hook{Before: func(call sim.Call) sim.Fault {
				if call.Kind == sim.TagWrite {
					once()
				}
				return sim.None
			}})
		},
	} {
		t.Run(when, func(t *testing.T) {
			onEachCloud(t, func(t *testing.T, a *account) {
				c := a.newCluster(t, "shoot", 20)
				c.ask(kv{"team": "blue"})
				remove(c)
				responses := c.round()
				c.wantSynced(responses[1:])
				c.wantTag(c.machines[1:], "team", "blue")
				if responses[0].Reason != driver.VMNotFound {
					t.Errorf("the missing VM got %+v", responses[0])
				}
				if again := c.update(t.Context(), c.machines[0]); again.Reason != driver.VMNotFound || again.Transient {
					t.Errorf("its retry got %+v, want a lasting VMNotFound", again)
				}
			})
		})
	}
}

func TestCallCounts(t *testing.T) {
	const size = 30
	// A sweep lists each kind of resource once. GCP reads before each write and then waits for its operation.
	budgets := map[string]struct{ sweep, writes, perResource int }{
		"aws":   {sweep: 3, writes: 1},
		"azure": {sweep: 3, writes: 4 * size, perResource: 1},
		"gcp":   {sweep: 2, writes: 3 * size, perResource: 3},
	}
	onEachCloud(t, func(t *testing.T, a *account) {
		c, budget := a.newCluster(t, "shoot", size), budgets[a.name]
		sweep := func(when string) {
			a.World().ResetCounts()
			record := c.machines[0].Annotations[tags.RecordAnnotation]
			c.wantSynced(c.round())
			counts := a.World().Counts()
			if counts.Of(sim.Read) > budget.sweep || counts.Of() != counts.Of(sim.Read, sim.Login) || c.machines[0].Annotations[tags.RecordAnnotation] != record {
				t.Errorf("a sweep %s made the calls %v", when, counts.Calls)
			}
		}
		c.ask(nil)
		sweep("of adopted VMs")

		c.ask(kv{"team": "blue"})
		a.World().ResetCounts()
		c.wantSynced(c.round())
		tagged, counts := c.wantTag(c.machines, "team", "blue"), a.World().Counts()
		t.Logf("one added tag on %d resources: %v", tagged, counts.Calls)
		if counts.Of(sim.TagWrite) != budget.writes || counts.Of() > budget.sweep+max(budget.writes, budget.perResource*tagged) || counts.Throttled > 0 {
			t.Errorf("that is beyond the budget %+v", budget)
		}
		sweep("after the edit")
	})
}

func TestTwentyDriversShareOneQuota(t *testing.T) {
	t.Parallel()
	// Each scale makes the tightest burst a little too small for all drivers, though ample for one.
	scales := map[string]float64{"aws": 0.17, "azure": 0.7, "gcp": 1.15}
	onEachCloud(t, func(t *testing.T, a *account) {
		a.scaleQuotas(scales[a.name])
		var clusters []*cluster
		for i := range 20 {
			clusters = append(clusters, a.newCluster(t, fmt.Sprint("shoot", i), 2))
		}

		// Each cluster is edited until the cloud throttles. That is when the create starts.
		crowded := make(chan struct{})
		signal := sync.OnceFunc(func() { close(crowded) })
		done := func() bool { return a.World().Counts().Throttled > 0 || t.Failed() }
		a.World().Intercept(sim.Hook{Before: func(sim.Call) sim.Fault {
			if done() {
				signal()
			}
			return sim.None
		}})
		var wg sync.WaitGroup
		values := make([]string, len(clusters))
		for i, c := range clusters {
			wg.Go(func() {
				defer signal()
				for edit := 0; edit == 0 || !done(); edit++ {
					values[i] = fmt.Sprint("v", edit)
					c.ask(kv{"team": values[i]})
					c.converge()
				}
			})
		}
		<-crowded
		first := clusters[0]
		added := first.newMachine("new")
		_, err := first.driver.CreateMachine(t.Context(), &mcm.CreateMachineRequest{Machine: added, MachineClass: first.class, Secret: first.secret})
		if err != nil || a.World().Launches(added.Name) != 1 {
			t.Errorf("%d launches: %v", a.World().Launches(added.Name), err)
		}

		wg.Wait()
		for i, c := range clusters {
			c.wantTag(c.machines, "team", values[i])
		}
		t.Logf("%d of %d calls were throttled", a.World().Counts().Throttled, a.World().Counts().Of())
	})
}

func TestVolumesComeAndGoAndTheRecordDoesNotGrow(t *testing.T) {
	t.Parallel()
	const rounds, attached = 10, 20
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 1)
		m := c.machines[0]
		c.ask(kv{"team": "first"})
		record := m.Annotations[tags.RecordAnnotation]
		for round := range rounds {
			// Of each 200 volumes, the last 20 are there during an update.
			for range 2000/rounds - attached {
				a.DetachVolume(a.AttachVolume(m.Name))
			}
			volumes := map[string]bool{}
			for range attached {
				volumes[a.AttachVolume(m.Name)] = true
			}
			c.ask(kv{"team": fmt.Sprint("v", round)})
			responses := c.round()
			c.wantSynced(responses)
			if !strings.Contains(responses[0].Message, "20 attached volumes not ours") || m.Annotations[tags.RecordAnnotation] != record {
				t.Fatalf("%q, and the record went from %s to %s", responses[0].Message, record, m.Annotations[tags.RecordAnnotation])
			}
			c.wantTag(c.machines, "team", fmt.Sprint("v", round))
			if slices.ContainsFunc(a.World().All(), func(r sim.Resource) bool { return volumes[r.ID] && r.Version > 0 }) {
				t.Fatal("a volume was tagged")
			}
			for id := range volumes {
				a.DetachVolume(id)
			}
		}
	})
}
