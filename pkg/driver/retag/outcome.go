package retag

import (
	"cmp"
	"slices"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// addTo adds to a report what was changed on the resource and what still differs. It returns the same facts in the
// form that the ledger needs.
func (r *resource) addTo(rep *report) ledger.Progress {
	progress := ledger.Progress{Target: r.target, Before: r.before, After: r.Tags}
	for _, a := range r.attempts {
		switch a.fate {
		case acknowledged, rewritten:
			progress.Acknowledged = append(progress.Acknowledged, a.Step)
		case unanswered, resent:
			progress.Unanswered = append(progress.Unanswered, a.Step)
		}
	}
	if r.refusedSwap != nil {
		r.subject.Ledger.NoteRefusedSwap(r.target.Name, ledger.RefusedSwap{Reason: string(r.refusedSwap.Reason), Message: rep.oneLine(r.refusedSwap.Message)})
	}
	r.reportChanges(rep)
	d := r.diff()
	for _, step := range slices.Concat(d.Set, d.Drop) {
		if rep.differs = rep.differs || step.Differs(); step.Hold != "" && r.failure(step) == nil {
			r.reportHeld(rep, step)
		} else if r.reportUnwritten(rep, step, d.Free <= 0) {
			progress.Unfinished = append(progress.Unfinished, step)
		}
	}
	return progress
}

func (r *resource) reportChanges(rep *report) {
	var reported []string
	for _, a := range r.attempts {
		_, now, present := r.target.Rules.Lookup(r.Tags, a.Key)
		switch {
		// A policy in the cloud account stored another value than ours. The foreign value was still overwritten.
		case a.fate == rewritten && a.Foreign && present && now != *a.Old:
			rep.changes = append(rep.changes, driver.TagChange{Resource: r.String(), Key: a.Key, Old: a.Old, New: &now, Cause: a.Cause})
		case a.fate == acknowledged && !a.Precaution && !r.isUndone(a.Step) && !slices.Contains(reported, r.fold(a.Key)):
			reported, rep.changes = append(reported, r.fold(a.Key)), append(rep.changes, changeOf(r.String(), a.Step))
			if a.Contended {
				rep.keyProblem(driver.Contended, a.Key, r.String(), adviceContended)
			}
		}
	}
}

// isUndone reports whether an acknowledged step changed nothing in the end: the reply shows it as not done, or its
// tag was removed to make room and put back.
func (r *resource) isUndone(step ledger.Step) bool {
	_, now, present := r.target.Rules.Lookup(r.Tags, step.Key)
	_, was, wasPresent := r.target.Rules.Lookup(r.before, step.Key)
	// A foreign value that was overwritten is gone, even if its key was evicted afterwards.
	if step.Foreign && !present {
		return false
	}
	return present == step.Remove || present && now != step.Value || step.Old == nil && wasPresent && was == now
}

// reportUnwritten reports a step that is still to do although nothing holds it, and returns whether a retry may get it
// through.
func (r *resource) reportUnwritten(rep *report, step ledger.Step, full bool) (unfinished bool) {
	err := cmp.Or(r.failure(step), r.halted)
	if refusal := r.swapRefusal(); refusal != nil && full && step.Old == nil && !step.Remove && r.halted == nil {
		err = refusal
	}
	switch {
	// The step waits for a tag whose own problem is reported.
	case err == nil:
		return false
	case driver.AsError(err).Reason == driver.VMNotFound:
		rep.failure(err)
		return false
	// The read shows no difference, so it is no problem if the cloud refuses a precaution.
	case step.Precaution && (driver.AsError(err).Lasts() || r.failure(step) == nil && len(r.attemptsAt(step)) > 0):
		return false
	}
	rep.keyFailure(step.Key, r.String(), err)
	return !driver.AsError(err).Lasts()
}

func changeOf(resource string, step ledger.Step) driver.TagChange {
	change := driver.TagChange{Resource: resource, Key: step.Key, Old: step.Old, Cause: step.Cause}
	if !step.Remove {
		change.New = &step.Value
	}
	return change
}
