package ledger

import (
	"slices"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// An object's annotations can hold 256 KiB in all, and if a ledger cannot be stored, none of its tags is written. A value
// that may be on a resource is never forgotten to make it fit. New values wait instead, until dropped ones have left.
const (
	// MaxSize is the length of the stored form up to which values are entered. Enforced values, those that they find and those of a
	// launch are entered up to MaxSizeForOperator. MaxSize takes two whole requests, because in a rename the old values
	// leave only after the new ones are written.
	MaxSize, MaxSizeForOperator = 2*tags.MaxRequestedBytes + 4<<10, 200 << 10
	// overhead is more than the field names and the progress that are stored with one value.
	overhead = 200
	// largestAddition is more than any key that a cloud takes and two of its values, escaped as JSON.
	largestAddition = 7 << 10
	// maxGoneValues is how many values that were seen to be gone a key keeps for LateWrites.
	maxGoneValues = 16
)

func (s *Subject) limitFor(by tags.Author) int {
	if by == tags.ByEnforced || s.Launching {
		return MaxSizeForOperator
	}
	return MaxSize
}

// makeRoom reports whether the ledger can take these texts for an author, and counts them if so.
func (s *Subject) makeRoom(by tags.Author, texts ...string) bool {
	added := len(encode(texts)) + overhead
	// The estimate is generous. What it has left over is handed out now, or each further call would cost a write for it.
	if s.size+added > s.limitFor(by) && (s.Ledger.shedProgress() || s.estimated) {
		s.remeasure()
	}
	if s.size+added > s.limitFor(by) {
		return false
	}
	s.size, s.estimated = s.size+added, true
	return true
}

// isFull reports whether makeRoom may refuse an author.
func (s *Subject) isFull(by tags.Author) bool {
	return s.size+largestAddition > s.limitFor(by)
}

func (s *Subject) remeasure() {
	s.size, s.estimated = len(s.Ledger.String()), false
}

// Stored returns the ledger's stored form, without the detail of its progress if that would take the room of values.
func (s *Subject) Stored() string {
	text := s.Ledger.String()
	if len(text) > MaxSize && s.Ledger.shedProgress() {
		return s.Ledger.String()
	}
	return text
}

// shedProgress gives up the progress that names resources, and reports whether there was any.
func (l *Ledger) shedProgress() (shed bool) {
	for _, e := range l.entries {
		if len(e.Behind) > 0 && e.Behind[0] != allResources {
			e.Behind, shed = []string{allResources}, true
		}
		shed, e.Returns = shed || len(e.Returns) > 0, nil
	}
	return shed
}

// withoutLongGone returns the values without the oldest of those that are gone. A key that keeps changing is always
// recently written, so Settle would never trim it. This is safe only while every write has been answered, and every
// resource has been brought to a later request.
func (e *Entry) withoutLongGone() []Value {
	values := slices.Clone(e.Values)
	excess := len(values) - len(e.current()) - maxGoneValues
	if e.New || len(e.Behind) > 0 || e.Unanswered > 0 {
		return values
	}
	return slices.DeleteFunc(values, func(v Value) bool {
		excess--
		return v.Gone && excess >= 0
	})
}
