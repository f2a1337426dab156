package azure

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestTagsAPIIsTriedAgainAfterAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		right, tries := newTagsRight(), 0
		for _, step := range []struct {
			after time.Duration
			tries int
		}{{0, 1}, {refusalMemory - time.Second, 1}, {2 * time.Second, 2}} {
			time.Sleep(step.after)
			_ = right.use(t.Context(), func() error { tries++; return errNoTagsRight })
			if tries != step.tries {
				t.Errorf("%d tries after another %s, want %d", tries, step.after, step.tries)
			}
		}
	})
}
