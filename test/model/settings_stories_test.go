package model

import (
	"fmt"
	"maps"
	"time"
)

// This file has the steps that take several moves in a row, which chance would seldom put together.

// rollOut gives the present request the time to reach every machine.
func (m *settingsModel) rollOut() {
	for _, pause := range []time.Duration{lateWrites, trialPeriod} {
		m.work()
		m.wait(pause)
	}
	m.work()
}

// askAnew ends what would keep a setting from being sent, and gives it another value.
func (m *settingsModel) askAnew(name string) {
	m.edit(func(t *template) {
		values := kv{}
		maps.Copy(values, t.values)
		values[name] = m.anyValue(name)
		t.values, t.paused, t.mistyped = values, false, ""
	})
}

// editBackAndForth returns to an earlier request while reads may still show what it was like, and a restart may have
// forgotten what was sent.
func (m *settingsModel) editBackAndForth() {
	name := pick(m.model, m.names...)
	m.askAnew(name)
	pick(m.model, m.rollOut, m.work, m.troubledPass)()
	m.askAnew(name)
	m.pass(m.t.Context())
	m.pass(m.t.Context())
	if m.oneIn(2) {
		m.restart()
	}
	former := m.formerTemplate
	m.edit(func(t *template) { *t = former })
	m.work()
}

// failATrial lets the first machine fail, and then tries to make the pool forget that.
func (m *settingsModel) failATrial() {
	if m.oneIn(3) {
		m.editPolicy()
	}
	m.askAnew(pick(m.model, m.names...))
	m.storeFails = m.oneIn(6)
	m.work()
	pick(m.model, m.editValues, m.letTimePass, func() {}, func() {})()
	m.tick()
	m.failFirst()
	for range 2 {
		m.tick()
		pick(m.model, m.restart, m.restart, m.mendNodes, m.losePolicy, m.copyToAll)()
	}
	m.storeFails = false
	m.work()
	m.wait(lateWrites)
	m.work()
	m.launch()
}

func (m *settingsModel) losePolicy() {
	m.logf("the policy is missing")
	m.policy, m.policyPaused = missing, false
}

// loseAnAuthor takes a value that is in place out of the request by accident, which uncovers the class's.
func (m *settingsModel) loseAnAuthor() {
	name := pick(m.model, m.names...)
	m.template.follow = true
	m.askAnew(name)
	m.rollOut()
	m.sweep()
	if m.oneIn(3) {
		m.losePolicy()
	} else {
		m.edit(func(t *template) { t.mistyped = name })
	}
	m.rollOut()
}

// failARemoval replaces the class's entries while the cloud accepts changes and fails to make them.
func (m *settingsModel) failARemoval() {
	m.edit(func(t *template) { t.follow, t.paused = true, false })
	m.rollOut()
	c := m.classWish
	c.entries = pick(m.model, nil, []string{fmt.Sprint("e", m.next())})
	m.setClass(c)
	m.pass(m.t.Context())
	m.failingPass()
	m.rollOut()
}
