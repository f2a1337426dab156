package volumesync

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/controller/engine"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// annotations are our two on a PersistentVolume. They are always written together, so a ledger for new tags never
// stands beside an earlier Synced.
type annotations struct {
	ledger, status string
}

func annotationsOf(pv *corev1.PersistentVolume) annotations {
	return annotations{pv.Annotations[tags.LedgerAnnotation], pv.Annotations[tags.StatusAnnotation]}
}

func (j job) LedgerPatch(s *subject, text string) *engine.Patch {
	return j.patch(s, wanted(s, text))
}

// StatusPatch stores the ledger's progress too, since that costs no further write.
func (j job) StatusPatch(s *subject, now time.Time) (patch *engine.Patch, again time.Duration) {
	want, stored := wanted(s, s.Ledger()), annotationsOf(s.Input.Object)
	switch verdict := &s.Verdict; {
	case want == annotations{} && stored != want:
	case want.status == stored.status:
		return nil, 0
	case verdict.Reason != "" || verdict.WaitingOn != "":
	case !verdict.Differs:
		// Nothing is known yet. A reader sees that the stored status is about other tags, so Pending is not worth a write.
		return nil, 0
	case verdict.UntilPending(now) > 0:
		return nil, verdict.UntilPending(now)
	}
	return j.patch(s, want), 0
}

// wanted returns the annotations to store with a ledger.
func wanted(s *subject, text string) annotations {
	if isRetired(s, text) {
		return annotations{}
	}
	volume, verdict := s.Input, &s.Verdict
	want := annotations{ledger: text, status: annotationsOf(volume.Object).status}
	stored, current := volume.Status()
	switch {
	case text == "" && volume.AnnotatedByOther() && !knowsBetter(verdict.Reason, stored):
	case verdict.Reason != "":
		want.status = volume.NewStatus(verdict.Reason, verdict.Message, text).String()
	case current && stored.Revision == ledger.RevisionOf(text) && (stored.Reason != driver.Synced || !verdict.Differs):
		// It stands until the driver has an answer, so that a long wait costs few writes.
	default:
		want.status = volume.NewStatus(driver.Pending, cmp.Or(verdict.WaitingOn, "waiting for the tags to be written"), text).String()
	}
	return want
}

// isRetired reports whether the policy asks nothing of volumes, and this one has no tag of ours left.
func isRetired(s *subject, text string) bool {
	if policy := s.Input.Scope.Policy; !policy.InForce() || policy.TagsVolumes() {
		return false
	}
	parsed, err := ledger.Parse(text)
	return err == nil && len(parsed.Tags) == 0
}

// knowsBetter reports whether to replace the status that another namespace's sidecar wrote. That can hold for only
// one of the two, so they do not take turns.
func knowsBetter(ours driver.Reason, theirs condition.VolumeStatus) bool {
	return (ours == driver.Synced || ours == driver.InvalidTag || ours == driver.PolicyDenied || ours == driver.Paused) &&
		(theirs.Reason == driver.NotOurs || theirs.Reason == driver.VolumeNotFound)
}

// patch is conditional on the resourceVersion. So it never reaches a PersistentVolume that has meanwhile been marked
// for deletion or been created anew, and never replaces a ledger that it has not seen.
func (j job) patch(s *subject, want annotations) *engine.Patch {
	var patch struct {
		Metadata struct {
			ResourceVersion string             `json:"resourceVersion"`
			Annotations     map[string]*string `json:"annotations"`
		} `json:"metadata"`
	}
	patch.Metadata.ResourceVersion = s.Object.GetResourceVersion()
	patch.Metadata.Annotations = map[string]*string{tags.LedgerAnnotation: nullIfEmpty(want.ledger), tags.StatusAnnotation: nullIfEmpty(want.status)}
	written := j.watch.written
	return &engine.Patch{Ledger: &want.ledger, Send: func(ctx context.Context) (metav1.Object, error) {
		body, err := json.Marshal(patch)
		if err != nil {
			return nil, err
		}
		patched, err := j.Client.Patch(ctx, s.Name, types.MergePatchType, body, metav1.PatchOptions{})
		if err != nil {
			return nil, err
		}
		written.Wrote(patched)
		return patched, nil
	}}
}

func nullIfEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
