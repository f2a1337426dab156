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
// A landscape's policy may be larger, and they grow with it.
const (
	maxMembers       = 20_000
	maxExpandedBytes = 1 << 20
)

// ErrEmpty is the error for a text without a policy, such as one that has only comments.
var ErrEmpty = errors.New("it is missing or empty; write {} for a policy that asks for nothing")

// reader walks a policy's YAML tree by hand. A decoder for structs would lose each entry's line, and the difference
// between an empty value, null and a value that is a comment.
type reader struct {
	// spec is the policy, or the override, that is being read.
	spec     tags.PolicySpec
	required map[string]*regexp.Regexp
	// provided has the variables that the caller will add.
	provided map[string]string

	// ofLandscape allows overrides. While one is read, inOverride is set and base holds the rest of the policy.
	ofLandscape, inOverride bool
	base                    tags.PolicySpec
	overrides               []Override

	// merging holds the maps whose merges are being resolved, to catch one that merges itself.
	merging map[*yaml.Node]bool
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
	return &Mistake{Line: f.line, Field: tags.Printable(f.path), Why: fmt.Sprintf(format, args...)}
}

func (f field) child(name string, line int, node *yaml.Node) field {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	return field{name: name, path: strings.TrimPrefix(f.path+"."+tags.Shorten(name), rootPath+"."), line: line, node: node}
}

// items returns the items of a list.
func (f field) items() []field {
	items := make([]field, len(f.node.Content))
	for i, node := range f.node.Content {
		items[i] = f.child("", node.Line, node)
		items[i].path = f.path
	}
	return items
}

const rootPath = "the policy"

func (r *reader) read(text string) error {
	if err := checkSize(text, MaxBytes); err != nil {
		return err
	}
	return r.readDocument(text)
}

func checkSize(text string, limit int) error {
	if len(text) > limit {
		return fmt.Errorf("it is larger than the limit of %d KiB", limit>>10)
	}
	return nil
}

// scaled returns one of the limits on the expanded policy.
func (r *reader) scaled(limit int) int {
	if r.ofLandscape {
		return limit * (MaxLandscapeBytes / MaxBytes)
	}
	return limit
}

func (r *reader) readDocument(text string) error {
	root, err := soleDocument(text)
	if err != nil {
		return err
	}
	r.required, r.merging = map[string]*regexp.Regexp{}, map[*yaml.Node]bool{}
	fields, err := r.members(field{path: rootPath, line: root.Line, node: root})
	if err != nil {
		return err
	}
	for _, f := range inReadingOrder(fields) {
		if err := r.readField(f); err != nil {
			return err
		}
	}
	return nil
}

// inReadingOrder puts first the fields that others depend on: values use variables, and a required key must not be
// ignored. Overrides depend on all.
func inReadingOrder(fields []field) []field {
	turn := map[string]int{"variables": -1, "ignored": -1, "overrides": 1}
	slices.SortStableFunc(fields, func(a, b field) int { return turn[a.name] - turn[b.name] })
	return fields
}

// soleDocument returns the only YAML document in the text. It skips the empty ones that a leading or trailing ---
// creates.
func soleDocument(text string) (root *yaml.Node, err error) {
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, ErrEmpty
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
		spec.Variables, err = r.texts(f, r.checkVariable)
	case "ignored":
		spec.Ignored, err = r.patterns(f)
	case "claimKeys":
		spec.ClaimKeys, err = r.patterns(f)
	case "settings":
		return r.readSettings(f)
	case "paused":
		if f.node.Decode(&spec.Paused) != nil {
			return f.errorf("it must be true or false")
		}
	case "overrides":
		if r.inOverride {
			return f.errorf("an override cannot have overrides; add them to the one list")
		} else if !r.ofLandscape {
			return f.errorf("only the Gardener extension's policy can have them; a Secret holds the policy of one cluster")
		}
		return r.readOverrides(f)
	default:
		return f.errorf("unknown field; the fields are %s", r.fieldNames())
	}
	return err
}

func (r *reader) fieldNames() string {
	const common = "enforced, defaults, required, ignored, claimKeys, variables, settings"
	switch {
	case r.inOverride:
		return "match, " + common + " and paused"
	case r.ofLandscape:
		return common + ", paused and overrides"
	}
	return common + " and paused"
}

func (r *reader) readSection(f field, section *tags.KindTags) error {
	kinds, err := r.members(f)
	variables := r.spec.Variables
	if r.inOverride {
		// An override has no variable that the base lacks. Whether its own values are too long shows for each Shoot.
		variables = r.base.Variables
	}
	for _, k := range kinds {
		i := slices.IndexFunc(tags.Kinds, func(kind tags.Kind) bool { return kind.String() == k.name })
		if i < 0 {
			return k.errorf("unknown kind; put tags under vm, instance, disk, nic or volume")
		}
		builtIn := tags.BuiltInVariables(tags.Kinds[i])
		maps.Copy(builtIn, r.provided)
		*section.Of(tags.Kinds[i]), err = r.texts(k, func(key, value string) error {
			if strings.Contains(key, "${") {
				return errors.New("variables are expanded in values only")
			}
			_, err := tags.Expand(value, builtIn, variables)
			return err
		})
		if err != nil {
			break
		}
	}
	return err
}

// readSettings takes any name and value. Package settings reports a wrong one, which so stops no tag.
func (r *reader) readSettings(f field) error {
	clouds, err := r.members(f)
	for _, cloud := range clouds {
		if cloud.node.Kind == yaml.ScalarNode && !isNull(cloud.node) {
			return cloud.errorf("put each setting under its cloud: aws, azure or gcp")
		}
		values, err := r.texts(cloud, func(string, string) error { return nil })
		if err != nil {
			return err
		}
		if len(values) == 0 {
			continue
		}
		if r.spec.Settings == nil {
			r.spec.Settings = map[string]map[string]string{}
		}
		r.spec.Settings[cloud.name] = values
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
		if r.visited++; r.visited > r.scaled(maxMembers) {
			return nil, r.tooManyMembers(member)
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

func (r *reader) tooManyMembers(at field) error {
	return at.errorf("aliases expand the policy to more than %d entries", r.scaled(maxMembers))
}

// merged returns what a << brings into a map: the members of one map, or of a list of maps.
func (r *reader) merged(into, merge field) (members []field, err error) {
	if r.merging[into.node] {
		return nil, r.tooManyMembers(merge)
	}
	r.merging[into.node] = true
	defer delete(r.merging, into.node)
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
	case r.expandedBytes > r.scaled(maxExpandedBytes):
		return f.errorf("aliases expand the policy to more than %d MiB", r.scaled(maxExpandedBytes)>>20)
	case len(f.node.Value) > tags.MaxPolicyValue:
		return f.errorf("it is longer than %d bytes", tags.MaxPolicyValue)
	}
	return nil
}

// checkItem is checkText for an item of a list, which an alias can repeat as it can a map's members.
func (r *reader) checkItem(item field) error {
	if r.visited++; r.visited > r.scaled(maxMembers) {
		return r.tooManyMembers(item)
	}
	return r.checkText(item)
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
	for _, item := range f.items() {
		if err := r.checkItem(item); err != nil {
			return nil, err
		}
		if err := CheckKeyPattern(item.node.Value); err != nil {
			return nil, item.errorf("%v", err)
		}
		patterns = append(patterns, item.node.Value)
	}
	return patterns, nil
}
