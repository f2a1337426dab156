package plan

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/internal/manifest"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// maxMisplaced bounds the problems of this sort for one object. One is enough to fail it.
const maxMisplaced = 100

// The maps in which each kind of object may have our keys, as patterns for their paths.
var (
	readInWorkers  = regexp.MustCompile(`^spec\.(provider\.workers|pools)\[\d+\]\.(labels|annotations)$`)
	readInMachine  = regexp.MustCompile(`^spec\.nodeTemplate\.metadata\.(labels|annotations)$`)
	readInTemplate = regexp.MustCompile(`^spec\.template\.spec\.nodeTemplate\.metadata\.(labels|annotations)$`)
	readInClass    = regexp.MustCompile(`(?i)^providerSpec\.(.*\.)?(tags|labels)$`)
)

// misplaced returns a problem for each of our keys that stands where nothing reads it, and for each repeated key.
// forTags and forSettings name the places where those belong.
func misplaced(object manifest.Object, read *regexp.Regexp, forTags, forSettings string) (problems []Problem) {
	for _, path := range object.Repeated {
		problems = append(problems, repeated(path))
	}
	// The schema does not help here: the point is to look where it does not.
	var tree any
	_ = object.Decode(&tree)
	search := keySearch{found: func(at place, key string) bool {
		right, isRead := forTags, read.MatchString(at.path)
		if tags.IsAboutSettings(key) {
			right, isRead = forSettings, isRead && object.Kind != kindClass
		}
		if !isRead && (key != tags.SyncAnnotation || !annotatesMachines(object, at.path)) {
			at.path = cmp.Or(at.path, "the top level")
			problems = append(problems, Problem{code: misplacedKey, place: at, subject: key, why: tags.Quote(key) + " is not read here; move it to " + right})
		}
		return len(problems) < maxMisplaced
	}}
	search.visit(tree)
	return problems
}

func repeated(path string) Problem {
	return Problem{code: repeatedKey, place: placeOf(path), why: "it appears twice, and only the last one is read; merge the two"}
}

// annotatesMachines reports the place where a single Machine, or each Machine of a template, can be paused.
func annotatesMachines(object manifest.Object, path string) bool {
	return path == "spec.template.metadata.annotations" || path == "metadata.annotations" && object.Kind == kindMachine
}

// keySearch walks decoded JSON for keys that are ours, or look as if they were meant to be.
type keySearch struct {
	// path leads to the value at hand. A place is made of it only for a key that is found, since most are not.
	path []step
	// found returns false to end the search.
	found func(at place, key string) bool
	done  bool
}

// step is a position in a list or, if that is negative, a field.
type step struct {
	field    string
	position int
}

func (s *keySearch) place() (at place) {
	for _, step := range s.path {
		if step.position < 0 {
			at = at.field(step.field)
		} else {
			at = at.item(step.position)
		}
	}
	return at
}

func (s *keySearch) visit(value any) {
	switch value := value.(type) {
	case []any:
		for i, item := range value {
			s.descend(step{position: i}, item)
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if !s.done && tags.Concerns(key) {
				s.done = !s.found(s.place(), key)
			}
			if !onlyMentionsKeys(key, len(s.path)) {
				s.descend(step{field: key, position: -1}, value[key])
			}
		}
	}
}

func (s *keySearch) descend(next step, value any) {
	s.path = append(s.path, next)
	s.visit(value)
	s.path = s.path[:len(s.path)-1]
}

// onlyMentionsKeys reports fields that name labels without setting them. A tag label is a Node label too, so a
// selector may well use it.
func onlyMentionsKeys(field string, depth int) bool {
	return field == "managedFields" || field == "status" && depth == 0 || strings.HasSuffix(strings.ToLower(field), "selector")
}
