package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Setting is a setting that the class can take, such as root-disk-iops. VMs are launched with the first of its Values, which
// must not be the class's own, and changed to the second. No VM is changed twice, so no cool-down is in the way.
type Setting struct {
	Name   string
	Values [2]string
}

// A driver that knows no settings passes these.
var settingsChecks = []check{
	{"a VM is born with its setting, and a wrong one stops no tag", withSetting(bornWithSetting)},
	{"a setting changes in place once it is cleared", withSetting(changedOnceCleared)},
}

// withSetting runs a check on a VM that was launched with the first value.
func withSetting(run func(context.Context, *machine) error) func(context.Context, *machine) error {
	return func(ctx context.Context, m *machine) error {
		m.askForSetting(m.Setting.Values[0])
		m.aboutSettings = true
		resp, err := m.try(ctx, request{})
		// The client turns an answer about tags into this.
		if err != nil || resp.Reason == driver.CloudError && !resp.Transient {
			return err
		}
		m.aboutSettings = false
		if err := m.launch(ctx); err != nil {
			return err
		}
		m.aboutSettings = true
		if err := m.hasSetting(ctx, 0); err != nil {
			return fmt.Errorf("after the launch: %w", err)
		}
		return run(ctx, m)
	}
}

func (m *machine) askForSetting(value string) {
	m.object.Spec.NodeTemplateSpec.Annotations = kv{tags.SettingPrefix + m.Setting.Name: value}
}

func (m *machine) item(value int) settings.Item {
	return settings.ItemOf(m.Setting.Name, m.Setting.Values[value])
}

// hasSetting checks by two dry runs that the VM has one of the Values, and not the other.
func (m *machine) hasSetting(ctx context.Context, has int) error {
	probing := m.withProviderID(m.object.Spec.ProviderID)
	probing.cleared = []settings.Item{settings.AllItems}
	return m.eventually(ctx, func() error {
		for _, value := range []int{1 - has, has} {
			probing.askForSetting(m.Setting.Values[value])
			want := driver.Paused
			if value == has {
				want = driver.Synced
			}
			switch resp, err := probing.call(ctx, request{DryRun: true}); {
			case err != nil:
				return err
			case resp.Ledger != "":
				return errors.New("a dry run changed the ledger")
			case resp.Reason != want:
				return fmt.Errorf("a dry run that asks for %s answered %s (%q), want %s", m.item(value), resp.Reason, resp.Message, want)
			}
		}
		return nil
	})
}

// restsAt waits for a reason, and checks that further calls write nothing and give the item this progress.
func (m *machine) restsAt(ctx context.Context, reason driver.Reason, item settings.Item, progress settings.Progress) error {
	if _, err := m.settle(ctx, request{}, reason); err != nil {
		return err
	}
	return m.repeatedly(func() error {
		resp, err := m.try(ctx, request{})
		if err != nil {
			return err
		}
		m.store(resp)
		if slices.ContainsFunc(resp.Changes, func(c driver.TagChange) bool { return !c.Held }) {
			return fmt.Errorf("a machine that is %s was changed: %s", reason, resp.Changes[0].Key)
		}
		if want := []settings.ItemProgress{{Item: item, Progress: progress}}; !resp.Transient && !slices.Equal(resp.Items, want) {
			return fmt.Errorf("a machine that is %s has the items %v, want %v", reason, resp.Items, want)
		}
		return nil
	})
}

func bornWithSetting(ctx context.Context, m *machine) error {
	m.cleared = []settings.Item{settings.AllItems}
	if err := m.restsAt(ctx, driver.Synced, m.item(0), settings.Done); err != nil {
		return err
	}
	annotations := m.object.Spec.NodeTemplateSpec.Annotations
	annotations[tags.SettingPrefix+"conformance"], annotations[tags.VMDomainPrefix+keyA] = "1", "1"
	if err := m.restsAt(ctx, driver.InvalidSetting, m.item(0), settings.Done); err != nil {
		return fmt.Errorf("with an unknown setting: %w", err)
	}
	m.aboutSettings = false
	if _, err := m.settle(ctx, request{}, driver.Synced); err != nil {
		return fmt.Errorf("tags beside an unknown setting: %w", err)
	}
	return m.carries(ctx, kv{keyA: "1"})
}

func changedOnceCleared(ctx context.Context, m *machine) error {
	m.askForSetting(m.Setting.Values[1])
	resp, err := m.call(ctx, request{})
	if err != nil {
		return err
	}
	if resp.Reason != driver.LedgerNeeded || resp.Ledger == "" {
		return fmt.Errorf("a new value of a setting gave %s (%q), want RecordNeeded with a ledger", resp.Reason, resp.Message)
	}
	m.cleared = []settings.Item{m.item(0)}
	if err := errors.Join(m.restsAt(ctx, driver.Waiting, m.item(1), settings.Needed), m.hasSetting(ctx, 0)); err != nil {
		return fmt.Errorf("while only another value is cleared: %w", err)
	}

	m.cleared, m.object.Annotations[tags.SyncAnnotation] = []settings.Item{m.item(1)}, tags.PausedValue
	if err := errors.Join(m.restsAt(ctx, driver.Paused, m.item(1), settings.Held), m.hasSetting(ctx, 0)); err != nil {
		return fmt.Errorf("while the Machine is paused: %w", err)
	}

	delete(m.object.Annotations, tags.SyncAnnotation)
	seen, err := m.settle(ctx, request{}, driver.Synced)
	if err != nil {
		return err
	}
	if err := m.hasSetting(ctx, 1); err != nil {
		return fmt.Errorf("once it is Synced: %w", err)
	}
	if len(seen.changes) == 0 {
		return errors.New("no change of the setting was reported")
	}
	return errors.Join(m.restsAt(ctx, driver.Synced, m.item(1), settings.Done), m.isListedAs(ctx, m.object.Spec.ProviderID))
}
