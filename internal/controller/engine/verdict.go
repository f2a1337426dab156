package engine

import (
	"cmp"
	"time"
	"unique"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// quietFailures is how many transient errors in a row stay out of the status.
const quietFailures = 3

// Verdict sums up the driver's answers for one subject. Its status is derived from it.
type Verdict struct {
	// Reason and Message are the last conclusive answer for the present input. If there is none, the subject has been
	// waiting since WaitingSince, and WaitingOn is the cause, if one is known.
	Reason       driver.Reason
	Message      string
	WaitingSince time.Time
	WaitingOn    string

	// EditedAt is when the requested tags last changed. It is cleared once they are in place.
	EditedAt time.Time
	// Invalidated says that the input or the ledger has changed since the Engine first saw the subject.
	Invalidated bool
	// Differs says that a difference or a problem has been seen since the last Synced.
	Differs bool

	// syncedTags belongs to Reason. A pool's machines share one copy.
	syncedTags unique.Handle[string]
	// editIsNew says that no pass has answered since the last edit.
	editIsNew bool
	// failures counts the transient errors in a row.
	failures int
	// found says that the cloud has shown the subject's resources.
	found bool
	// causeOfDeath is the cloud's reason for terminating a VM. It is kept, because the cloud stops showing such a VM
	// after a while.
	causeOfDeath string
}

// SyncedTags returns the tags that Reason is about, or "" if there is no Reason or the driver has not named them.
func (v *Verdict) SyncedTags() string {
	if v.Reason == "" {
		return ""
	}
	return v.syncedTags.Value()
}

// UntilPending returns how much longer a subject without a Reason may wait before its status has to say so.
func (v *Verdict) UntilPending(now time.Time) time.Duration {
	return max(0, pendingAfter-now.Sub(v.WaitingSince))
}

// invalidate discards the answers that were about an earlier input or revision.
func (v *Verdict) invalidate(now time.Time) {
	if v.Reason != "" {
		v.WaitingSince = now
	}
	v.Reason, v.WaitingOn, v.failures, v.Invalidated = "", "", 0, true
}

func (v *Verdict) noteEdit(now time.Time) {
	v.EditedAt, v.editIsNew = now, true
}

// noteDifference discards a Synced answer. Any other answer stays until the next one.
func (v *Verdict) noteDifference(now time.Time) {
	if v.Reason == driver.Synced {
		v.Reason, v.WaitingSince, v.WaitingOn = "", now, ""
	}
	v.Differs = true
}

// waitFor records why the subject is waiting. It keeps the first cause, so that a long wait does not rewrite the status
// again and again.
func (v *Verdict) waitFor(cause string) {
	v.WaitingOn = cmp.Or(v.WaitingOn, cause)
}

// take records an answer for a subject of some age, and reports whether it should be retried. A lasting problem is not:
// the next sweep is soon enough.
func (v *Verdict) take(answer *driver.UpdateMachineResponse, age time.Duration, now time.Time) (retry bool) {
	v.editIsNew = false
	switch {
	case answer.Reason == driver.VMNotFound && answer.Differs:
		v.causeOfDeath = answer.Message
	case answer.Reason == driver.Synced:
		v.causeOfDeath, v.EditedAt = "", time.Time{}
	}
	missing := answer.Reason == driver.VMNotFound || answer.Reason == driver.VolumeNotFound
	conclusive, retry := true, answer.Transient
	switch {
	case answer.Reason == driver.Pending || answer.Reason == driver.LedgerNeeded:
		conclusive, retry = false, true
		v.waitFor(answer.Message)
	case answer.Reason == driver.CloudError && answer.Transient:
		conclusive = v.countFailure()
		v.waitFor("waiting to retry: " + answer.Message)
	case missing && v.causeOfDeath == "" && age < visibilityDelay:
		// A volume exists before its PersistentVolume, so one that is missing is worth showing at once. A VM that one of
		// the cloud's calls has shown can still be unknown to another.
		conclusive, retry = answer.Reason == driver.VolumeNotFound || v.found && v.countFailure(), true
		v.noteDifference(now)
		v.waitFor("waiting for the new VM to become visible")
	default:
		v.found, v.failures = v.found || !missing, 0
	}
	if conclusive {
		v.Reason, v.Message, v.Differs = answer.Reason, answer.Message, answer.Reason != driver.Synced
		v.syncedTags = unique.Make(answer.SyncedTags)
	}
	if missing && v.causeOfDeath != "" {
		v.Message = v.causeOfDeath
	}
	return retry
}

// countFailure reports whether the transient errors have lasted long enough to be shown.
func (v *Verdict) countFailure() bool {
	v.failures++
	return v.failures > quietFailures
}
