package azuresim

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// login is the principal's credentials and the tokens issued for them.
type login struct {
	clientSecret, federatedToken string
	tokens                       map[string]bool
	handedOut                    []string
	scope                        string
}

func (l *login) rotate() {
	l.clientSecret, l.federatedToken = l.mint("secret"), l.mint("federated")
	l.tokens = map[string]bool{}
}

func (l *login) mint(kind string) string {
	l.handedOut = append(l.handedOut, "fake-"+kind+"-"+rand.Text())
	return l.handedOut[len(l.handedOut)-1]
}

// Secret returns valid credentials and user data.
func (s *Server) Secret() (data map[string][]byte) {
	s.locked(func() {
		data = map[string][]byte{
			"subscriptionID": []byte(Subscription),
			"tenantID":       []byte(Tenant),
			"clientID":       []byte(Client),
			"clientSecret":   []byte(s.clientSecret),
			"userData":       []byte("#!/bin/bash\necho '<<BOOTSTRAP_TOKEN>>' >/var/lib/bootstrap-token\n"),
		}
	})
	return data
}

// FederatedToken returns the content of a valid workload identity token file.
func (s *Server) FederatedToken() (token string) {
	s.locked(func() { token = s.federatedToken })
	return token
}

// SecretValues returns the secrets and tokens handed out so far.
func (s *Server) SecretValues() (values []string) {
	s.locked(func() { values = slices.Clone(s.handedOut) })
	return values
}

// RotateCredentials revokes the client secret, the federated token and all access tokens.
func (s *Server) RotateCredentials() {
	s.locked(s.rotate)
}

// LastScope returns the scope of the last login, which tells the clouds apart.
func (s *Server) LastScope() (scope string) {
	s.locked(func() { scope = s.scope })
	return scope
}

func (s *Server) openIDConfiguration(c *exchange) {
	if c.PathValue("tenant") != Tenant {
		c.refuseLogin(http.StatusBadRequest, "invalid_tenant", "AADSTS90002: Tenant not found.")
		return
	}
	base := "https://" + c.Host + "/" + Tenant
	c.reply(http.StatusOK, fields{
		"authorization_endpoint": base + "/oauth2/v2.0/authorize",
		"token_endpoint":         base + "/oauth2/v2.0/token",
		"issuer":                 base + "/v2.0",
	})
}

func (s *Server) issueToken(c *exchange) {
	form, _ := url.ParseQuery(string(c.body))
	federated := form.Get("client_assertion_type") == "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
	switch {
	case form.Get("grant_type") != "client_credentials" || !strings.Contains(form.Get("scope"), "/.default"):
		c.refuseLogin(http.StatusBadRequest, "invalid_request", "AADSTS900144: The request lacks a valid grant_type or scope.")
	case form.Get("client_id") != Client:
		c.refuseLogin(http.StatusBadRequest, "unauthorized_client", "AADSTS700016: Application was not found in the directory.")
	case federated && form.Get("client_assertion") != s.federatedToken:
		c.refuseLogin(http.StatusUnauthorized, "invalid_client", "AADSTS700211: No matching federated identity record found.")
	case !federated && form.Get("client_secret") != s.clientSecret:
		c.refuseLogin(http.StatusUnauthorized, "invalid_client", "AADSTS7000215: Invalid client secret provided.")
	default:
		token := s.mint("token")
		s.tokens[token], s.scope = true, form.Get("scope")
		c.reply(http.StatusOK, fields{"access_token": token, "expires_in": 3599, "token_type": "Bearer"})
	}
}

func (c *exchange) refuseLogin(status int, code, words string) {
	c.reply(status, fields{
		"error": code,
		"error_description": fmt.Sprintf("%s Trace ID: %s Correlation ID: %s Timestamp: %s",
			words, guid(), guid(), time.Now().UTC().Format("2006-01-02 15:04:05Z")),
	})
}

func guid() string {
	var b [16]byte
	_, _ = rand.Read(b[:])
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}
