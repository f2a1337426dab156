// Package stack runs the real parts on loopback: etcd, kube-apiserver, MCM's core and the sidecar. The tests,
// the demo and the benchmark share it.
package stack

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	mcmcrds "github.com/gardener/machine-controller-manager/kubernetes"
	machineclientset "github.com/gardener/machine-controller-manager/pkg/client/clientset/versioned"
	"github.com/go-logr/logr"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// ErrNoAssets says that etcd and kube-apiserver are not there.
var ErrNoAssets = errors.New("KUBEBUILDER_ASSETS does not name a folder with etcd and kube-apiserver; the make targets set it")

// Binaries are the programs that the stack runs.
type Binaries struct {
	Driver, MCM string
}

// Build compiles the driver and MCM's core into the module's bin folder, where Go keeps them up to date.
func Build(ctx context.Context, race bool) (Binaries, error) {
	// The extension's tests call this from a module of their own.
	module, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/mcm-driver/mcm-driver").Output()
	if err != nil {
		return Binaries{}, fmt.Errorf("find the module: %w", err)
	}
	root := strings.TrimSpace(string(module))
	dir := filepath.Join(root, "bin", "stack")
	built := Binaries{Driver: filepath.Join(dir, "driver"), MCM: filepath.Join(dir, "machine-controller-manager")}
	if race {
		built.Driver += "-race"
	}
	for _, args := range [][]string{
		{"-o", built.Driver, fmt.Sprintf("-race=%t", race), "./cmd/driver"},
		{"-o", built.MCM, "github.com/gardener/machine-controller-manager/cmd/machine-controller-manager"},
	} {
		build := exec.CommandContext(ctx, "go", append([]string{"build", "-ldflags=-w"}, args...)...)
		build.Dir = root
		// The race detector needs cgo. Without the Makefile's flags, this shares the packages that the tests compiled.
		if slices.Contains(args, "-race=true") {
			build.Env = append(os.Environ(), "CGO_ENABLED=1", "GOFLAGS=")
		}
		if output, err := build.CombinedOutput(); err != nil {
			return Binaries{}, fmt.Errorf("build %s: %w\n%s", args[len(args)-1], err, output)
		}
	}
	return built, nil
}

// Cluster is an API server with MCM's CRDs. It is both the control and the target cluster of its Shoots.
type Cluster struct {
	Binaries
	// Config, Core, Machines and Kubeconfig are an administrator's.
	Config     *rest.Config
	Core       kubernetes.Interface
	Machines   machineclientset.Interface
	Kubeconfig string
	// Dir holds kubeconfigs and logs until Stop.
	Dir string

	servers Servers
}

// Servers are etcd, kube-apiserver and whatever starts and stops with them.
type Servers interface {
	Start() (*rest.Config, error)
	Stop() error
}

// Start starts etcd and kube-apiserver.
func Start(binaries Binaries) (*Cluster, error) {
	return StartWith(binaries, func(env *envtest.Environment) Servers { return env })
}

// StartWith is Start for a caller that adds servers of its own.
func StartWith(binaries Binaries, extend func(*envtest.Environment) Servers) (_ *Cluster, err error) {
	if os.Getenv("KUBEBUILDER_ASSETS") == "" {
		return nil, ErrNoAssets
	}
	// envtest logs through this, and complains if it is left unset.
	log.SetLogger(logr.Discard())
	env := &envtest.Environment{
		// Never a developer's own cluster, whatever the environment says.
		UseExistingCluster:       new(false),
		ControlPlaneStartTimeout: 3 * time.Minute,
		CRDInstallOptions:        envtest.CRDInstallOptions{MaxTime: time.Minute},
	}
	for _, crd := range mcmcrds.CRDs {
		env.CRDs = append(env.CRDs, crd.DeepCopy())
	}
	// No kube-controller-manager runs that would take the not-ready taint off again.
	env.ControlPlane.GetAPIServer().Configure().
		Append("disable-admission-plugins", "TaintNodesByCondition").
		Set("advertise-address", "127.0.0.1").
		Set("endpoint-reconciler-type", "none")
	c := &Cluster{Binaries: binaries, servers: extend(env)}
	if c.Dir, err = os.MkdirTemp("", "mcm-driver-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, c.Stop())
		}
	}()
	if c.Config, err = c.servers.Start(); err != nil {
		return nil, fmt.Errorf("start etcd and the API server: %w", err)
	}
	c.Config.QPS = -1
	c.Core, c.Machines = kubernetes.NewForConfigOrDie(c.Config), machineclientset.NewForConfigOrDie(c.Config)
	c.Kubeconfig = filepath.Join(c.Dir, "admin.kubeconfig")
	return c, os.WriteFile(c.Kubeconfig, env.KubeConfig, 0o600)
}

// Kubectl returns the path of kubectl.
func Kubectl() string {
	return filepath.Join(os.Getenv("KUBEBUILDER_ASSETS"), "kubectl")
}

// Stop ends the servers and removes their files.
func (c *Cluster) Stop() error {
	return errors.Join(c.servers.Stop(), os.RemoveAll(c.Dir))
}

// Wait polls check until it returns nil. When ctx ends first, it returns check's last complaint.
func Wait(ctx context.Context, check func() error) error {
	for {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		case <-time.After(100 * time.Millisecond):
		}
	}
}
