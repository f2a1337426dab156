// Package quota keeps tagging within a share of a cloud account's API quotas. Creating and deleting VMs
// never passes through it.
package quota

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// DefaultShare leaves half of each quota to CSI, the cloud controller and other clusters.
const DefaultShare = 0.5

const (
	// maxWait is the longest that a call blocks. Beyond it the call is deferred and comes back with fresh input.
	maxWait = 5 * time.Second
	// maxDeferral bounds the loss when those ahead in the queue never come back.
	maxDeferral = 2 * time.Minute
	// turnGrid rounds turns, so that machines come back in groups that share a read. Half of it is within
	// maxWait for those who are early, and within every burst for those who are late.
	turnGrid = 6 * time.Second
	// maxSlowdown is the most by which throttles divide the rate. Each recoveryStep without one halves it.
	maxSlowdown  = 64
	recoveryStep = 30 * time.Second
)

var (
	throttles = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "mcm_tag_sync_throttled_total",
		Help: "Tag calls that the cloud throttled.",
	}, []string{"provider"})
	deferrals = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "mcm_tag_sync_deferred_total",
		Help: "Tag calls that the driver's own rate limit put off.",
	}, []string{"provider"})
)

// Quota is a token bucket as the cloud documents it.
type Quota struct {
	// Name completes "the rate limit on …".
	Name      string
	Burst     int
	PerSecond float64
}

// Limiters holds one Limiter per account and region.
type Limiters struct {
	provider string
	share    float64

	mu        sync.Mutex
	byAccount map[string]*Limiter
}

// NewLimiters returns limiters that use this share of each quota, or DefaultShare if it is zero.
func NewLimiters(provider string, share float64) *Limiters {
	if share == 0 {
		share = DefaultShare
	}
	return &Limiters{provider: provider, share: share, byAccount: map[string]*Limiter{}}
}

// For returns the Limiter of an account, which holds no credential, in a region.
func (l *Limiters) For(account, region string) *Limiter {
	l.mu.Lock()
	defer l.mu.Unlock()
	key := account + "/" + region
	if l.byAccount[key] == nil {
		l.byAccount[key] = &Limiter{provider: l.provider, share: l.share, buckets: map[Quota]*bucket{}, turns: map[string]time.Time{}}
	}
	return l.byAccount[key]
}

// Limiter paces the tag calls of one account and region.
type Limiter struct {
	provider string
	share    float64

	mu      sync.Mutex
	buckets map[Quota]*bucket
	turns   map[string]time.Time
}

type bucket struct {
	*rate.Limiter
	full rate.Limit
	// slowdown divides the full rate. It last changed at adjusted.
	slowdown int
	adjusted time.Time
	// blockedUntil obeys Retry-After.
	blockedUntil time.Time
	// queueEnd is when the work that has been given a turn will be done.
	queueEnd time.Time
}

// Wait takes one token for each listed quota, which may repeat. If that would take long it takes none and
// returns a *driver.Deferred. A caller that gives its machine's name gets a turn in a queue, so that a
// thousand machines come back one after another instead of all at once.
func (l *Limiter) Wait(ctx context.Context, machine string, costs ...Quota) error {
	delay, deferred := l.reserve(machine, costs)
	if deferred != nil {
		deferrals.WithLabelValues(l.provider).Inc()
		return deferred
	}
	if delay <= 0 {
		return nil
	}
	select {
	case <-time.After(delay):
	case <-ctx.Done():
		return ctx.Err()
	}
	// The cloud may have throttled another call meanwhile.
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, q := range costs {
		if blocked := time.Until(l.buckets[q].blockedUntil); blocked > 0 {
			return &driver.Deferred{After: blocked, On: limitName(q)}
		}
	}
	return nil
}

func (l *Limiter) reserve(machine string, costs []Quota) (time.Duration, *driver.Deferred) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// Under the lock: a bucket that sees time go back refills the same span twice.
	now := time.Now()
	tokens := map[*bucket]int{}
	var delay time.Duration
	var slowest Quota
	for _, q := range costs {
		b := l.bucket(now, q)
		tokens[b]++
		// A cost above the burst could never be saved up, so it goes into debt instead.
		missing := float64(min(tokens[b], b.Burst())) - b.TokensAt(now)
		if wait := max(b.timeFor(missing), b.blockedUntil.Sub(now)); wait > delay {
			delay, slowest = wait, q
		}
	}
	if delay > maxWait {
		return 0, &driver.Deferred{After: l.turn(now, machine, delay, tokens), On: limitName(slowest)}
	}
	for b, n := range tokens {
		for range n {
			b.ReserveN(now, 1)
		}
	}
	delete(l.turns, machine)
	return delay, nil
}

// turn returns how long a deferred caller should stay away.
func (l *Limiter) turn(now time.Time, machine string, delay time.Duration, tokens map[*bucket]int) time.Duration {
	if machine == "" {
		return delay
	}
	turn := l.turns[machine]
	if turn.Before(now.Add(delay)) {
		turn = now.Add(delay)
		for b, n := range tokens {
			start := later(b.queueEnd, now.Add(delay))
			b.queueEnd = start.Add(b.timeFor(float64(n)))
			turn = later(turn, start)
		}
		turn = turn.Round(turnGrid)
		l.turns[machine] = turn
		time.AfterFunc(turn.Sub(now)+turnGrid, func() { l.forget(machine, turn) })
	}
	return max(delay-turnGrid/2, min(turn.Sub(now), maxDeferral))
}

func (l *Limiter) forget(machine string, turn time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.turns[machine].Equal(turn) {
		delete(l.turns, machine)
	}
}

// Throttled slows down after the cloud throttled a call that drew on these quotas, and returns the
// *driver.Deferred to pass on. retryAfter is the cloud's own figure, or zero.
func (l *Limiter) Throttled(retryAfter time.Duration, quotas ...Quota) error {
	throttles.WithLabelValues(l.provider).Inc()
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	deferred := &driver.Deferred{After: retryAfter, On: "the cloud, which is throttling this account"}
	for _, q := range quotas {
		b := l.bucket(now, q)
		// Calls that were in flight together are one throttle.
		if !now.Before(b.blockedUntil) {
			b.setSlowdown(now, min(2*b.slowdown, maxSlowdown))
			b.ReserveN(now, max(0, int(b.TokensAt(now))))
			// Jitter parts the clusters that share the account.
			pause := time.Duration(b.slowdown) * 250 * time.Millisecond
			b.blockedUntil = now.Add(pause + rand.N(pause))
		}
		b.blockedUntil = later(b.blockedUntil, now.Add(retryAfter))
		deferred.After = max(deferred.After, b.blockedUntil.Sub(now))
	}
	return deferred
}

func (l *Limiter) bucket(now time.Time, q Quota) *bucket {
	b := l.buckets[q]
	if b == nil {
		full := rate.Limit(q.PerSecond * l.share)
		b = &bucket{Limiter: rate.NewLimiter(full, max(1, int(float64(q.Burst)*l.share))), full: full, slowdown: 1}
		l.buckets[q] = b
	}
	if steps := now.Sub(b.adjusted) / recoveryStep; b.slowdown > 1 && steps > 0 {
		b.setSlowdown(now, max(1, b.slowdown>>steps))
	}
	return b
}

func (b *bucket) setSlowdown(now time.Time, slowdown int) {
	b.slowdown, b.adjusted = slowdown, now
	b.SetLimitAt(now, b.full/rate.Limit(slowdown))
}

func (b *bucket) timeFor(tokens float64) time.Duration {
	return time.Duration(tokens / float64(b.Limit()) * float64(time.Second))
}

func limitName(q Quota) string {
	return "the rate limit on " + q.Name
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
