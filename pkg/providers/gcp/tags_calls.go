package gcp

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/calls"
)

// shortWait is when to come back to a resource that is busy or not visible yet.
const shortWait = 5 * time.Second

// paced returns a sender that sends each request when the rate limit allows, and again if it is throttled.
func paced(ctx context.Context, pacer *calls.Pacer, op operation) sender {
	return func(request func(context.Context) error) error {
		send := func(ctx context.Context) error {
			err := request(ctx)
			if judge(err) == throttled {
				return &calls.Throttle{RetryAfter: cloudsPause(err)}
			}
			return err
		}
		err := pacer.Call(ctx, op.Operation, send)
		if tokenRefused(err) {
			return pacer.Call(ctx, op.Operation, send)
		}
		return err
	}
}

// explain turns the error of a request, or the outcome of its operation, into one that driver.Account describes.
func explain(op operation, err error) error {
	if _, explained := errors.AsType[*driver.Error](err); explained || err == nil {
		return err
	}
	words := withoutVolatile(err.Error())
	switch verdict := judge(err); {
	case verdict == throttled:
		return driver.Postponed(shortWait, "the cloud, which is throttling this account")
	case verdict == resourceBusy:
		return driver.Postponed(shortWait, "a busy resource: "+words)
	case verdict == badLogin:
		return driver.Refusal(driver.PermissionDenied, "the credentials were refused: "+words)
	case verdict == denied:
		return driver.Refusal(driver.PermissionDenied, op.Permission+" was denied: "+words)
	case verdict == closedZone:
		return driver.Refusal(driver.CloudError, closedZoneCause+words)
	case verdict == againstPolicy:
		refusal := driver.Refusal(driver.PolicyDenied, words)
		// A policy that refuses a read is about no tag.
		refusal.TagRefusal = op.Writes
		return refusal
	case verdict == invalid && op.Writes:
		return driver.Refusal(driver.InvalidTag, words)
	case verdict == invalid || verdict == unknownZone:
		return driver.Refusal(driver.CloudError, op.Permission+": "+words)
	}
	return fmt.Errorf("%s: %s", op.Permission, words)
}

// volatile matches what differs between two errors with one cause: support codes, troubleshooting links,
// names of operations, Unix times, HTTP/2 streams and addresses.
var volatile = regexp.MustCompile(`\(Code: '[^']*'\)|\w*UniqueIdentifier: \S+|https://\S*errorId\S*|\boperation-\d[\w-]*|` +
	`\b\d{10}\b|(stream ID |LastStreamID=)\d+|(\d+\.\d+\.\d+\.\d+|\[[0-9a-f:]+\]):\d+`)

// withoutVolatile keeps a condition from being rewritten on each retry.
func withoutVolatile(text string) string {
	return volatile.ReplaceAllString(text, "…")
}
