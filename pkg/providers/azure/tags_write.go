package azure

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure/azuretags"
)

// justWritten is the Version that a write returns. It warns the next write that the resource may still be updating.
const justWritten = "just written"

// write is one change to one resource.
type write struct {
	*resourceGroup
	api *api
	// Resource has the tags that the pass believes in, and current is what the last direct read showed.
	driver.Resource
	current     *record
	set, remove map[string]string
	guard       lagGuard
	// arrived tells the disk's page not to wait for this write any longer.
	arrived func()
}

// accepted is Azure's first answer to a write that it took.
type accepted struct {
	status int
	header http.Header
	tags   map[string]string
	// patched says that it answers a VM's PATCH, not the Tags API.
	patched bool
	// due is when its operation is first worth a look.
	due time.Time
}

// Write sends a change, and returns the tags once Azure shows its outcome.
func (g *resourceGroup) Write(ctx context.Context, change driver.Change) (*driver.TagSet, error) {
	w, err := g.newWrite(change)
	if err != nil {
		return nil, err
	}
	return w.run(ctx)
}

func (g *resourceGroup) newWrite(change driver.Change) (*write, error) {
	if len(change.Resources) != 1 || (len(change.Set) == 0) == (len(change.Remove) == 0) {
		return nil, driver.Refusal(driver.CloudError, "a write on Azure either sets or removes tags, on one resource")
	}
	api, err := apiOf(change.Resources[0].Kind)
	if err != nil {
		return nil, err
	}
	return &write{resourceGroup: g, api: api, Resource: change.Resources[0], set: change.Set, remove: change.Remove, arrived: func() {}}, nil
}

func (w *write) run(ctx context.Context) (*driver.TagSet, error) {
	// A change that seems to be in place is only read, and never sent.
	if w.api == diskAPI && !w.shownBy(w.Tags) {
		if err := w.guardAgainstLag(ctx); err != nil {
			return nil, err
		}
		if note, _ := w.disks.get(w.diskNamed(w.Name)); note.page != nil {
			w.arrived = note.page.expect()
			defer w.arrived()
		}
	}
	var tags map[string]string
	var answer *accepted
	err := w.deliver(ctx, func() (err error) {
		answer, err = w.send(ctx)
		return err
	})
	switch {
	case errors.Is(err, errInPlace):
		return &driver.TagSet{Tags: w.current.tags, Version: w.Version}, nil
	case errors.Is(err, driver.ErrStale):
		return &driver.TagSet{Tags: w.current.tags, Version: w.Version}, err
	case err == nil:
		tags, err = w.outcome(ctx, answer)
	}
	// A write whose outcome is unknown may have landed too.
	if w.api == diskAPI && (err == nil || driver.AsError(err).Reason == "") {
		w.disks.noteWrite(w.diskNamed(w.Name))
	}
	if err != nil {
		return nil, err
	}
	if w.api == diskAPI && w.guard == noCheck {
		w.noteVanishedTags(tags)
	}
	return &driver.TagSet{Tags: tags, Version: justWritten}, nil
}

// route is a way to write tags.
type route struct {
	op      *operation
	request func() (request, error)
}

// send uses the Tags API, which touches only the keys that it is given. A VM can also be patched, since its ETag
// protects other writers' tags. Disks and NICs have no such protection, and are never patched.
func (w *write) send(ctx context.Context) (*accepted, error) {
	routes := []route{{op: w.api.update, request: w.tagsRequest}}
	if w.Kind == driver.Instance {
		routes = append(routes, route{op: patchVM, request: w.patchRequest})
		if w.tagsDenied.Load() {
			routes[0], routes[1] = routes[1], routes[0]
		}
	}
	var denied *failure
	for _, r := range routes {
		answer, err := w.sendBy(ctx, r)
		f, isFailure := errors.AsType[*failure](err)
		if r.op != patchVM && (err == nil || isFailure && f.unauthorized()) {
			w.tagsDenied.Store(err != nil)
		}
		switch {
		case !isFailure:
			return answer, err
		case !f.unauthorized():
			return nil, w.explainRefusal(r.op, f)
		}
		denied = f
	}
	permission := w.api.update.Permission
	if w.Kind == driver.Instance {
		permission = patchVM.Permission + " or " + permission
	}
	return nil, explain(permission, denied)
}

func (w *write) explainRefusal(op *operation, f *failure) error {
	switch {
	case f.status == http.StatusPreconditionFailed:
		return notYet{waitingFor: "the VM, which keeps changing between reading and writing its tags"}
	case f.absent() && w.Kind == driver.Instance:
		// The get of the next try decides whether it is gone.
		return notYet{waitingFor: "Azure to find the VM"}
	case f.absent():
		return w.missing(w.Resource)
	}
	return explain(op.Permission, f)
}

func (w *write) sendBy(ctx context.Context, r route) (answer *accepted, err error) {
	err = w.sendChecked(ctx, w.api, w.Name, r.op, w, func(sending context.Context) (err error) {
		answer, err = w.transmit(sending, r)
		return err
	})
	return answer, err
}

func (w *write) transmit(ctx context.Context, r route) (*accepted, error) {
	req, err := r.request()
	if err != nil {
		return nil, err
	}
	var body resourceBody
	status, header, err := w.exchange(ctx, req, &body)
	if err != nil {
		return nil, err
	}
	return &accepted{status: status, header: header, tags: body.tags(), patched: r.op == patchVM, due: time.Now().Add(w.untilNextLook(header))}, nil
}

func (w *write) tagsRequest() (request, error) {
	var body struct {
		Operation  string `json:"operation"`
		Properties struct {
			Tags map[string]string `json:"tags"`
		} `json:"properties"`
	}
	body.Operation, body.Properties.Tags = "Merge", w.set
	if len(w.remove) > 0 {
		// Azure may delete by name alone, so only the keys that were just seen to hold their value are named.
		doomed, kept := maps.Clone(w.current.tags), w.applyTo(w.current.tags)
		maps.DeleteFunc(doomed, func(key, _ string) bool { _, ok := kept[key]; return ok })
		body.Operation, body.Properties.Tags = "Delete", doomed
	}
	return request{op: w.api.update, link: w.tagsLink(w.api, w.Name), body: body}, nil
}

// patchRequest replaces all of a VM's tags. It sends nothing else, since CSI edits the VM's disks.
func (w *write) patchRequest() (request, error) {
	if w.current.etag == "" {
		return request{}, driver.Refusal(driver.PermissionDenied, "Azure shows no ETag for the VM, so its tags need "+tagsWrite+grantTagsWrite)
	}
	body := map[string]map[string]string{"tags": w.applyTo(w.current.tags)}
	return request{op: patchVM, link: w.resourceLink(w.api, w.Name), ifMatch: w.current.etag, body: body}, nil
}

func (w *write) applyTo(tags map[string]string) map[string]string {
	return azuretags.Rules.Apply(tags, w.set, w.remove)
}

// shownBy reports whether tags already include the change.
func (w *write) shownBy(tags map[string]string) bool {
	return maps.Equal(w.applyTo(tags), tags)
}

// keys returns the tags that the change sets or removes.
func (w *write) keys() map[string]string {
	if len(w.set) > 0 {
		return w.set
	}
	return w.remove
}

// agree reports whether each of these keys has the same value in both tag sets, or is missing from both.
func agree(a, b, keys map[string]string) bool {
	for key := range keys {
		_, inA, okA := azuretags.Rules.Lookup(a, key)
		_, inB, okB := azuretags.Rules.Lookup(b, key)
		if okA != okB || inA != inB {
			return false
		}
	}
	return true
}

// sameTags ignores the case of keys, as Azure does.
func sameTags(a, b map[string]string) bool {
	return len(a) == len(b) && agree(a, b, a)
}
