// Package providerspec decodes a MachineClass's providerSpec as the upstream providers do: field names match
// in any case, and unknown fields are ignored.
package providerspec

import (
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// Decode returns the spec, or an Internal error, as upstream does, that names the field.
func Decode[Spec any](raw []byte) (*Spec, error) {
	spec := new(Spec)
	if err := json.Unmarshal(raw, spec); err != nil {
		return nil, Explain(err)
	}
	return spec, nil
}

// Explain words an error of encoding/json for the author of a providerSpec.
func Explain(err error) error {
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return driver.Errorf(codes.Internal, "%s: found a %s where a %s belongs",
			strings.TrimSuffix("providerSpec."+mismatch.Field, "."), mismatch.Value, mismatch.Type.Kind())
	}
	return driver.Errorf(codes.Internal, "providerSpec is missing or is not JSON: %v", err)
}

// UnknownFields returns the sorted paths of the members of raw that Spec has no field for.
func UnknownFields[Spec any](raw []byte) []string {
	paths := unknown(raw, reflect.TypeFor[Spec](), "providerSpec")
	slices.Sort(paths)
	return slices.Compact(paths)
}

// unknown skips what does not decode, which Decode reports.
func unknown(raw []byte, t reflect.Type, path string) []string {
	var paths []string
	switch t.Kind() {
	case reflect.Pointer:
		return unknown(raw, t.Elem(), path)
	case reflect.Slice:
		var items []json.RawMessage
		_ = json.Unmarshal(raw, &items)
		for _, item := range items {
			paths = append(paths, unknown(item, t.Elem(), path+"[]")...)
		}
	case reflect.Struct:
		var members map[string]json.RawMessage
		_ = json.Unmarshal(raw, &members)
		for name, member := range members {
			if field := fieldType(t, name); field != nil {
				paths = append(paths, unknown(member, field, path+"."+name)...)
			} else {
				paths = append(paths, path+"."+name)
			}
		}
	}
	return paths
}

func fieldType(t reflect.Type, member string) reflect.Type {
	for _, field := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if strings.EqualFold(member, name) || name == "" && strings.EqualFold(member, field.Name) {
			return field.Type
		}
	}
	return nil
}
