package lifecycle

import (
	"context"

	v1beta1helper "github.com/gardener/gardener/pkg/api/core/v1beta1/helper"
	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/mcm-driver/mcm-driver/extension/pkg/apis/v1alpha1"
	"github.com/mcm-driver/mcm-driver/extension/pkg/config"
)

var shootsWithInvalidOverrides = prometheus.NewDesc("mcm_driver_extension_shoots_with_invalid_overrides",
	"Shoots that keep their last good policy, because the overrides that match them add up to a bad one.", nil, nil)

// collector counts conditions, so that every replica gives the same number, also right after a restart.
type collector struct {
	cache client.Reader
}

func (collector) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- shootsWithInvalidOverrides
}

// Collect gives nothing until the cache has synced.
func (c collector) Collect(metrics chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), config.ScrapeTimeout)
	defer cancel()
	all, err := ourExtensions(ctx, c.cache)
	if err != nil {
		return
	}
	count := 0.0
	for _, ex := range all {
		if valid := v1beta1helper.GetCondition(ex.Status.Conditions, v1alpha1.ValuesValid); valid != nil && valid.Reason == v1alpha1.InvalidOverrides {
			count++
		}
	}
	metrics <- prometheus.MustNewConstMetric(shootsWithInvalidOverrides, prometheus.GaugeValue, count)
}
