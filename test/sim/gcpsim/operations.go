package gcpsim

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

const (
	// keptOperations bounds the memory of a long run.
	keptOperations = 20000
	// vmWriteTime is how long a VM's tag write runs if nobody asks after it. A recorded list shows one two
	// seconds after it began.
	vmWriteTime = 250 * time.Millisecond
	// longestWait is how long the API reference lets a wait block.
	longestWait = 2 * time.Minute
	// timeLayout is that of recorded replies.
	timeLayout = "2006-01-02T15:04:05.000-07:00"
)

// operation is a write that the cloud has accepted.
type operation struct {
	name, requestID string
	method, zone    string
	targetLink      string
	// It is running at least until due.
	started, due time.Time
	// effect is what a change has yet to do. It is nil once the operation is done.
	effect  func() *Failure
	failure *Failure
}

func (op *operation) isDue() bool {
	return !time.Now().Before(op.due)
}

func (op *operation) finish() {
	if op.effect != nil {
		op.failure, op.effect = op.effect(), nil
	}
}

type operations struct {
	byName, byRequestID map[string]*operation
	order               []*operation
	// running holds the tag writes to VMs that are under way and not held by the World, oldest first.
	running []*operation
}

func (o *operations) add(op *operation) {
	if o.byName == nil {
		o.byName, o.byRequestID = map[string]*operation{}, map[string]*operation{}
	}
	o.byName[op.name], o.order = op, append(o.order, op)
	if op.requestID != "" {
		o.byRequestID[op.requestID] = op
	}
	if len(o.order) > keptOperations {
		delete(o.byName, o.order[0].name)
		delete(o.byRequestID, o.order[0].requestID)
		o.order = o.order[1:]
	}
}

// finishRunning runs before each request about instances or operations, so what the API shows does not depend on
// timing. To let a read overtake a write, hold the write in the World.
func (o *operations) finishRunning() {
	o.running = slices.DeleteFunc(o.running, func(op *operation) bool {
		if op.isDue() {
			op.finish()
		}
		return op.effect == nil
	})
}

// startOperation answers a write. A repeated requestId gets the first operation, as the API reference says.
func (s *Server) startOperation(m method, r *request) (object, *Failure) {
	requestID := r.URL.Query().Get("requestId")
	if id, err := uuid.Parse(requestID); requestID != "" && (err != nil || id == uuid.Nil) {
		return nil, invalid("requestId", requestID, "Must be a UUID that is not zero.")
	}
	op := s.operations.byRequestID[requestID]
	if op == nil {
		failure := s.controls.nextFailure(m.action)
		if failure == nil {
			_, failure = m.handle(r)
		}
		if failure != nil && !failure.InOperation {
			return nil, failure
		}
		now := time.Now()
		op = &operation{
			name: fmt.Sprintf("operation-%d-%s", now.UnixMilli(), s.newName()), requestID: requestID, method: m.name(), zone: r.zone,
			targetLink: s.link(r.zone, m.collection(), r.name), started: now, due: now, effect: r.effect, failure: failure,
		}
		if m.collection() != "disks" {
			op.due = now.Add(s.controls.operationTime)
		}
		s.operations.add(op)
		if op.effect != nil {
			s.commit(m, r, op)
		}
	}
	// In recordings a disk's setLabels is DONE in its own reply. A VM's, an insert and a delete are RUNNING.
	// No recording shows a regional disk's or an update, so they are assumed to be RUNNING, which asks more of the caller.
	return s.viewOperation(op, m.action == "disks.setLabels"), nil
}

// commit lets a disk's write take effect at once and a VM's after the reply, unless they take time or the World holds them.
func (s *Server) commit(m method, r *request, op *operation) {
	afterReply := m.collection() == "instances" && !r.unanswered
	r.state.Commit(func() {
		if !afterReply && op.isDue() {
			op.finish()
			return
		}
		s.operations.running = append(s.operations.running, op)
		time.AfterFunc(max(vmWriteTime, time.Until(op.due)), func() { s.world.Do(func(*sim.State) { op.finish() }) })
	})
	// A write that was held finishes when it lands.
	afterReply = false
}

// holdWait blocks a wait until its operation is due.
func (s *Server) holdWait(r *request) {
	var left time.Duration
	s.world.Do(func(*sim.State) {
		if op := s.operations.byName[r.name]; op != nil {
			left = time.Until(op.due)
		}
	})
	if left > 0 {
		select {
		case <-time.After(min(left, longestWait)):
		case <-r.Context().Done():
		}
	}
}

// waitOperation may show an operation that is still running, as the API reference allows.
func (s *Server) waitOperation(r *request) (object, *Failure) {
	op := s.operations.byName[r.name]
	if op == nil || op.zone != r.zone {
		return nil, notFound(s.path(r.zone, "operations", r.name))
	}
	return s.viewOperation(op, true), nil
}

// viewOperation has the fields of recorded operations. Those of a failed one are from the API reference.
func (s *Server) viewOperation(op *operation, mayBeDone bool) object {
	started := op.started.Format(timeLayout)
	view := object{
		"kind": "compute#operation", "name": op.name, "clientOperationId": op.requestID, "operationType": op.method,
		"targetLink": op.targetLink, "selfLink": s.link(op.zone, "operations", op.name),
		"status": "RUNNING", "progress": 0, "insertTime": started, "startTime": started,
	}
	if !mayBeDone || op.effect != nil || !op.isDue() || s.controls.stalled {
		return view
	}
	view["status"], view["progress"], view["endTime"] = "DONE", 100, op.due.Format(timeLayout)
	if f := op.failure; f != nil {
		var errs []object
		for _, earlier := range f.Earlier {
			errs = append(errs, object{"code": earlier.Reason, "message": earlier.Message})
		}
		view["error"] = object{"errors": append(errs, object{"code": f.Reason, "message": f.Message})}
		view["httpErrorStatusCode"], view["httpErrorMessage"] = f.Status, http.StatusText(f.Status)
	}
	return view
}
