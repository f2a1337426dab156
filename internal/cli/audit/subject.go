package audit

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/mcm-driver/mcm-driver/internal/require"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// unread is the state of what could not be looked at.
const unread ledger.State = "unread"

// subject is a machine with its resources, or a persistent volume.
type subject struct {
	pool, name     string
	volume, paused bool
	checked        time.Time
	resources      []resource
	// problem says what is wrong apart from the values of tags, such as an entry that is refused.
	problem string
	// unread says why some or all of the resources are not among resources.
	unread string
}

type resource struct {
	kind tags.Kind
	name string
	tags []tag
}

type tag struct {
	ledger.Comparison
	// required is the requirement that the tag does not meet, if any.
	required string
}

func (t tag) isFinding() bool {
	return t.State != ledger.OK && t.State != ledger.Kept && t.State != ledger.Foreign
}

func (r resource) complies() bool {
	return !slices.ContainsFunc(r.tags, tag.isFinding)
}

type requirements struct {
	ofFlag, ofPolicy []require.Requirement
}

// take keeps what the report needs of a result.
func (s *subject) take(result driver.Result, required requirements, all bool) {
	s.checked, s.unread = time.Now(), ""
	inspection := result.Inspection
	switch {
	case inspection == nil || !inspection.Complete:
		s.unread = cmp.Or(result.Message, "the cloud's answer was incomplete")
	// A dry run reports each difference as Paused or Pending. An unreadable policy is reported for the namespace.
	case !slices.Contains([]driver.Reason{driver.Synced, driver.Paused, driver.Pending, driver.PolicyInvalid}, result.Reason):
		s.problem = result.Message
	}
	if inspection == nil {
		return
	}
	for _, inspected := range inspection.Resources {
		// Otherwise the plan meets the policy's requirements, and a resource that does not differs from the plan.
		toMeet := required.ofFlag
		if len(inspection.Plan.Unmet) > 0 || slices.ContainsFunc(inspected.Tags, func(c ledger.Comparison) bool { return c.State == ledger.Kept }) {
			toMeet = slices.Concat(toMeet, required.ofPolicy)
		}
		r := resource{kind: inspected.Kind, name: inspected.Name}
		actual := map[string]string{}
		for _, c := range inspected.Tags {
			if r.tags = append(r.tags, tag{Comparison: c}); c.Actual != nil {
				actual[c.Key] = *c.Actual
			}
		}
		for _, requirement := range toMeet {
			if requirement.CheckResource(inspection.Plan, r.kind, actual) != "" {
				r.markUnmet(inspection.Plan.Rules, requirement)
			}
		}
		r.tags = slices.Clone(slices.DeleteFunc(r.tags, func(t tag) bool { return t.State == ledger.Foreign && !all }))
		s.resources = append(s.resources, r)
	}
	// What the sidecar would call a difference must never pass here, even if no row shows it.
	if resources, complying := s.count(); result.Differs && s.unread == "" && complying == resources {
		s.problem = result.Message
	}
}

// markUnmet makes the requirement's key a finding. Each key keeps a single row.
func (r *resource) markUnmet(rules *tags.Rules, requirement require.Requirement) {
	key := require.CloudKey(rules, requirement.Key)
	i := slices.IndexFunc(r.tags, func(t tag) bool { return rules.Fold(t.Key) == rules.Fold(key) })
	if i < 0 {
		i, _ = slices.BinarySearchFunc(r.tags, key, func(t tag, key string) int { return strings.Compare(t.Key, key) })
		r.tags = slices.Insert(r.tags, i, tag{Comparison: ledger.Comparison{Key: key, State: ledger.Missing}})
	}
	t := &r.tags[i]
	if !t.isFinding() {
		t.State = ledger.Differs
	}
	t.required = strings.TrimPrefix(t.required+", "+requirement.String(), ", ")
}

// count returns how many resources were read, and how many of them comply. A VM's network tags count as part of it.
func (s *subject) count() (resources, complying int) {
	networkComplies := !slices.ContainsFunc(s.resources, func(r resource) bool { return r.kind == tags.Network && !r.complies() })
	for _, r := range s.resources {
		if r.kind == tags.Network {
			continue
		}
		resources++
		if s.problem == "" && r.complies() && (r.kind != tags.Instance || networkComplies) {
			complying++
		}
	}
	return resources, complying
}
