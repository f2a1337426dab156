package plan_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mcm-driver/mcm-driver/internal/plan"
	"github.com/mcm-driver/mcm-driver/internal/require"
)

func TestATagKeyThatNothingReadsIsRefusedWithItsPlace(t *testing.T) {
	const entry = domain + "a: b"
	const label = "labels: {" + entry + "}"
	edit := func(text, from, to string) string { return strings.Replace(text, from, to, 1) }
	for _, test := range []struct{ text, place string }{
		{shoot("aws", "annotation: {"+entry+"}"), "spec.provider.workers[0].annotation: "},
		{shoot("aws", "annotations: null, "+entry), "spec.provider.workers[0]: "},
		{shoot("aws", "nodeTemplate: {metadata: {"+label+"}}"), "spec.provider.workers[0].nodeTemplate.metadata.labels: "},
		{shoot("aws", "annotations: {"+entry+"}, annotations: {c: d}"), "spec.provider.workers[0].annotations: it appears twice"},
		{shoot("aws", "labels: {"+entry+", "+domain+"a: c}"), "spec.provider.workers[0].labels." + domain + "a: it appears twice"},
		{shoot("aws", "}, {name: db, Labels: {"+entry+"}"), "spec.provider.workers[1].Labels: "},
		{shoot("aws", "machine: {provider.gardener.cloud/disk-tags: 'a: b'}"), "spec.provider.workers[0].machine: "},
		{shoot("aws", "label: {vm.tag.gardener.cloud/a: b}"), "spec.provider.workers[0].label: "},
		{edit(shoot("aws", "}, {name: db"), "name: demo", "name: demo, "+label), "metadata.labels: "},
		{edit(shoot("aws", ""), "name: demo", "name: demo, annotations: {provider.gardener.cloud/tag-sync: paused}"), "metadata.annotations: "},
		{shoot("aws", "") + "\n" + entry, "the top level: "},
		{edit(shoot("aws", label), "workers", "worker") + deployment(""), "1.yaml: Shoot garden-acme/demo: spec.provider.worker[0].labels: "},
		{edit(deployment(""), "name: web", "name: web, "+label), "metadata.labels: "},
		{edit(deployment(""), "template: {", "template: {metadata: {"+label+"}, "), "spec.template.metadata.labels: "},
		{edit(deployment(""), "template: {", "nodeTemplate: {metadata: {"+label+"}}, template: {"), "spec.nodeTemplate.metadata.labels: "},
		{edit(deployment(""), "metadata: {}", "spec: {"+label+"}"), "spec.template.spec.nodeTemplate.spec.labels: "},
		{class("AWS", "{tags: null, "+entry+"}"), "MachineClass small: providerSpec: "},
		{class("AWS", "{tags: {a: b}, tags: {c: d}}"), "MachineClass small: providerSpec.tags: it appears twice"},
	} {
		wantTable(t, build(t, plan.Options{Cloud: "aws"}, test.text), 1, "refused: "+test.place)
	}
}

func TestOurKeysMayBeMentionedWhereTheyAskForNothing(t *testing.T) {
	const pause = "annotations: {provider.gardener.cloud/tag-sync: paused"
	for _, text := range []string{
		strings.Replace(shoot("aws", ""), "name: demo", "name: demo, managedFields: [{fieldsV1: {'f:"+domain+"a': {}}}]", 1),
		strings.Replace(shoot("aws", ""), "spec: {", "spec: {extensions: [{type: x, providerConfig: {nodeSelector: {"+domain+"a: b}}}], ", 1),
		strings.Replace(deployment(""), "template: {", "template: {metadata: {"+pause+"}}, ", 1),
		mcm + "kind: Machine\nmetadata: {name: m, " + pause + ", provider.gardener.cloud/owned-tags: '{}'}}\nspec: {class: {name: small}}",
		class("AWS", "{tags: {"+domain+"a: b}}"),
		"{apiVersion: v1, kind: ConfigMap, data: {a: b, a: c, " + domain + "a: b}}" + deployment(""),
	} {
		wantTable(t, build(t, plan.Options{Cloud: "aws"}, text), 0)
	}
}

func TestAnotherCloudIsSkippedAndFailsOnlyAGate(t *testing.T) {
	requirements, err := require.Parse([]string{"owner"})
	if err != nil {
		t.Fatal(err)
	}
	good := shoot("aws", "labels: {owner: jo}")
	for other, mention := range map[string]string{
		shoot("openstack", ""):                                            `skipped: 2.yaml: Shoot garden-acme/demo: spec.provider.type is "openstack"`,
		strings.Replace(good, "Shoot", "Shot", 1):                         `with kind "Shot" is not read`,
		strings.Replace(deployment(""), "sapcloud", "sapclou", 1):         "skipped: 2.yaml: MachineDeployment web: apiVersion",
		strings.Replace(policySecret("", "{}"), "Secret", "ConfigMap", 1): "skipped: 2.yaml: ConfigMap mcm-driver-policy",
		deployment("") + class("OpenStack", "{}"):                         "skipped: 2.yaml: MachineDeployment web: its MachineClass small is skipped",
		strings.Replace(good, "core.", "cor.", 1):                         `skipped: 2.yaml: Shoot garden-acme/demo: apiVersion "cor.gardener.cloud/v1beta1"`,
	} {
		preview, gate := build(t, plan.Options{}, good, other), build(t, plan.Options{Require: requirements}, good, other)
		wantTable(t, gate, 0, mention, "owner=jo applied")
		if !preview.Passed || gate.Passed {
			t.Errorf("%s: the preview passed: %t, and the gate: %t", mention, preview.Passed, gate.Passed)
		}
	}
}

func TestTooLargeAReportIsRefused(t *testing.T) {
	// Each pool has over 1,000 entries, so that few are needed.
	var sections []string
	for _, kind := range []string{"vm", "instance", "disk", "nic"} {
		sections = append(sections, kind+": {"+numbered(256, "k%d: v")+"}")
	}
	policy := readPolicy(t, "{ignored: ['*'], defaults: {"+strings.Join(sections, ", ")+"}}")
	_, err := tryBuild(plan.Options{Policy: policy}, shoot("aws", "}, "+numbered(plan.MaxEntries/1000, "{name: w%d}")+", {name: last"))
	if !strings.Contains(fmt.Sprint(err), "more than the limit of") {
		t.Errorf("got %v", err)
	}
}
