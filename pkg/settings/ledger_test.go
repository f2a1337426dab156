package settings_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func metadata(key, value string) settings.Want {
	return settings.Want{Field: settings.Field{Path: "metadata", Item: key}, Value: value, Way: settings.InPlace, Shared: true, Hidden: true}
}

func disk(value string) settings.Want {
	return settings.Want{Field: settings.Field{Path: "disks[].iops", Item: "root"}, Value: value, Setting: iops, Way: settings.InPlace}
}

// open returns a machine that follows its class, is cleared for everything, and has had nothing sent.
func open(stored string, wants ...settings.Want) *settings.Machine {
	plan := settings.NewPlan(settings.Read("GCP", nil, kv{follow: "true"}, nil), &settings.Spec{Wants: wants})
	return settings.Open(plan, stored, settings.Situation{Cleared: []settings.Item{settings.AllItems}, History: &settings.History{}})
}

func declare(stored string, wants ...settings.Want) string {
	m := open(stored, wants...)
	m.Declare(noon)
	return m.Stored()
}

// Machines carry this text, so every later version must read it.
const formatOne = `{"fields":{"disks[].iops root":{"by":"pool","changed":"2026-01-01T12:00:01Z","value":"6000"},` +
	`"metadata gone":{"changed":"2026-01-01T12:00:01Z","dropped":true,"hidden":true,"shared":true,"value":"ca978112ca1bbdca"},` +
	`"metadata team":{"changed":"2026-01-01T12:00:01Z","earlier":["ca978112ca1bbdca"],"hidden":true,"shared":true,"value":"3e23e8160039594a"}},"revision":2,"version":1}`

func TestTheLedgersFormat(t *testing.T) {
	if got := declare(declare("", disk("4000"), metadata("team", "a"), metadata("gone", "a")), disk("6000"), metadata("team", "b")); got != formatOne {
		t.Errorf("got\n%s\nwant\n%s", got, formatOne)
	}
	if m := open(formatOne, disk("6000"), metadata("team", "b")); m.Declare(noon) || m.Unusable != nil || len(m.Wants()) != 3 {
		t.Errorf("it reads as %s, with the wants %+v: %v", m.Stored(), m.Wants(), m.Unusable)
	}
}

func TestALedgerKeepsWhatALaterVersionHasAdded(t *testing.T) {
	later := strings.NewReplacer(`"revision"`, `"note":[1],"revision"`, `"by":"pool"`, `"by":"pool","why":{"a":null}`).Replace(formatOne)
	got := declare(later, disk("7000"))
	for _, want := range []string{`"note":[1]`, `"why":{"a":null}`, `"7000"`, `"revision":3`} {
		if !strings.Contains(got, want) {
			t.Errorf("%s lacks %s", got, want)
		}
	}
}

func TestAnUnusableLedgerStaysAndHoldsBackOnlySharedEntries(t *testing.T) {
	wants := []settings.Want{disk("6000"), metadata("team", "a")}
	tooMany := wants
	for i := range 1000 {
		tooMany = append(tooMany, metadata(fmt.Sprint("key", i), "a"))
	}
	for stored, wants := range map[string][]settings.Want{
		"{": wants, "null": wants, `{"version":1}`: wants, `{"version":1,"fields":{"a":null}}`: wants, `{"version":1,"revision":-1,"fields":{}}`: wants,
		`{"version":1,"fields":{"a ":{"shared":true}}}`: wants, `{"version":2,"fields":[]}`: wants, "": tooMany,
	} {
		m := open(stored, wants...)
		changed, steps := m.Declare(noon), m.Diff(make([]settings.Have, len(wants)), noon)
		if changed || m.Settle(steps, noon) || m.Unusable == nil || errors.Is(m.Unusable, ledger.ErrNewer) != strings.Contains(stored, `"version":2`) {
			t.Errorf("%q was changed, or has the wrong error: %v", stored, m.Unusable)
		}
		if steps[0].Outcome != settings.Due || steps[1].Outcome != settings.HeldByLedger {
			t.Errorf("%q gives %s and %s", stored, steps[0].Outcome, steps[1].Outcome)
		}
	}
}

func TestOnlyOurOwnValueOfAnEntryIsRemoved(t *testing.T) {
	stored := declare(declare(declare("", metadata("team", "a")), metadata("team", "b")))
	for value, want := range map[string]settings.Outcome{"a": settings.Due, "b": settings.Due, "theirs": settings.Matches} {
		if got := open(stored).Diff([]settings.Have{{Value: value}}, noon)[0]; got.Outcome != want || !got.Remove {
			t.Errorf("with the value %q, got %+v, want %s", value, got, want)
		}
	}
}

func TestAnEntryThatComesBackIsSomeoneElsesOnlyIfItWasSeenToGo(t *testing.T) {
	for seenGone, want := range map[bool]settings.Outcome{true: settings.Matches, false: settings.Due} {
		m, there := open(declare(declare("", metadata("team", "a")))), []settings.Have{{Value: "a"}}
		m.History.NoteSent(settings.Changes(m.Diff(there, noon))[0].Writes, false, noon)
		m.Diff([]settings.Have{{Value: "a", Absent: seenGone}}, noon.Add(time.Minute))
		if got := m.Diff(there, noon.Add(time.Hour))[0].Outcome; got != want {
			t.Errorf("seen to go: %t; got %s, want %s", seenGone, got, want)
		}
	}
}

func TestNoReadIsTrustedSoonAfterAChange(t *testing.T) {
	// The disk had 4000 at first, and a stale read still shows that.
	edited := declare(declare("", disk("6000")), disk("7000"))
	for name, c := range map[string]struct {
		inherited string
		sent      []string
		want      string
	}{
		"it is not sent twice":             {sent: []string{"6000"}, want: "6000"},
		"a revert is not in place":         {sent: []string{"6000"}, want: "4000"},
		"nor is one that was sent":         {sent: []string{"6000", "4000"}, want: "4000"},
		"a restart forgets what was sent":  {inherited: edited, want: "7000"},
		"or what was sent before the edit": {inherited: edited, want: "6000"},
	} {
		history, old := settings.NewHistory(c.inherited, noon), "4000"
		for _, value := range c.sent {
			history.NoteSent([]settings.Write{{Want: disk(value), Old: old, Differs: true}}, false, noon)
			old = value
		}
		for after, waits := range []bool{true, false} {
			m := open("", disk(c.want))
			m.History = history
			if got := m.Diff([]settings.Have{{Value: "4000"}}, noon.Add(time.Duration(after)*ledger.LateWrites))[0].Outcome; (got == settings.UnderWay) != waits {
				t.Errorf("%s: read %d gives %s", name, after, got)
			}
		}
	}
}

func TestAFieldStaysUnsettledWhileItIsNotRead(t *testing.T) {
	changing, other := []settings.Want{disk("6000")}, []settings.Want{metadata("team", "a")}
	read := func(history *settings.History, wants []settings.Want, at time.Time) {
		m := open("", wants...)
		m.History = history
		m.Diff([]settings.Have{{Value: wants[0].Value}}, at)
	}
	sent := &settings.History{}
	read(sent, changing, noon)
	sent.NoteSent([]settings.Write{{Want: changing[0], Old: "4000", Differs: true}}, false, noon)
	for name, history := range map[string]*settings.History{"sent": sent, "inherited": settings.NewHistory(declare("", changing...), noon)} {
		read(history, other, noon)
		read(history, other, noon.Add(time.Hour))
		if !history.Unsettled(changing) || history.Unsettled(other) {
			t.Errorf("%s: the field that was not read is unsettled: %t, and the other: %t", name, history.Unsettled(changing), history.Unsettled(other))
		}
		if read(history, changing, noon.Add(time.Hour)); history.Unsettled(changing) {
			t.Errorf("%s: a read has not settled it", name)
		}
	}
}

func TestAnEntryWaitsForItsSuccessorsTrialAndOtherFieldsDoNot(t *testing.T) {
	m := open(declare(declare("", metadata("old", "a"))), disk("6000"), metadata("new", "a"))
	m.Declare(noon)
	haves := []settings.Have{{}, {Absent: true}, {Value: "a"}}
	items := m.Items(m.Diff(haves, noon))
	m.Cleared = []settings.Item{items[0].Item, items[2].Item}
	if got := settings.Changes(m.Diff(haves, noon)); len(got) != 1 || len(got[0].Writes) != 1 || got[0].Writes[0].Setting != iops {
		t.Errorf("got %+v, want the disk's change alone", got)
	}
}

func FuzzLedger(f *testing.F) {
	f.Add(formatOne)
	f.Add(`{"Version":1,"fields":{"metadata team":{"shared":true,"by":"x","changed":"0000-01-01T00:00:00+24:00"}},"FIELDS":{"":{}}}`)
	f.Fuzz(func(t *testing.T, stored string) {
		wants := []settings.Want{disk("6000"), metadata("team", "c")}
		m := open(stored, wants...)
		m.History = settings.NewHistory(stored, noon)
		changed := m.Declare(noon)
		changed = m.Settle(m.Diff(make([]settings.Have, len(m.Wants())), noon), noon.Add(time.Hour)) || changed
		if !changed {
			return
		}
		if again := open(m.Stored(), wants...); again.Declare(noon) || again.Unusable != nil {
			t.Errorf("%s is not at rest: %v", m.Stored(), again.Unusable)
		}
	})
}
