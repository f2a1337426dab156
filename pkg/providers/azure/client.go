package azure

import (
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

const publicCloud = "AzurePublic"

var clouds = map[string]cloud.Configuration{
	publicCloud:       cloud.AzurePublic,
	"AzureChina":      cloud.AzureChina,
	"AzureGovernment": cloud.AzureGovernment,
}

// client is a subscription as one set of credentials sees it, and what has been learnt about it.
type client struct {
	subscription, clientID string
	arm                    *arm.Client

	// marketplace caches the images that launches have looked up, and which terms are accepted.
	marketplace *cache.Expiring
	// tagsDenied says that the Tags API refused the credentials on the last write. A write to a VM then tries a PATCH
	// first.
	tagsDenied atomic.Bool
	// slowDisks says that a write to a disk has been seen to outlast the first look at its outcome. Later writes wait
	// before they look.
	slowDisks atomic.Bool
	// beingWritten holds the lower-case ID of each VM that is between a write's read and its reply.
	beingWritten sync.Map
	// listSizes holds the listSize of each list that was read lately.
	listSizes *cache.Expiring
}

func (p *Provider) client(cloudName string, data map[string][]byte) (*client, error) {
	l, err := readLogin(data, p.options.Allow)
	if err != nil {
		return nil, err
	}
	return p.clients.Get([]string{cloudName, l.subscription, l.tenant, l.client, l.secret, l.tokenFile}, func() (*client, error) {
		options := p.clientOptions(clouds[cloudName])
		credential, err := l.credential(options, p.options.Endpoint != "")
		if err != nil {
			return nil, driver.Errorf(codes.InvalidArgument, "cannot log in with the Secret's tenantID and clientID: %v", err)
		}
		c := &client{subscription: l.subscription, clientID: l.client, listSizes: cache.NewExpiring(), marketplace: cache.NewExpiring()}
		c.arm, err = arm.NewClient("mcm-driver", "v1.0.0", retryingCredential{credential, p.waits}, &arm.ClientOptions{ClientOptions: options})
		return c, err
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
