package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Clouds holds the rules of each supported cloud.
type Clouds []*tags.Rules

// Find returns the rules of a cloud named in any case, or nil.
func (c Clouds) Find(name string) *tags.Rules {
	if i := slices.IndexFunc(c, func(r *tags.Rules) bool { return strings.EqualFold(r.Provider, name) }); i >= 0 {
		return c[i]
	}
	return nil
}

// Names returns the clouds' names in lower case.
func (c Clouds) Names() []string {
	var names []string
	for _, rules := range c {
		names = append(names, strings.ToLower(rules.Provider))
	}
	return names
}

// Check refuses a name that is no cloud's.
func (c Clouds) Check(name string) error {
	if c.Find(name) == nil {
		return fmt.Errorf("%s is not one of %s", tags.Quote(name), strings.Join(c.Names(), ", "))
	}
	return nil
}

// IsOther reports whether a class's provider is a cloud that the driver does not serve. One of its own clouds in the
// wrong case is a mistake, and so is no name at all.
func (c Clouds) IsOther(provider string) bool {
	return provider != "" && c.Find(provider) == nil
}

// OnOtherCloud says of some MachineClasses, by their names, why a command leaves them out.
func OnOtherCloud(provider string, classes ...string) string {
	return "MachineClass " + tags.SomeOf(classes) + ": the driver does not serve the provider " + tags.Quote(provider)
}

// SkipOtherCloudsAdvice follows such a sentence if it keeps a gate from passing.
const SkipOtherCloudsAdvice = "; to leave it out, pass --skip-other-clouds"
