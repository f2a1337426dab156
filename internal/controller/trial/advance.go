package trial

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/settings"
)

// longestCopy is how long a new request is given to reach the machine that has failed. MCM copies an edit to one Machine after
// another, and to some not at all.
const longestCopy = 30 * time.Second

// Machine is what Advance needs to know about one of the pool's Machines.
type Machine struct {
	Name, UID string
	// Launching says that it has no VM yet, and Leaving that it is being deleted.
	Launching, Leaving bool
	// Health is empty unless the machine is healthy. It is another text after each failure, however brief.
	Health string
	// Answered says that Items and Request are about what the machine asks for now. Idle says that no pass for it is due or under way.
	Answered, Idle bool
	Items          []settings.ItemProgress
	Request        string
}

// with returns the items that have got as far as one of these.
func (m *Machine) with(progress ...settings.Progress) (items []settings.Item) {
	for _, i := range m.Items {
		if len(progress) == 0 || slices.Contains(progress, i.Progress) {
			items = append(items, i.Item)
		}
	}
	return items
}

func (m *Machine) runs() bool {
	return !m.Launching && !m.Leaving
}

// Moment is what Advance needs to know besides the machines.
type Moment struct {
	Now time.Time
	// Period is how long the first machine must stay healthy. Patience is how long it keeps a trial that gets nowhere.
	Period, Patience time.Duration
	PolicyMissing    bool
}

// Advance takes in the present state of all the pool's machines. If again is not zero, it is to be called again after that
// time even if nothing changes.
func (p *Pool) Advance(machines []Machine, at Moment) (again time.Duration) {
	if p.First != nil {
		again = p.follow(find(machines, p.First.UID), at)
	}
	p.spreadHalts(machines, at)
	if !slices.ContainsFunc(machines, func(m Machine) bool { return m.runs() && !m.Answered }) {
		p.forget(machines, at)
		p.acceptUnneeded(machines)
	}
	p.noteMovedOn(machines)
	if p.First == nil {
		again = p.choose(machines, at)
	}
	return again
}

func find(machines []Machine, uid string) *Machine {
	if i := slices.IndexFunc(machines, func(m Machine) bool { return m.UID == uid }); i >= 0 {
		return &machines[i]
	}
	return nil
}

// untried returns the items that a machine lacks, and that have not passed.
func (p *Pool) untried(m *Machine) []settings.Item {
	return without(m.with(settings.Needed, settings.Started), p.Passed)
}

// Awaits reports whether any machine lacks an item that has neither passed nor failed.
func (p *Pool) Awaits(machines []Machine) bool {
	return slices.ContainsFunc(machines, func(m Machine) bool { return len(p.untried(&m)) > 0 && p.HaltOf(m.Request) == nil })
}

// follow goes on with the trial. m is nil if its machine is gone.
func (p *Pool) follow(m *Machine, at Moment) (again time.Duration) {
	first := p.First
	first.UnderPolicy = first.UnderPolicy || !at.PolicyMissing
	watched := !first.since.IsZero()
	if !watched {
		first.since = at.Now
	}
	failed := first.hasFailed(m, watched)
	switch {
	case m == nil || !m.Answered:
	// An item that has gone with its policy may have caused the failure, and will be back.
	case failed && first.UnderPolicy && at.PolicyMissing && len(without(first.Items, m.with())) > 0:
		first.untouched = false
	default:
		p.update(m, at.Now)
	}
	switch {
	case failed && first.isUndecided(m):
		return 0
	case failed && !first.untouched && len(first.Items) > 0:
		p.halt(m == nil)
		return 0
	case failed || m == nil || m.Leaving || len(first.Items) == 0:
		p.endTrial()
		return 0
	case first.Health == "" && m.Health != "":
		first.Health, first.since = m.Health, at.Now
	}
	return p.wait(m, at)
}

// hasFailed counts a machine that went while nobody watched as failed.
func (f *First) hasFailed(m *Machine, watched bool) bool {
	return f.Health != "" && (m == nil && !watched || m != nil && m.Health != f.Health)
}

// isUndecided reports whether the machine may have been sent a change that no answer has shown yet.
func (f *First) isUndecided(m *Machine) bool {
	return m != nil && m.runs() && (!m.Answered || !m.Idle) && len(where(f.Items, among(m.with(settings.Started, settings.Done)))) == 0
}

// update keeps the trial on its machine through an edit, since that machine may have some of the change already.
func (p *Pool) update(m *Machine, now time.Time) {
	first := p.First
	// The driver stops listing a removal some minutes after it is done, which can be before its trial has ended.
	removed := where(without(first.Items, m.with()), func(item settings.Item) bool {
		askedBack := slices.ContainsFunc(m.with(), func(other settings.Item) bool { return strings.HasPrefix(string(other), string(item)+"=") })
		return !item.Sets() && (m.Request == first.Request || slices.Contains(first.done, item) && len(m.Items) > 0 && !askedBack)
	})
	items := where(first.Items, among(append(m.with(), removed...)))
	first.Items, first.Request = append(items, without(p.untried(m), items)...), m.Request
	done, unsure := where(first.Items, among(append(m.with(settings.Done), removed...))), where(first.Items, among(m.with(settings.Unknown, settings.Started)))
	// An item that keeps being tried must not hold up those that are done.
	if len(without(done, first.done)) > 0 || len(done) == 0 && len(without(unsure, first.unsure)) > 0 {
		first.since = now
	}
	first.done, first.unsure, first.untouched = done, unsure, m.Idle && len(done)+len(unsure) == 0
}

// wait ends the trial of the items whose time is up.
func (p *Pool) wait(m *Machine, at Moment) (again time.Duration) {
	first, limit := p.First, at.Period
	switch paused := len(without(first.Items, m.with(settings.Held))) == 0; {
	case !m.Answered || len(without(first.Items, first.cleared)) > 0:
		return 0
	case paused:
		limit = 0
	// Nothing has been written, and the cause may lie with this one machine.
	case first.untouched, first.Health == "" && !m.Idle:
		limit = at.Patience
	case first.Health != "" && len(first.done) == 0 && !m.Idle:
		return 0
	// The cloud confirms nothing, and may never. Whatever the machine has, it has survived it for a whole period by then.
	case first.Health != "" && len(first.done) == 0:
		limit = max(at.Patience, at.Period)
	}
	if left := limit - at.Now.Sub(first.since); left > 0 {
		return left
	}
	if first.Health == "" || len(first.done) == 0 {
		p.endTrial()
		return 0
	}
	p.Passed, p.Good = slices.Concat(p.Passed, first.done), slices.Concat(without(p.Good, first.done), first.done)
	if first.Items, first.done, first.unsure = without(first.Items, first.done), nil, nil; len(first.Items) == 0 {
		p.endTrial()
		return 0
	}
	return p.follow(m, at)
}

func (p *Pool) endTrial() {
	if p.Failed == p.First.UID {
		p.Failed = ""
	}
	p.First = nil
}

// choose starts a trial if one is needed. The machine that has failed goes first, so that a correction can save it. Otherwise
// the healthy ones take turns, starting with one that needs the most.
func (p *Pool) choose(machines []Machine, at Moment) (again time.Duration) {
	var candidates []*Machine
	for i := range machines {
		if m := &machines[i]; m.runs() && m.Answered && (m.Health != "" || m.UID == p.Failed) && p.HaltOf(m.Request) == nil && len(p.untried(m)) > 0 {
			candidates = append(candidates, m)
		}
	}
	if len(candidates) == 0 {
		p.awaitedSince = time.Time{}
		return 0
	}
	m := slices.MinFunc(candidates, func(a, b *Machine) int {
		return cmp.Or(p.turns[a.UID].Compare(p.turns[b.UID]), len(p.untried(b))-len(p.untried(a)), strings.Compare(a.Name, b.Name))
	})
	switch failed := find(machines, p.Failed); {
	case failed == nil || !failed.runs():
	case slices.Contains(candidates, failed):
		m = failed
	case !failed.Answered || p.HaltOf(failed.Request) != nil:
		p.awaitedSince = cmp.Or(p.awaitedSince, at.Now)
		if left := longestCopy - at.Now.Sub(p.awaitedSince); left > 0 {
			return left
		}
	}
	if p.turns == nil {
		p.turns = map[string]time.Time{}
	}
	p.turns[m.UID], p.awaitedSince = at.Now, time.Time{}
	p.First = &First{Machine: m.Name, UID: m.UID, Request: m.Request, Items: p.untried(m), Health: m.Health, UnderPolicy: !at.PolicyMissing, since: at.Now}
	return 0
}

// acceptUnneeded lets new VMs have the items that can get no trial, because no running VM lacks them or can take them.
func (p *Pool) acceptUnneeded(machines []Machine) {
	var settled []settings.Item
	open := map[settings.Item]bool{}
	for _, m := range machines {
		for _, i := range m.Items {
			switch {
			case !m.runs():
			// A VM that could not be read may lack the item too.
			case i.Progress != settings.Done && i.Progress != settings.NotInPlace:
				open[i.Item] = true
			case (i.Progress == settings.NotInPlace || m.Health != "") && !slices.Contains(settled, i.Item):
				settled = append(settled, i.Item)
			}
		}
	}
	p.Good = append(p.Good, where(without(settled, p.Good), func(item settings.Item) bool { return !open[item] && !p.suspects(item) })...)
}

// forget drops what no machine asks for any more, so that a value gets a new trial when it comes back. The last good value
// of a setting stays until another takes its place.
func (p *Pool) forget(machines []Machine, at Moment) {
	wanted, names, requests, uids := map[settings.Item]bool{}, map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, m := range machines {
		if uids[m.UID] = true; m.runs() {
			requests[m.Request] = true
		}
		for _, i := range m.Items {
			name, _ := i.Item.Split()
			wanted[i.Item], names[name] = true, true
		}
	}
	for uid := range p.turns {
		if !uids[uid] {
			delete(p.turns, uid)
		}
	}
	if !uids[p.Failed] {
		p.Failed = ""
	}
	p.Halts = slices.DeleteFunc(p.Halts, func(h Halt) bool {
		// With no running machine, nothing shows what the pool asks for.
		return len(requests) > 0 && !requests[h.Request] && !h.lacksItsPolicy(at)
	})
	if len(p.Halts) > 0 {
		return
	}
	var good []settings.Item
	for _, item := range slices.Backward(p.Good) {
		name, _ := item.Split()
		if wanted[item] || names[name] {
			good, names[name] = append(good, item), false
		}
	}
	slices.Reverse(good)
	p.Good, p.Passed = good, where(p.Passed, among(good))
}
