package azuresim

import (
	"encoding/json"
	"path"
	"strconv"
	"strings"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

const (
	diagnosticsSetting = "boot-diagnostics"
	reservationSetting = "capacity-reservation-group"
)

var _ sim.SettingsCloud = (*Server)(nil)

// IdentityID returns the ID of the user-assigned identity that an entry stands for.
func IdentityID(name string) string {
	return subscriptionID + "/resourceGroups/identities/providers/Microsoft.ManagedIdentity/userAssignedIdentities/" + name
}

// ReservationGroupID returns a value for the setting capacity-reservation-group. Every group exists, and has room.
func ReservationGroupID(name string) string {
	return subscriptionID + "/resourceGroups/reservations/providers/Microsoft.Compute/capacityReservationGroups/" + name
}

// SettingsSpec returns a class that says nothing about boot diagnostics, so its VMs have none.
func (s *Server) SettingsSpec(cluster string, entries ...string) []byte {
	if len(entries) > 1 {
		panic("a class on Azure has one identity at most")
	}
	var spec fields
	_ = json.Unmarshal(s.Spec(cluster, nil), &spec)
	for _, name := range entries {
		spec["properties"].(fields)["identityID"] = IdentityID(name)
	}
	raw, _ := json.Marshal(spec)
	return raw
}

// TwoValues leaves out the reservation, which a running VM cannot leave. A VM of SettingsSpec already has the second value,
// since there is no third.
func (*Server) TwoValues() map[string][2]string {
	return map[string][2]string{diagnosticsSetting: {"true", "false"}}
}

// Setting returns what the VM's last successful update left. A VM without a diagnostics profile has "false".
func (s *Server) Setting(machine, name string) (value string) {
	s.withVM(machine, func(_ *sim.State, vm *object) {
		switch m := vm.applied; name {
		case diagnosticsSetting:
			value = strconv.FormatBool(m.diagnostics != nil && m.diagnostics.Enabled)
		case reservationSetting:
			value = m.reservation
		}
	})
	return value
}

// DiagnosticsStorage returns the URI of the account that takes a VM's boot diagnostics, or "".
func (s *Server) DiagnosticsStorage(machine string) (uri string) {
	s.withVM(machine, func(_ *sim.State, vm *object) {
		if d := vm.applied.diagnostics; d != nil && d.Enabled {
			uri = d.StorageURI
		}
	})
	return uri
}

// Entries returns the names of a VM's user-assigned identities.
func (s *Server) Entries(machine string) (names []string) {
	s.withVM(machine, func(_ *sim.State, vm *object) {
		for _, id := range vm.applied.identities {
			names = append(names, strings.ToLower(path.Base(id)))
		}
	})
	return names
}

// PutSetting is another writer of a setting.
func (s *Server) PutSetting(machine, name, value string) {
	s.editModel(machine, func(m model) model {
		switch name {
		case diagnosticsSetting:
			m.diagnostics = &bootDiagnostics{Enabled: value == "true"}
		case reservationSetting:
			m.reservation = value
		}
		return m
	})
}

// PutEntry is another writer of a user-assigned identity.
func (s *Server) PutEntry(machine, name string, present bool) {
	s.editModel(machine, func(m model) model { return m.withIdentity(IdentityID(name), present) })
}

// AddSystemIdentity does what the policies of Guest Configuration do. A request that drops the identity is a disruption.
func (s *Server) AddSystemIdentity(machine string) {
	s.editModel(machine, func(m model) model {
		m.principal = max(m.principal, 1)
		return m
	})
}

func (s *Server) editModel(machine string, edit func(model) model) {
	s.withVM(machine, func(_ *sim.State, vm *object) {
		vm.shown, vm.applied = edit(vm.shown), edit(vm.applied)
		for _, u := range vm.updates {
			u.before = edit(u.before)
		}
		vm.revision++
	})
}

// UndoFailedUpdates makes a VM whose update has failed show its old values again. By default it goes on showing the new
// ones, which it does not have. Which of the two Azure does is unknown.
func (s *Server) UndoFailedUpdates(undo bool) {
	s.locked(func() { s.undoFailedUpdates = undo })
}

// Preemptions counts the updates of settings that met another operation on their VM, and the tag writes that met such an
// update. Azure ends the earlier operation with OperationPreempted, which the CSI driver's source handles.
func (s *Server) Preemptions() (n int) {
	s.locked(func() { n = s.preemptions })
	return n
}
