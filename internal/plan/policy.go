package plan

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/internal/manifest"
	"github.com/mcm-driver/mcm-driver/internal/shootpolicy"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

// maxPolicyFile leaves room for a Secret that holds the largest policy, and kubectl's copy of it.
const maxPolicyFile = 1 << 20

// PolicyFile is the operator's policy as a file gives it.
type PolicyFile struct {
	// origin names the file, and the Secret if there is one.
	origin string
	// read is what a sidecar would make of the text.
	read *tags.Policy
	// spec may use the variables that the Gardener extension provides, in which case read is unreadable.
	spec tags.PolicySpec
	used bool
}

// ReadPolicyFile reads a file that holds a policy or its Secret. An error names the field and the line.
func ReadPolicyFile(file string, from io.Reader) (*PolicyFile, error) {
	text, err := io.ReadAll(io.LimitReader(from, maxPolicyFile+1))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	// A policy has no apiVersion and kind, so it never reads as a manifest.
	objects, err := manifest.Read(file, bytes.NewReader(text))
	if errors.Is(err, manifest.ErrUnknownAnchor) {
		return nil, err
	}
	if err == nil && len(objects) > 0 && len(text) <= maxPolicyFile {
		objects = slices.DeleteFunc(objects, func(o manifest.Object) bool { return !isPolicySecret(o) })
		if len(objects) != 1 {
			return nil, fmt.Errorf("%s: it must hold a policy or one Secret named %s, and has %d such Secrets", file, tags.PolicySecret, len(objects))
		}
		policy, err := policyIn(objects[0])
		if err != nil {
			return nil, err
		}
		return policy, policy.unreadable()
	}
	spec, err := policyfile.ParseSpec(string(text), slices.Sorted(maps.Keys(shootpolicy.Shoot{}.Variables()))...)
	if err != nil {
		return nil, fmt.Errorf("%s: the policy is unreadable: %w", file, err)
	}
	return &PolicyFile{origin: file, read: policyfile.Read(string(text)), spec: spec}, nil
}

func isPolicySecret(object manifest.Object) bool {
	return object.Group() == "" && object.Kind == kindSecret && object.Name == tags.PolicySecret
}

func policyIn(secret manifest.Object) (*PolicyFile, error) {
	var body struct {
		Data       map[string]string `json:"data"`
		StringData map[string]string `json:"stringData"`
	}
	if err := secret.Decode(&body); err != nil {
		return nil, err
	}
	if len(secret.Repeated) > 0 {
		return nil, secret.Errorf("%s", repeated(secret.Repeated[0]))
	}
	text, isPlain := body.StringData[tags.PolicyKey]
	if !isPlain {
		decoded, err := base64.StdEncoding.DecodeString(body.Data[tags.PolicyKey])
		if err != nil {
			return nil, secret.Errorf("data[%q] is not base64; put plain text under stringData", tags.PolicyKey)
		}
		text = string(decoded)
	}
	read := policyfile.Read(text)
	return &PolicyFile{origin: fmt.Sprintf("%s: %s, key %s", secret.File, secret, tags.PolicyKey), read: read, spec: read.Spec}, nil
}

func (p *PolicyFile) unreadable() error {
	if err := p.read.Err(); err != nil {
		return fmt.Errorf("%s: the policy is unreadable: %w", p.origin, err)
	}
	return nil
}

// addSecret does not stop at an unreadable policy, since other namespaces have policies of their own.
func (b *builder) addSecret(object manifest.Object) error {
	policy, err := policyIn(object)
	if err != nil {
		return err
	}
	if err := policy.unreadable(); err != nil {
		b.Problems = append(b.Problems, Problem{code: unreadablePolicy, subject: policy.origin, why: err.Error()})
	}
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
			b.Skipped = append(b.Skipped, secret.origin+": no pool in the input is in its namespace; pass it with --policy to apply it to all")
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
	if err := policy.unreadable(); err != nil && policy == b.Policy {
		return operator, fmt.Errorf("%w; for %s %s, which is no Shoot, set it under variables", err, pool.Kind, pool.Name)
	}
	pool.Policy, operator.Policy = policy.origin, policy.read
	if pool.Namespace == "" {
		noteStandIn(pool, policy.spec, "namespace", operator.Namespace)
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
	if operator.Policy.Paused() {
		pool.Notes = append(pool.Notes, "the policy is paused, so only new VMs get these tags")
	}
	place := [2]string{rules.Provider, operator.Namespace}
	if !operator.Policy.TagsVolumes() || b.webhook || b.volumesPlanned[place] {
		return nil
	}
	b.volumesPlanned[place] = true

	volumes := Pool{File: pool.File, Kind: "PersistentVolumes", Name: operator.Namespace, Cloud: rules.Provider, Policy: pool.Policy, Entries: []Entry{}, Rules: rules}
	claim := tags.VolumeClaim{Namespace: "default", Name: "data"}
	p := tags.NewVolumePlan(rules, claim, operator)
	volumes.plan = p
	for _, e := range p.Entries {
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
