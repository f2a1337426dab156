package router

import (
	"context"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

var _ driver.ListScoper = (*Router)(nil)

// ListScope asks the class's provider.
func (r *Router) ListScope(ctx context.Context, class *v1alpha1.MachineClass) string {
	if provider, ok := r.providers[class.Provider].(driver.ListScoper); ok {
		return provider.ListScope(ctx, class)
	}
	return ""
}
