package monitoring

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	return content
}

type alert struct {
	Alert  string
	Labels map[string]string
}

// ruleFiles returns the rules of the driver and of the extension's charts, by the names that testdata has for them.
func ruleFiles(t *testing.T) map[string][]byte {
	t.Helper()
	var rule struct{ Spec json.RawMessage }
	check(t, yaml.Unmarshal([]byte(PrometheusRule), &rule))
	return map[string][]byte{
		"rules.yaml":     rule.Spec,
		"seed.yaml":      read(t, "../extension/charts/shoot-mcm-driver/alerts.yaml"),
		"admission.yaml": read(t, "../extension/charts/shoot-mcm-driver-admission-runtime/alerts.yaml"),
	}
}

// alerts returns all alerts, in the manual's order.
func alerts(t *testing.T) (all []alert) {
	t.Helper()
	files := ruleFiles(t)
	for _, name := range []string{"rules.yaml", "seed.yaml", "admission.yaml"} {
		var rules struct{ Groups []struct{ Rules []alert } }
		check(t, yaml.Unmarshal(files[name], &rules))
		if len(rules.Groups) == 0 {
			t.Fatalf("%s has no alerts", name)
		}
		for _, group := range rules.Groups {
			all = append(all, group.Rules...)
		}
	}
	return all
}

func TestAlertsFireAndStaySilentUnderPromtool(t *testing.T) {
	assets := os.Getenv("PROMETHEUS_ASSETS")
	if assets == "" && os.Getenv("CI") != "true" {
		t.Skip("PROMETHEUS_ASSETS does not name a folder with promtool; make test sets it")
	}
	dir := t.TempDir()
	for name, rules := range ruleFiles(t) {
		check(t, os.WriteFile(filepath.Join(dir, name), rules, 0o600))
	}
	check(t, os.CopyFS(dir, os.DirFS("testdata")))
	for _, args := range []string{"check rules rules.yaml seed.yaml admission.yaml", "test rules alerts.yaml extension.yaml"} {
		cmd := exec.CommandContext(t.Context(), filepath.Join(assets, "promtool"), strings.Fields(args)...)
		cmd.Dir = dir
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", args, err, output)
		}
	}
}

func TestEveryAlertHasAFiringAndASilentCase(t *testing.T) {
	type file struct {
		Tests []struct {
			Cases []struct {
				Alertname string
				Expected  []struct{} `json:"exp_alerts"`
			} `json:"alert_rule_test"`
		}
	}
	var driver, extension file
	check(t, yaml.Unmarshal(read(t, "testdata/alerts.yaml"), &driver))
	check(t, yaml.Unmarshal(read(t, "testdata/extension.yaml"), &extension))
	firing, silent := map[string]bool{}, map[string]bool{}
	for _, test := range slices.Concat(driver.Tests, extension.Tests) {
		for _, c := range test.Cases {
			if len(c.Expected) > 0 {
				firing[c.Alertname] = true
			} else {
				silent[c.Alertname] = true
			}
		}
	}
	for _, a := range alerts(t) {
		if !firing[a.Alert] || !silent[a.Alert] {
			t.Errorf("%s has a firing case: %t, and a silent one: %t", a.Alert, firing[a.Alert], silent[a.Alert])
		}
	}
}

func TestGardenerRoutesEveryAlert(t *testing.T) {
	for _, a := range alerts(t) {
		if !slices.Contains([]string{"all", "operator", "owner"}, a.Labels["visibility"]) || a.Labels["service"] == "" {
			t.Errorf("%s has the labels %v, and needs a visibility and a service", a.Alert, a.Labels)
		}
	}
}

func TestTheManualListsEveryAlertAsItIs(t *testing.T) {
	var want []string
	for _, a := range alerts(t) {
		want = append(want, "| `"+a.Alert+"` | "+a.Labels["severity"]+" | "+a.Labels["visibility"]+" |")
	}
	rows := regexp.MustCompile("(?m)^\\| `[A-Z]\\w+` \\| \\w+ \\| \\w+ \\|").FindAllString(string(read(t, "../docs/reference/monitoring.md")), -1)
	if !slices.Equal(rows, want) {
		t.Errorf("the rows of the table of alerts start with\n%s\nwant\n%s", strings.Join(rows, "\n"), strings.Join(want, "\n"))
	}
}

func TestAShootsPrometheusKeepsTheMetricsInUse(t *testing.T) {
	// Gardener's own ServiceMonitor keeps the last two (pkg/component/nodemanagement/machinecontrollermanager).
	kept := regexp.MustCompile("^(" + KeptMetrics + "|mcm_cloud_api_requests_total|mcm_cloud_api_requests_failed_total)$")
	for _, metric := range regexp.MustCompile(`mcm_\w+`).FindAllString(PrometheusRule+Dashboard, -1) {
		if !kept.MatchString(metric) {
			t.Errorf("%s would be dropped", metric)
		}
	}
	if manifest := read(t, "../kubernetes/gardener/monitoring/servicemonitor.yaml"); !strings.Contains(string(manifest), "regex: "+KeptMetrics+"\n") {
		t.Errorf("the ServiceMonitor for Gardener does not keep %s", KeptMetrics)
	}
}

// Plutono is a fork of Grafana 7.5. Grafana upgrades an old dashboard as it loads it, and Plutono cannot read a newer one.
func TestTheDashboardIsInPlutonosFormat(t *testing.T) {
	var dashboard struct {
		SchemaVersion int
		// Later formats have an object for the data source, which fails to decode here.
		Panels []struct{ Title, Type, Datasource string }
	}
	check(t, json.Unmarshal([]byte(Dashboard), &dashboard))
	if dashboard.SchemaVersion != 27 {
		t.Errorf("schemaVersion is %d, and Plutono's is 27", dashboard.SchemaVersion)
	}
	for _, panel := range dashboard.Panels {
		if !slices.Contains([]string{"stat", "timeseries"}, panel.Type) || panel.Datasource != "${datasource}" {
			t.Errorf("%+v: want a type that both Plutono and Grafana have, and the data source that the user picks", panel)
		}
	}
}
