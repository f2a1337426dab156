package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

const (
	trialPeriod = 5 * time.Second
	// passesMetric counts the calls of UpdateMachine and UpdateMachines. The first are made only at a start and after an edit.
	passesMetric = `mcm_cloud_api_driver_request_duration_seconds_count{operation="update_machine",provider="%s"}`
)

// settingsTrial is a pool on which every setting fits.
type settingsTrial struct {
	*trial
	cloud sim.SettingsCloud
	// tagReads is the reads of one sweep over tags.
	tagReads int
}

// measureSettings compares a pool that asks for nothing with the same one when it has a setting, and when it follows its class too.
func measureSettings(ctx context.Context, binaries stack.Binaries, c *column) error {
	if !selected("settings") {
		return nil
	}
	t := &settingsTrial{trial: &trial{column: c, tag: firstTag}}
	return withTrial(ctx, binaries, t.trial, func() error {
		t.cloud, t.pools = t.shoot.Account.(sim.SettingsCloud), []*stack.Pool{t.shoot.Pool("web")}
		t.class = func(class *v1alpha1.MachineClass) {
			class.ProviderSpec.Raw = t.cloud.SettingsSpec(t.shoot.Namespace, "ours")
		}
		if err := t.create(ctx, launching, t.machines); err != nil {
			return err
		}
		return t.do(ctx, "settings", func(ctx context.Context) error {
			for _, part := range []func(context.Context) error{t.sweepWithout, t.change, t.sweepWith("One setting"), t.follow, t.sweepWith("With follow-class")} {
				if err := part(ctx); err != nil {
					return err
				}
			}
			if disruptions := t.world.Disruptions(); len(disruptions) > 0 {
				return fmt.Errorf("VMs were disrupted: %v", disruptions)
			}
			return nil
		})
	})
}

func (t *settingsTrial) sweepWithout(ctx context.Context) error {
	const row = "No setting"
	overTags, _, err := t.idle(ctx, row)
	if err != nil {
		return err
	}
	t.tagReads = t.world.Counts().Of() / overTags
	t.set(settingsSweepSection, row+": cloud calls", count(t.tagReads))
	return t.setPrivate(settingsSweepSection, row+": private memory")
}

func (t *settingsTrial) change(ctx context.Context) error {
	// Only EC2's limit on such changes is low. If the others ran faster, the time would be that of MCM's copy.
	factor := 1.0
	if t.column.cloud == "aws" {
		factor = *speedup
	}
	if err := t.use(ctx, settings{quotaFactor: factor, resync: noSweeps}); err != nil {
		return err
	}
	values := t.cloud.TwoValues()
	name := slices.Max(slices.Collect(maps.Keys(values)))
	t.world.ScaleQuotas(factor)
	t.resetCounts()
	start := time.Now()
	if err := errors.Join(t.pools[0].SetSetting(ctx, name, values[name][0]), t.pools[0].WaitForSettings(ctx, driver.Synced)); err != nil {
		return err
	}
	reported, calls, changes := time.Since(start), t.world.Counts(), t.world.SettingChanges()
	for _, machine := range t.pools[0].Members() {
		if has := t.cloud.Setting(machine.Name, name); has != values[name][0] {
			return fmt.Errorf("%s is Synced with %s=%s", machine.Name, name, has)
		}
	}
	t.set(settingsSection, "From the end of the trial to the last write", seconds(changes[len(changes)-1].At.Sub(changes[0].At)-trialPeriod))
	t.set(settingsSection, "Least that the rate limit allows", seconds(leastTime(calls.WritesByQuota, factor)))
	t.set(settingsSection, "From the edit to the last condition", seconds(reported))
	t.setCalls(settingsSection, calls)
	t.setKubernetesWrites(settingsSection, t.ourWrites())
	return t.setPrivate(settingsSection, "Private memory")
}

func (t *settingsTrial) follow(ctx context.Context) error {
	if err := t.pools[0].Edit(ctx, func(template *stack.Template) { template.Annotations[tags.FollowClassAnnotation] = "true" }); err != nil {
		return err
	}
	return t.pools[0].WaitForSettings(ctx, driver.Synced)
}

// idle restarts the sidecar, and counts over several sweeps, since those for tags and for settings each keep their own time.
func (t *settingsTrial) idle(ctx context.Context, row string) (overTags, overSettings int, _ error) {
	if err := t.start(sweeping); err != nil {
		return 0, 0, err
	}
	defer t.profileHeap(ctx, strings.ReplaceAll(strings.ToLower(row), " ", "-"))()
	if err := errors.Join(t.awaitStartUp(ctx), t.awaitSweeps(ctx, 1)); err != nil {
		return 0, 0, err
	}
	t.resetCounts()
	sweepsBefore, passesBefore, err := t.sweepsAndPasses()
	if err := errors.Join(err, t.awaitSweeps(ctx, 2)); err != nil {
		return 0, 0, err
	}
	sweeps, passes, err := t.sweepsAndPasses()
	overTags = sweeps - sweepsBefore
	return overTags, passes - passesBefore - overTags, err
}

func (t *settingsTrial) sweepWith(row string) func(context.Context) error {
	return func(ctx context.Context) error {
		overTags, overSettings, err := t.idle(ctx, row)
		if err != nil || overSettings < 1 {
			return errors.Join(err, errors.New("no sweep over settings was counted"))
		}
		calls := t.world.Counts()
		t.set(settingsSweepSection, row+": further cloud calls", count((calls.Of()-overTags*t.tagReads)/overSettings))
		// The ledgers of tags are still being trimmed this soon after a launch.
		conditions := slices.DeleteFunc(t.shoot.Proxy.Writes(), func(w stack.Write) bool { return !w.Ours || !strings.HasSuffix(w.Path, "/status") })
		t.set(settingsSweepSection, row+": writes to the cloud or to conditions", count(calls.Of(sim.SettingWrite, sim.TagWrite)+len(conditions)))
		return t.setPrivate(settingsSweepSection, row+": private memory")
	}
}

// awaitSweeps returns once so many more sweeps over tags have started, and all is quiet.
func (t *settingsTrial) awaitSweeps(ctx context.Context, more int) error {
	from, _, err := t.sweepsAndPasses()
	for now := from; err == nil && now < from+more; now, _, err = t.sweepsAndPasses() {
		// A scrape is work for the sidecar, and would raise its memory.
		if err := t.settle(ctx, lull); err != nil {
			return err
		}
	}
	return errors.Join(err, t.settle(ctx, 2*lull))
}

func (t *settingsTrial) sweepsAndPasses() (sweeps, passes int, _ error) {
	s, sweepsErr := t.sidecar.Metric(sweepsMetric)
	p, passesErr := t.sidecar.Metric(fmt.Sprintf(passesMetric, t.column.cloud))
	return int(s), int(p), errors.Join(sweepsErr, passesErr)
}

// setPrivate leaves out the binary's pages, which the sidecars on one host share.
func (t *trial) setPrivate(section, row string) error {
	peak, peakErr := statusMiB(t.sidecar, peakRSS)
	mapped, mappedErr := statusMiB(t.sidecar, fileRSS)
	t.set(section, row, mib(peak-mapped))
	return errors.Join(peakErr, mappedErr)
}
