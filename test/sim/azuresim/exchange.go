package azuresim

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

// exchange is one request that is being answered under the World's lock.
type exchange struct {
	*http.Request
	http.ResponseWriter
	route route
	body  []byte
	state *sim.State
	stale bool
	// late is the failure that this call's operation is to end in.
	late *Failure
}

func (s *Server) serve(w http.ResponseWriter, req *http.Request, r route) {
	body, err := io.ReadAll(req.Body)
	if err != nil {
		return
	}
	c := &exchange{Request: req, route: r, body: body}
	quotas := r.quotas
	if own := r.perResource; own.Burst > 0 {
		own.Name = r.action + " " + req.URL.Path
		quotas = append(slices.Clone(quotas), own)
	}
	s.world.Serve(w, sim.Handler{
		Call:   sim.Call{Kind: r.kind, Action: r.action},
		Quotas: quotas,
		Refuse: func(w http.ResponseWriter, fault sim.Fault, retryAfter time.Duration) {
			c.ResponseWriter = w
			c.refuse(fault, retryAfter)
		},
		Apply: func(w http.ResponseWriter, state *sim.State, stale bool) {
			c.ResponseWriter, c.state, c.stale = w, state, stale
			if r.kind == sim.Login || s.admit(c) {
				r.apply(c)
			}
		},
	})
}

// admit does what Resource Manager does before it passes a request on.
func (s *Server) admit(c *exchange) bool {
	if len(c.body) > 0 {
		s.requests[requestName{c.route.action, c.PathValue("name")}] = Request{Header: c.Request.Header, Body: c.body}
	}
	subscription, failure := c.PathValue("subscription"), s.failures[c.route.action]
	switch {
	case !s.tokens[strings.TrimPrefix(c.Request.Header.Get("Authorization"), "Bearer ")]:
		c.fail(http.StatusUnauthorized, "InvalidAuthenticationToken", "The access token is invalid.")
	case c.route.kind != sim.Poll && !c.URL.Query().Has("api-version"):
		c.fail(http.StatusBadRequest, "MissingApiVersionParameter", "The api-version query parameter is required for all requests.")
	case subscription != "" && subscription != Subscription:
		c.fail(http.StatusNotFound, "SubscriptionNotFound", "The subscription '"+subscription+"' could not be found.")
	case s.goneGroups[c.PathValue("group")]:
		c.fail(http.StatusNotFound, "ResourceGroupNotFound", "Resource group '"+c.PathValue("group")+"' could not be found.")
	case c.route.right == tagsRight && s.denyTags:
		c.refuse(sim.Denied, 0)
	case failure.Status > http.StatusOK:
		c.failWith(failure)
	default:
		if failure.Status == http.StatusOK {
			c.late = &failure
		}
		return true
	}
	return false
}

func (c *exchange) refuse(fault sim.Fault, retryAfter time.Duration) {
	failure := Failure{Status: http.StatusInternalServerError, Code: "InternalServerError",
		Message: fmt.Sprintf("Encountered internal server error. Diagnostic information: timestamp '%s', tracking id '%s'.", time.Now().UTC().Format("20060102T150405Z"), guid())}
	switch fault {
	case sim.Throttle:
		failure = Failure{Status: http.StatusTooManyRequests, Code: "TooManyRequests", Message: "The number of requests exceeded the limit.",
			RetryAfter: int(math.Ceil(retryAfter.Seconds()))}
	case sim.Denied:
		failure = Failure{Status: http.StatusForbidden, Code: "AuthorizationFailed",
			Message: fmt.Sprintf("The client '%s' does not have authorization to perform action '%s' over scope '%s' or the scope is invalid.", Client, c.route.right, c.id())}
	}
	c.failWith(failure)
}

func (c *exchange) failWith(f Failure) {
	if f.RetryAfter > 0 {
		c.setHeader("Retry-After", strconv.Itoa(f.RetryAfter))
	}
	if c.route.kind == sim.Login {
		c.refuseLogin(f.Status, f.Code, f.Message)
		return
	}
	c.fail(f.Status, f.Code, f.Message)
}

func (c *exchange) fail(status int, code, message string) {
	c.reply(status, fields{"error": fields{"code": code, "message": message}})
}

func (c *exchange) setHeader(name, value string) {
	c.ResponseWriter.Header().Set(name, value)
}

func (c *exchange) reply(status int, body fields) {
	c.setHeader("Content-Type", "application/json")
	c.setHeader("X-Ms-Request-Id", guid())
	c.WriteHeader(status)
	_ = json.NewEncoder(c.ResponseWriter).Encode(body)
}

// decode reads the body, or refuses the request.
func (c *exchange) decode(into any) bool {
	err := json.Unmarshal(c.body, into)
	if err != nil {
		c.fail(http.StatusBadRequest, "InvalidRequestContent", err.Error())
	}
	return err == nil
}

// id is the path in the caller's spelling.
func (c *exchange) id() string {
	u, _ := url.ParseRequestURI(c.RequestURI)
	return u.Path
}

// operation is a long-running operation. Its work is done at once, and only the answer can be slow.
type operation struct {
	pollsLeft int
	failure   *Failure
	// byLocation answers 202 until the end, and has no status.
	byLocation bool
}

func (s *Server) beginOperation(c *exchange, header string) {
	id := guid()
	s.operations[id] = &operation{pollsLeft: s.slowPolls, failure: c.late, byLocation: header == locationHeader}
	c.setHeader(header, "https://"+c.Host+"/subscriptions/"+Subscription+"/operations/"+id)
}

const (
	asyncHeader    = "Azure-AsyncOperation"
	locationHeader = "Location"
)

func (s *Server) pollOperation(c *exchange) {
	op := s.operations[c.PathValue("name")]
	switch {
	case op == nil:
		c.fail(http.StatusNotFound, "NotFound", "The operation was not found.")
	case op.pollsLeft > 0:
		op.pollsLeft--
		c.setHeader("Retry-After", "1")
		if op.byLocation {
			c.WriteHeader(http.StatusAccepted)
			return
		}
		c.reply(http.StatusOK, fields{"status": "InProgress"})
	case op.failure != nil:
		c.reply(http.StatusOK, fields{"status": "Failed", "error": fields{"code": op.failure.Code, "message": op.failure.Message}})
	case op.byLocation:
		c.reply(http.StatusOK, fields{})
	default:
		c.reply(http.StatusOK, fields{"status": "Succeeded"})
	}
}
