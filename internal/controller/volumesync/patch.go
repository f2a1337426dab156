package volumesync

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const patchTimeout = time.Minute

// conflictBackoff gives the cache a few seconds to show the write that a patch conflicted with.
var conflictBackoff = wait.Backoff{Duration: 50 * time.Millisecond, Factor: 2, Steps: 7}

var (
	errBusy    = errors.New("an earlier patch of the PersistentVolume is under way")
	errNotKept = errors.New("the API server did not keep the owned-tags annotation; an admission webhook may be changing it")
)

// writeAll brings the annotations of some volumes up to date. It logs only its first failure, since the cause is
// usually the same for thousands of them.
func (b *batch) writeAll(volumes <-chan *volume) {
	logged := false
	for v := range volumes {
		var err error
		// err has the outcome of the last try.
		_ = wait.ExponentialBackoffWithContext(b.ctx, conflictBackoff, func(context.Context) (bool, error) {
			err = b.write(v)
			return !apierrors.IsConflict(err) && !errors.Is(err, errBusy), nil
		})
		if err == nil || b.ctx.Err() != nil {
			continue
		}
		b.noteFailure(v, err)
		if !logged && !apierrors.IsNotFound(err) {
			klog.ErrorS(err, "Failed to annotate a PersistentVolume")
			logged = true
		}
	}
}

// noteFailure keeps a volume whose ledger is not stored out of the next pass. A refusal waits for the next sweep.
func (b *batch) noteFailure(v *volume, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if v.batch != b {
		return
	}
	refused := apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || errors.Is(err, errNotKept)
	if refused && v.needed != "" {
		// Only the metric can show this.
		v.reason, v.message = driver.PermissionDenied, "the owned-tags annotation cannot be stored: "+err.Error()
	}
	v.retry = v.retry || !refused
	v.needed, v.again = "", v.again && v.needed == ""
}

// write sends one patch, if the annotations are not as they should be. It gives up the lock for the request.
func (b *batch) write(v *volume) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	name := v.Object.Name
	if b.refresh(name); v.batch != b || b.DryRun {
		return nil
	}
	if v.writing != nil {
		return errBusy
	}
	pv, want, needed := v.Object, v.wanted(), v.needed != ""
	if want != v.stored {
		v.writing = &want
		b.mu.Unlock()
		patched, err := b.patch(pv, want)
		b.mu.Lock()
		// A patch can land although it fails. The cache then shows other annotations than the stored ones, as it
		// does after anyone's edit.
		defer func() {
			b.refresh(name)
			if v.writing = nil; v.batch != b {
				b.wake.send()
			}
		}()
		if err != nil {
			return err
		}
		if b.pvs.Wrote(patched); annotationsOf(patched).record != want.record {
			return errNotKept
		}
	}
	if needed {
		v.Ledger, v.needed = want.record, ""
	}
	v.unsaved = v.unsaved && v.Ledger != want.record
	return nil
}

// patch is conditional on the resourceVersion. So it never reaches a PersistentVolume that has meanwhile been marked
// for deletion or been created anew, and never replaces a ledger that it has not seen.
func (b *batch) patch(pv *corev1.PersistentVolume, want annotations) (*corev1.PersistentVolume, error) {
	var patch struct {
		Metadata struct {
			ResourceVersion string             `json:"resourceVersion"`
			Annotations     map[string]*string `json:"annotations"`
		} `json:"metadata"`
	}
	patch.Metadata.ResourceVersion = pv.ResourceVersion
	patch.Metadata.Annotations = map[string]*string{tags.RecordAnnotation: nullIfEmpty(want.record), tags.StatusAnnotation: nullIfEmpty(want.status)}
	body, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(b.ctx, patchTimeout)
	defer cancel()
	return b.Client.Patch(ctx, pv.Name, types.MergePatchType, body, metav1.PatchOptions{})
}

func nullIfEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
