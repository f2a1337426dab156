package manifest

import (
	"bytes"
	"fmt"
)

// The limits of the input.
const (
	// MaxBytes bounds all files together, and MaxAliasedBytes the text that their YAML aliases stand for.
	MaxBytes        = 64 << 20
	MaxAliasedBytes = 16 << 20
	// MaxItems bounds the lines and list items of all files together, and MaxDocumentItems those of one document.
	MaxItems         = 2_000_000
	MaxDocumentItems = 1_000_000
	// MaxObjects bounds the objects of all files together, and their documents.
	MaxObjects = 100_000
	// MaxObjectBytes is the most that an API server takes in one request.
	MaxObjectBytes = 3 << 20
	// MaxYAMLBytes and MaxYAMLItems bound one object in YAML, whose parser needs many times the memory of its input.
	MaxYAMLBytes = 4 << 20
	MaxYAMLItems = 200_000

	// maxDepth bounds the nesting of a YAML document.
	maxDepth = 200
	// maxRepeats is how many repeated keys of one document the JSON decoder reports.
	maxRepeats = 100
)

// usage counts what has been read so far.
type usage struct {
	bytes, aliasedBytes, items int
	// parts counts the texts between separators. documents counts what they turn out to hold, and each item of a list.
	parts, documents int
}

// check takes the items of the document at hand.
func (u usage) check(items int) error {
	switch {
	case u.bytes > MaxBytes:
		return pastLimit("%d MiB", MaxBytes>>20)
	case u.aliasedBytes > MaxAliasedBytes:
		return pastLimit("%d MiB of text that YAML aliases stand for", MaxAliasedBytes>>20)
	case items > MaxDocumentItems:
		return pastLimit("%d lines and list items in one document, with YAML aliases expanded", MaxDocumentItems)
	case u.items > MaxItems:
		return pastLimit("%d lines and list items", MaxItems)
	case max(u.parts, u.documents) > MaxObjects:
		return pastLimit("%d objects or documents", MaxObjects)
	}
	return nil
}

func pastLimit(format string, args ...any) error {
	return fmt.Errorf("the input exceeds the limit of %s; plan it in parts", fmt.Sprintf(format, args...))
}

// countItems estimates, without parsing, how many values a text holds.
func countItems(text []byte) (items int) {
	for _, mark := range []string{"\n", "[", "{", "- ", "-\t", "? ", "?\t", ","} {
		items += bytes.Count(text, []byte(mark))
	}
	// A comma at the end of a line starts no item of its own.
	return items - bytes.Count(text, []byte(",\n"))
}

func tooLargeForYAML(text []byte) bool {
	return len(text) > MaxYAMLBytes || countItems(text) > MaxYAMLItems
}

func objectTooLarge(line int) error {
	return fmt.Errorf("line %d: the object exceeds the limit of %d MiB with its aliases expanded, or of %d lines and list items; "+
		"a list may be larger only in JSON, or as kubectl writes it", line, MaxYAMLBytes>>20, MaxYAMLItems)
}
