package gcp

import (
	"context"

	"cloud.google.com/go/compute/apiv1/computepb"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// ListMachines lists the VMs of all pools in the class's zone that share its identity tags. A zone that does not
// exist, or may not, has none: an error would end MCM's sweep for orphans before it reached the other classes.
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
	if verdict := judge(err); err != nil && verdict != unknownZone && verdict != closedZone {
		return nil, driver.Errorf(codes.Internal, "listing the VMs of zone %s: %s", c.name, asUpstream(err))
	}
	return resp, nil
}
