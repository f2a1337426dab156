package config

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// ScrapeTimeout bounds a metric's wait for the cache, which can occur only while the pod starts.
const ScrapeTimeout = 5 * time.Second

var valueInvalid = prometheus.NewDesc("mcm_driver_extension_value_invalid",
	"1 while a chart value is bad and the last good one stays in force, and 0 otherwise.", []string{"value"}, nil)

type collector struct {
	store *Store
}

func (collector) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- valueInvalid
}

// Collect gives nothing until the values have been read.
func (c collector) Collect(metrics chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), ScrapeTimeout)
	defer cancel()
	values, err := c.store.Current(ctx)
	if err != nil {
		return
	}
	for key, err := range map[string]error{policyKey: values.Policy.Err, driverKey: values.Driver.Err} {
		invalid := 0.0
		if err != nil {
			invalid = 1
		}
		metrics <- prometheus.MustNewConstMetric(valueInvalid, prometheus.GaugeValue, invalid, key)
	}
}
