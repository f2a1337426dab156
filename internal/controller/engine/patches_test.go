package engine_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/fakecluster"
)

func TestALedgerThatCannotBeStoredHoldsUpOnlyItsOwnSubject(t *testing.T) {
	for name, fail := range map[string]func(*unstructured.Unstructured) error{
		"a refusal": func(*unstructured.Unstructured) error {
			return apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no right"))
		},
		"an outage":               func(*unstructured.Unstructured) error { return errors.New("connection refused") },
		"a webhook that drops it": func(patch *unstructured.Unstructured) error { patch.SetAnnotations(nil); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			forBothKinds(t, func(f *fixture) {
				other := f.addPools(1, 1)[0]
				f.OnPatch(f.subjects.ledgerTarget(), func(name string, patch *unstructured.Unstructured) error {
					if name == first {
						return fail(patch)
					}
					return nil
				})
				f.enforce(kv{"cost": "1"})
				advance(moment)
				f.want(other, driver.Synced, kv{"team": "blue", "cost": "1"})
				advance(10 * time.Minute)
				f.wantPatchesAtMost(32)
				if reason, have := f.subjects.reason(first), f.cloud.tagsOf(first); reason == driver.Synced || have["cost"] != "" {
					f.t.Fatalf("it is %q and has %v", reason, have)
				}
				f.OnPatch(f.subjects.ledgerTarget(), nil)
				advance(sweep)
				f.want(first, driver.Synced, kv{"team": "blue", "cost": "1"})
			})
		})
	}
}

func TestALedgerThatKeepsBeingStrippedIsRestoredOncePerSweep(t *testing.T) {
	forBothKinds(t, func(f *fixture) {
		f.stripLedger(first)
		advance(moment)
		f.want(first, driver.Synced, blue)
		for range 600 {
			if advance(100 * time.Millisecond); f.ledger(first) != "" {
				f.stripLedger(first)
			}
		}
		f.wantPatchesAtMost(8)
		if reason := f.subjects.reason(first); reason == driver.Synced {
			f.t.Fatal("it is Synced without a ledger")
		}

		f.t.Log("an edit does not wait for the sweep")
		f.subjects.ask(first, "red")
		advance(moment)
		f.want(first, driver.Synced, red)
		f.stripLedger(first)
		advance(sweep)
		f.want(first, driver.Synced, red)
	})
}

func TestAWriterThatKeepsChangingTheLedgerIsNotAnsweredEachTime(t *testing.T) {
	for name, c := range map[string]struct {
		period    time.Duration
		keepsTags bool
	}{
		"ten times a second, without our tags": {100 * time.Millisecond, false},
		"ten times a second, with our tags":    {100 * time.Millisecond, true},
		"after each pass, without our tags":    {2 * time.Second, false},
		"after each pass, with our tags":       {2 * time.Second, true},
	} {
		t.Run(name, func(t *testing.T) {
			forBothKinds(t, func(f *fixture) {
				theirs := parseLedger("")
				if c.keepsTags {
					theirs = parseLedger(f.ledger(first))
				}
				for i := range int(time.Minute / c.period) {
					theirs.Revision = 10 * (i + 1)
					f.subjects.editAnnotations(first, func(annotations kv) { annotations[tags.LedgerAnnotation] = theirs.String() })
					advance(c.period)
				}
				f.wantPatchesAtMost(24)
				if listings := len(f.cloud.takeListings()); listings > 2 {
					f.t.Fatalf("there were %d listings", listings)
				}
				if f.subjects.reason(first) == driver.Synced {
					f.t.Fatal("it is Synced under a ledger that no pass has seen")
				}
				advance(sweep)
				f.want(first, driver.Synced, blue)
			})
		})
	}
}

func TestAPatchThatLandsThoughItFailsIsNotTakenForAnotherWriter(t *testing.T) {
	forBothKinds(t, func(f *fixture) {
		for _, team := range []string{"red", "green", "black"} {
			f.OnPatch(f.subjects.ledgerTarget(), func(_ string, patch *unstructured.Unstructured) error {
				f.OnPatch(f.subjects.ledgerTarget(), nil)
				time.AfterFunc(100*time.Millisecond, func() {
					f.subjects.editAnnotations(first, func(annotations kv) {
						annotations[tags.LedgerAnnotation] = patch.GetAnnotations()[tags.LedgerAnnotation]
					})
				})
				return context.DeadlineExceeded
			})
			f.subjects.ask(first, team)
			advance(moment)
			f.want(first, driver.Synced, kv{"team": team})
			f.subjects.ask(first, "blue")
			advance(moment)
		}
	})
}

func TestTwoSidecarsThatWordAStatusDifferentlyBackOff(t *testing.T) {
	type second struct{}
	forBothKinds(t, func(f *fixture) {
		// A loop without a pause would keep the bubble's clock from moving.
		var nodePatches atomic.Int32
		f.OnPatch(fakecluster.NodeStatus, func(string, *unstructured.Unstructured) error {
			if nodePatches.Add(1) > 1000 {
				return errors.New("too many")
			}
			return nil
		})
		f.cloud.behave(behavior{wording: func(ctx context.Context) string {
			if ctx.Value(second{}) != nil {
				return "all there"
			}
			return "in place"
		}})
		f.start(context.WithValue(f.t.Context(), second{}, true))
		advance(5 * time.Minute)
		f.wantPatchesAtMost(50)
		advance(10 * time.Minute)
		f.wantPatchesAtMost(30)

		f.t.Log("a new verdict does not wait for that backoff")
		f.cloud.answerAll(response{Reason: driver.PermissionDenied, Differs: true})
		f.subjects.ask(first, "red")
		advance(moment)
		f.want(first, driver.PermissionDenied, blue)
	})
}

func TestADriverThatKeepsAskingForALedgerIsBackedOff(t *testing.T) {
	forBothKinds(t, func(f *fixture) {
		f.cloud.behave(behavior{answer: func(a asked) *response {
			more := parseLedger(a.ledger)
			more.Revision++
			return &response{Reason: driver.LedgerNeeded, Differs: true, Ledger: more.String()}
		}})
		f.restart()
		advance(time.Minute)
		f.wantGaps(0, 1, 3, 7, 15, 31)
		f.want(first, driver.Pending, blue)
	})
}

func TestARestartTakesOnlyAFinishedEditForDone(t *testing.T) {
	for name, finished := range map[string]bool{"finished": true, "unfinished": false} {
		t.Run(name, func(t *testing.T) {
			forBothKinds(t, func(f *fixture) {
				if !finished {
					f.cloud.behave(behavior{rateLimit: time.Minute})
				}
				f.subjects.ask(first, "red")
				advance(moment)
				var sent string
				f.cloud.behave(behavior{answer: func(a asked) *response { sent = a.ledger; return nil }})
				f.restart()
				advance(moment)
				if !strings.Contains(sent, "red") || strings.Contains(sent, `"new"`) == finished {
					f.t.Fatalf("the driver was sent %s", sent)
				}
				f.want(first, driver.Synced, red)
			})
		})
	}
}
