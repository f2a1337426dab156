package aws

import (
	"context"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
)

// DeleteMachine terminates a Machine's instance, and does not wait for it to end.
func (p *Provider) DeleteMachine(ctx context.Context, req *mcm.DeleteMachineRequest) (*mcm.DeleteMachineResponse, error) {
	s, c, err := p.connectTo(req.Machine, req.MachineClass, req.Secret)
	if err != nil {
		return nil, err
	}
	// MCM drops the LastKnownState that a failed delete does not return.
	kept := &mcm.DeleteMachineResponse{LastKnownState: req.Machine.Status.LastKnownState}
	h := p.lockHistory(req.Machine)
	defer h.Unlock()
	if req.Machine.Spec.ProviderID == "" && h.region != "" {
		if c, err = p.clientIn(h.region, req.Secret); err != nil {
			return kept, err
		}
	}
	ids, err := c.toTerminate(ctx, s, req.Machine, h)
	if err != nil {
		return kept, err
	}
	missed := len(ids) == 0
	// Each instance gets its own call, because one unknown ID would fail a shared call.
	for _, id := range ids {
		var known bool
		p.poll(ctx, func() bool {
			known, err = c.terminate(ctx, id)
			return known || err != nil
		})
		if err == nil && !known {
			err = c.checkAccount(ctx, id)
		}
		if err != nil {
			return kept, err
		}
		missed = missed || !known
	}
	if missed && (ctx.Err() != nil || h.mayBeHidden(p.clock.Now())) {
		return kept, errMayExist
	}
	// Forget the launch, so that a repeat of this call does not wait for the instance to appear.
	h.instanceID, h.showsBy, h.region = "", time.Time{}, ""
	return &mcm.DeleteMachineResponse{}, nil
}

// toTerminate returns the IDs of the Machine's instances. If there is a providerID, it never searches by name,
// because an orphan can have the same name as a live VM.
func (c *client) toTerminate(ctx context.Context, s *spec, machine *v1alpha1.Machine, h *history) ([]string, error) {
	if machine.Spec.ProviderID != "" {
		id, err := instanceID(machine.Spec.ProviderID)
		return []string{id}, err
	}
	found, err := c.byName(ctx, s, machine.Name)
	if err != nil {
		return nil, err
	}
	var ids []string
	for _, vm := range found {
		ids = append(ids, vm.id)
	}
	switch {
	case h.instanceID != "" && !slices.Contains(ids, h.instanceID):
		ids = append(ids, h.instanceID)
	case len(ids) == 0 && !h.showsBy.IsZero():
		// The class's cluster or role key may have been edited since a launch whose reply was lost.
		vm, err := h.lookUp(ctx, c, machine)
		if vm == nil {
			return nil, err
		}
		ids = append(ids, vm.id)
	}
	return ids, nil
}

// terminate reports whether EC2 knew the instance. It knows neither one that is long gone nor one that is very new.
func (c *client) terminate(ctx context.Context, id string) (known bool, err error) {
	err = metrics.Call(terminateInstances.Metric, func() error {
		_, err := c.api.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{id}}, c.retrying)
		if known = err == nil; known {
			c.sightings.Remove(id)
			return nil
		}
		f := failed(terminateInstances.Permission, err)
		if f.code == codeNoInstance {
			return nil
		}
		// Some EC2-compatible APIs answer a repeated termination with NotFound for one of the instance's interfaces.
		if f.aboutID() {
			if vm, _ := c.byID(ctx, id); vm != nil && vm.gone {
				known = true
				return nil
			}
		}
		return f.as(codes.Internal)
	})
	return known, err
}
