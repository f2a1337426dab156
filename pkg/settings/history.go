package settings

import (
	"maps"
	"slices"
	"time"

	tagledger "github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// History is what one process remembers of its requests for one machine. A read can be stale and a write can land late, and
// a cloud may count a repeated request against the few that it allows in a day. So what was sent recently is not sent again.
// The zero value remembers nothing.
type History struct {
	sent      map[Field]sending
	coolDowns map[Call]refusal
	// impossible holds the values that the cloud takes only for a stopped or new VM.
	impossible map[Want]refusal
	// inherited is the ledger with which the process first met the machine, at metAt. An earlier process may just have sent any
	// of its values.
	inherited string
	metAt     time.Time
	// unsettled holds the fields of which a change may be under way. It is nil before the first read. Only a read of a field
	// takes it out, since one that is no longer wanted may soon be wanted again.
	unsettled map[Field]bool
	// RefusedAt is when the cloud last refused one of the machine's requests.
	RefusedAt time.Time
}

// sending is the last request for one field.
type sending struct {
	// value is in its recorded form, and empty for a removal.
	value string
	at    time.Time
	// unanswered says that the request may still take effect at any moment, even after a later one.
	unanswered bool
	// confirmed says that the request is known to have taken effect. One that was accepted can still fail.
	confirmed bool
	// replaced holds the values that this request and the recent ones before it have replaced. If value is among them, a
	// stale read shows it too.
	replaced []string
}

type refusal struct {
	until time.Time
	why   string
}

// NewHistory returns the History of a machine that is first met with this ledger.
func NewHistory(stored string, now time.Time) *History {
	return &History{inherited: stored, metAt: now}
}

// Unsettled reports whether a change of any of these fields may be under way.
func (h *History) Unsettled(wants []Want) bool {
	return h.unsettled == nil || slices.ContainsFunc(wants, func(w Want) bool { return h.unsettled[w.Field] })
}

// noteRead settles the fields that a read has shown at rest.
func (h *History) noteRead(steps []Step, assumed map[string]*entry, now time.Time) {
	next := map[Field]bool{}
	wasRead := func(field Field) bool {
		return slices.ContainsFunc(steps, func(s Step) bool { return s.Field == field })
	}
	for key := range assumed {
		if field := fieldOf(key); h.unsettled == nil && !wasRead(field) {
			next[field] = true
		}
	}
	for field := range h.unsettled {
		if !wasRead(field) {
			next[field] = true
		}
	}
	for _, s := range steps {
		if _, recent := h.recent(s.Field, now); recent || s.Outcome == UnderWay || s.Outcome == Unread {
			next[s.Field] = true
		}
	}
	h.unsettled = next
}

// recent returns our last request for a field, if it is too young for reads to be trusted.
func (h *History) recent(field Field, now time.Time) (sending, bool) {
	last, ok := h.sent[field]
	return last, ok && now.Sub(last.at) < tagledger.LateWrites
}

// assumed returns the entries whose values an earlier process may have sent too recently for reads to be trusted.
func (h *History) assumed(now time.Time) map[string]*entry {
	if now.Sub(h.metAt) >= tagledger.LateWrites || h.inherited == "" {
		h.inherited = ""
		return nil
	}
	// The pass reports a ledger that cannot be read.
	l, _ := parseLedger(h.inherited)
	return l.Fields
}

// NoteSent records a request that the cloud has accepted or, if it is unanswered, may have.
func (h *History) NoteSent(writes []Write, unanswered bool, now time.Time) {
	if h.sent == nil {
		h.sent = map[Field]sending{}
	}
	for _, w := range writes {
		if !w.Differs {
			continue
		}
		next := sending{value: w.target(), at: now, unanswered: unanswered}
		if last, recent := h.recent(w.Field, now); recent {
			next.replaced = last.replaced
		}
		if old := (Want{Value: w.Old, Hidden: w.Hidden, Remove: w.Old == ""}).target(); old != next.value && !slices.Contains(next.replaced, old) {
			next.replaced = append(next.replaced, old)
		}
		if h.sent[w.Field] = next; h.unsettled != nil {
			h.unsettled[w.Field] = true
		}
	}
}

// NoteConfirmed records that the last request for a field has taken effect.
func (h *History) NoteConfirmed(want Want) {
	if last, ok := h.sent[want.Field]; ok && last.value == want.target() {
		last.confirmed = true
		h.sent[want.Field] = last
	}
}

// NoteCoolDown keeps a request from being sent before the cloud would take it.
func (h *History) NoteCoolDown(call Call, until time.Time, why string) {
	if h.coolDowns == nil {
		h.coolDowns = map[Call]refusal{}
	}
	h.coolDowns[call] = refusal{until, why}
}

// forgetOld keeps a removal, which says for as long as the ledger has the entry that its return is someone else's doing.
func (h *History) forgetOld(now time.Time) {
	maps.DeleteFunc(h.sent, func(field Field, last sending) bool {
		_, recent := h.recent(field, now)
		return !recent && (last.value != "" || last.unanswered)
	})
	maps.DeleteFunc(h.coolDowns, func(_ Call, r refusal) bool { return !now.Before(r.until) })
	maps.DeleteFunc(h.impossible, func(_ Want, r refusal) bool { return !now.Before(r.until) })
}

// target returns what a write of the field brings about, as a sending has it.
func (w Want) target() string {
	if w.Remove {
		return ""
	}
	return w.recorded(w.Value)
}
