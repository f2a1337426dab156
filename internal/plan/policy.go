package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/internal/manifest"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// addSecret does not stop at an unreadable policy, since other namespaces have policies of their own.
func (b *builder) addSecret(object manifest.Object) error {
	policy, err := policyIn(object)
	if err != nil {
		return err
	}
	if err := policy.unreadable(); err != nil {
		b.Problems = append(b.Problems, Problem{code: unreadablePolicy, subject: policy.origin, why: err.Error()})
	}
	b.refuseSettings(policy)
	b.secrets = append(b.secrets, policy)
	b.secretIndex.add(object, policy)
	return nil
}

// policyFor returns the policy for the Machines of a namespace, which may be unknown, or nil.
func (b *builder) policyFor(namespace, file string) *PolicyFile {
	secret := b.secretIndex.find(tags.PolicySecret, namespace, file)
	policy := cmp.Or(b.Policy, secret)
	if b.secretsFirst {
		policy = cmp.Or(secret, b.Policy)
	}
	if policy != nil {
		policy.used = true
	}
	return policy
}

// noteUnusedSecrets catches a policy that misses its pools because one of the namespaces is mistyped.
func (b *builder) noteUnusedSecrets() {
	if !slices.ContainsFunc(b.Pools, func(p Pool) bool { return p.Policy == "" }) {
		return
	}
	for _, secret := range b.secrets {
		if !secret.used {
			b.skip(secret.origin + ": no pool in the input is in its namespace; pass it with --policy to apply it to all")
		}
	}
}

// operatorFor returns what the operator decides for a pool that is not a Shoot's worker.
func (b *builder) operatorFor(pool *Pool) (tags.Operator, error) {
	operator := tags.Operator{Namespace: cmp.Or(pool.Namespace, "default"), AllowNetwork: b.AllowNetworkTags}
	policy := b.policyFor(pool.Namespace, pool.File)
	if policy == nil {
		return operator, nil
	}
	if _, err := policy.Standalone(); err != nil && policy == b.Policy {
		return operator, fmt.Errorf("%s %s is no Shoot: %w", pool.Kind, pool.Name, err)
	}
	pool.Policy, operator.Policy = policy.origin, policy.read
	if pool.Namespace == "" {
		noteStandIn(pool, policy.read.Spec, "namespace", operator.Namespace)
	}
	return operator, nil
}

// noteStandIn says what takes the place of a variable that the policy uses and that the input does not give.
func noteStandIn(pool *Pool, spec tags.PolicySpec, variable, value string) {
	if _, given := spec.Variables[variable]; given {
		return
	}
	for _, kind := range tags.Kinds {
		for _, text := range slices.Concat(slices.Collect(maps.Values(*spec.Enforced.Of(kind))), slices.Collect(maps.Values(*spec.Defaults.Of(kind)))) {
			if strings.Contains(text, "${"+variable+"}") {
				pool.Notes = append(pool.Notes, fmt.Sprintf("the input does not give ${%s}, so %s stands in for it", variable, tags.Quote(value)))
				return
			}
		}
	}
}

// plan fills a pool, and adds the policy's tags for persistent volumes once for each namespace.
func (b *builder) plan(pool *Pool, rules *tags.Rules, request tags.Request, class tags.Class, operator tags.Operator) error {
	b.fill(pool, tags.NewPlan(rules, request, class, operator), class)
	pool.policy = operator.Policy
	if operator.Policy.Paused() {
		pool.Notes = append(pool.Notes, "the policy is paused, so only new VMs get these tags")
	}
	place := [2]string{rules.Provider, operator.Namespace}
	// A policy that stops tagging volumes takes its tags off them.
	concernsVolumes := operator.Policy.TagsVolumes() || b.volumesInBase[place] && operator.Policy.InForce()
	if !concernsVolumes || b.webhook || b.volumesPlanned[place] {
		return nil
	}
	b.volumesPlanned[place] = true

	volumes := Pool{File: pool.File, Kind: "PersistentVolumes", Name: operator.Namespace, Cloud: rules.Provider, Policy: pool.Policy, Entries: []Entry{}, Rules: rules}
	volumes.object, volumes.policy = pool.object, operator.Policy
	claim := tags.VolumeClaim{Namespace: "default", Name: "data"}
	p := tags.NewVolumePlan(rules, claim, operator)
	volumes.plan = p
	for _, e := range p.Entries {
		noteSpace(&volumes, e)
		volumes.Entries = append(volumes.Entries, describe(e, rules))
	}
	volumes.Slots = Slots{Used: rules.Slots(p.Tags(tags.Volume, nil)), Limit: rules.MaxTags}
	if volumes.Slots.Used > rules.MaxTags {
		volumes.Problems = []Problem{{code: tooManyVolumeTags, why: fmt.Sprintf("%s allows %d tags on a volume; remove some", rules.Provider, rules.MaxTags)}}
	}
	noteStandIn(&volumes, operator.Policy.Spec, "claim", claim.Name)
	noteStandIn(&volumes, operator.Policy.Spec, "claimNamespace", claim.Namespace)
	return b.keep(&b.Volumes, volumes)
}
