package aws

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"k8s.io/utils/clock"

	"github.com/mcm-driver/mcm-driver/pkg/providers/access"
)

// WithoutPauses makes lifecycle calls retry at once.
func (p *Provider) WithoutPauses() *Provider {
	p.pause = time.Millisecond
	return p
}

// WithClock replaces the real clock.
func (p *Provider) WithClock(c clock.PassiveClock) *Provider {
	p.clock = c
	return p
}

// Needs returns the permissions in the table of operations.
func Needs() (needs []access.Need) {
	for _, n := range allNeeds() {
		needs = append(needs, n.Need)
	}
	return needs
}

// CallOutsideTheTable tries an action that the provider does not use.
func (p *Provider) CallOutsideTheTable(ctx context.Context) error {
	_, err := p.newClient("eu-west-1", login{keyID: "fake", secretKey: "fake"}).api.DescribeTags(ctx, &ec2.DescribeTagsInput{})
	return err
}

// FieldTable is the table of fields.
var FieldTable = &fieldTable

// The times that tests step over.
const (
	LookupLag       = lookupLag
	NewInstanceAge  = newInstanceAge
	FailureLifetime = failureLifetime
	LoginGrace      = loginGrace
)
