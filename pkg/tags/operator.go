package tags

import "slices"

// PolicyLacks reports whether there is a policy that is known not to have a key for a kind of resource. That is not known
// while the policy has a mistake, which may be the key's new name.
func (p *Plan) PolicyLacks(kind Kind, cloudKey string) bool {
	return p.Operator.Policy.InForce() && !p.policyInDoubt && !slices.ContainsFunc(p.Entries, func(e Entry) bool {
		return e.Source.author().IsPolicy() && e.Kind.Reaches(kind) && p.Rules.Fold(e.CloudKey) == p.Rules.Fold(cloudKey)
	})
}

// Forbids reports whether the operator bars a pool, class or claim from a key: it is a network tag that
// --allow-network-tags does not list, a volume's key that claimKeys does not list, or an enforced key in another case.
func (p *Plan) Forbids(kind Kind, cloudKey string, by Author) bool {
	if kind == Network {
		return by == ByPool && !p.allows(cloudKey)
	}
	enforced := p.Enforced(kind, cloudKey)
	return kind == Volume && !p.claimKeys.match(p.Rules.Fold(cloudKey)) ||
		enforced != nil && enforced.Outcome == Applied && p.Rules.Fold(enforced.CloudKey) != p.Rules.Fold(cloudKey)
}

// Ignoring returns the function that Plan.Ignores is under a policy with these patterns.
func (r *Rules) Ignoring(patterns []string) func(cloudKey string) bool {
	return (&Plan{Rules: r, ignored: r.keyPatterns(patterns, r.foldForPolicy)}).Ignores
}
