package aws

import (
	"context"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// GetMachineStatus finds a Machine's instance. Uninitialized comes with a response, which MCM reads.
func (p *Provider) GetMachineStatus(ctx context.Context, req *mcm.GetMachineStatusRequest) (*mcm.GetMachineStatusResponse, error) {
	s, c, err := p.connectTo(req.Machine, req.MachineClass, req.Secret)
	if err != nil {
		return nil, err
	}
	found, err := c.byMachine(ctx, s, req.Machine)
	if driver.CodeOf(err) == codes.NotFound && req.Machine.Spec.ProviderID != "" {
		h := p.lockHistory(req.Machine)
		defer h.Unlock()
		// One lookup can miss a new instance that another has shown. On NotFound, MCM would never initialize it.
		if h.mayBeHidden(p.clock.Now()) {
			return nil, errMayExist
		}
	}
	if err != nil {
		return nil, err
	}
	if len(found) > 1 {
		return nil, ambiguous(req.Machine.Name, found)
	}
	vm := found[0]
	if vm.pending && vm.nodeName == "" {
		// An empty node name would make MCM wait for minutes.
		return nil, notReady(vm)
	}
	if p.awaitsCreate(req.Machine, vm) {
		return nil, driver.Errorf(codes.NotFound, "the creation of machine %s has yet to return instance %s", req.Machine.Name, vm.id)
	}
	resp := &mcm.GetMachineStatusResponse{ProviderID: providerID(c.region, vm.id), NodeName: vm.nodeName}
	if err := s.checkInterfaces(vm, p.clock.Now()); err != nil {
		return resp, err
	}
	if pending := s.pendingSetup(vm); len(pending) > 0 {
		return resp, pending[0].undone(vm)
	}
	return resp, nil
}

// awaitsCreate reports whether MCM should get the instance from another CreateMachine, which then launches nothing.
//
// A new instance can have the private DNS name of an old Node. MCM looks for such a Node, and replaces the instance, only
// after a CreateMachine that succeeded. An older instance is exempt, since MCM would take its own Node for an old one.
func (p *Provider) awaitsCreate(machine *v1alpha1.Machine, vm *instance) bool {
	if machine.Spec.ProviderID != "" || !vm.isNew(p.clock.Now()) {
		return false
	}
	h := p.lockHistory(machine)
	defer h.Unlock()
	launchedForIt := vm.id == h.instanceID || sameGeneration(vm.token, firstToken(machine, h.generation))
	return launchedForIt && h.lastCreate == createFailed
}
