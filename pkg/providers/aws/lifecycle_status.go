package aws

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// setup is what one network interface still needs after launch.
type setup struct {
	nic          string
	disableCheck bool
	prefixes     int32
}

func (s *spec) pendingSetup(vm *instance) []setup {
	var pending []setup
	for _, nic := range vm.nics {
		todo := setup{nic: nic.id, disableCheck: nic.checksSource && s.disablesSourceCheck()}
		for i, declared := range s.NetworkInterfaces {
			if s.nicSlot(i) == nic.slot {
				todo.prefixes = max(0, declared.IPv6PrefixCount-nic.prefixes)
			}
		}
		if todo.disableCheck || todo.prefixes > 0 {
			pending = append(pending, todo)
		}
	}
	return pending
}

func (s setup) String() string {
	if s.disableCheck {
		return "the source/destination check is still on for " + s.nic
	}
	return fmt.Sprintf("%s lacks %d of its IPv6 prefixes", s.nic, s.prefixes)
}

// InitializeMachine turns off source/destination checks and assigns IPv6 prefixes, as the class asks.
func (p *Provider) InitializeMachine(ctx context.Context, req *mcm.InitializeMachineRequest) (*mcm.InitializeMachineResponse, error) {
	s, c, err := p.connect(req.MachineClass, req.Secret, (*spec).checkLookup)
	if err != nil {
		return nil, err
	}
	found, err := c.byMachine(ctx, s, req.Machine)
	if driver.CodeOf(err) == codes.NotFound {
		return nil, driver.Errorf(codes.Uninitialized, "%s", driver.AsError(err).Message)
	}
	if err != nil {
		return nil, err
	}
	vm := found[0]
	for _, todo := range s.pendingSetup(vm) {
		if err := c.apply(ctx, todo); err != nil {
			return nil, err
		}
	}
	return &mcm.InitializeMachineResponse{ProviderID: providerID(s.Region, vm.id), NodeName: vm.nodeName}, nil
}

func (c *client) apply(ctx context.Context, todo setup) error {
	if todo.disableCheck {
		err := metrics.Call(modifyNIC.Metric, func() error {
			_, err := c.api.ModifyNetworkInterfaceAttribute(ctx, sourceCheckOff(todo.nic), c.retrying)
			return err
		})
		if err != nil {
			return failed(modifyNIC.Permission, err).as(codes.Uninitialized)
		}
	}
	if todo.prefixes > 0 {
		// Repeating it after a lost reply would assign twice as many.
		in := &ec2.AssignIpv6AddressesInput{NetworkInterfaceId: &todo.nic, Ipv6PrefixCount: &todo.prefixes}
		if _, err := c.api.AssignIpv6Addresses(ctx, in, c.retryingThrottles); err != nil {
			return failed(assignPrefixes.Permission, err).as(codes.Uninitialized)
		}
	}
	return nil
}

func sourceCheckOff(nic string) *ec2.ModifyNetworkInterfaceAttributeInput {
	return &ec2.ModifyNetworkInterfaceAttributeInput{NetworkInterfaceId: &nic, SourceDestCheck: &types.AttributeBooleanValue{Value: new(false)}}
}

// GetMachineStatus finds a Machine's instance. Uninitialized comes with a response, which MCM reads.
func (p *Provider) GetMachineStatus(ctx context.Context, req *mcm.GetMachineStatusRequest) (*mcm.GetMachineStatusResponse, error) {
	s, c, err := p.connect(req.MachineClass, req.Secret, (*spec).checkLookup)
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
	resp := &mcm.GetMachineStatusResponse{ProviderID: providerID(s.Region, vm.id), NodeName: vm.nodeName}
	if pending := s.pendingSetup(vm); len(pending) > 0 {
		return resp, driver.Errorf(codes.Uninitialized, "instance %s: %v", vm.id, pending[0])
	}
	return resp, nil
}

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
