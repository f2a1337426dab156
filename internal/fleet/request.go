package fleet

import (
	"unique"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
)

// maxRequestBytes keeps a request well within the 16 MiB of a gRPC message.
const maxRequestBytes = 8 << 20

// Member is a Machine to include in a request, with its Input and the ledger to send. Its class must exist.
type Member struct {
	Machine *v1alpha1.Machine
	Input   Input
	Ledger  string
	// Cleared is as in driver.Member.
	Cleared []settings.Item
}

func (m Member) pool() driver.Pool {
	if m.Input.Settings {
		labels, annotations := settingsEntries(m.Machine)
		return driver.Pool{MachineClass: m.Input.Class.Object, Labels: labels, Annotations: annotations}
	}
	labels, annotations := tagEntries(m.Machine, m.Input.Policy)
	return driver.Pool{MachineClass: m.Input.Class.Object, Labels: labels, Annotations: annotations}
}

func (m Member) inPool() driver.Member {
	member := driver.Member{Name: m.Machine.Name, UID: string(m.Machine.UID), ProviderID: m.Input.ProviderID, Ledger: m.Ledger, Paused: m.Input.Paused}
	if m.Input.Settings {
		member.Ledger, member.SettingsLedger, member.Cleared = "", m.Ledger, m.Cleared
	}
	return member
}

// Request returns the request for this machine alone.
func (m Member) Request() *driver.UpdateMachineRequest {
	pool := m.pool()
	return &driver.UpdateMachineRequest{
		Machine: pool.Machine(m.inPool()), MachineClass: pool.MachineClass, Secret: m.Input.Class.Secret, Policy: m.Input.Policy,
		Settings: m.Input.Settings, Cleared: m.Cleared,
	}
}

// Requests returns one request per account, or more if one would be too large. The members must have the same policy, and
// all be about tags or all about settings.
func Requests(members []Member) (requests []*driver.UpdateMachinesRequest) {
	type poolKey struct {
		class    *Class
		template unique.Handle[string]
	}
	type openRequest struct {
		*driver.UpdateMachinesRequest
		pools map[poolKey]int
		bytes int
	}
	open := map[Account]*openRequest{}
	for _, m := range members {
		class := m.Input.Class
		req := open[class.Account]
		if req == nil || req.bytes > maxRequestBytes {
			req = &openRequest{pools: map[poolKey]int{}}
			req.UpdateMachinesRequest = &driver.UpdateMachinesRequest{Secret: class.Secret, Policy: m.Input.Policy, Settings: m.Input.Settings}
			open[class.Account], requests = req, append(requests, req.UpdateMachinesRequest)
		}
		key := poolKey{class, m.Input.template}
		if _, ok := req.pools[key]; !ok {
			req.pools[key], req.Pools = len(req.Pools), append(req.Pools, m.pool())
			req.bytes += len(class.Object.ProviderSpec.Raw) + len(key.template.Value())
		}
		pool, member := &req.Pools[req.pools[key]], m.inPool()
		pool.Machines = append(pool.Machines, member)
		req.bytes += len(member.Name) + len(member.UID) + len(member.ProviderID) + len(m.Ledger)
		for _, item := range m.Cleared {
			req.bytes += len(item)
		}
	}
	return requests
}
