package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8slabels "k8s.io/apimachinery/pkg/labels"

	"github.com/mcm-driver/mcm-driver/monitoring"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

// startPrometheus scrapes the sidecar, and adds the namespace label as the Prometheus Operator does.
func (e *env) startPrometheus() *stack.Process {
	e.t.Helper()
	assets := os.Getenv("PROMETHEUS_ASSETS")
	if assets == "" {
		missing(e.t, errors.New("PROMETHEUS_ASSETS does not name a folder with prometheus; make test sets it"))
	}
	dir, port := filepath.Join(e.Dir, e.Namespace+"-prometheus"), stack.FreePort()
	config := fmt.Sprintf(`{global: {scrape_interval: 1s}, scrape_configs: [{job_name: mcm-driver,
  static_configs: [{targets: ["127.0.0.1:%d"], labels: {namespace: %s}}]}]}`, e.sidecar.Port, e.Namespace)
	e.must(os.WriteFile(dir+".yaml", []byte(config), 0o600))
	prometheus, err := e.Track(exec.Command(filepath.Join(assets, "prometheus"),
		"--config.file="+dir+".yaml", "--storage.tsdb.path="+dir, "--web.listen-address=127.0.0.1:"+strconv.Itoa(port)), port)
	e.must(err)
	return prometheus
}

// highest returns the highest value that a query gives. It is an error if there is none, or if a series lacks one
// of the labels.
func highest(prometheus *stack.Process, query string, labels ...string) (float64, error) {
	body, err := prometheus.Get("/api/v1/query?query=" + url.QueryEscape(query))
	if err != nil {
		return 0, fmt.Errorf("%s: %w: %s", query, err, body)
	}
	var reply struct {
		Data struct {
			Result []struct {
				Metric kv
				Value  [2]json.RawMessage
			}
		}
	}
	if err := json.Unmarshal([]byte(body), &reply); err != nil {
		return 0, err
	}
	top := math.Inf(-1)
	for _, series := range reply.Data.Result {
		value, err := strconv.ParseFloat(strings.Trim(string(series.Value[1]), `"`), 64)
		if err != nil {
			return 0, err
		}
		if slices.ContainsFunc(labels, func(label string) bool { return series.Metric[label] == "" }) {
			return 0, fmt.Errorf("%s gives %v, which lacks one of the labels %q", query, series.Metric, labels)
		}
		top = max(top, value)
	}
	if math.IsInf(top, 0) || math.IsNaN(top) {
		return 0, fmt.Errorf("%s gives no number: %s", query, body)
	}
	return top, nil
}

// waitAboveZero waits until a query gives a value above zero.
func (e *env) waitAboveZero(prometheus *stack.Process, query string, labels ...string) {
	e.t.Helper()
	e.eventually(func() error {
		value, err := highest(prometheus, query, labels...)
		if err == nil && value <= 0 {
			err = fmt.Errorf("%s gives %v", query, value)
		}
		return err
	})
}

// Everything that the dashboard shows happens here, so each of its queries must give more than zero.
func TestEveryDashboardQueryShowsWhatHappened(t *testing.T) {
	e := newEnvOnOwnCluster(t, "aws")
	// With so small a share, the sweeps have to wait for the driver's own rate limit.
	e.start(fastSweeps, "--tag-quota-share=0.02")
	prometheus := e.startPrometheus()
	e.createPool(1, labels(kv{pathKey + "team": "blue"}), nil)
	// A rate needs a sample from before the event.
	e.waitAboveZero(prometheus, `mcm_tag_sync_machines{reason="Synced"}`)

	e.world.EditTags(e.resources(e.first().Name)[0].ID, func(tags kv) { delete(tags, "team") })
	e.waitAboveZero(prometheus, "mcm_tag_sync_drift_repairs_total")

	mend := e.world.FailCalls(sim.TagWrite, sim.Throttle)
	e.setLabel(pathKey+"team", "green")
	e.waitAboveZero(prometheus, "increase(mcm_cloud_api_requests_failed_total[1h])")
	mend()
	e.waitFor(driver.Synced)

	for name, annotations := range map[string]kv{
		"refused": {domainKey + "aws:reserved": "1"},
		"paused":  {"provider.gardener.cloud/tag-sync": "paused"},
	} {
		pool := e.Pool(name)
		e.must(pool.Create(e.ctx, pool.Class(nil), 1, stack.Template{}))
		e.eventually(func() error { return pool.Reports(e.ctx, driver.Synced) })
		e.must(pool.Edit(e.ctx, func(t *stack.Template) { t.Annotations, t.Labels[pathKey+"team"] = annotations, "red" }))
	}

	e.setPolicy("{defaults: {volume: {team: blue}}, settings: {aws: {http-hop-limit: 3}}}")
	volume, err := e.CreateVolume(e.ctx, e.cloud, "data", nil)
	e.must(err)
	e.waitAboveZero(prometheus, `mcm_tag_sync_volumes{reason="Synced"}`)
	e.must(has(e.resource(volume.ID).Tags, kv{"team": "blue"}))

	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Title   string
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	e.must(json.Unmarshal([]byte(monitoring.Dashboard), &dashboard))
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			call := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`).FindStringSubmatch(variable.Query)
			if call == nil {
				t.Fatalf("cannot run the variable's query %s", variable.Query)
			}
			e.waitAboveZero(prometheus, call[1], call[2])
		}
	}
	fill := func(query, namespace string) string {
		return strings.NewReplacer("$namespace", namespace, "$__rate_interval", "1h").Replace(query)
	}
	for _, panel := range dashboard.Panels {
		if len(panel.Targets) == 0 {
			t.Errorf("the panel %q has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			var legend []string
			for _, match := range regexp.MustCompile(`\{\{(\w+)\}\}`).FindAllStringSubmatch(target.LegendFormat, -1) {
				legend = append(legend, match[1])
			}
			e.waitAboveZero(prometheus, fill(target.Expr, e.Namespace), legend...)
			if _, err := highest(prometheus, fill(target.Expr, "another")); err == nil {
				t.Errorf("the panel %q ignores the chosen namespace", panel.Title)
			}
		}
	}

	// promtool's tests make their series up, so this checks that the driver exports those that the alerts name.
	for _, selector := range regexp.MustCompile(`mcm_\w+(\{.*?\})?`).FindAllString(monitoring.PrometheusRule, -1) {
		metric, _, _ := strings.Cut(selector, "{")
		selectors := []string{metric}
		for _, reason := range regexp.MustCompile(`[A-Z]\w+`).FindAllString(selector, -1) {
			selectors = append(selectors, fmt.Sprintf("%s{reason=%q}", metric, reason))
		}
		for _, selector := range selectors {
			if _, err := highest(prometheus, selector); err != nil {
				t.Error(err)
			}
		}
	}
}

// wantScraped follows the one ServiceMonitor to its Service and on to the pod, all of whose ports it must reach.
func (e *env) wantScraped() {
	e.t.Helper()
	var monitor struct {
		Selector  metav1.LabelSelector
		Endpoints []struct{ Port string }
	}
	e.must(json.Unmarshal([]byte(e.kubectl("", "get", "-n", e.Namespace, "servicemonitors", "-o=jsonpath={.items[*].spec}")), &monitor))
	services, err := e.Core.CoreV1().Services(e.Namespace).List(e.ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(&monitor.Selector)})
	e.must(err)
	deployments, err := e.Core.AppsV1().Deployments(e.Namespace).List(e.ctx, listAll)
	e.must(err)
	pod := deployments.Items[0].Spec.Template
	if len(services.Items) != 1 || !k8slabels.SelectorFromSet(services.Items[0].Spec.Selector).Matches(k8slabels.Set(pod.Labels)) {
		e.t.Fatalf("want one Service that selects %v, got %v", pod.Labels, services.Items)
	}
	for _, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		if !slices.ContainsFunc(services.Items[0].Spec.Ports, func(port corev1.ServicePort) bool {
			return port.TargetPort.StrVal == c.Ports[0].Name && slices.Contains(monitor.Endpoints, struct{ Port string }{port.Name})
		}) {
			e.t.Errorf("the port %s of the container %s is not scraped", c.Ports[0].Name, c.Name)
		}
	}
}

// wantDashboard checks that exactly the dashboard is in the ConfigMaps with a label.
func (e *env) wantDashboard(label string) {
	e.t.Helper()
	list, err := e.Core.CoreV1().ConfigMaps(e.Namespace).List(e.ctx, metav1.ListOptions{LabelSelector: label})
	e.must(err)
	if len(list.Items) != 1 || list.Items[0].Data["mcm-driver.json"] != monitoring.Dashboard {
		e.t.Errorf("%d ConfigMaps have the label %s, want one with the dashboard", len(list.Items), label)
	}
}

// wantFoundByGardener checks the labels by which a Shoot's Prometheus and Plutono find their configuration.
func (e *env) wantFoundByGardener() {
	e.t.Helper()
	if kinds := e.kubectl("", "get", "-n", e.Namespace, "-l", "prometheus=shoot", "prometheusrules,servicemonitors", "-o=jsonpath={.items[*].kind}"); kinds != "PrometheusRule ServiceMonitor" {
		e.t.Errorf("the Shoot's Prometheus finds %q", kinds)
	}
	e.wantDashboard("dashboard.monitoring.gardener.cloud/shoot=true")
}

func TestMonitoringManifests(t *testing.T) {
	shared := newEnv(t, "aws")
	shared.standIn("monitoring.coreos.com", "v1", "ServiceMonitor")
	shared.standIn("monitoring.coreos.com", "v1", "PrometheusRule")

	t.Run("standalone", func(t *testing.T) {
		e := newEnv(t, "aws")
		e.deploy("standalone", "components: [../components/monitoring, ../components/socket]\n")
		e.wantScraped()
		e.wantDashboard("grafana_dashboard=1")
	})
	t.Run("tags-only", func(t *testing.T) {
		e := newEnv(t, "aws")
		e.deploy("tags-only/standalone", "", "../monitoring")
		e.wantScraped()
		e.wantDashboard("grafana_dashboard=1")
	})
	t.Run("gardener", func(t *testing.T) {
		e := newEnv(t, "aws")
		e.kubectl("", "apply", "-n", e.Namespace, "-k", manifestDir+"/gardener/monitoring")
		e.wantFoundByGardener()
	})
	t.Run("tags-only on gardener", func(t *testing.T) {
		e := newEnv(t, "aws")
		pod := e.deploy("tags-only/gardener", "", "../monitoring")
		e.wantScraped()
		e.wantFoundByGardener()
		allowed := e.kubectl("", "get", "-n", e.Namespace, "services", `-o=jsonpath={..annotations.networking\.resources\.gardener\.cloud/from-all-scrape-targets-allowed-ports}`)
		if want := fmt.Sprintf(`[{"protocol":"TCP","port":%d}]`, pod.Containers[0].Ports[0].ContainerPort); allowed != want {
			t.Errorf("Gardener's NetworkPolicies would let Prometheus reach %s, want %s", allowed, want)
		}
	})
}
