package gcp

import (
	"context"
	"fmt"
	"maps"
	"time"

	"cloud.google.com/go/compute/apiv1/computepb"
	"github.com/google/uuid"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// pollTimeout bounds the wait for the outcome of one write.
const pollTimeout = 2 * time.Minute

// singleWrites holds what the accounts for machines and for volumes have in common.
type singleWrites struct{}

// BatchSize is 1: each resource has a fingerprint of its own, and the SDK has no usable bulk call.
func (singleWrites) BatchSize() int {
	return 1
}

// Check is nil: a rename is one atomic write, so no tag is removed ahead of a write that could be refused.
func (singleWrites) Check(context.Context, driver.Change) error {
	return nil
}

func onlyResource(change driver.Change) (driver.Resource, error) {
	if len(change.Resources) != 1 {
		return driver.Resource{}, fmt.Errorf("a write on GCP takes one resource, not %d", len(change.Resources))
	}
	return change.Resources[0], nil
}

// rereader gets a resource's current tags, and fails if the resource has stopped being ours.
type rereader func(context.Context, driver.Resource) (driver.TagSet, error)

// write replaces one resource's whole set of tags. It sends the fingerprint of the tags that the change is based on,
// and Google refuses it if they have changed. So it needs no read first, and erases nobody's tag. The fingerprint of
// labels does not cover network tags, so a VM that has gone to another cluster since the read still gets the write.
func (a *zoneAccount) write(ctx context.Context, r driver.Resource, change driver.Change, reread rereader) (*driver.TagSet, error) {
	if seemsDone := inPlace(r.Tags, change); seemsDone || r.Version == "" {
		fresh, err := reread(ctx, r)
		switch {
		case err != nil:
			return nil, err
		case seemsDone && inPlace(fresh.Tags, change):
			return &fresh, nil
		case !maps.Equal(fresh.Tags, r.Tags):
			return &fresh, driver.ErrStale
		}
		r.TagSet = fresh
	}
	method, err := a.replace(ctx, r, afterChange(r.Tags, change))
	collection := "instances"
	if r.Kind == driver.Disk || r.Kind == driver.Volume {
		collection = "disks"
	}
	switch {
	case judge(err) == conflict:
		fresh, err := reread(ctx, r)
		if err != nil {
			return nil, err
		}
		return &fresh, driver.ErrStale
	case gone(err, collection, r.Name):
		return nil, a.missing(r.Kind, r.Name)
	}
	// An operation does not show the tags that it wrote.
	return nil, explain(method, err)
}

// fetchTags reads a resource's tags by name, which unlike a list does not lag.
func (a *zoneAccount) fetchTags(ctx context.Context, r driver.Resource) (driver.TagSet, error) {
	switch r.Kind {
	case driver.Disk:
		disk, err := a.fetchDisk(ctx, r.Kind, r.Name, diskFields)
		if err != nil {
			return driver.TagSet{}, err
		}
		return labelsOf(disk), nil
	case driver.Instance, driver.NetworkTags:
		vm, err := a.fetchOwnVM(ctx, r.Name, vmFields)
		if err != nil {
			return driver.TagSet{}, err
		}
		if r.Kind == driver.NetworkTags {
			return networkTagSet(vm), nil
		}
		return driver.TagSet{Tags: vm.Labels, Version: vm.GetLabelFingerprint()}, nil
	}
	return driver.TagSet{}, unknownKind(r)
}

func unknownKind(r driver.Resource) error {
	return driver.Refusal(driver.CloudError, fmt.Sprintf("%s cannot carry tags on GCP", r))
}

// replace writes a resource's set and waits for the outcome. It returns the API method that it used.
func (a *zoneAccount) replace(ctx context.Context, r driver.Resource, want map[string]string) (operation, error) {
	var method operation
	var request func(ctx context.Context, id string) (*computepb.Operation, error)
	switch r.Kind {
	case driver.Instance:
		method, request = setInstanceLabels, func(ctx context.Context, id string) (*computepb.Operation, error) {
			return a.startSetLabels(ctx, r.Name, id, driver.TagSet{Tags: want, Version: r.Version})
		}
	case driver.Disk, driver.Volume:
		method, request = setDiskLabels, func(ctx context.Context, id string) (*computepb.Operation, error) {
			return a.startSetDiskLabels(ctx, r.Name, id, driver.TagSet{Tags: want, Version: r.Version})
		}
	case driver.NetworkTags:
		method, request = setNetworkTags, func(ctx context.Context, id string) (*computepb.Operation, error) {
			return a.startSetTags(ctx, r.Name, id, networkTagsRequest(r.Version, want))
		}
	default:
		return method, unknownKind(r)
	}
	return method, a.send(ctx, method, request)
}

// send makes one write and waits for its outcome. It repeats only a request that Google has throttled or not let in.
func (a *zoneAccount) send(ctx context.Context, method operation, request func(ctx context.Context, id string) (*computepb.Operation, error)) error {
	var op *computepb.Operation
	err := paced(ctx, a.pacer, method)(func(ctx context.Context) (err error) {
		if op, err = request(ctx, uuid.NewString()); err == nil && op.GetStatus() == done {
			return outcome(op)
		}
		return err
	})
	if err != nil || op.GetStatus() == done {
		return err
	}
	return a.finish(ctx, op)
}

// finish returns the outcome of a write that is under way, even if ctx ends.
func (a *zoneAccount) finish(ctx context.Context, op *computepb.Operation) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), pollTimeout)
	defer cancel()
	wait := waitInZone
	if a.regional {
		wait = waitInRegion
	}
	op, err := a.await(ctx, op, retried(ctx, paced(ctx, a.polls, wait)))
	if err != nil {
		// Not wrapped: the write may still land, so an error of the wait must not be taken for an error of the write.
		return fmt.Errorf("the write was sent, but its outcome is unknown: %s", driver.AsError(explain(wait, err)).Message)
	}
	return outcome(op)
}
