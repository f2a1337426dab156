package clouds

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/awssim"
)

// renameOnFullResources returns a pool that has just renamed "old" to "new", with no free slot on any resource.
func renameOnFullResources(t *testing.T, a *account) *cluster {
	c := a.newCluster(t, "shoot", 3)
	c.establish(kv{"old": "4711"})
	for _, r := range c.resources() {
		a.World().EditTags(r.ID, func(have kv) {
			for i := 0; len(have) < map[string]int{"aws": 50, "azure": 50, "gcp": 64}[a.name]; i++ {
				have[fmt.Sprint("theirs-", i)] = "x"
			}
		})
	}
	c.ask(kv{"new": "4711"})
	return c
}

// wantOldKeyLeftAlone checks that the old key is in place, and that neither sweeps nor a restart touch it.
func (c *cluster) wantOldKeyLeftAlone(reason driver.Reason) {
	c.t.Helper()
	c.wantTags(kv{"old": "4711", "new": absent})
	before := c.resources()
	for range 2 {
		c.want(c.sweep(), reason, `"new"`)
		c.want(c.sweep(), reason, `"new"`)
		c.restart()
	}
	c.wantUntouched(before)
}

func (c *cluster) wantUntouched(before []sim.Resource) {
	c.t.Helper()
	for i, r := range c.resources() {
		if r.Version != before[i].Version {
			c.t.Fatalf("the tags of %s changed %d times", r.ID, r.Version-before[i].Version)
		}
	}
}

// roomIsMade reports whether some resource has neither key.
func (c *cluster) roomIsMade() bool {
	return slices.ContainsFunc(c.World().All(), func(r sim.Resource) bool {
		return r.Tags["theirs-0"] != "" && r.Tags["old"] == "" && r.Tags["new"] == ""
	})
}

func TestARenameOnFullResourcesGoesThrough(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := renameOnFullResources(t, a)
		c.want(c.try(), driver.Synced)
		c.wantTags(kv{"old": absent, "new": "4711", "theirs-0": "x"})
		c.wantQuiet()
		c.wantForgotten("old")
	})
}

func TestNoRoomIsMadeForAKeyThatMayNotBeWritten(t *testing.T) {
	for reason, forbid := range map[driver.Reason]func(*awssim.Server){
		driver.PermissionDenied: func(ec2 *awssim.Server) { ec2.DenyAction("CreateTags", true) },
		driver.PolicyDenied: func(ec2 *awssim.Server) {
			ec2.SetDryRunChecksTags(true)
			ec2.World().Refuse("new", sim.Policy)
		},
	} {
		t.Run(string(reason), func(t *testing.T) {
			a := newAccount(t, "aws", 1000)
			c := renameOnFullResources(t, a)
			forbid(a.Cloud.(*awssim.Server))
			before := c.resources()
			c.want(c.try(), reason)
			c.wantUntouched(before)
			c.wantOldKeyLeftAlone(reason)
		})
	}
}

func TestARefusedRenameOnFullResourcesKeepsTheOldKeyUntilTheInputChanges(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := renameOnFullResources(t, a)
		a.World().Refuse("new", sim.Policy)
		c.want(c.try(), driver.PolicyDenied, `"new"`)
		c.wantOldKeyLeftAlone(driver.PolicyDenied)
		c.ask(kv{"newer": "4711"})
		c.want(c.try(), driver.Synced)
		c.wantTags(kv{"old": absent, "newer": "4711"})
	})
}

func TestASwapThatWasRefusedElsewhereIsNotTriedLater(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := renameOnFullResources(t, a)
		a.World().Refuse("new", sim.Policy)
		// Two machines meet the refusal first, so that the third is given their answer.
		for range 3 {
			c.keep(c.pass(func(name string) bool { return name != c.pool.Machines[2].Name }))
		}
		c.want(c.try(), driver.PolicyDenied, `"new"`)
		c.wantOldKeyLeftAlone(driver.PolicyDenied)
	})
}

// GCP swaps the keys in one write, so nothing can come between them.
func onCloudsThatSwapInTwoWrites(t *testing.T, test func(*testing.T, *account)) {
	together(t, []string{"aws", "azure"}, func(t *testing.T, name string) { test(t, newAccount(t, name, 1000)) })
}

func TestASwapThatIsRefusedAfterALongWaitIsUndone(t *testing.T) {
	onCloudsThatSwapInTwoWrites(t, func(t *testing.T, a *account) {
		c := renameOnFullResources(t, a)
		// The policy arrives after the driver has asked, while the new key waits its turn.
		wait := sync.OnceFunc(func() {
			c.clock.SetTime(c.clock.Now().Add(sweepPeriod))
			a.World().Refuse("new", sim.Policy)
		})
		a.failCalls(sim.TagWrite, sim.None, func(int) bool {
			if c.roomIsMade() {
				wait()
			}
			return false
		})
		start := c.clock.Now()
		c.want(c.try(), driver.PolicyDenied, `"new"`)
		if c.clock.Now().Equal(start) {
			t.Fatal("no room was made")
		}
		c.wantOldKeyLeftAlone(driver.PolicyDenied)
	})
}

func TestASwapThatIsKilledMidwayIsFinishedOrUndone(t *testing.T) {
	for name, after := range map[string]func(*cluster){
		"the new key is accepted": func(c *cluster) {
			c.want(c.sweep(), driver.Synced)
			c.wantTags(kv{"old": absent, "new": "4711"})
		},
		"the new key is refused": func(c *cluster) {
			c.World().Refuse("new", sim.Policy)
			c.want(c.sweep(), driver.PolicyDenied, `"new"`)
			c.wantOldKeyLeftAlone(driver.PolicyDenied)
		},
		"the rename is reverted": func(c *cluster) {
			c.ask(kv{"old": "4711"})
			c.want(c.sweep(), driver.Synced)
			c.wantTags(kv{"old": "4711", "new": absent})
		},
	} {
		t.Run(name, func(t *testing.T) {
			onCloudsThatSwapInTwoWrites(t, func(t *testing.T, a *account) {
				c := renameOnFullResources(t, a)
				// To the cloud, a driver whose writes stop arriving is dead.
				stop := a.failCalls(sim.TagWrite, sim.ServerError, func(int) bool { return c.roomIsMade() })
				c.tryAndDie()
				stop()
				if !c.roomIsMade() {
					t.Fatal("no room was made")
				}
				after(c)
			})
		})
	}
}

func TestTheFewMachinesThatMayBeTaggedAreFoundAmongTheDenied(t *testing.T) {
	t.Parallel()
	together(t, []string{"VMs", "all resources"}, func(t *testing.T, denied string) {
		onEachCloud(t, func(t *testing.T, a *account) {
			size := map[string]int{"aws": 200, "azure": 40, "gcp": 40}[a.name]
			c := a.newCluster(t, "shoot", size)
			allowed := []driver.Member{c.pool.Machines[size/2], c.pool.Machines[size-1]}
			for _, m := range c.pool.Machines {
				for _, r := range c.resources(m) {
					a.World().Deny(r.ID, !slices.ContainsFunc(allowed, func(other driver.Member) bool { return other.Name == m.Name }) && (r.Kind == sim.VM || denied != "VMs"))
				}
			}
			c.ask(kv{"team": "blue"})
			for range 2 {
				got := c.sweep()
				for _, m := range allowed {
					c.want(results{m.Name: got[m.Name]}, driver.Synced)
					delete(got, m.Name)
				}
				c.want(got, driver.PermissionDenied)
				c.wantTags(kv{"team": "blue"}, allowed...)
				if denied == "VMs" {
					c.wantOn(sim.Disk, kv{"team": "blue"})
					c.wantOn(sim.NIC, kv{"team": "blue"})
				}
			}
			a.World().ResetCounts()
			c.sweep()
			// Each of the three kinds is tried again on three resources, and at times on one that has missed its turn.
			if a.writes() > 3*4 {
				t.Errorf("a later sweep made %d writes", a.writes())
			}
		})
	})
}

func TestARefusedKeyCostsOneSearchAndThenOneTryPerKindAndSweep(t *testing.T) {
	const machines, refusedKeys = 20, 10
	for _, acceptedKeys := range []int{1, 5} {
		t.Run(fmt.Sprint(acceptedKeys, " accepted"), func(t *testing.T) {
			onEachCloud(t, func(t *testing.T, a *account) {
				c := a.newCluster(t, "shoot", machines)
				pool, want := kv{}, kv{}
				for i := range refusedKeys {
					key := fmt.Sprintf("key-%d-refused", i)
					a.World().Refuse(key, sim.Policy)
					pool[key], want[key] = "x", absent
				}
				for i := range acceptedKeys {
					key := fmt.Sprintf("key-%d-accepted", 2*i+1)
					pool[key], want[key] = "x", "x"
				}
				c.ask(pool)
				c.want(c.try(), driver.PolicyDenied, "-refused")
				c.wantTags(want)
				t.Logf("the first pass made %d writes", a.writes())
				// The accepted keys need 80 on Azure.
				if a.writes() > 170 {
					t.Error("that is more than 170")
				}
				for sweep := range 3 {
					a.World().ResetCounts()
					c.want(c.sweep(), driver.PolicyDenied, "-refused")
					if kinds := map[string]int{"aws": 3, "azure": 3, "gcp": 2}[a.name]; a.writes() != kinds*refusedKeys {
						t.Errorf("sweep %d made %d writes for %d refused keys", sweep+1, a.writes(), refusedKeys)
					}
				}

				for key := range pool {
					a.World().Refuse(key, sim.Accepted)
				}
				c.want(c.sweep(), driver.Synced)
				c.wantTags(pool)
			})
		})
	}
}

func TestAKeyThatTheCloudRefusesFailsOnlyItself(t *testing.T) {
	for reason, refusal := range map[driver.Reason]sim.Refusal{driver.PolicyDenied: sim.Policy, driver.InvalidTag: sim.Invalid} {
		t.Run(string(reason), func(t *testing.T) {
			onEachCloud(t, func(t *testing.T, a *account) {
				c := a.newCluster(t, "shoot", 1)
				a.World().Refuse("bad", refusal)
				c.ask(kv{"bad": "x", "good": "y"})
				got := c.try()
				if c.want(got, reason, `key "bad" on VM `+path.Base(c.resources()[0].ID)); got["shoot-m0"].Transient {
					t.Error("the refusal is transient")
				}
				c.wantTags(kv{"good": "y"})
			})
		})
	}
}

// denyRight takes a right away from the credentials, or gives it back.
func (a *account) denyRight(right string, denied bool) {
	if ec2, ok := a.Cloud.(*awssim.Server); ok {
		ec2.DenyAction(strings.TrimPrefix(right, "ec2:"), denied)
		return
	}
	a.Cloud.(interface{ DenyPermission(string, bool) }).DenyPermission(right, denied)
}

func TestDeniedPartsHoldBackNothingOnTheVM(t *testing.T) {
	for right, needed := range map[string]struct {
		cloud string
		by    sim.Kind
	}{
		"ec2:DescribeVolumes":                      {"aws", sim.Disk},
		"ec2:DescribeNetworkInterfaces":            {"aws", sim.NIC},
		"Microsoft.Compute/disks/read":             {"azure", sim.Disk},
		"Microsoft.Network/networkInterfaces/read": {"azure", sim.NIC},
		"compute.disks.list":                       {"gcp", sim.Disk},
		"compute.disks.setLabels":                  {"gcp", sim.Disk},
	} {
		// Azure gets the parts of one machine, and lists those of four.
		for _, size := range []int{1, 4} {
			t.Run(fmt.Sprint(right, " for ", size), func(t *testing.T) {
				t.Parallel()
				c := newAccount(t, needed.cloud, 1000).newCluster(t, "shoot", size)
				var had kv
				for _, pool := range []kv{{"old": "x"}, {"new": "x"}, nil} {
					c.denyRight(right, true)
					c.ask(pool)
					c.want(c.try(), driver.PermissionDenied, right)
					for _, kind := range []sim.Kind{sim.VM, sim.Disk, sim.NIC} {
						want := pool
						if kind == needed.by {
							want = had
						}
						c.wantOn(kind, kv{"old": valueOf(want, "old"), "new": valueOf(want, "new")})
					}
					c.denyRight(right, false)
					c.want(c.sweep(), driver.Synced)
					c.wantTags(kv{"old": valueOf(pool, "old"), "new": valueOf(pool, "new")})
					had = pool
				}
			})
		}
	}
}
