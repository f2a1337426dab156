package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/mcm-driver/mcm-driver/internal/plan"
)

const exampleDir = "../../kubernetes/examples/"

// invoke runs the command line in this process.
func invoke(t *testing.T, stdin string, args ...string) (stdout, stderr string, err error) {
	var out, errOut strings.Builder
	root := newRootCommand()
	root.SetArgs(args)
	root.SetIn(strings.NewReader(stdin))
	root.SetOut(&out)
	root.SetErr(&errOut)
	err = root.ExecuteContext(t.Context())
	return out.String(), errOut.String(), err
}

func TestPlanPassesEveryExample(t *testing.T) {
	stdout, _, err := invoke(t, "", "plan", "-o", "json", "--require", "cost-center=4711", "--require", "acme:business/unit=R&D",
		"-f", exampleDir+"aws", "-f", exampleDir+"azure", "-f", exampleDir+"gcp", "-f", exampleDir+"shoots")
	var report plan.Report
	if err := errors.Join(err, json.Unmarshal([]byte(stdout), &report)); err != nil || len(report.Pools) != 6 {
		t.Fatalf("%v:\n%s", err, stdout)
	}
}

func TestPlanFailsOnARefusal(t *testing.T) {
	const machine = `{apiVersion: machine.sapcloud.io/v1alpha1, kind: Machine, metadata: {name: m},
  spec: {class: {name: c}, nodeTemplate: {metadata: {labels: {network.tag.provider.gardener.cloud/web: ""}}}}}`
	for _, format := range outputFormats {
		if stdout, _, err := invoke(t, machine, "plan", "-f", "-", "--cloud", "GCP", "-o", format); !errors.Is(err, errReported) || !strings.Contains(stdout, "refused") {
			t.Errorf("%v:\n%s", err, stdout)
		}
	}
	t.Setenv("MCM_DRIVER_ALLOW_NETWORK_TAGS", "w*")
	if stdout, _, err := invoke(t, machine, "plan", "-f", "-", "--cloud", "gcp"); err != nil {
		t.Errorf("%v:\n%s", err, stdout)
	}
}

func TestPlanAndStatusAnswerAMistakeInOneLine(t *testing.T) {
	const oddName = `{apiVersion: machine.sapcloud.io/v1alpha1, kind: Machine, metadata: {name: "a\e[2J\nb"}}`
	for args, want := range map[string]string{
		"plan":                                           "-f FILE is required",
		"plan shoot.yaml":                                "put -f before each file",
		"plan -f gone.yaml":                              "open gone.yaml: no such file",
		"plan --file x":                                  "unknown flag: --file; see 'driver plan --help'",
		"plan -f - --cloud gce":                          `--cloud: "gce" is not one of aws, azure, gcp`,
		"plan -f - -o yaml":                              `--output: "yaml" is not one of table, json`,
		"plan -f - --require =a":                         "--require:",
		"plan -f - --allow-network-tags [":               "--allow-network-tags has the malformed pattern",
		"plan -f - --base -":                             "standard input can be read only once",
		"plan -f - --policy=":                            "--policy is empty",
		"plan -f - --policy gone.yaml":                   "--policy: open gone.yaml: no such file",
		"plan -f - --base gone.yaml":                     "--base: open gone.yaml: no such file",
		"status --kubeconfig gone --absent a=b":          "give the key alone",
		"status --kubeconfig gone --absent=":             "has no key",
		"status --kubeconfig gone --target-kubeconfig x": "needs --volumes",
		"plan -f -":                                      `stdin: Machine a\x1b[2J\nb: spec.class.name is missing`,
		"status --kubeconfig gone":                       "gone: no such file",
		"status --kubeconfig gone -l a=(":                "--selector:",
		"status --kubeconfig gone --timeout 1m":          "--timeout needs --wait",
		"status --kubeconfig gone --wait --timeout -1s":  "--timeout must not be negative",
	} {
		stdout, _, err := invoke(t, oddName, strings.Fields(args)...)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") || stdout != "" {
			t.Errorf("%s: got %v and %q, want %q", args, err, stdout, want)
		}
	}
}

func TestPlanCompletesFlagValues(t *testing.T) {
	for flag, want := range map[string]string{"--cloud": "aws\nazure\ngcp\n:4\n", "-o": "table\njson\n:4\n", "-f": "json\nyaml\nyml\n:8\n"} {
		if stdout, _, err := invoke(t, "", "__complete", "plan", flag, ""); err != nil || stdout != want {
			t.Errorf("%s: got %q, %v", flag, stdout, err)
		}
	}
}

func TestPlanAsAGateNeverPassesOverASubfolder(t *testing.T) {
	shoot := func(labels string) string {
		return "{apiVersion: core.gardener.cloud/v1beta1, kind: Shoot, metadata: {name: s}, spec: {provider: {type: aws, workers: [{name: w, labels: {" + labels + "}}]}}}"
	}
	writeFiles(t, map[string]string{
		"clusters/good.yaml": shoot("owner: jo"), "clusters/a/bad.yaml": shoot(""), "clusters/policy.yaml": "required: {owner: ''}", "plain/good.yaml": shoot("owner: al"), "plain/a/bad.yaml": shoot(""),
	})
	for args, want := range map[string]struct{ output, err string }{
		"-f plain":                                     {"skipped: plain/a: it is a subfolder with manifests; pass -R", ""},
		"-f plain --require owner":                     {"0 refusals", "not all of the input was checked; skipped: plain/a"},
		"-f plain --require owner -R":                  {`the tag "owner" is required: it is missing`, "reported"},
		"-f clusters --policy clusters/policy.yaml":    {"0 refusals", "skipped: clusters/a"},
		"-f clusters --policy clusters/policy.yaml -R": {`the operator's policy requires the tag "owner"`, "reported"},
		"-f plain/good.yaml --base -":                  {"the base has no pool", ""},
		"-f plain/good.yaml --base clusters/good.yaml": {`owner=al, was "jo"`, ""},
	} {
		stdout, _, err := invoke(t, "", append([]string{"plan"}, strings.Fields(args)...)...)
		if !strings.Contains(stdout, want.output) || (err == nil) != (want.err == "") || !strings.Contains(fmt.Sprint(err), want.err) {
			t.Errorf("%s: got %v, want %+v:\n%s", args, err, want, stdout)
		}
	}
}
