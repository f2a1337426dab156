package calls

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// requestTimeout bounds one request. It outlasts the two minutes for which a cloud may hold a long poll.
const requestTimeout = 150 * time.Second

var (
	throttles = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "mcm_tag_sync_throttled_total",
		Help: "Tag calls that the cloud throttled.",
	}, []string{"provider"})
	deferrals = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "mcm_tag_sync_deferred_total",
		Help: "Tag calls that had to wait for the driver's own rate limit.",
	}, []string{"provider"})
)

// Pacer sends the requests of one pass. For each operation, only one of its requests waits for a token at a time. So
// passes that share a quota take turns, however many requests each has left.
type Pacer struct {
	budgets         *Budgets
	account, region string
	patience        time.Duration

	mu        sync.Mutex
	waitSlots map[string]chan struct{}
}

// Pacer returns a Pacer for one pass. account identifies the owner of the quotas, and must not contain a credential.
// patience is how long one call may wait for a token.
func (b *Budgets) Pacer(account, region string, patience time.Duration) *Pacer {
	return &Pacer{budgets: b, account: account, region: region, patience: patience, waitSlots: map[string]chan struct{}{}}
}

// Call sends one request when the quotas allow, counts it, and returns its error. A request that returns a
// *Throttle is sent again after a pause. If ctx ends or the Pacer's patience runs out first, nothing was done
// and the error is driver.Postponed.
func (p *Pacer) Call(ctx context.Context, op Operation, request func(context.Context) error) error {
	deadline := time.Now().Add(p.patience)
	for {
		if err := p.wait(ctx, op, deadline); err != nil {
			return err
		}
		err := p.send(ctx, op, request)
		throttle, _ := errors.AsType[*Throttle](err)
		p.adjustRates(op, throttle)
		if throttle == nil {
			return err
		}
	}
}

func (p *Pacer) send(ctx context.Context, op Operation, request func(context.Context) error) error {
	if op.Writes {
		ctx = context.WithoutCancel(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return p.budgets.provider.Call(op.Metric, func() error { return request(ctx) })
}

func (p *Pacer) adjustRates(op Operation, throttle *Throttle) {
	if throttle == nil {
		p.eachBucket(op.Quotas, (*bucket).accepted)
		return
	}
	throttles.WithLabelValues(string(p.budgets.provider)).Inc()
	empty := throttle.Quotas
	if len(empty) == 0 {
		empty = op.Quotas
	}
	p.eachBucket(empty, func(b *bucket, now time.Time) { b.throttled(now, throttle.RetryAfter) })
}

func (p *Pacer) wait(ctx context.Context, op Operation, deadline time.Time) error {
	waiting, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	slot := p.waitSlot(op)
	select {
	case slot <- struct{}{}:
		defer func() { <-slot }()
	case <-waiting.Done():
	}
	// If both were ready, select has picked one at random, and the error must not depend on which.
	if waiting.Err() != nil {
		return driver.Postponed(0, "the rate limit on "+op.Quotas[0].Name)
	}
	for {
		// The cloud may throttle another call while this one waits for its token, so the block is checked last.
		var tokens []*rate.Reservation
		if blocked := p.blockedFor(op); blocked > 0 {
			if !sleep(waiting, blocked) {
				return driver.Postponed(blocked, "the cloud, which is throttling this account")
			}
			continue
		}
		delay, limit := time.Duration(0), op.Quotas[0].Name
		p.eachBucket(op.Quotas, func(b *bucket, now time.Time) {
			token := b.ReserveN(now, 1)
			if tokens = append(tokens, token); token.DelayFrom(now) > delay {
				delay, limit = token.DelayFrom(now), b.name
			}
		})
		if delay > 0 {
			deferrals.WithLabelValues(string(p.budgets.provider)).Inc()
		}
		if !sleep(waiting, delay) {
			for _, token := range tokens {
				token.Cancel()
			}
			return driver.Postponed(delay, "the rate limit on "+limit)
		}
		if p.blockedFor(op) <= 0 {
			return nil
		}
	}
}

func (p *Pacer) blockedFor(op Operation) (longest time.Duration) {
	p.eachBucket(op.Quotas, func(b *bucket, now time.Time) { longest = max(longest, b.blockedUntil.Sub(now)) })
	return longest
}

// eachBucket calls visit with the bucket of each quota. It reads the time under the lock, because a limiter that is
// given an earlier time than before adds the tokens for that interval twice.
func (p *Pacer) eachBucket(quotas []Quota, visit func(*bucket, time.Time)) {
	p.budgets.mu.Lock()
	defer p.budgets.mu.Unlock()
	now := time.Now()
	for _, q := range quotas {
		visit(p.budgets.bucket(bucketKey{p.account, p.region, q}), now)
	}
}

func (p *Pacer) waitSlot(op Operation) chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	// One metric can cover operations with different quotas, and those must not wait for each other.
	name := op.Metric
	for _, q := range op.Quotas {
		name += "/" + q.Name
	}
	if p.waitSlots[name] == nil {
		p.waitSlots[name] = make(chan struct{}, 1)
	}
	return p.waitSlots[name]
}

// sleep reports whether the whole time has passed. It gives up at once if ctx would end earlier.
func sleep(ctx context.Context, d time.Duration) bool {
	if deadline, ok := ctx.Deadline(); ctx.Err() != nil || ok && time.Until(deadline) < d {
		return false
	}
	if d <= 0 {
		return true
	}
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
