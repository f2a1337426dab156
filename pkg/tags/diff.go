package tags

import (
	"maps"
	"slices"
)

// Delta is what to write to one resource, in the order of its fields.
type Delta struct {
	// MakeRoom lists dropped keys that must go first, because the resource is at its limit.
	MakeRoom []string
	// Set holds tags to add or correct. A key that the resource has keeps its spelling.
	Set map[string]string
	// Remove lists the other dropped keys, seen or not: a read may be stale.
	Remove []string
	// Overflow lists wanted keys for which there is no slot.
	Overflow []string
}

// Diff compares the tags that a resource has with those it should have. It removes only dropped keys, and
// never touches an identity key.
func (r *Rules) Diff(have, want map[string]string, dropped []string) Delta {
	d := Delta{Set: map[string]string{}}
	present, wanted := r.spellings(have), r.spellings(want)

	var removable, unseen []string
	for _, key := range dropped {
		if _, ok := wanted[r.Fold(key)]; ok || key == "" || r.isIdentity(key) {
			continue
		}
		if spelling, ok := present[r.Fold(key)]; ok {
			removable = append(removable, spelling)
		} else {
			unseen = append(unseen, key)
		}
	}
	removable = sortedSet(removable)

	free := r.MaxTags - r.Slots(have)
	for _, key := range slices.Sorted(maps.Keys(want)) {
		spelling, exists := present[r.Fold(key)]
		switch {
		case r.isIdentity(key):
		case exists:
			if have[spelling] != want[key] {
				d.Set[spelling] = want[key]
			}
		case free > 0:
			d.Set[key] = want[key]
			free--
		case len(removable) > 0:
			d.MakeRoom, removable = append(d.MakeRoom, removable[0]), removable[1:]
			d.Set[key] = want[key]
		default:
			d.Overflow = append(d.Overflow, key)
		}
	}
	d.Remove = sortedSet(append(removable, unseen...))
	return d
}

// Apply returns have with the tags of set and without the keys of remove. It is the whole new tag set for
// a write that replaces one.
func (r *Rules) Apply(have, set map[string]string, remove []string) map[string]string {
	result := make(map[string]string, len(have)+len(set))
	maps.Copy(result, have)
	present := r.spellings(have)
	for _, key := range remove {
		if spelling, ok := present[r.Fold(key)]; ok {
			delete(result, spelling)
		}
	}
	for key, value := range set {
		if spelling, ok := present[r.Fold(key)]; ok {
			key = spelling
		}
		result[key] = value
	}
	return result
}
