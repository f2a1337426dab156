package e2e

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machineutils"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

// captured is a machine as a driver with ledgers of format 1 left it.
type captured struct {
	Machine      v1alpha1.Machine
	Node         corev1.Node
	ProviderSpec runtime.RawExtension
}

// restore recreates a captured Machine and its Node for a new VM, and returns the Machine's name. Only what
// identifies the objects is changed.
func (e *env) restore(c *captured, suffix string, onResources kv) string {
	e.t.Helper()
	name := e.pool.Name + "-" + suffix
	providerID, nodeName := e.cloud.AddUpstreamVM(name, c.ProviderSpec.Raw)
	for _, r := range e.resources(name) {
		e.world.EditTags(r.ID, func(tags kv) { maps.Copy(tags, onResources) })
	}
	if e.cloudName == "gcp" {
		vm := e.resources(name)[0]
		e.world.Do(func(s *sim.State) { s.Get(vm.ID).NetworkTags = append(slices.Clone(vm.NetworkTags), "team-web") })
	}

	node := c.Node.DeepCopy()
	node.Name, node.UID, node.ResourceVersion, node.Spec.ProviderID = nodeName, "", "", providerID
	node.Labels[machineutils.MachineLabelKey] = name
	// An agent has since removed one of the two initial taints.
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == "example.com/cni" })
	// The API server had recorded the labels from the cloud under the name of the program.
	_, err := e.Core.CoreV1().Nodes().Create(e.ctx, node, metav1.CreateOptions{FieldManager: "driver"})
	e.must(err)

	machine := c.Machine.DeepCopy()
	machine.Name, machine.Namespace, machine.UID, machine.ResourceVersion, machine.OwnerReferences = name, e.Namespace, "", "", nil
	machine.Labels["name"], machine.Labels[v1alpha1.NodeLabelKey] = e.pool.Name, nodeName
	machine.Spec.ProviderID, machine.Spec.Class.Name = providerID, e.pool.Name
	machine, err = e.machineClient().Create(e.ctx, machine, metav1.CreateOptions{})
	e.must(err)
	machine.Status = c.Machine.Status
	_, err = e.machineClient().UpdateStatus(e.ctx, machine, metav1.UpdateOptions{})
	e.must(err)
	return name
}

// waitMigrated waits until each Machine has a ledger of format 2, and reports that revision as synced.
func (e *env) waitMigrated(mention string) {
	e.t.Helper()
	e.everyMachine(func(m *v1alpha1.Machine) error {
		revision := ledger.RevisionOf(m.Annotations[tags.LedgerAnnotation])
		if echoed := condition.RequestOf(condition.Find(m.Status.Conditions)).Revision; revision == 0 || echoed != revision {
			return fmt.Errorf("the ledger has revision %d, and the condition %d", revision, echoed)
		}
		return e.reports(m, driver.Synced, mention)
	})
}

func TestMachinesWithALedgerOfFormat1AreTakenOver(t *testing.T) {
	onEveryCloud(t, func(e *env) {
		const allow = "--allow-network-tags=team-*"
		var c captured
		text, err := os.ReadFile("testdata/format1/" + e.cloudName + ".yaml")
		e.must(err)
		e.must(yaml.Unmarshal(text, &c))
		class := e.pool.Class(nil)
		class.ProviderSpec = c.ProviderSpec
		_, err = e.Machines.MachineV1alpha1().MachineClasses(e.Namespace).Create(e.ctx, class, metav1.CreateOptions{})
		e.must(err)
		converged := kv{"team": "blue", "cost": "4711", "tier": "gold", "unlisted": "theirs"}
		e.restore(&c, "converged", converged)
		e.waitForSize(1)
		e.wantStatus("", 0, "Synced Synced")

		e.start(allow, fastSweeps)
		e.waitMigrated("3 tags")
		e.sweep(2)
		e.wantNoCalls(sim.TagWrite, sim.Create, sim.Delete)
		e.wantTags(converged)
		e.wantStatus("", 0, "Synced Synced")
		e.everyNode(func(node *corev1.Node) error {
			return has(node.Labels, kv{domainKey + "cost": "4711"}, capacityType, zoneID)
		})
		e.must(tainted(e.node(e.first()), "example.com/cache:NoSchedule"))
		e.must(has(e.first().Annotations, kv{"provider.gardener.cloud/created-with-taints": c.Machine.Spec.NodeTemplateSpec.Annotations[initialTaints]}))
		if events := slices.Concat(e.events("TagOverwritten"), e.events("TagDriftRepaired"), e.events("TagReleased")); len(events) > 0 {
			e.t.Errorf("the upgrade raised %s: %s", events[0].Reason, events[0].Message)
		}

		e.t.Log("a listed key that is not requested goes whatever it holds, unless the ledger had been migrated")
		e.sidecar.Kill()
		migrated, outdated := e.first().Name, e.restore(&c, "outdated", converged)
		for _, name := range []string{migrated, outdated} {
			e.world.EditTags(e.resources(name)[0].ID, func(tags kv) { tags["cost"] = "9999" })
			e.must(stack.Update(e.ctx, e.machineClient(), name, func(m *v1alpha1.Machine) {
				m.Spec.NodeTemplateSpec.Labels = kv{pathKey + "team": "blue"}
			}))
		}
		e.waitForSize(2)
		e.startSidecar(allow)
		e.waitMigrated("2 tags")
		e.wantTags(kv{"team": "blue", "tier": "gold", "unlisted": "theirs"})
		e.must(e.tagged(outdated, nil, "cost"))
		e.must(has(e.resources(migrated)[0].Tags, kv{"cost": "9999"}))
		e.must(has(e.resources(migrated)[1].Tags, nil, "cost"))
		if network := e.resources(outdated)[0].NetworkTags; slices.Contains(network, "team-web") {
			e.t.Errorf("the network tags are %v", network)
		}
	})
}
