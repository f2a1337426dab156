package gcp_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google/externalaccount"
	"golang.org/x/oauth2/jwt"
	"google.golang.org/api/googleapi"

	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/gcpsim"
)

// gardenerWords are the words by which gardener-extension-provider-gcp v1.58.2 sorts a Machine's error, in any case.
// Words that only other clouds or Kubernetes use are left out. An error can be in several classes.
var gardenerWords = map[string][]string{
	"unauthenticated": {"cannot fetch token", "invalid_client", "invalid character", "authentication failed"},
	"unauthorized":    {"error 403", "invalid_grant", "unauthorized", "not authorized", "accessdenied", "service_account_access_denied"},
	"quota":           {"quota.*exceeded", "exceeded quota", "quotas", "quota has been met", "limitexceeded", "zone_resource_pool_exhausted_with_details"},
	"rate":            {"too many requests", "throttling"},
	"dependencies": {"access not configured", "accessnotconfigured", "conflict", "inactive billing state", "is already being used",
		"internalerror", "internal server error"},
	"depleted":      {"out of stock"},
	"configuration": {"invalid value", "notfound", "violates constraint", "locate user-managed", "disk type cannot be used by .* machine type"},
}

func gardenerClasses(err error) (classes []string) {
	for class, words := range gardenerWords {
		if regexp.MustCompile("(?i)" + strings.Join(words, "|")).MatchString(err.Error()) {
			classes = append(classes, class)
		}
	}
	slices.Sort(classes)
	return classes
}

// toSimulator sends every request to the simulator, whichever of Google's hosts it names.
type toSimulator struct{ *fixture }

func (s toSimulator) RoundTrip(req *http.Request) (*http.Response, error) {
	simulator, err := url.Parse(s.cloud.Options().Endpoint)
	s.must(err)
	req = req.Clone(req.Context())
	req.URL.Scheme, req.URL.Host = simulator.Scheme, simulator.Host
	return s.wire.RoundTrip(req)
}

// upstreamError launches as the upstream provider does. It passes on the errors of Google's libraries as they are,
// and of a failed operation only the messages.
func (f *fixture) upstreamError() error {
	const scope = "https://www.googleapis.com/auth/cloud-platform"
	ctx := context.WithValue(f.Context(), oauth2.HTTPClient, &http.Client{Transport: toSimulator{f}})
	var doc object
	if err := json.Unmarshal(slices.Concat(f.secret.Data[keyFile], f.secret.Data[federated]), &doc); err != nil {
		return err
	}
	field := func(name string) string { value, _ := doc[name].(string); return value }
	source := (&jwt.Config{Email: field("client_email"), PrivateKey: []byte(field("private_key")), PrivateKeyID: field("private_key_id"),
		TokenURL: field("token_uri"), Scopes: []string{scope}}).TokenSource(ctx)
	if field("type") == "external_account" {
		var err error
		source, err = externalaccount.NewTokenSource(ctx, externalaccount.Config{
			Audience: field("audience"), SubjectTokenType: field("subject_token_type"), TokenURL: field("token_url"), Scopes: []string{scope},
			ServiceAccountImpersonationURL: field("service_account_impersonation_url"), CredentialSource: &externalaccount.CredentialSource{File: f.tokenFile},
		})
		f.must(err)
	}
	class := decode[struct {
		Zone   string
		Labels labels
	}](f, string(f.class.ProviderSpec.Raw))
	var op struct {
		Name  string
		Error struct{ Errors []struct{ Message string } }
	}
	// Upstream's SDK turns a reply into an error with CheckResponse.
	post := func(path string, request object) error {
		body, err := json.Marshal(request)
		f.must(err)
		address := f.cloud.Options().Endpoint + "/compute/v1/projects/" + f.cloud.Project() + "/zones/" + class.Zone + path
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
		f.must(err)
		resp, err := oauth2.NewClient(ctx, source).Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if err := googleapi.CheckResponse(resp); err != nil {
			return err
		}
		return json.NewDecoder(resp.Body).Decode(&op)
	}
	vm := object{"name": "node-a", "machineType": "m", "labels": class.Labels, "disks": []object{{"boot": true}}, "networkInterfaces": []object{{}}}
	if err := post("/instances", vm); err != nil {
		return err
	}
	f.must(post("/operations/"+op.Name+"/wait", nil))
	if op.Error.Errors == nil {
		f.Fatal("the upstream provider would launch")
	}
	var messages []string
	for _, item := range op.Error.Errors {
		messages = append(messages, item.Message)
	}
	return errors.New(strings.Join(messages, "; "))
}

func TestGardenerClassifiesOurErrorsAsUpstreams(t *testing.T) {
	type failure struct {
		cause   func(*fixture)
		classes []string
	}
	fault := func(fault sim.LaunchFault) func(*fixture) {
		return func(f *fixture) { f.world.FailLaunches(func(string) sim.LaunchFault { return fault }) }
	}
	twice := func(failure gcpsim.Failure) func(*fixture) {
		return func(f *fixture) {
			f.cloud.FailNext("instances.insert", failure)
			f.cloud.FailNext("instances.insert", failure)
		}
	}
	federatedWithout := func(action string) func(*fixture) {
		return func(f *fixture) {
			f.useWorkloadIdentity(true)
			f.always(sim.Denied, action)
		}
	}
	each(t, map[string]failure{
		"no capacity":           {fault(sim.NoCapacity), nil},
		"full subnet":           {fault(sim.SubnetFull), nil},
		"quota":                 {fault(sim.OverQuota), []string{"quota"}},
		"revoked key":           {func(f *fixture) { f.cloud.RotateCredentials() }, []string{"unauthenticated", "unauthorized"}},
		"key that is no JSON":   {func(f *fixture) { f.secret.Data[keyFile] = []byte("FAKE") }, []string{"unauthenticated"}},
		"refused token":         {federatedWithout("sts.token"), []string{"unauthorized"}},
		"refused impersonation": {federatedWithout("iamcredentials.generateAccessToken"), nil},
		"missing right":         {func(f *fixture) { f.cloud.DenyPermission("compute.instances.create", true) }, []string{"unauthorized"}},
		"missing right, later":  {twice(failedOperation(403, "PERMISSIONS_ERROR")), nil},
		"missing image":         {twice(gcpsim.Failure{Status: 404, Reason: "notFound", Message: "The resource 'i' was not found"}), []string{"configuration"}},
		"unknown zone":          {func(f *fixture) { f.patchSpec(`{"zone":"europe-west3-z"}`) }, []string{"configuration"}},
		"zone that is no name":  {func(f *fixture) { f.patchSpec(`{"zone":"Europe"}`) }, []string{"configuration"}},
		"refused and required labels": {func(f *fixture) {
			f.world.Refuse("team", sim.Policy)
			f.world.Require("fund", true)
		}, nil},
		"invalid and required label": {func(f *fixture) {
			f.patchSpec(`{"labels":{"fund":"1"}}`)
			f.world.Refuse("fund", sim.Invalid)
			f.world.Require("fund", true)
		}, []string{"configuration"}},
		"throttle": {func(f *fixture) { f.always(sim.Throttle, "instances.insert") }, []string{"quota", "unauthorized"}},
	}, func(f *fixture, c failure) {
		c.cause(f)
		theirs := f.upstreamError()
		equal(f, "classes of upstream's "+theirs.Error(), gardenerClasses(theirs), c.classes)
		ctx, giveUp := context.WithCancel(f.Context())
		defer giveUp()
		f.wire.received = func(body []byte) {
			// A throttle would be outlasted for 90 seconds.
			if strings.Contains(string(body), "rateLimitExceeded") {
				giveUp()
			}
		}
		_, ours := f.driver.CreateMachine(ctx, &mcm.CreateMachineRequest{Machine: machine("node-a", labels{"team": "blue"}), MachineClass: f.class, Secret: f.secret})
		if ours == nil {
			f.Fatal("the launch succeeded")
		}
		equal(f, "classes of our "+ours.Error(), gardenerClasses(ours), c.classes)
	})
}
