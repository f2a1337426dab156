package azuresim

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

// staleFor is how long a StaleRead can miss a change of a VM's model. It is assumed.
const staleFor = time.Minute

// update is an accepted PATCH of a VM's model.
type update struct {
	began, ends time.Time
	lag         time.Duration
	before      model
	stateBefore string
	failure     *Failure
	ended       bool
}

type identityRequest struct {
	Type string
	// A null takes an identity off.
	UserAssignedIdentities map[string]*struct{}
}

// changesSettings reports whether the body of a VM's PATCH has more than tags.
func changesSettings(body []byte) bool {
	var members map[string]json.RawMessage
	_ = json.Unmarshal(body, &members)
	delete(members, "tags")
	return len(members) > 0
}

// updateVM is a PATCH of more than tags. Members that it leaves out stay. As recorded for tags, it answers 200 with the new
// values and Updating, and with no operation to poll.
func (s *Server) updateVM(c *exchange) {
	var request vmRequest
	vm := s.writable(c)
	if vm == nil || !c.decode(&request) || !c.matches(vm) || request.Tags != nil && !c.admitTags(vm.Tags, request.Tags) {
		return
	}
	after, refusal := s.modelAfter(c.state, vm.shown, &request)
	if refusal = cmp.Or(refusal, vm.refusalWhileRunning(after, &request.Properties.vmProperties)); refusal != nil {
		c.failWith(*refusal)
		return
	}
	var values bytes.Buffer
	_ = json.Compact(&values, c.body)
	disrupted := vm.disrupt(c.state, &request.Properties.vmProperties)
	c.state.NoteSettingChange(sim.SettingChange{Machine: vm.Machine, Action: c.route.action, Resource: vm.ID, Values: values.String(),
		Empty: !disrupted && after.equal(vm.applied) || vm.updating() && after.equal(vm.shown)})
	if vm.state() == "Updating" {
		s.preemptions++
	}
	if request.Tags != nil {
		vm.SetTags(request.Tags)
	}
	if vm.shown.principal != 0 && after.principal == 0 {
		c.state.Disrupt(vm.Machine, "lost its system-assigned identity")
	}
	now, times := c.state.Now(), c.state.SettingTimes()
	vm.updates = append(vm.updates, &update{began: now, ends: now.Add(times.Busy), lag: times.Lag, before: vm.shown, stateBefore: vm.state(), failure: c.late})
	vm.shown = after
	vm.revision++
	c.reply(http.StatusOK, vm.render(vm.Tags, "Updating"))
	s.advance(c.state, vm)
}

// modelAfter returns the model that a PUT or PATCH asks for. The codes and words of its refusals are assumed.
func (s *Server) modelAfter(state *sim.State, m model, request *vmRequest) (model, *Failure) {
	invalid := func(target string) (model, *Failure) {
		return m, &Failure{Status: http.StatusBadRequest, Code: "InvalidParameter", Message: "The value of parameter " + target + " is invalid."}
	}
	if asked := request.Properties.DiagnosticsProfile.BootDiagnostics; asked != nil {
		if state.RefusesSetting(diagnosticsSetting, strconv.FormatBool(asked.Enabled)) {
			return invalid("diagnosticsProfile.bootDiagnostics")
		}
		// Disabling can leave the old URI in the model (azure-docs#106290).
		if !asked.Enabled && m.diagnostics != nil {
			asked = &bootDiagnostics{StorageURI: m.diagnostics.StorageURI}
		}
		m.diagnostics = asked
	}
	if asked := request.Properties.CapacityReservation; asked != nil {
		m.reservation = asked.CapacityReservationGroup.ID
		// Microsoft's overview of capacity reservations excludes availability sets.
		if state.RefusesSetting(reservationSetting, m.reservation) || request.Properties.AvailabilitySet.ID != "" {
			return invalid("capacityReservation.capacityReservationGroup.id")
		}
	}
	if request.Identity == nil {
		return m, nil
	}
	// Entra's page on configuring identities through REST: the map is merged by key, and the type is replaced.
	for id, entry := range request.Identity.UserAssignedIdentities {
		m = m.withIdentity(id, entry != nil)
	}
	system, user := strings.Contains(request.Identity.Type, "SystemAssigned"), strings.Contains(request.Identity.Type, "UserAssigned")
	if user && len(m.identities) == 0 || !user && request.Identity.UserAssignedIdentities != nil || !user && !system && request.Identity.Type != "None" {
		return invalid("identity")
	}
	if !user {
		m.identities = nil
	}
	if !system {
		m.principal = 0
	} else if m.principal == 0 {
		s.serial++
		m.principal = s.serial
	}
	return m, nil
}

// refusalWhileRunning follows Compute's pages on associating a VM with a capacity reservation, on removing it, and on
// expanding disks. The words, and the code for reservations, are assumed.
func (o *object) refusalWhileRunning(after model, p *vmProperties) *Failure {
	deallocate := func(code, what string) *Failure {
		return &Failure{Status: http.StatusConflict, Code: code, Message: "Changing " + what + " is allowed only when the VM is deallocated."}
	}
	switch size, controller := p.StorageProfile.OSDisk.DiskSizeGB, p.StorageProfile.DiskControllerType; {
	case p.OSProfile != nil:
		return &Failure{Status: http.StatusConflict, Code: "PropertyChangeNotAllowed", Message: "Changing property 'osProfile' is not allowed."}
	case o.PowerState == "deallocated":
	case !strings.EqualFold(after.reservation, o.shown.reservation) && (o.shown.reservation != "" || o.build.zones == nil):
		return deallocate("OperationNotAllowed", "the capacity reservation group")
	case size != 0 && size != o.diskAt(-1).sizeGB:
		return deallocate("Conflict", "the size of the OS disk")
	case controller != "" && controller != o.build.controller:
		return deallocate("OperationNotAllowed", "the disk controller")
	}
	return nil
}

// disrupt carries out the changes that Azure accepts although they interrupt the VM, and reports whether there were any.
// Terraform's provider stops a VM for its size, and Compute's page on premium storage describes what caching does.
func (o *object) disrupt(state *sim.State, p *vmProperties) (disrupted bool) {
	record := func(what string) {
		disrupted = true
		state.Disrupt(o.Machine, what)
	}
	if size := p.HardwareProfile.VMSize; size != "" && !strings.EqualFold(size, o.build.size) {
		o.build.size = size
		record("rebooted for a new size")
	}
	for _, disk := range p.disks() {
		if part := o.diskAt(disk.Lun); part != nil && disk.Caching != "" && disk.Caching != part.caching {
			if part.caching = disk.Caching; disk.Lun < 0 {
				record("rebooted for the OS disk's caching")
			} else {
				record("reattached " + part.name() + " for its caching")
			}
		}
	}
	// A list of data disks replaces the VM's.
	for _, part := range slices.Clone(o.parts) {
		listed := slices.ContainsFunc(p.StorageProfile.DataDisks, func(disk diskRequest) bool { return disk.Lun == part.lun })
		if p.StorageProfile.DataDisks != nil && part.lun >= 0 && !listed {
			part.detach()
			record("detached " + part.name())
		}
	}
	return disrupted
}

func (o *object) updating() bool {
	return len(o.updates) > 0 && !o.updates[len(o.updates)-1].ended
}

// advance ends a VM's update if its time has come. One that succeeds is assumed to apply the whole model, and so also what
// earlier ones have left undone.
func (s *Server) advance(state *sim.State, o *object) {
	if !o.updating() {
		return
	}
	last := o.updates[len(o.updates)-1]
	if last.ended = !state.Now().Before(last.ends); !last.ended {
		return
	}
	o.endUpdate(&operation{failure: last.failure})
	if last.failure != nil && s.undoFailedUpdates {
		o.shown = o.applied
	}
}

// missedUpdate returns the first update that a list does not show yet, or nil.
func (o *object) missedUpdate(state *sim.State, stale bool) *update {
	for i, u := range o.updates {
		if age := state.Now().Sub(u.began); age < u.lag || stale && i == len(o.updates)-1 && age < staleFor {
			return u
		}
	}
	return nil
}
