package manifest

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
)

// listItem is the text of one item of a list, with its dash.
type listItem struct {
	text        []byte
	linesBefore int
}

// parseLongList parses a list, as "kubectl get -o yaml" writes it, one item at a time. Any other document of this
// size is refused.
func (r *documentReader) parseLongList(text []byte, linesBefore int) (document, error) {
	frame, items := splitList(text)
	d, err := r.parseYAML(frame, linesBefore)
	if err != nil {
		return d, err
	}
	// The line "items:" may have been part of a quoted value.
	if !bytes.HasSuffix(d.raw, []byte("}")) || !bytes.Contains(d.raw, []byte(`"items":null`)) || len(items) == 0 {
		return r.parseYAML(text, linesBefore)
	}
	// This second key takes the place of the frame's empty one.
	d.raw = append(d.raw[:len(d.raw)-1], `,"items":[`...)
	for i, item := range items {
		// Each item is parsed as a list of one.
		one, err := r.parseYAML(item.text, linesBefore+item.linesBefore)
		if err != nil {
			return d, err
		}
		for _, path := range one.repeated {
			d.repeated = append(d.repeated, fmt.Sprintf("items[%d]%s", i, strings.TrimPrefix(path, "[0]")))
		}
		d.raw = append(append(d.raw, one.raw[1:len(one.raw)-1]...), ',')
	}
	d.raw = append(d.raw[:len(d.raw)-1], "]}"...)
	return d, nil
}

// splitList cuts out the items that follow a top-level line "items:". The frame is the rest of the document.
func splitList(text []byte) (frame []byte, items []listItem) {
	// dash is how each item starts, with its indentation. The list is text[start:end].
	var dash []byte
	start, end, lines, inList := 0, 0, 0, false
	for line := range bytes.Lines(text) {
		content := bytes.TrimLeft(line, " ")
		if dash == nil && inList && bytes.HasPrefix(content, []byte("- ")) {
			dash = line[:len(line)-len(content)+2]
		}
		switch {
		case !inList:
			inList, start = string(bytes.TrimRight(line, " \n")) == "items:", end+len(line)
		case dash != nil && bytes.HasPrefix(line, dash):
			items = append(items, listItem{text[end : end+len(line)], lines})
		case dash == nil && onlyComments(line):
		case dash != nil && (len(line)-len(content) > len(dash)-2 || onlyComments(line)):
			last := &items[len(items)-1]
			last.text = text[end-len(last.text) : end+len(line)]
		case dash == nil:
			return text, nil
		default:
			return slices.Concat(text[:start], text[end:]), items
		}
		end, lines = end+len(line), lines+1
	}
	return text[:start], items
}
