// Package tagcaller stands in for the tag controller in the providers' tests. Like the controller, it sends no user
// data, stores each ledger that the driver returns on its Machine, and calls again if the driver asks for that.
package tagcaller

import (
	"slices"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/router"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Update calls UpdateMachine. It may be called from any goroutine.
func Update(t *testing.T, d *router.Router, class *v1alpha1.MachineClass, secret *corev1.Secret, m *v1alpha1.Machine) *driver.UpdateMachineResponse {
	t.Helper()
	for {
		resp, err := d.UpdateMachine(t.Context(), &driver.UpdateMachineRequest{Machine: m, MachineClass: class, Secret: withoutUserData(secret)})
		if err != nil {
			t.Errorf("UpdateMachine of %s: %v", m.Name, err)
			return &driver.UpdateMachineResponse{}
		}
		storeLedger(m, resp)
		if resp.Reason != driver.LedgerNeeded {
			return resp
		}
	}
}

// UpdateAll calls UpdateMachines for machines whose nodeTemplates have the same annotations, and returns the results
// by the machines' names.
func UpdateAll(t *testing.T, d *router.Router, class *v1alpha1.MachineClass, secret *corev1.Secret, machines []*v1alpha1.Machine) map[string]*driver.UpdateMachineResponse {
	t.Helper()
	results := map[string]*driver.UpdateMachineResponse{}
	for left := slices.Clone(machines); len(left) > 0; {
		pool := driver.Pool{MachineClass: class, Annotations: left[0].Spec.NodeTemplateSpec.Annotations}
		for _, m := range left {
			pool.Machines = append(pool.Machines, driver.Member{
				Name: m.Name, UID: string(m.UID), ProviderID: m.Spec.ProviderID, Ledger: m.Annotations[tags.LedgerAnnotation],
			})
		}
		req := &driver.UpdateMachinesRequest{Secret: withoutUserData(secret), Pools: []driver.Pool{pool}}
		if err := d.UpdateMachines(t.Context(), req, func(r driver.Result) { results[r.Subject] = r.UpdateMachineResponse }); err != nil {
			t.Fatalf("UpdateMachines: %v", err)
		}
		for _, m := range left {
			storeLedger(m, results[m.Name])
		}
		left = slices.DeleteFunc(left, func(m *v1alpha1.Machine) bool { return results[m.Name].Reason != driver.LedgerNeeded })
	}
	return results
}

func withoutUserData(secret *corev1.Secret) *corev1.Secret {
	secret = secret.DeepCopy()
	delete(secret.Data, driver.UserDataKey)
	return secret
}

func storeLedger(m *v1alpha1.Machine, resp *driver.UpdateMachineResponse) {
	if resp.Ledger != "" {
		m.Annotations[tags.LedgerAnnotation] = resp.Ledger
	}
}
