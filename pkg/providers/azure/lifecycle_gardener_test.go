package azure_test

import (
	"bytes"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/mcm-driver/mcm-driver/pkg/driver/router"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/azuresim"
)

// Gardener's Azure extension (v1.66.0) puts an error into every class of which its text has a phrase, in any case.
// These are the phrases that a machine's error can plausibly hold. A star is any text within one line.
var gardenerPhrases = map[string][]string{
	"unauthenticated":         {"authentication failed", "invalid_client", "invalid character", "InvalidAuthenticationTokenTenant", "InvalidSubscriptionId", "cannot fetch token"},
	"unauthorized":            {"unauthorized", "not authorized", "AuthorizationFailed", "AccessDenied", "OperationNotAllowed", "invalid_grant"},
	"quota":                   {"exceeding approved *quota", "quota*exceeded", "exceeded quota", "quotas", "LimitExceeded"},
	"rate limit":              {"too many requests", "throttling"},
	"dependency":              {"conflict", "internal server error", "InternalServerError", "ReadOnlyDisabledSubscription", "is already being used"},
	"retryable dependency":    {"RetryableError"},
	"depleted":                {"ZonalAllocationFailed", "SkuNotAvailable", "out of stock", "not available in the current hardware cluster"},
	"configuration":           {"NotFound", "InvalidParameter", "invalid value", "not supported in your requested availability zone", "cannot boot hypervisor generation"},
	"retryable configuration": {"OverconstrainedZonalAllocationRequest"},
}

func gardenerClasses(text string) (classes []string) {
	for class, phrases := range gardenerPhrases {
		if regexp.MustCompile("(?i)" + strings.ReplaceAll(strings.Join(phrases, "|"), "*", ".*")).MatchString(text) {
			classes = append(classes, class)
		}
	}
	slices.Sort(classes)
	return classes
}

// lastFailure keeps the SDK's text for the last error that Azure sent. Upstream passes that text on, after a few
// words that hold none of the phrases.
func lastFailure(text *string) func(*http.Response, []byte) []byte {
	return func(resp *http.Response, body []byte) []byte {
		if !bytes.Contains(body, []byte(`"error"`)) || resp.Request.Method == http.MethodGet && bytes.Contains(body, []byte("ResourceNotFound")) {
			return body
		}
		reply := *resp
		reply.Body = io.NopCloser(bytes.NewReader(body))
		if strings.HasSuffix(resp.Request.URL.Path, "/token") {
			*text = (&azidentity.AuthenticationFailedError{RawResponse: &reply}).Error()
		} else {
			*text = runtime.NewResponseError(&reply).Error()
		}
		return body
	}
}

func TestGardenerClassifiesAzuresErrorsAsItDoesUpstreams(t *testing.T) {
	t.Parallel()
	fail := func(action string, status int, code, words string) func(*fixture) {
		return func(f *fixture) {
			// The SDK does not wait this long, and so does not repeat the request.
			f.cloud.Fail(action, azuresim.Failure{Status: status, Code: code, Message: words, RetryAfter: 600})
		}
	}
	launches := func(fault sim.LaunchFault) func(*fixture) { return func(f *fixture) { f.failLaunches(fault) } }
	for name, c := range map[string]struct {
		prepare func(*fixture)
		classes []string
	}{
		"zone is full":     {fail(putVM, 200, "ZonalAllocationFailed", "Allocation failed."), []string{"depleted"}},
		"region is full":   {fail(putVM, 200, "AllocationFailed", "Allocation failed."), nil},
		"zone too narrow":  {launches(sim.NoCapacity), []string{"retryable configuration"}},
		"subnet is full":   {launches(sim.SubnetFull), nil},
		"quota":            {launches(sim.OverQuota), []string{"dependency", "quota", "unauthorized"}},
		"size unavailable": {fail(putVM, 409, "SkuNotAvailable", "Try another size."), []string{"dependency", "depleted"}},
		"bad credentials":  {func(f *fixture) { f.cloud.RotateCredentials() }, []string{"unauthenticated", "unauthorized"}},
		"unknown client":   {func(f *fixture) { f.secret.Data["clientID"] = []byte("other") }, []string{"unauthenticated", "unauthorized"}},
		"expired token":    {fail(putNIC, 401, "ExpiredAuthenticationToken", "The token expired."), []string{"unauthorized"}},
		"missing right":    {func(f *fixture) { f.cloud.DenyPermission(vmWrite, true) }, []string{"unauthorized"}},
		"throttle":         {fail(putVM, 429, "SubscriptionRequestsThrottled", "Try again later."), []string{"rate limit"}},
		"server error":     {fail(putVM, 500, "InternalExecutionError", "Try again later."), []string{"dependency"}},
		"bad field":        {fail(putVM, 400, "InvalidParameter", "The value of vmSize is wrong."), []string{"configuration"}},
		"missing subnet": {func(f *fixture) {
			fail(putNIC, 400, "InvalidResourceReference", "The subnet was not found.")(f)
			fail("Subnets.Get", 404, "NotFound", "The subnet was not found.")(f)
		}, []string{"configuration"}},
		"refused and required tag": {func(f *fixture) {
			f.world.Refuse("team", sim.Policy)
			f.world.Require("team", true)
		}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			var upstream string
			f := tampered(t, lastFailure(&upstream)) //nolint:bodyclose // It returns a function that takes a reply, and no reply.
			f.driver = router.New(nil, f.provider)
			c.prepare(f)
			err := f.create(newMachine("new", blue))
			if err == nil || upstream == "" {
				t.Fatalf("got %v, and %q from Azure", err, upstream)
			}
			f.equal("classes of upstream's "+upstream, gardenerClasses(upstream), c.classes)
			f.equal("classes of "+err.Error(), gardenerClasses(err.Error()), c.classes)
		})
	}
}

func TestGardenerClassifiesFlawsOfAClassAsItDoesUpstreams(t *testing.T) {
	t.Parallel()
	const storage = "properties.storageProfile."
	// Upstream reports each flaw as one of Kubernetes' kinds of field error.
	for _, c := range []struct {
		path, value string
		upstream    field.ErrorType
	}{
		{"properties.hardwareProfile.vmSize", `""`, field.ErrorTypeRequired},
		{"properties.zone", `null`, field.ErrorTypeForbidden},
		{"properties.securityProfile.securityType", `"Other"`, field.ErrorTypeNotSupported},
		{storage + "imageReference.urn", `"a:b"`, field.ErrorTypeInvalid},
		{storage + "osDisk.diskSizeGB", `0`, field.ErrorTypeInvalid},
		{storage + "dataDisks", `[{"lun":-1,"diskSizeGB":1,"storageAccountType":"Premium_LRS"}]`, field.ErrorTypeInvalid},
	} {
		t.Run(c.path, func(t *testing.T) {
			f := setup(t)
			f.set(c.path, c.value)
			err := f.create(newMachine("vm", nil))
			f.equal("classes of "+err.Error(), gardenerClasses(err.Error()), gardenerClasses(c.upstream.String()))
		})
	}
}
