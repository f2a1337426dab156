package ledger

import (
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Comparison is one key of a resource. A nil value means that the key is not wanted, or is absent.
type Comparison struct {
	Key            string
	Wanted, Actual *string
	State          State
}

// State says how a key compares.
type State string

const (
	// OK tags are as they should be. That includes the tags that identify the resource.
	OK State = "ok"
	// Kept tags had another value before a default came, and rightly keep it.
	Kept State = "kept"
	// Missing and Differs tags are wanted and absent, or have another value.
	Missing State = "missing"
	Differs State = "differs"
	// Stale tags are ours and are not wanted any more.
	Stale State = "stale"
	// Foreign tags are other writers'.
	Foreign State = "foreign"
)

// Compare lists, in key order, every key that a resource has or should have. identity is the result of
// tags.Plan.ReservedTags for the resource.
func (s *Subject) Compare(t Target, have, identity map[string]string) (keys []Comparison) {
	d, present, wanted := s.Diff(t, have), t.Rules.Index(have), t.Rules.Index(t.want)
	steps := map[tags.Key]Step{}
	for _, step := range slices.Concat(d.Set, d.Drop) {
		if !step.Precaution {
			steps[t.key(step.Key)] = step
		}
	}
	for key, value := range t.want {
		k := s.spot(t, key, present)
		c := Comparison{Key: k.spelling, Wanted: &value, Actual: k.have, State: Differs}
		switch step, needed := steps[k.key]; {
		case k.have == nil:
			c.State = Missing
		case !needed:
			c.State = OK
		case step.Hold == HoldFound:
			c.State = Kept
		case step.restores:
			c.Wanted = &step.Value
		// A pool's entry that loses is reported as a problem, and the class's is not.
		case !step.Differs() && step.By != tags.ByPool:
			c.Wanted, c.State = c.Actual, OK
		}
		keys = append(keys, c)
	}
	for key, value := range have {
		if _, _, ok := wanted.Find(key); ok {
			continue
		}
		c := Comparison{Key: key, Actual: &value, State: Foreign}
		_, atLaunch, launched := t.Rules.Lookup(identity, key)
		switch step, needed := steps[t.key(key)]; {
		case needed && step.Differs():
			c.State = Stale
		case step.Hold == HoldNoPolicy, launched && atLaunch == value:
			c.Wanted, c.State = c.Actual, OK
		}
		keys = append(keys, c)
	}
	slices.SortFunc(keys, func(a, b Comparison) int { return strings.Compare(a.Key, b.Key) })
	return keys
}
