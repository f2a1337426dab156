package gcp

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"cloud.google.com/go/compute/apiv1/computepb"
	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"golang.org/x/sync/errgroup"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp/gcptags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/providerspec"
)

const (
	// maxLookups limits the gets for VMs or volumes that a list lacks, so that those in the list are not kept waiting.
	// It fits into a burst of reads.
	maxLookups = 50
	// concurrentGets bounds the gets in flight.
	concurrentGets = 8
	// timeToJoin is how long Gardener gives a new VM to become a Node.
	timeToJoin = 20 * time.Minute
)

// target is a machine that is being observed.
type target struct {
	driver.Subject
	*tagClass
	result *driver.Observation
}

// tagClass is what tagging needs of a class.
type tagClass struct {
	membership
	// disks holds the labels of each disk that is no local SSD.
	disks []map[string]string
	err   error
}

func readTagClass(class *v1alpha1.MachineClass) *tagClass {
	c, err := gcptags.Rules.DecodeClass(class.ProviderSpec.Raw)
	if err != nil {
		return &tagClass{err: providerspec.Explain(err)}
	}
	return &tagClass{membership: membershipOf(c.Network), disks: c.Disks}
}

// observe lists the machines' VMs, and then their disks. A list can lag, so what it misses is fetched by name.
func (a *zoneAccount) observe(ctx context.Context, subjects []driver.Subject) []driver.Observation {
	results := make([]driver.Observation, len(subjects))
	classes := map[*v1alpha1.MachineClass]*tagClass{}
	targets := make(map[string]target, len(subjects))
	for i, subject := range subjects {
		if classes[subject.Class] == nil {
			classes[subject.Class] = readTagClass(subject.Class)
		}
		switch class := classes[subject.Class]; {
		case class.err != nil:
			results[i].Err = class.err
		case !resourceName.MatchString(subject.Name):
			results[i].Err = a.missing(driver.Instance, subject.Name)
		default:
			a.memberships.Store(subject.Name, &class.membership)
			targets[subject.Name] = target{Subject: subject, tagClass: class, result: &results[i]}
		}
	}
	if len(targets) > 0 {
		a.observeVMs(ctx, targets)
		a.observeDisks(ctx, results)
	}
	return results
}

func (a *zoneAccount) observeVMs(ctx context.Context, targets map[string]target) {
	names := slices.Sorted(maps.Keys(targets))
	sets := sharedSets{}
	err := a.instancePages(nameFilter(names...), vmFields, func(vm *computepb.Instance) {
		if t, wanted := targets[vm.GetName()]; wanted {
			t.found(vm, sets)
		}
	}).all(paced(ctx, a.pacer, listInstances))
	if err != nil {
		err = explain(listInstances, err)
		for _, t := range targets {
			*t.result = driver.Observation{Err: err}
		}
		return
	}
	unlisted := slices.DeleteFunc(names, func(name string) bool {
		result := targets[name].result
		return result.Resources != nil || result.Err != nil
	})
	var gets errgroup.Group
	gets.SetLimit(concurrentGets)
	for i, name := range unlisted {
		t := targets[name]
		if i >= maxLookups && len(unlisted) < len(targets) {
			t.result.Err = driver.Postponed(time.Second, "its turn to be looked up, since the list of VMs lacks it")
			continue
		}
		gets.Go(func() error {
			var vm *computepb.Instance
			if vm, t.result.Err = a.fetchVM(ctx, name); t.result.Err == nil {
				t.found(vm, sharedSets{})
			}
			return nil
		})
	}
	_ = gets.Wait() // Each get has stored its own error.
}

// found records a VM, and its disks without their tags.
func (t target) found(vm *computepb.Instance, sets sharedSets) {
	if t.result.Err = t.untaggable(vm); t.result.Err != nil {
		return
	}
	labels := driver.Resource{Kind: driver.Instance, Name: t.Name, Atomic: true, TagSet: sets.share(driver.TagSet{Tags: vm.Labels, Version: vm.GetLabelFingerprint()})}
	network := driver.Resource{Kind: driver.NetworkTags, Name: t.Name, Atomic: true, TagSet: sets.share(networkTagSet(vm))}
	disks, foreign := ownDisks(vm, t.disks, t.Known)
	capacity := driver.OnDemand
	if s := vm.GetScheduling(); s.GetPreemptible() || s.GetProvisioningModel() == "SPOT" {
		capacity = driver.Spot
	}
	*t.result = driver.Observation{
		Resources:       slices.Concat([]driver.Resource{labels}, disks, []driver.Resource{network}),
		ChangedIdentity: t.changes(vm),
		ForeignVolumes:  foreign,
		NodeLabels:      map[string]string{driver.CapacityTypeLabel: capacity},
	}
}

// untaggable returns the error for a VM that is another cluster's or dead, or nil.
func (t target) untaggable(vm *computepb.Instance) error {
	switch {
	case t.excludes(vm):
		return driver.Refusal(driver.IdentityChanged, fmt.Sprintf("VM %s has only another cluster's tags, so it is neither tagged nor deleted: %s; "+
			"if it is this Machine's, put that back", t.Name, t.changes(vm)))
	case isDead(vm):
		death := driver.Refusal(driver.VMNotFound, fmt.Sprintf("VM %s is %s: %s", t.Name, vm.GetStatus(),
			cmp.Or(strings.TrimSuffix(vm.GetStatusMessage(), "."), "it stopped without a reason; the project's audit log may show a preemption or a host error")))
		death.Culprits = []string{t.Name}
		return death
	}
	return nil
}

// isDead tells a VM that failed from one that served and was then stopped, which can be started again and is still
// tagged. Both have the same status, and Google need not explain it.
func isDead(vm *computepb.Instance) bool {
	// A missing time reads as the zero time, so a VM that never got as far as a stop counts as dead.
	created, _ := time.Parse(time.RFC3339, vm.GetCreationTimestamp())
	stopped, _ := time.Parse(time.RFC3339, vm.GetLastStopTimestamp())
	return isDown(vm) && (vm.GetStatusMessage() != "" || stopped.Before(created.Add(timeToJoin)))
}

// diskRead is what became of reading one disk.
type diskRead struct {
	driver.TagSet
	listed bool
	err    error
}

// observeDisks fills in the tags of the disks among the results, and takes out those that cannot be read.
func (a *zoneAccount) observeDisks(ctx context.Context, results []driver.Observation) {
	reads := map[string]*diskRead{}
	for _, result := range results {
		for _, r := range result.Resources {
			if r.Kind == driver.Disk {
				reads[r.Name] = &diskRead{}
			}
		}
	}
	if len(reads) == 0 {
		return
	}
	a.readDisks(ctx, reads)
	for i := range results {
		result := &results[i]
		readable := result.Resources[:0]
		for _, r := range result.Resources {
			if r.Kind == driver.Disk {
				read := reads[r.Name]
				if read.err != nil {
					// A wait for one disk must not hide the failure of another.
					if result.Unread == nil || driver.AsError(result.Unread).Reason == driver.Pending {
						result.Unread = read.err
					}
					continue
				}
				r.TagSet = read.TagSet
			}
			readable = append(readable, r)
		}
		result.Resources = readable
	}
}

func (a *zoneAccount) readDisks(ctx context.Context, reads map[string]*diskRead) {
	sets := sharedSets{}
	listErr := explain(listDisks, a.diskPages(nameFilter(slices.Sorted(maps.Keys(reads))...), diskFields, func(disk *computepb.Disk) {
		if read := reads[disk.GetName()]; read != nil {
			read.TagSet, read.listed = sets.share(labelsOf(disk)), true
		}
	}).all(paced(ctx, a.pacer, listDisks)))
	var gets errgroup.Group
	gets.SetLimit(concurrentGets)
	for name, read := range reads {
		switch {
		case read.listed:
		case listErr != nil:
			read.err = listErr
		default:
			gets.Go(func() error {
				read.TagSet, read.err = a.fetchTags(ctx, driver.Resource{Kind: driver.Disk, Name: name})
				return nil
			})
		}
	}
	_ = gets.Wait() // Each get has stored its own error.
}
