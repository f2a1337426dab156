package gcpsim

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// collection indexes resources by name. Unlike in the real cloud, a name is unique across zones.
type collection[T any] struct {
	byName map[string]T
	sorted []string
}

func (c *collection[T]) add(name string, item T) {
	if c.byName == nil {
		c.byName = map[string]T{}
	}
	c.byName[name] = item
	if i, found := slices.BinarySearch(c.sorted, name); !found {
		c.sorted = slices.Insert(c.sorted, i, name)
	}
}

func (c *collection[T]) remove(name string) {
	delete(c.byName, name)
	if i, found := slices.BinarySearch(c.sorted, name); found {
		c.sorted = slices.Delete(c.sorted, i, i+1)
	}
}

// nameFilter is the one form of filter that is simulated: a regular expression for the whole name.
var (
	nameFilter   = regexp.MustCompile(`^name eq "([^"]*)"$`)
	alternatives = regexp.MustCompile(`^[-a-z0-9|]+$`)
)

// selectNames returns the sorted candidates of a filter, and the test that each must still pass.
func selectNames(sorted []string, filter string) ([]string, func(string) bool, *Failure) {
	all := func(string) bool { return true }
	if filter == "" {
		return sorted, all, nil
	}
	if match := nameFilter.FindStringSubmatch(filter); match != nil {
		if alternatives.MatchString(match[1]) {
			return slices.Compact(slices.Sorted(strings.SplitSeq(match[1], "|"))), all, nil
		}
		if pattern, err := regexp.Compile("^(?:" + match[1] + ")$"); err == nil {
			return sorted, pattern.MatchString, nil
		}
	}
	return nil, nil, invalid("filter", filter, "Invalid list filter expression.")
}

// list returns one page of a zone's resources. view returns nil for a name that the list does not show.
func (s *Server) list(r *request, sorted []string, view func(name string) object) (object, *Failure) {
	if r.zone == s.controls.unreadZone {
		return s.masked(r, warning(s.controls.warning))
	}
	page, failure := s.page(r, sorted, view)
	if failure != nil {
		return nil, failure
	}
	return s.masked(r, page)
}

// warning stands in place of a list's items.
func warning(code string) object {
	return object{"warning": object{"code": code, "message": "Some results may be missing."}}
}

func (s *Server) page(r *request, sorted []string, view func(name string) object) (object, *Failure) {
	query, size := r.URL.Query(), s.controls.pageSize
	if text := query.Get("maxResults"); text != "" {
		asked, err := strconv.Atoi(text)
		if err != nil || asked < 1 || asked > maxPageSize {
			return nil, invalid("maxResults", text, "Must be at most 500.")
		}
		size = min(size, asked)
	}
	names, matches, failure := selectNames(sorted, query.Get("filter"))
	if failure != nil {
		return nil, failure
	}
	start, _ := slices.BinarySearch(names, query.Get("pageToken"))
	page := object{}
	var items []object
	for _, name := range names[start:] {
		if !matches(name) {
			continue
		}
		item := view(name)
		if item == nil {
			continue
		}
		if len(items) == size {
			page["nextPageToken"] = name
			break
		}
		items = append(items, item)
	}
	if s.controls.endlessLists {
		page["nextPageToken"] = "again"
	}
	if len(items) > 0 {
		page["items"] = items
	}
	s.traffic.Listed += len(items)
	return page, nil
}
