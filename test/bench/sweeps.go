package main

import (
	"context"
	"fmt"
	"syscall"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

const sweepsMetric = "mcm_tag_sync_sweeps_total"

// idleSweep restarts the sidecar with a short resync period, and counts one sweep after its start-up.
func (t *trial) idleSweep(ctx context.Context) error {
	start := time.Now()
	t.sidecar.Stop(syscall.SIGTERM)
	t.set(exitSection, "SIGTERM to exit", hundredths(time.Since(start)))
	t.shoot.Proxy.ResetWrites()
	if err := t.start(sweeping); err != nil {
		return err
	}
	defer t.profileHeap(ctx, "sweep")()
	if err := t.awaitStartUp(ctx); err != nil {
		return err
	}
	startUpWrites := t.world.Counts().Of(sim.TagWrite)
	if err := stack.Wait(ctx, func() error { return t.countOneSweep(ctx) }); err != nil {
		return err
	}
	calls := t.world.Counts()
	t.set(sweepSection, "Cloud reads", count(calls.Of(sim.Read)))
	t.set(sweepSection, "Cloud writes, and Kubernetes writes of ours", count(startUpWrites+calls.Of(sim.TagWrite)+t.ourWrites()))
	return t.setRSS("Restarting and sweeping")
}

// countOneSweep fails if the counts that it leaves are not of exactly one sweep.
func (t *trial) countOneSweep(ctx context.Context) error {
	t.world.ResetCounts()
	before, err := t.sidecar.Metric(sweepsMetric)
	if err != nil {
		return err
	}
	if err := t.awaitReads(ctx); err != nil {
		return err
	}
	after, err := t.sidecar.Metric(sweepsMetric)
	if err == nil && after != before+1 {
		return fmt.Errorf("%g sweeps started while one was counted", after-before)
	}
	return err
}

// laterWrites changes the tag's value, and counts up to the sweep that trims the old one from the ledgers. The edit
// is its own because a restart would lose the progress that the sidecar keeps in memory.
func (t *trial) laterWrites(ctx context.Context) error {
	if err := t.use(ctx, sweeping); err != nil {
		return err
	}
	if _, _, err := t.edit(ctx, tag{t.tag.key, "red"}); err != nil {
		return err
	}
	if err := t.settle(ctx, lull); err != nil {
		return err
	}
	t.resetCounts()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(ledger.LateWrites + time.Minute):
	}
	if err := t.settle(ctx, lull); err != nil {
		return err
	}
	t.setKubernetesWrites(laterSection, t.ourWrites())
	t.set(laterSection, "Cloud writes", count(t.world.Counts().Of(sim.TagWrite)))
	return nil
}
