package audit

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/internal/cluster"
	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/awssim"
	"github.com/mcm-driver/mcm-driver/test/sim/azuresim"
	"github.com/mcm-driver/mcm-driver/test/sim/gcpsim"
)

// sweepReads counts the reads of the sidecar's drift check.
func (s *shoot) sweepReads() int {
	sweeper, _ := s.newRouter()
	f := s.readFleet()
	var members []fleet.Member
	for i := range f.Machines {
		members = append(members, fleet.Member{Machine: &f.Machines[i], Input: f.Input(&f.Machines[i])})
	}
	volumes, _, err := f.Volumes(s.Context(), s.target)
	s.must(err)
	req := fleet.Requests(members)[0]
	req.DryRun = true
	s.world.ResetCounts()
	s.must(sweeper.UpdateMachines(s.Context(), req, func(driver.Result) {}))
	pass := fleet.VolumePass{Call: sweeper.UpdateVolumes, Accounts: f.VolumeAccounts(), Policy: f.Policy(), DryRun: true}
	pass.Run(s.Context(), volumes, func(driver.Result, fleet.Account) {})
	return s.world.Counts().Of(sim.Read)
}

func TestAnAuditTakesAtMostTwiceTheReadsOfASweep(t *testing.T) {
	onEveryCloud(t, func(s *shoot) {
		compare := func() {
			swept := s.sweepReads()
			s.want(s.audit(Options{}, "cost-center"), 1)
			audited := s.world.Counts().Of(sim.Read)
			s.Logf("%d machines and %d volumes: %d reads, and %d for a sweep", len(s.machines), len(s.volumes), audited, swept)
			if audited > 2*swept {
				s.Error("that is too many")
			}
		}
		for range 25 {
			s.addMachine()
		}
		compare()
		s.policy = volumePolicy
		for _, size := range []int{30, 1000} {
			for len(s.machines) < size {
				s.addMachine()
			}
			for len(s.volumes) < size {
				s.addVolume()
			}
			for range 5 {
				s.addVM(ours)
				s.addVM(theirs)
				_, source := s.cloud.AddVolume(sim.Volume{Name: fmt.Sprintf("imported-%d", s.serial), Cluster: ours, Bare: true})
				s.bind(s.volumeName(ours), source)
			}
			compare()
		}
	})
}

func TestFlagsLeaveVolumesOutAndTheSummarySaysSo(t *testing.T) {
	onEveryCloud(t, func(s *shoot) {
		s.addMachine()
		s.tagAll("cost-center", "4711")
		marked, _ := s.addVolume()
		imported, source := s.cloud.AddVolume(sim.Volume{Name: "imported", Cluster: ours, Bare: true})
		s.bind("imported", source)
		s.bind("share", corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{Server: "files.example.com"}})
		s.want(s.audit(Options{}, "cost-center"), 1, path.Base(marked), path.Base(imported), "(volumes) - 0 2 0 0%")
		s.want(s.audit(Options{NoVolumes: true}, "cost-center"), 0, "Left out: volumes (--volumes=false)", "load balancers, networks, snapshots", "(100%)")
		s.want(s.audit(Options{NoTarget: true}, "cost-center"), 1, path.Base(marked), "(volumes) - 0 1 0 0%", "Left out: volumes without the cluster's marks")

		s.addVM(ours)
		s.want(s.audit(Options{NoVolumes: true}, "cost-center"), 1, "(no Machine)")
		s.want(s.audit(Options{Selected: true}, "cost-center"), 0, "Left out: volumes, and resources without a selected Machine")
	})
}

func TestAVolumeThatTheDriverLeavesAloneIsHeldToThePolicy(t *testing.T) {
	onEveryCloud(t, func(s *shoot) {
		s.policy = volumePolicy
		id, source := s.cloud.AddVolume(sim.Volume{Name: "imported", Cluster: ours, Bare: true})
		pv := s.bind("imported", source)
		s.want(s.audit(Options{}), 1, "cost-center 4711 - missing", "give it the tag "+tags.VolumeUIDKey+"="+string(pv.UID))
		s.setTag(id, "cost-center", "4711")
		s.want(s.audit(Options{}), 0, "1 of 1 resources")

		s.cloud.DetachVolume(id)
		s.want(s.audit(Options{}), 2, "Not read: imported: the cloud does not show its disk")
		pv.Spec.PersistentVolumeReclaimPolicy, pv.Status.Phase, s.claims = corev1.PersistentVolumeReclaimDelete, corev1.VolumeReleased, nil
		s.want(s.audit(Options{}), 0)
	})
}

func TestPersistentVolumesThatCannotBeReadFailAGateUnlessTheShootHibernates(t *testing.T) {
	s := newShoot(t, "aws", 1)
	id, _ := s.addVolume()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
	s.target.Client = s.clientOf(server.URL)
	s.want(s.audit(Options{}, "cost-center"), 2, "the PersistentVolumes could not be read", id)

	server.Close()
	s.want(s.audit(Options{}, "cost-center"), 1, "hibernated", id)
	s.addMachine()
	s.tagAll("cost-center", "4711")
	s.want(s.audit(Options{}, "cost-center"), 2, "--target-kubeconfig none", "5 of 5 resources comply, but not everything could be read")
	s.want(s.audit(Options{}), 2)

	// On a seed, the cluster that is tried for want of a name does not have the Nodes.
	s.target = cluster.Target{Client: s.client, Guessed: true}
	s.machines[0].Labels, s.machines[0].Status.Conditions = map[string]string{"node": "one"}, []corev1.NodeCondition{{Type: corev1.NodeReady}}
	s.want(s.audit(Options{}, "cost-center"), 2, "in another cluster")
	s.want(s.audit(Options{}), 0, "5 of 5")
}

func TestAListingThatFailsOrHasGapsNeverPasses(t *testing.T) {
	onEveryCloud(t, func(s *shoot) {
		s.addVM(ours)
		s.tagAll("cost-center", "4711")
		s.want(s.audit(Options{}, "cost-center"), 0)
		reads := s.world.Counts().Of(sim.Read)
		for denied := range reads {
			var count int
			stop := s.world.Intercept(sim.Hook{Before: func(call sim.Call) (fault sim.Fault) {
				s.world.Do(func(*sim.State) {
					if call.Kind == sim.Read {
						if count++; count == denied+1 {
							fault = sim.Denied
						}
					}
				})
				return fault
			}})
			s.want(s.audit(Options{}, "cost-center"), 2, "could not all be listed")
			stop()
		}
		switch cloud := s.cloud.(type) {
		case *awssim.Server:
			cloud.DenyPermission("ec2:DescribeVolumes", true)
		case *azuresim.Server:
			cloud.DenyPermission("Microsoft.Compute/disks/read", true)
		case *gcpsim.Server:
			cloud.SetUnreachable("europe-west3-b")
		}
		s.want(s.audit(Options{}, "cost-center"), 2, "could not all be listed")
	})
}

func TestAVMThatIsBeingCreatedOrIsTerminatedIsLeftOutWithItsParts(t *testing.T) {
	onEveryCloud(t, func(s *shoot) {
		name, _ := s.addVM(ours)
		switch cloud := s.cloud.(type) {
		case *awssim.Server:
			cloud.CrashVM(name)
		case *azuresim.Server:
			cloud.EditVM(name, func(vm *azuresim.VM) { vm.ProvisioningState = "Creating" })
		case *gcpsim.Server:
			cloud.SetStatus(name, "PROVISIONING")
		}
		s.want(s.audit(Options{}, "cost-center"), 0, "There is no resource to audit")
	})
}

func TestGCPShowsAStrayInAZoneWithoutAClassAndDisksWithoutLabels(t *testing.T) {
	s := newShoot(t, "gcp", 1)
	s.cloud.AddUpstreamVM("far", bytes.ReplaceAll(s.cloud.Spec(ours, nil), []byte("europe-west3-a"), []byte("europe-west3-b")))
	bare, _ := s.addVM(ours)
	for _, r := range s.world.Resources(bare) {
		s.world.EditTags(r.ID, func(tags map[string]string) { clear(tags) })
	}
	s.want(s.audit(Options{}, "cost-center"), 1, "0 of 6 resources")
}

func TestAMistakeFailsTheAuditAndLeavesTheShare(t *testing.T) {
	onEveryCloud(t, func(s *shoot) {
		s.addMachine().Spec.NodeTemplateSpec.Annotations = map[string]string{tags.MapAnnotation: "{team"}
		s.want(s.audit(Options{}), 1, "Problem: "+s.machines[0].Name, "(100%); 1 problem is named above")
	})
}

func TestAClassThatCanCreateNoVMIsNamed(t *testing.T) {
	onEveryCloud(t, func(s *shoot) {
		s.addMachine()
		misspelt := strings.NewReplacer(`"machineType"`, `"machinetyp"`, `"vmSize"`, `"vmsiz"`).Replace(string(s.cloud.Spec(ours, nil)))
		s.addClass("next", s.cloud.Provider(), []byte(misspelt))
		s.want(s.audit(Options{}), 1, `no VM can be created from the MachineClass "next"`, "the unknown field")
	})
	s := newShoot(t, "aws", 1)
	s.addMachine()
	s.classes[0].ProviderSpec.Raw = bytes.ReplaceAll(s.classes[0].ProviderSpec.Raw, []byte("gp3"), []byte("gp4"))
	s.want(s.audit(Options{}), 1, `no VM can be created from the MachineClass "web"`, "gp4")
}

func TestAnotherCloudFailsTheAuditUnlessItIsSkipped(t *testing.T) {
	s := newShoot(t, "aws", 1)
	s.addMachine()
	s.addClass("lab", "OpenStack", []byte("{}"))
	other := s.machines[0]
	other.Name, other.Spec.Class.Name = "lab-0", "lab"
	s.machines = append(s.machines, other)
	s.want(s.audit(Options{}), 2, `"OpenStack"`, "pass --skip-other-clouds")
	s.want(s.audit(Options{SkipOtherClouds: true}), 0, "Skipped: MachineClass lab", "Left out: pools on other clouds", "4 of 4")

	s.classes, s.machines = s.classes[1:], s.machines[1:]
	s.want(s.audit(Options{SkipOtherClouds: true}), 2)
}

func TestANearMissIsNamed(t *testing.T) {
	onEveryCloud(t, func(s *shoot) {
		s.addVolume()
		s.tagAll("cost_center", "4711")
		s.want(s.audit(Options{}, "cost-center"), 1, `Where "cost-center" is missing, there is "cost_center"`)
	})
}

func TestByResourceGivesEachResourceOneRow(t *testing.T) {
	onEveryCloud(t, func(s *shoot) {
		machine := s.addMachine().Name
		volume, pv := s.addVolume()
		gone := s.addMachine().Name
		s.cloud.RemoveVM(gone)
		s.tagAll("cost-center", "007")
		s.setTag(volume, "team", "red")
		text, _ := s.audit(Options{ByResource: true}, "cost-center", "team=blue", "team").print(s, "csv")
		records, err := csv.NewReader(strings.NewReader(strings.TrimPrefix(text, "\ufeff"))).ReadAll()
		s.must(err)

		account := map[string]string{"aws": "000000000000", "azure": azuresim.Subscription}[s.cloudName]
		if google, ok := s.cloud.(*gcpsim.Server); ok {
			account = google.Project()
		}
		region := map[string]string{"aws": awssim.Region, "azure": "northeurope", "gcp": "europe-west3"}[s.cloudName]
		where := ours + ",it,a," + account + "," + region + ","
		want := []string{
			"namespace,project,shoot,account,region,pool,machine,claim,kind,resource,complies,why,checked,tag:cost-center,tag:team",
			where + "web," + machine + ",,instance," + path.Base(s.world.Resources(machine)[0].ID) + `,false,"team" is missing,'007,`,
			where + "," + pv + ",shop/" + pv + ",volume," + path.Base(volume) + `,false,"team" is "red", which fails the requirement team=blue,'007,red`,
		}
		got := []string{strings.Join(records[0], ",")}
		for _, record := range [][]string{records[1], records[len(records)-1]} {
			record[3] = strings.TrimPrefix(record[3], "'")
			got = append(got, strings.Join(slices.Concat(record[:12], record[13:]), ","))
		}
		if !slices.Equal(got, want) || len(records) != 1+len(s.world.All())+1 {
			s.Errorf("want one row more than there are resources, and among them\n%s\ngot:\n%s", strings.Join(want, "\n"), text)
		}
		if unread := records[len(records)-2]; unread[6] != gone || unread[10] != "false" || !strings.HasPrefix(unread[11], "not read: ") {
			s.Errorf("the row of a machine that was not read is %q", unread)
		}
	})
}
