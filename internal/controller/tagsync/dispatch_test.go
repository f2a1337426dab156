package tagsync_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/fakecluster"
)

func TestAnEditCostsOnePassAndThreeWrites(t *testing.T) {
	converged(t, func(f *fixture) {
		f.request("web-0", "red")
		advance(time.Minute)
		f.wantSynced("web-0", "red")
		f.wantPasses(1)
		f.wantWrites(1, 1, 1)
		f.wantEvents()
	})
}

func TestSweepsOfAConvergedFleetAreOnePassPerAccountAndNoWrite(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.addPool("db", "main", 3)
		f.addPool("far", "other", 2)
		// MCM never copies an edit to a failed Machine, so a pool can stay mixed.
		f.request("db-0", "red")
		f.converge()
		advance(3 * sweep)
		f.wantPasses(2, 2, 2, 4, 4, 4)
		f.wantWrites(0, 0, 0)
	})
}

func TestARefusedLedgerDoesNotSplitTheSweep(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.addPool("db", "main", 3)
		f.OnPatch(fakecluster.Machine, refuse("db-0"))
		f.converge()
		advance(sweep)
		f.wantPasses(3)
	})
}

func TestUpdatesThatDoNotConcernTagsCostNothing(t *testing.T) {
	converged(t, func(f *fixture) {
		f.request("web-0", "red")
		for i := range 200 {
			f.edit("web-0", func(m *v1alpha1.Machine) { m.Spec.NodeTemplateSpec.Labels = map[string]string{"n": fmt.Sprint(i)} })
			advance(10 * time.Millisecond)
		}
		fakecluster.Edit(f.Cluster, "main", func(s *corev1.Secret) { s.Data[driver.UserDataKey] = []byte("new") })
		advance(moment)
		f.wantSynced("web-0", "red")
		f.wantPasses(1)
	})
}

func TestAPoolThatIsCopiedSlowlyTakesFewPasses(t *testing.T) {
	const size, copying = 1000, 15 * time.Second
	scenario(t, func(f *fixture) {
		f.addPool("db", "main", size)
		f.converge()
		for i := range size {
			f.request(fmt.Sprint("db-", i), "red")
			advance(copying / size)
		}
		advance(250 * time.Millisecond)
		passes := f.driver.takePasses()
		if len(passes) > 3 || f.driver.team("db-999") != "red" {
			t.Errorf("just after the copy the last machine has team=%s, after the passes %v", f.driver.team("db-999"), passes)
		}
		advance(time.Minute)
		f.wantPasses()
		f.wantWrites(size, size, size)
		for i := range size {
			f.wantSynced(fmt.Sprint("db-", i), "red")
		}
	})
}

func TestASlowerCopyTakesNoMorePasses(t *testing.T) {
	const size, copying = 120, 50 * time.Second
	scenario(t, func(f *fixture) {
		f.addPool("db", "main", size)
		f.converge()
		for i := range size {
			f.request(fmt.Sprint("db-", i), "red")
			advance(copying / size)
		}
		if passes := f.driver.takePasses(); len(passes) != 3 || passes[0].size > size/10 {
			t.Errorf("got the passes %v", passes)
		}
	})
}

func TestASmallPoolDoesNotWaitForALargeOnesPass(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.addPool("db", "main", 30)
		f.converge()
		f.driver.play(func(c call) *response {
			if c.name != "web-0" {
				c.wait(time.Hour)
			}
			return nil
		})
		for i := range 30 {
			f.request(fmt.Sprint("db-", i), "red")
		}
		advance(time.Second)
		f.request("web-0", "red")
		advance(2 * time.Second)
		f.wantSynced("web-0", "red")
		f.wantPasses(1, 30)
	})
}

func TestOneAccountsHangHoldsUpNoOther(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.addPool("far", "other", 50)
		f.converge()
		f.driver.play(func(c call) *response {
			if c.account == "other" {
				<-c.Done()
			}
			return nil
		})
		for i := range 50 {
			f.request(fmt.Sprint("far-", i), "red")
		}
		advance(time.Second)
		f.request("web-0", "red")
		advance(moment)
		f.wantSynced("web-0", "red")
		advance(moment)
		f.wantReason("far-49", driver.Pending)
	})
}

func TestTransientErrorsBackOffAndShowWithTheFourth(t *testing.T) {
	converged(t, func(f *fixture) {
		f.driver.answer(response{Reason: driver.CloudError, Message: "try later", Transient: true})
		f.rotate()
		advance(5 * time.Second)
		f.wantReason("web-0", driver.Synced)
		advance(7 * time.Minute)
		f.wantReason("web-0", driver.CloudError)
		f.wantGaps(1, 2, 4, 8, 16, 32, 64, 120, 120)
		f.wantWrites(0, 1, 1)
		f.wantEvents("Warning CloudError try later")

		f.driver.play(nil)
		advance(3 * time.Minute)
		f.wantSynced("web-0", "blue")
	})
}

func TestARetryWaitsAsLongAsTheDriverAsks(t *testing.T) {
	converged(t, func(f *fixture) {
		f.driver.answer(response{Reason: driver.Pending, Message: "throttled", RetryAfter: 20 * time.Second})
		f.request("web-0", "red")
		advance(65 * time.Second)
		f.wantGaps(20, 20, 20)
		f.wantReason("web-0", driver.Pending)
		f.equal("message", condition.Text(f.onMachine("web-0")), "throttled")
		f.wantWrites(1, 1, 1)
	})
}

func TestAnEditDoesNotWaitForARetry(t *testing.T) {
	converged(t, func(f *fixture) {
		f.driver.answer(response{Reason: driver.Pending, RetryAfter: time.Hour})
		f.request("web-0", "red")
		advance(moment)
		f.driver.play(nil)
		f.request("web-0", "green")
		advance(moment)
		f.wantSynced("web-0", "green")
	})
}

func TestADriverThatIsDownIsReportedAndRetried(t *testing.T) {
	converged(t, func(f *fixture) {
		f.driver.fail(errors.New("connection refused"))
		f.request("web-0", "red")
		advance(time.Minute)
		f.wantReason("web-0", driver.CloudError)
		f.driver.fail(nil)
		advance(3 * time.Minute)
		f.wantSynced("web-0", "red")
	})
}

func TestADayOldLostVMIsReportedAtOnceAndRetriedBySweeps(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.addMachine("web-1")
		advance(24 * time.Hour)
		f.driver.play(func(c call) *response {
			if c.name == "web-0" {
				return &response{Reason: driver.VMNotFound, Message: "gone"}
			}
			return nil
		})
		f.start()
		advance(moment)
		f.wantReason("web-0", driver.VMNotFound)
		f.wantSynced("web-1", "blue")
		advance(sweep)
		f.wantPasses(2, 2)
		f.wantEvents("Warning VMNotFound gone")
	})
}

func TestANewVMHasFiveMinutesToAppear(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.driver.answer(response{Reason: driver.VMNotFound})
		f.start()
		advance(5 * time.Minute)
		f.wantReason("web-0", driver.Pending)
		advance(2 * time.Minute)
		f.wantReason("web-0", driver.VMNotFound)
	})
}

func TestAnEditOrAPauseStopsUnsentWrites(t *testing.T) {
	for name, interrupt := range map[string]func(*fixture){
		"revert":    func(f *fixture) { f.request("web-0", "blue") },
		"pause":     func(f *fixture) { f.pause("web-0", "paused") },
		"standdown": func(f *fixture) { f.controller.SetActive(false) },
	} {
		t.Run(name, func(t *testing.T) {
			converged(t, func(f *fixture) {
				f.driver.play(func(c call) *response { c.wait(3 * time.Second); return nil })
				f.request("web-0", "wrong")
				advance(time.Second)
				interrupt(f)
				for range 10 {
					advance(time.Second)
					f.equal("team", f.driver.team("web-0"), "blue")
				}
			})
		})
	}
}

func TestAStoppedPassIsNoFaultOfItsOtherMachines(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.addPool("db", "main", 1)
		f.converge()
		f.driver.play(func(c call) *response { c.wait(3 * time.Second); return nil })
		f.request("web-0", "red")
		f.request("db-0", "red")
		advance(time.Second)
		f.request("web-0", "green")
		advance(moment)
		f.wantSynced("web-0", "green")
		f.wantSynced("db-0", "red")
		f.wantEvents()
	})
}

func TestAClassOrSecretEditStartsAPass(t *testing.T) {
	converged(t, func(f *fixture) {
		before := condition.RequestOf(f.onMachine("web-0"))
		fakecluster.Edit(f.Cluster, "web", func(c *v1alpha1.MachineClass) { c.ProviderSpec.Raw = []byte(`{"tags":{"tier":"a"}}`) })
		advance(moment)
		f.wantPasses(1)
		f.equal("same digest", condition.RequestOf(f.onMachine("web-0")).Digest == before.Digest, false)
		f.Patches()

		f.rotate()
		advance(time.Minute)
		f.wantPasses(1)
		f.wantWrites(0, 0, 0)
	})
}

func TestAMissingClassIsReportedUntilItIsBack(t *testing.T) {
	converged(t, func(f *fixture) {
		fakecluster.Delete[*v1alpha1.MachineClass](f.Cluster, "web")
		advance(sweep)
		f.wantReason("web-0", driver.CloudError)
		f.wantEvents(`Warning CloudError MachineClass "web" does not exist`)
		f.wantPasses()
		f.addClass("web", "main")
		advance(moment)
		f.wantSynced("web-0", "blue")
	})
}

func TestMachinesWithoutAVMOrInDeletionAreLeftAlone(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.addMachine("web-1")
		f.edit("web-0", func(m *v1alpha1.Machine) { m.Spec.ProviderID = "" })
		f.converge()
		f.edit("web-1", func(m *v1alpha1.Machine) { m.DeletionTimestamp = new(metav1.Now()) })
		f.request("web-1", "red")
		advance(sweep)
		f.wantPasses()
		f.wantWrites(0, 0, 0)
		f.equal("annotations", len(f.machine("web-0").Annotations), 0)
	})
}

func TestAnInactiveControllerWritesNothingAndCatchesUp(t *testing.T) {
	converged(t, func(f *fixture) {
		f.controller.SetActive(false)
		f.request("web-0", "red")
		advance(sweep)
		f.wantPasses()
		f.wantWrites(0, 0, 0)
		f.controller.SetActive(true)
		advance(moment)
		f.wantSynced("web-0", "red")
	})
}
