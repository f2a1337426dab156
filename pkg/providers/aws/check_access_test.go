package aws_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/access"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
	"github.com/mcm-driver/mcm-driver/test/permissiontable"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/awssim"
	"github.com/mcm-driver/mcm-driver/test/tagcaller"
)

const withPrefixes = `"networkInterfaces":[{"subnetID":"subnet-1","securityGroupIDs":["sg-1"],"ipv6PrefixCount":1}]`

func (c *caller) checkClasses(classes ...*v1alpha1.MachineClass) (*driver.AccessReport, error) {
	return c.driver.CheckAccess(c.Context(), driver.AccessRequest{Secret: c.secret, Pools: tagcaller.PoolsOf(classes...)})
}

func (c *caller) check(policy string, pools []driver.Pool, volumes ...*volume) *driver.AccessReport {
	c.Helper()
	req := driver.AccessRequest{Secret: c.secret, Policy: policyfile.Read(policy), Pools: pools}
	for _, v := range volumes {
		req.Volumes = append(req.Volumes, v.PersistentVolume)
	}
	report, err := c.driver.CheckAccess(c.Context(), req)
	c.must(err)
	return report
}

// checker adds a machine and a persistent volume, and returns a function that checks the permissions on them.
func (a *account) checker() func() *driver.AccessReport {
	m, v := a.adopt("sample"), a.provision(sim.Volume{Name: "sample", Cluster: cluster})
	return func() *driver.AccessReport {
		return a.check(teamOnVolumes, []driver.Pool{tagcaller.Pool("web", a.class, team, m)}, v)
	}
}

// notGranted returns the answer for each needed permission that is not granted, by its name and its scope within the region.
func notGranted(report *driver.AccessReport) map[string]driver.Access {
	answers := map[string]driver.Access{}
	for _, p := range report.Permissions {
		if p.Access != driver.Granted && len(p.Uses) > 0 {
			answers[p.Name+strings.TrimPrefix(p.Scope, awssim.Region)] = p.Access
		}
	}
	return answers
}

func failedReads(report *driver.AccessReport) (names []string) {
	for _, read := range report.Reads {
		if read.Err != nil {
			names = append(names, read.Name)
		}
	}
	return names
}

// useEverything takes a machine and a volume through their lives, and returns the first failure of each use.
func (a *account) useEverything() map[driver.Use]string {
	failures := map[driver.Use]string{}
	m := machine("new")
	_, err := a.create(m)
	if err == nil {
		_, err = a.initialize(m)
	}
	if err == nil {
		err = a.delete(m)
	}
	if err != nil {
		failures[driver.ForLifecycle] = err.Error()
	}
	adopted, v := a.adopt("adopted"), a.provision(sim.Volume{Name: "pv", Cluster: cluster})
	for _, requested := range []map[string]string{team, {}} {
		if resp := a.update(ask(adopted, requested)); resp.Reason != driver.Synced && failures[driver.ForTagging] == "" {
			failures[driver.ForTagging] = resp.Message
		}
	}
	for _, policy := range []string{teamOnVolumes, "{}"} {
		if resp := a.updateVolumes(policy, v)["pv"]; resp.Reason != driver.Synced && failures[driver.ForVolumes] == "" {
			failures[driver.ForVolumes] = resp.Message
		}
	}
	return failures
}

func TestCheckGrantsEverythingAndChangesNothing(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	check := a.checker()
	before := a.world.All()
	report := check()
	equal(t, "not granted", notGranted(report), nil)
	equal(t, "failed reads", failedReads(report), nil)
	equal(t, "grant", report.Grant, "")
	equal(t, "resources are unchanged", reflect.DeepEqual(a.world.All(), before), true)
	counts := a.world.Counts()
	equal(t, "calls other than reads and dry runs", counts.Of()-counts.Of(sim.Read, awssim.DryRun), 0)
}

func TestEachMissingPermissionIsReportedAndBreaksWhatNeedsIt(t *testing.T) {
	t.Parallel()
	uses := map[string][]driver.Use{}
	for _, need := range aws.Needs() {
		if !strings.HasPrefix(need.Permission, "kms:") && !slices.Contains(need.Uses, driver.ForSettings) {
			uses[need.Permission] = access.Uses(uses[need.Permission], need.Uses)
		}
	}
	for permission, want := range uses {
		t.Run(permission, func(t *testing.T) {
			t.Parallel()
			a := newAccount(t)
			a.setSpec(withPrefixes)
			check := a.checker()
			a.cloud.DenyPermission(permission, true)
			report := check()

			var denied, wantDenied []driver.Use
			for _, p := range report.Permissions {
				switch {
				case p.Name == permission && p.Access == driver.Granted, p.Name != permission && p.Access == driver.Denied, p.Access == driver.Unanswered:
					t.Errorf("got %+v", p)
				case p.Access == driver.Denied:
					denied = access.Uses(denied, p.Uses)
				}
			}
			// This one has no dry run.
			if permission != "ec2:AssignIpv6Addresses" {
				wantDenied = want
				var policy struct{ Statement []struct{ Action string } }
				a.must(json.Unmarshal([]byte(report.Grant), &policy))
				equal(t, "actions of the grant", fmt.Sprint(slices.Compact(policy.Statement)), "[{"+permission+"}]")
			}
			equal(t, "uses that are reported as denied", denied, wantDenied)

			failures := a.useEverything()
			equal(t, "uses that break", access.Uses(slices.Collect(maps.Keys(failures))), want)
			for use, message := range failures {
				equal(t, fmt.Sprintf("the failure of %s, %q, names the permission", use, message), strings.Contains(message, permission), true)
			}
		})
	}
}

func TestCheckSendsEachKindOfReadThatTheProviderDoes(t *testing.T) {
	t.Parallel()
	// A read's shape is its action, its parameters and the names of its filters.
	shapes := func(forms []url.Values) map[string]bool {
		found := map[string]bool{}
		for _, form := range forms {
			var parts []string
			for name := range form {
				if regexp.MustCompile(`^Filter\.\d+\.Name$`).MatchString(name) {
					parts = append(parts, form.Get(name))
				} else if !strings.HasPrefix(name, "Filter.") && name != "NextToken" {
					parts = append(parts, name)
				}
			}
			if slices.Sort(parts); strings.HasPrefix(form.Get("Action"), "Describe") && !form.Has("DryRun") {
				found[fmt.Sprint(form.Get("Action"), parts)] = true
			}
		}
		return found
	}
	checked := newAccount(t)
	checked.checker()()

	a := newAccount(t)
	equal(t, "failures", a.useEverything(), nil)
	// A VM that has lost its name is found by its client token, and its renamed parts by their IDs.
	m := a.launch(machine("renamed"))
	a.clearTags(a.ids("renamed")...)
	a.restart(a.options)
	a.launch(ask(machine("renamed"), team))
	a.observe(append(unknownMachines(200), m)...)
	a.updateVolumes("{}", a.provisionMany(201)...)
	equal(t, "shapes of reads", shapes(checked.sent("")), shapes(a.sent("")))
}

func TestCallOutsideTheTableIsNeverSent(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.wantCode(a.provider.CallOutsideTheTable(t.Context()), codes.Internal, "ec2:DescribeTags is not in the provider's table")
	equal(t, "requests", a.sent(""), nil)
}

func TestDocsListThePermissions(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../../docs/reference/aws.md")
	if table := permissiontable.Markdown(aws.Needs()); err != nil || !strings.Contains(string(page), "\n"+table+"\n") {
		t.Errorf("docs/reference/aws.md must contain this table (%v):\n%s", err, table)
	}
}

func TestWhatCannotBeTestedIsNeverGranted(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.cloud.SetDryRunFindsResources(true)
	gone := a.adopt("gone")
	a.cloud.RemoveVM("gone")
	a.setSpec(withPrefixes + `,"blockDevices":[{"ebs":{"volumeSize":50,"volumeType":"gp3","kmsKeyID":"alias/fake"}}]`)
	foreign := a.provision(sim.Volume{Name: "pv", Cluster: "meadow"})
	want := map[string]driver.Access{}
	for _, name := range []string{
		"ec2:CreateTags", "ec2:DeleteTags", "ec2:CreateTags, persistent volumes", "ec2:DeleteTags, persistent volumes",
		"ec2:TerminateInstances", "ec2:ModifyNetworkInterfaceAttribute", "ec2:AssignIpv6Addresses",
		"kms:CreateGrant", "kms:Decrypt", "kms:DescribeKey", "kms:GenerateDataKeyWithoutPlaintext", "kms:ReEncrypt*",
	} {
		want[name] = driver.NotTestable
	}
	report := a.check(teamOnVolumes, []driver.Pool{tagcaller.Pool("web", a.class, team, gone)}, foreign)
	equal(t, "not granted", notGranted(report), want)
	for _, p := range report.Permissions {
		equal(t, "whether "+p.Name+" has a remedy", p.Remedy != "", p.Access != driver.Granted)
	}
}

func TestCheckTellsTaggingAtLaunchFromRetagging(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	check := a.checker()
	a.world.Deny(a.ids("sample")[3], true)
	equal(t, "with a denied NIC", notGranted(check()), map[string]driver.Access{"ec2:CreateTags": driver.Denied, "ec2:DeleteTags": driver.Denied})
	a.world.Deny(a.ids("sample")[3], false)
	a.cloud.DenyAction("CreateTags", true)
	equal(t, "with tags allowed at launch only", notGranted(check()),
		map[string]driver.Access{"ec2:CreateTags": driver.Denied, "ec2:CreateTags, persistent volumes": driver.Denied})
}

func TestEndpointThatIgnoresDryRunGetsNoFurtherWrite(t *testing.T) {
	t.Parallel()
	for _, ignoring := range []string{"DescribeInstances", "CreateTags", "RunInstances"} {
		a := newAccount(t)
		check := a.checker()
		a.answer(ignoring, func(form url.Values) *http.Response {
			if form.Has("DryRun") {
				return response(http.StatusOK, "<Reply/>")
			}
			return nil
		})
		answers := notGranted(check())
		equal(t, "launch", answers["ec2:RunInstances"], driver.NotTestable)
		equal(t, "termination", answers["ec2:TerminateInstances"], driver.NotTestable)
		dryRuns := slices.DeleteFunc(a.sent(""), func(form url.Values) bool { return !form.Has("DryRun") })
		equal(t, "last dry run", dryRuns[len(dryRuns)-1].Get("Action"), ignoring)
	}
}

func TestFailedTestIsNeitherGrantedNorDenied(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	check := a.checker()
	a.fail("TerminateInstances", sim.ServerError, -1)
	a.fail("DescribeImages", sim.ServerError, -1)
	a.answer("DescribeVolumes", func(form url.Values) *http.Response {
		if form.Has("Filter.2.Name") {
			return refusal(http.StatusBadRequest, "InvalidParameterValue", "The filter is invalid")
		}
		return nil
	})
	report := check()
	equal(t, "not granted", notGranted(report), map[string]driver.Access{"ec2:TerminateInstances": driver.Unanswered, "ec2:DescribeImages": driver.Unanswered})
	refused := map[string]bool{}
	for _, read := range report.Reads {
		if read.Err != nil {
			refused[read.Name] = driver.AsError(read.Err).Lasts()
		}
	}
	equal(t, "failed reads, and whether EC2 rejected them", refused, map[string]bool{"persistent volumes by cluster": true, `the image "` + awssim.Image + `"`: false})
}

func TestCheckFailsOnlyIfNothingCanBeTested(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	class := func(name, fields string) *v1alpha1.MachineClass {
		a.class.ProviderSpec.Raw = a.cloud.Spec(cluster, map[string]string{"pool": name})
		a.setSpec(fields)
		a.class.Name = name
		return a.class.DeepCopy()
	}
	first, twin, larger := class("first", ""), class("twin", ""), class("larger", `"machineType":"m5.xlarge"`)
	noRegion, noImage := class("no-region", `"region":""`), class("no-image", `"ami":"","region":"us-east-1"`)
	report, err := a.checkClasses(noRegion, first, first, twin, larger, noImage)
	a.must(err)
	equal(t, "failed reads", failedReads(report), []string{`MachineClass "no-region"`, `MachineClass "no-image"`})
	equal(t, "launch of the good classes", notGranted(report)["ec2:RunInstances"], "")
	equal(t, "launches tested", len(a.sent("RunInstances")), 3)

	a.wantCode(errorOf(a.checkClasses(noRegion)), driver.CodeOf(a.provider.CheckSpec(noRegion.ProviderSpec.Raw)), "providerSpec.region")
	stop := a.fail("DescribeInstances", sim.ServerError, -1)
	a.wantCode(errorOf(a.checkClasses(first)), codes.Unavailable, "InternalError")
	stop()
	a.cloud.RotateCredentials()
	a.wantError(errorOf(a.checkClasses(first)), driver.PermissionDenied, "AuthFailure")
	a.useWorkloadIdentity()
	a.cloud.RotateCredentials()
	a.wantError(errorOf(a.checkClasses(first)), driver.PermissionDenied, "InvalidIdentityToken")
}
