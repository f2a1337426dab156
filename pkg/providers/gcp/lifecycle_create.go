package gcp

import (
	"context"
	"errors"
	"regexp"
	"slices"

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
	// An earlier launch may have gone to another zone or project, where this insert would not meet its VM.
	if l.evidence != noEvidence {
		if vm, err := l.findSettled(ctx); err != nil {
			return nil, err
		} else if vm != nil {
			return l.created(), nil
		}
		l.zone, l.evidence = l.client.zone(s.Zone), noEvidence
	}
	vm := s.instance(l.project, name, string(userData), launch)
	failure := l.insert(ctx, vm, s.disksNeedLabels())
	if failure == nil {
		return l.created(), nil
	}
	if mayHaveLaunched(failure) {
		return &mcm.CreateMachineResponse{LastKnownState: launchingPrefix + l.providerID(name)}, l.insertError(failure)
	}
	if err := l.afterRefusedInsert(ctx, failure, s, launch); err != nil {
		return nil, err
	}
	return l.created(), nil
}

// InitializeMachine has nothing to do on GCP.
func (p *Provider) InitializeMachine(context.Context, *mcm.InitializeMachineRequest) (*mcm.InitializeMachineResponse, error) {
	return nil, driver.Errorf(codes.Unimplemented, "a VM on GCP needs no initialization")
}

// mayHaveLaunched reports an insert whose outcome is unknown.
func mayHaveLaunched(failure error) bool {
	refusal, answered := errors.AsType[*cloudError](failure)
	return !answered || judge(failure) == serverError && !refusal.inOperation && !refusal.login
}

func (l *lookup) insertError(failure error) *driver.Error {
	return &driver.Error{Code: codeOf(failure), Message: "creating VM " + l.machine + ": " + asUpstream(failure)}
}

func (l *lookup) created() *mcm.CreateMachineResponse {
	id := l.providerID(l.machine)
	return &mcm.CreateMachineResponse{ProviderID: id, NodeName: l.machine, LastKnownState: "Created " + id}
}

// afterRefusedInsert returns the error for MCM, or nil if an earlier call has made the VM. Google may refuse a request
// for its tags or a quota before it sees that the name is taken.
func (l *lookup) afterRefusedInsert(ctx context.Context, failure error, s *spec, launch tags.Launch) error {
	result, verdict := l.insertError(failure), judge(failure)
	refusal, _ := errors.AsType[*cloudError](failure)
	if refusal.login || rateLimited(failure) {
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
		named := s.provisions() && namesPerformance(refusal)
		result.TagRefusal = !named && mayBeAboutTags(refusal, launch)
		result.SettingRefusal = named || s.provisions() && mayBeCustomPolicy(refusal)
		if result.TagRefusal {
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
	tagWords = regexp.MustCompile(`(?i)\b(label|tag)s?\b`)
	// namedField and namedPermission match the cause that a refusal gives.
	namedField      = regexp.MustCompile(`field '([^']*)'`)
	namedPermission = regexp.MustCompile(`Required '([^']*)' permission`)
	// namesAndValues are chosen by users, and can hold any word.
	namesAndValues = regexp.MustCompile(`projects/\S+|'[^']*'`)
	// Google's own constraints are about addresses, images, keys and the like. Only custom ones can read labels.
	builtInConstraint = regexp.MustCompile(`\bconstraints/(compute|gcp|iam)\.`)
	// performanceWords match a range, a field or a quota, such as HDB_TOTAL_IOPS.
	performanceWords = regexp.MustCompile(`(?i:provisioned ?(iops|throughput))|Quota '\w*(IOPS|THROUGHPUT)`)
)

// provisions reports whether a launch sends a field that a setting can give.
func (s *spec) provisions() bool {
	return slices.ContainsFunc(s.persistentDisks(), func(d *diskSpec) bool { return d.ProvisionedIOPS != 0 || d.ProvisionedThroughput != 0 })
}

func namesPerformance(refusal *cloudError) bool {
	if field := namedField.FindStringSubmatch(refusal.message); field != nil && tagWords.MatchString(field[1]) {
		return false
	}
	return performanceWords.MatchString(refusal.message)
}

func mayBeCustomPolicy(refusal *cloudError) bool {
	return judge(refusal) == againstPolicy && !builtInConstraint.MatchString(refusal.message)
}

// mayBeAboutTags reports a refusal of a launch that a label or network tag, or the lack of one, may have caused.
func mayBeAboutTags(refusal *cloudError, launch tags.Launch) bool {
	if verdict := judge(refusal); verdict != invalid && verdict != denied {
		return mayBeCustomPolicy(refusal)
	}
	if field := namedField.FindStringSubmatch(refusal.message); field != nil {
		return tagWords.MatchString(field[1])
	}
	// Only a launch without any label, or any network tag, does without the right to set them. For disks, insert has
	// tried that already.
	if permission := namedPermission.FindStringSubmatch(refusal.message); permission != nil {
		bare := launch.Without(launch.Optional())
		return permission[1] == setInstanceLabels.Permission && len(bare.Tags(tags.Instance, nil)) == 0 ||
			permission[1] == setNetworkTags.Permission && len(bare.NetworkTags()) == 0
	}
	return tagWords.MatchString(namesAndValues.ReplaceAllString(refusal.message, ""))
}
