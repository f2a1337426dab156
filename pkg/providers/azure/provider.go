// Package azure is the provider for Azure virtual machines.
package azure

import (
	"strings"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers"
	"github.com/mcm-driver/mcm-driver/pkg/providers/apimetrics"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure/azuretags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/calls"
	"github.com/mcm-driver/mcm-driver/pkg/providers/credentials"
	"github.com/mcm-driver/mcm-driver/pkg/providers/providerspec"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const metrics apimetrics.Provider = "azure"

// Provider implements driver.Provider.
type Provider struct {
	options providers.Options
	clients credentials.Cache[*client]
	budgets *calls.Budgets
	waits   waits
}

var _ driver.Provider = (*Provider)(nil)

// New returns the Azure provider.
func New(options providers.Options) *Provider {
	return &Provider{options: options, budgets: calls.NewBudgets(metrics, options.QuotaShare), waits: defaultWaits}
}

// AssumeDiskLag replaces the time for which the Tags API is taken to lag behind a disk. It is for tests against a
// simulator, and must be called before the Provider is used.
func (p *Provider) AssumeDiskLag(lag time.Duration) *Provider {
	p.waits.diskLag = lag
	return p
}

// Rules returns Azure's tag rules.
func (*Provider) Rules() *tags.Rules {
	return azuretags.Rules
}

// UnknownFields lists the paths in a providerSpec that are ignored.
func (*Provider) UnknownFields(raw []byte) []string {
	return providerspec.UnknownFields[spec](raw)
}

// VolumeID returns the name or handle of an Azure disk.
func (*Provider) VolumeID(pv *corev1.PersistentVolumeSpec) (string, bool) {
	switch {
	case pv.AzureDisk != nil:
		return pv.AzureDisk.DiskName, true
	case pv.CSI != nil && pv.CSI.Driver == csiDriver && !blank(pv.CSI.VolumeHandle):
		return pv.CSI.VolumeHandle, true
	}
	return "", false
}

// open checks only what it takes to find a class's VMs, so that a mistake in another field never blocks a deletion.
func (p *Provider) open(class *v1alpha1.MachineClass, secret *corev1.Secret) (*spec, scope, error) {
	s, err := readSpec(class.ProviderSpec.Raw)
	if err != nil {
		return nil, scope{}, err
	}
	c, err := p.client(s.cloudName(), secret.Data)
	return s, scope{c, s.ResourceGroup}, err
}

func readSpec(raw []byte) (*spec, error) {
	s, err := providerspec.Decode[spec](raw)
	if err != nil {
		return nil, driver.Errorf(codes.InvalidArgument, "%s", driver.AsError(err).Message)
	}
	return s, s.validatePlace()
}

func blank(text string) bool {
	return strings.TrimSpace(text) == ""
}

// value reads an optional field of the SDK.
func value[T any](field *T) (v T) {
	if field != nil {
		v = *field
	}
	return v
}
