package e2e

import (
	"testing"

	gardencorev1beta1 "github.com/gardener/gardener/pkg/apis/core/v1beta1"

	"github.com/mcm-driver/mcm-driver/extension/test/landscape"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim/simulators"
)

// vm waits for the Shoot's only VM to be synced with these tags.
func (s shoot) vm(want map[string]string) landscape.VM {
	s.e.Helper()
	s.waitFor(driver.Synced, want)
	vms, err := s.VMs(s.e.ctx)
	s.e.must(err)
	return vms[0]
}

func TestAWorkersTagsChangeInPlaceAndALargerVolumeRollsToVMsThatAreBornWithThem(t *testing.T) {
	t.Parallel()
	label := func(labels map[string]string) shootEdit {
		return func(s *gardencorev1beta1.Shoot) { s.Spec.Provider.Workers[0].Labels = labels }
	}
	for _, cloud := range simulators.Names {
		t.Run(cloud, func(t *testing.T) {
			e := parallel(t)
			s := e.runningShoot(cloud, optIn(""), machines(1), label(map[string]string{"env": "dev", "old": "yes"}))
			want := map[string]string{"cost-center": "4711", "env": "dev", "old": "yes"}
			first := s.vm(want)
			wantFirst := func(edit string) {
				t.Helper()
				if vm := s.vm(want); vm.Machine.UID != first.Machine.UID || vm.Launches != 1 || vm.PoolHash() != first.PoolHash() {
					t.Fatalf("%s took the pool from %s with the hash %s to %s with %s, launched %d times",
						edit, first.Machine.Name, first.PoolHash(), vm.Machine.Name, vm.PoolHash(), vm.Launches)
				}
			}

			// A plain label arrives through the class, and one with the prefix through the node template.
			s.edit(label(map[string]string{"env": "prod", tag + "team": "blue"}))
			want["env"], want["old"], want["team"] = "prod", "", "blue"
			wantFirst("an edit of the labels")
			s.edit(annotate(tag+"tier", "gold"))
			want["tier"] = "gold"
			wantFirst("an annotation")
			retagged := s.vm(want)

			s.edit(func(s *gardencorev1beta1.Shoot) { s.Spec.Provider.Workers[0].Volume.VolumeSize = "80Gi" })
			rolled := s.vm(want)
			if rolled.Machine.UID == first.Machine.UID || rolled.PoolHash() == first.PoolHash() {
				t.Errorf("a larger volume left %s with the hash %s", rolled.Machine.Name, rolled.PoolHash())
			}
			if before, after := retagged.Resources[0].Version, rolled.Resources[0].Version; before == 0 || after != 0 {
				t.Errorf("since their launch, the old VM's tags changed %d times and the new one's %d times", before, after)
			}
			if left := world.Clouds[cloud].World().Resources(first.Machine.Name); len(left) > 0 {
				t.Errorf("the roll left %v", left)
			}
		})
	}
}
