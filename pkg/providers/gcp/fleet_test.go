package gcp_test

import (
	"maps"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

// fleet is the machines of one pool, with their ledgers.
type fleet struct {
	*fixture
	members []driver.Member
}

func (f *fixture) fleet(size int) *fleet {
	p := &fleet{fixture: f}
	for _, name := range f.addVMs(size) {
		p.members = append(p.members, driver.Member{Name: name, UID: name, ProviderID: "gce:///" + f.cloud.Project() + "/europe-west3-a/" + name})
	}
	return p
}

// retag runs passes until the ledgers hold the pool's tags, and counts the machines by their reason.
func (p *fleet) retag(pool labels) map[driver.Reason]int {
	template := &v1alpha1.Machine{}
	ask(template, pool)
	for {
		results := map[string]*driver.UpdateMachineResponse{}
		p.must(p.driver.UpdateMachines(p.Context(), &driver.UpdateMachinesRequest{
			Secret: p.secret,
			Pools:  []driver.Pool{{MachineClass: p.class, Labels: template.Spec.NodeTemplateSpec.Labels, Machines: p.members}},
		}, func(result driver.Result) { results[result.Subject] = result.UpdateMachineResponse }))
		reasons := map[driver.Reason]int{}
		for i, member := range p.members {
			result := results[member.Name]
			reasons[result.Reason]++
			if result.Ledger != "" {
				p.members[i].Ledger = result.Ledger
			}
		}
		if reasons[driver.LedgerNeeded] == 0 {
			return reasons
		}
	}
}

func TestEditCostsOneWritePerResourceAndOneWaitPerVM(t *testing.T) {
	f := unpaced(t)
	const size = 40
	pool := f.fleet(size)
	idle := map[string]int{"instances.list": 1, "disks.list": 1}
	edit := map[string]int{"instances.setLabels": size, "zoneOperations.wait": size, "disks.setLabels": 2 * size}
	maps.Copy(edit, idle)
	for _, step := range []struct {
		name  string
		tags  labels
		calls map[string]int
	}{
		{"new label", labels{"env": "qa"}, edit},
		{"new value", labels{"env": "prod"}, edit},
		{"rename", labels{"stage": "prod"}, edit},
		{"sweep", labels{"stage": "prod"}, idle},
		{"removal", nil, edit},
	} {
		equal(f, step.name, pool.retag(step.tags), map[driver.Reason]int{driver.Synced: size})
		equal(f, "calls for the "+step.name, f.calls(), step.calls)
		for _, r := range f.world.All() {
			equal(f, r.ID, []string{r.Tags["env"], r.Tags["stage"]}, []string{step.tags["env"], step.tags["stage"]})
		}
	}
}

func TestEditGoesOnWhenAClosedQuotaRefills(t *testing.T) {
	f := unpaced(t)
	f.cloud.SetQuotas(10, 300*time.Millisecond)
	equal(f, "reasons", f.fleet(8).retag(labels{"env": "qa"}), map[driver.Reason]int{driver.Synced: 8})
	for _, r := range f.world.All() {
		equal(f, "writes that reached "+r.ID, r.Version, 1)
	}
}

func TestLostVMFailsOnlyItself(t *testing.T) {
	f := parallel(t)
	pool := f.fleet(4)
	f.cloud.RemoveVM(pool.members[0].Name)
	equal(f, "reasons", pool.retag(labels{"env": "qa"}), map[driver.Reason]int{driver.Synced: 3, driver.VMNotFound: 1})
	equal(f, "writes", f.world.Counts().Of(sim.TagWrite), 9)
}

func TestSpentTagQuotaDelaysNoCreateOrDelete(t *testing.T) {
	t.Parallel()
	// This share allows one read, and the next in twelve hours.
	f := newFixture(t, func(o *providers.Options) { o.QuotaShare = 1e-6 })
	f.adopt("node-a", nil)
	f.ends(f.observe().Unread, driver.Pending, "the rate limit on Compute Engine reads")
	f.launch("new", nil)
	f.must(f.delete("node-a"))
}
