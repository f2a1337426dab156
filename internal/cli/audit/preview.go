package audit

import (
	"context"
	"fmt"

	"github.com/mcm-driver/mcm-driver/internal/extensionstate"
	"github.com/mcm-driver/mcm-driver/internal/shootpolicy"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// previewedPolicy returns what would be in the namespace's Secret, and notes how that came about.
func (n *namespaceAudit) previewedPolicy(ctx context.Context) (*tags.Policy, error) {
	shoot, err := n.ReadShoot(ctx, n.Name)
	if err != nil {
		return nil, err
	}
	note := "This is a preview of " + n.Preview.String()
	if shoot == nil {
		policy, err := n.Preview.Standalone()
		if err != nil {
			return nil, fmt.Errorf("the namespace has no Cluster, so it is no Shoot's: %w", err)
		}
		n.notes = append(n.notes, note+".")
		return policy, nil
	}

	if err := n.Clouds.Check(shoot.Cloud); err != nil {
		return nil, fmt.Errorf("the Shoot's provider: %w", err)
	}
	if err := n.Preview.RefusedByExtension(); err != nil && shoot.OptedIn {
		return nil, err
	}
	operator, err := n.Preview.Landscape().Resolve(shoot.Facts)
	if err != nil {
		return nil, err
	}
	if overrides := n.Preview.Landscape().OverridesFor(shoot.Facts); overrides != "" {
		note += ", with " + overrides
	}
	n.notes = append(n.notes, note+".")
	if !shoot.OptedIn {
		n.notes = append(n.notes, "The Shoot does not have the extension "+shootpolicy.ExtensionType+", and was judged as if it had opted in.")
	}
	rules := n.Clouds.Find(shoot.Cloud)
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
