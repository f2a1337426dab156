package azuresim

import (
	"encoding/json"
	"net/http"
	"strings"
)

// Failure is an error in Azure's terms.
type Failure struct {
	// Status is the HTTP status. For a VM's creation or update and for a tag write, 200 accepts the call and fails its
	// operation.
	Status        int
	Code, Message string
	// RetryAfter is in seconds.
	RetryAfter int
	Details    []Detail
	// PolicyFields are the fields that a policy looked at, which its refusal lists under additionalInfo
	// (karpenter-provider-azure#794).
	PolicyFields []string
	// Wraps is how often the error is put, as JSON text, into the message of a ProviderError. The Tags API does that
	// (azure-rest-api-specs#28209), and one client's source says that it can do so more than once.
	Wraps int
}

// Detail is a cause that an error lists.
type Detail struct {
	Code    string `json:"code"`
	Target  string `json:"target,omitempty"`
	Message string `json:"message"`
}

// BusyNIC is Network's answer while an operation holds a NIC or what it refers to. The cause, which is
// RetryableErrorDueToAnotherOperation or ReferencedResourceNotProvisioned, is only in the details
// (cluster-api-provider-azure#4385, terraform#7986).
func BusyNIC(cause string) Failure {
	return Failure{Status: http.StatusTooManyRequests, Code: "RetryableError", Message: "A retryable error occurred.", RetryAfter: 10,
		Details: []Detail{{Code: cause, Message: "Operation PutSubnetOperation is updating the resource."}}}
}

// EmptyBucket is Compute's throttle, which names its bucket in the details and blames the subscription in its words
// (aks-engine#2295). It has no header for the buckets, as recorded writes through the Tags API have none. That
// the buckets of one VM are reported in the same way is assumed.
func EmptyBucket(name string) Failure {
	return Failure{Status: http.StatusTooManyRequests, Code: "OperationNotAllowed", RetryAfter: 60,
		Message: "The server rejected the request because too many requests have been received for this subscription.",
		Details: []Detail{{Code: "TooManyRequests", Target: name, Message: `{"operationGroup":"` + name + `","allowedRequestCount":12,"measuredRequestCount":13}`}}}
}

// Fail makes every call of an action, such as VirtualMachines.Get, fail. The zero Failure ends that.
func (s *Server) Fail(action string, failure Failure) {
	s.FailOn(action, "", failure)
}

// FailOn is Fail for the resource of this name alone.
func (s *Server) FailOn(action, name string, failure Failure) {
	s.locked(func() { s.failures[requestName{action, strings.ToLower(name)}] = failure })
}

func (s *Server) failureOf(c *exchange) Failure {
	if failure := s.failures[requestName{c.route.action, c.PathValue("name")}]; failure.Status != 0 {
		return failure
	}
	return s.failures[requestName{action: c.route.action}]
}

// render returns the member "error" of a reply.
func (f Failure) render() fields {
	body := fields{"code": f.Code, "message": f.Message}
	if f.Details != nil {
		body["details"] = f.Details
	}
	if f.PolicyFields != nil {
		var expressions []fields
		for _, field := range f.PolicyFields {
			expressions = append(expressions, fields{"result": "True", "expressionKind": "Field", "expression": field, "path": field})
		}
		body["additionalInfo"] = []fields{{"type": "PolicyViolation", "info": fields{"evaluationDetails": fields{"evaluatedExpressions": expressions}}}}
	}
	for range f.Wraps {
		inner, _ := json.Marshal(fields{"error": body})
		body = fields{"code": "ProviderError", "message": string(inner)}
	}
	return body
}
