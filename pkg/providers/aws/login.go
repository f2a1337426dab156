package aws

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"
	"k8s.io/utils/clock"

	"github.com/mcm-driver/mcm-driver/pkg/providers/credentials"
)

const (
	tokenFileKey = "workloadIdentityTokenFile"
	// sessionName is fixed because EC2 quotes it in refusals, whose text must not change.
	sessionName   = "mcm-driver"
	loginAttempts = 3
	// loginGrace is how long logins must keep failing before the credentials are blamed. STS refuses a good token while
	// it cannot reach its issuer, and a token file is briefly stale or missing when it rotates.
	loginGrace = time.Minute
)

// sessionCodes are EC2's answers to a session that has expired or was revoked.
var sessionCodes = []string{"AuthFailure", "InvalidClientTokenId", "ExpiredToken", "RequestExpired"}

// login is a Secret's credentials: an access key, or a role and the file with the token for it.
type login struct {
	keyID, secretKey   string
	roleARN, tokenFile string
}

func readLogin(data map[string][]byte, allow credentials.Allowlist) (login, error) {
	if _, ok := data[tokenFileKey]; ok {
		l := login{roleARN: credentials.Value(data, "roleARN"), tokenFile: credentials.Value(data, tokenFileKey)}
		switch {
		case l.tokenFile == "":
			return l, fmt.Errorf("%s is empty", tokenFileKey)
		case l.roleARN == "":
			return l, fmt.Errorf("roleARN is required with %s", tokenFileKey)
		}
		return l, allow.CheckFile(tokenFileKey, l.tokenFile)
	}
	l := login{
		keyID:     credentials.Value(data, "providerAccessKeyId", "accessKeyID"),
		secretKey: credentials.Value(data, "providerSecretAccessKey", "secretAccessKey"),
	}
	switch {
	case l.keyID == "":
		return l, fmt.Errorf("providerAccessKeyId or accessKeyID is required, unless %s is set", tokenFileKey)
	case l.secretKey == "":
		return l, fmt.Errorf("providerSecretAccessKey or secretAccessKey is required, unless %s is set", tokenFileKey)
	}
	return l, nil
}

// quotaOwner identifies the AWS account whose quotas the login uses. An access key does not reveal its account, so
// a hash of the key's ID is used instead.
func (l login) quotaOwner() string {
	if role, err := arn.Parse(l.roleARN); err == nil {
		return role.AccountID
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(l.keyID)))
}

// assumedRole logs in with a web identity token. It marks its errors, which reach the caller as those of an EC2 call.
type assumedRole struct {
	provider *stscreds.WebIdentityRoleProvider
	clock    clock.PassiveClock

	mu           sync.Mutex
	failingSince time.Time
}

func (p *Provider) assumeRole(region string, l login) *assumedRole {
	// The SDK's provider adds InvalidIdentityToken to the codes that are retried.
	retryer := retry.AddWithErrorCodes(p.retryer(loginAttempts, retry.DefaultRetryables...), "IDPCommunicationError")
	tokens := sts.New(sts.Options{Region: region, BaseEndpoint: p.endpoint("STS"), HTTPClient: p.http, Retryer: retryer})
	return &assumedRole{clock: p.clock, provider: stscreds.NewWebIdentityRoleProvider(tokens, l.roleARN, tokenFile(l.tokenFile),
		func(o *stscreds.WebIdentityRoleOptions) { o.RoleSessionName = sessionName })}
}

func (r *assumedRole) Retrieve(ctx context.Context) (sdk.Credentials, error) {
	// The SDK detaches a login from its caller's deadline, and all later calls wait for it.
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	session, err := r.provider.Retrieve(ctx)
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil {
		r.failingSince = time.Time{}
		return session, nil
	}
	if r.failingSince.IsZero() {
		r.failingSince = r.clock.Now()
	}
	return session, loginError{err, r.clock.Since(r.failingSince) >= loginGrace}
}

type loginError struct {
	error
	// persistent says that no login has worked for loginGrace.
	persistent bool
}

func (e loginError) Unwrap() error { return e.error }

// renewingSession has a call repeated under a new session if EC2 refuses the present one. A login has its own retries.
func renewingSession(sessions *sdk.CredentialsCache) retry.IsErrorRetryableFunc {
	return func(err error) sdk.Ternary {
		if _, ok := errors.AsType[loginError](err); ok {
			return sdk.FalseTernary
		}
		if refusal, ok := errors.AsType[smithy.APIError](err); ok && slices.Contains(sessionCodes, refusal.ErrorCode()) {
			sessions.Invalidate()
			return sdk.TrueTernary
		}
		return sdk.UnknownTernary
	}
}

// tokenFile is read at each login, since the token rotates. The SDK's reader hides the type of its error.
type tokenFile string

func (f tokenFile) GetIdentityToken() ([]byte, error) {
	return os.ReadFile(string(f))
}
