package azure

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"k8s.io/klog/v2"
)

// DeleteMachine deletes the VM, its NIC and the class's disks. What is already gone is no error.
func (p *Provider) DeleteMachine(ctx context.Context, req *mcm.DeleteMachineRequest) (*mcm.DeleteMachineResponse, error) {
	m, err := p.machine(req.Machine, req.MachineClass, req.Secret)
	if err != nil {
		return nil, err
	}
	m.name = strings.ToLower(m.name)
	vm, err := m.findVM(ctx)
	if vm == nil && err == nil {
		err = m.checkGone(ctx)
	}
	switch {
	case errors.Is(err, errNameTaken):
		klog.InfoS("Not deleting a VM whose tags name another cluster", "vm", m.name, "resourceGroup", m.group)
		err = nil
	case err == nil:
		err = m.deleteAll(ctx, vm)
	}
	if err != nil {
		return nil, err
	}
	return &mcm.DeleteMachineResponse{}, nil
}

// partName names a VM, disk or NIC.
type partName struct {
	api  *api
	name string
}

// parts returns the NIC and the disks that the class gives the VM. Nothing else is ever deleted.
func (m *machine) parts() []partName {
	parts := []partName{{nicAPI, m.name + nicSuffix}}
	for _, name := range m.spec.diskNames(m.name) {
		parts = append(parts, partName{diskAPI, name})
	}
	return parts
}

// deleteAll deletes the VM, and then by name the parts that it does not take along. Azure detaches persistent
// volumes. vm is nil if a read showed none, and the DELETE is then sent all the same, in case it is not visible yet.
func (m *machine) deleteAll(ctx context.Context, vm *resourceBody) error {
	if err := m.remove(ctx, partName{vmAPI, m.name}); err != nil {
		return err
	}
	takenAlong := vm.deletedWithVM()
	return m.deleteParts(ctx, slices.DeleteFunc(m.parts(), func(part partName) bool {
		return spelling(takenAlong, m.id(part.api, part.name)) != ""
	}))
}

// deleteParts goes on after an error: Azure reserves a NIC for minutes after a failed launch, which is no reason to
// keep the disks.
func (m *machine) deleteParts(ctx context.Context, parts []partName) (err error) {
	for _, part := range slices.Compact(parts) {
		err = cmp.Or(err, m.remove(ctx, part))
	}
	return err
}

// remove takes a 404 for success only from the resource itself: one from a poll says nothing about it.
func (m *machine) remove(ctx context.Context, what partName) error {
	f := m.operate(ctx, what.api.remove.at(m.resourceLink(what.api, what.name)))
	if f == nil || f.absent() {
		return nil
	}
	return internal("delete "+string(what.api.kind)+" "+what.name, f)
}
