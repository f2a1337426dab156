package clouds

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

// handOverKey is spelt out because users rely on it.
const handOverKey = "mcm-driver-volume-uid"

func uuid(n int) string {
	return fmt.Sprintf("%08x-7c3e-4d19-9a40-5e2f8c6d7b13", n)
}

func (s *storage) setTag(id, key, value string) {
	s.World().EditTags(id, func(have kv) { have[key] = value })
}

// markAsOthers gives a disk the tag by which its cloud names another cluster.
func (s *storage) markAsOthers(pv *persistentVolume) {
	key := kv{"aws": "kubernetes.io/cluster/confidential", "azure": "kubernetes.io-cluster-confidential", "gcp": "k8s-cluster-name"}[s.name]
	s.setTag(pv.id, key, kv{"aws": "owned", "azure": "1", "gcp": "confidential"}[s.name])
}

// bindMachineDisks writes a PersistentVolume for each disk of the first machine.
func (s *storage) bindMachineDisks() (bound []*persistentVolume) {
	_, like := s.AddVolume(sim.Volume{Name: "sample", Cluster: "shoot"})
	for _, r := range s.World().Resources(s.pool.Machines[0].Name) {
		if r.Kind == sim.Disk {
			csi := &corev1.CSIPersistentVolumeSource{Driver: like.CSI.Driver, VolumeHandle: path.Join(path.Dir(like.CSI.VolumeHandle), path.Base(r.ID))}
			bound = append(bound, s.bind("pv-shoot-"+uuid(len(s.volumes)), r.ID, corev1.PersistentVolumeSource{CSI: csi}))
		}
	}
	return bound
}

func TestADiskWithGardenersNameNeedsNoOtherMark(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		s := newStorage(t, a, volumePolicy)
		s.provision(sim.Volume{Name: "pv-shoot-" + uuid(1), Bare: true})
		s.provision(sim.Volume{Name: "pv-shoot-" + uuid(2), Bare: true, Elsewhere: true})
		// These have one of a provisioner's marks left, in turn.
		for key, value := range s.marks(s.provision(sim.Volume{Name: "pv-shoot-" + uuid(3)})) {
			n := len(s.volumes) + 1
			pv := s.provision(sim.Volume{Name: "pv-shoot-" + uuid(n), Bare: true})
			s.setTag(pv.id, key, strings.Replace(value, uuid(3), uuid(n), 1))
		}
		s.want(s.sync(), driver.Synced)
		for _, pv := range s.volumes {
			s.wantOn(pv, kv{"cost": "4711"})
		}
	})
}

func TestAForgedNameReachesNothing(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		s := newStorage(t, a, volumePolicy)
		for _, name := range []string{
			"pv-other-" + uuid(1), "pv-shoot2-" + uuid(1), "pv-shoot-2-" + uuid(1), "pv-shoo-" + uuid(1), "pv-a-shoot-" + uuid(1),
			"pv--" + uuid(1), "pv-shoot-" + uuid(1)[:32], "pv-shoot-" + uuid(1) + "-copy", "a-pv-shoot-" + uuid(1), "pv-shoot-data",
		} {
			s.provision(sim.Volume{Name: name, Bare: true})
		}
		s.provision(sim.Volume{Name: "pv-other-" + uuid(2), Bare: true}).Name = "pv-shoot-" + uuid(2)
		s.provision(sim.Volume{Name: "pv-other-" + uuid(3), Cluster: "other"}).Name = "pv-shoot-" + uuid(3)
		s.provision(sim.Volume{Name: "pv-shoot-" + uuid(4), Bare: true}).Name = "pv-shoot-" + uuid(5)
		// These were restored in another cluster under their old names.
		s.markAsOthers(s.provision(sim.Volume{Name: "pv-shoot-" + uuid(6), Bare: true}))
		s.setTag(s.provision(sim.Volume{Name: "pv-shoot-" + uuid(7), Bare: true}).id, handOverKey, "confidential")
		s.bindMachineDisks()
		s.wantNoneReached()
	})
}

func TestOneTagHandsADiskOver(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		s := newStorage(t, a, volumePolicy)
		s.provision(sim.Volume{Name: "by-hand", Bare: true})
		s.provision(sim.Volume{Name: "by-hand-elsewhere", Bare: true, Elsewhere: true})
		s.provision(sim.Volume{Name: "pv-retained"}).Name = "pv-written-by-hand"
		s.provision(sim.Volume{Name: "pv-imported", Cluster: "other", InTree: true})
		s.markAsOthers(s.provision(sim.Volume{Name: "pv-other-" + uuid(1), Cluster: "other"}))
		s.setTag(s.provision(sim.Volume{Name: "pv-handed-over-before"}).id, handOverKey, uuid(2))
		for name, resp := range s.sync() {
			pv := s.volumes[slices.IndexFunc(s.volumes, func(pv *persistentVolume) bool { return pv.Name == name })]
			s.want(results{name: resp}, driver.NotOurs, handOverKey+"="+pv.UID)
			s.setTag(pv.id, handOverKey, pv.UID)
		}
		s.want(s.sync(), driver.Synced)
		for _, pv := range s.volumes {
			s.wantOn(pv, kv{"cost": "4711", handOverKey: pv.UID})
		}
	})
}

func TestAHandedOverDiskBelongsToOnePersistentVolume(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		s := newStorage(t, a, volumePolicy)
		s.setTag(s.provision(sim.Volume{Name: "pv-with-all-other-marks"}).id, handOverKey, "confidential")
		named := s.provision(sim.Volume{Name: "pv-named-as-the-tag"})
		s.setTag(named.id, handOverKey, named.Name)
		longer := s.provision(sim.Volume{Name: "pv-longer-tag"})
		s.setTag(longer.id, handOverKey, longer.UID+"0")
		withoutUID := s.provision(sim.Volume{Name: "pv-without-uid"})
		withoutUID.UID = ""
		s.setTag(withoutUID.id, handOverKey, "")
		// This one was deleted and written again, with the same name and source.
		again := s.provision(sim.Volume{Name: "pv-again", Bare: true})
		s.setTag(again.id, handOverKey, again.UID)
		again.UID = uuid(0)
		s.wantNoneReached()

		s.volumes = nil
		owner := s.provision(sim.Volume{Name: "pv-original"})
		twin := s.bind("pv-twin", owner.id, *owner.Source)
		s.want(s.sync(owner), driver.Synced)
		s.setTag(owner.id, handOverKey, twin.UID)
		owner.ask(kv{"app-of": "original"})
		twin.ask(kv{"app-of": "twin"})
		got := s.sync()
		s.want(results{owner.Name: got[owner.Name]}, driver.NotOurs)
		s.wantOn(twin, kv{"app-of": "twin"})
	})
}

func TestAMachinesDiskCannotBeHandedOver(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		s := newStorage(t, a, volumePolicy)
		for _, pv := range s.bindMachineDisks() {
			s.setTag(pv.id, handOverKey, pv.UID)
		}
		s.wantNoneReached()
		got := s.sync()
		s.want(got, driver.NotOurs, "a machine's own disk")
		for name, resp := range got {
			if strings.Contains(resp.Message, handOverKey) {
				t.Errorf("%s is told to hand the disk over: %s", name, resp.Message)
			}
		}
	})
}

func TestOurOldTagsLeaveARestoredCopy(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		s := newStorage(t, a, volumePolicy)
		original := s.provision(sim.Volume{Name: "pv-original"})
		original.ask(kv{"team": "blue", "app-tier": "db"})
		s.setTag(original.id, "backup", "theirs")
		s.want(s.sync(), driver.Synced)

		// A restore copies the disk's tags and the PersistentVolume's annotations.
		restored := s.provision(sim.Volume{Name: "restore-1", Bare: true})
		for key, value := range s.tagsOf(original) {
			s.setTag(restored.id, key, value)
		}
		restored.Ledger, restored.Claim.Namespace = original.Ledger, "staging"
		// However long it takes someone to hand it over, the ledger keeps the old values.
		for range 3 {
			s.want(s.sync(restored), driver.NotOurs)
			s.clock.SetTime(s.clock.Now().Add(sweepPeriod))
		}
		s.setTag(restored.id, handOverKey, restored.UID)
		s.want(s.sync(), driver.Synced)
		s.wantOn(restored, kv{"claim": "staging-data", "team": "platform", "app-tier": absent, "cost": "4711", "backup": "theirs"})
		s.wantOn(original, kv{"claim": "shop-data", "team": "blue", "app-tier": "db"})
	})
}

func TestNoClaimOrPolicyWritesTheHandOverTag(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		s := newStorage(t, a, volumePolicy)
		plain, handed := s.provision(sim.Volume{Name: "pv-plain"}), s.provision(sim.Volume{Name: "by-hand", Bare: true})
		s.setTag(handed.id, handOverKey, handed.UID)
		for _, key := range s.spellingsOfHandOverKey() {
			for _, policy := range []string{"enforced: {volume: {%s: x}}", "defaults: {volume: {%s: x}}", "claimKeys: ['*', %s]"} {
				s.setPolicy(fmt.Sprintf(policy, key))
				if strings.HasPrefix(policy, "claimKeys") {
					plain.ask(kv{key: "x"})
					handed.ask(kv{key: "x"})
				}
				if s.want(s.sync(), driver.InvalidTag, "reserved"); s.writes() > 0 {
					t.Fatalf("%s for %s led to a write", policy, key)
				}
				plain.ask(nil)
				handed.ask(nil)
			}
		}
	})
}

// spellingsOfHandOverKey returns keys that the cloud would take for it.
func (s *storage) spellingsOfHandOverKey() []string {
	if s.name == "aws" {
		return []string{handOverKey}
	}
	return []string{handOverKey, strings.ToUpper(handOverKey)}
}

func TestNoForgedLedgerWritesTheHandOverTag(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		s := newStorage(t, a, "enforced: {volume: {cost: '4711'}}\nclaimKeys: ['*']")
		s.provision(sim.Volume{Name: "pv-plain"})
		handed := s.provision(sim.Volume{Name: "by-hand", Bare: true})
		s.setTag(handed.id, handOverKey, handed.UID)
		s.want(s.sync(), driver.Synced)
		for _, pv := range s.volumes {
			honest, want := pv.Ledger, valueOf(s.tagsOf(pv), handOverKey)
			parsed, _ := ledger.Parse(honest)
			resource, ours := parsed.Resources[0], []ledger.Value{{Text: pv.UID, Kind: tags.Volume, By: tags.ByEnforced, Dropped: true}}
			for _, key := range s.spellingsOfHandOverKey() {
				for _, forged := range []ledger.Entry{
					{Values: ours}, {AnyValue: true},
					{Values: ours, New: true, Found: map[string]ledger.Found{resource: {Value: "x", Touched: true}}},
					{Values: []ledger.Value{{Text: "x", Kind: tags.Volume, Dropped: true}}, Displaced: kv{resource: "x"}},
				} {
					owned, _ := ledger.Parse(honest)
					owned.Tags[key] = &forged
					pv.Ledger = owned.String()
					// A displaced tag is put back while the claim has a mistake.
					for _, claim := range []kv{{"name-too-long" + strings.Repeat("g", 600): "x"}, nil} {
						pv.ask(claim)
						s.sync(pv)
						s.wantOn(pv, kv{handOverKey: want})
					}
				}
			}
		}
	})
}

func TestNoPoolOrClassWritesTheHandOverTag(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		s := newStorage(t, a, "{}")
		for i, key := range s.spellingsOfHandOverKey() {
			for j, source := range []struct{ pool, class kv }{{pool: kv{key: "x"}}, {class: kv{key: "x"}}} {
				s.ask(source.pool)
				s.pool.MachineClass.ProviderSpec.Raw = s.Spec("shoot", source.class)
				s.launchRecorded(fmt.Sprintf("shoot-new%d%d", i, j))
				s.want(s.settle(), driver.InvalidTag, "reserved")
			}
		}
		for _, r := range s.World().All() {
			for key := range r.Tags {
				if strings.EqualFold(key, handOverKey) {
					t.Errorf("%s has the tag %s", r.ID, key)
				}
			}
		}
	})
}
