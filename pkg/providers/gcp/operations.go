package gcp

import (
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/calls"
)

// Google counts calls per minute, and each quota is assumed to be 1,500. A burst and one minute's refill add up to
// that, so we stay within our share in any minute, wherever it starts.
var (
	readQuota  = []calls.Quota{{Name: "Compute Engine reads", Burst: 120, PerSecond: 23}}
	writeQuota = []calls.Quota{{Name: "Compute Engine writes", Burst: 120, PerSecond: 23}}
)

// operation is one kind of request to Google.
type operation struct {
	calls.Operation
	// route is the HTTP method, a space, and a pattern for the path after "/v1/projects/".
	route string
	// uses says which jobs fail without the Permission.
	uses []driver.Use
}

var (
	forLifecycle = []driver.Use{driver.ForLifecycle}
	forTagging   = []driver.Use{driver.ForTagging}
	forVolumes   = []driver.Use{driver.ForVolumes}
	forSettings  = []driver.Use{driver.ForSettings}
	forBothTags  = []driver.Use{driver.ForTagging, driver.ForVolumes}
	forMachines  = []driver.Use{driver.ForTagging, driver.ForSettings}
	forAllPasses = []driver.Use{driver.ForTagging, driver.ForVolumes, driver.ForSettings}
)

func unpaced(route, permission, metric string, uses []driver.Use) operation {
	return operation{calls.Operation{Permission: permission, Metric: metric}, route, uses}
}

func pacedRead(route, permission, metric string, uses []driver.Use) operation {
	return operation{calls.Operation{Permission: permission, Metric: metric, Quotas: readQuota}, route, uses}
}

func pacedWrite(route, permission, metric string, uses []driver.Use) operation {
	return operation{calls.Operation{Permission: permission, Metric: metric, Quotas: writeQuota, Writes: true}, route, uses}
}

func permissionTest(route string) operation {
	return pacedRead(route, "", "test_iam_permissions", nil)
}

var (
	// The lifecycle's operations have the upstream provider's metric names.
	insertInstance = unpaced("POST */zones/*/instances", "compute.instances.create", "instance_create", forLifecycle)
	deleteInstance = unpaced("DELETE */zones/*/instances/*", "compute.instances.delete", "instance_delete", forLifecycle)
	listCluster    = unpaced("GET */zones/*/instances", "compute.instances.list", "instance_list", forLifecycle)
	waitLifecycle  = unpaced("POST */zones/*/operations/*/wait", "compute.zoneOperations.get", "operations_get", forLifecycle)
	// A lookup that is denied falls back to a list, so the lifecycle works without this permission.
	lookUpInstance = unpaced("GET */zones/*/instances/*", "compute.instances.get", "instance_get", nil)

	listInstances     = pacedRead("GET */zones/*/instances", "compute.instances.list", "instance_list_labels", forMachines)
	getInstance       = pacedRead("GET */zones/*/instances/*", "compute.instances.get", "instance_get_labels", forMachines)
	setInstanceLabels = pacedWrite("POST */zones/*/instances/*/setLabels", "compute.instances.setLabels", "instance_set_labels", forTagging)
	setNetworkTags    = pacedWrite("POST */zones/*/instances/*/setTags", "compute.instances.setTags", "instance_set_tags", forTagging)
	listDisks         = pacedRead("GET */zones/*/disks", "compute.disks.list", "disk_list_labels", forMachines)
	listVolumes       = pacedRead("GET */aggregated/disks", "compute.disks.list", "volume_list_labels", forVolumes)

	// These serve zonal and regional disks alike.
	getDisk       = pacedRead("GET */*/*/disks/*", "compute.disks.get", "disk_get_labels", forAllPasses)
	setDiskLabels = pacedWrite("POST */*/*/disks/*/setLabels", "compute.disks.setLabels", "disk_set_labels", forBothTags)

	waitInZone   = pacedRead("POST */zones/*/operations/*/wait", "compute.zoneOperations.get", "operations_wait_labels", forAllPasses)
	waitInRegion = pacedRead("POST */regions/*/operations/*/wait", "compute.regionOperations.get", "operations_wait_labels", forVolumes)

	// A pool needs these only for the fields that it asks for, as settingsNeeds says.
	updateDisk    = pacedWrite("PATCH */zones/*/disks/*", "compute.disks.update", "disk_update", nil)
	setMetadata   = pacedWrite("POST */zones/*/instances/*/setMetadata", "compute.instances.setMetadata", "instance_set_metadata", nil)
	setScheduling = pacedWrite("POST */zones/*/instances/*/setScheduling", "compute.instances.setScheduling", "instance_set_scheduling", nil)

	// Only the permission check sends these.
	testOnProject        = permissionTest("POST *:testIamPermissions")
	testOnServiceAccount = permissionTest("POST -/serviceAccounts/*:testIamPermissions")
	testOnGlobalResource = permissionTest("POST */global/*/*/testIamPermissions")
	testOnLocalResource  = permissionTest("POST */*/*/*/*/testIamPermissions")
	getProjectPolicy     = permissionTest("POST *:getIamPolicy")
	getImage             = permissionTest("GET */global/images/*")
	getImageOfFamily     = permissionTest("GET */global/images/family/*")
)

// operations is the table of all requests that the provider can send. The permission check and the documentation
// are made from it, and the transport refuses a request that is not in it.
var operations = []operation{
	insertInstance, deleteInstance, listCluster, waitLifecycle, lookUpInstance,
	listInstances, getInstance, setInstanceLabels, setNetworkTags, listDisks, listVolumes, getDisk, setDiskLabels, waitInZone, waitInRegion,
	updateDisk, setMetadata, setScheduling,
	testOnProject, testOnServiceAccount, testOnGlobalResource, testOnLocalResource, getProjectPolicy, getImage, getImageOfFamily,
}

func isListedOperation(req *http.Request) bool {
	_, resource, _ := strings.Cut(req.URL.Path, "/v1/projects/")
	return slices.ContainsFunc(operations, func(op operation) bool {
		method, pattern, _ := strings.Cut(op.route, " ")
		matches, _ := path.Match(pattern, resource)
		return matches && method == req.Method
	})
}
