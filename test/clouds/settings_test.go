package clouds

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/azuresim"
)

// settingsCluster is a cluster whose class takes every setting, and whose machines are cleared for all.
type settingsCluster struct {
	*cluster
	sim sim.SettingsCloud
	// setting has two values, of which the class has not the first. other is another setting with such a value.
	setting           string
	values            [2]string
	other, otherValue string
}

func (a *account) newSettingsCluster(t testing.TB, size int) *settingsCluster {
	c := &settingsCluster{cluster: a.newCluster(t, "shoot", 0), sim: a.Cloud.(sim.SettingsCloud), setting: "root-disk-iops", other: "data-disk-iops"}
	if c.otherValue = c.sim.TwoValues()[c.other][0]; a.name == "azure" {
		c.setting, c.other, c.otherValue = "boot-diagnostics", "capacity-reservation-group", azuresim.ReservationGroupID("spare")
	}
	c.values, c.pool.MachineClass.ProviderSpec.Raw = c.sim.TwoValues()[c.setting], c.sim.SettingsSpec("shoot", "old")
	for i := range size {
		m := driver.Member{Name: fmt.Sprint("shoot-m", i), Cleared: []settings.Item{settings.AllItems}}
		m.ProviderID, _ = a.AddUpstreamVM(m.Name, c.pool.MachineClass.ProviderSpec.Raw)
		c.pool.Machines = append(c.pool.Machines, m)
	}
	t.Cleanup(func() {
		if disruptions := a.World().Disruptions(); len(disruptions) > 0 {
			t.Errorf("VMs were disrupted: %q", disruptions)
		}
	})
	return c
}

// settleSettings is settle for settings. The simulators need no time for a change, so it does not wait.
func (c *settingsCluster) settleSettings() results {
	c.t.Helper()
	for range 10 {
		got, again := results{}, false
		err := c.client.UpdateMachines(c.t.Context(), &driver.UpdateMachinesRequest{Secret: c.secret, Policy: c.policy, Pools: []driver.Pool{c.pool}, Settings: true},
			func(r driver.Result) { got[r.Subject] = r.UpdateMachineResponse })
		if err != nil {
			c.t.Fatal(err)
		}
		for i, m := range c.pool.Machines {
			if resp := got[m.Name]; resp.Ledger != "" {
				c.pool.Machines[i].SettingsLedger = resp.Ledger
			}
			again = again || needsRecord(got[m.Name]) || got[m.Name].Transient
		}
		if !again {
			return got
		}
	}
	c.t.Fatal("the passes over settings do not end")
	return nil
}

func (c *settingsCluster) enforce(name, value string) {
	c.policy = policyfile.Read(fmt.Sprintf("settings: {%s: {%s: %q}}", c.name, name, value))
}

// wantBorn launches a machine, and checks that it has one VM with these settings, and nothing stray.
func (c *settingsCluster) wantBorn(withheld, want kv) {
	c.t.Helper()
	m := driver.Member{Name: fmt.Sprint("shoot-new", len(c.pool.Machines)), Cleared: []settings.Item{settings.AllItems}}
	m.UID = "uid-of-" + m.Name
	before, ctx := len(c.World().All()), driver.Withhold(driver.WithPolicy(c.t.Context(), c.policy), withheld)
	created, err := c.client.CreateMachine(ctx, &mcm.CreateMachineRequest{Machine: c.pool.Machine(m), MachineClass: c.pool.MachineClass, Secret: c.secret})
	if err != nil {
		c.t.Fatal(err)
	}
	m.ProviderID = created.ProviderID
	c.pool.Machines = append(c.pool.Machines, m)
	if made, usual := len(c.World().All())-before, len(c.World().Resources(c.pool.Machines[0].Name)); made != usual {
		c.t.Errorf("the launch made %d resources, want %d", made, usual)
	}
	c.wantSettings(want, m)
}

func (c *settingsCluster) wantSettings(want kv, machines ...driver.Member) {
	c.t.Helper()
	for _, m := range machines {
		for name, value := range want {
			if got := c.sim.Setting(m.Name, name); !strings.EqualFold(got, value) {
				c.t.Errorf("%s has %s=%s, want %s", m.Name, name, got, value)
			}
		}
	}
}

// classValue returns what the first machine was launched with.
func (c *settingsCluster) classValue(name string) string {
	return c.sim.Setting(c.pool.Machines[0].Name, name)
}

func (c *settingsCluster) wantChanged(requests int) {
	c.t.Helper()
	if changes := c.World().SettingChanges(); len(changes) != requests {
		c.t.Errorf("the cloud took %+v, want %d requests", changes, requests)
	}
}

func TestAVMIsBornWithThePoolsSettingsAndThePolicys(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newSettingsCluster(t, 0)
		c.pool.Annotations = kv{tags.SettingPrefix + c.other: c.otherValue}
		c.enforce(c.setting, c.values[0])
		c.wantBorn(nil, kv{c.setting: c.values[0], c.other: c.otherValue})
		c.want(c.settleSettings(), driver.Synced, c.setting+"="+c.values[0])

		t.Log("the policy wins over a pool, also a paused one")
		c.pool.Annotations[tags.SettingPrefix+c.setting], c.pool.Annotations[tags.SyncAnnotation] = c.values[1], tags.PausedValue
		c.wantBorn(nil, kv{c.setting: c.values[0], c.other: c.otherValue})
		c.want(c.settleSettings(), driver.PolicyDenied, "remove the entry")
		c.wantChanged(0)
	})
}

func TestARefusedSettingStopsNoLaunch(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newSettingsCluster(t, 1)
		class := kv{c.setting: c.classValue(c.setting), c.other: c.classValue(c.other)}
		c.pool.Annotations = kv{tags.SettingPrefix + c.other: c.otherValue}
		c.enforce(c.setting, c.values[0])
		c.World().RefuseSetting(c.other, c.otherValue)
		c.wantBorn(nil, kv{c.setting: c.values[0], c.other: class[c.other]})

		t.Log("nor does one of the policy")
		stop := c.World().RefuseSetting(c.setting, c.values[0])
		c.wantBorn(nil, class)
		stop()

		t.Log("the pass reports the refusal, and brings the other setting")
		c.want(c.settleSettings(), driver.InvalidSetting, c.other)
		c.wantSettings(kv{c.setting: c.values[0], c.other: class[c.other]}, c.pool.Machines...)
	})
}

func TestALaunchLeavesOutWithheldSettings(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newSettingsCluster(t, 1)
		c.pool.Annotations = kv{tags.SettingPrefix + c.other: c.otherValue}
		c.enforce(c.setting, c.values[1])
		c.wantBorn(kv{c.setting: c.values[0]}, kv{c.setting: c.values[0], c.other: c.otherValue})
		c.wantBorn(kv{c.other: ""}, kv{c.setting: c.values[1], c.other: c.classValue(c.other)})
		c.wantBorn(kv{c.other: "damaged"}, kv{c.other: c.classValue(c.other)})
	})
}

var machineType = regexp.MustCompile(`("(?:machineType|vmSize)": ?")[^"]*`)

func TestAnEditedClassShowsItsDifferencesAndIsFollowedOnlyOnRequest(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newSettingsCluster(t, 2)
		edited := string(machineType.ReplaceAll(c.sim.SettingsSpec("shoot", "new"), []byte("${1}larger")))
		// One field needs a replacement, and one entry is new.
		inPlace := 1
		if a.name == "aws" {
			edited, inPlace = strings.NewReplacer(`"iops":3000`, `"iops":4000`, `"httpTokens":"required"`, `"httpTokens":"optional"`, `"name":"nodes"`, `"name":"others"`).Replace(edited), 5
		}
		c.pool.MachineClass.ProviderSpec.Raw = []byte(edited)
		c.sim.PutEntry("shoot-m0", "theirs", true)
		c.wantDifferences(inPlace)
		c.World().ResetCounts()
		c.want(c.settleSettings(), driver.Synced)
		if calls := c.World().Counts().Of(); calls > 0 {
			t.Errorf("a pool that asks for nothing made %d calls", calls)
		}

		c.pool.Annotations = kv{tags.FollowClassAnnotation: "true"}
		c.want(c.settleSettings(), driver.NeedsReplacement, `wants "larger"`)
		c.wantDifferences(0)
		t.Log("the entry that left the class before the pool followed it stays")
		if got, want := c.sim.Entries("shoot-m0"), []string{"new", "old", "theirs"}; !slices.Equal(got, want) {
			t.Errorf("the VM has the entries %q, want %q", got, want)
		}
	})
}

// wantDifferences checks that an inspection finds the machine type, and so many fields that can change in place.
func (c *settingsCluster) wantDifferences(inPlace int) {
	c.t.Helper()
	before, inspected := len(c.World().SettingChanges()), 0
	err := c.router.InspectMachines(c.t.Context(), &driver.UpdateMachinesRequest{Secret: c.secret, Pools: []driver.Pool{c.pool}, Settings: true}, func(r driver.Result) {
		inspected++
		others := slices.DeleteFunc(slices.Clone(r.Fields.Differences), func(d driver.FieldDifference) bool { return d.InPlace })
		if !r.Fields.Complete || len(others) != 1 || show(others[0].Wanted) != "larger" || len(r.Fields.Differences) != inPlace+1 {
			c.t.Errorf("%s has the differences %+v, want the machine type and %d more", r.Subject, r.Fields, inPlace)
		}
	})
	if err != nil || inspected != len(c.pool.Machines) {
		c.t.Errorf("%d machines were inspected: %v", inspected, err)
	}
	c.wantChanged(before)
}

func TestAWrongSettingStopsNoTagNoLaunchAndNoOtherSetting(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		foreign := map[bool]string{true: "http-tokens", false: "boot-diagnostics"}[a.name == "azure"]
		c := a.newSettingsCluster(t, 1)
		c.establish(kv{"gone": "soon"})
		c.ask(kv{"team": "blue"})
		var words []string
		for key, remedy := range map[string]string{
			tags.SettingPrefix + c.other:                  "and must be",
			tags.SettingPrefix + c.setting[1:]:            "did you mean",
			tags.SettingPrefix + foreign:                  "it is a setting of",
			tags.SettingPrefix + "colour":                 "the settings on " + a.name + " are",
			"settings.provider.gardener.cloud/" + c.other: "looks misspelt",
			tags.FollowClassAnnotation:                    "true or false",
		} {
			c.pool.Annotations[key], words = "-1", append(words, remedy)
		}
		c.pool.Annotations[tags.SettingPrefix+c.setting] = c.values[0]
		c.want(c.settleSettings(), driver.InvalidSetting, words...)
		c.wantSettings(kv{c.setting: c.values[0]}, c.pool.Machines...)
		c.want(c.settle(), driver.Synced)
		c.wantTags(kv{"team": "blue", "gone": absent})
		c.wantBorn(nil, kv{c.setting: c.values[0]})

		t.Log("nor does one in the policy")
		c.ask(kv{"team": "red"})
		c.enforce(c.setting, "-1")
		c.want(c.settleSettings(), driver.InvalidSetting, "the policy's", "and must be")
		c.want(c.settle(), driver.Synced)
		c.wantTags(kv{"team": "red"})
		c.wantBorn(nil, nil)
	})
}

func TestAWrongTagStopsNoSetting(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newSettingsCluster(t, 2)
		c.pool.Annotations = kv{tags.MapAnnotation: "{", tags.SettingPrefix + c.setting: c.values[0]}
		c.want(c.settle(), driver.InvalidTag)
		c.want(c.settleSettings(), driver.Synced)
		c.wantSettings(kv{c.setting: c.values[0]}, c.pool.Machines...)
		c.wantChanged(2)
	})
}

func TestAPoolCannotMakeASettingOfThePolicyUnfit(t *testing.T) {
	c := newAccount(t, "aws", 1000).newSettingsCluster(t, 1)
	c.pool.Annotations = kv{tags.SettingPrefix + "root-disk-type": "gp2", tags.SettingPrefix + c.other: c.otherValue}
	c.enforce("root-disk-iops", "4000")
	c.want(c.settleSettings(), driver.PolicyDenied, "root-disk-type", "the policy's root-disk-iops would not fit")
	want := kv{"root-disk-type": "gp3", "root-disk-iops": "4000", c.other: c.otherValue}
	c.wantSettings(want, c.pool.Machines...)
	c.wantBorn(nil, want)
}

func TestALaunchKeepsThePolicysMetadataOptionsWhenItsDisksAreRefused(t *testing.T) {
	c := newAccount(t, "aws", 1000).newSettingsCluster(t, 1)
	c.policy = policyfile.Read(`settings: {aws: {root-disk-iops: "4000", http-hop-limit: "5"}}`)
	c.World().RefuseSetting("root-disk-iops", "4000")
	c.wantBorn(nil, kv{"root-disk-iops": "3000", "http-hop-limit": "5"})
}
