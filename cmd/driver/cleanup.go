package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mcm-driver/mcm-driver/internal/cleanup"
	"github.com/mcm-driver/mcm-driver/internal/cli/parallel"
	"github.com/mcm-driver/mcm-driver/internal/cluster"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

type cleanupFlags struct {
	walkFlags
	dryRun bool
}

func newCleanupCommand() *cobra.Command {
	var f cleanupFlags
	cmd := &cobra.Command{
		Use:   "cleanup",
		Short: "Remove the driver's conditions, labels and annotations after a switch back",
		Long: `Remove what the driver has put on Machines, Nodes and PersistentVolumes, and the state of its trials, after you
have switched back to an upstream sidecar. The tags and settings in the cloud stay, and so do the entries in your
pools, the policy and all taints. A driver that you start again no longer knows which tags were its own.

It refuses while the sidecar or a tags-only pod holds its lease, or if it may not read the leases. It fails if one
has come back by the end. If there is no lease, it says so and goes on. It does not write to a Machine whose VM is
being created, because that could make MCM launch the VM twice.

With --selector it cleans only those Machines and their Nodes. With a Shoot's own kubeconfig it cleans all Nodes and
PersistentVolumes, but leaves initial-taints-applied, which is safe to remove only with the Machine's annotation.

It needs the right to get the leases machine-controller and mcm-driver-tags, to list and patch the three kinds of
objects, and to patch the status of Machines and Nodes. If you use settings, it also gets and patches the Secret
mcm-driver-trials.

Exit codes:
  0  Everything is removed.
  1  Something is left, or there was an error. It is safe to run it again.`,
		Example: `  # See what would be removed
  driver cleanup -n machines --dry-run

  # Clean a Shoot, from its seed
  driver cleanup -n shoot--project--name --target-kubeconfig shoot.kubeconfig`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              withSafeErrors(f.run),
	}
	f.add(cmd)
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "List what would be removed, and change nothing")
	return cmd
}

func (f *cleanupFlags) run(cmd *cobra.Command) error {
	walk, err := f.options(cmd)
	if err != nil {
		return err
	}
	s, err := f.open()
	if err != nil {
		return err
	}
	isControl, err := s.client.ServesMachines(cmd.Context())
	if err != nil {
		return err
	}
	// A cluster without Machines is visited once, under no namespace.
	namespaces := []string{""}
	if isControl {
		if namespaces, err = s.namespaces(cmd.Context(), cluster.MachineClasses, cluster.Machines); err != nil {
			return err
		}
	} else if f.targetKubeconfig != "" {
		return errors.New("this cluster has no Machines; with --target-kubeconfig, --kubeconfig must name the control cluster")
	}
	if len(namespaces) == 0 {
		cmd.PrintErrln("No namespace has a Machine or a MachineClass.")
	}

	options := cleanup.Options{Selector: s.selector, DryRun: f.dryRun}
	if len(namespaces) == 1 {
		options.Progress = func(kind string, done, total int) { walk.Progress.Setf("%d of %d %ss are done", done, total, kind) }
	}
	var outcome error
	parallel.Walk(cmd.Context(), namespaces, walk, func(ctx context.Context, namespace string) (_ cleanup.Result, err error) {
		o := options
		o.Target.Client = s.client
		if isControl {
			o.Control, o.Namespace = s.client, namespace
			if o.Target, err = f.target(s, namespace); err != nil {
				return cleanup.Result{}, err
			}
		}
		return cleanup.Run(ctx, o)
	}, func(namespace string, result cleanup.Result, err error) {
		if !f.report(cmd, namespace, result, err) {
			outcome = errReported
		}
	})
	return outcome
}

// report prints what happened in one namespace, and returns whether the namespace is clean.
func (f *cleanupFlags) report(cmd *cobra.Command, namespace string, result cleanup.Result, err error) bool {
	heading := "Namespace " + namespace
	if namespace == "" {
		heading = "This cluster"
	}
	if err == nil || len(result.Changes) > 0 {
		err = errors.Join(err, writeCleanup(cmd.OutOrStdout(), result, heading, f.dryRun))
	}
	if len(result.Launching) > 0 {
		err = errors.Join(err, fmt.Errorf("MCM is still creating the VMs of %s, so run cleanup again later", strings.Join(result.Launching, ", ")))
	}
	if err != nil {
		for line := range strings.Lines(err.Error()) {
			cmd.PrintErrln("driver:", tags.Printable(heading+": "+strings.TrimSpace(line)))
		}
	}
	return err == nil
}
