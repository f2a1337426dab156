package trial

import "slices"

// halt ends the trial as failed.
func (p *Pool) halt(unseen bool) {
	first := p.First
	p.Halts = append(p.Halts, Halt{Request: first.Request, Items: first.Items, Machine: first.Machine, Unseen: unseen, UnderPolicy: first.UnderPolicy, Open: true})
	p.Good, p.Failed, p.First = without(p.Good, first.Items), first.UID, nil
}

// spreadHalts halts the other requests for a failed item that are no answer to its failure. Machines can differ in their
// requests at that moment, since MCM copies an edit to one after another. And all requests change if the policy goes missing.
func (p *Pool) spreadHalts(machines []Machine, at Moment) {
	var more []Halt
	empty := !slices.ContainsFunc(machines, func(m Machine) bool { return m.runs() })
	for i := range p.Halts {
		h := &p.Halts[i]
		if h.heard == nil {
			h.heard = map[string]bool{}
		}
		for _, m := range machines {
			if !m.runs() || !m.Answered || !h.lacksItsPolicy(at) && (!h.Open || h.heard[m.UID]) {
				continue
			}
			h.heard[m.UID] = h.heard[m.UID] || !h.lacksItsPolicy(at)
			if items := without(where(h.Items, among(m.with())), p.Passed); len(items) > 0 {
				more = append(more, Halt{Request: m.Request, Items: items, Machine: h.Machine, Unseen: h.Unseen, UnderPolicy: !at.PolicyMissing})
			}
		}
		// If all machines have gone unheard, only the next one can show what the pool asks for.
		h.Open = h.Open && (empty || slices.ContainsFunc(machines, func(m Machine) bool { return m.runs() && !h.heard[m.UID] }))
	}
	for _, h := range more {
		if p.HaltOf(h.Request) == nil {
			p.Halts = append(p.Halts, h)
		}
	}
}

// lacksItsPolicy reports whether the requests only seem to have changed since the halt.
func (h *Halt) lacksItsPolicy(at Moment) bool {
	return h.UnderPolicy && at.PolicyMissing
}

func (p *Pool) noteMovedOn(machines []Machine) {
	if p.movedOn = nil; len(p.Halts) == 0 {
		return
	}
	p.movedOn = map[string]bool{}
	for _, m := range machines {
		p.movedOn[m.UID] = m.Answered && p.HaltOf(m.Request) == nil
	}
}
