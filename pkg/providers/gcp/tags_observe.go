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

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp/gcptags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/providerspec"
)

// timeToJoin is how long Gardener gives a new VM to become a Node.
const timeToJoin = 20 * time.Minute

// target is a machine that is being observed.
type target struct {
	driver.Subject
	*tagClass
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

// tagClasses decodes each class once.
type tagClasses map[*v1alpha1.MachineClass]*tagClass

// targetOf fails for a machine that cannot have a VM to read.
func (a *zoneAccount) targetOf(subject driver.Subject, classes tagClasses) (target, error) {
	if classes[subject.Class] == nil {
		classes[subject.Class] = readTagClass(subject.Class)
	}
	class := classes[subject.Class]
	switch {
	case class.err != nil:
		return target{}, class.err
	case !resourceName.MatchString(subject.Name):
		return target{}, a.missing(driver.Instance, subject.Name)
	}
	a.memberships.Store(subject.Name, &class.membership)
	return target{Subject: subject, tagClass: class}, nil
}

// observe reads the VMs of the subjects at these positions, and then their disks.
func (a *zoneAccount) observe(ctx context.Context, subjects []driver.Subject, positions []int, results []driver.Observation) {
	classes, targets, resultOf := tagClasses{}, make(map[string]target, len(positions)), make(map[string]*driver.Observation, len(positions))
	for _, i := range positions {
		var t target
		if t, results[i].Err = a.targetOf(subjects[i], classes); results[i].Err == nil {
			targets[t.Name], resultOf[t.Name] = t, &results[i]
		}
	}
	sets := sharedSets{}
	a.readVMs(ctx, slices.Sorted(maps.Keys(targets)), vmFields, func(name string, vm *computepb.Instance, err error) {
		if *resultOf[name] = (driver.Observation{Err: err}); err == nil {
			*resultOf[name] = targets[name].found(vm, sets)
		}
	})
	a.observeDisks(ctx, resultOf)
}

// found returns a VM, and its disks without their tags.
func (t target) found(vm *computepb.Instance, sets sharedSets) driver.Observation {
	if err := t.untaggable(vm); err != nil {
		return driver.Observation{Err: err}
	}
	labels := driver.Resource{Kind: driver.Instance, Name: t.Name, Atomic: true, TagSet: sets.share(driver.TagSet{Tags: vm.Labels, Version: vm.GetLabelFingerprint()})}
	network := driver.Resource{Kind: driver.NetworkTags, Name: t.Name, Atomic: true, TagSet: sets.share(networkTagSet(vm))}
	disks, foreign := ownDisks(vm, t.disks, t.Known)
	capacity := driver.OnDemand
	if s := vm.GetScheduling(); s.GetPreemptible() || s.GetProvisioningModel() == "SPOT" {
		capacity = driver.Spot
	}
	return driver.Observation{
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
	err error
}

// observeDisks fills in the tags of the disks among the results, and takes out those that cannot be read.
func (a *zoneAccount) observeDisks(ctx context.Context, results map[string]*driver.Observation) {
	reads := map[string]*diskRead{}
	for _, result := range results {
		for _, r := range result.Resources {
			if r.Kind == driver.Disk {
				reads[r.Name] = &diskRead{}
			}
		}
	}
	sets := sharedSets{}
	a.readDisks(ctx, slices.Sorted(maps.Keys(reads)), diskFields, func(name string, disk *computepb.Disk, err error) {
		if reads[name].err = err; err == nil {
			reads[name].TagSet = sets.share(labelsOf(disk))
		}
	})
	for _, result := range results {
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
