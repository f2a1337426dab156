package azure

import (
	"context"
	"net/http"
	"net/url"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
)

// The provider builds its own requests on the SDK's pipeline. The SDK's typed clients always send the newest API
// version, and their option to override it also rewrites the version in a poll URL, which Azure answers with 404.

// scope is a resource group as one set of credentials sees it.
type scope struct {
	*client
	group string
}

// request is one HTTP request to Resource Manager.
type request struct {
	op *operation
	// link is a path and query, or a URL from an earlier reply.
	link                 string
	ifMatch, ifNoneMatch string
	body                 any
}

// roundTrip sends a request. A reply with another status than these is an error.
func (c *client) roundTrip(ctx context.Context, r request, statuses ...int) (*http.Response, error) {
	link, err := url.Parse(r.link)
	if err != nil {
		return nil, err
	}
	// The request carries the token, so it goes to Resource Manager whichever host a link names.
	req, err := runtime.NewRequest(ctx, r.op.method, strings.TrimSuffix(c.arm.Endpoint(), "/")+"/"+strings.TrimPrefix(link.RequestURI(), "/"))
	if err != nil {
		return nil, err
	}
	for name, text := range map[string]string{"Accept": "application/json", "If-Match": r.ifMatch, "If-None-Match": r.ifNoneMatch} {
		if text != "" {
			req.Raw().Header.Set(name, text)
		}
	}
	if r.body != nil {
		if err := runtime.MarshalAsJSON(req, r.body); err != nil {
			return nil, err
		}
	}
	resp, err := c.arm.Pipeline().Do(req)
	if err != nil {
		return nil, err
	}
	if !runtime.HasStatusCode(resp, statuses...) {
		return nil, runtime.NewResponseError(resp)
	}
	return resp, nil
}

// call makes and counts a lifecycle request that Azure answers at once.
func (c *client) call(ctx context.Context, r request, reply any) *failure {
	return r.op.count(func() error { return c.ask(ctx, r, reply) })
}

// ask sends a lifecycle request and decodes its reply. The SDK repeats it after a throttle or a server error.
func (c *client) ask(ctx context.Context, r request, reply any) error {
	resp, err := c.roundTrip(ctx, r, http.StatusOK)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	return runtime.UnmarshalAsJSON(resp, reply)
}

// at returns a request without a body or preconditions.
func (op *operation) at(link string) request {
	return request{op: op, link: link}
}

func (s scope) id(api *api, name string) string {
	return resourceID(s.subscription, s.group, resourceTypes[api.kind]+"/"+name)
}

func groupID(subscription, group string) string {
	return "/subscriptions/" + subscription + "/resourceGroups/" + group
}

func resourceID(subscription, group, rest string) string {
	return groupID(subscription, group) + "/providers/" + rest
}

// idLink returns the link to a resource ID that has not been escaped.
func idLink(id, version string) string {
	return (&url.URL{Path: id, RawQuery: "api-version=" + version}).String()
}

func (s scope) subnetID(class *spec) string {
	subnet := class.SubnetInfo
	return resourceID(s.subscription, class.vnetGroup(), "Microsoft.Network/virtualNetworks/"+subnet.VnetName+"/subnets/"+subnet.SubnetName)
}

func (s scope) listLink(api *api) string {
	return s.collection(api) + "?api-version=" + api.version
}

func (s scope) resourceLink(api *api, name string) string {
	return s.collection(api) + "/" + url.PathEscape(name) + "?api-version=" + api.version
}

// statusLink also asks for the VM's power state and the cause of its last failure, which no list shows.
func (s scope) statusLink(vm string) string {
	return s.resourceLink(vmAPI, vm) + "&$expand=instanceView"
}

func (s scope) tagsLink(api *api, name string) string {
	return s.collection(api) + "/" + url.PathEscape(name) + "/providers/Microsoft.Resources/tags/default?api-version=" + tagsVersion
}

func (s scope) collection(api *api) string {
	return resourceID(url.PathEscape(s.subscription), url.PathEscape(s.group), resourceTypes[api.kind])
}

func (c *client) subscriptionID() string {
	return "/subscriptions/" + c.subscription
}

func (s scope) groupID() string {
	return groupID(s.subscription, s.group)
}
