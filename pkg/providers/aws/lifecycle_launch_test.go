package aws_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/providers/aws"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

func (a *account) failLaunches(fault sim.LaunchFault) {
	a.world.FailLaunches(func(string) sim.LaunchFault { return fault })
}

// edition returns the Machine m after the n-th edit of its pool's tags.
func edition(n int) *v1alpha1.Machine {
	return ask(machine("m"), map[string]string{"edition": fmt.Sprint(n)})
}

func TestEditAfterAFailedLaunchLaunchesAtOnce(t *testing.T) {
	t.Parallel()
	for fault, code := range map[sim.LaunchFault]codes.Code{
		sim.NoCapacity: codes.ResourceExhausted, sim.SubnetFull: codes.ResourceExhausted, sim.OverQuota: codes.ResourceExhausted,
		sim.DiesAtOnce: codes.Internal,
	} {
		a := newAccount(t)
		a.failLaunches(fault)
		for n := range 30 {
			a.wantCode(errorOf(a.create(edition(n))), code)
		}
		a.failLaunches(sim.Launches)
		a.secret.Data["userData"] = []byte("another bootstrap token")
		a.launch(edition(30))
		equal(t, "edition", valuesOf(a.world.All(), "edition"), "30 30 30 30")
		if sent := len(a.sent("RunInstances")); sent > 32 {
			t.Errorf("31 attempts took %d RunInstances calls", sent)
		}
	}
}

func TestEditAfterAFailedLaunchAndARestartWaitsWithoutLaunching(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.failLaunches(sim.NoCapacity)
	a.wantCode(errorOf(a.create(edition(0))), codes.ResourceExhausted)
	a.failLaunches(sim.Launches)
	a.restart(a.options)
	for range 10 {
		a.wantCode(errorOf(a.create(edition(1))), codes.Unavailable)
	}
	equal(t, "RunInstances calls", len(a.sent("RunInstances")), 2)
	a.clock.Step(aws.LookupLag)
	a.launch(edition(1))
	equal(t, "edition", valuesOf(a.world.All(), "edition"), "1 1 1 1")
}

func TestLongSearchCostsOneLaunchPerTry(t *testing.T) {
	t.Parallel()
	for _, tokenLast := range []bool{false, true} {
		a := newAccount(t)
		a.cloud.SetChecksTokenLast(tokenLast)
		requested := map[string]string{}
		for i := range 30 {
			requested[fmt.Sprint("key", i)] = "v"
		}
		a.world.Require("fund", true)
		a.wantCode(errorOf(a.create(ask(machine("m"), requested))), codes.Internal, "UnauthorizedOperation")
		runs, distinct := a.sent("RunInstances"), map[string]bool{}
		for _, form := range runs {
			distinct[fmt.Sprint(parseLaunch(form).Tags)] = true
		}
		if len(distinct) < 20 || len(runs) > len(distinct)+1 {
			t.Errorf("%d sets of tags took %d RunInstances calls", len(distinct), len(runs))
		}

		a.world.RefuseValue("stage", "trail", sim.Policy)
		a.launch(ask(machine("m"), map[string]string{"fund": "42", "stage": "trail"}))
		equal(t, "fund", valuesOf(a.world.All(), "fund"), "42 42 42 42")
	}
}

func TestKnownVMIsNeverReplacedHoweverLongItIsHidden(t *testing.T) {
	t.Parallel()
	for _, restarts := range []bool{false, true} {
		a := newAccount(t)
		a.failLaunches(sim.NoCapacity)
		a.wantCode(errorOf(a.create(edition(0))), codes.ResourceExhausted)
		a.failLaunches(sim.Launches)
		a.world.HideNewVMs(true)
		state := ""
		for n := 1; n < 6; n++ {
			m := edition(n)
			m.Status.LastKnownState = state
			before := len(a.sent("RunInstances"))
			for range 3 {
				resp, err := a.create(m)
				a.wantCode(err, codes.Unavailable)
				state = resp.LastKnownState
			}
			if sent := len(a.sent("RunInstances")) - before; n > 1 && sent > 1 {
				t.Errorf("waiting took %d RunInstances calls", sent)
			}
			if a.clock.Step(10 * aws.LookupLag); restarts {
				a.restart(a.options)
			}
		}
		equal(t, "launches", a.world.Launches("m"), 1)
	}
}

// The reply that is lost is EC2's word that the token is used, so the hidden instance is not this request's.
func TestLostReplyToAnEditDoesNotEndTheWait(t *testing.T) {
	t.Parallel()
	for _, restarts := range []bool{false, true} {
		a := newAccount(t)
		a.world.HideNewVMs(true)
		a.fail("RunInstances", sim.LostReply, 2)
		for _, n := range []int{0, 1, 1} {
			a.wantCode(errorOf(a.create(edition(n))), codes.Unavailable)
			if restarts && n == 0 {
				a.restart(a.options)
			}
		}
		equal(t, "launches", a.world.Launches("m"), 1)
	}
}

func TestTokenOfAnEditFindsAVMThatLostItsName(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.failLaunches(sim.NoCapacity)
	a.wantCode(errorOf(a.create(edition(0))), codes.ResourceExhausted)
	a.failLaunches(sim.Launches)
	first := a.launch(edition(1))
	a.world.EditTags(a.vmID("m"), func(tags map[string]string) { clear(tags) })
	a.restart(a.options)
	equal(t, "providerID", a.launch(edition(2)).Spec.ProviderID, first.Spec.ProviderID)
}

// Each step may restart the driver, edit the pool and fail the launch. New instances stay hidden until time passes, and
// LastKnownState is always lost.
func TestAnyHistoryEndsInOneVM(t *testing.T) {
	t.Parallel()
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		a := newAccount(t)
		a.cloud.SetChecksTokenLast(seed%2 == 0)
		pass := func() {
			a.world.HideNewVMs(false)
			a.clock.Step(aws.LookupLag)
		}
		n := 0
		for step := range 12 {
			if random.IntN(4) == 0 {
				a.restart(a.options)
			}
			if random.IntN(5) == 0 {
				pass()
			}
			n += random.IntN(2)
			a.world.HideNewVMs(true)
			a.failLaunches([]sim.LaunchFault{sim.Launches, sim.NoCapacity, sim.NoCapacity, sim.DiesAtOnce}[random.IntN(4)])
			stop := a.fail("RunInstances", []sim.Fault{sim.None, sim.LostReply, sim.ServerError}[random.IntN(3)], 1+random.IntN(2))
			_, err := a.create(edition(n))
			stop()
			if len(a.world.All()) > 4 {
				t.Fatalf("seed %d, step %d: two VMs after %v", seed, step, err)
			}
		}
		a.failLaunches(sim.Launches)
		pass()
		if _, err := a.create(edition(n)); err != nil {
			pass()
			a.launch(edition(n))
		}
		equal(t, fmt.Sprint("resources with seed ", seed), len(a.world.All()), 4)
	}
}

// If neither VM were chosen, the Machine would get no providerID, and MCM would take neither for an orphan.
func TestOfTwoVMsThatOneMachineLaunchedTheLaterIsItsOwn(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.world.HideNewVMs(true)
	a.fail("RunInstances", sim.LostReply, 1)
	a.wantCode(errorOf(a.create(edition(0))), codes.Unavailable)
	a.clock.Step(aws.LookupLag)
	later, err := a.create(edition(1))
	a.wantCode(err, codes.Unavailable)
	equal(t, "launches", a.world.Launches("m"), 2)

	a.world.HideNewVMs(false)
	a.restart(a.options)
	status, err := a.status(edition(1))
	a.wantCode(err, codes.Uninitialized)
	equal(t, "found", status.ProviderID, later.LastKnownState)
	equal(t, "created", a.launch(edition(1)).Spec.ProviderID, later.LastKnownState)
	listed, err := a.list()
	a.must(err)
	equal(t, "listed for the orphan collection", len(listed), 2)
	a.must(a.delete(edition(1)))
	equal(t, "resources", a.world.All(), nil)
}

func TestDeleteWaitsForAHiddenVM(t *testing.T) {
	t.Parallel()
	for name, launch := range map[string]func(*account, *v1alpha1.Machine){
		"reply received": func(a *account, m *v1alpha1.Machine) { a.wantCode(errorOf(a.create(m)), codes.Unavailable) },
		"reply lost":     unfinishedLaunches["reply lost"],
		"restarted":      unfinishedLaunches["restarted"],
		"shown once": func(a *account, m *v1alpha1.Machine) {
			a.world.HideNewVMs(false)
			a.launch(m)
			a.hide(a.vmID("m"))
			a.wantCode(errorOf(a.status(m)), codes.Unavailable)
		},
	} {
		t.Run(name, func(t *testing.T) {
			a, m := newAccount(t), machine("m")
			a.world.HideNewVMs(true)
			launch(a, m)
			a.wantCode(a.delete(m), codes.Unavailable)
			a.world.HideNewVMs(false)
			a.must(a.delete(m))
			equal(t, "resources", a.world.All(), nil)
		})
	}
}

func TestDeleteRetriesAnUnknownIDBriefly(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.world.HideNewVMs(true)
	m := a.adopt("m")
	a.answer("TerminateInstances", func(url.Values) *http.Response {
		a.world.HideNewVMs(len(a.sent("TerminateInstances")) < 3)
		return nil
	})
	a.must(a.delete(m))
	equal(t, "resources", a.world.All(), nil)
}

func TestDeleteAfterAFailedLaunchEnds(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.failLaunches(sim.NoCapacity)
	a.wantCode(errorOf(a.create(machine("m"))), codes.ResourceExhausted)
	a.must(a.delete(machine("m")))

	a.fail("RunInstances", sim.ServerError, 1)
	a.wantCode(errorOf(a.create(machine("unsure"))), codes.Unavailable)
	a.clock.Step(aws.LookupLag)
	a.must(a.delete(machine("unsure")))
}

func TestListThatRepeatsAPageTokenEnds(t *testing.T) {
	t.Parallel()
	for _, cycle := range []int{1, 3} {
		a := newAccount(t)
		a.answer("DescribeInstances", func(url.Values) *http.Response {
			return response(http.StatusOK, fmt.Sprintf("<Reply><nextToken>t%d</nextToken></Reply>", len(a.sent(""))%cycle))
		})
		for _, err := range []error{errorOf(a.list()), errorOf(a.status(machine("m"))), errorOf(a.create(machine("m"))), a.delete(machine("m"))} {
			a.wantCode(err, codes.Internal, "repeated a page token")
		}
	}
}
