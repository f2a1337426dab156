package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/rpc"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

// mcmWorkers is the default of MCM's --concurrent-syncs.
const mcmWorkers = 50

// controller makes the calls of MCM's machine controller, in its order and without its pauses.
type controller struct {
	*caller
	client *rpc.Client
	secret *corev1.Secret
}

func (c *caller) measureLifecycle(ctx context.Context) error {
	return c.serve(ctx, func(client *rpc.Client, process *stack.Process) error {
		m := &controller{caller: c, client: client, secret: &corev1.Secret{Data: c.account.Secret()}}
		// MCM starts with an orphan sweep, which also keeps the login out of the figures.
		if err := m.listExactly(ctx, 0); err != nil {
			return err
		}
		if err := c.measureCPU(createSection, process, func() error {
			return m.forEach(func(machine *v1alpha1.Machine) error { return m.create(ctx, machine) })
		}); err != nil {
			return err
		}
		c.setCallsPerMachine(createSection)
		for _, member := range c.members {
			if err := (change{to: firstTag}).check(c.account.World(), member.Machine.Name); err != nil {
				return err
			}
		}

		if err := c.measureCPU(listSection, process, func() error { return m.listExactly(ctx, c.machines) }); err != nil {
			return err
		}
		c.set(listSection, "All cloud calls", count(c.account.World().Counts().Of()))

		if err := c.measureCPU(deleteSection, process, func() error { return m.deleteAll(ctx) }); err != nil {
			return err
		}
		c.setCallsPerMachine(deleteSection)
		if left := c.account.World().All(); len(left) > 0 {
			return fmt.Errorf("%d resources are left, such as %s", len(left), left[0].ID)
		}
		return nil
	})
}

func (c *caller) setCallsPerMachine(section string) {
	calls := c.account.World().Counts()
	log.Printf("  %v", calls.Calls)
	set := func(row string, kinds ...sim.CallKind) {
		c.set(section, row, fmt.Sprintf("%.2f", float64(calls.Of(kinds...))/float64(c.machines)))
	}
	set("Cloud reads per machine", sim.Read)
	set("Cloud writes per machine", sim.Create, sim.Delete, sim.TagWrite, sim.Other)
	set("Operation polls per machine", sim.Poll)
	set("All cloud calls per machine")
}

func (m *controller) forEach(do func(*v1alpha1.Machine) error) error {
	var workers errgroup.Group
	workers.SetLimit(mcmWorkers)
	for _, member := range m.members {
		workers.Go(func() error { return do(member.Machine) })
	}
	return workers.Wait()
}

// create takes three reconciles, each of which starts with GetMachineStatus. In the first the sidecar stores the
// ledger, in the second the VM is launched, and in the third the Machine turns Pending.
func (m *controller) create(ctx context.Context, machine *v1alpha1.Machine) error {
	status := &mcm.GetMachineStatusRequest{Machine: machine, MachineClass: m.class, Secret: m.secret}
	for range 2 {
		if _, err := m.client.GetMachineStatus(ctx, status); driver.CodeOf(err) != codes.NotFound {
			return errors.Join(fmt.Errorf("the status of the new machine %s is not NotFound", machine.Name), err)
		}
		update, err := m.client.UpdateMachine(ctx, &driver.UpdateMachineRequest{Machine: machine, MachineClass: m.class, Secret: m.secret})
		if err != nil {
			return err
		}
		if update.Reason == driver.LedgerNeeded {
			metav1.SetMetaDataAnnotation(&machine.ObjectMeta, tags.LedgerAnnotation, update.Ledger)
		}
	}
	created, err := m.client.CreateMachine(ctx, &mcm.CreateMachineRequest{Machine: machine, MachineClass: m.class, Secret: m.secret})
	if err != nil {
		return err
	}
	machine.Spec.ProviderID = created.ProviderID
	_, err = m.client.InitializeMachine(ctx, &mcm.InitializeMachineRequest{Machine: machine, MachineClass: m.class, Secret: m.secret})
	if err != nil && driver.CodeOf(err) != codes.Unimplemented {
		return err
	}
	_, err = m.client.GetMachineStatus(ctx, status)
	return err
}

// deleteAll asks for no status, as MCM does that only for a Machine whose Node it does not know. Each deletion
// queues an orphan sweep. MCM runs one at a time, and its queue holds one more.
func (m *controller) deleteAll(ctx context.Context) error {
	queue, sweeps := make(chan struct{}, 1), 0
	var sweeper errgroup.Group
	sweeper.Go(func() error {
		for range queue {
			sweeps++
			if _, err := m.list(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	err := m.forEach(func(machine *v1alpha1.Machine) error {
		_, err := m.client.DeleteMachine(ctx, &mcm.DeleteMachineRequest{Machine: machine, MachineClass: m.class, Secret: m.secret})
		select {
		case queue <- struct{}{}:
		default:
		}
		return err
	})
	close(queue)
	if err := errors.Join(err, sweeper.Wait()); err != nil {
		return err
	}
	m.set(deleteSection, "Orphan sweeps", count(sweeps))
	return nil
}

func (m *controller) list(ctx context.Context) (*mcm.ListMachinesResponse, error) {
	return m.client.ListMachines(ctx, &mcm.ListMachinesRequest{MachineClass: m.class, Secret: m.secret})
}

func (m *controller) listExactly(ctx context.Context, want int) error {
	listed, err := m.list(ctx)
	if err == nil && len(listed.MachineList) != want {
		return fmt.Errorf("the driver lists %d VMs, want %d", len(listed.MachineList), want)
	}
	return err
}
