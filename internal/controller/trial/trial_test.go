package trial_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mcm-driver/mcm-driver/internal/controller/trial"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
)

const period, patience = 2 * time.Minute, 10 * time.Minute

// pool has the healthy machines a, b and c.
type pool struct {
	trial.Pool
	t        *testing.T
	machines []trial.Machine
	at       trial.Moment
}

func newPool(t *testing.T, items string) *pool {
	p := &pool{t: t, at: trial.Moment{Now: time.Unix(1, 0), Period: period, Patience: patience}}
	for _, name := range []string{"a", "b", "c"} {
		p.machines = append(p.machines, trial.Machine{Name: name, UID: name, Health: "Ready", Idle: true})
	}
	p.answer("abc", items)
	return p
}

// answer takes items as in "x=1:needed y=2:done".
func (p *pool) answer(names, items string) {
	for _, name := range names {
		m := &p.machines[name-'a']
		m.Answered, m.Items = true, nil
		for text := range strings.FieldsSeq(items) {
			item, progress, _ := strings.Cut(text, ":")
			m.Items = append(m.Items, settings.ItemProgress{Item: settings.Item(item), Progress: settings.Progress(progress)})
		}
		m.Request = trial.RequestOf(m.Items)
	}
	p.after(0)
}

func (p *pool) after(d time.Duration) {
	p.at.Now = p.at.Now.Add(d)
	for range 2 {
		p.Advance(p.machines, p.at)
		p.Storing()()
	}
}

func (p *pool) restart() {
	pools, err := trial.Decode(trial.Encode(map[string]*trial.Pool{"pool": &p.Pool}))
	if err != nil {
		p.t.Fatal(err)
	}
	p.Pool = *pools["pool"]
}

func (p *pool) wantCleared(want string) {
	p.t.Helper()
	if got := fmt.Sprint(p.Cleared("a"), p.Cleared("b"), p.Cleared("c")); got != want {
		p.t.Errorf("cleared are %s, want %s", got, want)
	}
}

func (p *pool) failFirst(items string) {
	p.answer("a", items)
	p.machines[0].Health = ""
	p.after(0)
}

func TestAReadyMachineThatNeedsTheChangeGoesFirst(t *testing.T) {
	p := newPool(t, "")
	p.machines[0].Health = ""
	p.answer("b", "x=1:done")
	p.answer("ac", "x=1:needed")
	p.wantCleared("[] [] [x=1]")
	p.answer("c", "x=1:done")
	p.after(period - 1)
	p.wantCleared("[] [] [x=1]")
	p.after(1)
	p.wantCleared("[x=1] [x=1] [x=1]")
}

func TestATrialThatGetsNowhereMovesOnOnceItsMachineHasSurvivedWhatItMayHave(t *testing.T) {
	for _, progress := range []string{"unknown", "started"} {
		p := newPool(t, "x=1:needed")
		p.after(patience - 1)
		p.answer("a", "x=1:"+progress)
		p.after(patience - 1)
		p.wantCleared("[x=1] [] []")
		// A change that is under way keeps its machine busy, and is waited for.
		p.machines[0].Idle = false
		p.after(time.Hour)
		p.wantCleared("[x=1] [] []")
		p.machines[0].Idle = true
		p.after(0)
		p.wantCleared("[] [x=1] []")
	}
}

func TestANewVMGetsAnUntriedValueOnlyIfNoRunningVMCanLackIt(t *testing.T) {
	for progress, want := range map[string]int{"done": 0, "unknown": 1, "held": 1} {
		p := newPool(t, "x=1:unknown")
		p.machines[2].Launching = true
		p.answer("a", "x=1:"+progress)
		p.answer("b", "x=1:done")
		if withheld := p.Withheld(map[string]string{"x": "1"}, false); len(withheld) != want {
			t.Errorf("beside a machine on which the value is %s, %v is withheld", progress, withheld)
		}
	}
}

func TestARemovalKeepsItsTrialWhenTheDriverNoLongerListsIt(t *testing.T) {
	p := newPool(t, "gone:needed")
	p.answer("a", "gone:done")
	p.answer("a", "")
	p.wantCleared("[gone] [] []")
	p.after(period)
	p.wantCleared("[gone] [gone] [gone]")
}

func TestACorrectionReachesTheFailedMachineFirstAndNoMachineThatLacksIt(t *testing.T) {
	p := newPool(t, "x=1:needed")
	p.failFirst("x=1:done")
	p.answer("b", "x=1:needed y=2:needed")
	p.wantCleared("[] [] []")
	p.answer("a", "x=1:done y=2:needed")
	p.wantCleared("[y=2] [] []")
	p.machines[0].Health = "Ready again"
	p.answer("a", "x=1:done y=2:done")
	p.after(period)
	p.answer("b", "x=1:done y=2:done")
	p.after(period)
	// MCM copies no edit to the machines of an old MachineSet.
	p.wantCleared("[y=2 x=1] [y=2 x=1] [y=2]")
}

func TestAHaltCoversEveryRequestThatIsNoAnswerToIt(t *testing.T) {
	p := newPool(t, "x=1:needed")
	p.answer("b", "x=1:needed y=2:done")
	p.machines[2].Answered = false
	p.failFirst("x=1:done")
	p.restart()
	p.answer("c", "x=1:needed z=3:done")
	p.after(time.Hour)
	p.wantCleared("[] [] []")

	t.Log("nor is a policy that goes missing an answer")
	p.at.PolicyMissing = true
	p.answer("abc", "x=1:needed z=4:done")
	p.after(time.Hour)
	if p.wantCleared("[] [] []"); p.HaltOf(p.machines[1].Request) == nil {
		t.Error("the pool does not show its halt")
	}
}

func TestAHaltWaitsForANewMachineIfAllGoBeforeTheirRequestsAreKnown(t *testing.T) {
	p := newPool(t, "x=1:needed")
	p.machines[1].Answered = false
	p.failFirst("x=1:done")
	p.machines = nil
	p.restart()
	p.after(time.Hour)
	p.machines = []trial.Machine{{Name: "new", UID: "a", Health: "Ready", Idle: true}}
	p.answer("a", "x=1:needed y=2:done")
	p.wantCleared("[] [] []")

	t.Log("a later edit is an answer")
	p.answer("a", "x=1:needed y=3:done")
	p.wantCleared("[x=1] [] []")
}

// Clusters hold this text, so every later version must read it.
const formatOne = `{"version":1,"pools":{"pool":{"good":["x=1","y=1"],"passed":["x=1"],` +
	`"first":{"machine":"a","uid":"a","request":"r1","items":["y=2"],"health":"Ready","underPolicy":true},` +
	`"halts":[{"request":"r2","items":["x=2","gone"],"machine":"b","unseen":true,"underPolicy":true,"open":true}],"failed":"b"}}}`

func TestTheSecretsFormat(t *testing.T) {
	pools, err := trial.Decode(formatOne)
	if err != nil {
		t.Fatal(err)
	}
	if got := trial.Encode(pools); got != formatOne {
		t.Errorf("got\n%s\nwant\n%s", got, formatOne)
	}
	p := pools["pool"]
	withheld := p.Withheld(map[string]string{"x": "2", "y": "2", "z": "1"}, true)
	if !slices.Equal(p.Cleared("a"), []settings.Item{"x=1", "y=2"}) || p.HaltOf("r2") == nil || !maps.Equal(withheld, map[string]string{"x": "1", "y": "1"}) {
		t.Errorf("it clears %v and withholds %v", p.Cleared("a"), withheld)
	}
	// A stored halt would be lost if this changed.
	if got := trial.RequestOf([]settings.ItemProgress{{Item: "y=2"}, {Item: "gone"}, {Item: "x=1"}}); got != "bb1e46f5d0b9bfcc" {
		t.Errorf("the request is %s", got)
	}
}

func TestTheSecretKeepsWhatALaterVersionHasAdded(t *testing.T) {
	later := strings.NewReplacer(`"pools"`, `"note":[1],"pools"`, `"failed"`, `"why":{"a":null},"failed"`, `"health"`, `"zone":"z","health"`).Replace(formatOne)
	pools, err := trial.Decode(later)
	if err != nil {
		t.Fatal(err)
	}
	pools["pool"].Withheld(map[string]string{"z": "1"}, true)
	for _, want := range []string{`"note":[1]`, `"why":{"a":null}`, `"zone":"z"`, `"z=1"`} {
		if got := trial.Encode(pools); !strings.Contains(got, want) {
			t.Errorf("%s lacks %s", got, want)
		}
	}
}

func TestASecretThatMayHoldAHaltIsNotTakenForEmpty(t *testing.T) {
	for _, text := range []string{"{", "null", "{}", `{"version":2,"pools":{}}`, `{"version":1}`, `{"version":1,"pools":{"a":null}}`} {
		if pools, err := trial.Decode(text); err == nil {
			t.Errorf("%s reads as %v", text, pools)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(formatOne)
	f.Add(`{"version":1,"pools":{"":{"first":{},"halts":[{}],"more":1}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		pools, err := trial.Decode(text)
		if err != nil {
			return
		}
		for _, stored := range pools {
			p := newPool(t, "x=2:needed y=2:done")
			p.Pool = *stored
			p.after(0)
			p.after(time.Hour)
			*stored = p.Pool
		}
		if again, err := trial.Decode(trial.Encode(pools)); err != nil || len(again) > len(pools) {
			t.Errorf("%s reads as %v: %v", trial.Encode(pools), again, err)
		}
	})
}

func TestAFailureHaltsAnItemThatHasJustGoneWithItsPolicy(t *testing.T) {
	for _, restart := range []bool{false, true} {
		p := newPool(t, "x=1:needed")
		p.answer("a", "x=1:done")
		if restart {
			p.restart()
		}
		p.machines[0].Health, p.at.PolicyMissing = "", true
		p.answer("abc", "")
		p.at.PolicyMissing = false
		p.answer("abc", "x=1:needed")
		p.after(patience)
		p.wantCleared("[] [] []")
	}
}
