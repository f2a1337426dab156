package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const refusedByGardener tags.Code = "RefusedByGardener"

// admit refuses what Gardener's validation of a Shoot would, among entries or else as a problem of the pool.
// It returns the labels that pass.
func admit(pool *Pool, t template, entries []tags.Entry) map[string]string {
	// A suggested spelling must be one that a Shoot can hold.
	for _, e := range entries {
		if e.Why != nil && e.Why.Code == tags.Misspelt {
			e.Why.Text = tags.LegalSpelling(e.Why.Text)
		}
	}
	refuse := func(source tags.Source, key string, what code, why string) {
		i := slices.IndexFunc(entries, func(e tags.Entry) bool { return e.Source == source && e.Origin == key })
		switch {
		case i < 0:
			at := t.place.field(source.String() + "s").key(key)
			problem := Problem{code: what, place: at, why: why}
			if what == illegalValue {
				problem.subject = t.labels[key]
			}
			pool.Problems = append(pool.Problems, problem)
		case entries[i].Outcome != tags.Refused:
			entries[i].Outcome, entries[i].Why = tags.Refused, &tags.Finding{Code: refusedByGardener, Detail: why}
		}
	}

	admitted := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(t.labels)) {
		switch value := t.labels[key]; {
		case !legalKey(key):
			refuse(tags.FromLabel, key, illegalKey, keyRefusal(key, value, legalValue(value)))
		case !legalValue(value) && (tags.IsTagKey(key) || tags.IsAboutSettings(key)):
			refuse(tags.FromLabel, key, illegalValue, "Gardener refuses this value in a label; move the entry to the worker's annotations")
		case !legalValue(value):
			refuse(tags.FromLabel, key, illegalValue, "Gardener refuses the label value "+tags.Quote(value)+"; for a tag, "+adviseAnnotation(key, value))
		default:
			admitted[key] = value
		}
	}
	for _, key := range slices.Sorted(maps.Keys(t.annotations)) {
		if !legalKey(strings.ToLower(key)) {
			refuse(tags.FromAnnotation, key, illegalKey, keyRefusal(key, t.annotations[key], true))
		}
	}
	return admitted
}

// keyRefusal gives the spelling to use for a key that is not legal in Kubernetes.
func keyRefusal(key, value string, valueFits bool) string {
	const slashes = "Gardener refuses a key with more than one slash; "
	spelling := tags.LegalSpelling(key)
	switch {
	case legalKey(spelling) && valueFits:
		return slashes + "write " + spelling
	case legalKey(spelling):
		return slashes + "write " + spelling + ", under annotations because of its value"
	}
	for _, kind := range tags.Kinds {
		if name, ok := strings.CutPrefix(spelling, kind.DomainPrefix()); ok && name != "" {
			return "Gardener refuses this key, as no Kubernetes key can spell " + tags.Quote(name) + "; " + adviseMap(kind, name, value)
		}
	}
	return "Gardener refuses this key: after one optional prefix and slash, it takes up to 63 letters, digits and inner -_."
}

// adviseAnnotation prefers the prefix to the map, which is for the keys that an annotation's name cannot hold.
func adviseAnnotation(key, value string) string {
	if !legalKey(tags.VMDomainPrefix + key) {
		return adviseMap(tags.VM, key, value)
	}
	return fmt.Sprintf("write %s: %s under annotations", tags.VMDomainPrefix+key, tags.Quote(value))
}

func adviseMap(kind tags.Kind, key, value string) string {
	return fmt.Sprintf("write %s: %s in the annotation %s", tags.Quote(key), tags.Quote(value), kind.MapAnnotation())
}

func legalKey(key string) bool {
	return len(validation.IsQualifiedName(key)) == 0
}

func legalValue(value string) bool {
	return len(validation.IsValidLabelValue(value)) == 0
}
