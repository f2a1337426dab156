package aws

import (
	"errors"
	"io/fs"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/calls"
)

const (
	codeNoInstance   = "InvalidInstanceID.NotFound"
	codeUnauthorized = "UnauthorizedOperation"
)

var (
	// exhaustedCodes say that there is no room here, so that the autoscaler tries another pool.
	exhaustedCodes = []string{
		// The zone, host or reservation is full, or does not offer the machine type.
		"InsufficientCapacity", "InsufficientInstanceCapacity", "InsufficientVolumeCapacity", "InsufficientHostCapacity",
		"InsufficientCapacityOnHost", "InsufficientReservedInstanceCapacity", "InsufficientReservedInstancesCapacity",
		"ReservationCapacityExceeded", "UnavailableHostRequirements", "UnfulfillableCapacity", "SpotMaxPriceTooLow", "Unsupported",
		// No address is left.
		"InsufficientAddressCapacity", "InsufficientFreeAddressesInSubnet",
		// A quota is used up.
		"InstanceLimitExceeded", "VcpuLimitExceeded", "MaxSpotInstanceCountExceeded", "VolumeLimitExceeded", "MaxIOPSLimitExceeded",
		"NetworkInterfaceLimitExceeded", "AddressLimitExceeded", "PrivateIpAddressLimitExceeded", "HostLimitExceeded",
		"ResourceLimitExceeded", "RouteLimitExceeded",
	}
	credentialCodes = []string{
		"AuthFailure", "InvalidClientTokenId", "SignatureDoesNotMatch", "IncompleteSignature", "ExpiredToken",
		"Blocked", "OptInRequired",
	}
	// tagReasons holds the refusals that a tag may cause. IAM conditions can name tag keys.
	tagReasons = map[string]driver.Reason{
		codeUnauthorized:          driver.PermissionDenied,
		"TagPolicyViolation":      driver.PolicyDenied,
		"TagLimitExceeded":        driver.TagLimitExceeded,
		"InvalidParameterValue":   driver.InvalidTag,
		"InvalidTagKey.Malformed": driver.InvalidTag,
		"InvalidCharacter":        driver.InvalidTag,
	}
	// namedParameter matches the parameter that an InvalidParameterValue names, if it names one.
	namedParameter = regexp.MustCompile(`\) for parameter (\S+) is invalid`)
	// tagParameter matches the name of a tag's parameter, and tagWord a message that speaks of tags.
	tagParameter = regexp.MustCompile(`(?i)^(tag.*|key|value)$`)
	tagWord      = regexp.MustCompile(`(?i)\btag`)
	// settingWord matches a refusal that speaks of what a setting can give.
	settingWord = regexp.MustCompile(`(?i)iops|throughput|volume|blockdevice|http.?tokens|hop.?limit|metadata|imds`)
	// diskShortage matches the exhaustedCodes that another type of disk, or fewer IOPS, can avoid.
	diskShortage = regexp.MustCompile(`InsufficientVolumeCapacity|VolumeLimitExceeded|MaxIOPSLimitExceeded`)
	// deniedRequest matches the action that a denial names, and the type of its resource.
	deniedRequest = regexp.MustCompile(`not authorized to perform: (\S+)(?: on resource: arn:(?:[^: ]*:){4}([a-z-]+))?`)
	// volatile matches what differs between two refusals for the same cause.
	volatile = regexp.MustCompile(`(?is)\s*(Encoded authorization failure message|The Canonical String for this request).*` +
		`|:? current date/time \d+ must be before the expiration date/time ?\d+`)
)

// failure is a failed call to AWS. Its text has AWS's error code and message, without the parts that change
// from one attempt to the next.
type failure struct {
	// action is in IAM's spelling.
	action string
	// code is empty if AWS did not answer.
	code, words string
	status      int
	retryAfter  time.Duration
	// badLogin says that the credentials are at fault, whatever the call.
	badLogin bool
	// unsent says that the login failed, so that the call was never made.
	unsent bool
	// loginRefused says that this login failed because of the credentials. badLogin follows only if that lasts.
	loginRefused bool
}

// failed describes the error of a call of this action.
func failed(action string, err error) *failure {
	f := &failure{action: action, words: rootCause(err)}
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		f.code, f.words = refusal.ErrorCode(), volatile.ReplaceAllString(refusal.ErrorMessage(), "")
	}
	if reply, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && reply.Response != nil && reply.Response.Response != nil {
		f.status, f.retryAfter = reply.HTTPStatusCode(), calls.RetryAfter(reply.Response.Header)
	}
	login, ok := errors.AsType[loginError](err)
	if !ok {
		f.badLogin = slices.Contains(credentialCodes, f.code)
		return f
	}
	refused := f.aboutRequest() && f.code != "IDPCommunicationError"
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		refused, f.words = true, "the Secret's "+tokenFileKey+" cannot be read: "+f.words
	}
	f.action, f.unsent = "sts:AssumeRoleWithWebIdentity", true
	f.loginRefused, f.badLogin = refused, refused && login.persistent
	return f
}

// isDenial reports whether IAM refused a paced call.
func isDenial(err error) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && f.code == codeUnauthorized
}

// wouldSucceed reports whether the SDK's error is EC2's answer to a dry run that is allowed.
func wouldSucceed(err error) bool {
	answer, ok := errors.AsType[smithy.APIError](err)
	return ok && answer.ErrorCode() == "DryRunOperation"
}

// rootCause leaves out the layers that hold addresses, ports and request IDs.
func rootCause(err error) string {
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return "cannot resolve " + lookup.Name
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err.Error()
}

func (f *failure) Error() string {
	if f.code == "" {
		return f.action + " failed: " + f.words
	}
	return f.action + " failed: " + f.code + ": " + f.words
}

func (f *failure) throttled() bool {
	_, ok := retry.DefaultThrottleErrorCodes[f.code]
	return ok || f.status == http.StatusTooManyRequests
}

// definite reports whether the call is known to have had no effect.
func (f *failure) definite() bool {
	return f.unsent || f.badLogin || f.throttled() || f.aboutRequest()
}

// aboutRequest reports whether AWS examined the request and refused it. That includes a lack of capacity, which
// EC2 sends with the HTTP status of a server error.
func (f *failure) aboutRequest() bool {
	return !f.unsent && !f.badLogin && !f.throttled() &&
		(f.code != "" && f.status >= 400 && f.status < 500 || slices.Contains(exhaustedCodes, f.code))
}

// aboutID reports that one of the call's resources does not exist.
func (f *failure) aboutID() bool {
	return f.code == "InvalidID" || strings.HasSuffix(f.code, ".NotFound") || strings.HasSuffix(f.code, "ID.Malformed")
}

// as returns the error of a lifecycle call.
func (f *failure) as(code codes.Code) error {
	return driver.Errorf(code, "%v", f)
}

// ofLaunch returns the error for a failed RunInstances.
func (f *failure) ofLaunch() error {
	switch {
	case slices.Contains(exhaustedCodes, f.code):
		return &driver.Error{Code: codes.ResourceExhausted, Message: f.Error(), SettingRefusal: diskShortage.MatchString(f.code)}
	case !f.definite() || f.unsent && !f.badLogin:
		// The instance may exist, or the next login may work. MCM retries Unavailable within seconds, starting with a lookup.
		return f.as(codes.Unavailable)
	}
	refusal := &driver.Error{Code: codes.Internal, Message: f.Error(), TagRefusal: f.aboutRequest() && tagReasons[f.code] != "" && !f.namesAnotherCause()}
	if f.code == codeUnauthorized {
		// IAM conditions can name a disk's performance and the metadata options, on the resources that also get tags.
		refusal.SettingRefusal = refusal.TagRefusal && !strings.Contains(f.words, createTags.Permission)
	} else {
		refusal.SettingRefusal = f.aboutRequest() && !refusal.TagRefusal && settingWord.MatchString(f.code+" "+f.words)
	}
	return refusal
}

// namesAnotherCause reports that a launch's refusal, whose code a tag could have caused, is about something else.
func (f *failure) namesAnotherCause() bool {
	switch f.code {
	case codeUnauthorized:
		denied := deniedRequest.FindStringSubmatch(f.words)
		if denied == nil {
			return false
		}
		// IAM sees a launch's tags only with these actions, and only for the resources that get the tags.
		action, resource := denied[1], denied[2]
		return action != runInstances.Permission && action != createTags.Permission ||
			!slices.Contains([]string{"", "instance", "volume", "network-interface"}, resource)
	case "InvalidParameterValue":
		// EC2 uses this code for any field, and the message says which.
		if named := namedParameter.FindStringSubmatch(f.words); named != nil {
			return !tagParameter.MatchString(named[1])
		}
		return !tagWord.MatchString(f.words)
	}
	return false
}
