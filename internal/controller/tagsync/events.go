package tagsync

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/controller/engine"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// Reasons of events, besides those of the condition.
const (
	eventOverwritten   = "TagOverwritten"
	eventReleased      = "TagReleased"
	eventDrift         = "TagDriftRepaired"
	eventUnknownField  = "UnknownField"
	eventPolicyMissing = "PolicyMissing"
	eventTrial         = "SettingsTrial"
)

// Announce also measures a finished edit, and passes on what the cloud knows about the machine's Node.
func (j job) Announce(s *subject, before engine.Verdict, answer *driver.UpdateMachineResponse) {
	if !before.EditedAt.IsZero() && s.Verdict.EditedAt.IsZero() {
		syncDuration.Observe(time.Since(before.EditedAt).Seconds())
	}
	machine := s.Input.machine
	if j.DryRun {
		logDryRun(machine, answer)
		return
	}
	j.announceChanges(machine, slices.DeleteFunc(slices.Clone(answer.Changes), func(change driver.TagChange) bool { return change.Held }))
	if len(answer.Released) > 0 {
		j.Events.Event(machine, corev1.EventTypeNormal, eventReleased, describe(answer.Released)+": no longer requested, and the value is someone else's")
	}
	j.announceProblems(s, conclusion(s, before), answer.Warnings)
	if j.OnNodeLabels != nil && len(answer.NodeLabels) > 0 {
		j.OnNodeLabels(s.Name, answer.NodeLabels)
	}
}

// announceProblems raises the Warning events.
func (c *Controller) announceProblems(s *subject, previous corev1.NodeCondition, warnings []string) {
	// Each problem gets one event, and no second one after a restart. An unreadable policy gets one event for all
	// machines, on its Secret.
	if now := conclusion(s, s.Verdict); now.Status == corev1.ConditionFalse && now.Reason != string(driver.Paused) && now.Reason != string(driver.PolicyInvalid) &&
		!condition.Same(now, previous) && !condition.Same(now, storedCondition(s)) {
		c.Events.Event(s.Input.machine, corev1.EventTypeWarning, now.Reason, now.Message)
	}
	// A warning about a class goes on the first Machine that meets it.
	class := s.Input.Class.Name
	for _, warning := range warnings {
		if !slices.Contains(c.warned[class], warning) {
			c.warned[class] = append(c.warned[class], warning)
			c.Events.Event(s.Input.machine, corev1.EventTypeWarning, eventUnknownField, "MachineClass "+tags.Quote(class)+": "+tags.Printable(warning))
		}
	}
}

// announcePolicy raises an event on the policy's Secret if it has become unreadable, or has been deleted.
func (c *Controller) announcePolicy() {
	if !c.engine.Active() || c.DryRun || c.resolver.Policy() == c.announced {
		return
	}
	c.announced = c.resolver.Policy()
	secret := &corev1.ObjectReference{APIVersion: "v1", Kind: "Secret", Namespace: c.Namespace, Name: tags.PolicySecret}
	// kubectl describe finds an object's events by its UID.
	if cached, err := c.Secrets.Lister().Secrets(c.Namespace).Get(tags.PolicySecret); err == nil {
		secret.UID = cached.UID
	}
	switch err := c.announced.Err(); {
	case c.announced == nil:
		c.Events.Event(secret, corev1.EventTypeWarning, eventPolicyMissing, "the Secret "+tags.PolicySecret+
			" is gone: the policy's tags stay where they are, but new VMs and volumes do not get them; restore it, or give it the policy {} to take them off")
	case err != nil:
		c.Events.Event(secret, corev1.EventTypeWarning, string(driver.PolicyInvalid), driver.PolicyProblem(err))
	}
}

// announceChanges raises events for overwritten values and repaired drift, so that the old values are not lost. An
// ordinary edit gets none: its old value is the user's own, and a thousand events would cost as much as the edit
// itself.
func (c *Controller) announceChanges(machine *v1alpha1.Machine, changes []driver.TagChange) {
	if log := klog.V(2); log.Enabled() && len(changes) > 0 {
		log.InfoS("Changed tags", "machine", machine.Name, "changes", describe(changes))
	}
	with := func(cause ledger.Cause) []driver.TagChange {
		return slices.DeleteFunc(slices.Clone(changes), func(change driver.TagChange) bool { return change.Cause != cause || change.New == nil })
	}
	if overwritten := with(ledger.Overwrite); len(overwritten) > 0 {
		c.Events.Event(machine, corev1.EventTypeNormal, eventOverwritten, describe(overwritten))
	}
	if repaired := with(ledger.Drift); len(repaired) > 0 {
		driftRepairs.Inc()
		c.Events.Event(machine, corev1.EventTypeNormal, eventDrift, describe(repaired))
	}
}

func logDryRun(machine *v1alpha1.Machine, answer *driver.UpdateMachineResponse) {
	what := "tags"
	if answer.AboutSettings {
		what = "settings"
	}
	var resources []string
	byResource := map[string][]string{}
	for _, change := range answer.Changes {
		if byResource[change.Resource] == nil {
			resources = append(resources, change.Resource)
		}
		byResource[change.Resource] = append(byResource[change.Resource], describeOne(change))
	}
	for _, resource := range resources {
		klog.InfoS("Dry run: would change "+what, "machine", machine.Name, "resource", resource, "diff", strings.Join(byResource[resource], "; "))
	}
	// In a dry run, the reason Paused only means that there are differences, and those were logged above.
	if answer.Reason != driver.Paused {
		klog.InfoS("Dry run: compared "+what, "machine", machine.Name, "reason", answer.Reason, "message", answer.Message)
	}
}

// describe returns a text that lists changes. The same change on several resources is listed once.
func describe(changes []driver.TagChange) string {
	var order []string
	resources := map[string][]string{}
	for _, change := range changes {
		text := describeOne(change)
		if resources[text] == nil {
			order = append(order, text)
		}
		resources[text] = append(resources[text], change.Resource)
	}
	for i, text := range order {
		order[i] = text + " on " + strings.Join(resources[text], ", ")
	}
	return tags.Printable(strings.Join(order, "; "))
}

func describeOne(change driver.TagChange) string {
	key := strconv.Quote(change.Key)
	switch {
	case change.New == nil && change.Old == nil:
		return "remove " + key
	case change.New == nil:
		return fmt.Sprintf("remove %s=%q", key, *change.Old)
	case change.Old == nil:
		return fmt.Sprintf("add %s=%q", key, *change.New)
	case *change.Old == *change.New:
		return fmt.Sprintf("leave %s=%q", key, *change.Old)
	}
	return fmt.Sprintf("change %s from %q to %q", key, *change.Old, *change.New)
}
