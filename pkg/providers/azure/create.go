package azure

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const (
	operationTimeout = 15 * time.Minute
	// pollPeriod stays within Compute's 12 reads and 15 polls a minute for one resource.
	pollPeriod = 5 * time.Second
)

// CreateMachine creates the NIC, the disks that come from images, and the VM. It writes nothing if the VM
// exists: a second PUT would replace its tags and detach its volumes.
func (p *Provider) CreateMachine(ctx context.Context, req *mcm.CreateMachineRequest, launchTags tags.Launch) (*mcm.CreateMachineResponse, error) {
	m, err := p.machine(req.Machine.Name, req.MachineClass, req.Secret)
	if err != nil {
		return nil, err
	}
	l := &launch{machine: m, tags: toSDK(launchTags.Tags(nil)), userData: req.Secret.Data[driver.UserDataKey], diskIDs: map[int32]*string{}}
	if err := m.spec.validateLaunch(l.userData); err != nil {
		return nil, err
	}
	exists, err := m.awaitVM(ctx)
	if err == nil && !exists {
		err = l.run(ctx)
	}
	if driver.CodeOf(err) == codes.ResourceExhausted {
		m.abandon(ctx)
	}
	if err != nil {
		return nil, err
	}
	return &mcm.CreateMachineResponse{ProviderID: m.spec.providerID(m.name), NodeName: m.name}, nil
}

// launch is one attempt to create a VM. Each step leaves what the VM's request needs.
type launch struct {
	*machine
	tags     map[string]*string
	userData []byte

	plan  *armcompute.Plan
	nicID *string
	// diskIDs holds, by LUN, the disks that are made before the VM.
	diskIDs map[int32]*string
}

func (l *launch) run(ctx context.Context) error {
	if err := l.acceptTerms(ctx); err != nil {
		return err
	}
	if err := l.ensureNIC(ctx); err != nil {
		return err
	}
	for _, disk := range l.spec.Properties.StorageProfile.DataDisks {
		if disk.ImageRef == nil {
			continue
		}
		if err := l.ensureDisk(ctx, disk); err != nil {
			return err
		}
	}
	return l.createVM(ctx)
}

func (l *launch) ensureNIC(ctx context.Context) error {
	group, name := l.spec.ResourceGroup, l.name+nicSuffix
	var existing armnetwork.InterfacesClientGetResponse
	found, f := find("nic_get", func() (err error) {
		existing, err = l.nics.Get(ctx, group, name, nil)
		return err
	})
	if f != nil {
		return internal("get NIC "+name, f)
	}
	if found && value(value(existing.Properties).ProvisioningState) != armnetwork.ProvisioningStateFailed {
		l.nicID = existing.ID
		return nil
	}

	var subnet armnetwork.SubnetsClientGetResponse
	if f := call("subnet_get", func() (err error) {
		subnet, err = l.subnets.Get(ctx, l.spec.vnetGroup(), l.spec.SubnetInfo.VnetName, l.spec.SubnetInfo.SubnetName, nil)
		return err
	}); f != nil {
		return internal("get subnet "+l.spec.SubnetInfo.SubnetName, f)
	}
	if f := call("nic_create", func() error {
		poller, err := l.nics.BeginCreateOrUpdate(ctx, group, name, l.nicRequest(subnet.ID), nil)
		created, err := finish(ctx, poller, err)
		l.nicID = created.ID
		return err
	}); f != nil {
		return creationError(driver.NIC, name, f)
	}
	return nil
}

func (l *launch) ensureDisk(ctx context.Context, disk dataDisk) error {
	group, name := l.spec.ResourceGroup, l.name+disk.suffix()
	var existing armcompute.DisksClientGetResponse
	found, f := find("disk_get", func() (err error) {
		existing, err = l.disks.Get(ctx, group, name, nil)
		return err
	})
	if f != nil {
		return internal("get disk "+name, f)
	}
	if found && value(value(existing.Properties).ProvisioningState) == "Succeeded" {
		l.diskIDs[disk.Lun] = existing.ID
		return nil
	}

	source := *disk.ImageRef
	if u, ok := source.urn(); ok {
		resolved, f := l.marketplaceImage(ctx, u)
		if f != nil {
			return internal("get image "+source.URN, f)
		}
		source = image{ID: value(resolved.ID)}
	}
	if f := call("disk_create", func() error {
		poller, err := l.disks.BeginCreateOrUpdate(ctx, group, name, l.diskRequest(disk, source), nil)
		created, err := finish(ctx, poller, err)
		l.diskIDs[disk.Lun] = created.ID
		return err
	}); f != nil {
		return creationError(driver.Disk, name, f)
	}
	return nil
}

func (l *launch) createVM(ctx context.Context) error {
	request, err := l.vmRequest()
	if err != nil {
		return err
	}
	f := call("virtual_machine_create", func() error {
		poller, err := l.vms.BeginCreateOrUpdate(ctx, l.spec.ResourceGroup, l.name, request,
			&armcompute.VirtualMachinesClientBeginCreateOrUpdateOptions{IfNoneMatch: new("*")})
		_, err = finish(ctx, poller, err)
		return err
	})
	if f == nil {
		return nil
	}
	// Another call got there first, or this one did and its reply was lost.
	if f.status == http.StatusPreconditionFailed {
		if exists, err := l.awaitVM(ctx); exists || err != nil {
			return err
		}
	}
	return creationError(driver.VM, l.name, f)
}

// awaitVM reports whether the VM exists, once any creation that is under way has ended.
func (m *machine) awaitVM(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, operationTimeout)
	defer cancel()
	for waited := false; ; waited = true {
		vm, err := m.findVM(ctx)
		if vm == nil {
			return false, err
		}
		switch state := provisioningState(vm); {
		case state == "Deleting", state == "Failed" && waited:
			return false, driver.Errorf(codes.Internal, "VM %s exists, and its provisioning state is %s", m.name, state)
		case state != "Creating":
			return true, nil
		}
		if err := pause(ctx, pollPeriod); err != nil {
			return false, fmt.Errorf("VM %s is still being created: %w", m.name, err)
		}
	}
}

// findVM returns nil if there is no VM.
func (m *machine) findVM(ctx context.Context) (*armcompute.VirtualMachine, error) {
	var resp armcompute.VirtualMachinesClientGetResponse
	found, f := find("virtual_machine_get", func() (err error) {
		resp, err = m.vms.Get(ctx, m.spec.ResourceGroup, m.name, nil)
		return err
	})
	if f != nil {
		return nil, internal("get VM "+m.name, f)
	}
	if !found {
		return nil, nil
	}
	return &resp.VirtualMachine, nil
}

func provisioningState(vm *armcompute.VirtualMachine) string {
	return value(value(vm.Properties).ProvisioningState)
}

// finish waits for the operation that an SDK call began, unless that call failed.
func finish[Result any](ctx context.Context, poller *runtime.Poller[Result], err error) (result Result, _ error) {
	if err != nil {
		return result, err
	}
	ctx, cancel := context.WithTimeout(ctx, operationTimeout)
	defer cancel()
	return poller.PollUntilDone(ctx, &runtime.PollUntilDoneOptions{Frequency: pollPeriod})
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func internal(action string, f *failure) error {
	return driver.Errorf(codes.Internal, "cannot %s: %v", action, f)
}

func creationError(kind driver.Kind, name string, f *failure) error {
	err := &driver.Error{Code: codes.Internal, Message: fmt.Sprintf("cannot create %s %s: %v", kind, name, f)}
	switch {
	case f.badTag(), f.byPolicy() && f.status != http.StatusOK:
		err.TagRefusal = true
	case f.exhausted() && kind != driver.NIC:
		err.Code = codes.ResourceExhausted
	}
	return err
}
