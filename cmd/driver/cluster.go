package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/mcm-driver/mcm-driver/internal/cluster"
)

// clusterFlags say which machines a command is about.
type clusterFlags struct {
	kubeconfig, context, namespace, selector string
	allNamespaces                            bool
}

func (f *clusterFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "The kubeconfig file, in place of $KUBECONFIG or ~/.kube/config")
	flags.StringVar(&f.context, "context", "", "The kubeconfig context to use")
	flags.StringVarP(&f.namespace, "namespace", "n", "", "The namespace of the Machines, in place of the context's")
	flags.BoolVarP(&f.allNamespaces, "all-namespaces", "A", false, "Read the Machines of all namespaces")
	flags.StringVarP(&f.selector, "selector", "l", "", "A label selector for the Machines, or for the Nodes or volumes that are read in their place, such as name=web")
	complete(cmd, "context", f.contexts)
	complete(cmd, "namespace", f.namespaces)
	complete(cmd, "selector", nil)
}

// scope is what the flags select.
type scope struct {
	client *cluster.Client
	// namespace is empty with --all-namespaces.
	namespace string
	selector  labels.Selector
}

// open reads the flags and the kubeconfig. It sends no request.
func (f *clusterFlags) open() (s scope, err error) {
	if s.selector, err = labels.Parse(f.selector); err != nil {
		return s, fmt.Errorf("--selector: %w", err)
	}
	config, err := f.loader().ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return s, errors.New("no kubeconfig was found; pass --kubeconfig, or set KUBECONFIG to a file that exists")
	}
	if err == nil {
		s.client, err = newClient(config)
	}
	if err == nil && !f.allNamespaces {
		s.namespace, _, err = f.loader().Namespace()
	}
	if err != nil {
		return s, fmt.Errorf("kubeconfig: %w", err)
	}
	return s, nil
}

// namespaces returns the one namespace that was asked for, or all that hold one of the resources.
func (s scope) namespaces(ctx context.Context, resources ...cluster.Resource) ([]string, error) {
	if s.namespace != "" {
		return []string{s.namespace}, nil
	}
	return s.client.NamespacesWith(ctx, resources...)
}

func newClient(config *rest.Config) (*cluster.Client, error) {
	// Only a few requests are in flight at a time, so the client needs no rate limit of its own.
	config.QPS, config.Timeout, config.WarningHandler = -1, time.Minute, rest.NoWarnings{}
	return cluster.New(config)
}

// loader falls back to the pod's service account and namespace if there is no kubeconfig.
func (f *clusterFlags) loader() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.WarnIfAllMissing = f.kubeconfig, false
	overrides := &clientcmd.ConfigOverrides{CurrentContext: f.context}
	overrides.Context.Namespace = f.namespace
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
}

// A completion that fails offers nothing.
func (f *clusterFlags) contexts() []string {
	config, _ := f.loader().RawConfig()
	return slices.Sorted(maps.Keys(config.Contexts))
}

func (f *clusterFlags) namespaces() (names []string) {
	s, err := f.open()
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	_ = cluster.Each(ctx, s.client, cluster.Namespaces, "", nil, func(n *metav1.PartialObjectMetadata) { names = append(names, n.Name) })
	return names
}
