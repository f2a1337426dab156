package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/internal/cli/status"
	"github.com/mcm-driver/mcm-driver/internal/cli/terminal"
	"github.com/mcm-driver/mcm-driver/internal/cluster"
	"github.com/mcm-driver/mcm-driver/internal/require"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

type statusFlags struct {
	reportFlags
	// The timeout is that of --wait.
	walkFlags
	absent, absentFromPool               []string
	nodes, volumes, wait, ignoreHeldBack bool
	skipOtherClouds, acceptUnverified    bool
}

func newStatusCommand() *cobra.Command {
	var f statusFlags
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the state of each machine's tags and settings, or wait until an edit has reached every machine",
		Long: `Show for each machine whether it has the tags and settings that its pool and the operator's policy ask for now.
A report about earlier ones never counts, so --wait can follow an edit at once.

It reads the Machines in the cluster that runs MCM, which for a Shoot is its seed. In a cluster that has no
Machines, such as a Shoot, it reads the Nodes, and also lists the tags that they show. Nodes cannot show an edit
that is still on its way, so name the change with --require or --absent there.

--wait writes what is left to standard error. It keeps waiting while a machine reports an error, since someone may
correct it, and through an outage of the API server. It fails at once if its first request is refused.

With --require, --absent or --absent-from-pool, status is a gate: every machine must be synced, nothing paused, the
driver running, and the named tags there or gone. --absent fails for a tag that the driver leaves in place: one
that identifies the VM, that the policy ignores, that a deleted policy has set, or that a class gave to one disk.

` + requireHelp + `

It needs the right to list Machines, MachineSets, MachineDeployments and MachineClasses, or else Nodes, and with
--volumes PersistentVolumes and their claims. If it may not get the Secret mcm-driver-policy or the leases
machine-controller and mcm-driver-tags, it lists them as unverified. A gate then fails, unless you pass
--accept-unverified.

Exit codes:
  0  There was no error. Only with --wait or a gate does this mean that the machines are synced.
  1  --wait timed out, a gate is not met, or there was an error. With -A, a namespace that cannot be read
     within a minute is named, and the others are still shown.`,
		Example: `  # All machines in a namespace
  driver status -n machines

  # Edit a pool and wait until every VM has the change
  kubectl apply -f pool.yaml && driver status -l name=web --wait --timeout 10m

  # Wait for an edit to a Shoot, with the Shoot's own kubeconfig
  driver status --kubeconfig shoot.kubeconfig --wait --require cost-center=4711

  # Wait until a tag has been removed
  driver status -n machines --wait --absent old-team

  # Find the pools without an owner in the company
  driver status -A --require 'owner=~.+@example\.com' -o json

  # The persistent volumes of a Shoot
  driver status --kubeconfig shoot.kubeconfig --volumes`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              withSafeErrors(f.run),
	}
	f.walkFlags.add(cmd)
	f.reportFlags.add(cmd)
	addSkipOtherCloudsFlag(cmd, &f.skipOtherClouds)
	flags := cmd.Flags()
	timeout := flags.Lookup("timeout")
	f.timeout = 5 * time.Minute
	timeout.DefValue, timeout.Usage = f.timeout.String(), "How long --wait waits; 0 is forever"
	flags.Lookup("target-kubeconfig").Usage += "; only with --volumes"
	flags.BoolVar(&f.wait, "wait", false, "Wait until the current edit has reached every machine")
	flags.StringArrayVar(&f.absent, "absent", nil, "Fail unless the driver has removed the tag with this exact key, or never set it; repeatable")
	flags.StringArrayVar(&f.absentFromPool, "absent-from-pool", nil,
		"Like --absent, but a class, a providerConfig or the policy may still set the key; repeatable, and not for volumes")
	flags.BoolVar(&f.ignoreHeldBack, "ignore-held-back", false, "Do not wait for machines to which MCM does not pass the edit, as long as their pool has a synced one")
	flags.BoolVar(&f.acceptUnverified, "accept-unverified", false, "Let a gate pass although you may not read the operator's policy or the driver's leases")
	flags.BoolVar(&f.nodes, "nodes", false, "Read the Nodes even if the cluster serves Machines, as a Shoot that is also a seed does")
	flags.BoolVar(&f.volumes, "volumes", false, "Show the PersistentVolumes instead of the machines")
	complete(cmd, "absent", nil)
	complete(cmd, "absent-from-pool", nil)
	return cmd
}

func (f *statusFlags) run(cmd *cobra.Command) error {
	reader, err := f.reader(cmd)
	if err != nil {
		return err
	}
	ctx := cmd.Context()
	if f.wait && f.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, f.timeout)
		defer cancel()
	}
	var report *status.Report
	if f.wait {
		report, err = status.Wait(ctx, reader.Read, time.Second, cmd.ErrOrStderr())
	} else {
		report, err = reader.Read(ctx)
	}
	if err != nil {
		return err
	}
	if err := f.write(cmd.OutOrStdout(), report, func(w io.Writer) error { return report.WriteTable(w, f.allNamespaces) }); err != nil {
		return err
	}
	return f.verdict(cmd, report)
}

func (f *statusFlags) verdict(cmd *cobra.Command, report *status.Report) error {
	switch summary := report.Summary(); {
	case !report.Landed && cmd.Context().Err() != nil:
		return errors.New("interrupted: " + summary)
	case report.Unverifiable && (f.wait || len(f.require)+len(f.absent)+len(f.absentFromPool) > 0):
		return errors.New("the tags cannot be verified: " + summary)
	case !report.Landed && f.wait:
		return fmt.Errorf("timed out after %s: %s", f.timeout, summary)
	case !report.Landed && len(f.require) > 0:
		return errors.New("--require is not met: " + summary)
	case !report.Landed && len(f.absent) > 0:
		return errors.New("--absent is not met: " + summary)
	case !report.Landed && len(f.absentFromPool) > 0:
		return errors.New("--absent-from-pool is not met: " + summary)
	case len(report.Unread) > 0:
		return errors.New(summary)
	case report.Empty():
		cmd.PrintErrln(summary)
	}
	return nil
}

func (f *statusFlags) reader(cmd *cobra.Command) (*status.Reader, error) {
	switch {
	case cmd.Flags().Changed("timeout") && !f.wait:
		return nil, errors.New("--timeout needs --wait")
	case f.timeout < 0:
		return nil, errors.New("--timeout must not be negative")
	case f.targetKubeconfig != "" && !f.volumes:
		return nil, errors.New("--target-kubeconfig needs --volumes")
	case len(f.absentFromPool) > 0 && f.volumes:
		return nil, errors.New("volumes belong to no pool; with --volumes, use --absent")
	}
	criteria, err := f.criteria()
	if err != nil {
		return nil, err
	}
	s, err := f.open()
	if err != nil {
		return nil, err
	}
	return &status.Reader{
		Criteria: criteria, Client: s.client, Namespace: s.namespace, Selector: s.selector, Nodes: f.nodes, Volumes: f.volumes,
		Target:      func(namespace string) (cluster.Target, error) { return f.target(s, namespace) },
		TargetNamed: f.targetKubeconfig != "",
		Progress:    terminal.NewProgress(cmd.ErrOrStderr()),
	}, nil
}

func (f *statusFlags) criteria() (c status.Criteria, err error) {
	if err := cmp.Or(checkAbsentKeys("--absent", f.absent), checkAbsentKeys("--absent-from-pool", f.absentFromPool)); err != nil {
		return c, err
	}
	providers := new(providerFlags).providers()
	c = status.Criteria{Clouds: allRules(), Absent: f.absent, AbsentFromPool: f.absentFromPool, IgnoreHeldBack: f.ignoreHeldBack, AcceptUnverified: f.acceptUnverified, SkipOtherClouds: f.skipOtherClouds}
	c.VolumeRules = func(source *corev1.PersistentVolumeSource) *tags.Rules {
		for _, provider := range providers {
			if volumes, ok := provider.(driver.VolumeProvider); ok && volumes.IsBlockVolume(source) {
				return provider.Rules()
			}
		}
		return nil
	}
	c.Require, err = f.check()
	return c, err
}

// checkAbsentKeys refuses what was probably not meant as one key. No tag has such a key, so the gate would pass at once.
func checkAbsentKeys(flag string, keys []string) error {
	for _, key := range keys {
		switch {
		case strings.Contains(key, "="):
			return fmt.Errorf("%s: %s has a value; give the key alone", flag, tags.Quote(key))
		case strings.ContainsAny(key, ",*") || key != strings.TrimSpace(key):
			return fmt.Errorf("%s: %s is not one exact key; repeat the flag for each key, without wildcards or spaces around it", flag, tags.Quote(key))
		}
		if err := require.CheckKey(key); err != nil {
			return fmt.Errorf("%s: %s %w", flag, tags.Quote(key), err)
		}
	}
	return nil
}
