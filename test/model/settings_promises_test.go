package model

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/mcm-driver/mcm-driver/internal/controller/trial"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
)

// This file has the checks of settings. They go by what people have asked for and what the simulator really holds.

// item is a setting with a value, or an entry that is there or gone.
type item struct{ name, value string }

const there, gone = "there", "gone"

func (i item) isEntry() bool {
	return i.value == there || i.value == gone
}

// truth is what the checks remember of one machine.
type truth struct {
	// values and entries are the VM's at the last look.
	values  kv
	entries []string
	// meddledAt is when another writer last changed it. atRisk holds the entries that no driver could have kept.
	meddledAt    time.Time
	atRisk       map[string]bool
	updateFailed bool

	// carried holds all that the driver's requests have ever carried, and sent the last change of each name that may have arrived.
	carried map[item]bool
	sent    map[string]sending
	// mayGo holds the entries that the class has had while the machine followed it, and mustGo those that the driver knows it had.
	mayGo, mustGo map[string]bool
	// setBy holds the author of each value that was last Synced, for as long as that author may still want it.
	setBy map[string]int
	// ofClass holds the names whose value was the class's at the last call.
	ofClass map[string]bool

	// given holds what was sent to a healthy machine that still asks for it. hadSince says since when it has been healthy with each item,
	// and is zero until it is healthy. Another writer's change does not end that time, since a trial reads nothing while it waits.
	given    map[item]bool
	hadSince map[item]time.Time
}

type sending struct {
	value string
	at    time.Time
}

func newTruth() truth {
	return truth{
		atRisk: map[string]bool{}, carried: map[item]bool{}, sent: map[string]sending{}, mayGo: map[string]bool{}, mustGo: map[string]bool{},
		setBy: map[string]int{}, ofClass: map[string]bool{}, given: map[item]bool{}, hadSince: map[item]time.Time{},
	}
}

// verdicts is what the checks remember of the pool.
type verdicts struct {
	// proven holds the items that a machine has had for the trial's period while it stayed healthy, and unneeded those that no
	// machine was left to try.
	proven, unneeded map[item]bool
	// halted holds the machine that has failed with each item, for as long as the request stays haltedRequest.
	halted            map[item]string
	haltedRequest     string
	haltedUnderPolicy bool
	// witnesses holds the machines that had haltedRequest at the failure, until the sidecar has an answer about one of them.
	witnesses []*node
	// requestsAtHalt holds what the machines asked for at the failure. It differs on those that MCM had not copied an edit to.
	requestsAtHalt []string
	// changesSeen counts the cloud's accepted requests that have been checked.
	changesSeen int
}

func (m *settingsModel) valuesOf(n *node) kv {
	values := kv{}
	for _, name := range m.names {
		values[name] = m.sim.Setting(n.Name, name)
	}
	return values
}

func (n *node) has(i item) bool {
	if i.isEntry() {
		return slices.Contains(n.entries, i.name) == (i.value == there)
	}
	return n.values[i.name] == i.value
}

// itemsOf returns all that a machine should have, in a fixed order.
func (m *settingsModel) itemsOf(n *node) (items []item) {
	expected := m.expected(n)
	for _, name := range slices.Sorted(maps.Keys(expected)) {
		items = append(items, item{name, expected[name].value})
	}
	if !n.template.follow {
		return items
	}
	for _, entry := range m.classWish.entries {
		items = append(items, item{entry, there})
	}
	for _, entry := range slices.Sorted(maps.Keys(n.mayGo)) {
		if !slices.Contains(m.classWish.entries, entry) {
			items = append(items, item{entry, gone})
		}
	}
	return items
}

// lacks returns the items that keep a machine from being Synced.
func (m *settingsModel) lacks(n *node) []item {
	return slices.DeleteFunc(m.itemsOf(n), func(i item) bool { return n.has(i) || i.value == gone && !n.mustGo[i.name] })
}

// requestOf is the same for as long as a machine's request is. A policy that has gone missing since a halt has not changed.
func (m *settingsModel) requestOf(t template) string {
	expected := m.expectedUnder(t, m.policy != missing || m.haltedUnderPolicy)
	if t.follow {
		return fmt.Sprint(expected, m.classWish.entries)
	}
	return fmt.Sprint(expected)
}

// observe looks at the cloud, and checks all that has changed there.
func (m *settingsModel) observe() {
	if disruptions := m.world.Disruptions(); len(disruptions) > 0 {
		m.fatalf("the driver has disrupted a VM: %q", disruptions)
	}
	m.checkNothingIsSentForNothing()
	m.endHalts()
	holders := map[item]string{}
	for _, n := range m.running() {
		m.checkWhatChanged(n)
		items := m.itemsOf(n)
		maps.DeleteFunc(n.given, func(i item, _ bool) bool { return !slices.Contains(items, i) })
		for _, i := range items {
			if _, had := n.hadSince[i]; !had && n.has(i) {
				n.hadSince[i] = time.Time{}
			}
		}
		for i, since := range n.hadSince {
			if !since.IsZero() {
				m.proven[i] = m.proven[i] || time.Since(since) >= trialPeriod
			} else if n.health != "" {
				n.hadSince[i] = time.Now()
			}
		}
	}
	for _, n := range m.running() {
		for _, i := range m.itemsOf(n) {
			if !n.has(i) {
				continue
			}
			m.unneeded[i] = m.unneeded[i] || !slices.ContainsFunc(m.running(), func(other *node) bool { return !other.has(i) && slices.Contains(m.itemsOf(other), i) })
			if !n.given[i] || m.proven[i] {
				continue
			}
			if holders[i] != "" {
				m.fatalf("%v has reached %s and %s, and has passed on neither", i, holders[i], n.Name)
			}
			holders[i] = n.Name
		}
	}
}

// endHalts follows a change of the request. The sidecar learns of requests only from answers about Machines. So to the sidecar
// it also changes if those that have it go before MCM has copied it to any other, or before any of them has had an answer.
// And an edit of the class or the policy can be a new request for a machine with an older template alone.
func (m *settingsModel) endHalts() {
	running := m.running()
	runs := func(n *node) bool { return slices.Contains(running, n) }
	hasIt := func(n *node) bool { return m.requestOf(n.template) == m.haltedRequest }
	asksAnew := func(n *node) bool { return !slices.Contains(m.requestsAtHalt, m.requestOf(n.template)) }
	if slices.ContainsFunc(m.witnesses, func(n *node) bool { return runs(n) && !m.down && n.answered == m.inputOf(n) }) {
		m.witnesses = nil
	}
	if m.requestOf(m.template) != m.haltedRequest || len(running) > 0 && !slices.ContainsFunc(running, hasIt) ||
		len(m.witnesses) > 0 && !slices.ContainsFunc(m.witnesses, runs) || slices.ContainsFunc(running, asksAnew) {
		clear(m.halted)
		m.witnesses = nil
	}
}

func (m *settingsModel) checkWhatChanged(n *node) {
	values, entries := m.valuesOf(n), m.sim.Entries(n.Name)
	for _, name := range m.names {
		if values[name] != n.values[name] && !n.carried[item{name, values[name]}] {
			m.fatalf("%s went from %s=%s to %s, which nobody sent", n.Name, name, n.values[name], values[name])
		}
	}
	for _, entry := range n.entries {
		if !slices.Contains(entries, entry) && !n.carried[item{entry, gone}] && !n.atRisk[entry] {
			m.fatalf("%s has lost the entry %s", n.Name, entry)
		}
	}
	if !maps.Equal(values, n.values) || !slices.Equal(entries, n.entries) {
		m.logf("    %s has %v %v", n.Name, values, entries)
	}
	n.values, n.entries = values, entries
}

// checkNothingIsSentForNothing excuses a request that another writer has forestalled, and the one after an update that Azure
// has failed to make, whose values it goes on showing.
func (m *settingsModel) checkNothingIsSentForNothing() {
	changes := m.world.SettingChanges()
	for _, change := range changes[m.changesSeen:] {
		m.checkNoUserData(change.Values)
		i := slices.IndexFunc(m.nodes, func(n *node) bool { return n.Name == change.Machine })
		if i < 0 {
			m.fatalf("the driver has changed what is not its own: %+v", change)
		}
		n := m.nodes[i]
		afterFailure := n.updateFailed
		n.updateFailed = m.failsUpdates
		if change.Empty && !afterFailure && !slices.ContainsFunc(slices.Collect(maps.Values(n.sent)), func(s sending) bool { return !n.meddledAt.Before(s.at) && time.Since(s.at) <= lateWrites }) {
			m.fatalf("a request changed nothing: %+v", change)
		}
	}
	m.changesSeen = len(changes)
}

// noteCall is told of each machine that the driver is about to hear of.
func (m *settingsModel) noteCall(n *node) {
	if n.template.follow {
		for _, entry := range m.classWish.entries {
			n.mayGo[entry] = true
		}
	}
	expected := m.expected(n)
	// A value that moves between the class and a setting is a new request, whose trial starts afresh.
	for name, wish := range expected {
		if ofClass := wish.by == byClass; ofClass != n.ofClass[name] {
			n.ofClass[name] = ofClass
			delete(n.given, item{name, wish.value})
		}
	}
	maps.DeleteFunc(n.setBy, func(name string, by int) bool {
		return expected[name].by > by || expected[name].by < by && !m.doubts(n, by)
	})
}

var entryName = regexp.MustCompile(`\b(e|theirs)\d+$`)

func (m *settingsModel) itemOf(w settings.Write) item {
	switch entry := entryName.FindString(w.Item); {
	case m.nameOf[w.Field] != "":
		return item{m.nameOf[w.Field], w.Value}
	case entry == "":
		return item{w.String(), w.Value}
	case w.Remove:
		return item{entry, gone}
	default:
		return item{entry, there}
	}
}

// checkChange checks a request before it is sent, and returns the items that it is to change.
func (m *settingsModel) checkChange(n *node, change driver.SettingsChange) (items []item) {
	m.observe()
	for _, w := range change.Writes {
		i := m.itemOf(w)
		if n.carried[i] = true; !w.Differs {
			continue
		}
		m.logf("    change %v on %s", i, n.Name)
		by, last := m.expected(n)[i.name].by, n.sent[i.name]
		switch {
		case !slices.Contains(m.itemsOf(n), i):
			m.fatalf("nothing asks for %v on %s", i, n.Name)
		case m.frozen(n, by):
			m.fatalf("%v is sent to %s despite a pause or an unreadable policy", i, n.Name)
		case n.setBy[i.name] > by:
			m.fatalf("%v replaces a value on %s that is absent only by accident", i, n.Name)
		case last.value == i.value && time.Since(last.at) < lateWrites:
			m.fatalf("%v is sent to %s again after %v", i, n.Name, time.Since(last.at))
		case m.halted[i] != "" && m.halted[i] != n.Name:
			m.fatalf("%v is sent to %s, although %s has failed with it", i, n.Name, m.halted[i])
		}
		maps.DeleteFunc(n.hadSince, func(had item, _ time.Time) bool { return had.name == i.name && had != i })
		n.sent[i.name], n.given[i] = sending{i.value, time.Now()}, n.given[i] || n.health != ""
		items = append(items, i)
	}
	if len(items) == 0 {
		m.fatalf("a request for %s is to change nothing: %+v", n.Name, change.Writes)
	}
	return items
}

func (m *settingsModel) noteReply(n *node, items []item, err error) {
	m.observe()
	for _, i := range items {
		if err != nil && driver.AsError(err).Reason != "" {
			delete(n.sent, i.name)
			delete(n.given, i)
		} else if i.value == there {
			n.mustGo[i.name] = true
		}
	}
}

// noteFailure halts the items that were having their trial on a machine.
func (m *settingsModel) noteFailure(n *node) {
	if m.observe(); len(m.halted) == 0 {
		m.haltedUnderPolicy = m.policy != missing
	}
	request := m.requestOf(m.template)
	// An edit that MCM has copied to no machine yet is still to come.
	copied := slices.DeleteFunc(m.running(), func(other *node) bool { return m.requestOf(other.template) != request })
	var requests []string
	for _, other := range m.nodes {
		requests = append(requests, m.requestOf(other.template))
	}
	for i, given := range n.given {
		if given && n.has(i) && !m.proven[i] && len(copied) > 0 && slices.Contains(m.itemsOf(copied[0]), i) {
			m.halted[i], m.haltedRequest, m.witnesses, m.requestsAtHalt = n.Name, request, copied, requests
		}
	}
	m.endHalts()
	clear(n.given)
	clear(n.hadSince)
}

// checkHaltShows follows the passes that were due.
func (m *settingsModel) checkHaltShows() {
	if len(m.halted) == 0 || m.policy != readable || len(m.due()) > 0 {
		return
	}
	for _, n := range m.running() {
		if m.requestOf(n.template) == m.haltedRequest && m.trials.HaltOf(trial.RequestOf(n.items)) == nil {
			m.fatalf("%s is not Halted after the failure of %v", n.Name, m.halted)
		}
	}
}

func (m *settingsModel) checkAnswer(n *node, resp *driver.UpdateMachineResponse) {
	text, _ := json.Marshal(resp)
	if m.checkNoUserData(string(text)); resp.Reason != driver.Synced {
		return
	}
	// Another writer may have come after the read.
	if lacks := m.lacks(n); len(lacks) > 0 && m.meanwhile == nil {
		m.fatalf("%s is Synced, and lacks %v: it has %v %v", n.Name, lacks, n.values, n.entries)
	}
	if want := m.lastReason(n); want != driver.Synced {
		m.fatalf("%s is Synced, and should be %s", n.Name, want)
	}
	if m.frozen(n, byClass) {
		return
	}
	for name, wish := range m.expected(n) {
		// While the policy is missing, a value that merely matches does not take the field over from it.
		if m.policy != missing {
			n.setBy[name] = wish.by
		}
	}
	for _, i := range m.itemsOf(n) {
		if i.value == there {
			n.mustGo[i.name] = true
		}
	}
}

// lastReason is the result of a machine that has all that it can get.
func (m *settingsModel) lastReason(n *node) driver.Reason {
	expected := m.expected(n)
	switch {
	case m.policy == unreadable:
		return driver.PolicyInvalid
	case slices.ContainsFunc(m.names, func(name string) bool {
		return n.template.values[name] != "" && n.template.mistyped != name && n.template.values[name] != expected[name].value
	}):
		return driver.PolicyDenied
	case n.template.mistyped != "":
		return driver.InvalidSetting
	case n.template.follow && n.large != m.classWish.large:
		return driver.NeedsReplacement
	}
	return driver.Synced
}

// restless says why the pool is not at rest, or returns nothing.
func (m *settingsModel) restless() string {
	for _, n := range m.running() {
		if lacks := m.lacks(n); len(lacks) > 0 {
			return fmt.Sprintf("%s lacks %v", n.Name, lacks)
		}
		if m.asks(n) && (n.last.Reason != m.lastReason(n) || n.due) {
			return fmt.Sprintf("%s has the result %+v", n.Name, n.last)
		}
	}
	if m.trials.First != nil || len(m.trials.Halts) > 0 {
		return "the trials are " + m.storedTrials
	}
	return ""
}

// checkLaunch allows the class's values, and those that have passed a trial or can get none.
func (m *settingsModel) checkLaunch(n *node, noneCanTry bool) {
	values, expected := m.valuesOf(n), m.expected(n)
	m.logf("    %s is born with %v %v", n.Name, values, m.sim.Entries(n.Name))
	for _, name := range m.names {
		switch i := (item{name, values[name]}); {
		case expected[name].by == byClass && m.classValues[name] != "" && i.value != m.classValues[name] && m.policy != unreadable:
			m.fatalf("%s is born with %v, and its class has %s", n.Name, i, m.classValues[name])
		case expected[name].by == byClass, i.value == m.classValues[name], m.classValues[name] == "" && i.value != expected[name].value:
		// That is all that a VM without diagnostics can show.
		case i.value == "false" && m.classValues[name] == "":
		case m.halted[i] != "":
			m.fatalf("%s is born with %v, although %s has failed with it", n.Name, i, m.halted[i])
		// Under an unreadable policy, this need not be the expected value.
		case noneCanTry:
			m.unneeded[i] = true
		case !m.proven[i] && !m.unneeded[i]:
			m.fatalf("%s is born with %v, which has passed no trial", n.Name, i)
		}
		if noneCanTry && expected[name].by != byClass {
			m.unneeded[item{name, expected[name].value}] = true
		}
	}
	if n.template.follow {
		for _, entry := range m.classWish.entries {
			n.mustGo[entry] = true
		}
	}
	if launches := m.world.Launches(n.Name); launches != 1 {
		m.fatalf("%s has had %d VMs", n.Name, launches)
	}
}

// checkBornComplete is for a launch into a pool at rest.
func (m *settingsModel) checkBornComplete(n *node) {
	if lacks := m.lacks(n); len(lacks) > 0 {
		m.fatalf("%s is born without %v, which the whole pool has", n.Name, lacks)
	}
}

// checkLedgersAreTrimmed is for a pool at rest whose class has no entry.
func (m *settingsModel) checkLedgersAreTrimmed() {
	for _, n := range m.running() {
		if strings.Contains(n.SettingsLedger, `"dropped"`) || strings.Contains(n.SettingsLedger, `"earlier"`) {
			m.fatalf("%s has a ledger that is not trimmed: %s", n.Name, n.SettingsLedger)
		}
	}
}

// userData shares its telltale with that of the simulators' own VMs.
const userData = "#!/bin/bash\necho private >/var/lib/bootstrap-token\n"

func hasUserData(text string) bool {
	return strings.Contains(text, "/bootstrap-token") || strings.Contains(text, base64.StdEncoding.EncodeToString([]byte(userData[:12])))
}

func (m *settingsModel) checkNoUserData(text string) {
	if hasUserData(text) {
		m.fatalf("this has user data: %s", text)
	}
}
