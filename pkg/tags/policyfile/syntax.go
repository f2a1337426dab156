package policyfile

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// KeyPatternSyntax matches the valid entries of a policy's ignored and claimKeys. It refuses the special characters of
// globs and regular expressions. Read as plain text, such a pattern would match nothing, and nobody would notice.
const KeyPatternSyntax = `^[^?\[\]\\^$()|]+$`

var keyPatternSyntax = regexp.MustCompile(KeyPatternSyntax)

// CheckKeyPattern says why text cannot be an entry of a policy's ignored or claimKeys.
func CheckKeyPattern(pattern string) error {
	switch {
	case pattern == "":
		return errors.New("a pattern is empty")
	case !keyPatternSyntax.MatchString(pattern):
		return fmt.Errorf("the pattern %s has one of ?[]\\^$()|, and * is the only wildcard", tags.Quote(pattern))
	}
	return nil
}

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_-]*$`)

func (r *reader) checkVariable(name, _ string) error {
	_, ofMachines := tags.BuiltInVariables(tags.Instance)[name]
	_, ofVolumes := tags.BuiltInVariables(tags.Volume)[name]
	switch {
	case ofMachines || ofVolumes:
		return errors.New("the driver sets this variable; choose another name")
	case !variableName.MatchString(name):
		return errors.New("a variable's name holds only letters, digits, _ and -, and starts with a letter")
	case r.ofLandscape:
		return r.checkLandscapeVariable(name)
	}
	return nil
}

// Literal escapes a value, so that a policy uses it as it is and expands no variable in it.
func Literal(value string) string {
	return strings.ReplaceAll(value, "$", "$$")
}
