package shootpolicy

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const (
	// ExtensionType is the type under a Shoot's spec.extensions. gardenlet gives the Extension this name too.
	ExtensionType = "shoot-mcm-driver"

	// APIVersion and Kind are those of the providerConfig.
	APIVersion = "mcm-driver.extensions.gardener.cloud/v1alpha1"
	Kind       = "Config"
)

// config is the providerConfig. It must never gain a field for what the operator decides.
type config struct {
	// tags join the policy's defaults, and win over the operator's. Their values are not expanded.
	tags tags.KindTags
	// claimKeys join the keys that a PersistentVolumeClaim may ask for.
	claimKeys []string
}

// decoder reads a providerConfig field by field, so that one mistake neither hides another nor changes how it is
// reported. A decoder for structs would stop at the first.
type decoder struct {
	problems []Problem
}

// decode returns what can be read of a providerConfig's JSON, and a problem for each other part. A missing
// providerConfig asks for nothing.
func decode(raw []byte) (c config, problems []Problem) {
	if len(raw) == 0 || string(raw) == "null" {
		return c, nil
	}
	if len(raw) > maxOwnerBytes {
		return c, []Problem{Fault{code: tooLarge}.problem("it is larger than the limit of %d KiB", maxOwnerBytes>>10)}
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal(raw, &fields) != nil {
		return c, []Problem{Fault{code: wrongType}.problem("it must be a map with apiVersion, kind, tags and claimKeys")}
	}
	var d decoder
	var apiVersion, kind string
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		switch name {
		case "apiVersion":
			apiVersion, _ = d.text(name, fields[name])
		case "kind":
			kind, _ = d.text(name, fields[name])
		case "tags":
			c.tags = d.tags(fields[name])
		case "claimKeys":
			c.claimKeys = d.claimKeys(fields[name])
		case "settings":
			d.problems = append(d.problems, Fault{code: unknownField, field: name}.problem("settings are not read here; give each worker the annotation %s<name>", tags.SettingPrefix))
		default:
			d.unknown(name)
		}
	}
	if apiVersion != APIVersion || kind != Kind {
		d.problems = slices.Insert(d.problems, 0, Fault{code: wrongHeader}.problem("write apiVersion: %s and kind: %s", APIVersion, Kind))
	}
	return c, d.problems
}

func (d *decoder) tags(raw json.RawMessage) (all tags.KindTags) {
	kinds := d.object("tags", raw)
	for _, name := range slices.Sorted(maps.Keys(kinds)) {
		i := slices.IndexFunc(tags.Kinds, func(kind tags.Kind) bool { return kind.String() == name })
		if i < 0 {
			d.unknown("tags." + name)
			continue
		}
		written, texts := d.object("tags."+name, kinds[name]), map[string]string{}
		for _, key := range slices.Sorted(maps.Keys(written)) {
			if value, ok := d.text(fmt.Sprintf("tags.%s[%s]", name, tags.Quote(key)), written[key]); ok {
				texts[key] = value
			}
		}
		*all.Of(tags.Kinds[i]) = texts
	}
	return all
}

func (d *decoder) claimKeys(raw json.RawMessage) (keys []string) {
	var items []json.RawMessage
	if json.Unmarshal(raw, &items) != nil {
		d.problems = append(d.problems, Fault{code: wrongType, field: "claimKeys"}.problem(`claimKeys must be a list, as in claimKeys: ["app"]`))
	}
	for _, item := range items {
		if key, ok := d.text("an item of claimKeys", item); ok {
			keys = append(keys, key)
		}
	}
	return keys
}

func (d *decoder) object(place string, raw json.RawMessage) (fields map[string]json.RawMessage) {
	if json.Unmarshal(raw, &fields) != nil {
		d.problems = append(d.problems, Fault{code: wrongType, field: place}.problem(`%s must be a map, as in tags: {vm: {team: "blue"}}`, place))
	}
	return fields
}

// text refuses null too. Gardener's patch of the Extension would drop such an entry, and the tag would never be set.
func (d *decoder) text(place string, raw json.RawMessage) (value string, ok bool) {
	if string(raw) == "null" {
		d.problems = append(d.problems, Fault{code: noValue, field: place}.problem(`%s has no value; write one, or ""`, place))
		return "", false
	}
	if json.Unmarshal(raw, &value) != nil {
		d.problems = append(d.problems, Fault{code: wrongType, field: place}.problem("%s must be text; put each value in quotes", place))
		return "", false
	}
	return value, true
}

func (d *decoder) unknown(field string) {
	d.problems = append(d.problems, Fault{code: unknownField, field: field}.problem("unknown field %s; the fields are claimKeys, and tags with vm, instance, disk, nic and volume", tags.Quote(field)))
}
