package azure

import (
	"context"
	"fmt"
	"strings"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// ListMachines lists the cluster's VMs, and under their VM's name the NICs and disks that outlived one.
// MCM deletes whatever is listed and has no Machine.
func (p *Provider) ListMachines(ctx context.Context, req *mcm.ListMachinesRequest) (*mcm.ListMachinesResponse, error) {
	s, group, err := p.open(req.MachineClass, req.Secret)
	if err != nil {
		return nil, err
	}
	var found problems
	query := clusterQuery(s.ResourceGroup, s.identityKeys(&found))
	if err := found.err(); err != nil {
		return nil, err
	}
	rows, f := group.query(ctx, query)
	if f != nil {
		return nil, internal("list resource group "+s.ResourceGroup, f)
	}
	// hasVM holds the names to list, and whether a VM is among the resources of each.
	hasVM := map[string]bool{}
	for _, row := range rows {
		// Another region's VM would be listed under a providerID that is not its Machine's.
		if name := s.owner(row); name != "" && region(row.Location) == region(s.Location) {
			hasVM[name] = hasVM[name] || strings.EqualFold(row.Type, resourceTypes[driver.VM])
		}
	}
	machines := map[string]string{}
	for name, listed := range hasVM {
		if !listed {
			// A tag on a NIC or disk must not get a VM deleted that is not tagged as this cluster's node itself.
			vm, err := group.find(ctx, vmAPI, name)
			if err != nil {
				return nil, err
			}
			if vm != nil && s.changedIdentity(vm.Tags) != "" {
				continue
			}
		}
		machines[s.providerID(name)] = name
	}
	return &mcm.ListMachinesResponse{MachineList: machines}, nil
}

// query reads all pages, and stops if a page token repeats. An incomplete list only delays the deletion of an orphan.
func (c *client) query(ctx context.Context, query string) (all []graphRow, _ *failure) {
	for skipToken, seen := "", map[string]bool{}; !seen[skipToken]; {
		seen[skipToken] = true
		var page graphPage
		if f := c.call(ctx, c.graphRequest(query, skipToken), &page); f != nil {
			return nil, f
		}
		all, skipToken = append(all, page.Data...), page.SkipToken
	}
	return all, nil
}

type graphPage struct {
	Data      []graphRow `json:"data"`
	SkipToken string     `json:"$skipToken"`
}

type graphRow struct {
	Type      string `json:"type"`
	Name      string `json:"name"`
	Location  string `json:"location"`
	ManagedBy string `json:"managedBy"`
}

// clusterQuery matches whole tag keys, because KQL's "has" would also find cluster a-b when asked for cluster a.
// Resource Graph pages only through results that include the id.
func clusterQuery(group string, keys []string) string {
	lines := []string{
		"Resources",
		fmt.Sprintf("where type in~ (%s, %s, %s)", kql(resourceTypes[driver.VM]), kql(resourceTypes[driver.Disk]), kql(resourceTypes[driver.NIC])),
		"where resourceGroup =~ " + kql(group),
	}
	for _, key := range keys {
		lines = append(lines, "where isnotnull(tags["+kql(key)+"])")
	}
	return strings.Join(append(lines, "project id, type, name, location, managedBy", "order by id asc"), "\n| ")
}

// kql returns text as a string literal.
func kql(text string) string {
	return "'" + strings.NewReplacer(`\`, `\\`, `'`, `\'`, "\n", `\n`, "\r", `\r`, "\t", `\t`).Replace(text) + "'"
}

func (c *client) graphRequest(query, skipToken string) request {
	var body struct {
		Subscriptions []string `json:"subscriptions"`
		Query         string   `json:"query"`
		Options       struct {
			SkipToken string `json:"$skipToken,omitempty"`
		} `json:"options"`
	}
	body.Subscriptions, body.Query, body.Options.SkipToken = []string{c.subscription}, query, skipToken
	return request{op: queryGraph, link: "/providers/Microsoft.ResourceGraph/resources?api-version=" + graphVersion, body: body}
}

// owner returns the name of the VM that a resource is or was made for, or nothing.
func (s *spec) owner(row graphRow) (vm string) {
	var suffixes []string
	switch {
	case strings.EqualFold(row.Type, resourceTypes[driver.VM]):
		return row.Name
	case strings.EqualFold(row.Type, resourceTypes[driver.NIC]):
		suffixes = []string{nicSuffix}
	// Attached disks are skipped. They are not orphans, and their names are ambiguous: "a-logs-0-data-disk" may be
	// the disk "logs" of VM a, or an unnamed disk of VM a-logs.
	case row.ManagedBy == "":
		suffixes = s.diskNames("")
	}
	for _, suffix := range suffixes {
		if name, ok := strings.CutSuffix(row.Name, suffix); ok {
			return name
		}
	}
	return ""
}
