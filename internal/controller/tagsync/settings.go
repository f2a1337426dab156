package tagsync

import (
	"slices"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/controller/engine"
	"github.com/mcm-driver/mcm-driver/internal/controller/machines"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// settingsJob is the Controller as the engine for settings sees it. It has only the methods that differ from those for tags.
type settingsJob struct{ job }

func (c *Controller) engineOf(s *subject) *engine.Engine[input] {
	if s.Input.Settings {
		return c.settings
	}
	return c.engine
}

func (j settingsJob) Look(name string, last engine.View[input]) engine.View[input] {
	return j.view(j.Machines.Get(name), last, j.asksForSettings, j.resolver.SettingsInput)
}

// asksForSettings goes by the condition while the policy or the class cannot tell.
func (c *Controller) asksForSettings(machine *v1alpha1.Machine) bool {
	unknown := c.resolver.Policy().Err() != nil || c.resolver.Class(machine.Spec.Class.Name).Object == nil
	return machines.IsActive(machine) && (c.resolver.SettingsRequest(machine).Asks() || unknown && hasSettingsCondition(machine.Status.Conditions))
}

func hasSettingsCondition(conditions []corev1.NodeCondition) bool {
	return condition.OfType(condition.SettingsType, conditions).Type != ""
}

// SyncedAt is zero, because a ledger of settings has no progress to restore.
func (settingsJob) SyncedAt(*subject) time.Time {
	return time.Time{}
}

func (j settingsJob) Pass(subjects []*subject) engine.Pass {
	for _, s := range subjects {
		s.Input.reported.cleared = j.trials.clearedFor(s)
	}
	return j.job.Pass(subjects)
}

func (j settingsJob) Announce(s *subject, before engine.Verdict, answer *driver.UpdateMachineResponse) {
	if j.DryRun {
		logDryRun(s.Input.machine, answer)
		return
	}
	j.trials.take(s, answer)
	// The log keeps the old values, which nothing restores when a setting is taken away.
	if changes := slices.DeleteFunc(slices.Clone(answer.Changes), func(change driver.TagChange) bool { return change.Held }); len(changes) > 0 {
		klog.InfoS("Changed settings", "machine", s.Name, "changes", describe(changes))
	}
	j.announceProblems(s, conclusion(s, before), nil)
}

// StatusPatch leaves the condition to the machine's subject for tags, so that both share their patches.
func (j settingsJob) StatusPatch(s *subject, _ time.Time) (*engine.Patch, time.Duration) {
	j.report(s.Name)
	return nil, 0
}

// report has a machine's conditions looked at.
func (c *Controller) report(name string) {
	if s := c.engine.Current(name); s != nil {
		c.engine.ReportAfter(s, 0)
	}
}
