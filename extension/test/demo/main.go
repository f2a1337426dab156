// Command demo follows two projects' Shoots from the garden to the tags on their VMs.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/mcm-driver/mcm-driver/extension/test/landscape"
	"github.com/mcm-driver/mcm-driver/test/sim/simulators"
)

func main() {
	cloud := flag.String("cloud", "aws", "the cloud to simulate: "+strings.Join(simulators.Names, ", "))
	flag.Parse()
	// A closed standard output must not end the process before it has cleaned up. SIGPIPE cannot serve as a request
	// to stop, since a write to any closed connection raises it too.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if err := run(ctx, os.Stdout, strings.ToLower(*cloud)); err != nil && ctx.Err() == nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, cloud string) (err error) {
	if !slices.Contains(simulators.Names, cloud) {
		return fmt.Errorf("the cloud is %q and must be one of %s", cloud, strings.Join(simulators.Names, ", "))
	}
	fmt.Fprintln(out, "Building the extension, the driver, gardener-apiserver and machine-controller-manager (MCM). A first build takes some minutes.")
	l, err := landscape.Start(ctx)
	if err != nil {
		return err
	}
	defer func() {
		err = errors.Join(err, l.Stop())
		fmt.Fprintln(out, "\nStopped everything and removed its files.")
	}()
	fmt.Fprintln(out, "Started etcd, kube-apiserver and gardener-apiserver. Gardener's own code turns each worker into machines.")
	fmt.Fprintln(out, "The cloud, its provider extension, the order of gardenlet's steps and the upstream sidecar are stand-ins.")
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	return (&story{out: out, landscape: l, cloud: cloud}).tell(ctx)
}
