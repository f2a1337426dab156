package nodesync_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/mcm-driver/mcm-driver/internal/nodetemplate"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/fakecluster"
)

type kv = map[string]string

const capacity, zone, rack = driver.CapacityTypeLabel, driver.ZoneIDLabel, "example.com/rack"

var offered = kv{capacity: "spot", zone: "az1", rack: "r1"}

func (f *fixture) askFor(machine, labels string) {
	fakecluster.Edit(f.Cluster, machine, func(m *v1alpha1.Machine) {
		m.Spec.NodeTemplateSpec.Annotations = kv{nodetemplate.NodeLabelsAnnotation: labels}
		m.Generation++
	})
	synctest.Wait()
}

// setLabel gives the Node the offered value, with the managed fields that an API server would record.
func (f *fixture) setLabel(key string, managers ...string) {
	fakecluster.Edit(f.Cluster, "node", func(n *corev1.Node) {
		metav1.SetMetaDataLabel(&n.ObjectMeta, key, offered[key])
		for _, manager := range managers {
			n.ManagedFields = append(n.ManagedFields, metav1.ManagedFieldsEntry{
				Manager: manager, FieldsV1: &metav1.FieldsV1{Raw: []byte(`{"f:metadata":{"f:labels":{".":{},"f:` + key + `":{}}}}`)},
			})
		}
	})
	synctest.Wait()
}

func TestANodeGetsOnlyTheLabelsThatItsPoolAsksFor(t *testing.T) {
	running(t, func(f *fixture) {
		f.join()
		f.SetProviderLabels("one", offered)
		f.want(0, nil)
		f.askFor("one", "zone-id,rack")
		f.want(1, kv{zone: "az1"})
		if count := len(f.events.Events); count != 1 || !strings.HasPrefix(<-f.events.Events, `Warning UnknownNodeLabel the Node label "rack"`) {
			t.Errorf("got %d events, want one about rack", count)
		}
		f.askFor("one", "zone-id,capacity-type,"+rack)
		f.want(1, offered)
	})
}

func TestOnlyALabelThatWeAloneSetIsRemoved(t *testing.T) {
	for name, c := range map[string]struct {
		key             string
		managers        []string
		inPool, removed bool
	}{
		"ours":                {key: zone, managers: []string{"driver"}, removed: true},
		"an outside driver's": {key: rack, managers: []string{"driver"}, removed: true},
		"the kubelet's":       {key: zone, managers: []string{"kubelet"}},
		"shared":              {key: zone, managers: []string{"driver", "kubectl"}},
		"of unknown origin":   {key: zone},
		"the pool's":          {key: zone, managers: []string{"driver"}, inPool: true},
	} {
		t.Run(name, func(t *testing.T) {
			running(t, func(f *fixture) {
				f.join()
				// A built-in label goes even before the cloud has been read.
				f.SetProviderLabels("one", kv{rack: "r1"})
				if c.inPool {
					f.editPool(func(pool *v1alpha1.NodeTemplateSpec) { pool.Labels = kv{c.key: offered[c.key]} })
				}
				f.setLabel(c.key, c.managers...)
				if c.removed {
					f.want(1, nil)
				} else {
					f.want(0, kv{c.key: offered[c.key]})
				}

				f.Core.ClearActions()
				f.setTaints(gpu)
				synctest.Wait()
				if slices.ContainsFunc(f.Core.Actions(), func(a clienttesting.Action) bool { return a.GetVerb() == "get" }) {
					t.Error("the Node was read again")
				}
			})
		})
	}
}

func TestAFailedReadOfTheNodeHoldsUpNoTaint(t *testing.T) {
	running(t, func(f *fixture) {
		f.Core.PrependReactor("get", "nodes", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, errors.New("down") })
		f.join()
		f.setLabel(zone, "driver")
		f.setTaints(startup)
		f.want(1, kv{zone: "az1"})
	})
}
