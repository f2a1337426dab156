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
cannot be tested keeps the check from passing, and a note says what would make it testable.

It asks with EC2's DryRun, Azure's list of permissions and GCP's testIamPermissions. It tests what each pool would
send, with its tags and settings, and names the pools that fail. A class that nothing uses counts as a pool without
tags. With --selector it tests only the classes of the selected Machines. Without one, it also lists
MachineDeployments and MachineSets, and so tests the pools that have no Machine.

` + cloudHelp + `

Exit codes:
  0  Every needed permission is granted.
  1  A needed permission is denied, or a read or the login is refused.
  2  A test is unanswered; or one is not testable and nothing is denied; or it found nothing to test, or was
     called wrongly. It still reports what it saw.`,
		Example: `  # Before switching a namespace to the driver
  driver check -n machines

  # Every namespace of a seed
  driver check -A -o json

  # Pass although the permissions for KMS, which you have verified yourself, cannot be tested
  driver check -n machines --accept-untested 'kms:*'

  # In the sidecar's pod, where a workload identity token is mounted
  kubectl exec -n machines deployment/machine-controller-manager -c driver -- /driver check`,
	}
	f.add(cmd, check.Formats, f.run)
	cmd.Flags().StringSliceVar(&f.acceptUntested, "accept-untested", nil,
		"Permissions that you have verified yourself, and that may be not testable; a * stands for any text. A denial still fails")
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
