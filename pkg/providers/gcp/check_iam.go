package gcp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/api/googleapi"
)

const resourceManagerEndpoint = "https://cloudresourcemanager.googleapis.com"

// permissionList is the request and the reply of testIamPermissions.
type permissionList struct {
	Permissions []string `json:"permissions"`
}

// testPermissions returns those of some permissions that the credentials hold on a resource. The method has one
// request and one reply in all of Google's APIs, so it is sent by hand instead of linking two more SDK packages.
func (c *client) testPermissions(ctx context.Context, r iamResource, permissions []string) ([]string, error) {
	address := cmp.Or(c.endpoint, computeEndpoint) + "/compute/v1/" + r.path + "/testIamPermissions"
	switch r.test {
	case &testOnProject:
		address = cmp.Or(c.endpoint, resourceManagerEndpoint) + "/v1/" + r.path + ":testIamPermissions"
	case &testOnServiceAccount:
		address = cmp.Or(c.endpoint, "https://iam.googleapis.com") + "/v1/" + r.path + ":testIamPermissions"
	}
	var reply permissionList
	err := c.exchange(ctx, http.MethodPost, address, permissionList{permissions}, &reply)
	return reply.Permissions, err
}

// exchange sends one request in JSON. A GET has no body.
func (c *client) exchange(ctx context.Context, method, address string, request, reply any) (err error) {
	var body []byte
	if method != http.MethodGet {
		body, err = json.Marshal(request)
	}
	req, requestErr := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err := errors.Join(err, requestErr); err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := c.http.Do(req)
	if err != nil {
		return plain(err)
	}
	defer resp.Body.Close()
	if err := googleapi.CheckResponse(resp); err != nil {
		return plain(err)
	}
	if err := json.NewDecoder(resp.Body).Decode(reply); err != nil {
		return &connectionError{err}
	}
	return nil
}

// bindings says whether the credentials have a role that is bound under a condition.
type bindings int

const (
	notRead bindings = iota
	unreadable
	unconditional
	conditional
)

// readBindings reads the project's IAM policy, unless the answer is known. The usual roles may not read it.
func (c *check) readBindings(ctx context.Context) bindings {
	if c.bindings != notRead {
		return c.bindings
	}
	var policy struct {
		Bindings []struct {
			Members   []string
			Condition *struct{}
		}
	}
	home := c.volumes.home
	if c.bindings = unreadable; paced(ctx, home.pacer, getProjectPolicy)(func(ctx context.Context) error {
		address := cmp.Or(home.endpoint, resourceManagerEndpoint) + "/v1/" + c.project.path + ":getIamPolicy"
		// Earlier versions of a policy do not show conditions.
		return home.exchange(ctx, http.MethodPost, address, json.RawMessage(`{"options":{"requestedPolicyVersion":3}}`), &policy)
	}) != nil {
		return c.bindings
	}
	// The credentials may be in any group or set of principals.
	mayBeUs := func(member string) bool {
		return member == "serviceAccount:"+home.email || !strings.HasPrefix(member, "serviceAccount:") && !strings.HasPrefix(member, "user:")
	}
	c.bindings = unconditional
	for _, b := range policy.Bindings {
		if b.Condition != nil && slices.ContainsFunc(b.Members, mayBeUs) {
			c.bindings = conditional
		}
	}
	return c.bindings
}

// readImage gets an image, or the newest of a family, once.
func (c *check) readImage(ctx context.Context, image iamResource) error {
	if _, read := c.images[image.path]; !read {
		home := c.volumes.home
		c.images[image.path] = paced(ctx, home.pacer, getImage)(func(ctx context.Context) error {
			return home.exchange(ctx, http.MethodGet, cmp.Or(home.endpoint, computeEndpoint)+"/compute/v1/"+image.path+"?fields=name", nil, &struct{}{})
		})
	}
	return c.images[image.path]
}
