package aws

import (
	"cmp"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	sdkcredentials "github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/middleware"
	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/lru"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

const maxAttempts = 6

// client is EC2 in one region under one set of credentials.
type client struct {
	// api retries only to renew a session. Lifecycle calls pass retrying or retryingThrottles.
	api                         *ec2.Client
	retrying, retryingThrottles func(*ec2.Options)
	sts                         *sts.Client
	region                      string
	// quotaOwner is the same for all clients that are known to be of one AWS account.
	quotaOwner string
	// sightings is the Provider's.
	sightings *lru.Cache
	// rootDevices holds the root device name of each image, which never changes.
	rootDevices sync.Map
}

// connect decodes and checks a class, and returns the client for it.
func (p *Provider) connect(class *v1alpha1.MachineClass, secret *corev1.Secret, check func(*spec, *findings)) (*spec, *client, error) {
	s, err := readSpec(class.ProviderSpec.Raw, check)
	if err != nil {
		return nil, nil, err
	}
	c, err := p.clientIn(s.Region, secret)
	return s, c, err
}

func (p *Provider) clientIn(region string, secret *corev1.Secret) (*client, error) {
	l, err := readLogin(secret.Data, p.options.Allow)
	if err != nil {
		return nil, driver.Errorf(codes.InvalidArgument, "Secret: %v", err)
	}
	return p.clients.Get([]string{region, l.keyID, l.secretKey, l.roleARN, l.tokenFile}, func() (*client, error) {
		return p.newClient(region, l), nil
	})
}

// newClient avoids the SDK's config loader, which would bring in the process's own credentials,
// profiles and the metadata service.
func (p *Provider) newClient(region string, l login) *client {
	var source sdk.CredentialsProvider = sdkcredentials.NewStaticCredentialsProvider(l.keyID, l.secretKey, "")
	var always []retry.IsErrorRetryable
	if l.tokenFile != "" {
		sessions := sdk.NewCredentialsCache(p.assumeRole(region, l), func(o *sdk.CredentialsCacheOptions) { o.ExpiryWindow = 5 * time.Minute })
		source, always = sessions, []retry.IsErrorRetryable{renewingSession(sessions)}
	}
	retrying := func(also ...retry.IsErrorRetryable) func(*ec2.Options) {
		retryer := p.retryer(maxAttempts, slices.Concat(always, also)...)
		return func(o *ec2.Options) { o.Retryer = retryer }
	}
	return &client{
		api: ec2.New(ec2.Options{
			Region: region, BaseEndpoint: p.endpoint("EC2"), HTTPClient: p.http, Credentials: source, Retryer: p.retryer(2, always...),
			APIOptions: []func(*middleware.Stack) error{onlyKnownOperations},
		}),
		retrying:          retrying(retry.DefaultRetryables...),
		retryingThrottles: retrying(retry.RetryableErrorCode{Codes: retry.DefaultThrottleErrorCodes}),
		sts: sts.New(sts.Options{
			Region: region, BaseEndpoint: p.endpoint("STS"), HTTPClient: p.http, Credentials: source,
			Retryer: p.retryer(maxAttempts, slices.Concat(always, retry.DefaultRetryables)...),
		}),
		region: region, quotaOwner: l.quotaOwner(), sightings: p.sightings,
	}
}

func (p *Provider) endpoint(service string) *string {
	return unlessZero(cmp.Or(p.options.Endpoint, os.Getenv("AWS_ENDPOINT_URL_"+service), os.Getenv("AWS_ENDPOINT_URL")))
}

func (p *Provider) retryer(attempts int, retryables ...retry.IsErrorRetryable) sdk.Retryer {
	return retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxAttempts, o.Retryables = attempts, retryables
		// One large scale-up would spend the SDK's retry budget, and deletions would then get no retry.
		o.RateLimiter = ratelimit.None
		o.Backoff = retry.BackoffDelayerFunc(func(attempt int, _ error) (time.Duration, error) {
			return rand.N(p.pause << (attempt + 1)), nil
		})
	})
}
