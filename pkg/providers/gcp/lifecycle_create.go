package gcp

import (
	"context"
	"errors"
	"regexp"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// CreateMachine launches a VM, or returns the cluster's VM of that name. Names are unique in a zone, so
// there is never a second one, and only a launch that fails needs a lookup.
func (p *Provider) CreateMachine(ctx context.Context, req *mcm.CreateMachineRequest, launch tags.Launch) (*mcm.CreateMachineResponse, error) {
	s, err := launchSpec(req.MachineClass.ProviderSpec.Raw)
	if err != nil {
		return nil, err
	}
	name := req.Machine.Name
	if !resourceName.MatchString(name) {
		return nil, driver.Errorf(codes.Internal, "the Machine's name %s is an invalid value for a VM's, which must match %s", tags.Quote(name), resourceName)
	}
	userData, ok := req.Secret.Data[driver.UserDataKey]
	if !ok {
		return nil, driver.Errorf(codes.Internal, "the Secret needs %s", driver.UserDataKey)
	}
	l, err := p.lookup(req.Machine, req.MachineClass, req.Secret)
	if err != nil {
		return nil, err
	}
	// The providerID may name another zone than the class, where an insert would not meet the VM.
	if l.byID {
		if vm, err := l.find(ctx); err != nil {
			return nil, err
		} else if vm != nil {
			return l.created(), nil
		}
		l.zone, l.byID = l.client.zone(s.Zone), false
	}
	vm := s.instance(l.project, name, string(userData), launch)
	if failure := l.insert(ctx, vm, s.disksNeedLabels()); failure != nil {
		if err := l.afterFailedInsert(ctx, failure); err != nil {
			return nil, err
		}
	}
	return l.created(), nil
}

func (l *lookup) created() *mcm.CreateMachineResponse {
	id := l.providerID(l.machine)
	return &mcm.CreateMachineResponse{ProviderID: id, NodeName: l.machine, LastKnownState: "Created " + id}
}

// afterFailedInsert returns the error for MCM, or nil if an earlier call has made the VM. Google may refuse a request
// for its tags or a quota before it sees that the name is taken.
func (l *lookup) afterFailedInsert(ctx context.Context, failure error) error {
	result := &driver.Error{Code: codeOf(failure), Message: "creating VM " + l.machine + ": " + asUpstream(failure)}
	refusal, answered := errors.AsType[*cloudError](failure)
	verdict := judge(failure)
	if !answered || refusal.login || rateLimited(failure) || verdict == serverError && !refusal.inOperation {
		return result
	}
	vm, err := l.findSettled(ctx)
	switch {
	case err != nil && verdict == taken:
		return err
	case err != nil:
		// Whether there is a VM is unknown, so this is no TagRefusal.
	case vm == nil && verdict == taken:
		result.Message += "; it is not a VM with the class's cluster and role tags, and is left alone"
	case vm == nil:
		if result.TagRefusal = mayBeAboutTags(refusal); result.TagRefusal {
			// The search for refused tags compares the refusals of a pool's machines.
			result.Message = withoutVolatile(result.Message)
		}
	case !refusal.inOperation || verdict == taken || vm.GetStatus() == running:
		return nil
	case isDown(vm):
		// The failed launch has left this VM, and MCM's next lookup would adopt it.
		if err := l.deleteInstance(ctx, l.machine); err != nil {
			result.Message += "; the VM that it left could not be deleted: " + asUpstream(err)
		}
	}
	return result
}

var (
	// tagWords match a field such as resource.labels and a permission such as compute.instances.setTags.
	tagWords = regexp.MustCompile(`(?i)\b(set)?(label|tag)s?\b`)
	// resourcePath holds names, which can contain those words too.
	resourcePath = regexp.MustCompile(`projects/\S+`)
	// Google's own constraints are about addresses, images, keys and the like. Only custom ones can read labels.
	builtInConstraint = regexp.MustCompile(`\bconstraints/(compute|gcp|iam)\.`)
)

// mayBeAboutTags reports a refusal of a launch that a label or network tag, or the lack of one, may have caused.
func mayBeAboutTags(refusal *cloudError) bool {
	switch judge(refusal) {
	case againstPolicy:
		return !builtInConstraint.MatchString(refusal.message)
	case invalid, denied:
		// If disk labels are still denied, they are reserved ones, which no retry with fewer tags would leave out.
		return tagWords.MatchString(resourcePath.ReplaceAllString(refusal.message, "")) && !deniesDiskLabels(refusal)
	}
	return false
}
