// Package calls keeps tagging within a share of a cloud account's API quotas. Each provider describes its tag
// calls in a table of Operations, and sends every one through a Pacer. Creating and deleting VMs is never paced.
package calls

import (
	"net/http"
	"strconv"
	"time"
)

// Quota is a token bucket as the cloud documents it.
type Quota struct {
	// Name completes "the rate limit on …".
	Name      string
	Burst     int
	PerSecond float64
}

// Operation is one kind of request to a cloud.
type Operation struct {
	// Permission is the permission that the request needs, as the cloud spells it.
	Permission string
	// Metric is its service label in mcm_cloud_api_*.
	Metric string
	// Quotas are the buckets that it draws one token from. There is at least one.
	Quotas []Quota
	// Writes marks a request that changes something. Once sent, it is not cancelled: its outcome would be unknown.
	Writes bool
}

// Throttle is the error of a request that the cloud refused because the account's rate limit was exceeded. A rate limit
// on a single resource is not a Throttle, because it must not slow down the calls for other resources.
type Throttle struct {
	// RetryAfter is the pause that the cloud asked for, or zero.
	RetryAfter time.Duration
	// Quotas, if the cloud names them, are the empty buckets. Otherwise all of the operation's count as empty.
	Quotas []Quota
}

func (*Throttle) Error() string {
	return "the cloud is throttling this account"
}

// RetryAfter returns the pause that a reply asks for, or zero. The number is capped at 16 bits, so that a huge one
// cannot overflow the duration.
func RetryAfter(header http.Header) time.Duration {
	seconds, _ := strconv.ParseUint(header.Get("Retry-After"), 10, 16)
	return time.Duration(seconds) * time.Second
}
