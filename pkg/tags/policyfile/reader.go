package policyfile

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// These limit the policy after YAML aliases and merges are expanded, which can make a small file huge.
const (
	maxMembers       = 20_000
	maxExpandedBytes = 1 << 20
)

var errEmpty = errors.New("it is missing or empty; write {} for a policy that asks for nothing")

// reader walks a policy's YAML tree by hand. A decoder for structs would lose each entry's line, and the difference
// between an empty value, null and a value that is a comment.
type reader struct {
	spec     tags.PolicySpec
	required map[string]*regexp.Regexp
	// provided names the variables that the caller will add.
	provided []string
	// These count what has been read so far, against the limits.
	visited, expandedBytes, compiledBytes int
}

// field is one value in the file. Its path and line are for errors.
type field struct {
	name, path string
	line       int
	node       *yaml.Node
	// unquoted is set if the value reads as empty because it lacks quotes. That is an error only where text is
	// expected.
	unquoted error
}

func (f field) errorf(format string, args ...any) error {
	return fmt.Errorf("line %d: %s: %s", f.line, tags.Printable(f.path), fmt.Sprintf(format, args...))
}

func (f field) child(name string, line int, node *yaml.Node) field {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	return field{name: name, path: strings.TrimPrefix(f.path+"."+tags.Shorten(name), rootPath+"."), line: line, node: node}
}

const rootPath = "the policy"

func (r *reader) read(text string) error {
	if len(text) > MaxBytes {
		return fmt.Errorf("it is larger than the limit of %d KiB", MaxBytes>>10)
	}
	root, err := soleDocument(text)
	if err != nil {
		return err
	}
	r.required = map[string]*regexp.Regexp{}
	fields, err := r.members(field{path: rootPath, line: root.Line, node: root})
	if err != nil {
		return err
	}
	// Read first the fields that others depend on: values use variables, and a required key must not be ignored.
	turn := map[string]int{"variables": -1, "ignored": -1}
	slices.SortStableFunc(fields, func(a, b field) int { return turn[a.name] - turn[b.name] })
	for _, f := range fields {
		if err := r.readField(f); err != nil {
			return err
		}
	}
	return nil
}

// soleDocument returns the only YAML document in the text. It skips the empty ones that a leading or trailing ---
// creates.
func soleDocument(text string) (root *yaml.Node, err error) {
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, errEmpty
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, fmt.Errorf("it is not YAML: %s", tags.Printable(tags.Shorten(strings.TrimPrefix(err.Error(), "yaml: "))))
		case isNull(document.Content[0]):
		case root != nil:
			return nil, fmt.Errorf("line %d: a second document follows; keep the policy in one", document.Content[0].Line)
		default:
			root = document.Content[0]
		}
	}
}

func isNull(node *yaml.Node) bool {
	return node.ShortTag() == "!!null"
}

func (r *reader) readField(f field) (err error) {
	switch spec := &r.spec; f.name {
	case "enforced":
		return r.readSection(f, &spec.Enforced)
	case "defaults":
		return r.readSection(f, &spec.Defaults)
	case "required":
		spec.Required, err = r.texts(f, r.addRequired)
	case "variables":
		spec.Variables, err = r.texts(f, checkVariable)
	case "ignored":
		spec.Ignored, err = r.patterns(f)
	case "claimKeys":
		spec.ClaimKeys, err = r.patterns(f)
	case "paused":
		if f.node.Decode(&spec.Paused) != nil {
			return f.errorf("it must be true or false")
		}
	default:
		return f.errorf("unknown field; the fields are enforced, defaults, required, ignored, claimKeys, variables and paused")
	}
	return err
}

func (r *reader) readSection(f field, section *tags.KindTags) error {
	kinds, err := r.members(f)
	for _, k := range kinds {
		i := slices.IndexFunc(tags.Kinds, func(kind tags.Kind) bool { return kind.String() == k.name })
		if i < 0 {
			return k.errorf("unknown kind; put tags under vm, instance, disk, nic or volume")
		}
		builtIn := tags.BuiltInVariables(tags.Kinds[i])
		for _, name := range r.provided {
			builtIn[name] = ""
		}
		*section.Of(tags.Kinds[i]), err = r.texts(k, func(key, value string) error {
			if strings.Contains(key, "${") {
				return errors.New("variables are expanded in values only")
			}
			_, err := tags.Expand(value, builtIn, r.spec.Variables)
			return err
		})
		if err != nil {
			break
		}
	}
	return err
}

// members returns the members of a map, with merges (<<) resolved.
func (r *reader) members(f field) (members []field, err error) {
	if isNull(f.node) {
		return nil, nil
	}
	if f.node.Kind != yaml.MappingNode {
		return nil, f.errorf("it must be a map, with lines of key: value")
	}
	byName := map[string]field{}
	var merged []field
	for pair := range slices.Chunk(f.node.Content, 2) {
		key := f.child("", pair[0].Line, pair[0]).node
		member := f.child(key.Value, pair[0].Line, pair[1])
		if r.visited++; r.visited > maxMembers {
			return nil, member.errorf("aliases expand the policy to more than %d entries", maxMembers)
		}
		switch first, repeated := byName[member.name]; {
		case key.Kind != yaml.ScalarNode:
			return nil, member.errorf("a key must be text")
		case key.ShortTag() == "!!merge":
			more, err := r.merged(f, member)
			if err != nil {
				return nil, err
			}
			merged = append(merged, more...)
		case repeated:
			return nil, member.errorf("line %d has the same key; remove one", first.line)
		default:
			member.unquoted = tags.CheckUnquoted(f.node, pair[0], pair[1])
			byName[member.name] = member
		}
	}
	for _, member := range merged {
		if _, overridden := byName[member.name]; !overridden {
			byName[member.name] = member
		}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b field) int {
		if a.line != b.line {
			return a.line - b.line
		}
		return strings.Compare(a.name, b.name)
	}), nil
}

// merged returns what a << brings into a map: the members of one map, or of a list of maps.
func (r *reader) merged(into, merge field) (members []field, err error) {
	sources := []*yaml.Node{merge.node}
	if merge.node.Kind == yaml.SequenceNode {
		sources = merge.node.Content
	}
	for _, source := range sources {
		into.node, into.line = into.child("", 0, source).node, merge.line
		more, err := r.members(into)
		if err != nil {
			return nil, err
		}
		// Each level of nested merges copies the members again.
		r.visited += 1 + len(more)
		members = append(members, more...)
	}
	return members, nil
}

// texts reads a map of text to text.
func (r *reader) texts(f field, check func(key, value string) error) (texts map[string]string, err error) {
	members, err := r.members(f)
	if len(members) > tags.MaxEntries {
		return nil, f.errorf("it has %d entries and the limit is %d", len(members), tags.MaxEntries)
	}
	for _, member := range members {
		if err := r.checkText(member); err != nil {
			return nil, err
		}
		if err := check(member.name, member.node.Value); err != nil {
			return nil, member.errorf("%v", err)
		}
		if texts == nil {
			texts = map[string]string{}
		}
		texts[member.name] = member.node.Value
	}
	return texts, err
}

func (r *reader) checkText(f field) error {
	r.expandedBytes += len(f.name) + len(f.node.Value)
	switch {
	case f.unquoted != nil:
		return f.errorf("%v", f.unquoted)
	case f.node.Kind != yaml.ScalarNode:
		return f.errorf("it must be text, not a list or a map; put it in quotes")
	case f.node.Style&yaml.TaggedStyle != 0 && f.node.Tag != "!!str":
		return f.errorf("text that starts with ! needs quotes")
	// A template writes these for a value that it lacks.
	case isNull(f.node) && f.node.Value != "":
		return f.errorf(`YAML reads %s as no value; write a value or "", or put it in quotes if it is the text`, f.node.Value)
	case r.expandedBytes > maxExpandedBytes:
		return f.errorf("aliases expand the policy to more than %d MiB", maxExpandedBytes>>20)
	case len(f.node.Value) > tags.MaxPolicyValue:
		return f.errorf("it is longer than %d bytes", tags.MaxPolicyValue)
	}
	return nil
}

func (r *reader) patterns(f field) (patterns []string, err error) {
	switch {
	case isNull(f.node):
		return nil, nil
	case f.node.Kind != yaml.SequenceNode:
		return nil, f.errorf(`it must be a list, as in ["key", "prefix-*"]`)
	case len(f.node.Content) > tags.MaxEntries:
		return nil, f.errorf("it has %d entries and the limit is %d", len(f.node.Content), tags.MaxEntries)
	}
	for _, node := range f.node.Content {
		item := f.child("", node.Line, node)
		item.path = f.path
		if err := r.checkText(item); err != nil {
			return nil, err
		}
		if err := CheckKeyPattern(item.node.Value); err != nil {
			return nil, item.errorf("%v", err)
		}
		patterns = append(patterns, item.node.Value)
	}
	return patterns, nil
}
