package tags

import (
	"slices"
	"strings"
)

// keyPatterns match keys as one cloud spells and compares them. Each pattern is stored as the pieces of text between
// its asterisks.
type keyPatterns [][]string

// keyPatterns takes the function by which keys will be folded before they are matched.
func (r *Rules) keyPatterns(patterns []string, fold func(string) string) (compiled keyPatterns) {
	for _, pattern := range patterns {
		parts := strings.Split(pattern, "*")
		// GCP drops digits, _ and - from the start of a key. A pattern that starts with only those can match no key,
		// and must not turn into one that matches all.
		if parts[0] != "" && mapped(r.MapKey, parts[0]) == "" {
			continue
		}
		parts[0] = fold(mapped(r.MapKey, parts[0]))
		for i := 1; i < len(parts); i++ {
			// MapKey treats the start of a key specially, so a later piece is mapped behind this prefix. It ends in a
			// digit, so that the piece's case cannot depend on a letter before it.
			const lead = "x0"
			parts[i] = strings.TrimPrefix(fold(mapped(r.MapKey, lead+parts[i])), lead)
		}
		compiled = append(compiled, parts)
	}
	return compiled
}

// match reports whether any pattern matches a cloud key that has been folded as the patterns were.
func (k keyPatterns) match(key string) bool {
	return slices.ContainsFunc(k, func(pieces []string) bool { return MatchPieces(pieces, key) })
}

// MatchPieces reports whether a text matches a pattern, which is given as the pieces between its asterisks.
func MatchPieces(pieces []string, text string) bool {
	last := len(pieces) - 1
	rest, ok := strings.CutPrefix(text, pieces[0])
	if last == 0 {
		return ok && rest == ""
	}
	for i := 1; ok && i < last; i++ {
		_, rest, ok = strings.Cut(rest, pieces[i])
	}
	return ok && strings.HasSuffix(rest, pieces[last])
}

// IgnoredEverywhere reports whether a pattern under the policy's ignored matches a key on every cloud.
func IgnoredEverywhere(pattern, key string) bool {
	asTyped := &Rules{FoldCase: true}
	return asTyped.keyPatterns([]string{pattern}, asTyped.Fold).match(asTyped.Fold(key))
}
