package aws

import (
	"context"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
)

// ListMachines lists the instances of all pools of the class's cluster.
func (p *Provider) ListMachines(ctx context.Context, req *mcm.ListMachinesRequest) (*mcm.ListMachinesResponse, error) {
	s, c, err := p.connect(req.MachineClass, req.Secret, (*spec).checkLookup)
	if err != nil {
		return nil, err
	}
	found, err := c.inCluster(ctx, s)
	if err != nil {
		return nil, err
	}
	names := make(map[string]string, len(found))
	for _, vm := range found {
		names[providerID(s.Region, vm.id)] = vm.name
	}
	return &mcm.ListMachinesResponse{MachineList: names}, nil
}
