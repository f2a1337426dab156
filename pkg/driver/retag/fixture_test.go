package retag_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/retag"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

type kv = map[string]string

// machine is a VM and a disk in memory, and the caller that stores their record.
type machine struct {
	t          *testing.T
	rules      *tags.Rules
	reconciler *retag.Reconciler
	job        retag.Job
	class      tags.Class

	inventory driver.Inventory
	// stale, if set, is what reads show.
	stale   []driver.Resource
	readErr error
	// refuse fails a write before it is applied, and lose afterwards.
	refuse, lose func(driver.Change) error
	reads        int
	// writes has a line for each call of Write.
	writes []string
}

func newMachine(t *testing.T, rules *tags.Rules, have kv, record ...string) *machine {
	return &machine{
		t: t, rules: rules, reconciler: retag.New(),
		job:       retag.Job{ProviderID: "id", Record: recordOf(record...)},
		inventory: driver.Inventory{Resources: []driver.Resource{{Kind: driver.VM, Name: "vm", Tags: have}, {Kind: driver.Disk, Name: "disk", Tags: have}}},
	}
}

func recordOf(keys ...string) string {
	return tags.Record{VM: keys}.String()
}

func (m *machine) Read(context.Context) (*driver.Inventory, error) {
	m.reads++
	if m.readErr != nil {
		return nil, m.readErr
	}
	inventory := m.inventory
	inventory.Resources = slices.Clone(inventory.Resources)
	if m.stale != nil {
		inventory.Resources = m.stale
	}
	return &inventory, nil
}

func (m *machine) Write(_ context.Context, changes []driver.Change) []error {
	errs, line := make([]error, len(changes)), make([]string, len(changes))
	for i, change := range changes {
		if (len(change.Set) == 0) == (len(change.Remove) == 0) {
			m.t.Errorf("a change must either set or remove: %+v", change)
		}
		line[i] = change.Resource.Name
		for _, key := range slices.Sorted(maps.Keys(change.Set)) {
			line[i] += " +" + key
		}
		for _, key := range change.Remove {
			line[i] += " -" + key
		}
		errs[i] = m.write(change)
	}
	m.writes = append(m.writes, strings.Join(line, ", "))
	return errs
}

func (m *machine) write(change driver.Change) error {
	if m.refuse != nil {
		if err := m.refuse(change); err != nil {
			return err
		}
	}
	r := m.resource(change.Resource.Name)
	next := m.rules.Apply(r.Tags, change.Set, change.Remove)
	if len(next) > m.rules.MaxTags {
		return &driver.Fault{Reason: driver.TagLimitExceeded, Message: "too many"}
	}
	r.Tags = next
	if m.lose != nil {
		return m.lose(change)
	}
	return nil
}

func (m *machine) resource(name string) *driver.Resource {
	return &m.inventory.Resources[slices.IndexFunc(m.inventory.Resources, func(r driver.Resource) bool { return r.Name == name })]
}

// pass reconciles once. A key of pool that has a prefix is taken as it is.
func (m *machine) pass(pool kv) *driver.UpdateMachineResponse {
	annotations := kv{}
	for key, value := range pool {
		if !tags.IsTagKey(key) {
			key = tags.VMDomainPrefix + key
		}
		annotations[key] = value
	}
	m.writes, m.reads = nil, 0
	job := m.job
	job.Plan, job.Resources = tags.NewPlan(m.rules, tags.Read(nil, annotations), m.class, []string{"*"}), m
	resp := m.reconciler.Reconcile(m.t.Context(), job)
	if resp.Record != "" {
		m.job.Record = resp.Record
	}
	return resp
}

// sync follows the record protocol, and checks the reason and the writes.
func (m *machine) sync(pool kv, reason driver.Reason, writes ...string) *driver.UpdateMachineResponse {
	m.t.Helper()
	resp := m.pass(pool)
	if resp.Reason == driver.RecordNeeded {
		resp = m.pass(pool)
	}
	if resp.Reason != reason {
		m.t.Errorf("got %s: %s; want %s", resp.Reason, resp.Message, reason)
	}
	equal(m.t, "writes", m.writes, writes)
	return resp
}

func (m *machine) wantState(have kv, record ...string) {
	m.t.Helper()
	for _, r := range m.inventory.Resources {
		equal(m.t, "tags of "+r.Name, r.Tags, have)
	}
	equal(m.t, "record", m.job.Record, recordOf(record...))
}

// whenever fails the changes that name this key, on one resource or, if that is empty, on all.
func whenever(resource, key string, err error) func(driver.Change) error {
	return func(c driver.Change) error {
		if _, set := c.Set[key]; (set || slices.Contains(c.Remove, key)) && (resource == "" || resource == c.Resource.Name) {
			return err
		}
		return nil
	}
}

// crowded returns ours among others' tags, which leave this many of 50 slots free.
func crowded(free int, ours kv) kv {
	have := maps.Clone(ours)
	for i := 0; len(have) < 50-free; i++ {
		have[fmt.Sprint("foreign", i)] = ""
	}
	return have
}

func changes(resp *driver.UpdateMachineResponse) []string {
	show := func(value *string) string {
		if value == nil {
			return "none"
		}
		return *value
	}
	var lines []string
	for _, c := range resp.Changes {
		lines = append(lines, fmt.Sprintf("%s: %s %s>%s", c.Resource, c.Key, show(c.Old), show(c.New)))
	}
	return lines
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}
