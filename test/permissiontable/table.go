// Package permissiontable renders the permissions that a provider needs, for the tests that compare them with the docs.
package permissiontable

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/access"
)

// Markdown returns the table of permissions that a provider's page in docs/ must contain. Permissions with the
// same uses and condition share a row.
func Markdown(needs []access.Need) string {
	type condition struct{ permission, when string }
	uses := map[condition][]driver.Use{}
	for _, need := range needs {
		c := condition{need.Permission, need.When}
		uses[c] = access.Uses(uses[c], need.Uses)
	}
	type row struct{ uses, when string }
	permissions := map[row][]string{}
	for c, all := range uses {
		names := make([]string, len(all))
		for i, use := range all {
			names[i] = string(use)
		}
		r := row{strings.Join(names, ", "), c.when}
		permissions[r] = append(permissions[r], c.permission)
	}
	var table strings.Builder
	table.WriteString("| Needed for | When | Permissions |\n|---|---|---|\n")
	for _, r := range slices.SortedFunc(maps.Keys(permissions), func(a, b row) int {
		return cmp.Or(cmp.Compare(a.uses, b.uses), cmp.Compare(a.when, b.when))
	}) {
		slices.Sort(permissions[r])
		fmt.Fprintf(&table, "| %s | %s | `%s` |\n", r.uses, cmp.Or(r.when, "Always"), strings.Join(permissions[r], "`, `"))
	}
	return table.String()
}
