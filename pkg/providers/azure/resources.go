package azure

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/cloud/batch"
	"github.com/mcm-driver/mcm-driver/pkg/cloud/quota"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

const (
	maxTagCalls = 32
	// busyWait is how long to stay away from a resource that another operation holds.
	busyWait = 10 * time.Second
)

// tagScope is a resource group as tag calls reach it. Calls with equal scopes share lists.
type tagScope struct {
	*account
	limiter *quota.Limiter
	group   string
}

// resources implements driver.Resources. It keeps no spec, since a thousand may exist at once.
type resources struct {
	tagScope
	lists      *batch.Batcher[tagScope, ownNames, listing]
	providerID string
	own        ownNames
}

// ownNames is what a machine's resources are called according to its class.
type ownNames struct {
	vm, nic string
	disks   []string
}

// Resources gives access to the tags of a machine's VM, disks and NIC.
func (p *Provider) Resources(machine *v1alpha1.Machine, class *v1alpha1.MachineClass, secret *corev1.Secret) (driver.Resources, error) {
	m, err := p.machine(machine.Name, class, secret)
	if err != nil {
		return nil, err
	}
	region := strings.ToLower(strings.ReplaceAll(m.spec.Location, " ", ""))
	return &resources{
		tagScope:   tagScope{account: m.account, limiter: p.limiters.For(strings.ToLower(m.subscription), region), group: m.spec.ResourceGroup},
		lists:      p.lists,
		providerID: m.spec.providerID(m.name),
		own:        ownNames{vm: m.name, nic: m.name + nicSuffix, disks: m.spec.diskNames(m.name)},
	}, nil
}

// withoutRetries leaves retrying to the controller, whose next try passes the limiter again.
func withoutRetries(ctx context.Context) context.Context {
	return policy.WithRetryOptions(ctx, policy.RetryOptions{MaxRetries: -1, TryTimeout: time.Minute})
}

// inSlot runs do once fewer than maxTagCalls others are running.
func (a *account) inSlot(ctx context.Context, do func() error) error {
	if err := a.tagCalls.Acquire(ctx, 1); err != nil {
		return err
	}
	defer a.tagCalls.Release(1)
	return do()
}

// explain turns the failure of a tag call into what driver.Resources promises.
func (s tagScope) explain(r request, f *failure) error {
	switch {
	case f == nil:
		return nil
	// Network reports a busy resource as 429, which is no reason to slow down the account.
	case f.code == "RetryableErrorDueToAnotherOperation", f.code == "AnotherOperationInProgress":
		return busy(f.retryAfter)
	case f.status == http.StatusTooManyRequests:
		return s.limiter.Throttled(f.retryAfter, r.costs...)
	case f.code == "AuthorizationFailed":
		// Azure's words name the resource, which would make four sentences of one cause.
		return &driver.Fault{Reason: driver.PermissionDenied, Message: f.code + ": the credentials lack " + r.right}
	}
	if reason := f.lastingReason(); reason != "" {
		return &driver.Fault{Reason: reason, Message: f.stable()}
	}
	return errors.New(f.stable())
}

func busy(after time.Duration) error {
	return &driver.Deferred{After: max(after, busyWait), On: "another operation on the resource"}
}

// lastingReason is empty if a retry may help.
func (f *failure) lastingReason() driver.Reason {
	switch {
	case f.byPolicy():
		return driver.PolicyDenied
	case f.badTag() && tagCountText.MatchString(f.Error()):
		return driver.TagLimitExceeded
	case f.badTag():
		return driver.InvalidTag
	case f.status == http.StatusUnauthorized, f.status == http.StatusForbidden, f.code == "SubscriptionNotFound",
		f.login && f.status == http.StatusBadRequest:
		return driver.PermissionDenied
	case f.status == http.StatusBadRequest, f.code == "ScopeLocked", f.code == "ReadOnlyDisabledSubscription":
		return driver.CloudError
	}
	return ""
}

func (r *resources) vmNotFound() error {
	return &driver.Fault{Reason: driver.VMNotFound, Message: "resource group " + r.group + " has no VM " + r.own.vm}
}
