package retag

import (
	"cmp"
	"slices"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// These say how much must have been seen before a refusal is taken to hold for resources that were not tried. A single
// subject, or a single value, may have a problem of its own. Of a tag's subjects, one must be in the present pass. The
// others count within a pass.
const (
	subjectsToRefuseTag = 2
	valuesToRefuseKey   = 5
	resourcesToDenyKind = 3
)

// evidence is what the cloud has answered in one probe.
type evidence struct {
	// accepted says that it has taken some value. values holds what it said to each.
	accepted bool
	values   map[string]*answers
	// denials counts the resources on which it denied every write, and denial is its last such error.
	denials int
	denial  *driver.Error
	// oldestTurn says, of the resources that it has refused, how far back the earliest of their previous turns lies.
	oldestTurn int
}

// answers are those to one value.
type answers struct {
	accepted, refused bool
	// afterRoom says that it was refused only once a tag had been removed to make room.
	afterRoom bool
}

func (e *evidence) to(value string) *answers {
	if e.values == nil {
		e.values = map[string]*answers{}
	}
	if e.values[value] == nil {
		e.values[value] = &answers{}
	}
	return e.values[value]
}

func (e *evidence) deniesKind() bool {
	return e.denials >= resourcesToDenyKind && !e.accepted
}

// accept takes in an acknowledged step. A precaution proves nothing, since a provider may find it needless and send
// nothing.
func (ps *probes) accept(r *resource, step ledger.Step) {
	key := ps.of(keyScope(r, step))
	if key.state = open; step.Precaution {
		return
	}
	key.accepted, key.to(step.Value).accepted = true, true
	if ps.expectedDenial(r, step) != nil {
		kind := ps.of(kindScope(r, step))
		kind.state, kind.accepted = open, true
	}
	ps.refusals.forget(keyScope(r, step), tagScope(r, step), resourceScope(r, step.Remove))
}

// endTurn notes that a resource has had its turn with steps that the cloud refused.
func (ps *probes) endTurn(r *resource, steps []ledger.Step, err *driver.Error) {
	for _, step := range steps {
		for _, about := range []scope{keyScope(r, step), kindScope(r, step)} {
			p, turn := ps.of(about), turnScope(about, r)
			p.oldestTurn = min(p.oldestTurn, ps.refusals.get(turn).serial)
			_ = ps.refusals.add(turn, r.subject, err)
		}
	}
}

// isDue reports whether a resource has waited longer for its turn in a probe than all that were refused there in this pass.
// Their refusals then say nothing about it. Otherwise a few resources with problems of their own could come first in every
// pass, and keep a tag off the others for good.
func (ps *probes) isDue(r *resource, about scope) bool {
	return ps.refusals.get(turnScope(about, r)).serial < ps.of(about).oldestTurn
}

// learnFrom takes in the refusals of a resource that is done. Only then does it show what a missing permission is about:
// the tag if the cloud took another write of the same sort, here or earlier, and otherwise the resource.
func (ps *probes) learnFrom(r *resource) {
	denied := map[bool]bool{}
	for i, a := range r.attempts {
		if a.fate != refused && a.fate != refusedAfterRoom && a.fate != rewritten {
			continue
		}
		err := driver.AsError(a.err)
		_ = ps.refusals.add(subjectScope(r.subject), r.subject, err)
		tookAnother := slices.ContainsFunc(r.attempts, func(b attempt) bool { return b.fate == acknowledged && b.Remove == a.Remove && !b.Precaution })
		if err.TagRefusal && (err.Reason != driver.PermissionDenied || tookAnother || ps.refusals.get(tagScope(r, a.Step)).err != nil) {
			r.attempts[i].err = ps.learnTagRefusal(r, a, err)
			continue
		}
		r.attempts[i].err = ps.refusals.add(resourceScope(r, a.Remove), r.subject, err)
		if kind := ps.of(kindScope(r, a.Step)); !denied[a.Remove] {
			denied[a.Remove], kind.denials, kind.denial = true, kind.denials+1, err
		}
	}
}

func (ps *probes) learnTagRefusal(r *resource, a attempt, err *driver.Error) error {
	said := ps.of(keyScope(r, a.Step)).to(a.Value)
	said.refused, said.afterRoom = true, said.afterRoom || a.fate == refusedAfterRoom
	_ = ps.refusals.add(keyScope(r, a.Step), r.subject, err)
	ps.refusals.forget(resourceScope(r, a.Remove))
	return ps.refusals.add(tagScope(r, a.Step), r.subject, err)
}

// expectedDenial returns the error that a resource got earlier, or that it is likely to get as others of its kind did. A
// machine whose VM is denied reports PermissionDenied whatever happens to its disks, so those need not all be tried.
func (ps *probes) expectedDenial(r *resource, step ledger.Step) *driver.Error {
	if own := ps.refusals.get(resourceScope(r, step.Remove)).err; own != nil {
		return own
	}
	kind := ps.of(kindScope(r, step))
	if kind.denial != nil && (kind.denial.WholeKind || ps.refusals.get(resourceScope(r.subject.resources[0], step.Remove)).err != nil) {
		return kind.denial
	}
	return nil
}

// presume gives up a step if the pass has seen enough to know that the cloud would refuse it, and reports whether it did.
func (ps *probes) presume(r *resource, step ledger.Step) bool {
	// A removal as a precaution guards against a value that we have just set, and a resource that denies that has none.
	err := ps.refusals.get(resourceScope(r, false)).err
	if !step.Precaution || !step.Remove || err == nil {
		err = cmp.Or(ps.presumedDenial(r, step), ps.presumedTagRefusal(r, step))
	}
	if err != nil {
		r.end([]ledger.Step{step}, skipped, err)
	}
	return err != nil
}

func (ps *probes) presumedDenial(r *resource, step ledger.Step) *driver.Error {
	if err := ps.expectedDenial(r, step); err != nil && ps.of(kindScope(r, step)).deniesKind() && !ps.isDue(r, kindScope(r, step)) {
		return ps.refusals.add(resourceScope(r, step.Remove), r.subject, err)
	}
	return nil
}

func (ps *probes) presumedTagRefusal(r *resource, step ledger.Step) *driver.Error {
	key, known := ps.of(keyScope(r, step)), ps.refusals.get(keyScope(r, step))
	said, tag := cmp.Or(key.values[step.Value], &answers{}), ps.refusals.get(tagScope(r, step))
	tagRefused := said.refused && !said.accepted && len(tag.witnesses) >= subjectsToRefuseTag
	keyRefused := !key.accepted && len(key.values) >= valuesToRefuseKey
	if !tagRefused && !keyRefused || !slices.Contains(known.witnesses, r.subject.pool.Class.Name) || ps.isDue(r, keyScope(r, step)) {
		return nil
	}
	err := tag.err
	if err == nil {
		err = driver.Refusal(known.err.Reason, "the cloud refuses this key with each value that was tried, as in: "+known.err.Message)
	}
	// Otherwise each pass would let further full resources give up a key to find out the same.
	if said.afterRoom && step.Old == nil && r.target.Rules.Slots(r.Tags) >= r.target.Rules.MaxTags {
		r.giveUpSwap(step, err, ps.refusals)
	}
	return err
}

// suspects reports whether the cloud has refused a step's key, so that it might make other steps fail.
func (ps *probes) suspects(r *resource, step ledger.Step) bool {
	return ps.refusals.get(keyScope(r, step)).err != nil
}

// deniesMany reports whether enough resources of a kind have been denied that one more denial is not worth trying key by
// key.
func (ps *probes) deniesMany(r *resource, step ledger.Step, err *driver.Error) bool {
	return err.Reason == driver.PermissionDenied && ps.of(kindScope(r, step)).deniesKind()
}
