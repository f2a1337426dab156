package model

import (
	"time"

	"github.com/mcm-driver/mcm-driver/test/sim/awssim"
	"github.com/mcm-driver/mcm-driver/test/sim/azuresim"
	"github.com/mcm-driver/mcm-driver/test/sim/gcpsim"
)

// modes hold for a whole run. Most are what a real cloud may or may not do.
type modes struct {
	// plain runs have no policy and only the kind vm, like most clusters.
	plain bool
	// machines exist from the start, and launches come later. Azure's lists, which can be stale, take four machines.
	machines, launches int
	// floods says that the run has a flood, which takes as long as all its other steps.
	floods bool
	// holdsWrites lets the cloud accept a write and carry it out later.
	holdsWrites bool
	pageSize    int

	dryRunChecksTags, checksTokenLast bool

	azureCloud                                 string
	diskLag, diskOperationTime                 time.Duration
	editStaleCopies, deleteByName, noTagsReads bool
	slowPolls                                  int

	conflictsInOperations, disksInOrder bool
}

func (m *model) drawModes() {
	d := modes{
		plain: m.oneIn(6), machines: 1, launches: 1, floods: m.oneIn(10), holdsWrites: m.oneIn(2), pageSize: pick(m, 3, 50, 50, 50),
	}
	if m.oneIn(3) {
		d.machines, d.launches = 3, 1+m.random.IntN(2)
	}
	switch cloud := m.cloud.(type) {
	case *awssim.Server:
		d.dryRunChecksTags, d.checksTokenLast = m.oneIn(2), m.oneIn(2)
		cloud.SetPageSize(d.pageSize)
		cloud.SetDryRunChecksTags(d.dryRunChecksTags)
		cloud.SetChecksTokenLast(d.checksTokenLast)
	case *azuresim.Server:
		d.azureCloud = pick(m, azuresim.Public, azuresim.Public, azuresim.China, azuresim.Government)
		d.diskLag, d.slowPolls = pick(m, 0, 20*time.Millisecond, 5*time.Second), pick(m, 0, 0, 0, 2)
		d.diskOperationTime = pick(m, 0, 0, 1500*time.Millisecond)
		d.editStaleCopies, d.deleteByName, d.noTagsReads = m.oneIn(2), m.oneIn(2), m.oneIn(3)
		cloud.SetPageSize(d.pageSize)
		cloud.Play(d.azureCloud)
		cloud.SetDiskLag(d.diskLag)
		cloud.SetDiskOperationTime(d.diskOperationTime)
		cloud.SlowOperations(d.slowPolls)
		cloud.EditStaleCopies(d.editStaleCopies)
		cloud.DeleteByName(d.deleteByName)
		cloud.DenyPermission("Microsoft.Resources/tags/read", d.noTagsReads)
	case *gcpsim.Server:
		d.conflictsInOperations, d.disksInOrder = m.oneIn(2), m.oneIn(2)
		cloud.SetPageSize(d.pageSize)
		cloud.ConflictsInOperations(d.conflictsInOperations)
		cloud.NumberDisksInOrder(d.disksInOrder)
	}
	m.modes = d
	m.logf("modes: %+v", d)
}

// setRights gives or takes the right to write tags. Azure's VMs can be written without it, as under Gardener's role.
func (m *model) setRights(granted bool) {
	m.noRights = !granted
	switch cloud := m.cloud.(type) {
	case *awssim.Server:
		cloud.DenyAction("CreateTags", m.noRights)
		cloud.DenyAction("DeleteTags", m.noRights && m.oneIn(2))
	case *azuresim.Server:
		cloud.DenyPermission("Microsoft.Resources/tags/write", m.noRights)
	case *gcpsim.Server:
		cloud.DenyPermission("compute.instances.setLabels", m.noRights)
		cloud.DenyPermission("compute.disks.setLabels", m.noRights)
	}
	m.logf("the right to write tags: %t", granted)
}

func (m *model) isDenied(r resource) bool {
	return m.denied[r.name] || m.noRights && (m.name != "azure" || r.kind != instance)
}

// landAtOnce carries out the late writes. On Azure's disks they would otherwise start their operations only now, and
// undo each other by their stale copies, which no driver can help.
func (m *model) landAtOnce() {
	if cloud, ok := m.cloud.(*azuresim.Server); ok {
		cloud.EditStaleCopies(false)
		cloud.SetDiskOperationTime(0)
		defer cloud.EditStaleCopies(m.modes.editStaleCopies)
		defer cloud.SetDiskOperationTime(m.modes.diskOperationTime)
	}
	m.world.Land()
}
