package main

import (
	"context"
	"errors"

	"github.com/gardener/gardener/extensions/pkg/controller/heartbeat"
	v1beta1constants "github.com/gardener/gardener/pkg/apis/core/v1beta1/constants"
	"github.com/gardener/gardener/pkg/client/kubernetes"
	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/mcm-driver/mcm-driver/extension/pkg/apis/v1alpha1"
	"github.com/mcm-driver/mcm-driver/extension/pkg/controller/healthcheck"
	"github.com/mcm-driver/mcm-driver/extension/pkg/controller/lifecycle"
	"github.com/mcm-driver/mcm-driver/extension/pkg/webhook"
)

func newControllerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "controller",
		Short: "Run in a seed: write each Shoot's policy and monitoring, and replace its provider sidecar",
		Args:  cobra.NoArgs,
	}
	s := newServer(v1alpha1.ExtensionType, cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return runController(cmd.Context(), s) }
	return cmd
}

func runController(ctx context.Context, s *server) error {
	mgr, values, err := s.newManager(ctx, kubernetes.SeedScheme, map[client.Object]cache.ByObject{
		// The ClusterRole allows watching Deployments of this name only.
		&appsv1.Deployment{}: {Field: fields.OneTermEqualSelector("metadata.name", v1beta1constants.DeploymentNameMachineControllerManager)},
	})
	if err != nil {
		return err
	}
	hook, err := webhook.New(ctx, mgr, values)
	if err != nil {
		return err
	}
	if err := errors.Join(
		lifecycle.AddToManager(mgr, values),
		healthcheck.AddToManager(mgr),
		// gardenlet trusts an extension's health conditions only while this lease is renewed.
		heartbeat.Add(mgr, heartbeat.AddArgs{
			ExtensionName: v1alpha1.ExtensionType, Namespace: s.webhook.Namespace,
			RenewIntervalSeconds: heartbeat.DefaultAddOptions.RenewIntervalSeconds, Clock: clock.RealClock{},
		}),
	); err != nil {
		return err
	}
	return s.serve(ctx, mgr, hook)
}
