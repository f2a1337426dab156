package ledger

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
)

// Encode returns the stored form of a ledger, of tags or of settings. It copies the fields that this version does not know from
// the form in which the ledger was read, if there is one, so that going back one version loses nothing that a later one wrote.
// Such a field stays for as long as the object that has it.
func Encode[T any](ledger *T, read string) string {
	if read == "" {
		return string(encode(ledger))
	}
	return string(graft(encode(ledger), json.RawMessage(read), reflect.TypeFor[T]()))
}

// graft copies the unknown fields of one part of the ledger. Both forms are known to decode into its type.
func graft(fresh, stored json.RawMessage, part reflect.Type) json.RawMessage {
	switch {
	case part.Kind() == reflect.Pointer:
		return graft(fresh, stored, part.Elem())
	case part == reflect.TypeFor[[]Value]():
		values, old := decode[[]json.RawMessage](fresh), decode[[]json.RawMessage](stored)
		for i, v := range decode[[]Value](fresh) {
			if at := slices.IndexFunc(decode[[]Value](stored), v.same); at >= 0 {
				values[i] = graft(values[i], old[at], part.Elem())
			}
		}
		return encode(values)
	case fresh[0] != '{':
		return fresh
	}
	members := decode[map[string]json.RawMessage](fresh)
	for name, old := range decode[map[string]json.RawMessage](stored) {
		if member := memberType(part, name); member == nil {
			members[name] = old
		} else if members[name] != nil {
			members[name] = graft(members[name], old, member)
		}
	}
	return encode(members)
}

// memberType returns the type of a member of a map or struct, or nil if the struct has no such field.
func memberType(of reflect.Type, name string) reflect.Type {
	if of.Kind() == reflect.Map {
		return of.Elem()
	}
	for field := range of.Fields() {
		// encoding/json ignores case.
		if known, _, _ := strings.Cut(field.Tag.Get("json"), ","); known != "" && strings.EqualFold(known, name) {
			return field.Type
		}
	}
	return nil
}

func decode[T any](text json.RawMessage) (value T) {
	_ = json.Unmarshal(text, &value)
	return value
}
