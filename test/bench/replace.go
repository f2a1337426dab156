package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/mcm-driver/mcm-driver/test/stack"
)

const (
	// classCount is that of a Shoot with four worker pools in three zones.
	classCount = 12
	// deletionGap is long enough for MCM to search for orphans after each deletion.
	deletionGap = 5 * time.Second
	// restPerMachine is how long the sidecar may hold back a search for orphans, for each Machine.
	restPerMachine = 200 * time.Millisecond
)

// measureReplacement runs the steps that delete machines, on pools that each have a class of their own.
func measureReplacement(ctx context.Context, binaries stack.Binaries, c *column) error {
	if c.machines < classCount || !selected("orphans") && !selected("replace") {
		return nil
	}
	t := &trial{column: c, tag: firstTag}
	return withTrial(ctx, binaries, t, func() error {
		if err := t.do(ctx, "create", t.createClasses); err != nil {
			return err
		}
		return t.run(ctx, step{"orphans", t.deleteOneByOne}, step{"replace", t.replaceAll})
	})
}

func (t *trial) createClasses(ctx context.Context) error {
	if err := t.start(launching); err != nil {
		return err
	}
	for i := range classCount {
		t.pools = append(t.pools, t.shoot.Pool(fmt.Sprint("web", i)))
	}
	larger := t.machines % classCount
	if err := t.launch(ctx, t.machines/classCount+1, t.pools[:larger]...); err != nil {
		return err
	}
	if err := t.launch(ctx, t.machines/classCount, t.pools[larger:]...); err != nil {
		return err
	}
	// The new sidecar has none of the launches' retries left, and starts with a sweep over all classes.
	if err := t.start(launching); err != nil {
		return err
	}
	if err := t.awaitStartUp(ctx); err != nil {
		return err
	}
	return t.settle(ctx, mcmRetry)
}

// deleteOneByOne deletes one machine of each class, at an even pace. MCM replaces them.
func (t *trial) deleteOneByOne(ctx context.Context) error {
	before, err := t.listings()
	if err != nil {
		return err
	}
	var deleted []*v1alpha1.Machine
	for _, pool := range t.pools {
		machine := pool.Members()[0]
		if err := t.shoot.Machines.MachineV1alpha1().Machines(machine.Namespace).Delete(ctx, machine.Name, metav1.DeleteOptions{}); err != nil {
			return err
		}
		deleted = append(deleted, machine)
		time.Sleep(deletionGap)
	}
	if err := t.awaitGone(ctx, deleted); err != nil {
		return err
	}
	after, err := t.awaitLastSweep(ctx)
	if err != nil {
		return err
	}
	t.set(orphansSection, "Listings for orphans per deletion", fmt.Sprintf("%.2f", float64(after-before)/classCount))
	return nil
}

// replaceAll rolls all pools at once, a quarter of each at a time.
func (t *trial) replaceAll(ctx context.Context) error {
	defer t.profileCPU("replace")()
	t.resetCounts()
	listingsBefore, err := t.listings()
	if err != nil {
		return err
	}
	cpuBefore, err := cpuTime(t.sidecar)
	if err != nil {
		return err
	}
	start := time.Now()
	var old []*v1alpha1.Machine
	for _, pool := range t.pools {
		old = append(old, pool.Members()...)
		if err := pool.EditDeployment(ctx, func(d *v1alpha1.MachineDeployment) {
			d.Spec.Strategy.RollingUpdate.MaxSurge = new(intstr.FromString("25%"))
			// MCM replaces a pool's machines when their own annotations change.
			metav1.SetMetaDataAnnotation(&d.Spec.Template.ObjectMeta, "bench", "replaced")
		}); err != nil {
			return err
		}
	}
	if err := t.awaitGone(ctx, old); err != nil {
		return err
	}
	took := time.Since(start)
	listings, err := t.awaitLastSweep(ctx)
	if err != nil {
		return err
	}
	cpu, err := cpuTime(t.sidecar)
	if err != nil {
		return err
	}
	t.set(replaceSection, "Last old machine gone", seconds(took))
	t.set(replaceSection, "Listings for orphans", count(listings-listingsBefore))
	t.setCalls(replaceSection, t.world.Counts())
	t.set(replaceSection, "Sidecar CPU time", hundredths(cpu-cpuBefore))
	return nil
}

// awaitGone waits until these Machines and all that they had in the cloud are gone.
func (t *trial) awaitGone(ctx context.Context, machines []*v1alpha1.Machine) error {
	gone := sets.New[types.UID]()
	for _, machine := range machines {
		gone.Insert(machine.UID)
	}
	if err := stack.Wait(ctx, func() error {
		if slices.ContainsFunc(t.shoot.Kubelet.Machines.List(), func(m any) bool { return gone.Has(m.(*v1alpha1.Machine).UID) }) {
			return fmt.Errorf("some of %d Machines are still there", len(machines))
		}
		return nil
	}); err != nil {
		return err
	}
	for _, machine := range machines {
		if left := t.world.Resources(machine.Name); len(left) > 0 {
			return fmt.Errorf("%s is left of the deleted Machine %s", left[0].ID, machine.Name)
		}
	}
	return nil
}

// awaitLastSweep waits until the pools are whole again and no search for orphans is held back, and returns the number
// of listings so far.
func (t *trial) awaitLastSweep(ctx context.Context) (int, error) {
	if err := awaitSynced(ctx, t.pools...); err != nil {
		return 0, err
	}
	if err := t.settle(ctx, time.Duration(t.machines)*restPerMachine+mcmRetry); err != nil {
		return 0, err
	}
	return t.listings()
}

// listings counts the calls of ListMachines that have reached the provider.
func (t *trial) listings() (int, error) {
	n, err := t.sidecar.Metric(fmt.Sprintf(`mcm_cloud_api_driver_request_duration_seconds_count{operation="list_machine",provider=%q}`, t.cloud))
	return int(n), err
}
