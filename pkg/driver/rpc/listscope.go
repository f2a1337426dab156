package rpc

import (
	"context"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	driverv1 "github.com/mcm-driver/mcm-driver/pkg/driver/api/mcmdriver/v1"
)

var _ driver.ListScoper = (*Client)(nil)

// ListScope is empty after any error, such as from a server that lacks the call. That only costs a list.
func (c *Client) ListScope(ctx context.Context, class *v1alpha1.MachineClass) string {
	w, _ := c.service.GetListScope(ctx, &driverv1.GetListScopeRequest{MachineClass: classToWire(class)})
	return w.GetScope()
}

func (s *service) GetListScope(ctx context.Context, w *driverv1.GetListScopeRequest) (*driverv1.GetListScopeResponse, error) {
	resp := &driverv1.GetListScopeResponse{}
	if scoper, ok := s.driver.(driver.ListScoper); ok && w.MachineClass != nil {
		resp.Scope = scoper.ListScope(ctx, classFromWire(w.MachineClass))
	}
	return resp, nil
}
