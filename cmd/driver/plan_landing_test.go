package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func example(t *testing.T, name string, edits ...string) string {
	t.Helper()
	text, err := os.ReadFile(exampleDir + name)
	if err != nil {
		t.Fatal(err)
	}
	edited := strings.NewReplacer(edits...).Replace(string(text))
	if len(edits) > 0 && edited == string(text) {
		t.Fatalf("%s has no %q", name, edits[0])
	}
	return edited
}

func writeFiles(t *testing.T, files map[string]string) {
	t.Chdir(t.TempDir())
	for name, text := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
}

// wantPlan compares with the output and the error, with single spaces between the words.
func wantPlan(t *testing.T, stdin, args string, passes bool, mentions ...string) string {
	t.Helper()
	stdout, _, err := invoke(t, stdin, append([]string{"plan"}, strings.Fields(args)...)...)
	output := strings.Join(strings.Fields(fmt.Sprint(stdout, err)), " ")
	for _, mention := range append(mentions, "") {
		if (err == nil) != passes || !strings.Contains(output, mention) {
			t.Errorf("%s: got %v, want passes=%t and %q:\n%s", args, err, passes, mention, stdout)
			break
		}
	}
	return output
}

func TestPlanRefusesAClassFromWhichNoVMCanBeCreated(t *testing.T) {
	for _, test := range []struct{ cloud, from, to, want string }{
		{"aws", "machineType:", "machinetyp:", "ignores: providerSpec.machinetyp"},
		{"aws", `"gp3"`, `"gp4"`, `volumeType is "gp4"`},
		{"aws", "secretRef:", "secret:", "secretRef is missing"},
		{"azure", "vmSize:", "vmSise:", "vmSize is required"},
		{"azure", "_LRS", "_LSR", `_LSR" and must be one of`},
		{"gcp", "machineType:", "machinetyp:", "machineType is required"},
		{"gcp", `"pd-`, `"pdd-`, `type is "pdd-`},
	} {
		class := example(t, test.cloud+"/machineclass.yaml", test.from, test.to)
		for _, args := range []string{"-f -", "-f - -f " + exampleDir + test.cloud + "/machinedeployment.yaml"} {
			wantPlan(t, class, args, false, "no VM can be created from it", test.want)
		}
	}
}

func TestTheExampleShootsNeedNoRemark(t *testing.T) {
	if output := wantPlan(t, "", "-f "+exampleDir+"shoots --require cost-center", true); strings.Contains(output, "note:") {
		t.Error(output)
	}
}

func TestPlanSaysWhetherAShootHasTheDriver(t *testing.T) {
	const entry = `- type: "shoot-mcm-driver"`
	registration, err := os.ReadFile("../../extension/example/extension.yaml")
	if err != nil {
		t.Fatal(err)
	}
	writeFiles(t, map[string]string{
		"listed":    example(t, "shoots/aws.yaml"),
		"disabled":  example(t, "shoots/aws.yaml", entry, "- {type: shoot-mcm-driver, disabled: true}"),
		"plural":    example(t, "shoots/aws.yaml", entry, "- type: shoot-mcm-drivers"),
		"short":     example(t, "shoots/aws.yaml", entry, "- type: mcm-driver"),
		"unlisted":  example(t, "shoots/aws.yaml", entry, "- type: shoot-dns-service"),
		"untagged":  "{apiVersion: core.gardener.cloud/v1beta1, kind: Shoot, spec: {extensions: [{type: shoot-mcm-drivers}], provider: {type: aws, workers: [{name: w}]}}}",
		"policy":    "{}",
		"extension": string(registration),
	})
	wantPlan(t, "", "-f disabled", true, "/owner - inactive", "example.com/tier=Gold applied", "note: the extension shoot-mcm-driver is disabled")
	wantPlan(t, "", "-f disabled --require owner", false, "refused: spec.extensions: the extension shoot-mcm-driver is disabled")
	wantPlan(t, "", "-f disabled --policy policy", false, "is disabled")
	wantPlan(t, "", "-f plural", false, `"shoot-mcm-drivers" looks misspelt`)
	wantPlan(t, "", "-f short", false, `"mcm-driver" looks misspelt`)
	wantPlan(t, "", "-f untagged", true, "note: the type")
	wantPlan(t, "", "-f unlisted --require owner", true, "note: the Shoot does not list")
	wantPlan(t, "", "-f unlisted --policy extension", true, "has no autoEnable")
	wantPlan(t, "", "-f unlisted --policy extension --require owner", false, "has no autoEnable")
	wantPlan(t, "", "-f disabled --base listed", true, "opts out of the driver: running VMs keep", "removed vm team=blue (held back: without the driver")
	wantPlan(t, "", "-f unlisted --base listed", true, "Compared with the base: the Shoot opts out of the driver, unless")
	wantPlan(t, "", "-f listed --base disabled", true, "opts in", "added vm team=blue")
}

func TestPlanNamesTheFilesThatItCannotJudge(t *testing.T) {
	shoot := example(t, "shoots/aws.yaml")
	writeFiles(t, map[string]string{
		"tree/base/shoot.yaml": shoot, "tree/base/kustomization.yaml": "resources: [shoot.yaml]",
		"tree/prod/Kustomization": "{resources: [../base], patches: [{path: add.yaml}]}",
		"tree/prod/add.yaml":      "- {op: add, path: /spec/provider/workers/-, value: {name: new}}",
		"merge/kustomization.yml": "", "merge/patch.yaml": "{apiVersion: core.gardener.cloud/v1beta1, kind: Shoot, spec: {provider: {workers: [{name: new}]}}}",
		"ci/shoot.yaml": shoot, "ci/.gitlab-ci.yml": "stages: [test]", "ci/list.json": `["a"]`,
		"kindless/shoot.yaml": shoot, "kindless/other.yaml": strings.Replace(shoot, "kind: Shoot\n", "", 1),
		"mixed/shoot.yaml": "a: b\n---\n" + shoot,
	})
	wantPlan(t, "", "-R -f tree", true, "skipped: tree/prod: Kustomize")
	wantPlan(t, "", "-R -f tree --require owner", false, "render it first, as in: kubectl kustomize tree/prod | driver plan -f -")
	wantPlan(t, "", "-f merge", false, "type is missing", "render it first")
	wantPlan(t, "", "-f ci --require owner", true, "skipped: ci/.gitlab-ci.yml: it holds no Kubernetes object", "skipped: ci/list.json")
	wantPlan(t, "", "-f ci/shoot.yaml -f ci/list.json", false, "not a Kubernetes object")
	wantPlan(t, "", "-f kindless --require owner", false, "kindless/other.yaml: it holds no Kubernetes object, yet")
	wantPlan(t, "", "-f mixed", false, "document 1: apiVersion or kind is missing")
}

func TestPlanPointsOutWhatIsNearlyRight(t *testing.T) {
	wantPlan(t, example(t, "shoots/aws.yaml", "/owner:", "/Owner:"), "-f - --require owner", false, `there is "Owner"`)
	for _, cloud := range []string{"aws", "azure", "gcp"} {
		for _, value := range []string{`"4711 "`, `"4711\n"`} {
			if stdout, _, _ := invoke(t, example(t, "shoots/"+cloud+".yaml", `"4711"`, value), "plan", "-f", "-"); !strings.Contains(stdout, "ends with a space or a line break") &&
				!strings.Contains(stdout, "refused:") {
				t.Errorf("%s: %s passes without a word:\n%s", cloud, value, stdout)
			}
		}
	}
	wantPlan(t, example(t, "shoots/aws.yaml", `example.com/tier: "Gold"`, `unit: "R&D"`), "-f -", false, `write vm.tag.provider.gardener.cloud/unit: "R&D" under annotations`)
}
