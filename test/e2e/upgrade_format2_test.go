package e2e

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

// The captured pool and claim had just changed team from red to blue, under a policy.
func TestMachinesAndVolumesWithALedgerOfFormat2AreTakenOver(t *testing.T) {
	t.Parallel()
	for _, cloud := range []string{"aws", "azure", "gcp"} {
		t.Run(cloud, func(t *testing.T) {
			e := newEnvOnOwnCluster(t, cloud)
			var c struct {
				captured
				Policy string
				Volume corev1.PersistentVolume
			}
			text, err := os.ReadFile("testdata/format2/" + cloud + ".yaml")
			e.must(err)
			// A dropped value leaves a ledger five minutes after its last write, so the capture must seem to be recent.
			text = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:]{8}Z`).ReplaceAll(text, []byte(time.Now().UTC().Format(time.RFC3339)))
			e.must(yaml.Unmarshal(text, &c))
			for _, stored := range []string{c.Machine.Annotations[tags.LedgerAnnotation], c.Volume.Annotations[tags.LedgerAnnotation]} {
				if read, err := ledger.Parse(stored); err != nil || read.String() != stored {
					t.Fatalf("%s reads as %s: %v", stored, read, err)
				}
			}

			e.setPolicy(c.Policy)
			class := e.pool.Class(nil)
			class.ProviderSpec.Raw = []byte(strings.ReplaceAll(string(c.ProviderSpec.Raw), c.Machine.Namespace, e.Namespace))
			c.ProviderSpec = class.ProviderSpec
			c.Machine.Annotations[tags.LedgerAnnotation] = strings.ReplaceAll(c.Machine.Annotations[tags.LedgerAnnotation], c.Machine.Namespace, e.Namespace)
			_, err = e.Machines.MachineV1alpha1().MachineClasses(e.Namespace).Create(e.ctx, class, metav1.CreateOptions{})
			e.must(err)
			machine := e.restore(&c.captured, "old", kv{"team": "blue", "cost": "4711"})
			data, err := e.CreateVolume(e.ctx, e.cloud, "data", kv{claimTeamKey: "blue"})
			e.must(err)
			e.must(stack.Update(e.ctx, e.Core.CoreV1().PersistentVolumes(), data.Name, func(pv *corev1.PersistentVolume) {
				maps.Copy(pv.Annotations, c.Volume.Annotations)
				identity := strings.NewReplacer("namespace "+c.Machine.Namespace, "namespace "+e.Namespace, string(c.Volume.UID), string(pv.UID))
				pv.Annotations[volumeStatusKey] = identity.Replace(pv.Annotations[volumeStatusKey])
			}))
			e.world.EditTags(data.ID, func(have kv) { maps.Copy(have, kv{"team": "blue", "cost": "4711", "backup": "daily"}) })
			for _, disk := range slices.DeleteFunc(e.resources(machine), func(r sim.Resource) bool { return r.Kind != sim.Disk }) {
				e.world.EditTags(disk.ID, func(have kv) { have["backup"] = "daily" })
			}
			e.waitForSize(1)

			e.start(fastSweeps)
			e.waitMigrated("3 tags")
			e.waitForVolume(data, kv{"team": "blue"})
			e.sweep(2)
			e.wantNoCalls(sim.TagWrite, sim.Create, sim.Delete)

			t.Log("the policy's values had nothing before them, and the dropped value is still ours")
			e.sidecar.Kill()
			e.world.EditTags(data.ID, func(have kv) { have["team"] = "red" })
			e.must(data.EditClaim(e.ctx, func(annotations kv) { delete(annotations, claimTeamKey) }))
			e.setPolicy("claimKeys: [team]")
			e.startSidecar()
			e.waitMigrated("2 tags")
			e.wantTags(kv{"team": "blue", "tier": "gold"}, "cost", "backup")
			e.waitForVolume(data, nil, "team", "cost", "backup")
		})
	}
}
