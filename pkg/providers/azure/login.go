package azure

import (
	"context"
	"errors"
	"os"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"github.com/mcm-driver/mcm-driver/pkg/providers/credentials"
)

const (
	tokenFileKey = "workloadIdentityTokenFile"
	loginTries   = 3
)

// login is the credentials in a Secret.
type login struct {
	subscription, tenant, client string
	secret, tokenFile            string
}

func readLogin(data map[string][]byte, allow credentials.Allowlist) (login, error) {
	l := login{
		subscription: credentials.Value(data, "subscriptionID", "azureSubscriptionId"),
		tenant:       credentials.Value(data, "tenantID", "azureTenantId"),
		client:       credentials.Value(data, "clientID", "azureClientId"),
		secret:       credentials.Value(data, "clientSecret", "azureClientSecret"),
		tokenFile:    credentials.Value(data, tokenFileKey),
	}
	var found problems
	found.pathSegment("Secret key subscriptionID (or azureSubscriptionId)", l.subscription)
	found.pathSegment("Secret key tenantID (or azureTenantId)", l.tenant)
	found.required("Secret key clientID (or azureClientId)", l.client)
	if countSet(l.secret, l.tokenFile) != 1 {
		found.add("the Secret", "needs exactly one of clientSecret (or azureClientSecret) and %s", tokenFileKey)
	} else if l.tokenFile != "" {
		if err := allow.CheckFile("Secret key "+tokenFileKey, l.tokenFile); err != nil {
			found = append(found, err.Error())
		}
	}
	return l, found.err()
}

// credential builds a credential from the Secret alone. With a private login endpoint it turns instance discovery off,
// because that would send a request to the public cloud.
func (l login) credential(options azcore.ClientOptions, privateAuthority bool) (azcore.TokenCredential, error) {
	if l.tokenFile == "" {
		return azidentity.NewClientSecretCredential(l.tenant, l.client, l.secret,
			&azidentity.ClientSecretCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: privateAuthority})
	}
	return azidentity.NewClientAssertionCredential(l.tenant, l.client, l.readToken,
		&azidentity.ClientAssertionCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: privateAuthority})
}

var errTokenFile = azidentity.NewCredentialUnavailableError("cannot read the " + tokenFileKey)

// readToken runs at each login, so a rotated token is used at once.
func (l login) readToken(context.Context) (string, error) {
	token, err := os.ReadFile(l.tokenFile)
	if err != nil {
		// The SDK turns an error into plain text unless it wraps one of the SDK's own types.
		return "", errors.Join(errTokenFile, err)
	}
	return strings.TrimSpace(string(token)), nil
}

// retryingCredential repeats a refused login, because Entra ID can briefly refuse valid credentials with the same
// error as invalid ones. The SDK retries only after throttling and server errors.
type retryingCredential struct {
	azcore.TokenCredential
	waits waits
}

func (c retryingCredential) GetToken(ctx context.Context, options policy.TokenRequestOptions) (azcore.AccessToken, error) {
	for try := 1; ; try++ {
		token, err := c.TokenCredential.GetToken(ctx, options)
		if err == nil || try == loginTries || !asFailure(err).refused() || pause(ctx, c.waits.after(try)) != nil {
			return token, err
		}
	}
}
