package model

import (
	"fmt"
	"slices"
	"strings"
)

// A failure shows this many lines, and this much of each.
const shownLines, shownBytes = 150, 1500

// line is one line of a run's log. Requests to the cloud are too many for a failure's summary.
type line struct {
	text    string
	request bool
}

func (m *model) logf(format string, args ...any) {
	m.log = append(m.log, line{text: fmt.Sprintf(format, args...)})
}

func (m *model) fatalf(format string, args ...any) {
	m.t.Helper()
	m.t.Fatalf("step %d: %s\nto repeat: go test ./test/model -run '^%s$' -model-first-seed %d -model-seeds 1 -model-steps %d -model-log\n%s",
		m.stepNumber, fmt.Sprintf(format, args...), strings.Replace(m.t.Name(), "/", "$/", 1), m.seed, *steps, m.summary())
}

// summary returns the end of the log, unless the whole is printed anyway.
func (m *model) summary() string {
	if *wholeLog {
		return ""
	}
	lines := slices.DeleteFunc(slices.Clone(m.log), func(l line) bool { return l.request })
	var text strings.Builder
	for _, l := range lines[max(0, len(lines)-shownLines):] {
		text.WriteString(l.text[:min(len(l.text), shownBytes)] + "\n")
	}
	return text.String()
}

func (m *model) printLog() {
	for _, l := range m.log {
		if l.request {
			l.text = "        > " + l.text
		}
		fmt.Fprintln(m.t.Output(), l.text)
	}
}
