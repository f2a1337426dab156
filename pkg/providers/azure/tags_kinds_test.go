package azure_test

import (
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

func TestEachKindStartsWithItsOwnTagsWhereAzureAllows(t *testing.T) {
	f := setup(t)
	f.set("properties.storageProfile.dataDisks", imageDisk)
	m := newMachine("vm", nil)
	m.Spec.NodeTemplateSpec.Annotations = kv{
		tags.MapAnnotation:            `{"tier": "any"}`,
		tags.Instance.MapAnnotation(): `{"patch": "weekly", "tier": "compute"}`,
		tags.Disk.MapAnnotation():     `{"backup": "daily"}`,
		tags.NIC.MapAnnotation():      `{"flow-logs": "on"}`,
	}
	f.wantReason(m, driver.Pending)
	f.must(f.create(m))
	// The order is VM, OS disk, data disk, NIC. The OS disk is made with the VM, and the data disk by its own request.
	f.wantValues("vm", "patch", "weekly", "weekly", absent, absent)
	f.wantValues("vm", "tier", "compute", "compute", "any", "any")
	f.wantValues("vm", "backup", absent, absent, "daily", absent)
	f.wantValues("vm", "flow-logs", absent, absent, absent, "on")

	f.syncTogether(m)
	f.wantValues("vm", "patch", "weekly", absent, absent, absent)
	f.wantValues("vm", "tier", "compute", "any", "any", "any")
	f.wantValues("vm", "backup", absent, "daily", "daily", absent)
}
