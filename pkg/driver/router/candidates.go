package router

import (
	"regexp"
	"slices"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// These bound a search at about 60 tries, however many tags there are, plus up to about 60 for mandatory tags.
const (
	// maxNamedTries is how many times in a row the keys that an error message names are left out.
	maxNamedTries = 8
	// Tags are split into groups, and one group is left out at a time. The likely causes of a refusal are split into up
	// to manyGroups, and the others into fewGroups.
	manyGroups, fewGroups = 16, 8
	// maxPaired is the number of pool tags up to which each pair is tried.
	maxPaired = 6
)

// candidates yields the sets of tags to leave out of a refused launch. The first that the cloud accepts ends the
// search, so the smaller and likelier sets come first. Simply leaving out all tags would not do, because the account's
// rules can require one tag and refuse another.
//
// A tag that the operator's policy enforces or requires is left out only after the same launch was refused with it.
func (l *launch) candidates(yield func([]tags.Tag) bool) {
	named, done := l.followNames(yield)
	if done {
		return
	}
	ordinary := withoutMandatory(l.optional)
	mandatory := groups(except(l.optional, ordinary), manyGroups)
	class := slices.DeleteFunc(slices.Clone(ordinary), func(t tags.Tag) bool { return !t.FromClass })
	pool := except(ordinary, class)
	unnamed := except(pool, named)

	var sets [][]tags.Tag
	add := func(base []tags.Tag, combine func(a, b []tags.Tag) []tags.Tag, parts [][]tags.Tag) {
		for _, part := range parts {
			sets = append(sets, combine(base, part))
		}
	}
	// A refusal can name a tag that the cloud requires beside the refused one.
	add(named, except, groups(named, fewGroups))
	add(named, union, groups(unnamed, manyGroups))
	add(named, union, mandatory)
	add(nil, union, mandatory)
	add(named, union, pairs(unnamed))
	add(named, union, [][]tags.Tag{pool})
	add(pool, except, groups(pool, fewGroups))
	add(named, union, groups(except(class, named), fewGroups))
	add(nil, union, [][]tags.Tag{ordinary, union(named, ordinary)})
	add(ordinary, except, groups(ordinary, fewGroups))
	add(union(named, ordinary), union, mandatory)
	add(nil, union, [][]tags.Tag{l.optional})
	add(l.optional, except, groups(l.optional, fewGroups))
	for _, set := range sets {
		if !yield(set) {
			return
		}
	}
}

// followNames leaves out the keys that each refusal names, until one names no more. It returns the tags that it has
// left out, and whether the search is over.
func (l *launch) followNames(yield func([]tags.Tag) bool) (named []tags.Tag, done bool) {
	for range maxNamedTries {
		refusal := l.refusalOf(named)
		more := namedIn(refusal, except(l.optional, named))
		if len(more) == 0 {
			break
		}
		if ordinary := withoutMandatory(more); len(ordinary) > 0 {
			more = ordinary
		} else {
			more = more[:1]
		}
		next := slices.Concat(named, more)
		if !yield(next) {
			return nil, true
		}
		// The refusal stays the same if the key was only a word in its text.
		if more[0].Mandatory && l.refusalOf(next) == refusal {
			break
		}
		named = next
	}
	return named, false
}

func isMandatory(t tags.Tag) bool {
	return t.Mandatory
}

func withoutMandatory(all []tags.Tag) []tags.Tag {
	return slices.DeleteFunc(slices.Clone(all), isMandatory)
}

// What stands before and after a key in an error message.
var (
	quoted   = [2]string{`['"\x60\[]`, `['"\x60\]=]`}
	unquoted = [2]string{`(^|[\s:/(,.])`, `($|[\s:=),]|\.(\s|$))`}
)

// namedIn returns the tags whose keys appear in an error message. A key can also be an ordinary word of the message, so
// unquoted keys count only if no key appears in quotes or brackets.
func namedIn(refusal string, among []tags.Tag) []tags.Tag {
	if named := keysIn(refusal, quoted, among); len(named) > 0 {
		return named
	}
	return keysIn(refusal, unquoted, among)
}

func keysIn(refusal string, around [2]string, among []tags.Tag) []tags.Tag {
	named := slices.DeleteFunc(slices.Clone(among), func(t tags.Tag) bool {
		return !regexp.MustCompile(around[0] + regexp.QuoteMeta(t.Key) + around[1]).MatchString(refusal)
	})
	// If the pool and the class have the same key, only the pool's value has been sent so far.
	return slices.DeleteFunc(slices.Clone(named), func(t tags.Tag) bool {
		return t.FromClass && slices.ContainsFunc(named, func(other tags.Tag) bool { return !other.FromClass && other.Key == t.Key })
	})
}

// groups splits tags into at most so many parts.
func groups(all []tags.Tag, most int) [][]tags.Tag {
	return slices.Collect(slices.Chunk(all, max(1, (len(all)+most-1)/most)))
}

func pairs(all []tags.Tag) (found [][]tags.Tag) {
	if len(all) > maxPaired {
		return nil
	}
	for i, first := range all {
		for _, second := range all[i+1:] {
			found = append(found, []tags.Tag{first, second})
		}
	}
	return found
}

func except(all, some []tags.Tag) []tags.Tag {
	return slices.DeleteFunc(slices.Clone(all), func(t tags.Tag) bool { return slices.Contains(some, t) })
}

func union(a, b []tags.Tag) []tags.Tag {
	return slices.Concat(a, except(b, a))
}
