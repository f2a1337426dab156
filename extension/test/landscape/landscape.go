// Package landscape is a small Gardener landscape on loopback, for the extension's tests, demo and benchmark.
//
// One kube-apiserver is the garden, the seed and every Shoot. gardener-apiserver, Gardener's CRDs, its chart renderer,
// its deployers of Extensions, MCM and Workers, its Worker actuator and its provider sidecar are the real ones, and so
// are the extension, MCM's core and the driver. This package stands in for gardenlet's flow, the provider extensions,
// the Deployment controller with its kubelet, and the upstream sidecar.
//
// Nothing stands in for gardener-operator or gardener-resource-manager. The charts are applied directly, the webhooks
// are reached by URL, and no network policy is enforced. There are no Seeds, CloudProfiles or credentials, so the
// admission plugins that look for them are off. Each pool has one zone.
package landscape

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/gardener/gardener/pkg/client/kubernetes"
	gardenletfeatures "github.com/gardener/gardener/pkg/gardenlet/features"
	"github.com/onsi/gomega/gbytes"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/simulators"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

const (
	// Project exists from the start, and owns the Shoots of Manifest.
	Project       = "docks"
	projectPrefix = "garden-"
)

func init() {
	// gardenlet's deployers ask for its feature gates.
	gardenletfeatures.RegisterFeatureGates()
}

// Landscape is running until Stop.
type Landscape struct {
	*stack.Cluster
	// Client is an administrator's.
	Client client.Client
	// Clouds holds one account of each cloud, by Gardener's provider type.
	Clouds map[string]sim.Cloud
	// Module is the folder of the extension's Go module, and Program the extension's binary.
	Module, Program string
	// Controller and Admission are the extension's processes, after Install.
	Controller, Admission Server

	workers  reconcile.Reconciler
	standIns *httptest.Server
	mu       sync.Mutex
	shoots   []*Shoot
}

// Start builds the programs and starts a landscape without the extension.
func Start(ctx context.Context) (_ *Landscape, err error) {
	if os.Getenv("KUBEBUILDER_ASSETS") == "" {
		return nil, stack.ErrNoAssets
	}
	binaries, err := stack.Build(ctx, false)
	if err != nil {
		return nil, err
	}
	l := &Landscape{Clouds: map[string]sim.Cloud{}}
	if l.Module, err = moduleDir(ctx, "github.com/mcm-driver/mcm-driver/extension"); err != nil {
		return nil, err
	}
	// Beside the stack's programs, Go links it only once.
	apiServer := filepath.Join(filepath.Dir(binaries.MCM), "gardener-apiserver")
	if err := l.build(ctx, apiServer, "github.com/gardener/gardener/cmd/gardener-apiserver"); err != nil {
		return nil, err
	}
	apiServerLog := gbytes.NewBuffer()
	if l.Cluster, err = stack.StartWith(binaries, withGardenerAPIServer(apiServer, apiServerLog)); err != nil {
		return nil, fmt.Errorf("%w\n%s", err, apiServerLog.Contents())
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, l.Stop())
		}
	}()
	// Each landscape has its own copy, because test packages run at the same time.
	l.Program = filepath.Join(l.Dir, "gardener-extension-shoot-mcm-driver")
	if err := l.build(ctx, l.Program, "./cmd/"+filepath.Base(l.Program)); err != nil {
		return nil, err
	}
	for _, name := range simulators.Names {
		l.Clouds[name] = simulators.New(name)
	}
	if err := l.connect(ctx); err != nil {
		return nil, err
	}
	if l.workers, err = l.newWorkerReconciler(); err != nil {
		return nil, err
	}
	return l, errors.Join(l.NewProject(ctx, Project, "4711"), l.Register(ctx, false), l.startStandIns(ctx))
}

func (l *Landscape) build(ctx context.Context, program, source string) error {
	build := exec.CommandContext(ctx, "go", "build", "-ldflags=-s", "-o", program, source)
	build.Dir = l.Module
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build %s: %w\n%s", source, err, output)
	}
	return nil
}

func moduleDir(ctx context.Context, module string) (string, error) {
	dir, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	if err != nil {
		return "", fmt.Errorf("find the module %s: %w", module, err)
	}
	return strings.TrimSpace(string(dir)), nil
}

// connect installs Gardener's CRDs and sets Client.
func (l *Landscape) connect(ctx context.Context) error {
	gardener, err := moduleDir(ctx, "github.com/gardener/gardener")
	if err != nil {
		return err
	}
	options := envtest.CRDInstallOptions{MaxTime: 2 * time.Minute, ErrorIfPathMissing: true}
	for _, file := range []string{
		"seed-crds/10-crd-extensions.gardener.cloud_clusters", "seed-crds/10-crd-extensions.gardener.cloud_extensions",
		"seed-crds/10-crd-resources.gardener.cloud_managedresources", "seed-crds/10-crd-autoscaling.k8s.io_verticalpodautoscalers",
		"seed-crds/10-crd-monitoring.coreos.com_servicemonitors", "seed-crds/10-crd-monitoring.coreos.com_prometheusrules",
		"seed-crds/10-crd-extensions.gardener.cloud_workers", "operator/10-crd-operator.gardener.cloud_extensions",
	} {
		options.Paths = append(options.Paths, filepath.Join(gardener, "example", file+".yaml"))
	}
	if _, err := envtest.InstallCRDs(l.Config, options); err != nil {
		return fmt.Errorf("install Gardener's CRDs: %w", err)
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(kubernetes.AddSeedSchemeToScheme(scheme), kubernetes.AddGardenSchemeToScheme(scheme)); err != nil {
		return err
	}
	l.Client, err = client.New(l.Config, client.Options{Scheme: scheme})
	return err
}

func (l *Landscape) createNamespace(ctx context.Context, name string) error {
	return client.IgnoreAlreadyExists(l.Client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}))
}

// User returns the user name of a ServiceAccount.
func User(namespace, account string) string {
	return "system:serviceaccount:" + namespace + ":" + account
}

// kubeconfigAs writes a kubeconfig that has only a user's own permissions, and returns its path.
func (l *Landscape) kubeconfigAs(user string) (string, error) {
	kubeconfig, err := clientcmd.LoadFromFile(l.Kubeconfig)
	if err != nil {
		return "", err
	}
	for _, login := range kubeconfig.AuthInfos {
		login.Impersonate = user
	}
	dir, err := os.MkdirTemp(l.Dir, "user")
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "kubeconfig")
	return path, clientcmd.WriteToFile(*kubeconfig, path)
}

// Stop ends every process and removes all files.
func (l *Landscape) Stop() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, shoot := range l.shoots {
		shoot.Stop()
	}
	l.Controller.Stop()
	l.Admission.Stop()
	if l.standIns != nil {
		l.standIns.Close()
	}
	for _, cloud := range l.Clouds {
		cloud.Close()
	}
	return l.Cluster.Stop()
}
