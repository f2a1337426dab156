package model

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// This file feeds the histories with what the driver is asked, reads, writes and stores, and judges each write by them.

func (m *model) eachHistory(owner *member, visit func(r resource, key string, h *history, x expectation)) {
	for _, r := range m.resourcesOf(owner) {
		x := m.expect(r.identity)
		for _, key := range keys {
			visit(r, key, m.histories[place{r.name, key}], x)
		}
	}
}

// requestFor changes whenever someone edits what is asked of a key.
func (m *model) requestFor(key string) string {
	asked := maps.Clone(m.entries)
	maps.DeleteFunc(asked, func(e entry, _ string) bool { return e.key != key })
	return fmt.Sprint(asked, m.policy, m.claimKeys[key])
}

// asksFor reports whether some entry has this value for a kind of resource, whether or not it wins.
func (m *model) asksFor(kind, key, value string) bool {
	for e, text := range m.entries {
		if e.key == key && e.reaches(kind) && text == value {
			return true
		}
	}
	return false
}

func (m *model) noteRequest(members []*member) {
	requests := kv{}
	for _, key := range keys {
		requests[key] = m.requestFor(key)
	}
	for _, member := range members {
		m.eachHistory(member, func(r resource, key string, h *history, x expectation) {
			source := x.source[key]
			if requests[key] != h.request || !x.applies(key) {
				delete(member.quietSince, key)
			}
			if member.stored.has(r.kind, key) && requests[key] != h.request {
				// A missing policy's value stays in the ledger too.
				h.edited(x.noPolicy || member.stored.lists(r.kind, key, x.tags[key]) || m.asksFor(r.kind, key, h.wanted))
			}
			switch {
			case !member.stored.has(r.kind, key):
			case source == pool || source == class || x.ignored[key]:
				h.lost()
			// A missing policy's tags stay as they are, and so does what it found.
			case source == "" && !x.noPolicy:
				h.unwanted()
			}
			h.replaced = h.replaced && (source == enforced || x.noPolicy && source == "")
			h.request, h.wanted, h.shown = requests[key], x.tags[key], nothing
		})
	}
}

func (m *model) noteRead(shown driver.Resource) {
	r, ok := m.resourceFor(shown)
	if !ok {
		return
	}
	x := m.expect(r.identity)
	for _, key := range keys {
		value, h := shown.Tags[key], m.histories[place{r.name, key}]
		switch {
		case value != nothing && !m.isTheirs(r.identity, key, value):
			if value != r.Tags[key] && !r.owner.stored.lists(r.kind, key, value) {
				// Nothing tells the driver that this was once its own, so the policy may find it.
				m.outdated[key+"="+value], h.disowned[value] = true, true
				h.mayFind(value, enforced)
			}
		// A default fills what looks like a gap, and forgets what it had found there.
		case value == nothing && r.Tags[key] != nothing && (x.source[key] == defaults || x.noPolicy) && r.owner.stored.has(r.kind, key):
			h.lost()
		case isPolicy(x.source[key]):
			h.read(value, x.source[key])
		case r.owner.stored.has(r.kind, key):
			h.readUnasked(value)
		}
	}
}

// applies reports whether the driver is now to act on the entry that wins a key.
func (x expectation) applies(key string) bool {
	return !x.noPolicy && !x.frozen && (!x.paused || x.source[key] == enforced)
}

func (m *model) noteAnswer(member *member) {
	m.eachHistory(member, func(_ resource, key string, h *history, x expectation) {
		if h.standings[h.shown] == found && isPolicy(x.source[key]) && x.applies(key) {
			h.standings[h.shown] = reported
		}
	})
}

func (m *model) noteLedger(member *member, old storedLedger) {
	m.eachHistory(member, func(r resource, key string, h *history, x expectation) {
		have := r.Tags[key]
		listed, wasListed := member.stored.lists(r.kind, key, have), old.lists(r.kind, key, have)
		switch {
		case !h.planted[have]:
		case listed && !wasListed:
			h.adopted(have, x.source[key])
		case wasListed && !listed && !h.mayHaveFound(have) && !m.ignored[key]:
			m.fatalf("the ledger forgets %s=%s, which is the driver's own on %s", key, have, r.name)
		}
		h.stored()
		if old.has(r.kind, key) && !member.stored.has(r.kind, key) {
			h.startOver(have)
		}
	})
}

func (m *model) noteLaunch(machine *member) {
	m.eachHistory(machine, func(r resource, key string, h *history, _ expectation) {
		if machine.stored.has(r.kind, key) {
			h.sent()
		}
	})
}

func (m *model) noteRestart() {
	for _, h := range m.histories {
		h.restarted()
	}
	for _, member := range m.members {
		clear(member.quietSince)
	}
}

// noteCleanPass notes what the driver knows after a pass in which no call went wrong.
func (m *model) noteCleanPass(member *member) {
	if m.policy == readable && !m.policyPaused {
		member.ignored = maps.Clone(m.ignored)
	}
	m.eachHistory(member, func(r resource, key string, h *history, x expectation) {
		have, source := r.Tags[key], x.source[key]
		switch {
		case source == "" || !x.applies(key) || !member.stored.lists(r.kind, key, x.tags[key]):
		case !isPolicy(source):
			h.settleOn(nothing)
		case have == x.tags[key] && (source == enforced || !h.mayHaveFound(have)):
			h.stage = max(h.stage, reached)
		case source == defaults && have != nothing && h.standings[have].isFound() && m.world.Late() == 0:
			// Soon after a write the driver cannot know whether a read is stale, so it may hold on to an earlier value.
			if h.stage = keeping; member.isAtRest(key) {
				h.settleOn(have)
			}
		}
		if member.Ledger == member.stored.text {
			h.stored()
		}
	})
	for _, key := range keys {
		if _, quiet := member.quietSince[key]; !quiet {
			member.quietSince[key] = time.Now()
		}
	}
}

// isAtRest reports whether the driver has seen a key go without a write or an edit for longer than a write can take.
func (member *member) isAtRest(key string) bool {
	since, quiet := member.quietSince[key]
	return quiet && time.Since(since) > lateWrites+time.Minute
}

// checkWrite judges a write by the tags that the driver believes the resources to have, before it is sent.
func (m *model) checkWrite(change driver.Change) {
	for _, believed := range change.Resources {
		r, ok := m.resourceFor(believed)
		if !ok {
			m.fatalf("nothing asks for network tags")
		}
		x := m.expect(r.identity)
		m.checkMayWrite(r, change, x)
		for _, key := range keys {
			h := m.histories[place{r.name, key}]
			if change.Set[key] != "" || change.Remove[key] != "" {
				delete(r.owner.quietSince, key)
			}
			if value, ok := change.Set[key]; ok {
				m.checkSet(r, key, believed.Tags[key], value, x)
			}
			if value, ok := change.Remove[key]; ok && r.Tags[key] == value && !h.mayHaveFound(nothing) {
				m.fatalf("%s=%s is removed from %s, where the policy found %s", key, value, r.name, h.listCandidates())
			}
		}
		m.noteWrite(r, change)
	}
}

func (m *model) checkSet(r resource, key, old, value string, x expectation) {
	h, source := m.histories[place{r.name, key}], x.source[key]
	seen := old == r.Tags[key]
	isFound := seen && old != nothing && m.isTheirs(r.identity, key, old) && h.standings[old].isFound()
	switch {
	case value == x.tags[key] && source == enforced:
		if isFound {
			h.mustFind(old, source)
		}
	// What may have been found may also have been the driver's own, which goes back if it has made room in vain.
	case old == nothing && h.mayHaveFound(nothing) && source == "" && r.owner.stored.displaced(r.identity, key, value):
	case h.mayHaveFound(value) && (source == "" || source == defaults) && (value != x.tags[key] || old != nothing && !h.mayHaveFound(nothing)):
		if old != value && (old == nothing && source == "" || old != nothing && m.isTheirs(r.identity, key, old)) {
			m.fatalf("the found %s=%s comes back on %s in place of %q, which is not the driver's", key, value, r.name, old)
		}
		h.standings[value] = reported
	case value == x.tags[key] && source == defaults:
		if isFound || old != nothing && !h.mayHaveFound(nothing) {
			m.fatalf("the default %s=%s replaces %q on %s, where the policy found %s", key, value, old, r.name, h.listCandidates())
		}
		if seen && old == nothing {
			h.settleOn(nothing)
		}
	// The rest must be the pool's or the class's value, or one that made room and is put back.
	case !strings.HasPrefix(value, ours) && !r.owner.stored.lists(r.kind, key, value):
		m.fatalf("%s=%s is written to %s, where the policy found %s", key, value, r.name, h.listCandidates())
	}
}

// noteOutcome notes a write's end, and the tags that its reply showed.
func (m *model) noteOutcome(change driver.Change, shown *driver.TagSet, err error) {
	// A refusal and a postponement have a reason, and promise that nothing was written.
	mayHaveLanded := err == nil || !errors.Is(err, driver.ErrStale) && driver.AsError(err).Reason == ""
	for _, believed := range change.Resources {
		r, _ := m.resourceFor(believed)
		x := m.expect(r.identity)
		for key, value := range change.Set {
			h := m.histories[place{r.name, key}]
			if h == nil || value != x.tags[key] {
				continue
			}
			// A precaution has failed, and the driver still doubts the read.
			if err != nil && believed.Tags[key] == value {
				h.unconfirmed()
			}
			if mayHaveLanded {
				h.replaced = h.replaced || x.source[key] == enforced && !h.mayHaveFound(nothing) && h.candidates[believed.Tags[key]]
				h.sent()
			}
		}
		if shown != nil {
			believed.TagSet = *shown
			m.noteRead(believed)
			// What a reply shows goes into the ledger only in the next pass.
			for _, key := range keys {
				m.histories[place{r.name, key}].shown = nothing
			}
		}
	}
}

func (h *history) listCandidates() string {
	return fmt.Sprintf("one of %q", slices.Sorted(maps.Keys(h.candidates)))
}
