package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/constants"
	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/mcm-driver/mcm-driver/internal/cli/parallel"
	"github.com/mcm-driver/mcm-driver/internal/cli/terminal"
	"github.com/mcm-driver/mcm-driver/internal/cluster"
)

const namespacePlaceholder = "{namespace}"

// gardenerTargetKubeconfig is where Gardener mounts the Shoot's kubeconfig in the sidecar. Tests change it.
var gardenerTargetKubeconfig = "/var/run/secrets/gardener.cloud/shoot/generic-kubeconfig/kubeconfig"

// walkFlags are for the commands that visit each namespace and its target cluster.
type walkFlags struct {
	clusterFlags
	targetKubeconfig string
	timeout          time.Duration
}

func (f *walkFlags) add(cmd *cobra.Command) {
	f.clusterFlags.add(cmd)
	cmd.Flags().StringVar(&f.targetKubeconfig, "target-kubeconfig", "",
		"The kubeconfig of the cluster that the Nodes join, if that is another one, or 'none'; "+namespacePlaceholder+" in the path stands for each namespace")
	cmd.Flags().DurationVar(&f.timeout, "timeout", 10*time.Minute, "How long one namespace may take; 0 is forever")
	complete(cmd, "timeout", func() []string { return []string{"1m", "10m", "1h"} })
}

func (f *walkFlags) options(cmd *cobra.Command) (parallel.Options, error) {
	if f.timeout < 0 {
		return parallel.Options{}, errors.New("--timeout must not be negative")
	}
	return parallel.Options{Timeout: f.timeout, Progress: terminal.NewProgress(cmd.ErrOrStderr())}, nil
}

// target returns a namespace's target cluster. Its Client is nil if the user says that there is none.
func (f *walkFlags) target(s scope, namespace string) (target cluster.Target, err error) {
	path := strings.ReplaceAll(f.targetKubeconfig, namespacePlaceholder, namespace)
	// One file cannot be meant for every namespace of a seed.
	target.Guessed = path == "" || f.allNamespaces && path == f.targetKubeconfig
	switch path {
	case constants.TargetKubeconfigDisabledValue:
		return cluster.Target{}, nil
	case "":
		if _, err := os.Stat(gardenerTargetKubeconfig); errors.Is(err, os.ErrNotExist) {
			target.Client = s.client
			return target, nil
		}
		path = gardenerTargetKubeconfig
	}
	// This loader, unlike that of the control cluster, never falls back to the cluster that the pod runs in.
	rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: path}
	file, err := rules.Load()
	if err != nil {
		return target, fmt.Errorf("--target-kubeconfig: %w", err)
	}
	config, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return target, fmt.Errorf("--target-kubeconfig: %s has no current context", path)
	}
	if err == nil {
		target.Client, err = newClient(config)
	}
	if err != nil {
		return target, fmt.Errorf("--target-kubeconfig: %w", err)
	}
	return target, nil
}
