package tagsync

import (
	"cmp"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/mcm-driver/mcm-driver/internal/controller/engine"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

var (
	syncDuration = promauto.NewHistogram(prometheus.HistogramOpts{
		Name:    "mcm_tag_sync_duration_seconds",
		Help:    "Time from an edit reaching a Machine until its tags were in the cloud.",
		Buckets: prometheus.ExponentialBuckets(0.5, 2, 13),
	})
	driftRepairs = promauto.NewCounter(prometheus.CounterOpts{
		Name: "mcm_tag_sync_drift_repairs_total",
		Help: "Times that a machine's tags were restored after someone else had changed them.",
	})
	sweeps = promauto.NewCounter(prometheus.CounterOpts{
		Name: "mcm_tag_sync_sweeps_total",
		Help: "Drift checks that were started.",
	})
	machinesByReason = prometheus.NewDesc("mcm_tag_sync_machines",
		"Machines by the outcome for their current tags.", []string{"reason"}, nil)
	settingsByReason = prometheus.NewDesc("mcm_settings_sync_machines",
		"Machines that ask for settings, by the outcome for their current ones.", []string{"reason"}, nil)
)

// Describe implements prometheus.Collector.
func (c *Controller) Describe(out chan<- *prometheus.Desc) {
	out <- machinesByReason
	out <- settingsByReason
}

// Collect implements prometheus.Collector.
func (c *Controller) Collect(out chan<- prometheus.Metric) {
	c.collect(out, machinesByReason, c.engine, driver.Troubles)
	c.collect(out, settingsByReason, c.settings, driver.SettingsTroubles)
}

func (c *Controller) collect(out chan<- prometheus.Metric, metric *prometheus.Desc, of *engine.Engine[input], troubles []driver.Reason) {
	counts := map[driver.Reason]int{}
	c.mu.Lock()
	for s := range of.Subjects() {
		counts[cmp.Or(c.verdictOf(s).Reason, driver.Pending)]++
	}
	c.mu.Unlock()
	if len(counts) == 0 && metric == settingsByReason {
		return
	}
	counts[driver.Pending] += counts[driver.Waiting]
	for _, reason := range append([]driver.Reason{driver.Synced}, troubles...) {
		if reason != driver.Waiting {
			out <- prometheus.MustNewConstMetric(metric, prometheus.GaugeValue, float64(counts[reason]), string(reason))
		}
	}
}
