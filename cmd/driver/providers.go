package main

import (
	"errors"

	"github.com/spf13/pflag"

	"github.com/mcm-driver/mcm-driver/internal/flagvalues"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/router"
	"github.com/mcm-driver/mcm-driver/pkg/providers"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure"
	"github.com/mcm-driver/mcm-driver/pkg/providers/calls"
	"github.com/mcm-driver/mcm-driver/pkg/providers/credentials"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// providerFlags configure the driver, wherever it is served.
type providerFlags struct {
	allow                      credentials.Allowlist
	allowNetworkTags           []string
	quotaShare                 float64
	azureEndpoint, gcpEndpoint string
}

// providers is the one list of clouds.
func (f *providerFlags) providers() []driver.Provider {
	at := func(endpoint string) providers.Options {
		return providers.Options{Allow: f.allow, QuotaShare: f.quotaShare, Endpoint: endpoint}
	}
	return []driver.Provider{
		aws.New(at("")),
		azure.New(at(f.azureEndpoint)),
		gcp.New(at(f.gcpEndpoint)),
	}
}

// allRules returns the tag rules of every cloud.
func allRules() []*tags.Rules {
	var rules []*tags.Rules
	for _, provider := range new(providerFlags).providers() {
		rules = append(rules, provider.Rules())
	}
	return rules
}

func (f *providerFlags) add(flags *pflag.FlagSet) {
	addNetworkTagsFlag(flags, &f.allowNetworkTags)
	flags.StringSliceVar(&f.allow.TokenFiles, "allow-token-files", []string{credentials.GardenerTokenFile},
		"Workload identity token files that a Secret may name; * matches within one path element")
	flags.StringSliceVar(&f.allow.TokenHosts, "allow-token-hosts", nil,
		"Hosts, besides the clouds' own, that a credential in a Secret may name")
	flags.Float64Var(&f.quotaShare, "tag-quota-share", calls.DefaultShare,
		"Share of each documented API quota that tagging may use; above 1 for an account with raised quotas")
	flags.StringVar(&f.azureEndpoint, "azure-endpoint", "", "URL that replaces Azure's API and login endpoints")
	flags.StringVar(&f.gcpEndpoint, "gcp-endpoint", "", "URL that replaces GCP's API and token endpoints")
}

func addNetworkTagsFlag(flags *pflag.FlagSet, patterns *[]string) {
	flags.StringSliceVar(patterns, "allow-network-tags", nil, "GCP network tags that a pool may ask for, as names or patterns such as team-*")
}

func (f *providerFlags) newDriver() (*router.Router, error) {
	if err := errors.Join(
		flagvalues.Named("--tag-quota-share", flagvalues.CheckQuotaShare(f.quotaShare)),
		flagvalues.Named("--allow-network-tags", flagvalues.CheckPatterns(f.allowNetworkTags...)),
		flagvalues.Named("--allow-token-files", flagvalues.CheckPatterns(f.allow.TokenFiles...)),
		flagvalues.Named("--azure-endpoint", flagvalues.CheckEndpoint(f.azureEndpoint)),
		flagvalues.Named("--gcp-endpoint", flagvalues.CheckEndpoint(f.gcpEndpoint)),
	); err != nil {
		return nil, err
	}
	return router.New(f.allowNetworkTags, f.providers()...), nil
}
