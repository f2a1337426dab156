package settings

import (
	"maps"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Plan is what the machines of one pool should be like.
type Plan struct {
	Request
	// Wants holds the fields that are managed: those of the settings and, if the pool follows its class, all others.
	Wants []Want
	// Skipped says why the class cannot take some of the policy's settings. A pool's own are among the Mistakes.
	Skipped []string
}

// Plan returns the request's plan and its effective providerSpec. overlay lays settings over the class, and knows no authors.
// So a pool's setting is left out here if the class could take one of the policy's without it, as with a disk type that has no IOPS.
func (r Request) Plan(overlay func(values map[string]string) (*Spec, error)) (_ *Plan, raw []byte, _ error) {
	spec, err := overlay(r.Values)
	if err != nil {
		return nil, nil, err
	}
	if r.displaced(spec, nil) == "" {
		return NewPlan(r, spec), spec.Raw, nil
	}
	all := r.Values
	r.Values, r.Mistakes = r.ofPolicy(all), slices.Clone(r.Mistakes)
	if spec, err = overlay(r.Values); err != nil {
		return nil, nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		r.Values[name] = all[name]
		next, err := overlay(r.Values)
		if err != nil {
			return nil, nil, err
		}
		if displaced := r.displaced(next, spec.Unfit); displaced != "" {
			delete(r.Values, name)
			r.Mistakes = append(r.Mistakes, Mistake{Key: tags.SettingPrefix + name, Overruled: true, Why: "the policy's " + displaced + " would not fit with it; remove the entry"})
		} else {
			spec = next
		}
	}
	return NewPlan(r, spec), spec.Raw, nil
}

// displaced returns a setting of the policy that is unfit in a spec and was not before, or "".
func (r Request) displaced(spec *Spec, before map[string]string) string {
	for _, name := range slices.Sorted(maps.Keys(spec.Unfit)) {
		if r.ByPolicy[name] && before[name] == "" {
			return name
		}
	}
	return ""
}

func (r Request) ofPolicy(values map[string]string) map[string]string {
	values = maps.Clone(values)
	maps.DeleteFunc(values, func(name, _ string) bool { return !r.ByPolicy[name] })
	return values
}

// NewPlan returns the plan for a request and the effective spec that its Values give.
func NewPlan(request Request, spec *Spec) *Plan {
	p := &Plan{Request: request}
	p.Mistakes = slices.Clone(p.Mistakes)
	for _, name := range slices.Sorted(maps.Keys(spec.Unfit)) {
		if request.ByPolicy[name] {
			p.Skipped = append(p.Skipped, skipped(name, spec.Unfit[name]))
		} else {
			p.Mistakes = append(p.Mistakes, Mistake{Key: tags.SettingPrefix + name, Why: spec.Unfit[name]})
		}
	}
	for _, want := range spec.Wants {
		if want.Setting != "" || request.FollowClass {
			p.Wants = append(p.Wants, want)
		}
	}
	return p
}

func skipped(setting, why string) string {
	return "the policy's " + setting + " is skipped: " + why
}

// author is who asks for a value. A later one wins over an earlier one.
type author string

const (
	byClass  author = ""
	byPool   author = "pool"
	byPolicy author = "policy"
)

func (a author) rank() int {
	return slices.Index([]author{byClass, byPool, byPolicy}, a)
}

func (p *Plan) authorOf(want Want) author {
	switch {
	case want.Setting == "":
		return byClass
	case p.ByPolicy[want.Setting]:
		return byPolicy
	}
	return byPool
}

// doubts reports whether a value may be missing from the plan only by accident, because its author's entries have a mistake or
// cannot be read.
func (p *Plan) doubts(by author) bool {
	return by == byPolicy && !p.Policy.InForce() || by != byClass && slices.ContainsFunc(p.Mistakes, func(m Mistake) bool {
		return !m.Overruled && m.InPolicy == (by == byPolicy)
	})
}

// Item is what a trial is about: a setting or a field of the class with its value, as in root-disk-iops=6000. The removal of a shared
// entry has no "=". The caller of the driver needs to know no more about it.
type Item string

// AllItems stands for every item.
const AllItems Item = "*"

// ItemOf returns the item of a setting.
func ItemOf(name, value string) Item {
	return Item(name + "=" + value)
}

// Split returns an item's name and value.
func (i Item) Split() (name, value string) {
	name, value, _ = strings.Cut(string(i), "=")
	return name, value
}

// Sets is false for a removal.
func (i Item) Sets() bool {
	return strings.Contains(string(i), "=")
}

func (p *Plan) itemOf(want Want) Item {
	switch {
	case want.Remove:
		return Item(want.String())
	case want.Setting != "":
		return ItemOf(want.Setting, p.Values[want.Setting])
	}
	return ItemOf(want.String(), want.recorded(want.Value))
}

// LaunchValues returns the settings to launch with, followed by fewer of them in case the cloud refuses: the policy's
// alone, those of them that need no quota or capacity, and then none. instead replaces the values of some, and leaves out those for which it is empty.
func (r Request) LaunchValues(provider string, instead map[string]string) []map[string]string {
	all := maps.Clone(r.Values)
	for name, text := range instead {
		if value, why := parse(strings.ToLower(provider), name, text); why == "" && all[name] != "" {
			all[name] = value
		} else {
			delete(all, name)
		}
	}
	free := r.ofPolicy(all)
	maps.DeleteFunc(free, func(name, _ string) bool {
		return strings.HasPrefix(name, RootDisk) || strings.HasPrefix(name, DataDisk) || name == CapacityReservationGroup
	})
	return slices.CompactFunc([]map[string]string{all, r.ofPolicy(all), free, nil}, maps.Equal)
}
