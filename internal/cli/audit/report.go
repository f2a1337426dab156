package audit

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"iter"
	"strings"

	"github.com/mcm-driver/mcm-driver/internal/cli/terminal"
)

// Formats are the output formats. The first is the default.
var Formats = []string{"table", "csv", "json"}

// Report writes each namespace as it arrives, and keeps none of its rows.
type Report struct {
	format  string
	options Options
	out     *bufio.Writer
	// remarks takes what has no place in CSV.
	remarks io.Writer
	// err is the first error in encoding. out keeps that of writing.
	err error

	summary Summary
	idle    bool
	// The rest is for JSON, where these follow the rows.
	separator      string
	pools          []Pool
	problems       []Problem
	notes, skipped []note
}

type note struct {
	Namespace string `json:"namespace"`
	Message   string `json:"message"`
}

// NewReport starts a report in one of the Formats.
func NewReport(format string, o Options, out, remarks io.Writer) *Report {
	r := &Report{
		format: format, options: o, out: bufio.NewWriter(out), remarks: remarks, summary: newSummary(o),
		pools: []Pool{}, problems: []Problem{}, notes: []note{}, skipped: []note{},
	}
	switch {
	case format == "json":
		r.write("{\n  \"rows\": [")
	case format == "csv" && o.Settings:
		r.write(terminal.ByteOrderMark, terminal.CSVLine(fieldRowColumns...))
	case format == "csv" && o.ByResource:
		r.write(terminal.ByteOrderMark, terminal.CSVLine(resourceColumns(o.keys())...))
	case format == "csv":
		r.write(terminal.ByteOrderMark, terminal.CSVLine(tagRowColumns...))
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
	r.summary.add(n, pools, problems)
	r.idle = r.idle || n.idle

	switch keys := r.options.keys(); {
	case r.format == "table" && r.options.Settings:
		_, _ = pageOf(n, fieldTable(n), pools, problems).WriteTo(r.out)
	case r.options.Settings:
		writeRows(r, n.fieldRows(), FieldRow.cells)
	case r.format == "table" && r.options.ByResource:
		_, _ = pageOf(n, resourceTable(n, keys), pools, problems).WriteTo(r.out)
	case r.format == "table":
		_, _ = pageOf(n, tagTable(n), pools, problems).WriteTo(r.out)
	case r.options.ByResource:
		writeRows(r, n.resourceRows(keys), func(row ResourceRow) []string { return row.cells(keys) })
	default:
		writeRows(r, n.rows(), Row.cells)
	}
	_ = r.out.Flush()

	switch r.format {
	case "csv":
		var page terminal.Page
		addRemarks(&page, n.Name+": ", n, problems)
		_, _ = page.WriteTo(r.remarks)
	case "json":
		r.pools, r.problems = append(r.pools, pools...), append(r.problems, problems...)
		for _, message := range n.notes {
			r.notes = append(r.notes, note{n.Name, message})
		}
		for _, message := range n.skipped {
			r.skipped = append(r.skipped, note{n.Name, message})
		}
	}
}

func writeRows[R Row | ResourceRow | FieldRow](r *Report, rows iter.Seq[R], cells func(R) []string) {
	for row := range rows {
		if r.format == "csv" {
			r.write(terminal.CSVLine(cells(row)...))
			continue
		}
		r.write(r.separator, "\n    ", r.encode(row, ""))
		r.separator = ","
	}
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
			Skipped  []note    `json:"skipped"`
			Summary  Summary   `json:"summary"`
		}{r.pools, r.problems, r.notes, r.skipped, r.summary}
		r.write("\n  ],", strings.TrimPrefix(r.encode(rest, "  "), "{"), "\n")
	default:
		r.write(r.summary.String(), "\n")
	}
	return r.summary, cmp.Or(r.out.Flush(), r.err)
}
