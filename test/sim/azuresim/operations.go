package azuresim

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

// operation is a long-running operation. Unless a tag write is held, its work is done at once, and only the
// answer can be slow.
type operation struct {
	pollsLeft int
	failure   *Failure

	// target is set for a tag write, and tags is what the write left on it.
	target *object
	tags   map[string]string
	held   bool
}

// operationID has the form of a GUID.
func (s *Server) operationID() string {
	id := s.world.NewID()
	return fmt.Sprintf("%08x-0000-4000-8000-%012x", id>>32, id&0xffffffff)
}

// beginOperation gives the reply an operation that reports its status.
func (s *Server) beginOperation(c *exchange, o *object) {
	id := s.operationID()
	s.operations[id] = &operation{pollsLeft: s.slowPolls, failure: c.late}
	c.setHeader("Azure-AsyncOperation", o.operationURL(c, id))
}

// operationURL is under the service that owns the resource, as in the recordings of a disk's write and a NIC's delete.
func (o *object) operationURL(c *exchange, id string) string {
	service, _, _ := strings.Cut(resourceTypes[o.Kind], "/")
	path := "/operations/" + id + "?"
	if o.Kind == sim.Disk {
		path = "/DiskOperations/" + id + "?p=" + id + "&monitor=true&"
	}
	return "https://" + c.Host + subscriptionID + "/providers/" + service + "/locations/" + o.location + path + "api-version=" + operationVersion
}

// accept answers a Tags API write as a disk's was recorded: 202, no body, no Retry-After, and a Location under
// Compute with Compute's API version. That a VM or NIC which cannot finish at once does likewise is assumed from
// the API's description, which allows 202.
func (s *Server) accept(c *exchange, op *operation) {
	id := s.operationID()
	s.operations[id] = op
	location := op.target.operationURL(c, id)
	if s.ownTagOperations {
		location = "https://" + c.Host + subscriptionID + "/tagsoperationresults?api-version=" + c.version() + "&$originalLocation=" + id
	}
	c.setHeader("Location", location)
	c.WriteHeader(http.StatusAccepted)
}

func (s *Server) pollOperation(c *exchange) {
	op := s.operations[cmp.Or(c.PathValue("name"), c.URL.Query().Get("$originalLocation"))]
	switch {
	case op == nil:
		c.fail(http.StatusNotFound, "NotFound", "The operation was not found.")
	case op.target != nil:
		op.answerLocation(c)
	case op.pollsLeft > 0:
		op.pollsLeft--
		c.setHeader("Retry-After", "1")
		c.reply(http.StatusOK, fields{"status": "InProgress"})
	case op.failure != nil:
		c.reply(http.StatusOK, fields{"status": "Failed", "error": op.failure.render()})
	default:
		c.reply(http.StatusOK, fields{"status": "Succeeded"})
	}
}

// answerLocation has no status. The recorded poll of a disk returns the disk itself. A failure is assumed to
// come as the error that the write would have got at once.
func (op *operation) answerLocation(c *exchange) {
	switch {
	case op.held || op.pollsLeft > 0:
		op.pollsLeft--
		c.WriteHeader(http.StatusAccepted)
	case op.failure != nil:
		c.reply(statusOf(op.failure.Code), fields{"error": op.failure.render()})
	case op.target.Kind == sim.Disk:
		c.reply(http.StatusOK, op.target.render(op.tags, "Succeeded"))
	default:
		c.reply(http.StatusOK, op.target.renderTags(op.tags))
	}
}

func statusOf(code string) int {
	switch {
	case strings.HasPrefix(code, "Internal"):
		return http.StatusInternalServerError
	case strings.Contains(code, "Tag"):
		return http.StatusBadRequest
	}
	return http.StatusConflict
}
