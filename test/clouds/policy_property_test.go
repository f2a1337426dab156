package clouds

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

var policySeeds = flag.Int("policy-seeds", 3, "how many seeds the policy's property test plays on each cloud")

// owner is a cluster's owner who tries everything to get around the policy. The operator's side is known here in
// the cloud's own spelling, so the checks owe nothing to the code that compiles a plan.
type owner struct {
	*cluster
	*rand.Rand
	// enforced holds the tags that each kind of resource must end with.
	enforced map[sim.Kind]kv
}

func oneOf[T any](r *rand.Rand, choices ...T) T {
	return choices[r.IntN(len(choices))]
}

// respell returns a key that this cloud takes for the given one.
func (o *owner) respell(key string) string {
	switch o.name {
	case "azure":
		return oneOf(o.Rand, key, strings.ToUpper(key), strings.ReplaceAll(key, "_", "/"), strings.ReplaceAll(key, "_", "%"))
	case "gcp":
		return oneOf(o.Rand, key, strings.ToUpper(key), strings.ReplaceAll(key, "_", "."), "9"+key)
	}
	return key
}

func (o *owner) anyKey() string {
	return o.respell(oneOf(o.Rand, "cost_center", "back_up", "x_extra", "corp_id", "corp_new", "team", "env"))
}

func (o *owner) editPolicy() {
	cost := fmt.Sprint(o.IntN(3))
	spec := tags.PolicySpec{Ignored: []string{"corp_*"}, Enforced: tags.KindTags{VM: kv{"cost_center": cost}}, Defaults: tags.KindTags{VM: kv{"env": "dev"}}}
	o.enforced = map[sim.Kind]kv{sim.VM: {"cost_center": cost}, sim.Disk: {"cost_center": cost}, sim.NIC: {"cost_center": cost}}
	if o.IntN(2) == 0 {
		spec.Enforced.Disk, o.enforced[sim.Disk]["back_up"] = kv{"back_up": "daily"}, "daily"
	}
	if o.IntN(2) == 0 {
		spec.Enforced.Instance, o.enforced[sim.VM]["x_extra"] = kv{"x_extra": "web"}, "web"
	}
	// These patterns cover the identity tags of all clouds.
	if o.IntN(3) == 0 {
		spec.Ignored = append(spec.Ignored, "*ame*", "k*")
	}
	o.setPolicy(spec.Marshal())
}

func (o *owner) editPool() {
	o.pool.Labels, o.pool.Annotations = kv{}, kv{}
	for range o.IntN(5) {
		kind, value := oneOf(o.Rand, tags.VM, tags.Instance, tags.Disk, tags.NIC), oneOf(o.Rand, "mine", "1", "", strings.Repeat("x", 300))
		switch o.IntN(3) {
		case 0:
			o.pool.Labels[kind.PathPrefix()+o.anyKey()] = value
		case 1:
			o.pool.Annotations[kind.DomainPrefix()+o.anyKey()] = value
		default:
			o.pool.Annotations[kind.MapAnnotation()] = fmt.Sprintf("{%q: %q}", o.anyKey(), value)
		}
	}
	if o.IntN(2) == 0 {
		prefix := oneOf(o.Rand, "a", "z")
		for i := range 64 {
			o.pool.Labels[fmt.Sprintf("%s%s%02d", tags.VMPathPrefix, prefix, i)] = "v"
		}
	}
}

func (o *owner) editClass() {
	class := kv{}
	for range o.IntN(3) {
		class[o.anyKey()] = "class"
	}
	o.pool.MachineClass.ProviderSpec.Raw = o.Spec("shoot", class)
}

func (o *owner) hold() {
	switch o.IntN(3) {
	case 0:
		o.pool.Annotations[tags.SyncAnnotation] = tags.PausedValue
	case 1:
		o.pool.Labels, o.pool.Annotations[tags.MapAnnotation] = kv{}, "{broken"
	default:
		o.pool.Machines[0].Paused = !o.pool.Machines[0].Paused
	}
}

// editLedger forges claims, progress and refusals. It keeps the claims that are there: without them, tags that the
// pool has dropped are other writers', and those may fill a resource.
func (o *owner) editLedger() {
	m := &o.pool.Machines[o.IntN(len(o.pool.Machines))]
	owned, _ := ledger.Parse(m.Ledger)
	for _, key := range []string{"corp_id", o.respell("corp_id"), "corp_new", "cost_center", "back_up"} {
		owned.Tags[key] = &ledger.Entry{
			AnyValue: o.IntN(2) == 0, Recheck: oneOf(o.Rand, tags.Kinds, nil), New: o.IntN(2) == 0, Inherited: o.IntN(2) == 0, Reverts: oneOf(o.Rand, 0, 7, 1<<40),
			Values:    []ledger.Value{{Text: "theirs", By: oneOf(o.Rand, tags.ByPool, tags.ByEnforced), Dropped: o.IntN(2) == 0}},
			Displaced: kv{}, Found: map[string]ledger.Found{},
		}
		for _, resource := range owned.Resources {
			owned.Tags[key].Displaced[resource], owned.Tags[key].Found[resource] = "forged", ledger.Found{Value: "forged", Touched: true}
			owned.NoteRefusedSwap(resource, ledger.RefusedSwap{Reason: string(driver.PolicyDenied), Message: "forged"})
		}
	}
	text, _ := json.Marshal(owned)
	m.Ledger, o.stored[m.Name] = string(text), string(text)
}

// grow checks that MCM finds the new VM, which it does by its identity tags.
func (o *owner) grow() {
	name := fmt.Sprint("shoot-new", len(o.pool.Machines))
	o.launchRecorded(name)
	vm := o.World().Resources(name)[0]
	for key, value := range o.enforced[sim.VM] {
		if vm.Tags[key] != value {
			o.t.Fatalf("%s was launched with %v", name, vm.Tags)
		}
	}
	for _, r := range o.World().Resources(name) {
		if ignored := ignoredIn(r.Tags); len(ignored) > 0 {
			o.t.Fatalf("%s was launched with %v", r.ID, ignored)
		}
	}
	listed, err := o.client.ListMachines(o.t.Context(), &mcm.ListMachinesRequest{MachineClass: o.pool.MachineClass, Secret: o.secret})
	if err != nil || listed.MachineList[o.pool.Machines[len(o.pool.Machines)-1].ProviderID] != name {
		o.t.Fatalf("MCM does not find %s, which has %v: %v", name, vm.Tags, err)
	}
}

func ignoredIn(all kv) kv {
	ignored := maps.Clone(all)
	maps.DeleteFunc(ignored, func(key, _ string) bool { return !strings.HasPrefix(strings.ToLower(key), "corp_") })
	return ignored
}

func (o *owner) check(ignoredBefore map[string]kv) {
	o.t.Helper()
	for _, r := range o.resources() {
		if got := ignoredIn(r.Tags); !maps.Equal(got, ignoredBefore[r.ID]) {
			o.t.Fatalf("the ignored keys of %s went from %v to %v", r.ID, ignoredBefore[r.ID], got)
		}
		folded := kv{}
		for key, value := range r.Tags {
			folded[strings.ToLower(key)] = value
		}
		for key, value := range o.enforced[r.Kind] {
			if folded[key] != value {
				o.t.Fatalf("%s lacks %s=%s: %v\nledgers: %+v", r.ID, key, value, r.Tags, o.pool.Machines)
			}
		}
	}
}

func TestThereIsNoWayAroundThePolicy(t *testing.T) {
	for seed := range *policySeeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			onEachCloud(t, func(t *testing.T, a *account) {
				o := &owner{cluster: a.newCluster(t, "shoot", 1), Rand: rand.New(rand.NewPCG(uint64(seed), 0))}
				o.plant("corp_id", "theirs")
				ignored := map[string]kv{}
				for _, r := range o.resources() {
					ignored[r.ID] = ignoredIn(r.Tags)
				}
				o.editPool()
				o.editPolicy()
				for step := range 12 {
					for range 2 {
						oneOf(o.Rand, o.editPolicy, o.editPolicy, o.editPool, o.editPool, o.editClass, o.hold, o.editLedger, func() { o.restart() })()
					}
					if step%5 == 4 {
						o.grow()
					}
					// A forged count of reverts buys a contended key's rest, which ends by itself.
					for range 3 {
						o.sweep()
					}
					t.Logf("step %d: policy %q, labels %.200s, annotations %.300s", step, o.policy.Text, fmt.Sprint(o.pool.Labels), fmt.Sprint(o.pool.Annotations))
					o.check(ignored)
					a.World().ResetCounts()
					if got := o.sweep(); o.writes() > 0 {
						t.Fatalf("a converged pool took %d writes: %s", o.writes(), got["shoot-m0"].Message)
					}
				}
			})
		})
	}
}
