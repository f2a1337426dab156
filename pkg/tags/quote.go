package tags

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// Quote makes a user's text safe for a message: quoted, with control characters escaped, and bounded.
func Quote(text string) string {
	return strconv.Quote(Shorten(text))
}

// Shorten cuts a user's text to a length that a message can hold.
func Shorten(text string) string {
	const limit = 100
	if runes := []rune(text); len(runes) > limit {
		return string(runes[:limit]) + "…"
	}
	return text
}

// Printable replaces each character that does not print by its Go escape, and invalid UTF-8 by U+FFFD. Text from a
// file or a cloud then cannot move the cursor, reorder what is shown or forge a line.
func Printable(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return safe.String()
}

// SomeOf joins the first few names, and counts the rest.
func SomeOf(names []string) string {
	const most = 3
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}
