package gcp

import (
	"context"

	"cloud.google.com/go/compute/apiv1/computepb"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// DeleteMachine deletes a VM, and with it the disks that are marked autoDelete.
func (p *Provider) DeleteMachine(ctx context.Context, req *mcm.DeleteMachineRequest) (*mcm.DeleteMachineResponse, error) {
	if err := p.deleteMachine(ctx, req); err != nil {
		// MCM drops the LastKnownState that a failed delete does not return.
		return &mcm.DeleteMachineResponse{LastKnownState: req.Machine.Status.LastKnownState}, err
	}
	return &mcm.DeleteMachineResponse{}, nil
}

func (p *Provider) deleteMachine(ctx context.Context, req *mcm.DeleteMachineRequest) error {
	l, err := p.lookup(req.Machine, req.MachineClass, req.Secret)
	if err != nil {
		return err
	}
	vm, err := l.findDespiteLag(ctx)
	if err != nil {
		return err
	}
	if vm == nil {
		return l.notFound()
	}
	if err := l.deleteInstance(ctx, l.machine); err != nil {
		return driver.Errorf(codeOf(err), "deleting VM %s: %s", l.machine, asUpstream(err))
	}
	return nil
}

func (z zone) deleteInstance(ctx context.Context, name string) error {
	err := z.mutate(ctx, deleteInstance, func(ctx context.Context, requestID string) (*computepb.Operation, error) {
		return z.startDelete(ctx, name, requestID)
	})
	if gone(err, "instances", name) {
		return nil
	}
	return err
}
