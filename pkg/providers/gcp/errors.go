package gcp

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"cloud.google.com/go/compute/apiv1/computepb"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"google.golang.org/api/googleapi"

	"github.com/mcm-driver/mcm-driver/pkg/providers/calls"
)

// cloudError is a refusal by Google, whether it came as an HTTP reply, in an operation or at login.
type cloudError struct {
	status int
	// reasons are spelt as in conditionNotMet in a reply, and as in CONDITION_NOT_MET in an operation.
	reasons    []string
	message    string
	retryAfter time.Duration
	// upstreamText is what the upstream provider would pass on.
	upstreamText string

	inOperation, login bool
}

// Error is the text for a condition, on one line and with the reasons.
func (e *cloudError) Error() string {
	text := cmp.Or(e.message, http.StatusText(e.status))
	if len(e.reasons) > 0 {
		text += " (" + strings.Join(e.reasons, ", ") + ")"
	}
	switch {
	case e.login:
		return "login failed: " + cmp.Or(e.upstreamText, text)
	case e.status != 0:
		return fmt.Sprintf("Error %d: %s", e.status, text)
	}
	return text
}

// asUpstream returns the text for the error of a lifecycle call. Gardener classifies errors by their text, and gives up on a Shoot for
// some: an operation's status and code would make a temporary lack of capacity look like an exhausted quota.
func asUpstream(err error) string {
	if e, ok := errors.AsType[*cloudError](err); ok && !e.login && e.upstreamText != "" {
		return e.upstreamText
	}
	return err.Error()
}

// codeOf returns ResourceExhausted for a lack of capacity, so that the autoscaler tries another pool.
func codeOf(err error) codes.Code {
	if judge(err) == noCapacity {
		return codes.ResourceExhausted
	}
	return codes.Internal
}

// plain turns an error of the SDK into a *cloudError, or else drops the URL and addresses from it.
func plain(err error) error {
	if refusal, ok := errors.AsType[*cloudError](err); ok {
		return refusal
	}
	// A throttle has the status of a missing permission, so the reasons are needed too.
	if reply, ok := errors.AsType[*googleapi.Error](err); ok {
		refusal := &cloudError{status: reply.Code, message: reply.Message, retryAfter: calls.RetryAfter(reply.Header), upstreamText: reply.Error()}
		for _, item := range reply.Errors {
			refusal.reasons = append(refusal.reasons, item.Reason)
		}
		for _, detail := range reply.Details {
			fields, _ := detail.(map[string]any)
			if reason, ok := fields["reason"].(string); ok {
				refusal.reasons = append(refusal.reasons, reason)
			}
		}
		return refusal
	}
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return &connectionError{network.Err}
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		return &connectionError{request.Err}
	}
	return err
}

// connectionError says that no reply came, so the request may or may not have had its effect.
type connectionError struct {
	cause error
}

func (e *connectionError) Error() string { return "no usable reply: " + e.cause.Error() }
func (e *connectionError) Unwrap() error { return e.cause }

// outcome returns the error of a finished operation, or nil.
func outcome(op *computepb.Operation) error {
	refusal := &cloudError{inOperation: true, status: int(op.GetHttpErrorStatusCode())}
	var messages []string
	for _, item := range op.GetError().GetErrors() {
		refusal.reasons, messages = append(refusal.reasons, item.GetCode()), append(messages, item.GetMessage())
	}
	if len(messages) == 0 && refusal.status < http.StatusMultipleChoices {
		return nil
	}
	refusal.message = strings.Join(messages, "; ")
	refusal.upstreamText = refusal.message
	return refusal
}

// verdict is what an error means for the caller.
type verdict int

const (
	// unclear is an error that is not Google's answer, or none at all.
	unclear verdict = iota
	// throttled is about the project, and resourceBusy about one VM or disk. Both mean that nothing was done.
	throttled
	resourceBusy
	// coolingDown is a disk whose performance was changed a few hours ago at most.
	coolingDown
	// serverError is transient trouble on Google's side.
	serverError
	badLogin
	denied
	againstPolicy
	// noCapacity is about this zone, subnet or quota, so another pool may do better.
	noCapacity
	unknownZone
	// closedZone is a zone or region that does not exist or that the project may not use. Google does not say which.
	closedZone
	conflict
	taken
	invalid
	otherRefusal
)

// An organisation policy refuses with the status and reason of a stale fingerprint or of a missing
// permission, and only these words tell it apart. No label or name can contain them.
var policyWords = regexp.MustCompile(`(?i)constraints/|org(anization)?(['’]s)? polic`)

// noCapacityWords match the refusals whose reason is a general one: a zone that does not offer a machine, disk or GPU type
// or has run out of it, and a reservation that is used up.
var noCapacityWords = regexp.MustCompile(`does not exist in zone|/zones/[^/]+/(machine|disk|accelerator)Types/\S+ was not found|` +
	`does not have (enough|available) resources|is currently unavailable in the \S+ zone|No available resources in specified reservations`)

var unknownZoneWords = regexp.MustCompile(`'(zone|region)': '[^']*'\. Unknown (zone|region)|The resource 'projects/[^/]+/(zone|region)s/[^/']+' was not found`)

var closedZoneWords = regexp.MustCompile(`Permission denied on 'locations/[^']*' \(or it may not exist\)`)

// rateQuotaWords tell a quota of calls from one of resources, which reads "Quota 'CPUS' exceeded".
var rateQuotaWords = regexp.MustCompile(`Quota exceeded for quota (metric|group)`)

// closedZoneCause is put before Google's words for a closedZone, which blame a permission.
const closedZoneCause = "the zone or region does not exist, or the project may not use it: "

func judge(err error) verdict {
	e, ok := errors.AsType[*cloudError](err)
	switch {
	case !ok:
		return unclear
	// Only the words of a disk's cool-down are documented, so its reason may be that of a throttle.
	case strings.Contains(e.message, "due to being rate limited"):
		return coolingDown
	case e.has("operationrateexceeded", "resourcenotready") || strings.Contains(e.message, "an ongoing mutation"):
		return resourceBusy
	case e.has("ratelimitexceeded", "concurrentoperations") || rateQuotaWords.MatchString(e.message):
		return throttled
	case e.meansNoCapacity():
		return noCapacity
	// A lack of capacity can have this status too, and an operation that was throttled says so in its code.
	case e.status == http.StatusTooManyRequests && !e.inOperation:
		return throttled
	case e.status >= http.StatusInternalServerError:
		return serverError
	case e.login || e.status == http.StatusUnauthorized:
		return badLogin
	case policyWords.MatchString(e.message):
		return againstPolicy
	}
	return e.verdictByStatus()
}

func (e *cloudError) meansNoCapacity() bool {
	return !e.login && (noCapacityWords.MatchString(e.message) ||
		e.has("resourcepoolexhausted", "ipspaceexhausted", "stockout", "capacityinsufficient", "machinetypeunsupported", "quota"))
}

func (e *cloudError) verdictByStatus() verdict {
	switch {
	case e.status == http.StatusPreconditionFailed || e.has("conditionnotmet"):
		return conflict
	case e.has("alreadyexists"):
		return taken
	case closedZoneWords.MatchString(e.message):
		return closedZone
	case e.status == http.StatusForbidden && !e.has("limitexceeded") || e.has("serviceaccountaccessdenied"):
		return denied
	case unknownZoneWords.MatchString(e.message):
		return unknownZone
	case e.status == http.StatusBadRequest:
		return invalid
	}
	return otherRefusal
}

var missingResource = regexp.MustCompile(`The resource '([^']*)' was not found`)

// gone reports that Google says that this resource does not exist. A proxy's 404 has no reason, and a missing project
// has the same reason and names the project.
func gone(err error, collection, name string) bool {
	e, ok := errors.AsType[*cloudError](err)
	if !ok || e.login || !slices.Contains(e.reasons, "notFound") && !slices.Contains(e.reasons, "RESOURCE_NOT_FOUND") {
		return false
	}
	named := missingResource.FindStringSubmatch(e.message)
	return named == nil || strings.HasSuffix(named[1], collection+"/"+name)
}

// tokenRefused reports a call that is worth one more try: the session has dropped its token, and logs in again.
func tokenRefused(err error) bool {
	e, ok := errors.AsType[*cloudError](err)
	return ok && e.status == http.StatusUnauthorized && !e.login
}

// rateLimited reports a refusal for the rate of calls, be it the project's or that of operations on one resource.
func rateLimited(err error) bool {
	e, ok := errors.AsType[*cloudError](err)
	return ok && (judge(err) == throttled || e.has("operationrateexceeded"))
}

// has reports whether a reason, in either spelling, contains one of these lower-case words.
func (e *cloudError) has(words ...string) bool {
	return slices.ContainsFunc(e.reasons, func(reason string) bool {
		reason = strings.ToLower(strings.ReplaceAll(reason, "_", ""))
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(reason, word) })
	})
}
