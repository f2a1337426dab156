package awssim

import (
	"regexp"
	"slices"
	"strings"
)

// maxFilterValues is the reported limit, which counts the values of all of a call's filters.
const maxFilterValues = 200

// filter matches any of its literal values or patterns.
type filter struct {
	name     string
	literals map[string]bool
	patterns []*regexp.Regexp
}

// readFilters takes the known names, of which "tag:" stands for any key.
func readFilters(f form, known ...string) ([]filter, *apiError) {
	var filters []filter
	total := 0
	for _, at := range f.members("Filter", "Name") {
		next := filter{name: f.Get(at + "Name"), literals: map[string]bool{}}
		if !slices.Contains(known, strings.SplitAfter(next.name, ":")[0]) {
			return nil, refuse("InvalidParameterValue", "The filter '%s' is invalid", next.name)
		}
		for _, value := range f.list(at + "Value") {
			next.add(value)
			total++
		}
		filters = append(filters, next)
	}
	if total > maxFilterValues {
		return nil, refuse("FilterLimitExceeded", "The maximum number of filter values specified on a single call is %d", maxFilterValues)
	}
	return filters, nil
}

// add reads a value in which * and ? are wildcards and a backslash escapes (user guide).
func (f *filter) add(value string) {
	var literal, pattern strings.Builder
	escaped, wild := false, false
	for _, c := range value {
		switch {
		case !escaped && c == '\\':
			escaped = true
		case !escaped && (c == '*' || c == '?'):
			wild = true
			pattern.WriteString("." + string(c))
		default:
			escaped = false
			literal.WriteRune(c)
			pattern.WriteString(regexp.QuoteMeta(string(c)))
		}
	}
	if wild {
		f.patterns = append(f.patterns, regexp.MustCompile("(?s)^"+pattern.String()+"$"))
	} else {
		f.literals[literal.String()] = true
	}
}

func (f filter) matches(value string) bool {
	return f.literals[value] || slices.ContainsFunc(f.patterns, func(p *regexp.Regexp) bool { return p.MatchString(value) })
}

func (f filter) matchesInstance(in *instance, stale bool) bool {
	switch f.name {
	case "instance-id":
		return f.matches(in.ID)
	case "client-token":
		return f.matches(in.token)
	case "instance-state-name":
		return f.matches(in.stateName())
	}
	return f.matchesTags(in.View(stale))
}

func (f filter) matchesPart(p *part, stale bool) bool {
	switch f.name {
	case "volume-id", "network-interface-id":
		return f.matches(p.ID)
	case "attachment.instance-id":
		return p.owner != nil && f.matches(p.owner.ID)
	}
	return f.matchesTags(p.View(stale))
}

func (f filter) matchesTags(tags map[string]string) bool {
	if f.name == "tag-key" {
		for key := range tags {
			if f.matches(key) {
				return true
			}
		}
		return false
	}
	value, ok := tags[strings.TrimPrefix(f.name, "tag:")]
	return ok && f.matches(value)
}

// candidates uses an index if a filter allows it. It may return nil entries.
func (s *Server) candidates(filters []filter) (found []*instance) {
	for _, f := range filters {
		if len(f.patterns) > 0 || f.name == "tag-key" || f.name == "instance-state-name" || f.name == "client-token" ||
			strings.HasPrefix(f.name, "tag:") && f.name != "tag:Name" {
			continue
		}
		for value := range f.literals {
			switch f.name {
			case "tag:Name":
				found = append(found, s.byName[value]...)
			default:
				found = append(found, s.instances[value])
			}
		}
		return found
	}
	for _, in := range s.instances {
		found = append(found, in)
	}
	return found
}

// find returns the visible instances that pass all of the request's filters.
func (s *Server) find(r request, known ...string) ([]*instance, *apiError) {
	filters, refusal := readFilters(r.form, known...)
	if refusal != nil {
		return nil, refusal
	}
	if ids := r.list("InstanceId"); len(ids) > 0 {
		if r.Has("MaxResults") {
			return nil, refuse("InvalidParameterCombination", "The parameter instancesSet cannot be used with the parameter maxResults")
		}
		listed := filter{name: "instance-id", literals: map[string]bool{}}
		for _, id := range ids {
			if !s.visible(r, s.instances[id]) {
				return nil, notFound(id)
			}
			listed.literals[id] = true
		}
		filters = append(filters, listed)
	}
	return slices.DeleteFunc(s.candidates(filters), func(in *instance) bool {
		return !s.visible(r, in) || slices.ContainsFunc(filters, func(f filter) bool { return !f.matchesInstance(in, r.stale) })
	}), nil
}

// visible is false for another region's instance (API reference, on InvalidInstanceID.NotFound), and for another account's
// (SDK: one that the caller does not own is not included).
func (s *Server) visible(r request, in *instance) bool {
	return in != nil && in.place == r.place && !in.Hidden && s.instances[in.ID] != nil
}
