package ledger_test

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// Each line is an edit of the policy or of the tag a, and the value that a has after the next pass.
func TestWhatAPolicyFindsIsNeverLost(t *testing.T) {
	for name, script := range map[string][]string{
		"a default leaves a value":           {"owner x x", "default d x", "default e x", "none - x"},
		"and an equal one":                   {"owner d d", "default d d", "default e d", "none - d"},
		"a default fills a gap":              {"default d d", "owner x d", "default e e", "none - -"},
		"a kept value follows its owner":     {"owner x x", "default d x", "owner d d", "none - d"},
		"its owner may remove it":            {"owner x x", "default d x", "owner - d", "owner y d", "none - -"},
		"an enforced value gives it back":    {"owner x x", "enforced e e", "enforced f f", "none - x"},
		"also an equal one":                  {"owner e e", "enforced e e", "enforced f f", "enforced e e", "none - e"},
		"drift does not replace it":          {"owner x x", "enforced e e", "owner y e", "none - x"},
		"drift is not found":                 {"enforced e e", "owner y e", "none - -"},
		"the latest kept value comes back":   {"owner x x", "default d x", "owner y y", "enforced d d", "none - y"},
		"it comes back under a default":      {"owner x x", "enforced e e", "default e x", "none - x"},
		"a default that is enforced is ours": {"default d d", "enforced d d", "none - -"},
		"a pool takes the key over":          {"owner x x", "enforced e e", "pool p p", "none - -"},
		"also with an equal value":           {"owner x x", "default d x", "pool x x", "none - -"},
		"a pool's value is not found":        {"pool p p", "default d d", "none - -"},
		"nor is an equal one":                {"pool p p", "enforced p p", "none - -"},
		"a missing Secret changes nothing":   {"owner x x", "enforced e e", "missing - e", "none - x"},
		"nor does it lose an equal value":    {"owner e e", "enforced e e", "missing - e", "none - e"},
		"it is found a second time":          {"owner x x", "enforced e e", "none - x", "enforced f f", "none - x"},
	} {
		for _, resting := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", at rest: ", resting), func(t *testing.T) {
				h := newHistory(aws, pool{}, kv{})
				for _, line := range script {
					words := strings.Fields(line)
					h.play(words[0], words[1])
					if h.write(); resting {
						h.rest()
					}
					if got := cmp.Or(h.have["a"], "-"); got != words[2] {
						t.Fatalf("after %q, a is %s; the ledger is %s", line, got, h.Stored())
					}
				}
			})
		}
	}
}

func (h *history) play(who, value string) {
	switch who {
	case "owner":
		if h.have = (kv{"a": value}); value == "-" {
			h.have = nil
		}
	case "pool":
		h.ask(asking(kv{"a": value}).under("{}"))
	default:
		h.ask(pool{policy: kv{"default": "defaults: {vm: {a: " + value + "}}", "enforced": "enforced: {vm: {a: " + value + "}}", "none": "{}"}[who]})
	}
}

func TestDriftBeforeAnEditIsNotFound(t *testing.T) {
	h := newHistory(aws, pool{policy: "defaults: {vm: {a: d}}"}, nil)
	h.write()
	h.play("owner", "x")
	h.play("default", "e")
	equal(t, "steps", h.steps(), []string{"set a=e (overwrite)"})
}

func TestAValueThatComesWhileThePolicysCannotBeWrittenIsFound(t *testing.T) {
	h := newHistory(aws, pool{policy: "defaults: {vm: {a: d}}"}, nil)
	h.play("owner", "x")
	equal(t, "steps", h.steps(), []string{"set a=d (Found)"})
}

func TestTheClassesValueIsNotFound(t *testing.T) {
	h := newHistory(aws, pool{class: kv{"a": "class"}, policy: "enforced: {vm: {a: e}}"}, kv{"a": "class"})
	h.write()
	h.play("none", "")
	h.write()
	equal(t, "tags", h.have, nil)
}

func TestAResourceThatIsReadLaterHasItsValueFoundThen(t *testing.T) {
	s := pool{policy: "enforced: {vm: {a: e}}"}.declared(aws, "")
	vm, disk, equalValue := s.Target("VM", tags.Instance, nil), s.Target("disk", tags.Disk, nil), kv{"a": "e"}
	s.Note([]ledger.Reading{{Target: vm}}, false)
	s = ledger.Open(s.Plan, s.Stored(), ledger.Situation{})
	equal(t, "the VM", words(s.Diff(vm, nil)), []string{"set a=e (edit)"})
	equal(t, "the disk", words(s.Diff(disk, nil)), []string{"set a=e (Unrecorded)"})
	s.Note([]ledger.Reading{{Target: vm, Tags: equalValue}, {Target: disk, Tags: equalValue}}, true)
	equal(t, "found", s.Ledger.Tags["a"].Found, map[string]ledger.Found{"disk": {Value: "e", Touched: true}})
	equal(t, "awaits a read", s.Ledger.AwaitsRead(), false)
}

func TestAValueIsFoundThatEqualsOneWhichLoses(t *testing.T) {
	h := newHistory(aws, pool{policy: "enforced: {vm: {a: wide}, instance: {a: narrow}}"}, kv{"a": "wide"})
	h.write()
	h.play("none", "")
	h.write()
	equal(t, "tags", h.have, kv{"a": "wide"})
}

func TestAnEqualValueIsFoundIfThePolicyChangesBeforeItsFirstRead(t *testing.T) {
	for _, then := range []string{"none", "enforced"} {
		h := newHistory(aws, pool{}, kv{"a": "e"})
		h.play("enforced", "e")
		h.Note(nil, false)
		h.play(then, "f")
		h.write()
		h.play("none", "")
		h.write()
		equal(t, then, h.have, kv{"a": "e"})
	}
}

func TestAFoundValueIsForgottenOnceItsKeyIsOnlyForOtherKinds(t *testing.T) {
	h := newHistory(aws, pool{policy: "enforced: {vm: {a: e}}"}, kv{"a": "x"})
	h.write()
	h.ask(pool{policy: "enforced: {disk: {a: e}}"})
	h.write()
	h.play("owner", "-")
	h.rest()
	for _, then := range []string{"enforced", "none"} {
		h.play(then, "e")
		h.write()
	}
	equal(t, "tags", h.have, nil)
}

func TestAPoolTakesAKeyOverWithTheValueOfAMissingPolicysDefault(t *testing.T) {
	h := newHistory(aws, pool{policy: "defaults: {vm: {a: d}}"}, kv{"a": "x"})
	h.ask(asking(kv{"a": "d"}))
	h.write()
	equal(t, "taken over", h.have, kv{"a": "d"})
	h.play("none", "")
	h.write()
	equal(t, "dropped", h.have, nil)
}

func TestAStaleReadDoesNotPassForARestoredValue(t *testing.T) {
	for _, then := range []string{"none", "default"} {
		h := newHistory(aws, pool{policy: "enforced: {vm: {a: e}}"}, kv{"a": "x"})
		h.write()
		h.play(then, "d")
		h.play("owner", "x")
		equal(t, then, h.steps(), []string{"set a=x (precaution)"})
	}
}

func TestAFoundValueIsNotRestoredUnseenWhileThePolicyIsMissing(t *testing.T) {
	h := newHistory(aws, asking(kv{"a": "p"}).under("{}"), kv{"a": "x"})
	h.play("enforced", "e")
	h.write()
	h.play("none", "")
	h.ask(pool{})
	h.have = kv{"a": "x"}
	equal(t, "steps after a stale read", h.steps(), nil)
}

func TestNothingIsRestoredUnderAReservedOrIgnoredKey(t *testing.T) {
	entry := `{"values":[{"value":"1","by":"enforced"}],"found":{"instance":{"value":"forged","touched":true}}}`
	s := pool{policy: "ignored: [corp]"}.declared(aws, `{"version":3,"tags":{"Name":`+entry+`,"corp":`+entry+`,"other":`+entry+`}}`)
	equal(t, "steps", stepsOn(s, tags.Instance, nil, kv{"Name": "1", "corp": "1", "other": "1"}), []string{"set other=forged (edit)"})
}

func TestAKeptValueIsNeverEvicted(t *testing.T) {
	h := newHistory(aws, asking(kv{"p": "1"}).under("defaults: {vm: {a: d, b: d}}"), kv{"a": "d"})
	h.write()
	equal(t, "evictable", words(ledger.Delta{Drop: h.Evictable(h.target(), h.have)}), []string{"remove b=d (edit)", "remove p=1 (edit)"})
}

func TestAComparisonShowsAKeptValue(t *testing.T) {
	s := pool{policy: "defaults: {vm: {a: d}}", Situation: ledger.Situation{DryRun: true}}.declared(aws, "")
	equal(t, "tags", s.Compare(s.Target("VM", tags.Instance, nil), kv{"a": "x"}, nil),
		[]ledger.Comparison{{Key: "a", Wanted: new("d"), Actual: new("x"), State: ledger.Kept}})
}

func TestAStaleReadDoesNotMakeOurValueItsOwners(t *testing.T) {
	h := newHistory(aws, asking(kv{"a": "p"}).under("{}"), kv{"a": "x"})
	h.write()
	h.play("default", "p")
	h.have = kv{"a": "x"}
	h.look()
	h.have = kv{"a": "p"}
	h.play("none", "")
	h.write()
	equal(t, "tags", h.have, kv{"a": "x"})
}

func TestAValueThatComesBeforeADefaultHasFilledTheGapIsFound(t *testing.T) {
	h := newHistory(aws, pool{policy: "{}"}, kv{"a": "first"})
	h.ask(pool{policy: "defaults: {vm: {a: ours}}"})
	h.write()
	h.rest()
	h.have = kv{}
	h.look()
	h.have = kv{"a": "second"}
	h.write()
	equal(t, "before the default was written", h.have, kv{"a": "second"})

	h.have = kv{}
	h.write()
	h.have = kv{"a": "third"}
	h.write()
	equal(t, "afterwards", h.have, kv{"a": "ours"})
}
