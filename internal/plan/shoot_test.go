package plan_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/mcm-driver/mcm-driver/internal/plan"
)

func TestShootWorkers(t *testing.T) {
	long := strings.Repeat("a", 60) + ".io/" + strings.Repeat("b", 10)
	for name, test := range map[string]struct {
		cloud, worker string
		refusals      int
		mention       string
	}{
		"multi-slash label":      {"aws", `labels: {` + path + `team: blue}`, 1, "more than one slash; write " + domain + "team "},
		"multi-slash annotation": {"aws", `annotations: {` + path + `owner: jo@example.com}`, 1, "write " + domain + "owner "},
		"and a bad value":        {"aws", `labels: {` + path + `owner: jo@example.com}`, 1, "write " + domain + "owner, under annotations"},
		"multi-slash network":    {"gcp", `labels: {provider.gardener.cloud/tag/network/web: ""}`, 1, "write network.tag.provider.gardener.cloud/web"},
		"unspellable name":       {"aws", `labels: {"` + domain + `acme:unit": a}`, 1, `write "acme:unit": "a" in the annotation provider.gardener.cloud/vm-tags`},
		"unspellable disk name":  {"aws", `labels: {"disk.tag.provider.gardener.cloud/a:b": c}`, 1, "in the annotation provider.gardener.cloud/disk-tags"},
		"misspelt disk key":      {"aws", `labels: {provider.gardner.cloud/tag/disk/a: b}`, 1, `did you mean "disk.tag.provider.gardener.cloud/a"`},
		"bad tag label value":    {"aws", `labels: {` + domain + `owner: jo@example.com}`, 1, "move the entry to the worker's annotations"},
		"bad plain label value":  {"aws", `labels: {owner: jo@example.com}`, 1, `spec.provider.workers[0].labels["owner"]: Gardener refuses the label value`},
		"bad plain key":          {"aws", `annotations: {a/b/c: d}`, 1, `spec.provider.workers[0].annotations["a/b/c"]: Gardener refuses this key`},
		"misspelt multi-slash":   {"aws", `labels: {provider.gardner.cloud/tag/vm/a: b}`, 1, `did you mean "` + domain + `a"`},
		"number":                 {"aws", `labels: {cost: 4711}`, 1, `spec.provider.workers[0].labels["cost"]: the value is read as the number`},
		"a tag label's one slot": {"aws", `labels: {` + domain + `team: blue}`, 0, "12 of 50 tag slots used, 10 of them by Gardener"},
		"plain label":            {"aws", `labels: {team: blue}`, 0, "label vm team team=blue applied"},
		"plain label, Azure":     {"azure", `labels: {example.com/Team: Blue}`, 0, "example.com_team=Blue renamed: Gardener respells the key when"},
		"plain label overridden": {"azure", `labels: {team: red}, annotations: {` + domain + `Team: blue}`, 0, "label vm team - overridden"},
		"Gardener's label":       {"aws", `labels: {worker.gardener.cloud/pool: x}`, 0, "overridden: Gardener sets this label itself"},
		"plain Name":             {"aws", `labels: {Name: x}`, 0, "label vm Name - overridden: this key carries the machine's name"},
		"identity, AWS":          {"aws", `labels: {KubernetesCluster: other}`, 1, `Gardener makes it the tag "KubernetesCluster", by which`},
		"identity, Azure":        {"azure", `labels: {kubernetes.io-cluster-zone: a}`, 1, "VMs are identified on Azure; rename the label"},
		"role, Azure":            {"azure", `labels: {Kubernetes.io-Role-web: a}`, 1, `the tag "kubernetes.io-role-web"`},
		"name, Azure":            {"azure", `labels: {Name: a}`, 1, `the tag "name"`},
		"identity, GCP":          {"gcp", `labels: {k8s-cluster-name: other}`, 1, `the tag "k8s-cluster-name"`},
		"respelt name, GCP":      {"gcp", `labels: {1Name: a}`, 1, `the tag "name"`},
		"the Shoot's name, GCP":  {"gcp", `labels: {name: demo}`, 0, "Gardener sets the same tag itself"},
		"other reserved key":     {"azure", `labels: {LegacyVMNVA: a}`, 0, "legacyvmnva=a identity"},
		"cut by Gardener":        {"gcp", `labels: {` + long + `: v}`, 0, strings.Repeat("a", 60) + "_io=v renamed"},
		"dropped by Gardener":    {"gcp", `labels: {"123": v}`, 0, "label vm 123 - dropped"},
		"colliding labels":       {"gcp", `labels: {a.b: "1", a/b: "2"}`, 1, "either may win"},
		"agreeing labels":        {"gcp", `labels: {a.b: "1", a/b: "1"}`, 0, "gives the same tag"},
		"optional labels":        {"gcp", `systemComponents: {allow: false}, cri: {containerRuntimes: [{type: a}, {type: b}]}`, 0, "11 of 64"},
		"fills what is left":     {"azure", `annotations: {` + numbered(39, domain+"k%d: v") + `}`, 0, "50 of 50"},
		"one too many":           {"azure", `annotations: {` + numbered(40, domain+"k%d: v") + `}`, 1, "51 of 50"},
	} {
		t.Run(name, func(t *testing.T) {
			wantTable(t, build(t, plan.Options{}, shoot(test.cloud, test.worker)), test.refusals, test.mention)
		})
	}
}

// The providers' test data holds classes in the form that Gardener generates.
func TestAShootPlansLikeTheClassThatGardenerGenerates(t *testing.T) {
	cloudTags := func(report *plan.Report) map[string]string {
		found := map[string]string{}
		for _, e := range report.Pools[0].Entries {
			if e.Tag != nil {
				found[e.Tag.Key] = strings.Replace(e.Tag.Value, "-0123456789abcdef", "-hash", 1)
			}
		}
		return found
	}
	for cloud, test := range map[string]struct{ project, shoot, worker, label string }{
		"aws":   {"demo", "orchard", "web", `cost-center: "4711"`},
		"azure": {"demo", "harbor", "web", "example.com/CostCenter: CC-4711"},
		"gcp":   {"acme", "demo", "main", "example.com/Cost-Center: R.D"},
	} {
		generated, err := os.ReadFile("../../pkg/providers/" + cloud + "/testdata/gardener.yaml")
		if err != nil {
			t.Fatal(err)
		}
		text := strings.NewReplacer("garden-acme", "garden-"+test.project, "name: demo", "name: "+test.shoot, "name: web", "name: "+test.worker).
			Replace(shoot(cloud, "labels: {"+test.label+"}"))
		want, got := build(t, plan.Options{}, string(generated)), build(t, plan.Options{}, text)
		if diff := cmp.Diff(cloudTags(want), cloudTags(got)) + cmp.Diff(want.Pools[0].NetworkSlots, got.Pools[0].NetworkSlots); diff != "" {
			t.Errorf("%s: %s", cloud, diff)
		}
	}
}

func TestAWorkerIsPlannedLikeItsShoot(t *testing.T) {
	const members = `labels: {example.com/Tier: Gold, ` + domain + `team: blue%s}, annotations: {` + domain + `Name: x}`
	const gardeners = `, kubernetes.io/arch: amd64, node.kubernetes.io/role: node, worker.gardener.cloud/pool: web, worker.garden.sapcloud.io/group: web,
		worker.gardener.cloud/cri-name: containerd, worker.gardener.cloud/system-components: "true", networking.gardener.cloud/node-local-dns-enabled: "false",
		worker.gardener.cloud/gardener-node-agent-secret-name: gardener-node-agent-web-hash`
	for _, cloud := range clouds.Names() {
		want := table(t, build(t, plan.Options{}, withExtension(shoot(cloud, fmt.Sprintf(members, "")), "")))
		want = strings.Replace(want, "Shoot garden-acme/demo", "Worker shoot--acme--demo/demo", 1)
		for _, added := range []string{"", gardeners} {
			worker := "apiVersion: extensions.gardener.cloud/v1alpha1\nkind: Worker\nmetadata: {name: demo, namespace: shoot--acme--demo}\n" +
				"spec: {type: " + cloud + ", pools: [{name: web, nodeTemplate: {capacity: {cpu: 2}}, " + fmt.Sprintf(members, added) + "}]}"
			if diff := cmp.Diff(want, table(t, build(t, plan.Options{}, worker))); diff != "" {
				t.Errorf("%s: %s", cloud, diff)
			}
		}
	}
}
