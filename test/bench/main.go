// Command bench measures the driver process under real MCM and kube-apiserver, against simulators that
// enforce the clouds' quotas. It prints Markdown tables, and its progress on stderr. It needs Linux, for /proc.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/mcm-driver/mcm-driver/test/sim/simulators"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

const (
	defaultSteps = "floor,tag,sweep,value,rename,removal,small,pools,policy,settings,orphans,replace,new,volumes,alone,lifecycle,audit,namespaces"
	stepsHelp    = `what to measure, always in this order:
  floor      a plain Node label
  tag        one added tag, and the RSS of creating and editing
  sweep      an idle sweep, and the RSS of restarting and sweeping
  later      our Kubernetes writes in the minutes after an edit (takes six minutes)
  value      a change of value
  rename     a renamed key
  removal    a removed tag
  small      a one-machine pool's edit during a large change
  pools      one added tag on the same number of machines in pools of ten
  policy     a new key in the operator's policy on those pools, and two changes of its value
  settings   a change of one setting, and idle sweeps without it, with it and with follow-class
  orphans    the listings for orphans while machines are deleted one by one, among 12 classes
  replace    a rolling update of all machines, among 12 classes
  new        one added tag on 20 machines that have just been created
  volumes    tags, and a refused key, on as many persistent volumes as -volumes says
  alone      the driver without Kubernetes, at the sizes of -alone
  lifecycle  creating and deleting machines, with the driver alone, at the sizes of -lifecycle
  audit      an audit at each pool size, beside a sweep
  namespaces audit -A and status -A, at the sizes of -namespaces
  limits     an audit at the input limits and past them, under a cap on memory and time (takes some minutes)
`
)

var (
	clouds         = flag.String("clouds", strings.Join(simulators.Names, ","), "the clouds to simulate")
	sizes          = flag.String("machines", "3,100,1000", "the pool sizes")
	aloneSizes     = flag.String("alone", "1000,10000", "the numbers of machines for the driver alone")
	lifecycleSizes = flag.String("lifecycle", "100,1000", "the numbers of machines to create and delete")
	volumeCount    = flag.Int("volumes", 5000, "the number of persistent volumes")
	steps          = flag.String("steps", defaultSteps, stepsHelp)
	speedup        = flag.Float64("speedup", 4, "factor on the slow quotas in the timed steps, in the simulator and the driver alike")
	azurePage      = flag.Int("azure-page", 50, "the length of a page of Azure's lists")
	azureDiskTime  = flag.Duration("azure-disk-time", 1500*time.Millisecond, "how long a write to the tags of an Azure disk takes")
	binary         = flag.String("driver", "bin/driver", "the driver to measure")
	gcpTime        = flag.Duration("gcp-operation-time", 1500*time.Millisecond, "how long an operation on a GCP VM takes")
	profiles       = flag.String("profiles", "", "a folder for the sidecar's CPU and heap profiles; taking them raises its RSS")
	timeout        = flag.Duration("timeout", 20*time.Minute, "how long one step may take")
)

// part is a value for each of -clouds, -machines and -steps.
type part struct{ clouds, sizes, steps string }

// published are the parts behind the figures in the docs, and make up a run that has none of those flags. All steps at all sizes on all
// clouds would take several hours.
var published = []part{
	{*clouds, "100", "value,rename,removal,new"},
	{"aws", "100", "orphans,replace"},
	{*clouds, "1000", "floor,tag,sweep,settings,audit"},
	{"aws", "1000", "pools,policy,volumes"},
}

func main() {
	flag.Parse()
	log.SetFlags(log.Ltime)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	parts := published
	flag.Visit(func(f *flag.Flag) {
		if slices.Contains([]string{"clouds", "machines", "steps"}, f.Name) {
			parts = []part{{*clouds, *sizes, *steps}}
		}
	})
	printConditions()
	for _, p := range parts {
		*clouds, *sizes, *steps = p.clouds, p.sizes, p.steps
		if err := runPart(ctx); err != nil {
			return err
		}
	}
	return nil
}

func runPart(ctx context.Context) error {
	poolSizes, poolErr := parseSizes("machines", *sizes)
	fleetSizes, fleetErr := parseSizes("alone", *aloneSizes)
	launchSizes, launchErr := parseSizes("lifecycle", *lifecycleSizes)
	if err := errors.Join(poolErr, fleetErr, launchErr, checkFlags()); err != nil {
		return err
	}
	binaries, err := prepare(ctx)
	if err != nil {
		return err
	}
	var all []*column
	// The figures from before a failure or an interrupt are still good.
	defer func() { printTables(os.Stdout, all) }()
	for cloud := range strings.SplitSeq(*clouds, ",") {
		columns, err := measureCloud(ctx, binaries, cloud, poolSizes, fleetSizes, launchSizes)
		if all = append(all, columns...); err != nil {
			return err
		}
	}
	return nil
}

func measureCloud(ctx context.Context, binaries stack.Binaries, cloud string, poolSizes, fleetSizes, launchSizes []int) (columns []*column, _ error) {
	for _, size := range poolSizes {
		c := newColumn(cloud, size, underMCM)
		columns = append(columns, c)
		if err := measureOnePool(ctx, binaries, c); err != nil {
			return columns, err
		}
		if err := measureManyPools(ctx, binaries, c); err != nil {
			return columns, err
		}
		if err := measureSettings(ctx, binaries, c); err != nil {
			return columns, err
		}
		if err := measureReplacement(ctx, binaries, c); err != nil {
			return columns, err
		}
	}
	columns = append(columns, newColumn(cloud, newPoolSize, underMCM))
	if err := measureNewMachines(ctx, binaries, columns[len(columns)-1]); err != nil {
		return columns, err
	}
	columns = append(columns, newColumn(cloud, *volumeCount, volumeTable))
	if err := measureVolumes(ctx, binaries, columns[len(columns)-1]); err != nil {
		return columns, err
	}
	for _, s := range []struct {
		name    string
		table   *table
		sizes   []int
		measure func(*caller, context.Context) error
	}{
		{"alone", alone, fleetSizes, (*caller).measurePasses},
		{"lifecycle", lifecycle, launchSizes, (*caller).measureLifecycle},
	} {
		for _, size := range s.sizes {
			c := newColumn(cloud, size, s.table)
			columns = append(columns, c)
			if err := c.run(ctx, step{s.name, func(ctx context.Context) error { return withCaller(ctx, binaries, c, s.measure) }}); err != nil {
				return columns, err
			}
		}
	}
	more, err := measureCommands(ctx, binaries, cloud, poolSizes)
	return append(columns, more...), err
}

// step is one thing that -steps can select.
type step struct {
	name string
	run  func(context.Context) error
}

func selected(name string) bool {
	return slices.Contains(strings.Split(*steps, ","), name)
}

func (c *column) run(ctx context.Context, steps ...step) error {
	for _, s := range steps {
		if selected(s.name) {
			if err := c.do(ctx, s.name, s.run); err != nil {
				return err
			}
		}
	}
	return nil
}

// do announces a piece of work and gives it its time limit.
func (c *column) do(ctx context.Context, what string, work func(context.Context) error) error {
	log.Printf("%s: %s", c.title(), what)
	ctx, cancel := context.WithTimeout(ctx, *timeout)
	defer cancel()
	if err := work(ctx); err != nil {
		return fmt.Errorf("%s: %s: %w", c.title(), what, err)
	}
	return nil
}

func parseSizes(name, list string) (parsed []int, _ error) {
	for size := range strings.SplitSeq(list, ",") {
		machines, err := strconv.ParseInt(size, 10, 32)
		if err != nil || machines < 1 {
			return nil, fmt.Errorf("-%s: %q is not a number of machines", name, size)
		}
		parsed = append(parsed, int(machines))
	}
	return parsed, nil
}

func checkFlags() error {
	if *azurePage < 1 || *speedup <= 0 || *volumeCount < 1 {
		return errors.New("-azure-page, -speedup and -volumes must be above zero")
	}
	return errors.Join(checkNames("clouds", *clouds, simulators.Names), checkNames("steps", *steps, strings.Split(defaultSteps+",limits,later", ",")))
}

func checkNames(name, list string, known []string) error {
	for item := range strings.SplitSeq(list, ",") {
		if !slices.Contains(known, item) {
			return fmt.Errorf("-%s: %q is none of %s", name, item, strings.Join(known, ", "))
		}
	}
	return nil
}

// prepare builds only MCM's core. stack.Build would also compile a second driver, which is not the one to measure.
func prepare(ctx context.Context) (binaries stack.Binaries, err error) {
	if *profiles != "" {
		if err := os.MkdirAll(*profiles, 0o750); err != nil {
			return binaries, err
		}
	}
	if binaries.Driver, err = filepath.Abs(*binary); err != nil {
		return binaries, err
	}
	if binaries.MCM, err = filepath.Abs("bin/stack/machine-controller-manager"); err != nil {
		return binaries, err
	}
	build := exec.CommandContext(ctx, "go", "build", "-ldflags=-w", "-o", binaries.MCM, "github.com/gardener/machine-controller-manager/cmd/machine-controller-manager")
	if output, err := build.CombinedOutput(); err != nil {
		return binaries, fmt.Errorf("build MCM: %w\n%s", err, output)
	}
	return binaries, nil
}

func printConditions() {
	fmt.Printf("For one added tag and the one-machine pool, Azure's and GCP's quotas ran %g times faster than assumed, and AWS's as assumed.\n", *speedup)
	fmt.Println("For a change of a setting it was the other way round.")
	fmt.Printf("In all other rows, every quota ran %d times faster. Azure's pages held %d resources, and a write to a disk took %v.\n", lifted, *azurePage, *azureDiskTime)
	if *profiles != "" {
		fmt.Println("Profiles were taken, which raises the sidecar's RSS and CPU time.")
	}
	fmt.Printf("On GCP, an operation on a VM took %v.\n", *gcpTime)
	fmt.Println()
}
