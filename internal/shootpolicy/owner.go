package shootpolicy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

const (
	// maxOwnerBytes bounds a providerConfig, both as JSON and as its part of the policy.
	maxOwnerBytes = 16 << 10
	// maxOwnerEntries is, for each kind and for claimKeys, as many tags as any cloud allows on a resource.
	maxOwnerEntries = 64
	// maxOwnerText is longer than any cloud's keys and values. It keeps messages short.
	maxOwnerText = 1024
)

// Owner is the part of a policy that comes from a Shoot's providerConfig. The zero value asks for nothing.
type Owner struct {
	// defaults holds values in which nothing is left to expand.
	defaults  tags.KindTags
	claimKeys []string
}

// ReadOwner reads a providerConfig's JSON, which may be nil. If there are problems, it returns the zero Owner.
// They do not depend on the landscape's policy.
func ReadOwner(rules *tags.Rules, raw []byte) (Owner, []Problem) {
	c, problems := decode(raw)
	owner, unusable := newOwner(rules, c)
	problems = append(problems, unusable...)
	policy, problem := owner.asPolicy()
	if policy == nil {
		return Owner{}, append(problems, problem)
	}
	// A refused entry in a policy holds back the removal of the operator's tags too, so none may get in.
	for _, p := range plans(rules, policy) {
		for _, e := range p.With(tags.Refused) {
			problems = append(problems, tagProblem(e, e.Why.String()))
		}
	}
	if len(problems) > 0 {
		return Owner{}, problems
	}
	return owner, nil
}

// newOwner leaves out the entries that no policy could hold, and returns a problem for each.
func newOwner(rules *tags.Rules, c config) (owner Owner, problems []Problem) {
	for _, pattern := range c.claimKeys {
		fault := Fault{code: badPattern, field: "claimKeys", value: pattern}
		if len(pattern) > maxOwnerText {
			problems = append(problems, fault.problem("claimKeys: %s is longer than %d bytes", tags.Quote(pattern), maxOwnerText))
		} else if err := policyfile.CheckKeyPattern(pattern); err != nil {
			problems = append(problems, fault.problem("claimKeys: %v", err))
		} else {
			owner.claimKeys = append(owner.claimKeys, pattern)
		}
	}
	for _, kind := range tags.Kinds {
		written, literal := *c.tags.Of(kind), map[string]string{}
		for _, key := range slices.Sorted(maps.Keys(written)) {
			switch e := (tags.Entry{Kind: kind, Key: key, Value: written[key]}); {
			case max(len(key), len(e.Value)) > maxOwnerText:
				problems = append(problems, tagProblem(e, fmt.Sprintf("the key or the value is longer than %d bytes", maxOwnerText)))
			case strings.Contains(key, "${"):
				problems = append(problems, tagProblem(e, "a key cannot hold ${"))
			case kind == tags.NIC && rules.NoNICTags:
				problems = append(problems, tagProblem(e, rules.Provider+" has no tags on NICs; remove it, or use the kind instance"))
			default:
				literal[key] = policyfile.Literal(e.Value)
			}
		}
		*owner.defaults.Of(kind) = literal
	}
	return owner, problems
}

// asPolicy returns the owner's part as a policy of its own, or else nil and the reason.
func (o Owner) asPolicy() (*tags.Policy, Problem) {
	if name, size := largestList(o.defaults, o.claimKeys); size > maxOwnerEntries {
		return nil, Fault{code: tooManyEntries, field: name}.problem("%s has more than the limit of %d entries", name, maxOwnerEntries)
	}
	spec := tags.PolicySpec{Defaults: o.defaults, ClaimKeys: o.claimKeys}
	text := spec.Marshal()
	if len(text) > maxOwnerBytes {
		return nil, Fault{code: tooLarge}.problem("as YAML it is larger than the limit of %d KiB", maxOwnerBytes>>10)
	}
	// Whatever the text, the sidecar must read exactly what was meant.
	policy, err := policyfile.Parse(text)
	if err != nil || !equality.Semantic.DeepEqual(policy.Spec, spec) {
		return nil, Fault{code: notStorable}.problem("a key or value in it cannot be stored in a policy; remove line breaks and control characters")
	}
	return policy, Problem{}
}

// Conflicts returns the owner's tags that the landscape's policy enforces with another value, or ignores. They do
// not make a providerConfig bad, since the operator can cause them at any time. The operator's policy wins.
func (o Owner) Conflicts(rules *tags.Rules, policy *tags.Policy) []Problem {
	var problems []Problem
	for _, p := range plans(rules, policy) {
		for _, e := range p.Entries {
			if e.Source != tags.FromDefaults || !o.Has(e.Kind, e.Key) {
				continue
			}
			if e.Outcome == tags.Denied {
				problems = append(problems, tagProblem(e, e.Why.String()))
			} else if enforced := contradicted(p, e); enforced != nil {
				problems = append(problems, tagProblem(e, "the operator's policy enforces "+tags.Quote(enforced.CloudKey+"="+enforced.CloudValue)+"; remove it"))
			}
		}
	}
	return problems
}

// contradicted returns the enforced entry that takes e's key for another tag on one of e's resources, or nil.
func contradicted(p *tags.Plan, e tags.Entry) *tags.Entry {
	for _, kind := range p.Kinds {
		enforced := p.Enforced(kind, e.CloudKey)
		if (e.Kind == kind || e.Kind == tags.VM) && enforced != nil && !p.Rules.SameTag(*enforced, e) {
			return enforced
		}
	}
	return nil
}

// Has reports whether the owner wrote this very key under this kind.
func (o Owner) Has(kind tags.Kind, key string) bool {
	_, ok := (*o.defaults.Of(kind))[key]
	return ok
}

// ClaimKeys returns the keys that the owner lets a PersistentVolumeClaim ask for.
func (o Owner) ClaimKeys() []string {
	return slices.Clone(o.claimKeys)
}

// overrides reports whether one of the operator's defaults must make way. Left in, another spelling of the key would
// collide with the owner's, and a narrower kind would win over the owner's vm.
func (o Owner) overrides(rules *tags.Rules, kind tags.Kind, key string) bool {
	rivals := slices.Collect(maps.Keys(*o.defaults.Of(kind)))
	if kind != tags.Volume {
		rivals = slices.AppendSeq(rivals, maps.Keys(o.defaults.VM))
	}
	return slices.ContainsFunc(rivals, func(rival string) bool { return cloudKey(rules, rival) == cloudKey(rules, key) })
}

func cloudKey(rules *tags.Rules, key string) string {
	if rules.MapKey != nil {
		key = rules.MapKey(key)
	}
	return rules.Fold(key)
}

// plans returns what a policy alone does to a machine and to a volume. The names only fill the built-in variables.
func plans(rules *tags.Rules, policy *tags.Policy) []*tags.Plan {
	operator := tags.Operator{Policy: policy, Namespace: "namespace"}
	return []*tags.Plan{
		tags.NewPlan(rules, tags.Request{Pool: "pool"}, tags.Class{}, operator),
		tags.NewVolumePlan(rules, tags.VolumeClaim{Namespace: "namespace", Name: "claim"}, operator),
	}
}
