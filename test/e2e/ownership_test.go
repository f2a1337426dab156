package e2e

import (
	"encoding/json"
	"path"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

// wantPlan runs plan on what the cluster holds.
func (e *env) wantPlan(wantCode int, mentions ...string) {
	e.t.Helper()
	input := e.kubectl("", "get", "machinedeployments,machineclasses", "-n", e.Namespace, "-o", "yaml")
	if output, code := e.command(input, "plan", "-f", "-"); code != wantCode || !containsAll(output, mentions) {
		e.t.Fatalf("plan exited with %d, want %d and %q:\n%s", code, wantCode, mentions, output)
	}
}

func TestAMisspeltFieldOrKeyRemovesNothing(t *testing.T) {
	onEveryCloud(t, func(e *env) {
		e.start()
		e.createPool(1, labels(kv{domainKey + "owner": "jo"}), kv{"tier": "gold"})
		e.wantPlan(0)
		e.world.ResetCounts()

		const misspeltKey = "vm.tag.gardener.cloud/owner"
		e.edit(func(t *stack.Template) { t.Labels = kv{misspeltKey: "jo"} })
		e.waitFor(driver.InvalidTag, misspeltKey, domainKey+"owner")
		e.wantPlan(1, misspeltKey, domainKey+"owner")
		e.wantNoCalls(sim.TagWrite)

		field, misspelt := "tags", "tag"
		if e.cloudName == "gcp" {
			field, misspelt = "labels", "label"
		}
		e.must(e.pool.EditClass(e.ctx, func(class *v1alpha1.MachineClass) {
			var spec map[string]json.RawMessage
			e.must(json.Unmarshal(class.ProviderSpec.Raw, &spec))
			spec[misspelt] = spec[field]
			delete(spec, field)
			raw, err := json.Marshal(spec)
			e.must(err)
			class.ProviderSpec.Raw = raw
		}))
		e.waitFor(driver.InvalidTag, "providerSpec."+misspelt, `"`+field+`"`)
		e.edit(func(t *stack.Template) { t.Labels = kv{domainKey + "owner": "jo"} })
		e.waitFor(driver.InvalidTag, "providerSpec."+misspelt)
		e.wantPlan(1, "providerSpec."+misspelt, `"`+field+`"`)
		e.wantNoCalls(sim.TagWrite)
		e.wantTags(kv{"owner": "jo", "tier": "gold"})
	})
}

func TestADeletedLedgerIsRebuiltWithoutASweep(t *testing.T) {
	e := newEnv(t, "gcp")
	e.start()
	e.createPool(1, labels(kv{pathKey + "team": "blue"}), nil)
	e.kubectl("", "annotate", "machines", "--all", "-n", e.Namespace, tags.LedgerAnnotation+"-")
	// The cache may still show the deleted ledger, which is not the one to wait for.
	e.annotate(e.first().Name, "example.com/after", "deletion")
	e.everyMachine(func(m *v1alpha1.Machine) error { return has(m.Annotations, kv{"example.com/after": "deletion"}) })
	e.wantClaims(kv{"team": "blue"})
	e.dropLabel(pathKey + "team")
	e.waitFor(driver.Synced)
	e.wantTags(nil, "team")
}

func TestOnlyAnOverwriteIsAnnouncedAcrossARestart(t *testing.T) {
	e := newEnv(t, "azure")
	e.start()
	e.createPool(1, labels(kv{pathKey + "team": "blue"}), nil)
	resources := e.resources(e.first().Name)
	for _, r := range resources {
		e.world.EditTags(r.ID, func(tags kv) { tags["cost"], tags["last"] = "theirs", "theirs" })
	}
	killed := e.killOnceWritten("cost", "ours")
	e.edit(func(t *stack.Template) { t.Labels[pathKey+"cost"], t.Labels[pathKey+"team"] = "ours", "green" })
	e.await(killed, "the crash")
	e.startSidecar()
	e.waitFor(driver.Synced)
	e.wantTags(kv{"cost": "ours", "team": "green"})
	for _, r := range resources {
		e.waitEvent("Normal", "TagOverwritten", `"cost" from "theirs" to "ours"`, r.Kind.String()+" "+path.Base(r.ID))
	}

	// Events are sent in order, so none about the ordinary edit can follow this one.
	e.setLabel(pathKey+"last", "ours")
	e.waitEvent("Normal", "TagOverwritten", `"last"`)
	if events := append(e.events("TagOverwritten", `"team"`), e.events("TagDriftRepaired")...); len(events) > 0 {
		t.Errorf("an ordinary edit was announced: %s: %s", events[0].Reason, events[0].Message)
	}
}

func TestAPauseStopsARemovalThatIsStillReading(t *testing.T) {
	e := newEnv(t, "aws")
	e.start()
	e.createPool(1, labels(kv{pathKey + "team": "blue"}), nil)
	e.world.ResetCounts()
	arrived, release := e.stall(sim.Read)
	e.dropLabel(pathKey + "team")
	e.await(arrived, "the read")
	e.edit(func(t *stack.Template) {
		t.Labels[pathKey+"team"], t.Annotations[tags.SyncAnnotation] = "blue", "paused"
	})
	// MCM's part of the sidecar shares our cache, so the Node shows when the edit has arrived there.
	e.everyNode(func(node *corev1.Node) error { return has(node.Annotations, kv{tags.SyncAnnotation: "paused"}) })
	release()
	e.waitFor(driver.Synced)
	e.wantTags(kv{"team": "blue"})
	e.wantNoCalls(sim.TagWrite)
}
