package azure

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"

	"github.com/mcm-driver/mcm-driver/pkg/cloud/quota"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

const (
	tagPollPeriod = 2 * time.Second
	// tagOperationTimeout frees the slot of a write whose operation hangs.
	tagOperationTimeout = time.Minute
)

// Write uses the Tags API, which cannot erase another writer's keys, unless the credentials may not.
func (r *resources) Write(ctx context.Context, changes []driver.Change) []error {
	ctx = withoutRetries(ctx)
	patching := r.tagsRight.missing()
	admit := func() error {
		var costs []quota.Quota
		for _, change := range changes {
			if kind := change.Resource.Kind; patching || len(change.Remove) > 0 {
				costs = append(costs, readThenWrite(kind)...)
			} else {
				costs = append(costs, tagsUpdate(kind).costs...)
			}
		}
		return r.limiter.Wait(ctx, r.providerID, costs...)
	}
	return driver.WriteEach(changes, admit, func(change driver.Change) error {
		if patching {
			return r.patch(ctx, change)
		}
		// Admission paid for one write. A PATCH also needs its read, and a second write if the first was spent.
		unpaid := gets[change.Resource.Kind].costs
		err := r.tagsRight.use(ctx, func() error {
			unpaid = readThenWrite(change.Resource.Kind)
			return r.inSlot(ctx, func() error { return r.updateTags(ctx, change) })
		})
		if !errors.Is(err, errNoTagsRight) {
			return err
		}
		if err := r.limiter.Wait(ctx, r.providerID, unpaid...); err != nil {
			return err
		}
		return r.patch(ctx, change)
	})
}

// current reads a resource that is about to be written.
func (r *resources) current(ctx context.Context, resource driver.Resource) (*record, error) {
	found, err := r.get(ctx, resource.Kind, resource.Name)
	if err == nil && found == nil {
		return nil, r.gone(resource)
	}
	return found, err
}

func (r *resources) gone(resource driver.Resource) error {
	if resource.Kind == driver.VM {
		return r.vmNotFound()
	}
	return errors.New("it no longer exists")
}

func (r *resources) explainWrite(resource driver.Resource, write request, f *failure) error {
	if f != nil && f.absent() {
		return r.gone(resource)
	}
	return r.explain(write, f)
}

// settle waits for the operation of a write whose first reply was accepted. Unlike PollUntilDone it passes
// the limiter, and saves the read that would follow a success.
func settle[Result any](ctx context.Context, s tagScope, write request, poller *runtime.Poller[Result], accepted *http.Response) error {
	ctx, cancel := context.WithTimeout(ctx, tagOperationTimeout)
	defer cancel()
	for delay := quota.RetryAfter(accepted.Header); !poller.Done(); {
		err := pause(ctx, delay)
		if err == nil {
			err = s.limiter.Wait(ctx, "", poll.costs...)
		}
		var progress struct {
			Status string `json:"status"`
		}
		if err == nil {
			err = s.explain(poll, call(poll.service, func() error {
				resp, err := poller.Poll(ctx)
				if err != nil {
					return err
				}
				defer resp.Body.Close()
				delay = max(quota.RetryAfter(resp.Header), tagPollPeriod)
				// Operations that are polled by Location have no status.
				body, err := runtime.Payload(resp)
				_ = json.Unmarshal(body, &progress)
				return err
			}))
		}
		if deferred := driver.AsDeferred(err); deferred != nil {
			delay = deferred.After
		} else if err != nil {
			// Only the text is kept: a *driver.Fault would claim that nothing was written.
			return errors.New("the write was accepted, but its outcome is unknown: " + err.Error())
		}
		if progress.Status == "Succeeded" {
			return nil
		}
	}
	if _, err := poller.Result(ctx); err != nil {
		return s.explain(write, asFailure(err))
	}
	return nil
}
