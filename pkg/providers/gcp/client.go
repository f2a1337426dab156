package gcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	compute "cloud.google.com/go/compute/apiv1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"github.com/googleapis/gax-go/v2"
	"google.golang.org/api/option"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/lru"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers"
	"github.com/mcm-driver/mcm-driver/pkg/providers/credentials"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const (
	computeEndpoint = "https://compute.googleapis.com"
	requestTimeout  = time.Minute
	// waitTimeout outlasts the two minutes for which a wait on an operation may block.
	waitTimeout = 150 * time.Second
)

// once turns off the SDK's retries, which would run for ten minutes and bypass our rate limits.
var once = gax.WithRetry(func() gax.Retryer { return nil })

// client is the access to Google that one credential gives.
type client struct {
	// ownProject is the one that the Secret names.
	ownProject string
	// email is that of the service account which the credentials act as, or empty.
	email   string
	session *session
	// http carries the requests for which the SDK has no method. endpoint is the operator's override, or empty.
	http     *http.Client
	endpoint string

	// These clients of the SDK send the waits and most writes. Each read gets its own from sendWith.
	instances  *compute.InstancesClient
	disks      *compute.DisksClient
	operations *compute.ZoneOperationsClient
	// Only persistent volumes can be regional.
	regionDisks      *compute.RegionDisksClient
	regionOperations *compute.RegionOperationsClient

	diskLabels diskLabelRight
	// metadata holds the seenMetadata of VMs by their providerIDs.
	metadata *lru.Cache
}

func (c *client) zone(name string) zone {
	return zone{client: c, project: c.ownProject, name: name}
}

// connect returns the API of a zone in the Secret's project, without calling it.
func (p *Provider) connect(zoneName string, secret *corev1.Secret) (zone, error) {
	identity := []string{credentials.Value(secret.Data, documentKeys...), credentials.Value(secret.Data, projectKey)}
	c, err := p.clients.Get(identity, func() (*client, error) { return newClient(secret.Data, p.options) })
	if err != nil {
		return zone{}, driver.Errorf(codes.Internal, "%v", err)
	}
	return c.zone(zoneName), nil
}

func newClient(secret map[string][]byte, options providers.Options) (*client, error) {
	credential, err := readCredential(secret, options.Allow)
	if err != nil {
		return nil, err
	}
	s := &session{credential: credential, base: options.Transport}
	endpoint := strings.TrimSuffix(options.Endpoint, "/")
	if endpoint != "" {
		if s.endpoint, err = url.Parse(endpoint); err != nil || s.endpoint.Host == "" {
			return nil, fmt.Errorf("--gcp-endpoint is %s and must be a URL with a scheme and a host", tags.Quote(endpoint))
		}
	}
	c := &client{ownProject: credential.project, email: credential.email(), session: s, http: newHTTPClient(s, requestTimeout), endpoint: endpoint}
	c.metadata = lru.New(rememberedVMs)
	ctx, quick, patient := context.Background(), c.sdkOptions(c.http), c.sdkOptions(newHTTPClient(s, waitTimeout))
	var errs [5]error
	c.instances, errs[0] = compute.NewInstancesRESTClient(ctx, quick...)
	c.disks, errs[1] = compute.NewDisksRESTClient(ctx, quick...)
	c.regionDisks, errs[2] = compute.NewRegionDisksRESTClient(ctx, quick...)
	c.operations, errs[3] = compute.NewZoneOperationsRESTClient(ctx, patient...)
	c.regionOperations, errs[4] = compute.NewRegionOperationsRESTClient(ctx, patient...)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, fmt.Errorf("setting up the Compute client: %w", err)
	}
	return c, nil
}

// newHTTPClient follows no redirect, which would take the token along.
func newHTTPClient(transport http.RoundTripper, timeout time.Duration) *http.Client {
	return &http.Client{Transport: transport, Timeout: timeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

func (c *client) sdkOptions(httpClient *http.Client) []option.ClientOption {
	return []option.ClientOption{
		option.WithEndpoint(cmp.Or(c.endpoint, computeEndpoint)),
		// With an HTTP client of ours the SDK looks for no credentials.
		option.WithHTTPClient(httpClient),
		// The SDK's debug log, which an environment variable turns on, holds user data.
		option.WithLogger(slog.New(slog.DiscardHandler)),
	}
}

// sendWith sends one request through a client of the SDK that is made for it. The SDK has no way to set some query
// parameters, such as fields, and attaches no context to a list, so that client's transport adds them. It shares
// the session's token and connections.
func sendWith[Client, Reply any](ctx context.Context, c *client, newClient func(context.Context, ...option.ClientOption) (Client, error),
	query url.Values, send func(Client) (*Reply, error),
) (*Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	sdk, err := newClient(ctx, c.sdkOptions(newHTTPClient(&queryTransport{ctx, query, c.session}, 0))...)
	if err != nil {
		return nil, fmt.Errorf("setting up the Compute client: %w", err)
	}
	reply, err := send(sdk)
	return reply, plain(err)
}

// queryTransport gives a request a context and further query parameters.
type queryTransport struct {
	ctx   context.Context
	query url.Values
	next  http.RoundTripper
}

func (t *queryTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(t.ctx)
	query := req.URL.Query()
	maps.Copy(query, t.query)
	// Google indents its replies by default.
	query.Set("prettyPrint", "false")
	req.URL.RawQuery = query.Encode()
	return t.next.RoundTrip(req)
}
