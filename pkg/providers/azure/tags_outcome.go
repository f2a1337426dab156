package azure

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/calls"
)

// maxTries bounds the repeats of a step that keeps failing. With the default waits they span eight seconds.
const maxTries = 6

// waits are how long to wait for Azure.
type waits struct {
	// The pause between two looks grows from first to longest, which suits Compute's limits for one resource.
	first, longest time.Duration
	// operation is how long a write's operation is followed, so that one that hangs does not hold up other writes.
	operation time.Duration
	// diskLag is how long the Tags API is assumed to lag behind a disk, and diskOperation how long a write to one takes.
	diskLag, diskOperation time.Duration
	// neighbours is how long the writes to the disks of one page wait for a further one, to share a read with it.
	neighbours time.Duration
	// poll is the pause between two looks at a creation or deletion. It stays within Compute's 12 reads and 15 polls a
	// minute for one resource.
	poll time.Duration
}

var defaultWaits = waits{
	first: 50 * time.Millisecond, longest: 4 * time.Second, operation: time.Minute, poll: 5 * time.Second,
	diskLag: 10 * time.Second, diskOperation: 2 * time.Second, neighbours: 5 * time.Second,
}

func (w waits) after(try int) time.Duration {
	return min(w.first<<(2*min(try-1, maxTries)), w.longest)
}

// outcome waits for the end of an accepted write, and returns the tags that it left.
func (w *write) outcome(ctx context.Context, answer *accepted) (map[string]string, error) {
	if tags, confirmed := w.confirmOnPage(ctx, answer); confirmed {
		return tags, nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), w.waits.operation)
	defer cancel()
	shown := answer.tags
	switch {
	case answer.patched:
		// The reply shows the new tags before the update has run, and may have no operation to poll.
		tags, err := w.settledTags(ctx)
		if err == nil && !w.shownBy(tags) && (shown == nil || !agree(shown, tags, w.keys())) {
			return nil, errors.New("the VM's update was accepted, but ended without the change")
		}
		return tags, err
	case answer.status == http.StatusAccepted:
		var err error
		if shown, err = w.follow(ctx, answer); err != nil {
			return nil, err
		}
	case w.api == diskAPI:
		// The Tags API's own view of a disk lags.
		shown = nil
	}
	if shown != nil && w.shownBy(shown) {
		return shown, nil
	}
	// Either a policy changed the write, or the reply lags.
	return w.settledTags(ctx)
}

// settledTags reads the resource once no operation is under way.
func (w *write) settledTags(ctx context.Context) (tags map[string]string, _ error) {
	err := w.watch(ctx, 0, func() (bool, error) {
		found, err := w.get(ctx, w.api, w.Name)
		switch {
		case w.volumeGone(found, err):
			return true, w.missing(w.Resource)
		case found == nil:
			return false, cmp.Or(err, errors.New("the resource is gone"))
		case found.busy:
			return false, driver.Postponed(0, "the resource's update to end")
		}
		tags = found.tags
		return true, nil
	})
	return tags, err
}

// volumeGone reports whether a read showed that the persistent volume was deleted during the write.
func (w *write) volumeGone(found *record, err error) bool {
	return w.Kind == driver.Volume && found == nil && err == nil
}

// follow polls a write's operation, and returns the tags that its result shows, if any.
func (w *write) follow(ctx context.Context, answer *accepted) (tags map[string]string, _ error) {
	err := w.watch(ctx, time.Until(answer.due), func() (bool, error) {
		var err error
		if tags, err = w.poll(ctx, answer.header.Get("Location")); err == nil || postponed(err) {
			return err == nil, err
		}
		// Either the operation failed, or only the poll did. The resource itself can tell.
		found, getErr := w.get(ctx, w.api, w.Name)
		if w.volumeGone(found, getErr) {
			return true, w.missing(w.Resource)
		}
		settled := found != nil && !found.busy
		if settled && w.shownBy(found.tags) {
			tags = found.tags
			return true, nil
		}
		switch f := asFailure(err); {
		case settled && (f.badTag() || f.byPolicy()):
			return true, explain(w.api.update.Permission, f)
		case settled && !f.login && (f.status == http.StatusBadRequest || f.status == http.StatusConflict):
			return true, errors.New("the write was accepted, and its operation failed: " + f.stable())
		}
		return false, explain(w.api.poll.Permission, err)
	})
	return tags, err
}

// poll returns Postponed while the operation runs.
func (w *write) poll(ctx context.Context, location string) (map[string]string, error) {
	if location == "" {
		return nil, errors.New("the reply names no operation")
	}
	var body resourceBody
	var running error
	err := w.paced(ctx, w.api.poll, func(ctx context.Context) error {
		status, header, err := w.exchange(ctx, w.api.poll.at(location), &body)
		if err == nil && status == http.StatusAccepted {
			if w.api == diskAPI {
				w.slowDisks.Store(true)
			}
			running = driver.Postponed(w.untilNextLook(header), "its operation to end")
		}
		return err
	})
	return body.tags(), cmp.Or(err, running)
}

// untilNextLook returns how long to leave an operation alone after a reply with this header.
func (w *write) untilNextLook(header http.Header) time.Duration {
	if w.api == diskAPI && w.slowDisks.Load() {
		return max(calls.RetryAfter(header), w.waits.diskOperation)
	}
	return calls.RetryAfter(header)
}

// watch repeats look until it is done, and returns that last error. If look keeps failing or time runs out, the
// error is a plain one: a Refusal or Postponed would promise that nothing was written.
func (g *resourceGroup) watch(ctx context.Context, delay time.Duration, look func() (done bool, err error)) error {
	last := driver.Postponed(0, "its operation to end")
	for try, failures := 1, 0; failures < maxTries && pause(ctx, delay) == nil; try++ {
		done, err := look()
		if done {
			return err
		}
		if ctx.Err() != nil {
			break
		}
		if last = driver.AsError(err); !postponed(err) {
			failures++
		}
		delay = max(g.waits.after(try), last.RetryAfter)
	}
	return errors.New("the write was accepted, but its outcome is unknown: " + last.Message)
}
