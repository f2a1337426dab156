package policyfile

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// The limits of a landscape's policy.
const (
	MaxLandscapeBytes = 512 << 10
	MaxOverrides      = 5000
)

// Landscape is the policy for all Shoots of a Gardener landscape, as it is written. Package shootpolicy makes each
// Shoot's policy from it, so a sidecar never sees an override.
type Landscape struct {
	Base      tags.PolicySpec
	Overrides []Override
}

// Override is what some Shoots get on top of the base.
type Override struct {
	// Line is where the override starts.
	Line int
	// Match holds, for some of MatchFields, the patterns of which a Shoot must match one.
	Match map[string][]string
	Spec  tags.PolicySpec
	// SetsPaused tells paused: false, which ends a pause, from an override that does not mention it.
	SetsPaused bool
}

// MatchFields are the facts about a Shoot by which an override can choose it.
var MatchFields = []string{"project", "shoot", "seed", "purpose"}

// NamePatternSyntax matches the valid patterns under match. Any other character is in no name that Gardener allows.
const NamePatternSyntax = `^[a-z0-9.*-]+$`

var namePatternSyntax = regexp.MustCompile(NamePatternSyntax)

// purposes are the values that Gardener allows in a Shoot's spec.purpose.
var purposes = []string{"evaluation", "testing", "development", "production", "infrastructure"}

// ParseLandscape reads a policy that may have overrides. The text starts in the given line of its file. provided has
// the variables that the extension adds, each with its longest value. An error names the field and the line.
func ParseLandscape(text string, firstLine int, provided map[string]string) (*Landscape, error) {
	if err := checkSize(text, MaxLandscapeBytes); err != nil {
		return nil, err
	}
	r := reader{provided: provided, ofLandscape: true}
	// With the lines above it as empty ones, the YAML library's own errors count as the file does too.
	if err := r.readDocument(strings.Repeat("\n", firstLine-1) + text); err != nil {
		return nil, err
	}
	return &Landscape{Base: r.spec, Overrides: r.overrides}, nil
}

// Matches reports whether the override applies to a Shoot, given a value for each of MatchFields.
func (o *Override) Matches(facts map[string]string) bool {
	for name, patterns := range o.Match {
		if !slices.ContainsFunc(patterns, func(pattern string) bool { return matches(pattern, facts[name]) }) {
			return false
		}
	}
	return true
}

func matches(pattern, name string) bool {
	if !strings.Contains(pattern, "*") {
		return pattern == name
	}
	return tags.MatchPieces(strings.Split(pattern, "*"), name)
}

// readOverrides comes after all other fields, since an override builds on them.
func (r *reader) readOverrides(f field) error {
	switch {
	case isNull(f.node):
		return nil
	case f.node.Kind != yaml.SequenceNode:
		return f.errorf("it must be a list, in which each override starts with - match:")
	case len(f.node.Content) > MaxOverrides:
		return f.errorf("it has %d overrides and the limit is %d; one override can match a list of projects", len(f.node.Content), MaxOverrides)
	}
	r.base = r.spec
	for i, node := range f.node.Content {
		item := f.child("", node.Line, node)
		item.path = fmt.Sprintf("%s[%d]", f.path, i)
		override, err := r.readOverride(item)
		if err != nil {
			return err
		}
		r.overrides = append(r.overrides, override)
	}
	r.spec = r.base
	return nil
}

func (r *reader) readOverride(item field) (Override, error) {
	fields, err := r.members(item)
	if err != nil {
		return Override{}, err
	}
	override := Override{Line: item.line}
	r.spec, r.inOverride = tags.PolicySpec{}, true
	for _, f := range inReadingOrder(fields) {
		if f.name == "match" {
			override.Match, err = r.readMatch(f)
		} else {
			err = r.readField(f)
		}
		if err != nil {
			return Override{}, err
		}
		override.SetsPaused = override.SetsPaused || f.name == "paused" && !isNull(f.node)
	}
	// A template that left the match empty must not send the override to every Shoot.
	if len(override.Match) == 0 {
		return Override{}, item.errorf(`it needs a match with project, shoot, seed or purpose; for all Shoots, write match: {project: "*"}`)
	}
	override.Spec = r.spec
	return override, nil
}

func (r *reader) readMatch(f field) (map[string][]string, error) {
	members, err := r.members(f)
	match := map[string][]string{}
	for _, member := range members {
		if !slices.Contains(MatchFields, member.name) {
			return nil, member.errorf("unknown field; match takes project, shoot, seed and purpose")
		}
		items := []field{member}
		if member.node.Kind == yaml.SequenceNode {
			items = member.items()
		}
		if len(items) == 0 {
			return nil, member.errorf("the list is empty, so no Shoot would match; add a name, or remove the override")
		}
		for _, item := range items {
			if err := r.checkItem(item); err != nil {
				return nil, err
			}
			if err := checkNamePattern(member.name, item.node.Value); err != nil {
				return nil, item.errorf("%v", err)
			}
			match[member.name] = append(match[member.name], item.node.Value)
		}
	}
	return match, err
}

// checkNamePattern refuses a pattern that no Shoot can match, since nobody would notice that its override does nothing.
func checkNamePattern(matchField, pattern string) error {
	switch {
	case pattern == "":
		return errors.New("it is empty; write a name or a list of names")
	case !namePatternSyntax.MatchString(pattern):
		return fmt.Errorf("no Shoot can match %s: names have only a-z, 0-9, - and dots, * is the only wildcard, and a list is written [a, b]", tags.Quote(pattern))
	case matchField == "purpose" && !slices.ContainsFunc(purposes, func(purpose string) bool { return matches(pattern, purpose) }):
		return fmt.Errorf("no Shoot can match %s: the purposes are %s", tags.Quote(pattern), strings.Join(purposes, ", "))
	}
	return nil
}

// checkLandscapeVariable adds the rules for a variable of a landscape's policy.
func (r *reader) checkLandscapeVariable(name string) error {
	if _, taken := r.provided[name]; taken {
		return errors.New("the extension sets this variable; choose another name")
	}
	// This also catches a misspelt name, with which the Shoot would quietly keep the base's value.
	if _, declared := r.base.Variables[name]; r.inOverride && !declared {
		known := "none"
		if len(r.base.Variables) > 0 {
			known = tags.Shorten(strings.Join(slices.Sorted(maps.Keys(r.base.Variables)), ", "))
		}
		return fmt.Errorf("give it a value under the policy's own variables too, for the Shoots that no override matches; those are %s", known)
	}
	return nil
}
