package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

var ledgerChecks = []check{
	{"a value enters the ledger before the launch", ledgerBeforeLaunch},
	{"a value enters the ledger before it is written", ledgerBeforeWrite},
	{"another writer's value stays", foreignValue},
	{"an overwrite is reported with the old value", overwrite},
	{"a value that lands after its removal is removed", lateWrite},
	{"a record of format 1 is migrated", format1},
}

func ledgerBeforeLaunch(ctx context.Context, m *machine) error {
	if err := m.needsLedger(ctx, kv{keyA: "1"}); err != nil {
		return err
	}
	return m.repeatedly(func() error {
		resp, err := m.call(ctx, request{})
		if err == nil && (resp.Reason != driver.Pending || resp.Ledger != "") {
			return fmt.Errorf("with its ledger and no providerID, the driver answered %+v, want Pending", resp)
		}
		return err
	})
}

func ledgerBeforeWrite(ctx context.Context, m *machine) error {
	first := kv{keyA: "1"}
	if err := m.launchWith(ctx, first); err != nil {
		return err
	}
	// The last edit reverts the others. It needs a revision of its own, or the condition from before them would look
	// current.
	for _, pool := range []kv{{keyA: "2"}, {keyB: "1"}, first} {
		revision := ledger.RevisionOf(m.object.Annotations[tags.LedgerAnnotation])
		if err := errors.Join(m.needsLedger(ctx, pool), m.records(first)); err != nil {
			return err
		}
		if next := ledger.RevisionOf(m.object.Annotations[tags.LedgerAnnotation]); next <= revision {
			return fmt.Errorf("an edit took the ledger's revision from %d to %d", revision, next)
		}
	}
	return m.carries(ctx, first)
}

// needsLedger requests these tags, checks that the driver answers RecordNeeded until a ledger with them is stored, and
// stores it.
func (m *machine) needsLedger(ctx context.Context, pool kv) error {
	m.ask(pool)
	var resp *driver.UpdateMachineResponse
	err := m.repeatedly(func() (err error) {
		if resp, err = m.call(ctx, request{}); err == nil && (resp.Reason != driver.LedgerNeeded || resp.LedgerCanWait || len(resp.Changes) > 0) {
			return fmt.Errorf("for the edit to %v the driver answered %+v, want RecordNeeded with a ledger that cannot wait", pool, resp)
		}
		return err
	})
	if err != nil {
		return err
	}
	m.store(resp)
	return m.records(pool)
}

// foreignValue checks that two tags of another writer stay: one whose key the pool drops, and one that it never asked
// for.
func foreignValue(ctx context.Context, m *machine) error {
	theirs := kv{keyA: "theirs", keyB: "theirs"}
	if err := m.launchWith(ctx, kv{keyA: "ours"}); err != nil {
		return err
	}
	if err := m.plant(ctx, theirs); err != nil {
		return err
	}
	seen, err := m.moveTo(ctx, nil, theirs)
	if err != nil {
		return err
	}
	other := func(c driver.TagChange) bool { return c.Key != keyA || show(c.Old) != show(lookUp(theirs, keyA)) }
	if len(seen.released) == 0 || slices.ContainsFunc(seen.released, other) {
		return fmt.Errorf("the driver released %d tags, want %s alone, with the value that stays", len(seen.released), keyA)
	}
	if seen, err = m.moveTo(ctx, nil, theirs); err == nil && len(seen.released) > 0 {
		return errors.New("the tag was released again")
	}
	return err
}

func overwrite(ctx context.Context, m *machine) error {
	theirs := kv{keyA: "theirs", keyB: "theirs"}
	if err := m.launchWith(ctx, theirs); err != nil {
		return err
	}
	// Without the ledger, nothing tells these tags from another writer's.
	delete(m.object.Annotations, tags.LedgerAnnotation)
	seen, err := m.moveTo(ctx, kv{keyA: "ours"}, kv{keyA: "ours", keyB: "theirs"})
	if err != nil {
		return err
	}
	ours := kv{keyA: "ours", keyB: "ours"}
	if err := seen.reports(keyA, theirs, ours, ledger.Overwrite); err != nil {
		return err
	}

	m.ask(ours)
	err = m.eventually(ctx, func() error {
		resp, err := m.try(ctx, request{})
		if err == nil && resp.Reason != driver.Synced {
			return fmt.Errorf("the driver answered %s (%q), want Synced", resp.Reason, resp.Message)
		}
		return err
	})
	if err != nil {
		return err
	}
	if seen, err = m.moveTo(ctx, ours, ours); err != nil {
		return err
	}
	if err := seen.reports(keyB, theirs, ours, ledger.Overwrite); err != nil {
		return fmt.Errorf("after a lost response: %w", err)
	}
	return nil
}

func lateWrite(ctx context.Context, m *machine) error {
	ours := kv{keyA: "1"}
	if err := m.launchWith(ctx, ours); err != nil {
		return err
	}
	if _, err := m.moveTo(ctx, nil, nil); err != nil {
		return err
	}
	if err := m.plant(ctx, ours); err != nil {
		return err
	}
	if _, err := m.moveTo(ctx, nil, nil); err != nil {
		return fmt.Errorf("after a late write: %w", err)
	}
	return nil
}

func format1(ctx context.Context, m *machine) error {
	if err := m.launchWith(ctx, kv{keyA: "1", keyB: "unknown"}); err != nil {
		return err
	}
	m.object.Annotations[tags.LedgerAnnotation] = fmt.Sprintf(`{"vm":[%q,%q],"network":[]}`, keyA, keyB)
	kept := kv{keyA: "1"}
	if _, err := m.moveTo(ctx, kept, kept); err != nil {
		return err
	}
	return m.records(kept)
}
