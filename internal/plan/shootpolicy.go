package plan

import (
	"fmt"
	"slices"

	"github.com/mcm-driver/mcm-driver/internal/shootpolicy"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// shootOperator makes a Shoot's policy as the Gardener extension does, from the operator's and the Shoot's own
// providerConfig. What holds for all workers is added to common.
func (b *builder) shootOperator(common *Pool, s workerSet, rules *tags.Rules) (operator tags.Operator, owner shootpolicy.Owner, err error) {
	operator = tags.Operator{Policy: b.finished, Namespace: s.shoot.TechnicalID, AllowNetwork: b.AllowNetworkTags}
	if b.webhook {
		return operator, owner, nil
	}
	policy := b.policyFor(s.shoot.TechnicalID, s.File)
	var problems []shootpolicy.Problem
	switch {
	case policy != nil && policy != b.Policy && policy.read.Err() != nil:
		common.Policy, operator.Policy = policy.origin, policy.read
		return operator, owner, nil //nolint:nilerr // addSecret has reported the unreadable policy, and the other Shoots go on.
	case s.extension != nil && s.extension.Disabled:
		common.Notes = append(common.Notes, "the extension "+shootpolicy.ExtensionType+" is disabled, so its providerConfig is left out, "+
			"and no tag is applied unless the operator runs the driver by other means")
	case s.extension != nil:
		owner, problems = shootpolicy.ReadOwner(rules, s.extension.providerConfig())
	case policy == nil:
		return operator, owner, nil
	}
	var spec tags.PolicySpec
	if policy != nil {
		common.Policy, spec = policy.origin, policy.spec
	}
	if operator.Policy, err = shootpolicy.Merge(rules, shootpolicy.OperatorPart{Spec: spec}, s.shoot, owner); err != nil {
		return operator, owner, s.Errorf("its policy is unreadable: %w", err)
	}
	for _, problem := range append(problems, owner.Conflicts(rules, operator.Policy)...) {
		common.Problems = append(common.Problems, Problem{
			code: badProviderConfig, prefix: "the providerConfig of " + shootpolicy.ExtensionType, subject: fmt.Sprintf("%#v", problem.Fault), why: problem.Message,
		})
	}
	values := s.shoot.Variables()
	values["namespace"] = operator.Namespace
	for _, variable := range s.guessed {
		noteStandIn(common, spec, variable, values[variable])
	}
	return operator, owner, nil
}

// attributeToOwner tells the defaults that come from a Shoot's providerConfig from the operator's.
func attributeToOwner(entries []Entry, owner shootpolicy.Owner) {
	for i, e := range entries {
		owns := func(kind tags.Kind) bool { return kind.String() == e.Kind && owner.Has(kind, e.Key) }
		if e.Source == tags.FromDefaults.String() && slices.ContainsFunc(tags.Kinds, owns) {
			entries[i].Source = FromProviderConfig
		}
	}
}
