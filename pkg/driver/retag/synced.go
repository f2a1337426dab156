package retag

import (
	"slices"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// syncedTags returns the tags that a machine's result is about. For Synced they are taken from the resources, since a
// found value may stay in place of a default. For any other reason they are the requested ones.
func (s *subject) syncedTags(reason driver.Reason) string {
	if s.isVolume() || s.pass.Inspect || reason == driver.LedgerNeeded || reason == driver.Pending {
		return ""
	}
	var resources []tags.Tagged
	if reason == driver.Synced {
		for _, r := range s.resources {
			if r.target.Kind != tags.Network {
				resources = append(resources, tags.Tagged{Kind: r.target.Kind, Name: r.Name, Tags: r.managedTags()})
			}
		}
	} else {
		for _, kind := range s.Plan.Kinds {
			resources = append(resources, tags.Tagged{Kind: kind, Tags: s.Plan.Tags(kind, nil)})
		}
	}
	return driver.Redact(tags.NewSynced(resources).Annotation(), s.pass.Secret)
}

// managedTags returns the tags that the resource has under the requested keys, and those of ours that stay although nothing
// requests them: a missing policy's, and what a class once gave to this disk.
func (r *resource) managedTags() map[string]string {
	managed, present, wanted := map[string]string{}, r.target.Rules.Index(r.Tags), r.subject.Plan.Tags(r.target.Kind, r.Own)
	for key := range wanted {
		if _, value, ok := present.Find(key); ok {
			managed[key] = value
		}
	}
	requested := r.target.Rules.Index(wanted)
	for key, entry := range r.subject.Ledger.Tags {
		spelling, value, ok := present.Find(key)
		if _, _, isWanted := requested.Find(key); ok && !isWanted && slices.ContainsFunc(entry.Values, func(v ledger.Value) bool {
			return v.Text == value && v.Kind.Reaches(r.target.Kind) && (v.By == tags.ByClassDisk || v.By.IsPolicy() && !v.Dropped)
		}) {
			managed[spelling] = value
		}
	}
	return managed
}
