package gcp

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	compute "cloud.google.com/go/compute/apiv1"
	"cloud.google.com/go/compute/apiv1/computepb"
	"github.com/google/uuid"
	"github.com/googleapis/gax-go/v2"

	"github.com/mcm-driver/mcm-driver/pkg/cloud/quota"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp/gcptags"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const (
	maxConflicts = 4
	// writeTimeout bounds the read, write and wait of one resource.
	writeTimeout = 2 * time.Minute
)

var errConflict = errors.New("another writer changed the tags between each read and its write")

// tagSet is the labels or network tags of one resource, as just read.
type tagSet struct {
	rules *tags.Rules
	tags  map[string]string
	call  tagCall
	// replace writes the whole set, provided that it is still as it was read.
	replace func(tags map[string]string, requestID *string) (*compute.Operation, error)
}

// Write waits for the rate limits first, so that no pause falls between a read and the write that rests on it.
func (r *resources) Write(ctx context.Context, changes []driver.Change) []error {
	var gone error
	return driver.WriteEach(changes, func() error { return r.admit(ctx, len(changes)) }, func(change driver.Change) error {
		// If the VM is no longer the class's, neither are its disks.
		if gone != nil {
			return gone
		}
		err := r.write(ctx, change)
		if fault := driver.AsFault(err); fault != nil && fault.Reason == driver.VMNotFound {
			gone = err
		}
		return err
	})
}

func (r *resources) write(ctx context.Context, change driver.Change) error {
	for conflicts := 1; ; conflicts++ {
		if err := r.rewrite(ctx, change); !errors.Is(err, errConflict) || conflicts == maxConflicts {
			return err
		}
		if err := r.admit(ctx, 1); err != nil {
			return err
		}
	}
}

func (r *resources) admit(ctx context.Context, writes int) error {
	return r.limiter.Wait(ctx, r.providerID(r.vm), slices.Repeat([]quota.Quota{readQuota, writeQuota, pollQuota}, writes)...)
}

// rewrite reads a resource's tags, merges the change into them and writes them back.
func (r *resources) rewrite(ctx context.Context, change driver.Change) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	set, err := r.readSet(ctx, change.Resource)
	if err != nil {
		return err
	}
	merged := set.rules.Apply(set.tags, change.Set, change.Remove)
	if maps.Equal(merged, set.tags) {
		return nil
	}
	if len(merged) > max(set.rules.MaxTags, len(set.tags)) {
		return &driver.Fault{Reason: driver.TagLimitExceeded, Message: fmt.Sprintf("GCP allows %d, other writers' included", set.rules.MaxTags)}
	}
	var started *compute.Operation
	err = metrics.Call(set.call.service, func() (err error) {
		started, err = set.replace(merged, new(uuid.NewString()))
		return plain(err)
	})
	if err == nil {
		op, pollErr := r.await(ctx, started, r.poll(ctx))
		if pollErr != nil {
			return pollErr
		}
		err = outcome(op)
	}
	switch verdict := judge(err); {
	case verdict == conflict:
		return errConflict
	case verdict == absent && change.Resource.Kind != driver.Disk:
		return r.gone()
	}
	return r.explain(set.call, err)
}

// poll sits out a throttle. The write is under way, so a *driver.Deferred, which says that nothing was done,
// would be untrue.
func (r *resources) poll(ctx context.Context) func(request func() error) error {
	return func(request func() error) error {
		for {
			err := r.explain(waitOperation, metrics.Call(waitOperation.service, request))
			deferred := driver.AsDeferred(err)
			if deferred == nil {
				return err
			}
			if err := gax.Sleep(ctx, deferred.After); err != nil {
				return fmt.Errorf("the cloud throttles the wait for the write's outcome: %w", err)
			}
		}
	}
}

func (r *resources) readSet(ctx context.Context, resource driver.Resource) (tagSet, error) {
	switch resource.Kind {
	case driver.Disk:
		return r.diskLabels(ctx, resource.Name)
	case driver.NetworkTags:
		return r.networkTags(ctx)
	}
	return r.vmLabels(ctx)
}

func (r *resources) vmLabels(ctx context.Context) (tagSet, error) {
	vm, err := r.fetchVM(ctx, []string{"labels", "labelFingerprint", "tags.items"})
	return tagSet{gcptags.Rules, vm.GetLabels(), setInstanceLabels, func(labels map[string]string, requestID *string) (*compute.Operation, error) {
		return r.instances.SetLabels(ctx, &computepb.SetLabelsInstanceRequest{
			Project: r.project, Zone: r.name, Instance: r.vm, RequestId: requestID,
			InstancesSetLabelsRequestResource: &computepb.InstancesSetLabelsRequest{Labels: labels, LabelFingerprint: vm.LabelFingerprint},
		}, once)
	}}, err
}

func (r *resources) diskLabels(ctx context.Context, name string) (tagSet, error) {
	disk, err := r.fetchDisk(ctx, name, []string{"labels", "labelFingerprint"})
	return tagSet{gcptags.Rules, disk.GetLabels(), setDiskLabels, func(labels map[string]string, requestID *string) (*compute.Operation, error) {
		return r.disks.SetLabels(ctx, &computepb.SetLabelsDiskRequest{
			Project: r.project, Zone: r.name, Resource: name, RequestId: requestID,
			ZoneSetLabelsRequestResource: &computepb.ZoneSetLabelsRequest{Labels: labels, LabelFingerprint: disk.LabelFingerprint},
		}, once)
	}}, r.explain(getDisk, err)
}

func (r *resources) networkTags(ctx context.Context) (tagSet, error) {
	vm, err := r.fetchVM(ctx, []string{"tags"})
	have := vm.GetTags()
	return tagSet{gcptags.Rules.Network, asKeys(have.GetItems()), setNetworkTags, func(want map[string]string, requestID *string) (*compute.Operation, error) {
		return r.instances.SetTags(ctx, &computepb.SetTagsInstanceRequest{
			Project: r.project, Zone: r.name, Instance: r.vm, RequestId: requestID,
			TagsResource: &computepb.Tags{Items: inOrder(have.GetItems(), want), Fingerprint: optional(have.GetFingerprint())},
		}, once)
	}}, err
}

// inOrder puts new tags after those that stay, whose order decides which cluster the VM belongs to.
func inOrder(have []string, want map[string]string) []string {
	names := slices.DeleteFunc(slices.Clone(have), func(name string) bool { _, stays := want[name]; return !stays })
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if !slices.Contains(have, name) {
			names = append(names, name)
		}
	}
	return names
}
