package aws

import (
	"context"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/calls"
)

// account implements driver.Account for one region.
type account struct {
	client *client
	region string
	pacer  *calls.Pacer
}

// Account opens the class's region.
func (p *Provider) Account(class *v1alpha1.MachineClass, secret *corev1.Secret, patience time.Duration) (driver.Account, error) {
	s, c, err := p.connect(class, secret, (*spec).checkRegion)
	if err != nil {
		return nil, err
	}
	return p.newAccount(c, s.Region, patience), nil
}

func (p *Provider) newAccount(c *client, region string, patience time.Duration) *account {
	return &account{client: c, region: region, pacer: p.budgets.Pacer(c.quotaOwner, region, patience)}
}

func (a *account) Place() string {
	return a.region
}

// BatchSize is half of EC2's documented limit on the resources of one CreateTags or DeleteTags, which is reported to
// refuse large requests within that limit.
func (*account) BatchSize() int {
	return 500
}

// call makes one paced request. Its error is a *failure, unless it is driver.Postponed or the credentials are refused.
func (a *account) call(ctx context.Context, op calls.Operation, request func(context.Context) error) error {
	return a.pacer.Call(ctx, op, func(ctx context.Context) error {
		err := request(ctx)
		if err == nil {
			return nil
		}
		switch f := failed(op.Permission, err); {
		case f.throttled():
			return &calls.Throttle{RetryAfter: f.retryAfter}
		case f.badLogin:
			refusal := driver.Refusal(driver.PermissionDenied, f.Error())
			// The credentials are refused for every resource, so the pass need not try others.
			refusal.WholeKind = true
			return refusal
		default:
			return f
		}
	})
}
