package azure_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

// wantOnDisks checks a key on every disk.
func (f *fixture) wantOnDisks(key, want string) {
	f.Helper()
	wrong := 0
	for _, r := range f.world.All() {
		if r.Kind == sim.Disk && r.Tags[key] != want {
			wrong++
		}
	}
	f.equal(fmt.Sprintf("disks without %s=%q", key, want), wrong, 0)
}

func TestTagThatTheTagsAPIDoesNotShowYetSurvivesEveryEdit(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		machines  int
		lag       time.Duration
		denyReads bool
	}{
		"one machine":                      {1, 4 * time.Second, false},
		"one machine, without tags/read":   {1, 9 * time.Second, true},
		"many machines":                    {40, 4 * time.Second, false},
		"many machines, without tags/read": {40, 9 * time.Second, true},
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(f *fixture) {
				f.cloud.EditStaleCopies(true)
				f.cloud.SetDiskLag(c.lag)
				f.cloud.DenyPermission(tagsRead, c.denyReads)
				machines := f.fleet(c.machines, nil)
				for i, poolTags := range []kv{blue, {"squad": "blue"}, nil} {
					time.Sleep(time.Second)
					for _, m := range machines {
						f.setEverywhere(m.Name, "scan", fmt.Sprint(i))
						ask(m, poolTags)
					}
					f.syncTogether(machines...)
					f.wantOnDisks("scan", fmt.Sprint(i))
					f.wantOnDisks("team", poolTags["team"])
					f.wantOnDisks("squad", poolTags["squad"])
				}
			})
		})
	}
}

func TestLagThatOutlastsTheWaitHoldsBackEveryDiskThatItAffects(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		f.cloud.EditStaleCopies(true)
		f.cloud.SetDiskLag(time.Hour)
		machines := f.fleet(40, blue)
		time.Sleep(time.Second)
		for _, m := range machines {
			f.setEverywhere(m.Name, "scan", "ok")
		}
		for name, resp := range f.pass(machines...) {
			f.equal(name, resp.Reason, driver.Pending)
		}
		f.wantOnDisks("scan", "ok")

		time.Sleep(time.Hour)
		f.syncTogether(machines...)
		f.wantOnDisks("scan", "ok")
		f.wantOnDisks("team", "blue")
	})
}

func TestOneVanishedTagMakesTheRestOfThePassAskTheTagsAPI(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		f.cloud.EditStaleCopies(true)
		f.cloud.SetDiskLag(time.Hour)
		machines := f.fleet(40, nil)
		time.Sleep(time.Second)
		var subjects []driver.Subject
		for i, m := range machines {
			if subjects = append(subjects, driver.Subject{Name: m.Name, Class: f.class}); i >= 30 {
				f.setEverywhere(m.Name, "scan", "ok")
			}
		}
		account, heldBack := f.account(), 0
		for _, o := range account.Observe(f.Context(), subjects) {
			if _, err := account.Write(f.Context(), driver.Change{Resources: o.Resources[osDisk : osDisk+1], Set: blue}); err != nil {
				f.wantFailure(err, driver.Pending, "the Tags API")
				heldBack++
			}
		}
		f.equal("lagging disks that were held back", heldBack, 9)
	})
}

func TestWriteToADiskWaitsForTheTagsAPIToShowTheWriteBefore(t *testing.T) {
	t.Parallel()
	for name, second := range map[string]driver.Change{"Delete": {Remove: blue}, "Merge": {Set: kv{"team": "green"}}} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.adopt("vm", nil)
			f.setEverywhere("vm", "team", "blue")
			f.cloud.EditStaleCopies(true)
			f.cloud.SetDiskLag(time.Hour)
			first := f.change("vm", osDisk, kv{"squad": "blue"}, nil)
			after, err := f.write(first)
			f.must(err)
			second.Resources = first.Resources
			second.Resources[0].TagSet = *after

			_, err = f.write(second)
			f.wantFailure(err, driver.Pending, "the Tags API")
			f.afterCalls("Tags.Get", 2, func() { f.cloud.SetDiskLag(0) })
			after, err = f.write(second)
			f.must(err)
			f.equal("squad and team", []string{after.Tags["squad"], after.Tags["team"]}, []string{"blue", second.Set["team"]})
		})
	}
}

func TestRenameOnALaggingDiskNeverLeavesNeitherKey(t *testing.T) {
	f := setup(t)
	m := f.adopt("vm", blue)
	f.setEverywhere("vm", "team", "blue")
	f.syncTogether(m)
	f.cloud.EditStaleCopies(true)
	f.cloud.SetDiskLag(time.Hour)
	ask(m, kv{"squad": "blue"})
	f.wantReason(m, driver.Pending, "the Tags API")
	f.wantTag("vm", "squad", "blue")
	f.wantValues("vm", "team", absent, "blue", "blue", absent)

	f.afterCalls("Tags.Get", 2, func() { f.cloud.SetDiskLag(0) })
	f.syncTogether(m)
	f.wantTag("vm", "squad", "blue")
	f.wantTag("vm", "team", absent)
}
