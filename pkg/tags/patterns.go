package tags

import (
	"slices"
	"strings"
)

// keyPatterns match keys as one cloud spells and compares them. Each pattern is stored as the pieces of text between
// its asterisks.
type keyPatterns [][]string

func (r *Rules) keyPatterns(patterns []string) (compiled keyPatterns) {
	for _, pattern := range patterns {
		parts := strings.Split(pattern, "*")
		// GCP drops digits, _ and - from the start of a key. A pattern that starts with only those can match no key,
		// and must not turn into one that matches all.
		if parts[0] != "" && mapped(r.MapKey, parts[0]) == "" {
			continue
		}
		parts[0] = r.Fold(mapped(r.MapKey, parts[0]))
		for i := 1; i < len(parts); i++ {
			// MapKey treats the start of a key specially, so a later piece is mapped behind this prefix. It ends in a
			// digit, so that the piece's case cannot depend on a letter before it.
			const lead = "x0"
			parts[i] = strings.TrimPrefix(r.Fold(mapped(r.MapKey, lead+parts[i])), lead)
		}
		compiled = append(compiled, parts)
	}
	return compiled
}

// match reports whether any pattern matches a cloud key that has been through Rules.Fold.
func (k keyPatterns) match(key string) bool {
	return slices.ContainsFunc(k, func(parts []string) bool {
		last := len(parts) - 1
		rest, ok := strings.CutPrefix(key, parts[0])
		if last == 0 {
			return ok && rest == ""
		}
		for i := 1; ok && i < last; i++ {
			_, rest, ok = strings.Cut(rest, parts[i])
		}
		return ok && strings.HasSuffix(rest, parts[last])
	})
}
