package azuresim

import (
	"fmt"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

const (
	tagsSuffix = "/providers/microsoft.resources/tags/default"
	tagsRead   = "Microsoft.Resources/tags/read"
	tagsWrite  = "Microsoft.Resources/tags/write"
)

// edit is what one write does to a tag set.
type edit struct {
	set, remove map[string]string
	// byName removes a key whatever it holds.
	byName bool
}

func (e edit) applyTo(before map[string]string) map[string]string {
	after := map[string]string{}
	maps.Copy(after, before)
	for key, value := range e.remove {
		if key = spelling(before, key); e.byName || after[key] == value {
			delete(after, key)
		}
	}
	for key, value := range e.set {
		after[spelling(before, key)] = value
	}
	return after
}

// tagsView returns the tags as the Tags API knows them. Users of the CLI and of the .NET SDK report that it shows
// a disk's old tags for some seconds after a write. That is assumed to hold for every writer's changes.
func (s *Server) tagsView(o *object) map[string]string {
	switch {
	case o.Kind != sim.Disk:
		return o.Tags
	case time.Since(s.lagsSince) < s.diskLag:
		return o.TagsAt(s.lagsSince)
	}
	return o.TagsAt(time.Now().Add(-s.diskLag))
}

// renderTags follows the recorded reply for a VM.
func (o *object) renderTags(tags map[string]string) fields {
	return fields{"id": o.ID + "/providers/Microsoft.Resources/tags/default", "name": "default", "type": "Microsoft.Resources/tags", "properties": fields{"tags": tags}}
}

func (s *Server) getTags(c *exchange) {
	if o := s.target(c, strings.TrimSuffix(c.URL.Path, tagsSuffix)); o != nil {
		c.reply(http.StatusOK, o.renderTags(s.tagsView(o)))
	}
}

// writable returns the object that a request writes to, or refuses the request.
func (s *Server) writable(c *exchange) *object {
	switch o := s.target(c, strings.TrimSuffix(c.URL.Path, tagsSuffix)); {
	case o == nil:
	// A role covers a whole group. What shuts out one resource is a deny assignment, whose words are assumed.
	case c.state.Denied(o.ID):
		c.fail(http.StatusForbidden, "DenyAssignmentAuthorizationFailed",
			fmt.Sprintf("The client '%s' has permission to perform action '%s' on scope '%s'; however, a deny assignment denies the access.", Client, c.route.right, o.ID))
	case o.Throttled:
		c.throttleResource(15 * time.Second)
	default:
		return o
	}
	return nil
}

// updateTags is the Tags API's Merge and Delete. It is assumed not to wait for a VM that is Updating. A VM and a
// NIC answer 200 with their new tags, and a disk 202.
func (s *Server) updateTags(c *exchange) {
	var request struct {
		Operation  string
		Properties struct{ Tags map[string]string }
	}
	o := s.writable(c)
	if o == nil || !c.decode(&request) {
		return
	}
	var e edit
	switch request.Operation {
	case "Merge":
		e.set = request.Properties.Tags
	case "Delete":
		e.remove, e.byName = request.Properties.Tags, s.deleteByName
	}
	if len(e.set)+len(e.remove) == 0 {
		c.fail(http.StatusBadRequest, "InvalidRequestContent", "The simulator takes a Merge or a Delete of at least one tag.")
		return
	}
	if before := s.editedCopy(o); !c.admitTags(before, e.applyTo(before)) {
		return
	}
	e.set = c.state.Rewritten(e.set)
	if op := s.commit(c, o, e); o.Kind == sim.Disk || op.held || op.failure != nil {
		s.accept(c, op)
		return
	}
	c.reply(http.StatusOK, o.renderTags(o.Tags))
}

// editedCopy returns the tags that a write starts from.
func (s *Server) editedCopy(o *object) map[string]string {
	if s.editStaleCopies {
		return s.tagsView(o)
	}
	return o.Tags
}

// patchVM replaces a VM's whole tag set. As recorded, it answers 200 with the new tags and Updating, and with no
// operation to poll.
func (s *Server) patchVM(c *exchange) {
	var request struct{ Tags map[string]string }
	vm := s.writable(c)
	if vm == nil || !c.decode(&request) {
		return
	}
	if request.Tags == nil {
		c.fail(http.StatusBadRequest, "InvalidRequestContent", "The simulator takes no empty patch.")
		return
	}
	if !c.matches(vm) || !c.admitTags(vm.Tags, request.Tags) {
		return
	}
	// Whoever writes while this is held comes second, and keeps their other keys.
	e := edit{set: c.state.Rewritten(without(request.Tags, vm.Tags)), remove: without(vm.Tags, request.Tags)}
	promised := e.applyTo(vm.Tags)
	s.commit(c, vm, e)
	c.reply(http.StatusOK, vm.render(promised, "Updating"))
}

// commit carries out an accepted write, when its operation ends or the World lands it. The resource is assumed to show its
// old tags and Updating until then, and to keep its old tags if the operation fails.
func (s *Server) commit(c *exchange, o *object, e edit) *operation {
	op := &operation{pollsLeft: s.slowPolls, failure: c.late, target: o, held: true}
	if o.updating() {
		s.preemptions++
	}
	o.unlanded++
	o.revision++
	land := func() {
		o.unlanded--
		op.held, op.tags = false, e.applyTo(s.editedCopy(o))
		if code, words := brokenRule(op.tags); code != "" {
			op.failure = &Failure{Code: code, Message: words}
		}
		if o.Kind == sim.VM {
			o.endUpdate(op)
		}
		if op.failure != nil {
			return
		}
		o.SetTags(op.tags)
	}
	if o.Kind == sim.Disk && s.diskOperationTime > 0 {
		time.AfterFunc(s.diskOperationTime, func() { s.world.Do(func(state *sim.State) { state.Commit(land) }) })
	} else {
		c.state.Commit(land)
	}
	return op
}

// endUpdate makes a VM show the outcome of its last update.
func (o *object) endUpdate(op *operation) {
	o.slowGets = op.pollsLeft
	if op.failure != nil {
		o.ProvisioningState, o.Failure = "Failed", *op.failure
		return
	}
	if o.ProvisioningState == "Failed" {
		o.ProvisioningState = "Succeeded"
	}
	if !o.updating() {
		o.applied = o.shown
	}
}
