package volumesync_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/fakecluster"
)

func TestManyVolumesShareTwoReadsAndOneClaimsEditOvertakesThem(t *testing.T) {
	scenario(t, func(f *fixture) {
		// Their ledgers take 14 seconds at the client's rate limit, and their statuses as long again.
		many := f.addVolumes(300)
		f.setPolicy(policy)
		f.start()
		f.ask(first, "blue")
		advance(moment)
		f.want(first, driver.Synced, blue)
		if f.cloud.tagsOf(many[0])["cost"] != "" {
			t.Fatal("the large batch was not in the way")
		}
		advance(15 * time.Second)
		f.ask(first, "red")
		advance(moment)
		f.want(first, driver.Synced, red)
		advance(time.Minute)
		f.want(many[299], driver.Synced, costOnly)
		f.wantGauge(map[string]float64{"Synced": 301})
		// Two reads and one write are the large batch's, and the rest are for the two edits.
		if got := f.forgetCalls(); got.reads > 2+3 || got.writes != 1+2 || got.patches > 2*301+3 {
			t.Errorf("the calls were %+v", got)
		}

		advance(sweep)
		f.wantCalls(calls{reads: 1, patches: 301})
		// New claimKeys concern only the claim that asks for something.
		f.setPolicy("enforced: {volume: {cost: '4711'}}\nclaimKeys: [team, app]")
		advance(sweep)
		f.wantCalls(calls{reads: 2, patches: 1})
	})
}

func TestAStreamOfEditsSharesEverLargerBatches(t *testing.T) {
	converged(t, func(f *fixture) {
		many := f.addVolumes(200)
		advance(time.Minute)
		f.forgetCalls()
		for _, name := range many {
			f.ask(name, "red")
			advance(250 * time.Millisecond)
		}
		advance(15 * time.Second)
		f.wantGauge(map[string]float64{"Synced": 201})
		if got := f.forgetCalls(); got.reads > 5 {
			t.Errorf("the calls were %+v", got)
		}
	})
}

func TestAClaimThatKeepsChangingStopsTheOthersPassOnce(t *testing.T) {
	converged(t, func(f *fixture) {
		f.addVolume("pv-other", "main")
		advance(sweep)
		f.cloud.onWrite(waiting(20 * time.Second))
		f.setPolicy("enforced: {volume: {cost: '1'}}\nclaimKeys: [team]")
		for i := range 15 {
			advance(2 * time.Second)
			f.ask(first, fmt.Sprint("team", i))
		}
		f.want("pv-other", driver.Synced, kv{"cost": "1"})
	})
}

func TestARevertedEditIsNotSyncedBeforeItIsUndone(t *testing.T) {
	converged(t, func(f *fixture) {
		f.ask(first, "red")
		f.want(first, "", blue)
		// The write lands, and its reply is lost.
		f.cloud.onWrite(func(context.Context) error {
			f.cloud.setTag("team", "red")
			f.cloud.onRead(func(ctx context.Context, _ string) error { return waiting(time.Minute)(ctx) })
			return errors.New("connection reset")
		})
		advance(moment)
		f.cloud.onWrite(nil)
		f.ask(first, "blue")
		f.want(first, "", red)
		advance(30 * time.Second)
		f.want(first, driver.Pending, red)
		advance(time.Minute)
		f.want(first, driver.Synced, blue)
	})
}

func TestDriftThatWaitsForItsRepairIsNotSynced(t *testing.T) {
	converged(t, func(f *fixture) {
		f.cloud.do(func() { f.cloud.disks[first].tags = costOnly })
		f.cloud.onWrite(waiting(time.Minute))
		f.start()
		f.wantGauge(map[string]float64{"Pending": 1})
		advance(10 * time.Second)
		f.want(first, driver.Pending, costOnly)
		advance(time.Minute)
		f.want(first, driver.Synced, blue)
		f.wantCalls(calls{reads: 1, writes: 1, patches: 2})
	})
}

func TestTransientErrorsAreRetriedAndShownIfTheyLast(t *testing.T) {
	converged(t, func(f *fixture) {
		f.cloud.onRead(func(context.Context, string) error { return errors.New("InternalError") })
		f.start()
		f.want(first, driver.Synced, blue)
		advance(time.Minute)
		f.want(first, driver.CloudError, blue, "InternalError")
		f.wantCalls(calls{reads: 6, patches: 1})
		f.cloud.onRead(nil)
		advance(moment)
		f.want(first, driver.Synced, blue)
	})
}

func TestRetryAfterIsHonoured(t *testing.T) {
	converged(t, func(f *fixture) {
		f.cloud.onRead(func(context.Context, string) error { return driver.Postponed(2*sweep, "a throttle") })
		f.ask(first, "red")
		advance(sweep)
		f.want(first, driver.Pending, blue)
		f.wantCalls(calls{reads: 1, patches: 1})
		f.cloud.onRead(nil)
		advance(sweep + moment)
		f.want(first, driver.Synced, red)
	})
}

func TestALastingFaultWaitsForTheSweepOrForNewCredentials(t *testing.T) {
	converged(t, func(f *fixture) {
		f.cloud.onWrite(func(context.Context) error { return driver.Refusal(driver.PermissionDenied, "it needs tags/write") })
		f.ask(first, "red")
		advance(10 * time.Minute)
		f.want(first, driver.PermissionDenied, blue, "tags/write")
		f.wantCalls(calls{reads: 1, patches: 2})

		f.cloud.onWrite(nil)
		fakecluster.Edit(f.Cluster, "main", func(secret *corev1.Secret) { secret.Data["key"] = []byte("rotated-key") })
		advance(moment)
		f.want(first, driver.Synced, red)
	})
}

func TestANewVolumeThatTheCloudDoesNotShowYetIsRetried(t *testing.T) {
	converged(t, func(f *fixture) {
		f.addVolume("pv-new", "nowhere")
		advance(moment)
		f.want("pv-new", driver.VolumeNotFound, kv{})
		f.cloud.do(func() { f.cloud.disks["pv-new"].account = "main" })
		advance(10 * time.Second)
		f.want("pv-new", driver.Synced, costOnly)
	})
}

func TestAWriterWhoIsFasterDrivesNoLoopOfPatches(t *testing.T) {
	converged(t, func(f *fixture) {
		f.cloud.onRead(func(context.Context, string) error {
			f.cloud.setTag("team", fmt.Sprint("theirs-", time.Now().UnixNano(), "-", f.pv(first).ResourceVersion))
			return nil
		})
		f.ask(first, "red")
		advance(10 * time.Minute)
		if got := f.forgetCalls(); got.patches > 40 || f.reason(first) != driver.Pending {
			t.Errorf("it is %q after the calls %+v", f.reason(first), got)
		}
	})
}

func TestEachVolumeIsFoundInItsAccountAndWaitsForNoOther(t *testing.T) {
	converged(t, func(f *fixture) {
		f.addAccount("a-broken")
		f.addAccount("second")
		f.cloud.onRead(func(_ context.Context, account string) error {
			if account == "a-broken" {
				return driver.Refusal(driver.PermissionDenied, "the key is revoked")
			}
			return nil
		})
		f.addVolume("pv-second", "second")
		f.addVolume("pv-lost", "nowhere")
		advance(moment)
		f.want("pv-second", driver.Synced, costOnly)
		f.want("pv-lost", driver.PermissionDenied, kv{}, "revoked")

		f.cloud.onRead(func(ctx context.Context, account string) error {
			if account == "second" {
				return nil
			}
			return waiting(time.Minute)(ctx)
		})
		f.setPolicy("enforced: {volume: {cost: '1'}}")
		advance(moment)
		f.want("pv-second", driver.Synced, kv{"cost": "1"})
	})
}

func TestVolumesWaitForAClass(t *testing.T) {
	scenario(t, func(f *fixture) {
		fakecluster.Delete[*v1alpha1.MachineClass](f.Cluster, "main")
		fakecluster.Delete[*corev1.Secret](f.Cluster, "main")
		f.setPolicy(policy)
		f.start()
		f.want(first, driver.CloudError, kv{}, "no MachineClass")
		f.addAccount("main")
		advance(moment)
		f.want(first, driver.Synced, costOnly)
	})
}
