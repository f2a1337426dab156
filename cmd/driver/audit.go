package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/mcm-driver/mcm-driver/internal/cli/audit"
	"github.com/mcm-driver/mcm-driver/internal/manifest"
	"github.com/mcm-driver/mcm-driver/internal/require"
)

type auditFlags struct {
	cloudFlags
	require []string
	all     bool
}

func newAuditCommand() *cobra.Command {
	var f auditFlags
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Compare the tags on each VM, disk, NIC and volume in the cloud with the wanted ones",
		Long: `Read the tags of each VM, disk and NIC from the cloud, and of each persistent volume if the policy tags volumes,
and compare them with the wanted ones. The table shows what differs, and for each pool the share of resources that
comply. CSV and JSON hold every row. Before the driver has ever run, this is the preview of what it would change.

With --policy it judges by a policy that is not in force yet. On a seed, each Shoot gets what the Gardener extension
would make of it.

` + cloudHelp,
		Example: `  # What differs in one namespace
  driver audit -n machines

  # A spreadsheet of every resource in the cluster, which fails if a VM or disk has no cost center
  driver audit -A --require cost-center -o csv > tags.csv

  # What would this edit of the landscape's policy do to the resources of a seed's Shoots?
  driver audit -A --policy extension.yaml

  # In the sidecar's pod
  kubectl exec -n machines deployment/machine-controller-manager -c driver -- /driver audit`,
	}
	f.add(cmd, audit.Formats, f.run)
	cmd.Flags().StringArrayVar(&f.require, "require", nil, require.Usage)
	cmd.Flags().BoolVar(&f.all, "all", false, "Also list the tags of other tools")
	cmd.Flags().String("policy", "", policyFileUsage+", to judge by in place of the one in force")
	cobra.CheckErr(cmd.MarkFlagFilename("policy", manifest.Extensions...))
	complete(cmd, "require", nil)
	return cmd
}

func (f *auditFlags) run(cmd *cobra.Command) (err error) {
	auditor := audit.Auditor{All: f.all}
	if auditor.Require, err = require.Parse(f.require); err != nil {
		return fmt.Errorf("--require: %w", err)
	}
	policy, err := readPolicyFlag(cmd, "policy")
	if err != nil {
		return err
	}
	f.providers.allowNetworkTags = policy.AllowNetworkTags(f.providers.allowNetworkTags)
	s, err := f.prepare(cmd)
	if err != nil {
		return err
	}
	auditor.Inspector, auditor.Target = s.router, s.target
	if policy != nil {
		auditor.Preview = &audit.Preview{Policy: policy, Clouds: allRules(), ReadShoot: s.client.ReadShoot}
	}
	if len(s.namespaces) == 1 {
		auditor.Progress = s.walk.Progress
	}
	report := audit.NewReport(f.output, cmd.OutOrStdout(), cmd.ErrOrStderr())
	visitFleets(cmd.Context(), s, auditor.Run, func(name string) *audit.Namespace { return &audit.Namespace{Name: name} }, report.Add)
	summary, err := report.Close()
	return conclude(err, summary.Complete, summary.Complying < summary.Resources)
}
