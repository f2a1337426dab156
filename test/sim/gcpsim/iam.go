package gcpsim

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

// DenyPermission takes a permission, such as compute.disks.setLabels, from the credentials, or gives it back.
func (s *Server) DenyPermission(name string, denied bool) {
	s.world.Do(func(*sim.State) { s.controls.denied[name] = denied })
}

// GrantOnResources grants a permission on every resource but not on the project, as a binding with a condition does.
func (s *Server) GrantOnResources(name string) {
	s.world.Do(func(*sim.State) { s.controls.notOnProject[name] = true })
}

// DenyOnResource takes every permission that testIamPermissions is asked about from the VM and the disk of this name, as
// a binding does whose condition leaves them out.
func (s *Server) DenyOnResource(name string) {
	s.world.Do(func(*sim.State) { s.controls.denied["resource "+name] = true })
}

// DisableAPI turns off cloudresourcemanager.googleapis.com or iam.googleapis.com for the project.
func (s *Server) DisableAPI(service string) {
	s.world.Do(func(*sim.State) { s.controls.disabledAPIs[service] = true })
}

func (s *Server) serveIAM(mux *http.ServeMux) {
	for path, m := range map[string]method{
		"/compute/v1/projects/{owner}/global/{collection}/{name}/testIamPermissions":         {action: "resources.testIamPermissions", handle: s.testOnResource},
		"/compute/v1/projects/{owner}/{scope}/{zone}/{collection}/{name}/testIamPermissions": {action: "resources.testIamPermissions", handle: s.testOnResource},
	} {
		m.kind = sim.Read
		mux.HandleFunc("POST "+path, s.compute(m))
	}
	for _, path := range []string{"{name}", "family/{name}"} {
		mux.HandleFunc("GET /compute/v1/projects/{owner}/global/images/"+path, s.compute(method{action: "images.get", kind: sim.Read, handle: s.getImage}))
	}
	// Resource Manager's methods have the same path up to the colon.
	testProject := s.compute(method{action: "projects.testIamPermissions", kind: sim.Read, handle: s.testOnProject})
	getPolicy := s.compute(method{action: "projects.getIamPolicy", kind: sim.Read, handle: s.getProjectPolicy})
	mux.HandleFunc("POST /v1/projects/{resource}", func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.PathValue("resource"), ":getIamPolicy") {
			getPolicy(w, r)
		} else {
			testProject(w, r)
		}
	})
	// The IAM API's test and the IAM Credentials API's login have the same path up to the colon.
	test := s.compute(method{action: "serviceAccounts.testIamPermissions", kind: sim.Read, handle: s.testOnServiceAccount})
	login := s.login("iamcredentials.generateAccessToken", s.impersonate)
	mux.HandleFunc("POST /v1/projects/-/serviceAccounts/{account}", func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.PathValue("account"), ":testIamPermissions") {
			test(w, r)
		} else {
			login(w, r)
		}
	})
}

// testOnProject is Resource Manager's method, which its reference says needs no permission.
func (s *Server) testOnProject(r *request) (object, *Failure) {
	if failure := s.checkEnabled("cloudresourcemanager.googleapis.com"); failure != nil {
		return nil, failure
	}
	if r.PathValue("resource") != s.project+":testIamPermissions" {
		return nil, &Failure{Status: http.StatusForbidden, Reason: "forbidden", Message: "The caller does not have permission"}
	}
	return s.held(r, regexp.MustCompile(`^(compute|iam)\.\w+\.\w+$`), s.controls.notOnProject)
}

// getProjectPolicy shows a condition only to a caller who asks for version 3, as the IAM guide on policy versions says.
// Another principal always has a binding with one.
func (s *Server) getProjectPolicy(r *request) (object, *Failure) {
	if failure := s.checkEnabled("cloudresourcemanager.googleapis.com"); failure != nil {
		return nil, failure
	}
	if s.controls.denied["resourcemanager.projects.getIamPolicy"] {
		return nil, &Failure{Status: http.StatusForbidden, Reason: "forbidden", Message: "The caller does not have permission"}
	}
	var body struct {
		Options struct{ RequestedPolicyVersion int }
	}
	if err := json.Unmarshal(r.body, &body); err != nil {
		return nil, invalid("options", "", err.Error())
	}
	bind := func(member string, conditional bool) object {
		binding := object{"role": "projects/" + s.project + "/roles/machines", "members": []string{member}}
		if conditional && body.Options.RequestedPolicyVersion == 3 {
			binding["condition"] = object{"title": "nodes", "expression": `resource.name.contains("/node-")`}
		}
		return binding
	}
	return object{"bindings": []object{bind("user:auditor@example.com", true), bind("serviceAccount:"+s.email(), len(s.controls.notOnProject) > 0)}}, nil
}

// getImage finds every image, in any project.
func (s *Server) getImage(r *request) (object, *Failure) {
	if s.controls.denied["compute.images.get"] {
		return nil, s.forbidden("compute.images.get")
	}
	return object{"name": r.name}, nil
}

func (s *Server) testOnServiceAccount(r *request) (object, *Failure) {
	if failure := s.checkEnabled("iam.googleapis.com"); failure != nil {
		return nil, failure
	}
	return s.held(r, regexp.MustCompile(`^iam\.serviceAccounts\.\w+$`), nil)
}

// testOnResource needs the permission to list the collection, as the API reference says. That a permission which
// does not apply to the resource fails the request, and that a missing VM or disk is a 404, are assumed. Every
// image, subnetwork and storage pool exists.
func (s *Server) testOnResource(r *request) (object, *Failure) {
	collection := r.PathValue("collection")
	var failure *Failure
	switch list := "compute." + collection + ".list"; {
	case s.controls.denied[list]:
		failure = s.forbidden(list)
	case collection == "instances":
		_, failure = s.instance(r)
	case collection == "disks":
		_, failure = s.disk(r)
	}
	if failure != nil {
		return nil, failure
	}
	if s.controls.denied["resource "+r.name] {
		return object{}, nil
	}
	return s.held(r, regexp.MustCompile(`^compute\.`+regexp.QuoteMeta(collection)+`\.(get|delete|update|set\w+|use\w*)$`), nil)
}

// held answers with the subset of the request's permissions that the credentials have, and leaves out an empty one.
func (s *Server) held(r *request, applicable *regexp.Regexp, withheld map[string]bool) (object, *Failure) {
	var body struct{ Permissions []string }
	if err := json.Unmarshal(r.body, &body); err != nil {
		return nil, invalid("resource", "", err.Error())
	}
	var held []string
	for _, name := range body.Permissions {
		if !applicable.MatchString(name) {
			return nil, invalid("permissions", name, "The permission is not valid for this resource.")
		}
		if !s.controls.denied[name] && !withheld[name] {
			held = append(held, name)
		}
	}
	if len(held) == 0 {
		return object{}, nil
	}
	return object{"permissions": held}, nil
}

// checkEnabled uses the status and words that users report.
func (s *Server) checkEnabled(service string) *Failure {
	if !s.controls.disabledAPIs[service] {
		return nil
	}
	return &Failure{Status: http.StatusForbidden, Reason: "accessNotConfigured",
		Message: fmt.Sprintf("The API %s has not been used in project %s before or it is disabled.", service, s.project)}
}

// checkLaunchPermissions follows the list of required permissions in Google's guide to creating a VM. Those for
// a storage pool and for a disk's labels are assumed.
func (s *Server) checkLaunchPermissions(body instanceBody) *Failure {
	anyDisk := func(has func(diskParams) bool) bool {
		return slices.ContainsFunc(body.Disks, func(d diskBody) bool { return has(d.InitializeParams) })
	}
	needed := map[string]bool{
		"compute.disks.create":                true,
		"compute.subnetworks.use":             true,
		"compute.subnetworks.useExternalIp":   slices.ContainsFunc(body.NetworkInterfaces, func(n nicBody) bool { return len(n.AccessConfigs) > 0 }),
		"compute.instances.setMetadata":       body.Metadata != nil,
		"compute.instances.setLabels":         len(body.Labels) > 0,
		"compute.instances.setTags":           len(body.Tags.Items) > 0,
		"compute.instances.setServiceAccount": len(body.ServiceAccounts) > 0,
		"iam.serviceAccounts.actAs":           len(body.ServiceAccounts) > 0,
		"compute.disks.setLabels":             anyDisk(func(d diskParams) bool { return len(d.Labels) > 0 }),
		"compute.images.useReadOnly":          anyDisk(func(d diskParams) bool { return d.SourceImage != "" }),
		"compute.storagePools.use":            anyDisk(func(d diskParams) bool { return d.StoragePool != "" }),
	}
	for _, permission := range slices.Sorted(maps.Keys(needed)) {
		if needed[permission] && s.controls.denied[permission] {
			return s.forbidden(permission)
		}
	}
	return nil
}
