package azure

import (
	"fmt"
	"net/http"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/calls"
)

// These API versions are served in every cloud. The one for VMs is recent enough to have ETags, and older than
// 2025-11-01, from which a VM without a securityProfile may default to Secure Boot.
const (
	computeVersion     = "2025-04-01"
	diskVersion        = "2023-04-02"
	networkVersion     = "2023-05-01"
	tagsVersion        = "2021-04-01"
	graphVersion       = "2022-10-01"
	agreementVersion   = "2021-01-01"
	permissionsVersion = "2022-04-01"
)

// These permissions are needed by several operations each.
const (
	vmRead            = "Microsoft.Compute/virtualMachines/read"
	vmWrite           = "Microsoft.Compute/virtualMachines/write"
	vmOperationRead   = "Microsoft.Compute/locations/operations/read"
	identityAssign    = "Microsoft.ManagedIdentity/userAssignedIdentities/assign/action"
	reservationDeploy = "Microsoft.Compute/capacityReservationGroups/deploy/action"
	diskRead          = "Microsoft.Compute/disks/read"
	diskOperationRead = "Microsoft.Compute/locations/diskOperations/read"
	nicRead           = "Microsoft.Network/networkInterfaces/read"
	tagsRead          = "Microsoft.Resources/tags/read"
	tagsWrite         = "Microsoft.Resources/tags/write"
	agreements        = "Microsoft.MarketplaceOrdering/offertypes/publishers/offers/plans/agreements"

	// noPermission is for the requests that no action of their own guards. Polls of Network's operations are taken
	// to be among them, because the role that Gardener documents has no action for those.
	noPermission = ""
)

var (
	lifecycle         = []driver.Use{driver.ForLifecycle}
	tagging           = []driver.Use{driver.ForTagging}
	taggingAndVolumes = []driver.Use{driver.ForTagging, driver.ForVolumes}
)

// api holds the operations on one kind of resource.
type api struct {
	kind    driver.Kind
	version string
	// find, create and remove belong to the machine's lifecycle, and never wait for a rate limit.
	find, create, remove *operation
	// The others serve tagging. update is the Tags API's write, and poll follows it until it ends.
	get, list, update, poll *operation
}

// This is every request that the provider sends to Resource Manager. CheckAccess tests the permissions in it.
var (
	vmAPI = &api{
		kind: driver.Instance, version: computeVersion,
		find: define(http.MethodGet, "virtual_machine_get", vmRead, lifecycle, vmGets),
		create: define(http.MethodPut, "virtual_machine_create", vmWrite, lifecycle).
			also(vmOperationRead, always).
			also("Microsoft.Network/networkInterfaces/join/action", always).
			also(identityAssign, onIdentity).
			also("Microsoft.Compute/availabilitySets/write", onAvailabilitySet).
			also("Microsoft.Compute/virtualMachineScaleSets/write", onScaleSet).
			also(reservationDeploy, onCapacityReservation).
			alsoReadsImages(),
		remove: define(http.MethodDelete, "virtual_machine_delete", "Microsoft.Compute/virtualMachines/delete", lifecycle).
			also(vmOperationRead, always),
		get:    define(http.MethodGet, "tag_virtual_machine_get", vmRead, tagging, vmGets),
		list:   define(http.MethodGet, "tag_virtual_machine_list", vmRead, tagging, vmLists),
		update: define(http.MethodPatch, "tags_update", tagsWrite, tagging, vmUpdates),
		poll:   define(http.MethodGet, "tag_operation_get", vmOperationRead, tagging, polls),
	}
	diskAPI = &api{
		kind: driver.Disk, version: diskVersion,
		create: define(http.MethodPut, "disk_create", "Microsoft.Compute/disks/write", lifecycle).
			only(withImageDisks).
			also(diskOperationRead, always).
			alsoReadsImages(),
		remove: define(http.MethodDelete, "disk_delete", "Microsoft.Compute/disks/delete", lifecycle).
			also(diskOperationRead, always),
		get:    define(http.MethodGet, "tag_disk_get", diskRead, taggingAndVolumes),
		list:   define(http.MethodGet, "tag_disk_list", diskRead, taggingAndVolumes),
		update: define(http.MethodPatch, "tags_update", tagsWrite, taggingAndVolumes, diskWrites, diskWritesLong),
		poll:   define(http.MethodGet, "tag_operation_get", diskOperationRead, taggingAndVolumes, polls),
	}
	nicAPI = &api{
		kind: driver.NIC, version: networkVersion,
		find: define(http.MethodGet, "nic_get", nicRead, lifecycle, networkReads),
		create: define(http.MethodPut, "nic_create", "Microsoft.Network/networkInterfaces/write", lifecycle).
			also("Microsoft.Network/virtualNetworks/subnets/join/action", onSubnet),
		remove: define(http.MethodDelete, "nic_delete", "Microsoft.Network/networkInterfaces/delete", lifecycle),
		get:    define(http.MethodGet, "tag_nic_get", nicRead, tagging, networkReads),
		list:   define(http.MethodGet, "tag_nic_list", nicRead, tagging, networkReads),
		update: define(http.MethodPatch, "tags_update", tagsWrite, tagging, networkWrites),
		poll:   define(http.MethodGet, "tag_operation_get", noPermission, tagging, networkReads),
	}

	getTags = define(http.MethodGet, "tags_get", tagsRead, taggingAndVolumes)
	// patchVM has no use listed, because it is only a fallback for credentials that lack tagsWrite.
	patchVM  = define(http.MethodPatch, "tag_virtual_machine_patch", vmWrite, nil, vmUpdates)
	changeVM = define(http.MethodPatch, "setting_virtual_machine_patch", vmWrite, []driver.Use{driver.ForSettings}, vmUpdates).
			only(withSettings).
			also(vmRead, withSettings).
			also(identityAssign, onChangedIdentity).
			also(reservationDeploy, onChangedReservation)

	getSubnet = define(http.MethodGet, "subnet_get", "Microsoft.Network/virtualNetworks/subnets/read", lifecycle, networkReads).only(onSubnet)
	getImage  = define(http.MethodGet, "virtual_machine_image_get",
		"Microsoft.Compute/locations/publishers/artifacttypes/offers/skus/versions/read", lifecycle).only(withMarketplaceImage)
	getTerms = define(http.MethodGet, "market_place_agreement_get", agreements+"/read", lifecycle).only(withPurchasePlan)
	putTerms = define(http.MethodPut, "market_place_agreement_create", agreements+"/write", lifecycle).only(withOpenTerms)
	// Resource Graph silently leaves out the resources that the credentials may not read.
	queryGraph = define(http.MethodPost, "resource_graph_query", noPermission, lifecycle, graphQueries).
			also(vmRead, always).also(diskRead, always).also(nicRead, always)

	listPermissions = define(http.MethodGet, "permissions_list", noPermission, nil)
)

func apiOf(kind driver.Kind) (*api, error) {
	switch kind {
	case driver.Instance:
		return vmAPI, nil
	case driver.Disk, driver.Volume:
		return diskAPI, nil
	case driver.NIC:
		return nicAPI, nil
	}
	return nil, driver.Refusal(driver.CloudError, fmt.Sprintf("Azure has no resources of the kind %q", kind))
}

// operation is one kind of request. A request takes its HTTP method from its operation, so none can be sent without one.
type operation struct {
	calls.Operation
	method string
	uses   []driver.Use
	// needs holds the operation's own permission, then those for the resources that it links to and for its polls.
	needs []need
}

// need is a permission, and when and where a class needs it.
type need struct {
	permission string
	condition
}

// operations holds all that define has returned.
var operations []*operation

// define adds an operation to the table. It draws on Resource Manager's bucket first, and then on those of the
// service behind it. The only POST is a query, so it counts as a read.
func define(method, metric, permission string, uses []driver.Use, service ...calls.Quota) *operation {
	writes, manager := method != http.MethodGet && method != http.MethodPost, armReads
	if writes {
		manager = armWrites
	}
	op := &operation{
		Operation: calls.Operation{Metric: metric, Permission: permission, Quotas: append([]calls.Quota{manager}, service...), Writes: writes},
		method:    method,
		uses:      uses,
	}
	if permission != noPermission {
		op.also(permission, always)
	}
	operations = append(operations, op)
	return op
}

// only sets the condition of the operation's own permission.
func (op *operation) only(c condition) *operation {
	op.needs[0].condition = c
	return op
}

func (op *operation) also(permission string, c condition) *operation {
	op.needs = append(op.needs, need{permission, c})
	return op
}

// alsoReadsImages adds the permission to read each type of image that a class can name by its resource ID.
func (op *operation) alsoReadsImages() *operation {
	for _, imageType := range []string{"Microsoft.Compute/images", "Microsoft.Compute/galleries/images", "Microsoft.Compute/galleries/images/versions"} {
		op.also(imageType+"/read", onImages(imageType))
	}
	return op
}
