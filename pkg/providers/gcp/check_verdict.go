package gcp

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// question is a permission on a resource, with what needs it there.
type question struct {
	permission string
	on         iamResource
	uses       []driver.Use
	pool       string
	// witnesses can be asked if the project does not grant the permission. The first that exists counts.
	witnesses []iamResource
}

func (c *check) questions() (questions []question) {
	all := needs()
	for _, n := range all {
		for _, pool := range c.pools {
			uses, resources := n.usesBy(pool.AccessPool), []iamResource{c.project}
			if len(uses) == 0 {
				continue
			}
			if n.on != nil {
				resources = n.on(pool.spec, c.project.project)
			}
			for _, r := range resources {
				questions = append(questions, question{n.Permission, r, uses, pool.Name, c.witnesses(n.Permission, r, pool.vms)})
			}
		}
		// A condition on names may cover the machines' disks and not the volumes.
		if slices.Contains(n.Uses, driver.ForVolumes) && c.volume.path != "" && collectionOf(n.Permission) == "disks" {
			questions = append(questions, question{permission: n.Permission, on: c.project, uses: n.usesBy(driver.AccessPool{}), witnesses: []iamResource{c.volume}})
		}
	}
	// The report also shows the permissions that none of these classes calls for.
	for _, n := range all {
		if !slices.ContainsFunc(questions, func(q question) bool { return q.permission == n.Permission }) {
			questions = append(questions, question{permission: n.Permission, on: c.project, witnesses: c.witnesses(n.Permission, c.project, nil)})
		}
	}
	return questions
}

// collectionOf says whether a VM or a disk can be asked about a permission. Google refuses the whole request if one of
// its permissions does not apply to the resource.
func collectionOf(permission string) string {
	parts := strings.Split(permission, ".")
	if (parts[1] == "instances" || parts[1] == "disks") && parts[2] != "create" && parts[2] != "list" {
		return parts[1]
	}
	return ""
}

// witnesses prefers a pool's own VMs and their boot disks, since a role's condition can name them.
func (c *check) witnesses(permission string, on iamResource, vms []sample) (resources []iamResource) {
	switch collection := collectionOf(permission); {
	case on != c.project:
		resources = append(resources, on)
	case collection != "":
		for _, vm := range vms {
			resources = append(resources, vm.resource(collection))
		}
		resources = append(resources, map[string]iamResource{"instances": c.vm, "disks": c.disk}[collection])
	}
	return slices.DeleteFunc(resources, func(r iamResource) bool { return r.test == nil })
}

// answer is what testIamPermissions said about one resource. Its path is empty if none was asked.
type answer struct {
	path string
	held []string
	err  error
}

func (a answer) grants(permission string) bool {
	return slices.Contains(a.held, permission)
}

// testPermissions asks the project first, which with the usual roles settles nearly everything in one request. A
// role can also be bound to one resource, or under a condition, so each resource is then asked about what is left.
func (c *check) testPermissions(ctx context.Context) {
	questions := c.questions()
	var names []string
	for _, q := range questions {
		names = append(names, q.permission)
	}
	project := c.ask(ctx, c.project, names)

	var open []question
	toAsk := map[string][]string{}
	for _, q := range questions {
		if q.on.project == c.project.project && project.grants(q.permission) && c.deniedReads[q.permission] == "" {
			c.record(q, finding{access: driver.Granted})
			continue
		}
		open = append(open, q)
		for _, r := range q.witnesses {
			toAsk[r.path] = append(toAsk[r.path], q.permission)
		}
	}
	known, answers := map[string]answer{}, make([]answer, len(open))
	for i, q := range open {
		for _, r := range q.witnesses {
			if _, asked := known[r.path]; !asked {
				known[r.path] = c.ask(ctx, r, toAsk[r.path])
			}
			if a := known[r.path]; q.on != c.project || !gone(a.err, collectionOf(q.permission), r.path[strings.LastIndex(r.path, "/")+1:]) {
				answers[i] = a
				break
			}
		}
		if project.err == nil && q.on == c.project && !project.grants(q.permission) && answers[i].grants(q.permission) {
			c.bindings = conditional
		}
	}
	for i, q := range open {
		c.record(q, c.conclude(ctx, q, project, answers[i]))
	}
}

func (c *check) ask(ctx context.Context, r iamResource, permissions []string) answer {
	a := answer{path: r.path}
	a.err = paced(ctx, c.volumes.home.pacer, *r.test)(func(ctx context.Context) (err error) {
		a.held, err = c.volumes.home.testPermissions(ctx, r, slices.Compact(slices.Sorted(slices.Values(permissions))))
		return err
	})
	return a
}

// finding is the result for one question. A denial that has a remedy gets no grant.
type finding struct {
	access         driver.Access
	detail, remedy string
}

func (c *check) record(q question, f finding) {
	p := driver.Permission{Name: q.permission, Scope: q.on.path, Uses: q.uses, Access: f.access, Detail: f.detail, Remedy: f.remedy}
	if q.pool != "" {
		p.Pools = []string{q.pool}
	}
	c.results.AddPermission(p)
}

// conclude gives the result for a permission that the project was not seen to grant. own is the answer of the
// question's witness.
func (c *check) conclude(ctx context.Context, q question, project, own answer) finding {
	inherits := q.on.project == c.project.project
	switch {
	case c.deniedReads[q.permission] != "":
		return c.denial(ctx, q, c.deniedReads[q.permission])
	case own.grants(q.permission):
		return finding{access: driver.Granted, detail: "it was tested on " + own.path}
	case own.path != "" && own.err == nil && q.on == c.project:
		return c.denial(ctx, q, "no role grants it on the project, nor on one of the cluster's "+collectionOf(q.permission))
	case own.path != "" && own.err == nil:
		return c.denial(ctx, q, "no role grants it on this resource")
	case c.servedReads[q.permission]:
		return finding{access: driver.Granted}
	case own.path != "" && isTransient(own.err):
		return finding{access: driver.Unanswered, detail: withoutVolatile(errorText(own.err))}
	case !inherits:
		return c.concludeElsewhere(ctx, q, own)
	case project.err == nil:
		return c.concludeFromProject(ctx, q)
	case isTransient(project.err):
		return finding{access: driver.Unanswered, detail: withoutVolatile(errorText(project.err))}
	}
	return finding{driver.NotTestable, "only the project can be asked about it, and that failed: " + errorText(project.err),
		"This takes an API that only the check uses: gcloud services enable cloudresourcemanager.googleapis.com --project=" + c.project.project}
}

// concludeFromProject judges a permission that the project does not grant and that no resource can be asked about. The
// project's answer leaves out the roles that are bound under a condition on resources.
func (c *check) concludeFromProject(ctx context.Context, q question) finding {
	if len(q.uses) == 0 {
		return finding{access: driver.Denied, detail: "no role grants it on the project"}
	}
	switch c.readBindings(ctx) {
	case unconditional:
		return c.denial(ctx, q, "no role grants it on the project")
	case conditional:
		return finding{driver.NotTestable, "the credentials have a role under a condition, which Google evaluates only for a resource that exists",
			"Verify that the role has it, and that the condition covers the cluster's new resources"}
	}
	return finding{driver.NotTestable, "no role grants it on the whole project, but one may do so under a condition",
		"If none does, it is missing. The check can tell once the credentials have resourcemanager.projects.getIamPolicy"}
}

// concludeElsewhere judges a resource that is not known to be in the project, and that could not be asked.
func (c *check) concludeElsewhere(ctx context.Context, q question, own answer) finding {
	if q.permission == useImage && computePath.MatchString(q.on.path) {
		// Asking an image takes the right to list its project's images, which sharing one image does not give.
		switch err := c.readImage(ctx, q.on); {
		case err == nil:
			return finding{access: driver.Granted, detail: "the image is shared with the credentials, which can read it; Google offers no closer test"}
		case isTransient(err):
			return finding{access: driver.Unanswered, detail: withoutVolatile(errorText(err))}
		default:
			return finding{driver.NotTestable, "the image cannot be read: " + errorText(err), "Its owner can share it with the role roles/compute.imageUser"}
		}
	}
	switch {
	case own.path == "":
		return finding{driver.NotTestable, "the class does not name a single resource that Google could be asked about", "Name it by its full path or address"}
	case q.permission == actAs:
		return finding{driver.NotTestable, "the service account could not be asked: " + errorText(own.err),
			"This takes an API: gcloud services enable iam.googleapis.com --project=" + c.project.project}
	}
	return finding{driver.NotTestable, "the resource is in another project, and could not be asked: " + errorText(own.err),
		"This takes the right to list such resources in that project"}
}

// denial leaves the remedy empty if a command grants the permission no more widely than the credentials' other roles.
func (c *check) denial(ctx context.Context, q question, detail string) finding {
	f := finding{access: driver.Denied, detail: detail}
	switch {
	case len(q.uses) == 0 || hasOwnCommand(q.permission, q.on.path):
	case q.on.project != c.project.project || q.permission == actAs:
		f.remedy = "Grant it on this resource"
	case c.readBindings(ctx) == conditional:
		f.remedy = "The credentials have a role under a condition: add it to that role, or widen the condition"
	}
	return f
}

// isTransient tells a test that failed from one that Google will not answer however often it is sent.
func isTransient(err error) bool {
	_, refused := errors.AsType[*cloudError](err)
	return !refused || slices.Contains([]verdict{serverError, throttled, resourceBusy, badLogin, noCapacity}, judge(err))
}

func errorText(err error) string {
	return driver.AsError(err).Message
}
