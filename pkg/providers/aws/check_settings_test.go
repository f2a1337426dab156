package aws_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/awssim"
	"github.com/mcm-driver/mcm-driver/test/tagcaller"
)

func (c *caller) checkSettings(list string, machines ...*v1alpha1.Machine) *driver.AccessReport {
	pool := tagcaller.Pool("web", c.class, nil, machines...)
	pool.Annotations = annotationsFor(list)
	return c.check("{}", []driver.Pool{pool})
}

// ofSettings returns the answer for each permission that settings need.
func ofSettings(report *driver.AccessReport) map[string]driver.Access {
	answers := map[string]driver.Access{}
	for _, p := range report.Permissions {
		if slices.Contains(p.Uses, driver.ForSettings) {
			answers[p.Name] = p.Access
		}
	}
	return answers
}

func TestCheckDemandsOnlyWhatAPoolsSettingsNeed(t *testing.T) {
	t.Parallel()
	a := newSettingsAccount(t)
	m := a.adopt("m")
	for list, want := range map[string]string{
		"":                     "",
		"http-tokens=optional": "ec2:DescribeInstances ec2:ModifyInstanceMetadataOptions",
		moreIOPS:               "ec2:DescribeInstances ec2:DescribeVolumes ec2:DescribeVolumesModifications ec2:ModifyVolume",
	} {
		equal(t, "permissions for "+list, slices.Sorted(maps.Keys(ofSettings(a.checkSettings(list, m)))), strings.Fields(want))
	}
	equal(t, "dry run", a.sent("ModifyVolume")[0].Get("Iops"), "4000")
	report := a.checkSettings(follow+" "+moreIOPS, m)
	equal(t, "failed reads", failedReads(report), nil)
	equal(t, "not granted", notGranted(report),
		map[string]driver.Access{"ec2:AssociateIamInstanceProfile": driver.NotTestable, "ec2:ReplaceIamInstanceProfileAssociation": driver.NotTestable})
	a.cloud.SetDryRunFindsResources(true)
	equal(t, "without a machine", ofSettings(a.checkSettings(moreIOPS))["ec2:ModifyVolume"], driver.NotTestable)
	counts := a.world.Counts()
	equal(t, "calls other than reads and dry runs", counts.Of()-counts.Of(sim.Read, awssim.DryRun), 0)
}

func TestEachMissingPermissionOfSettingsIsReportedAndBreaksThem(t *testing.T) {
	t.Parallel()
	for _, need := range aws.Needs() {
		if !slices.Contains(need.Uses, driver.ForSettings) {
			continue
		}
		t.Run(need.Permission, func(t *testing.T) {
			t.Parallel()
			a := newSettingsAccount(t)
			on, off := `"monitoring":true`, `"monitoring":false`
			if need.Permission == "ec2:UnmonitorInstances" {
				on, off = off, on
			}
			a.setSpec(off)
			m := a.launch(machine("m"))
			a.setSpec(on + `,"iam":{"name":"other"}`)
			a.edit(nodesGroup, "sg-web")
			if need.Permission == "ec2:AssociateIamInstanceProfile" {
				a.cloud.RemoveProfile("m")
			}
			a.cloud.DenyPermission(need.Permission, true)
			list, want := follow+" http-hop-limit=3 "+moreIOPS, driver.Denied
			if strings.HasSuffix(need.Permission, "Profile") || strings.HasSuffix(need.Permission, "Association") {
				want = driver.NotTestable
			}
			equal(t, "answer", ofSettings(a.checkSettings(list, m))[need.Permission], want)
			a.wantReason(a.apply(m, list), driver.PermissionDenied, need.Permission)
		})
	}
}

func TestGrantForSettingsIsEnough(t *testing.T) {
	t.Parallel()
	a := newSettingsAccount(t)
	m := a.adopt("m")
	a.cloud.PutEntry("m", "foreign", true)
	a.setSpec(`"monitoring":true`)
	a.edit(nodesGroup, "sg-web")
	a.cloud.AttachPolicy(awssim.IdentityPolicy, `{"Statement":[{"Effect":"Allow","Action":"ec2:DescribeInstances","Resource":"*"}]}`)
	list := follow + " http-hop-limit=3 " + moreIOPS
	// The volumes can be tested only once they can be read.
	for range 2 {
		a.cloud.AttachPolicy(awssim.IdentityPolicy, a.checkSettings(list, m).Grant)
	}
	a.wantReason(a.settle(m, list), driver.Synced)
	equal(t, "writes", len(a.accepted()), 4)
}
