// Package batch lets calls that are in flight together share one cloud request.
package batch

import (
	"context"
	"errors"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/klog/v2"
)

var sizes = promauto.NewHistogramVec(prometheus.HistogramOpts{
	Name:    "mcm_tag_sync_batch_size",
	Help:    "Machines that shared one batch of cloud calls.",
	Buckets: prometheus.ExponentialBuckets(1, 4, 7),
}, []string{"provider", "kind"})

// runTimeout bounds a batch, which goes on for as long as one of its callers waits.
const runTimeout = 2 * time.Minute

// crowd is the number of calls from which Window.Crowded applies.
const crowd = 5

// Window says how long a batch stays open.
type Window struct {
	// Kind labels the size metric.
	Kind string
	// Quiet closes a batch when nothing has joined for this long. It is all that a lone call waits.
	Quiet time.Duration
	// Crowded, if longer, replaces Quiet once a crowd has joined. More are then likely to follow a stall.
	Crowded time.Duration
	// Longest closes a batch that keeps growing.
	Longest time.Duration
	// MaxCalls, if not zero, closes a batch that fills a request.
	MaxCalls int
}

// Reads suits the stream in which MCM copies an edit to its Machines. Writes is short, because writers
// arrive together out of one read.
var (
	Reads  = Window{Kind: "read", Quiet: 250 * time.Millisecond, Crowded: time.Second, Longest: 3 * time.Second}
	Writes = Window{Kind: "write", Quiet: 100 * time.Millisecond, Longest: time.Second}
)

// Batcher gathers the calls that have equal keys.
type Batcher[Key comparable, In, Out any] struct {
	window Window
	run    func(context.Context, Key, []In) []Out
	sizes  prometheus.Observer

	mu   sync.Mutex
	open map[Key]*group[In, Out]
}

type group[In, Out any] struct {
	calls  []*call[In, Out]
	opened time.Time
	timer  *time.Timer
}

type call[In, Out any] struct {
	ctx  context.Context
	in   In
	out  Out
	err  error
	done chan struct{}
}

// New returns a Batcher. run returns one Out per In, in order, so that one bad item fails only itself.
func New[Key comparable, In, Out any](provider string, window Window, run func(context.Context, Key, []In) []Out) *Batcher[Key, In, Out] {
	return &Batcher[Key, In, Out]{
		window: window,
		run:    run,
		sizes:  sizes.WithLabelValues(provider, window.Kind),
		open:   map[Key]*group[In, Out]{},
	}
}

// Do joins the open batch for key and returns this call's result. It fails only if ctx ends or run panics.
func (b *Batcher[Key, In, Out]) Do(ctx context.Context, key Key, in In) (Out, error) {
	return b.Start(ctx, key, in)()
}

// Start is Do in two steps, so that one caller can join several batches before it waits.
func (b *Batcher[Key, In, Out]) Start(ctx context.Context, key Key, in In) (wait func() (Out, error)) {
	c := &call[In, Out]{ctx: ctx, in: in, done: make(chan struct{})}
	b.join(key, c)
	return func() (Out, error) {
		select {
		case <-c.done:
			return c.out, c.err
		case <-ctx.Done():
			var none Out
			return none, ctx.Err()
		}
	}
}

func (b *Batcher[Key, In, Out]) join(key Key, c *call[In, Out]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	g := b.open[key]
	if g == nil {
		g = &group[In, Out]{opened: time.Now()}
		g.timer = time.AfterFunc(b.window.Quiet, func() { b.expire(key, g) })
		b.open[key] = g
	}
	g.calls = append(g.calls, c)
	if len(g.calls) == b.window.MaxCalls {
		g.timer.Stop()
		delete(b.open, key)
		go b.flush(key, g.calls)
		return
	}
	quiet := b.window.Quiet
	if len(g.calls) >= crowd {
		quiet = max(quiet, b.window.Crowded)
	}
	g.timer.Reset(min(quiet, b.window.Longest-time.Since(g.opened)))
}

func (b *Batcher[Key, In, Out]) expire(key Key, g *group[In, Out]) {
	b.mu.Lock()
	current := b.open[key] == g
	if current {
		delete(b.open, key)
	}
	b.mu.Unlock()
	if current {
		b.flush(key, g.calls)
	}
}

func (b *Batcher[Key, In, Out]) flush(key Key, calls []*call[In, Out]) {
	// A write whose caller has given up must not land behind that caller's back.
	var live []*call[In, Out]
	var ins []In
	for _, c := range calls {
		if c.ctx.Err() == nil {
			live, ins = append(live, c), append(ins, c.in)
		}
	}
	if len(live) == 0 {
		return
	}
	b.sizes.Observe(float64(len(live)))
	defer func() {
		// This goroutine is outside the gRPC server's panic recovery.
		cause := recover()
		if cause != nil {
			klog.ErrorS(nil, "Batch panicked", "cause", cause, "stack", string(debug.Stack()))
		}
		for _, c := range live {
			if cause != nil {
				c.err = errors.New("the driver panicked; see its log")
			}
			close(c.done)
		}
	}()
	ctx, cancel := context.WithTimeout(context.Background(), runTimeout)
	defer cancel()
	var gone atomic.Int64
	for _, c := range live {
		stop := context.AfterFunc(c.ctx, func() {
			if gone.Add(1) == int64(len(live)) {
				cancel()
			}
		})
		defer stop()
	}
	outs := b.run(ctx, key, ins)
	for i, c := range live {
		c.out = outs[i]
	}
}
