package audit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/mcm-driver/mcm-driver/internal/cli/terminal"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// tagTable lists the tags that differ, and with --all the foreign ones.
func tagTable(n *Namespace) [][]string {
	rows := [][]string{{"POOL", "MACHINE", "KIND", "RESOURCE", "KEY", "WANTED", "ACTUAL", "STATE"}}
	for row := range n.rows() {
		// The remarks say more about what is unread than a row could.
		if row.State != ledger.OK && row.State != unread {
			wanted, isWanted := row.wantedText()
			rows = append(rows, []string{
				cmp.Or(row.Pool, "-"), cmp.Or(row.Machine, "-"), row.Kind, cmp.Or(row.Resource, "-"), cmp.Or(row.Key, "-"),
				cell(wanted, isWanted), valueCell(row.Actual), string(row.State),
			})
		}
	}
	return rows
}

// resourceTable leaves out the columns that would not fit a terminal.
func resourceTable(n *Namespace, keys []string) [][]string {
	rows := [][]string{slices.Concat([]string{"POOL", "MACHINE", "KIND", "RESOURCE", "COMPLIES"}, tagColumns(keys), []string{"WHY"})}
	for row := range n.resourceRows(keys) {
		cells := []string{cmp.Or(row.Pool, "-"), cmp.Or(row.Machine, "-"), cmp.Or(row.Kind, "-"), cmp.Or(row.Resource, "-"), fmt.Sprint(row.Complies)}
		for _, key := range keys {
			cells = append(cells, valueCell(row.Tags[key]))
		}
		rows = append(rows, append(cells, cmp.Or(row.Why, "-")))
	}
	return rows
}

func pageOf(n *Namespace, rows [][]string, pools []Pool, problems []Problem) *terminal.Page {
	page := &terminal.Page{}
	page.Linef("Namespace %s", n.Name)
	if len(rows) > 1 {
		page.Table("  ", rows)
		page.Linef("")
	}
	rows = [][]string{{"POOL", "MACHINES", "UNREAD", "RESOURCES", "COMPLYING", "SHARE"}}
	for _, pool := range pools {
		name, machines := pool.Name, fmt.Sprint(pool.Machines)
		if pool.Volumes {
			name, machines = "(volumes)", "-"
		}
		if pool.NoMachine {
			name, machines = "(no Machine)", "-"
		}
		if pool.Paused {
			name += " (paused)"
		}
		// Each unread machine has at least one resource that is not known to comply.
		rows = append(rows, []string{name, machines, fmt.Sprint(pool.Unread), fmt.Sprint(pool.Resources), fmt.Sprint(pool.Complying), share(pool.Complying, pool.Resources+pool.Unread)})
	}
	if len(rows) > 1 {
		page.Table("  ", rows)
	} else if len(problems)+len(n.notes)+len(n.skipped) == 0 {
		page.Linef("  No machines")
	}
	addRemarks(page, "  ", n, problems)
	page.Linef("")
	return page
}

func valueCell(value *string) string {
	return cell(ptr.Deref(value, ""), value != nil)
}

// cell tells an absent tag from one whose value is empty, or has spaces at its ends.
func cell(value string, present bool) string {
	switch {
	case !present:
		return "-"
	case value == "" || value == "-" || value != strings.TrimSpace(value):
		return `"` + value + `"`
	}
	return value
}

func addRemarks(page *terminal.Page, prefix string, n *Namespace, problems []Problem) {
	for _, p := range problems {
		label := "Problem"
		if p.Unread {
			label = "Not read"
		}
		if len(p.Machines) > 0 {
			label += ": " + tags.SomeOf(p.Machines)
		}
		page.Linef("%s%s: %s", prefix, label, p.Message)
	}
	for _, text := range n.skipped {
		page.Linef("%sSkipped: %s", prefix, text)
	}
	for _, text := range n.notes {
		page.Linef("%sNote: %s", prefix, text)
	}
}
