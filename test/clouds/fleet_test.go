package clouds

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/azuresim"
)

func TestAMissingVMDoesNotHoldUpItsPass(t *testing.T) {
	for when, kind := range map[string]sim.CallKind{"before the read": sim.Read, "before the write": sim.TagWrite} {
		t.Run(when, func(t *testing.T) {
			onEachCloud(t, func(t *testing.T, a *account) {
				c := a.newCluster(t, "shoot", 20)
				missing := c.pool.Machines[0].Name
				a.beforeFirst(kind, func() { a.RemoveVM(missing) })
				c.ask(kv{"team": "blue"})
				got := c.try()
				c.want(results{missing: got[missing]}, driver.VMNotFound)
				delete(got, missing)
				c.want(got, driver.Synced)
				c.wantTags(kv{"team": "blue"}, c.pool.Machines[1:]...)
				if again := c.try()[missing]; again.Reason != driver.VMNotFound || again.Transient {
					t.Errorf("its retry got %+v, want a lasting VMNotFound", again)
				}
			})
		})
	}
}

func TestCallCounts(t *testing.T) {
	const size = 30
	type cost struct{ writes, others int }
	// A sweep lists each kind of resource once, and Azure's disks fill two pages. Azure gets a VM before each write
	// to it, polls each write to a disk, and makes five more reads per machine around a removal. GCP waits for the
	// operation of each write to a VM, and renames in one write.
	budgets := map[string]struct {
		sweep               int
		set, remove, rename cost
	}{
		"aws":   {3, cost{1, 0}, cost{1, 0}, cost{2, 0}},
		"azure": {4, cost{4 * size, 3 * size}, cost{4 * size, 8 * size}, cost{8 * size, 11 * size}},
		"gcp":   {2, cost{3 * size, size}, cost{3 * size, size}, cost{3 * size, size}},
	}
	onEachCloud(t, func(t *testing.T, a *account) {
		if subscription, ok := a.Cloud.(*azuresim.Server); ok {
			// How many reads a lag costs depends on how fast the test runs.
			subscription.SetDiskLag(0)
		}
		c, budget := a.newCluster(t, "shoot", size), budgets[a.name]
		spend := func(what string, run func() results, most cost) {
			a.World().ResetCounts()
			c.want(run(), driver.Synced)
			counts := a.World().Counts()
			if others := counts.Of() - counts.Of(sim.TagWrite, sim.Login); a.writes() != most.writes || others > budget.sweep+most.others {
				t.Errorf("%s made the calls %v, beyond the budget %+v", what, counts.Calls, most)
			}
		}
		spend("adopting the VMs", c.try, cost{})
		for _, edit := range []struct {
			what string
			pool kv
			most cost
		}{
			{"a new tag", kv{"team": "blue"}, budget.set},
			{"a new value", kv{"team": "red"}, budget.set},
			{"a rename", kv{"crew": "red"}, budget.rename},
			{"a removal", nil, budget.remove},
		} {
			c.ask(edit.pool)
			spend(edit.what, c.try, edit.most)
			c.wantTags(kv{"team": valueOf(edit.pool, "team"), "crew": valueOf(edit.pool, "crew")})
			spend("the sweep after "+edit.what, c.sweep, cost{})
		}
		c.wantForgotten("team")
		c.wantForgotten("crew")
		c.wantQuiet()
	})
}

func TestCancellingAPassStopsTheWritesThatAreNotSent(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 100)
		c.establish(kv{"team": "blue"})
		c.ask(kv{"crew": "blue"})
		c.declare()
		sent, release := a.holdCalls(t, sim.TagWrite)
		cancel, ended := c.startPass()
		<-sent
		cancel()
		release()
		<-ended

		begun := 0
		for _, r := range c.resources() {
			if r.Tags["crew"] == "blue" {
				begun++
			}
			// Only GCP renames in one write. Elsewhere the removal had not been sent.
			if r.Tags["team"] != "blue" && (a.name != "gcp" || r.Tags["crew"] != "blue") {
				t.Fatalf("%s has the tags %v", r.ID, r.Tags)
			}
		}
		// A pass works on 32 machines at a time, and on EC2 one write takes them all.
		if most := map[string]int{"aws": 1, "azure": 32 * 4, "gcp": 32 * 3}[a.name]; a.writes() > most || begun == 0 {
			t.Errorf("%d writes reached %d resources, want 1 to %d writes", a.writes(), begun, most)
		}
		c.want(c.try(), driver.Synced)
		c.wantTags(kv{"team": absent, "crew": "blue"})
	})
}

func TestATagThatIsRestoredAndPausedWhileItsRemovalIsReadingStays(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 2)
		c.establish(kv{"team": "blue"})
		c.ask(nil)
		c.declare()
		reading, release := a.holdCalls(t, sim.Read)
		cancel, ended := c.startPass()
		<-reading
		cancel()
		c.ask(kv{"team": "blue"})
		c.pool.Annotations[tags.SyncAnnotation] = tags.PausedValue
		release()
		<-ended
		c.want(c.sweep(), driver.Synced)
		c.wantTags(kv{"team": "blue"})
		if a.writes() > 0 {
			t.Errorf("%d writes", a.writes())
		}
	})
}

func TestVolumesComeAndGoAndTheLedgerDoesNotGrow(t *testing.T) {
	t.Parallel()
	const rounds, attached = 10, 20
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 1)
		name := c.pool.Machines[0].Name
		c.establish(kv{"team": "first"})
		first := c.stored[name]
		for round := range rounds {
			// Of each 200 volumes, the last 20 are there during an update.
			for range 2000/rounds - attached {
				a.DetachVolume(a.AttachVolume(name))
			}
			volumes := map[string]bool{}
			for range attached {
				volumes[a.AttachVolume(name)] = true
			}
			before := c.pool.Machines[0].Ledger
			if c.want(c.try(), driver.Synced); c.pool.Machines[0].Ledger != before || a.writes() > 0 {
				t.Fatalf("other volumes caused %d writes and the ledger %s", a.writes(), c.pool.Machines[0].Ledger)
			}
			pool := kv{"team": fmt.Sprint("v", round)}
			c.establish(pool)
			c.want(c.try(), driver.Synced, "20 attached volumes not ours")
			c.wantTags(pool)
			if ledger := c.stored[name]; len(ledger) > len(first) || !strings.Contains(ledger, pool["team"]) {
				t.Fatalf("the ledger went from %s to %s", first, ledger)
			}
			if slices.ContainsFunc(a.World().All(), func(r sim.Resource) bool { return volumes[r.ID] && r.Version > 0 }) {
				t.Fatal("a volume was tagged")
			}
			for id := range volumes {
				a.DetachVolume(id)
			}
		}
	})
}
