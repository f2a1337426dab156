package aws_test

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

// gardenerWords holds the words, in any case, by which Gardener's AWS extension (v1.76) classifies the errors that a
// Machine can have. Its words for other resources' errors are left out.
var gardenerWords = map[string][]string{
	"unauthenticated": {"authfailure", "invalidaccesskeyid", "invalidsecretaccesskey"},
	"unauthorized":    {"unauthorized", "accessdenied", "invalidclienttokenid", "signaturedoesnotmatch"},
	"quota":           {"limitexceeded", "quotas", "exceeded quota", "quota has been met", "quota_exceeded"},
	"rate limit":      {"requestlimitexceeded", "throttling", "too many requests"},
	"dependency": {
		"insufficientfreeaddressesinsubnet", "pendingverification", "optinrequired", "dependencyviolation", "conflict", "internal server error",
	},
	"depleted":                {"insufficientinstancecapacity", "out of stock"},
	"configuration":           {"invalidparametervalue", "invalid value", "notfound", "invalidsubnet", "not supported in your requested availability zone"},
	"retryable dependency":    {"retryableerror"},
	"retryable configuration": {"the requested configuration is currently not supported"},
}

func gardenerClasses(text string) (classes []string) {
	text = strings.ToLower(text)
	for class, words := range gardenerWords {
		searched := text
		if class == "quota" {
			// A throttle is no quota. "Exceeded" anywhere after "quota" is one.
			searched = strings.ReplaceAll(text, "requestlimitexceeded", "")
			if _, rest, _ := strings.Cut(text, "quota"); strings.Contains(rest, "exceeded") {
				searched = words[0]
			}
		}
		if slices.ContainsFunc(words, func(word string) bool { return strings.Contains(searched, word) }) {
			classes = append(classes, class)
		}
	}
	slices.Sort(classes)
	return classes
}

// sdkText is the SDK's text for a refused launch, which upstream passes on.
func sdkText(status int, code, words string) string {
	return fmt.Sprintf("operation error EC2: RunInstances, https response error StatusCode: %d, RequestID: 1, api error %s: %s", status, code, words)
}

func (a *account) wantClass(class, upstream string) {
	a.Helper()
	_, err := a.create(ask(machine("m"), map[string]string{"fund": "42", "stage": "trail"}))
	if err == nil {
		a.Fatal("the launch succeeded")
	}
	equal(a, "class of "+upstream, strings.Join(gardenerClasses(upstream), ", "), class)
	equal(a, "class of "+err.Error(), strings.Join(gardenerClasses(err.Error()), ", "), class)
}

func TestGardenerClassifiesRefusalsAsUpstreams(t *testing.T) {
	t.Parallel()
	for _, row := range []struct {
		class       string
		status      int
		code, words string
	}{
		{"depleted", 500, "InsufficientInstanceCapacity", "We currently do not have sufficient m5.large capacity."},
		{"dependency", 400, "InsufficientFreeAddressesInSubnet", "There are not enough free addresses in the subnet."},
		{"quota", 400, "VcpuLimitExceeded", "You have requested more vCPU capacity than your current vCPU limit."},
		{"unauthenticated", 401, "AuthFailure", "AWS was not able to validate the provided access credentials"},
		{"unauthorized", 403, "UnauthorizedOperation", "You are not authorized to perform this operation. Encoded authorization failure message: x"},
		{"rate limit", 503, "RequestLimitExceeded", "Request limit exceeded."},
		{"configuration", 400, "InvalidParameterValue", "Invalid value 'm0.large' for InstanceType."},
		{"configuration", 400, "InvalidSubnetID.NotFound", "The subnet ID 's' does not exist"},
		{"configuration", 400, "Unsupported", "Your requested instance type is not supported in your requested Availability Zone."},
		{"retryable configuration", 400, "Unsupported", "The requested configuration is currently not supported."},
		{"", 400, "TagPolicyViolation", "The tag policy does not allow the specified value for the following tag key: 'stage'."},
		{"", 500, "InternalError", "An internal error has occurred"},
	} {
		a := newAccount(t)
		a.answer("RunInstances", func(url.Values) *http.Response { return refusal(row.status, row.code, row.words) })
		a.wantClass(row.class, sdkText(row.status, row.code, row.words))
	}
}

func TestGardenerClassifiesOnlyTheRefusalOfTheWholeLaunch(t *testing.T) {
	t.Parallel()
	for refusal, class := range map[sim.Refusal]string{sim.Policy: "", sim.Invalid: "configuration"} {
		a := newAccount(t)
		a.world.RefuseValue("stage", "trail", refusal)
		a.world.Require("project", true)
		resp, err := a.create(ask(machine("m"), map[string]string{"stage": "trail"}))
		a.wantCode(err, codes.Internal, "'stage'", "lastKnownState")
		equal(t, "class of "+err.Error(), strings.Join(gardenerClasses(err.Error()), ", "), class)
		equal(t, "class of the refusal with fewer tags", gardenerClasses(resp.LastKnownState), []string{"unauthorized"})
	}
}

func TestGardenerClassifiesBadFieldsAsUpstreams(t *testing.T) {
	t.Parallel()
	// Upstream reports a field in one of two of Kubernetes' standard phrases.
	const invalid, required = "Invalid value", "Required value"
	for spec, phrase := range map[string]string{
		`"ami": ""`: required,
		`"iam": {}`: invalid,
		`"blockDevices": [{"ebs": {"volumeType": "ssd", "iops": -1}}]`:                       required,
		`"blockDevices": [{"ebs": {"volumeType": "gp3", "volumeSize": 1, "throughput": 0}}]`: invalid,
		`"blockDevices": [` + rootDisk + `, {"deviceName": "/dev/nvme1"}]`:                   invalid,
		`"networkInterfaces": [{}]`:                                  required,
		`"instanceMetadataOptions": {"httpTokens": "on"}`:            invalid,
		`"instanceMetadataOptions": {"httpPutResponseHopLimit": 65}`: invalid,
		`"cpuOptions": {"coreCount": 2, "threadsPerCore": 3}`:        invalid,
		`"tags": {}`: required,
	} {
		a := newAccount(t)
		a.setSpec(spec)
		a.wantClass(map[string]string{invalid: "configuration"}[phrase], "providerSpec.field: "+phrase)
	}
}
