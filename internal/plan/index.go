package plan

import "github.com/mcm-driver/mcm-driver/internal/manifest"

// index finds what an object refers to by name. Files often leave the namespace to kubectl, so a missing one matches
// any. Of several matches, the one in the same namespace wins, then the one in the same file, then the last.
type index[T any] map[indexKey]T

type indexKey struct {
	name, namespace, file string
}

// anywhere is neither a namespace nor a file.
const anywhere = "\x00"

func (i *index[T]) add(object manifest.Object, value T) {
	if *i == nil {
		*i = index[T]{}
	}
	for _, namespace := range []string{object.Namespace, anywhere} {
		(*i)[indexKey{object.Name, namespace, object.File}] = value
		(*i)[indexKey{object.Name, namespace, anywhere}] = value
	}
}

// find returns the zero value if nothing matches.
func (i index[T]) find(name, namespace, file string) (value T) {
	other := ""
	if namespace == "" {
		other = anywhere
	}
	for _, key := range []indexKey{{name, namespace, file}, {name, namespace, anywhere}, {name, other, file}, {name, other, anywhere}} {
		if value, ok := i[key]; ok {
			return value
		}
	}
	return value
}
