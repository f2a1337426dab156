package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"

	"github.com/mcm-driver/mcm-driver/test/stack"
)

const smallPoolSize, newPoolSize = 10, 20

var firstTag = tag{"team", "blue"}

// measureOnePool runs the steps on one large pool.
func measureOnePool(ctx context.Context, binaries stack.Binaries, c *column) error {
	t := &trial{column: c}
	recount := func(section string, to func() tag) func(context.Context) error {
		return func(ctx context.Context) error { return t.countEdit(ctx, section, to()) }
	}
	steps := []step{
		{"floor", t.editLabel},
		{"tag", t.addTag},
		{"sweep", t.idleSweep},
		{"later", t.laterWrites},
		{"value", recount(valueSection, func() tag { return tag{t.tag.key, "green"} })},
		{"rename", recount(renameSection, func() tag { return tag{"squad", t.tag.value} })},
		{"removal", recount(removalSection, func() tag { return tag{} })},
		// This comes last, because it leaves its large change unfinished.
		{"small", t.editSmallPool},
	}
	if !slices.ContainsFunc(steps, func(s step) bool { return selected(s.name) }) {
		return nil
	}
	// The sidecar whose RSS is reported for creating the pool runs as Gardener's does.
	first := t.timed()
	if !selected("tag") {
		first, t.tag = launching, firstTag
	}
	return withTrial(ctx, binaries, t, func() error {
		t.pools = []*stack.Pool{t.shoot.Pool("web")}
		if err := t.create(ctx, first, t.machines); err != nil {
			return err
		}
		return t.run(ctx, steps...)
	})
}

// measureManyPools skips the sizes that do not make several pools of ten.
func measureManyPools(ctx context.Context, binaries stack.Binaries, c *column) error {
	if !selected("pools") && !selected("policy") || c.machines <= smallPoolSize || c.machines%smallPoolSize != 0 {
		return nil
	}
	t := &trial{column: c}
	return withTrial(ctx, binaries, t, func() error {
		for i := range t.machines / smallPoolSize {
			t.pools = append(t.pools, t.shoot.Pool(fmt.Sprint("web", i)))
		}
		if err := t.create(ctx, launching, smallPoolSize); err != nil {
			return err
		}
		return t.run(ctx,
			step{"pools", func(ctx context.Context) error { return t.countEdit(ctx, poolsSection, firstTag) }},
			step{"policy", t.editPolicy},
		)
	})
}

// measureNewMachines edits a pool as soon as it is Synced, while the driver still distrusts reads of its launch tags.
func measureNewMachines(ctx context.Context, binaries stack.Binaries, c *column) error {
	if !selected("new") {
		return nil
	}
	t := &trial{column: c}
	return withTrial(ctx, binaries, t, func() error {
		t.pools = []*stack.Pool{t.shoot.Pool("web")}
		if err := t.create(ctx, counting, t.machines); err != nil {
			return err
		}
		return t.do(ctx, "new", func(ctx context.Context) error {
			if err := t.countEdit(ctx, newSection, firstTag); err != nil {
				return err
			}
			t.set(newSection, "Cloud calls per resource", fmt.Sprintf("%.2f", float64(t.world.Counts().Of())/float64(len(t.world.All()))))
			return nil
		})
	})
}

func (t *trial) create(ctx context.Context, s settings, poolSize int) error {
	return t.do(ctx, "creating the machines", func(ctx context.Context) error {
		if err := t.start(s); err != nil {
			return err
		}
		defer t.profileHeap(ctx, "create")()
		if err := t.launch(ctx, poolSize, t.pools...); err != nil {
			return err
		}
		// MCM's retries must not slow down a timed step. After a hurried launch, a restart ends them.
		if s.hurried {
			return nil
		}
		return t.settle(ctx, mcmRetry)
	})
}

func (t *trial) editLabel(ctx context.Context) error {
	if err := t.use(ctx, t.timed()); err != nil {
		return err
	}
	defer t.profileHeap(ctx, "floor")()
	watchCtx, stop := context.WithCancel(ctx)
	defer stop()
	nodes := coreinformers.NewNodeInformer(t.shoot.Core, 0, nil)
	go nodes.RunWithContext(watchCtx)
	labelled := func(want string) func() error {
		return func() error {
			all := nodes.GetStore().List()
			if len(all) != t.machines || slices.ContainsFunc(all, func(node any) bool { return node.(*corev1.Node).Labels["lane"] != want }) {
				return errors.New("some Nodes lack the label")
			}
			return nil
		}
	}
	if err := stack.Wait(ctx, labelled("")); err != nil {
		return err
	}
	start := time.Now()
	if err := t.pools[0].Edit(ctx, func(template *stack.Template) { template.Labels["lane"] = "fast" }); err != nil {
		return err
	}
	if err := stack.Wait(ctx, labelled("fast")); err != nil {
		return err
	}
	t.set(topSection, "Floor: a plain label reaches all Nodes", seconds(time.Since(start)))
	return t.settle(ctx, mcmRetry)
}

func (t *trial) addTag(ctx context.Context) error {
	cpuBefore, err := cpuTime(t.sidecar)
	if err != nil {
		return err
	}
	defer t.profileHeap(ctx, "tag")()
	defer t.profileCPU("tag")()
	tagged, reported, err := t.edit(ctx, firstTag)
	if err != nil {
		return err
	}
	if err := t.settle(ctx, mcmRetry); err != nil {
		return err
	}
	cpuAfter, err := cpuTime(t.sidecar)
	if err != nil {
		return err
	}
	calls := t.world.Counts()
	least := leastTime(calls.WritesByQuota, t.settings.quotaFactor)
	t.set(tagSection, "Last resource tagged", seconds(tagged))
	t.set(tagSection, "Last condition written", seconds(reported))
	t.set(tagSection, "Least that the rate limit allows", seconds(least))
	t.setCalls(tagSection, calls)
	t.set(tagSection, "Throttled calls", count(calls.Throttled))
	t.setKubernetesWrites(tagSection, t.ourWrites())
	t.set(tagSection, "Sidecar CPU time", hundredths(cpuAfter-cpuBefore))
	if tagged < least {
		return errors.New("the writes were faster than the rate limit allows: the driver overdraws it, or its quotas are not those that leastTime assumes")
	}
	return t.setRSS("Creating and editing the pool")
}

// countEdit measures an edit whose figures are counts, so its quotas are lifted.
func (t *trial) countEdit(ctx context.Context, section string, to tag) error {
	if err := t.use(ctx, counting); err != nil {
		return err
	}
	if _, _, err := t.edit(ctx, to); err != nil {
		return err
	}
	if err := t.settle(ctx, lull); err != nil {
		return err
	}
	t.setCalls(section, t.world.Counts())
	t.setKubernetesWrites(section, t.ourWrites())
	return nil
}

// editSmallPool has a large change of its own, because its calls would spoil the counts of another step's.
func (t *trial) editSmallPool(ctx context.Context) error {
	small := t.shoot.Pool("small")
	if err := t.use(ctx, t.timed()); err != nil {
		return err
	}
	if err := t.launch(ctx, 1, small); err != nil {
		return err
	}
	t.world.ScaleQuotas(t.settings.quotaFactor)
	large, err := t.ask(ctx, tag{"owner", "ops"})
	if err != nil {
		return err
	}
	percentDone := func() int {
		all, done := t.world.All(), 0
		for _, r := range all {
			if large.reached(r) {
				done++
			}
		}
		return 100 * done / len(all)
	}
	// At 1,000 machines, a tenth of the writes uses up the burst of Azure's and GCP's rate limits.
	if err := stack.Wait(ctx, func() error {
		if percentDone() < 10 {
			return errors.New("the large change is not under way")
		}
		return nil
	}); err != nil {
		return err
	}
	own, start := change{to: tag{"urgent", "yes"}}, time.Now()
	if err := small.Edit(ctx, own.apply); err != nil {
		return err
	}
	if err := t.awaitTags(ctx, own, small); err != nil {
		return err
	}
	t.set(smallSection, "Last resource tagged", seconds(time.Since(start)))
	t.set(smallSection, "Part of the large change done by then", fmt.Sprintf("%d%%", percentDone()))
	return nil
}

func (t *trial) setRSS(row string) error {
	peak, err := statusMiB(t.sidecar, peakRSS)
	t.set(rssSection, row, mib(peak))
	return errors.Join(err, t.setPrivate(rssSection, row+": private memory"))
}
