package azuresim

import (
	"net/http"
	"slices"
	"time"
)

// defaultDiskLag is long enough to meet a request that follows a write at once. Users report seconds.
const defaultDiskLag = 20 * time.Millisecond

// SetDiskLag lets the Tags API catch up, and sets how long it takes to show later changes of a disk's tags.
func (s *Server) SetDiskLag(lag time.Duration) {
	s.locked(func() { s.diskLag, s.lagsSince = lag, time.Now() })
}

// EditStaleCopies makes the Tags API apply a write to its lagging copy of a disk's tags, and store the result. That
// would explain reports of Deletes in quick succession that left tags behind, and is not confirmed.
func (s *Server) EditStaleCopies(stale bool) {
	s.locked(func() { s.editStaleCopies = stale })
}

// DeleteByName makes the Tags API's Delete ignore values. The API's description allows both readings: it deletes
// "based on given names or name/value pairs".
func (s *Server) DeleteByName(byName bool) {
	s.locked(func() { s.deleteByName = byName })
}

// SetPageSize changes the length of the pages of lists and of Resource Graph.
func (s *Server) SetPageSize(size int) {
	s.locked(func() { s.pageSize = size })
}

// SlowOperations makes new operations answer this many polls with InProgress, and a VM whose tags were written
// answer as many gets with Updating.
func (s *Server) SlowOperations(polls int) {
	s.locked(func() { s.slowPolls = polls })
}

// SetDiskOperationTime makes a write to a disk's tags land this long after it was accepted. The one recorded
// operation ended within a second.
func (s *Server) SetDiskOperationTime(d time.Duration) {
	s.locked(func() { s.diskOperationTime = d })
}

// OwnTagOperations makes the Tags API name an operation of its own under the subscription, in place of Compute's.
// Users have seen that since late 2023 (azure-sdk-for-net#39799). Its poll is assumed to answer as Compute's does.
func (s *Server) OwnTagOperations(own bool) {
	s.locked(func() { s.ownTagOperations = own })
}

// Request is a request as it arrived.
type Request struct {
	Method, Path, APIVersion string
	Header                   http.Header
	Body                     []byte
}

type requestName struct {
	action, name string
}

// LastRequest returns the last request with a body for an action on the resource of this lower-case name.
func (s *Server) LastRequest(action, name string) (r Request) {
	s.locked(func() { r = s.requests[requestName{action, name}] })
	r.Header, r.Body = r.Header.Clone(), slices.Clone(r.Body)
	return r
}
