package azure

import (
	"cmp"
	"context"
	"strings"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"k8s.io/klog/v2"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// DeleteMachine deletes the VM, its NIC and the class's disks. What is already gone is no error.
func (p *Provider) DeleteMachine(ctx context.Context, req *mcm.DeleteMachineRequest) (*mcm.DeleteMachineResponse, error) {
	m, err := p.machine(strings.ToLower(req.Machine.Name), req.MachineClass, req.Secret)
	if err != nil {
		return nil, err
	}
	if err := m.deleteAll(ctx); err != nil {
		return nil, err
	}
	return &mcm.DeleteMachineResponse{}, nil
}

// deleteAll deletes the NIC and disks by name after the VM, which covers VMs that do not take them along
// and launches that never got to a VM. Azure detaches persistent volumes.
func (m *machine) deleteAll(ctx context.Context) error {
	group := m.spec.ResourceGroup
	err := remove("virtual_machine_delete", "VM "+m.name, func() error {
		poller, err := m.vms.BeginDelete(ctx, group, m.name, nil)
		_, err = finish(ctx, poller, err)
		return err
	})
	if err != nil {
		return err
	}
	err = remove("nic_delete", "NIC "+m.name+nicSuffix, func() error {
		poller, err := m.nics.BeginDelete(ctx, group, m.name+nicSuffix, nil)
		_, err = finish(ctx, poller, err)
		return err
	})
	// Azure reserves a NIC for minutes after a failed launch, which is no reason to keep the disks.
	for _, name := range m.spec.diskNames(m.name) {
		err = cmp.Or(err, remove("disk_delete", "disk "+name, func() error {
			poller, err := m.disks.BeginDelete(ctx, group, name, nil)
			_, err = finish(ctx, poller, err)
			return err
		}))
	}
	return err
}

// remove takes a 404 for success only from the resource itself: one from a poll says nothing about it.
func remove(service, what string, do func() error) error {
	f := call(service, do)
	if f == nil || f.absent() && (f.code == "ResourceNotFound" || f.code == "ResourceGroupNotFound") {
		return nil
	}
	return internal("delete "+what, f)
}

// abandon cleans up after a launch that found no capacity. Its failed VM would otherwise pass for the
// machine at MCM's next try. A VM that has not failed is another call's, and stays.
func (m *machine) abandon(ctx context.Context) {
	vm, err := m.findVM(ctx)
	if err == nil && (vm == nil || provisioningState(vm) == "Failed") {
		err = m.deleteAll(ctx)
	}
	if err != nil {
		klog.InfoS("Cannot clean up after a failed launch; deleting the Machine will", "machine", m.name, "cause", driver.AsError(err).Message)
	}
}
