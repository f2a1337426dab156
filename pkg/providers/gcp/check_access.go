package gcp

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/access"
)

// checkPatience is how long one request of a permission check may wait for a rate limit.
const checkPatience = 90 * time.Second

var _ driver.AccessChecker = (*Provider)(nil)

// check is one run of CheckAccess.
type check struct {
	// volumes holds the first class's zone, and the pacers.
	volumes *volumeAccount
	project iamResource
	results access.Results
	// vm and disk exist in the project, if their path is set. They are asked about what the project does not grant.
	vm, disk iamResource
	// cutOff is the first error which says that Google cannot be reached, or has refused the login.
	cutOff error
}

// CheckAccess sends each kind of read, and asks testIamPermissions about every permission in the table of operations.
func (p *Provider) CheckAccess(ctx context.Context, req driver.AccessRequest) (*driver.AccessReport, error) {
	var specs []*spec
	for _, class := range req.Classes {
		s, err := launchSpec(class.ProviderSpec.Raw)
		if err != nil {
			return nil, driver.Errorf(codes.Internal, "MachineClass %s: %s", class.Name, driver.AsError(err).Message)
		}
		specs = append(specs, s)
	}
	volumes, err := p.volumeAccount(req.Classes[0], req.Secret, checkPatience)
	if err != nil {
		return nil, err
	}
	c := &check{volumes: volumes, project: projectResource(volumes.home.project)}
	zones := map[string]bool{}
	for _, s := range specs {
		if zones[s.Zone] {
			continue
		}
		c.listZone(ctx, p.openZone(volumes.home.client.zone(s.Zone), checkPatience))
		if len(zones) == 0 && c.cutOff != nil {
			return nil, driver.AsError(c.cutOff)
		}
		zones[s.Zone] = true
	}
	c.readMachines(ctx, p.machineSamples(req))
	c.readVolumes(ctx, req.Volumes)
	c.testPermissions(ctx, specs)
	return c.results.Report(func(denied []driver.Permission) string {
		return grantCommands(c.project.project, volumes.home.email, denied)
	}), nil
}

// question is a permission on a resource, with what needs it there.
type question struct {
	permission string
	on         iamResource
	uses       []driver.Use
}

func (c *check) questions(specs []*spec) (questions []question) {
	all := needs()
	for _, n := range all {
		if n.on == nil {
			questions = append(questions, question{n.Permission, c.project, n.Uses})
			continue
		}
		for _, s := range specs {
			for _, r := range n.on(s, c.project.project) {
				questions = append(questions, question{n.Permission, r, n.Uses})
			}
		}
	}
	// The report also shows the permissions that none of these classes calls for.
	for _, n := range all {
		if !slices.ContainsFunc(questions, func(q question) bool { return q.permission == n.Permission }) {
			questions = append(questions, question{permission: n.Permission, on: c.project})
		}
	}
	return questions
}

// answer is what testIamPermissions said about one resource.
type answer struct {
	held []string
	err  error
}

func (a answer) grants(permission string) bool {
	return slices.Contains(a.held, permission)
}

// testPermissions asks the project first, which with the usual roles settles nearly everything in one request. A
// role can also be bound to one resource, or under a condition, so each resource is then asked about what is left.
func (c *check) testPermissions(ctx context.Context, specs []*spec) {
	questions := c.questions(specs)
	var names []string
	for _, q := range questions {
		names = append(names, q.permission)
	}
	project := c.ask(ctx, c.project, names)

	var open []question
	resources, toAsk := map[string]iamResource{}, map[string][]string{}
	for _, q := range questions {
		if q.on.project == c.project.project && project.grants(q.permission) {
			c.record(q, driver.Granted, "")
			continue
		}
		open = append(open, q)
		if r := c.witness(q); r.test != nil {
			resources[r.path], toAsk[r.path] = r, append(toAsk[r.path], q.permission)
		}
	}
	answers := map[string]answer{}
	for _, path := range slices.Sorted(maps.Keys(resources)) {
		answers[path] = c.ask(ctx, resources[path], toAsk[path])
	}
	for _, q := range open {
		own, asked := answers[c.witness(q).path]
		result, detail := c.conclude(q, project, own, asked)
		c.record(q, result, detail)
	}
}

// witness returns the resource to ask about a permission that the project does not grant. Google refuses the whole
// request if one of its permissions does not apply to the resource.
func (c *check) witness(q question) iamResource {
	switch {
	case q.on != c.project:
		return q.on
	case strings.HasSuffix(q.permission, ".create") || strings.HasSuffix(q.permission, ".list"):
	case strings.HasPrefix(q.permission, "compute.instances."):
		return c.vm
	case strings.HasPrefix(q.permission, "compute.disks."):
		return c.disk
	}
	return iamResource{}
}

func (c *check) ask(ctx context.Context, r iamResource, permissions []string) (a answer) {
	slices.Sort(permissions)
	a.err = paced(ctx, c.volumes.home.pacer, *r.test)(func(ctx context.Context) (err error) {
		a.held, err = c.volumes.home.testPermissions(ctx, r, slices.Compact(slices.Clone(permissions)))
		return err
	})
	return a
}

// conclude gives the result for a permission that the project was not seen to grant. own is the answer of the
// question's witness, if that was asked.
func (c *check) conclude(q question, project, own answer, asked bool) (driver.Access, string) {
	inherits, witness := q.on.project == c.project.project, c.witness(q).path
	switch {
	case own.grants(q.permission):
		return driver.Granted, "it was tested on " + witness
	case asked && own.err == nil:
		return driver.Denied, "no role grants it on " + witness
	case asked && isTransient(own.err):
		return driver.Unanswered, withoutVolatile(errorText(own.err))
	case inherits && project.err == nil && asked:
		return driver.Denied, fmt.Sprintf("no role grants it on the project, and %s could not be asked: %s", witness, errorText(own.err))
	case inherits && project.err == nil:
		return driver.Denied, "no role grants it on the project"
	case inherits && isTransient(project.err):
		return driver.Unanswered, withoutVolatile(errorText(project.err))
	case inherits:
		return driver.NotTestable, "the project could not be asked, which takes the API cloudresourcemanager.googleapis.com: " + errorText(project.err)
	case asked:
		return driver.NotTestable, "the resource is in another project, and could not be asked: " + errorText(own.err)
	}
	return driver.NotTestable, "the class does not name a single resource that Google could be asked about"
}

func (c *check) record(q question, result driver.Access, detail string) {
	c.results.AddPermission(driver.Permission{Name: q.permission, Scope: q.on.path, Uses: q.uses, Access: result, Detail: detail})
}

// isTransient tells a test that failed from one that Google will not answer however often it is sent.
func isTransient(err error) bool {
	_, refused := errors.AsType[*cloudError](err)
	return !refused || slices.Contains([]verdict{serverError, throttled, resourceBusy, badLogin, noCapacity}, judge(err))
}

func errorText(err error) string {
	return driver.AsError(err).Message
}
