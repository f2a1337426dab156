package e2e

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	monitoringv1 "github.com/prometheus-operator/prometheus-operator/pkg/apis/monitoring/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/mcm-driver/mcm-driver/extension/test/landscape"
	"github.com/mcm-driver/mcm-driver/internal/chartvalues"
	"github.com/mcm-driver/mcm-driver/internal/shootpolicy"
)

// deliver renders charts, has the API server judge their objects, and returns what the pods would read.
func (e *env) deliver(values landscape.Values, releases ...landscape.Release) (data map[string]string, err error) {
	e.Helper()
	for _, release := range releases {
		objects, err := world.Render(release, values)
		if err != nil {
			return nil, err
		}
		for _, object := range objects {
			if object.GetKind() == "ConfigMap" {
				data, _, _ = unstructured.NestedStringMap(object.Object, "data")
			}
			// What a chart lets through and the API server refuses would stop the seed.
			if object.GetKind() == "ConfigMap" || object.GetKind() == "Deployment" {
				e.must(world.Client.Apply(e.ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("gardener"), client.ForceOwnership, client.DryRunAll))
			}
		}
	}
	return data, nil
}

func TestTheChartsAndPlanAgreeOnEachValue(t *testing.T) {
	e := parallel(t)
	type values = landscape.Values
	driver := func(name string, value any) values { return values{"driver": values{name: value}} }
	for _, c := range []struct {
		overrides values
		// byChart is part of the charts' refusal, and byExtension of the extension's.
		byChart, byExtension string
	}{
		{overrides: nil},
		{overrides: values{"policy": nil}},
		{overrides: values{"policy": values{}}},
		{overrides: values{"policy": "a: \"<0471>\\\"\r\n---\n\té\u00a0\u2028\x1b\U0001F600 \n\n"}},
		{overrides: values{"policy": strings.Repeat("# some words\n", 60_000)}},
		{overrides: values{"replicas": 3, "resources": values{"limits": values{"memory": "1Gi", "cpu": 0.5}}, "usablePorts": []int{1}}},
		{overrides: values{"replicas": nil, "resources": nil, "driver": values{"settings": nil, "env": nil}}},
		{overrides: driver("env", values{"RETRIES": 3, "DEBUG": true})},
		{overrides: values{"polciy": "{}"}, byChart: "polciy"},
		{overrides: values{"policy": values{"enforced": values{}}}, byChart: "policy must be text"},
		{overrides: values{"policy": false}, byChart: "policy must be text"},
		{overrides: values{"policy": strings.Repeat("\n", 500_000)}, byChart: "too large for a ConfigMap"},
		{overrides: values{"policy": "a: \x7f"}, byChart: "control characters"},
		{overrides: values{"replicas": "two"}, byChart: "replicas"},
		{overrides: values{"resources": values{"requests": values{"cpu": "lots"}}}, byChart: "lots"},
		{overrides: values{"resources": values{"request": values{}}}, byChart: "request"},
		{overrides: values{"image": values{"repo": "a"}}, byChart: "repo"},
		{overrides: values{"image": values{"repository": ""}}, byChart: "image.repository is required"},
		{overrides: driver("setings", values{}), byChart: "setings"},
		{overrides: driver("settings", values{"tagsOnly": true}), byChart: "tagsOnly"},
		{overrides: driver("env", values{"A": strings.Repeat("x", 17<<10)}), byChart: "larger than 16 KiB"},
		{overrides: driver("settings", values{"tagResyncPeriod": 600}), byExtension: "driver.settings.tagResyncPeriod"},
		{overrides: driver("settings", values{"allowNetworkTags": "web"}), byExtension: "allowNetworkTags"},
		{overrides: driver("env", values{"MCM_DRIVER_DRY_RUN": "true"}), byExtension: "under driver.settings"},
	} {
		all, err := world.Values(c.overrides)
		e.must(err)
		text, err := json.Marshal(all)
		e.must(err)
		for _, side := range []struct {
			check    func([]byte) (*chartvalues.Values, error)
			releases []landscape.Release
		}{
			{chartvalues.Check, []landscape.Release{landscape.SeedChart}},
			{chartvalues.CheckAdmission, []landscape.Release{landscape.VirtualChart, landscape.RuntimeChart}},
		} {
			wantError := func(who string, err error, want string) {
				if (err != nil) != (want != "") || err != nil && !strings.Contains(err.Error(), want) {
					t.Errorf("%s, %.100v: %s gave %.300v, want %q", side.releases[0].Chart, c.overrides, who, err, want)
				}
			}
			checked, err := side.check(text)
			wantError("plan", err, c.byChart+c.byExtension)
			data, err := e.deliver(all, side.releases...)
			if wantError("the chart", err, c.byChart); err != nil {
				continue
			}
			_, err = chartvalues.ParseDriver(data["driver"])
			wantError("the extension", err, c.byExtension)
			typed, isText := c.overrides["policy"].(string)
			if checked != nil && data["policy"] != checked.Policy || isText && data["policy"] != typed {
				t.Errorf("the policy %.100q arrives as %.100q", c.overrides["policy"], data["policy"])
			}
		}
	}
}

func TestEachChartTakesTheExampleAsItIsAndItEnforcesNothing(t *testing.T) {
	e := parallel(t)
	example, err := world.Example("extension.yaml")
	e.must(err)
	for field, releases := range map[string][]landscape.Release{"extension": {landscape.SeedChart}, "admission": {landscape.VirtualChart, landscape.RuntimeChart}} {
		values, _, err := unstructured.NestedMap(example.Object, "spec", "deployment", field, "values")
		e.must(err)
		data, err := e.deliver(values, releases...)
		e.must(err)
		_, err = chartvalues.ParseDriver(data["driver"])
		e.must(err)
		policy, err := shootpolicy.ParseLandscape(data["policy"])
		e.must(err)
		part, err := policy.Resolve(shootpolicy.Shoot{Name: "harbor", Namespace: "garden-docks"})
		if err != nil || policy.HasOverrides() || part.Text() != "{}\n" {
			t.Errorf("the example's policy for the %s is %q (%v)", field, part.Text(), err)
		}
		// Each chart refuses an unknown value by itself.
		values["polciy"] = "{}"
		for _, release := range releases {
			if _, err := world.Render(release, values); err == nil {
				t.Errorf("%s takes the value polciy", release.Chart)
			}
		}
	}
}

func TestTheAlertsReadWhatTheChartsHaveScraped(t *testing.T) {
	e := parallel(t)
	for server, prometheus := range map[*landscape.Server]struct{ scrapes, alerts string }{
		&world.Controller: {"seed", "aggregate"}, &world.Admission: {"garden", "garden"},
	} {
		name, namespace := server.Deployment.Name, server.Deployment.Namespace
		var service corev1.Service
		var monitor, last monitoringv1.ServiceMonitor
		var rule monitoringv1.PrometheusRule
		e.must(world.Client.Get(e.ctx, client.ObjectKey{Namespace: namespace, Name: name}, &service))
		for object, instance := range map[client.Object]string{&monitor: prometheus.scrapes, &last: prometheus.alerts, &rule: prometheus.alerts} {
			e.must(world.Client.Get(e.ctx, client.ObjectKey{Namespace: namespace, Name: instance + "-" + name}, object))
			if object.GetLabels()["prometheus"] != instance {
				t.Errorf("no Prometheus selects %s", object.GetName())
			}
		}
		endpoint := monitor.Spec.Endpoints[0]
		if !labels.SelectorFromSet(monitor.Spec.Selector.MatchLabels).Matches(labels.Set(service.Labels)) ||
			!slices.ContainsFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.Name == endpoint.Port && p.TargetPort.IntVal == 8080 }) ||
			!strings.Contains(service.Annotations["networking.resources.gardener.cloud/from-all-"+prometheus.scrapes+"-scrape-targets-allowed-ports"], "8080") {
			t.Errorf("%s does not reach the metrics through %+v", monitor.Name, service)
		}

		rules, err := json.Marshal(rule.Spec)
		e.must(err)
		job := *endpoint.RelabelConfigs[len(endpoint.RelabelConfigs)-1].Replacement
		if !strings.Contains(string(rules), `up{job=\"`+job+`\"}`) || !strings.Contains(string(rules), `{deployment=\"`+name+`\"}`) {
			t.Errorf("the rules watch another job than %s, or another Deployment: %s", job, rules)
		}
		for _, match := range last.Spec.Endpoints[0].Params["match[]"] {
			if match != `{job="`+job+`", __name__=~"up|mcm_driver_extension_.+"}` {
				t.Errorf("the aggregate Prometheus copies %s", match)
			}
		}
		exported, err := server.Metrics.Get("/metrics")
		e.must(err)
		used := regexp.MustCompile(`mcm_\w+`).FindAllString(string(rules), -1)
		if len(used) == 0 || slices.ContainsFunc(used, func(metric string) bool { return !strings.Contains(exported, "\n"+metric) }) {
			t.Errorf("%s does not export all of %v", name, used)
		}
	}
}
