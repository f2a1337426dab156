package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mcm-driver/mcm-driver/internal/cli/parallel"
	"github.com/mcm-driver/mcm-driver/internal/cluster"
	"github.com/mcm-driver/mcm-driver/pkg/driver/router"
)

const cloudHelp = `It needs no running sidecar and changes nothing, in the cluster or in the cloud. It takes the credentials from the
classes' Secrets, never from your environment. Give the flags --allow-*, --*-endpoint and --tag-quota-share the
sidecar's values. They can also be set as MCM_DRIVER_<FLAG>, so in the sidecar's pod it finds the sidecar's variables.

It needs the right to list Machines and MachineClasses, and to get or list the classes' Secrets and
mcm-driver-policy. For volumes it lists Nodes, PersistentVolumes and their claims in the target cluster.
The sidecar has these rights.`

// cloudFlags are for audit and check, which read a cluster and the clouds of its machines.
type cloudFlags struct {
	walkFlags
	providers providerFlags
	output    string
	formats   []string
	// skipOtherClouds is for the classes of which plan.Clouds.IsOther is true.
	skipOtherClouds bool
}

// add also makes each error but a finding exit with 2, including those about flags.
func (f *cloudFlags) add(cmd *cobra.Command, formats []string, run func(*cobra.Command) error) {
	f.walkFlags.add(cmd)
	f.formats = formats
	cmd.Flags().StringVarP(&f.output, "output", "o", formats[0], "Output format: "+strings.Join(formats, ", "))
	complete(cmd, "output", func() []string { return formats })
	addSkipOtherCloudsFlag(cmd, &f.skipOtherClouds)
	shared := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.providers.add(shared)
	addOwnFlags(cmd, shared)

	readEnvironment := cmd.PreRunE
	cmd.PreRunE, cmd.ValidArgsFunction = nil, cobra.NoFileCompletions
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return incomplete{cmd.Root().FlagErrorFunc()(cmd, err)} })
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		err := errors.Join(cobra.NoArgs(cmd, args), readEnvironment(cmd, args))
		if err == nil {
			err = withSafeErrors(run)(cmd, args)
		}
		if err == nil || errors.Is(err, errFinding) {
			return err
		}
		return incomplete{err}
	}
}

// errFinding ends audit or check with status 1, after the report has shown the finding.
var errFinding = fmt.Errorf("there is a finding: %w", errReported)

// conclude turns the outcome of a report into the command's result.
func conclude(writeErr error, sawEverything, hasFindings bool) error {
	switch {
	case writeErr != nil:
		return fmt.Errorf("write the report: %w", writeErr)
	case !sawEverything:
		return errReported
	case hasFindings:
		return errFinding
	}
	return nil
}

// survey is all that audit and check need to visit the namespaces.
type survey struct {
	scope
	router     *router.Router
	namespaces []string
	walk       parallel.Options
	target     func(namespace string) (cluster.Target, error)
}

func (f *cloudFlags) prepare(cmd *cobra.Command) (s survey, err error) {
	if !slices.Contains(f.formats, f.output) {
		return s, fmt.Errorf("--output: %q is not one of %s", f.output, strings.Join(f.formats, ", "))
	}
	if s.walk, err = f.options(cmd); err != nil {
		return s, err
	}
	if s.router, err = f.providers.newDriver(); err != nil {
		return s, err
	}
	if s.scope, err = f.open(); err != nil {
		return s, err
	}
	s.target = func(namespace string) (cluster.Target, error) { return f.target(s.scope, namespace) }
	s.walk.Progress.Setf("Reading the cluster")
	defer func() {
		if err != nil {
			s.walk.Progress.Clear()
		}
	}()
	isControl, err := s.client.ServesMachines(cmd.Context())
	if err != nil {
		return s, err
	}
	if !isControl {
		return s, errors.New("this cluster has no Machines; use the kubeconfig of the control cluster, which for a Shoot is its seed")
	}
	s.namespaces, err = s.scope.namespaces(cmd.Context(), cluster.MachineClasses, cluster.Machines)
	return s, err
}

// findings is what audit or check has found in one namespace.
type findings interface {
	Complete() bool
	Fail(error)
}

// visitFleets passes each namespace's findings to report. Those of a namespace that cannot be read come from empty.
func visitFleets[F findings](ctx context.Context, s survey, visit func(context.Context, *cluster.Fleet) F, empty func(namespace string) F, report func(F)) {
	parallel.Walk(ctx, s.namespaces, s.walk, func(ctx context.Context, namespace string) (F, error) {
		fleet, err := s.client.ReadFleet(ctx, namespace, s.selector)
		if err != nil {
			return empty(namespace), err
		}
		result := visit(ctx, fleet)
		switch {
		case result.Complete() || ctx.Err() == nil:
			return result, nil
		case errors.Is(ctx.Err(), context.Canceled):
			return result, errors.New("interrupted")
		}
		return result, errors.New("raise --timeout if the namespace needs longer")
	}, func(_ string, result F, err error) {
		if err != nil {
			result.Fail(err)
		}
		report(result)
	})
}
