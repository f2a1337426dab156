package aws_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"sigs.k8s.io/yaml"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/fieldtable"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

func TestEveryFieldIsInOneRowAndInTheDocs(t *testing.T) {
	t.Parallel()
	equal(t, "faults", fieldtable.Faults(aws.FieldTable), nil)
	page, err := os.ReadFile("../../../docs/reference/aws.md")
	if table := fieldtable.Markdown(aws.FieldTable); err != nil || !strings.Contains(string(page), "\n"+table+"\n") {
		t.Errorf("docs/reference/aws.md must contain this table (%v):\n%s", err, table)
	}
}

func (a *account) useClassIn(file string) {
	a.Helper()
	manifests, err := os.ReadFile(file)
	a.must(err)
	documents := strings.Split(string(manifests), "\n---\n")
	a.must(yaml.Unmarshal([]byte(documents[slices.IndexFunc(documents, func(d string) bool { return strings.Contains(d, "\nproviderSpec:") })]), a.class))
}

func TestNewVMHasNoDifferenceFromItsClass(t *testing.T) {
	t.Parallel()
	for file, ofUpstream := range map[string][]string{
		"testdata/gardener.yaml": nil, "../../../kubernetes/examples/aws/machineclass.yaml": nil,
		// This class asks for the monitoring that upstream never turned on.
		"testdata/all-fields.yaml": {"monitoring"},
	} {
		a := newSettingsAccount(t)
		a.useClassIn(file)
		m := a.launch(machine("ours"))
		a.must(errorOf(a.initialize(m)))
		equal(t, "differences of our VM from "+file, a.view(m, follow, true).differences(), nil)
		equal(t, "differences of upstream's VM from "+file, a.view(a.adopt("theirs"), follow, true).differences(), ofUpstream)
	}
}

func TestEditsThatNoRunningVMFollows(t *testing.T) {
	t.Parallel()
	a := newSettingsAccount(t)
	a.useClassIn("testdata/all-fields.yaml")
	a.edit(`"monitoring":true`, `"monitoring":false`)
	m, original := a.adopt("m"), a.class.ProviderSpec.Raw
	for _, row := range [][3]string{
		{`"m6a.4xlarge"`, `"m6a.8xlarge"`, `machineType (has "m6a.4xlarge", wants "m6a.8xlarge")`},
		{`"volumeSize":80`, `"volumeSize":90`, `volumeSize[/root] (has "80", wants "90")`},
		{`"iops":1000`, `"iops":1000,"encrypted":true`, "encrypted[/dev/sdf]"},
		{`"snap-0`, `"snap-1`, "snapshotID[/dev/sdf]"},
		{`"deleteOnTermination":false`, `"deleteOnTermination":true`, "deleteOnTermination[/dev/sdf]"},
		{`"/dev/sdf"`, `"/dev/sdg"`, `no disk of its own at "/dev/sdg"`},
		{`"deviceIndex":1`, `"deviceIndex":2`, "no network interface of its own at index 1.2"},
		{`"efa-only"`, `"efa"`, "interfaceType[1.1]"},
		{`"deleteOnTermination":true,"description"`, `"deleteOnTermination":false,"description"`, "networkInterfaces.deleteOnTermination[0]"},
		{`"capacity-block"`, `"on-demand"`, "instanceMarketOptions"},
		{`"coreCount":8`, `"coreCount":4`, "coreCount"},
		{`"threadsPerCore":1`, `"threadsPerCore":2`, "threadsPerCore"},
		{`"cr-0`, `"cr-1`, "capacityReservation"},
		{`"pg-0`, `"pg-1`, "groupId"},
		{`"h-0`, `"h-1`, "hostId"},
		{`"partitionNumber":2`, `"partitionNumber":3`, "partitionNumber"},
		{`"hostId":"h-00000000000000001","partitionNumber":2,"tenancy":"host"`, `"tenancy":"dedicated"`, "tenancy"},

		{`"volumeSize":80`, `"volumeSize":70`},
		{`"encrypted":true`, `"encrypted":false`},
		{`"srcAndDstChecksEnabled":false`, `"srcAndDstChecksEnabled":true`},
		{`"ami-1`, `"ami-2`},
		{`"fake-key-pair"`, `"other"`},
		{`"arn":"arn:aws:iam::000000000000:instance-profile/fake-nodes"`, `"name":"Fake-Nodes"`},
	} {
		a.class.ProviderSpec.Raw = original
		a.edit(row[0], row[1])
		a.restart(a.options)
		clear(m.Annotations)
		if resp := a.apply(m, follow); row[2] == "" {
			a.wantReason(resp, driver.Synced)
		} else {
			a.wantReason(resp, driver.NeedsReplacement, row[2])
		}
	}
	equal(t, "writes", a.world.Counts().Of(sim.SettingWrite, sim.Other), 0)
}

func TestSettingsThatAClassCannotTake(t *testing.T) {
	t.Parallel()
	const gp2, gp3 = `"volumeType":"gp2","volumeSize":20`, `"volumeType":"gp3","volumeSize":20`
	for _, row := range []struct{ root, list, unfit, why string }{
		{gp2, "root-disk-iops=4000", "root-disk-iops", "the root disk is gp2, which has no IOPS to set; set root-disk-type to gp3"},
		{gp2, "root-disk-type=gp3 root-disk-iops=4000 root-disk-throughput=1000", "", ""},
		{gp3 + `,"iops":4000,"throughput":200`, "root-disk-type=gp2", "", ""},
		{gp3, "root-disk-type=io2", "root-disk-type", "takes 100 to 20000 IOPS as io2 of 20 GiB; set root-disk-iops"},
		{gp3, "root-disk-type=io2 root-disk-iops=500 root-disk-throughput=125", "root-disk-throughput", "is io2, which has no throughput"},
		{gp3, "root-disk-iops=10001 root-disk-throughput=750", "root-disk-iops", "takes 3000 to 10000 IOPS"},
		{gp3, "root-disk-iops=2999", "root-disk-iops", "takes 3000 to 10000 IOPS"},
		{gp3, "root-disk-iops=4000 root-disk-throughput=1001", "root-disk-throughput", "at most 1000 MiB/s with 4000 IOPS"},
		{gp3 + `,"iops":8000,"throughput":2000`, "root-disk-iops=4000", "root-disk-iops", "lower root-disk-throughput"},
		{`"volumeType":"gp2","volumeSize":2`, "root-disk-type=io1 root-disk-iops=100", "root-disk-iops root-disk-type", "has 2 GiB, and io1 takes 4 to"},
		{gp3, "data-disk-iops=4000 http-tokens=required", "data-disk-iops", "the class has no such disk"},
	} {
		a := newSettingsAccount(t)
		a.setSpec(`"blockDevices":[{"ebs":{` + row.root + `}}]`)
		values := valuesIn(row.list)
		spec, err := a.provider.EffectiveSpec(a.class.ProviderSpec.Raw, values)
		a.must(err)
		equal(t, "unfit of "+row.list, slices.Sorted(maps.Keys(spec.Unfit)), strings.Fields(row.unfit))
		for name, why := range spec.Unfit {
			equal(t, fmt.Sprintf("%q holds %q", why, row.why), strings.Contains(why, row.why), true)
			delete(values, name)
		}
		without, err := a.provider.EffectiveSpec(a.class.ProviderSpec.Raw, values)
		a.must(err)
		equal(t, "the spec without them", string(spec.Raw), string(without.Raw))
	}
}

// The simulator has EBS's limits in a table of its own.
func TestWhatFitsIsLaunchedAndReachesRunningVMs(t *testing.T) {
	t.Parallel()
	random, a, fitted := rand.New(rand.NewPCG(1, 2)), newSettingsAccount(t), 0
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	for i := range 60 {
		disk := func() string {
			return pick(`"volumeType":"gp2"`, `"volumeType":"gp3"`, `"volumeType":"gp3","iops":3000,"throughput":700`, `"volumeType":"io1","iops":200`) +
				`,"volumeSize":` + pick("4", "20", "200")
		}
		a.setSpec(`"blockDevices":[{"deviceName":"/root","ebs":{` + disk() + `}},{"deviceName":"/dev/sdf","ebs":{` + disk() + `}}]`)
		list := pick("", "root-disk-type=gp2", "root-disk-type=gp3", "root-disk-type=io2") + pick("", " data-disk-type=gp3", " data-disk-type=io1", " data-disk-type=st1") +
			pick("", " http-tokens=optional") + pick("", " http-hop-limit=64")
		for _, prefix := range []string{" root-disk-", " data-disk-"} {
			list += pick("", prefix+"iops=100", prefix+"iops=3000", prefix+"iops=10000", prefix+"iops=90000") + pick("", prefix+"throughput=125", prefix+"throughput=2000")
		}
		spec, err := a.provider.EffectiveSpec(a.class.ProviderSpec.Raw, valuesIn(list))
		a.must(err)
		fit := strings.Join(slices.DeleteFunc(strings.Fields(list), func(entry string) bool { return spec.Unfit[strings.Split(entry, "=")[0]] != "" }), " ")
		fitted += strings.Count(fit, "disk")

		launched, running := a.launch(asking(fmt.Sprint("new", i), list)), a.adopt(fmt.Sprint("old", i))
		a.must(errorOf(a.initialize(launched)))
		a.settle(running, list)
		for _, name := range []string{launched.Name, running.Name} {
			a.wantSettings(name, fit)
		}
		equal(t, "differences of a new VM with "+list, a.view(launched, list+" "+follow, true).differences(), nil)
		equal(t, "differences of an old VM with "+list, a.view(running, list+" "+follow, true).differences(), nil)
	}
	equal(t, "launches", len(a.sent("RunInstances")), 60)
	equal(t, "many disk settings fitted", fitted > 60, true)
}

func TestRefusedSettingStopsNoLaunch(t *testing.T) {
	t.Parallel()
	for _, tokenLast := range []bool{false, true} {
		for name, value := range valuesIn("root-disk-type=io2 root-disk-iops=4000 data-disk-throughput=200 http-tokens=optional http-hop-limit=5") {
			a := newSettingsAccount(t)
			a.cloud.SetChecksTokenLast(tokenLast)
			a.world.RefuseSetting(name, value)
			m := a.launch(asking("m", name+"="+value))
			equal(t, "resources", len(a.world.All()), 4)
			a.wantReason(a.apply(m, name+"="+value), driver.InvalidSetting, "Value ("+value+")")
		}
	}
}

func TestLostReplyOfALaunchWithFewerSettingsLeavesOneVM(t *testing.T) {
	t.Parallel()
	a := newSettingsAccount(t)
	a.world.RefuseSetting("root-disk-iops", "4000")
	a.world.HideNewVMs(true)
	a.world.Intercept(sim.Hook{Before: func(call sim.Call) sim.Fault {
		// The first is refused for the setting, and the second for its token.
		if call.Kind == sim.Create && len(a.sent("RunInstances")) == 3 {
			return sim.LostReply
		}
		return sim.None
	}})
	m := asking("m", "root-disk-iops=4000")
	a.wantCode(errorOf(a.create(m)), codes.Unavailable)
	a.wantCode(errorOf(a.create(m)), codes.Unavailable)
	a.world.HideNewVMs(false)
	a.launch(m)
	equal(t, "launches", a.world.Launches("m"), 1)
}

func TestWhichRefusalsOfALaunchASettingMayCause(t *testing.T) {
	t.Parallel()
	const denied = "User is not authorized to perform: "
	for _, row := range []struct {
		status       int
		code, words  string
		setting, tag bool
	}{
		{400, "InvalidParameterValue", "Iops to volume size ratio of 80.000000 is too high; maximum is 50", true, false},
		{400, "UnsupportedOperation", "httpTokensEnforced is enabled for this account", true, false},
		{400, "VolumeTypeNotAvailableInZone", "Refused.", true, false},
		{400, "MaxIOPSLimitExceeded", "Refused.", true, false},
		{403, "UnauthorizedOperation", denied + "ec2:RunInstances on resource: arn:aws:ec2:eu-west-1:0:volume/*", true, true},
		{403, "UnauthorizedOperation", denied + "ec2:CreateTags on resource: arn:aws:ec2:eu-west-1:0:volume/*", false, true},
		{403, "UnauthorizedOperation", denied + "iam:PassRole", false, false},
		{400, "InvalidParameterValue", "'iops' is not a valid tag key.", false, true},
		{400, "InvalidParameterValue", "User data is limited to 16384 bytes", false, false},
		{500, "InsufficientInstanceCapacity", "Refused.", false, false},
		{500, "InternalError", "The volume service is down", false, false},
	} {
		a := newSettingsAccount(t)
		a.answer("RunInstances", func(url.Values) *http.Response { return refusal(row.status, row.code, row.words) })
		launch := tags.NewPlan(a.provider.Rules(), tags.Read(nil, nil), tags.Class{}, tags.Operator{}).Launch("m")
		failure := driver.AsError(errorOf(a.provider.CreateMachine(t.Context(), a.createRequest(machine("m")), launch)))
		equal(t, row.code+": "+row.words, [2]bool{failure.SettingRefusal, failure.TagRefusal}, [2]bool{row.setting, row.tag})
	}
}
