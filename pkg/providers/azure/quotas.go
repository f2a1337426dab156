package azure

import (
	"slices"

	"github.com/mcm-driver/mcm-driver/pkg/cloud/quota"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// Every call draws on one of Resource Manager's buckets and on those of the service behind it.
var (
	armReads  = quota.Quota{Name: "Resource Manager reads", Burst: 250, PerSecond: 25}
	armWrites = quota.Quota{Name: "Resource Manager writes", Burst: 200, PerSecond: 10}

	vmGets    = quota.Quota{Name: "VM reads", Burst: 24000, PerSecond: 8000.0 / 60}
	vmLists   = quota.Quota{Name: "VM lists", Burst: 900, PerSecond: 300.0 / 60}
	vmUpdates = quota.Quota{Name: "VM updates", Burst: 1500, PerSecond: 500.0 / 60}
	polls     = quota.Quota{Name: "operation polls", Burst: 15000, PerSecond: 5000.0 / 60}

	diskWrites     = quota.Quota{Name: "disk writes", Burst: 1000, PerSecond: 1000.0 / 180}
	diskWritesLong = quota.Quota{Name: "disk writes per half hour", Burst: 8000, PerSecond: 8000.0 / 1800}

	networkReads  = quota.Quota{Name: "network reads", Burst: 10000, PerSecond: 10000.0 / 300}
	networkWrites = quota.Quota{Name: "network writes", Burst: 1000, PerSecond: 1000.0 / 300}
)

// request is one kind of tag call.
type request struct {
	// service labels its metrics.
	service string
	// right is the permission that it needs.
	right string
	costs []quota.Quota
}

var (
	gets = map[driver.Kind]request{
		driver.VM:   {"tag_virtual_machine_get", right(driver.VM, "read"), []quota.Quota{armReads, vmGets}},
		driver.Disk: {"tag_disk_get", right(driver.Disk, "read"), []quota.Quota{armReads}},
		driver.NIC:  {"tag_nic_get", right(driver.NIC, "read"), []quota.Quota{armReads, networkReads}},
	}
	lists = map[driver.Kind]request{
		driver.VM:   {"tag_virtual_machine_list", right(driver.VM, "read"), []quota.Quota{armReads, vmLists}},
		driver.Disk: {"tag_disk_list", right(driver.Disk, "read"), []quota.Quota{armReads}},
		driver.NIC:  {"tag_nic_list", right(driver.NIC, "read"), []quota.Quota{armReads, networkReads}},
	}
	// A PATCH is only sent when the Tags API was refused, so either right would do.
	patches = map[driver.Kind]request{
		driver.VM:   {"tag_virtual_machine_patch", tagsWrite + " or " + right(driver.VM, "write"), []quota.Quota{armWrites, vmUpdates}},
		driver.Disk: {"tag_disk_patch", tagsWrite + " or " + right(driver.Disk, "write"), []quota.Quota{armWrites, diskWrites, diskWritesLong}},
		driver.NIC:  {"tag_nic_patch", tagsWrite + " or " + right(driver.NIC, "write"), []quota.Quota{armWrites, networkWrites}},
	}
	poll = request{"tag_operation_get", "Microsoft.Compute/locations/operations/read", []quota.Quota{armReads, polls}}
)

const tagsWrite = "Microsoft.Resources/tags/write"

func right(kind driver.Kind, verb string) string {
	return resourceTypes[kind] + "/" + verb
}

// tagsUpdate costs what a PATCH does, since Resource Manager may pass it on as one.
func tagsUpdate(kind driver.Kind) request {
	return request{"tags_update", tagsWrite, patches[kind].costs}
}

func readThenWrite(kind driver.Kind) []quota.Quota {
	return slices.Concat(gets[kind].costs, patches[kind].costs)
}
