package tags_test

import (
	"encoding/json"
	"flag"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
	"pgregory.net/rapid"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// law is what a cloud documents, written down apart from the Rules that it judges.
type law struct {
	count, key, value    int
	keyChars, valueChars *regexp.Regexp
	fold                 func(string) string
	identity             []string
}

// TestMain fixes the seed, so that a run repeats. -rapid.seed=0 draws a new one.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

func same(key string) string { return key }

var (
	anyText = regexp.MustCompile(`(?s)^.*$`)
	laws    = map[*tags.Rules]law{
		aws: {50, 128, 256, anyText, anyText, same, []string{
			"Name", "kubernetes.io/cluster/c", "x-kubernetes.io/cluster/c", "kubernetes.io/role/node", "KubernetesCluster", "aws:x", "AWS:x",
			"CSIVolumeName", "ebs.csi.aws.com/cluster", "kubernetes.io/created-for/pv/name", "node.k8s.amazonaws.com/no_manage", "eks:eni:owner",
		}},
		azure: {50, 512, 256, regexp.MustCompile(`^[^<>%&\\?/\p{Cc}]+$`), anyText, strings.ToLower, []string{
			"Name", "NAME", "kubernetes.io-cluster-c", "Kubernetes.io-Role-node", "k8s-azure-created-by", "kubernetes.io-created-for-pv-name", "hidden-title",
		}},
		gcp: {64, 63, 63, regexp.MustCompile(`^[\p{Ll}\p{Lo}][\p{Ll}\p{Lo}\p{N}_-]*$`), regexp.MustCompile(`^[\p{Ll}\p{Lo}\p{N}_-]*$`), same, []string{
			"name", "k8s-cluster-name", "goog-ops-agent-policy",
		}},
	}
)

func (l law) judge(t rapid.TB, written kv) {
	t.Helper()
	seen := map[string]bool{}
	for key, value := range written {
		if key == "" || !utf8.ValidString(key) || !utf8.ValidString(value) || len([]rune(key)) > l.key || len([]rune(value)) > l.value ||
			!l.keyChars.MatchString(key) || !l.valueChars.MatchString(value) || seen[l.fold(key)] {
			t.Fatalf("the cloud would refuse %q=%q among %q", key, value, written)
		}
		seen[l.fold(key)] = true
	}
}

func (l law) slots(written kv) int {
	n := 0
	for key := range written {
		if l.key != 128 || !strings.HasPrefix(strings.ToLower(key), "aws:") {
			n++
		}
	}
	return n
}

func (l law) lists(keys []string, key string) bool {
	return slices.ContainsFunc(keys, func(other string) bool { return l.fold(other) == l.fold(key) })
}

// text favours few characters, so that keys collide, and lengths at the limits.
func (l law) text() *rapid.Generator[string] {
	near := rapid.StringOfN(rapid.RuneFrom([]rune("aAb_./-1é")), 0, 3, -1)
	return rapid.OneOf(near, near, near, near, rapid.String(), rapid.SampledFrom(l.identity), rapid.Custom(func(t *rapid.T) string {
		return strings.Repeat("x", rapid.SampledFrom([]int{l.key, l.value}).Draw(t, "limit")+rapid.IntRange(0, 1).Draw(t, "over"))
	}))
}

// tagSet is sometimes about as large as the cloud allows.
func (l law) tagSet(t *rapid.T, name string) kv {
	drawn := rapid.MapOfN(l.text(), l.text(), 0, 5).Draw(t, name)
	maps.Copy(drawn, numbered(name, rapid.OneOf(rapid.Just(0), rapid.IntRange(l.count-8, l.count)).Draw(t, "filler")))
	return drawn
}

func (l law) pool(t *rapid.T) pool {
	prefixed := func(name string) kv {
		entries := kv{}
		drawn := l.tagSet(t, name)
		for i, key := range slices.Sorted(maps.Keys(drawn)) {
			entries[[]string{vmPath, vmDomain}[i%2]+key] = drawn[key]
		}
		return entries
	}
	p := pool{labels: prefixed("label"), annotations: prefixed("annotation"), class: l.tagSet(t, "class")}
	text, _ := json.Marshal(l.tagSet(t, "map"))
	p.annotations[vmTags] = string(text)
	return p
}

func onEachCloud(t *testing.T, property func(*rapid.T, *tags.Rules, law)) {
	for _, rules := range clouds {
		t.Run(rules.Provider, rapid.MakeCheck(func(t *rapid.T) { property(t, rules, laws[rules]) }))
	}
}

func TestOutputIsLegalForItsCloud(t *testing.T) {
	onEachCloud(t, func(t *rapid.T, rules *tags.Rules, l law) {
		want := l.pool(t).plan(rules).Tags(tags.Instance, l.tagSet(t, "own"))
		l.judge(t, want)
		for key := range want {
			if l.lists(l.identity, key) {
				t.Fatalf("the identity key %q is wanted", key)
			}
		}
	})
}

func TestSanitizingTwiceChangesNothing(t *testing.T) {
	onEachCloud(t, func(t *rapid.T, rules *tags.Rules, l law) {
		for typedKey, typedValue := range rapid.MapOf(l.text(), l.text()).Draw(t, "tags") {
			key, value, err := rules.Sanitize(typedKey, typedValue)
			again, valueAgain, errAgain := rules.Sanitize(key, value)
			if again != key || valueAgain != value || err == nil && errAgain != nil {
				t.Fatalf("%q=%q (%v) became %q=%q (%v)", key, value, err, again, valueAgain, errAgain)
			}
			if len([]rune(value)) < len([]rune(norm.NFC.String(typedValue))) && norm.NFC.IsNormalString(strings.ToLower(typedValue)) {
				t.Fatalf("the value %q was cut to %q", typedValue, value)
			}
		}
	})
}

// Go iterates a map in a new order each time, so repeating a call is enough to vary the order.
func TestResultsDoNotDependOnMapOrder(t *testing.T) {
	onEachCloud(t, func(t *rapid.T, rules *tags.Rules, l law) {
		p, own, have := l.pool(t), l.tagSet(t, "own"), l.tagSet(t, "have")
		p.disks = []kv{own}
		results := func() []any {
			plan := p.plan(rules)
			s := declared(plan, keyList(have))
			return []any{plan.Entries, plan.Tags(tags.Instance, own), plan.Launch("m").Tags(tags.Instance, own), s.Stored(),
				s.Diff(s.Target("disk", tags.Disk, own), have), tags.Read(p.labels, p.annotations).Digest()}
		}
		if first, second := results(), results(); !reflect.DeepEqual(first, second) {
			t.Fatalf("first %v\nthen  %v", first, second)
		}
	})
}

func TestADiffTouchesOnlyWhatIsOursAndConverges(t *testing.T) {
	onEachCloud(t, func(t *rapid.T, rules *tags.Rules, l law) {
		p := l.pool(t)
		if rapid.Bool().Draw(t, "nothing refused") {
			p = pool{class: p.plan(rules).Tags(tags.Instance, nil)}
		}
		plan, have := p.plan(rules), kv{}
		drawn := l.tagSet(t, "have")
		for _, key := range slices.Sorted(maps.Keys(drawn)) {
			if l.slots(have) < l.count && !l.lists(slices.Collect(maps.Keys(have)), key) {
				have[key] = drawn[key]
			}
		}
		// An earlier request declared some of the present values, and other values for some of the keys.
		earlier := kv{}
		for _, key := range slices.Sorted(maps.Keys(have)) {
			if value := rapid.SampledFrom([]string{"", have[key], "other"}).Draw(t, "earlier"); value != "" {
				earlier[key] = value
			}
		}
		before := pool{class: earlier}.plan(rules)
		s := declared(plan, declared(before, "").Stored())
		target := s.Target("VM", tags.Instance, nil)
		s.Note([]ledger.Reading{{Target: target, Tags: have}}, true)
		written := func(steps []ledger.Step) []ledger.Step {
			return slices.DeleteFunc(steps, func(step ledger.Step) bool { return step.Hold != "" })
		}

		d, set, removed := s.Diff(target, have), kv{}, kv{}
		for _, step := range written(d.Set) {
			set[step.Key] = step.Value
		}
		for _, step := range written(d.Drop) {
			if _, value, _ := rules.Lookup(before.Tags(tags.Instance, nil), step.Key); value != step.Value {
				t.Fatalf("%q=%q goes, and was never declared; the ledger is %s", step.Key, step.Value, s.Ledger)
			}
			removed[step.Key] = step.Value
		}
		for _, key := range slices.AppendSeq(slices.Collect(maps.Keys(removed)), maps.Keys(set)) {
			if l.lists(l.identity, key) || s.Ledger.Tags[l.fold(key)] == nil {
				t.Fatalf("%q is touched; the ledger is %s", key, s.Ledger)
			}
		}
		if len(removed) > 0 && len(plan.With(tags.Refused)) > 0 {
			t.Fatalf("%q go although an entry is refused", removed)
		}
		next := s.Diff(target, rules.Apply(have, set, removed))
		if slices.ContainsFunc(written(slices.Concat(next.Set, next.Drop)), ledger.Step.Differs) {
			t.Fatalf("after %q and %q there is still %+v", set, removed, next)
		}
	})
}

// keyList returns a ledger in format 1.
func keyList(have kv) string {
	text, _ := json.Marshal(map[string][]string{"vm": slices.Sorted(maps.Keys(have))})
	return string(text)
}

func TestALaunchFitsAndIsClaimed(t *testing.T) {
	onEachCloud(t, func(t *rapid.T, rules *tags.Rules, l law) {
		p := l.pool(t)
		plan := p.plan(rules)
		s := ledger.Open(plan, "", ledger.Situation{Launching: true})
		if s.Declare(start); s.Declare(start) || ledger.Open(plan, s.Stored(), ledger.Situation{}).Declare(start) {
			t.Fatalf("declaring twice changes %s", s.Ledger)
		}
		optional := plan.Launch("m").Optional()
		bare := plan.Launch("m").Without(optional[:rapid.IntRange(0, len(optional)).Draw(t, "left out")])
		for _, born := range []kv{plan.Launch("m").Tags(tags.Instance, nil), bare.Tags(tags.Instance, nil)} {
			if l.slots(born) > l.count {
				t.Fatalf("the launch has %d tags", l.slots(born))
			}
			for key := range p.class {
				if l.lists(l.identity, key) && !l.lists(slices.Collect(maps.Keys(born)), key) {
					t.Fatalf("the launch lacks the identity key %q", key)
				}
			}
			maps.DeleteFunc(born, func(key, _ string) bool { return l.lists(l.identity, key) })
			l.judge(t, born)
			for key, value := range born {
				if e := s.Ledger.Tags[l.fold(key)]; e == nil || !slices.ContainsFunc(e.Values, func(v ledger.Value) bool { return v.Text == value }) {
					t.Fatalf("%q=%q is launched, and missing from %s", key, value, s.Ledger)
				}
			}
		}
	})
}

func TestAnyTwoEditsOfAPrefixAreCaught(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		prefix := []byte(rapid.SampledFrom([]string{vmPath, vmDomain, netPath, netDomain}).Draw(t, "prefix"))
		// Two edits at one place can amount to three.
		first := rapid.IntRange(0, len(prefix)-5).Draw(t, "first")
		for _, at := range []int{rapid.IntRange(first+3, len(prefix)-2).Draw(t, "second"), first} {
			switch letter := rapid.ByteRange('-', 'z').Draw(t, "letter"); rapid.IntRange(0, 3).Draw(t, "edit") {
			case 0:
				prefix = slices.Insert(prefix, at, letter)
			case 1:
				prefix = slices.Delete(prefix, at, at+1)
			case 2:
				prefix[at] = letter
			default:
				prefix[at], prefix[at+1] = prefix[at+1], prefix[at]
			}
		}
		if key := string(prefix) + "team"; len(tags.Read(kv{key: "x"}, nil).Entries) != 1 {
			t.Fatalf("%q is ignored", key)
		}
	})
}
