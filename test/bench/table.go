package main

import (
	"cmp"
	"fmt"
	"io"
	"log"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

// table is the headings of one Markdown table, in their order. Its rows are those that were measured.
type table struct {
	corner   string
	sections []string
}

const (
	topSection           = ""
	tagSection           = "One added tag"
	newSection           = "One added tag on new machines"
	laterSection         = "In the six minutes after an edit"
	valueSection         = "A change of value"
	renameSection        = "A rename"
	removalSection       = "A removal"
	smallSection         = "A one-machine pool's edit during a large change"
	poolsSection         = "One added tag in pools of 10 machines, edited at once"
	policySection        = "A new key enforced by the policy on those pools"
	policyValueSection   = "Another value for that key"
	policyPerPoolSection = "An enforced value that differs from pool to pool"
	sweepSection         = "Idle drift sweep"
	settingsSection      = "A change of one setting"
	settingsSweepSection = "Idle drift sweep, by what the pool asks for"
	orphansSection       = "Machines deleted five seconds apart, among 12 classes"
	replaceSection       = "Replacing all machines, among 12 classes"
	rssSection           = "Sidecar peak RSS"
	exitSection          = "Shutdown"

	aloneTagSection   = "One changing pass"
	aloneSweepSection = "One sweep"

	createSection = "Creating all machines"
	listSection   = "One orphan sweep of the full pool"
	deleteSection = "Deleting all machines, with the orphan sweeps that follow"
)

var (
	underMCM = &table{"Machines", []string{
		topSection, tagSection, newSection, laterSection, valueSection, renameSection, removalSection, poolsSection, policySection, policyValueSection, policyPerPoolSection, smallSection, sweepSection,
		settingsSection, settingsSweepSection, orphansSection, replaceSection, rssSection, exitSection,
	}}
	alone     = &table{"The driver alone", []string{aloneTagSection, aloneSweepSection}}
	lifecycle = &table{"The lifecycle", []string{createSection, listSection, deleteSection}}
)

// column is the figures of one cloud at one size.
type column struct {
	cloud    string
	machines int
	table    *table
	// rows holds the names in each section, in the order in which they were set.
	rows  map[string][]string
	cells map[[2]string]string
}

func newColumn(cloud string, machines int, in *table) *column {
	return &column{cloud: cloud, machines: machines, table: in, rows: map[string][]string{}, cells: map[[2]string]string{}}
}

func (c *column) title() string {
	return map[string]string{"aws": "AWS", "azure": "Azure", "gcp": "GCP"}[c.cloud] + " " + count(c.machines)
}

func (c *column) set(section, row, value string) {
	log.Printf("  %s: %s", row, value)
	c.rows[section], c.cells[[2]string{section, row}] = append(c.rows[section], row), value
}

func (c *column) setCalls(section string, calls sim.Counts) {
	log.Printf("  %v", calls.Calls)
	c.set(section, "Cloud reads", count(calls.Of(sim.Read)))
	c.set(section, "Cloud writes", count(calls.Of(sim.TagWrite, sim.SettingWrite)))
	c.set(section, "Operation polls", count(calls.Of(sim.Poll)))
	c.set(section, "All cloud calls", count(calls.Of()))
}

func (c *column) setKubernetesWrites(section string, writes int) {
	c.set(section, "Our Kubernetes writes per machine", fmt.Sprintf("%.2f", float64(writes)/float64(c.machines)))
}

func printTables(out io.Writer, columns []*column) {
	for _, t := range []*table{underMCM, volumeTable, alone, lifecycle, commands} {
		t.print(out, slices.DeleteFunc(slices.Clone(columns), func(c *column) bool { return c.table != t || len(c.cells) == 0 }))
	}
}

func (t *table) print(out io.Writer, columns []*column) {
	if len(columns) == 0 {
		return
	}
	line := func(first string, cell func(*column) string) {
		fmt.Fprintf(out, "| %s |", first)
		for _, c := range columns {
			fmt.Fprintf(out, " %s |", cell(c))
		}
		fmt.Fprintln(out)
	}
	line(t.corner, (*column).title)
	fmt.Fprintln(out, "|"+strings.Repeat("---|", len(columns)+1))
	for _, section := range t.sections {
		var rows []string
		for _, c := range columns {
			for _, row := range c.rows[section] {
				if !slices.Contains(rows, row) {
					rows = append(rows, row)
				}
			}
		}
		if len(rows) > 0 && section != topSection {
			fmt.Fprintf(out, "| **%s** |%s\n", section, strings.Repeat(" |", len(columns)))
		}
		for _, row := range rows {
			line(row, func(c *column) string { return cmp.Or(c.cells[[2]string{section, row}], "n/a") })
		}
	}
	fmt.Fprintln(out)
}

// count writes a number that is not negative with commas between its thousands.
func count(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", count(n/1000), n%1000)
}

func seconds(d time.Duration) string {
	return fmt.Sprintf("%.1f s", d.Seconds())
}

// hundredths is for times that are compared across sizes, where a tenth of a second is too coarse.
func hundredths(d time.Duration) string {
	return fmt.Sprintf("%.2f s", d.Seconds())
}

func mib(size float64) string {
	return fmt.Sprintf("%.0f MiB", size)
}
