package tagsync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/controller/machines"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// declareTimeout is ample for a call that needs no cloud.
const declareTimeout = 5 * time.Second

// ledgerState is a machine's ledger in its stored and newer forms.
type ledgerState struct {
	// stored is the Machine's annotation. writing is the value of a patch that is under way.
	stored, writing string
	revision        int
	// current is the ledger that is sent to the driver: stored, plus the progress that is only in memory. unsaved says
	// that it should be stored.
	current string
	unsaved bool
	// needed is a ledger that must be stored before the next pass. refused says that the last attempt to store it
	// failed.
	needed  string
	refused bool
}

func (l *ledgerState) replace(record string) {
	*l = ledgerState{stored: record, current: record, revision: ledger.RevisionOf(record)}
}

// see compares the annotation in the cache with ours. If someone else has changed or deleted it, see adopts that and
// reports true.
func (l *ledgerState) see(record string) (replaced bool) {
	if record == l.stored || record == l.writing && record != "" {
		return false
	}
	l.replace(record)
	return true
}

// confirm restores, after a restart, the progress that was only in memory. A True condition for the current request
// proves that the edit was finished. Without this, later drift would be reported as an unfinished edit.
func (l *ledgerState) confirm(stored corev1.NodeCondition, digest tags.Digest) {
	if l.revision == 0 || stored.Status != corev1.ConditionTrue || condition.SubjectOf(stored) != (condition.Subject{Digest: digest, Revision: l.revision}) {
		return
	}
	if parsed, err := ledger.Parse(l.stored); err == nil && parsed.Confirm(stored.LastHeartbeatTime.Time) {
		l.current = parsed.String()
	}
}

// storeLedger asks the driver what the ledger must hold, if the input has changed, and stores what is due.
func (c *Controller) storeLedger(ctx context.Context, name string) error {
	c.declare(ctx, name)

	c.mu.Lock()
	defer c.mu.Unlock()
	// The patch carries the resourceVersion of the Machine for which the ledger was worked out, so it fails if that has
	// changed.
	c.refresh(name)
	s := c.states[name]
	if s == nil || s.stage == declaring || s.ledger.needed == "" && !s.ledger.unsaved {
		return nil
	}
	needed, record, revision := s.ledger.needed != "", cmp.Or(s.ledger.needed, s.ledger.current), s.ledger.revision
	// A patch can be applied although it returns an error. The cache then shows a ledger other than stored, which is
	// handled like anyone else's edit.
	defer c.observe(name)
	err := c.patchLedger(ctx, s, record)
	if s.ledger.refused = needed && err != nil && !apierrors.IsConflict(err); s.ledger.refused {
		s.verdict.waitFor("waiting to store the annotation " + tags.RecordAnnotation + " on the Machine: " + err.Error())
	}
	if err != nil {
		return fmt.Errorf("annotate the Machine: %w", err)
	}
	if needed {
		s.ledger.current = record
	}
	if needed && s.ledger.revision != revision {
		s.verdict.invalidate(false, c.Clock.Now())
	}
	s.ledger.unsaved = s.ledger.unsaved && s.ledger.current != record
	// If the Machine was edited during the patch, needed has been cleared, and the driver is asked again.
	if needed && s.ledger.needed == record && c.states[name] == s {
		s.ledger.needed = ""
		c.makeReady(s, max(0, s.readyAt.Sub(c.Clock.Now())))
	}
	return nil
}

// patchLedger is called with the lock, and gives it up for the request.
func (c *Controller) patchLedger(ctx context.Context, s *state, record string) error {
	if record == s.ledger.stored {
		return nil
	}
	machine := s.machine
	s.ledger.writing = record
	c.mu.Unlock()
	patched, err := machines.Annotate(ctx, c.LedgerClient, machine, map[string]string{tags.RecordAnnotation: record})
	c.mu.Lock()
	s.ledger.writing = ""
	if err != nil {
		return err
	}
	c.Machines.Wrote(patched)
	if patched.Annotations[tags.RecordAnnotation] != record {
		return errors.New("the API server did not keep the annotation; an admission webhook may be changing it")
	}
	s.ledger.stored, s.ledger.revision = record, ledger.RevisionOf(record)
	return nil
}

// declare asks the driver whether the ledger lists every requested value. That needs no cloud call, so it does not wait
// for a pass, and a large pool's ledgers are stored while MCM is still copying its edit.
func (c *Controller) declare(ctx context.Context, name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.states[name]
	if s == nil || s.stage != declaring {
		return
	}
	if c.DryRun || s.input.Class.Object == nil {
		c.makeReady(s, 0)
		return
	}
	ctx, cancel := context.WithTimeout(ctx, declareTimeout)
	defer cancel()
	req, call := s.member().Request(), &pass{cancel: cancel}
	req.RecordOnly, s.pass = true, call
	c.mu.Unlock()
	resp, err := c.Driver.UpdateMachine(ctx, req)
	c.mu.Lock()
	if s.pass != call {
		return
	}
	s.pass = nil
	// After an error, the pass meets the same one and reports it.
	if err != nil || resp.Reason != driver.RecordNeeded || resp.Record == "" {
		c.makeReady(s, 0)
		return
	}
	s.stage, s.ledger.needed, s.readyAt = storing, resp.Record, c.Clock.Now()
}
