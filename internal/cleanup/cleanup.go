// Package cleanup takes the driver's conditions, labels and annotations off Machines, Nodes and PersistentVolumes,
// after a switch back to an upstream sidecar. It leaves the tags in the cloud, and all that users wrote.
package cleanup

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/mcm-driver/mcm-driver/internal/cluster"
	"github.com/mcm-driver/mcm-driver/internal/controller/machines"
)

// maxFailures ends a run in which nothing works, as when a permission is missing.
const maxFailures = 10

// Options say what to clean.
type Options struct {
	// Control has the Machines. If it is nil, all of the target's Nodes are cleaned, and no lease is read.
	Control   *cluster.Client
	Namespace string
	// Target has the Nodes and PersistentVolumes. If its Client is nil, they are left as they are.
	Target cluster.Target
	// Selector, if set, picks Machines, or Nodes if there is no control cluster. Volumes are then left as they are.
	Selector labels.Selector
	// DryRun lists the changes and makes none.
	DryRun bool
	// Progress, if set, hears how many objects of a kind are done.
	Progress func(kind string, done, total int)
}

// Result is what a run did, or would do.
type Result struct {
	Changes []Change
	// Launching names the Machines that were left as they are because MCM is creating their VMs. A write at that
	// moment can make MCM launch a VM twice. A later run cleans them.
	Launching []string
	// Notes are sentences about what was not checked or not cleaned.
	Notes []string
}

// Change is what was removed from one object.
type Change struct {
	Kind, Name                      string
	Conditions, Labels, Annotations []string
	// Keys are those of a Secret.
	Keys []string
}

type run struct {
	Options
	Result
	failures []error
}

// Run cleans one namespace. It goes on after a failed write, and its Result is valid with an error too. It can be
// repeated, and writes only to objects that carry something of ours.
//
// In the control cluster it gets the leases, lists Machines, and patches them and their status, and gets and patches
// the trials' Secret. In the target cluster it lists and patches Nodes and PersistentVolumes, and patches the Nodes' status.
func Run(ctx context.Context, o Options) (Result, error) {
	r := &run{Options: o}
	var err error
	if o.Control != nil {
		err = r.fromControl(ctx)
	} else {
		err = r.fromTarget(ctx)
	}
	return r.Result, errors.Join(append(r.failures, err)...)
}

func (r *run) fromControl(ctx context.Context) error {
	if err := r.checkStopped(ctx); err != nil {
		return err
	}
	all, err := r.readMachines(ctx)
	if err != nil {
		return err
	}
	if len(all) == 0 {
		r.Notes = append(r.Notes, "No Machine was found; check the namespace and the selector.")
	}
	// Once a Machine is clean, a repeated run still finds its Node, so a missing target need not stop the rest.
	nodes, err := r.readTarget(ctx, all)
	if err != nil {
		r.Target.Client, r.failures = nil, append(r.failures, fmt.Errorf("no Node or PersistentVolume was cleaned: %w", err))
	}
	for i := range all {
		r.progress("machine", i, len(all))
		machine := &all[i]
		node := nodes[machines.NodeName(machine)]
		if node != nil && cluster.IsNodeOf(machine, node) {
			delete(nodes, node.Name)
		} else {
			node = nil
		}
		if err := r.recordFailure(ctx, r.cleanPair(ctx, machine, node)); err != nil {
			return err
		}
	}
	if err := r.recordFailure(ctx, r.cleanTrials(ctx)); err != nil {
		return err
	}
	if err := r.cleanVolumes(ctx); err != nil {
		return err
	}
	return r.checkStillStopped(ctx)
}

func (r *run) fromTarget(ctx context.Context) error {
	if r.Target.Client == nil {
		return errors.New("neither a control nor a target cluster was given")
	}
	r.Notes = append(r.Notes, "This cluster has no Machines and no lease, so whether the driver has stopped is unverified. "+
		"The Machines, and the Nodes' record of their initial taints, can be cleaned only with the control cluster's kubeconfig.")
	nodes, err := r.readNodes(ctx, r.Selector)
	if err != nil {
		return err
	}
	for i, node := range nodes {
		r.progress("Node", i, len(nodes))
		if err := r.recordFailure(ctx, r.cleanNode(ctx, node, nil, false)); err != nil {
			return err
		}
	}
	return r.cleanVolumes(ctx)
}

func (r *run) checkStopped(ctx context.Context) error {
	driver, err := r.Control.Driver(ctx, r.Namespace)
	switch {
	case err != nil:
		return fmt.Errorf("find out whether the driver is running: %w", err)
	case driver.State == cluster.DriverRunning:
		return fmt.Errorf("the driver is still running (%s) and would put everything back; switch to the upstream sidecar or stop tags-only first", driver.Detail)
	case driver.LeaseHidden && !r.DryRun:
		return fmt.Errorf("the driver may still be running (%s), and would no longer know its own tags; get the right to read both leases", driver.Detail)
	case driver.State == cluster.DriverUnknown || driver.LeaseHidden:
		r.Notes = append(r.Notes, "Whether the driver has stopped is unverified, because "+driver.Detail+".")
	}
	return nil
}

// checkStillStopped catches a driver that was only between two pods when the run began.
func (r *run) checkStillStopped(ctx context.Context) error {
	driver, err := r.Control.Driver(ctx, r.Namespace)
	if err != nil {
		return fmt.Errorf("find out whether the driver has started again: %w", err)
	}
	if driver.State == cluster.DriverRunning {
		return fmt.Errorf("the driver has started again (%s) and will put everything back; stop it, and repeat the cleanup", driver.Detail)
	}
	return nil
}

// readTarget returns the target's Nodes by name.
func (r *run) readTarget(ctx context.Context, all []v1alpha1.Machine) (map[string]*corev1.Node, error) {
	if r.Target.Client == nil {
		if slices.ContainsFunc(all, func(m v1alpha1.Machine) bool { return cluster.HasJoined(&m) }) {
			r.Notes = append(r.Notes, "The Nodes were not cleaned. As long as a Node has the condition, MCM copies it to the Machine again.")
		}
		return nil, nil
	}
	if err := r.Target.Confirm(ctx, all); errors.Is(err, cluster.ErrNoTarget) {
		r.Target.Client, r.Notes = nil, append(r.Notes, "No Machine has a Node, so no target cluster was cleaned. If there is one, name it with --target-kubeconfig.")
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	nodes, err := r.readNodes(ctx, nil)
	byName := map[string]*corev1.Node{}
	for _, node := range nodes {
		byName[node.Name] = node
	}
	return byName, err
}

// recordFailure keeps the failure of one object, which may be nil. It returns an error if the run should end.
func (r *run) recordFailure(ctx context.Context, failure error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if failure != nil {
		r.failures = append(r.failures, failure)
	}
	if len(r.failures) >= maxFailures {
		return fmt.Errorf("stopped after %d failures", maxFailures)
	}
	return nil
}

// record adds to the Result. Changes to one object become one entry.
func (r *run) record(c Change) {
	// A Node's entry may be followed by its Machine's.
	for i := len(r.Changes) - 1; i >= max(0, len(r.Changes)-2); i-- {
		if old := &r.Changes[i]; old.Kind == c.Kind && old.Name == c.Name {
			old.Conditions, old.Labels = append(old.Conditions, c.Conditions...), append(old.Labels, c.Labels...)
			old.Annotations = append(old.Annotations, c.Annotations...)
			return
		}
	}
	r.Changes = append(r.Changes, c)
}

func (o Options) progress(kind string, done, total int) {
	if o.Progress != nil {
		o.Progress(kind, done, total)
	}
}
