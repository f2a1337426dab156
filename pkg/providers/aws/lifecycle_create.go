package aws

import (
	"context"
	"slices"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const (
	// maxGenerations limits how many terminated instances of the same Machine one call skips before it gives up.
	maxGenerations = 20
	// maxLookups limits the wait for a new instance to about four seconds. After that, MCM retries the call.
	maxLookups = 5
)

// CreateMachine launches the Machine's instance, or returns the one that an earlier call launched.
//
// It succeeds only once lookups show the instance. MCM takes NotFound on a Machine that has a providerID
// to mean that nothing is left to do, and would skip InitializeMachine for good.
func (p *Provider) CreateMachine(ctx context.Context, req *mcm.CreateMachineRequest, tagging tags.Launch) (*mcm.CreateMachineResponse, error) {
	s, c, err := p.connect(req.MachineClass, req.Secret, (*spec).checkLaunch)
	if err != nil {
		return nil, err
	}
	if len(req.Secret.Data[driver.UserDataKey]) == 0 {
		return nil, driver.Errorf(codes.InvalidArgument, "Secret: %s is required", driver.UserDataKey)
	}
	h := p.lockHistory(req.Machine)
	defer h.Unlock()
	resp, err := p.create(ctx, c, s, h, req, tagging)
	if h.lastCreate = createSucceeded; err != nil {
		h.lastCreate = createFailed
	}
	return resp, err
}

func (p *Provider) create(ctx context.Context, c *client, s *spec, h *history, req *mcm.CreateMachineRequest, tagging tags.Launch) (*mcm.CreateMachineResponse, error) {
	if h.region != "" && h.region != c.region {
		if resp, err := p.createdInEarlierRegion(ctx, h, req); resp != nil || err != nil {
			return resp, err
		}
		h.attempts = attempts{}
	}
	existing, err := c.byName(ctx, s, req.Machine.Name)
	switch existing = withoutSpares(existing); {
	case err != nil:
		return nil, err
	case len(existing) > 1:
		return nil, ambiguous(req.Machine.Name, existing)
	case len(existing) == 1:
		return created(c, existing[0], true)
	}
	rootDevice, err := c.rootDevice(ctx, s.AMI)
	if err != nil {
		return nil, err
	}
	in, err := s.runInput(req.Machine, rootDevice, req.Secret.Data[driver.UserDataKey], tagging)
	if err != nil {
		return nil, err
	}
	digest, err := digestOf(in)
	if err != nil {
		return nil, err
	}
	vm, visible, err := (&launch{history: h, provider: p, client: c, machine: req.Machine, request: in, digest: digest}).run(ctx)
	if err != nil {
		return nil, err
	}
	return created(c, vm, visible)
}

// createdInEarlierRegion answers for a launch that was sent before the class's region was edited. It returns nothing if
// that launch has left no instance.
func (p *Provider) createdInEarlierRegion(ctx context.Context, h *history, req *mcm.CreateMachineRequest) (*mcm.CreateMachineResponse, error) {
	c, err := p.clientIn(h.region, req.Secret)
	if err != nil {
		return nil, err
	}
	vm, err := h.lookUp(ctx, c, req.Machine)
	switch {
	case err != nil:
		return nil, err
	case vm == nil && (h.instanceID != "" || h.mayBeHidden(p.clock.Now())):
		return nil, errMayExist
	case vm == nil || vm.gone:
		return nil, nil
	}
	return created(c, vm, true)
}

func created(c *client, vm *instance, visible bool) (*mcm.CreateMachineResponse, error) {
	id := providerID(c.region, vm.id)
	if !visible || vm.nodeName == "" {
		// LastKnownState lets DeleteMachine reach an instance that no lookup shows.
		return &mcm.CreateMachineResponse{LastKnownState: id}, notReady(vm)
	}
	return &mcm.CreateMachineResponse{ProviderID: id, NodeName: vm.nodeName}, nil
}

func notReady(vm *instance) error {
	return driver.Errorf(codes.Unavailable, "instance %s is launched, and EC2 does not show it with its private DNS name yet", vm.id)
}

// run returns the Machine's instance, and whether lookups show it. It launches a replacement only if the earlier
// instance is known to be terminated.
func (l *launch) run(ctx context.Context) (vm *instance, visible bool, err error) {
	for range maxGenerations {
		launched, err := l.instance(ctx)
		if err != nil {
			return nil, false, err
		}
		if launched.gone {
			l.nextGeneration()
			continue
		}
		seen := l.await(ctx, launched.id)
		switch {
		case seen == nil:
			return launched, false, nil
		case !seen.gone:
			return seen, true, nil
		}
		// A replacement that was launched right away would most likely be terminated too, so the call fails.
		l.nextGeneration()
		return nil, false, diedAtStart(seen)
	}
	return nil, false, driver.Errorf(codes.Internal, "the last %d instances launched for this Machine were terminated", maxGenerations)
}

// diedAtStart reads a state reason such as "Server.InsufficientInstanceCapacity: ...".
func diedAtStart(vm *instance) error {
	code := codes.Internal
	if slices.ContainsFunc(exhaustedCodes, func(exhausted string) bool { return strings.Contains(vm.stateReason, "."+exhausted) }) {
		code = codes.ResourceExhausted
	}
	// EC2 finds out only now that a quota on disks is used up. The instance is gone, so another launch is safe.
	return &driver.Error{
		Code: code, Message: "instance " + vm.id + " was terminated as it started: " + vm.stateReason, SettingRefusal: diskShortage.MatchString(vm.stateReason),
	}
}

// await returns an instance as lookups show it, or nil if they do not in time.
func (l *launch) await(ctx context.Context, id string) (vm *instance) {
	l.provider.poll(ctx, func() bool {
		// An error ends the wait like an empty result. The instance exists, and MCM will retry the call.
		var err error
		vm, err = l.client.byID(ctx, id)
		return err != nil || vm != nil && (vm.gone || vm.nodeName != "")
	})
	return vm
}

// poll calls done until it reports true, maxLookups times at most.
func (p *Provider) poll(ctx context.Context, done func() bool) {
	for look := 1; !done() && look < maxLookups; look++ {
		select {
		case <-time.After(p.pause << (look - 1)):
		case <-ctx.Done():
			return
		}
	}
}

func (c *client) rootDevice(ctx context.Context, ami string) (string, error) {
	if name, ok := c.rootDevices.Load(ami); ok {
		return name.(string), nil
	}
	out, err := c.api.DescribeImages(ctx, imageQuery(ami), c.retrying)
	if err != nil {
		return "", failed(describeImages.Permission, err).as(codes.Internal)
	}
	name, err := rootDeviceOf(ami, out)
	if err == nil {
		c.rootDevices.Store(ami, name)
	}
	return name, err
}

func imageQuery(ami string) *ec2.DescribeImagesInput {
	return &ec2.DescribeImagesInput{ImageIds: []string{ami}}
}

func rootDeviceOf(ami string, out *ec2.DescribeImagesOutput) (string, error) {
	switch {
	case len(out.Images) == 0:
		return "", driver.Errorf(codes.NotFound, "providerSpec.ami: the image %s was not found", tags.Quote(ami))
	case sdk.ToString(out.Images[0].RootDeviceName) == "":
		return "", driver.Errorf(codes.InvalidArgument, "providerSpec.ami: the image %s has no root device name", tags.Quote(ami))
	}
	return *out.Images[0].RootDeviceName, nil
}
