package tags

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// MaxPolicyValue bounds each text in a policy, before and after its variables are expanded. No cloud takes a value
// nearly as long.
const MaxPolicyValue = 4096

// reference matches $$ and ${name}. It also matches $name and an unclosed ${, so that they can be reported as
// mistakes. Any other dollar sign is plain text.
var reference = regexp.MustCompile(`\$\$|\$\{[^{}]*\}|\$[{A-Za-z_]`)

func machineVariables(namespace, pool string) map[string]string {
	return map[string]string{"namespace": namespace, "pool": pool}
}

func volumeVariables(namespace string, claim VolumeClaim) map[string]string {
	return map[string]string{"namespace": namespace, "claim": claim.Name, "claimNamespace": claim.Namespace}
}

// withShortSubject gives the variables that differ among a namespace's pools or claims a value that every cloud takes.
// An entry that is refused even then is the policy's own mistake.
func withShortSubject(builtIn map[string]string) map[string]string {
	short := maps.Clone(builtIn)
	for name := range short {
		if name != "namespace" {
			short[name] = "x"
		}
	}
	return short
}

// BuiltInVariables returns, with empty values, the variables that the driver sets for a policy's tags of one kind.
func BuiltInVariables(kind Kind) map[string]string {
	if kind == Volume {
		return volumeVariables("", VolumeClaim{})
	}
	return machineVariables("", "")
}

// Expand replaces each ${name} and $$. What it puts in is not expanded again.
func Expand(value string, builtIn, variables map[string]string) (expanded string, err error) {
	size := len(value)
	expanded = reference.ReplaceAllStringFunc(value, func(ref string) string {
		name, closed := strings.CutSuffix(ref[2:], "}")
		text, known := builtIn[name]
		if !known {
			text, known = variables[name]
		}
		size += len(text) - len(ref)
		switch {
		case ref == "$$":
			return "$"
		case err != nil:
		case !closed:
			err = errors.New("write ${name} for a variable, and $$ for a dollar")
		case !known:
			names := slices.Concat(slices.Sorted(maps.Keys(builtIn)), slices.Sorted(maps.Keys(variables)))
			err = fmt.Errorf("unknown variable %s; the variables here are %s", Quote(name), Shorten(strings.Join(names, ", ")))
		case size > MaxPolicyValue:
			err = fmt.Errorf("it expands to more than %d bytes", MaxPolicyValue)
		default:
			return text
		}
		return ""
	})
	return expanded, err
}

// unsetIn returns the first built-in variable that a value uses and that is empty, or "".
func unsetIn(value string, builtIn map[string]string) string {
	for _, ref := range reference.FindAllString(value, -1) {
		if text, ok := builtIn[strings.Trim(ref, "${}")]; ok && text == "" {
			return ref
		}
	}
	return ""
}
