package conformance

import (
	"context"
	"errors"
	"fmt"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

var tagChecks = []check{
	{"the record comes before the launch", recordBeforeLaunch},
	{"the record comes before a write", recordBeforeWrite},
	{"a VM is born with its tags and then needs no write", bornTagged},
	{"tags are added, changed and removed in place", editsInPlace},
	{"a tag outside the record stays", foreignTag},
	{"a refusal loses no tag", refusal},
	{"paused and contended tags are not written", heldBack},
	{"a missing VM is reported", missingVM},
}

func recordBeforeLaunch(ctx context.Context, m *machine) error {
	m.ask(kv{keyA: "1"})
	if err := m.needsRecord(ctx, keyA); err != nil {
		return err
	}
	return m.repeatedly(func() error {
		resp, err := m.call(ctx, request{})
		if err == nil && (resp.Reason != driver.Pending || resp.Record != "") {
			return fmt.Errorf("with its record and no providerID, UpdateMachine answered %+v, want Pending", resp)
		}
		return err
	})
}

func recordBeforeWrite(ctx context.Context, m *machine) error {
	if err := m.launchWith(ctx, kv{keyA: "1"}); err != nil {
		return err
	}
	m.ask(kv{keyB: "1"})
	if err := m.needsRecord(ctx, keyA, keyB); err != nil {
		return err
	}
	return m.carries(ctx, kv{keyA: "1"})
}

// needsRecord checks that the driver asks for a record until it is stored, and then stores it.
func (m *machine) needsRecord(ctx context.Context, keys ...string) error {
	var record string
	err := m.repeatedly(func() error {
		resp, err := m.call(ctx, request{})
		if err != nil {
			return err
		}
		if record = resp.Record; resp.Reason != driver.RecordNeeded || len(resp.Changes) > 0 {
			return fmt.Errorf("for a key that is not in the record, UpdateMachine answered %+v, want RecordNeeded", resp)
		}
		return nil
	})
	if err != nil {
		return err
	}
	m.object.Annotations[tags.RecordAnnotation] = record
	return m.records(keys...)
}

func bornTagged(ctx context.Context, m *machine) error {
	if err := m.launchWith(ctx, kv{keyA: "1", keyB: ""}); err != nil {
		return err
	}
	record := m.object.Annotations[tags.RecordAnnotation]
	return m.repeatedly(func() error {
		changes, err := m.settle(ctx, request{}, driver.Synced)
		if err == nil && (len(changes) > 0 || m.object.Annotations[tags.RecordAnnotation] != record) {
			return fmt.Errorf("with nothing to do, UpdateMachine made %d changes and left the record %s", len(changes), m.object.Annotations[tags.RecordAnnotation])
		}
		return err
	})
}

func editsInPlace(ctx context.Context, m *machine) error {
	if err := m.launchWith(ctx, nil); err != nil {
		return err
	}
	var from kv
	for _, to := range []kv{{keyA: "1", keyB: "1"}, {keyA: "2"}, nil} {
		if err := m.edit(ctx, from, to); err != nil {
			return fmt.Errorf("from %v to %v: %w", from, to, err)
		}
		from = to
	}
	return m.isListedAs(ctx, m.object.Spec.ProviderID)
}

func foreignTag(ctx context.Context, m *machine) error {
	if err := m.launchWith(ctx, kv{keyA: "theirs"}); err != nil {
		return err
	}
	// Without the record, nothing tells this tag from another writer's.
	delete(m.object.Annotations, tags.RecordAnnotation)
	m.ask(kv{keyB: "1"})
	if _, err := m.settle(ctx, request{}, driver.Synced); err != nil {
		return err
	}
	return errors.Join(m.carries(ctx, kv{keyA: "theirs", keyB: "1"}), m.records(keyB))
}

func refusal(ctx context.Context, m *machine) error {
	if err := m.launchWith(ctx, kv{keyA: "1"}); err != nil {
		return err
	}
	m.ask(kv{keyB: "1"})
	m.object.Spec.NodeTemplateSpec.Annotations[tags.MapAnnotation] = `{"cut": "short`
	if _, err := m.settle(ctx, request{}, driver.InvalidTag); err != nil {
		return err
	}
	return errors.Join(m.carries(ctx, kv{keyA: "1", keyB: "1"}), m.records(keyA, keyB))
}

func heldBack(ctx context.Context, m *machine) error {
	if err := m.launchWith(ctx, kv{keyA: "1"}); err != nil {
		return err
	}
	m.ask(kv{keyB: "1"})
	m.object.Spec.NodeTemplateSpec.Annotations[tags.SyncAnnotation] = tags.PausedValue
	if _, err := m.settle(ctx, request{}, driver.Paused); err != nil {
		return err
	}
	if err := m.carries(ctx, kv{keyA: "1"}); err != nil {
		return fmt.Errorf("while paused: %w", err)
	}
	m.ask(kv{keyA: "2", keyB: "1"})
	if _, err := m.settle(ctx, request{Contended: []string{keyA}}, driver.Contended); err != nil {
		return err
	}
	return m.carries(ctx, kv{keyA: "1", keyB: "1"})
}

func missingVM(ctx context.Context, m *machine) error {
	if err := m.launchWith(ctx, nil); err != nil {
		return err
	}
	_, err := m.delete(ctx)
	if err := wantCode("DeleteMachine", err, codes.OK); err != nil {
		return err
	}
	_, err = m.settle(ctx, request{}, driver.VMNotFound)
	return err
}
