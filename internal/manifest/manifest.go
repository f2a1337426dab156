// Package manifest reads Kubernetes objects from files as kubectl does, so that a value has here the type
// that it would have in the cluster.
//
// kubectl's library converts each value. Its reader of streams is not used: that bounds neither aliases nor a list's
// memory, counts lines from the start of each document, and quotes values in its errors.
package manifest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	kubejson "k8s.io/apimachinery/pkg/util/json"
	strictjson "sigs.k8s.io/json"
)

// Object is one Kubernetes object and where it came from.
type Object struct {
	File             string
	APIVersion, Kind string
	Namespace, Name  string
	// Repeated holds the paths of the keys that appear more than once in their map. Only the last of each counts.
	Repeated []string
	raw      json.RawMessage
}

var errNoObject = errors.New("not a Kubernetes object")

// FromJSON returns one object as an API server holds it. Its text may leave out the API version and the kind.
func FromJSON(file, apiVersion, kind string, text []byte) (Object, error) {
	objects, err := flatten(Object{File: file, APIVersion: apiVersion, Kind: kind, raw: text}, 0)
	if err != nil {
		return Object{}, fmt.Errorf("%s: %w", file, err)
	}
	if len(objects) != 1 || objects[0].Kind != kind {
		return Object{}, fmt.Errorf("%s: it is not one %s", file, kind)
	}
	return objects[0], nil
}

// flatten fills in o from its text. The items of a typed list may leave out the kind, which o then has.
func flatten(o Object, depth int) ([]Object, error) {
	const maxListDepth = 4
	var head struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Metadata   struct {
			Namespace    string `json:"namespace"`
			Name         string `json:"name"`
			GenerateName string `json:"generateName"`
		} `json:"metadata"`
	}
	var list struct {
		Items []json.RawMessage `json:"items"`
	}
	switch {
	case len(o.raw) == 0 || string(o.raw) == "null":
		return nil, nil
	case depth > maxListDepth:
		return nil, errors.New("lists are nested too deeply")
	case o.raw[0] == '[':
		if err := decode(o.raw, &list.Items); err != nil {
			return nil, err
		}
	case o.raw[0] != '{':
		return nil, fmt.Errorf("it is plain text, %w", errNoObject)
	default:
		if err := decode(o.raw, &head); err != nil {
			return nil, err
		}
		o.APIVersion, o.Kind = cmp.Or(head.APIVersion, o.APIVersion), cmp.Or(head.Kind, o.Kind)
		if o.APIVersion == "" || o.Kind == "" {
			return nil, fmt.Errorf("apiVersion or kind is missing, so it is %w", errNoObject)
		}
		var isList bool
		if o.Kind, isList = strings.CutSuffix(o.Kind, "List"); !isList {
			o.Namespace, o.Name = head.Metadata.Namespace, cmp.Or(head.Metadata.Name, head.Metadata.GenerateName)
			return []Object{o}, nil
		}
		if err := decode(o.raw, &list); err != nil {
			return nil, err
		}
	}
	return flattenItems(o, list.Items, depth)
}

func flattenItems(list Object, items []json.RawMessage, depth int) (objects []Object, err error) {
	field := "items"
	if list.raw[0] == '[' {
		field = ""
	}
	if slices.Contains(list.Repeated, "items") {
		return nil, errors.New("items appears twice, and only the last would be read")
	}
	for i, item := range items {
		o := list
		o.raw, o.Repeated = item, nil
		for _, path := range list.Repeated {
			if inItem, ok := strings.CutPrefix(path, fmt.Sprintf("%s[%d].", field, i)); ok {
				o.Repeated = append(o.Repeated, inItem)
			}
		}
		found, err := flatten(o, depth+1)
		if err != nil {
			return nil, fmt.Errorf("items[%d]: %w", i, err)
		}
		objects = append(objects, found...)
	}
	return objects, nil
}

// Group returns the API group, which is empty for the core group.
func (o Object) Group() string {
	group, _, _ := strings.Cut(o.APIVersion, "/")
	if group == "v1" {
		return ""
	}
	return group
}

// String returns the kind and name.
func (o Object) String() string {
	return o.Kind + " " + strings.TrimPrefix(o.Namespace+"/"+o.Name, "/")
}

// Errorf returns an error that names the file and the object.
func (o Object) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %s: %w", o.File, o, fmt.Errorf(format, args...))
}

// Decode fills in a struct as the API server does, minding case. Its error names the file, the object and the field.
func (o Object) Decode(into any) error {
	if len(o.raw) > MaxObjectBytes {
		return o.Errorf("it exceeds the limit of %d MiB for one object, as it would on an API server", MaxObjectBytes>>20)
	}
	if err := decode(o.raw, into); err != nil {
		return o.Errorf("%w", err)
	}
	return nil
}

// DecodeStrict is Decode with kubectl's checks: it also refuses unknown and repeated fields.
func (o Object) DecodeStrict(into any) error {
	if len(o.Repeated) > 0 {
		return o.Errorf("%s appears twice, and only the last would count", o.Repeated[0])
	}
	if err := o.Decode(into); err != nil {
		return err
	}
	// Decode has reported what else can fail.
	if unknown, _ := strictjson.UnmarshalStrict(o.raw, into, strictjson.DisallowUnknownFields); len(unknown) > 0 {
		return o.Errorf("%w", unknown[0])
	}
	return nil
}

// Size returns the object's length as JSON without white space.
func (o Object) Size() int {
	var compact bytes.Buffer
	// It has been read as JSON before.
	_ = json.Compact(&compact, o.raw)
	return compact.Len()
}

func decode(raw []byte, into any) error {
	err := kubejson.Unmarshal(raw, into)
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return err
	}
	want := map[reflect.Kind]string{reflect.Map: "a map", reflect.Struct: "a map", reflect.Slice: "a list", reflect.String: "quoted text"}
	found := map[string]string{"array": "a list", "object": "a map", "string": "text"}
	return fmt.Errorf("%s: found %s where %s belongs", mismatch.Field,
		cmp.Or(found[mismatch.Value], "a "+mismatch.Value), cmp.Or(want[mismatch.Type.Kind()], "a "+mismatch.Type.Kind().String()))
}
