package check

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/internal/cli/terminal"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Formats are the output formats. The first is the default.
var Formats = []string{"table", "json"}

// Summary is the outcome of all namespaces. It counts only the tests that are needed.
type Summary struct {
	// Complete says that every needed right is known or accepted, and that there were credentials to test.
	Complete bool `json:"complete"`
	Accounts int  `json:"accounts"`
	Passed   int  `json:"passed"`
	// Findings counts denied permissions, refused reads and refused logins.
	Findings    int `json:"findings"`
	NotTestable int `json:"notTestable"`
	// Accepted counts those of NotTestable that the caller vouches for.
	Accepted int `json:"accepted"`
	// Unanswered also counts the namespaces and accounts that could not be checked.
	Unanswered int `json:"unanswered"`
	// Skipped counts the accounts on other clouds that were left out.
	Skipped int `json:"skipped,omitempty"`
}

func (s Summary) String() string {
	switch {
	case s.Accounts+s.Unanswered > 0:
	case s.Skipped > 0:
		return "Every MachineClass is on another cloud, so there are no credentials to check"
	default:
		return "No MachineClass was found, so there are no credentials to check; check the namespace and the selector"
	}
	text := fmt.Sprintf("%d passed, %d denied or refused, %d not testable, %d unanswered", s.Passed, s.Findings, s.NotTestable, s.Unanswered)
	if s.Skipped > 0 {
		text += fmt.Sprintf("; %d on other clouds skipped", s.Skipped)
	}
	if s.NotTestable > s.Accepted && s.Findings == 0 {
		text += "\nA needed permission that is not testable keeps the check from passing. Make it testable, or verify it yourself and name it in --accept-untested."
	}
	return text
}

// Answered reports whether there were credentials to test, and no test failed to get an answer.
func (s Summary) Answered() bool {
	return s.Unanswered == 0 && s.Accounts > 0
}

// Report writes each namespace as it arrives, and keeps none.
type Report struct {
	json bool
	out  *bufio.Writer
	// err is the first error in encoding. out keeps that of writing.
	err       error
	separator string
	summary   Summary
}

// NewReport starts a report in one of the Formats.
func NewReport(format string, out io.Writer) *Report {
	r := &Report{json: format == "json", out: bufio.NewWriter(out)}
	if r.json {
		_, _ = r.out.WriteString("{\n  \"namespaces\": [")
	}
	return r
}

// Add writes one namespace.
func (r *Report) Add(n *Namespace) {
	r.summary.Accounts += len(n.Accounts)
	r.summary.Unanswered += len(n.Errors)
	r.summary.Skipped += len(n.Skipped)
	for _, account := range n.Accounts {
		c := account.count()
		r.summary.Passed += c.passed
		r.summary.Findings += c.findings
		r.summary.NotTestable += c.untestable
		r.summary.Accepted += c.accepted
		r.summary.Unanswered += c.unanswered
	}
	if r.json {
		r.writeJSON(r.separator+"\n    ", n, "\n    ")
		r.separator = ","
	} else {
		_, _ = tableOf(n).WriteTo(r.out)
	}
	_ = r.out.Flush()
}

func (r *Report) writeJSON(before string, value any, lineBreak string) {
	text, err := terminal.JSON(value, "  ")
	r.err = cmp.Or(r.err, err)
	_, _ = r.out.WriteString(before + strings.ReplaceAll(text, "\n", lineBreak))
}

// Close ends the output. Its error says that some of the output was lost.
func (r *Report) Close() (Summary, error) {
	r.summary.Complete = r.summary.Answered() && r.summary.NotTestable == r.summary.Accepted
	if r.json {
		r.writeJSON("\n  ],\n  \"summary\": ", r.summary, "\n  ")
		_, _ = r.out.WriteString("\n}\n")
	} else {
		_, _ = fmt.Fprintln(r.out, r.summary)
	}
	return r.summary, cmp.Or(r.out.Flush(), r.err)
}

func tableOf(n *Namespace) *terminal.Page {
	page := &terminal.Page{}
	for _, a := range n.Accounts {
		page.Linef("Namespace %s: the %s credentials in Secret %s, used by MachineClass %s",
			n.Name, a.Provider, cmp.Or(tags.SomeOf(a.Secrets), "(none)"), tags.SomeOf(a.Classes))
		if a.Failure != nil {
			page.Linef("  Nothing could be tested: %s", a.Failure.Detail)
			page.Linef("")
		}
		addTests(page, "PERMISSION", a.Permissions)
		addTests(page, "READ", a.Reads)
		if a.Grant != "" {
			page.Linef("  This grants what is missing:")
			page.Linef("")
			// Not indented, so that it can be pasted.
			for line := range strings.Lines(a.Grant) {
				page.Linef("%s", strings.TrimSuffix(line, "\n"))
			}
			page.Linef("")
		}
	}
	for _, failure := range n.Errors {
		page.Linef("Namespace %s: not checked in full: %s", n.Name, failure)
		page.Linef("")
	}
	for _, why := range n.Skipped {
		page.Linef("Namespace %s: skipped: %s", n.Name, why)
		page.Linef("")
	}
	return page
}

// addTests puts the cloud's words below the table, once for all the tests that share them.
func addTests(page *terminal.Page, heading string, tests []Test) {
	if len(tests) == 0 {
		return
	}
	rows := [][]string{{heading, "RESULT", "NEEDED FOR", "SCOPE"}}
	var notes []string
	for _, test := range tests {
		result := test.Result
		if test.Accepted {
			result += ", accepted"
		}
		if note := noteOf(test); note != "" && test.Needed {
			if !slices.Contains(notes, note) {
				notes = append(notes, note)
			}
			result += fmt.Sprintf(" [%d]", slices.Index(notes, note)+1)
		}
		rows = append(rows, []string{test.Name, result, neededFor(test), test.Scope})
	}
	page.Table("  ", rows)
	for i, note := range notes {
		page.Linef("  [%d] %s", i+1, note)
	}
	page.Linef("")
}

func noteOf(test Test) string {
	note := test.Detail
	if len(test.Pools) > 0 {
		note = "Pool " + tags.SomeOf(test.Pools) + ": " + note
	}
	if test.Remedy != "" {
		note = strings.TrimSuffix(note, ".") + ". " + test.Remedy
	}
	return note
}

func neededFor(test Test) string {
	switch {
	case len(test.Uses) == 0:
		return "nothing here"
	case !test.Needed:
		return string(driver.ForVolumes) + " (off)"
	}
	uses := make([]string, len(test.Uses))
	for i, use := range test.Uses {
		uses[i] = string(use)
	}
	return strings.Join(uses, ", ")
}
