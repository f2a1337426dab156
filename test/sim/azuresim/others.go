package azuresim

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

// AddUpstreamVM makes a VM, its disks and its NIC as the upstream provider would.
func (s *Server) AddUpstreamVM(machine string, providerSpec []byte) (providerID, nodeName string) {
	var spec upstreamSpec
	if err := json.Unmarshal(providerSpec, &spec); err != nil {
		panic(err)
	}
	// Azure keeps one tag of keys that differ only in case.
	tags := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(spec.Tags)) {
		tags[spelling(tags, key)] = spec.Tags[key]
	}
	s.world.Do(func(state *sim.State) {
		add := func(kind sim.Kind, name string) *object {
			return s.add(state, sim.Resource{ID: resourceID(spec.ResourceGroup, kind, name), Kind: kind, Machine: machine, Tags: maps.Clone(tags)}, spec.Location)
		}
		vm := add(sim.VM, machine)
		vm.attach(add(sim.Disk, machine+"-os-disk"), -1, true)
		for _, disk := range spec.Properties.StorageProfile.DataDisks {
			prefix := strings.TrimSuffix(machine+"-"+disk.Name, "-")
			vm.attach(add(sim.Disk, fmt.Sprintf("%s-%d-data-disk", prefix, disk.Lun)), disk.Lun, true)
		}
		vm.attach(add(sim.NIC, machine+"-nic"), -1, true)
		spec.equip(vm)
	})
	return "azure:///" + spec.Location + "/" + machine, machine
}

// withVM runs f if the machine has a VM.
func (s *Server) withVM(machine string, f func(*sim.State, *object)) {
	s.world.Do(func(state *sim.State) {
		if vm := s.vms[machine]; vm != nil {
			s.advance(state, vm)
			f(state, vm)
		}
	})
}

// RemoveVM deletes a VM and the disks and NIC that go with it.
func (s *Server) RemoveVM(machine string) {
	s.withVM(machine, s.remove)
}

// KeepPartsOf makes a VM's disks and NIC outlive it, as those of early upstream versions do.
func (s *Server) KeepPartsOf(machine string) {
	s.withVM(machine, func(_ *sim.State, vm *object) {
		for _, part := range vm.parts {
			part.deleteWithVM = false
		}
	})
}

// EditVM changes a VM, and with that its ETag.
func (s *Server) EditVM(machine string, edit func(*VM)) {
	s.withVM(machine, func(_ *sim.State, vm *object) {
		edit(&vm.VM)
		vm.revision++
	})
}

// AttachVolume attaches a new CSI disk at the first free LUN.
func (s *Server) AttachVolume(machine string) (id string) {
	s.withVM(machine, func(state *sim.State, vm *object) {
		s.serial++
		name := fmt.Sprintf("pv-%08d", s.serial)
		id = resourceID(vm.group(), sim.Disk, name)
		tags := map[string]string{"k8s-azure-created-by": "kubernetes-azure-dd", "kubernetes.io-created-for-pv-name": name}
		vm.attach(s.add(state, sim.Resource{ID: id, Kind: sim.Disk, Tags: tags}, vm.location), vm.freeLUN(), false)
	})
	return id
}

// DetachVolume detaches and deletes a disk.
func (s *Server) DetachVolume(id string) {
	s.world.Do(func(state *sim.State) {
		if disk := s.object(id); disk != nil {
			s.remove(state, disk)
		}
	})
}

// RemoveGroup deletes a resource group and all in it.
func (s *Server) RemoveGroup(group string) {
	s.world.Do(func(state *sim.State) {
		s.goneGroups[strings.ToLower(group)] = true
		for _, o := range s.objects {
			if strings.EqualFold(o.group(), group) {
				s.remove(state, o)
			}
		}
	})
}
