package gcpsim

import (
	"fmt"
	"net/http"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

// Failure is an error of the Compute API.
type Failure struct {
	Status int
	// Reason is spelt as in notFound in an HTTP reply, and as in RESOURCE_NOT_FOUND in an operation.
	Reason  string
	Message string
	// Detail is the reason in the ErrorInfo of a reply.
	Detail string
	// InOperation accepts the request and fails its operation.
	InOperation bool
	// Earlier are errors that an operation lists before this one.
	Earlier []Failure
}

func (f *Failure) write(w http.ResponseWriter) {
	item := object{"domain": "global", "reason": f.Reason, "message": f.Message}
	body := object{"code": f.Status, "message": f.Message, "errors": []object{item}}
	if f.Reason == "rateLimitExceeded" {
		item["domain"] = "usageLimits"
	}
	if f.Detail != "" {
		body["details"] = []object{{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": f.Detail, "domain": "googleapis.com"}}
	}
	writeJSON(w, f.Status, object{"error": body})
}

// refusal throttles with a 403, as Google's page on rate quotas says. It sends no Retry-After, since none is
// documented.
func (s *Server) refusal(m method, fault sim.Fault) *Failure {
	switch fault {
	case sim.Throttle:
		return &Failure{Status: http.StatusForbidden, Reason: "rateLimitExceeded", Detail: "RATE_LIMIT_EXCEEDED",
			Message: fmt.Sprintf("Quota exceeded for quota metric '%s' of service 'compute.googleapis.com'.", s.controls.quota(m).Name)}
	case sim.Denied:
		return s.forbidden(m.permission())
	}
	return &Failure{Status: http.StatusServiceUnavailable, Reason: "backendError",
		Message: fmt.Sprintf("Internal error. Please try again or contact Google Support. (Code: '%s')", randomName())}
}

func (s *Server) forbidden(permission string) *Failure {
	return &Failure{Status: http.StatusForbidden, Reason: "forbidden", Message: fmt.Sprintf("Required '%s' permission for 'projects/%s'", permission, s.project)}
}

// deniedOn refuses a write to one resource. Its shape is assumed to be that of a missing permission.
func (s *Server) deniedOn(r *request, permission, collection string) *Failure {
	return &Failure{Status: http.StatusForbidden, Reason: "forbidden",
		Message: fmt.Sprintf("Required '%s' permission for '%s'", permission, s.path(r.zone, collection, r.name))}
}

// deniedByPolicy assumes the worst case: only the message tells it from a stale fingerprint.
func deniedByPolicy(constraint, message string) *Failure {
	return &Failure{Status: http.StatusPreconditionFailed, Reason: "conditionNotMet",
		Message: fmt.Sprintf(`Operation denied by org policy: ["customConstraints/custom.%s": "%s"]`, constraint, message)}
}

// unknownLocation refuses a zone or region that does not exist, in either of the two ways that users report. The 403
// is as in firezone's pull request 7711, where it is the answer for a region that the project may not use.
func (s *Server) unknownLocation(field, name string) *Failure {
	if s.controls.forbidUnknownZones {
		return &Failure{Status: http.StatusForbidden, Reason: "forbidden", Detail: "LOCATION_POLICY_VIOLATED",
			Message: fmt.Sprintf("Permission denied on 'locations/%s' (or it may not exist).", name)}
	}
	return invalid(field, name, "Unknown "+field+".")
}

// notFound has the shape of a recorded 404.
func notFound(path string) *Failure {
	return &Failure{Status: http.StatusNotFound, Reason: "notFound", Message: fmt.Sprintf("The resource '%s' was not found", path)}
}

func alreadyExists(path string) *Failure {
	return &Failure{Status: http.StatusConflict, Reason: "alreadyExists", Message: fmt.Sprintf("The resource '%s' already exists", path)}
}

func invalid(field, value, why string) *Failure {
	return &Failure{Status: http.StatusBadRequest, Reason: "invalid", Message: fmt.Sprintf("Invalid value for field '%s': '%s'. %s", field, value, why)}
}
