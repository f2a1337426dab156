package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/azuresim"
	"github.com/mcm-driver/mcm-driver/test/sim/gcpsim"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

func TestBadEntriesAreNamedAndLoseNothing(t *testing.T) {
	onEveryCloud(t, func(e *env) {
		e.start()
		e.createPool(1, labels(kv{pathKey + "kept": "1"}), nil)
		name := e.first().Name
		identity := maps.Clone(e.resources(name)[0].Tags)
		delete(identity, "kept")
		reserved := kv{"aws": "Name", "azure": "kubernetes.io-role-master", "gcp": "k8s-cluster-name"}[e.cloudName]

		for i, bad := range []struct{ key, value, mention string }{
			{domainKey + reserved, "other", "reserved"},
			{domainKey + "long", strings.Repeat("x", 257), "257 characters"},
			{"vm.tags.provider.gardener.cloud/kept", "1", `did you mean "` + domainKey + `kept"`},
			{"provider.gardener.cloud/vm-tags", `{"kept": "1"`, "neither JSON nor YAML"},
		} {
			good := fmt.Sprintf("good%d", i)
			e.edit(func(t *stack.Template) {
				t.Labels = kv{pathKey + good: "1"}
				t.Annotations = kv{bad.key: bad.value}
			})
			e.waitFor(driver.InvalidTag, bad.key, bad.mention)
			e.waitEvent("Warning", "InvalidTag", bad.key)
			e.wantTags(kv{"kept": "1", "good0": "1", good: "1"}, "long")
			e.must(has(e.resources(name)[0].Tags, identity))
		}

		e.t.Log("a broken record is left as it is, and removes nothing")
		record := e.first().Annotations[tags.LedgerAnnotation]
		e.annotate(name, tags.LedgerAnnotation, record[1:])
		e.edit(func(t *stack.Template) { t.Annotations = nil })
		e.waitFor(driver.InvalidTag, tags.LedgerAnnotation)
		e.wantTags(kv{"kept": "1"})
		e.must(has(e.first().Annotations, kv{tags.LedgerAnnotation: record[1:]}))

		e.annotate(name, tags.LedgerAnnotation, record)
		e.waitFor(driver.Synced)
		e.wantTags(kv{"good3": "1"}, "kept", "good0", "good1", "good2")
	})
}

func TestTheCloudsRefusalsFailOnlyTheirKey(t *testing.T) {
	onEveryCloud(t, func(e *env) {
		e.start()
		e.createPool(1, labels(kv{pathKey + "costcentre": "4711"}), nil)
		e.world.Refuse("odd", sim.Invalid)
		e.world.Refuse("cost-center", sim.Policy)

		e.edit(func(t *stack.Template) { t.Labels[pathKey+"odd"], t.Labels[pathKey+"plain"] = "1", "1" })
		e.waitFor(driver.InvalidTag, `"odd"`)
		e.wantTags(kv{"plain": "1"}, "odd")

		e.t.Log("a refused rename keeps the old tag; the reason changes while the status does not")
		e.edit(func(t *stack.Template) { t.Labels = kv{pathKey + "cost-center": "4711", pathKey + "plain": "1"} })
		e.waitFor(driver.PolicyDenied, `"cost-center"`)
		e.wantTags(kv{"costcentre": "4711"}, "cost-center")

		e.t.Log("the pool still scales, one VM per Machine")
		e.scale(2)
		e.waitFor(driver.PolicyDenied, `"cost-center"`)
		e.wantTags(kv{"plain": "1"}, "cost-center")
		e.wantOneVMEach()
		e.wantNoRetries()
	})
}

// wantNoRetries shows that a fault waits for the next resync. Its clock is MCM's own: a plain label takes at
// least one five-second retry to follow another, while a prompt retry of ours would come after one second.
func (e *env) wantNoRetries() {
	e.t.Helper()
	e.waitForNodeSync()
	e.world.ResetCounts()
	const periodic = "after 10m0s, reason: periodic reconcile"
	seen := strings.Count(e.sidecar.Log(), periodic)
	e.setLabel("plain-label", "1")
	e.waitForNodeSync()
	e.eventually(func() error {
		log := e.sidecar.Log()
		if strings.Count(log, periodic) <= seen || strings.LastIndex(log, periodic) < strings.LastIndex(log, "machine ALTs have been reconciled") {
			return errors.New("MCM has not come back to the Machine")
		}
		return nil
	})
	e.wantNoCalls(sim.Read, sim.TagWrite)
}

func TestARoleThatTagsOnlyAtLaunch(t *testing.T) {
	onEveryCloud(t, func(e *env) {
		e.world.FailCalls(sim.TagWrite, sim.Denied)
		e.start()
		e.createPool(1, labels(kv{pathKey + "team": "blue"}), nil)
		e.setLabel(pathKey+"team", "green")
		e.waitFor(driver.PermissionDenied, kv{"aws": "ec2:CreateTags", "azure": "/write", "gcp": "compute.instances.setLabels"}[e.cloudName])
		e.wantTags(kv{"team": "blue"})
		e.wantNoRetries()
	})
}

// fill takes all free slots of a resource.
func (e *env) fill(tags kv) {
	limit := map[string]int{"aws": 50, "azure": 50, "gcp": 64}[e.cloudName]
	for i := 0; len(tags) < limit; i++ {
		tags[fmt.Sprint("filler", i)] = "1"
	}
}

func TestAFullResourceKeepsWhatItHas(t *testing.T) {
	onEveryCloud(t, func(e *env) {
		e.start()
		e.createPool(1, labels(kv{pathKey + "old": "1"}), nil)
		vm := e.resources(e.first().Name)[0].ID
		e.world.EditTags(vm, e.fill)
		e.edit(func(t *stack.Template) { t.Labels = kv{pathKey + "a": "1", pathKey + "b": "1"} })
		e.waitFor(driver.TagLimitExceeded, `"a", "b" on VM`)
		e.must(has(e.resource(vm).Tags, kv{"old": "1", "filler0": "1"}, "a", "b"))
		e.must(has(e.resources(e.first().Name)[1].Tags, kv{"a": "1", "b": "1"}, "old"))

		e.t.Log("new keys that all fit take the slots of the dropped ones")
		e.dropLabel(pathKey + "b")
		e.waitFor(driver.Synced)
		e.wantTags(kv{"a": "1"}, "b", "old")
	})
}

func TestAMissingVMFailsOnlyItself(t *testing.T) {
	e := newEnv(t, "azure")
	e.start()
	e.createPool(3, stack.Template{}, nil)
	gone := e.first().Name
	e.cloud.RemoveVM(gone)
	e.setLabel(pathKey+"team", "blue")
	e.everyMachine(func(machine *v1alpha1.Machine) error {
		if machine.Name == gone {
			return e.reports(machine, driver.VMNotFound)
		}
		return errors.Join(e.reports(machine, driver.Synced, "1 tag"), e.tagged(machine.Name, kv{"team": "blue"}))
	})
}

func TestABadClassOrSecretNamesTheField(t *testing.T) {
	onEveryCloud(t, func(e *env) {
		e.start()
		e.createPool(1, stack.Template{}, nil)
		field := kv{"aws": "region", "azure": "resourceGroup", "gcp": "zone"}[e.cloudName]
		rename := func(from, to string) {
			e.must(e.pool.EditClass(e.ctx, func(class *v1alpha1.MachineClass) {
				class.ProviderSpec.Raw = bytes.ReplaceAll(class.ProviderSpec.Raw, []byte(`"`+from+`":`), []byte(`"`+to+`":`))
			}))
		}
		rename(field, "misspelt")
		// The class and the Machine arrive by separate watches, so edit until the sidecar has both.
		for i := 0; !strings.Contains(e.sidecar.Log(), "cannot be used") && i < 100; i++ {
			e.setLabel(pathKey+"round", fmt.Sprint(i))
			e.waitCopied(kv{pathKey + "round": fmt.Sprint(i)})
		}
		e.waitFor(driver.CloudError, "providerSpec."+field)

		e.t.Log("mending the class is enough, and an unknown field gets one warning")
		rename("misspelt", "novelty\":1,\""+field)
		e.waitFor(driver.Synced)
		e.setLabel(pathKey+"team", "blue")
		e.waitFor(driver.Synced)
		e.waitEvent("Warning", "UnknownField", "providerSpec.novelty")
		if events := e.events("UnknownField", "novelty"); len(events) != 1 || events[0].Count != 1 {
			e.t.Errorf("want one warning, got %v", events)
		}

		e.setCredentials(nil)
		e.waitFor(driver.CloudError, kv{"aws": "accessKeyID", "azure": "subscriptionID", "gcp": "serviceaccount.json"}[e.cloudName])

		e.t.Log("a token file outside the allow-list is refused")
		file := filepath.Join(e.t.TempDir(), "token")
		e.must(os.WriteFile(file, []byte("not-for-this-cluster"), 0o600))
		data := e.Credentials()
		if server, ok := e.cloud.(*gcpsim.Server); ok {
			data = server.WorkloadIdentitySecret(file, false)
		} else {
			delete(data, "clientSecret")
			data["workloadIdentityTokenFile"], data["roleARN"] = []byte(file), []byte("arn:aws:iam::000000000000:role/nodes")
		}
		e.world.ResetCounts()
		e.setCredentials(data)
		e.waitFor(driver.CloudError, "--allow-token-files")
		e.wantNoCalls()
	})
}

func TestAWriterThatKeepsRevertingIsNotFought(t *testing.T) {
	e := newEnv(t, "gcp")
	e.start(fastSweeps)
	e.createPool(1, labels(kv{pathKey + "owner": "us"}), nil)
	vm := e.resources(e.first().Name)[0].ID
	revert := func() { e.world.EditTags(vm, func(tags kv) { tags["owner"] = "them" }) }
	e.world.ResetCounts()
	// A write may land only when its operation is polled.
	stop := e.world.Intercept(sim.Hook{After: func(sim.Call) {
		if e.resource(vm).Tags["owner"] == "us" {
			revert()
		}
	}})
	start := e.waitMetric(sweepsSeries, 0)
	revert()
	e.waitFor(driver.Contended, `"owner" on VM`)
	e.sweep(8)
	// Three repairs, then one more try after each rest of six sweeps. On a busy host, many more than eight have passed.
	counts, sweeps := e.world.Counts(), int(e.waitMetric(sweepsSeries, 0)-start)
	if counts.Of(sim.TagWrite) > 4+sweeps/6 {
		t.Errorf("the writer was fought for %d sweeps: %v", sweeps, counts.Calls)
	}
	stop()
	e.waitFor(driver.Synced)
	e.wantTags(kv{"owner": "us"})
}

func TestALongWaitShowsAsPending(t *testing.T) {
	onEveryCloud(t, func(e *env) {
		e.start()
		e.createPool(1, stack.Template{}, nil)
		mend := e.world.FailCalls(sim.TagWrite, sim.Throttle)
		e.setLabel(pathKey+"team", "blue")
		e.waitFor(driver.Pending, "rate limits")
		mend()
		e.waitFor(driver.Synced)
		e.wantTags(kv{"team": "blue"})
		e.waitMetric(`mcm_tag_sync_throttled_total{provider="`+e.cloudName+`"}`, 1)
	})
}

func TestAzureWithoutTheTagsAPIRetagsTheVMAlone(t *testing.T) {
	e := newEnv(t, "azure")
	e.cloud.(*azuresim.Server).DenyTagsAPI(true)
	e.start()
	e.createPool(1, labels(kv{pathKey + "old": "1"}), nil)
	e.edit(func(t *stack.Template) { t.Labels = kv{pathKey + "new": "1"} })
	e.waitFor(driver.PermissionDenied, "Microsoft.Resources/tags/write")
	resources := e.resources(e.first().Name)
	e.must(has(resources[0].Tags, kv{"new": "1"}, "old"))
	for _, r := range resources[1:] {
		e.must(has(r.Tags, kv{"old": "1"}, "new"))
	}
}

func TestABurstOfEventsCostsOneWrite(t *testing.T) {
	e := newEnv(t, "aws")
	e.start()
	e.createPool(1, stack.Template{}, nil)
	name := e.first().Name
	before := e.resources(name)
	arrived, release := e.stall(sim.Read)
	e.setLabel(pathKey+"team", "blue")
	e.await(arrived, "the read")
	for i := range 200 {
		e.annotate(name, "example.com/noise", fmt.Sprint(i))
	}
	release()
	e.waitFor(driver.Synced)
	e.waitForNodeSync()
	for i, r := range e.resources(name) {
		if r.Version != before[i].Version+1 {
			t.Errorf("%s %s was written %d times", r.Kind, r.ID, r.Version-before[i].Version)
		}
	}
}
