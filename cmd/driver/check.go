package main

import (
	"github.com/spf13/cobra"

	"github.com/mcm-driver/mcm-driver/internal/cli/check"
)

type checkFlags struct {
	cloudFlags
	acceptUntested []string
}

func newCheckCommand() *cobra.Command {
	var f checkFlags
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Test whether the cloud credentials have every permission that the driver needs",
		Long: `For each set of credentials that a MachineClass uses, ask the cloud about every permission that the driver needs to
create and delete VMs, to tag them, and to tag volumes. Also send each kind of read that the driver relies on once.
If a permission is missing, print the statement or command that grants it, where one would. A needed permission that
cannot be tested keeps the check from passing.

` + cloudHelp,
		Example: `  # Before switching a namespace to the driver
  driver check -n machines

  # Every namespace of a seed
  driver check -A -o json

  # In the sidecar's pod, where a workload identity token is mounted
  kubectl exec -n machines deployment/machine-controller-manager -c driver -- /driver check`,
	}
	f.add(cmd, check.Formats, f.run)
	cmd.Flags().StringSliceVar(&f.acceptUntested, "accept-untested", nil,
		"Permissions that you have verified yourself, and that may be not testable; a * stands for any text")
	complete(cmd, "accept-untested", nil)
	return cmd
}

func (f *checkFlags) run(cmd *cobra.Command) error {
	s, err := f.prepare(cmd)
	if err != nil {
		return err
	}
	checker := check.Checker{
		Driver: s.router, Target: s.target, Control: s.client, AcceptUntested: f.acceptUntested, Clouds: allRules(), SkipOtherClouds: f.skipOtherClouds,
	}
	if len(s.namespaces) == 1 {
		checker.Progress = s.walk.Progress
	}
	report := check.NewReport(f.output, cmd.OutOrStdout())
	visitFleets(cmd.Context(), s, checker.Run, func(name string) *check.Namespace { return &check.Namespace{Name: name} }, report.Add)
	summary, err := report.Close()
	// A denial can keep other permissions from being tested, and is then the thing to report.
	return conclude(err, summary.Complete || summary.Answered() && summary.Findings > 0, summary.Findings > 0)
}
