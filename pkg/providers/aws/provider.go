// Package aws is the provider for EC2.
package aws

import (
	"strings"
	"sync"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers"
	"github.com/mcm-driver/mcm-driver/pkg/providers/apimetrics"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/calls"
	"github.com/mcm-driver/mcm-driver/pkg/providers/credentials"
	"github.com/mcm-driver/mcm-driver/pkg/providers/providerspec"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const (
	metrics          = apimetrics.Provider("aws")
	nameKey          = "Name"
	providerIDPrefix = "aws:///"
)

// Provider implements driver.Provider for EC2.
type Provider struct {
	options providers.Options
	http    httpClient
	clients credentials.Cache[*client]
	budgets *calls.Budgets
	// pause is the first wait between two attempts of a lifecycle call.
	pause time.Duration

	clock clock.PassiveClock
	// histories holds the *history of each Machine that was created or deleted lately.
	histories   *lru.Cache
	historiesMu sync.Mutex
	// sightings holds the last sighting of each live instance, by its ID.
	sightings *lru.Cache
}

var (
	_ driver.Provider         = (*Provider)(nil)
	_ driver.AccessProvider   = (*Provider)(nil)
	_ driver.SettingsProvider = (*Provider)(nil)
	_ driver.VolumeProvider   = (*Provider)(nil)
)

// New returns a Provider.
func New(options providers.Options) *Provider {
	return &Provider{
		options:   options,
		http:      newHTTPClient(options.Transport),
		budgets:   calls.NewBudgets(metrics, options.QuotaShare),
		pause:     250 * time.Millisecond,
		clock:     clock.RealClock{},
		histories: lru.New(maxHistories),
		sightings: lru.New(maxSightings),
	}
}

// Rules returns EC2's tag rules.
func (*Provider) Rules() *tags.Rules {
	return awstags.Rules
}

// UnknownFields lists the paths in a providerSpec that are ignored.
func (*Provider) UnknownFields(raw []byte) []string {
	return providerspec.UnknownFields[spec](raw)
}

// providerID holds the region where Kubernetes' own has the zone. MCM compares it byte by byte.
func providerID(region, instanceID string) string {
	return providerIDPrefix + region + "/" + instanceID
}

func instanceID(providerID string) (string, error) {
	// Far above any real ID, and below the length at which one value would fail a shared filter.
	const longest = 100
	slash := strings.LastIndex(providerID, "/")
	id := providerID[slash+1:]
	if slash < 0 || id == "" || len(id) > longest {
		return "", driver.Errorf(codes.InvalidArgument, "spec.providerID is %s and must be aws:///<region>/<instance ID>", tags.Quote(providerID))
	}
	return id, nil
}
