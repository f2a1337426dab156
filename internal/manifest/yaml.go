package manifest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"
	kubeyaml "sigs.k8s.io/yaml"
)

// ErrUnknownAnchor replaces the parser's error, which repeats the value. That may be a password that starts with *.
var ErrUnknownAnchor = errors.New("a value starts with * and names no anchor; put it in quotes")

// parseYAML converts with kubectl's library. That expands aliases without regard to their size and drops repeated
// keys, so the syntax tree is looked at first. No error quotes a value, since the text may be a Secret.
func (r *documentReader) parseYAML(text []byte, linesBefore int) (d document, err error) {
	if tooLargeForYAML(text) {
		return d, objectTooLarge(linesBefore + 1)
	}
	w, err := walkYAML(text)
	if errors.Is(err, ErrUnknownAnchor) {
		return d, fmt.Errorf("not valid YAML or JSON: in the object that starts at line %d, %w", linesBefore+1, err)
	} else if err != nil {
		// The parser counts lines from the start of what it is given.
		_, withLine := walkYAML(append(bytes.Repeat([]byte("\n"), linesBefore), text...))
		return d, fmt.Errorf("not valid YAML or JSON: %w", cmp.Or(withLine, err))
	}
	r.items, r.aliasedBytes = r.items+w.aliasedNodes, r.aliasedBytes+w.aliasedBytes
	if err := r.check(w.aliasedNodes); err != nil {
		return d, err
	}
	if len(text)+w.aliasedBytes > MaxYAMLBytes {
		return d, objectTooLarge(linesBefore + 1)
	}
	d.repeated = w.repeated
	if d.raw, err = kubeyaml.YAMLToJSON(text); err != nil {
		return d, fmt.Errorf("not valid YAML or JSON: the object that starts at line %d has something that JSON cannot hold: "+
			"a key that is not text, as in an unrendered {{ template }}, a value that does not fit its !! type, a bad << merge, or too many aliases", linesBefore+1)
	}
	// Escapes can make the JSON six times as long, and it is what stays in memory.
	r.bytes += max(0, len(d.raw)-len(text))
	return d, r.check(0)
}

func walkYAML(text []byte) (w treeWalk, err error) {
	var root, next yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	if err = decoder.Decode(&root); err == nil {
		if err = decoder.Decode(&next); err == nil {
			return w, fmt.Errorf("line %d: a document must start with --- on a line of its own", next.Line)
		} else if errors.Is(err, io.EOF) {
			err = nil
		}
	}
	switch {
	// The parser has no type for this error.
	case err != nil && strings.Contains(err.Error(), "unknown anchor"):
		return w, ErrUnknownAnchor
	case err != nil:
		return w, err
	}
	if w.visit(root.Content[0], false); w.tooDeep {
		return w, fmt.Errorf("it is nested more than %d levels deep, or has an alias inside its own anchor", maxDepth)
	}
	return w, nil
}

// treeWalk measures what the aliases of a YAML document add to it, and finds its repeated keys.
type treeWalk struct {
	aliasedNodes, aliasedBytes int
	path, repeated             []string
	tooDeep                    bool
}

func (w *treeWalk) visit(node *yaml.Node, aliased bool) {
	if aliased {
		w.aliasedNodes, w.aliasedBytes = w.aliasedNodes+1, w.aliasedBytes+len(node.Value)
	}
	if w.tooDeep = w.tooDeep || len(w.path) > maxDepth; w.tooDeep || w.aliasedNodes > MaxDocumentItems {
		return
	}
	if node.Kind == yaml.AliasNode {
		w.visit(node.Alias, true)
	}
	seen := map[string]bool{}
	for i, child := range node.Content {
		step := fmt.Sprintf("[%d]", i)
		if node.Kind == yaml.MappingNode {
			step = "." + node.Content[i-i%2].Value
		}
		w.path = append(w.path, step)
		if node.Kind == yaml.MappingNode && i%2 == 0 && step != ".<<" {
			if seen[step] && len(w.repeated) < maxRepeats {
				w.repeated = append(w.repeated, strings.TrimPrefix(strings.Join(w.path, ""), "."))
			}
			seen[step] = true
		}
		w.visit(child, aliased)
		w.path = w.path[:len(w.path)-1]
	}
}
