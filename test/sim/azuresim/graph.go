package azuresim

import (
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

const (
	graphPageSize = 1000
	literal       = `'(?:[^'\\\n]|\\.)*'`
)

var (
	literals = regexp.MustCompile(literal)
	// taggedQuery and namedQuery are the forms of KQL that the simulator understands.
	taggedQuery = regexp.MustCompile(`^Resources` +
		`\s*\| where type in~ \((` + literal + `(?:, ` + literal + `)*)\)` +
		`\s*\| where resourceGroup =~ (` + literal + `)` +
		`((?:\s*\| where isnotnull\(tags\[` + literal + `\]\))*)` +
		`\s*\| project id, type, name, location, managedBy\s*\| order by id asc$`)
	namedQuery = regexp.MustCompile(`^Resources` +
		`\s*\| where type =~ 'Microsoft.Compute/virtualMachines'` +
		`\s*\| where name in~ \((` + literal + `(?:, ` + literal + `)*)\)` +
		`\s*\| project id, name, location, tags\s*\| order by id asc$`)
	unescape = strings.NewReplacer(`\\`, `\`, `\'`, `'`, `\n`, "\n", `\r`, "\r", `\t`, "\t")
)

func texts(clause string) []string {
	found := literals.FindAllString(clause, -1)
	for i, quoted := range found {
		found[i] = unescape.Replace(quoted[1 : len(quoted)-1])
	}
	return found
}

func (s *Server) queryGraph(c *exchange) {
	var request struct {
		Subscriptions []string
		Query         string
		Options       struct {
			SkipToken string `json:"$skipToken"`
		}
	}
	if !c.decode(&request) {
		return
	}
	// A query that names no subscription covers all that the caller may read, like Search-AzGraph -UseTenantScope.
	covered := request.Subscriptions == nil || slices.Contains(request.Subscriptions, Subscription)
	if !covered && !slices.Contains(request.Subscriptions, EmptySubscription) {
		c.fail(http.StatusForbidden, "AccessDenied", "Access is denied to the requested subscriptions.")
		return
	}
	var matches []*object
	tagged, named := taggedQuery.FindStringSubmatch(request.Query), namedQuery.FindStringSubmatch(request.Query)
	search := searchQuery.FindStringSubmatch(request.Query)
	switch {
	case tagged == nil && named == nil && search == nil:
		c.fail(http.StatusBadRequest, "BadRequest", "The query is invalid.")
		return
	case !covered:
	case search != nil:
		matches = s.search(texts(search[1]), search[2], c.stale)
	case tagged != nil:
		matches = s.tagged(texts(tagged[1]), texts(tagged[2])[0], texts(tagged[3]), c.stale)
	default:
		matches = s.named(texts(named[1]))
	}
	slices.SortFunc(matches, func(a, b *object) int { return byKey(a, b.key) })
	size := graphPageSize
	if s.pageSize != PageSize {
		size = s.pageSize
	}
	start, _ := slices.BinarySearchFunc(matches, request.Options.SkipToken, byKey)
	end := min(start+size, len(matches))
	rows := []fields{}
	for _, o := range matches[start:end] {
		if named != nil {
			rows = append(rows, fields{"id": o.ID, "name": o.name(), "location": o.location, "tags": o.View(c.stale)})
			continue
		}
		managedBy := ""
		if o.Kind == sim.Disk && o.holder != nil {
			managedBy = o.holder.ID
		}
		rows = append(rows, fields{"id": o.ID, "type": strings.ToLower(resourceTypes[o.Kind]), "name": o.name(), "location": o.location, "managedBy": managedBy})
	}
	body := fields{"totalRecords": len(matches), "count": len(rows), "data": rows, "resultTruncated": "false"}
	if end < len(matches) {
		body["$skipToken"] = matches[end].key
	}
	c.reply(http.StatusOK, body)
}

// tagged returns a group's visible resources that have all these tag keys.
func (s *Server) tagged(types []string, group string, keys []string, stale bool) (matches []*object) {
	for kind, resourceType := range resourceTypes {
		if !slices.ContainsFunc(types, func(wanted string) bool { return strings.EqualFold(wanted, resourceType) }) {
			continue
		}
		for _, o := range s.listed[path.Dir(strings.ToLower(resourceID(group, sim.Kind(kind), "any")))] {
			lacks := func(key string) bool { _, ok := o.View(stale)[key]; return !ok }
			if s.inGraph(o) && !slices.ContainsFunc(keys, lacks) {
				matches = append(matches, o)
			}
		}
	}
	return matches
}

// named returns the visible VMs of all groups that have one of these names.
func (s *Server) named(names []string) (matches []*object) {
	for _, o := range s.objects {
		if o.Kind == sim.VM && slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, o.name()) }) && s.inGraph(o) {
			matches = append(matches, o)
		}
	}
	return matches
}

// inGraph follows Resource Graph's overview, which says that it returns only what the caller may read.
func (s *Server) inGraph(o *object) bool {
	return !o.Hidden && s.allows(resourceTypes[o.Kind]+"/read", o.ID)
}
