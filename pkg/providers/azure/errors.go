package azure

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/calls"
)

// failure is a failed call in Azure's own code and words. The SDK's text adds URLs and whole bodies.
type failure struct {
	// status is 0 if nothing answered, and 200 if a long-running operation failed.
	status     int
	code       string
	words      string
	retryAfter time.Duration
	// emptyBuckets names the rate limits that the reply shows to be spent.
	emptyBuckets []string
	// causes holds the codes of the error's details.
	causes []string
	// policyFields holds, for each policy that refused the request, the fields that it is said to have looked at.
	policyFields []string
	// accepted says that Azure took the request, and that the failure is of its operation or of a poll.
	accepted bool
	// login says that no token could be had.
	login bool
}

func (f *failure) Error() string {
	return strings.TrimPrefix(f.code+": "+f.words, ": ")
}

// report is the text of a lifecycle error. Gardener classifies such errors by their text, and finds the name of the
// HTTP status in upstream's: it takes Too Many Requests for a rate limit, for example.
func (f *failure) report() string {
	if f.status < http.StatusBadRequest {
		return f.Error()
	}
	return fmt.Sprintf("%v (%d %s)", f, f.status, http.StatusText(f.status))
}

func internal(action string, f *failure) error {
	return driver.Errorf(codes.Internal, "cannot %s: %s", action, f.report())
}

// count runs one lifecycle call and counts it in MCM's metrics.
func (op *operation) count(do func() error) *failure {
	if err := metrics.Call(op.Metric, do); err != nil {
		return asFailure(err)
	}
	return nil
}

func asFailure(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	if refusal, ok := errors.AsType[*azcore.ResponseError](err); ok {
		return armFailure(refusal)
	}
	if refusal, ok := errors.AsType[*azidentity.AuthenticationFailedError](err); ok && refusal.RawResponse != nil {
		return loginFailure(refusal.RawResponse)
	}
	if errors.Is(err, errTokenFile) {
		return &failure{status: http.StatusUnauthorized, login: true, words: strings.ReplaceAll(err.Error(), "\n", ": ")}
	}
	if broken, ok := errors.AsType[*url.Error](err); ok {
		err = fmt.Errorf("no answer from Azure: %w", broken.Err)
	}
	return &failure{words: err.Error()}
}

type armError struct {
	Code, Message, Target string
	Details               []armError
	// AdditionalInfo has an entry for each policy that refused the request.
	AdditionalInfo []struct {
		Info struct {
			EvaluationDetails struct {
				EvaluatedExpressions []struct{ Expression, Path string }
			}
		}
	}
}

// unwrapped returns the error of the service behind the Tags API, which comes as JSON text in a ProviderError.
func (e armError) unwrapped() armError {
	if e.Code != "ProviderError" {
		return e
	}
	// A service may answer with or without the member "error" around its error.
	var inner struct {
		armError
		Error *armError
	}
	_ = json.Unmarshal([]byte(e.Message), &inner)
	if cause := cmp.Or(inner.Error, &inner.armError); cause.Code != "" {
		return cause.unwrapped()
	}
	return e
}

func armFailure(refusal *azcore.ResponseError) *failure {
	var body struct{ Error armError }
	decodeReply(refusal.RawResponse, &body)
	body.Error.Code = refusal.ErrorCode
	cause, header := body.Error.unwrapped(), refusal.RawResponse.Header
	f := &failure{status: refusal.StatusCode, code: cause.Code, words: cause.Message, retryAfter: calls.RetryAfter(header), emptyBuckets: emptyBuckets(header)}
	f.addDetails(cause)
	if f.words == "" {
		f.words = "HTTP status " + strconv.Itoa(f.status)
	}
	return f
}

// addDetails adds what an error and its details, at any depth, say beside its own code and message.
func (f *failure) addDetails(e armError) {
	if e.Code == tooManyRequests && e.Target != "" {
		f.emptyBuckets = append(f.emptyBuckets, e.Target)
	}
	for _, violation := range e.AdditionalInfo {
		var fields []string
		for _, looked := range violation.Info.EvaluationDetails.EvaluatedExpressions {
			fields = append(fields, looked.Expression, looked.Path)
		}
		f.policyFields = append(f.policyFields, strings.Join(fields, " "))
	}
	for _, detail := range e.Details {
		detail = detail.unwrapped()
		f.words += " " + detail.Code + ": " + detail.Message
		f.causes = append(f.causes, detail.Code)
		f.addDetails(detail)
	}
}

func loginFailure(resp *http.Response) *failure {
	var body struct {
		Code        string `json:"error"`
		Description string `json:"error_description"`
	}
	decodeReply(resp, &body)
	words, _, _ := strings.Cut(body.Description, "Trace ID:")
	return &failure{status: resp.StatusCode, code: body.Code, retryAfter: calls.RetryAfter(resp.Header), login: true,
		words: strings.TrimSpace(fmt.Sprintf("authentication failed with HTTP status %d. %s", resp.StatusCode, words))}
}

// decodeReply leaves body empty if the reply is not JSON, as a gateway's is.
func decodeReply(resp *http.Response, body any) {
	payload, _ := runtime.Payload(resp)
	_ = json.Unmarshal(payload, body)
}

var volatile = regexp.MustCompile(`(?i)` +
	`\b((?:request|correlation|tracking|activity|operation|trace)[ _-]?(?:id)?\W{1,4})[0-9a-f]{8}-[0-9a-f-]{27}` +
	`|\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)?` +
	`|\d{8}T\d{6}Z|\d\d?/\d\d?/\d{4} \d\d?:\d\d:\d\d` +
	`|\b((?:tcp|udp) )\S+:\d+` +
	`|\b(stream ?ID[ =])\d+`)

// stable returns the text without what differs between two tries, so that a condition does not keep changing.
func (f *failure) stable() string {
	return volatile.ReplaceAllString(f.Error(), "$1$2$3…")
}
