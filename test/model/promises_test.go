package model

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// conditions say what a pass could not know or finish.
type conditions struct {
	stale, interrupted bool
}

// checkBystanders guards the identity tags and the class's.
func (m *model) checkBystanders(before map[string]resource) {
	for _, r := range m.resources() {
		if r.Version == before[r.name].Version {
			continue
		}
		for key, value := range before[r.name].Tags {
			inPlay := slices.Contains(keys, key) || strings.HasPrefix(key, "filler") || isBulk(key) || key == "tier" && m.evictedFrom[r.name]
			if !inPlay && r.Tags[key] != value {
				m.fatalf("%s lost %s=%s", r.name, key, value)
			}
		}
	}
}

func (m *model) checkUnchanged(before map[string]resource, by string) {
	for _, r := range m.resources() {
		// Each sweep tries a refused key on another resource, and a full one makes room for that, once.
		if r.Version != before[r.name].Version && (!m.crowded(r) || !m.refusesAny()) {
			m.fatalf("%s wrote to %s", by, r.name)
		}
	}
}

// checkedPass makes a pass and checks what holds for every pass.
func (m *model) checkedPass(ctx context.Context, c conditions) results {
	if m.world.Late() == 0 {
		clear(m.lateKeys)
	}
	m.before, m.overtaken = m.snapshot(), map[place]bool{}
	heard := m.pass(ctx)
	// An operation whose reply was lost is still the pass's doing.
	time.Sleep(m.modes.diskOperationTime)
	for _, r := range m.resources() {
		x, before := m.expect(r.identity), m.before[r.name]
		m.evictedFrom[r.name] = m.evictedFrom[r.name] || m.mayEvict(r, "tier", x)
		m.checkHolds(before, r, x, c)
		m.checkLosses(before, r, x, c)
		m.checkProtected(r, x, c)
	}
	m.before, m.trouble = nil, nil
	for _, member := range m.members {
		if resp := heard[member.Name]; resp != nil {
			m.checkResult(member, resp, c)
		}
	}
	if !m.modes.plain {
		m.checkForged(heard[forged], c)
	}
	return heard
}

func (m *model) checkResult(member *member, resp *driver.UpdateMachineResponse, c conditions) {
	if resp.Reason == driver.Synced {
		for _, r := range m.resourcesOf(member) {
			wrong := slices.DeleteFunc(m.differences(r), func(key string) bool { return m.overtaken[place{r.name, key}] })
			if len(wrong) > 0 && !c.stale {
				m.fatalf("%s is Synced, and %s has %s=%q", member.Name, r.name, wrong[0], r.Tags[wrong[0]])
			}
		}
		if m.policy == unreadable || m.deniesEntry(member) && (m.policy == readable || !c.stale) {
			m.fatalf("%s is Synced although the policy denies an entry or cannot be read", member.Name)
		}
	}
	for _, change := range resp.Changes {
		m.checkChange(change)
	}
	if c == (conditions{}) {
		m.noteCleanPass(member)
	}
}

func (m *model) checkLaunch(machine *member) {
	refusedEnforced := 0
	for e := range m.entries {
		if e.source == enforced && e.kind != volume && m.refused[e.key] {
			refusedEnforced++
		}
	}
	for _, r := range m.resourcesOf(machine) {
		x := m.expect(r.identity)
		for _, key := range m.differences(r) {
			// The search for a refused tag may leave out others too. It spares enforced ones unless several are refused.
			if !x.inherits && (!m.refusesAny() || x.source[key] == enforced && !m.refused[key] && refusedEnforced < 2) {
				m.fatalf("%s was launched with %s=%q", r.name, key, r.Tags[key])
			}
		}
	}
}

// checkMayWrite sees that the driver does not even try a write that the policy forbids.
func (m *model) checkMayWrite(r resource, change driver.Change, x expectation) {
	if x.frozen {
		m.fatalf("%s is written although all writes are stopped", r.name)
	}
	for key := range x.ignored {
		if change.Set[key] != "" || change.Remove[key] != "" {
			m.fatalf("%s is written on %s although it is ignored", key, r.name)
		}
	}
}

// checkHolds sees that a pass changed nothing that the pool's pause forbids.
func (m *model) checkHolds(before, after resource, x expectation, c conditions) {
	for _, key := range keys {
		old, now := before.Tags[key], after.Tags[key]
		at := place{after.name, key}
		// The policy may have had the key in between, and the pool's value is then the one from before the pause.
		putBack := (old == nothing || x.policyDropped(key, old)) && now != nothing && now == m.onFull[at] && x.tags[key] == ""
		m.noteIfOnFull(before, key)
		if old == now || !x.paused || x.inherits || putBack {
			continue
		}
		takenBack := (x.policyDropped(key, old) || c.stale && x.tags[key] == "" && now != nothing) && m.histories[at].mayHaveFound(now)
		// On a full resource, a tag goes to make room for an enforced one, and comes back if that is refused.
		evicted := m.mayEvict(after, key, x) || old == nothing && m.evictedFrom[after.name] && lacksEnforced(after, x)
		if !takenBack && !evicted && (x.source[key] != enforced || now != x.tags[key]) {
			m.fatalf("%s went from %q to %q on %s although the pool is paused", key, old, now, after.name)
		}
	}
}

// noteIfOnFull is for a value that a pass has read, or that a stale read may yet show.
func (m *model) noteIfOnFull(r resource, key string) {
	if value := r.Tags[key]; m.crowded(r) && value != nothing && !isPolicys(value) && !strings.HasPrefix(value, "theirs") {
		m.onFull[place{r.name, key}] = value
	}
}

// lacksEnforced reports whether a resource lacks a tag that the policy enforces.
func lacksEnforced(r resource, x expectation) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return x.source[key] == enforced && r.Tags[key] != x.tags[key] })
}

// checkProtected sees that an enforced tag outlives the policy's Secret.
func (m *model) checkProtected(r resource, x expectation, c conditions) {
	for _, key := range keys {
		at := place{r.name, key}
		switch value, ok := m.protected[at]; {
		case c.stale || !x.noPolicy && (c.interrupted || x.frozen || x.source[key] != enforced || r.Tags[key] != x.tags[key]):
			delete(m.protected, at)
		case !x.noPolicy:
			m.protected[at] = x.tags[key]
		case ok && r.Tags[key] != value:
			m.fatalf("without a policy, %s lost the enforced %s=%s", r.name, key, value)
		}
	}
}

func (m *model) checkChange(change driver.TagChange) {
	if change.Held || change.Old == nil {
		return
	}
	mayLookForeign := m.ignored[change.Key] || m.outdated[change.Key+"="+*change.Old]
	if change.Cause == "overwrite" && strings.HasPrefix(*change.Old, ours) && !mayLookForeign {
		m.fatalf("our own %s=%s on %s is reported as overwritten", change.Key, *change.Old, change.Resource)
	}
	if change.Cause != "edit" {
		maps.DeleteFunc(m.unreported, func(_ place, value string) bool { return value == *change.Old })
	}
}

// checkLosses looks at each tag that a pass took off a resource or replaced.
func (m *model) checkLosses(before, after resource, x expectation, c conditions) {
	for key, old := range before.Tags {
		now, present := after.Tags[key]
		at := place{after.name, key}
		switch {
		case now == old || key == "tier":
		case m.isTheirs(after.identity, key, old):
			m.checkOverwrite(after, key, old, x, c)
		case !present:
			m.checkRemoval(after, key, old, x, c)
			if c.interrupted {
				delete(m.unreported, at)
			}
		case x.tags[key] == "":
			m.checkRemoval(after, key, old, x, c)
		}
		// A found value that has come back is no loss to report.
		if value, ok := m.unreported[at]; ok && value == now {
			delete(m.unreported, at)
		}
	}
	for key := range x.tags {
		if _, present := after.Tags[key]; present && !c.stale {
			delete(m.erased, place{after.name, key})
		}
	}
}

// checkOverwrite sees that another writer's value went only for a requested one, and notes that it must be reported.
func (m *model) checkOverwrite(r resource, key, old string, x expectation, c conditions) {
	now, present := r.Tags[key]
	h := m.histories[place{r.name, key}]
	switch {
	// A set cannot be made conditional, so a found value comes back over one that a stale read has hidden.
	case c.stale && present && h != nil && h.mayHaveFound(now):
	case x.tags[key] == "" || !present && !m.mayEvict(r, key, x):
		m.fatalf("another writer's %s=%s is gone from %s", key, old, r.name)
	// A value that no read showed cannot be reported. Neither can one whose key was evicted by a pass that nobody heard.
	case !c.stale && (present || !c.interrupted):
		m.unreported[place{r.name, key}] = old
	}
}

// checkRemoval sees that a tag of ours went for a good reason, and only once all that could be its new name were there.
func (m *model) checkRemoval(r resource, key, value string, x expectation, c conditions) {
	byPolicy := x.policyDropped(key, value)
	switch {
	case m.mayEvict(r, key, x):
		return
	case x.tags[key] != "" || x.doubt && !byPolicy && !x.inherits || x.noPolicy && isPolicys(value):
		m.fatalf("%s=%s went from %s although it is wanted, in doubt or a missing policy's", key, value, r.name)
	// A full resource on a cloud without atomic writes has neither key for a moment, and for as long as the cloud
	// refuses both. One that a flood has filled has no room for most of the new keys.
	case c.stale || (c.interrupted || m.refused[key]) && m.crowded(r) && m.name != "gcp" || m.flooding:
		return
	// A key that claims may not ask for has no new name to wait for.
	case x.forbidden(key) && !isPolicys(value):
		return
	}
	for _, successor := range keys {
		source := x.source[successor]
		waitsFor := source == enforced || source != "" && !x.paused && (!byPolicy || source == defaults)
		if _, present := r.Tags[successor]; waitsFor && !present && !m.erased[place{r.name, successor}] {
			m.fatalf("%s has neither %s nor %s", r.name, key, successor)
		}
	}
}

// checkNothingIsHeldUp sees that trouble with one key or resource keeps no other from its tags.
func (m *model) checkNothingIsHeldUp(heard results) {
	for _, r := range m.resources() {
		resp, x := heard[r.owner.Name], m.expect(r.identity)
		// A refused key is tried on one VM after another, so one that is still updating may not have been read often enough.
		if resp != nil && resp.Transient && m.modes.slowPolls > 0 && m.refusesAny() {
			continue
		}
		if resp != nil && resp.Transient {
			m.fatalf("%s is to be retried although nothing is failing: %s", r.owner.Name, resp.Message)
		}
		if x.frozen || m.isDenied(r) || contended(resp) {
			continue
		}
		wrong := m.differences(r)
		unmet := slices.ContainsFunc(keys, func(key string) bool { return m.refused[key] && m.mayNeedSet(r, key, x) })
		for _, key := range wrong {
			if !m.mayWait(r, key, x, unmet) {
				m.fatalf("after the sweeps %s has %s=%q", r.name, key, r.Tags[key])
			}
		}
	}
}

// mayNeedSet reports whether the driver may have to write a requested key, by any of the values that it may have found.
func (m *model) mayNeedSet(r resource, key string, x expectation) bool {
	have, h := r.Tags[key], m.histories[place{r.name, key}]
	if x.source[key] == defaults {
		return have == nothing || len(h.candidates) > 1 || !m.complies(r, key, x)
	}
	return x.tags[key] != "" && have != x.tags[key]
}

// mayWait reports whether there is a reason for a key to differ still. unmet says that the cloud refuses a wanted tag.
func (m *model) mayWait(r resource, key string, x expectation, unmet bool) bool {
	have := r.Tags[key]
	switch {
	case x.source[key] == enforced:
		// On a full resource, the class's tag at least can make room. If that was in vain once, the driver cannot tell when the
		// cloud changes its mind, and does not keep taking a tag off to find out.
		return m.refused[key] || m.crowded(r) && (r.Tags["tier"] == "" || r.owner.stored.gaveUpSwapOn(r.identity))
	case m.crowded(r):
		return true
	case x.tags[key] != "":
		return m.refused[key] || x.paused || x.doubt && strings.HasPrefix(have, ours) || x.noPolicy && mayBePolicys(have)
	// A found value has to be set, which the cloud can refuse.
	case m.refused[key] && m.histories[place{r.name, key}].mayHaveFoundSomething():
		return true
	}
	return unmet || (x.paused || x.doubt) && !isPolicys(have)
}

// contended reports whether some key is being left alone for a number of sweeps. A graver reason can name the condition.
func contended(responses ...*driver.UpdateMachineResponse) bool {
	return slices.ContainsFunc(responses, func(resp *driver.UpdateMachineResponse) bool {
		return strings.Contains(resp.Message, "keeps reverting")
	})
}
