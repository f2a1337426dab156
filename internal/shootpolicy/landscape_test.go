package shootpolicy

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

func landscapeOf(t testing.TB, text string) *Landscape {
	t.Helper()
	landscape, err := ParseLandscape(text)
	if err != nil {
		t.Fatal(err)
	}
	return landscape
}

func resolved(t testing.TB, landscape *Landscape, shoot Shoot) OperatorPart {
	t.Helper()
	part, err := landscape.Resolve(shoot)
	if err != nil {
		t.Fatal(err)
	}
	return part
}

func TestWhichShootsAnOverrideMatches(t *testing.T) {
	shoot := Shoot{Name: "harbor", Namespace: "garden-other", TechnicalID: "shoot--lab-7--harbor", Seed: "aws-canary"}
	for match, want := range map[string]bool{
		`project: lab-7`:                        true,
		`project: [docks, "lab-*"]`:             true,
		`project: "*"`:                          true,
		`project: "l*-*7"`:                      true,
		`project: lab`:                          false,
		`project: "lab-7*7"`:                    false,
		`project: other`:                        false,
		`shoot: harbor`:                         true,
		`seed: aws-canary, purpose: evaluation`: true,
		`seed: aws-canary, purpose: "prod*"`:    false,
		`seed: [gcp], shoot: harbor`:            false,
	} {
		if got := resolved(t, landscapeOf(t, "overrides: [{paused: true, match: {"+match+"}}]"), shoot).Spec.Paused; got != want {
			t.Errorf("%s matches: %t, want %t", match, got, want)
		}
	}
}

func TestOverridesApplyInOrderAndLeaveOtherShootsAlone(t *testing.T) {
	const base = `
enforced: {vm: {cost: "${costCenter}", a: base}}
required: {owner: ""}
ignored: ["corp:*"]
variables: {costCenter: none, site: here}
paused: true
`
	landscape := landscapeOf(t, `overrides:
  - match: {project: docks}
    variables: {costCenter: 0471}
    enforced: {vm: {a: first, b: first}, disk: {backup: "${site}"}}
    ignored: ["corp:*", theirs]
    paused: false
  - match: {shoot: harbor}
    enforced: {vm: {b: second}}
    defaults: {volume: {of: "${claim}"}}
    required: {team: ".+"}
    claimKeys: [app]
    paused:`+base)
	for _, c := range []struct {
		shoot Shoot
		want  string
	}{
		{harbor, `
enforced: {vm: {cost: "${costCenter}", a: first, b: second}, disk: {backup: "${site}"}}
defaults: {volume: {of: "${claim}"}}
required: {owner: "", team: ".+"}
ignored: ["corp:*", theirs]
claimKeys: [app]
variables: {costCenter: "0471", site: here}`},
		{Shoot{Name: "other", Namespace: "garden-other"}, base},
	} {
		part := resolved(t, landscape, c.shoot)
		if diff := cmp.Diff(specOf(t, c.want), part.Spec, cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%s: %s", c.shoot.Name, diff)
		}
		if stored, err := ReadOperatorPart(part.Text()); err != nil || stored.Text() != part.Text() {
			t.Errorf("%s: the stored part reads as %q, %v", c.shoot.Name, stored.Text(), err)
		}
	}
	if !resolved(t, landscape, Shoot{Name: "harbor", Namespace: "garden-other"}).Spec.Paused {
		t.Error("an override without a value for paused ended the pause")
	}
}

func TestAMistakeInAnOverrideIsNamedByItsLine(t *testing.T) {
	const head = "variables: {costCenter: none}\nignored: ['corp:*']\noverrides:\n- match: {project: a}\n"
	for override, want := range map[string]string{
		"- variables: {costCenter: x}": "line 5: overrides[1]: it needs a match",
		"- match:\n  paused: true":     "line 5: overrides[1]: it needs a match",
		"-":                            "overrides[1]: it needs a match",
		"- docks":                      "line 5: overrides[1]: it must be a map",
		"- match:\n  project: b":       "line 6: overrides[1].project: unknown field; the fields are match, enforced",
		"- match:\n    projects: b":    "line 6: overrides[1].match.projects: unknown field",
		"- match:\n    project:":       "line 6: overrides[1].match.project: it is empty",
		"- match: {project: []}":       "line 5: overrides[1].match.project: the list is empty",
		"- match:\n    project:\n    - b\n    - Docks":    `line 8: overrides[1].match.project: no Shoot can match "Docks"`,
		"- match:\n    project: a, b":                     "a list is written [a, b]",
		"- match: {purpose: prod}":                        "the purposes are evaluation",
		"  variables:\n    costCentre: x":                 "line 6: overrides[0].variables.costCentre: give it a value under the policy's own variables too, for the Shoots that no override matches; those are costCenter",
		"  variables: {project: x}":                       "line 5: overrides[0].variables.project: the extension sets this variable",
		"  enforced: {vm: {a: '${costCentre}'}}":          `line 5: overrides[0].enforced.vm.a: unknown variable "costCentre"`,
		"  required: {'corp:id': ''}":                     "line 5: overrides[0].required.corp:id: the pattern",
		"  overrides: []":                                 "line 5: overrides[0].overrides: an override cannot have overrides",
		"  match: {project: b}":                           "line 5: overrides[0].match: line 4 has the same key",
		"  variables: &v {<<: *v}":                        "aliases expand",
		strings.Repeat("- match: {project: a}\n", 5000):   "line 3: overrides: it has 5001 overrides and the limit is 5000",
		strings.Repeat("#", policyfile.MaxLandscapeBytes): "larger than the limit of 512 KiB",
		"- &o {match: {shoot: [" + strings.Repeat("a,", 99) + "a]}}\n" + strings.Repeat("- *o\n", 4000): "aliases expand",
	} {
		if _, err := ParseLandscape(head + override); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q gave %v, want %q", override, err, want)
		}
	}
	if _, err := policyfile.Parse(head); err == nil || !strings.Contains(err.Error(), "line 3: overrides: only the Gardener extension") {
		t.Errorf("a sidecar read overrides: %v", err)
	}
	if _, err := ParseLandscape("# nothing\n"); !errors.Is(err, policyfile.ErrEmpty) {
		t.Errorf("a comment gave %v", err)
	}
}

func TestOverridesThatAddUpToABadPolicyFailOnlyTheirShoots(t *testing.T) {
	half := func(prefix string) string { return strings.ReplaceAll(entries(100, ""), `"k`, `"`+prefix) }
	for _, c := range []struct{ first, second, want string }{
		{"paused: true", `enforced: {vm: {a: "\ta\nb"}}`, "a key or value in it cannot be stored"},
		{"required: {owner: ''}", "ignored: ['own*']", "required.owner: the pattern"},
		{"defaults: {vm: " + half("a") + "}", "defaults: {vm: " + half("b") + "}", "the kind vm has 200 entries and the limit is 192"},
		{"variables: {v: " + strings.Repeat("x", 3000) + "}", "enforced: {vm: {a: '${v}${v}'}}", "enforced.vm.a: it expands to more than"},
		{"enforced: {vm: " + entries(100, strings.Repeat("x", 256)) + "}", "enforced: {disk: " + entries(100, strings.Repeat("x", 256)) + "}", "for one Shoot it is larger than 48 KiB"},
	} {
		landscape := landscapeOf(t, "variables: {v: x}\noverrides:\n- {match: {project: docks}, "+c.first+"}\n- {match: {shoot: harbor}, "+c.second+"}")
		if _, err := landscape.Resolve(harbor); !strings.HasPrefix(fmt.Sprint(err), "with the overrides in lines 3, 4, this Shoot's policy cannot be used: "+c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
		resolved(t, landscape, Shoot{Name: "other", Namespace: harbor.Namespace})
	}
}

func TestTheLargestLandscapeGivesEachProjectItsCostCenter(t *testing.T) {
	var text strings.Builder
	text.WriteString("variables: {costCenter: none}\noverrides:\n")
	for i := range policyfile.MaxOverrides {
		fmt.Fprintf(&text, "  - match:\n      project: [project-%04d, \"lab-%04d-*\"]\n    variables:\n      costCenter: centers-%04d\n", i, i, i)
	}
	part := resolved(t, landscapeOf(t, text.String()), Shoot{Name: "a", Namespace: "garden-lab-4999-x"})
	if got := part.Text(); got != "variables:\n    costCenter: centers-4999\n" || text.Len() < 490<<10 {
		t.Errorf("%d bytes gave %q", text.Len(), got)
	}
}

// A project's members write the annotation, so it must reach the tag as it is, and change nothing else.
func TestCostCentersOfProjectsStayText(t *testing.T) {
	texts := []string{
		"4711", "0471", "1.10", "null", "~", "no", `"`, `'`, `\`, `\u0041`, "${project}", "$$", "${", "}}", "{{ .resources.a.data.b }}", "# a", "a: b", "<<", "*a", " a ",
		"a\"}\n- match: {project: \"*\"}\n  paused: true", "\n", "\ta\nb", " a\nb", "\na", "a\n\n", "a\r\nb", "\x00", "\x7f", "\u0085", "\u2028a", "\ufeff", "\uffff", "Köln", "🙂", strings.Repeat("x", 256),
	}
	project := func(name string, annotations map[string]string) any {
		return map[string]any{"metadata": map[string]any{"name": name, "annotations": annotations}}
	}
	const annotation = "billing.gardener.cloud/costObject"
	want := map[string]string{"without": "unassigned", "empty": "unassigned", "long": "unassigned"}
	projects := []any{project("without", nil), project("empty", map[string]string{annotation: ""}), project("long", map[string]string{annotation: strings.Repeat("x", 5000)})}
	for i, text := range texts {
		name := fmt.Sprintf("%03d", i)
		want[name], projects = text, append(projects, project(name, map[string]string{annotation: text}))
	}
	list, _ := json.Marshal(map[string]any{"items": projects})
	jq := exec.CommandContext(t.Context(), "jq", "-r", "-f", "../../kubernetes/policy/cost-centers.jq")
	jq.Stdin = strings.NewReader(string(list))
	overrides, err := jq.CombinedOutput()
	if err != nil {
		t.Fatalf("jq: %v\n%s", err, overrides)
	}
	if text := string(overrides); strings.Contains(text, "{{") || strings.Contains(text, "}}") {
		t.Errorf("gardener-operator would refuse:\n%s", text)
	}

	landscape := landscapeOf(t, "enforced: {vm: {cost: '${costCenter}'}}\nvariables: {costCenter: unassigned}\noverrides:\n"+string(overrides))
	for name, text := range want {
		shoot := Shoot{Name: "a", Namespace: "garden-" + name}
		part, err := landscape.Resolve(shoot)
		if err == nil {
			part, err = ReadOperatorPart(part.Text())
		}
		if err != nil {
			t.Errorf("%q: %v", text, err)
			continue
		}
		policy, err := Merge(awstags.Rules, part, shoot, Owner{})
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := tags.Expand(policy.Spec.Enforced.VM["cost"], nil, policy.Spec.Variables); got != text || policy.Paused() {
			t.Errorf("%q became %q in\n%s", text, got, policy.Text)
		}
	}
}
