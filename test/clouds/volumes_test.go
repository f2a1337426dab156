package clouds

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

const volumePolicy = `
enforced:
  volume: {cost: "4711"}
defaults:
  volume: {team: platform, claim: "${claimNamespace}-${claim}"}
ignored: ["corp*"]
claimKeys: [team, "app-*"]
`

// storage stands in for the volume controller, beside a cluster of two machines.
type storage struct {
	*cluster
	classes []*v1alpha1.MachineClass
	volumes []*persistentVolume
}

type persistentVolume struct {
	driver.PersistentVolume
	id string
}

func newStorage(t *testing.T, a *account, policy string) *storage {
	c := a.newCluster(t, "shoot", 2)
	c.policy = policyfile.Read(policy)
	return &storage{cluster: c, classes: []*v1alpha1.MachineClass{c.pool.MachineClass}}
}

// provision makes a volume, by default of this cluster, and its PersistentVolume.
func (s *storage) provision(v sim.Volume) *persistentVolume {
	if v.ClaimNamespace, v.ClaimName = "shop", "data"; v.Cluster == "" {
		v.Cluster = "shoot"
	}
	id, source := s.AddVolume(v)
	return s.bind(v.Name, id, source)
}

func (s *storage) bind(name, id string, source corev1.PersistentVolumeSource) *persistentVolume {
	pv := &persistentVolume{driver.PersistentVolume{Name: name, UID: uuid(1000 + len(s.volumes)), Source: &source}, id}
	pv.Claim = tags.VolumeClaim{Namespace: "shop", Name: "data"}
	s.volumes = append(s.volumes, pv)
	return pv
}

func (pv *persistentVolume) ask(claim kv) {
	pv.Claim.Annotations = kv{}
	for key, value := range claim {
		pv.Claim.Annotations[tags.Volume.DomainPrefix()+key] = value
	}
}

// forgeLedger makes the ledger say that each of these tags is ours, and is to be removed.
func (pv *persistentVolume) forgeLedger(claimed kv, by tags.Author) {
	owned, _ := ledger.Parse("")
	for key, value := range claimed {
		owned.Tags[key] = &ledger.Entry{AnyValue: true, New: true, Values: []ledger.Value{{Text: value, Kind: tags.Volume, By: by, Dropped: true}}}
	}
	pv.Ledger = owned.String()
}

// passOver makes one UpdateVolumes call, and keeps the ledgers.
func (s *storage) passOver(volumes ...*persistentVolume) results {
	s.t.Helper()
	req, got, reported := &driver.UpdateVolumesRequest{Secret: s.secret, Classes: s.classes, Policy: s.policy}, results{}, 0
	for _, pv := range volumes {
		req.Volumes = append(req.Volumes, pv.PersistentVolume)
	}
	err := s.client.UpdateVolumes(s.t.Context(), req, func(r driver.Result) {
		if !r.InProgress {
			got[r.Subject] = r.UpdateMachineResponse
			reported++
		}
	})
	if err != nil || reported != len(volumes) || len(got) != reported {
		s.t.Fatalf("%d results for %d of %d volumes: %v", reported, len(got), len(volumes), err)
	}
	for _, pv := range volumes {
		if record := got[pv.Name].Ledger; record != "" {
			pv.Ledger = record
		}
	}
	return got
}

// sync passes over these volumes, or else all, until none asks for a ledger.
func (s *storage) sync(volumes ...*persistentVolume) results {
	s.t.Helper()
	if len(volumes) == 0 {
		volumes = s.volumes
	}
	all := results{}
	for range 4 {
		all.add(s.passOver(volumes...))
		if volumes = slices.DeleteFunc(slices.Clone(volumes), func(pv *persistentVolume) bool { return !needsRecord(all[pv.Name]) }); len(volumes) == 0 {
			return all
		}
	}
	s.t.Fatalf("%s keeps asking for a ledger", volumes[0].Name)
	return nil
}

func (s *storage) tagsOf(pv *persistentVolume) (have kv) {
	s.World().Do(func(state *sim.State) { have = state.Get(pv.id).Tags })
	return have
}

func (s *storage) wantOn(pv *persistentVolume, want kv) {
	s.t.Helper()
	for key, value := range want {
		if got := valueOf(s.tagsOf(pv), key); got != value {
			s.t.Fatalf("%s has %s=%s, want %s", pv.Name, key, got, value)
		}
	}
}

func TestTheLifeOfAVolume(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		s := newStorage(t, a, volumePolicy)
		claimed := s.provision(sim.Volume{Name: "pv-claimed"})
		s.provision(sim.Volume{Name: "pv-in-tree", InTree: true})
		s.provision(sim.Volume{Name: "pv-elsewhere", Elsewhere: true})
		s.provision(sim.Volume{Name: "pv-in-tree-elsewhere", InTree: true, Elsewhere: true})
		s.provision(sim.Volume{Name: "pv-regional", Regional: true})
		s.provision(sim.Volume{Name: "pv-in-tree-regional", InTree: true, Regional: true})
		s.provision(sim.Volume{Name: "pv-shoot-" + uuid(1), Elsewhere: true})
		born := map[*persistentVolume]kv{}
		for _, pv := range s.volumes {
			s.setTag(pv.id, "backup", "theirs")
			born[pv] = s.tagsOf(pv)
		}

		// No tag is written before its ledger is stored, and no ledger is asked for before the marks are seen.
		s.want(s.passOver(s.volumes...), driver.LedgerNeeded)
		if counts := s.World().Counts(); counts.Of(sim.Read) == 0 || s.writes() > 0 {
			t.Fatalf("the first pass made the calls %v", counts.Calls)
		}
		s.want(s.sync(), driver.Synced, "3 tags on volume")
		later := s.provision(sim.Volume{Name: "pv-later"})
		s.setTag(later.id, "backup", "theirs")
		born[later] = s.tagsOf(later)
		s.want(s.sync(later), driver.Synced)
		for _, pv := range s.volumes {
			s.wantOn(pv, kv{"cost": "4711", "team": "platform", "claim": "shop-data"})
		}

		// A pool's tags stay off a volume wherever it is attached.
		for i, machine := range []string{s.pool.Machines[0].Name, s.pool.Machines[1].Name, ""} {
			for _, pv := range s.volumes {
				s.AttachExistingVolume(pv.id, machine)
			}
			s.establish(kv{"team": fmt.Sprint("pool", i), "lane": "fast"})
			s.wantTags(kv{"cost": absent})
			if machine != "" {
				s.want(results{machine: s.try()[machine]}, driver.Synced, "8 attached volumes not ours")
			}
			for _, pv := range s.volumes {
				s.wantOn(pv, kv{"team": "platform", "lane": absent, "backup": "theirs"})
			}
			if s.want(s.sync(), driver.Synced); s.writes() > 0 {
				t.Fatalf("a move to %q cost %d writes", machine, s.writes())
			}
		}

		claimed.ask(kv{"team": "blue", "app-tier": "db"})
		s.World().ResetCounts()
		if s.want(s.passOver(claimed), driver.LedgerNeeded); s.World().Counts().Of() > 0 {
			t.Fatalf("a volume with a ledger needed %v to ask for the next", s.World().Counts().Calls)
		}
		s.want(s.sync(), driver.Synced)
		s.wantOn(claimed, kv{"team": "blue", "app-tier": "db"})
		s.wantOn(later, kv{"team": "platform", "app-tier": absent})
		claimed.ask(kv{"app-name": "shop"})
		s.want(s.sync(), driver.Synced)
		s.wantOn(claimed, kv{"team": "platform", "app-tier": absent, "app-name": "shop"})

		s.policy = policyfile.Read(strings.Replace(volumePolicy, "cost", "fund", 1))
		for _, pv := range s.volumes {
			s.AttachExistingVolume(pv.id, s.pool.Machines[0].Name)
			want := s.marks(pv)
			want["fund"] = "4711"
			delete(want, "cost")
			if s.want(s.sync(pv), driver.Synced); !maps.Equal(s.tagsOf(pv), want) {
				t.Errorf("after a rename %s has %v, want %v", pv.Name, s.tagsOf(pv), want)
			}
			s.AttachExistingVolume(pv.id, "")
		}

		s.policy = policyfile.Read("{}")
		s.restart()
		s.want(s.sync(), driver.Synced)
		s.clock.SetTime(s.clock.Now().Add(sweepPeriod))
		s.want(s.sync(), driver.Synced)
		for _, pv := range s.volumes {
			if owned, err := ledger.Parse(pv.Ledger); err != nil || len(owned.Tags) > 0 || !maps.Equal(s.tagsOf(pv), born[pv]) {
				t.Errorf("under an empty policy %s has %v and the ledger %s, and was born with %v", pv.Name, s.tagsOf(pv), pv.Ledger, born[pv])
			}
		}
	})
}

func TestAVolumeDeletedInMidPassHoldsUpNoOther(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		s := newStorage(t, a, `enforced: {volume: {cost: "4711"}}`)
		kept, deleted := s.provision(sim.Volume{Name: "pv-kept"}), s.provision(sim.Volume{Name: "pv-deleted"})
		s.beforeFirst(sim.TagWrite, func() { s.DetachVolume(deleted.id) })
		for range 2 {
			got := s.sync()
			s.want(results{kept.Name: got[kept.Name]}, driver.Synced)
			s.want(results{deleted.Name: got[deleted.Name]}, driver.VolumeNotFound, "delete the PersistentVolume")
		}
		s.wantOn(kept, kv{"cost": "4711"})
	})
}

func TestAForgedPersistentVolumeReachesNothing(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		s := newStorage(t, a, volumePolicy)
		s.provision(sim.Volume{Name: "pv-of-another-cluster", Cluster: "other"})
		s.provision(sim.Volume{Name: "pv-of-a-longer-name", Cluster: "shoot2", InTree: true})
		s.provision(sim.Volume{Name: "pv-other-elsewhere", Cluster: "other", Elsewhere: true})
		s.provision(sim.Volume{Name: "pv-neighbour"}).Name = "pv-impostor"
		s.provision(sim.Volume{Name: "pv-neighbour-in-tree", InTree: true}).Name = "pv-impostor-in-tree"
		s.bind("pv-nfs", "", corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{Server: "nfs.example.com", Path: "/"}})
		s.bind("pv-other-driver", "", corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{
			Driver: "csi.example.com", VolumeHandle: s.volumes[3].Source.CSI.VolumeHandle,
		}})
		s.bind("pv-odd-handle", "", corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{
			Driver: s.volumes[3].Source.CSI.Driver, VolumeHandle: s.volumes[3].Source.CSI.VolumeHandle + "/../*?x=\"",
		}})
		s.wantNoneReached()
	})
}

// wantNoneReached checks that no volume is written to or shows a tag, whatever its claim and its ledger say.
func (s *storage) wantNoneReached() {
	s.t.Helper()
	for _, pv := range s.volumes {
		if pv.id != "" {
			s.setTag(pv.id, "team", "confidential")
		}
	}
	for _, withLedger := range []bool{false, true} {
		for _, pv := range s.volumes {
			if pv.ask(kv{"app-x": "y"}); withLedger {
				pv.forgeLedger(kv{"team": "confidential"}, tags.ByPool)
			}
		}
		got := s.sync()
		s.want(got, driver.NotOurs)
		for name, resp := range got {
			if text := fmt.Sprintf("%+v", resp); strings.Contains(text, "confidential") || resp.Ledger != "" || s.writes() > 0 {
				s.t.Fatalf("after %d writes, %s got %s", s.writes(), name, text)
			}
		}
	}
}

// marks returns the tags that a volume has, of which there must be some.
func (s *storage) marks(pv *persistentVolume) kv {
	marks := maps.Clone(s.tagsOf(pv))
	if len(marks) == 0 {
		s.t.Fatalf("%s has no marks", pv.Name)
	}
	return marks
}

func TestAClaimGetsOnlyTheKeysThatThePolicyAllows(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		s := newStorage(t, a, volumePolicy)
		pv := s.provision(sim.Volume{Name: "pv-data"})
		marks := s.marks(pv)
		pv.ask(kv{"owner": "me", "team": "blue"})
		s.want(s.sync(), driver.PolicyDenied, `/owner"`, "claimKeys")
		s.wantOn(pv, kv{"owner": absent, "team": "blue", "cost": "4711"})

		// Even a policy that allows every key keeps these from a claim.
		s.policy = policyfile.Read(strings.Replace(volumePolicy, `[team, "app-*"]`, `["*"]`, 1))
		pv.ask(kv{"cost": "0", "corp-id": "mine"})
		s.want(s.sync(), driver.PolicyDenied, `/cost"`, `/corp-id"`)
		s.wantOn(pv, kv{"cost": "4711", "corp-id": absent})
		for key := range marks {
			pv.ask(kv{key: "mine"})
			s.want(s.sync(), driver.InvalidTag, key)
		}
		s.wantOn(pv, marks)

		// It cannot pause what the operator asks for, or tag a machine.
		pv.Claim.Annotations = kv{tags.SyncAnnotation: tags.PausedValue, tags.VMDomainPrefix + "team": "red"}
		s.World().EditTags(pv.id, func(have kv) { delete(have, "claim") })
		s.want(s.sync(), driver.InvalidTag, "only its volume")
		s.wantOn(pv, kv{"claim": "shop-data", "team": "platform"})
	})
}

func TestAForgedLedgerRemovesNoReservedEnforcedOrIgnoredKey(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		s := newStorage(t, a, volumePolicy)
		pv := s.provision(sim.Volume{Name: "pv-data"})
		s.World().EditTags(pv.id, func(have kv) { have["corp-id"] = "7" })
		s.want(s.sync(), driver.Synced)
		before := s.marks(pv)
		s.World().ResetCounts()
		for _, by := range []tags.Author{tags.ByPool, tags.ByClass, tags.ByDefault, tags.ByEnforced} {
			pv.forgeLedger(before, by)
			s.want(s.sync(), driver.Synced)
			s.wantOn(pv, before)
		}

		// An unreadable ledger does not keep an enforced tag off either.
		pv.Ledger = "{"
		s.World().EditTags(pv.id, func(have kv) { have["cost"] = "0" })
		s.want(s.sync(), driver.InvalidTag, "PersistentVolume annotation")
		s.wantOn(pv, before)
	})
}

func TestAPausedOrUnreadablePolicyWritesToNoVolume(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		s := newStorage(t, a, volumePolicy)
		pv := s.provision(sim.Volume{Name: "pv-data"})
		s.want(s.sync(), driver.Synced)
		s.World().EditTags(pv.id, func(have kv) { have["cost"] = "0" })
		s.World().ResetCounts()
		for policy, reason := range map[string]driver.Reason{volumePolicy + "paused: true": driver.Paused, "paused: true": driver.Paused, "enforcd: {}": driver.PolicyInvalid} {
			s.policy = policyfile.Read(policy)
			if got := s.sync(); got[pv.Name].Reason != reason || got[pv.Name].Ledger != "" || s.writes() > 0 {
				t.Errorf("under %q there were %d writes and the answer %+v", policy, s.writes(), got[pv.Name])
			}
		}
	})
}

func TestAVolumeIsFoundThroughWhicheverClassReachesIt(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		s := newStorage(t, a, volumePolicy)
		broken, second := s.classes[0].DeepCopy(), s.classes[0].DeepCopy()
		broken.Name, broken.ProviderSpec.Raw = "broken", []byte("[]")
		second.Name, second.ProviderSpec.Raw = "second", s.Spec("second", nil)
		s.classes = []*v1alpha1.MachineClass{broken, s.classes[0], s.classes[0].DeepCopy(), second}
		s.provision(sim.Volume{Name: "pv-first"})
		s.provision(sim.Volume{Name: "pv-second", Cluster: "second"})
		s.want(s.sync(), driver.Synced)

		// The class that cannot be used may be the one that this volume belongs to.
		third := s.provision(sim.Volume{Name: "pv-third", Cluster: "third"})
		s.want(s.sync(third), driver.CloudError, `MachineClass "broken"`)
		s.classes = s.classes[1:]
		s.want(s.sync(third), driver.NotOurs)
	})
}
