package aws

import (
	"context"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// InitializeMachine turns off source/destination checks and assigns IPv6 prefixes, as the class asks.
func (p *Provider) InitializeMachine(ctx context.Context, req *mcm.InitializeMachineRequest) (*mcm.InitializeMachineResponse, error) {
	s, c, err := p.connectTo(req.Machine, req.MachineClass, req.Secret)
	if err != nil {
		return nil, err
	}
	h := p.lockHistory(req.Machine)
	defer h.Unlock()
	readAt := p.clock.Now()
	found, err := c.byMachine(ctx, s, req.Machine)
	if driver.CodeOf(err) == codes.NotFound {
		return nil, driver.Errorf(codes.Uninitialized, "%s", driver.AsError(err).Message)
	}
	if err != nil {
		return nil, err
	}
	vm := found[0]
	if err := s.checkInterfaces(vm, readAt); err != nil {
		return nil, err
	}
	pending := s.pendingSetup(vm)
	for _, todo := range pending {
		if todo.disableCheck {
			if err := c.disableSourceCheck(ctx, todo.nic); err != nil {
				return nil, err
			}
		}
		if err := p.assignPrefixes(ctx, c, h, todo, readAt); err != nil {
			return nil, err
		}
	}
	if slices.ContainsFunc(pending, setup.lacksPrefixes) {
		if err := p.awaitPrefixes(ctx, c, s, vm); err != nil {
			return nil, err
		}
	}
	return &mcm.InitializeMachineResponse{ProviderID: providerID(c.region, vm.id), NodeName: vm.nodeName}, nil
}

// checkInterfaces fails while a lookup may have left out an interface that needs setup. An older instance may really have
// fewer than its class, which can have been edited.
func (s *spec) checkInterfaces(vm *instance, now time.Time) error {
	incomplete := len(vm.nics) == 0 || vm.isNew(now) && len(vm.nics) < len(s.NetworkInterfaces)
	if incomplete && (s.disablesSourceCheck() || s.wantsPrefixes()) {
		return driver.Errorf(codes.Uninitialized, "instance %s lists %d of its %d network interfaces so far", vm.id, len(vm.nics), len(s.NetworkInterfaces))
	}
	return nil
}

// setup is what one network interface still needs after launch.
type setup struct {
	nic          string
	disableCheck bool
	// prefixes is how many the class asks for, and shown how many of them the lookup showed.
	prefixes, shown int32
}

func (s *spec) pendingSetup(vm *instance) []setup {
	var pending []setup
	for _, nic := range vm.nics {
		todo := setup{nic: nic.id, disableCheck: nic.checksSource && s.disablesSourceCheck(), shown: nic.prefixes}
		for i, declared := range s.NetworkInterfaces {
			if s.nicSlot(i) == nic.slot {
				todo.prefixes = declared.IPv6PrefixCount
			}
		}
		if todo.disableCheck || todo.lacksPrefixes() {
			pending = append(pending, todo)
		}
	}
	return pending
}

func (s setup) lacksPrefixes() bool {
	return s.shown < s.prefixes
}

func (s setup) undone(vm *instance) error {
	if s.disableCheck {
		return driver.Errorf(codes.Uninitialized, "instance %s: the source/destination check is still on for %s", vm.id, s.nic)
	}
	return driver.Errorf(codes.Uninitialized, "instance %s: %s lacks %d of its IPv6 prefixes", vm.id, s.nic, s.prefixes-s.shown)
}

func (c *client) disableSourceCheck(ctx context.Context, nic string) error {
	err := metrics.Call(modifyNIC.Metric, func() error {
		_, err := c.api.ModifyNetworkInterfaceAttribute(ctx, sourceCheckOff(nic), c.retrying)
		return err
	})
	if err != nil {
		return failed(modifyNIC.Permission, err).as(codes.Uninitialized)
	}
	return nil
}

func sourceCheckOff(nic string) *ec2.ModifyNetworkInterfaceAttributeInput {
	return &ec2.ModifyNetworkInterfaceAttributeInput{NetworkInterfaceId: &nic, SourceDestCheck: &types.AttributeBooleanValue{Value: new(false)}}
}

// assignments is what this process knows of a Machine's IPv6 prefixes, beyond what lookups show. EC2 adds prefixes with
// each request, lookups lag behind it, and a Node with more prefixes than it should have gets no pod range.
type assignments struct {
	// assigned holds how many prefixes each interface had after the last request that EC2 confirmed.
	assigned map[string]int32
	// Before settledBy, lookups may miss the effect of a request whose outcome is unknown.
	settledBy time.Time
}

// mayMissAssignment reports whether a lookup at this time may have missed a request that is not counted in assigned.
// Unless this process created the instance, an earlier one may have sent such a request.
func (h *history) mayMissAssignment(readAt time.Time) bool {
	return readAt.Before(h.settledBy) || h.lastCreate != createSucceeded && readAt.Before(h.since.Add(lookupLag))
}

// assignPrefixes asks for the prefixes that an interface is known to lack.
func (p *Provider) assignPrefixes(ctx context.Context, c *client, h *history, todo setup, readAt time.Time) error {
	lacking := todo.prefixes - max(todo.shown, h.assigned[todo.nic])
	if lacking <= 0 || h.mayMissAssignment(readAt) {
		return nil
	}
	in := &ec2.AssignIpv6AddressesInput{NetworkInterfaceId: &todo.nic, Ipv6PrefixCount: &lacking}
	if _, err := c.api.AssignIpv6Addresses(ctx, in, c.retryingThrottles); err != nil {
		f := failed(assignPrefixes.Permission, err)
		if !f.definite() {
			h.settledBy = p.clock.Now().Add(lookupLag)
		}
		return f.as(codes.Uninitialized)
	}
	if h.assigned == nil {
		h.assigned = map[string]int32{}
	}
	h.assigned[todo.nic] = todo.prefixes
	return nil
}

// awaitPrefixes fails unless a lookup soon shows all of the instance's prefixes.
func (p *Provider) awaitPrefixes(ctx context.Context, c *client, s *spec, vm *instance) (err error) {
	p.poll(ctx, func() bool {
		var seen *instance
		if seen, err = c.byID(ctx, vm.id); err != nil {
			return true
		}
		if seen == nil || len(seen.nics) < len(vm.nics) || slices.ContainsFunc(s.pendingSetup(seen), setup.lacksPrefixes) {
			err = driver.Errorf(codes.Uninitialized, "EC2 does not show the IPv6 prefixes of instance %s yet", vm.id)
		}
		return err == nil
	})
	return err
}
