// Package terminal prints text from files and clusters so that it cannot move the cursor, recolour the
// screen, reorder what is shown or forge a line.
package terminal

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Page collects lines and tables, all made printable.
type Page struct {
	text bytes.Buffer
}

// Linef adds one line.
func (p *Page) Linef(format string, args ...any) {
	p.text.WriteString(tags.Printable(fmt.Sprintf(format, args...)) + "\n")
}

// Table adds rows in aligned columns.
func (p *Page) Table(indent string, rows [][]string) {
	var aligned strings.Builder
	columns := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = tags.Printable(cell)
		}
		_, _ = fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	_ = columns.Flush()
	for line := range strings.Lines(aligned.String()) {
		p.text.WriteString(indent + strings.TrimRight(line, " \n") + "\n")
	}
}

// WriteTo implements io.WriterTo.
func (p *Page) WriteTo(w io.Writer) (int64, error) {
	return p.text.WriteTo(w)
}

// WriteJSON writes indented JSON that decodes to the exact text. It also escapes what encoding/json leaves
// raw, such as the one-character CSI and the bidirectional overrides.
func WriteJSON(w io.Writer, value any) error {
	text, err := JSON(value, "  ")
	if err == nil {
		_, err = fmt.Fprintln(w, text)
	}
	return err
}

// JSON returns what WriteJSON writes, without the last line break. With an empty indent it is one line.
func JSON(value any, indent string) (string, error) {
	var raw, safe strings.Builder
	encoder := json.NewEncoder(&raw)
	encoder.SetIndent("", indent)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return "", err
	}
	safe.Grow(raw.Len())
	for _, r := range raw.String() {
		if r == '\n' || unicode.IsPrint(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	return strings.TrimSuffix(safe.String(), "\n"), nil
}
