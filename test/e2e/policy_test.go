package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/router"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

func (e *env) setPolicy(text string) {
	e.t.Helper()
	e.must(e.SetPolicy(e.ctx, text))
}

func TestThePolicyIsLiveAtLaunchAndInPlace(t *testing.T) {
	onEveryCloud(t, func(e *env) {
		example, err := os.ReadFile(filepath.Join("..", "..", "kubernetes", "policy", "policy.yaml"))
		e.must(err)
		e.setPolicy(string(example))
		if e.cloudName == "azure" {
			e.start(e.serve(router.New(nil, e.provider())))
		} else {
			e.start()
		}
		e.must(e.pool.Create(e.ctx, e.pool.Class(nil), 1, labels(kv{pathKey + "env": "prod"})))
		e.waitFor(driver.TagRequired, `"owner"`)
		e.waitMetric(`mcm_tag_sync_machines{reason="TagRequired"}`, 1)
		e.wantTags(kv{"cost-center": "4711", "cluster": "harbor-" + e.pool.Name, "env": "prod"})
		if vm := e.resources(e.first().Name)[0]; vm.Version > 0 {
			e.t.Errorf("the VM was not born with its tags: %v", vm.Tags)
		}

		e.t.Log("an edit lands on a paused pool, whose own entry is denied")
		e.edit(func(t *stack.Template) {
			t.Labels[pathKey+"cost-center"], t.Annotations[tags.SyncAnnotation] = "1", "paused"
		})
		e.setPolicy("enforced: {vm: {cost-center: 007}}")
		e.waitFor(driver.PolicyDenied, "cost-center=007")
		e.wantTags(kv{"cost-center": "007"}, "cluster", "backup")

		e.t.Log("an unreadable policy writes nothing, and a new VM gets the last readable one")
		e.world.ResetCounts()
		e.setPolicy("\nenforce: {}")
		e.waitFor(driver.PolicyInvalid, "line 2: enforce")
		e.scale(2)
		e.waitFor(driver.PolicyInvalid)
		e.waitMetric(`mcm_tag_sync_machines{reason="PolicyInvalid"}`, 2)
		e.wantTags(kv{"cost-center": "007", "env": "prod"})
		e.wantNoCalls(sim.TagWrite)
		e.eventually(func() error {
			events, err := e.Core.CoreV1().Events(e.Namespace).List(e.ctx, metav1.ListOptions{FieldSelector: "reason=PolicyInvalid"})
			if err == nil && (len(events.Items) != 1 || events.Items[0].InvolvedObject.Name != tags.PolicySecret) {
				err = fmt.Errorf("the events are %v", events.Items)
			}
			return err
		})
	})
}

func TestTagsOnlyAppliesThePolicy(t *testing.T) {
	e := newEnv(t, "aws")
	e.start("--leader-elect=false")
	e.createPool(2, stack.Template{}, nil)
	e.sidecar.Kill()
	e.startSidecar("--tags-only")
	e.setPolicy("enforced: {vm: {cost-center: '${namespace}'}}")
	e.waitFor(driver.Synced)
	e.wantTags(kv{"cost-center": e.Namespace})

	t.Log("a missing Secret removes nothing, and an empty policy does")
	e.must(e.Core.CoreV1().Secrets(e.Namespace).Delete(e.ctx, tags.PolicySecret, metav1.DeleteOptions{}))
	e.waitFor(driver.Synced)
	e.wantTags(kv{"cost-center": e.Namespace})
	e.setPolicy("{}")
	e.waitFor(driver.Synced)
	e.wantTags(nil, "cost-center")
}

func TestAValueThatADefaultKeepsCompliesAndPassesNoGateForTheDefault(t *testing.T) {
	e := newEnv(t, "aws")
	e.start()
	e.createPool(1, labels(nil), nil)
	machine := e.first().Name
	e.setInCloud(machine, "team", "database")
	e.setPolicy("defaults: {vm: {team: platform}}")
	e.waitFor(driver.Synced, `kept "team=database"`)
	e.wantStatus("--require team", 0)
	e.wantStatus("--require team=platform", 1, "before the default came")
	e.sidecar.Kill()

	e.wantStates(e.auditJSON(0), machine, "team", onAll("kept")...)
	e.look(1, "audit", "--require", "team=platform")
	e.setPolicy("defaults: {vm: {team: platform}}\nrequired: {team: 'plat.*'}")
	e.look(1, "audit")
}
