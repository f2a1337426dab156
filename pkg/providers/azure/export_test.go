package azure

import (
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/providers/access"
)

// Needs returns the permissions in the table of operations.
func Needs() (needs []access.Need) {
	for _, op := range operations {
		for _, n := range op.needs {
			needs = append(needs, access.Need{Permission: n.permission, Uses: op.uses, When: n.when})
		}
	}
	return needs
}

// SettingsTable is the table of fields.
var SettingsTable = settingsTable

// Hurry shortens the pauses between tries.
func (p *Provider) Hurry() {
	p.waits.first, p.waits.longest = time.Millisecond, 20*time.Millisecond
	p.waits.poll, p.waits.diskOperation, p.waits.diskLag = 5*time.Millisecond, 5*time.Millisecond, 20*time.Millisecond
}

// FollowOperationsFor changes how long a write's operation is followed.
func (p *Provider) FollowOperationsFor(d time.Duration) {
	p.waits.operation = d
}
