// Package parallel lets a command work on several namespaces at once.
package parallel

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/mcm-driver/mcm-driver/internal/cli/terminal"
)

const (
	// walkers is how many namespaces are visited at once.
	walkers = 8
	// maxWaiting is how many results may wait for a slower namespace that comes before them. It bounds memory.
	maxWaiting = 32
)

// Options say how to walk.
type Options struct {
	// Timeout limits each visit. Zero is no limit.
	Timeout time.Duration
	// Progress may be nil.
	Progress *terminal.Progress
}

// Walk visits namespaces, several at once, and calls report exactly once for each, on the caller's goroutine. Reports
// come in the given order, except that a namespace which falls far behind the others is reported later.
//
// visit must return when its context ends. Its result is reported even with an error, so it can be a partial one.
func Walk[Result any](ctx context.Context, namespaces []string, o Options,
	visit func(ctx context.Context, namespace string) (Result, error), report func(namespace string, result Result, err error),
) {
	type outcome struct {
		index  int
		result Result
		err    error
	}
	defer o.Progress.Clear()
	done, waiting := make(chan outcome), map[int]outcome{}
	// due is the first namespace that has been neither reported nor passed over.
	started, due := 0, 0
	for finished := range len(namespaces) {
		if len(namespaces) > 1 {
			o.Progress.Setf("%d of %d namespaces are done", finished, len(namespaces))
		}
		for ; started < len(namespaces) && started-finished < walkers; started++ {
			go func(index int) {
				result, err := visitWithin(ctx, o.Timeout, namespaces[index], visit)
				done <- outcome{index, result, err}
			}(started)
		}
		latest := <-done
		waiting[latest.index] = latest
		for _, index := range slices.Sorted(maps.Keys(waiting)) {
			if index > due && len(waiting) <= maxWaiting {
				break
			}
			o.Progress.Hide(func() { report(namespaces[index], waiting[index].result, waiting[index].err) })
			delete(waiting, index)
			due = max(due, index+1)
		}
	}
}

func visitWithin[Result any](parent context.Context, timeout time.Duration, namespace string, visit func(context.Context, string) (Result, error)) (Result, error) {
	if timeout == 0 {
		return visit(parent, namespace)
	}
	ctx, cancel := context.WithTimeout(parent, timeout)
	defer cancel()
	result, err := visit(ctx, namespace)
	if err != nil && ctx.Err() != nil && parent.Err() == nil {
		err = fmt.Errorf("gave up after %s: %w", timeout, err)
	}
	return result, err
}
