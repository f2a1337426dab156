package gcp

import (
	"context"

	"cloud.google.com/go/compute/apiv1/computepb"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// InitializeMachine has nothing to do on GCP.
func (p *Provider) InitializeMachine(context.Context, *mcm.InitializeMachineRequest) (*mcm.InitializeMachineResponse, error) {
	return nil, driver.Errorf(codes.Unimplemented, "a VM on GCP needs no initialization")
}

// DeleteMachine deletes a VM, and with it the disks that are marked autoDelete.
func (p *Provider) DeleteMachine(ctx context.Context, req *mcm.DeleteMachineRequest) (*mcm.DeleteMachineResponse, error) {
	l, err := p.lookup(req.Machine, req.MachineClass, req.Secret)
	if err != nil {
		return nil, err
	}
	vm, err := l.findDespiteLag(ctx)
	if err != nil {
		return nil, err
	}
	if vm == nil {
		return nil, l.notFound()
	}
	if err := l.deleteInstance(ctx, vm.GetName()); err != nil {
		return nil, driver.Errorf(codeOf(err), "deleting VM %s: %s", vm.GetName(), asUpstream(err))
	}
	return &mcm.DeleteMachineResponse{}, nil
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

// ListMachines lists the VMs of all pools in the class's zone that share its identity tags. A zone that does not
// exist has none: an error would end MCM's sweep for orphans before it reached the other classes.
func (p *Provider) ListMachines(ctx context.Context, req *mcm.ListMachinesRequest) (*mcm.ListMachinesResponse, error) {
	c, err := p.cluster(req.MachineClass, req.Secret)
	if err != nil {
		return nil, err
	}
	resp := &mcm.ListMachinesResponse{MachineList: map[string]string{}}
	if !c.complete() || !resourceName.MatchString(c.name) {
		return resp, nil
	}
	err = metrics.Call(listCluster.Metric, func() error {
		return c.instancePages("", lookupFields, func(vm *computepb.Instance) {
			if c.includes(vm) {
				resp.MachineList[c.providerID(vm.GetName())] = vm.GetName()
			}
		}).all(withRetries(ctx))
	})
	if err != nil && judge(err) != unknownZone {
		return nil, driver.Errorf(codes.Internal, "listing the VMs of zone %s: %s", c.name, asUpstream(err))
	}
	return resp, nil
}

// codeOf returns ResourceExhausted for a lack of capacity, so that the autoscaler tries another pool.
func codeOf(err error) codes.Code {
	if judge(err) == noCapacity {
		return codes.ResourceExhausted
	}
	return codes.Internal
}
