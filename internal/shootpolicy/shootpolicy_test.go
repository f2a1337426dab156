package shootpolicy

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.yaml.in/yaml/v3"

	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure/azuretags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp/gcptags"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

var (
	clouds = map[string]*tags.Rules{"aws": awstags.Rules, "azure": azuretags.Rules, "gcp": gcptags.Rules}
	harbor = Shoot{Namespace: "garden-docks", Name: "harbor", Seed: "seed-1"}
)

func providerConfig(fields string) []byte {
	return fmt.Appendf(nil, `{"apiVersion": %q, "kind": "Config", %s}`, APIVersion, fields)
}

func specOf(t testing.TB, text string) (spec tags.PolicySpec) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &spec); err != nil {
		t.Fatal(err)
	}
	return spec
}

// entries returns a JSON or YAML map of n keys.
func entries(n int, value string) string {
	m := map[string]string{}
	for i := range n {
		m[fmt.Sprint("k", i)] = value
	}
	text, _ := json.Marshal(m)
	return string(text)
}

func merge(t *testing.T, cloud, landscape, fields string) (Owner, *tags.Policy) {
	t.Helper()
	part, err := ReadOperatorPart(landscape)
	if err != nil {
		t.Fatal(err)
	}
	owner, problems := ReadOwner(clouds[cloud], providerConfig(fields))
	policy, err := Merge(clouds[cloud], part, harbor, owner)
	if err != nil || len(problems) > 0 {
		t.Fatal(err, problems)
	}
	return owner, policy
}

func TestWhatReachesADisk(t *testing.T) {
	for name, c := range map[string]struct {
		cloud, landscape, owner string
		want                    map[string]string
	}{
		"an empty policy": {"aws", "{}", `"tags": {}`, nil},
		"the variables": {
			"aws", "variables: {org: acme}\nenforced: {vm: {id: '${org}/${project}/${shoot}/${seed}/${purpose}'}}", `"tags": {}`,
			map[string]string{"id": "acme/docks/harbor/seed-1/evaluation"},
		},
		"the owner's values are not expanded": {
			"azure", "variables: {secret: x}", `"tags": {"vm": {"a": "${secret}", "b": "$$", "c": "${"}}`,
			map[string]string{"a": "${secret}", "b": "$$", "c": "${"},
		},
		"the owner's tag wins over the operator's default": {
			"aws", "defaults: {vm: {env: dev, Env: dev}}", `"tags": {"vm": {"env": "prod"}}`, map[string]string{"env": "prod", "Env": "dev"},
		},
		"also in another spelling":                    {"gcp", "defaults: {vm: {env: dev}}", `"tags": {"vm": {"Env": "prod"}}`, map[string]string{"env": "prod"}},
		"also in another case":                        {"azure", "defaults: {vm: {ENV: dev}}", `"tags": {"vm": {"env": "prod"}}`, map[string]string{"env": "prod"}},
		"also over a narrower kind":                   {"aws", "defaults: {disk: {env: dev}}", `"tags": {"vm": {"env": "prod"}}`, map[string]string{"env": "prod"}},
		"but only on the resources that it names":     {"aws", "defaults: {vm: {env: dev}}", `"tags": {"instance": {"env": "prod"}}`, map[string]string{"env": "dev"}},
		"no spelling or kind reaches an enforced tag": {"gcp", "enforced: {vm: {cost-center: '1'}}", `"tags": {"disk": {"Cost-Center": "2"}}`, map[string]string{"cost-center": "1"}},
		"an ignored key is not written":               {"aws", "ignored: ['corp:*']", `"tags": {"vm": {"corp:id": "2"}}`, nil},
	} {
		t.Run(name, func(t *testing.T) {
			_, policy := merge(t, c.cloud, c.landscape, c.owner)
			p := plans(clouds[c.cloud], policy)[0]
			if diff := cmp.Diff(c.want, p.Tags(tags.Disk, nil), cmpopts.EquateEmpty()); diff != "" || len(p.With(tags.Refused)) > 0 {
				t.Error(diff, p.With(tags.Refused))
			}
		})
	}
}

func TestVolumesKeepTheOperatorsDefaultsAndClaimKeys(t *testing.T) {
	_, policy := merge(t, "aws", "defaults: {volume: {env: dev, tier: a}}\nclaimKeys: [team]",
		`"tags": {"vm": {"env": "prod"}, "volume": {"tier": "b"}}, "claimKeys": ["app"]`)
	if got := fmt.Sprint(policy.Spec.Defaults.Volume, policy.Spec.ClaimKeys); got != "map[env:dev tier:b] [team app]" {
		t.Error(got)
	}
}

func TestTheProjectComesFromTheTechnicalID(t *testing.T) {
	for technicalID, want := range map[string]string{"shoot--my-shoot--harbor": "my-shoot", "shoot-old-harbor-harbor": "old-harbor", "": "docks"} {
		shoot := harbor
		shoot.TechnicalID = technicalID
		if got := shoot.Variables()["project"]; got != want {
			t.Errorf("%q gave %q, want %q", technicalID, got, want)
		}
	}
}

func TestABadProviderConfigIsNamedAndAsksForNothing(t *testing.T) {
	for _, c := range []struct{ cloud, fields, want string }{
		{"aws", `"variables": {"shoot": "other"}`, `unknown field "variables"; the fields are`},
		{"aws", `"paused": true`, `unknown field "paused"`},
		{"aws", `"Tags": {}`, `unknown field "Tags"`},
		{"aws", `"tags": {"network": {"web": ""}}`, `unknown field "tags.network"`},
		{"aws", `"kind": "Other"`, "write apiVersion: mcm-driver.extensions.gardener.cloud/v1alpha1 and kind: Config"},
		{"aws", `"tags": {"vm": {"cost": 4711}}`, `tags.vm["cost"] must be text; put each value in quotes`},
		{"aws", `"tags": {"vm": {"cost": null}}`, `tags.vm["cost"] has no value`},
		{"aws", `"claimKeys": "app"`, "claimKeys must be a list"},
		{"aws", `"tags": {"vm": ["a"]}`, "tags.vm must be a map"},
		{"aws", `"tags": {"vm": {"${shoot}": "a"}}`, "a key cannot hold ${"},
		{"aws", `"claimKeys": [""]`, "claimKeys: a pattern is empty"},
		{"aws", `"claimKeys": ["` + strings.Repeat("a", 5000) + `"]`, "longer than 1024 bytes"},
		{"aws", `"tags": {"volume": {"aws:x": "a"}}`, `tags.volume["aws:x"]: `},
		{"aws", `"tags": {"vm": {"kubernetes.io/cluster/other": "1"}}`, `tags.vm["kubernetes.io/cluster/other"]: `},
		{"azure", `"tags": {"vm": {"env": "a", "Env": "b"}}`, "collides"},
		{"gcp", `"tags": {"nic": {"a": "b"}}`, "GCP has no tags on NICs"},
		{"gcp", `"tags": {"vm": {"a": "` + strings.Repeat("$", 3000) + `"}}`, "longer than 1024 bytes"},
		{"aws", `"tags": {"vm": ` + entries(65, "") + `}`, "the kind vm has more than the limit of 64 entries"},
		{"azure", `"tags": {"vm": ` + entries(40, strings.Repeat("$", 250)) + `}`, "as YAML it is larger than the limit of 16 KiB"},
	} {
		owner, problems := ReadOwner(clouds[c.cloud], providerConfig(c.fields))
		if len(problems) != 1 || !strings.Contains(problems[0].Message, c.want) || len(owner.defaults.VM) > 0 {
			t.Errorf("%.80s gave %.300v and %v, want %q", c.fields, problems, owner, c.want)
		}
	}
}

func TestAMistakeStaysTheSameWhileTheRestOfTheProviderConfigIsEdited(t *testing.T) {
	const before = `"tag": {"a": "b"}, "tags": {"vm": {"cost": 4711, "aws:x": "a"}}`
	_, known := ReadOwner(awstags.Rules, providerConfig(before))
	for after, want := range map[string]string{
		`"tags":{"vm":{"aws:x":"a","cost":4711}},"tag":{"a":"b"}`:      "",
		strings.Replace(before, `"cost"`, `"team": "blue", "cost"`, 1): "",
		strings.Replace(before, `"tag": {"a": "b"}, `, "", 1):          "",
		strings.Replace(before, "4711", `"4711"`, 1):                   "",
		strings.Replace(before, `"cost"`, `"zone": 1, "cost"`, 1):      `tags.vm["zone"]`,
		strings.Replace(before, `"cost"`, `"aws:y": "a", "cost"`, 1):   `tags.vm["aws:y"]`,
	} {
		_, problems := ReadOwner(awstags.Rules, providerConfig(after))
		got := ""
		for _, problem := range problems {
			if !slices.ContainsFunc(known, func(p Problem) bool { return p.Fault == problem.Fault }) {
				got += problem.Message
			}
		}
		if len(problems) < 2 || (got == "") != (want == "") || !strings.HasPrefix(got, want) {
			t.Errorf("%s has %d problems, of which %q is new; want %q", after, len(problems), got, want)
		}
	}
}

func TestConflictsWithTheOperatorsPolicy(t *testing.T) {
	const landscape = "enforced: {disk: {backup: daily}, volume: {cost: '1'}}\ndefaults: {vm: {'corp:a': b, backup: never}}\nignored: ['corp:*']"
	for fields, want := range map[string]string{
		`"tags": {"vm": {"cost": "2"}, "instance": {"backup": "never"}, "disk": {"backup": "daily"}}`: "",
		`"tags": {"vm": {"backup": "weekly"}}`:                                                        `tags.vm["backup"]: the operator's policy enforces "backup=daily"; remove it`,
		`"tags": {"vm": {"Backup": "daily"}}`:                                                         `tags.vm["Backup"]: the operator's policy enforces "backup=daily"; remove it`,
		`"tags": {"volume": {"cost": "2"}}`:                                                           `tags.volume["cost"]: the operator's policy enforces "cost=1"; remove it`,
		`"tags": {"vm": {"corp:id": "2"}}`:                                                            `tags.vm["corp:id"]: the operator's policy lists the key under ignored, so it is never written`,
	} {
		owner, policy := merge(t, "aws", landscape, fields)
		got := ""
		for _, problem := range owner.Conflicts(awstags.Rules, policy) {
			got += problem.Message
		}
		if got != want {
			t.Errorf("%s gave %q, want %q", fields, got, want)
		}
	}
}

func TestALandscapePolicyThatSomeShootCouldNotReadIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"variables: {seed: mine}":                                       "variables.seed: the extension sets this variable",
		"enforced: {vm: {a: '${region}'}}":                              `unknown variable "region"`,
		"enforced: {vm: {a: '" + strings.Repeat("${seed}", 100) + "'}}": "expands to more than",
		"required: {a: '('}":                                            "not a regular expression",
		"defaults: {disk: " + entries(193, "") + "}":                    "the kind disk has 193 entries and the limit is 192",
		"variables: " + entries(13, strings.Repeat("a", 4000)):          "larger than 48 KiB",
	} {
		if _, err := ParseLandscape(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s gave %v, want %q", text, err, want)
		}
	}
}

func TestTheLargestPartsFitTogether(t *testing.T) {
	landscape := "defaults: {vm: " + strings.ReplaceAll(entries(192, strings.Repeat("a", 236)), `"k`, `"o`) + "}"
	_, policy := merge(t, "aws", landscape, `"tags": {"vm": `+entries(64, strings.Repeat("a", 240))+`}`)
	if len(policy.Spec.Defaults.VM) != tags.MaxEntries || len(policy.Text) < policyfile.MaxBytes-2048 {
		t.Errorf("the policy has %d entries in %d bytes, which is not near the limits", len(policy.Spec.Defaults.VM), len(policy.Text))
	}
}

// Whatever an owner writes is refused, or arrives as written and changes nothing else.
func FuzzOwnersTextStaysText(f *testing.F) {
	for _, text := range []string{
		"team", "<<", "null", "~", "0471", "1.10", "on", "${shoot}", "$", "*a", "&a b", "!x", "a: b", "- a", "#", " a ", "\ta\nb", "\n", "a\n\nenforced: {}",
		"---", "'\"", "\u2028", "\u0085", "\ufeff", "\x00", "é", "",
	} {
		f.Add(text, "value", "app")
		f.Add("key", text, "app")
		f.Add("key", "value", text)
	}
	landscape := specOf(f, "enforced: {vm: {cost: '1'}}\nrequired: {owner: ''}\nignored: ['corp:*']\nvariables: {org: acme}")
	f.Fuzz(func(t *testing.T, key, value, claimKey string) {
		vm, _ := json.Marshal(map[string]string{key: value})
		claimKeys, _ := json.Marshal([]string{claimKey})
		raw := providerConfig(fmt.Sprintf(`"tags": {"vm": %s}, "claimKeys": %s`, vm, claimKeys))
		for _, rules := range clouds {
			owner, problems := ReadOwner(rules, raw)
			policy, err := Merge(rules, OperatorPart{Spec: landscape}, harbor, owner)
			if err != nil {
				t.Fatalf("%s made the policy unreadable: %v", raw, err)
			}
			operators, want := policy.Spec, landscape
			operators.Defaults, operators.ClaimKeys = tags.KindTags{}, nil
			want.Variables = map[string]string{"org": "acme", "shoot": "harbor", "project": "docks", "seed": "seed-1", "purpose": "evaluation"}
			if diff := cmp.Diff(want, operators); diff != "" {
				t.Fatalf("%s changed the operator's part: %s", raw, diff)
			}
			got, written := map[string]string{}, map[string]string{}
			for _, e := range plans(rules, policy)[0].Entries {
				if e.Outcome == tags.Refused {
					t.Fatalf("%s put a refused entry into the policy: %s", raw, e.Why)
				} else if e.Source == tags.FromDefaults {
					got[e.Key] = e.Value
				}
			}
			if c, _ := decode(raw); len(problems) == 0 {
				written = c.tags.VM
			}
			if !maps.Equal(got, written) {
				t.Fatalf("%s became %q", raw, got)
			}
		}
	})
}
