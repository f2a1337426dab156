package e2e

import (
	"fmt"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/awssim"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

func TestALaunchKeepsARequiredTagBesideARefusedOne(t *testing.T) {
	onEveryCloud(t, func(e *env) {
		e.world.Require("fund", true)
		e.world.Refuse("stage", sim.Policy)
		e.start()
		e.must(e.pool.Create(e.ctx, e.pool.Class(nil), 2, labels(kv{pathKey + "fund": "42", pathKey + "stage": "trail"})))
		e.waitFor(driver.PolicyDenied, `"stage"`)
		e.wantTags(kv{"fund": "42"}, "stage")
		e.wantOneVMEach()

		e.t.Log("if no launch gets through, the Machine shows both refusals")
		e.pool = e.Pool("unfunded")
		e.world.Require("project", true)
		e.must(e.pool.Create(e.ctx, e.pool.Class(nil), 1, labels(kv{pathKey + "fund": "42", pathKey + "stage": "trail"})))
		e.everyMachine(func(m *v1alpha1.Machine) error {
			said, state := m.Status.LastOperation.Description, m.Status.LastKnownState
			if !containsAll(said, []string{"stage", "lastKnownState"}) || !containsAll(state, []string{"with fewer tags: "}) || e.world.Launches(m.Name) > 0 {
				return fmt.Errorf("%d launches, and the Machine says %q and %q", e.world.Launches(m.Name), said, state)
			}
			return nil
		})
	})
}

func TestAVMThatDiesBeforeItsNodeJoinsShowsTheCloudsReason(t *testing.T) {
	onEveryCloud(t, func(e *env) {
		// On AWS a death at once fails the launch itself, so there the VM dies after it was first read.
		ec2, diesLater := e.cloud.(*awssim.Server)
		if !diesLater {
			e.world.FailLaunches(func(string) sim.LaunchFault { return sim.DiesAtOnce })
		}
		e.Kubelet.Hold()
		e.start()
		e.must(e.pool.Create(e.ctx, e.pool.Class(nil), 1, stack.Template{}))
		if diesLater {
			e.waitMetric(`mcm_tag_sync_machines{reason="Synced"}`, 1)
			e.waitForSize(1)
			ec2.CrashVM(e.first().Name)
		}
		cause := kv{"aws": "Server.InternalError", "azure": "InternalOperationError", "gcp": "because of an internal error"}[e.cloudName]
		e.everyMachine(func(m *v1alpha1.Machine) error {
			if c := condition.Find(m.Status.Conditions); c.Reason != string(driver.VMNotFound) || !containsAll(c.Message, []string{cause}) {
				return fmt.Errorf("the condition is %s: %s", c.Reason, c.Message)
			}
			return nil
		})
		e.waitEvent("Warning", string(driver.VMNotFound), cause)
	})
}
