package tags

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// Class is what a providerSpec says about tags.
type Class struct {
	Tags    map[string]string
	Network []string
	// Disks holds, for each disk in the class, the tags that are for that disk alone.
	Disks []map[string]string
	// Misspelt holds the fields that were probably meant to carry tags, with the right name of each.
	Misspelt map[string]string
	// Refusal, if set, is why no VM could be launched from the class. Its tags may then be incomplete.
	Refusal string
}

// ReadClass takes the tags out of a providerSpec.
func (r *Rules) ReadClass(providerSpec []byte) (Class, error) {
	decode, fields := r.DecodeClass, r.ClassFields
	if decode == nil {
		decode, fields = decodeTagsField, []string{"tags"}
	}
	class, err := decode(providerSpec)
	if err != nil {
		return class, err
	}
	var members map[string]json.RawMessage
	err = json.Unmarshal(providerSpec, &members)
	missing := slices.DeleteFunc(slices.Clone(fields), func(field string) bool { return memberNamed(members, field) != "" })
	for name, member := range members {
		if meant := likelyField(name, fields, missing); meant != "" {
			class.Misspelt = withEntry(class.Misspelt, name, meant)
		}
		// A field that is indented too far in YAML ends up inside the field above it. The error only means that this
		// member is not a map.
		var children map[string]json.RawMessage
		_ = json.Unmarshal(member, &children)
		for _, field := range missing {
			if child := memberNamed(children, field); child != "" && !slices.Contains(fields, lowerASCII(name)) {
				class.Misspelt = withEntry(class.Misspelt, name+"."+child, field)
			}
		}
	}
	return class, err
}

func decodeTagsField(providerSpec []byte) (Class, error) {
	var spec struct {
		Tags map[string]string `json:"tags"`
	}
	err := json.Unmarshal(providerSpec, &spec)
	return Class{Tags: spec.Tags}, err
}

// memberNamed returns the name of the member that matches field, or "". Case is ignored, as in the upstream providers.
func memberNamed(members map[string]json.RawMessage, field string) string {
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if strings.EqualFold(name, field) {
			return name
		}
	}
	return ""
}

// likelyField returns the tag field that a member of a providerSpec was probably meant to be, or "".
func likelyField(name string, fields, missing []string) string {
	name = lowerASCII(name)
	if slices.Contains(fields, name) || len(name) > longestID {
		return ""
	}
	for _, field := range fields {
		// Short names are allowed fewer edits, because two would match unrelated words.
		if int(editsToPrefixes(field, name)[len(name)]) <= min(maxEdits, len(field)/3) {
			return field
		}
	}
	// Names such as labels or vmTags count as a mistake only if the class lacks the real field.
	for _, field := range missing {
		if strings.HasSuffix(name, field) || field == fields[0] && (name == "labels" || name == "label") {
			return field
		}
	}
	return ""
}

// classEntries returns the class's tags and misspelt fields.
func (r *Rules) classEntries(class Class) []Entry {
	var entries []Entry
	for _, key := range slices.Sorted(maps.Keys(class.Tags)) {
		entries = append(entries, r.classEntry(key, class.Tags[key]))
	}
	if len(entries) > MaxEntries {
		// Identity tags are kept although the rest is refused. MCM could not find a VM that was launched without them.
		identity := slices.DeleteFunc(slices.Clone(entries), func(e Entry) bool { return e.Outcome != Identity })
		entries = append(identity, refuseIfTooMany(entries)...)
	}
	for _, name := range slices.Sorted(maps.Keys(class.Misspelt)) {
		entries = append(entries, Entry{Source: FromClass, Origin: "providerSpec." + name}.
			refused(&Finding{Code: MisspeltField, Text: class.Misspelt[name]}))
	}
	return entries
}

func (r *Rules) classEntry(key, value string) Entry {
	e := Entry{Source: FromClass, Origin: key, Key: key, Value: value, CloudKey: key, CloudValue: value}
	switch {
	case r.isEcho(key):
		e.Outcome, e.Why = Echo, &Finding{Code: CopyOfWorkerLabel}
	// Unlike the other reserved keys, this one would give away the machine's disks, and any copy of them.
	case r.Reserved(key) && r.Fold(key) == VolumeUIDKey:
		return r.sanitized(e)
	case r.Reserved(key):
		e.Outcome, e.Why = Identity, &Finding{Code: SetAtCreation}
	case r.check(key, value) == nil:
		e.Outcome = Applied
	default:
		return r.sanitized(e)
	}
	return e
}

// classNetwork returns the class's network tags that are reconciled: all but those that identify the VM.
func (p *Plan) classNetwork() []string {
	return slices.DeleteFunc(slices.Clone(p.class.Network), func(name string) bool {
		return p.Rules.Network == nil || p.Rules.Network.Reserved(name) || p.Rules.Network.check(name, "") != nil
	})
}
