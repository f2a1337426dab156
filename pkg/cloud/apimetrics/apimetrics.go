// Package apimetrics feeds MCM's mcm_cloud_api_* metrics, which Gardener scrapes.
package apimetrics

import (
	"strconv"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/metrics"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// Provider is the value of the provider label, such as "aws".
type Provider string

// Call runs and counts one call to the cloud. As upstream, only successes count as requests and are timed.
func (p Provider) Call(service string, call func() error) error {
	start := time.Now()
	if err := call(); err != nil {
		metrics.APIFailedRequestCount.WithLabelValues(string(p), service).Inc()
		return err
	}
	metrics.APIRequestCount.WithLabelValues(string(p), service).Inc()
	metrics.APIRequestDuration.WithLabelValues(string(p), service).Observe(time.Since(start).Seconds())
	return nil
}

// Operation counts one finished driver call.
func (p Provider) Operation(name string, start time.Time, err error) {
	if err != nil {
		metrics.DriverFailedAPIRequests.WithLabelValues(string(p), name, strconv.Itoa(int(driver.CodeOf(err)))).Inc()
		return
	}
	metrics.DriverAPIRequestDuration.WithLabelValues(string(p), name).Observe(time.Since(start).Seconds())
}
