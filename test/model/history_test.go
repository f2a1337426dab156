package model

import "maps"

// This file is the oracle for the promise that a policy's tags can be taken back. The driver cannot always know
// whether a value was there before its own, so a history holds all that a correct driver may believe.

// nothing is the found value of a key that the resource lacked.
const nothing = ""

// standing is what the driver must take another writer's value for.
type standing int

const (
	// doubtful values may be taken for found or for drift.
	doubtful standing = iota
	// found values came before the driver first set the key.
	found
	// reported values are found, and the controller has heard of a pass that read them.
	reported
	// drift came after the driver knew its own value to be in place.
	drift
)

func (s standing) isFound() bool {
	return s == found || s == reported
}

// stage is how far the driver has got with putting the policy's value on a resource.
type stage int

const (
	// untouched: the driver has sent nothing, so what another writer sets is found.
	untouched stage = iota
	// keeping: the driver leaves a found value in place of a default, and follows its changes.
	keeping
	// unsure: a write may have landed, or the request has changed, and the driver may not know where it stands.
	unsure
	// reached: the driver has seen its value in place, and would lose that knowledge in a restart.
	reached
	// reachedForGood: that knowledge is in the stored ledger.
	reachedForGood
)

// history is the past of one key on one resource, since the ledger last lacked the key.
type history struct {
	stage     stage
	standings map[string]standing
	// candidates holds what the driver may have recorded as found. It is true for those that a later value need not
	// replace: all but a kept one that has come to rest.
	candidates map[string]bool
	// replaced says that an enforced value has replaced a found one, which drift must now leave on record.
	replaced bool
	// request is what the last call asked of the key, wanted the value that won, and shown what its reads showed.
	request, wanted, shown string
	// planted holds the equal values that another writer has ever set.
	planted map[string]bool
	// disowned holds the values of ours that a stale read has shown here after they had left the ledger.
	disowned map[string]bool
}

func newHistory() *history {
	h := &history{planted: map[string]bool{}, disowned: map[string]bool{}}
	h.startOver(nothing)
	return h
}

// startOver is for a key that the ledger lacks: whatever is there, the next policy finds it.
func (h *history) startOver(present string) {
	h.stage, h.replaced = untouched, false
	h.standings, h.candidates = map[string]standing{present: found}, map[string]bool{nothing: false}
}

func (h *history) mayHaveFound(value string) bool {
	_, ok := h.candidates[value]
	return ok
}

func (h *history) mayHaveFoundSomething() bool {
	return len(h.candidates) > 1 || !h.mayHaveFound(nothing)
}

// wouldGuess reports whether the last read showed something else than the found value. To put that back unseen could
// then overwrite another writer's value, so the driver has to believe the read.
func (h *history) wouldGuess() bool {
	return h.mayHaveFoundSomething() && (len(h.candidates) > 1 || !h.mayHaveFound(h.shown))
}

func (h *history) mayFind(value, source string) {
	if !h.mayHaveFound(value) || source == enforced {
		h.candidates[value] = value != nothing
	}
}

// mustFind rules out all other candidates that the driver must have given up.
func (h *history) mustFind(value, source string) {
	maps.DeleteFunc(h.candidates, func(_ string, lasts bool) bool { return !lasts })
	h.mayFind(value, source)
}

func (h *history) settleOn(value string) {
	h.candidates, h.replaced = map[string]bool{value: false}, false
}

// doubt makes the values of these standings doubtful.
func (h *history) doubt(standings ...standing) {
	for _, s := range standings {
		for value, other := range h.standings {
			if other == s {
				h.standings[value] = doubtful
			}
		}
	}
}

// otherWrote notes another writer's new value, or their removal of the key.
func (h *history) otherWrote(value string) {
	switch {
	case value == nothing && h.stage == keeping:
		h.stage = unsure
	case h.stage <= keeping:
		h.standings[value] = found
	case h.stage >= reached:
		h.standings[value] = drift
	}
}

// edited notes a call with another request for a key that the ledger has. keptText says that the ledger has the
// new value already, as after a move between the policy's sections, or that the old one is only overridden.
func (h *history) edited(keptText bool) {
	switch {
	// The driver cannot tell a value that it has yet to read from one that came after a write of the earlier request.
	case h.stage == untouched:
		h.stage = unsure
		h.doubt(found)
	// Nor does the ledger say on which resources such an edit is the first for its key.
	case keptText:
		h.unconfirmed()
	}
}

// unwanted notes a call in which nothing asks for the key.
func (h *history) unwanted() {
	if h.stage != keeping {
		h.stage = unsure
		h.doubt(found, drift)
	}
}

// lost notes that the driver may have forgotten what it found, as when a pool takes the key over or the policy ignores it.
func (h *history) lost() {
	h.stage = unsure
	h.mayFind(nothing, pool)
	h.doubt(found, reported, drift)
}

// read notes what a read showed while the policy asks for the key. It is not called for a value of ours.
func (h *history) read(value, source string) {
	h.shown = value
	switch {
	case source == defaults:
		// A kept value follows its owner's changes. So may one that has yet to come back.
		if value == nothing || h.standings[value] != drift || h.mayHaveFoundSomething() {
			h.mayFind(value, source)
		}
	case h.replaced:
	case value == nothing && h.stage < reached, value != nothing && h.standings[value] != drift:
		h.mayFind(value, source)
	}
}

// readUnasked is read for a key that the policy does not ask for. The ledger can still be about an earlier policy, as in
// a pause or while the Secret is missing.
func (h *history) readUnasked(value string) {
	h.shown = value
	if !h.replaced && h.standings[value] != drift && (value != nothing || h.stage < reached) {
		h.mayFind(value, enforced)
	}
}

// adopted notes that the ledger now lists another writer's value as the driver's own.
func (h *history) adopted(value, source string) {
	if h.standings[value].isFound() && isPolicy(source) {
		h.mustFind(value, source)
		h.replaced = source == enforced && h.shown == value
	} else {
		h.mayFind(value, source)
	}
	h.sent()
}

// sent notes a write that may have landed.
func (h *history) sent() {
	h.stage = max(h.stage, unsure)
	h.doubt(found, reported)
}

// unconfirmed notes that the driver no longer knows its value to be in place.
func (h *history) unconfirmed() {
	if h.stage >= reached {
		h.stage = unsure
		h.doubt(drift)
	}
}

func (h *history) restarted() {
	if h.stage == reached {
		h.unconfirmed()
	}
}

func (h *history) stored() {
	if h.stage == reached {
		h.stage = reachedForGood
	}
}
