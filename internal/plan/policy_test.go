package plan_test

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/mcm-driver/mcm-driver/internal/plan"
)

func policySecret(namespace, text string) string {
	return "\n---\n{apiVersion: v1, kind: Secret, metadata: {name: mcm-driver-policy, namespace: '" + namespace + "'}, stringData: {policy.yaml: " + strconv.Quote(text) + "}}"
}

func readPolicy(t *testing.T, text string) *plan.PolicyFile {
	t.Helper()
	policy, err := plan.ReadPolicyFile("policy.yaml", strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

// withExtension gives a Shoot's entry for our extension these further members.
func withExtension(shoot, members string) string {
	return strings.Replace(shoot, "spec: {", "spec: {extensions: [{type: shoot-mcm-driver, "+members+"}], ", 1)
}

func providerConfig(tags string) string {
	return "providerConfig: {apiVersion: mcm-driver.extensions.gardener.cloud/v1alpha1, kind: Config, tags: " + tags + "}"
}

func TestTableShowsThePolicyAndEachKind(t *testing.T) {
	policy := readPolicy(t, `
enforced: {vm: {cost: 007, at: "${namespace}/${pool}"}, disk: {backup: daily}, volume: {of: "${claim}"}}
defaults: {vm: {env: dev}}
required: {owner: ""}
ignored: ["corp:*"]`)
	report := build(t, plan.Options{Policy: policy}, class("Azure", "{}")+
		deployment(`annotations: {provider.gardener.cloud/vm-tags: "{cost: 1, 'corp:id': 2}", provider.gardener.cloud/nic-tags: "env: lab"}`))
	want := `MachineDeployment web on Azure (1.yaml)
  SOURCE    KIND  ENTRY    TAG             OUTCOME
  enforced  vm    at       at=default/web  applied
  enforced  vm    cost     cost=007        applied
  enforced  disk  backup   backup=daily    applied
  vm-tags   vm    corp:id  -               denied: the operator's policy lists the key under ignored, so it is never written
  vm-tags   vm    cost     -               denied: the operator's policy enforces "cost=007"
  nic-tags  nic   env      env=lab         applied
  defaults  vm    env      env=dev         applied (only on instance, disk)
  3 of 50 tag slots used; 4 on the fullest disk
  policy: policy.yaml
  refused: the operator's policy requires the tag "owner": it is missing; add it to the pool, with a value that must not be empty
  note: the input does not give ${namespace}, so "default" stands in for it

PersistentVolumes default on Azure (1.yaml)
  SOURCE    KIND    ENTRY  TAG      OUTCOME
  enforced  volume  of     of=data  applied
  1 of 50 tag slots used
  policy: policy.yaml
  note: the input does not give ${claim}, so "data" stands in for it

1 pool, 3 refusals
`
	if diff := cmp.Diff(want, table(t, report)); diff != "" {
		t.Error(diff)
	}
}

func TestThePolicyMayComeInItsSecret(t *testing.T) {
	const text = "enforced: {vm: {cost: 007}}"
	encoded := "{apiVersion: v1, kind: Secret, metadata: {name: mcm-driver-policy}, data: {policy.yaml: " + base64.StdEncoding.EncodeToString([]byte(text)) + "}}"
	for _, secret := range []string{policySecret("", text), encoded} {
		wantTable(t, build(t, plan.Options{Cloud: "aws", Policy: readPolicy(t, secret)}, deployment("")), 0, "cost=007 applied")
		wantTable(t, build(t, plan.Options{Cloud: "aws"}, deployment(""), secret), 0, "cost=007 applied")
	}
	flag := plan.Options{Cloud: "aws", Policy: readPolicy(t, text)}
	wantTable(t, build(t, flag, deployment(""), policySecret("", "{}")), 0, "cost=007 applied")
}

func TestASecretCountsForItsNamespaceAlone(t *testing.T) {
	in := func(namespace string) string {
		return strings.Replace(deployment(""), "name: web", "name: web, namespace: "+namespace, 1)
	}
	const text = "enforced: {vm: {at: 'in-${namespace}'}}"
	report := build(t, plan.Options{Cloud: "aws"}, shoot("aws", "")+in("a")+in("b")+in("c"),
		policySecret("a", text)+policySecret("shoot--acme--demo", text)+policySecret("c", "\nenforce: {}")+policySecret("typo", text))
	wantTable(t, report, 1, "at=in-a applied", "at=in-shoot--acme--demo applied",
		"refused: 2.yaml: Secret c/mcm-driver-policy, key policy.yaml: the policy is unreadable: line 2: enforce: unknown field",
		"skipped: 2.yaml: Secret typo/mcm-driver-policy, key policy.yaml: no pool in the input is in its namespace")
	if text := table(t, report); strings.Contains(text, "in-b") {
		t.Errorf("namespace b has a policy:\n%s", text)
	}
}

func TestAnUnreadablePolicyIsNamedByFieldAndLine(t *testing.T) {
	for text, want := range map[string]string{
		"# ours\nenforced:\n  vm: {a: '${shot}'}": `p.yaml: the policy is unreadable: line 3: enforced.vm.a: unknown variable "shot"`,
		"":                                    "it is missing or empty",
		strings.Repeat("#", 2<<20):            "larger than the limit of 512 KiB",
		policySecret("a", "required: {b: (}"): "p.yaml: Secret a/mcm-driver-policy, key policy.yaml: the policy is unreadable: line 1: required.b",
		policySecret("a", "{}") + policySecret("b", "{}"): "has 2 such Secrets",
		shoot("aws", ""): "has 0 such Secrets",
		strings.Replace(policySecret("a", "{}"), "stringData", "data", 1):        "is not base64",
		strings.Replace(policySecret("a", "{}"), "policy.yaml", "policy.yml", 1): "it is missing or empty",
	} {
		if _, err := plan.ReadPolicyFile("p.yaml", strings.NewReader(text)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestALandscapesPolicyIsFilledInForEachShoot(t *testing.T) {
	o := plan.Options{Cloud: "aws", Policy: readPolicy(t, "enforced: {vm: {id: '${project}/${shoot}/${pool}@${seed}'}}")}
	wantTable(t, build(t, o, shoot("aws", "")), 0, "id=acme/demo/web@unscheduled", `does not give ${seed}, so "unscheduled" stands in`)
	report := build(t, o, strings.Replace(withExtension(shoot("aws", ""), ""), "spec: {", "status: {technicalID: shoot--x--demo}\nspec: {seedName: eu, ", 1))
	if wantTable(t, report, 0, "id=x/demo/web@eu"); len(report.Pools[0].Notes) > 0 {
		t.Errorf("nothing stands in: %q", report.Pools[0].Notes)
	}
	if _, err := tryBuild(o, deployment("")); !strings.Contains(fmt.Sprint(err), "line 1: enforced.vm.id: unknown variable") {
		t.Errorf("a MachineDeployment has no ${project}: %v", err)
	}
}

func TestAShootsProviderConfigJoinsTheDefaults(t *testing.T) {
	worker := shoot("aws", "labels: {"+domain+"env: test}")
	own := providerConfig("{vm: {team: blue, env: prod}, volume: {team: green}}")
	wantTable(t, build(t, plan.Options{}, withExtension(worker, own)), 0,
		"providerConfig vm team team=blue applied", "providerConfig vm env - overridden", "providerConfig volume team team=green applied")
	wantTable(t, build(t, plan.Options{Policy: readPolicy(t, "{defaults: {disk: {team: none}}, required: {team: blue}}")}, withExtension(worker, own)), 0)
	wantTable(t, build(t, plan.Options{Policy: readPolicy(t, "enforced: {vm: {team: red}}")}, withExtension(worker, own)), 1, `enforces "team=red"`)
	wantTable(t, build(t, plan.Options{Policy: readPolicy(t, "ignored: [team]")}, withExtension(worker, providerConfig("{vm: {team: blue}}"))), 2, "providerConfig vm team - denied")
	wantTable(t, build(t, plan.Options{Policy: readPolicy(t, "required: {team: ''}")}, withExtension(worker, "disabled: true, "+own)), 1, "is disabled")
	wantTable(t, build(t, plan.Options{}, withExtension(worker, providerConfig("{vm: {cost: 4711}}"))), 1, "the providerConfig of shoot-mcm-driver:")
}

func TestSlotsAreCountedForEachKind(t *testing.T) {
	annotations := "annotations: {" + numbered(48, domain+"k%02d: v") + ", provider.gardener.cloud/disk-tags: '{y: v, z: v}'}"
	report := build(t, plan.Options{Cloud: "aws"}, deployment(annotations))
	wantTable(t, report, 1, "disk-tags disk z - refused: no slot is free on a disk", "49 of 50 tag slots used; 51 on the fullest disk")
	want := map[string]plan.Slots{"instance": {Used: 49, Limit: 50}, "disk": {Used: 51, Limit: 50}, "nic": {Used: 49, Limit: 50}}
	if diff := cmp.Diff(want, report.Pools[0].SlotsByKind); diff != "" {
		t.Error(diff)
	}
}

func TestReservedKeysThatLeaveNoRoomForAnEnforcedTagAreRefused(t *testing.T) {
	crowded := shoot("aws", "labels: {"+numbered(47, "karpenter.sh/x%02d: v")+"}")
	text := table(t, build(t, plan.Options{Policy: readPolicy(t, "enforced: {vm: {cost: '1'}}")}, crowded))
	for _, row := range []string{"cost=1 applied", "karpenter.sh/x45=v identity", "karpenter.sh/x46 - refused: no slot is free"} {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), row) {
			t.Errorf("no %q in\n%s", row, text)
		}
	}
}

func TestTheLabelsOfSingleDisksAreShown(t *testing.T) {
	report := build(t, plan.Options{}, deployment("labels: {"+domain+"team: blue}")+
		class("GCP", "{labels: {env: prod}, disks: [{labels: {env: prod, role: boot}}, {labels: {env: prod, role: data, team: red}}]}"))
	wantTable(t, report, 0, "class disk role role=boot applied (only on the disks that list it)", "class disk role role=data applied",
		"class disk team - overridden: label", "2 of 64 tag slots used; 3 on the fullest disk")
	if text := table(t, report); strings.Count(text, "env=prod") != 1 {
		t.Errorf("the class's own label is repeated:\n%s", text)
	}
	wantTable(t, build(t, plan.Options{}, class("GCP", "{labels: {a: b}, disks: [{labels: {"+numbered(64, "k%d: v")+"}}]}")), 1, "no slot is free on a disk")
}
