// Package monitoring holds the driver's alerts and its dashboard. The Gardener extension installs them from here,
// and the kustomizations under kubernetes/ include the same files.
package monitoring

import _ "embed"

// PrometheusRule is the YAML of a monitoring.coreos.com/v1 PrometheusRule with all alerts. It has no namespace, and
// none of the labels by which a Prometheus selects its rules.
//
//go:embed prometheusrule.yaml
var PrometheusRule string

// Dashboard is the JSON of the dashboard, for Plutono and Grafana alike.
//
//go:embed dashboard.json
var Dashboard string

// KeptMetrics is a regular expression for the metrics that the alerts and the dashboard need, and that Gardener's own
// ServiceMonitor for machine-controller-manager drops.
const KeptMetrics = "mcm_tag_sync_.+|mcm_settings_sync_.+|mcm_driver_build_info"
