// Command demo changes the tags and a setting of running machines, with real MCM and a simulated cloud.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/simulators"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

func main() {
	cloud := flag.String("cloud", "aws", "the cloud to simulate: "+strings.Join(simulators.Names, ", "))
	keep := flag.Bool("keep", false, "stay up until Ctrl-C")
	flag.Parse()
	// SIGPIPE is caught so that the demo can clean up after its output was closed. It is no reason to stop, because a
	// write to any closed connection raises it too.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if err := run(ctx, *cloud, *keep); err != nil && ctx.Err() == nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, cloudName string, keep bool) (err error) {
	cloud := simulators.New(strings.ToLower(cloudName))
	if cloud == nil {
		return fmt.Errorf("the cloud is %q and must be one of %s", cloudName, strings.Join(simulators.Names, ", "))
	}
	defer cloud.Close()

	fmt.Println("Building the driver and machine-controller-manager (MCM).")
	binaries, err := stack.Build(ctx, false)
	if err != nil {
		return err
	}
	fmt.Printf("Starting etcd, kube-apiserver, MCM, the driver and a simulator of %s.\n", cloud.Provider())
	cluster, err := stack.Start(binaries)
	if err != nil {
		return err
	}
	defer func() {
		err = errors.Join(err, cluster.Stop())
		fmt.Println("\nStopped everything and removed its files.")
	}()
	shoot, err := cluster.NewShoot(ctx, "demo", cloud)
	if err != nil {
		return err
	}
	defer shoot.Stop()
	if _, err := shoot.StartMCM(); err != nil {
		return err
	}
	sidecar, err := shoot.StartSidecar("--settings-trial-period=" + trialPeriod.String())
	if err != nil {
		return err
	}

	s := &story{pool: shoot.Pool("web"), cloud: cloud.(sim.SettingsCloud), world: cloud.World()}
	if err := s.tell(ctx); err != nil {
		log := sidecar.Log()
		return fmt.Errorf("%w\nThe driver's log ends:\n%s", err, log[max(0, len(log)-2000):])
	}
	if keep {
		s.stayUp(ctx, sidecar)
	}
	return nil
}
