package ledger_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

func TestDiff(t *testing.T) {
	with := func(p pool, key, value string) pool {
		p.annotations[key] = value
		return p
	}
	network := func(allow string, class []string, names ...string) pool {
		p := pool{annotations: kv{}, allow: []string{allow}, classNetwork: class}
		for _, name := range names {
			p.annotations[netDomain+name] = ""
		}
		return p
	}
	for name, c := range map[string]struct {
		rules       *tags.Rules
		first, then pool
		have        kv
		want        []string
	}{
		"in place":        {aws, asking(kv{"a": "1"}), asking(kv{"a": "1"}), kv{"a": "1", "audit": "on"}, nil},
		"add and correct": {aws, asking(kv{"a": "1"}), asking(kv{"a": "2", "b": ""}), kv{"a": "1"}, []string{"set a=2 (edit)", "set b= (edit)"}},
		"a foreign value": {aws, pool{}, asking(kv{"a": "1"}), kv{"a": "theirs"}, []string{"set a=1 (overwrite)"}},
		"the class's value, which the pool overrides": {aws, pool{}, pool{labels: kv{vmDomain + "a": "pool"}, class: kv{"a": "class"}},
			kv{"a": "class"}, []string{"set a=pool (edit)"}},
		"only dropped values go":          {aws, asking(kv{"a": "1"}), pool{}, kv{"a": "1", "b": "2"}, []string{"remove a=1 (edit)"}},
		"a dropped key's foreign value":   {aws, asking(kv{"a": "1"}), pool{}, kv{"a": "theirs"}, []string{"remove a=theirs (Released)"}},
		"an empty value is no wildcard":   {aws, asking(kv{"a": ""}), pool{}, kv{"a": "theirs"}, []string{"remove a=theirs (Released)"}},
		"a key that the class still has":  {aws, asking(kv{"a": "1"}), pool{class: kv{"a": "1"}}, kv{"a": "1"}, nil},
		"AWS tells case apart":            {aws, asking(kv{"Squad": "red"}), asking(kv{"squad": "red"}), kv{"Squad": "red"}, []string{"set squad=red (edit)", "remove Squad=red (edit)"}},
		"Azure does not":                  {azure, asking(kv{"Squad": "red"}), asking(kv{"squad": "red"}), kv{"Squad": "red"}, nil},
		"Azure keeps the spelling":        {azure, asking(kv{"squad": "red", "old": ""}), asking(kv{"squad": "Red"}), kv{"Squad": "red", "OLD": ""}, []string{"set Squad=Red (edit)", "remove OLD= (edit)"}},
		"a refused entry holds removals":  {gcp, asking(kv{"a": "1"}), asking(kv{"123": "1", "b": "1"}), kv{"a": "1"}, []string{"set b=1 (edit)", "remove a=1 (PoolMistake)"}},
		"so does an unreadable map":       {aws, asking(kv{"a": "1"}), with(asking(nil), vmTags, "{"), kv{"a": "1"}, []string{"remove a=1 (PoolMistake)"}},
		"and a key that is meant for us":  {aws, asking(kv{"a": "1"}), with(asking(nil), "vm.tag.gardener.cloud/a", "1"), kv{"a": "1"}, []string{"remove a=1 (PoolMistake)"}},
		"misspelt taints hold nothing":    {aws, asking(kv{"a": "1"}), with(asking(nil), "provider.gardener.cloud/initial-taint", "x"), kv{"a": "1"}, []string{"remove a=1 (edit)"}},
		"nor do misspelt Node labels":     {aws, asking(kv{"a": "1"}), with(asking(nil), "provider.gardener.cloud/node-label", "x"), kv{"a": "1"}, []string{"remove a=1 (edit)"}},
		"nor do taints among the labels":  {aws, asking(kv{"a": "1"}), pool{labels: kv{tags.InitialTaintsAnnotation: "x"}}, kv{"a": "1"}, []string{"remove a=1 (edit)"}},
		"a network tag that is forbidden": {gcp, network("*", nil, "ssh", "web"), network("db", nil, "ssh"), kv{"ssh": "", "web": ""}, []string{"remove ssh= (edit)", "remove web= (edit)"}},
		"even in doubt": {gcp, network("*", []string{"lb"}, "ssh", "web"), with(network("web", nil, "ssh"), vmTags, "{"), kv{"lb": "", "ssh": "", "web": ""},
			[]string{"remove lb= (PoolMistake)", "remove ssh= (edit)", "remove web= (PoolMistake)"}},
		"the class's network tags follow": {gcp, network("", []string{"a", "kubernetes-io-cluster-c"}), network("", []string{"b", "kubernetes-io-cluster-d"}),
			kv{"a": "", "kubernetes-io-cluster-c": ""}, []string{"set b= (edit)", "remove a= (edit)"}},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHistory(c.rules, c.first, c.have)
			h.ask(c.then)
			equal(t, "steps", h.steps(), c.want)
		})
	}
}

func TestFreeSlots(t *testing.T) {
	have := numbered("foreign", 49, "v")
	have["aws:autoscaling:groupName"] = "g"
	equal(t, "AWS's own tags take none", newHistory(aws, pool{}, have).diff().Free, 1)
}

func TestAStaleReadCannotHideARevert(t *testing.T) {
	for name, c := range map[string]struct {
		first, between kv
		want           string
	}{
		"of a value":     {kv{"a": "blue"}, kv{"a": "wrong"}, "set a=blue (precaution)"},
		"of a removal":   {kv{"a": "blue"}, nil, "set a=blue (precaution)"},
		"of an addition": {nil, kv{"a": "wrong"}, "remove a=wrong (precaution)"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHistory(aws, asking(c.first), c.first)
			h.ask(asking(c.between))
			h.write()
			h.ask(asking(c.first))
			h.have = c.first
			equal(t, "steps", h.steps(), []string{c.want})
			h.write()
			equal(t, "and then", h.steps(), nil)
		})
	}
}

func TestAKeyThatIsAlwaysRevertedIsTriedEverySeventhPass(t *testing.T) {
	h := newHistory(aws, asking(kv{"a": "1"}), kv{"a": "1"})
	var passes strings.Builder
	for range 18 {
		h.have = kv{"a": "theirs"}
		switch step := h.diff().Set[0]; {
		case step.Hold == ledger.HoldContended && step.Contended:
			passes.WriteString("-")
		case step.Contended:
			passes.WriteString("C")
		case step.Cause == ledger.Drift:
			passes.WriteString("w")
		}
		h.now = h.now.Add(10 * time.Minute)
		equal(t, "stored", h.write().Store, false)
	}
	equal(t, "passes", passes.String(), "wwC------C------C-")
	h.have = kv{"a": "1"}
	h.look()
	equal(t, "reverts once it stays", h.Ledger.Tags["a"].Reverts, 0)
}

func TestAValueThatKeepsReturningIsReleased(t *testing.T) {
	h := newHistory(aws, asking(kv{"a": "1"}), kv{"a": "1"})
	h.ask(pool{})
	var all []string
	for range 6 {
		h.have = kv{"a": "1"}
		all = append(all, h.steps()...)
		h.write()
		h.now = h.now.Add(10 * time.Minute)
	}
	equal(t, "steps", all, []string{"remove a=1 (edit)", "remove a=1 (drift)", "remove a=1 (drift)", "remove a=1 (Released)"})
	equal(t, "keys", h.keys(), nil)
}

func TestAnOverwriteWhoseReplyWasLostIsReportedOnce(t *testing.T) {
	h := newHistory(aws, pool{}, kv{"a": "theirs"})
	h.ask(asking(kv{"a": "1"}))
	equal(t, "before it lands", h.look().Replacements, nil)
	h.have = kv{"a": "1"}
	equal(t, "afterwards", h.look().Replacements,
		[]ledger.Replacement{{Resource: "VM", Step: ledger.Step{Key: "a", Value: "1", Old: new("theirs"), Cause: ledger.Overwrite, Foreign: true}}})
	equal(t, "again", h.look().Replacements, nil)
}

func TestAnOverwriteIsReportedBeforeTheNextOneIsNoted(t *testing.T) {
	h := newHistory(aws, pool{policy: "{}"}, kv{"a": "found"})
	h.ask(pool{policy: "enforced: {vm: {a: found}}"})
	h.write()
	h.have = kv{"a": "theirs"}
	h.look()
	// The repair lands without a reply. What it wrote is also the found value, which the next edit has to note in turn.
	h.have = kv{"a": "found"}
	h.ask(pool{policy: "enforced: {vm: {a: next}}"})
	var reported []string
	for _, replaced := range h.write().Replacements {
		reported = append(reported, *replaced.Old)
	}
	equal(t, "reported", reported, []string{"theirs"})
	h.write()
	equal(t, "tags", h.have, kv{"a": "next"})
}

func TestAnOverwriteIsReportedEvenIfTheFoundValueIsBackByThen(t *testing.T) {
	h := newHistory(aws, pool{policy: "{}"}, kv{"a": "found"})
	h.ask(pool{policy: "enforced: {vm: {a: e}}"})
	h.write()
	h.have = kv{"a": "theirs"}
	h.look()
	// Nobody hears of the pass that repairs it, nor of the one that restores the found value.
	h.ask(pool{policy: "{}"})
	h.have = kv{"a": "found"}
	replaced := h.look().Replacements
	equal(t, "reported", len(replaced) == 1 && *replaced[0].Old == "theirs", true)
}

func TestAStaleReadOfAnOverwrittenValueIsNoProofOfIt(t *testing.T) {
	h := newHistory(aws, pool{}, kv{"a": "theirs"})
	h.ask(asking(kv{"a": "1"}))
	h.write()
	h.ask(asking(kv{"a": "theirs"}))
	h.have = kv{"a": "theirs"}
	steps := h.diff().Set
	equal(t, "a precaution", len(steps) == 1 && steps[0].Precaution, true)
}

func TestTheEndOfASwapIsStoredAtOnce(t *testing.T) {
	h := newHistory(aws, asking(kv{"old": "1"}), kv{"old": "1"})
	h.ask(asking(kv{"new": "1"}))
	h.NoteDisplaced(h.target(), h.diff().Drop)
	equal(t, "stored", h.write().Store, true)
	equal(t, "displaced", h.Ledger.Tags["old"].Displaced, nil)
}

func TestADisksOwnLabelsAreCorrectedAndNeverRemoved(t *testing.T) {
	own := kv{"use": "logs"}
	s := pool{disks: []kv{own}}.declared(gcp, pool{disks: []kv{{"use": "db", "tier": "a"}}}.declared(gcp, "").Stored())
	equal(t, "disk", stepsOn(s, tags.Disk, own, kv{"use": "db", "tier": "a"}), []string{"set use=logs (edit)"})
	equal(t, "VM", stepsOn(s, tags.Instance, nil, kv{"use": "db"}), nil)
}

func TestAValueOfOneKindIsOursOnThatKindAlone(t *testing.T) {
	s := pool{policy: "{}"}.declared(aws, `{"version":2,"tags":{"backup":{"values":[{"value":"daily","kind":"disk","by":"policy"}]}}}`)
	have := kv{"backup": "daily"}
	equal(t, "disk", stepsOn(s, tags.Disk, nil, have), []string{"remove backup=daily (edit)"})
	equal(t, "VM", stepsOn(s, tags.Instance, nil, have), nil)
}

func TestOnlyALaunchClaimsWhatAzuresDisksInherit(t *testing.T) {
	for launching, want := range map[bool][]string{true: {"remove a=1 (edit)"}, false: nil} {
		p := pool{labels: kv{tags.Instance.DomainPrefix() + "a": "1"}}
		p.Launching = launching
		equal(t, "disk", stepsOn(p.declared(azure, ""), tags.Disk, nil, kv{"a": "1"}), want)
	}
}

func TestARemovalThatTookNothingOffIsNoReturn(t *testing.T) {
	h := newHistory(aws, asking(kv{"team": "red"}), kv{"team": "red"})
	h.ask(asking(kv{"team": "blue"}))
	h.look()
	h.ask(pool{})
	// The removal of red is denied, and that of blue is found needless.
	for range 6 {
		precautions := slices.DeleteFunc(h.diff().Drop, ledger.Step.Differs)
		h.settle(ledger.Progress{Target: h.target(), Before: h.have, After: h.have, Acknowledged: precautions})
		h.now = h.now.Add(10 * time.Minute)
		equal(t, "step", h.steps()[0], "remove team=red (edit)")
	}
}

func TestEachHold(t *testing.T) {
	const policy = "enforced: {vm: {e: '1'}}\nignored: ['corp*']"
	in := func(p pool, situation ledger.Situation) pool {
		p.Situation = situation
		return p
	}
	one, mistake := asking(kv{"a": "1"}), asking(kv{"Name": "x"})
	for name, c := range map[string]struct {
		then pool
		want []string
	}{
		"a missing Secret":       {asking(kv{"a": "1", "CORP": "x", "e": "2"}), []string{"set CORP=x (Ignored)", "set e=2 (NoPolicy)"}},
		"a found value":          {one.under(policy + "\ndefaults: {vm: {theirs: d}}"), []string{"set theirs=d (Found)"}},
		"a pool's mistake":       {mistake.under("{}"), []string{"remove a=1 (PoolMistake)", "remove e=1 (edit)"}},
		"a policy's mistake":     {pool{policy: "enforced: {vm: {Name: x}}"}, []string{"remove a=1 (edit)", "remove e=1 (PolicyMistake)"}},
		"an unreadable policy":   {pool{policy: "["}, []string{"remove a=1 (PolicyUnreadable)", "remove e=1 (NoPolicy)"}},
		"a paused policy":        {in(pool{policy: "paused: true"}, ledger.Situation{Paused: true}), []string{"remove a=1 (PolicyPaused)", "remove e=1 (PolicyPaused)"}},
		"a paused pool":          {in(pool{policy: "enforced: {vm: {f: '1'}}"}, ledger.Situation{Paused: true}), []string{"set f=1 (edit)", "remove a=1 (PoolPaused)", "remove e=1 (edit)"}},
		"a dry run":              {in(pool{policy: "{}"}, ledger.Situation{DryRun: true, Paused: true}), []string{"remove a=1 (PoolPaused)", "remove e=1 (DryRun)"}},
		"the caller's contended": {in(asking(kv{"a": "2"}).under(policy), ledger.Situation{Contended: []string{"a"}}), []string{"set a=2 (Contended)"}},
		"an enforced key's other case, despite a pause": {
			in(one, ledger.Situation{Paused: true}).under("enforced: {vm: {e: '1', A: '1'}}"), []string{"set A=1 (edit)", "remove a=1 (edit)"}},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHistory(aws, one.under(policy), kv{"theirs": "x"})
			h.write()
			h.rest()
			h.rest()
			h.ask(c.then)
			equal(t, "steps", h.steps(), c.want)
		})
	}
}

func TestAForeignValueIsNotOverwrittenUntilItIsInTheLedger(t *testing.T) {
	s := asking(kv{"a": "1"}).declared(aws, "")
	equal(t, "steps", words(s.Diff(s.Target("VM", tags.Instance, nil), kv{"a": "theirs"})), []string{"set a=1 (Unrecorded)"})
}

func TestAnOverwriteThatAStaleReadHidIsReported(t *testing.T) {
	h := newHistory(aws, asking(kv{"a": "1"}), kv{"a": "theirs"})
	h.ask(asking(kv{"a": "2"}))
	// The write is turned down for its stale read, and sent again for the tags that the reply shows.
	settled := h.settle(ledger.Progress{Target: h.target(), Before: h.have, After: kv{"a": "2"}, Acknowledged: h.Diff(h.target(), kv{"a": "1"}).Set})
	equal(t, "replacements", settled.Replacements,
		[]ledger.Replacement{{Resource: "VM", Step: ledger.Step{Key: "a", Value: "2", Old: new("theirs"), Cause: ledger.Overwrite, Foreign: true}}})
}

func TestAnEditedLedgerRemovesNoKeyWhoseEnforcedValueIsRefused(t *testing.T) {
	operator := tags.Operator{Policy: policyfile.Read("enforced: {volume: {a: " + strings.Repeat("e", 300) + "}}")}
	s := ledger.Open(tags.NewVolumePlan(aws, tags.VolumeClaim{}, operator), `{"version":2,"tags":{"a":{"values":[{"value":"e","kind":"volume"}]}}}`, ledger.Situation{})
	s.Declare(start)
	equal(t, "steps", stepsOn(s, tags.Volume, nil, kv{"a": "e"}), []string{"remove a=e (PolicyMistake)"})
}

func TestNothingIsPutBackOverAMissingPolicysEnforcedValue(t *testing.T) {
	for policy, want := range map[string]int{"{}": 1, "enforced: {vm: {a: e}}": 0} {
		p := asking(kv{"b": "1"})
		s := p.under(policy).declared(aws, `{"version":2,"tags":{"a":{"values":[{"value":"old","dropped":true}],"displaced":{"VM":"old"}}}}`)
		s.Note([]ledger.Reading{{Target: s.Target("VM", tags.Instance, nil)}}, true)
		// After a crash the policy is gone, and a stale read does not show what was written.
		s = p.declared(aws, s.Stored())
		target := s.Target("VM", tags.Instance, nil)
		equal(t, "put back after "+policy, len(s.PutBack(target, nil, s.Diff(target, nil).Set)), want)
	}
}
