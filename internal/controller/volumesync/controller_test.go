package volumesync_test

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/fakecluster"
)

var (
	blue      = kv{"cost": "4711", "team": "blue"}
	red       = kv{"cost": "4711", "team": "red"}
	costOnly  = kv{"cost": "4711"}
	forbidden = apierrors.NewForbidden(corev1.Resource("persistentvolumes"), "", errors.New("no right"))
)

func (f *fixture) wantOff(scans int32) {
	f.t.Helper()
	if f.watches.Load() != 0 || f.scans.Load() != scans {
		f.t.Fatalf("there are %d watches after %d scans, want none after %d", f.watches.Load(), f.scans.Load(), scans)
	}
	f.wantGauge(nil)
}

func TestVolumesAreOffUntilThePolicyAsks(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.ask(first, "blue")
		f.start()
		advance(sweep)
		f.wantOff(0)
		for _, text := range []string{"enforced: {vm: {cost: '1'}}", "{}", "unreadable"} {
			f.setPolicy(text)
			advance(sweep)
			f.wantOff(1)
		}
		f.wantCalls(calls{})
		f.wantUnannotated(first)

		f.setPolicy(policy)
		advance(moment)
		f.want(first, driver.Synced, blue, "Synced: 2 tags on volume pv-0")
		f.wantCalls(calls{reads: 2, writes: 1, patches: 2})
		f.wantGauge(map[string]float64{"Synced": 1})
	})
}

func TestAConvergedVolumeCausesNoWrite(t *testing.T) {
	converged(t, func(f *fixture) {
		advance(sweep)
		f.start()
		f.setPolicy("# A comment\ndefaults: {vm: {team: machines}}\n" + policy)
		fakecluster.Edit(f.Cluster, first, func(claim *corev1.PersistentVolumeClaim) { claim.Annotations["other"] = "x" })
		f.editVolume(first, func(pv *corev1.PersistentVolume) { pv.Finalizers = []string{"external-attacher"} })
		advance(time.Minute)
		f.wantCalls(calls{reads: 2})
		f.want(first, driver.Synced, blue)

		f.cloud.setTag("cost", "0")
		advance(sweep)
		f.want(first, driver.Synced, blue)
	})
}

func TestAMissingSecretChangesNothing(t *testing.T) {
	converged(t, func(f *fixture) {
		fakecluster.Delete[*corev1.Secret](f.Cluster, tags.PolicySecret)
		advance(moment)
		f.ask(first, "red")
		advance(sweep)
		f.start()
		f.wantCalls(calls{})
		f.wantOff(0)

		f.setPolicy(policy)
		advance(moment)
		f.want(first, driver.Synced, red)
	})
}

func TestEmptyingThePolicyTakesOffTheTagsAndThenTheAnnotations(t *testing.T) {
	for name, restart := range map[string]bool{"while running": false, "across a restart": true} {
		t.Run(name, func(t *testing.T) {
			converged(t, func(f *fixture) {
				f.bind("pv-nfs", "nfs.example.com")
				f.cloud.setTag("backup", "theirs")
				advance(moment)
				f.want("pv-nfs", driver.NotOurs, nil, "left alone")
				if restart {
					f.stop()
				}
				if f.setPolicy("{}"); restart {
					f.start()
				}
				f.addVolume("pv-later", "main")
				advance(moment)
				f.want(first, driver.Synced, kv{"backup": "theirs"})
				f.wantUnannotated("pv-nfs")

				// The ledger outlasts a write that lands late.
				f.cloud.setTag("team", "blue")
				advance(3 * sweep)
				f.want(first, "", kv{"backup": "theirs"})
				f.wantUnannotated(first)
				f.wantUnannotated("pv-later")
				f.wantOff(map[bool]int32{true: 1}[restart])
			})
		})
	}
}

func TestLeftOverVolumesAreLookedForAgainUnlessThatIsForbidden(t *testing.T) {
	converged(t, func(f *fixture) {
		f.stop()
		f.setPolicy("{}")
		f.scanErr = forbidden
		f.start()
		advance(sweep)
		f.wantOff(1)

		f.scans.Store(0)
		f.scanErr = errors.New("connection refused")
		f.start()
		advance(3 * time.Minute)
		f.want(first, driver.Synced, kv{})
	})
}

func TestAnUnreadableOrPausedPolicyWritesNoTagAndSaysSo(t *testing.T) {
	converged(t, func(f *fixture) {
		f.setPolicy("enforcd: {}")
		f.ask(first, "red")
		f.addVolume("pv-new", "main")
		f.start()
		advance(sweep)
		f.want(first, driver.PolicyInvalid, blue, "enforcd")
		f.wantUnannotated("pv-new")

		f.setPolicy("paused: true")
		advance(sweep)
		f.want(first, driver.Paused, blue)

		f.setPolicy(policy + "paused: true")
		advance(sweep)
		f.want(first, driver.Paused, blue, `"team" differs`)
		f.want("pv-new", driver.Paused, kv{})
		f.wantGauge(map[string]float64{"Paused": 2})

		f.setPolicy(policy)
		f.want(first, "", blue)
		advance(moment)
		f.want(first, driver.Synced, red)
		f.want("pv-new", driver.Synced, costOnly)
	})
}

func TestADryRunWritesNothing(t *testing.T) {
	converged(t, func(f *fixture) {
		f.config.DryRun = true
		f.start()
		f.ask(first, "red")
		f.addVolume("pv-new", "main")
		advance(moment)
		f.wantGauge(map[string]float64{"Paused": 2})
		f.setPolicy("{}")
		advance(moment)
		f.wantCalls(calls{reads: 3})
	})
}

func TestAnEditAPauseOrStandingDownStopsUnsentWrites(t *testing.T) {
	for name, interrupt := range map[string]func(*fixture){
		"an edit of the claim":  func(f *fixture) { f.ask(first, "blue") },
		"an edit of the policy": func(f *fixture) { f.setPolicy("enforced: {volume: {cost: '4711', team: blue}}") },
		"a pause":               func(f *fixture) { f.setPolicy(policy + "paused: true") },
		"a broken policy":       func(f *fixture) { f.setPolicy("broken") },
		"a deleted policy":      func(f *fixture) { fakecluster.Delete[*corev1.Secret](f.Cluster, tags.PolicySecret) },
		"standing down":         func(f *fixture) { f.controller.SetActive(false) },
	} {
		t.Run(name, func(t *testing.T) {
			converged(t, func(f *fixture) {
				f.cloud.onWrite(waiting(time.Minute))
				f.ask(first, "red")
				advance(moment)
				f.want(first, driver.Pending, blue)
				interrupt(f)
				for range 30 {
					if advance(5 * time.Second); f.cloud.tagsOf(first)["team"] != "blue" {
						f.t.Fatalf("the volume got %v", f.cloud.tagsOf(first))
					}
				}
			})
		})
	}
}

func TestWorkIsTakenUpAgainAfterStandingDown(t *testing.T) {
	converged(t, func(f *fixture) {
		f.controller.SetActive(false)
		f.ask(first, "red")
		advance(sweep)
		f.wantOff(0)
		f.wantCalls(calls{})
		f.controller.SetActive(true)
		advance(moment)
		f.want(first, driver.Synced, red)
	})
}
