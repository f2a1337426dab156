package tagsync

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// listedIn names the setting that makes MCM judge a machine's health by our condition, or is "".
func (c *Controller) listedIn(s *subject) string {
	setting, list := "--node-conditions", c.NodeConditions
	if own := condition.OwnList(s.Input.machine); own != nil {
		setting, list = "the pool's nodeConditions", *own
	}
	if !condition.Lists(list, request(s).Type()) {
		return ""
	}
	return setting
}

// keepHealthy returns the condition to write, taking care that it cannot get the machine replaced. If nodeConditions
// lists our condition, MCM treats any status but False as unhealthy. The full sidecar hides that entry from MCM. An
// upstream sidecar does not, so in tags-only mode the condition is set to False at once.
func (c *Controller) keepHealthy(s *subject, onNode corev1.NodeCondition, now time.Time) (want corev1.NodeCondition, again time.Duration) {
	want, again = c.conditionOf(s, onNode, now)
	setting, announced := c.listedIn(s), s.Input.reported.listedIn
	if s.Input.reported.listedIn = setting; setting == "" {
		return want, again
	}
	if setting != announced {
		remedy := "The entry is ignored"
		if c.BesideUpstream {
			remedy = "Until then the condition stays False"
		}
		c.Events.Eventf(s.Input.machine, corev1.EventTypeWarning, condition.ListedReason, "%s is in %s: %s. %s", request(s).Type(), setting, condition.ListedProblem, remedy)
	}
	if !c.BesideUpstream || want.Status == corev1.ConditionFalse {
		return want, again
	}
	what := "tags"
	if s.Input.Settings {
		what = "settings"
	}
	message := "the " + what + " are " + cmp.Or(want.Reason, string(driver.Pending)) + ", but this condition is in " + setting + ": " + condition.ListedProblem
	return condition.New(condition.ListedReason, message, request(s)), 0
}
