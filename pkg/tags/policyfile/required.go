package policyfile

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// maxCompiledBytes bounds the memory of all compiled expressions. Their text says little about that: a{1000} takes
// 40 KB.
const maxCompiledBytes = 8 << 20

// addRequired checks and compiles one entry of required.
func (r *reader) addRequired(key, expression string) error {
	for _, pattern := range slices.Concat(r.base.Ignored, r.spec.Ignored) {
		if tags.IgnoredEverywhere(pattern, key) {
			return fmt.Errorf("the pattern %s under ignored matches it, so no pool could comply; remove one of the two", tags.Quote(pattern))
		}
	}
	if expression == "" {
		expression = "(?s).+"
	}
	tree, err := syntax.Parse(expression, syntax.Perl)
	if err != nil {
		return notAnExpression(err)
	}
	if r.compiledBytes += compiledBytes(tree); r.compiledBytes > maxCompiledBytes {
		return errors.New("the expressions together are too complex; use fewer or smaller repeats, such as + for {1,1000}")
	}
	whole, err := regexp.Compile(expression)
	if err != nil {
		return notAnExpression(err)
	}
	whole.Longest()
	r.required[key] = whole
	return nil
}

func notAnExpression(err error) error {
	return fmt.Errorf("it is not a regular expression: %s", tags.Printable(tags.Shorten(strings.TrimPrefix(err.Error(), "error parsing regexp: "))))
}

// compiledBytes estimates an expression's size without compiling it. Each node and each literal character becomes an
// instruction, a class lists its ranges, and a counted repeat is written out.
func compiledBytes(tree *syntax.Regexp) int {
	const instruction, character = 40, 4
	size := instruction + character*len(tree.Rune)
	if tree.Op == syntax.OpLiteral {
		size = instruction * len(tree.Rune)
	}
	for _, part := range tree.Sub {
		size += compiledBytes(part)
	}
	if tree.Op == syntax.OpRepeat {
		size *= max(1, tree.Min, tree.Max)
	}
	return size
}
