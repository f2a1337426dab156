package aws

import (
	"context"
	"fmt"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
)

// ListScope names all that ListMachines reads of a class.
func (*Provider) ListScope(_ context.Context, class *v1alpha1.MachineClass) string {
	s, err := readSpec(class.ProviderSpec.Raw, (*spec).checkLookup)
	if err != nil {
		return ""
	}
	return fmt.Sprintf("%q %q", s.Region, s.lookupKeys())
}
