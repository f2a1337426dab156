package gcpsim

import (
	"cmp"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

const diskIDPrefix = "disks/"

type disk struct {
	*sim.Resource
	// zone is the region of a regional disk.
	zone, description string
	// attachedTo is set for volumes only.
	attachedTo *instance
	diskShape
}

func (s *Server) addDisk(state *sim.State, zone, name, machine string, labels map[string]string) *disk {
	d := &disk{zone: zone, Resource: state.Add(sim.Resource{ID: diskIDPrefix + name, Kind: sim.Disk, Machine: machine, Tags: ownCopy(labels)})}
	s.disks.add(name, d)
	return d
}

func (s *Server) removeDisk(state *sim.State, name string) {
	state.Delete(diskIDPrefix + name)
	s.disks.remove(name)
}

func (s *Server) disk(r *request) (*disk, *Failure) {
	if d := s.disks.byName[r.name]; d != nil && d.zone == r.zone {
		return d, nil
	}
	return nil, notFound(s.path(r.zone, "disks", r.name))
}

func (s *Server) getDisk(r *request) (object, *Failure) {
	d, failure := s.disk(r)
	if failure != nil {
		return nil, failure
	}
	return s.masked(r, s.withShape(r, d, s.viewDisk(r.name, d, false)))
}

func (s *Server) viewDisk(name string, d *disk, stale bool) object {
	view := labelled(name, s.link(d.zone, "disks", name), d.View(stale))
	if d.description != "" {
		view["description"] = d.description
	}
	// As the API reference says, users links to the instances that the disk is attached to.
	if vm := cmp.Or(d.attachedTo, s.instances.byName[d.Machine]); vm != nil && slices.ContainsFunc(vm.attachments, func(a attachment) bool { return a.disk == name }) {
		view["users"] = []string{s.link(vm.zone, "instances", vm.Machine)}
	}
	return view
}

func (s *Server) listDisks(r *request) (object, *Failure) {
	return s.list(r, s.disks.sorted, func(name string) object {
		if d := s.disks.byName[name]; d != nil && d.zone == r.zone && !d.Hidden {
			return s.withShape(r, d, s.viewDisk(name, d, r.stale))
		}
		return nil
	})
}

// AttachVolume attaches a new disk as the CSI driver does, and returns its Resource's ID.
func (s *Server) AttachVolume(machine string) string {
	name := "pv-" + s.newName()
	return s.AttachDisk(machine, name, name)
}

// AttachDisk attaches a new disk that is not the machine's own, and returns its Resource's ID.
func (s *Server) AttachDisk(machine, name, deviceName string) (id string) {
	s.world.Do(func(state *sim.State) {
		vm := s.instances.byName[machine]
		// Gardener's CSI driver sets this label too, so it does not mark a machine's disks.
		labels := map[string]string{}
		if cluster, ok := vm.Tags["k8s-cluster-name"]; ok {
			labels["k8s-cluster-name"] = cluster
		}
		d := s.addDisk(state, vm.zone, name, "", labels)
		d.attachedTo, id = vm, d.ID
		vm.attachments = append(vm.attachments, attachment{disk: name, deviceName: deviceName})
	})
	return id
}

// DetachVolume detaches and deletes a volume.
func (s *Server) DetachVolume(id string) {
	name := strings.TrimPrefix(id, diskIDPrefix)
	s.world.Do(func(state *sim.State) {
		if d := s.disks.byName[name]; d != nil && d.attachedTo != nil {
			d.attachedTo.detach(name)
		}
		s.removeDisk(state, name)
	})
}

// DetachDisk takes a disk off a machine's VM, and keeps it.
func (s *Server) DetachDisk(machine, name string) {
	s.world.Do(func(*sim.State) { s.instances.byName[machine].detach(name) })
}

// ReattachDisk attaches a disk that was detached.
func (s *Server) ReattachDisk(machine, name, deviceName string) {
	s.world.Do(func(*sim.State) {
		vm := s.instances.byName[machine]
		vm.attachments = append(vm.attachments, attachment{disk: name, deviceName: deviceName})
	})
}

func (vm *instance) detach(disk string) {
	vm.attachments = slices.DeleteFunc(vm.attachments, func(a attachment) bool { return a.disk == disk })
}
