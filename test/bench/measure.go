package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/cloud/quota"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/simulators"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

const (
	// quiet outlasts MCM's five-second retry.
	quiet = 7 * time.Second
	// refill is how long the driver's fastest-draining buckets take to fill, so that each change starts alike.
	refill = 20 * time.Second
)

// poolLabels are what Gardener puts on every pool, and so into its class's tags.
var poolLabels = map[string]string{
	"node.kubernetes.io/role":                               "node",
	"kubernetes.io/arch":                                    "amd64",
	"networking.gardener.cloud/node-local-dns-enabled":      "false",
	"worker.garden.sapcloud.io/group":                       "web",
	"worker.gardener.cloud/pool":                            "web",
	"worker.gardener.cloud/cri-name":                        "containerd",
	"worker.gardener.cloud/system-components":               "true",
	"worker.gardener.cloud/gardener-node-agent-secret-name": "gardener-node-agent-web-0123456789abcdef",
}

var legalEverywhere = strings.NewReplacer(".", "_", "/", "_")

// trial is one measurement in progress.
type trial struct {
	*result
	*stack.Pool
	world   *sim.World
	factor  float64
	sidecar *stack.Process
}

// measure has an API server of its own, so that no run sees another's Nodes.
func measure(ctx context.Context, binaries stack.Binaries, cloudName string, machines int32) (_ *result, err error) {
	cloud := simulators.New(cloudName)
	if cloud == nil {
		return nil, errors.New("no such cloud")
	}
	defer cloud.Close()
	cluster, err := stack.Start(binaries)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()
	shoot, err := cluster.NewShoot(ctx, "bench", cloud)
	if err != nil {
		return nil, err
	}
	defer shoot.Stop()

	t := &trial{result: &result{cloud: cloudName, machines: machines}, Pool: shoot.Pool("web"), world: cloud.World(), factor: *speedup}
	if cloudName == "aws" {
		t.factor = 1
	}
	ctx, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()
	for _, step := range []struct {
		name string
		run  func(context.Context) error
	}{{"creating the pool", t.create}, {"editing a Node label", t.editLabel}, {"adding a tag", t.addTag}, {"sweeping", t.idleSweep}} {
		fmt.Fprintf(os.Stderr, "%s %s, %d machines: %s\n", time.Now().Format(time.TimeOnly), cloudName, machines, step.name)
		if err := step.run(ctx); err != nil {
			return nil, fmt.Errorf("%s: %w", step.name, err)
		}
	}
	return t.result, nil
}

func (t *trial) startSidecar(port int, args ...string) (err error) {
	args = append(args, fmt.Sprintf("--tag-quota-share=%g", quota.DefaultShare*t.factor), fmt.Sprintf("--profiling=%t", *profiles != ""))
	t.sidecar, err = t.StartSidecarOn(port, args...)
	return err
}

func (t *trial) create(ctx context.Context) error {
	// Launching is not what is measured.
	t.world.ScaleQuotas(1000)
	defer t.world.ScaleQuotas(t.factor)
	if _, err := t.StartMCM(); err != nil {
		return err
	}
	if err := t.startSidecar(stack.FreePort()); err != nil {
		return err
	}
	classTags := map[string]string{}
	for key, value := range poolLabels {
		// Any legal spelling will do: the class only has to weigh as much as Gardener's.
		classTags[legalEverywhere.Replace(key)] = value
	}
	var template stack.Template
	template.Labels = poolLabels
	if err := t.Create(ctx, t.Class(classTags), t.machines, template); err != nil {
		return err
	}
	if err := t.WaitFor(ctx, driver.Synced); err != nil {
		return err
	}
	return t.settle(ctx, refill)
}

func (t *trial) editLabel(ctx context.Context) error {
	watchCtx, stop := context.WithCancel(ctx)
	defer stop()
	nodes := coreinformers.NewNodeInformer(t.Core, 0, nil)
	go nodes.RunWithContext(watchCtx)
	labelled := func(want string) func() error {
		return func() error {
			all := nodes.GetStore().List()
			if len(all) != int(t.machines) || slices.ContainsFunc(all, func(node any) bool { return node.(*corev1.Node).Labels["lane"] != want }) {
				return errors.New("some Nodes lack the label")
			}
			return nil
		}
	}
	if err := stack.Wait(ctx, labelled("")); err != nil {
		return err
	}
	start := time.Now()
	if err := t.Edit(ctx, func(template *stack.Template) { template.Labels["lane"] = "fast" }); err != nil {
		return err
	}
	if err := stack.Wait(ctx, labelled("fast")); err != nil {
		return err
	}
	t.floor = time.Since(start)
	return t.settle(ctx, quiet)
}

func (t *trial) addTag(ctx context.Context) error {
	t.world.ResetCounts()
	t.Proxy.ResetWrites()
	cpuBefore, err := cpuTime(t.sidecar)
	if err != nil {
		return err
	}
	go func() {
		t.profile("edit-cpu", "profile?seconds=25")
		t.profile("edit-heap", "heap?gc=1")
	}()
	waiting, start := t.Members(), time.Now()
	if err := t.Edit(ctx, func(template *stack.Template) { template.Labels[tags.VMPathPrefix+"team"] = "blue" }); err != nil {
		return err
	}
	if err := stack.Wait(ctx, func() error {
		for ; len(waiting) > 0; waiting = waiting[1:] {
			if slices.ContainsFunc(t.world.Resources(waiting[0].Name), func(r sim.Resource) bool { return r.Tags["team"] != "blue" }) {
				return fmt.Errorf("%s lacks the tag", waiting[0].Name)
			}
		}
		return nil
	}); err != nil {
		return err
	}
	t.tagged = time.Since(start)
	if err := t.WaitFor(ctx, driver.Synced); err != nil {
		return err
	}
	t.reported = time.Since(start)
	if err := t.settle(ctx, quiet); err != nil {
		return err
	}

	t.change = t.world.Counts()
	t.kubernetesWrites = t.ourWrites()
	share := quota.DefaultShare * t.factor
	for q, writes := range t.change.WritesByQuota {
		seconds := (float64(writes) - float64(q.Burst)*share) / (q.PerSecond * share)
		t.allowed = max(t.allowed, time.Duration(seconds*float64(time.Second)))
	}
	cpuAfter, err := cpuTime(t.sidecar)
	t.cpu = cpuAfter - cpuBefore
	return err
}

// idleSweep restarts the sidecar with a short resync period, and counts the first sweep after its start-up.
func (t *trial) idleSweep(ctx context.Context) (err error) {
	if t.editPeakMiB, err = peakMiB(t.sidecar); err != nil {
		return err
	}
	start := time.Now()
	t.sidecar.Stop(syscall.SIGTERM)
	t.shutdown = time.Since(start)
	t.Proxy.ResetWrites()
	if err := t.startSidecar(t.sidecar.Port, "--tag-resync-period=30s"); err != nil {
		return err
	}
	if err := t.waitMetric(ctx, `mcm_tag_sync_machines{reason="Synced"}`, float64(t.machines)); err != nil {
		return err
	}
	t.world.ResetCounts()
	t.profile("idle-heap", "heap?gc=1")
	// At the sweep's first read, its calls are in flight.
	profileSweep := sync.OnceFunc(func() { t.profile("sweep-heap", "heap?gc=1") })
	t.world.Intercept(sim.Hook{After: func(sim.Call) { profileSweep() }})
	if err := t.waitMetric(ctx, "mcm_tag_sync_sweeps_total", 1); err != nil {
		return err
	}
	if err := t.settle(ctx, quiet); err != nil {
		return err
	}
	t.sweep, t.sweepKubernetesWrites = t.world.Counts(), t.ourWrites()
	t.sweepPeakMiB, err = peakMiB(t.sidecar)
	return err
}

func (t *trial) ourWrites() int {
	return len(slices.DeleteFunc(t.Proxy.Writes(), func(w stack.Write) bool { return !w.Ours }))
}

// profile saves one of the sidecar's profiles, if they are asked for.
func (t *trial) profile(name, query string) {
	if *profiles == "" {
		return
	}
	content, err := t.sidecar.Get("/debug/pprof/" + query)
	if err == nil {
		err = os.WriteFile(filepath.Join(*profiles, fmt.Sprintf("%s-%d-%s.prof", t.cloud, t.machines, name)), []byte(content), 0o600)
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "no %s profile: %v\n", name, err)
	}
}

// waitMetric scrapes seldom, because a scrape of a thousand machines is work for the sidecar.
func (t *trial) waitMetric(ctx context.Context, series string, want float64) error {
	for {
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w", series, ctx.Err())
		case <-time.After(5 * time.Second):
		}
		if value, err := t.sidecar.Metric(series); err == nil && value >= want {
			return nil
		}
	}
}

// settle waits until the sidecar has neither written to Kubernetes nor called the cloud for a while.
func (t *trial) settle(ctx context.Context, period time.Duration) error {
	activity, since := -1, time.Now()
	return stack.Wait(ctx, func() error {
		if now := len(t.Proxy.Writes()) + t.world.Counts().Of(); now != activity {
			activity, since = now, time.Now()
		}
		if time.Since(since) < period {
			return errors.New("the sidecar is still busy")
		}
		return nil
	})
}
