package gcp_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

const (
	keyFile   = "serviceaccount.json"
	federated = "credentialsConfig"
)

func (f *fixture) patchCredentials(key, patch string) {
	if key == federated {
		f.useWorkloadIdentity(true)
	} else {
		f.secret.Data = f.cloud.Secret()
	}
	f.secret.Data[key] = f.patched(f.secret.Data[key], patch)
}

func TestEachKindOfCredentialLogsInOnce(t *testing.T) {
	type kind struct {
		use    func(*fixture)
		logins int
	}
	under := func(key string) func(*fixture) {
		return func(f *fixture) {
			f.secret.Data[key], f.secret.Data[keyFile] = append([]byte("\n "), f.secret.Data[keyFile]...), nil
		}
	}
	each(t, map[string]kind{
		"key":                   {func(*fixture) {}, 1},
		"serviceAccountJSON":    {under("serviceAccountJSON"), 1},
		"key in another's spot": {under(federated), 1},
		"key without token_uri": {func(f *fixture) { f.patchCredentials(keyFile, `{"token_uri":null,"universe_domain":"example.test"}`) }, 1},
		"key beside projectID":  {func(f *fixture) { f.secret.Data["projectID"] = []byte("ignored") }, 1},
		"workload identity":     {func(f *fixture) { f.useWorkloadIdentity(false) }, 1},
		"impersonation":         {func(f *fixture) { f.useWorkloadIdentity(true) }, 2},
	}, func(f *fixture, c kind) {
		c.use(f)
		m := f.launch("node-a", nil)
		f.contains(m.Spec.ProviderID, f.cloud.Project())
		f.expect(m, driver.Synced)
		f.secret.Data["userData"] = nil
		f.launch("node-b", nil)
		equal(f, "logins", f.world.Counts().Of(sim.Login), c.logins)
	})
}

func TestBadCredentialsAreRefusedByField(t *testing.T) {
	type flaw struct{ key, patch, words string }
	each(t, map[string]flaw{
		"other type":       {keyFile, `{"type":"authorized_user"}`, "type must be"},
		"no project":       {keyFile, `{"project_id":""}`, "project_id"},
		"project is a URL": {keyFile, `{"project_id":"p/zones/z/instances/other?"}`, "project_id"},
		"no key":           {keyFile, `{"private_key":null}`, "private_key"},
		"broken key":       {keyFile, `{"private_key":"FAKE-NOT-A-KEY"}`, "private_key"},
		"number":           {keyFile, `{"client_email":7}`, "client_email"},
		"nested value":     {keyFile, `{"client_id":{}}`, "only strings"},
		"extra field":      {keyFile, `{"quota_project_id":"p"}`, "quota_project_id"},
		"plain HTTP":       {keyFile, `{"token_uri":"http://oauth2.googleapis.com/token"}`, "token_uri"},
		"no audience":      {federated, `{"audience":null}`, "audience"},
		"token type":       {federated, `{"subject_token_type":"urn:ietf:params:oauth:token-type:saml2"}`, "subject_token_type"},
		"no source":        {federated, `{"credential_source":null}`, "credential_source.file"},
		"no token URL":     {federated, `{"token_url":null}`, "token_url"},
		"other STS method": {federated, `{"token_url":"https://sts.googleapis.com/v1/introspect"}`, "token_url"},
		"other IAM method": {federated, `{"service_account_impersonation_url":"https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/a:signJwt"}`,
			"service_account_impersonation_url"},
	}, func(f *fixture, c flaw) {
		f.patchCredentials(c.key, c.patch)
		_, err := f.list()
		f.fails(err, codes.Internal, c.words)
		f.holdsNoSecret(err.Error())
		equal(f, "requests", len(f.wire.sent), 0)
	})
}

func (f *fixture) holdsNoSecret(text string) {
	f.Helper()
	for _, secret := range f.cloud.SecretValues() {
		if strings.Contains(text, secret) {
			f.Errorf("%q holds a secret", text)
		}
	}
}

func TestIncompleteSecret(t *testing.T) {
	f := parallel(t)
	f.useWorkloadIdentity(false)
	delete(f.secret.Data, "userData")
	_, err := f.create(machine("node-a", nil))
	f.fails(err, codes.Internal, "userData")
	f.must(os.Remove(f.tokenFile))
	f.expect(f.adopt("node-a", nil), driver.PermissionDenied, "credential_source.file cannot be read")
	delete(f.secret.Data, "projectID")
	f.fails(f.delete("node-a"), codes.Internal, "projectID")
	f.secret.Data[federated] = []byte(f.cloud.SubjectToken())
	f.fails(f.delete("node-a"), codes.Internal, "credentialsConfig: it is not a JSON object")
}

// outsider is a loopback server that stands for a host which is not Google's.
type outsider struct {
	*httptest.Server
	host string
	hits atomic.Int32
}

func newOutsider(t *testing.T, handle http.HandlerFunc) *outsider {
	o := &outsider{}
	o.Server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		o.hits.Add(1)
		handle(w, r)
	}))
	t.Cleanup(o.Close)
	o.host = o.Listener.Addr().String()
	return o
}

func (o *outsider) reachable(options *providers.Options) {
	options.Transport = o.Client().Transport
}

func (o *outsider) allowed(options *providers.Options) {
	options.Allow.TokenHosts = []string{o.host}
}

func TestForeignURLFileOrCommandIsNeverUsed(t *testing.T) {
	server, dir := newOutsider(t, http.NotFound), t.TempDir()
	f := newFixture(t, server.reachable)
	// Opening the pipe would block, so an answer shows that it was not opened.
	pipe, script, marker := filepath.Join(dir, "pipe"), filepath.Join(dir, "script"), filepath.Join(dir, "ran")
	f.must(syscall.Mkfifo(pipe, 0o600))
	f.must(os.WriteFile(script, []byte("#!/bin/sh\ntouch '"+marker+"'\n"), 0o700))
	t.Setenv("GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES", "1")
	expand := strings.NewReplacer("URL", server.URL, "HOST", server.host, "PIPE", pipe, "SCRIPT", script,
		"DETOUR", f.tokenFile+"/../../"+filepath.Base(dir)+"/pipe").Replace

	f.adopt("node-a", nil)
	for _, c := range []struct{ key, patch, field string }{
		{keyFile, `{"token_uri":"URL/token"}`, "token_uri"},
		{keyFile, `{"token_uri":"https://oauth2.googleapis.com@HOST/token"}`, "token_uri"},
		{keyFile, `{"TOKEN_URI":"URL/token"}`, "TOKEN_URI"},
		{federated, `{"token_url":"URL/v1/token"}`, "token_url"},
		{federated, `{"service_account_impersonation_url":"URL/v1/projects/-/serviceAccounts/a:generateAccessToken"}`, "service_account_impersonation_url"},
		{federated, `{"credential_source":{"url":"URL"}}`, "credential_source.url"},
		{federated, `{"credential_source":{"file":null,"url":"URL"}}`, "credential_source.url"},
		{federated, `{"credential_source":{"environment_id":"aws1","region_url":"URL"}}`, "credential_source.environment_id"},
		{federated, `{"credential_source":{"file":"PIPE"}}`, "credential_source.file"},
		{federated, `{"credential_source":{"file":"DETOUR"}}`, "credential_source.file"},
		{federated, `{"credential_source":{"file":null,"executable":{"command":"SCRIPT","output_file":"PIPE"}}}`, "credential_source.executable"},
		{federated, `{"type":"impersonated_service_account","service_account_impersonation_url":"URL"}`, "type"},
	} {
		f.patchCredentials(c.key, expand(c.patch))
		_, createErr := f.create(machine("node-b", nil))
		_, tagErr := f.provider.Account(f.class, f.secret, 0)
		for _, err := range []error{createErr, tagErr, f.delete("node-a")} {
			f.fails(err, codes.Internal, c.key, c.field)
		}
	}
	equal(f, "requests to anywhere, and to the outsider", []int{len(f.wire.sent), int(server.hits.Load())}, []int{0, 0})
	_, err := os.Stat(marker)
	equal(f, "the command did not run", os.IsNotExist(err), true)
}

func TestProcessCredentialsAreNeverUsed(t *testing.T) {
	server := newOutsider(t, http.NotFound)
	f := newFixture(t, server.reachable)
	f.must(os.WriteFile(f.tokenFile, f.secret.Data[keyFile], 0o600))
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", f.tokenFile)
	t.Setenv("GCE_METADATA_HOST", server.host)
	f.secret.Data = map[string][]byte{"projectID": []byte(f.cloud.Project())}
	_, err := f.list()
	f.fails(err, codes.Internal, "serviceAccountJSON")
	equal(f, "requests", len(f.wire.sent), 0)
}

func TestAllowedTokenHostIsCalledButCannotRedirectOrEcho(t *testing.T) {
	t.Parallel()
	beyond := newOutsider(t, http.NotFound)
	server := newOutsider(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", beyond.URL)
		w.WriteHeader(http.StatusTemporaryRedirect)
		fmt.Fprintf(w, `{"error":"moved","error_description":"got %s"}`, r.PostFormValue("subject_token"))
	})
	f := newFixture(t, server.reachable, server.allowed)
	f.patchCredentials(federated, `{"token_url":"`+server.URL+`/v1/token"}`)
	_, err := f.list()
	f.fails(err, codes.Internal, "status code 307: got <token>")
	equal(f, "requests to the allowed host and beyond", []int32{server.hits.Load(), beyond.hits.Load()}, []int32{1, 0})
}

func TestRevokedCredentials(t *testing.T) {
	each(t, map[string]func(*fixture){
		"key":               func(f *fixture) { f.secret.Data = f.cloud.Secret() },
		"workload identity": func(f *fixture) { f.useWorkloadIdentity(true) },
	}, func(f *fixture, renew func(*fixture)) {
		renew(f)
		m := f.launch("node-a", nil)
		f.cloud.RotateCredentials()
		f.holdsNoSecret(f.expect(m, driver.PermissionDenied, "invalid_grant").Message)
		f.fails(f.delete("node-a"), codes.Internal, "invalid_grant")
		// With workload identity only the token file changes.
		renew(f)
		f.expect(m, driver.Synced)
	})
}

func TestDeniedImpersonationNamesThePermission(t *testing.T) {
	f := parallel(t)
	f.useWorkloadIdentity(true)
	f.always(sim.Denied, "iamcredentials.generateAccessToken")
	f.expect(f.adopt("node-a", nil), driver.PermissionDenied, "iam.serviceAccounts.getAccessToken")
}

func TestEndpointMustBeAURL(t *testing.T) {
	t.Parallel()
	f := newFixture(t, func(o *providers.Options) { o.Endpoint = strings.TrimPrefix(o.Endpoint, "http://") })
	_, err := f.list()
	f.fails(err, codes.Internal, "--gcp-endpoint")
}
