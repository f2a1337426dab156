package sim

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"time"
)

// CallKind groups API actions across clouds.
type CallKind string

// The kinds of calls.
const (
	Read CallKind = "read"
	// TagWrite changes the tags of existing resources.
	TagWrite CallKind = "tag write"
	// Create and Delete make and remove VMs, disks and NICs.
	Create CallKind = "create"
	Delete CallKind = "delete"
	// Poll asks after a long-running operation.
	Poll  CallKind = "poll"
	Login CallKind = "login"
	Other CallKind = "other"
)

// Call is one API request.
type Call struct {
	Kind CallKind
	// Action is the cloud's name for it, such as CreateTags.
	Action string
}

// Fault is what goes wrong with a call.
type Fault int

// The faults.
const (
	None Fault = iota
	// Throttle, ServerError and Denied refuse the call, in the cloud's own way.
	Throttle
	ServerError
	Denied
	// LostReply applies the call and then breaks the connection.
	LostReply
	// StaleRead makes a read that can be stale miss each resource's last tag change.
	StaleRead
	// LateWrite breaks the connection, and applies the call at the next Land.
	LateWrite
)

// Hook watches calls. Its functions run outside the World's lock, so they may use the World and may block.
type Hook struct {
	// Before chooses a fault.
	Before func(Call) Fault
	// After runs between applying a call and replying.
	After func(Call)
}

// Intercept adds a hook and returns the function that removes it.
func (w *World) Intercept(hook Hook) (remove func()) {
	w.Do(func(*State) { w.hooks = append(slices.Clone(w.hooks), &hook) })
	return func() {
		w.Do(func(*State) {
			w.hooks = slices.DeleteFunc(slices.Clone(w.hooks), func(h *Hook) bool { return h == &hook })
		})
	}
}

// Handler is a cloud's answer to one call.
type Handler struct {
	Call   Call
	Quotas []Quota
	// Refuse writes the cloud's reply for Throttle, ServerError or Denied.
	Refuse func(w http.ResponseWriter, fault Fault, retryAfter time.Duration)
	// Apply runs under the World's lock.
	Apply func(w http.ResponseWriter, s *State, stale bool)
}

// Serve counts a call, applies hooks and quotas, and replies.
func (w *World) Serve(out http.ResponseWriter, h Handler) {
	var hooks []*Hook
	w.Do(func(*State) {
		w.counts[h.Call]++
		hooks = w.hooks
	})
	fault := None
	for _, hook := range hooks {
		if hook.Before != nil && fault == None {
			fault = hook.Before(h.Call)
		}
	}
	reply := httptest.NewRecorder()
	applied := false
	w.Do(func(s *State) {
		retryAfter := time.Second
		if wait := s.Spend(h.Quotas...); wait > 0 {
			fault, retryAfter = Throttle, wait
		}
		if fault == Throttle {
			w.throttled++
		}
		switch fault {
		case None, LostReply, StaleRead:
			applied = true
			h.Apply(reply, s, fault == StaleRead)
			w.noteWrite(h)
		case LateWrite:
			s.late = append(s.late, func() { h.Apply(httptest.NewRecorder(), s, false) })
		default:
			h.Refuse(reply, fault, retryAfter)
		}
	})
	for _, hook := range hooks {
		if hook.After != nil && applied {
			hook.After(h.Call)
		}
	}
	if fault == LostReply || fault == LateWrite {
		panic(http.ErrAbortHandler)
	}
	maps.Copy(out.Header(), reply.Header())
	out.WriteHeader(reply.Code)
	_, _ = out.Write(reply.Body.Bytes())
}

func (w *World) noteWrite(h Handler) {
	if h.Call.Kind == TagWrite || h.Call.Kind == SettingWrite {
		for _, q := range h.Quotas {
			w.writesByQuota[q]++
		}
	}
}

// Counts is the calls so far, refused ones included.
type Counts struct {
	Calls     map[Call]int
	Throttled int
	// WritesByQuota counts the writes of tags and settings that drew on each quota.
	WritesByQuota map[Quota]int
}

// Of sums the calls of these kinds, or of all kinds if none is given.
func (c Counts) Of(kinds ...CallKind) int {
	sum := 0
	for call, n := range c.Calls {
		if len(kinds) == 0 || slices.Contains(kinds, call.Kind) {
			sum += n
		}
	}
	return sum
}

// Counts returns the calls since the last ResetCounts.
func (w *World) Counts() (c Counts) {
	w.Do(func(*State) {
		c = Counts{Calls: maps.Clone(w.counts), Throttled: w.throttled, WritesByQuota: maps.Clone(w.writesByQuota)}
	})
	return c
}

// ResetCounts starts counting afresh.
func (w *World) ResetCounts() {
	w.Do(func(*State) {
		clear(w.counts)
		clear(w.writesByQuota)
		w.throttled = 0
	})
}

// FailCalls gives every call of a kind the fault, until stop is called.
func (w *World) FailCalls(kind CallKind, fault Fault) (stop func()) {
	return w.Intercept(Hook{Before: func(call Call) Fault {
		if call.Kind == kind {
			return fault
		}
		return None
	}})
}
