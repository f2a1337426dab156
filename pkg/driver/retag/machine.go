package retag

import (
	"cmp"
	"hash/maphash"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// machine is one machine during a pass. While its resources are being written, they only read it.
type machine struct {
	pass *pass
	pool *Pool
	driver.Member
	acquired bool
	// known names the disks and NICs in the ledger.
	known []string

	// plan, ledger and targets are set only while the machine is being worked on. For all the machines that are
	// waiting for their turn, they would take most of a pass's memory.
	plan   *tags.Plan
	ledger *tags.Ledger
	// unreadable is why the stored ledger cannot be used. Overwriting it would lose what it says, so tags are
	// then added without a record, and none is removed.
	unreadable error

	observation driver.Observation
	targets     []*target
	// changes is equal for machines that need the same changes, and that can therefore share their writes.
	changes uint64
	// toWrite holds the differing resources that have yet to be handed to a writer. It is valid once resumed is set.
	toWrite []*target
	resumed bool
	// left counts the resources that are still being written.
	left atomic.Int32
	// vmGone says that a write found the VM deleted, and vmDenied that a write to the VM itself was not permitted.
	vmGone, vmDenied atomic.Bool
}

func (m *machine) paused() bool {
	return m.Paused || m.pool.Paused
}

func (m *machine) isVolume() bool {
	return m.pool.Volumes != nil
}

// id identifies the machine across all passes.
func (m *machine) id() string {
	return cmp.Or(m.ProviderID, m.pool.Class.Namespace+"/"+m.Name)
}

// onlyCompares reports whether this pass only compares and writes nothing. A paused pool does not count, because the tags
// that the operator demands are written anyway.
func (m *machine) onlyCompares() bool {
	policy := m.plan.Operator.Policy
	return m.pass.DryRun || policy.Paused() || policy.Err() != nil
}

func (m *machine) occasion() tags.Occasion {
	switch {
	case m.ProviderID == "" && !m.isVolume():
		return tags.AtLaunch
	case m.paused():
		return tags.InPause
	}
	return tags.Running
}

// addToLedger adds the plan's values to the ledger, and reports whether the ledger must be stored before anything is written.
func (m *machine) addToLedger() bool {
	// Neither a pause nor an unreadable policy holds back a launch.
	writes := !m.onlyCompares() || m.occasion() == tags.AtLaunch && !m.pass.DryRun
	return writes && m.unreadable == nil && m.plan.Declare(m.ledger, m.occasion(), m.pass.clock.Now())
}

// unverified reports whether this is a volume that no pass has confirmed to belong to this cluster. It gets no ledger
// until one has.
func (m *machine) unverified() bool {
	return m.isVolume() && m.Record == ""
}

// load gets the plan and parses the ledger.
func (m *machine) load() {
	m.plan = m.pool.Plan(m.Name)
	m.ledger, m.unreadable = m.plan.Rules.ReadLedger(m.Record)
}

func (m *machine) unload() {
	m.plan, m.ledger, m.targets = nil, nil, nil
}

// declare returns a response if the machine needs no cloud call yet, and otherwise nil. A value must be in the stored
// ledger before it is written. After a crash it could otherwise be on a resource without being known as ours.
func (m *machine) declare() *driver.UpdateMachineResponse {
	m.load()
	switch {
	case !m.unverified() && m.addToLedger():
		return &driver.UpdateMachineResponse{Reason: driver.RecordNeeded, Record: m.ledger.String()}
	case m.occasion() == tags.AtLaunch:
		return &driver.UpdateMachineResponse{Reason: driver.Pending, Message: "waiting for the VM to be created"}
	case m.pass.RecordOnly:
		return &driver.UpdateMachineResponse{Reason: driver.Pending, Message: "waiting to be compared with the cloud"}
	}
	for _, resource := range m.ledger.Resources {
		if kind, name, _ := strings.Cut(resource, " "); kind == string(driver.Disk) || kind == string(driver.NIC) {
			m.known = append(m.known, name)
		}
	}
	m.unload()
	return nil
}

// compare reports whether the machine has resources to write. If it has none, its result has been sent.
func (m *machine) compare(observation driver.Observation) (differs bool) {
	if observation.Err != nil {
		m.fail(observation.Err)
		return false
	}
	m.observation = observation
	if err := m.loadTargets(); err != nil {
		m.fail(err)
		return false
	}
	noted := m.unverified() && m.addToLedger()
	var changes []string
	for _, t := range m.targets {
		if delta := t.diff(); t.hasWork(delta) {
			changes = append(changes, write{steps: slices.Concat(delta.Set, delta.Remove)}.signature())
			noted = t.note(delta) || noted
		}
	}
	switch {
	case noted:
		m.send(&driver.UpdateMachineResponse{Reason: driver.RecordNeeded, Record: m.ledger.String(), Differs: true})
		return false
	case len(changes) == 0:
		m.finish()
		return false
	}
	slices.Sort(changes)
	m.changes = maphash.String(changesSeed, strings.Join(slices.Compact(changes), ""))
	m.unload()
	m.pass.emit(driver.MachineResult{Machine: m.Name, InProgress: true, UpdateMachineResponse: &driver.UpdateMachineResponse{
		Reason: driver.Pending, Differs: true, Message: "waiting for the tags to be written, at the pace of the cloud's rate limits",
	}})
	return true
}

var changesSeed = maphash.MakeSeed()

func (m *machine) loadTargets() error {
	m.load()
	for _, resource := range m.observation.Resources {
		t, err := newTarget(m, resource)
		if err != nil {
			return err
		}
		m.targets = append(m.targets, t)
	}
	return nil
}

// resume works out again what compare has found, when it is the machine's turn to be written.
func (m *machine) resume() {
	if m.resumed {
		return
	}
	// compare has done the same without an error.
	_ = m.loadTargets()
	m.toWrite, m.resumed = slices.DeleteFunc(slices.Clone(m.targets), func(t *target) bool { return !t.hasWork(t.diff()) }), true
	m.left.Store(int32(len(m.toWrite)))
}

// finish reports the machine once all its resources are done.
func (m *machine) finish() {
	r := m.newReport()
	if m.observation.Unread != nil {
		r.failure(m.observation.Unread)
	}
	if changed := m.observation.ChangedIdentity; changed != "" {
		r.problem(driver.IdentityChanged, "", r.oneLine(changed)+"; MCM and Kubernetes find the VM by it, so put it back")
	}
	progress := make([]tags.Progress, len(m.targets))
	for i, t := range m.targets {
		progress[i] = t.addTo(r)
	}
	store, record := false, ""
	if !m.onlyCompares() && m.unreadable == nil && (!m.paused() || m.plan.Binds(m.ledger)) {
		settled := m.plan.Settle(m.ledger, progress, m.observation.Unread == nil, m.occasion(), m.pass.clock.Now())
		for _, replaced := range settled.Replacements {
			r.changes = append(r.changes, changeOf(replaced.Resource, replaced.Step))
		}
		store = settled.Store || slices.ContainsFunc(m.targets, func(t *target) bool { return t.refusedSwap != nil })
		// A machine without tags needs no ledger.
		if text := m.ledger.String(); text != m.Record && (m.Record != "" || len(m.ledger.Resources) > 0) {
			record = text
		}
	}
	resp := r.response(m.summary)
	resp.Record, resp.RecordCanWait, resp.NodeLabels = record, record != "" && !store, m.observation.NodeLabels
	m.send(resp)
}

// fail reports a machine that could not be read. A transient error is reported without the plan's own problems, so that
// the caller can keep the last condition, which was based on a complete read.
func (m *machine) fail(err error) {
	m.load()
	r := &report{secret: m.pass.Secret, inspection: m.pass.Inspect}
	if failure := driver.AsError(err); failure.Reason == driver.NotOurs {
		m.send(&driver.UpdateMachineResponse{Reason: driver.NotOurs, Message: r.oneLine(failure.Message)})
		return
	}
	if driver.AsError(err).Lasts() {
		r = m.newReport()
	}
	r.failure(err)
	failure := driver.AsError(err)
	r.differs = failure.Reason == driver.VMNotFound && len(failure.Culprits) > 0
	m.send(r.response(nil))
}

func (m *machine) newReport() *report {
	r := &report{secret: m.pass.Secret, inspection: m.pass.Inspect}
	plan, object := m.plan, "Machine"
	if r.volume = m.isVolume(); r.volume {
		object = "PersistentVolume"
	}
	if err := plan.Operator.Policy.Err(); err != nil {
		r.problem(driver.PolicyInvalid, "", driver.PolicyProblem(err))
	}
	for _, entry := range plan.With(tags.Refused) {
		r.problem(driver.InvalidTag, entry.Name(), entry.Why.String())
	}
	for _, entry := range plan.With(tags.Denied) {
		r.problem(driver.PolicyDenied, entry.Name(), entry.Why.String()+"; remove the entry")
	}
	for _, unmet := range plan.Unmet {
		r.problem(driver.TagRequired, "", unmet.String())
	}
	if m.unreadable != nil {
		r.problem(driver.InvalidTag, object+" annotation "+tags.Quote(tags.RecordAnnotation),
			"it cannot be read: "+tags.Quote(m.unreadable.Error())+"; correct or delete it")
	}
	return r
}

// send reports the machine's result. It releases the machine first, because the caller may start another pass for it at
// once.
func (m *machine) send(resp *driver.UpdateMachineResponse) {
	m.release()
	result := driver.MachineResult{Machine: m.Name, UpdateMachineResponse: resp}
	if m.pass.Inspect {
		result.Inspection = m.inspect()
	}
	resp.Message, resp.Warnings = driver.Redact(resp.Message, m.pass.Secret), m.pool.Warnings
	m.observation = driver.Observation{}
	m.unload()
	m.pass.emit(result)
}
