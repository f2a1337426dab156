package aws_test

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/awssim"
)

const (
	moreIOPS   = "root-disk-iops=4000"
	nodesGroup = "sg-00000000000000001"
)

// inPlace has a request for each kind of write: settings, or an edit of the class that is followed.
var inPlace = []struct{ list, from, to, want string }{
	{list: moreIOPS + " root-disk-throughput=125", want: "ModifyVolume Iops=4000 Throughput=125"},
	{list: "data-disk-throughput=300", want: "ModifyVolume Throughput=300"},
	{list: "data-disk-type=io2", want: "ModifyVolume Iops=3000 VolumeType=io2"},
	{list: "root-disk-type=gp2", want: "ModifyVolume VolumeType=gp2"},
	{list: "http-tokens=optional http-hop-limit=3", want: "ModifyInstanceMetadataOptions HttpPutResponseHopLimit=3 HttpTokens=optional"},
	{follow, `"iops":3000`, `"iops":5000`, "ModifyVolume Iops=5000 Throughput=125 VolumeType=gp3"},
	{follow, `"httpTokens":"required"`, `"httpEndpoint":"disabled","httpProtocolIpv6":"enabled"`,
		"ModifyInstanceMetadataOptions HttpEndpoint=disabled HttpProtocolIpv6=enabled HttpPutResponseHopLimit=2"},
	{follow, `"name":"nodes"`, `"name":"other"`, "ReplaceIamInstanceProfileAssociation IamInstanceProfile.Name=other"},
	{follow, `"name":"nodes"`, `"arn":"arn:aws:iam::1:instance-profile/nodes"`,
		"ReplaceIamInstanceProfileAssociation IamInstanceProfile.Arn=arn:aws:iam::1:instance-profile/nodes"},
	{follow, `"ami"`, `"monitoring":true,"ami"`, "MonitorInstances"},
	{follow, nodesGroup, nodesGroup + `","sg-web`, "ModifyNetworkInterfaceAttribute SecurityGroupId.1=" + nodesGroup + " SecurityGroupId.2=sg-web"},
}

func TestEachChangeTakesOneWriteWhateverBecomesOfItsReply(t *testing.T) {
	t.Parallel()
	for _, fault := range []sim.Fault{sim.None, sim.LostReply, sim.LateWrite} {
		for _, row := range inPlace {
			a := newSettingsAccount(t)
			m := a.adopt("m")
			a.edit(row.from, row.to)
			a.world.SetSettingTimes(sim.SettingTimes{Lag: time.Second, CoolDowns: true})
			a.world.FailCalls(sim.SettingWrite, fault)
			if resp := a.settle(m, row.list); resp.Reason == driver.Synced {
				t.Errorf("%s is Synced before a read shows it", row.want)
			}
			a.world.Land()
			a.clock.Step(time.Second)
			a.wantReason(a.apply(m, row.list), driver.Synced)
			equal(t, "accepted", a.accepted(), []string{row.want})
			equal(t, "writes", a.world.Counts().Of(sim.SettingWrite), 1)
		}
	}
}

func TestChangesThatNeedAnotherStart(t *testing.T) {
	t.Parallel()
	a := newSettingsAccount(t)
	a.edit(`"ami"`, `"monitoring":true,"ami"`)
	a.edit(`"gp3","iops":3000,"throughput":125`, `"gp2"`)
	m := a.launch(machine("m"))
	a.cloud.RemoveProfile("m")
	a.edit(`"monitoring":true`, `"monitoring":false`)
	a.edit(`"gp2"`, `"gp3","iops":4000,"throughput":200`)
	a.wantReason(a.apply(m, "root-disk-iops=5000"), driver.NeedsReplacement, "the disk is still gp2")
	a.wantReason(a.settle(m, "root-disk-type=gp3"), driver.Synced)
	a.wantReason(a.settle(m, follow), driver.Synced)
	equal(t, "accepted", a.accepted(), []string{
		"ModifyVolume Iops=4000 Throughput=200 VolumeType=gp3", "AssociateIamInstanceProfile IamInstanceProfile.Name=nodes", "UnmonitorInstances",
	})
	equal(t, "source check", a.sent("ModifyNetworkInterfaceAttribute")[0].Get("SourceDestCheck.Value"), "false")

	a.edit(`"volumeSize":50`, `"volumeSize":100`)
	a.wantReason(a.apply(m, "root-disk-iops=50000"), driver.NeedsReplacement, "only 50 GiB")
}

func TestANewTypeBringsNoUntriedIOPSWithIt(t *testing.T) {
	t.Parallel()
	a := newSettingsAccount(t)
	m := a.launch(machine("m"))
	const list = "root-disk-type=io2 root-disk-iops=9000"
	a.wantReason(a.applyOnly("root-disk-type=io2", list, m)[m.Name], driver.Waiting, "root-disk-iops")
	equal(t, "accepted", a.accepted(), nil)
	a.wantReason(a.settle(m, list), driver.Synced)
	equal(t, "accepted", a.accepted(), []string{"ModifyVolume Iops=9000 VolumeType=io2"})
}

func TestPendingOptionsAndMonitoringAreNotInPlace(t *testing.T) {
	t.Parallel()
	a := newSettingsAccount(t)
	a.edit(`"ami"`, `"monitoring":false,"ami"`)
	m := a.adopt("m")
	a.cloud.SetLag(awssim.Lag{Pending: true})
	equal(t, "differences", a.view(m, follow, false).differences(),
		[]string{"instanceMetadataOptions.httpTokens", "instanceMetadataOptions.httpPutResponseHopLimit", "monitoring"})
}

func TestModificationFromStartToCoolDown(t *testing.T) {
	t.Parallel()
	a := newSettingsAccount(t)
	m := a.adopt("m")
	a.world.SetSettingTimes(sim.SettingTimes{Busy: time.Minute, CoolDowns: true})
	a.wantReason(a.settle(m, moreIOPS), driver.Pending)
	equal(t, "differences by the volume alone", a.view(m, moreIOPS, false).differences(), nil)
	a.wantSettings("m", "root-disk-iops=3000")
	a.clock.Step(time.Minute)
	a.wantReason(a.apply(m, moreIOPS), driver.Synced)
	a.wantSettings("m", moreIOPS)

	a.wantReason(a.apply(m, "root-disk-iops=5000 data-disk-iops=5000"), driver.Pending)
	equal(t, "writes, of which one is for the other disk", len(a.sent("ModifyVolume")), 2)
	for _, iops := range []string{"5000", "6000", "7000"} {
		a.wantError(errorOf(a.view(m, "root-disk-iops="+iops, false).send()), driver.Waiting, "last modification")
		a.clock.Step(awssim.OptimizingTime)
		a.must(errorOf(a.view(m, "root-disk-iops="+iops, false).send()))
		a.clock.Step(time.Minute)
	}
	a.clock.Step(awssim.OptimizingTime)
	a.wantError(errorOf(a.view(m, moreIOPS, false).send()), driver.Waiting, "four modifications in 24 hours")
	a.clock.Step(24 * time.Hour)
	earlier := a.view(m, moreIOPS, false)
	a.must(errorOf(a.view(m, moreIOPS, false).send()))
	a.wantError(errorOf(earlier.send()), driver.Waiting, "last modification")
}

func TestFailedModificationIsReportedAndRepeatedLater(t *testing.T) {
	t.Parallel()
	a := newSettingsAccount(t)
	m := a.adopt("m")
	a.cloud.FailModifications(true)
	a.wantReason(a.settle(m, moreIOPS), driver.CloudError, "EC2 failed to modify disk vol-", "An internal error has occurred")
	a.cloud.FailModifications(false)
	a.must(a.view(m, "root-disk-iops=5000", true).Haves[0].Err)
	a.clock.Step(aws.FailureLifetime)
	a.must(errorOf(a.view(m, moreIOPS, false).send()))
	a.wantReason(a.apply(m, moreIOPS), driver.Synced)
}

func TestOnlyOurSecurityGroupsAreRemoved(t *testing.T) {
	t.Parallel()
	a := newSettingsAccount(t, "old")
	m := a.adopt("m")
	a.cloud.PutEntry("m", "early", true)
	a.wantReason(a.apply(m, follow), driver.Synced)
	a.edit("sg-old", "sg-new")
	a.world.Intercept(sim.Hook{After: func(call sim.Call) {
		if call.Action == "DescribeInstances" {
			a.cloud.PutEntry("m", "late", true)
		}
	}})
	a.wantReason(a.apply(m, follow), driver.Synced)
	equal(t, "groups", a.cloud.Entries("m"), []string{"early", "late", "new"})
	equal(t, "writes", len(a.accepted()), 1)
}

func TestSecurityGroupsAreNeverEmptiedOrWrittenBlindly(t *testing.T) {
	t.Parallel()
	a := newSettingsAccount(t)
	m := a.adopt("m")
	a.edit(nodesGroup, nodesGroup+`","sg-web`)
	v := a.view(m, follow, false)
	removal := func(group string) settings.Write {
		return settings.Write{Want: settings.Want{Field: settings.Field{Item: "0/" + group}, Remove: true}}
	}
	a.wantError(errorOf(v.send(removal(nodesGroup), removal("sg-web"))), driver.InvalidSetting, "at least one")

	stop := a.fail("DescribeNetworkInterfaces", sim.ServerError, -1)
	a.wantError(errorOf(v.send()), driver.Pending, "InternalError")
	stop()
	a.cloud.PutEntry("m", "web", true)
	done, err := v.send()
	a.must(err)
	equal(t, "done, by a read that may be stale", done, false)
	a.hide(a.ids("m")[3])
	a.wantError(errorOf(v.send()), driver.Pending, "visible")
	equal(t, "writes", a.sent("ModifyNetworkInterfaceAttribute"), nil)
}

func TestProfileIsNotReplacedTwice(t *testing.T) {
	t.Parallel()
	a := newSettingsAccount(t)
	m := a.adopt("m")
	a.edit(`"nodes"`, `"other"`)
	v := a.view(m, follow, false)
	a.must(errorOf(v.send()))
	a.must(errorOf(v.send()))
	a.cloud.SetLag(awssim.Lag{Pending: true})
	a.wantError(errorOf(v.send()), driver.Pending, "instance profile")
	equal(t, "writes", len(a.accepted()), 1)
}

func TestRefusalsOfAChange(t *testing.T) {
	t.Parallel()
	for code, want := range map[string]driver.Reason{
		"UnauthorizedOperation": driver.PermissionDenied, "AuthFailure": driver.PermissionDenied,
		"InvalidParameterCombination": driver.InvalidSetting, "UnsupportedOperation": driver.InvalidSetting,
		"MaxIOPSLimitExceeded": driver.CloudError, "VolumeModificationSizeLimitExceeded": driver.CloudError,
		"InvalidVolume.NotFound": driver.Pending, "IncorrectState": driver.Pending, "InternalError": "",
	} {
		a := newSettingsAccount(t)
		v, status := a.view(a.adopt("m"), moreIOPS, false), http.StatusBadRequest
		if want == "" {
			status = http.StatusInternalServerError
		}
		a.answer("ModifyVolume", func(url.Values) *http.Response {
			return refusal(status, code, "Refused. Encoded authorization failure message: volatile")
		})
		failure := a.wantError(errorOf(v.send()), want, code)
		equal(t, "whether "+failure.Message+" changes", strings.Contains(failure.Message, "volatile"), false)
		equal(t, "requests", len(a.sent("ModifyVolume")), 1)
	}
	for from, to := range map[string]string{nodesGroup: "sg-gone", "nodes": "gone"} {
		a := newSettingsAccount(t)
		m := a.adopt("m")
		a.cloud.Forget(to)
		a.edit(`"`+from+`"`, `"`+to+`"`)
		a.wantReason(a.apply(m, follow), driver.InvalidSetting, to)
	}
}

func TestOnlyTheMachinesOwnDisksAndInterfacesChange(t *testing.T) {
	t.Parallel()
	a := newSettingsAccount(t)
	m := a.adopt("m")
	a.cloud.AttachVolume("m")
	a.cloud.AttachVolumeByHand("m", "/dev/sdg")
	a.cloud.AttachInterface("m")
	a.cloud.AttachInterfaceByHand("m")
	a.clearTags(a.ids("m")[1:]...)
	disk := `"ebs":{"volumeSize":20,"volumeType":"gp3"}}`
	a.edit(`],"networkInterfaces"`, `,{"deviceName":"/dev/xvdaa",`+disk+`,{"deviceName":"/dev/sdg",`+disk+`],"networkInterfaces"`)
	a.edit(`],"instanceMetadataOptions"`, strings.Repeat(`,{"subnetID":"s","securityGroupIDs":["sg-web"]}`, 2)+`],"instanceMetadataOptions"`)
	a.wantReason(a.settle(m, "data-disk-iops=4000 "+follow), driver.NeedsReplacement, `"/dev/xvdaa"`, `"/dev/sdg"`)
	a.wantSettings("m", "data-disk-iops=4000 root-disk-iops=3000")
	equal(t, "writes", a.world.Counts().Of(sim.SettingWrite, sim.Other), 1)
}

func TestWhatIsNotReadIsNeverTakenForADifference(t *testing.T) {
	t.Parallel()
	const both = moreIOPS + " http-hop-limit=3"
	for _, action := range []string{"DescribeVolumes", "DescribeVolumesModifications"} {
		a := newSettingsAccount(t)
		a.cloud.DenyAction(action, true)
		a.wantReason(a.apply(a.adopt("m"), both), driver.PermissionDenied, "ec2:"+action+" ")
		a.wantSettings("m", "root-disk-iops=3000 http-hop-limit=3")
	}
	a := newSettingsAccount(t)
	m := a.adopt("m")
	a.hide(a.ids("m")[1])
	a.wantReason(a.apply(m, follow), driver.Pending, "to become visible")
	m = a.adopt("n")
	a.cloud.SetLag(awssim.Lag{Interfaces: true})
	a.wantReason(a.apply(m, follow), driver.Pending, "to become visible")

	elsewhere, dead := machine("elsewhere"), a.adopt("dead")
	elsewhere.Spec.ProviderID = "aws:///us-east-1/i-0"
	a.cloud.CrashVM("dead")
	results := a.applyAll("http-hop-limit=2", elsewhere, dead, m)
	a.wantReason(results["elsewhere"], driver.CloudError, "us-east-1")
	a.wantReason(results["dead"], driver.VMNotFound, "Server.InternalError")
	a.wantReason(results["n"], driver.Synced)
	equal(t, "accepted", a.accepted(), nil)
}

func TestCallsForTheSettingsOfAFleet(t *testing.T) {
	t.Parallel()
	a := newSettingsAccount(t)
	machines := a.fleet(1000, nil)
	pass := func(list string, reason driver.Reason, want map[string]int) {
		t.Helper()
		results := a.applyAll(list, machines...)
		equal(t, "another reason than "+string(reason), slices.ContainsFunc(machines, func(m *v1alpha1.Machine) bool { return results[m.Name].Reason != reason }), false)
		equal(t, "calls for "+list, a.calls(), want)
	}
	pass("http-hop-limit=2", driver.Synced, map[string]int{"DescribeInstances": 1})
	pass(follow, driver.Synced, map[string]int{"DescribeInstances": 1, "DescribeVolumes": 5})
	pass(moreIOPS, driver.Pending, map[string]int{"DescribeInstances": 1, "DescribeVolumes": 5, "DescribeVolumesModifications": 5, "ModifyVolume": 1000})
	pass(moreIOPS, driver.Synced, map[string]int{"DescribeInstances": 1, "DescribeVolumes": 5, "DescribeVolumesModifications": 5})
}

func TestSimulatorRecordsDisruptionsAndCountsEmptyModifications(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.adopt("m")
	a.world.SetClock(a.clock.Now)
	a.world.SetSettingTimes(sim.SettingTimes{CoolDowns: true})
	api, ids := a.otherClient(a.options.Endpoint), a.ids("m")
	a.must(errorOf(api.RebootInstances(t.Context(), &ec2.RebootInstancesInput{InstanceIds: ids[:1]})))
	a.must(errorOf(api.DetachVolume(t.Context(), &ec2.DetachVolumeInput{VolumeId: &ids[1]})))
	equal(t, "disruptions", a.world.Disruptions(), []string{"m: rebooted", "m: a volume was detached"})
	for i := range 5 {
		_, err := api.ModifyVolume(t.Context(), &ec2.ModifyVolumeInput{VolumeId: &ids[1], Iops: new(int32(3000))})
		equal(t, "over the limit", err != nil && strings.Contains(err.Error(), "VolumeModificationRateExceeded"), i == 4)
		a.clock.Step(awssim.OptimizingTime)
	}
	equal(t, "empty", a.world.SettingChanges()[3].Empty, true)
}
