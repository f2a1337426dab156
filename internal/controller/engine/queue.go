package engine

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

// lane is the subjects of one pool that were last in the same pass, or that have been in none since their edit. Lanes
// take turns in a queue, so that the patches of a small change never wait for all those of a large one.
type lane struct {
	pool string
	pass int
}

// queue holds the subjects that may need a patch. A failed patch is retried with backoff.
type queue[In any] struct {
	workqueue.TypedRateLimitingInterface[*Subject[In]]
	conflicts workqueue.TypedRateLimiter[*Subject[In]]
}

func newQueue[In any](name string, slowest time.Duration) *queue[In] {
	type item = *Subject[In]
	ordered := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[item]{
		Name: name, Queue: &roundRobin[In]{waiting: map[lane][]item{}, laneOf: map[item]*lane{}},
	})
	delaying := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[item]{Name: name, Queue: ordered})
	return &queue[In]{
		TypedRateLimitingInterface: workqueue.NewTypedRateLimitingQueueWithConfig(
			workqueue.NewTypedItemExponentialFailureRateLimiter[item](firstRetry, slowest),
			workqueue.TypedRateLimitingQueueConfig[item]{DelayingQueue: delaying}),
		conflicts: workqueue.NewTypedItemExponentialFailureRateLimiter[item](firstConflictRetry, slowest),
	}
}

// work handles the subjects of a queue, with the lock, until the queue is shut down.
func (e *Engine[In]) work(ctx context.Context, q *queue[In], handle func(context.Context, *Subject[In]) error) {
	for {
		s, shutdown := q.Get()
		if shutdown {
			return
		}
		var err error
		e.config.Lock.Lock()
		if s.Stage != Gone && ctx.Err() == nil {
			err = handle(ctx, s)
		}
		e.config.Lock.Unlock()

		switch {
		case err == nil || apierrors.IsNotFound(err) || ctx.Err() != nil:
			q.Forget(s)
			q.conflicts.Forget(s)
		case apierrors.IsConflict(err):
			q.AddAfter(s, q.conflicts.When(s))
		default:
			e.failureLog.Do(func() { klog.ErrorS(err, "Failed to patch", "kind", e.config.Kind, "name", s.Name) })
			q.AddRateLimited(s)
		}
		q.Done(s)
	}
}

// roundRobin is a workqueue.Queue that takes one subject from each lane in turn.
type roundRobin[In any] struct {
	order   []lane
	waiting map[lane][]*Subject[In]
	// laneOf holds the lane in which each subject is waiting.
	laneOf map[*Subject[In]]*lane
}

func (r *roundRobin[In]) Len() int {
	return len(r.laneOf)
}

func (r *roundRobin[In]) Push(s *Subject[In]) {
	l := s.lane.Load()
	if len(r.waiting[*l]) == 0 {
		r.order = append(r.order, *l)
	}
	r.waiting[*l], r.laneOf[s] = append(r.waiting[*l], s), l
}

// Touch is called for a subject that is added while it is waiting. It moves one whose lane has changed.
func (r *roundRobin[In]) Touch(s *Subject[In]) {
	old := *r.laneOf[s]
	if old == *s.lane.Load() {
		return
	}
	i := slices.Index(r.waiting[old], s)
	if r.waiting[old] = slices.Delete(r.waiting[old], i, i+1); len(r.waiting[old]) == 0 {
		delete(r.waiting, old)
		r.order = slices.DeleteFunc(r.order, func(l lane) bool { return l == old })
	}
	r.Push(s)
}

func (r *roundRobin[In]) Pop() *Subject[In] {
	l := r.order[0]
	s := r.waiting[l][0]
	r.order, r.waiting[l] = r.order[1:], r.waiting[l][1:]
	if len(r.waiting[l]) > 0 {
		r.order = append(r.order, l)
	} else {
		delete(r.waiting, l)
	}
	delete(r.laneOf, s)
	return s
}
