package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	machinelisters "github.com/gardener/machine-controller-manager/pkg/client/listers/machine/v1alpha1"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/rpc"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

// caller stands in for the sidecar. It calls `driver serve` in a process of its own, so that the figures hold
// nothing of the simulator.
type caller struct {
	*column
	// host only runs processes. It has no API server.
	host    *stack.Cluster
	account sim.Cloud
	class   *v1alpha1.MachineClass
	members []fleet.Member
}

// withCaller measures in a new account, with Machines that ask for firstTag and have no VMs yet.
func withCaller(ctx context.Context, binaries stack.Binaries, in *column, measure func(*caller, context.Context) error) (err error) {
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	c := &caller{column: in, host: &stack.Cluster{Binaries: binaries, Dir: dir}, account: startCloud(in.cloud)}
	defer c.account.Close()
	if err := c.addMachines(); err != nil {
		return err
	}
	return measure(c, ctx)
}

// measurePasses adopts VMs that an upstream provider made.
func (c *caller) measurePasses(ctx context.Context) error {
	for i, m := range c.members {
		c.members[i].Input.ProviderID, _ = c.account.AddUpstreamVM(m.Machine.Name, c.class.ProviderSpec.Raw)
	}
	// The sidecar, too, stores the ledgers before the pass. That needs no cloud.
	if err := c.serve(ctx, func(client *rpc.Client, _ *stack.Process) error {
		return c.pass(ctx, client, driver.LedgerNeeded)
	}); err != nil {
		return err
	}
	if err := c.measurePass(ctx, aloneTagSection); err != nil {
		return err
	}
	for _, m := range c.members {
		if err := (change{to: firstTag}).check(c.account.World(), m.Machine.Name); err != nil {
			return err
		}
	}
	return c.measurePass(ctx, aloneSweepSection)
}

func (c *caller) addMachines() error {
	meta := metav1.ObjectMeta{Namespace: "bench", Name: "web"}
	class := &v1alpha1.MachineClass{ObjectMeta: meta, Provider: c.account.Provider(), SecretRef: &corev1.SecretReference{Namespace: meta.Namespace, Name: meta.Name}}
	class.ProviderSpec.Raw = c.account.Spec(meta.Namespace, classTags())
	c.class = class
	classes, secrets := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil), cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	if err := errors.Join(classes.Add(class), secrets.Add(&corev1.Secret{ObjectMeta: meta, Data: c.account.Secret()})); err != nil {
		return err
	}
	resolver := fleet.NewResolver(meta.Namespace, machinelisters.NewMachineClassLister(classes), corelisters.NewSecretLister(secrets))
	for i := range c.machines {
		m := &v1alpha1.Machine{ObjectMeta: metav1.ObjectMeta{Namespace: meta.Namespace, Name: fmt.Sprintf("bench-web-0123a-%05d", i), UID: uuid.NewUUID()}}
		m.Spec.Class.Name, m.Spec.NodeTemplateSpec.Labels = class.Name, map[string]string{}
		change{to: firstTag}.apply(&m.Spec.NodeTemplateSpec)
		c.members = append(c.members, fleet.Member{Machine: m, Input: resolver.Input(m)})
	}
	return nil
}

// serve starts a new driver for each use, so that its peaks belong to that use.
func (c *caller) serve(ctx context.Context, use func(*rpc.Client, *stack.Process) error) error {
	endpoint := "unix://" + filepath.Join(c.host.Dir, "driver.sock")
	cmd := exec.Command(c.host.Driver, slices.Concat([]string{"serve", "--listen=" + endpoint, shareFlag(lifted)}, c.account.Args())...)
	cmd.Env = append(c.account.Env(), "GODEBUG=gctrace=1")
	process, err := c.host.Run(cmd)
	if err != nil {
		return err
	}
	defer process.Kill()
	client, err := rpc.Dial(endpoint)
	if err != nil {
		return err
	}
	defer client.Close()
	ping := c.members[0].Request()
	ping.LedgerOnly = true
	if err := stack.Wait(ctx, func() error {
		_, err := client.UpdateMachine(ctx, ping)
		return err
	}); err != nil {
		return err
	}
	return use(client, process)
}

func (c *caller) measurePass(ctx context.Context, section string) error {
	return c.serve(ctx, func(client *rpc.Client, process *stack.Process) error {
		// Logging in and setting up the SDK cost the same at any size, and would flatter the growth.
		warmUp := c.members[0].Request()
		warmUp.DryRun = true
		if _, err := client.UpdateMachine(ctx, warmUp); err != nil {
			return err
		}
		if err := c.measureCPU(section, process, func() error { return c.pass(ctx, client, driver.Synced) }); err != nil {
			return err
		}
		heap, heapErr := peakHeapMiB(process.Log())
		rss, rssErr := statusMiB(process, peakRSS)
		if err := errors.Join(heapErr, rssErr); err != nil {
			return err
		}
		c.set(section, "Peak heap", mib(heap))
		c.set(section, "Peak RSS", mib(rss))
		c.set(section, "All cloud calls", count(c.account.World().Counts().Of()))
		return nil
	})
}

// measureCPU sets the CPU time that some work costs the driver, and counts the cloud's calls from its start.
func (c *caller) measureCPU(section string, process *stack.Process, work func() error) error {
	c.account.World().ResetCounts()
	before, err := cpuTime(process)
	if err != nil {
		return err
	}
	if err := work(); err != nil {
		return err
	}
	after, err := cpuTime(process)
	if err != nil {
		return err
	}
	c.set(section, "CPU time", hundredths(after-before))
	return nil
}

// pass sends the requests that the sidecar would, keeps the ledgers, and fails unless every machine gets this answer.
func (c *caller) pass(ctx context.Context, client *rpc.Client, want driver.Reason) error {
	var mu sync.Mutex
	results := map[string]*driver.UpdateMachineResponse{}
	var requests errgroup.Group
	for _, req := range fleet.Requests(c.members) {
		requests.Go(func() error {
			return client.UpdateMachines(ctx, req, func(result driver.Result) {
				mu.Lock()
				defer mu.Unlock()
				if !result.InProgress {
					results[result.Subject] = result.UpdateMachineResponse
				}
			})
		})
	}
	if err := requests.Wait(); err != nil {
		return err
	}
	for i, m := range c.members {
		result := results[m.Machine.Name]
		if result == nil || result.Reason != want {
			return fmt.Errorf("%s got %+v, want %s", m.Machine.Name, result, want)
		}
		c.members[i].Ledger = cmp.Or(result.Ledger, m.Ledger)
	}
	return nil
}
