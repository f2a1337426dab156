package azure

import (
	"errors"
	"math"
	"net/http"
	"reflect"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/calls"
)

func TestStableTextDropsWhatDiffersBetweenTries(t *testing.T) {
	t.Parallel()
	const id = "0a1b2c3d-0000-4000-8000-0123456789ab"
	for text, want := range map[string]string{
		"read tcp 127.0.0.1:41234->127.0.0.1:443: connection reset by peer": "read tcp …: connection reset by peer",
		"Current time: 2026-01-02T03:04:05.678Z":                            "Current time: …",
		"expired at '1/2/2026 3:04:05 AM'":                                  "expired at '… AM'",
		"Correlation ID: " + id:                                             "Correlation ID: …",
		"x-ms-request-id=" + id:                                             "x-ms-request-id=…",
		"The client '" + id + "' is unknown":                                "The client '" + id + "' is unknown",
	} {
		if got := (&failure{words: text}).stable(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestThrottleIsChargedToTheBucketsThatAreEmpty(t *testing.T) {
	t.Parallel()
	const subscription, vm = "Microsoft.Compute/UpdateVMSubscriptionMaximum;", "Microsoft.Compute/UpdateVMResource;"
	for remaining, want := range map[string]*calls.Throttle{
		"":                                 {},
		subscription + "1490," + vm + "10": {},
		subscription + "0, " + vm + "4":    {Quotas: []calls.Quota{vmUpdates}},
		subscription + "0," + vm + "0":     {Quotas: []calls.Quota{vmUpdates}},
		subscription + "1490," + vm + "0":  nil,
	} {
		f := &failure{status: http.StatusTooManyRequests, emptyBuckets: emptyBuckets(http.Header{"X-Ms-Ratelimit-Remaining-Resource": {remaining}})}
		if got, _ := errors.AsType[*calls.Throttle](f.orThrottle(patchVM)); !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %#v, want %#v", remaining, got, want)
		}
	}
}

func TestHourlyBucketsStayWithinTheHoursLimit(t *testing.T) {
	t.Parallel()
	for quota, limit := range map[calls.Quota]float64{armReads: 12000, armWrites: 1200} {
		if most := float64(hourly[quota].Burst) + 3600*hourly[quota].PerSecond; math.Round(most) != limit {
			t.Errorf("%s: an hour can take %v calls, want %v", quota.Name, most, limit)
		}
	}
}

func TestCauseInTheDetailsCounts(t *testing.T) {
	t.Parallel()
	f := &failure{code: "ResourceOperationFailure"}
	f.addDetails(armError{Details: []armError{{Code: "Conflict", Details: []armError{{Code: "SubnetIsFull"}}}}})
	if !f.exhausted(driver.NIC) {
		t.Errorf("%v is not taken for a lack of room", f)
	}
}
