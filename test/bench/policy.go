package main

import (
	"context"
	"fmt"
	"time"

	"github.com/mcm-driver/mcm-driver/test/stack"
)

// editPolicy measures three edits of the operator's policy: a new key, another value for it, and one that gives each
// pool another. A new key costs one more pass, in which the driver records the values that it finds.
func (t *trial) editPolicy(ctx context.Context) error {
	if err := t.use(ctx, counting); err != nil {
		return err
	}
	if err := t.enforce(ctx, policySection, "4711", func(*stack.Pool) string { return "4711" }); err != nil {
		return err
	}
	if err := t.enforce(ctx, policyValueSection, "4712", func(*stack.Pool) string { return "4712" }); err != nil {
		return err
	}
	return t.enforce(ctx, policyPerPoolSection, "${pool}", func(pool *stack.Pool) string { return pool.Name })
}

func (t *trial) enforce(ctx context.Context, section, value string, expanded func(*stack.Pool) string) error {
	const key = "cost-center"
	t.resetCounts()
	start := time.Now()
	if err := t.shoot.SetPolicy(ctx, fmt.Sprintf("enforced: {vm: {%s: %q}}", key, value)); err != nil {
		return err
	}
	for _, pool := range t.pools {
		if err := t.awaitTags(ctx, change{to: tag{key, expanded(pool)}}, pool); err != nil {
			return err
		}
	}
	t.set(section, "Last resource tagged, without the cloud's quotas", seconds(time.Since(start)))
	if err := awaitSynced(ctx, t.pools...); err != nil {
		return err
	}
	if err := t.settle(ctx, lull); err != nil {
		return err
	}
	t.setCalls(section, t.world.Counts())
	t.setKubernetesWrites(section, t.ourWrites())
	return nil
}
