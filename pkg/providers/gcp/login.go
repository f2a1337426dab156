package gcp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google/externalaccount"
	"golang.org/x/sync/singleflight"

	"github.com/mcm-driver/mcm-driver/pkg/providers/calls"
)

const (
	loginTimeout  = 30 * time.Second
	maxLoginReply = 1 << 16
	// loginPause comes before the second try of a login that was refused.
	loginPause = 250 * time.Millisecond
)

// session is the transport that adds a credential's access token. Unlike oauth2's own, it lets a caller give up
// on a slow login, shares one failed login among all who wait for it, and drops a token that was revoked.
type session struct {
	credential *credential
	base       http.RoundTripper
	// endpoint, if set, stands in for Google's token hosts.
	endpoint *url.URL

	token  atomic.Pointer[oauth2.Token]
	logins singleflight.Group
}

func (s *session) RoundTrip(req *http.Request) (*http.Response, error) {
	token, err := s.validToken(req.Context())
	if err == nil && !isListedOperation(req) {
		err = fmt.Errorf("%s %s is not in the provider's table of operations", req.Method, req.URL.Path)
	}
	if err != nil {
		if req.Body != nil {
			req.Body.Close()
		}
		return nil, err
	}
	req = req.Clone(req.Context())
	token.SetAuthHeader(req)
	// The SDK asks for a dated version of the API, which moves with each upgrade and may change defaults and errors.
	// Without the header Google serves plain v1, as it does for the upstream provider.
	req.Header.Del("X-Goog-Api-Version")
	resp, err := s.base.RoundTrip(req)
	if err == nil && resp.StatusCode == http.StatusUnauthorized {
		s.token.CompareAndSwap(token, nil)
	}
	return resp, err
}

func (s *session) validToken(ctx context.Context) (*oauth2.Token, error) {
	if token := s.token.Load(); token.Valid() {
		return token, nil
	}
	select {
	case result := <-s.logins.DoChan("", func() (any, error) { return s.login() }):
		return result.Val.(*oauth2.Token), result.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// login tries twice before it reports a refusal. A token service can refuse good credentials once, as when it cannot
// reach their issuer, and after a reported refusal the next attempt is minutes away.
func (s *session) login() (*oauth2.Token, error) {
	if token := s.token.Load(); token.Valid() {
		return token, nil
	}
	token, err := s.fetchToken()
	if refusal, ok := errors.AsType[*cloudError](err); ok && judge(err) == badLogin && refusal.status >= http.StatusBadRequest {
		time.Sleep(loginPause)
		return s.fetchToken()
	}
	return token, err
}

func (s *session) fetchToken() (*oauth2.Token, error) {
	attempt := &loginAttempt{session: s}
	ctx := context.WithValue(context.Background(), oauth2.HTTPClient, &http.Client{Transport: attempt, Timeout: loginTimeout})
	var source oauth2.TokenSource
	if key := s.credential.key; key != nil {
		attempt.failure = &cloudError{login: true, message: "private_key is not an RSA key in PEM form"}
		source = key.TokenSource(ctx)
	} else {
		attempt.failure = &cloudError{login: true, message: "the file in credential_source.file cannot be read"}
		var err error
		if source, err = externalaccount.NewTokenSource(ctx, *s.credential.federation); err != nil {
			return nil, err
		}
	}
	token, err := source.Token()
	if err != nil {
		return nil, attempt.failure
	}
	s.token.Store(token)
	return token, nil
}

// loginAttempt carries the requests of one login. The oauth2 packages flatten errors into text that may
// quote a reply or a key, so it records a safe error of its own at each step.
type loginAttempt struct {
	session *session
	failure error
}

func (a *loginAttempt) RoundTrip(req *http.Request) (*http.Response, error) {
	host := req.URL.Host
	if to := a.session.endpoint; to != nil && (host == stsHost || host == impersonationHost || slices.Contains(keyTokenHosts, host)) {
		req = req.Clone(req.Context())
		req.URL.Scheme, req.URL.Host, req.URL.Path, req.Host = to.Scheme, to.Host, to.Path+req.URL.Path, ""
	}
	resp, err := a.session.base.RoundTrip(req)
	switch {
	case err != nil:
		a.failure = err
	case resp.StatusCode >= http.StatusMultipleChoices:
		// Redirects end here too: following one would take the token past the allow-list.
		defer resp.Body.Close()
		a.failure = loginRefusal(resp, a.session.credential.key != nil)
	default:
		a.failure = errors.New("the reply of " + host + " holds no token")
		return resp, nil
	}
	return nil, a.failure
}

var jsonWebToken = regexp.MustCompile(`eyJ[\w.-]+`)

// loginRefusal reads OAuth's error format and that of Google's APIs, which impersonation uses.
func loginRefusal(resp *http.Response, withKey bool) *cloudError {
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxLoginReply))
	var oauth struct {
		Error       string `json:"error"`
		Description string `json:"error_description"`
	}
	var api struct {
		Error struct{ Status, Message string }
	}
	refusal := &cloudError{login: true, status: resp.StatusCode, retryAfter: calls.RetryAfter(resp.Header)}
	if json.Unmarshal(body, &oauth) == nil && oauth.Error != "" {
		refusal.reasons, refusal.message = []string{oauth.Error}, oauth.Description
	} else if json.Unmarshal(body, &api) == nil && api.Error.Status != "" {
		refusal.reasons, refusal.message = []string{api.Error.Status}, api.Error.Message
	}
	refusal.message = jsonWebToken.ReplaceAllString(refusal.message, "<token>")
	// The first words are those of the oauth2 packages, by which Gardener knows bad credentials.
	refusal.upstreamText = fmt.Sprintf("status code %d", resp.StatusCode)
	if withKey {
		refusal.upstreamText = "cannot fetch token: " + resp.Status
	}
	if len(refusal.reasons) > 0 {
		refusal.upstreamText += fmt.Sprintf(": %s (%s)", refusal.message, refusal.reasons[0])
	}
	return refusal
}
