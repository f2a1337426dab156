package require_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/mcm-driver/mcm-driver/internal/require"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp/gcptags"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

func parse(t *testing.T, text string) require.Requirement {
	t.Helper()
	requirements, err := require.Parse([]string{text})
	if err != nil {
		t.Fatal(err)
	}
	return requirements[0]
}

func gcpPlan() *tags.Plan {
	request := tags.Read(nil, map[string]string{
		tags.MapAnnotation:            `{Cost.Center: "R&D", owner: jo@example.com, empty: "", env: test, long: ` + strings.Repeat("x", 64) + `}`,
		tags.Instance.MapAnnotation(): "role: web",
		tags.Disk.MapAnnotation():     "backup: daily",
	})
	class := tags.Class{
		Tags:  map[string]string{"env": "prod", "unit": "a", "long": "x", "name": "demo", "tier": "gold"},
		Disks: []map[string]string{nil, {"tier": "iron"}}, Network: []string{"web"},
	}
	return tags.NewPlan(gcptags.Rules, request, class, tags.Operator{})
}

func TestAPlanAndTheResourcesThatFollowItGiveTheSameAnswer(t *testing.T) {
	p := gcpPlan()
	for text, want := range map[string]string{
		"Cost.Center": "", "Cost.Center=R&D": "", "cost_center=r_d": "", "empty=": "", "unit=a": "", "env=test": "", "name": "", "tier": "",
		`owner=~.+@example\.com`: "", "owner=~jo_example_com": "", "env=~t|test": "", "tier=~gold|iron": "",
		"empty":       `it is "" on the VM and must not be empty`,
		"env=prod":    `it is "test" on the VM and must be "prod"`,
		"unit=":       `it is "a" on the VM and must be ""`,
		"env=~tes":    "must match tes",
		"env=~es.":    "must match es.",
		"tier=gold":   `it is "iron" on a disk`,
		"role":        "it is missing on a disk",
		"backup":      "it is missing on the VM",
		"team":        `the tag "team" is required: it is missing`,
		"team=~.*":    "it is missing",
		"web":         "it is missing",
		"long":        `vm-tags key "long" is refused`,
		"env=test=no": `must be "test=no"`,
	} {
		r := parse(t, text)
		if got := r.CheckPlan(p); !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%s: the plan gives %q, want %q", text, got, want)
		}
		inCloud := func(kind tags.Kind, own map[string]string) string {
			actual := p.ReservedTags("m", own)
			maps.Copy(actual, p.Tags(kind, own))
			return r.CheckResource(p, kind, actual)
		}
		if got := inCloud(tags.Instance, nil) + inCloud(tags.Disk, nil) + inCloud(tags.Disk, map[string]string{"tier": "iron"}); (got == "") != (want == "") {
			t.Errorf("%s: the resources give %q, and the plan %q", text, got, want)
		}
	}
}

func TestAResourceIsJudgedByWhatItHas(t *testing.T) {
	p, r := gcpPlan(), parse(t, `owner=~.+@example\.com`)
	if got, want := r.CheckResource(p, tags.Disk, map[string]string{"owner": "nobody"}), `the tag "owner" is required: it is "nobody" and must match .+@example\.com`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := r.CheckResource(p, tags.NIC, nil); got != "" {
		t.Errorf("a NIC need not have the tag: %s", got)
	}
	if got := parse(t, "theirs=1").CheckResource(p, tags.Instance, map[string]string{"theirs": "1"}); got != "" {
		t.Errorf("another writer's tag counts: %s", got)
	}
}

func TestTheNameThatTheDriverSetsCounts(t *testing.T) {
	if got := parse(t, "Name").CheckPlan(tags.NewPlan(awstags.Rules, tags.Request{}, tags.Class{}, tags.Operator{})); got != "" {
		t.Error(got)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"": "has no key", "=a": "has no key", "a=~": "has no pattern", "a=~(": "not a regular expression", tags.VMPathPrefix + "team=a": `own key, "team"`,
	} {
		if _, err := require.Parse([]string{text}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestANearMissIsNamed(t *testing.T) {
	p := tags.NewPlan(awstags.Rules, tags.Read(nil, map[string]string{tags.MapAnnotation: "{Owner: a, CostCenter: b, enivronment: c, team: d}"}), tags.Class{}, tags.Operator{})
	for key, near := range map[string]string{"owner": "Owner", "cost-center": "CostCenter", "environment": "enivronment", "term": "", "backup": ""} {
		r := parse(t, key)
		for _, got := range []string{r.CheckPlan(p), r.CheckResource(p, tags.Disk, p.Tags(tags.Disk, nil))} {
			if _, named, _ := strings.Cut(got, `; there is "`); !strings.Contains(got, "it is missing") || strings.Split(named, `"`)[0] != near {
				t.Errorf("%s: got %q, want the near miss %q", key, got, near)
			}
		}
	}
}
