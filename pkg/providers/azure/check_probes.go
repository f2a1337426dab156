package azure

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// absentName is read in a resource group that shows no resource of a kind. Azure checks the API version and the
// permission before it looks for the resource, so "not found" shows that the read is served.
const absentName = "mcm-driver-check"

// probe is one of the reads that a permission check sends.
type probe struct {
	request
	// name is for the report, and scope is the ID on which the read needs its permission.
	name, scope string
	mayBeAbsent bool
}

// readResources sends the reads of VMs, disks, NICs and their tags. It reads only the first page of each list.
func (k *check) readResources(ctx context.Context, c *checkedClass) {
	group, examples := c.groupID(), map[*api]string{}
	get := func(r request, name string) {
		k.send(ctx, c, probe{request: r, name: name, scope: group, mayBeAbsent: true}, &resourceBody{})
	}
	for _, api := range []*api{vmAPI, diskAPI, nicAPI} {
		var page struct{ Value []resourceBody }
		k.send(ctx, c, probe{request: api.list.at(c.listLink(api)), name: fmt.Sprintf("list %ss", api.kind), scope: group}, &page)
		if examples[api] = absentName; len(page.Value) > 0 {
			examples[api] = page.Value[0].Name
		}
		get(api.get.at(c.resourceLink(api, examples[api])), fmt.Sprintf("get a %s", api.kind))
	}
	get(vmAPI.find.at(c.statusLink(examples[vmAPI])), "get a VM with its instance view")
	get(nicAPI.find.at(c.resourceLink(nicAPI, examples[nicAPI])), "get a NIC")
	get(getTags.at(c.tagsLink(diskAPI, examples[diskAPI])), "get a disk's tags from the Tags API")

	query := c.clusterQuery(c.spec.identityKeys(&problems{})).request("")
	k.send(ctx, c, probe{request: query, name: "query Resource Graph for the cluster's resources", scope: group}, &graphPage{})
}

// readLaunchInputs reads the subnet, and the marketplace images and terms that a launch would look up.
func (k *check) readLaunchInputs(ctx context.Context, c *checkedClass) {
	if subnet := c.subnetID(c.spec); isResourceID(subnet) {
		k.send(ctx, c, probe{request: getSubnet.at(idLink(subnet, networkVersion)), name: "get the subnet", scope: subnet}, &struct{}{})
	}
	osImage, needsTerms := c.spec.termsImage()
	for _, u := range c.marketplaceImages() {
		var found armcompute.VirtualMachineImage
		name := fmt.Sprintf("the image %s:%s:%s:%s", u.publisher, u.offer, u.sku, u.version)
		read := k.send(ctx, c, probe{request: getImage.at(c.imageLink(c.spec.Location, u)), name: "get " + name, scope: c.subscriptionID()}, &found)
		if !needsTerms || u != osImage {
			continue
		}
		plan := planOf(found)
		if c.mayHavePlan = !read || plan != nil; plan != nil {
			var terms agreement
			k.send(ctx, c, probe{request: getTerms.at(c.termsLink(plan)), name: "get the terms of " + name, scope: c.subscriptionID()}, &terms)
			c.termsAccepted = terms.accepted()
		}
	}
}

// send makes a read, reports its result, and notes what that shows about its permission. It returns whether Azure
// answered with what was asked for.
func (k *check) send(ctx context.Context, c *checkedClass, p probe, into any) bool {
	err := k.ask(ctx, c.resourceGroup, p.request, into)
	link, _ := url.Parse(p.link)
	result := driver.Read{Name: p.name + " (" + link.Query().Get("api-version") + ")", Scope: c.scopeName(p.scope), Uses: p.op.uses}
	result.Err = explain(p.op.Permission, err)
	about := scopedPermission{p.scope, p.op.Permission}
	switch f, answered := errors.AsType[*failure](err); {
	case err == nil && k.observed[about].access != driver.Denied:
		k.observed[about] = verdict{access: driver.Granted}
	case !answered:
	case f.status == http.StatusForbidden && f.is("DenyAssignmentAuthorizationFailed"):
		k.observed[about] = verdict{driver.Denied, f.stable(), "No role overrides a deny assignment: its owner has to exclude the credentials"}
	case f.status == http.StatusForbidden && f.is("AuthorizationFailed"):
		if k.observed[about].remedy == "" {
			k.observed[about] = verdict{access: driver.Denied, detail: f.stable()}
		}
	case p.mayBeAbsent && f.absent() && !f.is("ResourceGroupNotFound"):
		if result.Err = nil; k.observed[about].access != driver.Denied {
			k.observed[about] = verdict{access: driver.Granted}
		}
	case f.status == http.StatusNotFound:
		result.Err = driver.Refusal(driver.CloudError, f.stable())
	}
	k.results.AddRead(result)
	return err == nil
}
