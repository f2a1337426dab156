package gcpsim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

type scheduling struct {
	AutomaticRestart                     *bool
	OnHostMaintenance, ProvisioningModel string
	Preemptible                          bool
	HostErrorTimeoutSeconds              int
}

// withDefaults fills in what the API reference gives for a field that is left out.
func (s scheduling) withDefaults() scheduling {
	s.AutomaticRestart, s.ProvisioningModel = cmp.Or(s.AutomaticRestart, new(!s.Preemptible)), cmp.Or(s.ProvisioningModel, "STANDARD")
	if s.Preemptible {
		s.OnHostMaintenance = cmp.Or(s.OnHostMaintenance, "TERMINATE")
	}
	s.OnHostMaintenance = cmp.Or(s.OnHostMaintenance, "MIGRATE")
	return s
}

func (s scheduling) view() object {
	view := object{
		"automaticRestart": *s.AutomaticRestart, "onHostMaintenance": s.OnHostMaintenance, "preemptible": s.Preemptible, "provisioningModel": s.ProvisioningModel,
	}
	if s.HostErrorTimeoutSeconds != 0 {
		view["hostErrorTimeoutSeconds"] = s.HostErrorTimeoutSeconds
	}
	return view
}

// setScheduling refuses what Google's guide to the host maintenance policy rules out, in assumed words. It also assumes
// the worst case for a field that is left out: it goes back to its default.
func (s *Server) setScheduling(r *request) (object, *Failure) {
	vm, failure := s.instance(r)
	if failure != nil {
		return nil, failure
	}
	var body scheduling
	if err := json.Unmarshal(r.body, &body); err != nil {
		return nil, invalid("resource", "", err.Error())
	}
	now, asked := vm.scheduling.now, body.withDefaults()
	fixedMaintenance := now.Preemptible || len(vm.body.GuestAccelerators) > 0 || strings.HasPrefix(path.Base(vm.body.MachineType), "e2-")
	switch {
	case r.state.Denied(vm.ID):
		return nil, s.deniedOn(r, "compute.instances.setScheduling", "instances")
	case asked.Preemptible != now.Preemptible || asked.ProvisioningModel != now.ProvisioningModel:
		return nil, badRequest("The provisioning model can be changed only while the instance is stopped.")
	case asked.OnHostMaintenance != now.OnHostMaintenance && fixedMaintenance:
		return nil, invalid("resource.onHostMaintenance", asked.OnHostMaintenance, "The instance does not support it.")
	case *asked.AutomaticRestart && asked.Preemptible:
		return nil, invalid("resource.automaticRestart", "true", "A preemptible instance cannot restart automatically.")
	}
	state := r.state
	r.effect = func() *Failure {
		values := fmt.Sprint(asked.view())
		state.NoteSettingChange(sim.SettingChange{
			Machine: vm.Machine, Action: "instances.setScheduling", Resource: vm.ID, Values: values, Empty: values == fmt.Sprint(vm.scheduling.now.view()),
		})
		vm.scheduling.set(state, asked)
		return nil
	}
	return nil, nil
}

// updateInstance plays only the harm that Google's guide to updating a VM's properties describes: a disk that the body
// lacks is detached, and another machine type restarts the VM if the request allows it. That it does by default is assumed.
func (s *Server) updateInstance(r *request) (object, *Failure) {
	vm, failure := s.instance(r)
	if failure != nil {
		return nil, failure
	}
	var body struct {
		MachineType string
		Disks       []struct{ DeviceName string }
	}
	if err := json.Unmarshal(r.body, &body); err != nil {
		return nil, invalid("resource", "", err.Error())
	}
	if path.Base(body.MachineType) != path.Base(vm.body.MachineType) {
		if cmp.Or(r.URL.Query().Get("mostDisruptiveAllowedAction"), "RESTART") != "RESTART" {
			return nil, &Failure{Status: http.StatusBadRequest, Reason: "INFEASIBLE", Message: "The update needs a restart.", InOperation: true}
		}
		vm.body.MachineType = body.MachineType
		r.state.Disrupt(vm.Machine, "it was restarted")
	}
	vm.attachments = slices.DeleteFunc(vm.attachments, func(a attachment) bool {
		lacking := !slices.Contains(body.Disks, struct{ DeviceName string }{a.deviceName})
		if lacking {
			r.state.Disrupt(vm.Machine, a.deviceName+" was detached")
		}
		return lacking
	})
	r.state.NoteSettingChange(sim.SettingChange{Machine: vm.Machine, Action: "instances.update", Resource: vm.ID, Values: path.Base(body.MachineType)})
	return nil, nil
}

// addHardware shows the rest of what a VM was launched with. The whole links and the defaults are as in a recorded VM.
func (s *Server) addHardware(vm *instance, view object) {
	body := vm.body
	view["machineType"], view["canIpForward"] = s.link(vm.zone, "machineTypes", path.Base(body.MachineType)), body.CanIPForward
	if body.MinCPUPlatform != "" {
		view["minCpuPlatform"] = body.MinCPUPlatform
	}
	shielded := object{"enableSecureBoot": false, "enableVtpm": true, "enableIntegrityMonitoring": true}
	for field, on := range body.ShieldedInstanceConfig {
		shielded[field] = on
	}
	view["shieldedInstanceConfig"] = shielded
	if body.AdvancedMachineFeatures.EnableNestedVirtualization {
		view["advancedMachineFeatures"] = object{"enableNestedVirtualization": true}
	}
	var gpus, accounts, nics []object
	for _, gpu := range body.GuestAccelerators {
		gpus = append(gpus, object{"acceleratorType": s.link(vm.zone, "acceleratorTypes", path.Base(gpu.AcceleratorType)), "acceleratorCount": gpu.AcceleratorCount})
	}
	for _, account := range body.ServiceAccounts {
		// That the order of the scopes is not kept is assumed.
		accounts = append(accounts, object{"email": account.Email, "scopes": slices.Sorted(slices.Values(account.Scopes))})
	}
	for _, nic := range body.NetworkInterfaces {
		nics = append(nics, s.viewNIC(vm.zone, nic))
	}
	for field, list := range map[string][]object{"guestAccelerators": gpus, "serviceAccounts": accounts, "networkInterfaces": nics} {
		if list != nil {
			view[field] = list
		}
	}
}

// viewNIC infers the network or the subnetwork that a launch left out, as the API reference says. The names are assumed.
func (s *Server) viewNIC(zone string, nic nicBody) object {
	view := object{
		"network":    "https://www.googleapis.com/compute/v1/projects/" + s.project + "/global/networks/" + path.Base(cmp.Or(nic.Network, "inferred")),
		"subnetwork": s.link(zone[:max(0, strings.LastIndex(zone, "-"))], "subnetworks", path.Base(cmp.Or(nic.Subnetwork, nic.Network))),
	}
	if len(nic.AccessConfigs) > 0 {
		view["accessConfigs"] = []object{{"type": "ONE_TO_ONE_NAT", "name": "external-nat"}}
	}
	return view
}
