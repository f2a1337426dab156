package audit

import (
	"context"
	"fmt"

	"github.com/mcm-driver/mcm-driver/internal/cluster"
	"github.com/mcm-driver/mcm-driver/internal/extensionstate"
	"github.com/mcm-driver/mcm-driver/internal/plan"
	"github.com/mcm-driver/mcm-driver/internal/shootpolicy"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Preview is a policy that is not in force, by which an audit judges in place of each namespace's own.
type Preview struct {
	Policy *plan.PolicyFile
	Clouds plan.Clouds
	// ReadShoot returns nil for a namespace that is no Shoot's control plane.
	ReadShoot func(ctx context.Context, namespace string) (*cluster.Shoot, error)
}

// policyFor returns what would be in a namespace's Secret, and notes how that came about.
func (p *Preview) policyFor(ctx context.Context, n *Namespace) (*tags.Policy, error) {
	shoot, err := p.ReadShoot(ctx, n.Name)
	if err != nil {
		return nil, err
	}
	note := "This is a preview of " + p.Policy.String()
	if shoot == nil {
		policy, err := p.Policy.Standalone()
		if err != nil {
			return nil, fmt.Errorf("the namespace has no Cluster, so it is no Shoot's: %w", err)
		}
		n.notes = append(n.notes, note+".")
		return policy, nil
	}

	if err := p.Clouds.Check(shoot.Cloud); err != nil {
		return nil, fmt.Errorf("the Shoot's provider: %w", err)
	}
	if err := p.Policy.RefusedByExtension(); err != nil && shoot.OptedIn {
		return nil, err
	}
	operator, err := p.Policy.Landscape().Resolve(shoot.Facts)
	if err != nil {
		return nil, err
	}
	if overrides := p.Policy.Landscape().OverridesFor(shoot.Facts); overrides != "" {
		note += ", with " + overrides
	}
	n.notes = append(n.notes, note+".")
	if !shoot.OptedIn {
		n.notes = append(n.notes, "The Shoot does not have the extension "+shootpolicy.ExtensionType+", and was judged as if it had opted in.")
	}
	rules := p.Clouds.Find(shoot.Cloud)
	owner, problems := shootpolicy.ReadOwner(rules, shoot.ProviderConfig)
	if len(problems) > 0 {
		n.notes = append(n.notes, "The last good providerConfig was used, as the extension does, because of: "+problems[0].Message)
		state, err := extensionstate.Decode(shoot.State)
		if err != nil {
			return nil, err
		}
		owner, _ = shootpolicy.ReadOwner(rules, state.ProviderConfig)
	}
	return shootpolicy.Merge(rules, operator, shoot.Facts, owner)
}
