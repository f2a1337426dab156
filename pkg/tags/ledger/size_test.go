package ledger_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

func TestNoValueThatMayBeOnAResourceIsForgotten(t *testing.T) {
	for name, wanted := range map[string]func(i int) kv{
		"a value that keeps changing": func(i int) kv { return kv{"build": fmt.Sprint(i)} },
		"a key that keeps changing":   func(i int) kv { return kv{fmt.Sprint("build", i): "x"} },
		"all keys at once":            func(i int) kv { return numbered(fmt.Sprint("k", i, "-"), 256, strings.Repeat("x", 90)) },
	} {
		for _, observed := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", passes: ", observed), func(t *testing.T) {
				h := newHistory(aws, pool{}, nil)
				// Only the write of the second edit lands, and it does so after the last.
				var late kv
				for i := range 20 {
					if h.ask(asking(wanted(i))); i == 1 {
						late = wanted(i)
					}
					if observed {
						h.look()
					}
					if size := len(h.Stored()); size > ledger.MaxSizeForOperator {
						t.Fatalf("the ledger has %d bytes", size)
					}
				}
				h.have = late
				h.ask(pool{})
				h.write()
				equal(t, "left", h.have, nil)
			})
		}
	}
}

func TestAValueThatKeepsChangingAndLandingDoesNotGrowTheLedger(t *testing.T) {
	h := newHistory(aws, pool{}, nil)
	for i := range 100 {
		h.ask(asking(kv{"build": fmt.Sprint(i)}))
		h.write()
	}
	if n := len(h.Ledger.Tags["build"].Values); n > 20 {
		t.Errorf("it has %d values", n)
	}
}

func TestAtItsLimitTheLedgerTakesOnlyEnforcedValuesUntilDroppedOnesHaveLeft(t *testing.T) {
	h, p := newHistory(azure, pool{}, nil), pool{}
	for edit := range 20 {
		p = pool{labels: kv{}, annotations: kv{}, class: kv{}}
		for i := range tags.MaxEntries {
			// JSON takes six bytes for each of these characters.
			key, value := fmt.Sprint("k", i+edit/4*100), fmt.Sprint(edit, strings.Repeat("<", edit%3*120))
			p.labels[tags.Disk.DomainPrefix()+key], p.annotations[tags.NIC.DomainPrefix()+key], p.class["c"+key] = value, value, value
		}
		if h.ask(p); len(h.Stored()) > ledger.MaxSizeForOperator || h.Declare(start) {
			t.Fatalf("after edit %d the ledger has %d bytes, or does not come to rest", edit, len(h.Stored()))
		}
	}
	h.ask(asking(kv{"team": strings.Repeat("<", 256)}).under("enforced: {vm: {cost: '1'}}"))
	d := h.diff()
	equal(t, "holds", []ledger.Hold{d.Set[0].Hold, d.Set[1].Hold}, []ledger.Hold{"", ledger.HoldLedgerFull})
	h.write()
	h.rest()
	h.Declare(h.now)
	h.write()
	equal(t, "keys", slices.Sorted(maps.Keys(h.have)), []string{"cost", "team"})
}

func TestProgressGivesWayToValues(t *testing.T) {
	s := asking(numbered("key", 256, "v")).declared(azure, "")
	var disks []ledger.Progress
	for i := range 18 {
		disks = append(disks, ledger.Progress{Target: s.Target(fmt.Sprint("disk ", strings.Repeat("n", 60), i), tags.Disk, nil)})
	}
	s.Settle(disks, true, start)
	stored := s.Stored()
	if len(stored) > ledger.MaxSize {
		t.Fatalf("the ledger has %d bytes", len(stored))
	}
	s = ledger.Open(s.Plan, stored, ledger.Situation{})
	equal(t, "cause", s.Diff(disks[0].Target, nil).Set[0].Cause, ledger.Edit)
}

func TestAPoolsSwapsLeaveRoomForEnforcedValues(t *testing.T) {
	old := numbered("old", 45, strings.Repeat("v", 250))
	s := asking(numbered("new", 45, "v")).declared(azure, asking(old).declared(azure, "").Stored())
	noteAll := func() (changed bool) {
		for disk := range numbered(strings.Repeat("disk", 15), 18, "") {
			target := s.Target(disk, tags.Disk, nil)
			changed = s.NoteDisplaced(target, s.Diff(target, old).Drop) || changed
		}
		s = ledger.Open(s.Plan, s.Stored(), s.Situation)
		return changed
	}
	equal(t, "the first pass changes the ledger", noteAll(), true)
	equal(t, "so does the second", noteAll(), false)
	s = pool{policy: "enforced: {vm: {a: e}}"}.declared(azure, s.Stored())
	equal(t, "steps", stepsOn(s, tags.Instance, nil, nil)[:1], []string{"set a=e (edit)"})
	if size := len(s.Stored()); size > ledger.MaxSize+(10<<10) {
		t.Errorf("the ledger has %d bytes", size)
	}
}
