package cluster

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"

	"github.com/mcm-driver/mcm-driver/internal/lease"
)

// DriverState says whether our driver works on a namespace.
type DriverState string

const (
	// DriverRunning means that the full sidecar or tags-only holds its lease.
	DriverRunning DriverState = "running"
	// DriverStopped means that a lease was read, and that the driver holds none of those that were.
	DriverStopped DriverState = "stopped"
	// DriverUnknown means that there is no lease, or none that the caller may read.
	DriverUnknown DriverState = "unknown"
)

// Driver is what the leases say about our driver.
type Driver struct {
	State DriverState
	// Detail gives the evidence as a clause, such as "the lease machine-controller has no holder".
	Detail string
	// LeaseHidden says that the caller may not read one of the leases, which the driver may hold.
	LeaseHidden bool
}

// Driver reads the leases of the full sidecar and of tags-only.
func (c *Client) Driver(ctx context.Context, namespace string) (Driver, error) {
	state, hidden := DriverUnknown, false
	var details []string
	for _, name := range []string{lease.Sidecar, lease.TagsOnly} {
		now := time.Now()
		l, err := get[coordinationv1.Lease](context.WithValue(ctx, dateKey{}, &now), c, leases, namespace, name)
		switch {
		case apierrors.IsNotFound(err):
		case apierrors.IsForbidden(err):
			hidden, details = true, append(details, "you may not read the lease "+name)
		case err != nil:
			return Driver{}, err
		default:
			held, detail := heldByDriver(l, now)
			if held {
				return Driver{State: DriverRunning, Detail: detail}, nil
			}
			state, details = DriverStopped, append(details, detail)
		}
	}
	if len(details) == 0 {
		details = []string{"there is no lease " + lease.Sidecar + " or " + lease.TagsOnly}
	}
	return Driver{State: state, Detail: strings.Join(details, ", and "), LeaseHidden: hidden}, nil
}

func heldByDriver(l *coordinationv1.Lease, now time.Time) (held bool, detail string) {
	holder := ptr.Deref(l.Spec.HolderIdentity, "")
	switch {
	case holder == "" || l.Spec.RenewTime == nil:
		return false, fmt.Sprintf("the lease %s has no holder", l.Name)
	case !lease.NamesDriver(l):
		return false, fmt.Sprintf("the lease %s was last taken by %s, which is not mcm-driver", l.Name, holder)
	}
	end := l.Spec.RenewTime.Add(time.Duration(ptr.Deref(l.Spec.LeaseDurationSeconds, 0)) * time.Second)
	if now.After(end) {
		return false, fmt.Sprintf("the lease %s expired at %s", l.Name, end.UTC().Format(time.RFC3339))
	}
	return true, fmt.Sprintf("%s holds the lease %s", holder, l.Name)
}

// dateKey marks, in a request's context, a *time.Time that is to receive the time of the API server.
type dateKey struct{}

// dateReader lets leases be judged by the cluster's clock. A lease lasts 15 seconds, and a laptop's clock can be
// wrong by more.
type dateReader struct {
	next http.RoundTripper
}

func (d dateReader) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := d.next.RoundTrip(req)
	if now, ok := req.Context().Value(dateKey{}).(*time.Time); ok && err == nil {
		if date, err := http.ParseTime(resp.Header.Get("Date")); err == nil {
			*now = date
		}
	}
	return resp, err
}

// WrappedRoundTripper lets client-go reach the transport, to cancel requests and close connections.
func (d dateReader) WrappedRoundTripper() http.RoundTripper {
	return d.next
}
