package gcp

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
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

// evidence is what a Machine says of where its VM is. Edits of its class and its Secret do not change that.
type evidence int

const (
	// noEvidence leaves the class's zone and the Secret's project.
	noEvidence evidence = iota
	// unsettledLaunch is a LastKnownState which says where an insert with an unknown outcome went.
	unsettledLaunch
	// storedID is a providerID. The VM that it names need not have the class's tags.
	storedID
)

// launchingPrefix, followed by a providerID, is the LastKnownState of an unsettledLaunch.
const launchingPrefix = "Creating "

// lookup finds one Machine's VM, in the zone that the evidence names.
type lookup struct {
	cluster
	machine  string
	evidence evidence
	// mayLag says that the last answer came from a list.
	mayLag bool
}

func (p *Provider) lookup(machine *v1alpha1.Machine, class *v1alpha1.MachineClass, secret *corev1.Secret) (*lookup, error) {
	c, err := p.cluster(class, secret)
	if err != nil {
		return nil, err
	}
	l := &lookup{cluster: c, machine: machine.Name}
	if z, ok := c.zoneOf(machine.Name, machine.Spec.ProviderID); ok {
		l.zone, l.evidence = z, storedID
	} else if z, ok := c.zoneOf(machine.Name, strings.TrimPrefix(machine.Status.LastKnownState, launchingPrefix)); ok {
		l.zone, l.evidence = z, unsettledLaunch
	}
	return l, nil
}

// find returns the VM, or nil if there is none. If the Machine's VM may be there but cannot be shown to be, it fails.
func (l *lookup) find(ctx context.Context) (vm *computepb.Instance, err error) {
	if l.evidence == noEvidence && !l.complete() || !resourceName.MatchString(l.machine) || !resourceName.MatchString(l.name) {
		return nil, nil
	}
	err = metrics.Call(lookUpInstance.Metric, func() (err error) {
		vm, err = l.read(ctx)
		return err
	})
	switch verdict := judge(err); {
	case verdict == unknownZone || verdict == closedZone && l.evidence != storedID:
		return nil, nil
	case verdict == closedZone:
		return nil, l.failure(codes.Internal, closedZoneCause+asUpstream(err))
	case err != nil:
		return nil, l.failure(codes.Internal, asUpstream(err))
	case vm == nil:
		return nil, nil
	case l.includes(vm) || l.evidence == storedID && !l.excludes(vm):
		return vm, nil
	case l.evidence == noEvidence:
		return nil, nil
	}
	return nil, l.inDoubt(vm)
}

// inDoubt is the error for a VM that is where the evidence says, but lacks the class's identity. Either the class's
// tags were edited, or the Machine's VM has gone and someone else has taken its name. Nothing tells which.
func (l *lookup) inDoubt(vm *computepb.Instance) error {
	field := "spec.providerID"
	if l.evidence == unsettledLaunch {
		field = "status.lastKnownState"
	}
	return l.failure(codes.FailedPrecondition, fmt.Sprintf("it is left alone, since its network tags do not show it to be of the class's cluster: %s; "+
		"if it is this Machine's, give it and the class the same cluster and role tags, and otherwise clear the Machine's %s",
		cmp.Or(l.changes(vm), "the class lacks one, or another cluster made the VM"), field))
}

func (l *lookup) failure(code codes.Code, cause string) error {
	// After most other codes, MCM drops the LastKnownState.
	if l.evidence == unsettledLaunch {
		code = codes.Unavailable
	}
	return driver.Errorf(code, "looking up VM %s in %s: %s", l.machine, l.zone, cause)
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
		return nil, l.failure(codes.Internal, err.Error())
	}
	return l.find(ctx)
}

// findSettled is find for a caller that would adopt the VM. Google shows a VM before it has found room for it, and
// takes it away if there is none. A Machine that adopted it would wait for a Node until its creation timeout.
func (l *lookup) findSettled(ctx context.Context) (*computepb.Instance, error) {
	for r := newRetries(); ; {
		vm, err := l.find(ctx)
		if vm == nil || l.evidence == storedID || !slices.Contains(transitional, vm.GetStatus()) || time.Since(r.start) > settlePatience {
			return vm, err
		}
		if err := gax.Sleep(ctx, r.backoff.Pause()); err != nil {
			return nil, l.failure(codes.Internal, fmt.Sprintf("it is still %s: %v", vm.GetStatus(), err))
		}
	}
}

func (l *lookup) notFound() error {
	return driver.Errorf(codes.NotFound, "zone %s has no VM %s of the class's cluster", tags.Quote(l.name), tags.Quote(l.machine))
}
