package conformance

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

type kv = map[string]string

// These keys, and the values that the checks use, are legal on every cloud.
const (
	keyA = "conformance-a"
	keyB = "conformance-b"
	// probe is a value that is never written.
	probe = "probe"
)

// ask makes these the pool's tags.
func (m *machine) ask(pool kv) {
	annotations := kv{}
	for key, value := range pool {
		annotations[tags.VMDomainPrefix+key] = value
	}
	m.object.Spec.NodeTemplateSpec.Annotations = annotations
}

// call makes one UpdateMachine call, and stores nothing.
func (m *machine) call(ctx context.Context, options request) (*driver.UpdateMachineResponse, error) {
	options.Machine, options.MachineClass, options.Secret = m.object, m.Class, m.Secret
	resp, err := m.driver.UpdateMachine(ctx, &options)
	if err != nil {
		return nil, fmt.Errorf("UpdateMachine: %w", err)
	}
	return resp, nil
}

// update makes one call and stores the record that comes back.
func (m *machine) update(ctx context.Context, options request) (*driver.UpdateMachineResponse, error) {
	resp, err := m.call(ctx, options)
	if err == nil && resp.Record != "" {
		m.object.Annotations[tags.RecordAnnotation] = resp.Record
	}
	return resp, err
}

// settle calls as the tag controller does, until the reason is the wanted one. It returns all changes on the way.
func (m *machine) settle(ctx context.Context, options request, want driver.Reason) (changes []driver.TagChange, err error) {
	err = m.eventually(ctx, func() error {
		resp, err := m.update(ctx, options)
		if err == nil && resp.Reason == driver.RecordNeeded {
			resp, err = m.update(ctx, options)
		}
		if err != nil {
			return err
		}
		changes = append(changes, resp.Changes...)
		if resp.Reason == want && !resp.Transient && resp.Message != "" {
			return nil
		}
		select {
		case <-time.After(min(resp.RetryAfter, m.Patience)):
		case <-ctx.Done():
		}
		return fmt.Errorf("UpdateMachine answered %s (%q), want %s with a message", resp.Reason, resp.Message, want)
	})
	return changes, err
}

// carries checks which of our keys are on the machine's resources. A dry run that asks for other values
// has to name each resource, with the value that it holds.
func (m *machine) carries(ctx context.Context, want kv) error {
	probing := m.withProviderID(m.object.Spec.ProviderID)
	probing.ask(kv{keyA: probe, keyB: probe})
	return m.eventually(ctx, func() error {
		resp, err := probing.call(ctx, request{DryRun: true})
		if err != nil {
			return err
		}
		if resp.Record != "" {
			return errors.New("a dry run changed the record")
		}
		seen := map[string]bool{}
		for _, c := range resp.Changes {
			if c.Key != keyA && c.Key != keyB {
				continue
			}
			seen[c.Key] = true
			if got, want := show(c.Old), show(lookUp(want, c.Key)); got != want {
				return fmt.Errorf("by a dry run, %s on %s is %s, want %s", c.Key, c.Resource, got, want)
			}
		}
		if len(seen) != 2 {
			return fmt.Errorf("a dry run that asks for new values answered %s (%q) and shows no change of both", resp.Reason, resp.Message)
		}
		return nil
	})
}

// records checks which of our keys are in the stored record.
func (m *machine) records(want ...string) error {
	record, err := tags.ParseRecord(m.object.Annotations[tags.RecordAnnotation])
	if err != nil {
		return fmt.Errorf("read the record: %w", err)
	}
	if got := slices.DeleteFunc(record.VM, func(key string) bool { return key != keyA && key != keyB }); !slices.Equal(got, want) {
		return fmt.Errorf("the record has %q, want %q", got, want)
	}
	return nil
}

// edit moves the machine from one set of tags to another, and checks the changes, the result and the record.
func (m *machine) edit(ctx context.Context, from, to kv) error {
	m.ask(to)
	changes, err := m.settle(ctx, request{}, driver.Synced)
	if err != nil {
		return err
	}
	for _, key := range []string{keyA, keyB} {
		before, after := show(lookUp(from, key)), show(lookUp(to, key))
		reported := slices.ContainsFunc(changes, func(c driver.TagChange) bool { return c.Key == key && show(c.Old) == before && show(c.New) == after })
		if before != after && !reported {
			return fmt.Errorf("no change of %s from %s to %s was reported", key, before, after)
		}
	}
	return errors.Join(m.carries(ctx, to), m.records(slices.Sorted(maps.Keys(to))...))
}

// launchWith creates the VM and waits until it shows these tags.
func (m *machine) launchWith(ctx context.Context, pool kv) error {
	m.ask(pool)
	if err := m.launch(ctx); err != nil {
		return err
	}
	return m.carries(ctx, pool)
}

func lookUp(pool kv, key string) *string {
	if value, ok := pool[key]; ok {
		return &value
	}
	return nil
}

func show(value *string) string {
	if value == nil {
		return "absent"
	}
	return tags.Quote(*value)
}
