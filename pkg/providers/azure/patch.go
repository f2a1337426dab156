package azure

import (
	"context"
	"errors"
	"maps"
	"net/http"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure/azuretags"
)

const patchTries = 3

var errChanged = errors.New("PreconditionFailed: the VM keeps changing between reading and writing its tags")

// patch writes a change by replacing the resource's whole tag set. The caller has paid for one read and one write.
func (r *resources) patch(ctx context.Context, change driver.Change) error {
	for try := 1; ; try++ {
		err := r.inSlot(ctx, func() error { return r.replaceTags(ctx, change) })
		if !errors.Is(err, errChanged) || try == patchTries {
			return err
		}
		if err := r.limiter.Wait(ctx, r.providerID, readThenWrite(change.Resource.Kind)...); err != nil {
			return err
		}
	}
}

// replaceTags waits for nothing between its read and its write. Only VMs have an ETag, so on a disk or NIC
// a tag that someone else writes in between is lost.
func (r *resources) replaceTags(ctx context.Context, change driver.Change) error {
	found, err := r.current(ctx, change.Resource)
	if err != nil {
		return err
	}
	merged := azuretags.Rules.Apply(found.tags, change.Set, change.Remove)
	if maps.Equal(merged, found.tags) {
		return nil
	}
	if found.busy {
		return busy(0)
	}

	write := patches[change.Resource.Kind]
	var wait func() error
	f := call(write.service, func() (err error) {
		wait, err = r.sendPatch(ctx, change, toSDK(merged), found.etag)
		return err
	})
	switch {
	case f == nil:
		return wait()
	case f.status == http.StatusPreconditionFailed:
		return errChanged
	case f.unauthorized():
		// Whichever right is granted next should work at once.
		r.tagsRight.note(untried)
	}
	return r.explainWrite(change.Resource, write, f)
}

// sendPatch sends nothing but tags, since CSI and the cloud controller edit the rest. It returns the wait
// for Azure's acknowledgement.
func (r *resources) sendPatch(ctx context.Context, change driver.Change, tags map[string]*string, etag *string) (func() error, error) {
	name, write := change.Resource.Name, patches[change.Resource.Kind]
	acknowledged := func() error { return nil }
	var reply *http.Response
	capturing := policy.WithCaptureResponse(ctx, &reply)
	switch change.Resource.Kind {
	case driver.VM:
		poller, err := r.vms.BeginUpdate(capturing, r.group, name, armcompute.VirtualMachineUpdate{Tags: tags},
			&armcompute.VirtualMachinesClientBeginUpdateOptions{IfMatch: etag})
		// The 200 already carries the stored model. Should its operation undo an addition, the next sweep
		// repairs that; a removal gives up the key for good, so it is waited for.
		if len(change.Set) > 0 {
			return acknowledged, err
		}
		return func() error { return settle(ctx, r.tagScope, write, poller, reply) }, err
	case driver.Disk:
		poller, err := r.disks.BeginUpdate(capturing, r.group, name, armcompute.DiskUpdate{Tags: tags}, nil)
		return func() error { return settle(ctx, r.tagScope, write, poller, reply) }, err
	default:
		_, err := r.nics.UpdateTags(ctx, r.group, name, armnetwork.TagsObject{Tags: tags}, nil)
		return acknowledged, err
	}
}
