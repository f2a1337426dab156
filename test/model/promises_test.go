package model

import (
	"context"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

// conditions say what a pass could not know or finish.
type conditions struct {
	stale, interrupted bool
}

// checkLedgerCoversCloud is why nothing can be stranded: whatever a crash leaves behind lists every value of ours.
func (m *model) checkLedgerCoversCloud() {
	for _, r := range m.resources() {
		x, stored := m.expect(r), m.stored[r.Machine]
		for key, value := range r.Tags {
			if x.isOurs(key, value) && !stored.lists(m.kindOf(r), key, value) {
				m.fatalf("%s=%s on %s is missing from the stored ledger %s", key, value, r.ID, stored.text)
			}
		}
	}
}

// checkLedgerIsTrimmed sees that a member's stored ledger lists the wanted tags and no others.
func (m *model) checkLedgerIsTrimmed(name string) {
	wanted, listed := sets.New[string](), sets.New[string]()
	for _, r := range m.resources() {
		for key, value := range m.expect(r).tags {
			if r.Machine == name {
				wanted.Insert(key + "=" + value)
			}
		}
	}
	for key, claim := range m.stored[name].Tags {
		for _, v := range claim.Values {
			listed.Insert(key + "=" + v.Value)
		}
	}
	if !wanted.Equal(listed.Delete("tier=a")) {
		m.fatalf("%s has the ledger %s", name, m.stored[name].text)
	}
}

// checkBystanders guards the identity tags and the class's.
func (m *model) checkBystanders(before map[string]sim.Resource) {
	for _, r := range m.resources() {
		for key, value := range before[r.ID].Tags {
			evicted := key == "tier" && m.evictedFrom[r.ID]
			if !slices.Contains(keys, key) && !strings.HasPrefix(key, "filler") && r.Tags[key] != value && !evicted {
				m.fatalf("%s lost %s=%s", r.ID, key, value)
			}
		}
	}
}

func (m *model) checkUnchanged(before map[string]sim.Resource, by string) {
	for _, r := range m.resources() {
		if !maps.Equal(r.Tags, before[r.ID].Tags) || r.Version != before[r.ID].Version {
			m.fatalf("%s wrote to %s", by, r.ID)
		}
	}
}

// checkedPass makes a pass and checks what holds for every pass.
func (m *model) checkedPass(ctx context.Context, c conditions) map[string]*driver.UpdateMachineResponse {
	before := m.snapshot()
	results := m.pass(ctx)
	m.trouble = nil
	m.checkForged(results[forged])
	denied := m.deniesEntry()
	for _, r := range m.resources() {
		x := m.expect(r)
		m.evictedFrom[r.ID] = m.evictedFrom[r.ID] || x.mayEvict(r, "tier")
		m.checkHolds(before[r.ID], r, x)
		m.checkLosses(before[r.ID], r, x, c)
		m.checkProtected(r, x, c)
		if resp := results[r.Machine]; resp == nil || resp.Reason != driver.Synced {
			continue
		}
		if wrong := x.differences(r); len(wrong) > 0 && !c.stale {
			m.fatalf("%s is Synced, and %s has %s=%q", r.Machine, r.ID, wrong[0], r.Tags[wrong[0]])
		}
		if m.kindOf(r) != "volume" && (denied || m.policy == unreadable) {
			m.fatalf("%s is Synced although the policy denies an entry or cannot be read", r.Machine)
		}
	}
	for _, resp := range results {
		for _, change := range resp.Changes {
			m.checkChange(change)
		}
	}
	return results
}

// checkHolds sees that a pass wrote nothing that a pause or the policy forbids.
func (m *model) checkHolds(before, after sim.Resource, x expectation) {
	if x.frozen && after.Version != before.Version {
		m.fatalf("%s was written although all writes are stopped", after.ID)
	}
	for _, key := range keys {
		old, now := before.Tags[key], after.Tags[key]
		demanded := x.source[key] == enforced && now == x.tags[key] || now == "" && x.policyDropped(key, old)
		// On a full resource, a tag goes to make room for an enforced one, and comes back if that is refused.
		if old != now && (x.ignores(key) || x.paused && !demanded && !x.mayEvict(after, key) && !x.inherits) {
			m.fatalf("%s went from %q to %q on %s although it is ignored or paused", key, old, now, after.ID)
		}
	}
}

// checkProtected sees that an enforced tag outlives the policy's Secret.
func (m *model) checkProtected(r sim.Resource, x expectation, c conditions) {
	for _, key := range keys {
		at := place{r.ID, key}
		switch value, ok := m.protected[at]; {
		case c.stale || !x.noPolicy && (c.interrupted || x.frozen || x.source[key] != enforced || r.Tags[key] != x.tags[key]):
			delete(m.protected, at)
		case !x.noPolicy:
			m.protected[at] = x.tags[key]
		case ok && r.Tags[key] != value:
			m.fatalf("without a policy, %s lost the enforced %s=%s", r.ID, key, value)
		}
	}
}

func (m *model) checkChange(change driver.TagChange) {
	if change.Held || change.Old == nil {
		return
	}
	if change.Cause == "overwrite" && strings.HasPrefix(*change.Old, ours) && !m.ignored[change.Key] {
		m.fatalf("our own %s=%s on %s is reported as overwritten", change.Key, *change.Old, change.Resource)
	}
	if change.Cause != "edit" {
		maps.DeleteFunc(m.unreported, func(_ place, value string) bool { return value == *change.Old })
	}
}

// checkLosses looks at each tag that a pass took off a resource or replaced.
func (m *model) checkLosses(before, after sim.Resource, x expectation, c conditions) {
	for key, old := range before.Tags {
		now, present := after.Tags[key]
		at := place{after.ID, key}
		switch {
		case present && now == old || key == "tier":
		case !strings.HasPrefix(old, ours) && (x.tags[key] == "" || !present && !x.mayEvict(after, key)):
			m.fatalf("another writer's %s=%s is gone from %s", key, old, after.ID)
		case !strings.HasPrefix(old, ours):
			// A value that no read showed cannot be reported.
			// Neither can one whose key was evicted by a pass that nobody heard.
			if !c.stale && (present || !c.interrupted) {
				m.unreported[at] = old
			}
		case !present:
			m.checkRemoval(after, key, old, x, c)
			if c.interrupted {
				delete(m.unreported, at)
			}
		}
	}
	for key := range x.tags {
		if _, present := after.Tags[key]; present && !c.stale {
			delete(m.erased, place{after.ID, key})
		}
	}
}

// checkRemoval sees that a tag of ours went for a good reason, and only once all that could be its new name were there.
func (m *model) checkRemoval(r sim.Resource, key, value string, x expectation, c conditions) {
	byPolicy := x.policyDropped(key, value)
	switch {
	case x.mayEvict(r, key):
		return
	case x.tags[key] != "" || m.doubt && !byPolicy && !x.inherits || x.noPolicy && isPolicys(value):
		m.fatalf("%s=%s went from %s although it is wanted, in doubt or a missing policy's", key, value, r.ID)
	// A full resource on a cloud without atomic writes has neither key for a moment.
	case c.stale || c.interrupted && crowded(r) && m.name != "gcp":
		return
	}
	for successor := range x.tags {
		source := x.source[successor]
		waitsFor := source == enforced || !x.paused && (!byPolicy || source == defaults)
		if _, present := r.Tags[successor]; waitsFor && !present && !m.erased[place{r.ID, successor}] {
			m.fatalf("%s has neither %s nor %s", r.ID, key, successor)
		}
	}
}

// checkNothingIsHeldUp sees that trouble with one key or resource keeps no other from its tags.
func (m *model) checkNothingIsHeldUp(results map[string]*driver.UpdateMachineResponse) {
	for _, r := range m.resources() {
		resp, x := results[r.Machine], m.expect(r)
		if resp.Transient {
			m.fatalf("%s is to be retried although nothing is failing: %s", r.Machine, resp.Message)
		}
		if x.frozen || m.denied[r.ID] || contended(resp) {
			continue
		}
		wrong := x.differences(r)
		unmet := slices.ContainsFunc(wrong, func(key string) bool { return m.refused[key] && x.tags[key] != "" })
		for _, key := range wrong {
			if !m.mayWait(r, key, x, unmet) {
				m.fatalf("after the sweeps %s has %s=%q", r.ID, key, r.Tags[key])
			}
		}
	}
}

// mayWait reports whether there is a reason for a key to differ still. unmet says that the cloud refuses a wanted tag.
func (m *model) mayWait(r sim.Resource, key string, x expectation, unmet bool) bool {
	have := r.Tags[key]
	switch {
	case x.source[key] == enforced:
		// On a full resource, the class's tag at least can make room.
		return m.refused[key] || crowded(r) && r.Tags["tier"] == ""
	case crowded(r):
		return true
	case x.tags[key] != "":
		return m.refused[key] || x.paused || m.doubt && strings.HasPrefix(have, ours) || x.noPolicy && mayBePolicys(have)
	}
	return unmet || (x.paused || m.doubt) && !isPolicys(have)
}

// contended reports whether some key is being left alone for a number of sweeps. A graver reason can name the condition.
func contended(responses ...*driver.UpdateMachineResponse) bool {
	return slices.ContainsFunc(responses, func(resp *driver.UpdateMachineResponse) bool {
		return strings.Contains(resp.Message, "keeps reverting")
	})
}
