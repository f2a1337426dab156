package volumesync

import (
	"cmp"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/mcm-driver/mcm-driver/internal/controller/engine"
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
	if !c.engine.Active() {
		return nil
	}
	counts := map[driver.Reason]int{}
	for s := range c.engine.Subjects() {
		// Only the metric can show that a volume's annotations are refused.
		if s.Stage == engine.Refused {
			counts[driver.PermissionDenied]++
		} else {
			counts[cmp.Or(s.Verdict.Reason, driver.Pending)]++
		}
	}
	return counts
}

// Announce logs in place of events, which Gardener does not let the sidecar write in a Shoot. Like them, it keeps each value
// that was not ours.
func (j job) Announce(s *subject, _ engine.Verdict, answer *driver.UpdateMachineResponse) {
	for _, change := range answer.Changes {
		switch {
		case j.DryRun:
			logChange(0, "Dry run: would change a volume's tag", s.Name, change)
		case change.Held:
		case change.Cause == ledger.Edit:
			logChange(4, "Changed a volume's tag", s.Name, change)
		default:
			logChange(0, "Replaced another writer's change of a volume's tag", s.Name, change)
		}
	}
	for _, change := range answer.Released {
		logChange(0, "Left a volume's tag that is not requested, because its value is someone else's", s.Name, change)
	}
	// Paused stands for the differences above.
	if j.DryRun && answer.Reason != driver.Paused && answer.Reason != driver.Synced {
		klog.InfoS("Dry run: compared a volume's tags", "volume", s.Name, "reason", answer.Reason, "message", answer.Message)
	}
}

func logChange(level klog.Level, message, volume string, change driver.TagChange) {
	const absent = "<absent>"
	klog.V(level).InfoS(message, "volume", volume, "key", change.Key, "old", ptr.Deref(change.Old, absent), "new", ptr.Deref(change.New, absent))
}
