package aws_test

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

// change returns a change to every resource in the account.
func (a *account) change(set, remove map[string]string) driver.Change {
	change := driver.Change{Set: set, Remove: remove}
	for _, r := range a.world.All() {
		change.Resources = append(change.Resources, driver.Resource{Kind: driver.Kind(r.Kind.String()), Name: r.ID})
	}
	return change
}

func (a *account) write(change driver.Change) error {
	return errorOf(a.open().Write(a.Context(), change))
}

// fill adds someone else's tags until the resource has 50.
func (a *account) fill(id string) {
	a.world.EditTags(id, func(tags map[string]string) {
		for len(tags) < 50 {
			tags[fmt.Sprint("filler", len(tags))] = ""
		}
	})
}

func TestOneWriteTakesAWholeBatch(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.fleet(a.open().BatchSize()/4, nil)
	a.must(a.write(a.change(team, nil)))
	equal(t, "tagged", strings.Count(valuesOf(a.world.All(), "team"), "blue"), 500)
	equal(t, "calls", a.world.Counts().Of(), 1)
}

func TestRemovalSparesEveryOtherValue(t *testing.T) {
	t.Parallel()
	for ours, want := range map[string]string{"ours": "-  theirs -", "": "ours - theirs -"} {
		a := newAccount(t)
		a.adopt("m")
		for i, value := range []string{"ours", "", "theirs"} {
			a.setTag(a.ids("m")[i], "cost", value)
		}
		a.must(a.write(a.change(nil, map[string]string{"cost": ours})))
		equal(t, "cost", valuesOf(a.world.Resources("m"), "cost"), want)
		equal(t, "Name", valuesOf(a.world.Resources("m"), "Name"), "m m m m")
	}
}

func TestMalformedChangeIsNeverSent(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.adopt("m")
	unknownKind := a.change(team, nil)
	unknownKind.Resources[1].Kind = driver.NetworkTags
	for _, change := range []driver.Change{
		a.change(nil, nil), a.change(nil, map[string]string{}), a.change(nil, map[string]string{"": ""}), a.change(team, team), unknownKind,
	} {
		a.wantError(a.write(change), "")
		a.wantError(a.open().Check(t.Context(), change), "")
	}
	equal(t, "requests", a.sent(""), nil)
}

func TestRefusalSaysWhetherATagMayBeTheCause(t *testing.T) {
	t.Parallel()
	for name, row := range map[string]struct {
		spoil      func(*account)
		reason     driver.Reason
		words      string
		tagRefusal bool
	}{
		"tag policy":      {func(a *account) { a.world.RefuseValue("team", "blue", sim.Policy) }, driver.PolicyDenied, "TagPolicyViolation", true},
		"invalid key":     {func(a *account) { a.world.Refuse("team", sim.Invalid) }, driver.InvalidTag, "'team'", true},
		"denied action":   {func(a *account) { a.cloud.DenyAction("CreateTags", true) }, driver.PermissionDenied, "ec2:CreateTags failed", true},
		"denied resource": {func(a *account) { a.world.Deny(a.vmID("m"), true) }, driver.PermissionDenied, "UnauthorizedOperation", true},
		"full resource":   {func(a *account) { a.fill(a.vmID("m")) }, driver.TagLimitExceeded, "TagLimitExceeded", false},
		"bad credentials": {func(a *account) { a.cloud.RotateCredentials() }, driver.PermissionDenied, "AuthFailure", false},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAccount(t)
			a.adopt("m")
			row.spoil(a)
			refused := a.wantError(a.write(a.change(team, nil)), row.reason, row.words)
			equal(t, "a tag may be the cause", refused.TagRefusal, row.tagRefusal)
			equal(t, "team", valuesOf(a.world.All(), "team"), "- - - -")
		})
	}
}

func TestRefusalReadsTheSameWhicheverResourceIsTried(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.adopt("m")
	texts := map[string]bool{}
	for _, r := range a.change(team, nil).Resources {
		a.world.Deny(r.Name, true)
		texts[a.wantError(a.write(driver.Change{Resources: []driver.Resource{r}, Set: team}), driver.PermissionDenied).Message] = true
	}
	if len(texts) != 1 {
		t.Errorf("got the texts %v, want one", texts)
	}
}

func TestMissingResourcesAreNamedAndOnlyAVMIsGivenUp(t *testing.T) {
	t.Parallel()
	for position, reason := range map[int]driver.Reason{0: driver.VMNotFound, 1: driver.Pending, 3: driver.Pending} {
		a := newAccount(t)
		a.fleet(3, nil)
		missing := []string{a.ids("m0")[position], a.ids("m2")[position]}
		slices.Sort(missing)
		a.hide(missing[0])
		a.hide(missing[1])
		failed := a.wantError(a.write(a.change(team, nil)), reason, ".NotFound")
		equal(t, "culprits", failed.Culprits, missing)
		equal(t, "a tag may be the cause", failed.TagRefusal, false)
		equal(t, "the text names a resource", strings.Contains(failed.Message, missing[0]), false)
	}
}

func TestUnknownOutcomeIsNeitherRefusedNorPostponed(t *testing.T) {
	t.Parallel()
	for _, fault := range []sim.Fault{sim.ServerError, sim.LostReply, sim.LateWrite} {
		a := newAccount(t)
		a.adopt("m")
		a.fail("CreateTags", fault, 1)
		failed := a.wantError(a.write(a.change(team, nil)), "", "ec2:CreateTags failed")
		equal(t, "names an address", strings.Contains(failed.Message, "127.0.0.1"), false)
		equal(t, "calls", len(a.sent("CreateTags")), 1)
	}
	a := newAccount(t)
	a.adopt("m")
	a.refuse("CreateTags", http.StatusBadGateway, "InvalidParameterValue")
	a.wantError(a.write(a.change(team, nil)), "")
}

func TestThrottledWriteIsSentAgain(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.adopt("m")
	a.fail("CreateTags", sim.Throttle, 1)
	a.must(a.write(a.change(team, nil)))
	equal(t, "team", valuesOf(a.world.All(), "team"), "blue blue blue blue")
}

func TestCancellingStopsOnlyTheWritesThatAreNotSent(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.adopt("m")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	a.answer("CreateTags", func(url.Values) *http.Response {
		cancel()
		return nil
	})
	a.must(errorOf(a.open().Write(ctx, a.change(team, nil))))
	a.wantError(errorOf(a.open().Write(ctx, a.change(nil, team))), driver.Pending)
	equal(t, "team", valuesOf(a.world.All(), "team"), "blue blue blue blue")
}

func TestCheckAsksAboutEachRightAndWritesNothing(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.adopt("m")
	add, remove := a.change(team, nil), a.change(nil, map[string]string{"Name": "m"})
	// The room is made only after the check.
	a.fill(a.vmID("m"))
	a.must(a.open().Check(t.Context(), add))

	a.cloud.DenyAction("CreateTags", true)
	a.wantError(a.open().Check(t.Context(), add), driver.PermissionDenied, "ec2:CreateTags")
	a.must(a.open().Check(t.Context(), remove))
	a.cloud.DenyAction("DeleteTags", true)
	a.wantError(a.open().Check(t.Context(), remove), driver.PermissionDenied, "ec2:DeleteTags")

	equal(t, "team", valuesOf(a.world.All(), "team"), "- - - -")
	equal(t, "Name", valuesOf(a.world.All(), "Name"), "m m m m")
}

func TestCheckReportsATagPolicyIfEC2AppliesIt(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.adopt("m")
	a.world.Refuse("team", sim.Policy)
	a.must(a.open().Check(t.Context(), a.change(team, nil)))
	a.cloud.SetDryRunChecksTags(true)
	a.wantError(a.open().Check(t.Context(), a.change(team, nil)), driver.PolicyDenied)
}
