package main

import (
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

// result is one cloud at one size.
type result struct {
	cloud    string
	machines int32
	// floor is how long a plain Node label takes.
	floor time.Duration

	// Of one added tag: until the last resource has it, until the last condition says so, and the least time
	// in which our rate limit lets the writes through.
	tagged, reported, allowed time.Duration
	change                    sim.Counts
	kubernetesWrites          int
	cpu                       time.Duration

	sweep                 sim.Counts
	sweepKubernetesWrites int
	// The peak RSS up to the end of the edits, and of the process that restarts and sweeps.
	editPeakMiB, sweepPeakMiB float64
	shutdown                  time.Duration
}

func printTable(out io.Writer, results []*result) error {
	seconds := func(d time.Duration) string { return fmt.Sprintf("%.1f s", d.Seconds()) }
	calls := func(kinds ...sim.CallKind) func(*result) string {
		return func(r *result) string { return fmt.Sprint(r.change.Of(kinds...)) }
	}
	rows := []struct {
		title string
		cell  func(*result) string
	}{
		{"", func(r *result) string { return fmt.Sprintf("%s %d", r.cloud, r.machines) }},
		{"Floor: a plain Node label", func(r *result) string { return seconds(r.floor) }},
		{"One tag: last resource tagged", func(r *result) string { return seconds(r.tagged) }},
		{"  last condition written", func(r *result) string { return seconds(r.reported) }},
		{"  least that the rate limit allows", func(r *result) string { return seconds(r.allowed) }},
		{"  cloud reads", calls(sim.Read)},
		{"  cloud writes", calls(sim.TagWrite)},
		{"  operation polls", calls(sim.Poll)},
		{"  all cloud calls", calls()},
		{"  throttled calls", func(r *result) string { return fmt.Sprint(r.change.Throttled) }},
		{"  our Kubernetes writes per machine", func(r *result) string {
			return fmt.Sprintf("%.2f", float64(r.kubernetesWrites)/float64(r.machines))
		}},
		{"  sidecar CPU time", func(r *result) string { return fmt.Sprintf("%.2f s", r.cpu.Seconds()) }},
		{"Idle sweep: cloud reads", func(r *result) string { return fmt.Sprint(r.sweep.Of(sim.Read)) }},
		{"  cloud writes", func(r *result) string { return fmt.Sprint(r.sweep.Of(sim.TagWrite)) }},
		{"  our Kubernetes writes", func(r *result) string { return fmt.Sprint(r.sweepKubernetesWrites) }},
		{"Peak RSS: creating and editing", func(r *result) string { return fmt.Sprintf("%.0f MiB", r.editPeakMiB) }},
		{"  restarting and sweeping", func(r *result) string { return fmt.Sprintf("%.0f MiB", r.sweepPeakMiB) }},
		{"SIGTERM to exit", func(r *result) string { return fmt.Sprintf("%.2f s", r.shutdown.Seconds()) }},
	}
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprint(w, row.title)
		for _, r := range results {
			fmt.Fprint(w, "\t", row.cell(r))
		}
		fmt.Fprintln(w)
	}
	return w.Flush()
}
