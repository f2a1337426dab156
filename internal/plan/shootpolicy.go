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
	case s.enrolment == disabled:
		return operator, owner, nil
	case policy != nil && policy != b.Policy && policy.read.Err() != nil:
		common.Policy, operator.Policy = policy.origin, policy.read
		return operator, owner, nil //nolint:nilerr // addSecret has reported the unreadable policy, and the other Shoots go on.
	case s.extension != nil:
		owner, problems = shootpolicy.ReadOwner(rules, s.extension.providerConfig())
	case policy == nil:
		return operator, owner, nil
	}
	var part shootpolicy.OperatorPart
	if policy != nil {
		b.judgeForExtension(policy, s)
		if part, err = s.resolve(common, policy); err != nil {
			common.Problems = append(common.Problems, Problem{code: unreadablePolicy, why: err.Error() + "; the extension would leave it the policy that it has"})
			operator.Policy = tags.UnreadablePolicy("", err)
			return operator, shootpolicy.Owner{}, nil
		}
	}
	if operator.Policy, err = shootpolicy.Merge(rules, part, s.shoot, owner); err != nil {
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
		noteStandIn(common, part.Spec, variable, values[variable])
	}
	return operator, owner, nil
}

// resolve returns the operator's part for a Shoot, and says in common where it comes from.
func (s *workerSet) resolve(common *Pool, policy *PolicyFile) (shootpolicy.OperatorPart, error) {
	common.Policy = policy.origin
	if overrides := policy.landscape.OverridesFor(s.shoot); overrides != "" {
		common.Policy += ", with " + overrides
	}
	for _, fact := range s.guessed {
		if policy.landscape.ChoosesBy(fact) {
			common.Notes = append(common.Notes, fmt.Sprintf("the input does not give the %s, so the overrides were matched against %s", fact, tags.Quote(s.shoot.Variables()[fact])))
		}
	}
	return policy.landscape.Resolve(s.shoot)
}

// judgeForExtension reports, once, why a policy that stands alone could not be the landscape's. That is a refusal only
// if a Shoot shows that the extension is in use, and if no other way to write the same policy would do.
func (b *builder) judgeForExtension(policy *PolicyFile, s workerSet) {
	if err := policy.RefusedByExtension(); err != nil && s.extension != nil {
		if problem := (Problem{code: unreadablePolicy, why: err.Error()}); !slices.Contains(b.Problems, problem) {
			b.Problems = append(b.Problems, problem)
		}
	} else if err != nil {
		b.note(err.Error())
	}
	if policy.refusedAsValue != nil && (s.extension != nil || policy.landscape.HasOverrides()) {
		b.note(fmt.Sprintf("%s: before it goes into the Extension, change %v", policy.origin, policy.refusedAsValue))
	}
}

func (b *builder) note(text string) {
	if !slices.Contains(b.Notes, text) {
		b.Notes = append(b.Notes, text)
	}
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
