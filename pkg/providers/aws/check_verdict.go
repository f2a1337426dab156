package aws

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// denialCause matches how IAM's message names the kind of policy that denies a request.
var denialCause = regexp.MustCompile(`with an explicit deny in an? ([A-Za-z -]+? (?:policy|boundary))|because no ([A-Za-z -]+? (?:policy|boundary)) allows`)

// test is one request that the check has sent.
type test struct {
	// allow is what a grant would have to allow.
	allow
	pools []string
	// note says more about the request, if it was refused.
	note string
	// standIn is set if something in the request is made up, since no real resource or tag exists yet. A denial may then be
	// due to that alone.
	standIn *standIn
}

// standIn says what is made up in a test, and what would make the test real.
type standIn struct{ detail, remedy string }

var (
	noMachine = &standIn{"tested on a resource that does not exist, since no machine could be read", "Check again while the cluster has a machine"}
	noVolume  = &standIn{"tested on a volume that does not exist, since the cluster has none", "Check again when the cluster has a persistent volume"}
	noTag     = &standIn{"tested with the key " + checkName + ", since nothing asks for a tag", "Ask for a tag, and check again"}
)

// record reports the outcome of one test.
func (c *regionCheck) record(t test, err error) {
	result := driver.Permission{Name: t.action, Scope: c.region + t.scope, Pools: t.pools}
	t.region = c.region
	f, answered := errors.AsType[*failure](err)
	switch {
	case err == nil:
		if result.Access = driver.Granted; t.standIn != nil {
			result.Detail = t.standIn.detail
		}
		c.grants.noteAllowed(t.allow)
	case errors.Is(err, errDryRunIgnored):
		result.Access, result.Detail, result.Remedy = driver.NotTestable, err.Error(), "Verify it in the endpoint's own access control"
	case t.standIn != nil && answered && f.aboutRequest():
		result.Access, result.Detail, result.Remedy = driver.NotTestable, t.standIn.detail+": "+describe(err, ""), t.standIn.remedy
	case isDenial(err):
		remedy, grantable := remedyFor(err)
		result.Access, result.Detail, result.Remedy = driver.Denied, describe(err, t.note), remedy
		if grantable {
			c.grants.add(t.allow, err)
		}
	// A resource that has just gone, or a lack of capacity, says nothing about the next request.
	case answered && (!f.aboutRequest() || f.aboutID() && t.action != runInstances.Permission || slices.Contains(exhaustedCodes, f.code)),
		!answered && !driver.AsError(err).Lasts():
		result.Access, result.Detail = driver.Unanswered, driver.AsError(err).Message
	default:
		result.Access, result.Detail = driver.Denied, describe(err, t.note)
		result.Remedy = "No IAM policy mends this: change the request, or the rule or subscription that EC2 names"
	}
	c.results.AddPermission(result)
}

// describe leaves out the IDs of the sample, so that pools which are refused alike share one entry.
func describe(err error, note string) string {
	text := resourceID.ReplaceAllString(driver.AsError(err).Message, "…")
	if note != "" {
		text = strings.TrimSuffix(text, ".") + " (" + note + ")"
	}
	return text
}

// remedyFor reads which kind of policy caused a denial. One more Allow helps only if that is what was missing.
func remedyFor(denial error) (remedy string, grantable bool) {
	switch cause := denialCause.FindStringSubmatch(denial.Error()); {
	case cause == nil:
		remedy = "EC2 does not say which kind of policy denies it, so a grant may not help"
	case cause[1] != "":
		remedy = "No Allow overrides an explicit deny: change the request, or the " + cause[1]
	case cause[2] != "identity-based policy":
		remedy = "The " + cause[2] + " has to allow it; a grant to the credentials does not help"
	default:
		remedy, grantable = "Grant it or, if a policy allows it under a condition such as on tags, meet that condition", true
	}
	if encoded, ok := errors.AsType[encodedDenial](denial); ok {
		remedy += ". For the details: aws sts decode-authorization-message --encoded-message " + encoded.message
	}
	return remedy, grantable
}
