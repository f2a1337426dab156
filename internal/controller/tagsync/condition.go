package tagsync

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/controller/engine"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// request returns the digest and revision that a condition has if it is about the machine's present request.
func request(s *subject) condition.Request {
	return condition.Request{Digest: s.Digest, Revision: s.Revision(), Settings: s.Input.Settings}
}

// storedCondition returns the condition on the Machine.
func storedCondition(s *subject) corev1.NodeCondition {
	return condition.OfType(request(s).Type(), s.Input.machine.Status.Conditions)
}

// conclusion returns the condition for a verdict's conclusive answer, or the zero condition if it has none.
func conclusion(s *subject, verdict engine.Verdict) corev1.NodeCondition {
	if verdict.Reason == "" {
		return corev1.NodeCondition{}
	}
	return condition.New(verdict.Reason, verdict.Message, request(s))
}

// verdictOf adds what the driver does not know to its verdict: the pool's trial, or the notice from the policy's Secret.
func (c *Controller) verdictOf(s *subject) engine.Verdict {
	if s.Input.Settings {
		return c.trials.amend(s)
	}
	verdict := s.Verdict
	if c.notice != "" {
		verdict.Message += "; note: " + c.notice
	}
	return verdict
}

// conditionOf returns what the condition should be, given the one on the machine's Node. If there is nothing to write
// yet, again is how soon to check again.
func (c *Controller) conditionOf(s *subject, onNode corev1.NodeCondition, now time.Time) (want corev1.NodeCondition, again time.Duration) {
	stored, verdict := storedCondition(s), c.verdictOf(s)
	switch {
	case verdict.Reason != "":
		return conclusion(s, verdict), 0
	case mustBecomePending(s, stored) || mustBecomePending(s, onNode):
	case mayStay(s, stored):
		return stored, 0
	case s.Verdict.UntilPending(now) > 0:
		return corev1.NodeCondition{}, s.Verdict.UntilPending(now)
	}
	return condition.New(driver.Pending, cmp.Or(s.Verdict.WaitingOn, "waiting for the cloud and its rate limits"), request(s)), 0
}

// outdated reports whether a condition was written before the present request.
func outdated(s *subject, c corev1.NodeCondition) bool {
	return !s.Verdict.EditedAt.IsZero() || condition.RequestOf(c) != request(s)
}

// mayStay reports whether a condition may stay until the driver answers, as after a restart.
func mayStay(s *subject, c corev1.NodeCondition) bool {
	if c.Status == corev1.ConditionTrue {
		return !outdated(s, c) && !s.Verdict.Differs
	}
	return !outdated(s, c) && !s.Verdict.Invalidated
}

// mustBecomePending reports whether a condition must be replaced with Pending at once. After a reverted edit, the old True
// condition has the right digest again, and someone who can read only the Node cannot tell that its revision is old.
func mustBecomePending(s *subject, c corev1.NodeCondition) bool {
	if c.Status != corev1.ConditionTrue {
		return c.Reason == string(driver.Paused) && !s.Input.Paused && !s.Input.Policy.Paused()
	}
	about := condition.RequestOf(c)
	// A True condition without a revision dates from a format 1 ledger. Migrating that gives it a revision but changes
	// no tag, so the condition is still right.
	migrated := about.Revision == 0 && s.Verdict.EditedAt.IsZero()
	return about.Digest == s.Digest && outdated(s, c) && !migrated
}
