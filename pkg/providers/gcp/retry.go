package gcp

import (
	"context"
	"errors"
	"fmt"
	"time"

	"cloud.google.com/go/compute/apiv1/computepb"
	"github.com/google/uuid"
	"github.com/googleapis/gax-go/v2"
)

const (
	// operationTimeout bounds a create or delete, with all its requests and waits.
	operationTimeout = 5 * time.Minute
	// throttlePatience outlasts the minute after which a quota refills.
	throttlePatience = 90 * time.Second
	maxFailures      = 4
)

// retries paces the repeats of one request of a lifecycle call, or of the wait for a tag write.
type retries struct {
	backoff  gax.Backoff
	start    time.Time
	failures int
}

func newRetries() *retries {
	return &retries{backoff: gax.Backoff{Initial: 250 * time.Millisecond, Max: 15 * time.Second, Multiplier: 2}, start: time.Now()}
}

// again reports whether to repeat a request that ended in err, and pauses first if so.
func (r *retries) again(ctx context.Context, err error) bool {
	_, unanswered := errors.AsType[*connectionError](err)
	switch verdict := judge(err); {
	case rateLimited(err) && time.Since(r.start) < throttlePatience:
	case (verdict == serverError || verdict == resourceBusy || unanswered) && r.failures+1 < maxFailures:
		r.failures++
	case tokenRefused(err) && r.failures == 0:
		r.failures++
	default:
		return false
	}
	return gax.Sleep(ctx, max(r.backoff.Pause(), cloudsPause(err))) == nil
}

func cloudsPause(err error) time.Duration {
	if refusal, ok := errors.AsType[*cloudError](err); ok {
		return refusal.retryAfter
	}
	return 0
}

// sender decides when, how often and under which context a request is sent.
type sender func(request func(context.Context) error) error

// retried repeats a request through send until it is answered or its retries are spent.
func retried(ctx context.Context, send sender) sender {
	return func(request func(context.Context) error) error {
		for r := newRetries(); ; {
			if err := send(request); !r.again(ctx, err) {
				return err
			}
		}
	}
}

// withRetries is the sender of lifecycle calls, which our own rate limits do not apply to.
func withRetries(ctx context.Context) sender {
	return retried(ctx, func(request func(context.Context) error) error { return request(ctx) })
}

// mutate starts an operation and waits for its outcome. A request that is sent again keeps its ID, so that
// Google ignores it if the first one arrived. One whose operation was throttled needs a new ID.
func (z zone) mutate(ctx context.Context, request operation, start func(ctx context.Context, requestID string) (*computepb.Operation, error)) error {
	ctx, cancel := context.WithTimeout(ctx, operationTimeout)
	defer cancel()
	for r := newRetries(); ; {
		var started *computepb.Operation
		requestID := uuid.NewString()
		err := metrics.Call(request.Metric, func() error {
			return withRetries(ctx)(func(ctx context.Context) (err error) {
				started, err = start(ctx, requestID)
				return err
			})
		})
		if err != nil {
			return err
		}
		err = metrics.Call(waitLifecycle.Metric, func() error {
			op, err := z.await(ctx, started, withRetries(ctx))
			if err != nil {
				// Not wrapped: an error of the wait, above all a 404, must not be taken for the operation's outcome.
				return fmt.Errorf("waiting for %s: %s", started.GetName(), asUpstream(err))
			}
			return outcome(op)
		})
		if !rateLimited(err) || !r.again(ctx, err) {
			return err
		}
	}
}
