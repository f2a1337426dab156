package retag

import (
	"hash/maphash"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// subject is one machine or volume during a pass.
type subject struct {
	reservation
	pool *Pool
	// Name, ProviderID, stored and paused are as in driver.Member.
	Name, ProviderID, stored string
	paused                   bool
	// known names the disks and NICs in the ledger.
	known []string
	// declaresAfterRead says that the ledger has to change, and that it is stored only once the subject has been read.
	declaresAfterRead bool
	observation       driver.Observation
	// changes is equal for subjects that need the same changes, and that can therefore share their writes.
	changes uint64

	// These are set only while the subject is being worked on. For all the subjects that are waiting for their turn, they
	// would take most of a pass's memory.
	*ledger.Subject
	resources []*resource
}

func (s *subject) isVolume() bool {
	return s.pool.Volumes != nil
}

// toRead returns the subject as an Account takes it.
func (s *subject) toRead() driver.Subject {
	read := driver.Subject{Name: s.Name, ProviderID: s.ProviderID, Known: s.known}
	if s.isVolume() {
		read = s.pool.Volumes[s.Name].Subject()
	}
	read.Class = s.pool.Class
	return read
}

// load gets the plan and parses the ledger.
func (s *subject) load() {
	s.Subject = ledger.Open(s.pool.Plan(s.Name), s.stored, ledger.Situation{
		Launching: s.ProviderID == "" && !s.isVolume(),
		Paused:    s.paused || s.pool.Paused,
		DryRun:    s.pass.DryRun,
		Contended: s.pass.Contended,
	})
}

// loadResources is load for a subject that has been read.
func (s *subject) loadResources() error {
	s.load()
	for _, observed := range s.observation.Resources {
		r, err := newResource(s, observed)
		if err != nil {
			return err
		}
		s.resources = append(s.resources, r)
	}
	return nil
}

func (s *subject) unload() {
	s.Subject, s.resources = nil, nil
}

// declare returns a response if the subject needs no cloud call yet, and otherwise nil. A value must be in the stored
// ledger before it is written. After a crash it could otherwise be on a resource without being known as ours.
func (s *subject) declare() *driver.UpdateMachineResponse {
	s.load()
	// A volume gets no ledger until the cloud has shown that it is this cluster's. A policy's new key waits for a read too,
	// so that one write of the ledger holds both its value and what was found.
	changed := s.Declare(s.pass.clock.Now())
	s.declaresAfterRead = changed && !s.Launching && (s.isVolume() && s.stored == "" || s.Ledger.AwaitsRead())
	switch {
	case changed && !s.declaresAfterRead:
		return &driver.UpdateMachineResponse{Reason: driver.LedgerNeeded, Ledger: s.Stored()}
	case s.Launching:
		return &driver.UpdateMachineResponse{Reason: driver.Pending, Message: waitingForLaunch}
	case s.pass.LedgerOnly:
		return &driver.UpdateMachineResponse{Reason: driver.Pending, Message: waitingForRead}
	}
	for _, resource := range s.Ledger.Resources {
		if kind, name, _ := strings.Cut(resource, " "); kind == string(driver.Disk) || kind == string(driver.NIC) {
			s.known = append(s.known, name)
		}
	}
	s.unload()
	return nil
}

// compare reports whether the subject has resources to write. If it has none, its result has been sent.
func (s *subject) compare(observation driver.Observation) (differs bool) {
	s.observation = observation
	err := observation.Err
	if err == nil {
		err = s.loadResources()
	}
	if err != nil {
		s.fail(err)
		return false
	}
	noted := s.declaresAfterRead && s.Declare(s.pass.clock.Now())
	readings := make([]ledger.Reading, len(s.resources))
	for i, r := range s.resources {
		readings[i] = ledger.Reading{Target: r.target, Tags: r.Tags}
	}
	noted = s.Note(readings, observation.Unread == nil) || noted
	var changes []string
	for _, r := range s.resources {
		if steps := r.work(); len(steps) > 0 {
			changes = append(changes, write{steps: steps}.signature())
			noted = r.noteRoom() || noted
		}
	}
	switch {
	case noted:
		s.send(&driver.UpdateMachineResponse{Reason: driver.LedgerNeeded, Ledger: s.Stored(), Differs: true})
		return false
	case len(changes) == 0:
		s.finish()
		return false
	}
	slices.Sort(changes)
	s.changes = maphash.String(changesSeed, strings.Join(slices.Compact(changes), ""))
	s.unload()
	s.pass.emit(driver.Result{Subject: s.Name, InProgress: true, UpdateMachineResponse: &driver.UpdateMachineResponse{
		Reason: driver.Pending, Differs: true, Message: "waiting for the tags to be written, at the pace of the cloud's rate limits",
	}})
	return true
}

var changesSeed = maphash.MakeSeed()

// finish reports the subject once all its resources are done.
func (s *subject) finish() {
	rep := s.newReport()
	if s.observation.Unread != nil {
		rep.failure(s.observation.Unread)
	}
	if changed := s.observation.ChangedIdentity; changed != "" {
		rep.problem(driver.IdentityChanged, "", rep.oneLine(changed)+"; MCM and Kubernetes find the VM by it, so put it back")
	}
	progress := make([]ledger.Progress, len(s.resources))
	for i, r := range s.resources {
		progress[i] = r.addTo(rep)
	}
	settled := s.Settle(progress, s.observation.Unread == nil, s.pass.clock.Now())
	for _, replaced := range settled.Replacements {
		rep.changes = append(rep.changes, changeOf(replaced.Resource, replaced.Step))
	}
	resp := rep.response(func() string { return s.summary(rep.kept) })
	resp.NodeLabels = s.observation.NodeLabels
	// A machine without tags needs no ledger.
	if text := s.Stored(); settled.Changed && text != s.stored && (s.stored != "" || len(s.Ledger.Resources) > 0) {
		resp.Ledger = text
		resp.LedgerCanWait = !settled.Store && !slices.ContainsFunc(s.resources, func(r *resource) bool { return r.refusedSwap != nil })
	}
	s.send(resp)
}

// fail reports a subject that could not be read. A transient error is reported without the plan's own problems, so that
// the caller can keep the last condition, which was based on a complete read.
func (s *subject) fail(err error) {
	s.load()
	failure, rep := driver.AsError(err), &report{secret: s.pass.Secret, inspection: s.pass.Inspect}
	if failure.Reason == driver.NotOurs {
		s.send(&driver.UpdateMachineResponse{Reason: driver.NotOurs, Message: rep.oneLine(failure.Message)})
		return
	}
	if failure.Lasts() {
		rep = s.newReport()
	}
	rep.failure(err)
	rep.dead = failure.Reason == driver.VMNotFound && len(failure.Culprits) > 0
	rep.differs = rep.dead
	s.send(rep.response(nil))
}

// newReport returns a report with the problems that need no read.
func (s *subject) newReport() *report {
	rep, object := &report{secret: s.pass.Secret, inspection: s.pass.Inspect, volume: s.isVolume()}, "Machine"
	if rep.volume {
		object = "PersistentVolume"
	}
	if err := s.Plan.Operator.Policy.Err(); err != nil {
		rep.problem(driver.PolicyInvalid, "", driver.PolicyProblem(err))
	}
	for _, entry := range s.Plan.With(tags.Refused) {
		rep.problem(driver.InvalidTag, entry.Name(), entry.Why.String())
	}
	for _, entry := range s.Plan.With(tags.Denied) {
		rep.problem(driver.PolicyDenied, entry.Name(), entry.Why.String()+"; remove the entry")
	}
	for _, unmet := range s.Plan.Unmet {
		rep.problem(driver.TagRequired, "", unmet.String())
	}
	if s.Unreadable != nil {
		rep.problem(driver.InvalidTag, object+" annotation "+tags.Quote(tags.LedgerAnnotation), "it cannot be read: "+withLedgerRemedy(s.Unreadable))
	}
	return rep
}

// send reports the subject's result. It releases the subject first, because the caller may start another pass for it at
// once.
func (s *subject) send(resp *driver.UpdateMachineResponse) {
	s.release()
	result := driver.Result{Subject: s.Name, UpdateMachineResponse: resp}
	if s.pass.Inspect {
		result.Inspection = s.inspect()
	}
	resp.Message, resp.Warnings = driver.Redact(resp.Message, s.pass.Secret), s.pool.Warnings
	resp.SyncedTags = s.syncedTags(resp.Reason)
	s.observation = driver.Observation{}
	s.unload()
	s.pass.emit(result)
}
