package plan

import (
	"fmt"
	"maps"
	"slices"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// policyChanges says how two policies of one pool differ in what no tag shows. Either may be nil.
func policyChanges(old, current *tags.Policy) (changes []string) {
	if !old.InForce() || !current.InForce() {
		return nil
	}
	was, is := old.Spec, current.Spec
	if is.Paused && !was.Paused {
		changes = append(changes, "it is now paused")
	} else if was.Paused && !is.Paused {
		changes = append(changes, "it is no longer paused")
	}
	return slices.Concat(changes,
		listChanges("required", requirementsOf(was), requirementsOf(is)),
		listChanges("ignored", quoted(was.Ignored), quoted(is.Ignored)),
		listChanges("claimKeys", quoted(was.ClaimKeys), quoted(is.ClaimKeys)),
	)
}

func listChanges(field string, was, is []string) (changes []string) {
	for _, item := range is {
		if !slices.Contains(was, item) {
			changes = append(changes, field+" gains "+item)
		}
	}
	for _, item := range was {
		if !slices.Contains(is, item) {
			changes = append(changes, field+" loses "+item)
		}
	}
	return changes
}

func quoted(patterns []string) (items []string) {
	for _, pattern := range patterns {
		items = append(items, fmt.Sprintf("%q", pattern))
	}
	return items
}

func requirementsOf(spec tags.PolicySpec) (items []string) {
	for _, key := range slices.Sorted(maps.Keys(spec.Required)) {
		items = append(items, fmt.Sprintf("%q: %q", key, spec.Required[key]))
	}
	return items
}

// Reach is how far an edit of the policy goes, by the objects of the input: Shoots, MachineDeployments and so on.
type Reach struct {
	// Changed names the objects for which a tag, a setting, a refusal or the policy's other fields differ.
	Changed   []string `json:"changed"`
	Unchanged int      `json:"unchanged"`
}

// reach comes after compare.
func (r *Report) reach() *Reach {
	// In one folder for each cluster, objects can have the same name.
	type object struct{ file, name string }
	var objects []object
	changed := map[object]bool{}
	for pool := range r.All {
		o, e := object{pool.File, pool.object}, pool.Edit
		if _, seen := changed[o]; !seen {
			objects = append(objects, o)
		}
		changed[o] = changed[o] || len(e.Changes)+len(e.Settings)+len(e.Introduced)+len(e.Policy) > 0 || e.Extension != ""
	}
	reach := &Reach{Changed: []string{}}
	for _, o := range objects {
		if changed[o] {
			reach.Changed = append(reach.Changed, o.name)
		} else {
			reach.Unchanged++
		}
	}
	return reach
}
