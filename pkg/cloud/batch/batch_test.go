package batch_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/cloud/batch"
)

// doubler notes each batch as "key inputs time".
type doubler struct {
	*batch.Batcher[string, int, int]
	mu   sync.Mutex
	runs []string
}

func newDoubler(window batch.Window) *doubler {
	d, start := &doubler{}, time.Now()
	d.Batcher = batch.New("test", window, func(_ context.Context, key string, ins []int) []int {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.runs = append(d.runs, fmt.Sprint(key, " ", ins, " ", time.Since(start)))
		outs := make([]int, len(ins))
		for i, in := range ins {
			outs[i] = 2 * in
		}
		return outs
	})
	return d
}

func (d *doubler) want(t *testing.T, runs ...string) {
	t.Helper()
	time.Sleep(time.Minute)
	d.mu.Lock()
	defer d.mu.Unlock()
	if slices.Sort(d.runs); !slices.Equal(d.runs, runs) {
		t.Errorf("got the batches %q, want %q", d.runs, runs)
	}
}

func TestWhenABatchCloses(t *testing.T) {
	window := batch.Window{Quiet: time.Second, Longest: 2 * time.Second, MaxCalls: 4}
	for name, c := range map[string]struct {
		window batch.Window
		keys   string
		gap    time.Duration
		runs   []string
	}{
		"a lone read":            {batch.Reads, "a", 0, []string{"a [0] 250ms"}},
		"a lone write":           {batch.Writes, "a", 0, []string{"a [0] 100ms"}},
		"when it is quiet":       {window, "aaa", 100 * time.Millisecond, []string{"a [0 1 2] 1.2s"}},
		"later in a crowd":       {batch.Reads, "aaaaa", 0, []string{"a [0 1 2 3 4] 1s"}},
		"when it is too old":     {window, "aaaa", 900 * time.Millisecond, []string{"a [0 1 2] 2s", "a [3] 3.7s"}},
		"at once when full":      {window, "aaaaa", 0, []string{"a [0 1 2 3] 0s", "a [4] 1s"}},
		"for each key by itself": {window, "aba", 0, []string{"a [0 2] 1s", "b [1] 1s"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := newDoubler(c.window)
				var waits []func() (int, error)
				for i, key := range c.keys {
					waits = append(waits, d.Start(t.Context(), string(key), i))
					time.Sleep(c.gap)
				}
				for i, wait := range waits {
					if out, err := wait(); out != 2*i || err != nil {
						t.Errorf("call %d got %d, %v", i, out, err)
					}
				}
				d.want(t, c.runs...)
			})
		})
	}
}

func TestAThousandCallersShareOneBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDoubler(batch.Reads)
		var wg sync.WaitGroup
		for i := range 1000 {
			wg.Go(func() {
				if out, err := d.Do(t.Context(), "a", i); out != 2*i || err != nil {
					t.Errorf("call %d got %d, %v", i, out, err)
				}
			})
		}
		if wg.Wait(); len(d.runs) != 1 {
			t.Errorf("%d batches", len(d.runs))
		}
	})
}

func TestACallThatWasGivenUpIsNotSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDoubler(batch.Writes)
		ctx, cancel := context.WithCancel(t.Context())
		gone := d.Start(ctx, "a", 1)
		d.Start(ctx, "b", 2)
		d.Start(t.Context(), "a", 3)
		cancel()
		if _, err := gone(); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		d.want(t, "a [3] 100ms")
	})
}

func TestARunEndsWithItsLastCallerOrItsTimeout(t *testing.T) {
	for patience, want := range map[time.Duration]time.Duration{time.Minute: time.Minute, time.Hour: 2*time.Minute + batch.Writes.Quiet} {
		synctest.Test(t, func(t *testing.T) {
			start, ended := time.Now(), make(chan time.Duration)
			b := batch.New("test", batch.Writes, func(ctx context.Context, _ string, ins []int) []int {
				<-ctx.Done()
				ended <- time.Since(start)
				return ins
			})
			for _, timeout := range []time.Duration{time.Second, patience} {
				ctx, cancel := context.WithTimeout(t.Context(), timeout)
				defer cancel()
				b.Start(ctx, "a", 0)
			}
			if got := <-ended; got != want {
				t.Errorf("the run ended after %v, want %v", got, want)
			}
		})
	}
}

func TestABrokenRunFailsAllOfItsCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := batch.New("test", batch.Writes, func(_ context.Context, _ string, ins []int) []int { return ins[:1] })
		for _, wait := range []func() (int, error){b.Start(t.Context(), "a", 1), b.Start(t.Context(), "a", 2)} {
			if _, err := wait(); err == nil {
				t.Error("a call of the broken batch succeeded")
			}
		}
		if out, err := b.Do(t.Context(), "a", 3); out != 3 || err != nil {
			t.Errorf("the next batch gave %d, %v", out, err)
		}
	})
}
