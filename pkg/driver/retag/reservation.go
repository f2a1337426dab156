package retag

import (
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

var errEarlierWrite = driver.Postponed(time.Second, "an earlier write to finish")

// reservation is a pass's hold on a subject.
type reservation struct {
	pass *pass
	// id identifies the subject across all passes.
	id       string
	acquired bool
}

// acquire reserves the subject for this pass, and reports false if another pass has it. A cancelled pass may still have
// a write under way, and a read from before that write would be taken for the final state.
func (s *reservation) acquire() bool {
	r := s.pass.Reconciler
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.pass.DryRun {
		return true
	}
	if s.acquired = !r.busy.Has(s.id); s.acquired {
		r.busy.Insert(s.id)
	}
	return s.acquired
}

func (s *reservation) release() {
	r := s.pass.Reconciler
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.acquired {
		s.acquired = false
		r.busy.Delete(s.id)
	}
}

// comparer is a subject of either sort of pass. R is what a read shows of it.
type comparer[R any] interface {
	acquire() bool
	fail(error)
	compare(R) (differs bool)
}

// compareAll reserves the subjects and reads them together. It reports those that need no write, and returns the others.
func compareAll[S comparer[R], R any](subjects []S, read func([]S) []R) (differing []S) {
	var acquired []S
	for _, s := range subjects {
		if s.acquire() {
			acquired = append(acquired, s)
		} else {
			s.fail(errEarlierWrite)
		}
	}
	if len(acquired) == 0 {
		return nil
	}
	readings := read(acquired)
	for i, s := range acquired {
		if s.compare(readings[i]) {
			differing = append(differing, s)
		}
		clear(readings[i : i+1])
	}
	return differing
}

func releaseAll[S interface{ release() }](subjects []S) {
	for _, s := range subjects {
		s.release()
	}
}
