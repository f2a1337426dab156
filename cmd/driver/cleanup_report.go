package main

import (
	"io"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/internal/cleanup"
	"github.com/mcm-driver/mcm-driver/internal/cli/terminal"
)

// writeCleanup lists the changes and notes under a heading, which names the namespace or cluster.
func writeCleanup(w io.Writer, r cleanup.Result, heading string, dryRun bool) error {
	var page terminal.Page
	verb := "removed"
	if dryRun {
		verb = "would remove"
	}
	if len(r.Changes) == 0 {
		page.Linef("%s: %s nothing", heading, verb)
	} else {
		page.Linef("%s: %s", heading, verb)
	}
	var rows [][]string
	for _, c := range r.Changes {
		removed := slices.Concat(each("condition ", c.Conditions), each("label ", c.Labels), each("annotation ", c.Annotations), each("key ", c.Keys))
		rows = append(rows, []string{c.Kind + "/" + c.Name, strings.Join(removed, ", ")})
	}
	page.Table("  ", rows)
	for _, note := range r.Notes {
		page.Linef("  Note: %s", note)
	}
	_, err := page.WriteTo(w)
	return err
}

func each(prefix string, keys []string) (prefixed []string) {
	for _, key := range keys {
		prefixed = append(prefixed, prefix+key)
	}
	return prefixed
}
