package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

type kv = map[string]string

// These keys, and the values that the checks use, are legal on every cloud.
const (
	keyA = "conformance-a"
	keyB = "conformance-b"
	// probe is a value that is never written.
	probe = "probe"
)

// ledgerRounds is how often a driver may ask for a ledger in a row: for the values, and for what it will overwrite.
const ledgerRounds = 2

// ask makes these the pool's tags.
func (m *machine) ask(pool kv) {
	annotations := kv{}
	for key, value := range pool {
		annotations[tags.VMDomainPrefix+key] = value
	}
	m.object.Spec.NodeTemplateSpec.Annotations = annotations
}

// call makes one call, and stores nothing. A pass takes no option but DryRun.
func (m *machine) call(ctx context.Context, options request) (*driver.UpdateMachineResponse, error) {
	if m.usesPass {
		results, err := m.pass(ctx, options.DryRun, m.pool())
		return results[m.object.Name], err
	}
	options.Machine, options.MachineClass, options.Secret, options.Policy = m.object, m.Class, m.Secret, m.policy
	options.Settings, options.Cleared = m.aboutSettings, m.cleared
	resp, err := m.driver.UpdateMachine(ctx, &options)
	if err != nil {
		return nil, fmt.Errorf("UpdateMachine: %w", err)
	}
	return resp, nil
}

func (m *machine) store(resp *driver.UpdateMachineResponse) {
	switch {
	case resp.Ledger == "":
	case m.aboutSettings:
		m.object.Annotations[tags.SettingsLedgerAnnotation] = resp.Ledger
	default:
		m.object.Annotations[tags.LedgerAnnotation] = resp.Ledger
	}
}

// try calls the driver until it answers something other than RecordNeeded, and stores each ledger that it asks for. The
// ledger of the last answer is not stored.
func (m *machine) try(ctx context.Context, options request) (*driver.UpdateMachineResponse, error) {
	for round := 0; ; round++ {
		resp, err := m.call(ctx, options)
		if err != nil || resp.Reason != driver.LedgerNeeded || round == ledgerRounds {
			return resp, err
		}
		m.store(resp)
	}
}

// outcome is what the driver reported on the way to a reason.
type outcome struct {
	changes, released []driver.TagChange
}

// settle calls as the tag controller does, until the reason is the wanted one.
func (m *machine) settle(ctx context.Context, options request, want driver.Reason) (seen outcome, err error) {
	err = m.eventually(ctx, func() error {
		resp, err := m.try(ctx, options)
		if err != nil {
			return err
		}
		m.store(resp)
		seen.changes, seen.released = append(seen.changes, resp.Changes...), append(seen.released, resp.Released...)
		if resp.Reason == want && !resp.Transient && resp.Message != "" {
			return nil
		}
		select {
		case <-time.After(min(resp.RetryAfter, m.Patience)):
		case <-ctx.Done():
		}
		return fmt.Errorf("the driver answered %s (%q), want %s with a message", resp.Reason, resp.Message, want)
	})
	return seen, err
}

// reports checks that the change of a key between two sets of tags was reported, and with no other cause.
func (o outcome) reports(key string, from, to kv, cause ledger.Cause) error {
	before, after, found := show(lookUp(from, key)), show(lookUp(to, key)), false
	for _, c := range o.changes {
		if c.Key != key || show(c.Old) != before || show(c.New) != after {
			continue
		}
		if found = true; c.Cause != cause {
			return fmt.Errorf("the change of %s on %s has the cause %q, want %q", key, c.Resource, c.Cause, cause)
		}
	}
	if !found && before != after {
		return fmt.Errorf("no change of %s from %s to %s was reported", key, before, after)
	}
	return nil
}

// carries checks the values of the suite's keys on the machine's resources. It reads them with a dry run that asks for
// other values, whose answer must list each resource with the value that it holds.
func (m *machine) carries(ctx context.Context, want kv) error {
	probing := m.withProviderID(m.object.Spec.ProviderID)
	probing.ask(kv{keyA: probe, keyB: probe})
	return m.eventually(ctx, func() error {
		resp, err := probing.call(ctx, request{DryRun: true})
		if err != nil {
			return err
		}
		if resp.Ledger != "" {
			return errors.New("a dry run changed the ledger")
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

// records checks that the stored ledger holds all these tags, with their values.
func (m *machine) records(all ...kv) error {
	text := m.object.Annotations[tags.LedgerAnnotation]
	owned, err := ledger.Parse(text)
	if err != nil {
		return fmt.Errorf("read the ledger: %w", err)
	}
	for _, want := range all {
		for key, value := range want {
			if claim := owned.Tags[key]; claim == nil || !slices.ContainsFunc(claim.Values, func(v ledger.Value) bool { return v.Text == value }) {
				return fmt.Errorf("the ledger lacks %s=%s: %s", key, value, text)
			}
		}
	}
	return nil
}

// moveTo asks for tags, and waits until the driver says Synced and the resources show want.
func (m *machine) moveTo(ctx context.Context, pool, want kv) (outcome, error) {
	m.ask(pool)
	seen, err := m.settle(ctx, request{}, driver.Synced)
	if err != nil {
		return seen, err
	}
	return seen, m.carries(ctx, want)
}

// launchWith creates the VM and waits until it shows these tags.
func (m *machine) launchWith(ctx context.Context, pool kv) error {
	m.ask(pool)
	if err := m.launch(ctx); err != nil {
		return err
	}
	return m.carries(ctx, pool)
}

// plant sets tags as another writer would. That writer is the driver itself, under a ledger that is thrown away.
func (m *machine) plant(ctx context.Context, theirs kv) error {
	other := m.withProviderID(m.object.Spec.ProviderID)
	delete(other.object.Annotations, tags.LedgerAnnotation)
	if _, err := other.moveTo(ctx, theirs, theirs); err != nil {
		return fmt.Errorf("as another writer: %w", err)
	}
	return nil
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
