package plan_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/mcm-driver/mcm-driver/internal/plan"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

func against(t *testing.T, o plan.Options, base ...string) plan.Options {
	t.Helper()
	in, err := input(base...)
	if err != nil {
		t.Fatal(err)
	}
	o.Base = &in
	return o
}

func asking(vm string) string {
	return "annotations: {provider.gardener.cloud/vm-tags: '{" + vm + "}'}"
}

func TestTheBaseShowsWhatAnEditDoes(t *testing.T) {
	const moved = "labels: {disk.tag.provider.gardener.cloud/backup: daily}, "
	old, pool := shoot("aws", asking("same: a, team: blue, gone: x, backup: daily")), shoot("aws", moved+asking("same: a, team: red, new: y"))
	old, pool = withExtension(old, ""), withExtension(pool, "")
	_, got, _ := strings.Cut(table(t, build(t, against(t, plan.Options{}, old), pool)), "by Gardener; 15 on the fullest disk\n")
	want := `  Compared with the base:
    removed  instance, nic  backup=daily
    removed  vm             gone=x
    added    vm             new=y
    changed  vm             team=red, was "blue"

1 pool, 0 refusals (0 new); 1 tag added, 1 changed, 2 removed
`
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestTheBaseSaysWhichRemovalsWillNotHappen(t *testing.T) {
	enforcing := policySecret("", "enforced: {vm: {cost: '1'}}")
	pool := func(vm string) string { return deployment(asking(vm)) + class("Azure", "{}") }
	for name, test := range map[string]struct {
		base, input, policy string
		refusals            int
		mention             string
	}{
		"nothing":            {pool("a: b"), pool("a: b"), "", 0, "No tag differs"},
		"case of a key":      {pool("a: b"), pool("A: b"), "", 0, "No tag differs"},
		"doubt":              {pool("a: b"), pool("Name: b"), "", 1, `removed vm a=b (held back: vm-tags key "Name" is refused) new refusal: vm-tags "Name" is refused`},
		"refused new value":  {pool("a: b"), pool("a: " + strings.Repeat("x", 300)), "", 1, "0 changed, 0 removed"},
		"old refusal":        {pool("Name: b"), pool("Name: b, c: d"), "", 1, "1 refusal (0 new); 1 tag added"},
		"missing policy":     {pool("") + enforcing, pool(""), "", 0, "cost=1 (held back: without a readable policy"},
		"emptied policy":     {pool("") + enforcing, pool(""), "{}", 0, "removed vm cost=1 1 pool"},
		"ignored":            {pool("") + enforcing, pool(""), "ignored: [cost]", 0, "cost=1 (held back: the policy ignores the key"},
		"same policy":        {pool(""), pool(""), "enforced: {vm: {cost: '1'}}", 0, "No tag differs"},
		"new pool":           {"", pool("a: b"), "", 0, "The base has no such pool. added vm a=b"},
		"deleted pool":       {shoot("aws", "") + pool(""), pool(""), "", 0, "only in the base: Shoot garden-acme/demo, worker web"},
		"the cluster's copy": {strings.Replace(pool("a: b"), "name: web", "name: web, namespace: ns", 1), pool("a: c"), "", 0, `a=c, was "b"`},
	} {
		t.Run(name, func(t *testing.T) {
			o := against(t, plan.Options{}, test.base)
			if test.policy != "" {
				o.Policy = readPolicy(t, test.policy)
			}
			wantTable(t, build(t, o, test.input), test.refusals, test.mention)
		})
	}
}

func TestAnEditIntroducesOnlyTheFindingsAboutWhatItTouches(t *testing.T) {
	policy, err := policyfile.Parse("{enforced: {vm: {cost: '1'}}, defaults: {vm: {Name: x}}, required: {owner: ''}}")
	if err != nil {
		t.Fatal(err)
	}
	judge := func(workers string) []plan.Finding {
		text, err := yaml.YAMLToJSON([]byte("{metadata: {name: demo, labels: {" + domain + "a: b}}, spec: {provider: {type: aws, workers: [" + workers + "]}}}"))
		if err != nil {
			t.Fatal(err)
		}
		findings, err := plan.JudgeShoot(text, clouds, policy, nil)
		if err != nil {
			t.Fatal(err)
		}
		return findings
	}
	const faults = "labels: {owner: jo, 'a b': c}, machine: {" + domain + "a: b}, "
	web := func(vm string) string { return "{name: web, " + faults + asking(vm) + "}" }
	const db = "{name: db, labels: {owner: al}}"
	for name, test := range map[string]struct{ before, after, want string }{
		"another entry":         {web("cost: 2"), web("cost: 2, a: b"), ""},
		"a worker before it":    {web("cost: 2"), db + "," + web("cost: 2"), ""},
		"a key with a number":   {"{name: db, labels: {owner: al, 'a[1]': x}}", "{name: db, labels: {owner: al, 'a[2]': x}}", `db: spec.provider.workers[0].labels["a[2]"]`},
		"a denied value":        {web("cost: 2"), web("cost: 3"), `web: vm-tags "cost" is denied: the operator's policy enforces "cost=1"`},
		"a refused entry":       {web(""), web(`"aws:x": y`), `web: vm-tags "aws:x" is refused`},
		"still not required":    {"{name: db}", "{name: db, labels: {a: b}}", ""},
		"required and removed":  {db, "{name: db}", `db: the operator's policy requires the tag "owner"`},
		"required on a new one": {db, db + ", {name: new}", `new: the operator's policy requires the tag "owner"`},
	} {
		var got []string
		for _, f := range plan.Introduced(judge(test.before), judge(test.after)) {
			if !f.OfPolicy {
				got = append(got, f.Worker+": "+f.Message)
			}
		}
		if len(got) != min(len(test.want), 1) || !strings.HasPrefix(strings.Join(got, ""), test.want) {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
