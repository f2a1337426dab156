package clouds

import (
	"encoding/json"
	"maps"
	"testing"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
)

func TestClassesShareAListScopeOnlyIfTheyListTheSameVMs(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "docks", 2)
		class := c.pool.MachineClass
		list := func() (scope string, vms kv) {
			if resp, err := c.client.ListMachines(t.Context(), &mcm.ListMachinesRequest{MachineClass: class, Secret: c.secret}); err == nil {
				vms = resp.MachineList
			}
			return c.client.ListScope(t.Context(), class), vms
		}
		original := class.ProviderSpec.Raw
		scope, vms := list()
		if scope == "" || len(vms) != 2 {
			t.Fatalf("the scope %q lists %v", scope, vms)
		}
		class.ProviderSpec.Raw = a.Spec("docks", kv{"pool": "other"})
		if other, _ := list(); other != scope {
			t.Errorf("another pool of the cluster has the scope %s, want %s", other, scope)
		}
		class.ProviderSpec.Raw = a.Spec("meadow", nil)
		if other, _ := list(); other == scope {
			t.Errorf("another cluster has the same scope %s", scope)
		}

		var fields map[string]json.RawMessage
		if err := json.Unmarshal(original, &fields); err != nil {
			t.Fatal(err)
		}
		for field := range fields {
			class.ProviderSpec.Raw = original
			c.editClass(func(spec map[string]json.RawMessage) { delete(spec, field) })
			if other, listed := list(); other == scope && !maps.Equal(listed, vms) {
				t.Errorf("without %s, a class has the same scope and lists %v, not %v", field, listed, vms)
			}
		}
	})
}
