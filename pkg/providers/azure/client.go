package azure

import (
	"context"
	"errors"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/credentials"
)

const tokenFileKey = "workloadIdentityTokenFile"

const publicCloud = "AzurePublic"

var clouds = map[string]cloud.Configuration{
	publicCloud:       cloud.AzurePublic,
	"AzureChina":      cloud.AzureChina,
	"AzureGovernment": cloud.AzureGovernment,
}

// account is a subscription as one set of credentials sees it, and what has been learnt about it.
type account struct {
	subscription, clientID string
	arm                    *arm.Client

	// marketplace caches the images that launches have looked up, and which terms are accepted.
	marketplace *cache.Expiring
	// tagsDenied says that the Tags API refused the credentials on the last write. A write to a VM then tries a PATCH
	// first.
	tagsDenied atomic.Bool
	// lastDiskWrite is when a write to any disk last ended.
	lastDiskWrite atomic.Pointer[time.Time]
	// listSizes holds the listSize of each list that was read lately.
	listSizes *cache.Expiring
}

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

func (p *Provider) account(cloudName string, data map[string][]byte) (*account, error) {
	l, err := readLogin(data, p.options.Allow)
	if err != nil {
		return nil, err
	}
	return p.accounts.Get([]string{cloudName, l.subscription, l.tenant, l.client, l.secret, l.tokenFile}, func() (*account, error) {
		options := p.clientOptions(clouds[cloudName])
		credential, err := l.credential(options, p.options.Endpoint != "")
		if err != nil {
			return nil, driver.Errorf(codes.InvalidArgument, "cannot log in with the Secret's tenantID and clientID: %v", err)
		}
		a := &account{subscription: l.subscription, clientID: l.client, listSizes: cache.NewExpiring(), marketplace: cache.NewExpiring()}
		a.arm, err = arm.NewClient("mcm-driver", "v1.0.0", retryingCredential{credential, p.waits}, &arm.ClientOptions{ClientOptions: options})
		return a, err
	})
}

func (p *Provider) clientOptions(config cloud.Configuration) azcore.ClientOptions {
	options := azcore.ClientOptions{Cloud: config}
	if endpoint := p.options.Endpoint; endpoint != "" {
		options.Cloud = cloud.Configuration{
			ActiveDirectoryAuthorityHost: endpoint,
			Services: map[cloud.ServiceName]cloud.ServiceConfiguration{
				cloud.ResourceManager: {Endpoint: endpoint, Audience: config.Services[cloud.ResourceManager].Audience},
			},
		}
	}
	if p.options.Transport != nil {
		options.Transport = &http.Client{Transport: p.options.Transport}
	}
	return options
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
