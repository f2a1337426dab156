package gcp_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/gcpsim"
)

func TestSettingsGoToTheDisksThatCanTakeThem(t *testing.T) {
	const root = `{"boot": true, "image": "i", "type": "hyperdisk-balanced", "sizeGb": 50}`
	type overlay struct {
		disks  string
		values labels
		set    []string
		unfit  labels
	}
	each(t, map[string]overlay{
		"mixed data disks": {
			disks:  root + `, {"type": "SCRATCH", "interface": "NVME"}, {"type": "pd-ssd"}, {"type": "hyperdisk-extreme"}, {"type": "hyperdisk-throughput"}`,
			values: labels{"data-disk-iops": "9000", "data-disk-throughput": "100"},
			set:    []string{"disks.provisionedIops[data-2]=9000", "disks.provisionedThroughput[data-3]=100"},
		},
		"no data disk": {disks: root, values: labels{"data-disk-iops": "4000"}, unfit: labels{"data-disk-iops": "has no data disk"}},
		"no Hyperdisk": {disks: `{"boot": true, "image": "i", "type": "pd-extreme"}`, values: labels{"root-disk-iops": "4000"}, unfit: labels{"root-disk-iops": "use hyperdisk-balanced"}},
		"small disk":   {disks: root, values: labels{"root-disk-iops": "25001"}, unfit: labels{"root-disk-iops": "50 GiB, whose IOPS must be from 3000 to 25000"}},
		"too slow":     {disks: root, values: labels{"root-disk-throughput": "139"}, unfit: labels{"root-disk-throughput": "from 140 to 2400"}},
		"too fast for the default IOPS": {
			disks: root, values: labels{"root-disk-throughput": "826"}, unfit: labels{"root-disk-throughput": "set root-disk-iops to at least 3304"},
		},
		"too fast for the IOPS": {
			disks: root, values: labels{"root-disk-iops": "4000", "root-disk-throughput": "1001"},
			set: []string{"disks.provisionedIops[root]=4000"}, unfit: labels{"root-disk-throughput": "at most 1000"},
		},
		"at the limits": {
			disks: root, values: labels{"root-disk-iops": "25000", "root-disk-throughput": "2400"},
			set: []string{"disks.provisionedIops[root]=25000", "disks.provisionedThroughput[root]=2400"},
		},
		"too many IOPS for the throughput": {
			disks:  root + `, {"type": "hyperdisk-balanced", "sizeGb": 400, "provisionedThroughput": 140}`,
			values: labels{"data-disk-iops": "64000"}, unfit: labels{"data-disk-iops": "set data-disk-throughput to at least 250"},
		},
	}, func(f *fixture, c overlay) {
		f.patchSpec(`{"disks": [` + c.disks + `]}`)
		spec, err := f.provider.EffectiveSpec(f.class.ProviderSpec.Raw, c.values)
		f.must(err)
		var set []string
		for _, want := range spec.Wants {
			if want.Setting != "" {
				set = append(set, fmt.Sprint(want.Field, "=", want.Value))
			}
		}
		equal(f, "set", set, c.set)
		equal(f, "unfit", slices.Sorted(maps.Keys(spec.Unfit)), slices.Sorted(maps.Keys(c.unfit)))
		for name, words := range c.unfit {
			f.contains(spec.Unfit[name], words)
		}
		// The simulator has its own ranges.
		f.class.ProviderSpec.Raw = spec.Raw
		f.launch("node-a", nil)
		equal(f, "differences", f.compare(nil).differences(), nil)
	})
}

func TestALaunchWithSettingsDiffersInNothingElse(t *testing.T) {
	f := parallel(t)
	f.loadExample("all-fields")
	spec, err := f.provider.EffectiveSpec(f.class.ProviderSpec.Raw, labels{"data-disk-iops": "5000", "data-disk-throughput": "300"})
	f.must(err)
	request := func() labels {
		f.launch("node-a", nil)
		defer f.cloud.RemoveVM("node-a")
		return flatten("", decode[object](f, string(f.cloud.InsertRequest("node-a"))))
	}
	want := request()
	want["disks.2.initializeParams.provisionedIops"], want["disks.2.initializeParams.provisionedThroughput"] = `"5000"`, `"300"`
	f.class.ProviderSpec.Raw = spec.Raw
	equal(f, "request", request(), want)
}

func TestALaunchGoesOnWithoutASettingThatGoogleRefuses(t *testing.T) {
	type refusal struct {
		cause   func(*fixture)
		inserts int
		iops    string
	}
	once := func(failure gcpsim.Failure) func(*fixture) {
		return func(f *fixture) { f.cloud.FailNext("instances.insert", failure) }
	}
	each(t, map[string]refusal{
		"none":  {func(*fixture) {}, 1, "4000"},
		"value": {func(f *fixture) { f.world.RefuseSetting("root-disk-iops", "4000") }, 2, "3000"},
		"quota": {once(gcpsim.Failure{Status: 403, Reason: "QUOTA_EXCEEDED", Message: "Quota 'HDB_TOTAL_IOPS' exceeded.", InOperation: true}), 2, "3000"},
		"policy on IOPS": {once(gcpsim.Failure{Status: 412, Reason: "conditionNotMet",
			Message: `Operation denied by org policy: ["customConstraints/custom.cheap": "provisionedIops is limited."]`}), 2, "3000"},
		"policy on a label": {func(f *fixture) { f.world.Refuse("team", sim.Policy) }, 2, "4000"},
		"label like a field": {once(gcpsim.Failure{Status: 400, Reason: "invalid",
			Message: "Invalid value for field 'resource.labels': 'provisionediops'."}), 2, "4000"},
		"no capacity": {func(f *fixture) { f.world.FailLaunches(func(string) sim.LaunchFault { return sim.NoCapacity }) }, 1, ""},
	}, func(f *fixture, c refusal) {
		f.useHyperdisks()
		c.cause(f)
		m := machine("node-a", labels{"team": "blue"})
		m.Spec.NodeTemplateSpec.Annotations = labels{tags.SettingPrefix + "root-disk-iops": "4000"}
		_, err := f.create(m)
		equal(f, "inserts", f.calls()["instances.insert"], c.inserts)
		equal(f, "IOPS", f.cloud.Setting("node-a", "root-disk-iops"), c.iops)
		if c.iops == "" {
			equal(f, "whether it may be about a setting", driver.AsError(err).SettingRefusal, false)
			return
		}
		f.must(err)
		equal(f, "resources", f.remaining(), []string{"instances/node-a", "disks/node-a", "disks/node-a-1"})
	})
}
