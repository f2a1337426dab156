package sidecar

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
)

// scopedCloud lists one orphan for each scope. A class's name is "<scope>/<credentials>/<pool>".
type scopedCloud struct {
	mcm.Driver
	listings int
	err      error
}

func (c *scopedCloud) ListScope(_ context.Context, class *v1alpha1.MachineClass) string {
	return strings.Split(class.Name, "/")[0]
}

func (c *scopedCloud) ListMachines(_ context.Context, req *mcm.ListMachinesRequest) (*mcm.ListMachinesResponse, error) {
	c.listings++
	return &mcm.ListMachinesResponse{MachineList: map[string]string{fmt.Sprint(req.MachineClass.Name, "#", c.listings): "orphan"}}, c.err
}

func newSweeping(t *testing.T, machines int) (*sweepingDriver, *scopedCloud) {
	cloud, store := &scopedCloud{}, cache.NewStore(cache.MetaNamespaceKeyFunc)
	for i := range machines {
		if err := store.Add(machineWith(fmt.Sprint("m", i), "")); err != nil {
			t.Fatal(err)
		}
	}
	return &sweepingDriver{Driver: cloud, scoper: cloud, machines: store, longestRest: 15 * time.Minute}, cloud
}

// sweepOver goes over the classes as MCM does, and returns the orphans.
func sweepOver(t *testing.T, d *sweepingDriver, classes ...string) (orphans []string, _ error) {
	for _, name := range classes {
		class := &v1alpha1.MachineClass{}
		class.Name = name
		secret := &corev1.Secret{Data: map[string][]byte{"key": []byte(strings.Split(name, "/")[1]), "userData": []byte(name)}}
		resp, err := d.ListMachines(t.Context(), &mcm.ListMachinesRequest{MachineClass: class, Secret: secret})
		if err != nil {
			return orphans, err
		}
		for id := range resp.MachineList {
			orphans = append(orphans, id)
		}
	}
	return orphans, nil
}

func TestASweepListsEachScopeOnceAndNeverRepeatsAnOldList(t *testing.T) {
	d, _ := newSweeping(t, 0)
	for _, c := range []struct{ classes, want []string }{
		{[]string{"a/key/1", "a/key/2", "b/key/3", "a/other/4", "b/key/5"}, []string{"a/key/1#1", "b/key/3#2", "a/other/4#3"}},
		{[]string{"b/key/5", "a/key/2", "a/key/1", "b/key/3"}, []string{"b/key/5#4", "a/key/2#5"}},
		// The driver cannot tell what these two list.
		{[]string{"a/key/1", "/key/6", "/key/7"}, []string{"a/key/1#6", "/key/6#7", "/key/7#8"}},
	} {
		if got, err := sweepOver(t, d, c.classes...); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("the sweep over %v found %v, %v; want %v", c.classes, got, err, c.want)
		}
	}
}

func TestAFailedListCountsForNoOtherClass(t *testing.T) {
	d, cloud := newSweeping(t, 0)
	cloud.err = errors.New("down")
	if _, err := sweepOver(t, d, "a/key/1", "a/key/2"); err == nil {
		t.Error("the error is lost")
	}
	cloud.err = nil
	if got, err := sweepOver(t, d, "a/key/2"); err != nil || len(got) != 1 {
		t.Errorf("the next sweep found %v, %v", got, err)
	}
}

func TestASweepThatFollowsAnotherWaits(t *testing.T) {
	for name, c := range map[string]struct {
		machines  int
		meanwhile func(*sweepingDriver, chan struct{})
		wait      time.Duration
		listings  int
	}{
		"by the number of machines":   {machines: 100, wait: 20 * time.Second, listings: 2},
		"no longer than MCM's period": {machines: 10000, wait: 15 * time.Minute, listings: 2},
		"not without machines":        {listings: 2},
		"until the last has gone":     {100, func(d *sweepingDriver, _ chan struct{}) { _ = d.machines.Replace(nil, "") }, 3 * time.Second, 2},
		"until the sidecar stops":     {100, func(_ *sweepingDriver, stop chan struct{}) { close(stop) }, 2500 * time.Millisecond, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d, cloud := newSweeping(t, c.machines)
				stop, start := make(chan struct{}), time.Now()
				if d.stopping = stop; c.meanwhile != nil {
					time.AfterFunc(2500*time.Millisecond, func() { c.meanwhile(d, stop) })
				}
				_, err := sweepOver(t, d, "a/key/1", "a/key/2", "a/key/2", "a/key/1")
				if waited := time.Since(start); waited != c.wait || cloud.listings != c.listings || (err == nil) != (c.listings == 2) {
					t.Errorf("two sweeps took %v and %d listings, with the error %v", waited, cloud.listings, err)
				}
			})
		})
	}
}
