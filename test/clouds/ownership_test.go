package clouds

import (
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

func TestAForeignValueOutlivesARefusedRequestForItsKey(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 2)
		c.plant("cost", "theirs")
		a.World().RefuseValue("cost", "ours", sim.Policy)
		c.ask(kv{"cost": "ours"})
		c.want(c.try(), driver.PolicyDenied, `"cost"`)
		c.ask(nil)
		got := c.try()
		c.want(got, driver.Synced)
		c.wantChanges(got)
		c.wantQuiet()
		c.wantTags(kv{"cost": "theirs"})
		c.wantForgotten("cost")
	})
}

func TestAContendedKeyIsReleasedWhenThePoolDropsIt(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 2)
		c.establish(kv{"cost": "1"})
		for _, reason := range []driver.Reason{driver.Synced, driver.Synced, driver.Contended} {
			c.plant("cost", "9999")
			c.want(c.sweep(), reason)
		}
		c.plant("cost", "9999")
		c.ask(nil)
		got := c.try()
		c.want(got, driver.Synced)
		for _, m := range c.pool.Machines {
			if released := got[m.Name].Released; len(released) != len(c.resources(m)) || released[0].Key != "cost" || show(released[0].Old) != "9999" {
				t.Errorf("%s released %+v", m.Name, released)
			}
		}
		c.wantQuiet()
		c.wantTags(kv{"cost": "9999"})
	})
}

func TestAWriteThatLandsAfterAKillAndARevertIsGoneByTheNextSweep(t *testing.T) {
	for name, before := range map[string]kv{"a new key": nil, "a new value": {"team": "blue"}, "a removal": {"team": "blue", "crew": "red"}} {
		t.Run(name, func(t *testing.T) {
			onEachCloud(t, func(t *testing.T, a *account) {
				c := a.newCluster(t, "shoot", 1)
				c.establish(before)
				edit := kv{"team": "wrong"}
				if name == "a removal" {
					edit = kv{"team": "blue"}
				}
				c.ask(edit)
				stop := a.failCalls(sim.TagWrite, sim.LateWrite, always)
				c.tryAndDie()
				stop()

				c.ask(before)
				c.want(c.settle(), driver.Synced)
				c.clock.SetTime(c.clock.Now().Add(ledger.LateWrites * 9 / 10))
				c.want(c.settle(), driver.Synced)
				a.World().Land()
				c.wantTags(kv{"team": edit["team"], "crew": absent})

				c.want(c.sweep(), driver.Synced)
				c.wantTags(kv{"team": valueOf(before, "team"), "crew": valueOf(before, "crew")})
				c.wantQuiet()
			})
		})
	}
}

func TestTheWaitForAGCPOperationIsRetried(t *testing.T) {
	t.Parallel()
	a := newAccount(t, "gcp", 1000)
	c := a.newCluster(t, "shoot", 1)
	a.World().HoldWrites(true)
	a.failCalls(sim.Poll, sim.ServerError, func(n int) bool {
		if n > 1 {
			a.World().HoldWrites(false)
			a.World().Land()
		}
		return n == 1
	})
	c.ask(kv{"team": "blue"})
	c.want(c.try(), driver.Synced)
	c.wantTags(kv{"team": "blue"})
	if a.writes() != len(c.resources()) {
		t.Errorf("%d writes for %d resources", a.writes(), len(c.resources()))
	}
}

func TestAGCPOperationThatEndsAfterItsTagWasDroppedIsUndone(t *testing.T) {
	t.Parallel()
	a := newAccount(t, "gcp", 1000)
	c := a.newCluster(t, "shoot", 1)
	a.World().HoldWrites(true)
	stop := a.failCalls(sim.Poll, sim.ServerError, always)
	c.ask(kv{"team": "blue"})
	c.want(c.try(), driver.CloudError, "outcome is unknown")
	stop()
	a.World().HoldWrites(false)

	c.ask(nil)
	c.want(c.try(), driver.Synced)
	a.World().Land()
	c.wantTags(kv{"team": "blue"})
	c.want(c.sweep(), driver.Synced)
	c.wantTags(kv{"team": absent})
}

func TestADeletedLedgerIsRebuiltAtOnce(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 2)
		c.establish(kv{"team": "blue"})
		clear(c.stored)
		c.restart()
		c.want(c.try(), driver.Synced)
		if a.writes() > 0 {
			t.Errorf("rebuilding it took %d writes", a.writes())
		}
		c.restart()
		c.ask(nil)
		c.want(c.try(), driver.Synced)
		c.wantTags(kv{"team": absent, "tier": "a"})
	})
}

func TestARewrittenValueDoesNotStaySynced(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 3)
		a.World().Rewrite("stage", "trial", "live")
		c.ask(kv{"stage": "trial"})
		if a.name == "azure" {
			for range 20 {
				c.want(c.sweep(), driver.PolicyDenied, `"live"`, `"trial"`)
			}
			return
		}
		// The reply shows no tags, so the rewrite looks like another writer's until it has been repaired twice.
		c.want(c.try(), driver.Synced)
		for range 2 {
			c.wantChanges(c.sweep(), "stage: live to trial (drift)")
		}
		for range 20 {
			c.want(c.sweep(), driver.Contended, `"stage"`)
		}
	})
}

func TestEachRepairIsDriftHoweverManyTriesItTakes(t *testing.T) {
	t.Parallel()
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", map[string]int{"aws": 20, "azure": 100, "gcp": 20}[a.name])
		c.establish(kv{"team": "blue"})
		for _, reason := range []driver.Reason{driver.Synced, driver.Synced, driver.Contended} {
			c.plant("team", "red")
			// Two tries fail for all resources, and a third for some.
			got := results{}
			for _, every := range []int{1, 1, 3} {
				stop := a.failCalls(sim.TagWrite, sim.ServerError, func(n int) bool { return (n-1)%every == 0 })
				got.add(c.try())
				stop()
			}
			unfinished := func(name string) bool { return got[name].Transient }
			last := c.pass(unfinished)
			c.keep(last)
			got.add(last)
			c.want(got, reason)
			c.wantChanges(got, "team: red to blue (drift)")
			c.wantTags(kv{"team": "blue"})
		}
	})
}

func TestAnOverwriteIsReportedThoughItsReplyIsLost(t *testing.T) {
	for name, lose := range map[string]func(*cluster) results{
		"by the cloud": func(c *cluster) results {
			defer c.failCalls(sim.TagWrite, sim.LostReply, always)()
			return c.try()
		},
		"in a restart": func(c *cluster) results {
			c.tryAndDie()
			return results{}
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEachCloud(t, func(t *testing.T, a *account) {
				c := a.newCluster(t, "shoot", 2)
				c.plant("cost", "theirs")
				c.ask(kv{"cost": "ours"})
				got := lose(c)
				c.wantTags(kv{"cost": "ours"})
				got.add(c.settle())
				got.add(c.sweep())
				c.want(got, driver.Synced)
				c.wantChanges(got, "cost: theirs to ours (overwrite)")
			})
		})
	}
}

func TestAnEditThatSpansARestartIsNoOverwrite(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 2)
		c.establish(kv{"team": "blue"})
		c.ask(kv{"team": "red"})
		c.declare()
		c.restart()
		c.wantChanges(c.try(), "team: blue to red (edit)")
	})
}

func TestADroppedKeyThatWasNeverWrittenIsNoFault(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 5)
		for _, r := range c.resources() {
			a.World().Deny(r.ID, true)
		}
		c.ask(kv{"team": "blue"})
		c.want(c.try(), driver.PermissionDenied)
		c.ask(nil)
		c.want(c.try(), driver.Synced)
		c.wantQuiet()
		c.wantForgotten("team")
	})
}
