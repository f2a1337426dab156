package azure

import (
	"context"
	"errors"
	"maps"
	"net/http"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"k8s.io/klog/v2"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// CreateMachine creates the NIC, the disks that come from images, and the VM. It writes nothing if the VM
// exists: a second PUT would replace its tags and detach its volumes.
func (p *Provider) CreateMachine(ctx context.Context, req *mcm.CreateMachineRequest, launchTags tags.Launch) (*mcm.CreateMachineResponse, error) {
	m, err := p.machine(req.Machine, req.MachineClass, req.Secret)
	if err != nil {
		return nil, err
	}
	l := &launch{machine: m, tags: launchTags, userData: req.Secret.Data[driver.UserDataKey]}
	if err := m.spec.validateLaunch(l.userData); err != nil {
		refusal := driver.AsError(err)
		refusal.SettingRefusal = !m.spec.Properties.validReservation()
		return nil, refusal
	}
	if err := l.run(ctx); err != nil {
		return nil, err
	}
	return &mcm.CreateMachineResponse{ProviderID: m.providerID, NodeName: m.name}, nil
}

// launch is one attempt to create a VM.
type launch struct {
	*machine
	tags     tags.Launch
	userData []byte

	plan *armcompute.Plan
	// made holds the NIC and disks that this launch has made or taken over.
	made []partName
}

func (l *launch) run(ctx context.Context) error {
	imageDisks := l.spec.imageDisks()
	nic, err := l.find(ctx, nicAPI, l.name+nicSuffix)
	if err != nil {
		return err
	}
	// A VM needs its NIC, so without one the VM is not looked for. If someone has swapped a VM's NIC, If-None-Match
	// still protects that VM, though not its disks.
	if nic != nil || len(imageDisks) > 0 {
		switch found, err := l.awaitVM(ctx); {
		case err != nil || found == liveVM:
			return err
		case found == removedVM:
			nic = nil
		}
	}
	if err := l.acceptTerms(ctx); err != nil {
		return err
	}
	if err := l.ensureNIC(ctx, nic); err != nil {
		return err
	}
	for _, disk := range imageDisks {
		if err := l.createDisk(ctx, disk); err != nil {
			return err
		}
	}
	return l.createVM(ctx)
}

// earlierVM is what became of an earlier launch.
type earlierVM int

const (
	noVM earlierVM = iota
	liveVM
	removedVM
)

// awaitVM waits for the end of a creation or deletion that an earlier call began. It removes a dead
// VM, unless the Machine has a providerID.
func (l *launch) awaitVM(ctx context.Context) (earlierVM, error) {
	waiting, cancel := context.WithTimeout(ctx, operationTimeout)
	defer cancel()
	for whenAbsent := noVM; ; whenAbsent = removedVM {
		vm, err := l.findVM(waiting)
		if vm == nil {
			return whenAbsent, err
		}
		state := vm.Properties.ProvisioningState
		switch {
		case l.launched && state == deleting:
			return noVM, driver.Errorf(codes.Internal, "VM %s exists, and its provisioning state is %s", l.name, state)
		case !l.launched && vm.death() != nil:
			klog.InfoS("Removing the VM of a failed launch", "machine", l.name, "cause", vm.death().Error())
			return removedVM, l.removeDeadVM(ctx)
		case state != creating && state != deleting:
			return liveVM, nil
		}
		if err := pause(waiting, l.waits.poll); err != nil {
			return noVM, driver.Errorf(codes.Internal, "the provisioning state of VM %s is still %s: %v", l.name, state, err)
		}
	}
}

// ensureNIC takes over the NIC of an earlier try, and gives it this launch's tags.
func (l *launch) ensureNIC(ctx context.Context, existing *resourceBody) error {
	nic := partName{nicAPI, l.name + nicSuffix}
	if existing != nil {
		l.made = append(l.made, nic)
		// A PUT would take an attached NIC out of its load balancers.
		if existing.Properties.VirtualMachine != nil || existing.Properties.ProvisioningState == succeeded && maps.Equal(existing.Tags, l.tags.Tags(tags.NIC, nil)) {
			return nil
		}
	}
	f := l.put(ctx, nic, l.nicRequest())
	if f == nil {
		return nil
	}
	if f.code == "InvalidResourceReference" {
		// The subnet's own error says what is missing, in the words that Gardener takes for a configuration problem.
		subnet := l.spec.SubnetInfo
		if missing := l.call(ctx, getSubnet.at(idLink(l.subnetID(l.spec), networkVersion)), &struct{}{}); missing != nil {
			return internal("get subnet "+subnet.SubnetName+" of network "+subnet.VnetName, missing)
		}
	}
	return l.fail(ctx, nic, f)
}

// createDisk also gives the disk of an earlier try this launch's tags.
func (l *launch) createDisk(ctx context.Context, disk dataDisk) error {
	source := *disk.ImageRef
	if u, ok := source.urn(); ok {
		resolved, f := l.marketplaceImage(ctx, u)
		if f != nil {
			return internal("get image "+source.URN, f)
		}
		source = image{ID: value(resolved.ID)}
	}
	part := partName{diskAPI, l.name + disk.suffix()}
	if f := l.put(ctx, part, l.diskRequest(disk, source)); f != nil {
		return l.fail(ctx, part, f)
	}
	return nil
}

func (l *launch) put(ctx context.Context, part partName, body any) *failure {
	f := l.operate(ctx, request{op: part.api.create, link: l.resourceLink(part.api, part.name), body: body})
	if f == nil || f.accepted {
		l.made = append(l.made, part)
	}
	return f
}

func (l *launch) createVM(ctx context.Context) error {
	body, err := l.vmRequest()
	if err != nil {
		return err
	}
	f := l.operate(ctx, request{op: vmAPI.create, link: l.resourceLink(vmAPI, l.name), ifNoneMatch: "*", body: body})
	if f == nil {
		return nil
	}
	// Another call got there first, or this one did and its reply was lost.
	if f.status == http.StatusPreconditionFailed {
		return l.adoptVM(ctx)
	}
	if !f.mayBeAboutATag() {
		l.forgetTerms()
	}
	return l.fail(ctx, partName{vmAPI, l.name}, f)
}

// adoptVM ends a launch whose VM turned out to exist, with the outcome of that VM's own creation.
func (l *launch) adoptVM(ctx context.Context) error {
	found, err := l.awaitVM(ctx)
	switch {
	case errors.Is(err, errNameTaken):
		l.logLeftovers(l.deleteParts(ctx, l.made))
	case err == nil && found != liveVM:
		// MCM retries this code at once.
		return driver.Errorf(codes.Unavailable, "an earlier request created VM %s, which failed or was deleted", l.name)
	}
	return err
}
