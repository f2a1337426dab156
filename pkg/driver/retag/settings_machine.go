package retag

import (
	"slices"
	"strings"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// SettingsPool is the machines that share a plan of settings.
type SettingsPool struct {
	// Class has the effective spec.
	Class   *v1alpha1.MachineClass
	Plan    *settings.Plan
	Account driver.SettingsAccount
	Paused  bool
	Members []driver.Member
}

// machine is one machine during a pass over settings.
type machine struct {
	reservation
	member  driver.Member
	pool    *SettingsPool
	history *settings.History
	wants   []settings.Want

	steps   []settings.Step
	changes []settings.Change
	// failures holds the error of each field whose request has one, and written lists what the cloud has accepted.
	failures map[settings.Field]error
	written  []driver.TagChange
}

func newMachine(p *pass, pool *SettingsPool, member driver.Member) *machine {
	// The ID is the same before the launch and after it, and is none that a pass over tags reserves.
	id := "settings " + pool.Class.Namespace + "/" + member.Name + "/" + member.UID
	m := &machine{reservation: reservation{pass: p, id: id}, member: member, pool: pool, history: &settings.History{}}
	if !p.DryRun {
		m.history = p.historyOf(id, member.SettingsLedger)
	}
	return m
}

// open parses the ledger, which is not kept, since those of all waiting machines would take most of a pass's memory.
func (m *machine) open() *settings.Machine {
	return settings.Open(m.pool.Plan, m.member.SettingsLedger, settings.Situation{
		Launching: m.member.ProviderID == "", Paused: m.member.Paused || m.pool.Paused, DryRun: m.pass.DryRun,
		Cleared: m.member.Cleared, History: m.history,
	})
}

// declared is open for a machine whose stored ledger has its plan, unless that does not fit.
func (m *machine) declared() *settings.Machine {
	opened := m.open()
	opened.Declare(m.pass.clock.Now())
	return opened
}

func (m *machine) subject() driver.Subject {
	return driver.Subject{Name: m.member.Name, ProviderID: m.member.ProviderID, Class: m.pool.Class}
}

// declare returns a response if the machine needs no cloud call, and otherwise nil.
func (m *machine) declare() *driver.UpdateMachineResponse {
	opened := m.open()
	switch {
	case opened.Declare(m.pass.clock.Now()):
		return &driver.UpdateMachineResponse{Reason: driver.LedgerNeeded, Ledger: opened.Stored()}
	case opened.Launching:
		return &driver.UpdateMachineResponse{Reason: driver.Pending, Message: waitingForLaunch}
	case m.pass.LedgerOnly:
		return &driver.UpdateMachineResponse{Reason: driver.Pending, Message: waitingForRead}
	}
	if m.wants = opened.Wants(); len(m.wants) == 0 {
		return m.response(opened)
	}
	return nil
}

// compare reports whether the machine has requests to send. If it has none, its result has been sent.
func (m *machine) compare(reading driver.SettingsReading) (differs bool) {
	if reading.Err != nil {
		m.fail(reading.Err)
		return false
	}
	m.steps = m.declared().Diff(reading.Haves, m.pass.clock.Now())
	if m.changes = settings.Changes(m.steps); len(m.changes) == 0 {
		m.finish()
		return false
	}
	m.pass.emit(driver.Result{Subject: m.member.Name, InProgress: true, UpdateMachineResponse: &driver.UpdateMachineResponse{
		Reason: driver.Pending, Differs: true, AboutSettings: true, Message: "waiting for the settings to be changed, at the pace of the cloud's rate limits",
	}})
	return true
}

// takeReply gives the steps of a request their outcome.
func (m *machine) takeReply(change settings.Change, done bool, err error) {
	now, failure := m.pass.clock.Now(), &driver.Error{}
	if err != nil {
		failure = driver.AsError(err)
	}
	switch failure.Reason {
	case "":
		m.history.NoteSent(change.Writes, err != nil, now)
	case driver.Waiting:
		m.history.NoteCoolDown(change.Call, now.Add(failure.RetryAfter), failure.Message)
	}
	for i := range m.steps {
		switch step := &m.steps[i]; {
		case step.Outcome != settings.Due || !slices.ContainsFunc(change.Writes, func(w settings.Write) bool { return w.Field == step.Field }):
		case err == nil:
			m.written = append(m.written, changeOfField(*step))
			if step.Outcome = settings.UnderWay; done {
				step.Outcome = settings.Matches
				m.history.NoteConfirmed(step.Want)
			}
		case failure.Reason == driver.Waiting:
			step.Outcome, step.Why = settings.CoolingDown, failure.Message
		case failure.Reason == driver.NeedsReplacement:
			m.open().Refuse(step, failure.Message, now)
		default:
			if m.failures == nil {
				m.failures = map[settings.Field]error{}
			}
			if m.failures[step.Field] = err; failure.Reason == "" {
				step.Outcome = settings.UnderWay
			}
		}
	}
}

func changeOfField(step settings.Step) driver.TagChange {
	have, want := step.Shown()
	return driver.TagChange{Resource: step.Have.Call.Resource, Key: step.String(), Old: have, New: want, Cause: ledger.Edit}
}

// withoutNames takes the resource's name out of a refusal, which may be reported for other machines too.
func (m *machine) withoutNames(refusal *driver.Error, change settings.Change) *driver.Error {
	general := *refusal
	if _, name, _ := strings.Cut(change.Resource, " "); name != "" {
		general.Message = strings.ReplaceAll(general.Message, name, "…")
	}
	return &general
}

// finish reports a machine that has been read.
func (m *machine) finish() {
	opened := m.declared()
	resp := m.response(opened)
	if opened.Settle(m.steps, m.pass.clock.Now()) {
		resp.Ledger = opened.Stored()
	}
	m.send(resp)
}

// fail reports a machine that could not be read.
func (m *machine) fail(err error) {
	for _, want := range m.wants {
		m.steps = append(m.steps, settings.Step{Want: want, Have: settings.Have{Err: err}, Outcome: settings.Unread})
	}
	m.send(m.response(m.declared()))
}

func (m *machine) send(resp *driver.UpdateMachineResponse) {
	m.release()
	result := driver.Result{Subject: m.member.Name, UpdateMachineResponse: resp}
	if m.pass.Inspect {
		result.Fields = m.inspect()
	}
	resp.Message, resp.AboutSettings = driver.Redact(resp.Message, m.pass.Secret), true
	m.steps, m.changes, m.wants = nil, nil, nil
	m.pass.emit(result)
}
