package conformance

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

var tagChecks = []check{
	{"a VM is born with its tags and then needs no write", bornTagged},
	{"tags are added, changed, renamed and removed in place", editsInPlace},
	{"drift is repaired", drift},
	{"only doubt about tags holds back a removal", doubt},
	{"a pause writes nothing", pause},
	{"a missing VM is reported", missingVM},
}

// singleChecks are about the options that only UpdateMachine has.
var singleChecks = []check{
	{"a contended key is not written", contended},
}

func bornTagged(ctx context.Context, m *machine) error {
	if err := m.launchWith(ctx, kv{keyA: "1", keyB: ""}); err != nil {
		return err
	}
	// The ledger may change twice: when the tags are first seen, and when it is trimmed.
	const mostRecords = 2
	records := 0
	for range mostRecords + m.Repeats {
		before := m.object.Annotations[tags.LedgerAnnotation]
		seen, err := m.settle(ctx, request{}, driver.Synced)
		if err != nil {
			return err
		}
		if m.object.Annotations[tags.LedgerAnnotation] != before {
			records++
		}
		if len(seen.changes) > 0 || records > mostRecords {
			return fmt.Errorf("with nothing to do, the driver made %d changes and %d new ledgers", len(seen.changes), records)
		}
	}
	return nil
}

func editsInPlace(ctx context.Context, m *machine) error {
	if err := m.launchWith(ctx, nil); err != nil {
		return err
	}
	var from kv
	for _, to := range []kv{{keyA: "1"}, {keyA: "2"}, {keyB: "2"}, nil} {
		seen, err := m.moveTo(ctx, to, to)
		if err = errors.Join(err, seen.reports(keyA, from, to, ledger.Edit), seen.reports(keyB, from, to, ledger.Edit), m.records(to)); err != nil {
			return fmt.Errorf("from %v to %v: %w", from, to, err)
		}
		from = to
	}
	return m.isListedAs(ctx, m.object.Spec.ProviderID)
}

func drift(ctx context.Context, m *machine) error {
	ours, theirs := kv{keyA: "ours"}, kv{keyA: "theirs"}
	if err := m.launchWith(ctx, ours); err != nil {
		return err
	}
	if _, err := m.settle(ctx, request{}, driver.Synced); err != nil {
		return err
	}
	if err := m.plant(ctx, theirs); err != nil {
		return err
	}
	seen, err := m.moveTo(ctx, ours, ours)
	return errors.Join(err, seen.reports(keyA, theirs, ours, ledger.Drift))
}

func doubt(ctx context.Context, m *machine) error {
	if err := m.launchWith(ctx, kv{keyA: "1"}); err != nil {
		return err
	}
	m.ask(kv{keyB: "1"})
	m.object.Spec.NodeTemplateSpec.Annotations[tags.MapAnnotation] = `{"cut": "short`
	if _, err := m.settle(ctx, request{}, driver.InvalidTag); err != nil {
		return err
	}
	if err := errors.Join(m.carries(ctx, kv{keyA: "1", keyB: "1"}), m.records(kv{keyA: "1", keyB: "1"})); err != nil {
		return err
	}
	m.ask(kv{keyB: "1"})
	m.object.Spec.NodeTemplateSpec.Annotations[strings.TrimSuffix(tags.InitialTaintsAnnotation, "s")] = "gpu=only:NoSchedule"
	if _, err := m.settle(ctx, request{}, driver.InvalidTag); err != nil {
		return err
	}
	if err := m.carries(ctx, kv{keyB: "1"}); err != nil {
		return fmt.Errorf("with a mistake about taints: %w", err)
	}
	return nil
}

func pause(ctx context.Context, m *machine) error {
	if err := m.launchWith(ctx, kv{keyA: "1"}); err != nil {
		return err
	}
	m.ask(kv{keyB: "1"})
	for whose, annotations := range map[string]kv{"pool": m.object.Spec.NodeTemplateSpec.Annotations, "Machine": m.object.Annotations} {
		annotations[tags.SyncAnnotation] = tags.PausedValue
		_, err := m.settle(ctx, request{}, driver.Paused)
		delete(annotations, tags.SyncAnnotation)
		if err = errors.Join(err, m.carries(ctx, kv{keyA: "1"})); err != nil {
			return fmt.Errorf("while the %s is paused: %w", whose, err)
		}
	}
	_, err := m.moveTo(ctx, kv{keyB: "1"}, kv{keyB: "1"})
	return err
}

func contended(ctx context.Context, m *machine) error {
	if err := m.launchWith(ctx, kv{keyA: "1"}); err != nil {
		return err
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
