package model

import (
	"maps"
	"strings"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// lateWrites is how long a write may take to land and to show in every read.
const lateWrites = 5 * time.Minute

// delays keeps the cloud within that limit.
type delays struct {
	// lateSince is when the oldest write that has yet to land was sent. held says that the cloud has accepted one.
	lateSince time.Time
	held      bool
	// lateKeys holds the places where such a write may take away whatever value it meets.
	lateKeys map[place]bool
	// unseenSince is when the oldest change that a stale read can miss was sent.
	unseenSince time.Time
}

// wait lets time pass.
func (m *model) wait(d time.Duration) {
	m.logf("wait %v", d)
	time.Sleep(d)
	m.keepDeadlines()
	m.catchUp()
}

func (m *model) catchUp() {
	m.world.CatchUp()
	m.unseenSince = time.Now()
}

func (m *model) keepDeadlines() {
	if m.world.Late() > 0 && time.Since(m.lateSince) >= lateWrites {
		m.land()
	}
	if time.Since(m.unseenSince) >= lateWrites {
		m.catchUp()
	}
}

// noteDelay is called for each write that will land late, before it is queued.
func (m *model) noteDelay() {
	if m.world.Late() == 0 {
		m.lateSince = time.Now()
	}
}

// noteWrite notes which keys a write would change blindly if it landed late.
func (m *model) noteWrite(r resource, change driver.Change) {
	if m.trouble == nil {
		return
	}
	for key := range change.Set {
		m.lateKeys[place{r.name, key}] = true
	}
	for key := range change.Remove {
		m.lateKeys[place{r.name, key}] = m.lateKeys[place{r.name, key}] || m.modes.deleteByName
	}
}

// land carries out the late writes. That can happen during a pass, which is then not to blame for their effects.
func (m *model) land() {
	if m.world.Late() == 0 {
		return
	}
	before := m.snapshot()
	m.logf("%d late writes land", m.world.Late())
	m.landAtOnce()
	if m.held = false; m.lateSince.Before(m.unseenSince) {
		m.unseenSince = m.lateSince
	}
	for _, r := range m.resources() {
		old := before[r.name].Tags
		// A late write can wait for a running one and undo it, which the tags do not show.
		if m.before != nil && r.Version > before[r.name].Version+1 {
			for _, key := range keys {
				at := place{r.name, key}
				m.overtaken[at] = m.overtaken[at] || m.lateKeys[at]
			}
		}
		if maps.Equal(old, r.Tags) {
			continue
		}
		m.logf("    %s has %v", r.name, ownTags(r.Tags))
		for key, value := range old {
			if r.Tags[key] != value {
				m.checkLateLoss(r, key, value)
			}
		}
		m.excuse(r, old)
	}
}

func (m *model) checkLateLoss(r resource, key, value string) {
	at := place{r.name, key}
	// The ledger gives up an ignored key at once, also if a removal of its equal value is on the way.
	givenUp := m.ignored[key] && strings.HasPrefix(value, equal)
	if m.isTheirs(r.identity, key, value) && key != "tier" && !m.lateKeys[at] && !givenUp {
		m.fatalf("a late write took %s=%s off %s", key, value, r.name)
	}
	delete(m.protected, at)
	if _, present := r.Tags[key]; !present {
		m.erased[at] = true
		delete(m.unreported, at)
	}
}

// excuse makes a change to a resource look as if it had come before the present pass.
func (m *model) excuse(r resource, old kv) {
	start, inPass := m.before[r.name]
	if !inPass {
		return
	}
	start.Tags = maps.Clone(start.Tags)
	maps.DeleteFunc(start.Tags, func(key, _ string) bool { return old[key] != r.Tags[key] })
	for _, key := range keys {
		m.overtaken[place{r.name, key}] = m.overtaken[place{r.name, key}] || old[key] != r.Tags[key]
	}
	for key, value := range r.Tags {
		if old[key] != value {
			start.Tags[key] = value
		}
	}
	m.before[r.name] = start
}
