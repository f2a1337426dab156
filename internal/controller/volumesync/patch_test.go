package volumesync_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/fakecluster"
)

func TestAPatchHoldsOurTwoAnnotationsAndNothingElse(t *testing.T) {
	converged(t, func(f *fixture) {
		f.OnPatch(fakecluster.Volume, func(_ string, patch *unstructured.Unstructured) error {
			metadata := patch.Object["metadata"].(map[string]any)
			keys := slices.Sorted(maps.Keys(metadata["annotations"].(map[string]any)))
			if len(patch.Object) != 1 || len(metadata) != 2 || patch.GetResourceVersion() == "" || !slices.Equal(keys, []string{tags.LedgerAnnotation, tags.StatusAnnotation}) {
				t.Errorf("the patch is %v", patch.Object)
			}
			return nil
		})
		f.ask(first, "red")
		advance(moment)
		f.wantCalls(calls{reads: 1, writes: 1, patches: 2})
	})
}

func TestNoTagIsWrittenBeforeItsLedgerIsStored(t *testing.T) {
	for name, c := range map[string]struct {
		hook    fakecluster.Hook
		patches int
	}{
		"a refusal": {func(string, *unstructured.Unstructured) error { return forbidden }, 1},
		"an outage": {func(string, *unstructured.Unstructured) error { return errors.New("connection refused") }, 12},
		"a webhook that drops the annotations": {func(_ string, patch *unstructured.Unstructured) error {
			patch.SetAnnotations(nil)
			return nil
		}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			converged(t, func(f *fixture) {
				f.OnPatch(fakecluster.Volume, c.hook)
				f.ask(first, "red")
				advance(10 * time.Minute)
				f.want(first, "", blue)
				if got := f.forgetCalls(); got.patches > c.patches {
					t.Errorf("the calls were %+v", got)
				}
				f.OnPatch(fakecluster.Volume, nil)
				advance(sweep)
				f.want(first, driver.Synced, red)
			})
		})
	}
}

func TestALaggingCacheCostsNoExtraCall(t *testing.T) {
	converged(t, func(f *fixture) {
		f.ask(first, "red")
		f.HoldEvents(20 * time.Second)
		advance(moment)
		f.want(first, driver.Synced, red)
		advance(time.Minute)
		f.wantCalls(calls{reads: 1, writes: 1, patches: 2})
	})
}

// duringNextRead runs a change once, while the cloud is being read and before the informers hear of it.
func (f *fixture) duringNextRead(change func()) {
	once := sync.OnceFunc(func() {
		f.HoldEvents(time.Second)
		change()
	})
	f.cloud.onRead(func(context.Context, string) error {
		once()
		return nil
	})
}

func TestAVolumeThatIsBeingDeletedIsNotPatched(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.duringNextRead(func() {
			fakecluster.Edit(f.Cluster, first, func(pv *corev1.PersistentVolume) { pv.DeletionTimestamp = new(metav1.Now()) })
		})
		f.setPolicy(policy)
		f.start()
		advance(sweep)
		f.wantUnannotated(first)
		f.want(first, "", kv{})
		f.wantGauge(map[string]float64{})
	})
}

func TestARecreatedPersistentVolumeDoesNotGetTheOldLedger(t *testing.T) {
	converged(t, func(f *fixture) {
		f.duringNextRead(func() {
			fakecluster.Delete[*corev1.PersistentVolume](f.Cluster, first)
			fakecluster.Delete[*corev1.PersistentVolumeClaim](f.Cluster, first)
			f.bind(first, "nfs.example.com")
		})
		f.ask(first, "red")
		advance(time.Minute)
		if pv := f.pv(first); f.reason(first) != driver.NotOurs || pv.Annotations[tags.LedgerAnnotation] != "" {
			t.Errorf("the new PersistentVolume has %v", pv.Annotations)
		}
	})
}

func TestAReleasedVolumeKeepsItsClaimsTagsAndFollowsThePolicy(t *testing.T) {
	converged(t, func(f *fixture) {
		fakecluster.Delete[*corev1.PersistentVolumeClaim](f.Cluster, first)
		advance(moment)
		f.wantCalls(calls{})
		// A new claim with the old one's name has no say.
		f.Create(&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: first, UID: "new"}, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: first}})
		f.ask(first, "red")
		f.setPolicy("enforced: {volume: {cost: '${claim}'}}\nclaimKeys: [team]")
		f.start()
		advance(sweep)
		f.want(first, driver.Synced, kv{"cost": first, "team": "blue"})

		f.setPolicy("enforced: {volume: {cost: '4711'}}")
		advance(2 * moment)
		f.want(first, driver.Synced, costOnly)

		f.setPolicy(policy)
		f.editVolume(first, func(pv *corev1.PersistentVolume) { pv.Spec.ClaimRef.UID = "new" })
		advance(moment)
		f.want(first, driver.Synced, red)
	})
}

func TestAVolumeThatTheProvisionerIsAboutToDeleteIsLeftAlone(t *testing.T) {
	converged(t, func(f *fixture) {
		f.editVolume(first, func(pv *corev1.PersistentVolume) {
			pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
		})
		fakecluster.Delete[*corev1.PersistentVolumeClaim](f.Cluster, first)
		f.setPolicy("enforced: {volume: {cost: '1'}}")
		advance(sweep)
		f.wantCalls(calls{})
	})
}

func TestChangedAnnotationsAreRestoredOncePerSweep(t *testing.T) {
	converged(t, func(f *fixture) {
		strip := func(pv *corev1.PersistentVolume) { pv.Annotations = kv{} }
		f.editVolume(first, strip)
		advance(moment)
		f.want(first, driver.Synced, blue)
		f.editVolume(first, strip)
		advance(time.Minute)
		f.want(first, "", blue)
		advance(sweep)
		f.want(first, driver.Synced, blue)
	})
}

func TestAnotherNamespacesVolumeIsLeftToIt(t *testing.T) {
	converged(t, func(f *fixture) {
		f.editVolume(first, func(pv *corev1.PersistentVolume) {
			pv.Annotations[tags.StatusAnnotation] = strings.Replace(pv.Annotations[tags.StatusAnnotation], fakecluster.Namespace, "other", 1)
		})
		for _, text := range []string{"enforced: {volume: {cost: '1'}}", "{}"} {
			f.setPolicy(text)
			advance(sweep)
			f.wantCalls(calls{})
		}

		// A restore from a backup copies the annotations to a new object.
		f.editVolume(first, func(pv *corev1.PersistentVolume) { pv.UID = "restored" })
		f.setPolicy("enforced: {volume: {cost: '1'}}\nclaimKeys: [team]")
		advance(moment)
		f.want(first, driver.Synced, kv{"cost": "1", "team": "blue"})
	})
}

func TestAnotherNamespacesNotOursIsReplacedOnlyByTheOwner(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.bind("pv-nfs", "nfs.example.com")
		for _, name := range []string{first, "pv-nfs"} {
			f.editVolume(name, func(pv *corev1.PersistentVolume) {
				pv.Annotations[tags.StatusAnnotation] = "NotOurs: no (namespace other, uid " + string(pv.UID) + ") (tags 00000000-00000000)"
			})
		}
		f.setPolicy("claimKeys: [team]")
		f.start()
		f.want(first, driver.Synced, kv{})
		f.want("pv-nfs", "", nil, "namespace other")
	})
}
