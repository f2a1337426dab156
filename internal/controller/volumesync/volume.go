package volumesync

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

const (
	// quietFailures is how many transient errors in a row stay out of the status.
	quietFailures = 3
	// visibilityDelay is how long a new volume may be missing from a cloud's answers.
	visibilityDelay = 5 * time.Minute
)

// annotations are our two on a PersistentVolume. They are always written together, so a ledger for new tags never
// stands beside an earlier Synced.
type annotations struct {
	record, status string
}

func annotationsOf(pv *corev1.PersistentVolume) annotations {
	return annotations{pv.Annotations[tags.RecordAnnotation], pv.Annotations[tags.StatusAnnotation]}
}

// volume is what the tracker remembers about one PersistentVolume. Losing it costs one read.
type volume struct {
	// Its Record is the stored ledger with the progress since. unsaved says that this is to be stored.
	fleet.Volume
	unsaved bool
	// stored is what the PersistentVolume has, and writing what a patch under way makes it.
	stored  annotations
	writing *annotations
	// tampered says that someone else has changed the annotations since the last sweep.
	tampered bool
	// account is where the volume is looked for first.
	account fleet.Account

	// A volume is in a batch, or waits for one from dueAt, or waits for the next sweep.
	batch *batch
	dueAt time.Time
	progress
}

// progress is what has come of a volume's present claim and policy.
type progress struct {
	// inPass says that the batch's pass has yet to answer for the volume.
	inPass bool
	// needed is the ledger that must be stored before the next pass.
	needed string
	// reason and message are the last answer that settles the matter. Without a reason, message is what is waited for.
	reason  driver.Reason
	message string
	// differs says that the cloud has shown other tags since the last Synced.
	differs bool
	// again asks for another pass in the same batch, and retry for one in a later batch, after at least retryAfter.
	again, retry bool
	retryAfter   time.Duration
	// retries counts the batches in a row that ended in a retry.
	retries int
}

// see takes in the volume as the caches show it. It reports whether other tags are asked for, and whether someone
// else has changed our annotations.
func (v *volume) see(input fleet.Volume) (edited, tampered bool) {
	cached := annotationsOf(input.Object)
	edited = input.Digest != v.Digest || input.Scope.Policy.Paused() != v.Scope.Policy.Paused()
	tampered = cached != v.stored && (v.writing == nil || cached != *v.writing)
	if tampered && cached.record != v.stored.record {
		v.unsaved = false
	} else if v.Ledger != cached.record {
		input.Ledger = v.Ledger
	}
	v.Volume, v.stored = input, cached
	return edited, tampered
}

// reset drops what was said about an earlier claim, policy or ledger. It stops a pass that may still write to the
// volume, and takes the volume out of its batch, so that further edits of one claim disturb no other volume.
func (v *volume) reset() {
	if v.batch != nil && v.inPass {
		v.batch.stopPass()
	}
	v.batch, v.progress = nil, progress{differs: v.differs}
}

// noteDifference withdraws a Synced. A fault stands until the next answer.
func (v *volume) noteDifference() {
	if v.differs = true; v.reason == driver.Synced {
		v.reason, v.message = "", ""
	}
}

// takeProgress takes in what an answer says was seen and done, whatever its reason.
func (v *volume) takeProgress(resp *driver.UpdateMachineResponse) {
	if resp.Differs {
		v.noteDifference()
	}
	switch {
	case resp.Record == "":
	case resp.Reason == driver.RecordNeeded:
		v.needed, v.reason, v.message = resp.Record, "", ""
	default:
		v.Ledger, v.unsaved = resp.Record, v.unsaved || !resp.RecordCanWait
	}
}

// takeVerdict takes in an answer's reason. Lasting faults get no retry of their own: the next sweep is soon enough.
func (v *volume) takeVerdict(resp *driver.UpdateMachineResponse) {
	v.retry, v.retryAfter = v.retry || resp.Transient, resp.RetryAfter
	switch {
	case resp.Reason == driver.RecordNeeded && resp.Record != "":
		v.again = true
	case resp.Reason == driver.Pending || resp.Reason == driver.RecordNeeded,
		resp.Reason == driver.CloudError && resp.Transient && v.retries < quietFailures:
		if v.retry = true; v.reason == "" {
			v.message = resp.Message
		}
	default:
		v.reason, v.message, v.differs = resp.Reason, resp.Message, resp.Reason != driver.Synced
		v.retry = v.retry || resp.Reason == driver.VolumeNotFound && time.Since(v.Object.CreationTimestamp.Time) < visibilityDelay
	}
}

// isRetired reports whether the policy asks nothing of volumes, and this one has no tag of ours left.
func (v *volume) isRetired() bool {
	if policy := v.Scope.Policy; !policy.InForce() || policy.TagsVolumes() {
		return false
	}
	ledger, err := ledger.Parse(cmp.Or(v.needed, v.Ledger))
	return err == nil && len(ledger.Tags) == 0
}

// wanted returns what the annotations should be.
func (v *volume) wanted() annotations {
	if v.isRetired() {
		return annotations{}
	}
	want := annotations{record: cmp.Or(v.needed, v.Ledger), status: v.stored.status}
	stored, current := v.Status()
	switch {
	case want.record == "" && v.AnnotatedByOther() && !v.knowsBetter(stored):
	case v.reason != "":
		want.status = v.NewStatus(v.reason, v.message, want.record).String()
	case current && stored.Revision == ledger.RevisionOf(want.record) && (stored.Reason != driver.Synced || !v.differs):
		// It stands until the driver has an answer, so that a long wait costs few writes.
	default:
		want.status = v.NewStatus(driver.Pending, cmp.Or(v.message, "waiting for the tags to be written"), want.record).String()
	}
	// Mere progress is stored only along with something else.
	if want.status == v.stored.status && v.needed == "" && !v.unsaved {
		return v.stored
	}
	return want
}

// knowsBetter reports whether to replace the status that another namespace's sidecar wrote. That can hold for only
// one of the two, so they do not take turns.
func (v *volume) knowsBetter(theirs condition.VolumeStatus) bool {
	return (v.reason == driver.Synced || v.reason == driver.InvalidTag || v.reason == driver.PolicyDenied || v.reason == driver.Paused) &&
		(theirs.Reason == driver.NotOurs || theirs.Reason == driver.VolumeNotFound)
}
