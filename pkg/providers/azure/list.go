package azure

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/resourcegraph/armresourcegraph"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// ListMachines lists the cluster's VMs, and under their VM's name the NICs and disks that outlived one.
// MCM deletes whatever is listed and has no Machine.
func (p *Provider) ListMachines(ctx context.Context, req *mcm.ListMachinesRequest) (*mcm.ListMachinesResponse, error) {
	s, a, err := p.open(req.MachineClass, req.Secret)
	if err != nil {
		return nil, err
	}
	var found problems
	query := clusterQuery(s.ResourceGroup, s.identityKeys(&found))
	if err := found.err(); err != nil {
		return nil, err
	}
	machines := map[string]string{}
	for skipToken := ""; ; {
		var rows []graphRow
		if f := call("resource_graph_query", func() (err error) {
			rows, skipToken, err = a.queryPage(ctx, query, skipToken)
			return err
		}); f != nil {
			return nil, internal("list resource group "+s.ResourceGroup, f)
		}
		for _, row := range rows {
			if vm := s.owner(row); vm != "" {
				machines[s.providerID(vm)] = vm
			}
		}
		if skipToken == "" {
			return &mcm.ListMachinesResponse{MachineList: machines}, nil
		}
	}
}

type graphRow struct {
	Type      string `json:"type"`
	Name      string `json:"name"`
	ManagedBy string `json:"managedBy"`
}

// clusterQuery matches whole keys: KQL's has would take cluster a-b for cluster a. Paging needs the id.
func clusterQuery(group string, keys []string) string {
	lines := []string{
		"Resources",
		fmt.Sprintf("where type in~ (%s, %s, %s)", kql(resourceTypes[driver.VM]), kql(resourceTypes[driver.Disk]), kql(resourceTypes[driver.NIC])),
		"where resourceGroup =~ " + kql(group),
	}
	for _, key := range keys {
		lines = append(lines, "where isnotnull(tags["+kql(key)+"])")
	}
	return strings.Join(append(lines, "project id, type, name, managedBy", "order by id asc"), "\n| ")
}

// kql returns text as a string literal.
func kql(text string) string {
	return "'" + strings.NewReplacer(`\`, `\\`, `'`, `\'`, "\n", `\n`, "\r", `\r`, "\t", `\t`).Replace(text) + "'"
}

func (a *account) queryPage(ctx context.Context, query, skipToken string) (rows []graphRow, next string, err error) {
	resp, err := a.graph.Resources(ctx, armresourcegraph.QueryRequest{
		Subscriptions: []*string{&a.subscription},
		Query:         &query,
		Options:       &armresourcegraph.QueryRequestOptions{SkipToken: optional[string](skipToken)},
	}, nil)
	if err != nil {
		return nil, "", err
	}
	data, err := json.Marshal(resp.Data)
	if err != nil {
		return nil, "", err
	}
	err = json.Unmarshal(data, &rows)
	return rows, value(resp.SkipToken), err
}

// owner returns the name of the VM that a resource is or was made for, or nothing.
func (s *spec) owner(row graphRow) (vm string) {
	var suffixes []string
	switch {
	case strings.EqualFold(row.Type, resourceTypes[driver.VM]):
		return row.Name
	case strings.EqualFold(row.Type, resourceTypes[driver.NIC]):
		suffixes = []string{nicSuffix}
	// An attached disk is no leftover, and another class's "a-logs-0-data-disk" could pass for VM a-logs's.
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
