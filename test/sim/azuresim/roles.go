package azuresim

import (
	"fmt"
	"maps"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

const (
	permissionsSuffix = "/providers/microsoft.authorization/permissions"
	permissionsRead   = "Microsoft.Authorization/permissions/read"
)

// Role is a role that is assigned to the principal. As Microsoft documents, it applies to its scope and everything
// below, and allows what matches one of its Actions and none of its own NotActions, in any case.
type Role struct {
	Scope               string
	Actions, NotActions []string
	// Condition is shown in the list of permissions, and is not evaluated.
	Condition string
}

// AssignRoles replaces the principal's roles. At first it has one that allows everything.
func (s *Server) AssignRoles(roles ...Role) {
	s.locked(func() { s.roles = roles })
}

// DenyPermission takes an action, such as Microsoft.Compute/disks/read, out of all of the principal's roles, or puts
// it back.
func (s *Server) DenyPermission(name string, denied bool) {
	s.locked(func() {
		if s.denied[name] = true; !denied {
			delete(s.denied, name)
		}
	})
}

// DenyTagsAPI takes away Microsoft.Resources/tags/read and write, which Gardener's documented role lacks.
func (s *Server) DenyTagsAPI(deny bool) {
	s.DenyPermission(tagsRead, deny)
	s.DenyPermission(tagsWrite, deny)
}

// SetListTakesAction chooses whether the list of permissions takes an action of its own. One report shows a 403 for it,
// and another says that any role will do, which is the default.
func (s *Server) SetListTakesAction(takes bool) {
	s.locked(func() { s.listTakesAction = takes })
}

// covers takes an empty scope to mean any.
func (r Role) covers(scope string) bool {
	return scope == "" || strings.HasPrefix(strings.ToLower(scope)+"/", strings.TrimSuffix(strings.ToLower(r.Scope), "/")+"/")
}

func (s *Server) allows(action, scope string) bool {
	matches := func(pattern string) bool {
		if !strings.Contains(pattern, "*") {
			return strings.EqualFold(pattern, action)
		}
		// Azure's star also matches slashes, and that of path.Match does not.
		flat := func(text string) string { return strings.ToLower(strings.ReplaceAll(text, "/", ":")) }
		ok, _ := path.Match(flat(pattern), flat(action))
		return ok
	}
	return !s.denied[action] && slices.ContainsFunc(s.roles, func(r Role) bool {
		return r.covers(scope) && slices.ContainsFunc(r.Actions, matches) && !slices.ContainsFunc(r.NotActions, matches)
	})
}

// linkedActions holds the action that a write needs on each type of resource that its body names. Those for networks
// and identities are in Gardener's documented role, those for images are in users' reports of
// LinkedAuthorizationFailed, and the one for reservations is in Microsoft's list of actions. The two for sets are
// assumed.
var linkedActions = map[string]string{
	"subnets":                   "Microsoft.Network/virtualNetworks/subnets/join/action",
	"networkinterfaces":         "Microsoft.Network/networkInterfaces/join/action",
	"userassignedidentities":    "Microsoft.ManagedIdentity/userAssignedIdentities/assign/action",
	"capacityreservationgroups": "Microsoft.Compute/capacityReservationGroups/deploy/action",
	"availabilitysets":          "Microsoft.Compute/availabilitySets/write",
	"virtualmachinescalesets":   "Microsoft.Compute/virtualMachineScaleSets/write",
	"images":                    "Microsoft.Compute/images/read",
	"galleries/images":          "Microsoft.Compute/galleries/images/read",
	"galleries/versions":        "Microsoft.Compute/galleries/images/versions/read",
}

var linkedID = regexp.MustCompile(`"(/subscriptions/[^/"]+/resourcegroups/[^"]+/([^/"]+)/[^/"]+)"`)

// authorize reports whether the principal may make a request, and refuses the request if not.
func (s *Server) authorize(c *exchange) bool {
	scope := c.URL.Path
	// Resource Manager's page on asynchronous operations says that a role on the resource group is enough to poll.
	if c.route.kind == sim.Poll {
		scope = ""
	}
	if c.route.right != "" && !s.allows(c.route.right, scope) {
		c.refuse(sim.Denied, 0)
		return false
	}
	if c.route.kind != sim.Create && c.route.kind != sim.SettingWrite {
		return true
	}
	for _, link := range linkedID.FindAllStringSubmatch(strings.ToLower(string(c.body)), -1) {
		id, collection := link[1], link[2]
		// Taking an identity off is assumed to need no action on it.
		if strings.Contains(strings.ToLower(string(c.body)), link[0]+":null") {
			continue
		}
		if strings.Contains(id, "/galleries/") {
			collection = "galleries/" + collection
		}
		if action := linkedActions[collection]; action != "" && !s.allows(action, id) {
			c.fail(http.StatusForbidden, "LinkedAuthorizationFailed", fmt.Sprintf("The client '%s' has permission to perform action '%s' on scope '%s'; "+
				"however, it does not have permission to perform action '%s' on the linked scope(s) '%s'.", Client, c.route.right, c.id(), action, id))
			return false
		}
	}
	return true
}

// listPermissions has the shape that the API's specification gives for a resource group or a resource: one entry per
// role, in pages. It is assumed to work for a subscription too.
func (s *Server) listPermissions(c *exchange) {
	if scope := strings.TrimSuffix(c.URL.Path, permissionsSuffix); s.listTakesAction && !s.allows(permissionsRead, scope) {
		c.fail(http.StatusForbidden, "AuthorizationFailed", fmt.Sprintf(
			"The client '%s' does not have authorization to perform action '%s' over scope '%s' or the scope is invalid.", Client, permissionsRead, scope))
		return
	}
	entries := []fields{}
	for _, r := range s.roles {
		if r.covers(strings.TrimSuffix(c.URL.Path, permissionsSuffix)) {
			entry := fields{"actions": r.Actions, "notActions": slices.Concat(r.NotActions, slices.Sorted(maps.Keys(s.denied)))}
			if r.Condition != "" {
				entry["condition"] = r.Condition
			}
			entries = append(entries, entry)
		}
	}
	query := c.URL.Query()
	skip, _ := strconv.Atoi(query.Get("$skiptoken"))
	entries = entries[min(skip, len(entries)):]
	body := fields{"value": entries[:min(s.pageSize, len(entries))]}
	if len(entries) > s.pageSize {
		query.Set("$skiptoken", strconv.Itoa(skip+s.pageSize))
		body["nextLink"] = "https://" + c.Host + c.URL.EscapedPath() + "?" + query.Encode()
	}
	c.reply(http.StatusOK, body)
}
