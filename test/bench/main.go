// Command bench measures the driver process under real MCM and kube-apiserver, against simulators that
// enforce the clouds' quotas. It needs Linux, for /proc.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/mcm-driver/mcm-driver/test/sim/simulators"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

var (
	clouds   = flag.String("clouds", strings.Join(simulators.Names, ","), "the clouds to simulate")
	sizes    = flag.String("machines", "3,100,1000", "the pool sizes")
	speedup  = flag.Float64("speedup", 4, "factor on Azure's and GCP's quotas, in the simulator and the driver alike")
	binary   = flag.String("driver", "bin/driver", "the driver to measure")
	profiles = flag.String("profiles", "", "a folder for the driver's CPU and heap profiles")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	binaries, err := stack.Build(ctx, false)
	if err != nil {
		return err
	}
	if binaries.Driver, err = filepath.Abs(*binary); err != nil {
		return err
	}
	var results []*result
	for cloud := range strings.SplitSeq(*clouds, ",") {
		for size := range strings.SplitSeq(*sizes, ",") {
			machines, err := strconv.ParseInt(size, 10, 32)
			if err != nil || machines < 1 {
				return fmt.Errorf("-machines: %q is not a pool size", size)
			}
			r, err := measure(ctx, binaries, cloud, int32(machines))
			if err != nil {
				return fmt.Errorf("%s with %d machines: %w", cloud, machines, err)
			}
			results = append(results, r)
		}
	}
	return printTable(os.Stdout, results)
}
