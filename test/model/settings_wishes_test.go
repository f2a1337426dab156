package model

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"

	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

// This file has what people ask for, and what the manual says that it means.

// wishes are never changed in place, since machines and reverts keep earlier ones.
type wishes struct {
	// template is the MachineDeployment's. MCM copies it to one machine after another.
	template, formerTemplate template
	classWish, formerClass   classWish
	policyValues             kv
	// classValues holds the settings' fields that the class sets.
	classValues kv
}

type template struct {
	values         kv
	follow, paused bool
	// mistyped names a setting whose entry has a mistake: in its key if misspelt, and otherwise in its value.
	mistyped string
	misspelt bool
	tag      string
}

type classWish struct {
	values  kv
	entries []string
	// large is another machine type, which only a new VM can have.
	large bool
}

// The authors of a value. A later one wins.
const (
	byClass = iota
	byPool
	byPolicy
)

type wish struct {
	value string
	by    int
}

func (t template) annotations() kv {
	all := kv{}
	for name, value := range t.values {
		all["setting.provider.gardener.cloud/"+name] = value
	}
	if key := "setting.provider.gardener.cloud/" + t.mistyped; t.mistyped != "" && t.misspelt {
		delete(all, key)
		all["settings.provider.gardener.cloud/"+t.mistyped] = "1"
	} else if t.mistyped != "" {
		all[key] = "plenty"
	}
	if t.follow {
		all["provider.gardener.cloud/follow-class"] = "true"
	}
	if t.paused {
		all["provider.gardener.cloud/tag-sync"] = "paused"
	}
	return all
}

// expected returns the values that a machine should have. A policy that is missing asks for nothing.
func (m *settingsModel) expected(n *node) map[string]wish {
	return m.expectedUnder(n.template, m.policy != missing)
}

func (m *settingsModel) expectedUnder(t template, withPolicy bool) map[string]wish {
	all := map[string]wish{}
	for _, name := range m.names {
		switch {
		case withPolicy && m.policyValues[name] != "":
			all[name] = wish{m.policyValues[name], byPolicy}
		case t.values[name] != "" && t.mistyped != name:
			all[name] = wish{t.values[name], byPool}
		case t.follow && m.classValues[name] != "":
			all[name] = wish{m.classValues[name], byClass}
		}
	}
	return all
}

// doubts reports whether an author's value may be absent only by accident.
func (m *settingsModel) doubts(n *node, by int) bool {
	return by == byPolicy && m.policy != readable || by == byPool && n.template.mistyped != ""
}

// frozen reports whether an author's values must not be written now.
func (m *settingsModel) frozen(n *node, by int) bool {
	return m.policy == unreadable || m.policy == readable && m.policyPaused || n.template.paused && by != byPolicy
}

func (m *settingsModel) policySecret() *tags.Policy {
	if m.policy == missing {
		return nil
	}
	fields := map[string]any{"paused": m.policyPaused}
	if len(m.policyValues) > 0 {
		fields["settings"] = map[string]kv{m.name: m.policyValues}
	}
	if m.policy == unreadable {
		fields["setting"] = kv{}
	}
	if text, _ := json.Marshal(fields); m.lastPolicy == nil || m.lastPolicy.Text != string(text) {
		m.lastPolicy = policyfile.Read(string(text))
	}
	return m.lastPolicy
}

// learnSettings asks the provider which field each setting gives. The checks compare that with what the cloud shows.
func (m *settingsModel) learnSettings() {
	values := kv{}
	for name, two := range m.sim.TwoValues() {
		values[name] = two[0]
	}
	m.names, m.nameOf = slices.Sorted(maps.Keys(values)), map[settings.Field]string{}
	for _, want := range m.overlay(m.sim.SettingsSpec("shoot"), values).Wants {
		if want.Setting != "" {
			m.nameOf[want.Field] = want.Setting
		}
	}
}

func (m *settingsModel) overlay(class []byte, values kv) *settings.Spec {
	spec, err := m.provider.EffectiveSpec(class, values)
	if err != nil || len(spec.Unfit) > 0 {
		m.fatalf("the class cannot take %v: %v, %v", values, spec, err)
	}
	return spec
}

var machineType = regexp.MustCompile(`("(?:machineType|vmSize)": ?")[^"]*`)

func (m *settingsModel) setClass(c classWish) {
	m.logf("class: %+v", c)
	raw := m.overlay(m.sim.SettingsSpec("shoot", c.entries...), c.values).Raw
	if c.large {
		raw = machineType.ReplaceAll(raw, []byte("${1}"+kv{"aws": "m5.4xlarge", "azure": "Standard_D16s_v3", "gcp": "c3-standard-22"}[m.name]))
	}
	m.formerClass, m.classWish, m.class.ProviderSpec.Raw, m.classValues = m.classWish, c, raw, kv{}
	for _, want := range m.overlay(raw, nil).Wants {
		if name := m.nameOf[want.Field]; name != "" {
			m.classValues[name] = want.Value
		}
	}
}

// anyValue prefers one that is new to the run, since a value that has passed a trial needs no other.
func (m *settingsModel) anyValue(name string) string {
	two := m.sim.TwoValues()[name]
	least, err := strconv.Atoi(two[0])
	most, _ := strconv.Atoi(two[1])
	if err != nil || m.oneIn(4) {
		return pick(m.model, two[:]...)
	}
	return strconv.Itoa(least + m.random.IntN(most-least+1))
}

// changed returns a copy of values in which one setting has another value, or none.
func (m *settingsModel) changed(values kv, dropOneIn int) kv {
	next := kv{}
	maps.Copy(next, values)
	if len(next) > 0 && m.oneIn(dropOneIn) {
		delete(next, pick(m.model, slices.Sorted(maps.Keys(next))...))
		return next
	}
	name := pick(m.model, m.names...)
	if len(next) > 0 && m.oneIn(2) {
		name = pick(m.model, slices.Sorted(maps.Keys(next))...)
	}
	next[name] = m.anyValue(name)
	return next
}
