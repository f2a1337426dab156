package retag

import (
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

const (
	adviceContended     = "another writer keeps reverting it; stop that writer, or stop asking for the key"
	untilPolicyIsBack   = "until the Secret " + tags.PolicySecret + " is restored or set to {}"
	adviceEnforced      = "the operator's policy enforced another value, which stays " + untilPolicyIsBack
	adviceIgnored       = "the operator's policy listed the key under ignored, so it is not written " + untilPolicyIsBack
	previewOfDryRun     = "this is a dry run"
	previewOfPausedPool = "tag-sync is paused; remove the annotation " + tags.SyncAnnotation + " to apply the change"
	previewOfPolicy     = "the operator's policy is paused; the change is applied once the operator resumes it"
)

// ledgerErrors are for the holds that make a step fail, as an error of the cloud would.
var ledgerErrors = map[ledger.Hold]error{
	ledger.HoldLedgerFull: driver.Refusal(driver.TagLimitExceeded, "the ledger has no room for it, and dropped tags leave it five minutes after their removal"),
	ledger.HoldUnrecorded: driver.Postponed(0, "another try, after the values that will be replaced have been recorded"),
}

// reportHeld says in a report why a step was not written. A mistake in the pool or the policy needs no more words, since
// the report starts with those.
func (r *resource) reportHeld(rep *report, step ledger.Step) {
	plan := r.subject.Plan
	// Only a pool is told that it loses, and only while the Secret is missing. To empty an unreadable policy would be the
	// wrong advice.
	poolLoses := step.By == tags.ByPool && plan.Operator.Policy == nil
	switch hold := step.Hold; {
	case hold == ledger.HoldIgnored && poolLoses:
		rep.keyProblem(driver.PolicyDenied, step.Key, r.String(), adviceIgnored)
	case hold == ledger.HoldNoPolicy && poolLoses:
		rep.keyProblem(driver.PolicyDenied, step.Key, r.String(), adviceEnforced)
	case hold == ledger.HoldFound:
		rep.kept = append(rep.kept, tags.Quote(step.Key+"="+*step.Old)+" on "+r.String())
	case hold == ledger.HoldPoolMistake && plan.ClassRefusal() != "":
		rep.keyProblem(driver.CloudError, step.Key, r.String(),
			"nothing is removed while no VM can be launched from MachineClass "+tags.Quote(r.subject.pool.Class.Name)+": "+rep.oneLine(plan.ClassRefusal()))
	case hold == ledger.HoldPolicyPaused:
		rep.preview(changeOf(r.String(), step), previewOfPolicy)
	case hold == ledger.HoldPoolPaused:
		rep.preview(changeOf(r.String(), step), previewOfPausedPool)
	case hold == ledger.HoldDryRun:
		rep.preview(changeOf(r.String(), step), previewOfDryRun)
	case hold == ledger.HoldReleased:
		rep.released = append(rep.released, driver.TagChange{Resource: r.String(), Key: step.Key, Old: step.Old, New: step.Old, Cause: step.Cause})
	case hold == ledger.HoldContended:
		rep.keyProblem(driver.Contended, step.Key, r.String(), adviceContended)
	case ledgerErrors[hold] != nil:
		rep.keyFailure(step.Key, r.String(), ledgerErrors[hold])
	}
}

// preview adds a change that a write would make.
func (r *report) preview(change driver.TagChange, why string) {
	change.Held = true
	r.changes = append(r.changes, change)
	r.problem(driver.Paused, "key "+tags.Quote(change.Key)+" differs", why)
}
