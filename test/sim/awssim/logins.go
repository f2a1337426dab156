package awssim

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

const (
	account = "000000000000"
	// OtherAccount is the account of SecretOfOtherAccount.
	OtherAccount = "111111111111"
	roleARN      = "arn:aws:iam::" + account + ":role/driver"
)

// logins holds the credentials that are valid now, and all secrets ever handed out.
type logins struct {
	static   aws.Credentials
	webToken string
	valid    map[string]aws.Credentials
	secrets  []string
	// otherKeyID is the access key of OtherAccount.
	otherKeyID string
}

func (l *logins) rotate() {
	l.valid = map[string]aws.Credentials{}
	l.static, l.webToken = l.issue(""), l.newSecret()
}

func (l *logins) issue(sessionToken string) aws.Credentials {
	c := aws.Credentials{AccessKeyID: "FAKE" + rand.Text()[:16], SecretAccessKey: l.newSecret(), SessionToken: sessionToken}
	l.valid[c.AccessKeyID] = c
	return c
}

func (l *logins) newSecret() string {
	secret := "fake-" + rand.Text()
	l.secrets = append(l.secrets, secret)
	return secret
}

var authorization = regexp.MustCompile(`Credential=([^/]+)/\d+/([^/]+)/(ec2|sts)/aws4_request, SignedHeaders=([^,]+),`)

// signed checks a request's signature by signing it again.
func (l *logins) signed(r *http.Request, body []byte) bool {
	match := authorization.FindStringSubmatch(r.Header.Get("Authorization"))
	at, err := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
	if match == nil || err != nil {
		return false
	}
	credentials, ok := l.valid[match[1]]
	again := &http.Request{
		Method: r.Method, URL: &url.URL{Scheme: "http", Host: r.Host, Path: r.URL.Path}, Header: http.Header{}, ContentLength: r.ContentLength,
	}
	for name := range strings.SplitSeq(match[4], ";") {
		if name != "host" && name != "content-length" {
			again.Header[http.CanonicalHeaderKey(name)] = r.Header.Values(name)
		}
	}
	digest := sha256.Sum256(body)
	return ok && v4.NewSigner().SignHTTP(r.Context(), credentials, again, hex.EncodeToString(digest[:]), match[3], match[2], at) == nil &&
		again.Header.Get("Authorization") == r.Header.Get("Authorization")
}

// place is where a request goes, or where an instance is.
type place struct{ account, region string }

// placeOf goes by the signature, since all regions share the simulator's address.
func (l *logins) placeOf(r *http.Request) place {
	switch match := authorization.FindStringSubmatch(r.Header.Get("Authorization")); {
	case match == nil:
		return place{}
	case match[1] == l.otherKeyID:
		return place{OtherAccount, match[2]}
	default:
		return place{account, match[2]}
	}
}

// callerIdentity needs no permission (SDK).
func (*Server) callerIdentity(r request) (any, *apiError) {
	return struct {
		Account string `xml:"GetCallerIdentityResult>Account"`
	}{r.place.account}, nil
}

func badToken() *apiError {
	return refuse("InvalidIdentityToken", "Couldn't verify the web identity token")
}

func (s *Server) assumeRole(r request) (any, *apiError) {
	if r.Get("WebIdentityToken") != s.webToken {
		return nil, badToken()
	}
	if r.Get("RoleArn") != roleARN {
		return nil, &apiError{http.StatusForbidden, "AccessDenied", "Not authorized to perform sts:AssumeRoleWithWebIdentity"}
	}
	type session struct {
		AccessKeyID                   string `xml:"AccessKeyId"`
		SecretAccessKey, SessionToken string
		Expiration                    time.Time
	}
	c := s.issue(s.newSecret())
	return struct {
		Session session `xml:"AssumeRoleWithWebIdentityResult>Credentials"`
	}{session{c.AccessKeyID, c.SecretAccessKey, c.SessionToken, time.Now().Add(time.Hour).UTC()}}, nil
}
