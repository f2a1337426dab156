package azuresim

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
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
	if r.action == vmUpdate && changesSettings(body) {
		r.kind, r.apply = sim.SettingWrite, s.updateVM
	}
	c := &exchange{Request: req, route: r, body: body}
	var quotas []sim.Quota
	s.locked(func() { quotas = s.quotasOf(r) })
	s.world.Serve(w, sim.Handler{
		Call:   sim.Call{Kind: r.kind, Action: r.action},
		Quotas: quotas,
		Refuse: func(w http.ResponseWriter, fault sim.Fault, retryAfter time.Duration) {
			c.ResponseWriter = w
			c.refuse(fault, retryAfter)
		},
		Apply: func(w http.ResponseWriter, state *sim.State, stale bool) {
			c.ResponseWriter, c.state, c.stale = w, state, stale
			if failure := s.failureOf(c); r.kind == sim.Login && failure.Status != 0 {
				c.failWith(failure)
			} else if r.kind == sim.Login || s.admit(c) && s.spendOwnBucket(c) {
				r.apply(c)
			}
		},
	})
}

// spendOwnBucket takes a token from the VM's own bucket, or refuses the request. Resource Manager is assumed to answer
// for a VM that does not exist, without asking Compute.
func (s *Server) spendOwnBucket(c *exchange) bool {
	own, key := c.route.perResource, strings.TrimSuffix(c.URL.Path, tagsSuffix)
	if own.Burst == 0 || s.objects[key] == nil {
		return true
	}
	own.Name += " " + key
	wait := c.state.Spend(own)
	if wait > 0 {
		c.throttleResource(wait)
	}
	return wait == 0
}

// throttleResource answers for an empty bucket of one VM. Recorded VM updates show the header, with the names
// of both buckets. The error's code and words are assumed.
func (c *exchange) throttleResource(retryAfter time.Duration) {
	policy := "Microsoft.Compute/" + c.route.perResource.Name
	c.setHeader("X-Ms-Ratelimit-Remaining-Resource", policy+"SubscriptionMaximum;1400,"+policy+"Resource;0")
	c.failWith(Failure{Status: http.StatusTooManyRequests, Code: "OperationNotAllowed", RetryAfter: int(math.Ceil(retryAfter.Seconds())),
		Message: "The server rejected the request because too many requests have been received for this resource."})
}

// admit does what Resource Manager does before it passes a request on.
func (s *Server) admit(c *exchange) bool {
	if len(c.body) > 0 {
		s.requests[requestName{c.route.action, c.PathValue("name")}] = Request{Method: c.Method, Path: c.id(), APIVersion: c.version(), Header: c.Request.Header, Body: c.body}
	}
	subscription, failure := c.PathValue("subscription"), s.failureOf(c)
	switch {
	case !s.tokens[strings.TrimPrefix(c.Request.Header.Get("Authorization"), "Bearer ")]:
		c.fail(http.StatusUnauthorized, "InvalidAuthenticationToken", "The access token is invalid.")
	case c.version() == "":
		c.fail(http.StatusBadRequest, "MissingApiVersionParameter", "The api-version query parameter is required for all requests.")
	case c.route.action != "Unknown" && !s.servesVersion(c):
		c.refuseVersion()
	case subscription == EmptySubscription:
		c.fail(http.StatusNotFound, "ResourceGroupNotFound", "Resource group '"+c.PathValue("group")+"' could not be found.")
	case subscription != "" && subscription != Subscription:
		c.fail(http.StatusNotFound, "SubscriptionNotFound", "The subscription '"+subscription+"' could not be found.")
	case s.goneGroups[c.PathValue("group")]:
		c.fail(http.StatusNotFound, "ResourceGroupNotFound", "Resource group '"+c.PathValue("group")+"' could not be found.")
	case !s.authorize(c):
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
	switch {
	case fault == sim.Throttle:
		failure = Failure{Status: http.StatusTooManyRequests, Code: "TooManyRequests", Message: "The number of requests exceeded the limit.",
			RetryAfter: int(math.Ceil(retryAfter.Seconds()))}
	// Entra ID's replicas are assumed to refuse a good credential now and then, in the same words as a bad one.
	case fault == sim.Denied && c.route.kind == sim.Login:
		failure = Failure{Status: http.StatusUnauthorized, Code: "invalid_client", Message: "AADSTS7000215: Invalid client secret provided."}
	case fault == sim.Denied:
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
	c.reply(f.Status, fields{"error": f.render()})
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

// matches checks If-Match, or refuses the request as a recorded PUT was.
func (c *exchange) matches(vm *object) bool {
	match := c.Request.Header.Get("If-Match")
	if match != "" && match != vm.etag() {
		c.fail(http.StatusPreconditionFailed, "PreconditionFailed", "Etag provided in if-match header "+match+" does not match etag "+vm.etag()+" of resource.")
		return false
	}
	return true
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
