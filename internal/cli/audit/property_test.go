package audit

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/simulators"
)

var (
	firstSeed = flag.Uint64("audit-first-seed", 1, "the first seed of the property test")
	seeds     = flag.Uint64("audit-seeds", 4, "how many seeds the property test plays on each cloud")
)

// account is a random cloud account, with what the test knows of it.
type account struct {
	*shoot
	random     *rand.Rand
	hibernated bool
	// ours holds the IDs of the resources that an audit must list. It must list no other.
	ours []string
}

func (a *account) chance() bool {
	return a.random.IntN(2) == 0
}

func (a *account) own(machine string) {
	for _, r := range a.world.Resources(machine) {
		a.ours = append(a.ours, r.ID)
	}
}

// provisioned returns a volume with the marks of one of the provisioners, in one of the places.
func (a *account) provisioned(cluster string) sim.Volume {
	v := sim.Volume{Name: a.volumeName(cluster), Cluster: cluster, Elsewhere: a.chance(), Regional: a.random.IntN(4) == 0}
	switch a.random.IntN(5) {
	case 0:
		v.Name, v.InTree = fmt.Sprintf("pvc-%d", a.serial), true
	case 1:
		v.Bare = true
	case 2:
		v.Name = fmt.Sprintf("pvc-%d", a.serial)
	}
	return v
}

// inAnyShoot adds what needs neither a Machine nor a PersistentVolume.
func (a *account) inAnyShoot() []func() {
	return []func(){
		func() { name, _ := a.addVM(ours); a.own(name) },
		func() { a.ours = append(a.ours, a.leaveDisk(ours)) },
		func() { id, _ := a.cloud.AddVolume(a.provisioned(ours)); a.ours = append(a.ours, id) },
		// Only its name says whose it is.
		func() {
			id, _ := a.cloud.AddVolume(sim.Volume{Name: a.volumeName(ours), Cluster: ours, Bare: true, Elsewhere: a.chance()})
			a.ours = append(a.ours, id)
		},
		func() { a.addVM(theirs) },
		func() { a.leaveDisk(theirs) },
		func() { a.cloud.AddVolume(a.provisioned(theirs)) },
		// Nobody's disk.
		func() {
			a.cloud.AddVolume(sim.Volume{Name: fmt.Sprintf("scratch-%d", a.serial), Cluster: ours, Bare: true})
		},
	}
}

func (a *account) inRunningShoot() []func() {
	// point makes a disk, and a PersistentVolume of another name for it.
	point := func(v sim.Volume) (id, uid string) {
		id, source := a.cloud.AddVolume(v)
		a.ours = append(a.ours, id)
		return id, string(a.bind(a.volumeName(ours), source).UID)
	}
	return []func(){
		func() { a.own(a.addMachine().Name) },
		func() { m := a.addMachine(); m.DeletionTimestamp = new(metav1.Unix(1, 0)); a.own(m.Name) },
		// Its VM is being created.
		func() { m := a.addMachine(); m.Spec.ProviderID, m.CreationTimestamp = "", metav1.Now() },
		a.addUsedVolume, a.addUsedVolume, a.addUsedVolume,
		// Made by hand, copied within the cluster, and restored from another cluster.
		func() {
			point(sim.Volume{Name: fmt.Sprintf("imported-%d", a.serial), Cluster: ours, Bare: true, Elsewhere: a.chance()})
		},
		func() { point(a.provisioned(ours)) },
		func() { id, uid := point(a.provisioned(theirs)); a.setTag(id, tags.VolumeUIDKey, uid) },
		// Handed over to the other cluster, which has tagged it.
		func() {
			id, _ := a.cloud.AddVolume(a.provisioned(ours))
			a.setTag(id, tags.VolumeUIDKey, "their-uid")
			a.setTag(id, "cost-center", "0815")
		},
	}
}

func (a *account) addUsedVolume() {
	v := a.provisioned(ours)
	id, source := a.cloud.AddVolume(v)
	a.ours = append(a.ours, id)
	pv := a.bind(v.Name, source)
	switch a.random.IntN(5) {
	case 0:
		a.cloud.AttachExistingVolume(id, a.machines[0].Name)
	case 1:
		a.claims = a.claims[:len(a.claims)-1]
	case 2:
		a.claims, pv.Spec.ClaimRef = a.claims[:len(a.claims)-1], nil
	case 3:
		pv.DeletionTimestamp = new(metav1.Unix(1, 0))
	}
}

func fill(s *shoot, seed uint64) *account {
	a := &account{shoot: s, random: rand.New(rand.NewPCG(seed, 0)), hibernated: seed%3 == 0}
	a.policy = []string{"", "enforced: {vm: {env: dev}}", volumePolicy}[a.random.IntN(3)]
	a.cloud.(interface{ SetPageSize(int) }).SetPageSize(5 + a.random.IntN(40))
	steps := a.inAnyShoot()
	if a.target.Guessed = a.hibernated; !a.hibernated {
		a.own(a.addMachine().Name)
		steps = append(steps, a.inRunningShoot()...)
	}
	// Each step comes at least once.
	for range a.random.IntN(10) {
		steps = append(steps, steps[a.random.IntN(len(steps))])
	}
	for _, i := range a.random.Perm(len(steps)) {
		a.serial++
		steps[i]()
	}
	for _, id := range a.ours {
		a.setTag(id, "cost-center", "4711")
		a.setTag(id, "env", "dev")
	}
	return a
}

// TestTheGateSeesEachOfOurResourcesAndNoOther takes the required tag off one resource after another.
func TestTheGateSeesEachOfOurResourcesAndNoOther(t *testing.T) {
	for _, cloud := range simulators.Names {
		for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
			t.Run(fmt.Sprint(cloud, "/", seed), func(t *testing.T) { fill(newShoot(t, cloud, seed), seed).check() })
		}
	}
}

func (a *account) check() {
	resources, all := map[string]sim.Resource{}, map[string]bool{}
	for _, r := range a.world.All() {
		resources[r.ID] = r
	}
	for _, id := range a.ours {
		all[label(resources[id].Kind == sim.VM, id)] = true
	}
	o := a.audit(Options{}, "cost-center")
	a.wantVerdicts(o, all)
	a.want(o, 0)

	for _, id := range a.ours {
		if resources[id].Kind == sim.NIC {
			continue
		}
		a.world.EditTags(id, func(tags map[string]string) { delete(tags, "cost-center") })
		want := maps.Clone(all)
		want[label(resources[id].Kind == sim.VM, id)] = false
		o := a.audit(Options{}, "cost-center")
		a.wantVerdicts(o, want)
		a.want(o, 1, path.Base(id)+" cost-center", fmt.Sprintf("%d of %d resources", len(all)-1, len(all)))
		a.setTag(id, "cost-center", "4711")
	}
	if !a.hibernated {
		a.checkForgery(all)
	}
}

// checkForgery points a PersistentVolume at a volume of the other cluster, under that volume's own name.
func (a *account) checkForgery(all map[string]bool) {
	v := a.provisioned(theirs)
	id, source := a.cloud.AddVolume(v)
	a.setTag(id, "cost-center", "their-secret")
	a.bind(v.Name, source)
	o := a.audit(Options{All: true}, "cost-center")
	a.wantVerdicts(o, all)
	a.want(o, 1, v.Name+" volume - - - - not-ours")
	if text, _ := o.print(a.shoot, "json"); strings.Contains(text, "their-secret") {
		a.Errorf("the other cluster's tag is shown:\n%s", text)
	}
}
