package azure

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/calls"
)

const (
	// busyWait is how long to stay away from a resource that is not ready for a write.
	busyWait       = 10 * time.Second
	otherOperation = "another operation on the resource"
	grantTagsWrite = ", which the role Tag Contributor grants: az role assignment create --assignee CLIENT_ID --role 'Tag Contributor' --scope RESOURCE_GROUP_ID"
)

var errInterrupted = driver.Postponed(0, "the next pass")

// explain turns the error of a tag call that needs this permission into one of the errors that driver.Account defines.
func explain(permission string, err error) error {
	f, ok := errors.AsType[*failure](err)
	switch {
	case !ok:
		return err
	case f.busy():
		return driver.Postponed(max(f.retryAfter, busyWait), otherOperation)
	case f.throttled():
		return driver.Postponed(max(f.retryAfter, time.Second), "Azure's rate limit on this one resource")
	case f.code == "AuthorizationFailed" && permission != noPermission:
		// Azure's own message names the resource, so a condition would repeat the same cause for each of them.
		denied := driver.Refusal(driver.PermissionDenied, f.code+": the credentials lack "+permission)
		if strings.HasSuffix(permission, tagsWrite) {
			denied.Message += grantTagsWrite
		}
		denied.WholeKind = true
		return denied
	}
	if reason := f.lastingReason(); reason != "" {
		return driver.Refusal(reason, f.stable())
	}
	return errors.New(f.stable())
}

// busy says that another operation holds the resource, or one that it refers to. Network reports that as a 429.
func (f *failure) busy() bool {
	return f.has("RetryableError", "RetryableErrorDueToAnotherOperation", "AnotherOperationInProgress")
}

// throttled goes by the codes too, since nothing says which status a ProviderError gets.
func (f *failure) throttled() bool {
	return f.status == http.StatusTooManyRequests || f.has(tooManyRequests)
}

// orThrottle returns a *calls.Throttle if the failure is about the subscription's rate, and not about one resource.
func (f *failure) orThrottle(op *operation) error {
	if !f.throttled() || f.busy() {
		return f
	}
	switch {
	case len(f.emptyBuckets) == 0:
		return &calls.Throttle{RetryAfter: f.retryAfter}
	// The buckets of one resource have names such as Microsoft.Compute/UpdateVMResource.
	case slices.ContainsFunc(f.emptyBuckets, func(name string) bool { return !strings.HasSuffix(name, "Resource") }):
		return &calls.Throttle{RetryAfter: f.retryAfter, Quotas: op.Quotas[1:]}
	}
	return f
}

// emptyBuckets returns the buckets of a service that a reply's header shows to have no tokens left.
func emptyBuckets(header http.Header) (names []string) {
	for bucket := range strings.SplitSeq(strings.Join(header.Values("X-Ms-Ratelimit-Remaining-Resource"), ","), ",") {
		if name, empty := strings.CutSuffix(strings.TrimSpace(bucket), ";0"); empty {
			names = append(names, name)
		}
	}
	return names
}

// lastingReason is empty if a retry may help.
func (f *failure) lastingReason() driver.Reason {
	switch {
	case f.loginMayPass():
		return ""
	case f.byPolicy():
		return driver.PolicyDenied
	case f.badTag() && tagCountText.MatchString(f.Error()):
		return driver.TagLimitExceeded
	case f.badTag():
		return driver.InvalidTag
	case f.status == http.StatusUnauthorized, f.status == http.StatusForbidden, f.code == "SubscriptionNotFound",
		f.login && f.status == http.StatusBadRequest:
		return driver.PermissionDenied
	case f.status == http.StatusBadRequest, f.is("ScopeLocked", "ReadOnlyDisabledSubscription", "InvalidResourceType"):
		return driver.CloudError
	}
	return ""
}

// missing is the error for a resource that a direct get did not find. A VM can name a disk before it exists.
func (g *resourceGroup) missing(r driver.Resource) error {
	if r.Kind == driver.Instance || r.Kind == driver.Volume {
		return driver.Refusal(driver.VMNotFound, "resource group "+g.group+" has no "+r.String())
	}
	return driver.Postponed(0, r.String()+", which Azure does not show yet")
}
