package azure

import (
	"context"
	"sync"
	"time"
)

// maxRounds is how often a write looks for its change on a page, before it polls its own operation.
const maxRounds = 4

// page is a page of a group's list of disks. Reading it again confirms the writes to all its disks with one request,
// where each would take a poll. A pass writes machines in the order of their names, so such writes come together.
type page struct {
	link string
	// changed wakes the write that leads the open round.
	changed chan struct{}

	mu sync.Mutex
	// unsent counts the writes that are about to be sent, and are worth waiting for.
	unsent int
	open   *round
}

// round is the writes that share one read of a page.
type round struct {
	disks lookups
	// due is when the last of their operations should have ended.
	due  time.Time
	read chan struct{}
}

func newPage(link string) *page {
	return &page{link: link, changed: make(chan struct{}, 1)}
}

// expect announces a write. arrived must be called once it has joined a round or never will, and may be called again.
func (p *page) expect() (arrived func()) {
	p.addUnsent(1)
	return sync.OnceFunc(func() { p.addUnsent(-1) })
}

func (p *page) addUnsent(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unsent += n
	select {
	case p.changed <- struct{}{}:
	default:
	}
}

// join adds a disk to the open round. The write that opens a round leads it.
func (p *page) join(disk string, due time.Time) (r *round, l *lookup, leads bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if leads = p.open == nil; leads {
		p.open = &round{disks: lookups{}, read: make(chan struct{})}
	}
	if due.After(p.open.due) {
		p.open.due = due
	}
	return p.open, p.open.disks.add(disk), leads
}

// closeRound waits until the open round is due, and for up to patience longer while writes are still to be sent.
func (p *page) closeRound(patience time.Duration) {
	for {
		p.mu.Lock()
		left := time.Until(p.open.due)
		if p.unsent > 0 {
			left += patience
		}
		if left <= 0 {
			p.open = nil
			p.mu.Unlock()
			return
		}
		p.mu.Unlock()
		select {
		case <-p.changed:
		case <-time.After(left):
		}
	}
}

// confirmOnPage returns the disk's tags once its page shows exactly those that the write should leave. A list can lag
// and shows no errors, so in any other case the operation has to be polled.
func (w *write) confirmOnPage(ctx context.Context, answer *accepted) (tags map[string]string, confirmed bool) {
	defer w.arrived()
	note, _ := w.disks.get(w.diskNamed(w.Name))
	if note.page == nil {
		return nil, false
	}
	due := answer.due
	for range maxRounds {
		listed := w.lookOnPage(ctx, note.page, due)
		switch {
		case listed == nil:
			return nil, false
		case !listed.busy && sameTags(listed.tags, w.applyTo(w.Tags)):
			return listed.tags, true
		case !listed.busy && !sameTags(listed.tags, w.Tags):
			return nil, false
		}
		w.slowDisks.Store(true)
		due = time.Now().Add(w.waits.diskOperation)
	}
	return nil, false
}

// lookOnPage returns nil if the page does not show the disk or cannot be read, or if no other write would share the read.
func (w *write) lookOnPage(ctx context.Context, p *page, due time.Time) *record {
	r, disk, leads := p.join(w.Name, due)
	w.arrived()
	if !leads {
		<-r.read
		return disk.record
	}
	defer close(r.read)
	if p.closeRound(w.waits.neighbours); len(r.disks) > 1 {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), w.waits.operation)
		defer cancel()
		// If this fails, the polls will say why.
		_, _, _ = w.readPage(ctx, diskAPI, p, r.disks)
	}
	return disk.record
}
