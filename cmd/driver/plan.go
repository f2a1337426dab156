package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mcm-driver/mcm-driver/internal/cli/plantable"
	"github.com/mcm-driver/mcm-driver/internal/flagvalues"
	"github.com/mcm-driver/mcm-driver/internal/manifest"
	"github.com/mcm-driver/mcm-driver/internal/plan"
)

type planFlags struct {
	reportFlags
	plan.Options
	files, base        []string
	policy, basePolicy string
	recursive          bool
}

func newPlanCommand() *cobra.Command {
	var f planFlags
	cmd := &cobra.Command{
		Use:   "plan -f FILE",
		Short: "Show what each pool's tags and settings become on its cloud, without a cluster",
		Long: `Read Shoots, Workers, MachineDeployments, MachineSets, Machines and MachineClasses, and show for each pool which
tag every entry becomes, or why it does not, and which settings the pool gets. It needs no cluster and no
credentials, and decides as the sidecar does.

Files are read as kubectl reads them, so an unquoted no is a boolean. A pool's class can be in any of the files.
A Machine that has an owner is listed only if it differs from its pool, and such a MachineSet is left out.

Without --policy, a Secret mcm-driver-policy in the input applies to the pools of its namespace, which for a Shoot
is shoot--<project>--<name>. A Secret or pool without a namespace matches any. The manifests of --base get the
policy of --base-policy, or else their own Secret, or else that of --policy.

With --require or a policy, plan is a gate. It then also fails if a Shoot has the extension disabled, or if it
skipped input that may hold pools: a subfolder without -R, a Kustomize tree, a file that holds no Kubernetes
object but mentions pools, an object for another cloud or with a mistyped kind, or a policy that misses its pools.

` + requireHelp + `

Exit codes:
  0  Nothing is refused or denied.
  1  Something is, even if the base had it too; a gate is not met; or the input is unreadable or holds no pool.`,
		Example: `  # Preview the tags of a Shoot
  driver plan -f shoot.yaml

  # What does this edit add, change and remove?
  git show HEAD:./shoot.yaml | driver plan -f shoot.yaml --base -

  # What does this edit of the landscape's policy change for each Shoot, and would Gardener take it?
  kubectl get shoots -A -o yaml | driver plan -f - --policy extension.yaml --base-policy old-extension.yaml

  # A pool without its class
  driver plan -f machinedeployment.yaml --cloud gcp

  # Fail a pipeline unless every pool has a cost center and obeys the operator's policy
  driver plan -R -f clusters/ --require cost-center --policy policy.yaml

  # A Kustomize tree, with its patches applied
  kubectl kustomize clusters/ | driver plan -f -

  # What does this edit of a namespace's policy change?
  kubectl get -n machines secret mcm-driver-policy -o yaml | driver plan -f pool.yaml --policy policy.yaml --base pool.yaml --base -

  # What runs now
  kubectl get machinedeployments,machineclasses -o yaml | driver plan -f - -o json`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("%q is not a flag; put -f before each file", args[0])
			}
			return nil
		},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              withSafeErrors(f.run),
	}
	flags := cmd.Flags()
	flags.StringArrayVarP(&f.files, "filename", "f", nil, "A YAML or JSON file, a directory of .yaml, .yml and .json files, or - for standard input; repeatable")
	flags.BoolVarP(&f.recursive, "recursive", "R", false, "Also read the subfolders of each directory")
	flags.StringArrayVar(&f.base, "base", nil, "The manifests before the edit, given as for -f, to show what is added, changed and removed; repeatable")
	flags.StringVar(&f.policy, "policy", "", policyFileUsage+", to apply to every pool")
	flags.StringVar(&f.basePolicy, "base-policy", "", "The policy before the edit, given as for --policy, to show what changes for each pool")
	flags.StringVar(&f.Cloud, "cloud", "", "The cloud of pools whose MachineClass is not in the input: aws, azure or gcp")
	f.add(cmd)
	addSkipOtherCloudsFlag(cmd, &f.SkipOtherClouds)
	shared := pflag.NewFlagSet("", pflag.ContinueOnError)
	addNetworkTagsFlag(shared, &f.AllowNetworkTags)
	shared.Lookup("allow-network-tags").Usage += "; the default is that of an Extension in --policy, or else none"
	addOwnFlags(cmd, shared)

	for _, flag := range []string{"filename", "base", "policy", "base-policy"} {
		cobra.CheckErr(cmd.MarkFlagFilename(flag, manifest.Extensions...))
	}
	complete(cmd, "cloud", func() []string { return plan.Clouds(allRules()).Names() })
	complete(cmd, "allow-network-tags", nil)
	return cmd
}

func (f *planFlags) run(cmd *cobra.Command) error {
	if err := f.checkFlags(); err != nil {
		return err
	}
	// main has taken over the interrupt, which neither a read of a terminal nor a long computation notices.
	var report *plan.Report
	done := make(chan error, 1)
	go func() {
		var err error
		report, err = f.build(cmd)
		done <- err
	}()
	select {
	case <-cmd.Context().Done():
		return errors.New("interrupted")
	case err := <-done:
		if err != nil {
			return err
		}
	}
	switch err := f.write(cmd.OutOrStdout(), report, func(w io.Writer) error { return plantable.Write(w, report) }); {
	case err != nil || report.Passed:
		return err
	case report.Refusals == 0:
		return errors.New("not all of the input was checked; skipped: " + report.Unchecked[0])
	}
	return errReported
}

func (f *planFlags) checkFlags() (err error) {
	f.Clouds, f.Providers = allRules(), new(providerFlags).providers()
	switch fromStdin := slices.DeleteFunc(slices.Concat(f.files, f.base, []string{f.policy, f.basePolicy}), func(path string) bool { return path != "-" }); {
	case len(f.files) == 0:
		return errors.New("-f FILE is required; use -f - for standard input")
	case len(fromStdin) > 1:
		return errors.New("standard input can be read only once, and - is given twice")
	}
	if err := f.Clouds.Check(f.Cloud); f.Cloud != "" && err != nil {
		return fmt.Errorf("--cloud: %w", err)
	}
	if err := flagvalues.CheckPatterns(f.AllowNetworkTags...); err != nil {
		return flagvalues.Named("--allow-network-tags", err)
	}
	f.Require, err = f.check()
	return err
}

func (f *planFlags) build(cmd *cobra.Command) (_ *plan.Report, err error) {
	o, reading := f.Options, manifest.Options{Stdin: cmd.InOrStdin(), Recursive: f.recursive}
	reading.Except = slices.DeleteFunc([]string{f.policy, f.basePolicy}, func(path string) bool { return path == "" })
	if o.Policy, err = readPolicyFlag(cmd, "policy"); err != nil {
		return nil, err
	}
	if o.BasePolicy, err = readPolicyFlag(cmd, "base-policy"); err != nil {
		return nil, err
	}
	input, err := manifest.ReadAll(f.files, reading)
	if err != nil {
		return nil, err
	}
	if len(f.base) > 0 {
		base, err := manifest.ReadAll(f.base, reading)
		if err != nil {
			return nil, fmt.Errorf("--base: %w", err)
		}
		o.Base = &base
	}
	return plan.Build(input, o)
}

const policyFileUsage = "A file with the operator's policy, its Secret or gardener-operator's Extension"

// readPolicyFlag reads the file that a flag names. It returns nil if the flag is not given.
func readPolicyFlag(cmd *cobra.Command, name string) (*plan.PolicyFile, error) {
	flag := cmd.Flags().Lookup(name)
	if !flag.Changed {
		return nil, nil
	}
	// An unset variable in a pipeline must not turn the policy off.
	if flag.Value.String() == "" {
		return nil, fmt.Errorf("--%s is empty; name a file", name)
	}
	policy, err := readPolicy(flag.Value.String(), cmd.InOrStdin())
	if err != nil {
		return nil, fmt.Errorf("--%s: %w", name, err)
	}
	return policy, nil
}

func readPolicy(path string, stdin io.Reader) (*plan.PolicyFile, error) {
	if path == "-" {
		return plan.ReadPolicyFile("stdin", stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return plan.ReadPolicyFile(path, file)
}
