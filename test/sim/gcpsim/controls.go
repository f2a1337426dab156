package gcpsim

import (
	"time"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

const (
	maxPageSize = 500
	// CallsPerMinute is assumed for reads and for writes. An older edition of Google's page on quotas gave it.
	CallsPerMinute = 1500
)

// controls are the switches that only this cloud has.
type controls struct {
	denied, notOnProject, disabledAPIs   map[string]bool
	failures                             map[string][]Failure
	conflictsInOperations                bool
	stalled                              bool
	pageSize                             int
	callsPerWindow                       int
	window                               time.Duration
	disksNumberedInOrder                 bool
	endlessLists                         bool
	unreachable, unreadZone, warning     string
	forbidUnknownZones, exhaustedWith429 bool
	operationTime                        time.Duration
}

func newControls() controls {
	return controls{
		denied: map[string]bool{}, notOnProject: map[string]bool{}, disabledAPIs: map[string]bool{},
		failures: map[string][]Failure{}, pageSize: maxPageSize, callsPerWindow: CallsPerMinute, window: time.Minute,
	}
}

// quota refills all at once at the end of its window, as Google's page on rate quotas says.
func (c *controls) quota(m method) sim.Quota {
	name := "Write requests"
	switch {
	case m.in("aggregated"):
		name = "Global read requests"
	case m.reads():
		name = "Read requests"
	}
	return sim.Quota{Name: name, Burst: c.callsPerWindow, PerSecond: float64(c.callsPerWindow) / c.window.Seconds(), Window: c.window}
}

// SetQuotas allows this many reads, and as many writes, per window, in place of 1,500 a minute.
func (s *Server) SetQuotas(calls int, window time.Duration) {
	s.world.Do(func(*sim.State) { s.controls.callsPerWindow, s.controls.window = calls, window })
}

// NumberDisksInOrder ends the name of each new data disk with its place among the persistent disks, and not with
// its index, which counts local SSDs too. No recording shows which is true.
func (s *Server) NumberDisksInOrder(on bool) {
	s.world.Do(func(*sim.State) { s.controls.disksNumberedInOrder = on })
}

func (c *controls) nextFailure(action string) *Failure {
	queue := c.failures[action]
	if len(queue) == 0 {
		return nil
	}
	c.failures[action] = queue[1:]
	return &queue[0]
}

// FailNext queues a failure for an action, such as instances.insert. The failed call changes nothing.
func (s *Server) FailNext(action string, failure Failure) {
	s.world.Do(func(*sim.State) { s.controls.failures[action] = append(s.controls.failures[action], failure) })
}

// ConflictsInOperations makes a stale fingerprint fail the operation instead of the request. Users have
// reported both.
func (s *Server) ConflictsInOperations(on bool) {
	s.world.Do(func(*sim.State) { s.controls.conflictsInOperations = on })
}

// StallOperations makes operations read as unfinished.
func (s *Server) StallOperations(on bool) {
	s.world.Do(func(*sim.State) { s.controls.stalled = on })
}

// SetPageSize shortens the pages of lists.
func (s *Server) SetPageSize(size int) {
	s.world.Do(func(*sim.State) { s.controls.pageSize = size })
}

// RepeatPageTokens ends every page of a list with the same token. No report shows Compute Engine doing so.
func (s *Server) RepeatPageTokens() {
	s.world.Do(func(*sim.State) { s.controls.endlessLists = true })
}

// SetUnreachable makes lists of the whole project miss one zone, as in an outage. An empty zone ends that.
func (s *Server) SetUnreachable(zone string) {
	s.world.Do(func(*sim.State) { s.controls.unreachable = zone })
}

// WarnInLists makes every list leave out one zone's resources, and give a warning with this code in their place. The
// API's discovery document has UNREACHABLE, PARTIAL_SUCCESS and LIST_OVERHEAD_QUOTA_EXCEED. An empty zone ends that.
func (s *Server) WarnInLists(zone, code string) {
	s.world.Do(func(*sim.State) { s.controls.unreadZone, s.controls.warning = zone, code })
}

// ForbidUnknownZones answers a call about a zone or region that does not exist with a 403 instead of a 400.
func (s *Server) ForbidUnknownZones(on bool) {
	s.world.Do(func(*sim.State) { s.controls.forbidUnknownZones = on })
}

// ExhaustWith429 gives the status 429 to the operation of a launch that finds no room. Google's page on troubleshooting
// VM creation lists QUOTA_EXCEEDED under it. For the other codes it is assumed.
func (s *Server) ExhaustWith429(on bool) {
	s.world.Do(func(*sim.State) { s.controls.exhaustedWith429 = on })
}

// SetOperationTime makes operations run this long, except those on zonal disks, which are done in their own reply. A
// tag write takes effect at its end, and an insert or delete at its start. In recordings a VM's labels show within two
// seconds, an insert takes 5 seconds and a delete 133.
func (s *Server) SetOperationTime(d time.Duration) {
	s.world.Do(func(*sim.State) { s.controls.operationTime = d })
}

// Traffic is what reads have returned so far.
type Traffic struct {
	// Listed counts the items of all lists.
	Listed int
	// Metadata counts the instances that were sent with their metadata, and so with user data.
	Metadata int
}

// Traffic shows the effect of filters and field masks.
func (s *Server) Traffic() (t Traffic) {
	s.world.Do(func(*sim.State) { t = s.traffic })
	return t
}

// InsertRequest returns the body of the request that made a VM, or nil.
func (s *Server) InsertRequest(machine string) (body []byte) {
	s.world.Do(func(*sim.State) {
		if vm := s.instances.byName[machine]; vm != nil {
			body = vm.request
		}
	})
	return body
}
