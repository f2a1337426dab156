package plan_test

import (
	"fmt"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"

	"github.com/mcm-driver/mcm-driver/internal/cli/plantable"
	"github.com/mcm-driver/mcm-driver/internal/manifest"
	"github.com/mcm-driver/mcm-driver/internal/plan"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure/azuretags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp/gcptags"
)

const (
	path   = "provider.gardener.cloud/tag/vm/"
	domain = "vm.tag.provider.gardener.cloud/"
	mcm    = "\n---\napiVersion: machine.sapcloud.io/v1alpha1\n"
)

var clouds = plan.Clouds{awstags.Rules, azuretags.Rules, gcptags.Rules}

func class(provider, spec string) string {
	return mcm + "kind: MachineClass\nmetadata: {name: small}\nprovider: " + provider + "\nproviderSpec: " + spec
}

// deployment takes the members of nodeTemplate.metadata.
func deployment(metadata string) string {
	return mcm + "kind: MachineDeployment\nmetadata: {name: web}\nspec: {template: {spec: {class: {name: small}, nodeTemplate: {metadata: {" + metadata + "}}}}}"
}

// shoot takes the members of its one worker.
func shoot(cloud, worker string) string {
	return "apiVersion: core.gardener.cloud/v1beta1\nkind: Shoot\nmetadata: {name: demo, namespace: garden-acme}\n" +
		"spec: {provider: {type: " + cloud + ", workers: [{name: web, " + worker + "}]}}"
}

// input reads each text as a file of its own: 1.yaml, 2.yaml and so on.
func input(files ...string) (in manifest.Input, err error) {
	for i, text := range files {
		found, err := manifest.Read(fmt.Sprintf("%d.yaml", i+1), strings.NewReader(text))
		if err != nil {
			return in, err
		}
		in.Objects = append(in.Objects, found...)
	}
	return in, nil
}

func tryBuild(o plan.Options, files ...string) (*plan.Report, error) {
	in, err := input(files...)
	if err != nil {
		return nil, err
	}
	o.Clouds = clouds
	return plan.Build(in, o)
}

func build(t *testing.T, o plan.Options, files ...string) *plan.Report {
	t.Helper()
	report, err := tryBuild(o, files...)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func table(t *testing.T, report *plan.Report) string {
	t.Helper()
	var out strings.Builder
	if err := plantable.Write(&out, report); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

// wantTable looks for each mention in the table, with the columns' padding taken out.
func wantTable(t *testing.T, report *plan.Report, refusals int, mentions ...string) {
	t.Helper()
	text := table(t, report)
	if report.Refusals != refusals {
		t.Errorf("%d refusals, want %d:\n%s", report.Refusals, refusals, text)
	}
	for _, mention := range mentions {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), mention) {
			t.Errorf("%q is not in:\n%s", mention, text)
		}
	}
}

func numbered(n int, format string) string {
	entries := make([]string, n)
	for i := range entries {
		entries[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(entries, ", ")
}

func TestTableShowsEachOutcome(t *testing.T) {
	report := build(t, plan.Options{},
		deployment(`labels: {`+domain+`team: red, `+domain+`Name: x, lane: fast},
			annotations: {`+domain+`team: blue, provider.gardener.cloud/vm-tags: "a/b: 007"}`),
		class("Azure", `{tags: {Name: demo, env: prod, vm.tag.provider.gardener.cloud_team: red}}`))
	want := `MachineDeployment web on Azure (1.yaml)
  SOURCE      KIND  ENTRY                                TAG        OUTCOME
  vm-tags     vm    a/b                                  a_b=007    renamed: Azure does not allow every character of the key
  annotation  vm    vm.tag.provider.gardener.cloud/team  team=blue  applied
  label       vm    vm.tag.provider.gardener.cloud/Name  -          refused: the key is reserved on Azure, where it identifies or steers the resource; choose another
  label       vm    vm.tag.provider.gardener.cloud/team  -          overridden: annotation "vm.tag.provider.gardener.cloud/team" overrides it
  class       vm    Name                                 Name=demo  identity: it is set at creation only
  class       vm    env                                  env=prod   applied
  class       vm    vm.tag.provider.gardener.cloud_team  -          echo: it is Gardener's copy of a tag label
  4 of 50 tag slots used

1 pool, 1 refusal
`
	if diff := cmp.Diff(want, table(t, report)); diff != "" {
		t.Error(diff)
	}
}

func TestNodeTemplates(t *testing.T) {
	for name, test := range map[string]struct {
		cloud, metadata string
		refusals        int
		mention         string
	}{
		"multi-slash key": {"aws", `labels: {` + path + `team: blue}`, 0, "team=blue applied"},
		"no class":        {"aws", ``, 0, `note: MachineClass "small" is not in the input`},
		"quoted scalars":  {"aws", `labels: {` + domain + `a: "no", ` + domain + `b: '007'}`, 0, "b=007"},
		"number":          {"aws", `labels: {cost: 4711}`, 1, `spec.template.spec.nodeTemplate.metadata.labels["cost"]: the value is read as the number 4711`},
		"true":            {"aws", `annotations: {a: true}`, 1, `metadata.annotations["a"]: the value is read as the boolean true`},
		"no":              {"aws", `labels: {country: no}`, 1, "the boolean false"},
		"no value":        {"aws", `labels: {a: }`, 1, "it has no value"},
		"unquoted map":    {"aws", `annotations: {provider.gardener.cloud/vm-tags: {"a": "b"}}`, 1, "put it in single quotes"},
		"misspelling":     {"aws", `labels: {provider.gardner.cloud/tag/vm/a: b}`, 1, `did you mean "` + path + `a"`},
		"miscased field":  {"aws", `Labels: {a: b}`, 1, `MCM does not read "Labels"`},
		"as MCM saves it": {"aws", `creationTimestamp: null, labels: null`, 0, "1 of 50"},
		"illegal key":     {"aws", `labels: {a/b/c: d}`, 1, `"a/b/c" is not legal in Kubernetes`},
		"illegal value":   {"aws", `labels: {a: "b c"}`, 1, "stops MCM's sync"},
		"initial taint":   {"aws", `annotations: {provider.gardener.cloud/initial-taints: "a=b:NoSchedule,c:Never"}`, 1, `initial taint "c:Never" is ignored`},
		"paused":          {"aws", `annotations: {provider.gardener.cloud/tag-sync: paused}`, 0, "note: tag-sync is paused"},
		"large":           {"aws", `annotations: {a: ` + strings.Repeat("x", 119<<10) + `}`, 0, "1 of 50"},
		"too large":       {"aws", `annotations: {a: ` + strings.Repeat("x", 121<<10) + `}`, 1, "bytes of each Node's annotations"},
		"large as JSON":   {"aws", `annotations: {a: "` + strings.Repeat("<", 40<<10) + `"}`, 1, "bytes of each Node's annotations"},
		"at the limit":    {"aws", `labels: {` + numbered(49, domain+"k%02d: v") + `}`, 0, "50 of 50"},
		"over the limit":  {"aws", `labels: {` + numbered(51, domain+"k%02d: v") + `}`, 2, "k49 - refused: no slot is free, as AWS allows 50"},
		"counted over":    {"azure", `labels: {` + numbered(51, domain+"k%02d: v") + `}`, 1, "51 of 50"},
		"network tag":     {"gcp", `labels: {network.tag.provider.gardener.cloud/web-a: ""}`, 0, "network tag web-a applied"},
		"not allowed":     {"gcp", `labels: {network.tag.provider.gardener.cloud/db: ""}`, 1, "--allow-network-tags does not list"},
		"many networks":   {"gcp", `labels: {` + numbered(65, "network.tag.provider.gardener.cloud/web-%d: v") + `}`, 1, "65 of 64 network tags"},
		"no networks":     {"aws", `labels: {network.tag.provider.gardener.cloud/web-a: ""}`, 1, "AWS has no network tags"},
	} {
		t.Run(name, func(t *testing.T) {
			wantTable(t, build(t, plan.Options{Cloud: test.cloud, AllowNetworkTags: []string{"web-*"}}, deployment(test.metadata)), test.refusals, test.mention)
		})
	}
}

func TestMistakesBesideTheTagsAreRefused(t *testing.T) {
	for _, test := range []struct{ text, mention string }{
		{strings.Replace(deployment(""), "metadata: {}", "labels: {a: b}", 1), `MCM does not read "labels"; it reads metadata and spec`},
		{strings.Replace(deployment("labels: {a: b}"), "nodeTemplate", "nodetemplate", 1), `not "nodetemplate"`},
		{strings.Replace(deployment(""), "metadata: {}", "spec: {taints: [{key: provider.gardener.cloud/uninitialized}]}", 1), "would never be removed"},
		{class("aws", "{}"), `knows only the spelling "AWS"`},
	} {
		wantTable(t, build(t, plan.Options{Cloud: "aws"}, test.text), 1, test.mention)
	}
}

func TestPoolsFindTheirOwnClass(t *testing.T) {
	in := func(namespace, text string) string {
		return strings.Replace(text, "metadata: {name:", "metadata: {namespace: "+namespace+", name:", 1)
	}
	report := build(t, plan.Options{},
		in("a", deployment(""))+in("b", deployment("")),
		in("a", class("GCP", "{}"))+in("b", class("Azure", "{}")),
		deployment("")+class("AWS", "{}"),
		deployment("")+class("GCP", "{}"))
	var got []string
	for _, pool := range report.Pools {
		got = append(got, pool.Kind+" "+pool.Cloud)
	}
	want := []string{"MachineDeployment GCP", "MachineDeployment Azure", "MachineDeployment AWS", "MachineDeployment GCP"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestADumpListsOnlyTheMachinesThatDiffer(t *testing.T) {
	const owner = "ownerReferences: [{name: web-1}]"
	machine := func(metadata, team string) string {
		return mcm + "kind: Machine\nmetadata: {" + metadata + "}\nspec: {class: {name: small}, nodeTemplate: {metadata: {labels: {" + domain + "team: " + team + "}}}}"
	}
	pastRevision := strings.NewReplacer("MachineDeployment", "MachineSet", "name: web", owner).Replace(deployment("labels: {" + domain + "Name: x}"))
	report := build(t, plan.Options{},
		machine("name: m1, "+owner, "blue")+machine("name: m2, "+owner, "blue")+machine("name: old, "+owner, "red")+machine("name: alone", "blue")+
			pastRevision+deployment("labels: {"+domain+"team: blue}")+class("AWS", "{}"))
	wantTable(t, report, 0, "MachineDeployment web and 2 Machines like it on AWS", "Machine old on AWS", "Machine alone on AWS", "3 pools")
}

func TestIgnoredKindsAreNamed(t *testing.T) {
	mistyped := strings.Replace(shoot("aws", ""), "gardener", "gardner", 1)
	wantTable(t, build(t, plan.Options{}, class("AWS", "{}"), mistyped, mistyped, "apiVersion: v1\nkind: Secret"), 0,
		"1 pool, 0 refusals; 2 skipped; ignored: Secret (v1), Shoot (core.gardner.cloud/v1beta1)")
}

func TestErrorsNameFileObjectAndField(t *testing.T) {
	for _, test := range []struct{ cloud, text, want string }{
		{"", deployment(""), `1.yaml: MachineDeployment web: spec.template.spec.class.name: MachineClass "small" is not in the input`},
		{"aws", deployment("labels: [a]"), "1.yaml: MachineDeployment web: spec.template.spec.nodeTemplate.metadata.labels: found a list where a map belongs"},
		{"aws", mcm + "kind: Machine\nmetadata: {name: m}", "1.yaml: Machine m: spec.class.name is missing"},
		{"", class("AWS", "{tags: {cost: 4711}}"), `1.yaml: MachineClass small: providerSpec.tags["cost"]: the value is read as the number 4711`},
		{"", class("GCP", "{tags: {a: b}}"), "1.yaml: MachineClass small: providerSpec.tags: found"},
		{"", class(`""`, "{}"), "1.yaml: MachineClass small: provider is missing"},
		{"gcp", class("AWS", "{}"), "1.yaml: MachineClass small: provider is AWS, but --cloud is gcp"},
		{"", shoot("openstack", ""), `the input has no Shoot with workers, Worker, MachineDeployment, Machine or MachineClass to plan; skipped: 1.yaml: Shoot garden-acme/demo`},
		{"", mcm + "kind: machine\nmetadata: {name: m}", "1.yaml: machine m: kind: write MachineDeployment or"},
		{"", strings.Replace(shoot("aws", ""), "Shoot", "SHOOT", 1), "1.yaml: SHOOT garden-acme/demo: kind: write Shoot"},
		{"aws", strings.ReplaceAll(deployment(""), "machine.sapcloud.io", "cluster.x-k8s.io"), "the input has no Shoot"},
		{"", class("AWS", "{a: "+strings.Repeat("x", manifest.MaxObjectBytes)+"}"), "1.yaml: MachineClass small: it exceeds the limit of 3 MiB"},
		{"aws", "", "the input has no Shoot"},
	} {
		if _, err := tryBuild(plan.Options{Cloud: test.cloud}, test.text); err == nil || !strings.HasPrefix(err.Error(), test.want) {
			t.Errorf("got %v, want %s", err, test.want)
		}
	}
}

func FuzzBuild(f *testing.F) {
	f.Add(deployment(`labels: {`+path+`a: b, c: 1}, annotations: {provider.gardener.cloud/vm-tags: "\"\\e[2J\": x"}`) + class("GCP", "{labels: {a: b}, tags: [c]}"))
	f.Add(class("AWS", "{tags: {Name: a, \"b\\a\": null}}"))
	f.Add(shoot("gcp", `labels: {a.b: "1", a/b: "2", "1": x, `+path+`c: d}, annotations: {`+domain+`e: "\u009b"}`))
	f.Add(shoot("azure", `labels: {name: a}, taints: [{key: a}], cri: {containerRuntimes: [{type: gvisor}]}`))
	f.Add(policySecret("", "{enforced: {vm: {a: '${pool}'}, volume: {b: c}}, ignored: [d]}") + "\n---\n" + shoot("aws", "labels: {d: e}, labels: {}"))
	f.Fuzz(func(t *testing.T, text string) {
		base, _ := input(shoot("aws", "labels: {a: b}"), deployment("")+class("GCP", "{labels: {a: c}}"))
		report, err := tryBuild(plan.Options{AllowNetworkTags: []string{"*"}, Base: &base}, text)
		if err != nil {
			return
		}
		if strings.ContainsFunc(table(t, report), func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("the table is not safe for a terminal: %q", table(t, report))
		}
		for _, pool := range report.Pools {
			if pool.Slots.Used > pool.Slots.Limit && report.Refusals == 0 {
				t.Errorf("%+v passed", pool.Slots)
			}
		}
	})
}

func TestOurConditionIsRefusedInNodeConditions(t *testing.T) {
	listing := func(list string) string {
		return strings.Replace(deployment(""), "class:", "nodeConditions: '"+list+"', class:", 1)
	}
	worker := func(list string) string {
		return shoot("aws", "machineControllerManager: {nodeConditions: ["+list+"]}")
	}
	o := plan.Options{Cloud: "aws"}
	wantTable(t, build(t, o, listing("DiskPressure,VMTagsSynced")), 1, "spec.template.spec.nodeConditions: MCM treats", "remove VMTagsSynced")
	wantTable(t, build(t, o, worker("DiskPressure, VMTagsSynced")), 1, "spec.provider.workers[0].machineControllerManager.nodeConditions: MCM treats")
	wantTable(t, build(t, o, listing("DiskPressure"), worker("DiskPressure")), 0)
}

func TestAnUnknownNodeLabelIsRefused(t *testing.T) {
	asking := func(list string) string { return `annotations: {provider.gardener.cloud/node-labels: "` + list + `"}` }
	o := plan.Options{Cloud: "aws"}
	wantTable(t, build(t, o, deployment(asking("capacity-type,zone-id")), shoot("aws", asking("example.com/rack"))), 0)
	wantTable(t, build(t, o, deployment(asking("zone")), shoot("aws", asking("zone-id,spot"))), 2, `"zone" is unknown`, `"spot" is unknown`)
}
