package gcp

import (
	"context"
	"fmt"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/pkg/providers/providerspec"
)

// ListScope names all that ListMachines reads of a class.
func (*Provider) ListScope(_ context.Context, class *v1alpha1.MachineClass) string {
	where, err := providerspec.Decode[placement](class.ProviderSpec.Raw)
	if err != nil {
		return ""
	}
	return fmt.Sprintf("%q %q", where.Zone, where.Tags)
}
