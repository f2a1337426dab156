package gcp

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/access"
)

var (
	imagePath      = regexp.MustCompile(`^projects/([a-z0-9][-a-z0-9.:]*)/global/images/([-a-z0-9]+)$`)
	subnetworkPath = regexp.MustCompile(`^projects/([a-z0-9][-a-z0-9.:]*)/regions/([-a-z0-9]+)/subnetworks/([-a-z0-9]+)$`)
)

// bindCommand returns the start of the command that binds a role to one resource, or nothing if there is none. role is
// the predefined one that is meant for the permission, if any.
func bindCommand(permission, path string) (command, role string) {
	account := strings.TrimPrefix(path, "projects/-/serviceAccounts/")
	image, subnetwork := imagePath.FindStringSubmatch(path), subnetworkPath.FindStringSubmatch(path)
	switch {
	case permission == actAs && serviceAccountEmail.MatchString(account):
		return "gcloud iam service-accounts add-iam-policy-binding " + account, "roles/iam.serviceAccountUser"
	case image != nil:
		return fmt.Sprintf("gcloud compute images add-iam-policy-binding %s --project=%s", image[2], image[1]), "roles/compute.imageUser"
	case subnetwork != nil:
		return fmt.Sprintf("gcloud compute networks subnets add-iam-policy-binding %s --project=%s --region=%s", subnetwork[3], subnetwork[1], subnetwork[2]), ""
	}
	return "", ""
}

func hasOwnCommand(permission, path string) bool {
	command, _ := bindCommand(permission, path)
	return command != ""
}

// grantCommands returns the gcloud commands that give a service account those denied permissions that have no other
// remedy. Each is granted on its own resource where gcloud can do that, and otherwise on the project.
func grantCommands(project, email string, denied []driver.Permission) string {
	member := "--member=serviceAccount:" + email
	if !serviceAccountEmail.MatchString(email) {
		member = `--member="${PRINCIPAL:?set it to the principal that the credentials log in as}"`
	}
	type binding struct{ command, role string }
	var bindings []binding
	granted := map[binding][]driver.Permission{}
	for _, p := range denied {
		if p.Remedy != "" {
			continue
		}
		var b binding
		if b.command, b.role = bindCommand(p.Name, p.Scope); b.command == "" {
			b.command = "gcloud projects add-iam-policy-binding " + project
		}
		if granted[b] = append(granted[b], p); len(granted[b]) == 1 {
			bindings = append(bindings, b)
		}
	}
	var lines []string
	for _, b := range bindings {
		if b.role == "" {
			// The role is named after its permissions, so that it does not collide with another from an earlier check.
			permissions := strings.Join(access.Names(granted[b]), ",")
			name := fmt.Sprintf("mcm_driver_%.4x", sha256.Sum256([]byte(permissions)))
			if create := fmt.Sprintf("gcloud iam roles create %s --project=%s --permissions=%s", name, project, permissions); !slices.Contains(lines, create) {
				lines = append(lines, create)
			}
			b.role = "projects/" + project + "/roles/" + name
		}
		lines = append(lines, fmt.Sprintf("%s %s --role=%s", b.command, member, b.role))
	}
	return strings.Join(lines, "\n")
}
