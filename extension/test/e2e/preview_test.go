package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corevalidation "github.com/gardener/gardener/pkg/api/core/validation"
	gardencore "github.com/gardener/gardener/pkg/apis/core"
	gardencorev1 "github.com/gardener/gardener/pkg/apis/core/v1"
	gardencorev1beta1 "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	operatorv1alpha1 "github.com/gardener/gardener/pkg/apis/operator/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"

	"github.com/mcm-driver/mcm-driver/extension/pkg/config"
	"github.com/mcm-driver/mcm-driver/extension/pkg/policy"
	"github.com/mcm-driver/mcm-driver/extension/test/landscape"
	"github.com/mcm-driver/mcm-driver/internal/chartvalues"
	manifests "github.com/mcm-driver/mcm-driver/internal/manifest"
	"github.com/mcm-driver/mcm-driver/internal/plan"
	"github.com/mcm-driver/mcm-driver/internal/shootpolicy"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

var previewSeeds = flag.Int("preview-seeds", 600, "The number of Extension manifests to draw")

// extensionEdits holds, by field, what an operator might write there, as YAML. A path that starts with values is
// edited for the seeds, for the admission or for both.
var extensionEdits = map[string][]string{
	"spec.resources": {
		"[]", "[{kind: Extension, type: shoot-mcm-driver}]", "[{kind: Extension, type: shoot-mcm-driver}, {kind: Extension, type: shoot-mcm-driver}]",
		"[{kind: Extension, type: shoot-mcm-driver}, {kind: Other, type: a}]",
	},
	"resource.autoEnable":               {"[shoot]", "[shoot, shoot]", "[seed]", "[shoots]", "true", "[shoot, garden]"},
	"resource.clusterCompatibility":     {"null", "[seed]", "[shoot, seed]", "[shoot, shoot]", "[all]"},
	"resource.lifecycle":                {"{reconcile: AfterWorker}", "{delete: AfterWorker}", "{migrate: ''}", "{reconcile: Later}", "{reconcle: AfterWorker}"},
	"resource.reconcileTimeout":         {"5m", "5", "soon"},
	"resource.continuousEndpointUpdate": {"true"},
	"spec.deployment.resources": {
		"[{name: proxy, resourceRef: {apiVersion: v1, kind: Secret, name: a}}]", "[{name: my-proxy, resourceRef: {apiVersion: v1, kind: Secret, name: a}}]",
		"[{name: proxy, resourceRef: {kind: Secret, name: a}}]", "[{name: proxy, resourceRef: {apiVersion: v1, kind: Pod, name: a}}]",
		"[&a {name: proxy, resourceRef: {apiVersion: v1, kind: ConfigMap, name: a}}, *a]",
	},
	"spec.deployment.extension":                      {"null"},
	"spec.deployment.extension.helm":                 {"null", "{ociRepository: {}}", "{oci: {ref: a}}"},
	"spec.deployment.extension.policy":               {"Always", "'enforced: {}'"},
	"spec.deployment.extension.runtimeClusterValues": {"{a: b}", "{policy: '}}'}", "{a: ['{{']}", "{'{{ a }}': b}"},
	"spec.deployment.extension.helm.ociRepository": {
		"{repository: a, tag: b}", "{repository: a}", "{tag: b}", "{ref: a, tag: b}", "{ref: '', repository: a, tag: b}",
		"{repository: a, digest: 'sha256:0'}", "{repository: a, digest: '0'}", "{repository: a, tag: b, digest: ''}", "{ref: a, pullSecretRef: {name: b}}",
	},
	"spec.deployment.admission":                     {"null", "{}"},
	"spec.deployment.admission.values":              {"null", "[]"},
	"spec.deployment.admission.virtualCluster":      {"null", "{}"},
	"spec.deployment.admission.runtimeCluster.helm": {"null", "{ociRepository: {repository: a}}"},

	"values.policy":                              {"null", "''", "{}", "{paused: true}", "7", "'# later'", "'{{ .resources.proxy.data.policy }}'"},
	"values.polciy":                              {"'{}'"},
	"values.replicas":                            {"3", "'3'", "-1"},
	"values.image":                               {"null", "a", "{repository: ''}", "{repository: a, tag: 1.10}", "{repository: 'a}}'}"},
	"values.driver":                              {"null", "{}", "[]"},
	"values.driver.image":                        {"null", "{repository: a b}", "{repository: a, tag: 'sha256:0'}", "{repository: a, tag: 'b c'}"},
	"values.driver.env":                          {"{A: b}", "{A: 7}", "{A=B: c}", "{MCM_DRIVER_DRY_RUN: 'true'}", "{A: '{{ .resources.proxy.data.url }}'}", "{A: '{{ .Values.a }}'}", "{A: '{{{ .resources.proxy.data.url }}}'}"},
	"values.driver.settings":                     {"null", "{dryRun: true}"},
	"values.driver.settings.tagResyncPeriod":     {"1h", "600", "0s"},
	"values.driver.settings.settingsTrialPeriod": {"5m", "120", "0s"},
	"values.driver.settings.tagQuotaShare":       {"0.5", "0", "'0.5'"},
	"values.driver.settings.allowNetworkTags":    {"[web]", "web", "['[a']", "[7]"},
}

// policyFields holds fields for a policy or an override, one of each group at most.
var policyFields = [][]string{
	{
		"enforced: {vm: {cost: '${costCenter}'} }", "enforced: {vm: {cost: 0471, at: '${project}/${seed}'} }", "enforced: {disk: {backup: \"a\\x7d\\x7d\"} }",
		"enforced: {vm: {cost: '${costCenter}'} }", "enforced: {vm: {a: b}}", "enforced: {vm: {a: '${region}'} }",
	},
	{"defaults: {vm: {env: dev} }", "defaults: {volume: {of: '${claim}'} }", "defaults: {nic: {" + manyKeys("a") + "} }", "defaults: {nic: {" + manyKeys("b") + "} }"},
	{"ignored: ['a*', 'b*']", "ignored: ['a*', 'b*', cost]"},
	{"settings: {aws: {http-tokens: required} }", "settings: {gcp: {root-disk-iops: 6000} }", "settings: {aws: {http-token: required} }"},
	{"paused: true", "paused: false", "paused: true # {{"},
	{"claimKeys: [app]", "claimKeys: [" + strings.ReplaceAll(manyKeys("a"), ": v", "") + "]", "claimKeys: [" + strings.ReplaceAll(manyKeys("b"), ": v", "") + "]"},
}

// manyKeys returns entries of which two lots are over the extension's limit.
func manyKeys(prefix string) string {
	var entries []string
	for i := range 100 {
		entries = append(entries, fmt.Sprintf("%s%d: v", prefix, i))
	}
	return strings.Join(entries, ", ")
}

func pick[T any](random *rand.Rand, choices ...T) T {
	return choices[random.IntN(len(choices))]
}

func drawPolicy(random *rand.Rand) string {
	var text strings.Builder
	addFields := func(indent string) {
		for _, group := range policyFields {
			if random.IntN(3) == 0 {
				text.WriteString(indent + pick(random, group...) + "\n")
			}
		}
	}
	const good = "costCenter: '4711'"
	text.WriteString("variables: {costCenter: none" + pick(random, "", "", "", "", "", "", "", ", project: docks") + "}\n")
	addFields("")
	text.WriteString("overrides:\n")
	for range random.IntN(3) {
		text.WriteString("- match: {" + pick(random, "project: docks", "project: '*'", "project: lab", "seed: 'seed-*', purpose: evaluation") + "}\n")
		text.WriteString("  variables: {" + pick(random, good, good, good, good, good, `costCenter: "\"${x}\n"`, "costCentre: a") + "}\n")
		addFields("  ")
	}
	return text.String()
}

// drawExtension returns the example with another policy and a few edits.
func drawExtension(e *env, random *rand.Rand, example *unstructured.Unstructured, paths []string) []byte {
	object := runtime.DeepCopyJSON(example.Object)
	set := func(in map[string]any, path string, value any) {
		// An earlier edit may have put something other than a map on the way.
		_ = unstructured.SetNestedField(in, value, strings.Split(path, ".")...)
	}
	const seeds, admission = "spec.deployment.extension.", "spec.deployment.admission."
	text := drawPolicy(random)
	set(object, seeds+"values.policy", text)
	set(object, admission+"values.policy", text)
	resource := object["spec"].(map[string]any)["resources"].([]any)[0].(map[string]any)
	for range random.IntN(3) {
		path := pick(random, paths...)
		var value any
		e.must(yaml.Unmarshal([]byte(pick(random, extensionEdits[path]...)), &value))
		if name, ok := strings.CutPrefix(path, "resource."); ok {
			set(resource, name, value)
		} else if strings.HasPrefix(path, "values.") {
			for _, at := range pick(random, []string{seeds}, []string{admission}, []string{seeds, admission}) {
				set(object, at+path, value)
			}
		} else {
			set(object, path, value)
		}
	}
	file, err := yaml.Marshal(object)
	e.must(err)
	return file
}

// planned returns plan's report for a Shoot, or nil unless it passes.
func planned(e *env, file []byte, shoot *gardencorev1beta1.Shoot) *plan.Report {
	policyFile, err := plan.ReadPolicyFile("extension.yaml", bytes.NewReader(file))
	if err != nil {
		return nil
	}
	text, err := json.Marshal(shoot)
	e.must(err)
	object, err := manifests.FromJSON("shoot.json", gardencorev1beta1.SchemeGroupVersion.String(), "Shoot", text)
	e.must(err)
	report, err := plan.Build(manifests.Input{Objects: []manifests.Object{object}}, plan.Options{Clouds: policy.Clouds, Policy: policyFile})
	if err != nil || !report.Passed {
		return nil
	}
	return report
}

// deliver takes a manifest through gardener-operator's validation and the charts, and returns the seeds' policy.
func deliver(file []byte) (*policy.Landscape, error) {
	var ex operatorv1alpha1.Extension
	if err := yaml.UnmarshalStrict(file, &ex); err != nil {
		return nil, err
	}
	if err := validateAsOperator(ex.Spec); err != nil {
		return nil, err
	}
	if admission := ex.Spec.Deployment.AdmissionDeployment; admission != nil {
		if _, err := readValues(admission.Values, landscape.RuntimeChart, landscape.VirtualChart); err != nil {
			return nil, err
		}
	}
	return readValues(ex.Spec.Deployment.ExtensionDeployment.Values, landscape.SeedChart)
}

// validateAsOperator applies gardener-operator's default, and calls the functions of Gardener that its ValidateExtension
// calls. That function's own package would bring in the deployers of all of Gardener's components.
func validateAsOperator(spec operatorv1alpha1.ExtensionSpec) error {
	if spec.Deployment == nil || spec.Deployment.ExtensionDeployment == nil {
		return errors.New("nothing is installed on the seeds")
	}
	at, failures := field.NewPath("spec"), []error{}
	resources := make([]gardencore.ControllerResource, len(spec.Resources))
	for i, r := range spec.Resources {
		if len(r.ClusterCompatibility) == 0 && slices.Contains(r.AutoEnable, gardencorev1beta1.ClusterTypeShoot) {
			r.ClusterCompatibility = []gardencorev1beta1.ClusterType{gardencorev1beta1.ClusterTypeShoot}
		}
		failures = append(failures, gardencorev1beta1.Convert_v1beta1_ControllerResource_To_core_ControllerResource(&r, &resources[i], nil))
	}
	var references []gardencore.NamedResourceReference
	for _, r := range spec.Deployment.Resources {
		references = append(references, gardencore.NamedResourceReference{Name: r.Name, ResourceRef: r.ResourceRef})
	}
	errs := slices.Concat(
		corevalidation.ValidateControllerResources(resources, []gardencore.ClusterType{"garden", "seed", "shoot"}, at),
		corevalidation.ValidateResources(references, at, false), corevalidation.ValidateAlphanumericResourceNames(references, at),
	)

	seeds := spec.Deployment.ExtensionDeployment
	charts, values := []*operatorv1alpha1.ExtensionHelm{seeds.Helm}, []*apiextensionsv1.JSON{seeds.Values, seeds.RuntimeClusterValues}
	if admission := spec.Deployment.AdmissionDeployment; admission != nil {
		if admission.RuntimeCluster == nil || admission.VirtualCluster == nil {
			return errors.New("the admission lacks a chart")
		}
		charts, values = append(charts, admission.RuntimeCluster.Helm, admission.VirtualCluster.Helm), append(values, admission.Values)
	}
	for _, chart := range charts {
		if chart == nil || chart.OCIRepository == nil {
			return errors.New("a chart is not named")
		}
		var repository gardencore.OCIRepository
		failures = append(failures, gardencorev1.Convert_v1_OCIRepository_To_core_OCIRepository(chart.OCIRepository, &repository, nil))
		errs = append(errs, corevalidation.ValidateOCIRepository(&repository, at)...)
	}
	for _, block := range values {
		if block != nil {
			errs = append(errs, corevalidation.ValidateValuesTemplates(block.Raw, references, at)...)
		}
	}
	return errors.Join(append(failures, errs.ToAggregate())...)
}

// readValues renders charts, and reads their ConfigMap as the pods do.
func readValues(raw *apiextensionsv1.JSON, charts ...landscape.Release) (*policy.Landscape, error) {
	var values landscape.Values
	if raw != nil {
		if err := json.Unmarshal(raw.Raw, &values); err != nil {
			return nil, err
		}
	}
	var data map[string]string
	for _, chart := range charts {
		objects, err := world.Render(chart, values)
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(objects, func(o *unstructured.Unstructured) bool { return o.GetName() == config.ValuesName }); i >= 0 {
			data, _, _ = unstructured.NestedStringMap(objects[i].Object, "data")
		}
	}
	if _, err := chartvalues.ParseDriver(data["driver"]); err != nil {
		return nil, err
	}
	return shootpolicy.ParseLandscape(data["policy"])
}

func TestWhatPlanPassesGardenerOperatorAndTheExtensionAccept(t *testing.T) {
	e := parallel(t)
	example, err := world.Example("extension.yaml")
	e.must(err)
	shoot, paths, passed := manifest("aws", optIn("")), slices.Sorted(maps.Keys(extensionEdits)), 0
	for seed := range *previewSeeds {
		file := drawExtension(e, rand.New(rand.NewPCG(uint64(seed), 0)), example, paths)
		report := planned(e, file, shoot)
		if report == nil {
			continue
		}
		passed++
		delivered, err := deliver(file)
		if err == nil {
			err = sameEnforcedTags(report, delivered, shoot)
		}
		if err != nil {
			t.Fatalf("seed %d: plan passes this manifest, but: %v\n%s", seed, err, file)
		}
	}
	t.Logf("plan passes %d of %d manifests", passed, *previewSeeds)
	if passed < *previewSeeds/20 || passed > *previewSeeds*9/10 {
		t.Errorf("plan passes %d of %d manifests, so the test says little", passed, *previewSeeds)
	}
}

// sameEnforcedTags compares what plan shows with what the extension would write for a Shoot.
func sameEnforcedTags(report *plan.Report, delivered *policy.Landscape, shoot *gardencorev1beta1.Shoot) error {
	operator, err := policy.Resolve(delivered, shoot)
	if err != nil {
		return err
	}
	written, err := policy.Merge(operator, shoot, shootpolicy.Owner{})
	if err != nil {
		return err
	}
	var shown, want []string
	for _, entry := range report.Pools[0].Entries {
		if entry.Source == tags.FromEnforced.String() {
			shown = append(shown, entry.Key+"="+entry.Value)
		}
	}
	for _, entry := range tags.NewPlan(policy.Rules(shoot), tags.Request{Pool: "web"}, tags.Class{}, tags.Operator{Policy: written}).Entries {
		if entry.Source == tags.FromEnforced {
			want = append(want, entry.Key+"="+entry.Value)
		}
	}
	if !slices.Equal(shown, want) {
		return fmt.Errorf("it shows %q, and the Shoot would get %q", shown, want)
	}
	return nil
}
