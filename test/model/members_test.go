package model

import (
	"path"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

// The kinds of an entry. All but vm are also the kinds of a resource.
const (
	vm       = "vm"
	instance = "instance"
	disk     = "disk"
	nic      = "nic"
	volume   = "volume"
)

// member is a machine or a persistent volume. Its Record is the ledger as the controller has it in memory.
type member struct {
	driver.Member
	// stored is the ledger as a restart would find it.
	stored storedLedger
	// source and volumeID are set for a volume.
	source   *corev1.PersistentVolumeSource
	volumeID string
	launched bool
	// ignored holds the keys that the last policy which the driver applied to this member ignores.
	ignored map[string]bool
	// quietSince holds, for each key, the first clean pass after its last write or edit.
	quietSince map[string]time.Time
}

func newMember(name string) *member {
	return &member{Member: driver.Member{Name: name}, quietSince: map[string]time.Time{}}
}

func (member *member) isVolume() bool {
	return member.source != nil
}

// identity is what never changes about a resource.
type identity struct {
	id, name, kind string
	owner          *member
}

// resource is something that carries a member's tags, at one time.
type resource struct {
	identity
	sim.Resource
}

// place is one key on one resource.
type place struct{ resource, key string }

func (m *model) addMachine(machine *member) {
	m.members = append(m.members, machine)
	for _, r := range m.world.Resources(machine.Name) {
		// A NIC on GCP is no resource of its own.
		if r.Kind != sim.NIC || m.name != "gcp" {
			m.addResource(machine, map[sim.Kind]string{sim.VM: instance, sim.Disk: disk, sim.NIC: nic}[r.Kind], r.ID)
		}
	}
}

// remove takes a machine out of the run, with its VM.
func (m *model) remove(machine *member) {
	m.cloud.RemoveVM(machine.Name)
	m.members = slices.DeleteFunc(m.members, func(other *member) bool { return other == machine })
	m.ids = slices.DeleteFunc(m.ids, func(id identity) bool { return id.owner == machine })
}

func (m *model) addResource(owner *member, kind, id string) {
	name := kind + " " + path.Base(id)
	m.ids = append(m.ids, identity{id, name, kind, owner})
	for _, key := range keys {
		m.histories[place{name, key}] = newHistory()
	}
}

func (m *model) resources() []resource {
	return m.resourcesWhere(func(identity) bool { return true })
}

func (m *model) resourcesOf(owner *member) []resource {
	return m.resourcesWhere(func(id identity) bool { return id.owner == owner })
}

func (m *model) resourcesWhere(wanted func(identity) bool) (found []resource) {
	m.world.Do(func(s *sim.State) {
		for _, id := range m.ids {
			if wanted(id) {
				found = append(found, resource{id, *s.Get(id.id)})
			}
		}
	})
	return found
}

// resourceFor returns what the driver calls by this name. GCP's network tags are not among the model's resources.
func (m *model) resourceFor(r driver.Resource) (_ resource, ok bool) {
	name := modelKinds[r.Kind] + " " + path.Base(r.Name)
	found := m.resourcesWhere(func(id identity) bool { return id.name == name })
	if len(found) == 0 {
		if r.Kind != driver.NetworkTags {
			m.fatalf("the driver takes %s for its own", r)
		}
		return resource{}, false
	}
	return found[0], true
}

func (m *model) snapshot() map[string]resource {
	all := make(map[string]resource, len(m.ids))
	for _, r := range m.resources() {
		all[r.name] = r
	}
	return all
}

func (m *model) machines() []*member {
	return slices.DeleteFunc(slices.Clone(m.members), (*member).isVolume)
}

func (m *model) member(name string) *member {
	return m.members[slices.IndexFunc(m.members, func(member *member) bool { return member.Name == name })]
}

var modelKinds = map[driver.Kind]string{driver.Instance: instance, driver.Disk: disk, driver.NIC: nic, driver.Volume: volume}
