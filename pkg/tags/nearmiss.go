package tags

import (
	"maps"
	"slices"
	"strings"
	"unicode"
)

// NearMiss returns a remark, to follow "it is missing", on a tag whose key was probably meant to be this one. It is empty
// if there is none. Such a key differs in case or punctuation, or by one typing mistake.
func NearMiss(key string, among map[string]string) string {
	// In a shorter key, one other letter makes another word.
	const shortest = 5
	want, near := bareKey(key), ""
	for _, other := range slices.Sorted(maps.Keys(among)) {
		switch bare := bareKey(other); {
		case other == key:
			return ""
		case bare == want, near == "" && len(want) >= shortest && len(want) <= longestID && resembles(bare, want):
			near = other
		}
	}
	if near == "" {
		return ""
	}
	return "; there is " + Quote(near) + ", which is spelt differently"
}

// NearMiss is the function of that name for the tags that a plan gives the VM and its disks.
func (p *Plan) NearMiss(key string) string {
	planned := map[string]string{}
	for _, kind := range []Kind{Disk, Instance} {
		maps.Copy(planned, p.Tags(kind, nil))
	}
	spelling, _, _ := p.Rules.Lookup(planned, mapped(p.Rules.MapKey, key))
	return NearMiss(spelling, planned)
}

func bareKey(key string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsLetter(c) || unicode.IsNumber(c) {
			return unicode.ToLower(c)
		}
		return -1
	}, key)
}
