// Package fieldtable checks a provider's table of fields against its providerSpec, and renders it for the docs.
package fieldtable

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/providers/fields"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
)

// Faults names each field of the Spec that is in no row or in several, and each path that is no field.
func Faults[Spec, VM any](table *fields.Table[Spec, VM]) (faults []string) {
	var paths []string
	for _, row := range table.Rows {
		paths = append(append(paths, row.Path), row.Also...)
		if compared := row.Way != settings.NeverCompared; compared != (row.Want != nil) || compared != (row.Have != nil) {
			faults = append(faults, row.Path+" must have Want and Have if it is compared, and only then")
		}
	}
	leaves := leavesOf(reflect.TypeFor[Spec](), "")
	for _, leaf := range leaves {
		if rows := slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return !covers(path, leaf) }); len(rows) != 1 {
			faults = append(faults, fmt.Sprintf("%s is in %d rows", leaf, len(rows)))
		}
	}
	for _, path := range paths {
		if !slices.ContainsFunc(leaves, func(leaf string) bool { return covers(path, leaf) }) {
			faults = append(faults, path+" is no field")
		}
	}
	return faults
}

func covers(path, leaf string) bool {
	return path == leaf || strings.HasPrefix(leaf, path+".") || strings.HasPrefix(leaf, path+"[]")
}

func leavesOf(t reflect.Type, path string) (leaves []string) {
	switch t.Kind() {
	case reflect.Pointer:
		return leavesOf(t.Elem(), path)
	case reflect.Slice:
		return leavesOf(t.Elem(), path+"[]")
	case reflect.Struct:
		for _, field := range reflect.VisibleFields(t) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
				leaves = append(leaves, leavesOf(field.Type, strings.TrimPrefix(path+"."+name, "."))...)
			}
		}
		return leaves
	}
	return []string{path}
}

// Markdown returns the table that a provider's page in docs/ must contain. Rows with the same way and note share a line.
func Markdown[Spec, VM any](table *fields.Table[Spec, VM]) string {
	var text strings.Builder
	text.WriteString("| Fields | On a running VM | Note |\n|---|---|---|\n")
	words := map[settings.Way]string{settings.InPlace: "In place", settings.ByReplacement: "Need a replacement", settings.NeverCompared: "Not compared"}
	for _, way := range []settings.Way{settings.InPlace, settings.ByReplacement, settings.NeverCompared} {
		var notes []string
		paths := map[string][]string{}
		for _, row := range table.Rows {
			if row.Way != way {
				continue
			}
			if paths[row.Note] == nil {
				notes = append(notes, row.Note)
			}
			paths[row.Note] = append(append(paths[row.Note], row.Path), row.Also...)
		}
		for _, note := range notes {
			fmt.Fprintf(&text, "| `%s` | %s | %s |\n", strings.Join(paths[note], "`, `"), words[way], note)
		}
	}
	return text.String()
}
