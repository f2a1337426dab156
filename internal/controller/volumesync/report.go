package volumesync

import (
	"cmp"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

var volumesByReason = prometheus.NewDesc("mcm_tag_sync_volumes",
	"Persistent volumes by the outcome for their current tags.", []string{"reason"}, nil)

// Describe implements prometheus.Collector.
func (c *Controller) Describe(out chan<- *prometheus.Desc) {
	out <- volumesByReason
}

// Collect implements prometheus.Collector. It has nothing to show while volumes are off.
func (c *Controller) Collect(out chan<- prometheus.Metric) {
	counts := c.countByReason()
	if counts == nil {
		return
	}
	for _, reason := range append([]driver.Reason{driver.Synced}, driver.VolumeTroubles...) {
		out <- prometheus.MustNewConstMetric(volumesByReason, prometheus.GaugeValue, float64(counts[reason]), string(reason))
	}
}

func (c *Controller) countByReason() map[driver.Reason]int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tracker == nil || c.tracker.volumes == nil {
		return nil
	}
	counts := map[driver.Reason]int{}
	for _, v := range c.tracker.volumes {
		counts[cmp.Or(v.reason, driver.Pending)]++
	}
	return counts
}

// log stands in for events, which Gardener does not let the sidecar write in a Shoot. Like them, it keeps each value
// that was not ours.
func (c *Controller) log(result driver.MachineResult) {
	for _, change := range result.Changes {
		switch {
		case c.DryRun:
			logChange(0, "Dry run: would change a volume's tag", result.Machine, change)
		case change.Held:
		case change.Cause == ledger.Edit:
			logChange(4, "Changed a volume's tag", result.Machine, change)
		default:
			logChange(0, "Replaced another writer's change of a volume's tag", result.Machine, change)
		}
	}
	for _, change := range result.Released {
		logChange(0, "Left a volume's tag that is not requested, because its value is someone else's", result.Machine, change)
	}
	// Paused stands for the differences above.
	if c.DryRun && result.Reason != driver.Paused && result.Reason != driver.Synced {
		klog.InfoS("Dry run: compared a volume's tags", "volume", result.Machine, "reason", result.Reason, "message", result.Message)
	}
}

func logChange(level klog.Level, message, volume string, change driver.TagChange) {
	const absent = "<absent>"
	klog.V(level).InfoS(message, "volume", volume, "key", change.Key, "old", ptr.Deref(change.Old, absent), "new", ptr.Deref(change.New, absent))
}
