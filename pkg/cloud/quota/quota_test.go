package quota_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/mcm-driver/mcm-driver/pkg/cloud/quota"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// At the default share, writes has a burst of 10 and one token a second.
var (
	writes = quota.Quota{Name: "writes", Burst: 20, PerSecond: 2}
	reads  = quota.Quota{Name: "reads", Burst: 20, PerSecond: 2}
)

// inBubble runs a test on a clock that jumps over every wait.
func inBubble(t *testing.T, test func(*testing.T, *quota.Limiter)) {
	synctest.Test(t, func(t *testing.T) { test(t, quota.NewLimiters("test", 0).For("account", "region")) })
}

// take returns how long it took to get n tokens at once.
func take(t *testing.T, l *quota.Limiter, n int, q quota.Quota) time.Duration {
	t.Helper()
	start := time.Now()
	if err := l.Wait(t.Context(), "", slices.Repeat([]quota.Quota{q}, n)...); err != nil {
		t.Fatal(err)
	}
	return time.Since(start)
}

// pace drains the bucket and returns the time between two tokens.
func pace(t *testing.T, l *quota.Limiter) time.Duration {
	for waits := 0; ; {
		start := time.Now()
		for deferred := driver.AsDeferred(l.Wait(t.Context(), "", writes)); deferred != nil; deferred = driver.AsDeferred(l.Wait(t.Context(), "", writes)) {
			time.Sleep(deferred.After)
		}
		if took := time.Since(start); took > 0 {
			if waits++; waits == 3 {
				return took.Round(time.Millisecond)
			}
		}
	}
}

func want(t *testing.T, what string, got, want time.Duration) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestHalfOfEachQuotaIsUsedByDefault(t *testing.T) {
	inBubble(t, func(t *testing.T, l *quota.Limiter) {
		want(t, "the burst", take(t, l, 10, writes), 0)
		want(t, "another quota", take(t, l, 10, reads), 0)
		want(t, "three more", take(t, l, 3, writes), 3*time.Second)
		want(t, "a quarter share", pace(t, quota.NewLimiters("test", 0.25).For("a", "r")), 2*time.Second)
	})
}

func TestLimitersArePerAccountAndRegion(t *testing.T) {
	limiters := quota.NewLimiters("test", 0)
	if l := limiters.For("a", "r"); l != limiters.For("a", "r") || l == limiters.For("b", "r") || l == limiters.For("a", "s") {
		t.Error("limiters are shared wrongly")
	}
}

func TestALongWaitIsDeferredAndTakesNoToken(t *testing.T) {
	inBubble(t, func(t *testing.T, l *quota.Limiter) {
		take(t, l, 10, writes)
		err := l.Wait(t.Context(), "", slices.Repeat([]quota.Quota{reads, writes}, 6)...)
		if deferred := driver.AsDeferred(err); deferred == nil || *deferred != (driver.Deferred{After: 6 * time.Second, On: "the rate limit on writes"}) {
			t.Fatalf("got %#v", err)
		}
		want(t, "reads", take(t, l, 10, reads), 0)
		want(t, "writes", take(t, l, 5, writes), 5*time.Second)
	})
}

func TestACostAboveTheBurstIsPaidAfterwards(t *testing.T) {
	inBubble(t, func(t *testing.T, l *quota.Limiter) {
		want(t, "the large call", take(t, l, 13, writes), 0)
		want(t, "the next", take(t, l, 1, writes), 4*time.Second)
	})
}

func TestWaitEndsWithItsContext(t *testing.T) {
	inBubble(t, func(t *testing.T, l *quota.Limiter) {
		take(t, l, 10, writes)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if err := l.Wait(ctx, "", writes); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}

func TestRetryAfterIsObeyedByEveryCall(t *testing.T) {
	inBubble(t, func(t *testing.T, l *quota.Limiter) {
		take(t, l, 10, writes)
		waiting := make(chan error)
		go func() { waiting <- l.Wait(t.Context(), "", writes) }()
		synctest.Wait()

		want(t, "the throttled call", driver.AsDeferred(l.Throttled(20*time.Second, writes)).After, 20*time.Second)
		want(t, "a new call", driver.AsDeferred(l.Wait(t.Context(), "", writes)).After, 20*time.Second)
		want(t, "another quota", take(t, l, 1, reads), 0)
		want(t, "a call that was waiting", driver.AsDeferred(<-waiting).After, 19*time.Second)
	})
}

func TestEachThrottleHalvesTheRateUntilItRecovers(t *testing.T) {
	inBubble(t, func(t *testing.T, l *quota.Limiter) {
		for range 50 {
			_ = l.Throttled(0, writes)
		}
		want(t, "after calls that were throttled together", pace(t, l), 2*time.Second)
		_ = l.Throttled(0, writes)
		want(t, "after another throttle", pace(t, l), 4*time.Second)
		time.Sleep(20 * time.Second)
		want(t, "half a minute later", pace(t, l), 2*time.Second)

		for range 20 {
			time.Sleep(min(driver.AsDeferred(l.Throttled(0, writes)).After, 29*time.Second))
		}
		time.Sleep(3 * time.Minute)
		want(t, "three minutes after the worst", pace(t, l), time.Second)
	})
}

func TestAFleetComesBackInTurnAndWastesNoQuota(t *testing.T) {
	const machines, cost = 1000, 4
	q := quota.Quota{Name: "writes", Burst: 200, PerSecond: 10}
	inBubble(t, func(t *testing.T, l *quota.Limiter) {
		start := time.Now()
		var tries atomic.Int64
		var wg sync.WaitGroup
		for i := range machines {
			wg.Go(func() {
				for {
					tries.Add(1)
					deferred := driver.AsDeferred(l.Wait(t.Context(), fmt.Sprint(i), slices.Repeat([]quota.Quota{q}, cost)...))
					if deferred == nil {
						return
					}
					time.Sleep(deferred.After)
				}
			})
		}
		wg.Wait()
		allowed := (machines*cost - 100) * time.Second / 5
		if took := time.Since(start); took < allowed-time.Second || took > allowed*11/10 || tries.Load() > 6*machines {
			t.Errorf("%d tries took %v, and the limit allows %v", tries.Load(), took, allowed)
		}
	})
}

func TestTwentyDriversSettleWithinOneQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const drivers, each = 20, 500
		cloud := rate.NewLimiter(10, 200)
		q := quota.Quota{Name: "writes", Burst: 200, PerSecond: 10}
		start := time.Now()
		var throttled atomic.Int64
		var wg sync.WaitGroup
		for range drivers {
			l := quota.NewLimiters("test", 0).For("account", "region")
			wg.Go(func() {
				for done := 0; done < each; {
					err := l.Wait(t.Context(), "", q)
					if err == nil && !cloud.Allow() {
						throttled.Add(1)
						err = l.Throttled(0, q)
					}
					if err == nil {
						done++
					} else {
						time.Sleep(driver.AsDeferred(err).After)
					}
				}
			})
		}
		wg.Wait()
		if took, allowed := time.Since(start), drivers*each*time.Second/10; took > 3*allowed/2 || throttled.Load() > drivers*each/10 {
			t.Errorf("%d throttles in %v, and the quota allows %v", throttled.Load(), took, allowed)
		}
	})
}
