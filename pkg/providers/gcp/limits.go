package gcp

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/cloud/quota"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// Google counts calls per minute, and each quota is taken to be 1,500: a burst and one minute's refill add up
// to that. Reads refill faster, because there is one before each write and the lists come on top.
var (
	readQuota  = quota.Quota{Name: "Compute Engine reads", Burst: 120, PerSecond: 23}
	writeQuota = quota.Quota{Name: "Compute Engine writes", Burst: 240, PerSecond: 21}
	pollQuota  = quota.Quota{Name: "Compute Engine operation reads", Burst: 240, PerSecond: 21}
)

// tagCall is an API method that tagging uses.
type tagCall struct {
	permission string
	// service labels its metrics.
	service string
	quota   quota.Quota
}

var (
	listInstances     = tagCall{"compute.instances.list", "instance_list_labels", readQuota}
	getInstance       = tagCall{"compute.instances.get", "instance_get_labels", readQuota}
	setInstanceLabels = tagCall{"compute.instances.setLabels", "instance_set_labels", writeQuota}
	setNetworkTags    = tagCall{"compute.instances.setTags", "instance_set_tags", writeQuota}
	listDisks         = tagCall{"compute.disks.list", "disk_list_labels", readQuota}
	getDisk           = tagCall{"compute.disks.get", "disk_get_labels", readQuota}
	setDiskLabels     = tagCall{"compute.disks.setLabels", "disk_set_labels", writeQuota}
	waitOperation     = tagCall{"compute.zoneOperations.get", "operations_wait_labels", pollQuota}
)

// tagZone is a zone under its region's rate limits. Reads with equal tagZones share requests.
type tagZone struct {
	zone
	limiter *quota.Limiter
}

func (p *Provider) limited(z zone) tagZone {
	region := z.name[:max(0, strings.LastIndex(z.name, "-"))]
	return tagZone{zone: z, limiter: p.limiters.For(z.project, region)}
}

// paced returns a function that sends one request of a batch when the rate limit allows.
func (z tagZone) paced(ctx context.Context, call tagCall) func(request func() error) error {
	return func(request func() error) error {
		if err := z.limiter.Wait(ctx, "", call.quota); err != nil {
			return err
		}
		return z.explain(call, metrics.Call(call.service, request))
	}
}

// explain turns the error of a call into one of those that driver.Resources describes.
func (z tagZone) explain(call tagCall, err error) error {
	if err == nil {
		return nil
	}
	words := stable(err)
	switch verdict := judge(err); {
	case verdict == throttled:
		return z.limiter.Throttled(cloudsPause(err), call.quota)
	case verdict == badLogin:
		return &driver.Fault{Reason: driver.PermissionDenied, Message: "the credentials were refused: " + words}
	case verdict == denied:
		return &driver.Fault{Reason: driver.PermissionDenied, Message: call.permission + " was denied: " + words}
	case verdict == againstPolicy:
		return &driver.Fault{Reason: driver.PolicyDenied, Message: words}
	case verdict == invalid && call.quota == writeQuota:
		return &driver.Fault{Reason: driver.InvalidTag, Message: words}
	case verdict == invalid:
		return &driver.Fault{Reason: driver.CloudError, Message: call.permission + ": " + words}
	}
	return fmt.Errorf("%s: %s", call.permission, words)
}

// volatile matches what differs between two errors with one cause: support codes, troubleshooting links,
// names of operations, Unix times, HTTP/2 streams and addresses.
var volatile = regexp.MustCompile(`\(Code: '[^']*'\)|\w*UniqueIdentifier: \S+|https://\S*errorId\S*|\boperation-\d[\w-]*|` +
	`\b\d{10}\b|(stream ID |LastStreamID=)\d+|(\d+\.\d+\.\d+\.\d+|\[[0-9a-f:]+\]):\d+`)

// stable words an error so that the condition is not rewritten on each retry.
func stable(err error) string {
	return volatile.ReplaceAllString(err.Error(), "…")
}
