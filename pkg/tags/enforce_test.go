package tags_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

const (
	instanceDomain = "instance.tag.provider.gardener.cloud/"
	diskDomain     = "disk.tag.provider.gardener.cloud/"
	nicDomain      = "nic.tag.provider.gardener.cloud/"
)

// byKind words the tags of the VM, a disk and a NIC, as in "a=1 | a=2 | ".
func byKind(of func(tags.Kind, kv) kv) string {
	var kinds []string
	for _, kind := range []tags.Kind{tags.Instance, tags.Disk, tags.NIC} {
		var pairs []string
		for key, value := range of(kind, nil) {
			pairs = append(pairs, key+"="+value)
		}
		kinds = append(kinds, strings.Join(slices.Sorted(slices.Values(pairs)), " "))
	}
	return strings.Join(kinds, " | ")
}

func origins(plan *tags.Plan, outcome tags.Outcome) (found []string) {
	for _, e := range plan.With(outcome) {
		found = append(found, e.Origin)
	}
	return found
}

func TestEachKindHasEverySpelling(t *testing.T) {
	for kind, want := range (kv{"vm": "a=1 | a=1 | a=1", "instance": "a=1 |  | ", "disk": " | a=1 | ", "nic": " |  | a=1"}) {
		digests := map[string]bool{}
		for _, p := range []pool{
			{labels: kv{kind + ".tag.provider.gardener.cloud/a": "1"}},
			{annotations: kv{kind + ".tag.provider.gardener.cloud/a": "1"}},
			{labels: kv{"provider.gardener.cloud/tag/" + kind + "/a": "1"}},
			{annotations: kv{"provider.gardener.cloud/" + kind + "-tags": "a: 1"}},
		} {
			equal(t, fmt.Sprint(p), byKind(p.plan(aws).Tags), want)
			digests[tags.Read(p.labels, p.annotations).Digest()] = true
		}
		if other := tags.Read(nil, kv{"provider.gardener.cloud/volume-tags": "a: 1"}); digests[other.Digest()] {
			t.Errorf("moving a map from %s to another kind keeps the digest", kind)
		}
	}
}

func TestWhoWinsAKey(t *testing.T) {
	for name, c := range map[string]struct {
		rules *tags.Rules
		pool
		want            string
		denied, refused []string
	}{
		"a narrower label beats the vm map": {aws, pool{labels: kv{diskDomain + "a": "2"}, annotations: kv{vmTags: "a: 1"}}, "a=1 | a=2 | a=1", nil, nil},
		"a refused narrower entry leaves its kind as it is": {
			gcp, pool{labels: kv{vmDomain + "a": "1", diskDomain + "a": "%"}}, "a=1 |  | ", nil, []string{diskDomain + "a"}},
		"GCP has no NIC labels":        {gcp, pool{labels: kv{nicDomain + "a": "1"}}, " |  | ", nil, []string{nicDomain + "a"}},
		"the policy's are skipped":     {gcp, pool{policy: "enforced: {nic: {a: 1}}"}, " |  | ", nil, nil},
		"a pool reaches no volume":     {aws, pool{annotations: kv{"provider.gardener.cloud/volume-tags": "a: 1"}}, " |  | ", nil, []string{"a"}},
		"volume tags reach no machine": {aws, pool{policy: "enforced: {volume: {a: 1}}"}, " |  | ", nil, nil},
		"enforced beats a narrower kind": {
			aws, pool{policy: "enforced: {vm: {a: 1}}", labels: kv{diskDomain + "a": "2"}, class: kv{"a": "3"}}, "a=1 | a=1 | a=1", []string{diskDomain + "a"}, nil},
		"the same value is no contradiction": {aws, pool{policy: "enforced: {vm: {a: 1}}", labels: kv{vmDomain + "a": "1"}}, "a=1 | a=1 | a=1", nil, nil},
		"enforced on disks alone": {
			aws, pool{policy: "enforced: {disk: {a: 1}}", labels: kv{vmDomain + "a": "2"}}, "a=2 | a=1 | a=2", []string{vmDomain + "a"}, nil},
		"narrower within a section": {aws, pool{policy: "enforced: {vm: {a: 1}, nic: {a: 2}}\ndefaults: {vm: {b: 1}, disk: {b: 2}}"}, "a=1 b=1 | a=1 b=2 | a=2 b=1", nil, nil},
		"defaults yield to pool and class": {
			aws, pool{policy: "defaults: {disk: {a: 1, b: 1, c: 1}}", labels: kv{vmDomain + "a": "2"}, class: kv{"b": "2"}}, "a=2 b=2 | a=2 b=2 c=1 | a=2 b=2", nil, nil},
		"Azure folds case and slashes": {
			azure, pool{policy: "enforced: {vm: {x/Cost: 1}}", annotations: kv{vmTags: "{X_COST: 2, 'x?cost': 3}"}}, "x_Cost=1 | x_Cost=1 | x_Cost=1", []string{"X_COST", "x?cost"}, nil},
		"AWS takes another case for an enforced key": {
			aws, pool{policy: "enforced: {disk: {Cost: 1}}", labels: kv{vmDomain + "cost": "2"}, class: kv{"COST": "3"}}, "COST=3 cost=2 | Cost=1 | COST=3 cost=2", []string{vmDomain + "cost"}, nil},
		"even with the same value, since the tag as asked for is not there": {
			aws, pool{policy: "enforced: {vm: {Cost: 1}}\ndefaults: {vm: {COST: 2}}", labels: kv{vmDomain + "cost": "1"}}, "Cost=1 | Cost=1 | Cost=1", []string{vmDomain + "cost"}, nil},
		"the operator may enforce both cases": {
			aws, pool{policy: "enforced: {instance: {Cost: 1, cost: 2}}", labels: kv{instanceDomain + "cost": "2"}}, "Cost=1 cost=2 |  | ", nil, nil},
		"AWS takes another case for an ignored key": {
			aws, pool{policy: "ignored: ['Corp:*']", annotations: kv{vmTags: "{'cORP:a': 1}"}, class: kv{"corp:c": "1"}}, " |  | ", []string{"cORP:a"}, nil},
		"GCP drops a leading digit": {gcp, pool{policy: "enforced: {vm: {cost.center: A}}", annotations: kv{vmTags: "9Cost_Center: b"}}, "cost_center=a | cost_center=a | ", []string{"9Cost_Center"}, nil},
		"a refused enforced entry still bars the pool": {
			gcp, pool{policy: "enforced: {vm: {a: '%'}}", labels: kv{vmDomain + "a": "2"}}, " |  | ", []string{vmDomain + "a"}, []string{"a"}},
		"reserved keys are refused": {aws, pool{policy: "enforced: {vm: {Name: x}}"}, " |  | ", nil, []string{"Name"}},
		"ignored keys are left out of every source": {
			aws, pool{policy: "ignored: ['corp:*']\ndefaults: {vm: {'corp:d': 1}}", annotations: kv{vmTags: "{'corp:a/b': 1, corp: 1}"}, class: kv{"corp:c": "1"}},
			"corp=1 | corp=1 | corp=1", []string{"corp:a/b", "corp:d"}, nil},
		"patterns are spelt as the cloud spells keys": {
			gcp, pool{policy: "ignored: ['Corp:*', '*.ID', 'a*-*z', '_*']", annotations: kv{vmTags: "{corp_a: 1, x_id: 1, xid: 1, ab-cz: 1, az: 1}"}},
			"az=1 xid=1 | az=1 xid=1 | ", []string{"ab-cz", "corp_a", "x_id"}, nil},
		"variables expand in the policy alone": {
			aws, pool{policy: "variables: {s: '${pool}'}\nenforced: {instance: {a: '${s}/${pool}/${namespace}/$$5$'}}",
				labels: kv{tags.PoolLabel: "web", diskDomain + "a": "${pool}"}}, "a=${pool}/web/ns/$5$ | a=${pool} | ", nil, nil},
		"a pool without a name": {aws, pool{policy: "enforced: {vm: {a: 'x-${pool}', b: '$${pool}'}}"}, "b=${pool} | b=${pool} | b=${pool}", nil, []string{"a"}},
	} {
		t.Run(name, func(t *testing.T) {
			plan := c.plan(c.rules)
			equal(t, "tags", byKind(plan.Tags), c.want)
			equal(t, "denied", origins(plan, tags.Denied), c.denied)
			equal(t, "refused", origins(plan, tags.Refused), c.refused)
			if c.refused == nil && plan.Doubt() != "" {
				t.Errorf("removals are held back: %s", plan.Doubt())
			}
		})
	}
}

func TestADisksOwnLabelsYieldToThePolicy(t *testing.T) {
	own := kv{"a": "disk", "b": "disk", "c": "disk"}
	plan := pool{policy: "enforced: {vm: {a: e}}\ndefaults: {vm: {b: d}}\nignored: [c]", disks: []kv{own}}.plan(gcp)
	equal(t, "running", plan.Tags(tags.Disk, own), kv{"a": "e", "b": "disk"})
	equal(t, "at launch", plan.Launch("m").Tags(tags.Disk, own), kv{"a": "e", "b": "disk"})
}

func TestARequiredTagMustReachTheVMAndEachDisk(t *testing.T) {
	const required = `required: {Owner: 'a|.+@example\.com'}`
	for name, c := range map[string]struct {
		pool
		want string
	}{
		"as typed, not as GCP stores it": {pool{annotations: kv{vmDomain + "owner": "Jo@example.com"}}, ""},
		"the longer alternative":         {pool{annotations: kv{vmDomain + "owner": "a@example.com"}}, ""},
		"by kind":                        {pool{annotations: kv{instanceDomain + "owner": "a", diskDomain + "owner": "a"}}, ""},
		"from the class":                 {pool{class: kv{"owner": "a"}}, ""},
		"from the defaults":              {pool{policy: "defaults: {vm: {owner: a}}"}, ""},
		"missing":                        {pool{}, `requires the tag "Owner": it is missing; add it`},
		"a part matches":                 {pool{annotations: kv{vmDomain + "owner": "jo@example.com.evil"}}, `it is "jo@example.com.evil" on the VM and must match a|.+@example\.com`},
		"a line matches":                 {pool{annotations: kv{vmDomain + "owner": "x\njo@example.com"}}, "must match"},
		"not on disks":                   {pool{annotations: kv{instanceDomain + "owner": "a"}}, "missing on a disk"},
		"overridden on disks":            {pool{annotations: kv{vmDomain + "owner": "a", diskDomain + "owner": "b"}}, `it is "b" on a disk`},
		"overridden on one disk":         {pool{class: kv{"owner": "a"}, disks: []kv{nil, {"owner": "b"}}}, `it is "b" on a disk`},
		"refused":                        {pool{annotations: kv{vmDomain + "owner": strings.Repeat("x", 60) + "@example.com"}}, "it is missing"},
	} {
		c.policy += "\n" + required
		if unmet := fmt.Sprint(c.plan(gcp).Unmet); !strings.Contains(unmet, c.want) || c.want == "" && unmet != "[]" {
			t.Errorf("%s: got %q, want %q", name, unmet, c.want)
		}
	}
	equal(t, "an empty value", pool{policy: "required: {a: ''}", labels: kv{vmDomain + "a": ""}}.plan(aws).Unmet[0].String(),
		`the operator's policy requires the tag "a": it is "" on the VM and must not be empty`)
}

func TestARequiredKeyIsComparedAsThePolicysOtherKeysAre(t *testing.T) {
	equal(t, "enforced in another case", pool{policy: "enforced: {vm: {Cost: 1}}\nrequired: {cost: '1'}"}.plan(aws).Unmet, nil)

	both := asking(kv{"corp/id": "1"})
	both.policy = "required: {corp/id: ''}\nignored: ['corp_*']"
	equal(t, "where the keys differ", both.plan(aws).Unmet, nil)
	for _, rules := range []*tags.Rules{azure, gcp} {
		equal(t, "where the cloud makes them one", fmt.Sprint(both.plan(rules).Unmet), `[the operator's policy requires the tag "corp/id": `+
			"the policy also ignores it, as "+rules.Provider+" spells it, so no pool can comply; the operator must correct the policy]")
	}
}

func TestALaunchGivesItsSlotsToIdentityThenThePolicy(t *testing.T) {
	const cluster = "kubernetes.io/cluster/x"
	p := pool{policy: "enforced: {vm: {z: e}}\ndefaults: {vm: {b: d}}\nignored: ['*ubernetes*', Name]", labels: numbered(vmDomain+"p", 50), class: kv{cluster: "1", "z": "class"}}
	launch := p.plan(aws).Launch("m")
	want := numbered("p", 47)
	maps.Copy(want, kv{"Name": "m", cluster: "1", "z": "e"})
	equal(t, "full", launch.Tags(tags.Disk, nil), want)
	equal(t, "without all that is optional", launch.Without(launch.Optional()).Tags(tags.Disk, nil), kv{"Name": "m", cluster: "1"})

	crowd := numbered("karpenter.sh/", 60)
	crowd[cluster] = "1"
	equal(t, "among too many identity tags", pool{class: crowd}.plan(aws).Launch("m").Tags(tags.Instance, nil)[cluster], "1")

	fallback := pool{policy: "defaults: {vm: {a: d}}", labels: kv{vmDomain + "a": "p"}}.plan(aws).Launch("m")
	equal(t, "without the pool's", fallback.Without(fallback.Optional()[:1]).Tags(tags.NIC, nil), kv{"Name": "m", "a": "d"})
}

func FuzzPolicyPlans(f *testing.F) {
	f.Add("variables: {a: '$'}\nenforced: {vm: {k: '${a}$$${pool}'}}\nrequired: {k: 'a|ab'}\nclaimKeys: ['*']")
	f.Add("defaults:\n  vm: &all {Cost/Center: 007, name: 'null'}\n  volume: *all\nignored: [corp:*]")
	f.Fuzz(func(t *testing.T, text string) {
		p := policyfile.Read(text)
		for _, rules := range clouds {
			operator := tags.Operator{Policy: p, Namespace: "ns"}
			plan := tags.NewPlan(rules, tags.Request{Pool: "web"}, tags.Class{}, operator)
			for _, kind := range plan.Kinds {
				laws[rules].judge(t, plan.Tags(kind, nil))
			}
			laws[rules].judge(t, tags.NewVolumePlan(rules, tags.VolumeClaim{Namespace: "n", Name: "c"}, operator).Tags(tags.Volume, nil))
		}
	})
}

func TestAValueThatFailsOnlyForThisSubjectIsNoMistakeOfThePolicy(t *testing.T) {
	long := strings.Repeat("x", 253)
	for name, c := range map[string]struct {
		rules        *tags.Rules
		entry, claim string
		code         tags.Code
		ofSubject    bool
	}{
		"too long on GCP":     {gcp, "a: '${claimNamespace}/${claim}'", long[:60], tags.ValueTooLong, true},
		"too long on AWS":     {aws, "a: '${claimNamespace}/${claim}'", long, tags.ValueTooLong, true},
		"reserved on Azure":   {azure, "a: '${claim}'", "null", tags.BadCharacters, true},
		"without a claim":     {aws, "a: '${claim}'", "", tags.UnsetVariable, true},
		"too long for all":    {gcp, "a: '${claim}" + long + "'", "data", tags.ValueTooLong, false},
		"a long namespace":    {gcp, "a: '${namespace}" + long[:62] + "'", "data", tags.ValueTooLong, false},
		"a reserved key":      {aws, "Name: '${claim}'", "data", tags.ReservedKey, false},
		"a key and the claim": {aws, "Name: '${claim}'", "", tags.UnsetVariable, false},
	} {
		for _, section := range []string{"enforced", "defaults"} {
			operator := tags.Operator{Namespace: "ns", Policy: policyfile.Read(section + ": {volume: {" + c.entry + "}}")}
			e := tags.NewVolumePlan(c.rules, tags.VolumeClaim{Namespace: "shop", Name: c.claim}, operator).Entries[0]
			if e.Outcome != tags.Refused || e.Why.Code != c.code || e.Why.OfSubject != c.ofSubject || e.Harmless() != c.ofSubject {
				t.Errorf("%s, under %s: got %s, %#v", name, section, e.Outcome, e.Why)
			}
		}
	}
}
