package gcp

import (
	"context"
	"slices"
	"time"

	"cloud.google.com/go/compute/apiv1/computepb"
	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"github.com/googleapis/gax-go/v2"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/providerspec"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const (
	// listLag is the longest that a recorded list took to show a change.
	listLag = 2 * time.Second
	// settlePatience is how long a lookup waits to see whether a launch that is under way succeeds.
	settlePatience = time.Minute

	lookupFields = "name,labels,tags/items,status"
)

// A new VM passes through the first two of these statuses, and through the others if it fails.
var transitional = []string{"PROVISIONING", "STAGING", "STOPPING", "DEPROVISIONING"}

// cluster is a class's VMs in one zone.
type cluster struct {
	zone
	membership
}

func (p *Provider) cluster(class *v1alpha1.MachineClass, secret *corev1.Secret) (cluster, error) {
	where, err := providerspec.Decode[placement](class.ProviderSpec.Raw)
	if err != nil {
		return cluster{}, err
	}
	z, err := p.connect(where.Zone, secret)
	return cluster{zone: z, membership: membershipOf(where.Tags)}, err
}

// lookup finds one Machine's VM.
type lookup struct {
	cluster
	machine string
	// byID says that the zone is the one in the Machine's providerID, so that the VM need not have the class's tags.
	byID bool
	// mayLag says that the last answer came from a list.
	mayLag bool
}

func (p *Provider) lookup(machine *v1alpha1.Machine, class *v1alpha1.MachineClass, secret *corev1.Secret) (*lookup, error) {
	c, err := p.cluster(class, secret)
	if err != nil {
		return nil, err
	}
	l := &lookup{cluster: c, machine: machine.Name}
	l.zone, l.byID = c.zoneOf(machine.Name, machine.Spec.ProviderID)
	return l, nil
}

// find returns the VM, or nil if there is none.
func (l *lookup) find(ctx context.Context) (vm *computepb.Instance, err error) {
	if !l.byID && !l.complete() || !resourceName.MatchString(l.machine) || !resourceName.MatchString(l.name) {
		return nil, nil
	}
	err = metrics.Call(lookUpInstance.Metric, func() (err error) {
		vm, err = l.read(ctx)
		return err
	})
	switch {
	case judge(err) == unknownZone:
		return nil, nil
	case err != nil:
		return nil, driver.Errorf(codes.Internal, "looking up VM %s: %s", l.machine, asUpstream(err))
	case vm != nil && (l.includes(vm) || l.byID && !l.excludes(vm)):
		return vm, nil
	}
	return nil, nil
}

// read gets the VM, which unlike a list does not lag. The upstream provider only lists, so a role may lack that right.
func (l *lookup) read(ctx context.Context) (vm *computepb.Instance, err error) {
	if !l.mayLag {
		err = withRetries(ctx)(func(ctx context.Context) (err error) {
			vm, err = l.getInstance(ctx, l.machine, lookupFields)
			return err
		})
		if gone(err, "instances", l.machine) {
			return nil, nil
		}
		if l.mayLag = judge(err) == denied; !l.mayLag {
			return vm, err
		}
	}
	err = l.instancePages(nameFilter(l.machine), lookupFields, func(listed *computepb.Instance) {
		if listed.GetName() == l.machine {
			vm = listed
		}
	}).all(withRetries(ctx))
	return vm, err
}

// findDespiteLag is find for a caller that would leave a new VM behind if it missed it.
func (l *lookup) findDespiteLag(ctx context.Context) (*computepb.Instance, error) {
	vm, err := l.find(ctx)
	if vm != nil || err != nil || !l.mayLag {
		return vm, err
	}
	if err := gax.Sleep(ctx, listLag); err != nil {
		return nil, driver.Errorf(codes.Internal, "looking up VM %s: %v", l.machine, err)
	}
	return l.find(ctx)
}

// findSettled is find for a caller that would adopt the VM. Google shows a VM before it has found room for it, and
// takes it away if there is none. A Machine that adopted it would wait for a Node until its creation timeout.
func (l *lookup) findSettled(ctx context.Context) (*computepb.Instance, error) {
	for r := newRetries(); ; {
		vm, err := l.find(ctx)
		if vm == nil || l.byID || !slices.Contains(transitional, vm.GetStatus()) || time.Since(r.start) > settlePatience {
			return vm, err
		}
		if err := gax.Sleep(ctx, r.backoff.Pause()); err != nil {
			return nil, driver.Errorf(codes.Internal, "waiting for VM %s, which is %s: %v", l.machine, vm.GetStatus(), err)
		}
	}
}

func (l *lookup) notFound() error {
	return driver.Errorf(codes.NotFound, "zone %s has no VM %s of the class's cluster", tags.Quote(l.name), tags.Quote(l.machine))
}
