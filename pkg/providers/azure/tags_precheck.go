package azure

import (
	"cmp"
	"context"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

const tagsAPILag = "the Tags API to show the disk's latest tags"

// needsRead is false for a plain Merge on a disk or NIC, so that a new tag on a fleet costs one get per machine.
func (w *write) needsRead() bool {
	return w.Kind == driver.VM || len(w.remove) > 0 || w.shownBy(w.Tags) || w.api == diskAPI && w.Version == justWritten
}

// precheck reads the resource directly, and returns why the write must not be sent now.
func (w *write) precheck(ctx context.Context) (err error) {
	if w.current, err = w.get(ctx, w.api, w.Name); w.current == nil {
		return cmp.Or(err, w.missing(w.Resource))
	}
	switch fresh := w.current.tags; {
	case w.Kind == driver.Volume && !agree(w.Tags, fresh, marksIn(w.Tags, fresh)):
		return driver.Postponed(0, "the next pass, because the tags that say whose disk this is have changed")
	// Before a removal all tags must be as expected, because one of them may be the new name of the removed key.
	case !agree(w.Tags, fresh, w.keys()), len(w.remove) > 0 && !agree(w.Tags, fresh, w.Tags):
		return driver.ErrStale
	case w.current.busy && w.Version == justWritten:
		return notYet{waitingFor: otherOperation}
	case w.shownBy(fresh):
		return errInPlace
	case w.current.busy:
		return driver.Postponed(busyWait, otherOperation)
	case w.api == diskAPI:
		return w.checkLag(ctx)
	}
	return nil
}

// checkLag holds back a write to a disk while the Tags API shows other tags than the disk itself. The Tags API may
// apply a write to what it shows, which would undo the write before it.
func (w *write) checkLag(ctx context.Context) error {
	if w.waitedForLag {
		return nil
	}
	var view resourceBody
	_, err := w.read(ctx, getTags, w.tagsLink(w.api, w.Name), &view)
	switch {
	case err == nil && agree(view.tags(), w.current.tags, view.tags()) && len(view.tags()) == len(w.current.tags):
		return nil
	case err == nil:
		return notYet{waitingFor: tagsAPILag}
	case driver.AsError(err).Reason != driver.PermissionDenied:
		return err
	}
	// Without permission to read the Tags API, wait a fixed time after the driver's last write to any disk.
	w.waitedForLag = true
	if left := w.waits.diskLag - time.Since(value(w.lastDiskWrite.Load())); left > 0 {
		return notYet{waitingFor: tagsAPILag, atLeast: left}
	}
	return nil
}
