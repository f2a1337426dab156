// Package require holds the meaning of the --require flag, which is the same in plan, status and audit: a tag must
// be on the VM and on each of its disks.
package require

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Usage is the flag's help text.
const Usage = "Fail unless each VM and its disks have this tag: key, key=value or key=~pattern; repeatable"

// Requirement is one value of the flag.
type Requirement struct {
	// Key may be spelt as it is requested or as the cloud has it.
	Key string

	text string
	// At most one of value and pattern is set. With neither, any value but an empty one will do.
	value   *string
	pattern *regexp.Regexp
}

// Parse reads each text as key, key=value or key=~pattern.
func Parse(texts []string) ([]Requirement, error) {
	var requirements []Requirement
	for _, text := range texts {
		r, err := parse(text)
		if err != nil {
			return nil, fmt.Errorf("%s %w", tags.Quote(text), err)
		}
		requirements = append(requirements, r)
	}
	return requirements, nil
}

func parse(text string) (r Requirement, err error) {
	key, value, hasValue := strings.Cut(text, "=")
	pattern, isPattern := strings.CutPrefix(value, "~")
	r = Requirement{Key: key, text: text}
	if err := CheckKey(key); err != nil {
		return r, err
	}
	switch {
	case isPattern && pattern == "":
		return r, errors.New("has no pattern after the ~")
	case isPattern:
		if r.pattern, err = regexp.Compile(pattern); err != nil {
			return r, fmt.Errorf("has a pattern that is not a regular expression: %w", err)
		}
		r.pattern.Longest()
	case hasValue:
		r.value = &value
	}
	return r, nil
}

// CheckKey returns an error, which completes a sentence about the argument, unless key can be a tag's.
func CheckKey(key string) error {
	switch {
	case key == "":
		return errors.New("has no key")
	case tags.IsTagKey(key):
		_, name, _ := strings.Cut(tags.LegalSpelling(key), "/")
		return fmt.Errorf("names a label or annotation; give the tag's own key, %s", tags.Quote(name))
	}
	return nil
}

// String returns the requirement as it was given.
func (r Requirement) String() string {
	return r.text
}

// CheckPlan says why a plan does not bring the tag to the VM and each of its disks, or returns "".
func (r Requirement) CheckPlan(p *tags.Plan) string {
	key := CloudKey(p.Rules, r.Key)
	// The driver sets this tag itself, to the machine's name.
	if p.Rules.Fold(key) == p.Rules.Fold(p.Rules.NameKey) && key != "" && r.value == nil && r.pattern == nil {
		return ""
	}
	for _, kind := range []tags.Kind{tags.Instance, tags.Disk} {
		if winner := p.Winner(kind, key); winner != nil && winner.Outcome == tags.Refused {
			return r.unmet(winner.Name() + " is refused")
		}
	}
	why := p.Lacks(r.Key, r.wanted(), func(value string) bool { return r.accepts(p.Rules, value) })
	if why == nil {
		return ""
	}
	return r.unmet(why.String() + p.NearMiss(r.Key))
}

// CheckResource says why the tags that a resource has in the cloud do not meet the requirement, or returns "". Only
// VMs, disks and volumes have to meet it. p is the plan of the resource's machine or volume.
func (r Requirement) CheckResource(p *tags.Plan, kind tags.Kind, actual map[string]string) string {
	if kind != tags.Instance && kind != tags.Disk && kind != tags.Volume {
		return ""
	}
	return r.CheckTags(p, kind, actual)
}

// CheckTags is CheckResource for a resource of any kind.
func (r Requirement) CheckTags(p *tags.Plan, kind tags.Kind, actual map[string]string) string {
	key := CloudKey(p.Rules, r.Key)
	_, value, ok := p.Rules.Lookup(actual, key)
	if !ok {
		return r.unmet("it is missing" + tags.NearMiss(key, actual))
	}
	// GCP holds jo@example.com as jo_example_com. A pattern that passes in a plan must pass here too.
	typed := value
	if winner := p.Winner(kind, key); winner != nil && winner.CloudValue == value {
		typed = winner.Value
	}
	if !r.accepts(p.Rules, typed) {
		return r.unmet(fmt.Sprintf("it is %s and must %s", tags.Quote(value), r.wanted()))
	}
	return ""
}

// CloudKey returns a key from the command line as a cloud spells it.
func CloudKey(rules *tags.Rules, key string) string {
	// A reserved key is an error in a pool, and a fair thing to ask about.
	cloudKey, _, _ := rules.Sanitize(key, "")
	return cloudKey
}

// accepts takes a value as it was typed, and also tries the cloud's spelling of it.
func (r Requirement) accepts(rules *tags.Rules, typed string) bool {
	inCloud := func(value string) string {
		_, cloudValue, _ := rules.Sanitize(r.Key, value)
		return cloudValue
	}
	switch {
	case r.pattern != nil:
		return r.matchesWhole(typed) || r.matchesWhole(inCloud(typed))
	case r.value != nil:
		return inCloud(typed) == inCloud(*r.value)
	}
	return typed != ""
}

// matchesWhole relies on the pattern preferring the longest match.
func (r Requirement) matchesWhole(value string) bool {
	span := r.pattern.FindStringIndex(value)
	return span != nil && span[1]-span[0] == len(value)
}

func (r Requirement) wanted() string {
	switch {
	case r.pattern != nil:
		// Quotes would double each backslash.
		return "match " + tags.Printable(r.pattern.String())
	case r.value != nil:
		return "be " + tags.Quote(*r.value)
	}
	return "not be empty"
}

func (r Requirement) unmet(why string) string {
	return "the tag " + tags.Quote(r.Key) + " is required: " + why
}
