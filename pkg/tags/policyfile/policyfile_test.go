package policyfile_test

import (
	"fmt"
	"strings"
	"testing"
	"unicode"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

type kv = map[string]string

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func policy(t *testing.T, text string) *tags.Policy {
	p, err := policyfile.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

const cleanPolicy = `enforced:
  vm: {cost-center: "007", audit: "no"}
  volume: {cost-center: "007", audit: "no"}
ignored: ["corp:*"]
`

func asUTF16(text string) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune("\uFEFF" + text)) {
		encoded = append(encoded, byte(unit), byte(unit>>8))
	}
	return string(encoded)
}

var savedPolicies = kv{
	"a byte order mark":   "\uFEFF" + cleanPolicy,
	"CRLF":                strings.ReplaceAll(cleanPolicy, "\n", "\r\n"),
	"UTF-16":              asUTF16(cleanPolicy),
	"no final newline":    strings.TrimSpace(cleanPolicy),
	"document markers":    "---\n" + cleanPolicy + "---\n",
	"comments":            "# ours\n" + strings.ReplaceAll(cleanPolicy, "\n", " # why\n") + "defaults: # none yet\n",
	"no quotes":           strings.ReplaceAll(cleanPolicy, `"`, ""),
	"empty fields":        cleanPolicy + "defaults:\n  vm:\nrequired:\nclaimKeys:\npaused:\n",
	"an anchor":           "enforced:\n  vm: &all {cost-center: 007, audit: no}\n  volume: *all\nignored: [corp:*]",
	"a scalar's anchor":   "enforced:\n  vm: {cost-center: &cc 007, audit: no}\n  volume: {cost-center: *cc, audit: !!str no}\nignored: [corp:*]",
	"an overridden merge": "enforced:\n  vm: &all\n    cost-center: 007\n    audit: no\n  volume:\n    <<: [{audit: yes, cost-center: 007}, *all]\n    audit: no\nignored: [corp:*]",
	"JSON with tabs":      "{\n\t\"enforced\": {\n\t\t\"vm\": {\"cost-center\": \"007\", \"audit\": \"no\"},\n\t\t\"volume\": {\"cost-center\": \"007\", \"audit\": \"no\"}},\n\t\"ignored\": [\"corp:*\"]\n}",
}

func TestAPolicyAsPeopleSaveItReadsAsACleanOne(t *testing.T) {
	both := kv{"cost-center": "007", "audit": "no"}
	clean := policy(t, cleanPolicy)
	equal(t, "clean", clean.Spec, tags.PolicySpec{Enforced: tags.KindTags{VM: both, Volume: both}, Ignored: []string{"corp:*"}})
	for name, text := range savedPolicies {
		t.Run(name, func(t *testing.T) {
			saved := policy(t, text)
			equal(t, "spec", saved.Spec, clean.Spec)
			equal(t, "same for machines", saved.SameForMachines(clean), true)
		})
	}
}

// mergeBomb doubles a map's members at each of its levels.
func mergeBomb() string {
	text := "variables:\n  <<:\n    - &m0 {a: b}\n"
	for i := 1; i < 60; i++ {
		text += fmt.Sprintf("    - &m%d {<<: [*m%d, *m%[2]d]}\n", i, i-1)
	}
	return text
}

// aliased returns the largest map, in which all keys have the same value.
func aliased(value string) string {
	text := "{k0: &v '" + value + "'"
	for i := 1; i < tags.MaxEntries; i++ {
		text += fmt.Sprintf(", k%d: *v", i)
	}
	return text + "}"
}

var wrongPolicies = kv{
	"required: {owner: ''}\nignored: [owner]":              `line 1: required.owner: the pattern "owner" under ignored matches it`,
	"ignored: ['corp:*']\nrequired: {'Corp:Id': x}":        `line 2: required.Corp:Id: the pattern "corp:*" under ignored matches it`,
	"enforced:\n  vm:\n    a: null":                        "line 3: enforced.vm.a: YAML reads null as no value",
	"defaults: {disk: {a: ~}}":                             "line 1: defaults.disk.a: YAML reads ~ as no value",
	`{"variables": {"a": null}}`:                           "line 1: variables.a: YAML reads null as no value",
	"required: {a: NULL}":                                  "line 1: required.a: YAML reads NULL as no value",
	"ignored: [a, ~]":                                      "line 1: ignored: YAML reads ~ as no value",
	"required: " + aliased(strings.Repeat(`\pL`, 1300)):    "the expressions together are too complex",
	"required: " + aliased(strings.Repeat(`a{1000}`, 100)): "the expressions together are too complex",
	"required: {a: '" + strings.Repeat(`[ab]{1000}`, 400) + "', b: '" + strings.Repeat(`[cd]{1000}`, 400) + "'}": "the expressions together are too complex",
	"enforced: {vm: &all " + aliased(strings.Repeat("x", 4000)) + ", disk: *all}":                                "aliases expand the policy to more than 1 MiB",
	"":                                      "missing or empty; write {}",
	"# nothing\n":                           "missing or empty; write {}",
	"- a":                                   "line 1: the policy: it must be a map",
	"enforced:\n\tvm: {}":                   "it is not YAML: line 2",
	"{}\n---\npaused: true":                 "line 3: a second document",
	"paused: false\nenforce:\n  vm: {a: b}": "line 2: enforce: unknown field",
	"enforced:\n  cost-center: '1'":         "line 2: enforced.cost-center: unknown kind; put tags under vm",
	"enforced:\n  network: {a: b}":          "line 2: enforced.network: unknown kind",
	"enforced:\n  vm: [a]":                  "line 2: enforced.vm: it must be a map",
	"enforced:\n  vm:\n    a: [b]":          "line 3: enforced.vm.a: it must be text",
	"enforced:\n  vm:\n    a: #fff":         "line 3: enforced.vm.a: text that starts with # needs quotes",
	"enforced:\n  vm:\n    a: !b c":         "line 3: enforced.vm.a: text that starts with ! needs quotes",
	"enforced:\n  vm: {a:b}":                `line 2: enforced.vm.a:b: key "a:b" has no value`,
	"enforced:\n  vm:\n    a: 1\n    a: 2":  "line 4: enforced.vm.a: line 3 has the same key",
	"enforced: {}\nenforced: {}":            "line 2: enforced: line 1 has the same key",
	"defaults:\n  vm:\n    a: ${shoot}":     `line 3: defaults.vm.a: unknown variable "shoot"; the variables here are namespace, pool`,
	"defaults:\n  vm:\n    a: ${claim}":     `line 3: defaults.vm.a: unknown variable "claim"`,
	"defaults:\n  volume:\n    a: ${pool}":  `line 3: defaults.volume.a: unknown variable "pool"`,
	"defaults:\n  vm:\n    a: $pool":        "line 3: defaults.vm.a: write ${name} for a variable",
	"defaults:\n  vm:\n    a: ${pool":       "line 3: defaults.vm.a: write ${name} for a variable",
	"defaults:\n  vm:\n    ${pool}: a":      "line 3: defaults.vm.${pool}: variables are expanded in values only",
	"variables:\n  pool: x":                 "line 2: variables.pool: the driver sets this variable",
	"variables:\n  a b: x":                  "line 2: variables.a b: a variable's name",
	"required:\n  owner: '(a'":              "line 2: required.owner: it is not a regular expression: missing closing )",
	"required: [owner]":                     "line 1: required: it must be a map",
	"ignored: corp":                         "line 1: ignored: it must be a list",
	"ignored:\n  - ok\n  - '[a'":            `line 3: ignored: the pattern "[a" has one of`,
	"claimKeys: ['']":                       "line 1: claimKeys: a pattern is empty",
	"paused: maybe":                         "line 1: paused: it must be true or false",
	"\"a\\e[2J\": 1":                        `line 1: a\x1b[2J: unknown field`,
	"variables: &v {<<: *v}":                "aliases expand the policy to more than",
	mergeBomb():                             "aliases expand the policy to more than",
	"#" + strings.Repeat("x", 64<<10):       "larger than the limit of 64 KiB",
	"variables: {a: " + strings.Repeat("x", 4000) + "}\nenforced: {vm: {k: '${a}${a}'}}": "line 2: enforced.vm.k: it expands to more than 4096 bytes",
}

func TestAWrongPolicyIsNamedByFieldAndLine(t *testing.T) {
	for text, want := range wrongPolicies {
		if _, err := policyfile.Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q: got %v, want %q", text, err, want)
		}
		if p := policyfile.Read(text); p.InForce() || p.TagsVolumes() || len(p.Text) > policyfile.MaxBytes+1 || policyfile.Read(p.Text).Err().Error() != p.Err().Error() {
			t.Errorf("%.80q is in force, or reads otherwise once it has been sent", text)
		}
	}
}

func TestWhatOnlyResemblesAMistakeIsRead(t *testing.T) {
	p := policy(t, "enforced:\n  vm:\n    a: 'null'\n    b: !!str ~\n    c:\nignored: [owner-*]\nrequired:\n  owner:\n  name: '[\\pL\\pN _-]{1,256}'")
	equal(t, "values", p.Spec.Enforced.VM, kv{"a": "null", "b": "~", "c": ""})
	policy(t, "required: "+aliased(`[a-z0-9._-]{1,63}@example\.com`))
}

func TestACallerCanProvideVariables(t *testing.T) {
	spec, err := policyfile.ParseSpec("enforced: {vm: {a: '${shoot}'}}", "shoot")
	equal(t, "spec", spec.Enforced.VM, kv{"a": "${shoot}"})
	equal(t, "error", err, nil)
	if _, err := policyfile.ParseSpec("\nenforced: {vm: {a: '${shot}'}}", "shoot"); err == nil || !strings.HasPrefix(err.Error(), "line 2: enforced.vm.a: unknown variable") {
		t.Errorf("got %v", err)
	}
}

func FuzzPolicy(f *testing.F) {
	for _, text := range savedPolicies {
		f.Add(text)
	}
	for text := range wrongPolicies {
		f.Add(text[:min(len(text), 300)])
	}
	f.Add("variables: {a: '$'}\nenforced: {vm: {k: '${a}$$${pool}'}}\nrequired: {k: 'a|ab'}\nclaimKeys: ['*']")
	f.Fuzz(func(t *testing.T, text string) {
		p, err := policyfile.Parse(text)
		if err != nil {
			if len(err.Error()) > 2000 || strings.ContainsFunc(err.Error(), func(r rune) bool { return !unicode.IsPrint(r) }) {
				t.Fatalf("the error is not fit for a condition: %q", err)
			}
			return
		}
		if written := p.Spec.Marshal(); len(written) <= policyfile.MaxBytes {
			equal(t, "after writing and reading", policy(t, written).Spec, p.Spec)
		}
	})
}
