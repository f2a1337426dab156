package e2e

import (
	"fmt"
	"testing"

	"github.com/mcm-driver/mcm-driver/test/stack"
)

func TestOneListingServesAllClassesOfACluster(t *testing.T) {
	onEveryCloud(t, func(e *env) {
		for i := range 12 {
			pool := e.Pool(fmt.Sprint("empty", i))
			e.must(pool.Create(e.ctx, pool.Class(kv{"pool": fmt.Sprint(i)}), 0, stack.Template{}))
		}
		orphan := e.pool.Name + "-orphan"
		e.cloud.AddUpstreamVM(orphan, e.cloud.Spec(e.Namespace, nil))
		// MCM makes one sweep when it starts.
		e.start()
		e.eventually(func() error {
			if left := e.resources(orphan); len(left) > 0 {
				return fmt.Errorf("the orphan still has %v", left)
			}
			return nil
		})
		e.waitLog(e.sidecar, "reconcileClusterMachineSafetyOrphanVMs: End")
		series := fmt.Sprintf(`mcm_cloud_api_driver_request_duration_seconds_count{operation="list_machine",provider=%q}`, e.cloudName)
		if listings := e.waitMetric(series, 1); listings != 1 {
			e.t.Errorf("the sweep took %v listings", listings)
		}
	})
}
