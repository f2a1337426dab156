package clouds

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

// launch is one of MCM's tries: it looks for the machine's VM, and creates one if there is none. A machine that
// has a VM afterwards joins the pool.
func (c *cluster) launch(name string) error {
	member := driver.Member{Name: name, UID: "uid-of-" + name}
	machine, class := c.pool.Machine(member), c.pool.MachineClass
	status, err := c.client.GetMachineStatus(c.t.Context(), &mcm.GetMachineStatusRequest{Machine: machine, MachineClass: class, Secret: c.secret})
	switch driver.CodeOf(err) {
	case codes.OK, codes.Uninitialized:
		member.ProviderID = status.ProviderID
	case codes.NotFound:
		if member.ProviderID, err = c.create(machine); err != nil {
			return err
		}
	default:
		return err
	}
	c.pool.Machines = append(c.pool.Machines, member)
	return nil
}

func (c *cluster) create(machine *v1alpha1.Machine) (providerID string, _ error) {
	created, err := c.client.CreateMachine(driver.WithPolicy(c.t.Context(), c.policy), &mcm.CreateMachineRequest{Machine: machine, MachineClass: c.pool.MachineClass, Secret: c.secret})
	if err != nil {
		return "", err
	}
	return created.ProviderID, nil
}

// wantLaunch checks that one try gives the machine one healthy VM, born with these tags. It returns the number of
// requests that asked for a resource.
func (c *cluster) wantLaunch(name string, want kv) (requests int) {
	c.t.Helper()
	c.World().ResetCounts()
	if err := c.launch(name); err != nil {
		c.t.Fatal(err)
	}
	all := c.World().Resources(name)
	vms := slices.DeleteFunc(slices.Clone(all), func(r sim.Resource) bool { return r.Kind != sim.VM })
	if len(vms) != 1 || vms[0].Fault != sim.Launches {
		c.t.Fatalf("%s has %+v", name, all)
	}
	for key, value := range want {
		if got := valueOf(vms[0].Tags, key); got != value {
			c.t.Fatalf("%s was launched with %s=%s, want %s", name, key, got, value)
		}
	}
	return c.World().Counts().Of(sim.Create)
}

func (c *cluster) failLaunches(fault sim.LaunchFault) {
	c.World().FailLaunches(func(string) sim.LaunchFault { return fault })
}

func TestConcurrentCreatesShareOneVM(t *testing.T) {
	const drivers = 4
	onEachCloud(t, func(t *testing.T, a *account) {
		// No request for the VM is applied before every driver is past its lookup.
		var requests atomic.Int32
		allSent := make(chan struct{})
		a.World().Intercept(sim.Hook{Before: func(call sim.Call) sim.Fault {
			if call.Action == (kv{"aws": "RunInstances", "azure": "VirtualMachines.Create", "gcp": "instances.insert"})[a.name] {
				if requests.Add(1) == drivers {
					close(allSent)
				}
				<-allSent
			}
			return sim.None
		}})
		var creates sync.WaitGroup
		for i := range drivers {
			c := a.newCluster(t, "shoot", 0)
			c.ask(kv{"attempt": fmt.Sprint(i % 2)})
			creates.Go(func() {
				if err := c.launch("shoot-new"); err != nil {
					t.Error(err)
				}
			})
		}
		creates.Wait()
		if launches, vm := a.World().Launches("shoot-new"), a.World().Resources("shoot-new")[0]; launches != 1 || vm.Version > 0 || requests.Load() < drivers {
			t.Errorf("%d requests made %d VMs, and rewrote the first %d times", requests.Load(), launches, vm.Version)
		}
	})
}

func TestALaunchWithoutRoomSaysSoLeavesNothingAndBlocksNoRetry(t *testing.T) {
	for name, fault := range map[string]sim.LaunchFault{"no capacity": sim.NoCapacity, "a full subnet": sim.SubnetFull, "a spent quota": sim.OverQuota} {
		t.Run(name, func(t *testing.T) {
			onEachCloud(t, func(t *testing.T, a *account) {
				c := a.newCluster(t, "shoot", 0)
				c.ask(kv{"team": "blue"})
				tries := 0
				a.World().FailLaunches(func(string) sim.LaunchFault {
					tries++
					return fault
				})
				if err := c.launch("shoot-new"); driver.CodeOf(err) != codes.ResourceExhausted {
					t.Fatalf("want ResourceExhausted, on which the autoscaler tries elsewhere, got %v", err)
				}
				if left := a.World().All(); len(left) > 0 || tries != 1 {
					t.Fatalf("%d tries left %v", tries, left)
				}

				c.failLaunches(sim.Launches)
				c.ask(kv{"team": "red"})
				c.secret.Data[driver.UserDataKey] = []byte("another bootstrap token")
				requests := c.wantLaunch("shoot-new", nil)
				for _, r := range a.World().All() {
					if r.Tags["team"] != "red" {
						t.Errorf("%s has the tags %v", r.ID, r.Tags)
					}
				}
				if a.name == "gcp" && requests != 1 {
					t.Errorf("the retry took %d requests", requests)
				}
			})
		})
	}
}

func TestAnEditAfterALackOfCapacityDoesNotBlockTheLaunch(t *testing.T) {
	for name, edit := range map[string]func(c *cluster, value string) (want kv){
		"the pool's tags change": func(c *cluster, value string) kv {
			c.ask(kv{"team": value})
			return kv{"team": value}
		},
		"the user data changes": func(c *cluster, value string) kv {
			c.secret.Data[driver.UserDataKey] = []byte("#!/bin/sh\necho " + value)
			return nil
		},
		"the driver restarts": func(c *cluster, _ string) kv {
			c.restart()
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEachCloud(t, func(t *testing.T, a *account) {
				c := a.newCluster(t, "shoot", 0)
				c.failLaunches(sim.NoCapacity)
				var want kv
				for try := range 3 {
					if err := c.launch("shoot-new"); driver.CodeOf(err) != codes.ResourceExhausted {
						t.Fatalf("try %d: want ResourceExhausted, got %v", try+1, err)
					}
					want = edit(c, fmt.Sprint("v", try))
				}
				c.failLaunches(sim.Launches)
				c.wantLaunch("shoot-new", want)
			})
		})
	}
}

// underPolicy returns an empty pool in an account that requires "fund" and refuses the pool's value of "stage".
func underPolicy(t *testing.T, a *account, refusal sim.Refusal) *cluster {
	c := a.newCluster(t, "shoot", 0)
	a.World().Require("fund", true)
	a.World().RefuseValue("stage", "trail", refusal)
	c.ask(kv{"app": "web", "fund": "42", "stage": "trail", "team": "blue"})
	return c
}

var takenUnderPolicy = kv{"app": "web", "fund": "42", "stage": absent, "team": "blue", "tier": "a"}

func TestALaunchKeepsEveryTagThatTheCloudTakes(t *testing.T) {
	for reason, refusal := range map[driver.Reason]sim.Refusal{driver.PolicyDenied: sim.Policy, driver.InvalidTag: sim.Invalid} {
		t.Run(string(reason), func(t *testing.T) {
			onEachCloud(t, func(t *testing.T, a *account) {
				c := underPolicy(t, a, refusal)
				c.wantLaunch("shoot-new", takenUnderPolicy)
				c.want(c.try(), reason, `"stage"`)
				c.wantTags(takenUnderPolicy)
			})
		})
	}
}

func TestAPoolsNextLaunchesRememberTheRefusedKeys(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		plain := a.newCluster(t, "plain", 0).wantLaunch("plain-new", nil)
		c := underPolicy(t, a, sim.Policy)
		if first := c.wantLaunch("shoot-first", takenUnderPolicy); first <= plain {
			t.Fatalf("the search took %d requests, and a plain launch %d", first, plain)
		}
		// Where the refusal does not quote the key, the second launch is refused once more, to see that it lasts.
		if second := c.wantLaunch("shoot-second", takenUnderPolicy); second > plain+1 {
			t.Errorf("the second launch took %d requests, and a plain launch %d", second, plain)
		}
		for _, name := range []string{"shoot-third", "shoot-fourth"} {
			if next := c.wantLaunch(name, takenUnderPolicy); next != plain {
				t.Errorf("%s took %d requests, and a plain launch %d", name, next, plain)
			}
		}

		t.Log("a corrected value is sent at once")
		c.ask(kv{"fund": "42", "stage": "trial"})
		c.wantLaunch("shoot-fifth", kv{"fund": "42", "stage": "trial"})
	})
}

func TestALaunchThatNoTagsCanSaveShowsBothRefusals(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 0)
		refusal := func(name string, pool kv) (message, state string) {
			c.ask(pool)
			resp, err := c.client.CreateMachine(t.Context(), &mcm.CreateMachineRequest{
				Machine: c.pool.Machine(driver.Member{Name: name}), MachineClass: c.pool.MachineClass, Secret: c.secret,
			})
			if err == nil || a.World().Launches(name) > 0 {
				t.Fatalf("%v was launched: %v", pool, err)
			}
			if resp != nil {
				state = resp.LastKnownState
			}
			// The later refusals stand for all of the pool's machines, and so do not name one.
			return strings.ReplaceAll(driver.AsError(err).Message, name, "…"), state
		}
		a.World().Require("fund", true)
		a.World().RefuseValue("fund", "none", sim.Invalid)
		ofValue, state := refusal("shoot-refused", kv{"fund": "none"})
		ofLack, _ := refusal("shoot-lacking", nil)
		// Gardener classifies the error's text, so that has only the refusal of what was asked for.
		if !strings.Contains(ofValue, "fund") || !strings.Contains(ofValue, "lastKnownState") || strings.Contains(ofValue, ofLack) {
			t.Errorf("want the refusal of the value alone, got %q", ofValue)
		}
		if !strings.Contains(state, ofLack) {
			t.Errorf("the last known state is %q, want %q", state, ofLack)
		}
	})
}

func TestAVMThatDiesAtOnceShowsTheCloudsReason(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 0)
		c.failLaunches(sim.DiesAtOnce)
		// The launch itself may see the death. If not, the next pass must.
		var shown string
		if err := c.launch("shoot-new"); err != nil {
			shown = driver.AsError(err).Message
		} else {
			got := c.try()
			c.want(got, driver.VMNotFound)
			shown = got["shoot-new"].Message
		}
		if a.World().Launches("shoot-new") != 1 || !strings.Contains(strings.ToLower(shown), "internal error") {
			t.Fatalf("after %d launches, the machine shows %q", a.World().Launches("shoot-new"), shown)
		}
	})
}
