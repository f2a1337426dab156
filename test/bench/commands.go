package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/internal/cluster"
	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

const (
	auditSection      = "`audit` of one pool"
	allAuditsSection  = "`audit -A` of namespaces with 20 machines each"
	allStatusSection  = "`status -A` of the same"
	atLimitsSection   = "`audit` at the limits of machines and volumes"
	pastLimitsSection = "`audit` refusing one machine more"

	machinesPerNamespace = 20
	// A command that needs more memory is killed, and fails the benchmark.
	memoryCap, memoryCapAtLimits = 200, 512
	timeCap                      = 5 * time.Minute
)

var (
	commands       = &table{"The commands", []string{auditSection, allAuditsSection, allStatusSection, atLimitsSection, pastLimitsSection}}
	namespaceSizes = flag.String("namespaces", "25,250", "the numbers of namespaces for audit -A and status -A")
)

func measureCommands(ctx context.Context, binaries stack.Binaries, cloud string, poolSizes []int) (columns []*column, _ error) {
	counts, err := parseSizes("namespaces", *namespaceSizes)
	if err != nil {
		return nil, err
	}
	for i := range counts {
		counts[i] *= machinesPerNamespace
	}
	for _, s := range []struct {
		name    string
		sizes   []int
		measure func(*trial, context.Context) error
	}{
		{"audit", poolSizes, (*trial).auditBesideSweep},
		{"namespaces", counts, (*trial).walkNamespaces},
		{"limits", []int{cluster.MaxMachines}, (*trial).tryLimits},
	} {
		for _, size := range s.sizes {
			t := &trial{column: newColumn(cloud, size, commands), tag: firstTag}
			columns = append(columns, t.column)
			if err := t.run(ctx, step{s.name, func(ctx context.Context) error {
				return withTrial(ctx, binaries, t, func() error { return s.measure(t, ctx) })
			}}); err != nil {
				return columns, err
			}
		}
	}
	return columns, nil
}

// auditBesideSweep counts one sweep of a real sidecar, and then audits the same pool.
func (t *trial) auditBesideSweep(ctx context.Context) error {
	t.pools = []*stack.Pool{t.shoot.Pool("web")}
	if err := t.create(ctx, launching, t.machines); err != nil {
		return err
	}
	if err := t.use(ctx, sweeping); err != nil {
		return err
	}
	if err := stack.Wait(ctx, func() error { return t.countOneSweep(ctx) }); err != nil {
		return err
	}
	sweep := t.world.Counts().Of(sim.Read)
	t.sidecar.Stop(syscall.SIGTERM)
	t.core.Kill()
	if err := t.audit(ctx, auditSection, memoryCap, 0, "(100%)", "-n", t.shoot.Namespace); err != nil {
		return err
	}
	t.set(auditSection, "Cloud reads of one sweep", count(sweep))
	if reads := t.world.Counts().Of(sim.Read); reads > 2*sweep {
		return fmt.Errorf("the audit took %d reads, and a sweep %d", reads, sweep)
	}
	return nil
}

// walkNamespaces is the preview of a first start, in which every resource lacks the pool's tag.
func (t *trial) walkNamespaces(ctx context.Context) error {
	t.core.Kill()
	for i := range t.machines / machinesPerNamespace {
		if err := t.addNamespace(ctx, fmt.Sprintf("shoot-%03d", i)); err != nil {
			return err
		}
	}
	if err := t.audit(ctx, allAuditsSection, memoryCap, 1, fmt.Sprintf("0 of %d resources", t.machines*t.resourcesPerMachine()), "-A"); err != nil {
		return err
	}
	last := fmt.Sprintf("shoot-%03d-web-%05d", t.machines/machinesPerNamespace-1, machinesPerNamespace-1)
	return t.runCommand(ctx, allStatusSection, memoryCap, 0, last, "status", "-A")
}

func (t *trial) resourcesPerMachine() int {
	if t.cloud == "gcp" {
		return 3
	}
	return 4
}

func (t *trial) adopt(ctx context.Context, shoot *stack.Shoot, name string, machines int) ([]*v1alpha1.Machine, error) {
	var template stack.Template
	template.Labels = map[string]string{}
	change{to: t.tag}.apply(&template)
	pool := shoot.Pool(name)
	return pool.Adopt(ctx, shoot.Account.(sim.Cloud), pool.Class(classTags()), machines, template)
}

// addNamespace gives each namespace credentials of its own, so that the command needs a cloud client for each. The
// Machines get a condition for status to read.
func (t *trial) addNamespace(ctx context.Context, namespace string) error {
	shoot, err := t.shoot.NewShoot(ctx, namespace, t.shoot.Account)
	if err != nil {
		return err
	}
	shoot.Stop()
	err = stack.Update(ctx, shoot.Core.CoreV1().Secrets(namespace), stack.CredentialsSecret, func(s *corev1.Secret) {
		s.Data["owner"] = []byte(namespace)
	})
	if err != nil {
		return err
	}
	machines, err := t.adopt(ctx, shoot, "web", machinesPerNamespace)
	if err != nil {
		return err
	}
	var updates errgroup.Group
	for _, machine := range machines {
		updates.Go(func() error {
			subject := condition.Request{Digest: stack.Digest(machine.Spec.NodeTemplateSpec, shoot.Account.Spec(namespace, classTags()))}
			machine.Status.Conditions = []corev1.NodeCondition{condition.New(driver.Synced, "all resources have their tags", subject)}
			_, err := shoot.Machines.MachineV1alpha1().Machines(namespace).UpdateStatus(ctx, machine, metav1.UpdateOptions{})
			return err
		})
	}
	return updates.Wait()
}

// audit writes CSV, which has a row for every tag.
func (t *trial) audit(ctx context.Context, section string, capMiB float64, code int, mention string, args ...string) error {
	t.world.ResetCounts()
	args = slices.Concat([]string{"audit", "-o", "csv", shareFlag(lifted)}, t.shoot.Account.Args(), args)
	err := t.runCommand(ctx, section, capMiB, code, mention, args...)
	t.set(section, "Cloud reads", count(t.world.Counts().Of(sim.Read)))
	return err
}

// runCommand fails unless the command stays within the caps, exits with code, and has mention in its output.
func (t *trial) runCommand(ctx context.Context, section string, capMiB float64, code int, mention string, args ...string) error {
	ctx, cancel := context.WithTimeout(ctx, timeCap)
	defer cancel()
	cmd := exec.CommandContext(ctx, t.shoot.Driver, append(args, "--kubeconfig", t.shoot.Kubeconfig)...)
	cmd.Env = t.shoot.Account.Env()
	start := time.Now()
	process, err := t.shoot.Run(cmd)
	if err != nil {
		return err
	}
	// The peak that wait4 reports includes this process's, from before the exec.
	peak := 0.0
	for running := true; running; {
		if size, err := statusMiB(process, peakRSS); err == nil {
			peak = size
		}
		if peak > capMiB {
			process.Kill()
			return fmt.Errorf("%s took more than %g MiB", args[0], capMiB)
		}
		select {
		case <-process.Exited():
			running = false
		case <-time.After(10 * time.Millisecond):
		}
	}
	t.set(section, "Time", hundredths(time.Since(start)))
	t.set(section, "CPU time", hundredths(cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()))
	t.set(section, "Peak RSS", mib(peak))
	if output := process.Log(); cmd.ProcessState.ExitCode() != code || !strings.Contains(output, mention) {
		return errors.Join(ctx.Err(), fmt.Errorf("%s exited with %d, want %d and %q:\n%s", args[0], cmd.ProcessState.ExitCode(), code, mention, output[max(0, len(output)-1500):]))
	}
	return nil
}

// tryLimits audits a namespace that has as many machines and volumes as it may, and then one that has more.
func (t *trial) tryLimits(ctx context.Context) error {
	t.core.Kill()
	if _, err := t.adopt(ctx, t.shoot, "web", t.machines); err != nil {
		return err
	}
	if err := t.shoot.SetPolicy(ctx, "enforced: {volume: {team: blue}}"); err != nil {
		return err
	}
	var creating errgroup.Group
	creating.SetLimit(16)
	for i := range cluster.MaxVolumes {
		creating.Go(func() error {
			_, err := t.shoot.CreateVolume(ctx, t.shoot.Account.(sim.Cloud), fmt.Sprintf("data-%05d", i), nil)
			return err
		})
	}
	if err := creating.Wait(); err != nil {
		return err
	}
	args := []string{"-n", t.shoot.Namespace, "--target-kubeconfig", t.shoot.Kubeconfig}
	all := fmt.Sprintf("0 of %d resources", t.machines*t.resourcesPerMachine()+cluster.MaxVolumes)
	if err := t.audit(ctx, atLimitsSection, memoryCapAtLimits, 1, all, args...); err != nil {
		return err
	}
	if _, err := t.adopt(ctx, t.shoot, "extra", 1); err != nil {
		return err
	}
	return t.audit(ctx, pastLimitsSection, memoryCap, 2, "which is the limit", args...)
}
