package gcp

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/oauth2/google/externalaccount"
	"golang.org/x/oauth2/jwt"

	"github.com/mcm-driver/mcm-driver/pkg/providers/credentials"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const (
	projectKey = "projectID"

	scope             = "https://www.googleapis.com/auth/cloud-platform"
	jwtTokenType      = "urn:ietf:params:oauth:token-type:jwt"
	defaultTokenURL   = "https://oauth2.googleapis.com/token"
	stsHost           = "sts.googleapis.com"
	impersonationHost = "iamcredentials.googleapis.com"
)

var (
	documentKeys = []string{"serviceAccountJSON", "serviceaccount.json", "credentialsConfig"}
	// Older keys name the last two.
	keyTokenHosts = []string{"oauth2.googleapis.com", "accounts.google.com", "www.googleapis.com"}
	keyFields     = []string{
		"type", "project_id", "private_key_id", "private_key", "client_email", "client_id",
		"auth_uri", "token_uri", "auth_provider_x509_cert_url", "client_x509_cert_url", "universe_domain",
	}

	// projectID admits the domain-scoped form, example.com:project.
	projectID         = regexp.MustCompile(`^[a-z0-9][-a-z0-9.:]*$`)
	stsPath           = regexp.MustCompile(`^/v1/token$`)
	impersonationPath = regexp.MustCompile(`^/v1/projects/-/serviceAccounts/[^/?]+:generateAccessToken$`)
)

// credential is a checked credential document. Exactly one of key and federation is set.
//
// The document comes from a cluster's owner. Google's own loaders would read any file, call any URL and run
// any command that it names, so they never see it: the configurations are built here, field by field.
type credential struct {
	project    string
	key        *jwt.Config
	federation *externalaccount.Config
}

// email returns the address of the service account that the credentials act as. It is empty for a workload identity
// that impersonates none.
func (c *credential) email() string {
	if c.key != nil {
		return c.key.Email
	}
	_, method, _ := strings.Cut(c.federation.ServiceAccountImpersonationURL, "/serviceAccounts/")
	return strings.TrimSuffix(method, ":generateAccessToken")
}

// document holds the fields of both kinds of credential that have an effect or are refused.
type document struct {
	Type      string `json:"type"`
	ProjectID string `json:"project_id"`

	ClientEmail  string `json:"client_email"`
	PrivateKey   string `json:"private_key"`
	PrivateKeyID string `json:"private_key_id"`
	TokenURI     string `json:"token_uri"`

	Audience         string `json:"audience"`
	SubjectTokenType string `json:"subject_token_type"`
	TokenURL         string `json:"token_url"`
	ImpersonationURL string `json:"service_account_impersonation_url"`
	Source           struct {
		File          string    `json:"file"`
		URL           string    `json:"url"`
		EnvironmentID string    `json:"environment_id"`
		Executable    *struct{} `json:"executable"`
	} `json:"credential_source"`
}

// readCredential checks a Secret's credentials without any I/O. Its errors name fields and quote no credential.
func readCredential(data map[string][]byte, allow credentials.Allowlist) (*credential, error) {
	for _, key := range documentKeys {
		if text := credentials.Value(data, key); text != "" {
			c, err := parseCredential([]byte(text), credentials.Value(data, projectKey), allow)
			if err != nil {
				return nil, fmt.Errorf("the Secret's %s: %w", key, err)
			}
			return c, nil
		}
	}
	return nil, errors.New("the Secret needs serviceAccountJSON, serviceaccount.json or credentialsConfig")
}

func parseCredential(text []byte, secretProject string, allow credentials.Allowlist) (*credential, error) {
	var doc document
	err := json.Unmarshal(text, &doc)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mismatch.Field != "" {
		return nil, fmt.Errorf("%s has the wrong JSON type", mismatch.Field)
	} else if syntax, ok := errors.AsType[*json.SyntaxError](err); ok && strings.HasPrefix(syntax.Error(), "invalid character") {
		// Gardener knows bad credentials by these words. The rest of the error would quote the document.
		return nil, fmt.Errorf("it is not a JSON object: invalid character at byte %d", syntax.Offset)
	} else if err != nil {
		return nil, errors.New("it is not a JSON object")
	}
	c := &credential{project: cmp.Or(doc.ProjectID, secretProject)}
	switch doc.Type {
	case "service_account":
		if err = checkKeyFields(text); err == nil {
			c.key, err = doc.key(allow)
		}
	case "external_account":
		c.federation, err = doc.federation(allow)
	default:
		err = errors.New("type must be service_account or external_account")
	}
	if err != nil {
		return nil, err
	}
	if !projectID.MatchString(c.project) {
		return nil, errors.New("project_id, or else the Secret's projectID, must be the ID of a project")
	}
	return c, nil
}

func checkKeyFields(text []byte) error {
	var fields map[string]string
	if json.Unmarshal(text, &fields) != nil {
		return errors.New("a service account key holds only strings")
	}
	for _, field := range slices.Sorted(maps.Keys(fields)) {
		if !slices.Contains(keyFields, field) {
			return fmt.Errorf("the field %s does not belong in a service account key", tags.Quote(field))
		}
	}
	for _, field := range []string{"project_id", "client_email", "private_key"} {
		if fields[field] == "" {
			return fmt.Errorf("%s is required", field)
		}
	}
	return nil
}

func (d *document) key(allow credentials.Allowlist) (*jwt.Config, error) {
	tokenURL := cmp.Or(d.TokenURI, defaultTokenURL)
	if err := allow.CheckURL("token_uri", tokenURL, keyTokenHosts...); err != nil {
		return nil, err
	}
	return &jwt.Config{Email: d.ClientEmail, PrivateKey: []byte(d.PrivateKey), PrivateKeyID: d.PrivateKeyID, TokenURL: tokenURL, Scopes: []string{scope}}, nil
}

func (d *document) federation(allow credentials.Allowlist) (*externalaccount.Config, error) {
	switch {
	case d.Source.URL != "":
		return nil, errors.New("credential_source.url is refused: the token must come from a file")
	case d.Source.Executable != nil:
		return nil, errors.New("credential_source.executable is refused: the token must come from a file")
	case d.Source.EnvironmentID != "":
		return nil, errors.New("credential_source.environment_id is refused: the token must come from a file")
	case d.Source.File == "":
		return nil, errors.New("credential_source.file is required")
	case d.Audience == "":
		return nil, errors.New("audience is required")
	case d.SubjectTokenType != jwtTokenType:
		return nil, errors.New("subject_token_type must be " + jwtTokenType)
	}
	if err := allow.CheckFile("credential_source.file", d.Source.File); err != nil {
		return nil, err
	}
	if err := checkMethod(allow, "token_url", d.TokenURL, stsHost, stsPath); err != nil {
		return nil, err
	}
	if d.ImpersonationURL != "" {
		if err := checkMethod(allow, "service_account_impersonation_url", d.ImpersonationURL, impersonationHost, impersonationPath); err != nil {
			return nil, err
		}
	}
	return &externalaccount.Config{
		Audience:                       d.Audience,
		SubjectTokenType:               jwtTokenType,
		TokenURL:                       d.TokenURL,
		ServiceAccountImpersonationURL: d.ImpersonationURL,
		CredentialSource:               &externalaccount.CredentialSource{File: d.Source.File},
		Scopes:                         []string{scope},
	}, nil
}

// checkMethod also pins the path, because a token is sent there and the host serves other methods.
func checkMethod(allow credentials.Allowlist, field, address, host string, path *regexp.Regexp) error {
	if err := allow.CheckURL(field, address, host); err != nil {
		return err
	}
	if u, err := url.Parse(address); err != nil || u.RawQuery != "" || !path.MatchString(u.Path) {
		return fmt.Errorf("%s must have no query, and a path that matches %s", field, path)
	}
	return nil
}
