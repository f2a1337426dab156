package gcp_test

import (
	"fmt"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const (
	followClass = "provider.gardener.cloud/follow-class"
	rootIOPS    = tags.SettingPrefix + "root-disk-iops"
)

// useHyperdisks also makes the test fail if it disrupts a VM.
func (f *fixture) useHyperdisks(entries ...string) {
	f.class.ProviderSpec.Raw = f.cloud.SettingsSpec("demo", entries...)
	f.Cleanup(func() { equal(f, "disruptions", f.world.Disruptions(), nil) })
}

// settle runs the driver's pass over settings for a pool with these annotations, with every trial passed.
func (f *fixture) settle(m *v1alpha1.Machine, pool labels) *driver.UpdateMachineResponse {
	f.Helper()
	for {
		var resp *driver.UpdateMachineResponse
		member := driver.Member{
			Name: m.Name, ProviderID: m.Spec.ProviderID, SettingsLedger: m.Annotations[tags.SettingsLedgerAnnotation], Cleared: []settings.Item{settings.AllItems},
		}
		f.must(f.driver.UpdateMachines(f.Context(), &driver.UpdateMachinesRequest{
			Secret: f.secret, Settings: true, Pools: []driver.Pool{{MachineClass: f.class, Annotations: pool, Machines: []driver.Member{member}}},
		}, func(r driver.Result) { resp = r.UpdateMachineResponse }))
		if resp.Ledger != "" {
			m.Annotations[tags.SettingsLedgerAnnotation] = resp.Ledger
		}
		if resp.Reason != driver.LedgerNeeded {
			return resp
		}
	}
}

func (f *fixture) settles(m *v1alpha1.Machine, pool labels, reason driver.Reason, words ...string) {
	f.Helper()
	resp := f.settle(m, pool)
	if resp.Reason != reason {
		f.Errorf("%s is %s, want %s: %s", m.Name, resp.Reason, reason, resp.Message)
	}
	f.contains(resp.Message, words...)
}

// look is one read by the provider alone.
type look struct {
	*fixture
	account  driver.SettingsAccount
	subjects []driver.SettingsSubject
	readings []driver.SettingsReading
}

// look reads all fields of the effective spec, and the further wants.
func (f *fixture) look(values labels, further []settings.Want, names ...string) *look {
	f.Helper()
	spec, err := f.provider.EffectiveSpec(f.class.ProviderSpec.Raw, values)
	f.must(err)
	class := f.class.DeepCopy()
	class.ProviderSpec.Raw = spec.Raw
	l := &look{fixture: f}
	l.account, err = f.provider.SettingsAccount(class, f.secret, time.Minute)
	f.must(err)
	wants := append(spec.Wants, further...)
	for _, name := range names {
		l.subjects = append(l.subjects, driver.SettingsSubject{Subject: driver.Subject{Name: name, Class: class}, Wants: wants})
	}
	l.readings = l.account.ReadSettings(f.Context(), l.subjects)
	return l
}

// compare is look for node-a.
func (f *fixture) compare(values labels, further ...settings.Want) *look {
	f.Helper()
	return f.look(values, further, "node-a")
}

func differs(want settings.Want, have settings.Have) bool {
	return have.Absent != want.Remove || !want.Remove && have.Value != want.Value
}

// differences describes each field that differs on any machine.
func (l *look) differences() (found []string) {
	l.Helper()
	for i, reading := range l.readings {
		l.must(reading.Err)
		for j, have := range reading.Haves {
			if l.must(have.Err); differs(l.subjects[i].Wants[j], have) {
				found = append(found, fmt.Sprint(l.subjects[i].Wants[j].Field, "=", have.Value, have.Cannot))
			}
		}
	}
	return found
}

// change sends the first machine's request for its first difference.
func (l *look) change() error {
	l.Helper()
	l.must(l.readings[0].Err)
	change := driver.SettingsChange{Subject: l.subjects[0].Subject}
	for j, have := range l.readings[0].Haves {
		if change.API == "" && differs(l.subjects[0].Wants[j], have) {
			change.Call = have.Call
		}
	}
	if change.API == "" {
		l.Fatalf("nothing can be changed: %q", l.differences())
	}
	for j, have := range l.readings[0].Haves {
		if want := l.subjects[0].Wants[j]; have.Call == change.Call {
			change.Writes = append(change.Writes, settings.Write{Want: want, Old: have.Value, Differs: differs(want, have)})
		}
	}
	done, err := l.account.ChangeSettings(l.Context(), change)
	equal(l.fixture, "whether it is done", done, err == nil)
	return err
}

func removal(key string) settings.Want {
	return settings.Want{Field: settings.Field{Path: "metadata[]", Item: key}, Way: settings.InPlace, Shared: true, Hidden: true, Remove: true}
}

// sent lists the changes that the cloud has accepted.
func (f *fixture) sent() (changes []string) {
	for _, change := range f.world.SettingChanges() {
		changes = append(changes, change.Resource+" "+change.Values)
	}
	return changes
}
