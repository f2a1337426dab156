package azure

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/calls"
)

const operationTimeout = 15 * time.Minute

// operate sends a PUT or DELETE and waits for the end of its operation.
func (m *machine) operate(ctx context.Context, r request) *failure {
	ctx, cancel := context.WithTimeout(ctx, operationTimeout)
	defer cancel()
	return r.op.count(func() error {
		sending := policy.WithRetryOptions(ctx, policy.RetryOptions{ShouldRetry: worthRepeating})
		resp, err := m.roundTrip(sending, r, http.StatusOK, http.StatusCreated, http.StatusAccepted, http.StatusNoContent)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if err := m.follow(ctx, resp); err != nil {
			f := asFailure(err)
			f.accepted = true
			return f
		}
		return nil
	})
}

// worthRepeating is the SDK's own rule, except that a lack of capacity is final whatever its status.
func worthRepeating(resp *http.Response, err error) bool {
	if err != nil {
		return true
	}
	transient := runtime.HasStatusCode(resp, http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusInternalServerError,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout)
	return transient && !asFailure(runtime.NewResponseError(resp)).exhausted(driver.Instance)
}

// follow polls an operation. Unlike the SDK's own loop, it does not read the resource again after a success.
func (m *machine) follow(ctx context.Context, resp *http.Response) error {
	poller, err := runtime.NewPoller[struct{}](resp, m.arm.Pipeline(), nil)
	if err != nil {
		return err
	}
	for period := time.Duration(0); !poller.Done(); period = m.waits.poll {
		if err := pause(ctx, cmp.Or(calls.RetryAfter(resp.Header), period)); err != nil {
			return err
		}
		if resp, err = poller.Poll(ctx); err != nil { //nolint:bodyclose // The poller reads and closes it.
			return err
		}
	}
	var last struct {
		Status     string
		Properties struct{ ProvisioningState string }
	}
	if decodeReply(resp, &last); cmp.Or(last.Status, last.Properties.ProvisioningState) == succeeded {
		return nil
	}
	_, err = poller.Result(ctx)
	return err
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
