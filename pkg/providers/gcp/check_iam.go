package gcp

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"google.golang.org/api/googleapi"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/access"
)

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
		address = cmp.Or(c.endpoint, "https://cloudresourcemanager.googleapis.com") + "/v1/" + r.path + ":testIamPermissions"
	case &testOnServiceAccount:
		address = cmp.Or(c.endpoint, "https://iam.googleapis.com") + "/v1/" + r.path + ":testIamPermissions"
	}
	body, marshalErr := json.Marshal(permissionList{permissions})
	req, requestErr := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err := errors.Join(marshalErr, requestErr); err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, plain(err)
	}
	defer resp.Body.Close()
	if err := googleapi.CheckResponse(resp); err != nil {
		return nil, plain(err)
	}
	var reply permissionList
	if err := json.NewDecoder(resp.Body).Decode(&reply); err != nil {
		return nil, &connectionError{err}
	}
	return reply.Permissions, nil
}

var imagePath = regexp.MustCompile(`^projects/([a-z0-9][-a-z0-9.:]*)/global/images/([-a-z0-9]+)$`)

// grantCommands returns the gcloud commands that give a service account the denied permissions. Acting as a service
// account and using an image are granted on that resource alone, and the others by a custom role on the project.
func grantCommands(project, email string, denied []driver.Permission) string {
	var lines []string
	member := "--member=serviceAccount:" + email
	if !serviceAccountEmail.MatchString(email) {
		member = `--member="${PRINCIPAL:?set it to the principal that the credentials log in as}"`
	}
	var onProject []driver.Permission
	for _, p := range denied {
		account := strings.TrimPrefix(p.Scope, "projects/-/serviceAccounts/")
		switch image := imagePath.FindStringSubmatch(p.Scope); {
		case p.Name == actAs && serviceAccountEmail.MatchString(account):
			lines = append(lines, fmt.Sprintf("gcloud iam service-accounts add-iam-policy-binding %s %s --role=roles/iam.serviceAccountUser", account, member))
		case p.Name == useImage && image != nil:
			lines = append(lines, fmt.Sprintf("gcloud compute images add-iam-policy-binding %s --project=%s %s --role=roles/compute.imageUser", image[2], image[1], member))
		default:
			onProject = append(onProject, p)
		}
	}
	if len(onProject) > 0 {
		// The role is named after its permissions, so that it does not collide with one from an earlier check.
		permissions := strings.Join(access.Names(onProject), ",")
		digest := sha256.Sum256([]byte(permissions))
		role := fmt.Sprintf("mcm_driver_%x", digest[:4])
		lines = append(lines,
			fmt.Sprintf("gcloud iam roles create %s --project=%s --permissions=%s", role, project, permissions),
			fmt.Sprintf("gcloud projects add-iam-policy-binding %s %s --role=projects/%s/roles/%s", project, member, project, role))
	}
	return strings.Join(lines, "\n")
}
