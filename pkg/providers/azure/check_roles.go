package azure

import (
	"context"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// permissionsRead is the action that the list of permissions may take.
const permissionsRead = "Microsoft.Authorization/permissions/read"

// role is one entry in Azure's list of the caller's permissions on a scope. It stands for one role assignment.
type role struct {
	Actions, NotActions []string
	Condition           string
}

var resourceIDForm = regexp.MustCompile(`^/(?i:subscriptions)(/[^/]*[^/.])+$`)

// isResourceID refuses a text that is no ID, or that has a path segment which would lead a request somewhere else.
func isResourceID(id string) bool {
	return resourceIDForm.MatchString(id)
}

// roles reads all pages of the caller's permissions on a scope.
func (k *check) roles(ctx context.Context, g *resourceGroup, id string) (all []role, _ error) {
	seen := sets.New("")
	for link := idLink(id+"/providers/Microsoft.Authorization/permissions", permissionsVersion); !seen.Has(link); {
		seen.Insert(link)
		var page struct {
			Value    []role
			NextLink string
		}
		if err := k.ask(ctx, g, listPermissions.at(link), &page); err != nil {
			return nil, err
		}
		all, link = append(all, page.Value...), page.NextLink
	}
	return all, nil
}

// lookUp decides a permission from the caller's roles on a scope. One role that allows it is enough, because a
// role's notActions do not affect the others.
func (k *check) lookUp(ctx context.Context, g *resourceGroup, permission, id string) verdict {
	if !isResourceID(id) {
		return verdict{access: driver.Unanswered, detail: "the class gives this as a resource ID, but it is not one"}
	}
	roles, err := k.roles(ctx, g, id)
	if f, ok := errors.AsType[*failure](err); ok && f.status == http.StatusForbidden {
		return verdict{driver.NotTestable, "Azure does not list the credentials' permissions here (" + f.code + ")",
			"Add the action " + permissionsRead + " to a role of theirs on this scope or above it; only the check uses it"}
	}
	if err != nil {
		return verdict{access: driver.Unanswered, detail: "cannot list the credentials' permissions: " + driver.AsError(explain(noPermission, err)).Message}
	}
	v := verdict{access: driver.Denied, detail: "no role of the credentials allows this action here"}
	for _, r := range roles {
		switch {
		case !anyMatches(r.Actions, permission) || anyMatches(r.NotActions, permission):
		case r.hasConditionOn(permission):
			v = verdict{driver.NotTestable, "a role allows this action under a condition, which Azure evaluates only for a real request",
				"Verify that the condition covers the cluster's resources, or assign a role without one"}
		default:
			return verdict{access: driver.Granted}
		}
	}
	return v
}

var conditionAction = regexp.MustCompile(`(?i)ActionMatches\{'([^']*)'\}`)

// hasConditionOn reports whether the role's condition may restrict a permission. A condition usually names the
// actions that it restricts. One that names none may restrict any.
func (r role) hasConditionOn(permission string) bool {
	var actions []string
	for _, match := range conditionAction.FindAllStringSubmatch(r.Condition, -1) {
		actions = append(actions, match[1])
	}
	return r.Condition != "" && (len(actions) == 0 || anyMatches(actions, permission))
}

// anyMatches compares as Azure does: case is ignored, and a star stands for any text, slashes included.
func anyMatches(patterns []string, permission string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		if !strings.Contains(pattern, "*") {
			return strings.EqualFold(pattern, permission)
		}
		matched, _ := regexp.MatchString("(?i)^"+strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*")+"$", permission)
		return matched
	})
}
