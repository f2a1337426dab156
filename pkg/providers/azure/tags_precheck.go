package azure

import (
	"cmp"
	"context"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// needsRead is false for a plain Merge on a disk or NIC, so that a new tag on a fleet costs one get per machine.
func (w *write) needsRead() bool {
	return w.Kind == driver.Instance || len(w.remove) > 0 || w.shownBy(w.Tags) || w.guard != noCheck
}

// precheck reads the resource directly, and returns why the write must not be sent now.
func (w *write) precheck(ctx context.Context) (err error) {
	if w.current, err = w.get(ctx, w.api, w.Name); w.current == nil {
		return cmp.Or(err, w.missing(w.Resource))
	}
	if w.api == diskAPI && !sameTags(w.Tags, w.current.tags) {
		// Someone has written since the pass read the disk, and nothing tells how long ago.
		w.disks.forget(w.diskNamed(w.Name))
		w.guard = cmp.Or(w.guard, toCheck)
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
	case w.guard == toCheck, w.guard == seenLagging:
		return w.checkLag(ctx)
	}
	return nil
}
