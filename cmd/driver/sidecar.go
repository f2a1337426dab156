package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/app/options"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"

	"github.com/mcm-driver/mcm-driver/internal/flagvalues"
	"github.com/mcm-driver/mcm-driver/internal/sidecar"
	"github.com/mcm-driver/mcm-driver/pkg/driver/rpc"
)

func newSidecarCommand() *cobra.Command {
	o := sidecar.Options{MCM: options.NewMCServer()}
	var providers providerFlags
	var endpoint string
	cmd := &cobra.Command{
		Use:   "driver",
		Short: "Provider sidecar of machine-controller-manager that retags running VMs in place",
		Long: `Without a command, driver is the provider sidecar of machine-controller-manager (MCM) for AWS, Azure
and GCP. It creates and deletes VMs, and keeps the tags of running VMs, disks and NICs as requested.

` + environmentHelp,
		Example: `  # As MCM's sidecar
  driver --control-kubeconfig=inClusterConfig --target-kubeconfig=/etc/target/kubeconfig --namespace=machines

  # Beside an upstream sidecar, only logging what would change
  driver --tags-only --dry-run --control-kubeconfig=$HOME/.kube/config --target-kubeconfig=none --namespace=machines`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if o.DryRun && !o.TagsOnly {
				return errors.New("--dry-run needs --tags-only, because the full sidecar creates and deletes VMs")
			}
			if err := flagvalues.CheckTrialPeriod(o.SettingsTrialPeriod); err != nil {
				return flagvalues.Named("--settings-trial-period", err)
			}
			if err := flagvalues.CheckResyncPeriod(o.TagResyncPeriod); err != nil {
				return flagvalues.Named("--tag-resync-period", err)
			}
			client, err := connect(endpoint, &providers)
			if err != nil {
				return err
			}
			// The client is left open: closing it would fail MCM's calls in flight, and MCM would record that.
			klog.V(1).InfoS("Starting", "version", buildVersion())
			return sidecar.Run(cmd.Context(), o, client)
		},
	}
	o.MCM.AddFlags(cmd.Flags())
	cmd.Flags().SetNormalizeFunc(flag.WordSepNormalizeFunc)

	own := pflag.NewFlagSet("", pflag.ContinueOnError)
	providers.add(own)
	own.StringVar(&endpoint, "driver-endpoint", "", "Use the 'driver serve' at this unix://PATH instead of the built-in driver; flags for the cloud, such as --tag-quota-share, must then be given to that server")
	own.DurationVar(&o.TagResyncPeriod, "tag-resync-period", 10*time.Minute, "How often tags are compared with the cloud, to repair drift")
	own.DurationVar(&o.SettingsTrialPeriod, "settings-trial-period", 2*time.Minute, "How long a pool's first machine must stay Ready with a new setting before the others get it")
	own.BoolVar(&o.TagsOnly, "tags-only", false, "Only update tags, beside an upstream sidecar; never create or delete a VM")
	own.BoolVar(&o.DryRun, "dry-run", false, "With --tags-only, log each resource's differences and write nothing")
	addOwnFlags(cmd, own)
	return cmd
}

// connect always returns a gRPC client, so that both deployments run the same code.
func connect(endpoint string, providers *providerFlags) (*rpc.Client, error) {
	if endpoint != "" {
		client, err := rpc.Dial(endpoint)
		if err != nil {
			return nil, fmt.Errorf("--driver-endpoint: %w", err)
		}
		return client, nil
	}
	d, err := providers.newDriver()
	if err != nil {
		return nil, err
	}
	return rpc.InMemory(d)
}
