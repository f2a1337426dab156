package azure

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/access"
)

// grant returns the Azure CLI commands that grant those denied permissions that have no other remedy, each on the scope
// where it is needed. The roles are custom ones, since every built-in role allows more.
func (k *check) grant(a *client, denied []driver.Permission) string {
	byScope := map[string][]driver.Permission{}
	for _, p := range denied {
		if id := a.scopeID(p.Scope); p.Remedy == "" {
			byScope[id] = append(byScope[id], p)
		}
	}
	var lines []string
	for _, id := range slices.Sorted(maps.Keys(byScope)) {
		actions := access.Names(byScope[id])
		// A custom role's name must be unique in the tenant.
		roleName := fmt.Sprintf("mcm-driver-%.4x", sha256.Sum256(fmt.Append(nil, id, actions)))
		definition, _ := json.Marshal(struct {
			Name, Description         string
			Actions, AssignableScopes []string
		}{roleName, "Permissions that mcm-driver needs", actions, []string{id}})
		commands := []string{
			"az role definition create --role-definition " + shellQuote(string(definition)),
			fmt.Sprintf("az role assignment create --assignee %s --role %s --scope %s", shellQuote(a.clientID), shellQuote(roleName), shellQuote(id)),
		}
		// Pasting the commands must not give access to a group just because a cluster's admin has named it.
		prefix := ""
		if k.unverified.Has(id) {
			prefix = "# "
			lines = append(lines, "# Only a PersistentVolume names the next resource group. Run its commands if the disks there belong to this cluster.")
		}
		for _, command := range commands {
			lines = append(lines, prefix+strings.ReplaceAll(command, "\n", "\n"+prefix))
		}
	}
	return strings.Join(lines, "\n")
}

func shellQuote(text string) string {
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
