package azure

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

const tooManyRequests = "TooManyRequests"

// is ignores case, since Azure's documents and replies differ in it.
func (f *failure) is(codes ...string) bool {
	return spelling(codes, f.code) != ""
}

// has is like is, and also looks at the error's details.
func (f *failure) has(codes ...string) bool {
	return f.is(codes...) || slices.ContainsFunc(f.causes, func(cause string) bool { return spelling(codes, cause) != "" })
}

// absent says that the resource or its group does not exist. An unknown subscription, an API version that is not
// served, a lost operation and a gateway also answer 404, and say nothing about a VM.
func (f *failure) absent() bool {
	return f.status == http.StatusNotFound && !f.login && !f.accepted && f.is("ResourceNotFound", "ResourceGroupNotFound", "NotFound", "VMNotFound")
}

// refused says that the request itself was turned down, and not because of a timeout or a rate limit.
func (f *failure) refused() bool {
	return !f.accepted && f.status/100 == 4 && f.status != http.StatusRequestTimeout && f.status != http.StatusTooManyRequests
}

// operationFailed says that Azure took the request and then reported its failure.
func (f *failure) operationFailed() bool {
	return f.accepted && f.status/100 == 2
}

var (
	noCapacityCodes = []string{
		"AllocationFailed", "ZonalAllocationFailed", "OverconstrainedAllocationRequest", "OverconstrainedZonalAllocationRequest",
		"SkuNotAvailable", "RegionDoesNotAllowProvisioning", "ResourceQuotaExceeded", "QuotaExceeded", "SubnetIsFull",
	}
	// noCapacityWords covers the codes that mean other things too.
	noCapacityWords = map[string]*regexp.Regexp{
		"OperationNotAllowed": regexp.MustCompile(`(?i)exceed.*quota|size .*(is not|may not be) available`),
		"InvalidParameter":    regexp.MustCompile(`(?i)size .*is not available`),
		"BadRequest":          regexp.MustCompile(`(?i)not\s+supported`),
	}
)

// exhausted says that another zone, size or subnet may have room, which makes the autoscaler try another pool.
func (f *failure) exhausted(kind driver.Kind) bool {
	if words := noCapacityWords[f.code]; words != nil && kind != driver.NIC && words.MatchString(f.words) {
		return true
	}
	return slices.ContainsFunc(append([]string{f.code}, f.causes...), func(code string) bool {
		// Network has one such code for each type of resource.
		return spelling(noCapacityCodes, code) != "" || strings.HasSuffix(code, "CountLimitReached")
	})
}

var (
	tagCode      = regexp.MustCompile(`(^|[a-z])Tags?([A-Z]|$)`)
	tagWords     = regexp.MustCompile(`(?i)(^|\s)tags?\s`)
	serviceTag   = regexp.MustCompile(`(?i)service tags?`)
	tagField     = regexp.MustCompile(`(?i)\btags\b`)
	tagCountText = regexp.MustCompile(`(?i)too ?many ?tags|tag ?count`)
)

func (f *failure) byPolicy() bool {
	return f.has("RequestDisallowedByPolicy")
}

// policyIgnoresTags reports whether a policy that refused the request is known to have looked at other fields only.
// Other tags cannot help then, whatever further policies say.
func (f *failure) policyIgnoresTags() bool {
	return slices.ContainsFunc(f.policyFields, func(fields string) bool { return !blank(fields) && !tagField.MatchString(fields) })
}

// mentionsTags leaves out Network's service tags, which are names for address ranges.
func (f *failure) mentionsTags() bool {
	return tagWords.MatchString(serviceTag.ReplaceAllString(f.words, ""))
}

// badTag looks at the message as well as the code, because Azure documents no list of these codes.
func (f *failure) badTag() bool {
	return f.status == http.StatusBadRequest && !f.login && (tagCode.MatchString(f.code) || f.mentionsTags())
}

// mayBeAboutATag says that a launch is worth repeating with fewer tags. A policy's refusal often does not name its
// cause, and then it counts. But if the refusal comes only after Azure has accepted the request, each try creates a VM,
// so the message must then mention a tag.
func (f *failure) mayBeAboutATag() bool {
	switch {
	case !f.byPolicy():
		return f.badTag()
	case f.policyIgnoresTags():
		return false
	}
	return !f.operationFailed() || f.mentionsTags()
}

func (f *failure) unauthorized() bool {
	return f.is("AuthorizationFailed", "LinkedAuthorizationFailed")
}

// Entra ID gives these with status 400 or 401 when it is unavailable (90033), cannot reach the issuer of a federated
// token (50166, 90061), or gets such a token that the kubelet has yet to renew (700024).
var transientLoginCodes = regexp.MustCompile(`AADSTS(90033|50166|90061|700024)\b`)

func (f *failure) loginMayPass() bool {
	return f.login && (f.is("temporarily_unavailable", "server_error") || transientLoginCodes.MatchString(f.words))
}
