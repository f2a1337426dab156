package clouds

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

// resources returns those that carry tags, of these machines or else of the whole pool. Each VM leads its own.
func (c *cluster) resources(machines ...driver.Member) (all []sim.Resource) {
	c.t.Helper()
	if len(machines) == 0 {
		machines = c.pool.Machines
	}
	for _, m := range machines {
		own := c.World().Resources(m.Name)
		if len(own) < 3 || c.World().Launches(m.Name) != 1 {
			c.t.Fatalf("%s has %d resources after %d launches", m.Name, len(own), c.World().Launches(m.Name))
		}
		// A NIC on GCP is no resource of its own.
		all = append(all, slices.DeleteFunc(own, func(r sim.Resource) bool { return r.Kind == sim.NIC && c.name == "gcp" })...)
	}
	return all
}

// plant sets a tag on all of the pool's resources, as another writer would.
func (c *cluster) plant(key, value string) {
	for _, r := range c.resources() {
		c.World().EditTags(r.ID, func(have kv) { have[key] = value })
	}
}

// wantTags reads the cloud itself. It ignores the keys that want does not name.
func (c *cluster) wantTags(want kv, machines ...driver.Member) {
	c.t.Helper()
	for _, r := range c.resources(machines...) {
		for key, value := range want {
			if got := valueOf(r.Tags, key); got != value {
				c.t.Fatalf("%s has %s=%s, want %s", r.ID, key, got, value)
			}
		}
	}
}

func valueOf(have kv, key string) string {
	if value, ok := have[key]; ok {
		return value
	}
	return absent
}

// want checks the reason of each result, and words of its message.
func (c *cluster) want(got results, reason driver.Reason, words ...string) {
	c.t.Helper()
	if len(got) == 0 {
		c.t.Fatal("there is no result")
	}
	for name, resp := range got {
		if resp.Reason != reason || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(resp.Message, word) }) {
			c.t.Fatalf("%s is %s (%s), want %s %q", name, resp.Reason, resp.Message, reason, words)
		}
	}
}

// wantChanges checks that each machine reported these changes, as "key: old to new (cause)", once per resource.
func (c *cluster) wantChanges(got results, want ...string) {
	c.t.Helper()
	for _, m := range c.pool.Machines {
		var changes []string
		for _, change := range got[m.Name].Changes {
			changes = append(changes, fmt.Sprintf("%s: %s to %s (%s)", change.Key, show(change.Old), show(change.New), change.Cause))
		}
		slices.Sort(changes)
		if each := slices.Sorted(slices.Values(slices.Repeat(want, len(c.resources(m))))); !slices.Equal(changes, each) {
			c.t.Fatalf("%s reported %q, want %q", m.Name, changes, each)
		}
	}
}

func show(value *string) string {
	if value == nil {
		return absent
	}
	return *value
}

// wantForgotten checks that no stored ledger claims a key.
func (c *cluster) wantForgotten(key string) {
	c.t.Helper()
	for _, m := range c.pool.Machines {
		if owned, err := ledger.Parse(c.stored[m.Name]); err != nil || owned.Tags[key] != nil {
			c.t.Fatalf("the ledger of %s is %s: %v", m.Name, c.stored[m.Name], err)
		}
	}
}

// wantQuiet checks that the ledgers come to rest, and that sweeps then write neither to the cloud nor a ledger.
func (c *cluster) wantQuiet() {
	c.t.Helper()
	c.wantStill(driver.Synced)
}

// wantStill is wantQuiet for any reason.
func (c *cluster) wantStill(reason driver.Reason) {
	c.t.Helper()
	c.World().ResetCounts()
	c.want(c.sweep(), reason)
	got := c.sweep()
	c.want(got, reason)
	for name, resp := range got {
		changed := slices.ContainsFunc(resp.Changes, func(change driver.TagChange) bool { return !change.Held })
		if resp.Ledger != "" || changed || len(resp.Released)+c.writes() > 0 {
			c.t.Fatalf("after %d writes, %s got %+v", c.writes(), name, resp)
		}
	}
}
