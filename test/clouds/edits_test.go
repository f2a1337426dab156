package clouds

import (
	"maps"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

func TestEditsInPlaceSpareEveryOtherTagAndVolume(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 1)
		a.AttachVolume("shoot-m0")
		for i, key := range []string{"only-on-the-vm", "only-on-a-disk"} {
			a.World().EditTags(c.resources()[i].ID, func(have kv) { have[key] = "x" })
		}
		born := c.resources()
		a.beforeFirst(sim.TagWrite, func() { c.plant("audit", "on") })
		parts := kv{"aws": "2 disks and 1 NIC", "azure": "2 disks and 1 NIC", "gcp": "2 disks"}[a.name]
		for _, pool := range []kv{{"team": "", "keep": "1"}, {"team": "blue", "keep": "1"}, {"team": "", "keep": "1"}, {"keep": "1"}, nil} {
			c.ask(pool)
			c.want(c.try(), driver.Synced, parts, "1 attached volume")
			for i, r := range c.resources() {
				want := kv{"audit": "on"}
				maps.Copy(want, born[i].Tags)
				if maps.Copy(want, pool); !maps.Equal(r.Tags, want) {
					t.Fatalf("%s has %v, want %v", r.ID, r.Tags, want)
				}
			}
		}
		if volume := a.World().Resources("")[0]; volume.Version > 0 {
			t.Errorf("the volume has the tags %v", volume.Tags)
		}
	})
}

func TestOnlyTheResourceThatDiffersIsWritten(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 1)
		c.plant("team", "blue")
		all := c.resources()
		a.World().EditTags(all[len(all)-1].ID, func(have kv) { delete(have, "team") })
		c.ask(kv{"team": "blue"})
		c.want(c.try(), driver.Synced)
		if c.wantTags(kv{"team": "blue"}); a.writes() != 1 {
			t.Errorf("%d writes", a.writes())
		}
	})
}

func TestAValueThatChangesJustBeforeItsRemovalStays(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 1)
		c.establish(kv{"team": "blue"})
		vm := c.resources()[0].ID
		a.beforeFirst(sim.TagWrite, func() { a.World().EditTags(vm, func(have kv) { have["team"] = "theirs" }) })
		c.ask(nil)
		c.try()
		c.want(c.try(), driver.Synced)
		c.wantOn(sim.VM, kv{"team": "theirs"})
		c.wantOn(sim.Disk, kv{"team": absent})
		c.wantOn(sim.NIC, kv{"team": absent})
	})
}
