package retag

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// confirmAfter is how long the cloud is given before the read that confirms a change.
const confirmAfter = 2 * time.Second

var settingsRemedies = map[driver.Reason]string{
	driver.VMNotFound:       remedies[driver.VMNotFound],
	driver.PermissionDenied: remedies[driver.PermissionDenied],
	driver.PolicyDenied:     "change the value or that policy",
	driver.InvalidSetting:   "correct the value",
}

// heldSettings holds the reason and the cause of the outcomes that need no more words than these.
var heldSettings = map[settings.Outcome]struct {
	reason driver.Reason
	cause  string
}{
	settings.HeldByDoubt:        {driver.PolicyDenied, "left as it is, because the policy or the entry that last set it is missing or has a mistake"},
	settings.HeldByPolicysPause: {driver.Paused, "not changed, because the operator's policy is paused"},
	settings.HeldByPause:        {driver.Paused, "not changed, because the pool or the Machine is paused; remove the annotation " + tags.SyncAnnotation},
	settings.HeldByDryRun:       {driver.Paused, "not changed, because this is a dry run"},
	settings.Untried:            {driver.Waiting, "waiting for the change to pass its trial on one machine of the pool"},
}

// response sums up the machine's steps.
func (m *machine) response(opened *settings.Machine) *driver.UpdateMachineResponse {
	rep := &report{secret: m.pass.Secret, inspection: m.pass.Inspect, settings: true, changes: m.written}
	reportPlan(rep, opened)
	skipped := slices.Clone(opened.Plan.Skipped)
	for _, step := range m.steps {
		if m.reportStep(rep, step); step.Outcome == settings.Skipped {
			skipped = appendNew(skipped, rep.oneLine(step.Why))
		}
	}
	resp := rep.response(func() string { return strings.Join(append([]string{m.summary()}, skipped...), "; ") })
	resp.Items = opened.Items(m.steps)
	return resp
}

// reportPlan adds the problems that need no read.
func reportPlan(rep *report, opened *settings.Machine) {
	if err := opened.Plan.Policy.Err(); err != nil {
		rep.problem(driver.PolicyInvalid, "", driver.PolicyProblem(err))
	}
	for _, mistake := range opened.Plan.Mistakes {
		reason := driver.InvalidSetting
		if mistake.Overruled {
			reason = driver.PolicyDenied
		}
		rep.problem(reason, mistake.Entry(), mistake.Why)
	}
	if opened.Unusable != nil {
		rep.problem(driver.InvalidSetting, "Machine annotation "+tags.Quote(tags.SettingsLedgerAnnotation), "it cannot be used: "+withLedgerRemedy(opened.Unusable))
	}
}

func (m *machine) reportStep(rep *report, step settings.Step) {
	rep.differs = rep.differs || step.Differs() && step.Outcome != settings.Unread
	switch held, err := heldSettings[step.Outcome], m.failures[step.Field]; {
	case step.Outcome == settings.Unread:
		failure := driver.AsError(step.Have.Err)
		rep.dead = rep.dead || failure.Reason == driver.VMNotFound && len(failure.Culprits) > 0
		rep.failure(failure)
	case err != nil && (step.Outcome == settings.Due || step.Outcome == settings.UnderWay):
		if p := rep.failure(err); p.reason != driver.Pending {
			p.entries = appendNew(p.entries, nameOf(step)+" on "+step.Have.Call.Resource)
		}
	case step.Outcome == settings.UnderWay:
		rep.failure(driver.Postponed(confirmAfter, "the cloud to confirm a change"))
	case step.Outcome == settings.CoolingDown:
		rep.problem(driver.Waiting, nameOf(step)+" on "+step.Have.Call.Resource, "waiting for a cool-down: "+rep.oneLine(step.Why))
	case step.Outcome == settings.Impossible:
		rep.problem(driver.NeedsReplacement, describe(step), cmp.Or(rep.oneLine(step.Why), "a running VM cannot change this")+"; replace the machine")
	case step.Outcome == settings.HeldByDoubt && m.pool.Plan.Policy.InForce():
		// The mistake itself is reported.
	case held.reason == driver.Paused:
		change := changeOfField(step)
		change.Held = true
		rep.changes = append(rep.changes, change)
		rep.problem(held.reason, describe(step), held.cause)
	case held.reason != "":
		rep.problem(held.reason, nameOf(step), held.cause)
	}
}

func nameOf(step settings.Step) string {
	return cmp.Or(step.Setting, tags.Printable(step.String()))
}

// describe names a field with both of its values.
func describe(step settings.Step) string {
	quote := func(value *string) string {
		if value == nil {
			return "none"
		}
		return tags.Quote(*value)
	}
	have, want := step.Shown()
	return fmt.Sprintf("%s (has %s, wants %s)", nameOf(step), quote(have), quote(want))
}

// summary is the message of a machine that is Synced.
func (m *machine) summary() string {
	var inPlace, sentences []string
	for _, step := range m.steps {
		if step.Setting != "" && step.Outcome == settings.Matches {
			inPlace = appendNew(inPlace, string(settings.ItemOf(step.Setting, m.pool.Plan.Values[step.Setting])))
		}
	}
	if slices.Sort(inPlace); len(inPlace) > 0 {
		sentences = append(sentences, "in place: "+strings.Join(inPlace, ", "))
	}
	if m.pool.Plan.FollowClass {
		sentences = append(sentences, "the VM matches its class")
	}
	return cmp.Or(strings.Join(sentences, "; "), "no setting applies to this VM")
}

// inspect lists the fields that differ.
func (m *machine) inspect() *driver.FieldInspection {
	inspection := &driver.FieldInspection{Complete: true}
	rep := &report{secret: m.pass.Secret}
	for _, step := range m.steps {
		switch have, want := step.Shown(); {
		case step.Outcome == settings.Unread:
			inspection.Complete = false
		case step.Differs():
			inspection.Differences = append(inspection.Differences, driver.FieldDifference{
				Field: step.String(), Setting: step.Setting, Resource: step.Have.Call.Resource, Wanted: want, Actual: have,
				InPlace: step.Outcome != settings.Impossible, UnderWay: step.Outcome == settings.UnderWay, Why: rep.oneLine(step.Why),
			})
		}
	}
	return inspection
}
