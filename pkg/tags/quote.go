package tags

import "strconv"

// Quote makes a user's text safe for a message: quoted, with control characters escaped, and bounded.
func Quote(text string) string {
	const limit = 100
	if runes := []rune(text); len(runes) > limit {
		text = string(runes[:limit]) + "…"
	}
	return strconv.Quote(text)
}
