package azure

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// gateSize is small, so that a read is still fresh when the rate limit lets its write through.
const gateSize = 4

// gate limits how many writes have read their resource and are still waiting to be sent.
type gate struct {
	slots    chan struct{}
	patience time.Duration
	limit    atomic.Pointer[rateLimit]
}

// rateLimit is the Pacer's last answer that a write has to wait.
type rateLimit struct {
	answer driver.Error
	until  time.Time
}

func newGate(patience time.Duration) *gate {
	return &gate{slots: make(chan struct{}, gateSize), patience: patience}
}

// enter waits for a slot. If the Pacer would postpone the write anyway, enter fails at once, which saves the read
// before it. leave may be called more than once.
func (g *gate) enter(ctx context.Context) (leave func(), _ error) {
	select {
	case g.slots <- struct{}{}:
	case <-ctx.Done():
		return nil, errInterrupted
	}
	leave = sync.OnceFunc(func() { <-g.slots })
	limit := value(g.limit.Load())
	limit.answer.RetryAfter = time.Until(limit.until)
	if deadline, ok := ctx.Deadline(); limit.answer.RetryAfter > g.patience || ok && limit.until.After(deadline) {
		leave()
		return nil, &limit.answer
	}
	return leave, nil
}

func (g *gate) notePostponed(answer *driver.Error) {
	g.limit.Store(&rateLimit{answer: *answer, until: time.Now().Add(answer.RetryAfter)})
}
