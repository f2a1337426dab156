package ledger_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// These texts are on users' Machines. Add to them, and never change one.
var format1 = map[string]struct{ vm, network []string }{
	`{"vm":[],"network":[]}`:                                  {},
	`{"vm":["Team","cost-center"],"network":["web"]}`:         {[]string{"Team", "cost-center"}, []string{"web"}},
	`{"vm":["R\u0026D","a \"b\"","größe"],"network":[]}`:      {[]string{"R&D", `a "b"`, "größe"}, nil},
	`{"vm":["worker.gardener.cloud/pool"],"network":["a-1"]}`: {[]string{"worker.gardener.cloud/pool"}, []string{"a-1"}},
}

// format2 has every field, and the kinds and authors that the format allows.
const format2 = `{"version":2,"revision":7,"tags":{` +
	`"backup":{"values":[{"value":"daily","kind":"disk","by":"policy"},{"value":"a","kind":"instance"},{"value":"b","kind":"nic"},{"value":"c","kind":"volume"}]},` +
	`"legacy":{"anyValue":true,"new":true},` +
	`"old":{"values":[{"value":"x","by":"class","dropped":true}],"displaced":{"VM m":"x"},"returns":{"disk d":1}},` +
	`"team":{"values":[{"value":"red","dropped":true,"gone":true},{"value":"blue"}],"replaced":{"disk d":"theirs"},` +
	`"behind":["disk d"],"recheck":["disk"],"written":"2030-01-01T00:00:00Z","unanswered":1,"reverts":2},` +
	`"use":{"values":[{"value":"db","kind":"disk","by":"classDisk"}]}},` +
	`"network":{"web":{"values":[{"value":""}]}},"resources":["VM m","disk d"],` +
	`"refusedSwaps":{"VM m":{"reason":"PolicyDenied","message":"no"}}}`

// format3 has the fields that this format added.
const format3 = `{"version":3,"revision":2,"tags":{"team":{"values":[{"value":"platform","by":"policy"}],` +
	`"found":{"VM m":{"value":"database"},"disk d":{"value":"","touched":true}},` +
	`"firstRead":{"kinds":["instance","disk"],"unsent":{"disk":["4711"]},"done":["VM m"]}}},"ignored":["corp:*"]}`

func parsed(t *testing.T, text string) *ledger.Ledger {
	t.Helper()
	l, err := ledger.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func TestARecheckOfAllKindsOpens(t *testing.T) {
	l := parsed(t, `{"version":2,"revision":3,"tags":{"a":{"values":[{"value":"1"}],"new":true,"recheck":true}}}`)
	equal(t, "kinds", l.Tags["a"].Recheck, ledger.KindList{tags.Instance, tags.Disk, tags.NIC, tags.Network})
}

func TestFormat1Opens(t *testing.T) {
	equal(t, "annotation", tags.LedgerAnnotation, "provider.gardener.cloud/owned-tags")
	for text, want := range format1 {
		l := parsed(t, text)
		equal(t, "keys", slices.Sorted(maps.Keys(l.Tags)), want.vm)
		equal(t, "network tags", slices.Sorted(maps.Keys(l.Network)), want.network)
		equal(t, "after a rewrite", parsed(t, l.String()), l)
	}
}

func TestFormats2And3OpenAndAreWrittenAlike(t *testing.T) {
	for text, revision := range map[string]int{format2: 7, format3: 2} {
		equal(t, "stored form", parsed(t, text).String(), text)
		equal(t, "revision", ledger.RevisionOf(text), revision)
	}
}

func TestFormat1MeansWhatItMeant(t *testing.T) {
	p := asking(kv{"team": "blue"})
	p.allow = []string{"*"}
	for rules, key := range map[*tags.Rules]string{aws: "Old", azure: "OLD", gcp: "old"} {
		s := p.declared(rules, fmt.Sprintf(`{"vm":["team",%q],"network":[]}`, key))
		equal(t, rules.Provider, stepsOn(s, tags.Instance, nil, kv{"team": "red", key: "anything", "unlisted": "x"}),
			[]string{"set team=blue (overwrite)", "remove " + key + "=anything (edit)"})
	}
	equal(t, "network tags", stepsOn(p.declared(gcp, `{"vm":[],"network":["web"]}`), tags.Network, nil, kv{"web": "", "ssh": ""}), []string{"remove web= (edit)"})
	equal(t, "under a default", stepsOn(pool{policy: "defaults: {vm: {a: d}}"}.declared(aws, `{"vm":["a"]}`), tags.Instance, nil, kv{"a": "old"}), []string{"set a=d (edit)"})
}

func TestAPolicysValueInFormat2HadNothingBeforeIt(t *testing.T) {
	for _, progress := range []string{"", `,"new":true`} {
		stored := `{"version":2,"revision":1,"tags":{"a":{"values":[{"value":"1","by":"enforced"}]` + progress + `}}}`
		s := pool{policy: "enforced: {vm: {a: '1'}}"}.declared(aws, stored)
		equal(t, "steps", stepsOn(s, tags.Instance, nil, kv{"a": "1"}), nil)
		equal(t, "ledger", s.Stored(), stored)
		equal(t, "once dropped", stepsOn(pool{policy: "{}"}.declared(aws, stored), tags.Instance, nil, kv{"a": "1"}), []string{"remove a=1 (edit)"})
	}
}

func TestALedgerSaysVersion3OnlyWhileItHasTo(t *testing.T) {
	h := newHistory(aws, pool{policy: "enforced: {vm: {a: '1'}}"}, kv{"b": "theirs"})
	equal(t, "with nothing found", h.Ledger.Version, 2)
	h.ask(pool{policy: "enforced: {vm: {b: '1'}}"})
	h.write()
	equal(t, "with a found value", h.Ledger.Version, 3)
	h.ask(pool{policy: "{}"})
	h.write()
	h.rest()
	equal(t, "once that is back", h.Ledger.Version, 2)
}

func TestUnknownFieldsAreKept(t *testing.T) {
	for _, version := range []string{"2", "3"} {
		h := newHistory(aws, pool{}, kv{"a": "1", "b": "1"})
		h.Subject = asking(kv{"a": "2"}).declared(aws, `{"version":`+version+`,"revision":1,"later":{"x":[1,12345678901234567890]},`+
			`"tags":{"a":{"values":[{"value":"1","since":7}],"owner":"x"},"b":{"values":[{"value":"1"}],"owner":"y"}}}`)
		equal(t, "steps", h.steps(), []string{"set a=2 (edit)", "remove b=1 (edit)"})
		if h.write(); !strings.Contains(h.Stored(), `"since":7,"value":"1"`) {
			t.Errorf("a value lost its field: %s", h.Stored())
		}
		h.rest()
		equal(t, "at rest", h.Stored(),
			`{"later":{"x":[1,12345678901234567890]},"resources":["VM"],"revision":2,"tags":{"a":{"owner":"x","values":[{"value":"2"}]}},"version":`+version+`}`)
	}
}

func TestLedgersEditedByHand(t *testing.T) {
	equal(t, "keys", slices.Sorted(maps.Keys(pool{}.declared(azure, " {\"vm\": [\"b\", \"A\", \"B\"]}\n").Ledger.Tags)), []string{"a", "b"})
	for _, text := range []string{
		"a,b", `["a"]`, `{"vm":"a"}`, `{"vm":["a"]`, `{"vm":["a"]}}`, `{"vm":["a"]}{}`, `{"vm":[],"disk":["a"]}`,
		`{"version":4,"tags":{}}`, `{"version":1}`, `{"version":2,"tags":null}`, `{"version":2,"tags":{"a":null}}`, `{"version":2,"tags":[]}`,
		`{"version":2,"tags":{"a":{"values":[{"value":"x","kind":"bucket"}]}}}`, `{"version":2,"revision":-1}`,
		`{"version":2,"tags":{"a":{"written":"2999-01-01T00:00:00+24:00"}}}`,
	} {
		if got, err := ledger.Parse(text); err == nil || len(got.Tags) > 0 || errors.Is(err, ledger.ErrNewer) != strings.Contains(text, ":4") {
			t.Errorf("%q reads as %s, %v", text, got, err)
		}
	}
}

func FuzzLedger(f *testing.F) {
	for text := range format1 {
		f.Add(text)
	}
	f.Add(format2)
	f.Add(format3)
	f.Add(`{"version":2,"x":null,"tags":{"Team":{"y":[],"values":[{"value":"red","z":{}}],"found":{"VM":{"q":1}}}}}`)
	f.Add(`{"vm":["b",null,"b","\ud800"]} x`)
	f.Fuzz(func(t *testing.T, text string) {
		h := newHistory(azure, pool{}, kv{"team": "red", "Old": "x"})
		if h.Subject = asking(kv{"team": "blue"}).under("defaults: {vm: {old: d}}").declared(azure, text); h.Unreadable != nil {
			equal(t, "an unreadable ledger", h.Stored(), `{"version":2,"revision":0}`)
		}
		if h.write(); h.Unreadable != nil || parsed(t, h.Stored()).String() != h.Stored() {
			t.Fatalf("%s reads back as another: %v", h.Stored(), h.Unreadable)
		}
	})
}
