package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Setting is one of a pool's effective settings. Those that are refused are among its Problems.
type Setting struct {
	// Source is "annotation" or "policy".
	Source  string       `json:"source"`
	Name    string       `json:"name"`
	Value   string       `json:"value"`
	Outcome tags.Outcome `json:"outcome"`
	Why     string       `json:"why,omitempty"`
}

// followClass is listed among the settings.
const followClass = "follow-class"

// unfitFunc says for each of the settings that a pool's VMs cannot take why not.
type unfitFunc func(values map[string]string) map[string]string

// planSettings adds a template's settings and their mistakes to its pool.
func (t template) planSettings(pool *Pool, policy *tags.Policy, unfitOf unfitFunc) {
	request := settings.Read(pool.Cloud, t.labels, t.annotations, policy)
	if !request.Asks() {
		return
	}
	// Plan has no error but that of the function.
	planned, _, _ := request.Plan(func(values map[string]string) (*settings.Spec, error) {
		return &settings.Spec{Unfit: unfitOf(values)}, nil
	})
	request, unfit := planned.Request, unfitOf(planned.Values)
	for _, m := range request.Mistakes {
		// The policy's mistakes are reported once, and not for each pool.
		if m.InPolicy {
			continue
		}
		problem := Problem{code: badSetting, place: t.place.field("annotations").key(m.Key), subject: t.annotations[m.Key], why: m.Why}
		if m.InLabel {
			problem.place, problem.subject = t.place.field("labels").key(m.Key), t.labels[m.Key]
		}
		pool.Problems, pool.asksForSettings = append(pool.Problems, problem), true
	}
	add := func(s Setting) {
		if pool.enrolment == disabled {
			s.Outcome, s.Why = Inactive, extensionDisabled
		}
		pool.Settings, pool.asksForSettings = append(pool.Settings, s), pool.asksForSettings || !request.ByPolicy[s.Name]
	}
	if request.FollowClass {
		add(Setting{tags.FromAnnotation.String(), followClass, "true", tags.Applied, ""})
	}
	for _, name := range slices.Sorted(maps.Keys(request.Values)) {
		switch value, why := request.Values[name], unfit[name]; {
		case request.ByPolicy[name] && why != "":
			add(Setting{"policy", name, value, Skipped, why})
		case request.ByPolicy[name]:
			add(Setting{"policy", name, value, tags.Applied, ""})
		case why == "":
			add(Setting{tags.FromAnnotation.String(), name, value, tags.Applied, ""})
		}
	}
}

// refuseSettings reports the mistakes in a policy's settings. A sidecar would leave those out and use the rest.
func (b *builder) refuseSettings(policy *PolicyFile) {
	for _, m := range policy.landscape.SettingMistakes() {
		b.Problems = append(b.Problems, Problem{code: badSetting, prefix: policy.origin, why: m})
	}
}

// unfit is the unfitFunc of a class. One that is not in the input is taken to fit.
func (c *class) unfit(values map[string]string) map[string]string {
	if provider, ok := c.provider.(driver.SettingsProvider); ok {
		// judgeLaunch has reported a spec that does not decode.
		if spec, err := provider.EffectiveSpec(c.spec, values); err == nil {
			return spec.Unfit
		}
	}
	return nil
}

// unfitOn returns the unfitFunc of a worker. It goes by the types and sizes of its volumes alone, since the providers know
// the rest, and the admission must do without their SDKs.
func (w worker) unfitOn(cloud string) unfitFunc {
	return func(values map[string]string) map[string]string {
		unfit := map[string]string{}
		for prefix, volumes := range map[string][]volume{settings.RootDisk: {w.Volume}, settings.DataDisk: slices.Clone(w.DataVolumes)} {
			for i := range volumes {
				volumes[i].Type = cmp.Or(values[prefix+settings.DiskType], volumes[i].Type)
			}
			for _, suffix := range []string{settings.DiskType, settings.IOPS, settings.Throughput} {
				if why := cannotTake(cloud, volumes, prefix, suffix, values[prefix+suffix]); why != "" {
					unfit[prefix+suffix] = why
				}
			}
		}
		return unfit
	}
}

// cannotTake says why a setting of disks does not fit these volumes, or is empty.
func cannotTake(cloud string, volumes []volume, prefix, suffix, value string) string {
	switch {
	case value == "":
		return ""
	case len(volumes) == 0:
		return "the worker has no dataVolumes; remove the setting"
	}
	number, _ := strconv.ParseInt(value, 10, 64)
	taken := false
	for _, v := range volumes {
		size, _ := strconv.ParseInt(strings.TrimSuffix(v.Size, "Gi"), 10, 64)
		allowed := settings.RangeOf(suffix, v.Type, size)
		// Of Google's disks, only a Hyperdisk changes while it runs.
		if allowed.Lacking() || strings.HasPrefix(v.Type, "pd-") {
			continue
		}
		if taken = true; allowed.Excludes(number) {
			return fmt.Sprintf("a volume of the type %s and this size takes %d to %d; set it within that range", tags.Quote(v.Type), allowed.Least, allowed.Most)
		}
	}
	switch {
	case taken:
		return ""
	case cloud == "AWS":
		return "a volume of the type " + tags.Quote(volumes[0].Type) + " cannot take it; set " + prefix + settings.DiskType + " to gp3"
	}
	return "a running volume of the type " + tags.Quote(volumes[0].Type) + " cannot take it; use a Hyperdisk, or remove the setting"
}

// appliedSettings returns the values by name.
func (p *Pool) appliedSettings() map[string]*string {
	values := map[string]*string{}
	for _, s := range p.Settings {
		if s.Outcome == tags.Applied {
			values[s.Name] = &s.Value
		}
	}
	return values
}

// settingChanges says how a pool's settings differ from those of the same pool in the base.
func (p *Pool) settingChanges(old *Pool) (changes []Change) {
	was, is := old.appliedSettings(), p.appliedSettings()
	all := maps.Clone(was)
	maps.Copy(all, is)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		c := Change{Change: Changed, Key: name, From: was[name], To: is[name]}
		switch {
		case c.From == nil:
			c.Change = Added
		case c.To != nil && *c.From == *c.To:
			continue
		case c.To != nil:
		case name == followClass:
			c.Change = Removed
		case is[followClass] == nil:
			c.Change, c.HeldBack = Removed, "running VMs keep the value, and new ones get the class's"
		case slices.ContainsFunc(p.Problems, func(problem Problem) bool { return problem.code == badSetting }):
			c.Change, c.HeldBack = Removed, "running VMs may keep the value while another is refused"
		default:
			c.Change = Removed
		}
		changes = append(changes, c)
	}
	return changes
}
