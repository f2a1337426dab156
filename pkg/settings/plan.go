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
// alone, and then none. instead replaces the values of some, and leaves out those for which it is empty.
func (r Request) LaunchValues(provider string, instead map[string]string) []map[string]string {
	all := maps.Clone(r.Values)
	for name, text := range instead {
		if value, why := parse(strings.ToLower(provider), name, text); why == "" && all[name] != "" {
			all[name] = value
		} else {
			delete(all, name)
		}
	}
	ofPolicy := maps.Clone(all)
	maps.DeleteFunc(ofPolicy, func(name, _ string) bool { return !r.ByPolicy[name] })
	return slices.CompactFunc([]map[string]string{all, ofPolicy, nil}, maps.Equal)
}
