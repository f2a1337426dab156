package calls_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/calls"
)

// All times in this file are those of synctest's clock, and so are exact.

var (
	// With the default share, these allow 10 calls at once and then 10 a second.
	reads  = calls.Quota{Name: "reads", Burst: 20, PerSecond: 20}
	writes = calls.Quota{Name: "writes", Burst: 20, PerSecond: 20}

	read  = calls.Operation{Metric: "get", Quotas: []calls.Quota{reads}}
	write = calls.Operation{Metric: "set", Quotas: []calls.Quota{writes}, Writes: true}
)

func newPacer(budgets *calls.Budgets) *calls.Pacer {
	return budgets.Pacer("account", "region", time.Hour)
}

func newBudgets() *calls.Budgets {
	return calls.NewBudgets("test", 0)
}

func accept(context.Context) error { return nil }

// throttleOnce returns a request that is accepted when it is sent again.
func throttleOnce(throttle *calls.Throttle) func(context.Context) error {
	answers := []error{throttle, nil}
	return func(context.Context) (err error) {
		err, answers = answers[0], answers[1:]
		return err
	}
}

// timeOf makes n calls at once, and returns how long they took.
func timeOf(t *testing.T, p *calls.Pacer, op calls.Operation, n int, request func(context.Context) error) time.Duration {
	start := time.Now()
	var wg sync.WaitGroup
	for range n {
		wg.Go(func() {
			if err := p.Call(t.Context(), op, request); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	return time.Since(start).Round(time.Millisecond)
}

func wantPostponed(t *testing.T, err error, words string) driver.Error {
	t.Helper()
	postponed, ok := errors.AsType[*driver.Error](err)
	if !ok || postponed.Reason != driver.Pending || !strings.Contains(postponed.Message, words) {
		t.Fatalf("got %v, want a wait for %q", err, words)
	}
	return *postponed
}

func TestCallsKeepToTheirShareOfTheTightestQuota(t *testing.T) {
	tight := calls.Operation{Metric: "get", Quotas: []calls.Quota{reads, {Name: "lists", Burst: 20, PerSecond: 2}}}
	for name, c := range map[string]struct {
		share float64
		op    calls.Operation
		calls int
		want  time.Duration
	}{
		"the burst":              {0, read, 10, 0},
		"half by default":        {0, read, 110, 10 * time.Second},
		"all of it":              {1, read, 120, 5 * time.Second},
		"less than a whole call": {0.01, read, 3, 10 * time.Second},
		"two quotas":             {0, tight, 20, 10 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			if took := timeOf(t, newPacer(calls.NewBudgets("test", c.share)), c.op, c.calls, accept); took != c.want {
				t.Errorf("%s: %d calls took %v, want %v", name, c.calls, took, c.want)
			}
		})
	}
}

func TestOnlyCallsOfOneAccountRegionAndQuotaShareABucket(t *testing.T) {
	for name, c := range map[string]struct {
		account, region string
		op              calls.Operation
		want            time.Duration
	}{
		"another pass":    {"account", "region", read, time.Second},
		"another account": {"other", "region", read, 0},
		"another region":  {"account", "other", read, 0},
		"another quota":   {"account", "region", write, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			budgets := newBudgets()
			timeOf(t, newPacer(budgets), read, 10, accept)
			if took := timeOf(t, budgets.Pacer(c.account, c.region, time.Hour), c.op, 10, accept); took != c.want {
				t.Errorf("%s waited %v, want %v", name, took, c.want)
			}
		})
	}
}

// The text ends up in a condition, and each change of that is a write to a Machine and a Node.
func TestACancelledCallAlwaysHasTheSameError(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	p := newPacer(newBudgets())
	both := calls.Operation{Metric: "set", Quotas: []calls.Quota{writes, {Name: "scarce", Burst: 1, PerSecond: 0.001}}}
	if err := p.Call(t.Context(), both, accept); err != nil {
		t.Fatal(err)
	}
	for range 100 {
		wantPostponed(t, p.Call(ctx, read, accept), "the rate limit on reads")
		wantPostponed(t, p.Call(ctx, both, accept), "the rate limit on writes")
	}
}

func TestPassesTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budgets := newBudgets()
		var mu sync.Mutex
		var order string
		noting := func(pass string) func(context.Context) error {
			return func(context.Context) error {
				mu.Lock()
				defer mu.Unlock()
				order += pass
				return nil
			}
		}
		var large sync.WaitGroup
		large.Go(func() { timeOf(t, newPacer(budgets), write, 500, noting("L")) })
		synctest.Wait()
		timeOf(t, newPacer(budgets), write, 4, noting("s"))
		large.Wait()
		if want := strings.Repeat("L", 10) + "LsLsLsLs"; !strings.HasPrefix(order, want) {
			t.Errorf("the order is %.40s, want %s", order, want)
		}
	})
}

func TestAnOperationDoesNotQueueBehindOneWithAnotherQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, sameMetric := newPacer(newBudgets()), calls.Operation{Metric: write.Metric, Quotas: read.Quotas}
		var queue sync.WaitGroup
		defer queue.Wait()
		queue.Go(func() { timeOf(t, p, write, 100, accept) })
		synctest.Wait()
		if took := timeOf(t, p, sameMetric, 10, accept); took != 0 {
			t.Errorf("it waited %v", took)
		}
	})
}

func TestAnErrorOtherThanAThrottleIsReturnedAndSlowsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, refusal, sent := newPacer(newBudgets()), errors.New("refused"), 0
		err := p.Call(t.Context(), write, func(context.Context) error {
			sent++
			return refusal
		})
		if took := timeOf(t, p, write, 19, accept); !errors.Is(err, refusal) || sent != 1 || took != time.Second {
			t.Errorf("got %v after %d requests, and the next calls took %v", err, sent, took)
		}
	})
}

func TestRetryAfterHoldsBackEveryPassOnTheEmptyQuota(t *testing.T) {
	both := calls.Operation{Metric: "both", Quotas: []calls.Quota{reads, writes}}
	for name, c := range map[string]struct {
		named     []calls.Quota
		readsWait time.Duration
	}{
		"the cloud names it":   {write.Quotas, 0},
		"the cloud names none": {nil, 17 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			budgets := newBudgets()
			var wg sync.WaitGroup
			defer wg.Wait()
			expect := func(op calls.Operation, request func(context.Context) error, want time.Duration) {
				wg.Go(func() {
					if took := timeOf(t, newPacer(budgets), op, 1, request); took < want || took > want+want/10 {
						t.Errorf("%s: %s waited %v, want %v", name, op.Metric, took, want)
					}
				})
				synctest.Wait()
			}
			expect(both, throttleOnce(&calls.Throttle{RetryAfter: 17 * time.Second, Quotas: c.named}), 17*time.Second)
			expect(write, accept, 17*time.Second)
			expect(read, accept, c.readsWait)
		})
	}
}

func TestACallThatHoldsATokenStillObeysALaterThrottle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budgets, answer := newBudgets(), make(chan error, 2)
		var wg sync.WaitGroup
		defer wg.Wait()
		timeOf(t, newPacer(budgets), write, 9, accept)
		wg.Go(func() { timeOf(t, newPacer(budgets), write, 1, func(context.Context) error { return <-answer }) })
		synctest.Wait()
		wg.Go(func() {
			if took := timeOf(t, newPacer(budgets), write, 1, accept); took < time.Minute {
				t.Errorf("it was sent after %v", took)
			}
		})
		synctest.Wait()
		answer <- &calls.Throttle{RetryAfter: time.Minute}
		answer <- nil
	})
}

func TestACallIsPostponedWhenPatienceRunsOut(t *testing.T) {
	never := func(context.Context) error { return errors.New("it was sent") }
	t.Run("by our own limit", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			budgets := calls.NewBudgets("test", 0.005)
			timeOf(t, newPacer(budgets), write, 1, accept)
			// A postponed call gives its token back, so the wait does not grow.
			for range 3 {
				err := budgets.Pacer("account", "region", 5*time.Second).Call(t.Context(), write, never)
				if wait := wantPostponed(t, err, "the rate limit on writes").RetryAfter; wait != 10*time.Second {
					t.Errorf("it is to come back in %v", wait)
				}
			}
		})
	})
	t.Run("by Retry-After", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			err := newBudgets().Pacer("account", "region", time.Minute).Call(t.Context(), write, throttleOnce(&calls.Throttle{RetryAfter: time.Hour}))
			if wait := wantPostponed(t, err, "throttling").RetryAfter; wait != time.Hour {
				t.Errorf("it is to come back in %v", wait)
			}
		})
	})
	t.Run("by throttles without end", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			err := newBudgets().Pacer("account", "region", time.Minute).Call(t.Context(), write, func(context.Context) error { return &calls.Throttle{} })
			if wantPostponed(t, err, "waiting for"); time.Since(start) > time.Minute || time.Since(start) < 50*time.Second {
				t.Errorf("it gave up after %v", time.Since(start))
			}
		})
	})
}

func TestCancellingStopsWaitingCallsAndReadsButNoSentWrite(t *testing.T) {
	for _, op := range []calls.Operation{read, write} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			p, errs := newPacer(newBudgets()), make([]error, 30)
			var wg sync.WaitGroup
			for i := range errs {
				wg.Go(func() {
					errs[i] = p.Call(ctx, op, func(ctx context.Context) error {
						time.Sleep(time.Second)
						return ctx.Err()
					})
				})
				synctest.Wait()
			}
			cancel()
			wg.Wait()
			for _, err := range errs[:10] {
				if (err == nil) != op.Writes {
					t.Errorf("a %s that was sent ended in %v", op.Metric, err)
				}
			}
			for _, err := range append(errs[10:], p.Call(ctx, op, accept)) {
				wantPostponed(t, err, "waiting for")
			}
		})
	}
}

func TestAWriteThatHangsEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		err := newPacer(newBudgets()).Call(t.Context(), write, func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		})
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Error(err)
		}
	})
}

func TestAThrottleSlowsTheRateAndAcceptedCallsRestoreIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPacer(newBudgets())
		timeOf(t, p, write, 1, throttleOnce(&calls.Throttle{}))
		// The cloud has just shown that it has no burst left.
		if took := timeOf(t, p, write, 5, accept); took <= 500*time.Millisecond {
			t.Errorf("right after it, five calls took %v", took)
		}
		timeOf(t, p, write, 100, accept)
		time.Sleep(time.Second)
		if took := timeOf(t, p, write, 110, accept); took != 10*time.Second {
			t.Errorf("later, 110 calls took %v", took)
		}
	})
}

// cloud is a quota that other clusters draw on too. It gains refill tokens at the end of each period, up to size.
type cloud struct {
	size, refill int
	period       time.Duration
	// retryAfter says that it tells when the next refill is.
	retryAfter bool

	mu               sync.Mutex
	refilled         time.Time
	tokens, refusals int
}

func (c *cloud) request(context.Context) error {
	defer time.Sleep(50 * time.Millisecond)
	c.mu.Lock()
	defer c.mu.Unlock()
	periods := time.Since(c.refilled) / c.period
	c.tokens, c.refilled = min(c.size, c.tokens+int(periods)*c.refill), c.refilled.Add(periods*c.period)
	if c.tokens > 0 {
		c.tokens--
		return nil
	}
	c.refusals++
	if c.retryAfter {
		return &calls.Throttle{RetryAfter: time.Until(c.refilled.Add(c.period)).Truncate(time.Second) + time.Second}
	}
	return &calls.Throttle{}
}

func TestDriversThatShareAQuotaUseItWithFewThrottles(t *testing.T) {
	for name, c := range map[string]struct {
		cloud         *cloud
		drivers, each int
		// best is the time that the quota allows.
		best         time.Duration
		mostRefusals int
	}{
		"twenty drivers":               {&cloud{size: 20, refill: 1, period: 50 * time.Millisecond}, 20, 21, 20 * time.Second, 500},
		"twenty, told when to return":  {&cloud{size: 20, refill: 1, period: 50 * time.Millisecond, retryAfter: true}, 20, 21, 20 * time.Second, 500},
		"a tenth of the assumed quota": {&cloud{size: 2, refill: 1, period: 500 * time.Millisecond}, 1, 122, time.Minute, 40},
		"a refill by the minute":       {&cloud{size: 300, refill: 300, period: time.Minute}, 1, 950, 3 * time.Minute, 75},
		"twenty, by the minute":        {&cloud{size: 1200, refill: 1200, period: time.Minute}, 20, 125, 2 * time.Minute, 1200},
	} {
		synctest.Test(t, func(t *testing.T) {
			c.cloud.refilled, c.cloud.tokens = time.Now(), c.cloud.size
			times := make([]time.Duration, c.drivers)
			var wg sync.WaitGroup
			for i := range times {
				wg.Go(func() { times[i] = timeOf(t, newPacer(newBudgets()), write, c.each, c.cloud.request) })
			}
			wg.Wait()
			took := slices.Max(times)
			t.Logf("%s: %v and %d throttles", name, took, c.cloud.refusals)
			if took < c.best || took > 2*c.best || c.cloud.refusals > c.mostRefusals {
				t.Errorf("want %v to %v and at most %d throttles", c.best, 2*c.best, c.mostRefusals)
			}
		})
	}
}
