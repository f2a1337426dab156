package azure

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure/azuretags"
)

// The Tags API has its own copy of a disk's tags, which lags by seconds. It may apply a write to that copy and store
// the result, which would undo every change that the copy has missed. So a disk is written only once the copy has caught
// up. A checked write makes sure of that with two reads. Any other waits until the disk's known tags are older than the lag.
// That the write goes to the copy is inferred from users' reports. Two cases are not covered: a change that someone makes
// after the pass's read and within seconds of an unchecked write, and a copy that lags for longer than waits.diskLag.

// A pass that has read up to fewDisks disks checks that many writes, so that a small change does not wait. A larger one
// waits anyway, and checks only its first sampledWrites, which show whether the lag is as short as assumed.
const fewDisks, sampledWrites = 16, 4

const tagsAPILag = "the Tags API to show the disk's latest tags"

// diskNotes is what one pass knows about its disks beside their tags.
type diskNotes struct {
	mu     sync.Mutex
	byName map[diskName]diskNote
	writes int

	// doubts counts the signs that the lag is longer than assumed. While there are any, every write is checked.
	doubts atomic.Int32
}

type diskName struct {
	group, name string
}

type diskNote struct {
	// knownAt is when the pass read the disk's tags, or last wrote them.
	knownAt time.Time
	// page is where the group's list showed the disk, or nil.
	page *page
}

func (s scope) diskNamed(name string) diskName {
	return diskName{strings.ToLower(s.group), strings.ToLower(name)}
}

func (n *diskNotes) get(disk diskName) (diskNote, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	note, ok := n.byName[disk]
	return note, ok
}

func (n *diskNotes) noteRead(disk diskName, on *page) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.byName[disk] = diskNote{knownAt: time.Now(), page: on}
}

func (n *diskNotes) noteWrite(disk diskName) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if note, ok := n.byName[disk]; ok {
		n.byName[disk] = diskNote{knownAt: time.Now(), page: note.page}
	}
}

// takeCheck counts a write, and reports whether it is among those to be checked.
func (n *diskNotes) takeCheck() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.writes++
	return n.writes <= sampledWrites || max(n.writes, len(n.byName)) <= fewDisks
}

// forget is for a disk whose tags are not as the pass read them. Its writes are checked and polled from then on.
func (n *diskNotes) forget(disk diskName) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.byName, disk)
}

// lagGuard is how a write makes sure that the Tags API has caught up.
type lagGuard int

const (
	// noCheck is for a VM or NIC, and for a disk whose lag has been waited out.
	noCheck lagGuard = iota
	toCheck
	// seenLagging is a write that has raised a doubt, and checks again.
	seenLagging
	// waitedInstead is a write that may not read the Tags API.
	waitedInstead
)

// guardAgainstLag either waits out the lag, or marks the write to be checked.
func (w *write) guardAgainstLag(ctx context.Context) error {
	note, known := w.disks.get(w.diskNamed(w.Name))
	if known && !w.disks.takeCheck() {
		// Rounded up, the waits for disks that were read together do not end at one instant, in an order that no run repeats.
		left := w.waits.diskLag - time.Since(note.knownAt)
		if pause(ctx, (left+time.Millisecond).Truncate(time.Millisecond)) != nil {
			return errInterrupted
		}
		if w.disks.doubts.Load() == 0 {
			return nil
		}
	}
	w.guard = toCheck
	return nil
}

// checkLag holds back a write while the Tags API shows other tags than the disk has just shown itself.
func (w *write) checkLag(ctx context.Context) error {
	var view resourceBody
	_, err := w.read(ctx, getTags, w.tagsLink(w.api, w.Name), &view)
	switch {
	case err != nil && driver.AsError(err).Reason == driver.PermissionDenied:
		w.guard = waitedInstead
		return notYet{waitingFor: tagsAPILag, atLeast: w.waits.diskLag}
	case err != nil:
		return err
	case !sameTags(view.tags(), w.current.tags):
		if w.guard != seenLagging {
			w.guard = seenLagging
			w.disks.doubts.Add(1)
		}
		return notYet{waitingFor: tagsAPILag}
	case w.guard == seenLagging:
		w.guard = toCheck
		w.disks.doubts.Add(-1)
	}
	return nil
}

// noteVanishedTags looks for tags that a disk had before an unchecked write, and lacks after it. They are not put back,
// because their owner may just as well have removed them since the read.
func (w *write) noteVanishedTags(after map[string]string) {
	for key, text := range w.applyTo(w.Tags) {
		_, _, had := azuretags.Rules.Lookup(w.Tags, key)
		if _, _, has := azuretags.Rules.Lookup(after, key); had && !has {
			klog.InfoS("A disk has lost a tag that the driver did not remove", "resourceGroup", w.group, "disk", w.Name, "key", key, "value", text)
			w.disks.doubts.Add(1)
		}
	}
}
