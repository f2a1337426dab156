package clouds

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

func (c *cluster) setPolicy(text string) {
	c.policy = policyfile.Read(text)
}

// wantOn is wantTags for one kind of resource.
func (c *cluster) wantOn(kind sim.Kind, want kv) {
	c.t.Helper()
	for _, r := range c.resources() {
		for key, value := range want {
			if got := valueOf(r.Tags, key); r.Kind == kind && got != value {
				c.t.Fatalf("%s has %s=%s, want %s", r.ID, key, got, value)
			}
		}
	}
}

// fillVM lets another writer take the free slots of the pool's first VM.
func (c *cluster) fillVM() {
	c.World().EditTags(c.resources()[0].ID, func(have kv) {
		for i := 0; len(have) < map[string]int{"aws": 50, "azure": 50, "gcp": 64}[c.name]; i++ {
			have[fmt.Sprint("theirs", i)] = "x"
		}
	})
}

// launchRecorded launches as the sidecar does: it stores the ledger first.
func (c *cluster) launchRecorded(name string) {
	c.t.Helper()
	resp, err := c.client.UpdateMachine(c.t.Context(), &driver.UpdateMachineRequest{
		Machine: c.pool.Machine(driver.Member{Name: name}), MachineClass: c.pool.MachineClass, Secret: c.secret, Policy: c.policy,
	})
	if err == nil {
		err = c.launch(name)
	}
	if err != nil {
		c.t.Fatal(err)
	}
	c.keep(results{name: resp})
}

func TestMovingAKeyToDisksNeverTakesItOffThem(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 2)
		c.establish(kv{"backup": "daily"})
		before := c.resources()
		c.pool.Annotations = kv{tags.Disk.DomainPrefix() + "backup": "daily"}
		c.want(c.settle(), driver.Synced, "1 tag on the VM", "2 on 2 disks")
		c.wantOn(sim.VM, kv{"backup": absent})
		c.wantOn(sim.NIC, kv{"backup": absent})
		c.wantQuiet()
		for i, r := range c.resources() {
			if r.Kind == sim.Disk && (r.Version != before[i].Version || r.Tags["backup"] != "daily") {
				t.Errorf("%s was written, and has %v", r.ID, r.Tags)
			}
		}

		t.Log("the same text on the VM is someone else's from then on")
		c.plant("backup", "daily")
		c.wantQuiet()
	})
}

func TestResourcesAreBornWithTheirKindsTags(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 0)
		c.setPolicy("enforced: {vm: {cost: '${pool}'}, disk: {backup: daily}, nic: {lane: fast}}")
		c.pool.Labels = kv{tags.PoolLabel: "web", tags.Instance.PathPrefix() + "role": "app", tags.Instance.PathPrefix() + "backup": "never"}
		// GCP refuses a pool's tag for NICs.
		if c.pool.Labels[onVM+"team"] = "blue"; a.name != "gcp" {
			c.pool.Labels[tags.NIC.DomainPrefix()+"team"] = "network"
		}
		c.launchRecorded("shoot-new")
		check := func() {
			t.Helper()
			c.wantOn(sim.VM, kv{"cost": "web", "role": "app", "backup": "never", "lane": absent, "team": "blue"})
			c.wantOn(sim.NIC, kv{"cost": "web", "role": absent, "backup": absent, "lane": "fast", "team": "network"})
			c.wantOn(sim.Disk, kv{"cost": "web", "role": absent, "backup": "daily", "lane": absent, "team": "blue"})
		}
		// Azure's disks start with the VM's tags.
		if a.name != "azure" {
			check()
		}
		got := c.settle()
		c.want(got, driver.Synced)
		if check(); a.name != "azure" && a.writes() > 0 {
			t.Errorf("%d writes followed the launch", a.writes())
		}
		for _, change := range got["shoot-new"].Changes {
			if change.Cause != ledger.Edit {
				t.Errorf("what a disk inherited is reported as %+v", change)
			}
		}
		c.wantQuiet()
	})
}

func TestAPoolsPauseAndDoubtDoNotHoldThePolicy(t *testing.T) {
	for name, c := range map[string]struct {
		hold   kv
		reason driver.Reason
	}{
		"a pause":      {kv{tags.SyncAnnotation: tags.PausedValue}, driver.Paused},
		"a broken map": {kv{tags.MapAnnotation: "{"}, driver.InvalidTag},
	} {
		hold, reason := c.hold, c.reason
		t.Run(name, func(t *testing.T) {
			onEachCloud(t, func(t *testing.T, a *account) {
				c := a.newCluster(t, "shoot", 2)
				c.setPolicy("enforced: {vm: {old: e}}\ndefaults: {vm: {env: dev, fades: d}}")
				c.establish(kv{"team": "blue", "env": "prod"})
				c.plant("cost", "theirs")
				c.pool.Annotations = hold
				c.setPolicy("enforced: {vm: {cost: '4711'}}\ndefaults: {vm: {env: dev}}")
				got := c.settle()
				c.want(got, reason)
				c.wantTags(kv{"cost": "4711", "old": absent, "fades": absent, "team": "blue", "env": "prod"})
				overwritten := 0
				for _, change := range got["shoot-m0"].Changes {
					if change.Cause == ledger.Overwrite && !change.Held && *change.Old == "theirs" {
						overwritten++
					}
				}
				if overwritten != len(c.resources(c.pool.Machines[0])) {
					t.Errorf("the foreign value is reported %d times", overwritten)
				}
				c.wantStill(reason)
				c.wantForgotten("old")

				t.Log("drift is repaired too")
				c.plant("cost", "0")
				c.want(c.sweep(), reason)
				c.wantTags(kv{"cost": "4711"})
			})
		})
	}
}

func TestADeniedEntryHoldsBackNoRemoval(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 2)
		c.establish(kv{"cost": "1", "corp-id": "ours", "corp-old": "ours", "team": "blue"})
		c.setPolicy("enforced: {vm: {cost: '4711'}}\nignored: [corp-*]")
		c.ask(kv{"cost": "1", "corp-id": "new"})
		c.want(c.settle(), driver.PolicyDenied, `enforces "cost=4711"`, "under ignored")
		c.wantTags(kv{"cost": "4711", "corp-id": "ours", "corp-old": "ours", "team": absent})
		c.wantStill(driver.PolicyDenied)

		t.Log("an ignored key stays someone else's when the policy goes")
		c.policy = nil
		c.ask(nil)
		c.wantQuiet()
		c.wantTags(kv{"corp-id": "ours", "corp-old": "ours"})
	})
}

func TestAMissingRequiredTagStopsNothing(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 1)
		c.establish(kv{"old": "1"})
		c.setPolicy(`required: {owner: '.+@example\.com'}`)
		c.ask(kv{"team": "blue"})
		c.launchRecorded("shoot-new")
		c.want(c.settle(), driver.TagRequired, `"owner"`)
		c.wantTags(kv{"team": "blue", "old": absent})
		c.establish(kv{"owner": "Jo@example.com"})
	})
}

func TestAnUnreadableOrPausedPolicyWritesNothing(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 1)
		c.setPolicy("enforced: {vm: {cost: '1'}}")
		c.establish(kv{"old": "1"})
		c.ask(kv{"team": "blue"})
		c.setPolicy("paused: false\nenforce: {vm: {cost: '2'}}")
		c.want(c.settle(), driver.PolicyInvalid, "line 2: enforce: unknown field")
		c.launchRecorded("shoot-second")
		c.setPolicy("paused: true\nenforced: {vm: {cost: '2'}}")
		c.want(c.settle(), driver.Paused, "the operator's policy is paused")
		c.launchRecorded("shoot-third")
		if c.writes() > 0 {
			t.Errorf("%d writes", c.writes())
		}
		for i, want := range []kv{{"cost": "1", "old": "1", "team": absent}, {"cost": absent, "team": "blue"}, {"cost": "2", "team": "blue"}} {
			c.wantTags(want, c.pool.Machines[i])
		}
	})
}

func TestAMissingPolicyRemovesNothingAndAnEmptyOneDoes(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 2)
		c.setPolicy("enforced: {vm: {cost: '4711', tier: e}}\ndefaults: {vm: {env: dev, zone: d}}")
		c.establish(kv{"old": "1"})
		c.policy = nil
		c.restart()
		c.establish(kv{"team": "blue", "env": "prod"})
		c.wantQuiet()
		c.wantTags(kv{"cost": "4711", "tier": "e", "zone": "d", "env": "prod", "team": "blue", "old": absent})

		c.ask(kv{"cost": "1"})
		c.want(c.settle(), driver.PolicyDenied, "restored or set to {}")
		c.wantTags(kv{"cost": "4711", "team": absent, "env": absent})
		c.wantStill(driver.PolicyDenied)

		c.setPolicy("{}")
		c.want(c.settle(), driver.Synced)
		c.wantTags(kv{"cost": "1", "tier": "a", "zone": absent})
	})
}

func TestARefusedPolicyEntryKeepsTheKeyThatItReplaces(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 1)
		c.setPolicy("enforced: {vm: {cost: '4711'}}")
		c.establish(kv{"old": "1"})
		c.ask(nil)
		c.setPolicy("enforced: {vm: {cost-center: " + strings.Repeat("x", 300) + "}}")
		c.want(c.settle(), driver.InvalidTag, `the policy's enforced.vm key "cost-center"`)
		c.wantTags(kv{"cost": "4711", "old": absent})
	})
}

func TestAnotherWriterWhoRevertsAnEnforcedKeyIsReported(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 1)
		c.setPolicy("enforced: {vm: {cost: '4711'}}")
		c.pool.Machines[0].Paused = true
		c.establish(nil)
		var got results
		for range 3 {
			c.plant("cost", "0")
			got = c.sweep()
		}
		c.want(got, driver.Contended, `"cost"`)
	})
}

func TestAnEnforcedTagThatTheCloudRefusesStopsNoLaunch(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 0)
		a.World().RefuseValue("tier", "e", sim.Policy)
		c.setPolicy("enforced: {vm: {cost: '4711', tier: e}}")
		c.wantLaunch("shoot-new", kv{"cost": "4711", "tier": absent})
		c.want(c.try(), driver.PolicyDenied, `"tier"`)
	})
}

func TestARefusedEnforcedValueLeavesThePoolsAndTheClassesInPlace(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 1)
		c.establish(kv{"cost": "1", "old": "1"})
		c.ask(kv{"cost": "1"})
		c.setPolicy("variables: {long: " + strings.Repeat("x", 300) + "}\nenforced: {vm: {cost: '${long}', tier: '${long}'}}")
		c.want(c.settle(), driver.PolicyDenied, `the policy's enforced.vm key "cost"`)
		c.wantTags(kv{"cost": "1", "tier": "a", "old": absent})
		c.wantStill(driver.PolicyDenied)
	})
}

func TestAPoolCannotTakeOverAnEnforcedValueWhileThePolicyIsMissing(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 1)
		c.setPolicy("enforced: {disk: {backup: daily}}")
		c.establish(nil)
		c.policy = nil
		c.establish(kv{"backup": "daily"})
		c.wantQuiet()
		c.establish(nil)
		c.wantOn(sim.VM, kv{"backup": absent})
		c.wantOn(sim.Disk, kv{"backup": "daily"})

		t.Log("an unreadable policy is not to be emptied, so that advice is left out")
		c.ask(kv{"backup": "never"})
		c.setPolicy("enforce: {}")
		if got := c.settle()["shoot-m0"]; got.Reason != driver.PolicyInvalid || strings.Contains(got.Message, "set to {}") {
			t.Errorf("%s: %s", got.Reason, got.Message)
		}
	})
}

func TestAForeignValueOfAKeyThatThePolicyDropsIsReportedInAPause(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 1)
		c.setPolicy("enforced: {vm: {cost: '4711'}}")
		c.establish(nil)
		c.plant("cost", "theirs")
		c.pool.Machines[0].Paused = true
		c.setPolicy("{}")
		if released := c.settle()["shoot-m0"].Released; len(released) != len(c.resources()) {
			t.Errorf("released %+v", released)
		}
		c.wantTags(kv{"cost": "theirs"})
		c.wantQuiet()
	})
}

func TestARequiredTagIsTheLastToLoseItsSlot(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 1)
		const policy = "required: {owner: '', env: ''}\ndefaults: {vm: {env: dev}}\n"
		c.setPolicy(policy)
		pool := kv{"owner": "jo"}
		for i := range 64 {
			pool[fmt.Sprint("a", i)] = "v"
		}
		c.ask(pool)
		c.launchRecorded("shoot-new")
		c.wantTags(kv{"owner": "jo", "env": "dev"}, c.pool.Machines[1])
		c.want(c.settle(), driver.TagLimitExceeded)
		c.wantTags(kv{"owner": "jo", "env": "dev"})

		c.setPolicy(policy + "enforced: {vm: {cost: '4711', site: eu}}")
		c.want(c.settle(), driver.TagLimitExceeded)
		c.wantTags(kv{"owner": "jo", "env": "dev", "cost": "4711", "site": "eu"})
	})
}

func TestALaunchIsNotPostponedForEverByALedgerThatIsAtItsLimit(t *testing.T) {
	c := newAccount(t, "azure", 1000).newCluster(t, "shoot", 0)
	defaults, long := kv{}, strings.Repeat("x", 250)
	c.pool.Annotations = kv{}
	for i := range 150 {
		defaults[fmt.Sprint("a", i)], c.pool.Annotations[fmt.Sprint(onInstance, "a", i)] = long, long+"y"
	}
	c.setPolicy(tags.PolicySpec{Defaults: tags.KindTags{Instance: defaults}}.Marshal())
	c.pool.Machines = []driver.Member{{Name: "shoot-new"}}
	c.want(c.try(), driver.Pending)
}

func TestAnEnforcedTagFindsRoomOnAFullVMThatWasPausedBeforeItHadALedger(t *testing.T) {
	for name, refused := range map[string]bool{"accepted": false, "refused": true} {
		t.Run(name, func(t *testing.T) {
			onEachCloud(t, func(t *testing.T, a *account) {
				c := a.newCluster(t, "shoot", 1)
				c.fillVM()
				want, reason := kv{"cost": "4711", "tier": absent}, driver.Paused
				if refused {
					a.World().Refuse("cost", sim.Policy)
					want, reason = kv{"cost": absent, "tier": "a"}, driver.PolicyDenied
				}
				c.pool.Machines[0].Paused = true
				c.setPolicy("enforced: {instance: {cost: '4711'}}")
				c.want(c.settle(), reason)
				c.wantOn(sim.VM, want)
			})
		})
	}
}

func TestAForeignValueIsReportedAlthoughItsKeyIsEvictedInTheSamePass(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 1)
		a.World().EditTags(c.resources()[0].ID, func(have kv) { have["team"], have["tier"] = "theirs", "theirs" })
		c.fillVM()
		c.pool.Annotations = kv{onInstance + "team": "blue"}
		c.setPolicy("enforced: {instance: {cost: '4711'}}")
		got := c.settle()
		c.wantOn(sim.VM, kv{"cost": "4711", "team": absent})
		if changes := got["shoot-m0"].Changes; !slices.ContainsFunc(changes, func(change driver.TagChange) bool {
			return change.Key == "team" && change.Cause == ledger.Overwrite && *change.Old == "theirs" && change.New != nil
		}) {
			t.Errorf("the changes are %+v", changes)
		}
	})
}

func TestThePolicyRenamesAKeyOnAFullVMBesideARefusedKeyOfThePool(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 3)
		c.setPolicy("defaults: {vm: {env: dev}}")
		c.establish(nil)
		c.fillVM()
		a.World().Refuse("team", sim.Policy)
		c.ask(kv{"team": "blue"})
		c.settle()

		c.setPolicy("defaults: {vm: {stage: dev}}")
		c.want(c.settle(), driver.PolicyDenied, `"team"`)
		c.wantTags(kv{"env": absent, "stage": "dev"})
	})
}

func TestATagThatWasPutBackSeveralTimesIsStillOurs(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 1)
		c.pool.Annotations = kv{onInstance + "old": "1"}
		c.want(c.settle(), driver.Synced)
		c.fillVM()
		c.ask(nil)
		a.World().Refuse("cost", sim.Policy)
		for value := range 4 {
			c.setPolicy(fmt.Sprintf("enforced: {instance: {cost: %d}}", value))
			c.want(c.settle(), driver.PolicyDenied)
			c.wantOn(sim.VM, kv{"old": "1"})
		}
		c.setPolicy("{}")
		c.want(c.settle(), driver.Synced)
		c.wantTags(kv{"old": absent})
	})
}
