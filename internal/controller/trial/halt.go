package trial

import "slices"

// halt ends the trial as failed.
func (p *Pool) halt(machines []Machine, unseen bool, at Moment) {
	first := p.First
	halt := Halt{Request: first.Request, Items: first.Items, Machine: first.Machine, Unseen: unseen, UnderPolicy: !at.PolicyMissing}
	for _, m := range machines {
		if m.runs() {
			halt.unheard = append(halt.unheard, m.UID)
		}
	}
	p.Halts = append(p.Halts, halt)
	p.Good, p.Failed, p.First = without(p.Good, first.Items), first.UID, nil
}

// spreadHalts halts the other requests for a failed item that are no answer to its failure. Machines can differ in their
// requests at that moment, since MCM copies an edit to one after another. And all requests change if the policy goes missing.
func (p *Pool) spreadHalts(machines []Machine, at Moment) {
	for i := range len(p.Halts) {
		for _, m := range machines {
			h := &p.Halts[i]
			if !m.runs() || !m.Answered {
				continue
			}
			unheard := slices.Index(h.unheard, m.UID)
			if unheard >= 0 {
				h.unheard = slices.Delete(h.unheard, unheard, unheard+1)
			} else if !h.UnderPolicy || !at.PolicyMissing {
				continue
			}
			if items := where(h.Items, among(m.with())); len(items) > 0 && p.HaltOf(m.Request) == nil {
				p.Halts = append(p.Halts, Halt{Request: m.Request, Items: items, Machine: h.Machine, Unseen: h.Unseen, UnderPolicy: !at.PolicyMissing})
			}
		}
	}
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
