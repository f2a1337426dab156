package main

import (
	"cmp"
	"context"
	"os"

	v1beta1constants "github.com/gardener/gardener/pkg/apis/core/v1beta1/constants"
	"github.com/gardener/gardener/pkg/client/kubernetes"
	"github.com/spf13/cobra"

	"github.com/mcm-driver/mcm-driver/extension/pkg/admission"
	"github.com/mcm-driver/mcm-driver/extension/pkg/apis/v1alpha1"
	"github.com/mcm-driver/mcm-driver/extension/pkg/policy"
)

func newAdmissionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "admission",
		Short: "Run for the garden: refuse Shoot edits that add a bad tag or a bad providerConfig",
		Args:  cobra.NoArgs,
	}
	s := newServer("admission-"+v1alpha1.ExtensionType, cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return runAdmission(cmd.Context(), s) }
	return cmd
}

// runAdmission has its values, lease and certificates in its own namespace of the garden, so that it needs no
// access to the runtime cluster, whose garden namespace holds the landscape's keys.
func runAdmission(ctx context.Context, s *server) error {
	// gardener-operator adds this variable to the pod.
	s.rest.Kubeconfig = cmp.Or(s.rest.Kubeconfig, os.Getenv(v1beta1constants.EnvGenericGardenKubeconfig))
	mgr, store, err := s.newManager(ctx, kubernetes.GardenScheme, nil)
	if err != nil {
		return err
	}
	return s.serve(ctx, mgr, admission.New(func() (landscape *policy.Landscape, allowNetworkTags []string) {
		values, err := store.Current(ctx)
		if err != nil {
			mgr.GetLogger().Error(err, "Judging a Shoot without the operator's values")
			return nil, nil
		}
		if driver := values.Driver.LastGood; driver != nil {
			allowNetworkTags = driver.Settings.AllowNetworkTags
		}
		return values.Policy.LastGood, allowNetworkTags
	}))
}
