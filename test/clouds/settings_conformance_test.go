package clouds

import (
	"context"
	"maps"
	"strings"
	"testing"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/conformance"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

const (
	checkBornSetting = "a VM is born with its setting, and a wrong one stops no tag"
	checkCleared     = "a setting changes in place once it is cleared"
)

var settingsChecks = []string{checkBornSetting, checkCleared, checkBornSetting + ", in a pass", checkCleared + ", in a pass"}

func (c *settingsCluster) conformanceConfig(address string) conformance.Config {
	config := c.cluster.conformanceConfig(address)
	config.Setting = conformance.Setting{Name: c.setting, Values: c.values}
	return config
}

func TestConformanceOfSettings(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newSettingsCluster(t, 0)
		address := serve(t, c.router)
		together(t, settingsChecks, func(t *testing.T, name string) {
			config := c.conformanceConfig(address)
			config.Only = name
			conformance.Run(t, config)
		})
		if changes, left := c.World().SettingChanges(), c.World().All(); len(changes) != 2 || len(left) > 0 {
			t.Errorf("the suite made the changes %+v, and left %v", changes, left)
		}
	})
}

// withoutSettings takes every request for one about tags.
type withoutSettings struct{ driver.Driver }

func (d withoutSettings) UpdateMachine(ctx context.Context, req *driver.UpdateMachineRequest) (*driver.UpdateMachineResponse, error) {
	req.Settings = false
	return d.Driver.UpdateMachine(ctx, req)
}

func TestConformanceOfADriverWithoutSettings(t *testing.T) {
	c := newAccount(t, "aws", 1000).newSettingsCluster(t, 0)
	config := c.conformanceConfig(serve(t, withoutSettings{c.router}))
	for _, config.Only = range settingsChecks {
		conformance.Run(t, config)
	}
	if creates := c.World().Counts().Of(sim.Create); creates > 0 {
		t.Errorf("the suite created %d VMs for nothing", creates)
	}
}

func TestConformanceRefusesASettingThatCannotChange(t *testing.T) {
	config := newAccount(t, "aws", 1).newSettingsCluster(t, 0).conformanceConfig(serve(t, broken{}))
	config.Setting.Values[1] = config.Setting.Values[0]
	if results, err := conformance.Check(t.Context(), config); err == nil {
		t.Errorf("it passed with the results %v", results)
	}
}

// brokenSettings is broken for settings.
type brokenSettings struct {
	driver.FleetDriver
	flaw string
}

var settingsFlaws = map[string]struct{ check, words string }{
	"launches without it":      {checkBornSetting, "after the launch"},
	"writes during a dry run":  {checkBornSetting, "after the launch"},
	"lists no items":           {checkBornSetting, "has the items"},
	"overlooks an unknown one": {checkBornSetting, "want InvalidSetting"},
	"holds up tags":            {checkBornSetting, "tags beside an unknown setting"},
	"keeps no ledger":          {checkCleared, "want RecordNeeded"},
	"skips the trial":          {checkCleared, "while only another value is cleared"},
	"ignores the pause":        {checkCleared, "while the Machine is paused"},
	"only says so":             {checkCleared, "once it is Synced"},
	"changes in silence":       {checkCleared, "no change of the setting"},
	"clears all in a pass":     {checkCleared + ", in a pass", "while only another value is cleared"},
}

func (b brokenSettings) CreateMachine(ctx context.Context, req *mcm.CreateMachineRequest) (*mcm.CreateMachineResponse, error) {
	if b.flaw == "launches without it" {
		req.Machine.Spec.NodeTemplateSpec.Annotations = nil
	}
	return b.FleetDriver.CreateMachine(ctx, req)
}

func (b brokenSettings) UpdateMachine(ctx context.Context, req *driver.UpdateMachineRequest) (*driver.UpdateMachineResponse, error) {
	pool, pretends := req.Machine.Spec.NodeTemplateSpec.Annotations, false
	switch b.flaw {
	case "writes during a dry run":
		req.DryRun = false
	case "overlooks an unknown one":
		delete(pool, tags.SettingPrefix+"conformance")
	case "holds up tags":
		if pool[tags.SettingPrefix+"conformance"] != "" {
			pool[tags.MapAnnotation] = "{"
		}
	case "skips the trial":
		req.Cleared = []settings.Item{settings.AllItems}
	case "ignores the pause":
		maps.DeleteFunc(req.Machine.Annotations, func(key, _ string) bool { return key == tags.SyncAnnotation })
	case "only says so":
		pretends = !req.DryRun && req.Machine.Annotations[tags.SyncAnnotation] == ""
	}
	if pretends && len(req.Cleared) == 1 && strings.HasSuffix(string(req.Cleared[0]), "="+pool[tags.SettingPrefix+"root-disk-iops"]) {
		return &driver.UpdateMachineResponse{Reason: driver.Synced, Message: "done", AboutSettings: true}, nil
	}
	resp, err := b.FleetDriver.UpdateMachine(ctx, req)
	switch {
	case err != nil || !req.Settings:
	case b.flaw == "lists no items":
		resp.Items = nil
	case b.flaw == "changes in silence":
		resp.Changes = nil
	case b.flaw == "keeps no ledger" && needsRecord(resp):
		resp.Reason, resp.Ledger = driver.Pending, ""
	}
	return resp, err
}

func (b brokenSettings) UpdateMachines(ctx context.Context, req *driver.UpdateMachinesRequest, report func(driver.Result)) error {
	if b.flaw == "clears all in a pass" {
		req.Pools[0].Machines[0].Cleared = []settings.Item{settings.AllItems}
	}
	return b.FleetDriver.UpdateMachines(ctx, req, report)
}

func TestConformanceCatchesBrokenSettings(t *testing.T) {
	for flaw, want := range settingsFlaws {
		t.Run(flaw, func(t *testing.T) {
			t.Parallel()
			// This simulator finishes a change with its request, so the suite need not wait.
			c := newAccount(t, "gcp", 1000).newSettingsCluster(t, 0)
			wantCaught(t, c.conformanceConfig(serve(t, brokenSettings{c.router, flaw})), want.check, want.words)
		})
	}
}
