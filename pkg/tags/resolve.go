package tags

import (
	"cmp"
	"slices"
	"strings"
)

// resolve picks the winning entry for each cloud key on each kind of resource. A refused entry still overrides weaker
// sources, so that a bad edit leaves the tag as it is instead of falling back to a weaker source's value.
func (p *Plan) resolve() {
	var order []*Entry
	for i := range p.Entries {
		if e := &p.Entries[i]; e.CloudKey != "" && (e.Outcome == Applied || e.Outcome == Refused) {
			order = append(order, e)
		}
	}
	slices.SortStableFunc(order, func(a, b *Entry) int {
		return cmp.Or(
			cmp.Compare(a.Source.rank(), b.Source.rank()),
			falseFirst(a.Kind == VM, b.Kind == VM),
			cmp.Compare(a.Source, b.Source),
			falseFirst(a.Outcome == Refused, b.Outcome == Refused),
			falseFirst(a.Key != a.CloudKey, b.Key != b.CloudKey),
			strings.Compare(a.Key, b.Key),
		)
	})
	p.winners, p.wanted = map[Kind]map[string]*Entry{}, map[Kind]map[string]string{}
	for _, kind := range p.Kinds {
		p.wanted[kind] = map[string]string{}
	}
	var partlyDenied []Entry
	for _, e := range order {
		if denial := p.assignKinds(e); denial != nil {
			partlyDenied = append(partlyDenied, *denial)
		}
		for _, kind := range e.On {
			if e.Outcome == Applied && kind != Network {
				p.wanted[kind][e.CloudKey] = e.CloudValue
			}
		}
	}
	p.Entries = append(p.Entries, partlyDenied...)
	slices.SortStableFunc(p.Entries, func(a, b Entry) int { return cmp.Compare(a.Source, b.Source) })
}

// assignKinds makes an entry the winner on each kind of resource on which no stronger entry has its key. If it wins on some
// kinds and contradicts an enforced tag on another, that denial is returned as an entry of its own.
func (p *Plan) assignKinds(e *Entry) (denial *Entry) {
	key, kinds := p.Rules.Fold(e.CloudKey), []Kind{e.Kind}
	if e.Kind == VM {
		kinds = p.Kinds
	}
	var loss *Entry
	for _, kind := range kinds {
		winner := p.winners[kind][key]
		if winner == nil && e.Source != FromEnforced {
			winner = p.Enforced(kind, e.CloudKey)
		}
		if winner == nil {
			e.On = append(e.On, kind)
		} else if lost := e.losingTo(winner, p.Rules); loss == nil || loss.Outcome == Overridden && lost.Outcome != Overridden {
			loss = &lost
		}
	}
	if len(e.On) == 0 {
		*e = *loss
		return nil
	}
	// The winner is a copy, because Entries is appended to and sorted later.
	winner := *e
	for _, kind := range e.On {
		p.winners[kind] = withEntry(p.winners[kind], key, &winner)
		if e.Source == FromEnforced {
			p.enforced = withEntry(p.enforced, kind, withEntry(p.enforced[kind], p.Rules.foldForPolicy(key), &winner))
		}
	}
	if loss != nil && loss.Outcome == Denied {
		return loss
	}
	return nil
}

// losingTo returns the entry with the outcome that it has where a stronger one has taken its key.
func (e Entry) losingTo(winner *Entry, rules *Rules) Entry {
	e.On = nil
	same := rules.SameTag(e, *winner)
	switch {
	case winner.Source == FromEnforced && e.Source.author() == ByPool && !same:
		return e.denied(&Finding{Code: ContradictsEnforced, Rival: winner})
	case winner.Source != e.Source || winner.Kind != e.Kind:
		e.Outcome, e.Why = Overridden, &Finding{Code: WeakerSource, Rival: winner}
	case e.Outcome == Refused:
	case same:
		e.Outcome, e.Why = Overridden, &Finding{Code: SameTag, Rival: winner}
	default:
		return e.refused(&Finding{Code: Collision, Rival: winner})
	}
	return e
}

// SameTag reports whether the cloud would hold the same tag for two entries.
func (r *Rules) SameTag(a, b Entry) bool {
	return r.Fold(a.CloudKey) == r.Fold(b.CloudKey) && a.CloudValue == b.CloudValue
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}
