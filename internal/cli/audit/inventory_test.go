package audit

import (
	"path"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/awssim"
	"github.com/mcm-driver/mcm-driver/test/sim/gcpsim"
)

func TestALaunchThatNeverEndsHidesNoVM(t *testing.T) {
	onEveryCloud(t, func(s *shoot) {
		m := s.addMachine()
		m.Spec.ProviderID, m.CreationTimestamp = "", metav1.Now()
		s.want(s.audit(Options{NoTarget: true}, "cost-center"), 2, "being created were left out: "+m.Name, "No machine with a VM")
		m.CreationTimestamp.Time = m.CreationTimestamp.Add(-time.Hour)
		s.want(s.audit(Options{}, "cost-center"), 1, "(no Machine)", "no providerID", path.Base(s.world.Resources(m.Name)[0].ID)+" cost-center")
	})
}

func TestADiskWithoutMarksIsFoundThroughItsVM(t *testing.T) {
	onEveryCloud(t, func(s *shoot) {
		stray, _ := s.addVM(ours)
		leaving := s.addMachine()
		leaving.DeletionTimestamp = new(metav1.Unix(1, 0))
		s.tagAll("cost-center", "4711")
		want := s.verdicts(s.audit(Options{}, "cost-center"))
		other, _ := s.addVM(theirs)
		for _, vm := range []string{stray, leaving.Name, other} {
			for _, r := range s.world.Resources(vm) {
				if r.Kind == sim.VM || r.Kind == sim.NIC {
					continue
				}
				if s.world.EditTags(r.ID, func(tags map[string]string) { clear(tags) }); vm != other {
					want[label(false, r.ID)] = false
				}
			}
		}
		s.wantVerdicts(s.audit(Options{}, "cost-center"), want)
	})
}

// The provisioners' names have "-dynamic-" after the cluster's, and so may a machine's.
func TestAPoolsNameDoesNotMakeItsDisksAnotherClusters(t *testing.T) {
	onEveryCloud(t, func(s *shoot) {
		s.pool = "web-dynamic"
		id := s.leaveDisk(ours)
		s.want(s.audit(Options{}, "cost-center"), 1, path.Base(id))
	})
}

func TestADiskThatWasHandedOverAndLeftBehindDoesNotPassUntagged(t *testing.T) {
	onEveryCloud(t, func(s *shoot) {
		id, _ := s.cloud.AddVolume(sim.Volume{Name: s.volumeName(ours), Cluster: ours})
		s.setTag(id, tags.VolumeUIDKey, "gone-or-theirs")
		s.setTag(id, "cost-center", "their-secret")
		s.want(s.audit(Options{}, "cost-center"), 0, "were left out", "There is no resource")
		o := s.audit(Options{All: true}, "cost-center=4711")
		s.want(o, 1, path.Base(id)+" - - - not-ours", "fails --require")
		if text, _ := o.print(s, "json"); strings.Contains(text, "their-secret") {
			s.Errorf("a tag that may be another cluster's is shown:\n%s", text)
		}
	})
}

func TestMachinesWithoutNodesDoNotPassForAHibernatedShoot(t *testing.T) {
	s := newShoot(t, "aws", 1)
	s.target.Guessed = true
	s.addMachine()
	s.tagAll("cost-center", "4711")
	s.want(s.audit(Options{}, "cost-center"), 2, "--target-kubeconfig none")
	s.want(s.audit(Options{NoTarget: true}, "cost-center"), 0)
	s.want(s.audit(Options{}), 0)
}

func TestAForgedStatusDoesNotTakeAShootsVolumeOutOfTheAudit(t *testing.T) {
	onEveryCloud(t, func(s *shoot) {
		forge := func() {
			pv := &s.volumes[len(s.volumes)-1]
			status := condition.VolumeStatus{Reason: driver.Synced, Message: "x", UID: pv.UID, Namespace: "elsewhere"}
			pv.Annotations = map[string]string{tags.StatusAnnotation: status.String(), tags.LedgerAnnotation: "{}"}
		}
		s.policy = volumePolicy
		_, name := s.addVolume()
		forge()
		s.want(s.audit(Options{}), 1, "another namespace", name)

		s.policy, s.volumes = "", nil
		name = s.volumeName(theirs)
		_, source := s.cloud.AddVolume(sim.Volume{Name: name, Cluster: theirs})
		s.bind(name, source)
		forge()
		s.tagAll("cost-center", "4711")
		s.want(s.audit(Options{}, "cost-center"), 1, name+" volume - - - - not-ours")
	})
}

func TestAMachineThatIsBeingDeletedWithoutItsClassIsUnread(t *testing.T) {
	s := newShoot(t, "aws", 1)
	m := s.addMachine()
	m.DeletionTimestamp, s.classes = new(metav1.Unix(1, 0)), nil
	s.want(s.audit(Options{}, "cost-center"), 2, "Not read: "+m.Name, "does not exist")
}

func TestAClassThatNoMachineUsesLeadsToItsOwnRegionGroupOrZone(t *testing.T) {
	onEveryCloud(t, func(s *shoot) {
		s.addMachine()
		s.tagAll("cost-center", "4711")
		want := s.verdicts(s.audit(Options{}, "cost-center"))
		spec := []byte(strings.NewReplacer(awssim.Region, "us-east-2", `"resourceGroup":"`+ours, `"resourceGroup":"second`, "europe-west3-a", "europe-west3-b").
			Replace(string(s.cloud.Spec(ours, nil))))
		s.addClass("unused", s.cloud.Provider(), spec)
		s.cloud.AddUpstreamVM("far", spec)
		if google, ok := s.cloud.(*gcpsim.Server); ok {
			google.StopVM("far", time.Hour)
		}
		for _, r := range s.world.Resources("far") {
			want[label(r.Kind == sim.VM, r.ID)] = r.Kind == sim.NIC
		}
		s.wantVerdicts(s.audit(Options{}, "cost-center"), want)
	})
}
