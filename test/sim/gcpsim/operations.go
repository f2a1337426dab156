package gcpsim

import (
	"fmt"
	"net/http"
	"time"

	"github.com/google/uuid"
)

// keptOperations bounds the memory of a long run.
const keptOperations = 20000

// operation is a write. Its effect is applied at once, but only a poll tells its outcome.
type operation struct {
	name, requestID string
	failure         *Failure
}

type operations struct {
	byName, byRequestID map[string]*operation
	order               []*operation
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
		op = &operation{name: fmt.Sprintf("operation-%d-%s", time.Now().UnixMilli(), randomName()), requestID: requestID, failure: failure}
		s.operations.add(op)
	}
	return op.view("RUNNING"), nil
}

func (s *Server) waitOperation(r *request) (object, *Failure) {
	op := s.operations.byName[r.name]
	if op == nil {
		return nil, notFound(s.path(r.zone, "operations", r.name))
	}
	if s.controls.stalled {
		return op.view("RUNNING"), nil
	}
	reply := op.view("DONE")
	if f := op.failure; f != nil {
		var errs []object
		for _, earlier := range f.Earlier {
			errs = append(errs, object{"code": earlier.Reason, "message": earlier.Message})
		}
		reply["error"] = object{"errors": append(errs, object{"code": f.Reason, "message": f.Message})}
		reply["httpErrorStatusCode"], reply["httpErrorMessage"] = f.Status, http.StatusText(f.Status)
	}
	return reply, nil
}

func (op *operation) view(status string) object {
	return object{"kind": "compute#operation", "name": op.name, "clientOperationId": op.requestID, "status": status}
}
