package tags_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

func TestPlan(t *testing.T) {
	long := strings.Repeat
	for name, c := range map[string]struct {
		rules *tags.Rules
		pool
		want, refused kv
	}{
		"an earlier source overrides a later one": {aws, pool{
			annotations: kv{vmTags: "a: map", vmDomain + "a": "annotation", vmPath + "b": "annotation"},
			labels:      kv{vmPath + "a": "label", vmDomain + "b": "label", vmPath + "c": "label", "lane": "fast"},
			class:       kv{"a": "class", "b": "class", "c": "class", "d": "class"},
		}, kv{"a": "map", "b": "annotation", "c": "label", "d": "class"}, nil},
		"a refused entry does not let an older value back": {aws,
			pool{annotations: kv{vmDomain + "a": long("x", 257)}, class: kv{"a": "old"}}, nil, kv{vmDomain + "a": "257 characters"}},
		"a good entry hides a bad weaker one": {aws,
			pool{annotations: kv{vmDomain + "a": "good"}, class: kv{"a": long("x", 257)}}, kv{"a": "good"}, nil},

		"AWS drops the echo":   {aws, pool{class: kv{vmDomain + "a": "1", vmPath + "b": "1", netDomain + "c": ""}}, nil, nil},
		"Azure drops the echo": {azure, pool{class: kv{"vm.tag.provider.gardener.cloud_a": "1", "provider.gardener.cloud_tag_vm_b": "1"}}, nil, nil},
		"GCP drops the echo": {gcp,
			pool{class: kv{"vm_tag_provider_gardener_cloud_a": "1", "provider_gardener_cloud_tag_vm_b": "1", "network_tag_provider_gardener_cloud_c": ""}}, nil, nil},

		"AWS maps nothing":          {aws, pool{annotations: kv{vmTags: `{"A/b <é>": "R&D ?"}`}}, kv{"A/b <é>": "R&D ?"}, nil},
		"Azure keeps case":          {azure, pool{labels: kv{vmDomain + "BuildRing": "Inner"}}, kv{"BuildRing": "Inner"}, nil},
		"Azure maps keys only":      {azure, pool{annotations: kv{vmPath + "example.org/tier": "a/b", vmPath + `<>%&\? x`: "<"}}, kv{"example.org_tier": "a/b", "______ x": "<"}, nil},
		"Azure overrides sans case": {azure, pool{labels: kv{vmDomain + "Team": "pool"}, class: kv{"team": "class"}}, kv{"Team": "pool"}, nil},
		"GCP maps as Gardener does": {gcp,
			pool{annotations: kv{vmPath + "Example.com/Cost-Center": "R.D", vmPath + "9to5.io/x": "1.33.2", vmPath + "rel": "V2.4", vmPath + "1-a": "é"}},
			kv{"example_com_cost-center": "r_d", "to5_io_x": "1_33_2", "rel": "v2_4", "a": "é"}, nil},
		"GCP has one spelling by either route": {gcp, pool{labels: kv{vmDomain + "1-a": "pool"}, class: kv{"-a": "class"}}, kv{"a": "pool"}, nil},
		"class entries pass verbatim":          {gcp, pool{class: kv{"größe": "groß"}}, kv{"größe": "groß"}, nil},

		"an empty key":         {aws, pool{labels: kv{vmPath: "x"}}, nil, kv{vmPath: "empty"}},
		"a key mapped to none": {gcp, pool{labels: kv{vmPath + "123": "x"}}, nil, kv{vmPath + "123": "empty"}},
		"a control character":  {aws, pool{annotations: kv{vmPath + "a": "\x00"}}, nil, kv{vmPath + "a": "control character"}},
		"bytes that are no text": {aws,
			pool{annotations: kv{vmPath + "\xff": "x", vmPath + "a": "\xff"}}, nil, kv{vmPath + "\xff": "UTF-8", vmPath + "a": "UTF-8"}},

		"the key that needed no mapping wins": {gcp,
			pool{labels: kv{vmDomain + "a.b": "1", vmDomain + "a_b": "2"}}, kv{"a_b": "2"}, kv{vmDomain + "a.b": `label "` + vmDomain + `a_b"`}},
		"else the first in byte order": {gcp,
			pool{labels: kv{vmDomain + "a.b": "1", vmPath + "a/b": "2"}}, kv{"a_b": "1"}, kv{vmPath + "a/b": "collides"}},
		"Azure keys collide without case": {azure,
			pool{labels: kv{vmDomain + "zone": "x", vmDomain + "ZONE": "y"}}, kv{"ZONE": "y"}, kv{vmDomain + "zone": `"ZONE"`}},
		"equal values do not collide": {gcp, pool{labels: kv{vmDomain + "a.b": "X", vmDomain + "a_b": "x"}}, kv{"a_b": "x"}, nil},
		"a key twice in vm-tags":      {aws, pool{annotations: kv{vmTags: "a: 1\na: 2"}}, kv{"a": "1"}, kv{"a": "collides"}},
	} {
		t.Run(name, func(t *testing.T) {
			plan := c.plan(c.rules)
			equal(t, "tags", plan.Tags(tags.Instance, nil), c.want)
			wantRefused(t, plan, c.refused)
		})
	}
}

func TestLengthsAreRefusedAndNeverCut(t *testing.T) {
	for _, rules := range clouds {
		t.Run(rules.Provider, func(t *testing.T) {
			law, letter := laws[rules], "é"
			if rules == gcp {
				letter = "e"
			}
			key, value := strings.Repeat(letter, law.key), strings.Repeat(letter, law.value)
			plan := pool{annotations: kv{vmPath + key: value, vmPath + key + "x": "", vmPath + "b": value + "x"}}.plan(rules)
			equal(t, "tags", plan.Tags(tags.Instance, nil), kv{key: value})
			wantRefused(t, plan, kv{vmPath + key + "x": "the key has", vmPath + "b": "the value has"})
		})
	}
}

func TestIdentityIsUntouchable(t *testing.T) {
	for _, rules := range clouds {
		for _, key := range laws[rules].identity {
			t.Run(rules.Provider+"/"+key, func(t *testing.T) {
				fromPool := pool{labels: kv{vmPath + key: "x"}}.plan(rules)
				wantRefused(t, fromPool, kv{vmPath + key: "reserved"})
				equal(t, "claimed for the pool", declaredKeys(declared(fromPool, "")), nil)

				fromClass := pool{class: kv{key: "m"}}.plan(rules)
				wantRefused(t, fromClass, nil)
				equal(t, "at creation", fromClass.Launch("m").Tags(tags.Instance, nil)[key], "m")
				equal(t, "afterwards", fromClass.Tags(tags.Instance, nil), nil)
				equal(t, "claimed for the class", declaredKeys(declared(fromClass, "")), nil)

				forged := declared(fromClass, fmt.Sprintf(`{"vm":[%q]}`, key))
				equal(t, "removed on a ledger's word", forged.Diff(forged.Target("VM", tags.Instance, nil), kv{key: "1"}).Drop, nil)
			})
		}
	}
	wantRefused(t, pool{labels: kv{vmPath + "9Goog-x": "x"}}.plan(gcp), kv{vmPath + "9Goog-x": "reserved"})
}

func TestNetworkTags(t *testing.T) {
	all := []string{"*"}
	for name, c := range map[string]struct {
		rules    *tags.Rules
		name     string
		allow    []string
		refusing string
	}{
		"allowed":         {gcp, "web-1", []string{"db", "web-*"}, ""},
		"none by default": {gcp, "web-1", nil, "--allow-network-tags"},
		"not listed":      {gcp, "ssh", []string{"web-*"}, "--allow-network-tags"},
		"never mapped":    {gcp, "Web_1", all, "rename it"},
		"too long":        {gcp, strings.Repeat("a", 64), all, "64 characters"},
		"a cluster's":     {gcp, "x-kubernetes-io-cluster-other", all, "reserved"},
		"a role's":        {gcp, "kubernetes-io-role-master", all, "reserved"},
		"on AWS":          {aws, "web", all, "AWS has no network tags"},
		"on Azure":        {azure, "web", all, "Azure has no network tags"},
	} {
		t.Run(name, func(t *testing.T) {
			for _, prefix := range []string{netPath, netDomain} {
				plan := pool{labels: kv{prefix + c.name: "ignored"}, allow: c.allow}.plan(c.rules)
				want, refused := kv{c.name: ""}, kv{}
				if c.refusing != "" {
					want, refused = nil, kv{prefix + c.name: c.refusing}
				}
				equal(t, "network tags", plan.NetworkTags(), want)
				equal(t, "labels", plan.Tags(tags.Instance, nil), nil)
				wantRefused(t, plan, refused)
			}
		})
	}
}

func TestADisksOwnLabels(t *testing.T) {
	plan := pool{labels: kv{vmDomain + "a": "pool"}, class: kv{"b": "class", "c": "class", "name": "shoot"}}.plan(gcp)
	own := kv{"a": "disk", "b": "disk", "d": "disk", "name": "other", "vm_tag_provider_gardener_cloud_a": "echo"}
	equal(t, "running", plan.Tags(tags.Instance, own), kv{"a": "pool", "b": "disk", "c": "class", "d": "disk"})
	equal(t, "at creation", plan.Launch("m").Tags(tags.Instance, own), kv{"a": "pool", "b": "disk", "c": "class", "d": "disk", "name": "other"})
	equal(t, "recorded", declaredKeys(declared(plan, "")), []string{"a", "b", "c"})

	folding := pool{labels: kv{vmDomain + "a": "pool"}, class: kv{"b": "class"}}.plan(azure)
	equal(t, "where case does not count", folding.Tags(tags.Instance, kv{"A": "disk", "B": "disk"}), kv{"a": "pool", "b": "disk"})
}

func TestLaunch(t *testing.T) {
	const cluster = "kubernetes.io/cluster/c"
	t.Run("identity, then the class, then the pool in key order", func(t *testing.T) {
		class := numbered("z", 45)
		class[cluster] = "1"
		want := numbered("a", 3)
		maps.Copy(want, class)
		want["Name"] = "m"
		equal(t, "tags", pool{labels: numbered(vmDomain+"a", 10), class: class}.plan(aws).Launch("m").Tags(tags.Instance, nil), want)
	})
	t.Run("identity outlives an oversized class", func(t *testing.T) {
		class := numbered("a", 300)
		class[cluster] = "1"
		equal(t, "tags", pool{class: class}.plan(aws).Launch("m").Tags(tags.Instance, nil), kv{"Name": "m", cluster: "1"})
	})
	t.Run("the class cannot rename the machine", func(t *testing.T) {
		equal(t, "tags", pool{class: kv{"Name": "other"}}.plan(aws).Launch("m").Tags(tags.Instance, nil), kv{"Name": "m"})
	})
	t.Run("Azure is never sent two spellings", func(t *testing.T) {
		launch := pool{labels: kv{vmDomain + "Team": "pool"}, class: kv{"Name": "c", "name": "label", "team": "class"}}.plan(azure).Launch("m")
		equal(t, "tags", launch.Tags(tags.Instance, nil), kv{"Name": "c", "Team": "pool"})
	})
	t.Run("a refused pool entry falls back to the class's", func(t *testing.T) {
		plan := pool{annotations: kv{vmDomain + "a": strings.Repeat("x", 64)}, class: kv{"a": "class"}}.plan(gcp)
		equal(t, "tags", plan.Launch("m").Tags(tags.Instance, nil), kv{"a": "class"})
		s := ledger.Open(plan, "", ledger.Situation{Launching: true})
		s.Declare(start)
		equal(t, "declared", s.Ledger.Tags["a"].Values, []ledger.Value{{Text: "class", By: tags.ByClass, Dropped: true}})
	})
	t.Run("without some tags", func(t *testing.T) {
		p := pool{labels: kv{vmDomain + "a": "pool", netDomain + "b": ""}, class: kv{"a": "class"}, classNetwork: []string{"z", "y"}, allow: []string{"*"}}
		launch := p.plan(gcp).Launch("m")
		equal(t, "network tags", launch.NetworkTags(), []string{"z", "y", "b"})
		optional := launch.Optional()
		equal(t, "optional", optional, []tags.Tag{{Key: "b", Network: true}, {Key: "a", Value: "pool"}, {Key: "a", Value: "class", FromClass: true}})
		equal(t, "without the pool's", launch.Without(optional[:2]).Tags(tags.Instance, nil), kv{"a": "class"})
		equal(t, "without any", launch.Without(optional).Tags(tags.Instance, nil), nil)
		equal(t, "network tags without any", launch.Without(optional).NetworkTags(), []string{"z", "y"})
	})
	t.Run("network tags stay within the limit", func(t *testing.T) {
		names := pool{labels: numbered(netDomain+"a", 70), classNetwork: []string{"z"}, allow: []string{"*"}}.plan(gcp).Launch("m").NetworkTags()
		equal(t, "count", len(names), 64)
		equal(t, "first", names[0], "z")
	})
}

func TestApplyKeepsOtherTagsAndItsInput(t *testing.T) {
	have := kv{"Keep": "1", "Edit": "1", "Drop": "1"}
	equal(t, "result", azure.Apply(have, kv{"edit": "2", "new": "3"}, kv{"drop": "1", "absent": "", "keep": "other"}), kv{"Keep": "1", "Edit": "2", "new": "3"})
	equal(t, "input", have, kv{"Keep": "1", "Edit": "1", "Drop": "1"})
}
