package conformance

import (
	"context"
	"errors"
	"fmt"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

var passChecks = []check{
	{"each machine of a pass gets its own result", mixedPass},
}

// inPasses returns the same checks, made with UpdateMachines in place of UpdateMachine.
func inPasses(checks []check) (passes []check) {
	for _, c := range checks {
		passes = append(passes, check{c.name + ", in a pass", func(ctx context.Context, m *machine) error {
			m.usesPass = true
			return c.run(ctx, m)
		}})
	}
	return passes
}

// pool returns the machine as a pool of one.
func (m *machine) pool() driver.Pool {
	o := m.object
	return driver.Pool{MachineClass: m.Class, Annotations: o.Spec.NodeTemplateSpec.Annotations, Machines: []driver.Member{{
		Name: o.Name, UID: string(o.UID), ProviderID: o.Spec.ProviderID,
		Ledger: o.Annotations[tags.LedgerAnnotation], Paused: o.Annotations[tags.SyncAnnotation] != "",
		SettingsLedger: o.Annotations[tags.SettingsLedgerAnnotation], Cleared: m.cleared,
	}}}
}

// pass makes one UpdateMachines call, and checks that each machine gets one result, after any notices of progress.
func (m *machine) pass(ctx context.Context, dryRun bool, pools ...driver.Pool) (map[string]*driver.UpdateMachineResponse, error) {
	waiting := map[string]bool{}
	for _, pool := range pools {
		for _, member := range pool.Machines {
			waiting[member.Name] = true
		}
	}
	var errs []error
	results := map[string]*driver.UpdateMachineResponse{}
	req := &driver.UpdateMachinesRequest{Secret: m.Secret, Policy: m.policy, Pools: pools, DryRun: dryRun, Settings: m.aboutSettings}
	err := m.driver.UpdateMachines(ctx, req, func(r driver.Result) {
		switch {
		case !waiting[r.Subject]:
			errs = append(errs, fmt.Errorf("UpdateMachines reported %q, which has its result already or is not in the request", r.Subject))
		case !r.InProgress:
			delete(waiting, r.Subject)
			results[r.Subject] = r.UpdateMachineResponse
		case r.Reason != driver.Pending:
			errs = append(errs, fmt.Errorf("UpdateMachines reported %s for a machine in progress, want Pending", r.Reason))
		}
	})
	if err != nil {
		return nil, fmt.Errorf("UpdateMachines: %w", err)
	}
	for name := range waiting {
		errs = append(errs, fmt.Errorf("UpdateMachines gave %s no result", name))
	}
	return results, errors.Join(errs...)
}

// mixedPass puts an edit behind pools and machines that are in every kind of trouble.
func mixedPass(ctx context.Context, m *machine) error {
	if err := m.launchWith(ctx, kv{keyA: "1"}); err != nil {
		return err
	}
	edited := kv{keyA: "2"}
	if err := m.needsLedger(ctx, edited); err != nil {
		return err
	}
	good := m.pool()
	stored := good.Machines[0].Ledger
	want := map[string]driver.Reason{m.object.Name: driver.Synced}
	member := func(suffix, stored string, reason driver.Reason) driver.Member {
		want[m.object.Name+suffix] = reason
		return driver.Member{Name: m.object.Name + suffix, Ledger: stored}
	}
	good.Machines = []driver.Member{member("-new", "", driver.LedgerNeeded), member("-launching", stored, driver.Pending), good.Machines[0]}
	foreign := driver.Pool{MachineClass: m.Class.DeepCopy(), Machines: []driver.Member{member("-foreign", "", driver.CloudError)}}
	foreign.MachineClass.Provider = "NoSuchCloud"
	broken := driver.Pool{MachineClass: m.Class.DeepCopy(), Machines: []driver.Member{member("-broken", "", driver.CloudError)}}
	broken.MachineClass.ProviderSpec.Raw = []byte("{")

	err := m.eventually(ctx, func() error {
		results, err := m.pass(ctx, false, foreign, broken, good)
		if err != nil {
			return err
		}
		for name, resp := range results {
			if resp.Reason != want[name] {
				return fmt.Errorf("beside pools that cannot be used, %s is %s (%q), want %s", name, resp.Reason, resp.Message, want[name])
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return m.carries(ctx, edited)
}
