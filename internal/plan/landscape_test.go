package plan_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/mcm-driver/mcm-driver/internal/plan"
)

const costCenters = `enforced:
  vm:
    cost: ${costCenter}
variables:
  costCenter: unassigned
overrides:
  - match: {project: docks}
    variables: {costCenter: "4711"}
`

// extension returns gardener-operator's Extension with a policy, which starts in line 14.
func extension(policy string) string {
	return `apiVersion: operator.gardener.cloud/v1alpha1
kind: Extension
metadata: {name: ours}
spec:
  resources: [{kind: Extension, type: shoot-mcm-driver}]
  deployment:
    extension:
      helm: {ociRepository: {ref: "example.com/seed:v1"}}
      values: &values
        image: {repository: example.com/extension}
        driver:
          image: {repository: example.com/driver}
        policy: |
          ` + strings.ReplaceAll(policy, "\n", "\n          ") + `
    admission:
      runtimeCluster: {helm: {ociRepository: {ref: "example.com/runtime:v1"}}}
      virtualCluster: {helm: {ociRepository: {ref: "example.com/virtual:v1"}}}
      values: *values
`
}

// shootsOf returns an opted-in Shoot for each project.
func shootsOf(projects ...string) (text string) {
	for _, project := range projects {
		text += "\n---\n" + strings.Replace(withExtension(shoot("aws", ""), ""), "garden-acme", "garden-"+project, 1)
	}
	return text
}

func TestEachShootGetsItsOverrides(t *testing.T) {
	for text, line := range map[string]string{costCenters: "7", extension(costCenters): "20"} {
		o := plan.Options{Cloud: "aws", Policy: readPolicy(t, text)}
		wantTable(t, build(t, o, shootsOf("docks")), 0, "cost=4711 applied", ", with the override in line "+line, `does not give the project, so the overrides were matched against "docks"`)
		wantTable(t, build(t, o, shootsOf("lab")), 0, "cost=unassigned applied")
		if _, err := tryBuild(o, deployment("")); !strings.Contains(fmt.Sprint(err), "overrides, which only a Shoot can match") {
			t.Errorf("a MachineDeployment gave %v", err)
		}
	}
	clash := readPolicy(t, costCenters+"    ignored: [owner]\n  - match: {shoot: demo}\n    required: {owner: ''}")
	report := build(t, plan.Options{Policy: clash, BasePolicy: readPolicy(t, costCenters)}, shootsOf("docks"))
	wantTable(t, report, 1, "refused: with the overrides in lines 7, 10, this Shoot's policy cannot be used: required.owner", "held back")
}

func TestWhatAnExtensionIsRefusedFor(t *testing.T) {
	good := extension(costCenters)
	edit := func(from, to string) string { return strings.Replace(good, from, to, 1) }
	const driver = "        driver:\n"
	for text, want := range map[string]string{
		edit("costCenter: unassigned", "project: docks"):                "values.policy: line 18: variables.project: the extension sets this variable",
		edit(`{costCenter: "4711"}`, `{costCenter: "a}}"}`):             "values.policy: line 21: gardener-operator refuses values that hold {{ or }}",
		edit("{project: docks}", "{project: [docks}"):                   "values.policy: it is not YAML: line 19",
		extension("defaults:\n  vm: {" + numbered(193, "k%d: v") + "}"): "has 193 entries and the limit is 192",
		extension("# later"): "values.policy: it is missing or empty; write {}",
		edit("policy: |", "policy: \"\\nenforce: {}\"\n        resources: !!map {}\n      runtimeClusterValues: |"): "counting its own lines: line 2: enforce: unknown field",
		edit("policy: |", "polciy: |"):                                                     "polciy",
		edit("        policy: |", "      policy: |"):                                       "the tag policy belongs under values",
		edit("        policy: |", "        policy:"):                                       "write 'policy: |'",
		edit(driver, driver+"          settings: {tagResyncPeriod: 0s}\n"):                 "driver.settings.tagResyncPeriod",
		edit(driver, driver+"          env: {A: '{{ .resources.a.data.b }}'}\n"):           `driver.env.A: spec.deployment.resources has no resource named "a"`,
		edit("      values: *values", "      value: *values"):                              `unknown field "spec.deployment.admission.value"`,
		edit("      values: *values", "      values: {polciy: a, image: {repository: a}}"): "spec.deployment.admission.values: ",
		edit("type: shoot-mcm-driver", "type: mcm-driver"):                                 "spec.resources: Required value: it must have one entry",
		edit("metadata:", "metadata: {name: a}\nmetadata:"):                                "metadata appears twice",
		edit("{name: ours}", "{name: {{ name }}}"):                                         "unrendered {{ template }}",
		good + "---\n" + good:                                                              "0 such Secrets and 2 Extensions",
	} {
		if _, err := plan.ReadPolicyFile("e.yaml", strings.NewReader(text)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	// As in the list of all Extensions that kubectl prints.
	readPolicy(t, edit("type: shoot-mcm-driver", "type: other")+"---\n"+good)
}

func TestWhatElseAnExtensionTells(t *testing.T) {
	with := func(from, to string) plan.Options {
		return plan.Options{Policy: readPolicy(t, strings.Replace(extension("{}"), from, to, 1))}
	}
	network := shoot("gcp", `labels: {network.tag.provider.gardener.cloud/web: ""}`)
	wantTable(t, build(t, with("", ""), network), 1, "only once it opts in")
	wantTable(t, build(t, with("driver:\n", "driver:\n          settings: {allowNetworkTags: [web]}\n"), network), 0, "network tag web applied")
	wantTable(t, build(t, with("*values", "{image: {repository: a}, policy: 'paused: true'}"), shootsOf("a")), 0, "the garden judges Shoots by other rules")
	wantTable(t, build(t, with("{}", "{} #"+strings.Repeat("x", 130<<10)), shootsOf("a")), 0, "add --server-side")
	if report := build(t, with("shoot-mcm-driver", "shoot-mcm-driver, autoEnable: [shoot]"), shoot("aws", "")); len(report.Pools[0].Notes) > 0 {
		t.Errorf("with autoEnable there are the notes %q", report.Pools[0].Notes)
	}
}

func TestAPolicyAloneIsHeldToTheExtensionsRulesWhereAShootHasTheExtension(t *testing.T) {
	for text, why := range map[string]string{
		"variables:\n  project: docks":                                        "line 2: variables.project",
		"defaults:\n  vm: {" + numbered(193, "k%d: v") + "}\nignored: ['k*']": "the kind vm has 193 entries",
	} {
		o, message := plan.Options{Policy: readPolicy(t, text)}, "policy.yaml: the extension shoot-mcm-driver would refuse this policy: "+why
		for shoots, label := range map[string]string{shootsOf("a", "b"): "refused: ", shoot("aws", ""): "note: "} {
			if got := table(t, build(t, o, shoots)); strings.Count(got, label+message) != 1 {
				t.Errorf("want %q once in:\n%.500s", label+message, got[max(0, len(got)-500):])
			}
		}
	}
	wantTable(t, build(t, plan.Options{Policy: readPolicy(t, "enforced: {vm: {a: b}}")}, shootsOf("a")), 0, "before it goes into the Extension, change line 1: gardener-operator refuses")
}

func TestABasePolicyShowsWhatTheEditChangesForEachShoot(t *testing.T) {
	const staged = `  - match: {project: lab}
    paused: true
    claimKeys: [app]
  - match: {project: yard}
    enforced:
      volume: {backup: daily}
`
	shoots := shootsOf("docks", "lab", "other", "yard")
	before, after := readPolicy(t, costCenters), readPolicy(t, extension(strings.Replace(costCenters, "4711", "4712", 1)+staged))
	report := build(t, plan.Options{Policy: after, BasePolicy: before}, shoots)
	wantTable(t, report, 0, `changed vm cost=4712, was "4711"`, "in the policy: it is now paused", `in the policy: claimKeys gains "app"`, "added volume backup=daily",
		"changed: Shoot garden-yard/demo The edit changes 3 of 4 objects.")
	want := &plan.Reach{Changed: []string{"Shoot garden-docks/demo", "Shoot garden-lab/demo", "Shoot garden-yard/demo"}, Unchanged: 1}
	if diff := cmp.Diff(want, report.Reach); diff != "" {
		t.Error(diff)
	}

	undo := build(t, plan.Options{Policy: before, BasePolicy: after}, shoots)
	wantTable(t, undo, 0, "it is no longer paused", "removed volume backup=daily")
	if diff := cmp.Diff(want, undo.Reach); diff != "" {
		t.Error(diff)
	}
	if _, err := tryBuild(plan.Options{BasePolicy: before}, shoots); !strings.Contains(fmt.Sprint(err), "pass the new one with --policy") {
		t.Errorf("without a new policy: %v", err)
	}
}
