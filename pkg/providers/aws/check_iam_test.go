package aws_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/awssim"
	"github.com/mcm-driver/mcm-driver/test/tagcaller"
)

// gardenerRole is what the policy that Gardener documents allows of EC2 and of passing roles.
const gardenerRole = `{"Effect":"Allow","Action":["ec2:*","iam:PassRole"],"Resource":"*"}`

func (a *account) attach(kind awssim.PolicyKind, statements ...string) {
	a.cloud.AttachPolicy(kind, `{"Statement":[`+strings.Join(statements, ",")+`]}`)
}

// failures returns the entries of the needed permissions that are not granted, as "name: result for pools", and all their texts.
func failures(report *driver.AccessReport) (entries []string, texts string) {
	for _, p := range report.Permissions {
		if p.Access != driver.Granted && len(p.Uses) > 0 {
			entries = append(entries, fmt.Sprintf("%s%s: %s for %v", p.Name, strings.TrimPrefix(p.Scope, awssim.Region), p.Access, p.Pools))
			texts += p.Detail + ". " + p.Remedy + "\n"
		}
	}
	return entries, texts
}

func (a *account) wantFailures(report *driver.AccessReport, want []string, mentions ...string) {
	a.Helper()
	entries, texts := failures(report)
	equal(a.T, "failures", entries, want)
	for _, mention := range mentions {
		if !strings.Contains(texts, mention) {
			a.Errorf("the report lacks %q:\n%s", mention, texts)
		}
	}
}

func TestGardenersRolePassesEvenWithoutMachinesOrTags(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.attach(awssim.IdentityPolicy, gardenerRole)
	a.wantFailures(a.check(teamOnVolumes, tagcaller.PoolsOf(a.class)), nil)
	a.wantFailures(a.checker()(), nil)
}

func TestAListOfKeysIsJudgedByThePoolsKeysAndStaysAList(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.attach(awssim.IdentityPolicy,
		`{"Effect":"Allow","Action":["ec2:Describe*","ec2:RunInstances","ec2:TerminateInstances","ec2:Modify*","iam:PassRole"],"Resource":"*"}`,
		`{"Effect":"Allow","Action":"ec2:CreateTags","Resource":"*","Condition":{"StringEquals":{"ec2:CreateAction":"RunInstances"}}}`,
		`{"Effect":"Allow","Action":["ec2:CreateTags","ec2:DeleteTags"],"Resource":"*","Condition":{"ForAllValues:StringEquals":{"aws:TagKeys":"team"}}}`)
	m, v := a.adopt("sample"), a.provision(sim.Volume{Name: "sample", Cluster: cluster})
	web := tagcaller.Pool("web", a.class, team, m)
	a.wantFailures(a.check(teamOnVolumes, []driver.Pool{web}, v), nil)
	a.wantFailures(a.check(teamOnVolumes, []driver.Pool{tagcaller.Pool("web", a.class, nil, m)}, v),
		[]string{"ec2:CreateTags: not testable for []", "ec2:DeleteTags: not testable for []"}, "Ask for a tag")

	pools := []driver.Pool{web, tagcaller.Pool("empty", a.class, map[string]string{"team": "red", "env": "qa"})}
	report := a.check(teamOnVolumes, pools, v)
	a.wantFailures(report, []string{"ec2:CreateTags: denied for [empty]", "ec2:DeleteTags: denied for [empty]"}, `refused keys: "env"`)
	a.cloud.AttachPolicy(awssim.IdentityPolicy, report.Grant)
	a.wantFailures(a.check(teamOnVolumes, pools, v), nil)
	equal(t, "a granted key", a.update(ask(m, map[string]string{"env": "qa"})).Reason, driver.Synced)
	equal(t, "any other key", a.update(ask(m, map[string]string{"owner": "us"})).Reason, driver.PermissionDenied)
}

func TestATagThatALaunchNeedsMustComeFromThePoolItsClassOrThePolicy(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.world.Require("cost-center", true)
	m, required := a.adopt("sample"), map[string]string{"cost-center": "4711"}
	a.setTag(a.vmID("sample"), "cost-center", "set by hand")
	tagged := a.class.DeepCopy()
	tagged.ProviderSpec.Raw = a.cloud.Spec(cluster, required)
	pools := []driver.Pool{tagcaller.Pool("by-class", tagged, nil), tagcaller.Pool("by-pool", a.class, required), tagcaller.Pool("by-hand", a.class, team, m)}
	report := a.check("{}", pools)
	a.wantFailures(report, []string{"ec2:RunInstances: denied for [by-hand]"})
	equal(t, "grant, which would lift the condition", report.Grant, "")
	a.wantFailures(a.check(`enforced: {vm: {cost-center: "${pool}"}}`, pools), nil)
}

func TestALaunchIsTestedWithThePoolsPlacement(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	placed := tagcaller.Pool("placed", a.class, nil)
	placed.Annotations = map[string]string{"machine.sapcloud.io/awsPlacement": `{"tenancy":"dedicated"}`}
	a.check("{}", []driver.Pool{tagcaller.Pool("one", a.class, nil), placed, tagcaller.Pool("twin", a.class, nil)})
	var tenancies []string
	for _, form := range a.sent("RunInstances") {
		tenancies = append(tenancies, form.Get("Placement.Tenancy"))
	}
	equal(t, "launches", tenancies, []string{"", "dedicated"})
}

func TestADenialThatNoAllowMendsGetsNoGrant(t *testing.T) {
	t.Parallel()
	const (
		denyKey     = `{"Effect":"Deny","Action":"ec2:DeleteTags","Resource":"*:instance/*","Condition":{"ForAnyValue:StringEquals":{"aws:TagKeys":"team"}}}`
		allButOne   = `{"Effect":"Allow","Action":["ec2:Des*","ec2:C*","ec2:DeleteTags","ec2:M*","ec2:R*","iam:*"],"Resource":"*"}`
		howToDecode = "decode-authorization-message --encoded-message blob-"
	)
	deletion, termination := []string{"ec2:DeleteTags: denied for [web]"}, []string{"ec2:TerminateInstances: denied for [web]"}
	launch := []string{"ec2:RunInstances: denied for [web]", "iam:PassRole: not testable for []", "ec2:CreateTags, at launch: not testable for []"}
	answer := func(action string, status int, code, text string) func(*account) {
		return func(a *account) {
			a.answer(action, func(url.Values) *http.Response { return refusal(status, code, text) })
		}
	}
	for name, c := range map[string]struct {
		setUp          func(*account)
		want, mentions []string
	}{
		"an explicit deny": {func(a *account) { a.attach(awssim.IdentityPolicy, denyKey) }, deletion, []string{"or the identity-based policy", `"team"`, howToDecode}},
		"one of the organization": {func(a *account) { a.attach(awssim.ServiceControlPolicy, gardenerRole, denyKey) },
			deletion, []string{"No Allow overrides", "or the service control policy", howToDecode}},
		"the organization's list": {func(a *account) { a.attach(awssim.ServiceControlPolicy, allButOne) }, termination, []string{"The service control policy has to"}},
		"a boundary":              {func(a *account) { a.attach(awssim.PermissionsBoundary, allButOne) }, termination, []string{"The permissions boundary has to"}},
		"no cause": {answer("TerminateInstances", 403, "UnauthorizedOperation", "You are not authorized to perform this operation. Encoded authorization failure message: a-B_1"),
			termination, []string{"does not say", "--encoded-message a-B_1"}},
		"a tag policy":    {func(a *account) { a.world.Refuse("team", sim.Policy) }, launch, []string{"TagPolicyViolation", "No IAM policy mends"}},
		"no subscription": {answer("RunInstances", 401, "OptInRequired", "In order to use this AWS Marketplace product you need to accept terms"), launch, []string{"OptInRequired"}},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAccount(t)
			check := a.checker()
			a.attach(awssim.IdentityPolicy, gardenerRole)
			c.setUp(a)
			report := check()
			a.wantFailures(report, c.want, c.mentions...)
			equal(t, "grant", report.Grant, "")
		})
	}
}

func TestTheGrantsAreEnoughForThisClusterAndNoOther(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	check := a.checker()
	a.attach(awssim.IdentityPolicy, `{"Effect":"Allow","Action":"s3:*","Resource":"*"}`)
	// Writes are tested once the reads are granted, and a launch names one missing permission at a time.
	for round := 0; round < 4; round++ {
		if grant := check().Grant; grant != "" {
			a.cloud.AttachPolicy(awssim.IdentityPolicy, grant)
		}
	}
	a.wantFailures(check(), nil)
	equal(t, "failures", a.useEverything(), nil)
	equal(t, "a key that no pool had at the check", a.update(ask(a.adopt("later"), map[string]string{"env": "qa"})).Reason, driver.Synced)

	a.class.ProviderSpec.Raw = awssim.Infrastructure{Subnet: "subnet-2", SecurityGroup: "sg-2", InstanceProfile: "nodes"}.Spec("meadow", nil)
	answers := notGranted(a.check("{}", []driver.Pool{tagcaller.Pool("web", a.class, team, a.adopt("stranger"))}))
	for _, name := range []string{"RunInstances", "TerminateInstances", "CreateTags", "DeleteTags", "ModifyNetworkInterfaceAttribute"} {
		equal(t, name+" in another cluster", answers["ec2:"+name], driver.Denied)
	}
}

func TestVolumesAreTestedOncePerSetOfKeys(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.attach(awssim.IdentityPolicy, gardenerRole,
		`{"Effect":"Deny","Action":"ec2:CreateTags","Resource":"*","Condition":{"ForAnyValue:StringEquals":{"aws:TagKeys":"app"}}}`)
	volumes := a.provisionMany(30)
	volumes[29].Claim.Annotations = map[string]string{"provider.gardener.cloud/volume-tags": `{"app":"shop"}`}
	report := a.check("{enforced: {volume: {team: blue}}, claimKeys: [app]}", tagcaller.PoolsOf(a.class), volumes...)
	a.wantFailures(report, []string{"ec2:CreateTags, persistent volumes: denied for []"}, `refused keys: "app"`)
	equal(t, "removals tested, three of them for machines", len(a.sent("DeleteTags")), 3+2)

	a.wantFailures(a.check("enforced: {volume: {app: shop}}", tagcaller.PoolsOf(a.class)),
		[]string{"ec2:CreateTags, persistent volumes: not testable for []"}, "explicit deny", "has a persistent volume")

	a.answer("DescribeVolumes", func(form url.Values) *http.Response {
		if strings.Contains(form.Encode(), volumes[0].id) {
			return refusal(http.StatusInternalServerError, "InternalError", "An internal error has occurred")
		}
		return nil
	})
	equal(t, "failed reads", failedReads(a.check(teamOnVolumes, tagcaller.PoolsOf(a.class), volumes[0])), []string{"the persistent volumes to test on"})
}
