package tags

import (
	"slices"
	"strings"
)

const (
	maxEdits  = 2
	domain    = "provider.gardener.cloud"
	anyKind   = domain + "/tag/"
	longestID = len(NetworkDomainPrefix) + len(InitialTaintsAnnotation)
)

// likelySpelling returns the key that was probably meant, or "" if key is none of ours.
// The caller has ruled out the correct spellings.
func likelySpelling(key string) string {
	if !couldBeOurs(key) {
		return ""
	}
	head := lowerASCII(key[:min(len(key), longestID)])
	for _, annotation := range annotations {
		if len(key) <= longestID && editsToPrefixes(annotation, head)[len(head)] <= maxEdits {
			return annotation
		}
	}
	for _, prefix := range prefixes {
		if edits := editsToPrefixes(prefix, head); slices.Min(edits) <= maxEdits {
			return prefix + key[nameStart(head, edits):]
		}
	}
	return withKnownKind(key)
}

// nameStart picks among the closest prefixes of a key the one that ends in a separator, so that
// …/vms/team and …/vm-team both name team.
func nameStart(head string, edits []uint8) int {
	least := slices.Min(edits)
	for i := len(head); i > 0; i-- {
		if edits[i] == least && strings.IndexByte("/.-_:", head[i-1]) >= 0 {
			return i
		}
	}
	return slices.Index(edits, least)
}

// couldBeOurs spares most keys the edit distance. Two edits, swaps included, leave one of these five parts whole.
func couldBeOurs(key string) bool {
	key = strings.ToLower(key)
	return slices.ContainsFunc([]string{"provi", "der.g", "arden", "er.cl", "oud/"}, func(part string) bool {
		return strings.Contains(key, part)
	})
}

// withKnownKind corrects keys such as provider.gardener.cloud/tag/disk/x and tag.vm.provider.gardener.cloud/x.
func withKnownKind(key string) string {
	if rest, ok := strings.CutPrefix(key, anyKind); ok {
		kind, name, ok := strings.Cut(rest, "/")
		switch {
		case !ok:
			return VMPathPrefix + rest
		case strings.Contains(kind, "net"):
			return NetworkPathPrefix + name
		}
		return VMPathPrefix + name
	}
	host, name, _ := strings.Cut(key, "/")
	sub, ok := strings.CutSuffix(host, "."+domain)
	if !ok || !slices.ContainsFunc(strings.Split(sub, "."), func(part string) bool { return part == "tag" || part == "tags" }) {
		return ""
	}
	if strings.Contains(sub, "net") {
		return NetworkDomainPrefix + name
	}
	return VMDomainPrefix + name
}

// editsToPrefixes returns, at index i, the edits between want and text[:i]. A swap of neighbours is one edit.
// Counts above maxEdits are not exact.
func editsToPrefixes(want, text string) []uint8 {
	width := len(text) + 1
	rows := make([]uint8, 3*width)
	older, last, row := rows[:width], rows[width:2*width], rows[2*width:]
	for j := range row {
		row[j] = uint8(j)
	}
	for i := 1; i <= len(want) && slices.Min(row) <= maxEdits; i++ {
		older, last, row = last, row, older
		row[0] = uint8(i)
		for j := 1; j < width; j++ {
			replace := last[j-1]
			if want[i-1] != text[j-1] {
				replace++
			}
			row[j] = min(replace, last[j]+1, row[j-1]+1)
			if i > 1 && j > 1 && want[i-1] == text[j-2] && want[i-2] == text[j-1] {
				row[j] = min(row[j], older[j-2]+1)
			}
		}
	}
	return row
}

// lowerASCII keeps byte offsets, which strings.ToLower does not.
func lowerASCII(s string) string {
	b := []byte(s)
	for i, c := range b {
		if 'A' <= c && c <= 'Z' {
			b[i] = c + 'a' - 'A'
		}
	}
	return string(b)
}
