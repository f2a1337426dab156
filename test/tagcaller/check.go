package tagcaller

import (
	"encoding/json"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Pool returns a pool that asks for these tags, as driver check would pass it.
func Pool(name string, class *v1alpha1.MachineClass, requested map[string]string, machines ...*v1alpha1.Machine) driver.Pool {
	pool := driver.Pool{MachineClass: class, Labels: map[string]string{tags.PoolLabel: name}}
	if len(requested) > 0 {
		text, _ := json.Marshal(requested)
		pool.Annotations = map[string]string{tags.VM.MapAnnotation(): string(text)}
	}
	for _, m := range machines {
		pool.Machines = append(pool.Machines, driver.Member{Name: m.Name, ProviderID: m.Spec.ProviderID})
	}
	return pool
}

// PoolsOf returns a pool for each class, with its name and without tags or machines.
func PoolsOf(classes ...*v1alpha1.MachineClass) (pools []driver.Pool) {
	for _, class := range classes {
		pools = append(pools, Pool(class.Name, class, nil))
	}
	return pools
}
