package tagsync_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/controller/tagsync"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
	"github.com/mcm-driver/mcm-driver/test/fakecluster"
)

func (f *fixture) ledger() string {
	return f.machine("web-0").Annotations[tags.LedgerAnnotation]
}

func TestNothingIsWrittenUntilTheLedgerIsStored(t *testing.T) {
	converged(t, func(f *fixture) {
		f.OnPatch(fakecluster.Machine, refuse(""))
		f.request("web-0", "red")
		advance(sweep)
		f.wantPasses()
		f.wantReason("web-0", driver.Pending)
		f.equal("message", condition.Text(f.onMachine("web-0")), "waiting to store the annotation provider.gardener.cloud/owned-tags on the Machine: refused")
		f.OnPatch(fakecluster.Machine, nil)
		advance(time.Minute)
		f.wantSynced("web-0", "red")
	})
}

func TestALedgerThatAWebhookDropsIsRetriedSlowly(t *testing.T) {
	converged(t, func(f *fixture) {
		var tries atomic.Int32
		f.OnPatch(fakecluster.Machine, func(name string, patch *unstructured.Unstructured) error {
			// A loop without a pause would keep the bubble's clock from moving.
			if tries.Add(1) > 100 {
				return refuse("")(name, patch)
			}
			patch.SetAnnotations(nil)
			return nil
		})
		f.request("web-0", "red")
		advance(time.Minute)
		f.wantPasses()
		f.wantReason("web-0", driver.Pending)
		if tries.Load() > 15 {
			t.Errorf("%d patches in a minute", tries.Load())
		}
	})
}

func TestADeletedLedgerIsRebuiltAtOnce(t *testing.T) {
	converged(t, func(f *fixture) {
		before := f.ledger()
		f.edit("web-0", func(m *v1alpha1.Machine) { m.Annotations = nil })
		advance(moment)
		f.equal("ledger", f.ledger(), before)
		f.wantSynced("web-0", "blue")
	})
}

func TestProgressIsSentBackAndStoredOnlyWhenItCannotWait(t *testing.T) {
	converged(t, func(f *fixture) {
		stored := f.ledger()
		progress := rewritten(stored, func(l *ledger.Ledger) { l.Resources = []string{"VM a"} })
		trimmed := rewritten(stored, func(l *ledger.Ledger) { l.Resources = []string{"VM b"} })
		f.driver.play(func(c call) *response {
			next := map[string]string{stored: progress, progress: trimmed}[c.record]
			return &response{Reason: driver.Synced, Message: "1 tag", SyncedTags: teamAsJSON("blue"), Ledger: next, LedgerCanWait: next == progress}
		})
		advance(sweep)
		f.wantWrites(0, 0, 0)
		advance(3 * sweep)
		f.equal("ledger", f.ledger(), trimmed)
		f.wantWrites(1, 0, 0)
	})
}

func TestTheConditionEchoesTheRevisionThatAPassEndsWith(t *testing.T) {
	converged(t, func(f *fixture) {
		f.driver.answer(response{Reason: driver.Synced, Ledger: rewritten(f.ledger(), func(l *ledger.Ledger) { l.Revision = 7 })})
		advance(sweep)
		f.equal("revision", ledger.RevisionOf(f.ledger()), 7)
		f.wantSynced("web-0", "blue")
	})
}

func TestARevisionThatASweepAsksForWithdrawsTheVerdict(t *testing.T) {
	converged(t, func(f *fixture) {
		needed := rewritten(f.ledger(), func(l *ledger.Ledger) { l.Revision++ })
		f.driver.play(func(c call) *response {
			if c.record != needed {
				return &response{Reason: driver.LedgerNeeded, Ledger: needed}
			}
			return &response{Reason: driver.Pending}
		})
		advance(sweep)
		f.wantReason("web-0", driver.Pending)
	})
}

func TestAForeignValueIsStoredBeforeItIsOverwritten(t *testing.T) {
	converged(t, func(f *fixture) {
		f.driver.play(func(c call) *response {
			if !strings.Contains(c.record, "theirs") {
				noted := rewritten(c.record, func(l *ledger.Ledger) { l.Tags["team"].Replaced = map[string]string{"VM": "theirs"} })
				return &response{Reason: driver.LedgerNeeded, Differs: true, Ledger: noted}
			}
			f.equal("stored ledger", f.ledger(), c.record)
			return nil
		})
		f.request("web-0", "red")
		advance(moment)
		f.wantSynced("web-0", "red")
		f.wantWrites(2, 1, 1)
	})
}

func TestADriverThatKeepsAskingForALedgerIsBackedOff(t *testing.T) {
	converged(t, func(f *fixture) {
		f.driver.play(func(c call) *response {
			more := rewritten(c.record, func(l *ledger.Ledger) { l.Resources = append(l.Resources, "disk") })
			return &response{Reason: driver.LedgerNeeded, Differs: true, Ledger: more}
		})
		f.rotate()
		advance(time.Minute)
		f.wantGaps(0, 1, 3, 7, 15, 31)
		f.wantReason("web-0", driver.Pending)
	})
}

func TestLateEventsRepeatNoWork(t *testing.T) {
	const size = 150
	scenario(t, func(f *fixture) {
		f.addPool("db", "other", size)
		f.converge()
		// Holding the ledgers up lets the edits reach the informer, and none of our writes after them.
		f.OnPatch(fakecluster.Machine, refuse(""))
		for i := range size {
			f.request(fmt.Sprint("db-", i), "red")
		}
		advance(0)
		f.Patches()
		f.HoldEvents(20 * time.Second)
		f.OnPatch(fakecluster.Machine, nil)
		advance(moment)
		f.wantSynced("db-0", "red")
		advance(time.Minute)
		f.wantPasses(size)
		f.wantWrites(size, size, size)
	})
}

func TestWorkGoesOnWhenResourceVersionsGoBack(t *testing.T) {
	converged(t, func(f *fixture) {
		backup := f.machine("web-0")
		f.request("web-0", "red")
		advance(moment)
		f.RewindVersions()
		f.edit("web-0", func(m *v1alpha1.Machine) { *m = *backup })
		advance(moment)
		f.wantSynced("web-0", "blue")
		f.driver.takePasses()
		advance(2 * sweep)
		f.wantPasses(1, 1)
	})
}

func TestARestartKeepsATrueConditionAndTellsTheDriverOfIt(t *testing.T) {
	converged(t, func(f *fixture) {
		f.driver.play(func(c call) *response {
			f.equal("the edit counts as unfinished", strings.Contains(c.record, `"new"`), false)
			c.wait(time.Minute)
			return nil
		})
		f.start()
		advance(2 * time.Minute)
		f.wantPasses(1)
		f.wantWrites(0, 0, 0)
	})
}

func TestARestartDoesNotTakeAnUnfinishedEditForDone(t *testing.T) {
	converged(t, func(f *fixture) {
		f.driver.play(func(c call) *response {
			f.equal("the edit counts as unfinished", strings.Contains(c.record, `"new"`), true)
			c.wait(time.Minute)
			return nil
		})
		f.request("web-0", "red")
		advance(time.Second)
		f.start()
		advance(11 * time.Second)
		f.wantReason("web-0", driver.Pending)
		advance(time.Minute)
		f.wantSynced("web-0", "red")
	})
}

func TestMigratingALedgerShowsNoPending(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.driver.format1 = true
		f.converge()
		f.driver.format1 = false
		f.start()
		advance(time.Minute)
		f.wantSynced("web-0", "blue")
		f.wantWrites(1, 1, 1)
	})
}

func TestADryRunWritesNothing(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.start(func(c *tagsync.Config) { c.DryRun = true })
		advance(sweep)
		f.wantPasses(1, 1)
		f.wantWrites(0, 0, 0)
		f.wantEvents()
		f.equal("team", f.driver.team("web-0"), "")
	})
}
