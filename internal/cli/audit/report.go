package audit

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/mcm-driver/mcm-driver/internal/cli/terminal"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// Formats are the output formats. The first is the default.
var Formats = []string{"table", "csv", "json"}

// Summary is the outcome of all namespaces.
type Summary struct {
	// Complete says that everything was looked at, and that there was something to look at.
	Complete  bool `json:"complete"`
	Resources int  `json:"resources"`
	Complying int  `json:"complying"`
	// Unread counts the machines, volumes and namespaces that could not be read in full.
	Unread int `json:"unread"`
}

func (s Summary) String() string {
	text := fmt.Sprintf("%d of %d resources comply (%s)", s.Complying, s.Resources, share(s.Complying, s.Resources))
	switch {
	case s.Resources == 0 && s.Unread > 0:
		return "No resource could be read"
	case s.Resources == 0 && s.Complete:
		return "There is no machine to audit"
	case s.Resources == 0:
		return "No machine with a VM was found; check the namespace and the selector"
	case s.Unread > 0:
		return text + ", but not everything could be read"
	}
	return text
}

// Report writes each namespace as it arrives, and keeps none of its rows.
type Report struct {
	format string
	out    *bufio.Writer
	// remarks takes what has no place in CSV.
	remarks io.Writer
	// err is the first error in encoding. out keeps that of writing.
	err error

	summary Summary
	idle    bool
	// The rest is for JSON, where these follow the rows.
	separator string
	pools     []Pool
	problems  []Problem
	notes     []note
}

type note struct {
	Namespace string `json:"namespace"`
	Message   string `json:"message"`
}

// NewReport starts a report in one of the Formats.
func NewReport(format string, out, remarks io.Writer) *Report {
	r := &Report{format: format, out: bufio.NewWriter(out), remarks: remarks, pools: []Pool{}, problems: []Problem{}, notes: []note{}}
	switch format {
	case "csv":
		r.write(terminal.ByteOrderMark, terminal.CSVLine("namespace", "pool", "machine", "kind", "resource", "key", "wanted", "actual", "state", "checked"))
	case "json":
		r.write("{\n  \"rows\": [")
	}
	return r
}

func (r *Report) write(texts ...string) {
	for _, text := range texts {
		_, _ = r.out.WriteString(text)
	}
}

// Add writes one namespace.
func (r *Report) Add(n *Namespace) {
	pools, problems := n.pools(), n.problems()
	for _, pool := range pools {
		r.summary.Resources += pool.Resources
		r.summary.Complying += pool.Complying
		r.summary.Unread += pool.Unread
	}
	r.summary.Unread += min(len(n.failures), 1)
	r.idle = r.idle || n.idle

	switch r.format {
	case "csv":
		for row := range n.rows() {
			wanted, _ := row.wantedText()
			r.write(terminal.CSVLine(row.Namespace, row.Pool, row.Machine, row.Kind, row.Resource, row.Key, wanted, ptr.Deref(row.Actual, ""), string(row.State), row.Checked))
		}
		_ = r.out.Flush()
		var page terminal.Page
		addRemarks(&page, n.Name+": ", problems, n.notes)
		_, _ = page.WriteTo(r.remarks)
	case "json":
		for row := range n.rows() {
			r.write(r.separator, "\n    ", r.encode(row, ""))
			r.separator = ","
		}
		r.pools, r.problems = append(r.pools, pools...), append(r.problems, problems...)
		for _, message := range n.notes {
			r.notes = append(r.notes, note{n.Name, message})
		}
	default:
		_, _ = tableOf(n, pools, problems).WriteTo(r.out)
	}
	_ = r.out.Flush()
}

func (r *Report) encode(value any, indent string) string {
	text, err := terminal.JSON(value, indent)
	r.err = cmp.Or(r.err, err)
	return text
}

// Close ends the output. Its error says that some of the output was lost.
func (r *Report) Close() (Summary, error) {
	r.summary.Complete = r.summary.Unread == 0 && (r.summary.Resources > 0 || r.idle)
	switch r.format {
	case "csv":
		_, _ = fmt.Fprintln(r.remarks, r.summary)
	case "json":
		rest := struct {
			Pools    []Pool    `json:"pools"`
			Problems []Problem `json:"problems"`
			Notes    []note    `json:"notes"`
			Summary  Summary   `json:"summary"`
		}{r.pools, r.problems, r.notes, r.summary}
		r.write("\n  ],", strings.TrimPrefix(r.encode(rest, "  "), "{"), "\n")
	default:
		r.write(r.summary.String(), "\n")
	}
	return r.summary, cmp.Or(r.out.Flush(), r.err)
}

func tableOf(n *Namespace, pools []Pool, problems []Problem) *terminal.Page {
	page := &terminal.Page{}
	page.Linef("Namespace %s", n.Name)
	rows := [][]string{{"POOL", "MACHINE", "KIND", "RESOURCE", "KEY", "WANTED", "ACTUAL", "STATE"}}
	for row := range n.rows() {
		// The remarks say more about what is unread than a row could.
		if row.State != ledger.OK && row.State != unread {
			wanted, isWanted := row.wantedText()
			rows = append(rows, []string{
				cmp.Or(row.Pool, "-"), row.Machine, row.Kind, row.Resource, row.Key,
				cell(wanted, isWanted), cell(ptr.Deref(row.Actual, ""), row.Actual != nil), string(row.State),
			})
		}
	}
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
		if pool.Paused {
			name += " (paused)"
		}
		// Each unread machine has at least one resource that is not known to comply.
		rows = append(rows, []string{name, machines, fmt.Sprint(pool.Unread), fmt.Sprint(pool.Resources), fmt.Sprint(pool.Complying), share(pool.Complying, pool.Resources+pool.Unread)})
	}
	if len(rows) > 1 {
		page.Table("  ", rows)
	} else if len(problems)+len(n.notes) == 0 {
		page.Linef("  No machines")
	}
	addRemarks(page, "  ", problems, n.notes)
	page.Linef("")
	return page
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

func addRemarks(page *terminal.Page, prefix string, problems []Problem, notes []string) {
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
	for _, text := range notes {
		page.Linef("%sNote: %s", prefix, text)
	}
}

// share rounds down, so that 100% means all.
func share(part, whole int) string {
	return strings.TrimSuffix(fmt.Sprintf("%.1f", float64(1000*part/max(whole, 1))/10), ".0") + "%"
}
