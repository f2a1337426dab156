package docs

import (
	"bytes"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/mcm-driver/mcm-driver/internal/cli/plantable"
	"github.com/mcm-driver/mcm-driver/internal/manifest"
	"github.com/mcm-driver/mcm-driver/internal/nodetemplate"
	"github.com/mcm-driver/mcm-driver/internal/plan"
	"github.com/mcm-driver/mcm-driver/internal/shootpolicy"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure/azuretags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp/gcptags"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

var clouds = plan.Clouds{awstags.Rules, azuretags.Rules, gcptags.Rules}

func TestEveryCodeBlockIsCheckedOrListed(t *testing.T) {
	unusedBlocks, unusedCommands := maps.Clone(blocksNotRun), maps.Clone(commandsNotRun)
	for _, block := range slices.DeleteFunc(Blocks(t), Block.NeedsGardener) {
		key := [2]string{block.Section, block.Language}
		delete(unusedBlocks, key)
		for _, command := range block.Commands(t) {
			maps.DeleteFunc(unusedCommands, func(pattern *regexp.Regexp, _ string) bool { return pattern.MatchString(command.Text) })
			if !command.Runs() && command.exemption() == nil {
				t.Errorf("%s: no test runs this command, and commandsNotRun does not list it:\n%s", block.Section, command.Text)
			}
		}
		if block.IsShell() || blocksNotRun[key] != "" || key == [2]string{DemoSection, "text"} {
			continue
		}
		t.Run(block.Section, func(t *testing.T) { check(t, block) })
	}
	for key := range unusedBlocks {
		t.Errorf("blocksNotRun lists %v, which is not in the docs", key)
	}
	for pattern := range unusedCommands {
		t.Errorf("commandsNotRun lists %s, which is not in the docs", pattern)
	}
}

func check(t *testing.T, block Block) {
	switch example := block.Example(t, "aws"); {
	case example.Policy != "":
		checkPolicy(t, block)
	case example.Shoot != nil:
		for _, cloud := range cloudsOf(t, block) {
			wantPlanned(t, block, block.Example(t, cloud).Shoot, plan.Options{})
		}
	case example.NodeTemplate != nil:
		must(t, yaml.UnmarshalStrict(example.NodeTemplate, &v1alpha1.NodeTemplateSpec{}))
		pool := fmt.Appendf(nil, `{"apiVersion": "machine.sapcloud.io/v1alpha1", "kind": "MachineDeployment", "metadata": {"name": "web"},
			"spec": {"template": {"spec": {"class": {"name": "web"}, "nodeTemplate": %s}}}}`, example.NodeTemplate)
		for _, cloud := range cloudsOf(t, block) {
			wantPlanned(t, block, pool, plan.Options{Cloud: cloud})
		}
	case block.Language == "json" && strings.HasPrefix(block.Section, "docs/internals/ledger.md"):
		must(t, yaml.UnmarshalStrict([]byte(block.Text), &ledger.Ledger{}))
	case block.Language == "yaml" && strings.Contains(block.Text, "kind: KubeletConfiguration"):
		var kubelet struct {
			metav1.TypeMeta
			RegisterWithTaints []corev1.Taint
		}
		must(t, yaml.UnmarshalStrict([]byte(block.Text), &kubelet))
		if taints := kubelet.RegisterWithTaints; len(taints) != 1 || taints[0].Key != nodetemplate.StartupTaint {
			t.Errorf("the kubelet registers with %v, want the startup taint", taints)
		}
	default:
		t.Errorf("no test checks this block, and blocksNotRun does not list it:\n%s", block.Text)
	}
}

var settingEntry = regexp.MustCompile(`(setting\.provider\.gardener\.cloud/[\w-]+): "(.*?)"`)

// cloudsOf returns the clouds that have all of a block's settings.
func cloudsOf(t *testing.T, block Block) []string {
	annotations := map[string]string{}
	for _, match := range settingEntry.FindAllStringSubmatch(block.Text, -1) {
		annotations[match[1]] = match[2]
	}
	names := slices.DeleteFunc(clouds.Names(), func(cloud string) bool { return len(settings.Read(cloud, nil, annotations, nil).Mistakes) > 0 })
	if len(names) == 0 {
		t.Errorf("no cloud takes %v", annotations)
	}
	return names
}

// checkPolicy wants each policy to suit the extension. Only one with overrides may depend on the extension.
func checkPolicy(t *testing.T, block Block) {
	landscape, err := shootpolicy.ParseLandscape(block.Text)
	must(t, err)
	if !landscape.HasOverrides() {
		_, err := policyfile.Parse(block.Text)
		must(t, err)
	}
	for _, cloud := range clouds.Names() {
		policy, err := plan.ReadPolicyFile(block.Section, strings.NewReader(block.Text))
		must(t, err)
		// The docs' overrides give the project docks the cost center that the example Shoots ask for.
		shoot := strings.Replace(read(t, "kubernetes/examples/shoots/"+cloud+".yaml"), "garden-project", "garden-docks", 1)
		wantPlanned(t, Block{}, []byte(shoot), plan.Options{Policy: policy})
	}
}

var tagKey = regexp.MustCompile(`[\w.]*provider\.gardener\.cloud/tag/\w+/[\w-]+|\w+\.tag\.provider\.gardener\.cloud/[\w-]+`)

// wantPlanned wants plan to refuse nothing, and to make a tag of each tag key in the block.
func wantPlanned(t *testing.T, block Block, manifests []byte, o plan.Options) {
	input, err := manifest.ReadAll([]string{"-"}, manifest.Options{Stdin: bytes.NewReader(manifests)})
	must(t, err)
	o.Clouds = clouds
	report, err := plan.Build(input, o)
	must(t, err)
	var table strings.Builder
	must(t, plantable.Write(&table, report))
	if !report.Passed {
		t.Fatalf("plan fails:\n%s", &table)
	}
	for _, key := range tagKey.FindAllString(block.Text, -1) {
		if !slices.ContainsFunc(report.Pools[0].Entries, func(e plan.Entry) bool { return e.Key == key && e.Tag != nil }) {
			t.Errorf("%s gives no tag:\n%s", key, &table)
		}
	}
}

func TestShownOutputMustBeAnExcerpt(t *testing.T) {
	const output = "POOL  VM\nweb   i-0a1b\n\n2 synced\n"
	for shown, want := range map[string]bool{
		"POOL VM\nweb i-0fff\n2 synced": true,
		"POOL VM\n...\n2 synced":        true,
		"...\nweb ...":                  true,
		"POOL VM\n2 synced":             false,
		"POOL VM\n...\n3 synced":        false,
		"POOL VM":                       false,
	} {
		if got := Shows(shown, output); got != want {
			t.Errorf("Shows(%q) is %t", shown, got)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
