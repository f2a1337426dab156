package registration

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// reference is the one use of {{ and }} that gardener-operator allows in values. Gardener replaces it with an entry of
// a Secret or ConfigMap.
var reference = regexp.MustCompile(`\{\{\s*\.resources\.([a-zA-Z0-9]+)\.data\.[a-zA-Z0-9]+\s*\}\}`)

var (
	errBraces    = errors.New("gardener-operator refuses values that hold {{ or }}")
	errReference = errors.New("it takes its text from a resource, which cannot be checked here; preview a copy of the manifest that has the text in its place")
)

func hasBraces(text string) bool {
	return strings.Contains(text, "{{") || strings.Contains(text, "}}")
}

// CheckPolicyText says why a policy that starts in the given line could not be one of an Extension's values.
func CheckPolicyText(policy string, firstLine int) error {
	for i, line := range strings.Split(policy, "\n") {
		if reference.MatchString(line) {
			return fmt.Errorf("line %d: %w", firstLine+i, errReference)
		} else if hasBraces(line) {
			return fmt.Errorf(`line %d: %w, even in a comment; put a space between the braces, or in double quotes write \x7b for { and \x7d for }`, firstLine+i, errBraces)
		}
	}
	return nil
}

// checkTemplates looks at each key and text in a block of values. It can leave the policy to CheckPolicyText, which
// names the line.
func (e *extension) checkTemplates(root string, raw []byte, skipPolicy bool) error {
	var visit func(path string, value any) error
	visit = func(path string, value any) (err error) {
		switch value := value.(type) {
		case map[string]any:
			for _, key := range slices.Sorted(maps.Keys(value)) {
				if hasBraces(key) {
					return fmt.Errorf("%s: the key %s: %w", path, tags.Quote(key), errBraces)
				}
				if skipPolicy && path == root && key == "policy" {
					continue
				}
				if err := visit(path+"."+tags.Shorten(key), value[key]); err != nil {
					return err
				}
			}
		case []any:
			for i := 0; i < len(value) && err == nil; i++ {
				err = visit(fmt.Sprintf("%s[%d]", path, i), value[i])
			}
		case string:
			// The extension takes any text as a variable's value, so nothing is left unchecked there.
			if err := e.checkReferences(value, strings.HasPrefix(path, root+".driver.env.")); err != nil {
				return fmt.Errorf("%s: %w", path, err)
			}
		}
		return err
	}
	var values any
	// The error only means that there are no values.
	_ = json.Unmarshal(raw, &values)
	return visit(root, values)
}

func (e *extension) checkReferences(text string, allowed bool) error {
	for _, match := range reference.FindAllStringSubmatch(text, -1) {
		if !slices.ContainsFunc(e.Spec.Deployment.Resources, func(r namedReference) bool { return r.Name == match[1] }) {
			return fmt.Errorf("spec.deployment.resources has no resource named %s", tags.Quote(match[1]))
		}
		if !allowed {
			return errReference
		}
	}
	if hasBraces(reference.ReplaceAllString(text, "")) {
		return errBraces
	}
	return nil
}
