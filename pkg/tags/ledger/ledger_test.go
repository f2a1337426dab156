package ledger_test

import (
	"testing"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

func TestTheRevisionCountsChangesOfTheRequest(t *testing.T) {
	stored := ""
	for i, c := range []struct {
		wanted   kv
		revision int
	}{{nil, 0}, {kv{"a": "blue"}, 1}, {kv{"a": "blue"}, 1}, {kv{"a": "wrong"}, 2}, {kv{"a": "blue"}, 3}, {nil, 4}, {nil, 4}} {
		s := ledger.Open(asking(c.wanted).declared(aws, "").Plan, stored, ledger.Situation{})
		if changed := s.Declare(start); s.Ledger.Revision != c.revision || changed != (ledger.RevisionOf(stored) != c.revision) {
			t.Errorf("request %d: revision %d, changed %t", i, s.Ledger.Revision, changed)
		}
		stored = s.Stored()
	}
}

func TestAValueLeavesFiveMinutesAfterTheLastWrite(t *testing.T) {
	h := newHistory(aws, asking(kv{"a": "1", "b": "1"}), kv{"a": "1", "b": "1"})
	h.ask(asking(kv{"a": "2"}))
	equal(t, "stored at once", h.write().Store, false)

	h.now = h.now.Add(4 * time.Minute)
	h.have["b"] = "1"
	equal(t, "a late write", h.steps(), []string{"remove b=1 (drift)"})
	h.write()

	h.now = h.now.Add(2 * time.Minute)
	equal(t, "stored with a trimmed", h.look().Store, true)
	equal(t, "a", h.Ledger.Tags["a"], &ledger.Entry{Values: []ledger.Value{{Text: "2"}}})
	equal(t, "keys", h.keys(), []string{"a", "b"})

	h.now = h.now.Add(4 * time.Minute)
	h.look()
	equal(t, "in the end", h.Ledger.String(), `{"version":2,"revision":2,"tags":{"a":{"values":[{"value":"2"}]}},"resources":["VM"]}`)
}

func TestAValueStaysWhileAResourceIsUnread(t *testing.T) {
	h := newHistory(aws, asking(kv{"a": "1"}), kv{"a": "1"})
	h.ask(pool{})
	h.write()
	h.now, h.incomplete = h.now.Add(time.Hour), true
	h.look()
	equal(t, "keys", h.keys(), []string{"a"})
}

func TestConfirmTurnsADifferenceIntoDrift(t *testing.T) {
	s := asking(kv{"a": "1"}).declared(aws, "")
	equal(t, "before", stepsOn(s, tags.Instance, nil, nil), []string{"set a=1 (edit)"})
	equal(t, "news", []bool{s.Ledger.Confirm(start), s.Ledger.Confirm(start)}, []bool{true, false})
	equal(t, "after", stepsOn(s, tags.Instance, nil, nil), []string{"set a=1 (drift)"})
}
