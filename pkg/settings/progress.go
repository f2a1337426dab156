package settings

import "slices"

// Progress is how far one item has got on one machine.
type Progress string

// The stages of an item.
const (
	// Unknown: the machine could not be read.
	Unknown Progress = "unknown"
	// Started: some of it is in place, or may be.
	Started Progress = "started"
	// Needed: none of it is in place, and only a trial, a cool-down or a refusal is in its way.
	Needed Progress = "needed"
	// Held: the same, in a pause or the like.
	Held Progress = "held"
	// Done: the cloud has confirmed all of it that the VM can take.
	Done Progress = "done"
	// NotInPlace: only a new VM can have it.
	NotInPlace Progress = "not-in-place"
)

// ItemProgress is what the caller of the driver needs to run a trial.
type ItemProgress struct {
	Item     Item
	Progress Progress
}

// Items sums up a Diff by item. It leaves out the fields of the class that never change in place.
func (m *Machine) Items(steps []Step) (items []ItemProgress) {
	for _, step := range steps {
		if step.Way != InPlace && step.Setting == "" {
			continue
		}
		next := ItemProgress{m.Plan.itemOf(step.Want), step.progress()}
		if i := slices.IndexFunc(items, func(known ItemProgress) bool { return known.Item == next.Item }); i >= 0 {
			items[i].Progress = together(items[i].Progress, next.Progress)
		} else {
			items = append(items, next)
		}
	}
	return items
}

func (s Step) progress() Progress {
	switch s.Outcome {
	case Unread:
		return Unknown
	case UnderWay:
		return Started
	case Matches:
		return Done
	case Skipped, Impossible:
		return NotInPlace
	case Untried, CoolingDown, Due:
		return Needed
	}
	return Held
}

// together returns the progress of an item from that of two of its fields.
func together(a, b Progress) Progress {
	order := []Progress{Unknown, Started, Needed, Held, Done, NotInPlace}
	first := order[min(slices.Index(order, a), slices.Index(order, b))]
	if (first == Needed || first == Held) && (a == Done || b == Done) {
		return Started
	}
	return first
}
