package machines_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"github.com/mcm-driver/mcm-driver/internal/controller/machines"
	"github.com/mcm-driver/mcm-driver/test/fakecluster"
)

// withIndex runs a test on Machines that are named for their pool and all claim one Node. Later ones are newer.
func withIndex(t *testing.T, names []string, test func(*testing.T, *fakecluster.Cluster, *machines.Index)) {
	synctest.Test(t, func(t *testing.T) {
		cluster := fakecluster.New(t)
		for i, name := range names {
			pool, _, _ := strings.Cut(name, "-")
			cluster.Create(&v1alpha1.Machine{Spec: v1alpha1.MachineSpec{ProviderID: "cloud:///region/" + name}, ObjectMeta: metav1.ObjectMeta{
				Name: name, Labels: map[string]string{v1alpha1.NodeLabelKey: "node"}, CreationTimestamp: metav1.Unix(int64(i), 0),
				OwnerReferences: []metav1.OwnerReference{{UID: types.UID(pool), Controller: new(true)}},
			}})
		}
		informers := cluster.Informers()
		index, err := machines.NewIndex(informers.MCM.Machine().V1alpha1().Machines().Informer(), fakecluster.Namespace)
		if err != nil {
			t.Fatal(err)
		}
		informers.Start(t.Context())
		test(t, cluster, index)
	})
}

func annotate(t *testing.T, cluster *fakecluster.Cluster, machine *v1alpha1.Machine) (*v1alpha1.Machine, error) {
	return machines.Annotate(t.Context(), cluster.MCM.MachineV1alpha1().Machines(fakecluster.Namespace), machine, map[string]string{"a": "1"})
}

func TestWorkRetriesAllFailuresButNotFound(t *testing.T) {
	for err, want := range map[error]int32{
		nil: 1, apierrors.NewNotFound(v1alpha1.Resource("machines"), "m"): 1,
		errors.New("down"): 4, apierrors.NewConflict(v1alpha1.Resource("machines"), "m", nil): 4,
	} {
		withIndex(t, nil, func(t *testing.T, _ *fakecluster.Cluster, _ *machines.Index) {
			queue := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](time.Second, time.Minute))
			defer queue.ShutDown()
			var tries atomic.Int32
			go machines.Work(t.Context(), queue, "work", func(context.Context, string) error { tries.Add(1); return err })
			queue.Add("m")
			if fakecluster.Advance(10 * time.Second); tries.Load() != want {
				t.Errorf("%v: %d tries in ten seconds, want %d", err, tries.Load(), want)
			}
		})
	}
}

func TestAllOurWritesShowUntilTheirEventsArrive(t *testing.T) {
	var names []string
	for i := range 300 {
		names = append(names, fmt.Sprint("m-", i))
	}
	withIndex(t, names, func(t *testing.T, cluster *fakecluster.Cluster, index *machines.Index) {
		cluster.HoldEvents(30 * time.Second)
		for _, name := range names {
			patched, err := annotate(t, cluster, index.Active(name))
			if err != nil {
				t.Fatal(err)
			}
			index.Wrote(patched)
		}
		fakecluster.Edit(cluster, "m-0", func(m *v1alpha1.Machine) { m.Annotations["a"] = "theirs" })
		for _, want := range []string{"1", "theirs"} {
			if fakecluster.Advance(20 * time.Second); index.Active("m-0").Annotations["a"] != want {
				t.Errorf("got %v, want %s", index.Active("m-0").Annotations, want)
			}
		}
	})
}

func TestAWriteThatARestoreUndidIsForgotten(t *testing.T) {
	withIndex(t, []string{"m"}, func(t *testing.T, _ *fakecluster.Cluster, index *machines.Index) {
		lost := index.Active("m").DeepCopy()
		lost.ResourceVersion += "0"
		index.Wrote(lost)
		if fakecluster.Advance(2 * time.Minute); index.Active("m") == lost {
			t.Error("the write is still shown")
		}
	})
}

func TestAnnotatingAnOutdatedMachineConflicts(t *testing.T) {
	withIndex(t, []string{"m"}, func(t *testing.T, cluster *fakecluster.Cluster, index *machines.Index) {
		outdated := index.Active("m")
		fakecluster.Edit(cluster, "m", func(*v1alpha1.Machine) {})
		if _, err := annotate(t, cluster, outdated); !apierrors.IsConflict(err) {
			t.Errorf("got %v", err)
		}
	})
}

func TestANodeBelongsToTheMachineWithItsVMOrElseTheNewer(t *testing.T) {
	names := []string{"old", "new", "deleting"}
	withIndex(t, names, func(t *testing.T, cluster *fakecluster.Cluster, index *machines.Index) {
		fakecluster.Edit(cluster, "deleting", func(m *v1alpha1.Machine) { m.DeletionTimestamp = new(metav1.Now()) })
		synctest.Wait()
		for providerID, owner := range map[string]string{"cloud:///zone/OLD": "old", "cloud:///zone/new": "new", "cloud:///zone/deleting": "new", "": "new"} {
			node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}, Spec: corev1.NodeSpec{ProviderID: providerID}}
			for _, name := range names[:2] {
				if got := index.Owns(index.Active(name), node); got != (name == owner) {
					t.Errorf("%s owns the Node of %q: %v", name, providerID, got)
				}
			}
		}
	})
}
