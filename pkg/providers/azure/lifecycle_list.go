package azure

import (
	"context"
	"fmt"
	"maps"
	"slices"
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
	query := group.clusterQuery(s.identityKeys(&found))
	if err := found.err(); err != nil {
		return nil, err
	}
	rows, err := query.run(ctx, group.askGraph)
	if err != nil {
		return nil, internal("list resource group "+s.ResourceGroup, asFailure(err))
	}
	// hasVM holds the names to list, and whether a VM is among the resources of each.
	hasVM := map[string]bool{}
	for _, row := range rows {
		// Another region's VM would be listed under a providerID that is not its Machine's.
		if name := s.owner(row); name != "" && region(row.Location) == region(s.Location) {
			hasVM[name] = hasVM[name] || strings.EqualFold(row.Type, resourceTypes[driver.Instance])
		}
	}
	machines := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(hasVM)) {
		if !hasVM[name] {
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

// clusterQuery matches whole tag keys, because KQL's "has" would also find cluster a-b when asked for cluster a.
func (s scope) clusterQuery(keys []string) graphQuery {
	lines := []string{
		fmt.Sprintf("where type in~ (%s, %s, %s)", kql(resourceTypes[driver.Instance]), kql(resourceTypes[driver.Disk]), kql(resourceTypes[driver.NIC])),
		"where resourceGroup =~ " + kql(s.group),
	}
	for _, key := range keys {
		lines = append(lines, "where isnotnull(tags["+kql(key)+"])")
	}
	return graphQuery{subscriptions: []string{s.subscription}, clauses: append(lines, "project id, type, name, location, managedBy")}
}

// owner returns the name of the VM that a resource is or was made for, or nothing.
func (s *spec) owner(row graphRow) (vm string) {
	var suffixes []string
	switch {
	case strings.EqualFold(row.Type, resourceTypes[driver.Instance]):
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
