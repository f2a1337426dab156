package gcp

import (
	"context"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
)

// GetMachineStatus finds a VM, whether it runs or not.
func (p *Provider) GetMachineStatus(ctx context.Context, req *mcm.GetMachineStatusRequest) (*mcm.GetMachineStatusResponse, error) {
	l, err := p.lookup(req.Machine, req.MachineClass, req.Secret)
	if err != nil {
		return nil, err
	}
	vm, err := l.findSettled(ctx)
	if err != nil {
		return nil, err
	}
	if vm == nil {
		return nil, l.notFound()
	}
	return &mcm.GetMachineStatusResponse{ProviderID: l.providerID(vm.GetName()), NodeName: vm.GetName()}, nil
}
