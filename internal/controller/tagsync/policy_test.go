package tagsync_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	machineclient "github.com/gardener/machine-controller-manager/pkg/client/clientset/versioned/typed/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/controller/tagsync"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/fakecluster"
)

func (f *fixture) createPolicy(text string) {
	f.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: tags.PolicySecret}, Data: map[string][]byte{tags.PolicyKey: []byte(text)}})
}

func (f *fixture) editPolicy(text string) {
	fakecluster.Edit(f.Cluster, tags.PolicySecret, func(s *corev1.Secret) { s.Data[tags.PolicyKey] = []byte(text) })
	advance(moment)
}

func TestAPolicyEditTakesOnePassForAllPools(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.addPool("db", "main", 20)
		f.createPolicy("enforced: {vm: {cost: 1}}")
		f.converge()
		before := condition.RequestOf(f.onMachine("db-7"))
		f.editPolicy("enforced: {vm: {cost: 2}}")
		f.wantPasses(21)
		if after := condition.RequestOf(f.onMachine("db-7")); after.Digest == before.Digest {
			t.Errorf("the condition is still about %s", after)
		}

		t.Log("machines do not care about comments and volumes")
		f.Patches()
		f.editPolicy("# why\nenforced: {vm: {cost: '2'}, volume: {cost: 2}}")
		f.wantPasses()
		f.wantWrites(0, 0, 0)
	})
}

func TestANoticeReachesTheConditionsWithoutAPass(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.addPool("db", "main", 2)
		f.createPolicy("enforced: {vm: {cost: 1}}")
		f.converge()
		plain := f.onMachine("db-1")
		for notice, want := range map[string]string{"one": "; note: one", "two\x1b": "; note: " + tags.Printable("two\x1b"), "": ""} {
			fakecluster.Edit(f.Cluster, tags.PolicySecret, func(s *corev1.Secret) { s.Data[tags.NoticeKey] = []byte(notice) })
			advance(moment)
			got := f.onMachine("db-1")
			if condition.Text(got) != condition.Text(plain)+want || got.Reason != plain.Reason || condition.RequestOf(got) != condition.RequestOf(plain) {
				t.Errorf("with the notice %q the condition is %s: %s", notice, got.Reason, got.Message)
			}
		}
		f.wantPasses()
	})
}

// slowLedgers takes half a second for each ledger, as a client at its rate limit would.
type slowLedgers struct {
	machineclient.MachineInterface
}

func (c slowLedgers) Patch(ctx context.Context, name string, kind types.PatchType, data []byte, opts metav1.PatchOptions, sub ...string) (*v1alpha1.Machine, error) {
	time.Sleep(500 * time.Millisecond)
	return c.MachineInterface.Patch(ctx, name, kind, data, opts, sub...)
}

func TestAPolicyEditWaitsForTheLedgersOfAllPools(t *testing.T) {
	const pools, size = 10, 18
	scenario(t, func(f *fixture) {
		for i := range pools {
			f.addPool(fmt.Sprint("db", i), "main", size)
		}
		f.converge(func(c *tagsync.Config) { c.LedgerClient = slowLedgers{c.LedgerClient} })
		f.createPolicy("enforced: {vm: {cost: 1}}")
		advance(time.Minute)
		f.wantPasses(pools*size + 1)

		t.Log("a pool's own edit does not wait with it")
		f.editPolicy("enforced: {vm: {cost: 2}}")
		f.request("web-0", "red")
		advance(1800 * time.Millisecond)
		f.equal("team", f.driver.team("web-0"), "red")
		f.wantPasses(1)
		advance(time.Minute)
		f.wantPasses(pools * size)

		t.Log("nor does a ledger that is refused hold up the others")
		f.OnPatch(fakecluster.Machine, refuse("db0-0"))
		f.editPolicy("enforced: {vm: {cost: 3}}")
		advance(20 * time.Second)
		f.wantPasses(pools * size)
	})
}

func TestPausingThePolicyStopsAPass(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.createPolicy("{}")
		f.converge()
		f.driver.play(slowly)
		f.request("web-0", "red")
		advance(time.Second)
		f.editPolicy("paused: true")
		advance(2 * time.Minute)
		f.equal("team", f.driver.team("web-0"), "blue")
	})
}

func TestAnUnreadablePolicyRaisesOneEvent(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.addPool("db", "main", 3)
		f.createPolicy("enforce: {}")
		f.converge()
		advance(sweep)
		f.wantEvents("Warning PolicyInvalid policy.yaml in the Secret mcm-driver-policy cannot be read: line 1: enforce: unknown field")
		f.editPolicy("paused: maybe")
		f.wantEvents("Warning PolicyInvalid policy.yaml in the Secret mcm-driver-policy cannot be read: line 1: paused")
		f.editPolicy("{}")
		f.wantEvents()
	})
}

func TestADeletedPolicyRaisesOneEvent(t *testing.T) {
	converged(t, func(f *fixture) {
		f.createPolicy("ignored: [backup]")
		advance(moment)
		f.wantEvents()
		fakecluster.Delete[*corev1.Secret](f.Cluster, tags.PolicySecret)
		advance(sweep)
		f.wantEvents("Warning PolicyMissing the Secret mcm-driver-policy is gone")
	})
}
