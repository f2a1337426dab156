package tags

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

const (
	// SyncedAnnotation holds, on a Node, the Synced tags that its condition is about. It is not among otherKeys: MCM would
	// copy it from a nodeTemplate over the true one, so there it is a mistake.
	SyncedAnnotation = ourDomain + "/synced-tags"
	// MaxSyncedBytes is the size above which that annotation is left out.
	MaxSyncedBytes = 8 << 10
)

// Synced holds a machine's tags by kind, as the cloud spells them. As in a request, the narrower kind wins. If the resources
// of one kind differ, each of them also has a member of its own, such as "disk vol-1", which is narrower still.
type Synced map[string]map[string]string

// Tagged is a resource with its tags. It has no Name if it stands for all resources of its kind.
type Tagged struct {
	Kind Kind
	Name string
	Tags map[string]string
}

// NewSynced returns the short form of a machine's resources.
func NewSynced(resources []Tagged) Synced {
	byKind := map[Kind][]Tagged{}
	for _, r := range resources {
		byKind[r.Kind] = append(byKind[r.Kind], r)
	}
	// The kind vm has the VM's own value for each key that every resource has.
	vm := sharedBy(byKind[Instance])
	maps.DeleteFunc(vm, func(key, _ string) bool {
		return slices.ContainsFunc(resources, func(r Tagged) bool { _, has := r.Tags[key]; return !has })
	})
	synced := Synced{VM.String(): vm}
	for kind, all := range byKind {
		shared := sharedBy(all)
		if own := beyond(shared, vm); len(own) > 0 {
			synced[kind.String()] = own
		}
		if slices.ContainsFunc(all, func(r Tagged) bool { return len(r.Tags) > len(shared) }) {
			for _, r := range all {
				synced[kind.String()+" "+r.Name] = beyond(r.Tags, shared, vm)
			}
		}
	}
	return synced
}

func sharedBy(resources []Tagged) map[string]string {
	shared := map[string]string{}
	for i, r := range resources {
		if i == 0 {
			maps.Copy(shared, r.Tags)
		}
		maps.DeleteFunc(shared, func(key, value string) bool { return !holds(r.Tags, key, value) })
	}
	return shared
}

// beyond returns the tags that none of the wider sets has.
func beyond(tags map[string]string, wider ...map[string]string) map[string]string {
	rest := map[string]string{}
	for key, value := range tags {
		if !slices.ContainsFunc(wider, func(set map[string]string) bool { return holds(set, key, value) }) {
			rest[key] = value
		}
	}
	return rest
}

func holds(tags map[string]string, key, value string) bool {
	have, ok := tags[key]
	return ok && have == value
}

// Resources is the reverse of NewSynced, for one kind.
func (s Synced) Resources(kind Kind) (resources []Tagged) {
	with := func(name string, own map[string]string) Tagged {
		r := Tagged{Kind: kind, Name: name, Tags: map[string]string{}}
		for _, set := range []map[string]string{s[VM.String()], s[kind.String()], own} {
			maps.Copy(r.Tags, set)
		}
		return r
	}
	for _, member := range slices.Sorted(maps.Keys(s)) {
		if name, ok := strings.CutPrefix(member, kind.String()+" "); ok {
			resources = append(resources, with(name, s[member]))
		}
	}
	if len(resources) == 0 {
		return []Tagged{with("", nil)}
	}
	return resources
}

// Annotation returns the text for SyncedAnnotation, or "" if that would be too large.
func (s Synced) Annotation() string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	// People read it, and R&D should not become R\u0026D.
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(s)
	if line := strings.TrimSuffix(text.String(), "\n"); len(line) <= MaxSyncedBytes {
		return line
	}
	return ""
}

// ParseSynced returns nil if the annotation is missing or unreadable.
func ParseSynced(annotation string) (s Synced) {
	if json.Unmarshal([]byte(annotation), &s) != nil {
		return nil
	}
	return s
}
