package shootpolicy

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

// The operator and the owner each have a fixed share of a policy's limits. An owner's part that was good therefore
// stays good, whatever the operator changes.
const (
	maxOperatorBytes   = policyfile.MaxBytes - maxOwnerBytes
	maxOperatorEntries = tags.MaxEntries - maxOwnerEntries
)

// Landscape is the operator's policy for all Shoots. It is safe for concurrent use. The zero value asks for nothing.
type Landscape struct {
	base      OperatorPart
	overrides []policyfile.Override
}

// ParseLandscape reads the operator's policy, and makes sure that it suits every Shoot that no override matches.
// An empty text gives policyfile.ErrEmpty.
func ParseLandscape(text string) (*Landscape, error) {
	return ParseLandscapeAt(text, 1)
}

// ParseLandscapeAt is ParseLandscape for a text that starts in the given line of a file.
func ParseLandscapeAt(text string, firstLine int) (*Landscape, error) {
	landscape, err := parseLandscape(text, firstLine)
	if err != nil {
		return nil, err
	}
	if mistakes := landscape.SettingMistakes(); len(mistakes) > 0 {
		return nil, fmt.Errorf("%w: %s", ErrBadSetting, mistakes[0])
	}
	return landscape, nil
}

// ErrBadSetting marks a policy whose only fault is among its SettingMistakes.
var ErrBadSetting = errors.New("a setting is refused")

// SettingMistakes names each setting that a sidecar would leave out, with the remedy.
func (l *Landscape) SettingMistakes() (mistakes []string) {
	add := func(where string, spec tags.PolicySpec) {
		for _, m := range settings.CheckPolicy(spec.Settings) {
			mistakes = append(mistakes, where+tags.Printable(tags.Shorten(m.Key))+": "+m.Why)
		}
	}
	add("", l.base.Spec)
	for _, override := range l.overrides {
		add(fmt.Sprintf("the override in line %d: ", override.Line), override.Spec)
	}
	return mistakes
}

func parseLandscape(text string, firstLine int) (*Landscape, error) {
	written, err := policyfile.ParseLandscape(text, firstLine, longestVariables())
	if err != nil {
		return nil, err
	}
	base := OperatorPart{Spec: written.Base}
	if err := base.check(); err != nil {
		return nil, err
	}
	return &Landscape{base: base, overrides: written.Overrides}, nil
}

// Unchecked returns a Landscape that gives every Shoot a policy which was not written for the extension, such as that
// of a Secret. It may set a Shoot's variables, and be too large for Merge.
func Unchecked(spec tags.PolicySpec) *Landscape {
	return &Landscape{base: OperatorPart{Spec: spec}}
}

// Resolve lays the overrides that match a Shoot over the base, in their order. It fails if they add up to a policy
// that the Shoot could not have.
func (l *Landscape) Resolve(shoot Shoot) (OperatorPart, error) {
	matching := l.matching(shoot)
	if len(matching) == 0 {
		return l.base, nil
	}
	var part OperatorPart
	part.add(l.base.Spec)
	part.Spec.Paused = l.base.Spec.Paused
	for _, override := range matching {
		part.add(override.Spec)
		if override.SetsPaused {
			part.Spec.Paused = override.Spec.Paused
		}
	}
	part.Spec.Ignored, part.Spec.ClaimKeys = withoutRepeats(part.Spec.Ignored), withoutRepeats(part.Spec.ClaimKeys)
	if err := part.check(); err != nil {
		return OperatorPart{}, fmt.Errorf("with %s, this Shoot's policy cannot be used: %w", l.OverridesFor(shoot), err)
	}
	return part, nil
}

// OverridesFor names the overrides that match a Shoot by their lines, or returns "".
func (l *Landscape) OverridesFor(shoot Shoot) string {
	var lines []string
	for _, override := range l.matching(shoot) {
		lines = append(lines, strconv.Itoa(override.Line))
	}
	switch len(lines) {
	case 0:
		return ""
	case 1:
		return "the override in line " + lines[0]
	}
	return "the overrides in lines " + tags.Shorten(strings.Join(lines, ", "))
}

// HasOverrides reports whether Shoots can differ in their operator's part.
func (l *Landscape) HasOverrides() bool {
	return len(l.overrides) > 0
}

// ChoosesBy reports whether any override looks at one of policyfile.MatchFields.
func (l *Landscape) ChoosesBy(matchField string) bool {
	return slices.ContainsFunc(l.overrides, func(o policyfile.Override) bool { return o.Match[matchField] != nil })
}

func (l *Landscape) matching(shoot Shoot) (matching []*policyfile.Override) {
	facts := shoot.Variables()
	for i := range l.overrides {
		if l.overrides[i].Matches(facts) {
			matching = append(matching, &l.overrides[i])
		}
	}
	return matching
}

// OperatorPart is what the landscape's policy says for one Shoot. The Shoot's own variables are not filled in, so it
// stays right on another seed. The zero value asks for nothing.
type OperatorPart struct {
	// Spec may share its maps with the Landscape, and must not be changed.
	Spec tags.PolicySpec
}

// Text returns the part as YAML, which is the same for equal parts.
func (p OperatorPart) Text() string {
	return p.Spec.Marshal()
}

// ReadOperatorPart reads what Text wrote. It takes any setting, since another version may have written it.
func ReadOperatorPart(text string) (OperatorPart, error) {
	landscape, err := parseLandscape(text, 1)
	if err != nil {
		return OperatorPart{}, err
	}
	return landscape.base, nil
}

// add merges maps by key and appends to lists. It never shares one with the spec.
func (p *OperatorPart) add(spec tags.PolicySpec) {
	merge := func(into *map[string]string, from map[string]string) {
		if *into == nil {
			*into = maps.Clone(from)
		} else {
			maps.Copy(*into, from)
		}
	}
	for _, kind := range tags.Kinds {
		merge(p.Spec.Enforced.Of(kind), *spec.Enforced.Of(kind))
		merge(p.Spec.Defaults.Of(kind), *spec.Defaults.Of(kind))
	}
	merge(&p.Spec.Required, spec.Required)
	merge((*map[string]string)(&p.Spec.Variables), spec.Variables)
	for cloud, values := range spec.Settings {
		if p.Spec.Settings == nil {
			p.Spec.Settings = map[string]map[string]string{}
		}
		merged := p.Spec.Settings[cloud]
		merge(&merged, values)
		p.Spec.Settings[cloud] = merged
	}
	p.Spec.Ignored = append(p.Spec.Ignored, spec.Ignored...)
	p.Spec.ClaimKeys = append(p.Spec.ClaimKeys, spec.ClaimKeys...)
}

func withoutRepeats(list []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(list, func(item string) bool {
		repeated := seen[item]
		seen[item] = true
		return repeated
	})
}

// check returns an error unless Merge succeeds on this part for every Shoot and every Owner.
func (p OperatorPart) check() error {
	spec := p.Spec
	spec.Variables = longestVariables()
	maps.Copy(spec.Variables, p.Spec.Variables)
	text := spec.Marshal()
	if len(text) > maxOperatorBytes {
		return fmt.Errorf("for one Shoot it is larger than %d KiB, which leaves too little room for the Shoot's own tags", maxOperatorBytes>>10)
	}
	if name, size := largestList(spec.Defaults, spec.ClaimKeys); size > maxOperatorEntries {
		return fmt.Errorf("%s has %d entries and the limit is %d, which leaves room for a Shoot's own", name, size, maxOperatorEntries)
	}
	policy, err := policyfile.Parse(text)
	// Nobody has seen this text, so its lines would mislead.
	if mistake, ok := errors.AsType[*policyfile.Mistake](err); ok {
		return fmt.Errorf("%s: %s", mistake.Field, mistake.Why)
	}
	// Whatever the text, the sidecar must read exactly what was meant.
	if err != nil || !equality.Semantic.DeepEqual(policy.Spec, spec) {
		return errors.New("a key or value in it cannot be stored in a Shoot's policy; remove line breaks and control characters")
	}
	return nil
}

// longestVariables gives each of a Shoot's variables a value as long as any name, since the limit of a value applies
// after expansion.
func longestVariables() map[string]string {
	variables := Shoot{}.Variables()
	for name := range variables {
		variables[name] = strings.Repeat("x", 63)
	}
	return variables
}
