package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gardener/machine-controller-manager/pkg/apis/constants"
	"github.com/spf13/cobra"

	"github.com/mcm-driver/mcm-driver/internal/cli/audit"
	"github.com/mcm-driver/mcm-driver/internal/manifest"
	"github.com/mcm-driver/mcm-driver/internal/require"
)

type auditFlags struct {
	cloudFlags
	require                []string
	by                     string
	all, volumes, settings bool
}

var rowKinds = []string{"tag", "resource"}

func newAuditCommand() *cobra.Command {
	var f auditFlags
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Compare the tags on each VM, disk, NIC and volume in the cloud with the wanted ones",
		Long: `List the VMs, disks, NICs and volumes that have the cluster's marks in the cloud, and compare their tags with those
that their Machine or PersistentVolume asks for. One that has neither is judged by --require alone. The table shows
what differs, and for each pool the share of resources that comply. CSV and JSON hold every row. Before the driver has
ever run, this is the preview of what it would change.

With --policy it judges by a policy that is not in force yet. On a seed, each Shoot gets what the Gardener extension
would make of it, even if it has not opted in. That needs the right to get the Shoot's Cluster and Extension.

With --settings it compares each VM's other fields with its class and settings instead, whether or not its pool asks
for any. It says of each difference whether follow-class would mend it, or only a replacement.

With --selector it audits only the selected Machines. The summary names what a flag has left out.

` + requireHelp + `

` + cloudHelp + `

Exit codes:
  0  Every resource complies.
  1  A resource does not comply, or a pool or class has a problem.
  2  It could not read everything, found nothing to audit, or was called wrongly. It still reports what it saw.`,
		Example: `  # What differs in one namespace
  driver audit -n machines

  # A spreadsheet of a seed's resources, which fails if a VM, disk or volume has no cost center
  driver audit -A --require cost-center --target-kubeconfig none --by resource -o csv > tags.csv

  # What would this edit of the landscape's policy do to the resources of a seed's Shoots?
  driver audit -A --policy extension.yaml

  # Which machines differ from their class?
  driver audit -n machines --settings

  # In the sidecar's pod
  kubectl exec -n machines deployment/machine-controller-manager -c driver -- /driver audit`,
	}
	f.add(cmd, audit.Formats, f.run)
	cmd.Flags().StringArrayVar(&f.require, "require", nil, "Fail unless each VM, disk and volume has this tag, whoever set it: key, key=value or key=~pattern; repeatable")
	cmd.Flags().BoolVar(&f.all, "all", false, "Also list the tags of other tools")
	cmd.Flags().StringVar(&f.by, "by", rowKinds[0], "What gets a row: tag or resource")
	cmd.Flags().BoolVar(&f.volumes, "volumes", true, "Audit persistent volumes too; --volumes=false leaves them out")
	cmd.Flags().BoolVar(&f.settings, "settings", false, "Compare each VM's other fields with its class and settings, in place of the tags")
	cmd.Flags().String("policy", "", policyFileUsage+", to judge by in place of the one in force")
	cobra.CheckErr(cmd.MarkFlagFilename("policy", manifest.Extensions...))
	complete(cmd, "require", nil)
	complete(cmd, "by", func() []string { return rowKinds })
	return cmd
}

func (f *auditFlags) run(cmd *cobra.Command) (err error) {
	if !slices.Contains(rowKinds, f.by) {
		return fmt.Errorf("--by: %q is not one of %s", f.by, strings.Join(rowKinds, ", "))
	}
	for _, flag := range []string{"require", "all", "by", "volumes"} {
		if f.settings && cmd.Flags().Changed(flag) {
			return fmt.Errorf("--%s is about tags, which --settings leaves out; run the two audits one after the other", flag)
		}
	}
	auditor := audit.Auditor{Clouds: allRules(), Options: audit.Options{
		Settings: f.settings, All: f.all, ByResource: f.by == "resource", NoVolumes: !f.volumes, SkipOtherClouds: f.skipOtherClouds,
		NoTarget: f.targetKubeconfig == constants.TargetKubeconfigDisabledValue,
	}}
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
	auditor.Inspector, auditor.Target, auditor.ReadShoot = s.router, s.target, s.client.ReadShoot
	auditor.Preview, auditor.Selected = policy, !s.selector.Empty()
	if len(s.namespaces) == 1 {
		auditor.Progress = s.walk.Progress
	}
	report := audit.NewReport(f.output, auditor.Options, cmd.OutOrStdout(), cmd.ErrOrStderr())
	visitFleets(cmd.Context(), s, auditor.Run, func(name string) *audit.Namespace { return &audit.Namespace{Name: name} }, report.Add)
	summary, err := report.Close()
	return conclude(err, summary.Complete, summary.HasFindings())
}
