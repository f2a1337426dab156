package tags

import (
	"path"
	"slices"
	"strings"

	"k8s.io/utils/lru"
)

const (
	maxEdits  = 2
	longestID = len(NetworkDomainPrefix) + len(InitialTaintsAnnotation)
)

// corrections caches the results of likelySpelling, which is called with the same few keys for every event of every
// Machine.
var corrections = lru.New(512)

// likelySpelling returns the key that was probably meant, or "" if key does not look like one that the driver reads.
// The caller has already checked that it is not spelt correctly.
func likelySpelling(key string) string {
	const longestLegalKey = 317
	if known, ok := corrections.Get(key); ok {
		return known.(string)
	}
	likely := closestSpelling(key)
	if len(key) <= longestLegalKey {
		corrections.Add(key, likely)
	}
	return likely
}

// closestSpelling returns the closest valid key. The first match would not do, because the prefixes of two kinds are close to
// each other.
func closestSpelling(key string) string {
	if !resemblesOurDomain(key) {
		return ""
	}
	head := lowerASCII(key[:min(len(key), longestID)])
	likely, fewest := "", uint8(maxEdits+1)
	for _, annotation := range annotations {
		if edits := editsToPrefixes(annotation, head)[len(head)]; len(key) <= longestID && edits < fewest {
			likely, fewest = annotation, edits
		}
	}
	if likely != "" {
		return likely
	}
	for _, prefix := range prefixes {
		// "net" is only two edits from "nic", but its author means "network".
		if prefix.kind == NIC && (strings.HasPrefix(head, "net.") || strings.Contains(head, "/net/")) {
			continue
		}
		if edits := editsToPrefixes(prefix.text, head); slices.Min(edits) < fewest {
			likely, fewest = prefix.text+key[nameStart(head, edits):], slices.Min(edits)
		}
	}
	if likely != "" {
		return likely
	}
	return fromOurWords(key)
}

// nameStart returns where the tag's name starts in a key with a misspelt prefix. It prefers a position after a
// separator, so that …/vms/team and …/vm-team both name team.
func nameStart(head string, edits []uint8) int {
	least := slices.Min(edits)
	for i := len(head); i > 0; i-- {
		if edits[i] == least && strings.IndexByte("/.-_:", head[i-1]) >= 0 {
			return i
		}
	}
	return slices.Index(edits, least)
}

// resemblesOurDomain is a quick test that avoids computing the edit distance for most keys. After two edits of
// provider.gardener.cloud/, at least one of these five parts is still intact.
func resemblesOurDomain(key string) bool {
	key = strings.ToLower(key)
	return slices.ContainsFunc([]string{"provi", "der.g", "arden", "er.cl", "oud/"}, func(part string) bool {
		return strings.Contains(key, part)
	})
}

// fromOurWords corrects keys that are plainly meant for us although they are far from every spelling: parts are
// missing, added or out of order, as in vm.tag.gardener.cloud/x and provider.gardener.cloud/disk/x.
func fromOurWords(key string) string {
	host, name, _ := strings.Cut(key, "/")
	inHost := strings.Split(lowerASCII(host), ".")
	purelyOurs := !slices.ContainsFunc(inHost, func(word string) bool {
		return !resembles(word, "gardener") && !resembles(word, "provider") && !resembles(word, "cloud") && !isTagWord(word)
	})
	if !slices.ContainsFunc(inHost, func(word string) bool {
		return resembles(word, "gardener") || purelyOurs && resembles(word, "provider")
	}) {
		return ""
	}
	if i := slices.IndexFunc(annotations, func(annotation string) bool { return path.Base(annotation) == name }); i >= 0 {
		return annotations[i]
	}
	if purelyOurs && name == "tags" {
		return MapAnnotation
	}
	return withOurPrefix(inHost, purelyOurs, name)
}

// withOurPrefix corrects a key whose host or first path segments contain a word such as tag, vm or disk.
func withOurPrefix(inHost []string, purelyOurs bool, name string) string {
	// Other Gardener components have hosts with a kind's name in them, but none with the word tag.
	marks := slices.DeleteFunc(inHost, func(word string) bool { return !isTagWord(word) })
	spell := Kind.DomainPrefix
	if !slices.Contains(marks, "tag") && !slices.Contains(marks, "tags") && (!purelyOurs || !slices.Contains(marks, "vm")) {
		spell, marks = Kind.PathPrefix, nil
	}
	for {
		segment, rest, more := strings.Cut(name, "/")
		if segment = lowerASCII(segment); !more || !isTagWord(segment) {
			break
		}
		marks, name = append(marks, segment), rest
	}
	switch {
	case len(marks) == 0:
		return ""
	case slices.ContainsFunc(marks, func(word string) bool { return strings.HasPrefix(word, "ne") }):
		return spell(Network) + name
	}
	for _, kind := range Kinds[1:] {
		if slices.Contains(marks, kind.String()) || slices.Contains(marks, kind.String()+"s") {
			return spell(kind) + name
		}
	}
	return spell(VM) + name
}

func isTagWord(word string) bool {
	return slices.Contains([]string{"tag", "tags", "vm", "vms", "instance", "instances", "disk", "disks", "nic", "nics", "volume", "volumes", "net"}, word) || resembles(word, "network")
}

func resembles(word, ours string) bool {
	return len(word) <= len(ours)+1 && editsToPrefixes(ours, word)[len(word)] <= 1
}

// editsToPrefixes returns, at index i, the edit distance between want and text[:i]. Swapping two neighbouring
// characters counts as one edit. Distances above maxEdits are not exact.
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

// lowerASCII is strings.ToLower for ASCII letters only, so that byte offsets stay the same.
func lowerASCII(s string) string {
	b := []byte(s)
	for i, c := range b {
		if 'A' <= c && c <= 'Z' {
			b[i] = c + 'a' - 'A'
		}
	}
	return string(b)
}
