package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"golang.org/x/sync/errgroup"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

const (
	// lull is a pause that no pass has within it, while quotas are lifted.
	lull = 2 * time.Second
	// mcmRetry outlasts MCM's five-second retry.
	mcmRetry = 6 * time.Second
	// sweepPeriod leaves room for a quiet spell between two sweeps, and noSweeps keeps sweeps out of an edit's counts.
	sweepPeriod, noSweeps = 15 * time.Second, 24 * time.Hour
)

// settings are what a step needs of the sidecar. It takes a restart to change them.
type settings struct {
	quotaFactor float64
	resync      time.Duration
	// hurried lifts Gardener's limit on Kubernetes requests.
	hurried bool
}

var (
	counting  = settings{quotaFactor: lifted, resync: noSweeps}
	sweeping  = settings{quotaFactor: lifted, resync: sweepPeriod}
	launching = settings{quotaFactor: lifted, resync: noSweeps, hurried: true}
)

// trial is a Shoot under measurement.
type trial struct {
	*column
	shoot *stack.Shoot
	world *sim.World
	// pools are edited together, and tag is what they ask for.
	pools []*stack.Pool
	tag   tag
	// class, if set, edits each pool's class before it is created.
	class func(*v1alpha1.MachineClass)

	core     *stack.Process
	sidecar  *stack.Process
	settings settings
}

// withTrial has an API server of its own, so that no trial sees another's Nodes.
func withTrial(ctx context.Context, binaries stack.Binaries, t *trial, measure func() error) (err error) {
	cloud := startCloud(t.cloud)
	defer cloud.Close()
	t.world = cloud.World()
	cluster, err := stack.Start(binaries)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()
	if t.shoot, err = cluster.NewShoot(ctx, "bench", cloud); err != nil {
		return err
	}
	defer t.shoot.Stop()
	if t.core, err = t.shoot.StartMCM(); err != nil {
		return err
	}
	return measure()
}

func (t *trial) timed() settings {
	if t.cloud == "aws" {
		return settings{quotaFactor: 1, resync: noSweeps}
	}
	return settings{quotaFactor: *speedup, resync: noSweeps}
}

// start replaces the sidecar, if there is one. On the same port, the new one takes over the lease at once.
func (t *trial) start(s settings) (err error) {
	port := stack.FreePort()
	if t.sidecar != nil {
		port = t.sidecar.Port
		t.sidecar.Stop(syscall.SIGTERM)
	}
	args := []string{shareFlag(s.quotaFactor), "--tag-resync-period=" + s.resync.String(), fmt.Sprintf("--profiling=%t", *profiles != "")}
	args = append(args, "--settings-trial-period="+trialPeriod.String())
	if s.hurried {
		args = append(args, "--kube-api-qps=5000", "--kube-api-burst=5000")
	}
	t.world.ScaleQuotas(lifted)
	t.world.ResetCounts()
	t.settings = s
	t.sidecar, err = t.shoot.StartSidecarOn(port, args...)
	return err
}

// use restarts the sidecar unless it has these settings.
func (t *trial) use(ctx context.Context, s settings) error {
	if t.settings == s {
		return nil
	}
	if err := t.start(s); err != nil {
		return err
	}
	return t.awaitStartUp(ctx)
}

// awaitStartUp waits until a restarted sidecar has compared all machines with the cloud. It scrapes seldom, because
// a scrape of a thousand machines is work for the sidecar.
func (t *trial) awaitStartUp(ctx context.Context) error {
	return stack.Wait(ctx, func() error {
		if err := t.awaitReads(ctx); err != nil {
			return err
		}
		synced, err := t.sidecar.Metric(`mcm_tag_sync_machines{reason="Synced"}`)
		if err == nil && int(synced) < t.machines {
			return fmt.Errorf("only %g machines are Synced", synced)
		}
		return err
	})
}

// awaitReads waits until the cloud has been read since the last ResetCounts, and all is quiet again.
func (t *trial) awaitReads(ctx context.Context) error {
	if err := stack.Wait(ctx, func() error {
		if t.world.Counts().Of(sim.Read) == 0 {
			return errors.New("the sidecar has not read the cloud")
		}
		return nil
	}); err != nil {
		return err
	}
	return t.settle(ctx, lull)
}

// settle waits until the sidecar has neither written to Kubernetes nor called the cloud for a while, and MCM's core
// is idle too. The core goes over a pool again for seconds after an edit, and would hold up the next.
func (t *trial) settle(ctx context.Context, period time.Duration) error {
	activity, since, coreBefore := -1, time.Now(), time.Duration(0)
	return stack.Wait(ctx, func() error {
		core, err := cpuTime(t.core)
		if err != nil {
			return err
		}
		if now := len(t.shoot.Proxy.Writes()) + t.world.Counts().Of(); now != activity || core-coreBefore > period/50 {
			activity, since, coreBefore = now, time.Now(), core
		}
		if time.Since(since) < period {
			return errors.New("the sidecar or MCM's core is still busy")
		}
		return nil
	})
}

func (t *trial) resetCounts() {
	t.world.ResetCounts()
	t.shoot.Proxy.ResetWrites()
}

func (t *trial) ourWrites() int {
	return len(slices.DeleteFunc(t.shoot.Proxy.Writes(), func(w stack.Write) bool { return !w.Ours }))
}

// launch creates pools of this size that ask for the trial's tag, and waits until they are Synced.
func (t *trial) launch(ctx context.Context, size int, pools ...*stack.Pool) error {
	var template stack.Template
	template.Labels = maps.Clone(poolLabels)
	change{to: t.tag}.apply(&template)
	for _, pool := range pools {
		template.Labels[tags.PoolLabel] = pool.Name
		class := pool.Class(classTags())
		if t.class != nil {
			t.class(class)
		}
		if err := pool.Create(ctx, class, int32(size), template); err != nil {
			return err
		}
	}
	return awaitSynced(ctx, pools...)
}

func (c change) apply(template *stack.Template) {
	delete(template.Labels, tags.VMPathPrefix+c.from.key)
	if c.to.key != "" {
		template.Labels[tags.VMPathPrefix+c.to.key] = c.to.value
	}
}

// ask edits all pools at once.
func (t *trial) ask(ctx context.Context, to tag) (change, error) {
	c := change{from: t.tag, to: to}
	t.tag = to
	var edits errgroup.Group
	for _, pool := range t.pools {
		edits.Go(func() error { return pool.Edit(ctx, c.apply) })
	}
	return c, edits.Wait()
}

// awaitTags waits until the change has reached every resource of these pools.
func (t *trial) awaitTags(ctx context.Context, c change, pools ...*stack.Pool) error {
	for _, pool := range pools {
		for _, machine := range pool.Members() {
			if err := stack.Wait(ctx, func() error { return c.check(t.world, machine.Name) }); err != nil {
				return err
			}
		}
	}
	return nil
}

func awaitSynced(ctx context.Context, pools ...*stack.Pool) error {
	for _, pool := range pools {
		if err := pool.WaitFor(ctx, driver.Synced); err != nil {
			return err
		}
	}
	return nil
}

// edit makes the pools ask for a tag, and counts from then on. It returns how long the last resource and the last
// condition took.
func (t *trial) edit(ctx context.Context, to tag) (tagged, reported time.Duration, _ error) {
	t.world.ScaleQuotas(t.settings.quotaFactor)
	t.resetCounts()
	start := time.Now()
	c, err := t.ask(ctx, to)
	if err != nil {
		return 0, 0, err
	}
	if err := t.awaitTags(ctx, c, t.pools...); err != nil {
		return 0, 0, err
	}
	tagged = time.Since(start)
	err = awaitSynced(ctx, t.pools...)
	return tagged, time.Since(start), err
}
