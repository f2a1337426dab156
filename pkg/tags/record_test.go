package tags_test

import (
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// These texts are on users' Machines. Add to them, and never change one.
var storedRecords = map[string]tags.Record{
	`{"vm":[],"network":[]}`:                                  {},
	`{"vm":["Team","cost-center"],"network":["web"]}`:         {VM: []string{"Team", "cost-center"}, Network: []string{"web"}},
	`{"vm":["R\u0026D","a \"b\"","größe"],"network":[]}`:      {VM: []string{"R&D", `a "b"`, "größe"}},
	`{"vm":["worker.gardener.cloud/pool"],"network":["a-1"]}`: {VM: []string{"worker.gardener.cloud/pool"}, Network: []string{"a-1"}},
}

func TestStoredRecordsOpenAndAreWrittenAlike(t *testing.T) {
	equal(t, "annotation", tags.RecordAnnotation, "provider.gardener.cloud/owned-tags")
	for text, want := range storedRecords {
		got, err := tags.ParseRecord(text)
		if err != nil {
			t.Errorf("%s: %v", text, err)
		}
		equal(t, "VM keys", got.VM, want.VM)
		equal(t, "network tags", got.Network, want.Network)
		equal(t, "stored form", want.String(), text)
	}
}

func TestRecordsEditedByHand(t *testing.T) {
	for text, want := range (kv{"": `{"vm":[],"network":[]}`, " {\"vm\": [\"b\", \"a\", \"b\"]}\n": `{"vm":["a","b"],"network":[]}`}) {
		if got, err := tags.ParseRecord(text); err != nil || got.String() != want {
			t.Errorf("%q reads as %s, %v", text, got, err)
		}
	}
	for _, text := range []string{"a,b", `["a"]`, `{"vm":"a"}`, `{"vm":["a"]`, `{"vm":["a"]}}`, `{"vm":["a"]}{}`, `{"vm":[],"disk":["a"]}`} {
		if got, err := tags.ParseRecord(text); err == nil {
			t.Errorf("%q reads as %s", text, got)
		}
	}
}

func TestClaimAndDropped(t *testing.T) {
	none := `{"vm":[],"network":[]}`
	for name, c := range map[string]struct {
		rules *tags.Rules
		pool
		record, claim, dropped string
	}{
		"cloud keys are claimed, and old ones kept": {gcp, pool{labels: kv{vmDomain + "A.b": "1", netDomain + "web": ""}, class: kv{"c": "", "name": "x"}, allow: []string{"*"}},
			`{"vm":["old"],"network":["db"]}`, `{"vm":["a_b","c","old"],"network":["db","web"]}`, `{"vm":["old"],"network":["db"]}`},
		"a change of case is none on Azure": {azure, pool{labels: kv{vmDomain + "squad": "red"}},
			`{"vm":["Squad"]}`, `{"vm":["Squad"],"network":[]}`, none},
		"a key that the class still has stays": {aws, pool{class: kv{"a": "1"}}, `{"vm":["a"]}`, `{"vm":["a"],"network":[]}`, none},
		"the class's network tags stay":        {gcp, pool{classNetwork: []string{"lb"}}, `{"network":["lb"]}`, `{"vm":[],"network":["lb"]}`, none},
		"nothing goes while an entry is refused": {gcp, pool{labels: kv{vmDomain + "123": "x"}},
			`{"vm":["old"],"network":["db"]}`, `{"vm":["old"],"network":["db"]}`, none},
	} {
		t.Run(name, func(t *testing.T) {
			record, err := tags.ParseRecord(c.record)
			if err != nil {
				t.Fatal(err)
			}
			plan := c.plan(c.rules)
			equal(t, "claim", plan.Claim(record).String(), c.claim)
			equal(t, "dropped", plan.Dropped(record).String(), c.dropped)
		})
	}
}

func TestWithoutKeepsTheKindsApart(t *testing.T) {
	record := tags.Record{VM: []string{"a", "b", "c"}, Network: []string{"a"}}
	equal(t, "rest", record.Without(tags.Record{VM: []string{"c", "a"}}).String(), `{"vm":["b"],"network":["a"]}`)
	equal(t, "original", record.VM, []string{"a", "b", "c"})
}
