package azuresim

import (
	"regexp"
	"slices"
	"strings"
)

// searchQuery is a query of all groups for the resources that meet one of several conditions.
var searchQuery = regexp.MustCompile(`^Resources` +
	`\s*\| where type in~ \((` + literal + `(?:, ` + literal + `)*)\)` +
	`\s*\| where (` + condition + `(?: or ` + condition + `)*)` +
	`\s*\| project id, type, name, location, managedBy\s*\| order by id asc$`)

const condition = `(?:isnotnull\(tags\[` + literal + `\]\)` +
	`|name startswith ` + literal +
	`|tostring\(tags\[` + literal + `\]\) startswith ` + literal +
	`|\(resourceGroup =~ ` + literal + ` and isnotnull\(tags\[` + literal + `\]\)\))`

var conditions = regexp.MustCompile(condition)

// search answers a searchQuery. As KQL's reference says, =~, in~ and startswith ignore case, and a key in brackets does not.
func (s *Server) search(types []string, clause string, stale bool) (matches []*object) {
	var tests []func(*object) bool
	for _, text := range conditions.FindAllString(clause, -1) {
		tests = append(tests, testOf(text, stale))
	}
	for _, o := range s.objects {
		wanted := slices.ContainsFunc(types, func(name string) bool { return strings.EqualFold(name, resourceTypes[o.Kind]) })
		if wanted && slices.ContainsFunc(tests, func(test func(*object) bool) bool { return test(o) }) && s.inGraph(o) {
			matches = append(matches, o)
		}
	}
	return matches
}

func testOf(text string, stale bool) func(*object) bool {
	args := texts(text)
	has := func(o *object, key string) bool { _, ok := o.View(stale)[key]; return ok }
	starts := func(text, prefix string) bool {
		return strings.HasPrefix(strings.ToLower(text), strings.ToLower(prefix))
	}
	switch {
	case strings.HasPrefix(text, "isnotnull"):
		return func(o *object) bool { return has(o, args[0]) }
	case strings.HasPrefix(text, "name"):
		return func(o *object) bool { return starts(o.name(), args[0]) }
	case strings.HasPrefix(text, "tostring"):
		return func(o *object) bool { return starts(o.View(stale)[args[0]], args[1]) }
	}
	return func(o *object) bool { return strings.EqualFold(o.group(), args[0]) && has(o, args[1]) }
}
