package plan_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/mcm-driver/mcm-driver/internal/plan"
	"github.com/mcm-driver/mcm-driver/internal/shootpolicy"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

const (
	setting  = tags.SettingPrefix
	moreIOPS = "annotations: {" + setting + "root-disk-iops: '6000'}"
	imdsV2   = "settings: {aws: {http-tokens: required}}"
)

func asJSON(t *testing.T, text string) []byte {
	t.Helper()
	raw, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return raw
}

func TestPlanAndTheAdmissionRefuseABadSetting(t *testing.T) {
	for worker, remedy := range map[string]string{
		"annotations: {" + setting + "root-disk-iop: '6000'}":                 `did you mean "root-disk-iops"?`,
		"annotations: {settings.provider.gardener.cloud/http-hop-limit: '2'}": `use "` + setting + `http-hop-limit"`,
		"annotations: {" + setting + "boot-diagnostics: 'true'}":              "it is a setting of azure; the settings on aws are",
		"annotations: {" + setting + "http-hop-limit: '65'}":                  "must be a whole number from 1 to 64",
		"annotations: {" + setting + "http-hop-limit: 2}":                     "put it in quotes",
		"annotations: {" + setting + "http-tokens: optional}":                 `the policy sets it to "required"; remove the entry`,
		"annotations: {" + setting + "data-disk-iops: '6000'}":                "the worker has no dataVolumes",
		"annotations: {" + tags.FollowClassAnnotation + ": 'yes'}":            "must be true or false",
		"labels: {" + setting + "root-disk-iops: '6000'}":                     "settings are annotations",
		"volume: {" + setting + "root-disk-iops: '6000'}":                     "move it to the annotations of an entry of spec.provider.workers",
		"volume: {type: gp2}, " + moreIOPS:                                    "set root-disk-type to gp3",
		"volume: {type: gp3, size: 10Gi}, " + moreIOPS:                        "takes 3000 to 5000",
		"machineControllerManager: {nodeConditions: [VMSettingsSynced]}":      "would replace healthy machines",
	} {
		wantTable(t, build(t, plan.Options{Policy: readPolicy(t, imdsV2)}, shoot("aws", worker)), 1, remedy)
		findings, err := plan.JudgeShoot(asJSON(t, shoot("aws", worker)), clouds, policyfile.Read(imdsV2), nil)
		if err != nil || len(findings) != 1 || findings[0].Worker != "web" || !strings.Contains(findings[0].Message, remedy) {
			t.Errorf("for %s the admission finds %+v, %v; want %q", worker, findings, err, remedy)
		}
	}
	wantTable(t, build(t, plan.Options{}, class("AWS", "{tags: {"+setting+"http-tokens: required}}")), 1, "move it to a pool's nodeTemplate.metadata.annotations")
	wantTable(t, build(t, plan.Options{}, withExtension(shoot("aws", ""), providerConfig("{}, settings: {}"))), 1, "give each worker the annotation "+setting)
	wantTable(t, build(t, plan.Options{}, strings.Replace(withExtension(shoot("aws", moreIOPS), ""), "mcm-driver", "mcm-drivers", 1)), 1, "looks misspelt")
}

func TestASettingThatTheClassCannotTakeIsRefusedOrSkipped(t *testing.T) {
	example, err := os.ReadFile("../../pkg/providers/aws/testdata/gardener.yaml")
	if err != nil {
		t.Fatal(err)
	}
	o := plan.Options{Providers: []driver.Provider{&aws.Provider{}}, Policy: readPolicy(t, "settings: {aws: {root-disk-throughput: '2000'}}")}
	objects, err := input(string(example))
	if err != nil {
		t.Fatal(err)
	}
	pool := strings.Replace(deployment("annotations: {"+setting+"root-disk-iops: '256000'}"), "small", objects.Objects[0].Name, 1)
	wantTable(t, build(t, o, string(example), pool), 1, `root-disk-iops"]: the root disk `, "policy root-disk-throughput=2000 skipped: the root disk ")
}

func TestAWorkersVolumeRefusesWhatItsProviderWould(t *testing.T) {
	for _, c := range []struct {
		cloud, spec, types string
		provider           driver.SettingsProvider
	}{
		{"aws", `{"blockDevices": [{"ebs": {"volumeType": %q, "volumeSize": 125, "iops": %d}}]}`, "gp2 gp3 io1 io2 st1 sc1 standard", &aws.Provider{}},
		{"gcp", `{"disks": [{"boot": true, "type": %q, "sizeGb": 125, "provisionedIops": %d}]}`, "pd-standard pd-balanced pd-ssd pd-extreme hyperdisk-balanced", &gcp.Provider{}},
	} {
		for volumeType := range strings.FieldsSeq(c.types) {
			for asked := range strings.FieldsSeq("iops=100 iops=6000 iops=70000 throughput=130 throughput=300") {
				name, value, _ := strings.Cut("root-disk-"+asked, "=")
				spec, err := c.provider.EffectiveSpec(fmt.Appendf(nil, c.spec, volumeType, 4000), map[string]string{name: value})
				if err != nil {
					t.Fatal(err)
				}
				report := build(t, plan.Options{}, shoot(c.cloud, fmt.Sprintf("volume: {type: %s, size: 125Gi}, annotations: {%s: '%s'}", volumeType, setting+name, value)))
				if report.Refusals != len(spec.Unfit) {
					t.Errorf("%s on %s: plan refuses %v, and the provider %v", asked, volumeType, report.Pools[0].Problems, spec.Unfit)
				}
			}
		}
	}
	retyped := "volume: {type: gp2}, annotations: {" + setting + "root-disk-type: gp3, " + setting + "root-disk-iops: '6000'}"
	wantTable(t, build(t, plan.Options{}, shoot("aws", retyped)), 0)
	o := plan.Options{Policy: readPolicy(t, "settings: {aws: {root-disk-iops: '6000'}}")}
	wantTable(t, build(t, o, shoot("aws", "volume: {type: gp3}, annotations: {"+setting+"root-disk-type: gp2}")), 1,
		"policy root-disk-iops=6000 applied policy:", "the policy's root-disk-iops would not fit with it")
}

func TestAPolicysBadSettingIsRefusedOnce(t *testing.T) {
	const bad, remedy = "settings: {aws: {http-token: required, http-hop-limit: '2'} }", `settings.aws.http-token: unknown setting; did you mean "http-tokens"?`
	wantTable(t, build(t, plan.Options{Policy: readPolicy(t, bad)}, shootsOf("a", "b")), 1, remedy, "policy http-hop-limit=2 applied")
	wantTable(t, build(t, plan.Options{Cloud: "aws"}, deployment(""), policySecret("", bad)), 1, remedy, "policy http-hop-limit=2 applied")

	override := "overrides: [{match: {project: other}, " + bad + " }]"
	for _, text := range []string{extension(bad), override, extension(override)} {
		if _, err := plan.ReadPolicyFile("policy.yaml", strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), remedy) {
			t.Errorf("%s\ngives %v", text, err)
		}
	}
	if _, err := shootpolicy.ReadOperatorPart(bad); err != nil {
		t.Errorf("a part that another version has stored does not open: %v", err)
	}
}

func TestPlanShowsSettingsAndTheirChanges(t *testing.T) {
	before := withExtension(shoot("aws", "annotations: {"+setting+"root-disk-iops: '4000', "+setting+"http-hop-limit: '2'}"), "")
	after := withExtension(shoot("aws", moreIOPS), "")
	report := build(t, against(t, plan.Options{Policy: readPolicy(t, imdsV2), BasePolicy: readPolicy(t, "{}")}, before), after)
	wantTable(t, report, 0, "policy http-tokens=required applied annotation root-disk-iops=6000 applied", "3 changes of settings", "The edit changes 1 of 1",
		`removed setting http-hop-limit=2 (held back: running VMs keep the value, and new ones get the class's) added setting http-tokens=required changed setting root-disk-iops=6000, was "4000"`)
	got, _ := json.Marshal([]any{report.Pools[0].Settings[1], report.Pools[0].Edit.Settings[2]})
	want := `[{"source":"annotation","name":"root-disk-iops","value":"6000","outcome":"applied"},{"change":"changed","key":"root-disk-iops","from":"4000","to":"6000"}]`
	if diff := cmp.Diff(want, string(got)); diff != "" {
		t.Error(diff)
	}
	following := func(iops string) string {
		return shoot("aws", "annotations: {"+tags.FollowClassAnnotation+": 'true', "+setting+"root-disk-iops: '"+iops+"'}")
	}
	wantTable(t, build(t, against(t, plan.Options{}, following("6000")), following("6k")), 1, "root-disk-iops=6000 (held back: running VMs may keep")
	optedOut := withExtension(shoot("aws", moreIOPS), "disabled: true")
	wantTable(t, build(t, against(t, plan.Options{}, after), optedOut), 0, "root-disk-iops=6000 inactive", "removed setting root-disk-iops=6000")
	if text := table(t, build(t, against(t, plan.Options{}, shoot("aws", "")), shoot("aws", ""))); strings.Contains(strings.ToLower(text), "setting") {
		t.Errorf("a pool that asks for nothing has:\n%s", text)
	}
}

func TestAnOptOutWarnsOfTheSettingsThatNewVMsWillLack(t *testing.T) {
	warnings, err := plan.OptOutWarnings(asJSON(t, shoot("aws", moreIOPS)), clouds, policyfile.Read(imdsV2))
	want := []string{`worker "web": without the driver, new VMs will lack the settings http-tokens, root-disk-iops; running VMs keep them`}
	if diff := cmp.Diff(want, warnings); diff != "" || err != nil {
		t.Error(diff, err)
	}
	follows := shoot("aws", "annotations: {"+tags.FollowClassAnnotation+": 'true'}")
	if warnings, err := plan.OptOutWarnings(asJSON(t, follows), clouds, nil); len(warnings) > 0 || err != nil {
		t.Errorf("new VMs follow their class anyway, yet: %q, %v", warnings, err)
	}
}
