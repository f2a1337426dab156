package azure

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// readLifetime is how old the read before a write may be when the write is sent.
const readLifetime = 10 * time.Second

var errInPlace = errors.New("the change is in place")

// notYet is an obstacle that usually clears within seconds. The write waits for it, because leaving the change to
// another pass would cost another listing.
type notYet struct {
	waitingFor string
	atLeast    time.Duration
}

func (n notYet) Error() string {
	return "waiting for " + n.waitingFor
}

// deliver sends a change, and tries again while it meets a notYet.
func (g *resourceGroup) deliver(ctx context.Context, send func() error) error {
	for try := 1; ; try++ {
		err := send()
		obstacle, ok := errors.AsType[notYet](err)
		if !ok {
			return err
		}
		if try == maxTries || pause(ctx, max(g.waits.after(try), obstacle.atLeast)) != nil {
			return driver.Postponed(busyWait, obstacle.waitingFor)
		}
	}
}

// checked is a write of tags or of settings, which may depend on a fresh read of its resource.
type checked interface {
	needsRead() bool
	// precheck makes that read, and returns why the write must not be sent now.
	precheck(context.Context) error
}

// sendChecked makes one paced request, after the reads that it needs. It returns a *failure only if the write itself
// failed, and not if one of those reads did.
func (g *resourceGroup) sendChecked(ctx context.Context, api *api, name string, op *operation, w checked, transmit func(context.Context) error) (err error) {
	gate, leaveGate := g.gates[api.kind], func() {}
	if w.needsRead() {
		if leaveGate, err = gate.enter(ctx); err != nil {
			return err
		}
		defer leaveGate()
		// Tags and settings have a pass each. The Tags API takes no If-Match, so its write would preempt an update that the
		// other pass has begun since the read.
		if api == vmAPI {
			id := strings.ToLower(g.id(api, name))
			if _, taken := g.beingWritten.LoadOrStore(id, true); taken {
				return notYet{waitingFor: otherOperation}
			}
			defer g.beingWritten.Delete(id)
		}
		if err := w.precheck(ctx); err != nil {
			return err
		}
	}
	var requestErr error
	readAt := time.Now()
	err = g.paced(ctx, op, func(sending context.Context) error {
		leaveGate()
		if w.needsRead() && time.Since(readAt) > readLifetime {
			if requestErr = w.precheck(ctx); requestErr != nil {
				return requestErr
			}
		}
		// If this request is throttled, the next one needs a read of its own.
		readAt = time.Time{}
		requestErr = transmit(sending)
		return requestErr
	})
	if err != nil && !errors.Is(err, requestErr) {
		gate.notePostponed(driver.AsError(err))
	}
	return err
}
