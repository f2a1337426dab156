package audit

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mcm-driver/mcm-driver/internal/require"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// The states that are about no single tag.
const (
	// unread is what could not be looked at.
	unread ledger.State = "unread"
	// notOurs is a PersistentVolume whose disk may be someone else's, so that its tags are not shown.
	notOurs ledger.State = "not-ours"
)

type subjectKind int

// The kinds, in the order of the report.
const (
	ofMachine subjectKind = iota
	ofNoMachine
	ofVolume
)

// subject is a machine with its resources, a volume, or one resource that has no Machine.
type subject struct {
	kind subjectKind
	// name is the Machine's or the PersistentVolume's, if there is one.
	pool, name, claim string
	location          driver.Location
	// leaving says that the Machine is being deleted.
	paused, leaving bool
	checked         time.Time
	resources       []resource
	// fields and followsClass are for Options.Settings.
	fields       []driver.FieldDifference
	followsClass bool
	// problem says what is wrong apart from the values of tags, such as an entry that is refused.
	problem string
	// unread says why some or all of the resources were not compared.
	unread string
}

type resource struct {
	kind    tags.Kind
	name    string
	notOurs bool
	tags    []tag
	// values holds the value of each of Options.keys, if the report is by resource.
	values []*string
}

type tag struct {
	ledger.Comparison
	// unmet is nil unless the tag fails a requirement.
	unmet *unmet
}

type unmet struct {
	requirements string
	// nearMiss is as tags.NearMiss returns it.
	nearMiss string
}

func (t tag) isFinding() bool {
	return t.State != ledger.OK && t.State != ledger.Kept && t.State != ledger.Foreign
}

// take keeps what the report needs of a result. ofPolicy holds the tags that the policy requires.
func (s *subject) take(result driver.Result, o Options, ofPolicy []require.Requirement) {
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
		var alsoRequired []require.Requirement
		if len(inspection.Plan.Unmet) > 0 || slices.ContainsFunc(inspected.Tags, func(c ledger.Comparison) bool { return c.State == ledger.Kept }) {
			alsoRequired = ofPolicy
		}
		s.resources = append(s.resources, newResource(inspection.Plan, inspected, o, alsoRequired))
	}
	// What the sidecar would call a difference must never pass here, even if no row shows it.
	if resources, complying := s.count(); result.Differs && s.unread == "" && complying == resources {
		s.problem = result.Message
	}
}

// uncompared returns a resource that no plan is for, so that all its tags are foreign.
func uncompared(item driver.InventoryItem) driver.InspectedResource {
	r := driver.InspectedResource{Kind: kinds[item.Kind], Name: item.Name}
	for _, key := range slices.Sorted(maps.Keys(item.Tags)) {
		r.Tags = append(r.Tags, ledger.Comparison{Key: key, Actual: new(item.Tags[key]), State: ledger.Foreign})
	}
	return r
}

// newResource holds a resource's tags to the requirements, and keeps those that the report shows.
func newResource(plan *tags.Plan, inspected driver.InspectedResource, o Options, alsoRequired []require.Requirement) resource {
	r := resource{kind: inspected.Kind, name: inspected.Name}
	actual := map[string]string{}
	for _, c := range inspected.Tags {
		if r.tags = append(r.tags, tag{Comparison: c}); c.Actual != nil {
			actual[c.Key] = *c.Actual
		}
	}
	for _, requirement := range slices.Concat(o.Require, alsoRequired) {
		if requirement.CheckResource(plan, r.kind, actual) != "" {
			r.markUnmet(plan.Rules, requirement, actual)
		}
	}
	if o.ByResource {
		for _, key := range o.keys() {
			r.values = append(r.values, nil)
			if _, value, ok := plan.Rules.Lookup(actual, require.CloudKey(plan.Rules, key)); ok {
				r.values[len(r.values)-1] = &value
			}
		}
	}
	r.tags = slices.Clone(slices.DeleteFunc(r.tags, func(t tag) bool { return t.State == ledger.Foreign && !o.All }))
	return r
}

// markUnmet makes the requirement's key a finding. Each key keeps a single row.
func (r *resource) markUnmet(rules *tags.Rules, requirement require.Requirement, actual map[string]string) {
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
	if t.unmet != nil {
		t.unmet.requirements += ", " + requirement.String()
		return
	}
	if t.unmet = (&unmet{requirements: requirement.String()}); t.Actual == nil {
		t.unmet.nearMiss = tags.NearMiss(key, actual)
	}
}

// findings returns the tags that keep a resource from complying. A VM's network tags count as part of it.
func (s *subject) findings(r resource) (found []tag) {
	all := r.tags
	if i := slices.IndexFunc(s.resources, func(r resource) bool { return r.kind == tags.Network }); i >= 0 && r.kind == tags.Instance {
		all = slices.Concat(all, s.resources[i].tags)
	}
	for _, t := range all {
		if t.isFinding() {
			found = append(found, t)
		}
	}
	return found
}

func (s *subject) complies(r resource) bool {
	return !r.notOurs && len(s.findings(r))+len(s.fields) == 0
}

// count returns how many resources were read, and how many of them comply.
func (s *subject) count() (resources, complying int) {
	for _, r := range s.resources {
		if r.kind == tags.Network {
			continue
		}
		if resources++; s.complies(r) {
			complying++
		}
	}
	return resources, complying
}

func (s *subject) firstResource() string {
	if len(s.resources) == 0 {
		return ""
	}
	return s.resources[0].name
}
