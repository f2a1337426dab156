package azure

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// A providerID holds only a VM's region and name. Its group, subscription and cluster come from the class and its
// Secret, which can be edited. So before a VM is called gone, it is looked for wherever the credentials may read.
// What is found there is never touched, since it may be another cluster's VM of the same name.

// namesPerQuery keeps a query's text short.
const namesPerQuery = 100

// ifNotOurs ends the refusal of a deletion. A Machine without a providerID has no claim on another cluster's VM.
const ifNotOurs = ". If that VM is another cluster's, clear the Machine's spec.providerID"

// namesakes returns the VMs of these names in all groups and subscriptions.
func namesakes(ctx context.Context, ask graphAsker, names []string) (all []graphRow, _ error) {
	for some := range slices.Chunk(names, namesPerQuery) {
		literals := make([]string, len(some))
		for i, name := range some {
			literals[i] = kql(name)
		}
		rows, err := graphQuery{clauses: []string{
			"where type =~ " + kql(resourceTypes[driver.Instance]),
			"where name in~ (" + strings.Join(literals, ", ") + ")",
			"project id, name, location, tags",
		}}.run(ctx, ask)
		if err != nil {
			return nil, err
		}
		all = append(all, rows...)
	}
	return all, nil
}

// elsewhere says where a VM is that the group lacks, or nothing if no namesake can be it. With a providerID that is a
// VM of any cluster in that region, since the class's cluster key may have been edited too. Without one, it is a VM
// of the class's cluster.
func (s scope) elsewhere(namesakes []graphRow, class *spec, name, providerID string) string {
	for _, vm := range namesakes {
		if !strings.EqualFold(vm.Name, name) {
			continue
		}
		id, err := arm.ParseResourceID(vm.ID)
		// Resource Graph still shows the group's own VM for a while after its deletion.
		if err != nil || strings.EqualFold(vm.ID, s.id(vmAPI, name)) {
			continue
		}
		own, other := class.clusterKeys(vm.Tags)
		if providerID == "" && own > 0 || own+other > 0 && region(vm.Location) == regionIn(providerID) {
			return fmt.Sprintf("VM %s is not in resource group %s of subscription %s, but in resource group %s of subscription %s; "+
				"undo the edit of the class's resourceGroup or of its Secret", name, s.group, s.subscription, id.ResourceGroupName, id.SubscriptionID)
		}
	}
	return ""
}

// checkGone returns an error unless a VM that the class's group lacks is nowhere else either.
func (m *machine) checkGone(ctx context.Context) error {
	rows, err := namesakes(ctx, m.askGraph, []string{m.name})
	if err != nil {
		return internal("look for VM "+m.name+" outside resource group "+m.group, asFailure(err))
	}
	providerID, remedy := "", ""
	if m.launched {
		providerID, remedy = m.providerID, ifNotOurs
	}
	if where := m.elsewhere(rows, m.spec, m.name, providerID); where != "" {
		return driver.Errorf(codes.FailedPrecondition, "%s%s", where, remedy)
	}
	return nil
}
