package gcp

import (
	"context"
	"fmt"
	"net/url"
	"time"

	compute "cloud.google.com/go/compute/apiv1"
	"cloud.google.com/go/compute/apiv1/computepb"
	"github.com/googleapis/gax-go/v2"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

const (
	// A pause that grows from the first to the longest follows each wait that came back early, as one may when
	// Google is overloaded.
	firstWaitPause, longestWaitPause = 100 * time.Millisecond, 2 * time.Second
	// done is the status of a finished operation.
	done = computepb.Operation_DONE
	// running is the status of a VM that is up.
	running = "RUNNING"
)

// zone is the Compute API of one zone. Each method sends one request, and returns errors as plain does.
type zone struct {
	*client
	project, name string
	// regional says that name is that of a region. Only the methods for one disk and for operations work there.
	regional bool
}

func (z zone) String() string {
	if z.regional {
		return "region " + z.name + " of project " + z.project
	}
	return "zone " + z.name + " of project " + z.project
}

// only asks for a partial response, in which a/b is the field b of a, and a(b,c) stands for a/b,a/c. A whole instance
// carries its user data.
func only(fields string) url.Values {
	return url.Values{"fields": {fields}}
}

func (z zone) getInstance(ctx context.Context, name, fields string) (*computepb.Instance, error) {
	return sendWith(ctx, z.client, compute.NewInstancesRESTClient, only(fields), func(c *compute.InstancesClient) (*computepb.Instance, error) {
		return c.Get(ctx, &computepb.GetInstanceRequest{Project: z.project, Zone: z.name, Instance: name}, once)
	})
}

func (z zone) getDisk(ctx context.Context, name, fields string) (*computepb.Disk, error) {
	if z.regional {
		return sendWith(ctx, z.client, compute.NewRegionDisksRESTClient, only(fields), func(c *compute.RegionDisksClient) (*computepb.Disk, error) {
			return c.Get(ctx, &computepb.GetRegionDiskRequest{Project: z.project, Region: z.name, Disk: name}, once)
		})
	}
	return sendWith(ctx, z.client, compute.NewDisksRESTClient, only(fields), func(c *compute.DisksClient) (*computepb.Disk, error) {
		return c.Get(ctx, &computepb.GetDiskRequest{Project: z.project, Zone: z.name, Disk: name}, once)
	})
}

func (z zone) startInsert(ctx context.Context, vm *computepb.Instance, requestID string) (*computepb.Operation, error) {
	return operationOf(z.instances.Insert(ctx, &computepb.InsertInstanceRequest{Project: z.project, Zone: z.name, RequestId: &requestID, InstanceResource: vm}, once))
}

func (z zone) startDelete(ctx context.Context, vm, requestID string) (*computepb.Operation, error) {
	return operationOf(z.instances.Delete(ctx, &computepb.DeleteInstanceRequest{Project: z.project, Zone: z.name, Instance: vm, RequestId: &requestID}, once))
}

func (z zone) startSetLabels(ctx context.Context, vm, requestID string, set driver.TagSet) (*computepb.Operation, error) {
	return operationOf(z.instances.SetLabels(ctx, &computepb.SetLabelsInstanceRequest{
		Project: z.project, Zone: z.name, Instance: vm, RequestId: &requestID,
		InstancesSetLabelsRequestResource: &computepb.InstancesSetLabelsRequest{Labels: set.Tags, LabelFingerprint: &set.Version},
	}, once))
}

func (z zone) startSetTags(ctx context.Context, vm, requestID string, networkTags *computepb.Tags) (*computepb.Operation, error) {
	return operationOf(z.instances.SetTags(ctx, &computepb.SetTagsInstanceRequest{
		Project: z.project, Zone: z.name, Instance: vm, RequestId: &requestID, TagsResource: networkTags,
	}, once))
}

func (z zone) startSetDiskLabels(ctx context.Context, disk, requestID string, set driver.TagSet) (*computepb.Operation, error) {
	if z.regional {
		return operationOf(z.regionDisks.SetLabels(ctx, &computepb.SetLabelsRegionDiskRequest{
			Project: z.project, Region: z.name, Resource: disk, RequestId: &requestID,
			RegionSetLabelsRequestResource: &computepb.RegionSetLabelsRequest{Labels: set.Tags, LabelFingerprint: &set.Version},
		}, once))
	}
	return operationOf(z.disks.SetLabels(ctx, &computepb.SetLabelsDiskRequest{
		Project: z.project, Zone: z.name, Resource: disk, RequestId: &requestID,
		ZoneSetLabelsRequestResource: &computepb.ZoneSetLabelsRequest{Labels: set.Tags, LabelFingerprint: &set.Version},
	}, once))
}

func (z zone) startSetMetadata(ctx context.Context, vm, requestID string, metadata *computepb.Metadata) (*computepb.Operation, error) {
	return operationOf(z.instances.SetMetadata(ctx, &computepb.SetMetadataInstanceRequest{
		Project: z.project, Zone: z.name, Instance: vm, RequestId: &requestID, MetadataResource: metadata,
	}, once))
}

func (z zone) startSetScheduling(ctx context.Context, vm, requestID string, scheduling *computepb.Scheduling) (*computepb.Operation, error) {
	return operationOf(z.instances.SetScheduling(ctx, &computepb.SetSchedulingInstanceRequest{
		Project: z.project, Zone: z.name, Instance: vm, RequestId: &requestID, SchedulingResource: scheduling,
	}, once))
}

// startUpdateDisk names each field in a parameter of its own, as Google's other clients do. The SDK can send only one.
func (z zone) startUpdateDisk(ctx context.Context, requestID string, disk *computepb.Disk, paths []string) (*computepb.Operation, error) {
	return operationOf(sendWith(ctx, z.client, compute.NewDisksRESTClient, url.Values{"paths": paths}, func(c *compute.DisksClient) (*compute.Operation, error) {
		return c.Update(ctx, &computepb.UpdateDiskRequest{Project: z.project, Zone: z.name, Disk: disk.GetName(), RequestId: &requestID, DiskResource: disk}, once)
	}))
}

// operationOf drops the SDK's handle of an operation, whose own Wait polls and loses the error codes.
func operationOf(handle *compute.Operation, err error) (*computepb.Operation, error) {
	if err != nil {
		return nil, plain(err)
	}
	return handle.Proto(), nil
}

func isDown(vm *computepb.Instance) bool {
	return vm.GetStatus() == "TERMINATED" || vm.GetStatus() == "STOPPED"
}

// await blocks until an operation is done, and returns it for its outcome. Each wait goes through send. One
// long poll per operation is the least that a quota can be charged.
func (z zone) await(ctx context.Context, op *computepb.Operation, send sender) (*computepb.Operation, error) {
	name := op.GetName()
	for pause := time.Duration(0); op.GetStatus() != done; pause = min(max(2*pause, firstWaitPause), longestWaitPause) {
		if err := gax.Sleep(ctx, pause); err != nil {
			return nil, fmt.Errorf("the operation is not done yet: %w", err)
		}
		err := send(func(ctx context.Context) (err error) {
			if z.regional {
				op, err = z.regionOperations.Wait(ctx, &computepb.WaitRegionOperationRequest{Project: z.project, Region: z.name, Operation: name}, once)
			} else {
				op, err = z.operations.Wait(ctx, &computepb.WaitZoneOperationRequest{Project: z.project, Zone: z.name, Operation: name}, once)
			}
			return plain(err)
		})
		if err != nil {
			return nil, err
		}
	}
	return op, nil
}
