package azure

import (
	"context"
	"errors"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// InitializeMachine is Unimplemented, since a created VM needs nothing more.
func (*Provider) InitializeMachine(context.Context, *mcm.InitializeMachineRequest) (*mcm.InitializeMachineResponse, error) {
	return nil, driver.Errorf(codes.Unimplemented, "Azure VMs need no initialization")
}

// GetMachineStatus finds the VM of a Machine that has a providerID, whatever its state or tags.
//
// A Machine without a providerID would adopt any VM that is found. For such a Machine, a dead or unfinished VM is
// therefore NotFound. MCM then calls CreateMachine, which waits for the VM or replaces it. This leaks no VM when the
// Machine is being deleted, because MCM calls DeleteMachine after NotFound too.
func (p *Provider) GetMachineStatus(ctx context.Context, req *mcm.GetMachineStatusRequest) (*mcm.GetMachineStatusResponse, error) {
	m, err := p.machine(req.Machine, req.MachineClass, req.Secret)
	if err != nil {
		return nil, err
	}
	vm, err := m.findVM(ctx)
	if vm == nil && err == nil && m.launched {
		err = m.checkGone(ctx)
	}
	switch {
	case err != nil && !errors.Is(err, errNameTaken):
		return nil, err
	case vm == nil:
		return nil, driver.Errorf(codes.NotFound, "resource group %s has no VM %s of this cluster", m.group, m.name)
	}
	state := vm.Properties.ProvisioningState
	if !m.launched && (state == creating || state == deleting || vm.death() != nil) {
		return nil, driver.Errorf(codes.NotFound, "VM %s has not been launched: its provisioning state is %s", m.name, state)
	}
	return &mcm.GetMachineStatusResponse{ProviderID: m.providerID, NodeName: m.name}, nil
}
