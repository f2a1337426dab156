package gcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	compute "cloud.google.com/go/compute/apiv1"
	"cloud.google.com/go/compute/apiv1/computepb"
)

// maxFilterNames keeps a list's URL under 4 KB.
const maxFilterNames = 50

// page hands one page of a list to its visitor, and returns the token of the next or "".
//
// The pages below call an iterator's InternalFetch, which sends exactly one request. Its Next would also fetch the
// pages that follow an empty one, past our rate limits, and hide their warnings.
type page func(ctx context.Context, token string) (next string, err error)

func onlyItems(fields string) url.Values {
	return only("items(" + fields + "),nextPageToken,warning/code")
}

// leavesOut reports a warning which says that a list, or one location's part of it, lacks resources that may exist.
func leavesOut(warning *computepb.Warning) bool {
	return slices.Contains([]string{"UNREACHABLE", "PARTIAL_SUCCESS", "LIST_OVERHEAD_QUOTA_EXCEED"}, warning.GetCode())
}

// checkWhole fails a zone's list that has such a warning, so that nothing is taken for gone.
func (z zone) checkWhole(warning *computepb.Warning) error {
	if leavesOut(warning) {
		return fmt.Errorf("the list of %s is incomplete (%s)", z, warning.GetCode())
	}
	return nil
}

func (z zone) instancePages(filter, fields string, visit func(*computepb.Instance)) page {
	req := &computepb.ListInstancesRequest{Project: z.project, Zone: z.name, Filter: optional(filter)}
	return func(ctx context.Context, token string) (string, error) {
		list, err := sendWith(ctx, z.client, compute.NewInstancesRESTClient, onlyItems(fields), func(c *compute.InstancesClient) (*computepb.InstanceList, error) {
			pages := c.List(ctx, req, once)
			_, _, err := pages.InternalFetch(0, token)
			list, _ := pages.Response.(*computepb.InstanceList)
			return list, cmp.Or(err, z.checkWhole(list.GetWarning()))
		})
		for _, vm := range list.GetItems() {
			visit(vm)
		}
		return list.GetNextPageToken(), err
	}
}

func (z zone) diskPages(filter, fields string, visit func(*computepb.Disk)) page {
	req := &computepb.ListDisksRequest{Project: z.project, Zone: z.name, Filter: optional(filter)}
	return func(ctx context.Context, token string) (string, error) {
		list, err := sendWith(ctx, z.client, compute.NewDisksRESTClient, onlyItems(fields), func(c *compute.DisksClient) (*computepb.DiskList, error) {
			pages := c.List(ctx, req, once)
			_, _, err := pages.InternalFetch(0, token)
			list, _ := pages.Response.(*computepb.DiskList)
			return list, cmp.Or(err, z.checkWhole(list.GetWarning()))
		})
		for _, disk := range list.GetItems() {
			visit(disk)
		}
		return list.GetNextPageToken(), err
	}
}

// projectDiskPages lists the disks of all zones and regions of the project. One that Google could not read does not
// fail the list, but sets incomplete.
func (z zone) projectDiskPages(filter string, incomplete *bool, visit func(location string, disk *computepb.Disk)) page {
	req := &computepb.AggregatedListDisksRequest{Project: z.project, Filter: optional(filter)}
	// The disks are in a map by location, which the mask reaches into with a wildcard.
	query := only("items/*/disks(" + volumeFields + "),items/*/warning/code,nextPageToken,unreachables,warning/code")
	query.Set("returnPartialSuccess", "true")
	return func(ctx context.Context, token string) (string, error) {
		list, err := sendWith(ctx, z.client, compute.NewDisksRESTClient, query, func(c *compute.DisksClient) (*computepb.DiskAggregatedList, error) {
			pages := c.AggregatedList(ctx, req, once)
			_, _, err := pages.InternalFetch(0, token)
			list, _ := pages.Response.(*computepb.DiskAggregatedList)
			return list, err
		})
		*incomplete = *incomplete || len(list.GetUnreachables()) > 0 || leavesOut(list.GetWarning())
		for location, scoped := range list.GetItems() {
			*incomplete = *incomplete || leavesOut(scoped.GetWarning())
			for _, disk := range scoped.GetDisks() {
				visit(location, disk)
			}
		}
		return list.GetNextPageToken(), err
	}
}

// all fetches every page, each through send.
func (fetch page) all(send sender) error {
	for token, seen := "", map[string]bool{}; ; {
		var next string
		err := send(func(ctx context.Context) (err error) {
			next, err = fetch(ctx, token)
			return err
		})
		if err != nil || next == "" {
			return err
		}
		if seen[next] {
			return errors.New("the list repeats a page token, so it would never end")
		}
		token, seen[next] = next, true
	}
}

// nameFilter selects these names, or for many of them all that share their prefix, which usually leaves out other
// clusters. It never takes several lists, since Google charges each for all that it filters out. Each name must match
// resourceName.
func nameFilter(names ...string) string {
	if len(names) <= maxFilterNames {
		return `name eq "` + strings.Join(names, "|") + `"`
	}
	prefix, last := slices.Min(names), slices.Max(names)
	for !strings.HasPrefix(last, prefix) {
		prefix = prefix[:len(prefix)-1]
	}
	return prefixFilter(prefix)
}

func prefixFilter(prefix string) string {
	if prefix == "" {
		return ""
	}
	return `name eq "` + prefix + `.*"`
}
