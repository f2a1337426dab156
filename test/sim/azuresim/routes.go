package azuresim

import (
	"net/http"
	"strings"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

var (
	armReads   = sim.Quota{Name: "ARM reads", Burst: 250, PerSecond: 25}
	armWrites  = sim.Quota{Name: "ARM writes", Burst: 200, PerSecond: 10}
	armDeletes = sim.Quota{Name: "ARM deletes", Burst: 200, PerSecond: 10}

	vmCreates = perMinute("VM creates", 1500, 500)
	vmUpdates = perMinute("VM updates", 1500, 500)
	vmDeletes = perMinute("VM deletes", 1500, 500)
	vmGets    = perMinute("VM reads", 24000, 8000)
	vmLists   = perMinute("VM lists", 900, 300)
	polls     = perMinute("polls", 15000, 5000)

	// Each VM has these to itself, by Compute's documented limits. A 429 shows their names.
	oneVMCreates = perMinute("PutVM", 12, 4)
	oneVMUpdates = perMinute("UpdateVM", 12, 4)
	oneVMDeletes = perMinute("DeleteVM", 12, 4)
	oneVMGets    = perMinute("LowCostGet", 36, 12)

	diskWrites     = perMinute("disk writes in 3 minutes", 1000, 1000.0/3)
	diskWritesLong = perMinute("disk writes in 30 minutes", 8000, 8000.0/30)
	networkWrites  = perMinute("network writes", 1000, 1000.0/5)
	networkReads   = perMinute("network reads", 10000, 10000.0/5)
	graphQueries   = sim.Quota{Name: "Resource Graph queries", Burst: 15, PerSecond: 3}
)

func perMinute(name string, burst int, refill float64) sim.Quota {
	return sim.Quota{Name: name, Burst: burst, PerSecond: refill / 60}
}

var resourceTypes = [...]string{
	sim.VM:   "Microsoft.Compute/virtualMachines",
	sim.Disk: "Microsoft.Compute/disks",
	sim.NIC:  "Microsoft.Network/networkInterfaces",
}

// route is one API action.
type route struct {
	pattern string
	kind    sim.CallKind
	action  string
	// right is what a refusal names.
	right  string
	quotas []sim.Quota
	// perResource is a bucket of which each resource has its own. Routes that name the same one share it.
	perResource sim.Quota
	apply       func(*exchange)
}

const (
	subscriptionPath = "/subscriptions/{subscription}"
	groupPath        = subscriptionPath + "/resourcegroups/{group}"

	// vmUpdate is a tag write or a setting write, as its body shows.
	vmUpdate = "VirtualMachines.Update"
)

func (s *Server) router() http.Handler {
	mux := http.NewServeMux()
	for _, r := range s.routes() {
		mux.HandleFunc(r.pattern, func(w http.ResponseWriter, req *http.Request) { s.serve(w, req, r) })
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, req *http.Request) {
		s.serve(w, req, route{kind: sim.Other, action: "Unknown", apply: func(c *exchange) {
			c.fail(http.StatusBadRequest, "InvalidResourceType", "The simulator has no "+c.Method+" "+c.URL.Path)
		}})
	})
	permissions := route{kind: sim.Read, action: "Permissions.List", quotas: []sim.Quota{armReads}, apply: s.listPermissions}
	// Paths match in any case. RequestURI keeps the caller's spelling.
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		req.URL.RawPath, req.URL.Path = strings.ToLower(req.URL.EscapedPath()), strings.ToLower(req.URL.Path)
		// Any scope can come before this suffix, which a ServeMux pattern cannot express.
		if scope, ok := strings.CutSuffix(req.URL.Path, permissionsSuffix); ok && req.Method == http.MethodGet {
			segments := append(strings.Split(scope, "/"), "", "", "", "")
			req.SetPathValue("subscription", segments[2])
			req.SetPathValue("group", segments[4])
			s.serve(w, req, permissions)
			return
		}
		mux.ServeHTTP(w, req)
	})
}

func (s *Server) routes() []route {
	const (
		imagePath = subscriptionPath + "/providers/microsoft.compute/locations/{location}/publishers/{publisher}/artifacttypes/vmimage/offers/{offer}/skus/{sku}/versions/{name}"
		termsPath = subscriptionPath + "/providers/microsoft.marketplaceordering/offertypes/virtualmachine/publishers/{publisher}/offers/{offer}/plans/{name}/agreements/current"
		terms     = "Microsoft.MarketplaceOrdering/offertypes/publishers/offers/plans/agreements"
	)
	reads := []sim.Quota{armReads}
	routes := []route{
		{pattern: "GET /{tenant}/v2.0/.well-known/openid-configuration", kind: sim.Login, action: "OpenIDConfiguration", apply: s.openIDConfiguration},
		{pattern: "POST /{tenant}/oauth2/v2.0/token", kind: sim.Login, action: "Token", apply: s.issueToken},
		{pattern: "GET " + groupPath + "/providers/microsoft.network/virtualnetworks/{vnet}/subnets/{name}", kind: sim.Read, action: "Subnets.Get",
			right: "Microsoft.Network/virtualNetworks/subnets/read", quotas: []sim.Quota{armReads, networkReads}, apply: getSubnet},
		{pattern: "GET " + imagePath, kind: sim.Read, action: "Images.Get",
			right: "Microsoft.Compute/locations/publishers/artifacttypes/offers/skus/versions/read", quotas: reads, apply: getImage},
		{pattern: "GET " + termsPath, kind: sim.Read, action: "Agreements.Get", right: terms + "/read", quotas: reads, apply: s.getAgreement},
		{pattern: "PUT " + termsPath, kind: sim.Other, action: "Agreements.Create", right: terms + "/write", quotas: []sim.Quota{armWrites}, apply: s.putAgreement},
		{pattern: "POST /providers/microsoft.resourcegraph/resources", kind: sim.Read, action: "ResourceGraph.Resources",
			quotas: []sim.Quota{graphQueries}, apply: s.queryGraph},
		// That a poll of Network needs no action is assumed, because the role that Gardener documents has none for it.
		{pattern: "GET " + subscriptionPath + "/providers/microsoft.network/locations/{location}/operations/{name}", kind: sim.Poll, action: "Operations.Get",
			quotas: []sim.Quota{armReads, networkReads}, apply: s.pollOperation},
		{pattern: "GET " + subscriptionPath + "/providers/microsoft.compute/locations/{location}/operations/{name}", kind: sim.Poll, action: "Operations.Get",
			right: "Microsoft.Compute/locations/operations/read", quotas: []sim.Quota{armReads, polls}, apply: s.pollOperation},
		{pattern: "GET " + subscriptionPath + "/providers/microsoft.compute/locations/{location}/diskoperations/{name}", kind: sim.Poll, action: "DiskOperations.Get",
			right: "Microsoft.Compute/locations/diskOperations/read", quotas: []sim.Quota{armReads, polls}, apply: s.pollOperation},
		{pattern: "GET " + subscriptionPath + "/tagsoperationresults", kind: sim.Poll, action: "Tags.GetOperation", quotas: reads, apply: s.pollOperation},
		{pattern: "PATCH " + groupPath + "/providers/microsoft.compute/virtualmachines/{name}", kind: sim.TagWrite, action: vmUpdate,
			right: "Microsoft.Compute/virtualMachines/write", quotas: []sim.Quota{vmUpdates, armWrites}, perResource: oneVMUpdates, apply: s.patchVM},
	}
	disks, network := []sim.Quota{diskWrites, diskWritesLong}, []sim.Quota{networkWrites}
	for _, c := range []collection{
		{kind: sim.VM, name: "VirtualMachines", put: s.putVM, get: []sim.Quota{vmGets}, list: []sim.Quota{vmLists},
			create: []sim.Quota{vmCreates}, update: []sim.Quota{vmUpdates}, remove: []sim.Quota{vmDeletes},
			oneGet: oneVMGets, oneCreate: oneVMCreates, oneUpdate: oneVMUpdates, oneRemove: oneVMDeletes},
		{kind: sim.Disk, name: "Disks", put: s.putDisk, create: disks, update: disks, remove: disks},
		{kind: sim.NIC, name: "NetworkInterfaces", put: s.putNIC, get: []sim.Quota{networkReads}, list: []sim.Quota{networkReads},
			create: network, update: network, remove: network},
	} {
		routes = append(routes, s.collectionRoutes(c)...)
	}
	return routes
}

// collection is one resource type, with the quotas of its service.
type collection struct {
	kind                                    sim.Kind
	name                                    string
	put                                     func(*exchange)
	get, list, create, update, remove       []sim.Quota
	oneGet, oneCreate, oneUpdate, oneRemove sim.Quota
}

func (s *Server) collectionRoutes(c collection) []route {
	resourceType := resourceTypes[c.kind]
	all := groupPath + "/providers/" + strings.ToLower(resourceType)
	one := all + "/{name}"
	var none sim.Quota
	return []route{
		{"GET " + all, sim.Read, c.name + ".List", resourceType + "/read", append(c.list, armReads), none, s.list},
		{"GET " + one, sim.Read, c.name + ".Get", resourceType + "/read", append(c.get, armReads), c.oneGet, s.get},
		{"PUT " + one, sim.Create, c.name + ".Create", resourceType + "/write", append(c.create, armWrites), c.oneCreate, c.put},
		{"DELETE " + one, sim.Delete, c.name + ".Delete", resourceType + "/delete", append(c.remove, armDeletes), c.oneRemove, s.delete},
		{"GET " + one + tagsSuffix, sim.Read, "Tags.Get", tagsRead, []sim.Quota{armReads}, none, s.getTags},
		// In a recording, a write through the Tags API takes a token from both of a VM's update buckets.
		{"PATCH " + one + tagsSuffix, sim.TagWrite, "Tags.Update", tagsWrite, append(c.update, armWrites), c.oneUpdate, s.updateTags},
	}
}
