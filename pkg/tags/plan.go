package tags

import (
	"maps"
	"path"
	"slices"
)

// Operator is what the operator decides for every pool of a namespace.
type Operator struct {
	// Policy is nil if its Secret is missing.
	Policy *Policy
	// Namespace is the namespace of the Machines, which the policy can use as ${namespace}.
	Namespace string
	// AllowNetwork holds patterns, in the syntax of path.Match, for the network tags that a pool may ask for.
	AllowNetwork []string
}

// Plan is the tags that a machine, or a persistent volume, should carry on one cloud.
type Plan struct {
	Rules    *Rules
	Operator Operator
	// Entries lists every requested tag with its outcome, strongest source first.
	Entries []Entry
	// Kinds are those of the resources that the plan is for.
	Kinds []Kind
	// Unmet lists the policy's required tags that are missing or have a wrong value.
	Unmet []Unmet

	class              Class
	pool               string
	ignored, claimKeys keyPatterns
	requiredKeys       []string
	// doubt is the result of Doubt. policyInDoubt says that the policy has a mistake on this cloud, which holds back
	// the removal of the policy's tags in the same way.
	doubt         string
	policyInDoubt bool
	// winners holds, per kind of resource, the strongest entry for each folded key. wanted holds the tags of those
	// winners that are not refused.
	winners map[Kind]map[string]*Entry
	wanted  map[Kind]map[string]string
	// enforced holds the enforced ones among the winners, by Rules.foldForPolicy.
	enforced map[Kind]map[string]*Entry
	// requested is the values that the ledger must hold. fallbacks are the class's overridden values, which any VM may
	// have been launched with. launchOnly are the other values that a launch by this driver may leave on a resource.
	requested, fallbacks, launchOnly map[Key][]Value
}

// NewPlan combines a pool's request, its class and the operator's policy by one cloud's rules. The sidecar and the
// commands all use it, so they cannot disagree.
func NewPlan(rules *Rules, request Request, class Class, operator Operator) *Plan {
	p := &Plan{Rules: rules, Operator: operator, Kinds: rules.MachineKinds(), class: class, pool: request.Pool, doubt: class.Refusal}
	var entries []Entry
	for _, entry := range request.Entries {
		entries = append(entries, p.poolEntry(entry))
	}
	p.compile(append(entries, rules.classEntries(class)...), machineVariables(operator.Namespace, request.Pool))
	p.checkRequired()
	return p
}

// compile adds the policy's entries to the others, and works out which entry wins each key.
func (p *Plan) compile(entries []Entry, builtIn map[string]string) {
	refuseExcess(entries)
	p.Entries = entries
	if policy := p.Operator.Policy; policy.InForce() {
		p.ignored = p.Rules.keyPatterns(policy.Spec.Ignored, p.Rules.foldForPolicy)
		p.Entries = slices.Concat(p.policyEntries(FromEnforced, policy.Spec.Enforced, builtIn), entries, p.policyEntries(FromDefaults, policy.Spec.Defaults, builtIn))
		p.leaveOutIgnored()
	}
	p.resolve()
	for _, e := range p.With(Refused) {
		switch {
		case e.Harmless():
		case e.Source.author().IsPolicy():
			p.policyInDoubt = true
		case p.doubt == "":
			p.doubt = e.Name() + " is refused"
		}
	}
	p.listValues()
}

// Doubt says why none of the pool's or the class's tags may be removed, or is empty. A refused entry may be the new
// name of a dropped key, and a broken class may have lost its tags.
func (p *Plan) Doubt() string {
	return p.doubt
}

// ClassRefusal is why no VM could be launched from the class, or is empty.
func (p *Plan) ClassRefusal() string {
	return p.class.Refusal
}

func (p *Plan) poolEntry(e Entry) Entry {
	switch {
	case e.Outcome == Refused:
		return e
	case e.Kind == Network:
		return p.networkEntry(e)
	case e.Kind == Volume:
		return e.refused(&Finding{Code: VolumeTagOfPool})
	case e.Kind == NIC && p.Rules.NoNICTags:
		return e.refused(&Finding{Code: NoNICTags, Provider: p.Rules.Provider})
	}
	return p.Rules.sanitized(e)
}

func (r *Rules) sanitized(e Entry) Entry {
	var why *Finding
	if e.CloudKey, e.CloudValue, why = r.Sanitize(e.Key, e.Value); why != nil {
		return e.refused(why)
	}
	e.Outcome = Applied
	return e
}

func (p *Plan) networkEntry(e Entry) Entry {
	if p.Rules.Network == nil {
		return e.refused(&Finding{Code: NoNetworkTags, Provider: p.Rules.Provider})
	}
	e = p.Rules.Network.sanitized(e)
	if e.Outcome == Applied && !p.allows(e.Key) {
		return e.refused(&Finding{Code: NetworkTagNotAllowed})
	}
	return e
}

// allows reports whether a pool may have this network tag.
func (p *Plan) allows(name string) bool {
	return slices.ContainsFunc(p.Operator.AllowNetwork, func(pattern string) bool {
		ok, _ := path.Match(pattern, name)
		return ok
	})
}

// With returns the entries that have this outcome.
func (p *Plan) With(outcome Outcome) []Entry {
	var entries []Entry
	for _, e := range p.Entries {
		if e.Outcome == outcome {
			entries = append(entries, e)
		}
	}
	return entries
}

// Winner returns the strongest entry for a cloud key on one kind of resource, or nil. It is Applied or Refused.
func (p *Plan) Winner(kind Kind, cloudKey string) *Entry {
	return p.winners[kind][p.Rules.Fold(cloudKey)]
}

// Enforced returns the policy's entry that keeps all other sources from a cloud key on one kind of resource, or nil.
// It is Applied or Refused. On AWS its key may be in another case.
func (p *Plan) Enforced(kind Kind, cloudKey string) *Entry {
	if winner := p.Winner(kind, cloudKey); winner != nil && winner.Source == FromEnforced {
		return winner
	}
	return p.enforced[kind][p.Rules.foldForPolicy(cloudKey)]
}

// Tags returns the tags that a running resource of one kind should have. The caller must not change the result. own
// holds the tags that the class gives this resource alone, as it can for a GCP disk. They override the class's other
// tags and the defaults, and are overridden by the pool's and the enforced ones.
func (p *Plan) Tags(kind Kind, own map[string]string) map[string]string {
	if len(own) == 0 {
		return p.wanted[kind]
	}
	want := maps.Clone(p.wanted[kind])
	for _, key := range slices.Sorted(maps.Keys(own)) {
		e := p.Rules.classEntry(key, own[key])
		if winner := p.Winner(kind, e.CloudKey); e.Outcome == Applied && !p.Ignores(e.CloudKey) && (winner == nil || winner.Source >= FromClass) {
			spelling, _, _ := p.Rules.Lookup(want, e.CloudKey)
			want[spelling] = e.CloudValue
		}
	}
	return want
}

// NetworkTags returns the network tags that a running VM should have, as keys with empty values.
func (p *Plan) NetworkTags() map[string]string {
	want := map[string]string{}
	for at := range p.requested {
		if at.Network {
			want[at.Name] = ""
		}
	}
	return want
}
