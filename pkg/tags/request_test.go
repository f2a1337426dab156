package tags_test

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

var readableMaps = map[string]struct {
	text string
	want kv
}{
	"JSON":                  {`{"acme:cost center": "R&D"}`, kv{"acme:cost center": "R&D"}},
	"YAML lines":            {"acme:cost center: R&D\nteam: blue\n", kv{"acme:cost center": "R&D", "team": "blue"}},
	"YAML flow":             {`{a: b, c: ""}`, kv{"a": "b", "c": ""}},
	"YAML scalars as typed": {"a: 007\nb: 1.10\nc: no\nd: null\ne: 2026-01-02\n010: 0x1F", kv{"a": "007", "b": "1.10", "c": "no", "d": "null", "e": "2026-01-02", "010": "0x1F"}},
	"JSON scalars as typed": {`{"a": 1.10, "b": true, "c": 12345678901234567890, "d": null}`, kv{"a": "1.10", "b": "true", "c": "12345678901234567890", "d": "null"}},
	"JSON surrogate pair":   {`{"mood": "\ud83d\ude00"}`, kv{"mood": "😀"}},
	"empty value":           {"a:\nb: x", kv{"a": "", "b": "x"}},
	"comments":              {"# owners\na: x # why\nb: '#fff'\nc: \"\" # none", kv{"a": "x", "b": "#fff", "c": ""}},
	"only a comment":        {"# nothing yet\n", nil},
	"empty text":            {"", nil},
	"empty map":             {"{}", nil},
}

var unreadableMaps = map[string]struct{ text, why string }{
	"cut short":           {`{"a": "b"`, "neither JSON nor YAML"},
	"JSON list":           {`["a"]`, "must be a map"},
	"plain text":          {"team=blue", "must be a map"},
	"null":                {"null", "must be a map"},
	"nested JSON":         {`{"a": {"b": "c"}}`, `key "a" holds a list, map or alias`},
	"nested YAML":         {"a:\n- b", `key "a" holds a list, map or alias`},
	"two documents":       {"a: b\n---\nc: d", "text follows"},
	"no space in a flow":  {"{team:blue}", "put a space after the colon"},
	"anchor":              {"dept: &D labs", "needs quotes"},
	"type tag":            {"note: !important stuff", "needs quotes"},
	"value as a comment":  {"color: #fff\nb: x", "needs quotes"},
	"alias bomb":          {"a: &a [x, x]\nb: &b [*a, *a]\nc: [*b, *b]", "holds a list"},
	"too large":           {`{"a": "` + strings.Repeat("x", tags.MaxMapBytes) + `"}`, "the limit is 65536"},
	"deep JSON":           {`{"a":` + strings.Repeat("[", 9000) + strings.Repeat("]", 9000) + "}", `key "a" holds a list`},
	"deeper than parsers": {"a: " + strings.Repeat("[", 60000), "max depth"},
}

func TestVMTagsKeepsWhatWasTyped(t *testing.T) {
	for name, c := range readableMaps {
		t.Run(name, func(t *testing.T) {
			plan := pool{annotations: kv{vmTags: c.text}}.plan(aws)
			wantRefused(t, plan, nil)
			equal(t, "tags", plan.Tags(tags.Instance, nil), c.want)
		})
	}
}

func TestUnreadableVMTagsIsRefusedWholeAndLosesNothing(t *testing.T) {
	for name, c := range unreadableMaps {
		t.Run(name, func(t *testing.T) {
			plan := pool{annotations: kv{vmTags: c.text}, labels: kv{vmDomain + "other": "x"}}.plan(aws)
			wantRefused(t, plan, kv{vmTags: c.why})
			equal(t, "tags", plan.Tags(tags.Instance, nil), kv{"other": "x"})
			equal(t, "in doubt", plan.Doubt() != "", true)
		})
	}
}

func TestEachSourceHasAnEntryLimit(t *testing.T) {
	for name, with := range map[string]func(n int) pool{
		"vm-tags": func(n int) pool {
			text, _ := json.Marshal(numbered("k", n))
			return pool{annotations: kv{vmTags: string(text)}}
		},
		"annotations": func(n int) pool { return pool{annotations: numbered(vmDomain+"k", n)} },
		"labels":      func(n int) pool { return pool{labels: numbered(vmDomain+"k", n)} },
		"class":       func(n int) pool { return pool{class: numbered("k", n)} },
	} {
		t.Run(name, func(t *testing.T) {
			equal(t, "tags at the limit", len(with(256).plan(aws).Tags(tags.Instance, nil)), 256)
			entries := with(257).plan(aws).Entries
			if len(entries) != 1 || entries[0].Outcome != tags.Refused || !strings.Contains(entries[0].Why.String(), "257 entries from this source and the limit is 256") {
				t.Errorf("beyond the limit: %+v", entries)
			}
		})
	}
}

var misspellings = kv{
	"provider.gardner.cloud/tag/vm/team":        vmPath + "team",
	"provider.gardener.cloud/tags/vm/team":      vmPath + "team",
	"provider.gardener.cloud/tag/vms/team":      vmPath + "team",
	"provider.gardener.cloud/tag/vm-team":       vmPath + "team",
	"provider.gardener.cloud/tag/vmteam":        vmPath + "team",
	"Provider.Gardener.Cloud/tag/VM/Team":       vmPath + "Team",
	"porvider.gardener.cluod/tag/vm/team":       vmPath + "team",
	"provider.gardener.cloud/tag/disks/team":    "provider.gardener.cloud/tag/disk/team",
	"provider.gardener.cloud/disk/team":         "provider.gardener.cloud/tag/disk/team",
	"provider.gardener.cloud/disk-tag":          "provider.gardener.cloud/disk-tags",
	"nc.tag.provider.gardener.cloud/team":       nicDomain + "team",
	"instances.tag.gardener.cloud/team":         instanceDomain + "team",
	"provider.gardener.cloud/tag/team":          vmPath + "team",
	"provider.gardener.cloud/tag/nextork/web":   netPath + "web",
	"provider.gardener.cloud/tag/net/web":       netPath + "web",
	"vm.tags.provider.gardener.cloud/team":      vmDomain + "team",
	"vm.tag.provider.gardener.clouds/team":      vmDomain + "team",
	"tag.vm.provider.gardener.cloud/team":       vmDomain + "team",
	"disk.tags.provider.gardener.cloud/team":    diskDomain + "team",
	"net.tag.provider.gardener.cloud/web":       netDomain + "web",
	"vm.tag.gardener.cloud/owner":               vmDomain + "owner",
	"tag.gardener.cloud/owner":                  vmDomain + "owner",
	"vm.provider.gardener.cloud/owner":          vmDomain + "owner",
	"vm.tag.provider/owner":                     vmDomain + "owner",
	"vm.tag.provider.gardener.io/owner":         vmDomain + "owner",
	"vm.tag.worker.gardener.cloud/owner":        vmDomain + "owner",
	"network.tag.gardener.cloud/web":            netDomain + "web",
	"gardener.cloud/tag/vm/owner":               vmPath + "owner",
	"provider.gardener.cloud/vm/tag/owner":      vmPath + "owner",
	"provider.gardener.cloud/vm/owner":          vmPath + "owner",
	"gardener.cloud/vm-tags":                    vmTags,
	"provider.gardener.cloud/tags":              vmTags,
	"worker.gardener.cloud/tag-sync":            tagSync,
	"provider.gardener.cloud/vm-tag":            vmTags,
	"provider.gardener.cloud/vmtags":            vmTags,
	"provider.gardener.cloud/tag_sync":          tagSync,
	"provider.gardener.cloud/initial-taint":     "provider.gardener.cloud/initial-taints",
	"provider.gardener.cloud/node-label":        "provider.gardener.cloud/node-labels",
	"provider.gardener.cloud/initial-tants":     "provider.gardener.cloud/initial-taints",
	"network.tag.provider.gardener.cloud.web":   netDomain + "web",
	"vm.tag.provider.gardener.cloud:team/a/b/c": vmDomain + "team/a/b/c",
}

func TestMisspellingsAreRefusedWithTheLikelySpelling(t *testing.T) {
	for key, likely := range misspellings {
		t.Run(key, func(t *testing.T) {
			for _, p := range []pool{{labels: kv{key: "x"}}, {annotations: kv{key: "x"}}} {
				wantRefused(t, p.plan(aws), kv{key: "did you mean " + strconv.Quote(likely)})
			}
		})
	}
}

func TestOtherKeysAreNoneOfOurBusiness(t *testing.T) {
	for _, key := range []string{
		"team", "worker.gardener.cloud/image-tag", "network.gardener.cloud/zone", "volume.gardener.cloud/size", "tag.provider.example.com/x",
		"tag/vm/team", "worker.gardener.cloud/pool", "worker.garden.sapcloud.io/group", "node.gardener.cloud/critical-component",
		"networking.gardener.cloud/node-local-dns-enabled", "provider.extensions.gardener.cloud/aws", "vm.tag.example.com/team",
		"provider.gardener.cloud/capacity-type", "provider.gardener.cloud/zone-id", "provider.gardener.cloud/uninitialized",
		"provider.shoot.gardener.cloud/aws", "local.provider.gardener.cloud/zone", "myprovider.gardener.cloud/x", "provider.gardener.cloud/tag-status",
		"provider.gardener.cloud/owned-tags", "provider.gardener.cloud/initial-taints-applied", "provider.gardener.cloud/created-with-taints",
	} {
		if entries := tags.Read(kv{key: "x"}, kv{key: "x"}).Entries; len(entries) > 0 || tags.Concerns(key) {
			t.Errorf("%s is read as %+v", key, entries)
		}
	}
}

func TestAnyOtherKeyInOurDomainIsRefused(t *testing.T) {
	for _, key := range []string{
		"vm.label.provider.gardener.cloud/x", "provider.gardener.cloud/team", "provider.gardener.cloud/label/vm/x", "Node.Provider.Gardener.Cloud/x",
	} {
		for _, p := range []pool{{labels: kv{key: "x"}}, {annotations: kv{key: "x"}}} {
			wantRefused(t, p.plan(aws), kv{key: "the driver knows no such key"})
			equal(t, "in doubt", p.plan(aws).Doubt() != "", true)
		}
		operator := tags.Operator{Policy: policyfile.Read("claimKeys: [x]")}
		wantRefused(t, tags.NewVolumePlan(aws, tags.VolumeClaim{Annotations: kv{key: "x"}}, operator), kv{key: "the driver knows no such key"})
	}
}

func TestOurAnnotationsAreRefusedAsLabels(t *testing.T) {
	wantRefused(t, pool{labels: kv{vmTags: "x", tagSync: "paused"}}.plan(aws), kv{vmTags: "only as an annotation", tagSync: "only as an annotation"})
}

func TestPause(t *testing.T) {
	for name, c := range map[string]struct {
		pool, machine kv
		paused        bool
		refusals      int
	}{
		"absent":        {},
		"empty":         {pool: kv{tagSync: ""}},
		"on the pool":   {pool: kv{tagSync: "paused"}, paused: true},
		"on a Machine":  {machine: kv{tagSync: "paused"}, paused: true},
		"another value": {pool: kv{tagSync: "off"}, paused: true, refusals: 1},
	} {
		t.Run(name, func(t *testing.T) {
			request := tags.ReadMachine(nil, c.pool, c.machine)
			equal(t, "paused", request.Paused, c.paused)
			equal(t, "refusals", len(request.Entries), c.refusals)
		})
	}
}

func TestLegalSpelling(t *testing.T) {
	for key, want := range (kv{vmPath + "a": vmDomain + "a", netPath + "a": netDomain + "a", vmDomain + "a": vmDomain + "a", "a/b/c": "a/b/c"}) {
		equal(t, key, tags.LegalSpelling(key), want)
	}
}

func TestDigestsFollowTheRequestedTagsAlone(t *testing.T) {
	base := tags.Read(kv{vmDomain + "a": "1"}, nil).Digest()
	equal(t, "with other entries and a pause", tags.Read(kv{vmDomain + "a": "1", "lane": "fast"}, kv{tagSync: "paused"}).Digest(), base)
	for _, other := range []kv{nil, {vmDomain + "a": "2"}, {vmDomain + "b": "1"}, {netDomain + "a": "1"}} {
		if tags.Read(other, nil).Digest() == base {
			t.Errorf("%v has the same digest", other)
		}
	}

	class := tags.ClassDigest([]byte(`{"size": 1, "labels": {"a": "1", "b": "2"}, "disks": [{"labels": {"c": "3"}}]}`))
	equal(t, "reordered and resized", tags.ClassDigest([]byte(`{"disks":[{"labels":{"c":"3"}}],"labels":{"b":"2","a":"1"},"size":2}`)), class)
	for _, other := range []string{
		`{"labels": {"a": "1", "b": "3"}, "disks": [{"labels": {"c": "3"}}]}`,
		`{"labels": {"a": "1", "b": "2"}, "disks": [{"labels": {"c": "4"}}]}`,
		`not JSON`,
	} {
		if tags.ClassDigest([]byte(other)) == class {
			t.Errorf("%s has the same digest", other)
		}
	}
}

func TestQuoteEscapesAndBounds(t *testing.T) {
	equal(t, "control characters", tags.Quote("a\n\x1b[2J"), `"a\n\x1b[2J"`)
	equal(t, "long text", tags.Quote(strings.Repeat("é", 101)), `"`+strings.Repeat("é", 100)+`…"`)
}
