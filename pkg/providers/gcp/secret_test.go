package gcp

import (
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/oauth2/google/externalaccount"
	"sigs.k8s.io/yaml"

	"github.com/mcm-driver/mcm-driver/pkg/providers/credentials"
)

var gardenerAllowlist = credentials.Allowlist{TokenFiles: []string{credentials.GardenerTokenFile}}

func exampleSecret(t testing.TB, example string) map[string][]byte {
	text, err := os.ReadFile("testdata/" + example + ".yaml")
	if err != nil {
		t.Fatal(err)
	}
	var first struct{ StringData map[string]string }
	if err := yaml.Unmarshal(text, &first); err != nil {
		t.Fatal(err)
	}
	data := map[string][]byte{}
	for key, value := range first.StringData {
		data[key] = []byte(value)
	}
	return data
}

func TestExampleSecretsAreAccepted(t *testing.T) {
	t.Parallel()
	for _, example := range []string{"gardener", "all-fields"} {
		if a, err := readCredential(exampleSecret(t, example), gardenerAllowlist); err != nil || a.project != "example-project" {
			t.Errorf("%s: got %+v, %v", example, a, err)
		}
	}
}

// Whatever is accepted names only Google's hosts, the allowed file and a project that is safe in a URL.
func FuzzReadAccount(f *testing.F) {
	key, federation := string(exampleSecret(f, "gardener")["serviceaccount.json"]), string(exampleSecret(f, "all-fields")["credentialsConfig"])
	for _, seed := range []string{
		key, federation, "", "null", "[]", `{"type":7}`, key + federation,
		strings.Replace(key, "oauth2.googleapis.com", "oauth2.googleapis.com.example.test", 1),
		strings.Replace(key, `"client_id"`, `"Token_URI":"https://example.test","client_id"`, 1),
		strings.Replace(key, "example-project", "../other", 1),
		strings.Replace(federation, "sts.googleapis.com", "sts.googleapis.com@example.test", 1),
		strings.Replace(federation, "iamcredentials.googleapis.com", "example.test#iamcredentials.googleapis.com", 1),
		strings.Replace(federation, `"format"`, `"FILE":"/example/other","format"`, 1),
		strings.Replace(federation, `"format"`, `"executable":{"command":"example"},"format"`, 1),
		strings.Replace(federation, `identity/token`, `identity/../token`, 1),
	} {
		f.Add(seed, "example-project")
	}
	f.Fuzz(func(t *testing.T, document, project string) {
		a, err := readCredential(map[string][]byte{"credentialsConfig": []byte(document), "projectID": []byte(project)}, gardenerAllowlist)
		if err != nil {
			return
		}
		if a.project == "" || a.project[0] == '.' || strings.ContainsAny(a.project, "/?#% ") {
			t.Errorf("accepted the project %q", a.project)
		}
		at := func(address string, hosts ...string) {
			if u, err := url.Parse(address); err != nil || u.Scheme != "https" || !slices.Contains(hosts, u.Host) {
				t.Errorf("accepted the URL %q", address)
			}
		}
		if a.key != nil {
			at(a.key.TokenURL, "oauth2.googleapis.com", "accounts.google.com", "www.googleapis.com")
			return
		}
		at(a.federation.TokenURL, "sts.googleapis.com")
		if address := a.federation.ServiceAccountImpersonationURL; address != "" {
			at(address, "iamcredentials.googleapis.com")
		}
		if diff := cmp.Diff(externalaccount.CredentialSource{File: credentials.GardenerTokenFile}, *a.federation.CredentialSource); diff != "" {
			t.Errorf("accepted another source:\n%s", diff)
		}
	})
}
