package azure

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/calls"
)

// resourceGroup implements driver.Account.
type resourceGroup struct {
	scope
	place string
	pacer *calls.Pacer
	// hourlyLimits is set for China and Government.
	hourlyLimits bool
	waits        waits
	gates        map[driver.Kind]*gate
	disks        *diskNotes
	// keepsBodies makes each record keep the reply that it was made from.
	keepsBodies bool
}

// Account opens the resource group of a class.
func (p *Provider) Account(class *v1alpha1.MachineClass, secret *corev1.Secret, patience time.Duration) (driver.Account, error) {
	s, group, err := p.open(class, secret)
	if err != nil {
		return nil, err
	}
	return p.resourceGroup(s, group, patience), nil
}

func (p *Provider) resourceGroup(s *spec, group scope, patience time.Duration) *resourceGroup {
	g := &resourceGroup{
		scope:        group,
		place:        s.cloudName() + "/" + region(s.Location) + "/" + strings.ToLower(s.ResourceGroup),
		hourlyLimits: s.cloudName() != publicCloud,
		waits:        p.waits,
		gates:        map[driver.Kind]*gate{},
		disks:        &diskNotes{byName: map[diskName]diskNote{}},
	}
	// The hourly limits are for all of a subscription's regions together.
	quotaRegion := region(s.Location)
	if g.hourlyLimits {
		quotaRegion = s.cloudName()
	}
	g.pacer = p.budgets.Pacer(strings.ToLower(group.subscription), quotaRegion, patience)
	for kind := range resourceTypes {
		g.gates[kind] = newGate(patience)
	}
	return g
}

// sibling returns another resource group of the subscription, which shares this one's rate limits.
func (g *resourceGroup) sibling(name string) *resourceGroup {
	other := *g
	other.group = name
	return &other
}

// Place includes the region, since each has its own quotas.
func (g *resourceGroup) Place() string {
	return g.place
}

// BatchSize is 1: Azure documents no write to several resources.
func (*resourceGroup) BatchSize() int {
	return 1
}

// Check is nil, since Azure has no dry run of a tag write.
func (*resourceGroup) Check(context.Context, driver.Change) error {
	return nil
}

// exchange sends a request once, and decodes the body of a 200 into reply. Its error is a *failure, or a
// *calls.Throttle for the Pacer.
func (g *resourceGroup) exchange(ctx context.Context, r request, reply any) (status int, header http.Header, _ error) {
	// The SDK's own retries would bypass the rate limit.
	resp, err := g.roundTrip(policy.WithRetryOptions(ctx, policy.RetryOptions{MaxRetries: -1, TryTimeout: time.Minute}), r, http.StatusOK, http.StatusAccepted)
	if err == nil {
		defer resp.Body.Close()
		if resp.StatusCode == http.StatusOK {
			err = runtime.UnmarshalAsJSON(resp, reply)
		}
	}
	if err != nil {
		return 0, nil, asFailure(err).orThrottle(r.op)
	}
	return resp.StatusCode, resp.Header, nil
}

// paced makes a request within the limits of the class's cloud.
func (g *resourceGroup) paced(ctx context.Context, op *operation, send func(context.Context) error) error {
	call := op.Operation
	if g.hourlyLimits {
		call.Quotas = append([]calls.Quota{hourly[op.Quotas[0]]}, op.Quotas[1:]...)
	}
	return g.pacer.Call(ctx, call, send)
}

// read is a paced GET of something that may be absent, which counts as a success.
func (g *resourceGroup) read(ctx context.Context, op *operation, link string, reply any) (found bool, _ error) {
	err := g.paced(ctx, op, func(ctx context.Context) error {
		_, _, err := g.exchange(ctx, op.at(link), reply)
		if found = err == nil; found || asFailure(err).absent() {
			return nil
		}
		return err
	})
	if err != nil && ctx.Err() != nil {
		return false, errInterrupted
	}
	return found, explain(op.Permission, err)
}

// get reads one resource directly, which cannot be stale. It returns nil if there is none.
func (g *resourceGroup) get(ctx context.Context, api *api, name string) (*record, error) {
	return g.getAt(ctx, api, g.resourceLink(api, name))
}

func (g *resourceGroup) getAt(ctx context.Context, api *api, link string) (*record, error) {
	var body resourceBody
	if found, err := g.read(ctx, api.get, link, &body); !found {
		return nil, err
	}
	// An empty reply would pass for a resource without tags.
	if body.Name == "" {
		return nil, errNoResource
	}
	return g.record(&body), nil
}
