package gcp

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	compute "cloud.google.com/go/compute/apiv1"
	"cloud.google.com/go/compute/apiv1/computepb"
	"github.com/googleapis/gax-go/v2"
	"github.com/googleapis/gax-go/v2/callctx"
	"google.golang.org/api/iterator"
)

const (
	// maxFilterNames keeps a list's URL under 4 KB.
	maxFilterNames = 50
	// waitPause follows a wait that came back early, as one may when Google is overloaded.
	waitPause = time.Second
)

// once turns off the SDK's retries, which would run for ten minutes and bypass the rate limits.
var once = gax.WithRetry(func() gax.Retryer { return nil })

// zone is the Compute API of one zone. Each method sends one request, and returns errors as plain does.
type zone struct {
	*client
	name string
}

// providerID has three slashes. MCM deletes a VM whose ID differs from its Machine's by one byte.
func (z zone) providerID(vm string) string {
	return "gce:///" + z.project + "/" + z.name + "/" + vm
}

// only asks for these fields alone. A whole instance carries its user data.
func only(ctx context.Context, fields []string) context.Context {
	return callctx.SetHeaders(ctx, callctx.XGoogFieldMaskHeader, strings.Join(fields, ","))
}

func onlyItems(ctx context.Context, fields []string) context.Context {
	return only(ctx, []string{"items." + strings.Join(fields, ",items."), "nextPageToken"})
}

func (z zone) getInstance(ctx context.Context, name string, fields []string) (*computepb.Instance, error) {
	vm, err := z.instances.Get(only(ctx, fields), &computepb.GetInstanceRequest{Project: z.project, Zone: z.name, Instance: name}, once)
	return vm, plain(err)
}

func (z zone) getDisk(ctx context.Context, name string, fields []string) (*computepb.Disk, error) {
	disk, err := z.disks.Get(only(ctx, fields), &computepb.GetDiskRequest{Project: z.project, Zone: z.name, Disk: name}, once)
	return disk, plain(err)
}

// page hands one page of a list to its visitor, and returns the token of the next or "".
type page func(token string) (next string, err error)

func (z zone) instancePages(ctx context.Context, filter string, fields []string, visit func(*computepb.Instance)) page {
	return func(token string) (string, error) {
		req := &computepb.ListInstancesRequest{Project: z.project, Zone: z.name, Filter: optional(filter), PageToken: optional(token)}
		items := z.instances.List(onlyItems(ctx, fields), req, once)
		return drain(items.Next, items.PageInfo(), visit)
	}
}

func (z zone) diskPages(ctx context.Context, filter string, fields []string, visit func(*computepb.Disk)) page {
	return func(token string) (string, error) {
		req := &computepb.ListDisksRequest{Project: z.project, Zone: z.name, Filter: optional(filter), PageToken: optional(token)}
		items := z.disks.List(onlyItems(ctx, fields), req, once)
		return drain(items.Next, items.PageInfo(), visit)
	}
}

// drain stops at the end of a page, so that the caller can pace or repeat each request.
func drain[Item any](next func() (Item, error), info *iterator.PageInfo, visit func(Item)) (string, error) {
	for {
		item, err := next()
		if errors.Is(err, iterator.Done) {
			return "", nil
		} else if err != nil {
			return "", plain(err)
		}
		visit(item)
		if info.Remaining() == 0 {
			return info.Token, nil
		}
	}
}

// all fetches every page, each through send.
func (fetch page) all(send func(request func() error) error) error {
	for token := ""; ; {
		var next string
		err := send(func() (err error) {
			next, err = fetch(token)
			return err
		})
		if err != nil || next == "" {
			return err
		}
		token = next
	}
}

// nameFilter selects these names, or for many of them all that share their prefix, which leaves out volumes
// and other clusters. Each must match resourceName.
func nameFilter(names ...string) string {
	if len(names) <= maxFilterNames {
		return `name eq "` + strings.Join(names, "|") + `"`
	}
	prefix, last := slices.Min(names), slices.Max(names)
	for !strings.HasPrefix(last, prefix) {
		prefix = prefix[:len(prefix)-1]
	}
	if prefix == "" {
		return ""
	}
	return `name eq "` + prefix + `.*"`
}

// await blocks until an operation is done, and returns it for its outcome. Each wait goes through send. One
// long poll per operation is the least that a quota can be charged.
func (z zone) await(ctx context.Context, started *compute.Operation, send func(request func() error) error) (*computepb.Operation, error) {
	op := started.Proto()
	req := &computepb.WaitZoneOperationRequest{Project: z.project, Zone: z.name, Operation: op.GetName()}
	for pause := time.Duration(0); op.GetStatus() != computepb.Operation_DONE; pause = waitPause {
		if err := gax.Sleep(ctx, pause); err != nil {
			return nil, fmt.Errorf("the operation is not done yet: %w", err)
		}
		err := send(func() (err error) {
			op, err = z.operations.Wait(ctx, req, once)
			return plain(err)
		})
		if err != nil {
			return nil, err
		}
	}
	return op, nil
}
