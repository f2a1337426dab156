// Package access holds what the providers' permission checks have in common.
package access

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// Need is one reason why a provider needs a permission.
type Need struct {
	// Permission is in the cloud's spelling.
	Permission string
	Uses       []driver.Use
	// When says which classes call for the permission, as in "`ipv6PrefixCount` is set". It is empty if all do.
	When string
}

// useOrder is the order in which reports list uses.
var useOrder = []driver.Use{driver.ForLifecycle, driver.ForTagging, driver.ForVolumes, driver.ForSettings}

// Results collects the results of one check. The zero value is ready to use, and is safe for concurrent use.
type Results struct {
	mu          sync.Mutex
	permissions map[key]*tested
	reads       map[key]driver.Read
}

type key struct{ scope, name string }

// tested is all that is known of one permission on one scope.
type tested struct {
	uses []driver.Use
	// failures holds the different results other than Granted.
	failures          []driver.Permission
	granted, fallback *driver.Permission
}

func (r *Results) entry(p driver.Permission) *tested {
	if r.permissions == nil {
		r.permissions = map[key]*tested{}
	}
	k := key{p.Scope, p.Name}
	if r.permissions[k] == nil {
		r.permissions[k] = &tested{}
	}
	r.permissions[k].uses = Uses(r.permissions[k].uses, p.Uses)
	return r.permissions[k]
}

// AddPermission records one test. A permission is granted on a scope only if every test says so. Failures with the
// same result and detail become one entry that has all their pools.
func (r *Results) AddPermission(p driver.Permission) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.entry(p)
	if p.Access == driver.Granted {
		p.Pools = nil
		t.granted = cmp.Or(t.granted, &p)
		return
	}
	i := slices.IndexFunc(t.failures, func(f driver.Permission) bool { return f.Access == p.Access && f.Detail == p.Detail })
	if i < 0 {
		i, t.failures = len(t.failures), append(t.failures, p)
	}
	t.failures[i].Pools = slices.Compact(slices.Sorted(slices.Values(slices.Concat(t.failures[i].Pools, p.Pools))))
}

// AddNeed adds to a permission's uses, and gives the result that stands if no test is recorded for it.
func (r *Results) AddNeed(p driver.Permission) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.entry(p)
	t.fallback = cmp.Or(t.fallback, &p)
}

func (t *tested) results() []driver.Permission {
	results := slices.Clone(t.failures)
	if len(results) == 0 {
		results = append(results, *cmp.Or(t.granted, t.fallback))
	}
	for i := range results {
		results[i].Uses = t.uses
	}
	return results
}

// AddRead records one read. Reads of the same name and scope become one entry, with all their uses and the first error.
func (r *Results) AddRead(read driver.Read) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.reads == nil {
		r.reads = map[key]driver.Read{}
	}
	earlier := r.reads[key{read.Scope, read.Name}]
	if earlier.Err != nil {
		read.Err = earlier.Err
	}
	read.Uses = Uses(earlier.Uses, read.Uses)
	r.reads[key{read.Scope, read.Name}] = read
}

// Report returns the results, sorted by scope and name. It calls grant with the denied permissions that something
// needs, if there are any, to get the instructions for granting those that can be granted.
func (r *Results) Report(grant func(denied []driver.Permission) string) *driver.AccessReport {
	r.mu.Lock()
	defer r.mu.Unlock()
	report := &driver.AccessReport{Reads: sorted(r.reads)}
	for _, t := range sorted(r.permissions) {
		report.Permissions = append(report.Permissions, t.results()...)
	}
	denied := slices.DeleteFunc(slices.Clone(report.Permissions), func(p driver.Permission) bool {
		return p.Access != driver.Denied || len(p.Uses) == 0
	})
	if len(denied) > 0 {
		report.Grant = grant(slices.Clone(denied))
	}
	denied = slices.DeleteFunc(denied, func(p driver.Permission) bool { return slices.Equal(p.Uses, []driver.Use{driver.ForVolumes}) })
	if len(denied) > 0 {
		report.GrantWithoutVolumes = grant(denied)
	}
	return report
}

func sorted[T any](entries map[key]T) []T {
	var list []T
	for _, k := range slices.SortedFunc(maps.Keys(entries), func(a, b key) int {
		return cmp.Or(cmp.Compare(a.scope, b.scope), cmp.Compare(a.name, b.name))
	}) {
		list = append(list, entries[k])
	}
	return list
}

// Uses joins lists of uses into one without repeats, in the order lifecycle, tagging, volumes.
func Uses(lists ...[]driver.Use) (uses []driver.Use) {
	all := slices.Concat(lists...)
	for _, use := range useOrder {
		if slices.Contains(all, use) {
			uses = append(uses, use)
		}
	}
	return uses
}

// Names returns the names of the permissions, sorted and without repeats.
func Names(permissions []driver.Permission) []string {
	names := make([]string, len(permissions))
	for i, p := range permissions {
		names[i] = p.Name
	}
	slices.Sort(names)
	return slices.Compact(names)
}
