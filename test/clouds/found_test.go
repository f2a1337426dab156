package clouds

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

func TestAPolicyGivesBackWhatItFound(t *testing.T) {
	for _, section := range []string{"defaults", "enforced"} {
		for _, found := range []string{"database", "platform"} {
			t.Run(section+" over "+found, func(t *testing.T) {
				onEachCloud(t, func(t *testing.T, a *account) {
					c := a.newCluster(t, "shoot", 2)
					c.plant("team", found)
					for _, value := range []string{"platform", "core"} {
						c.setPolicy(fmt.Sprintf("%s: {vm: {team: %s, env: dev}}", section, value))
						got := c.try()
						c.want(got, driver.Synced)
						if section == "defaults" && value != found {
							c.want(got, driver.Synced, `kept "team=`+found+`" on VM`)
							value = found
						}
						c.wantTags(kv{"team": value, "env": "dev"})
						c.restart()
					}
					if section == "enforced" {
						c.plant("team", "drift")
						c.want(c.sweep(), driver.Synced)
					}
					c.pool.Machines[0].Paused = true
					c.setPolicy("{}")
					c.want(c.try(), driver.Synced)
					c.wantTags(kv{"team": found, "env": absent})
					c.wantQuiet()
					c.wantForgotten("team")
					c.wantTags(kv{"team": found})
				})
			})
		}
	}
}

func TestWhatALaunchSentIsNotFound(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 0)
		c.setPolicy("defaults: {vm: {env: dev}, disk: {role: data}}\nenforced: {vm: {cost: '1'}}")
		c.pool.Annotations = kv{onInstance + "role": "app"}
		c.launchRecorded("shoot-new")
		c.want(c.settle(), driver.Synced)
		c.wantOn(sim.Disk, kv{"role": "data"})
		c.setPolicy("{}")
		c.establish(nil)
		c.wantTags(kv{"env": absent, "role": absent, "cost": absent})
	})
}

func TestWithoutTheLedgerAPolicysEarlierValuesStay(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 1)
		c.setPolicy("enforced: {vm: {cost: '1'}}")
		c.establish(nil)
		clear(c.stored)
		c.restart()
		c.establish(nil)
		c.setPolicy("{}")
		c.establish(nil)
		c.wantTags(kv{"cost": "1"})
	})
}

func TestAnIgnoredKeyStaysSoWhileThePolicyIsMissing(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 2)
		c.plant("corp-id", "theirs")
		c.setPolicy("ignored: [corp-*]")
		c.ask(kv{"corp-id": "ours"})
		c.want(c.settle(), driver.PolicyDenied)
		c.policy = nil
		c.restart()
		c.ask(kv{"corp-id": "ours", "corp-new": "ours", "team": "blue"})
		c.want(c.settle(), driver.PolicyDenied, `"corp-id", "corp-new"`, "under ignored")
		c.wantTags(kv{"corp-id": "theirs", "corp-new": absent, "team": "blue"})
		c.wantStill(driver.PolicyDenied)

		c.setPolicy("{}")
		c.want(c.settle(), driver.Synced)
		c.wantTags(kv{"corp-id": "ours"})
	})
}

func TestADeniedRemovalIsReportedUntilTheTagIsGone(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 1)
		c.establish(kv{"team": "red"})
		stop := a.failCalls(sim.TagWrite, sim.Denied, always)
		c.ask(kv{"team": "blue"})
		c.want(c.try(), driver.PermissionDenied)
		c.ask(nil)
		c.want(c.try(), driver.PermissionDenied)
		for range 5 {
			c.want(c.sweep(), driver.PermissionDenied)
		}
		stop()
		c.want(c.sweep(), driver.Synced)
		c.wantTags(kv{"team": absent})
	})
}

func TestEveryTagGoesAfterHundredsWereAskedFor(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 1)
		for _, prefix := range []string{"app-a", "app-z"} {
			pool := kv{}
			for i := range tags.MaxEntries {
				pool[fmt.Sprint(prefix, i)] = "x"
			}
			c.ask(pool)
			c.want(c.try(), driver.TagLimitExceeded)
		}
		c.ask(nil)
		c.want(c.try(), driver.Synced)
		for _, r := range c.resources() {
			if strings.Contains(fmt.Sprint(r.Tags), "app-") {
				t.Fatalf("%s has %v", r.ID, r.Tags)
			}
		}
	})
}
