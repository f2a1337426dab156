// Package router is the driver: it sends each call to the provider that MachineClass.provider names.
package router

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/metrics"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/retag"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Router implements driver.FleetDriver over a set of providers.
type Router struct {
	providers    map[string]driver.Provider
	allowNetwork []string
	reconciler   *retag.Reconciler
	// classes holds the *classFacts of recent providerSpecs, since all of a pool's machines ask for the same.
	classes *lru.Cache
	clock   clock.PassiveClock
	// poolSearches holds, for each pool that launched a VM recently, the *poolSearch that says which tags to leave out.
	poolSearches   *lru.Cache
	poolSearchesMu sync.Mutex
}

var (
	_ driver.FleetDriver  = (*Router)(nil)
	_ driver.VolumeDriver = (*Router)(nil)
	_ driver.Inspector    = (*Router)(nil)
)

// New returns a Router. allowNetworkTags is as in tags.Operator.
func New(allowNetworkTags []string, providers ...driver.Provider) *Router {
	return NewWithClock(clock.RealClock{}, allowNetworkTags, providers...)
}

// NewWithClock is New with the clock by which ledgers are trimmed and refusals grow old.
func NewWithClock(clock clock.PassiveClock, allowNetworkTags []string, providers ...driver.Provider) *Router {
	r := &Router{
		providers: map[string]driver.Provider{}, allowNetwork: allowNetworkTags, reconciler: retag.New(clock), clock: clock,
		classes: lru.New(256), poolSearches: lru.New(256),
	}
	for _, provider := range providers {
		r.providers[provider.Rules().Provider] = provider
	}
	return r
}

// InitializeMachine finishes a new VM's setup.
func (r *Router) InitializeMachine(ctx context.Context, req *mcm.InitializeMachineRequest) (*mcm.InitializeMachineResponse, error) {
	return routeMachine(r, "initialize_machine", req.Machine, req.MachineClass, req.Secret, func(p driver.Provider) (*mcm.InitializeMachineResponse, error) {
		return p.InitializeMachine(ctx, req)
	})
}

// DeleteMachine deletes a VM.
func (r *Router) DeleteMachine(ctx context.Context, req *mcm.DeleteMachineRequest) (*mcm.DeleteMachineResponse, error) {
	return routeMachine(r, "delete_machine", req.Machine, req.MachineClass, req.Secret, func(p driver.Provider) (*mcm.DeleteMachineResponse, error) {
		return p.DeleteMachine(ctx, req)
	})
}

// GetMachineStatus finds a Machine's VM.
func (r *Router) GetMachineStatus(ctx context.Context, req *mcm.GetMachineStatusRequest) (*mcm.GetMachineStatusResponse, error) {
	return routeMachine(r, "get_machine_status", req.Machine, req.MachineClass, req.Secret, func(p driver.Provider) (*mcm.GetMachineStatusResponse, error) {
		return p.GetMachineStatus(ctx, req)
	})
}

// ListMachines lists the VMs of a class's cluster.
func (r *Router) ListMachines(ctx context.Context, req *mcm.ListMachinesRequest) (*mcm.ListMachinesResponse, error) {
	return route(r, "list_machine", req.MachineClass, req.Secret, func(p driver.Provider) (*mcm.ListMachinesResponse, error) {
		return p.ListMachines(ctx, req)
	})
}

// GetVolumeIDs asks every provider, because the request names none.
func (r *Router) GetVolumeIDs(_ context.Context, req *mcm.GetVolumeIDsRequest) (*mcm.GetVolumeIDsResponse, error) {
	start, resp := time.Now(), &mcm.GetVolumeIDsResponse{}
	answered := map[string]bool{}
	for _, spec := range req.PVSpecs {
		if spec == nil {
			continue
		}
		for name, provider := range r.providers {
			if id, ok := provider.VolumeID(spec); ok {
				resp.VolumeIDs, answered[name] = append(resp.VolumeIDs, id), true
			}
		}
	}
	for name := range answered {
		countCall(name, "get_volume_ids", start, nil)
	}
	return resp, nil
}

func routeMachine[Response any](r *Router, operation string, machine *v1alpha1.Machine, class *v1alpha1.MachineClass, secret *corev1.Secret,
	call func(driver.Provider) (*Response, error)) (*Response, error) {
	// An empty name would select the wrong VMs, or a whole collection.
	if machine == nil || machine.Name == "" {
		return nil, driver.Errorf(codes.InvalidArgument, "the request names no machine")
	}
	return route(r, operation, class, secret, call)
}

func route[Response any](r *Router, operation string, class *v1alpha1.MachineClass, secret *corev1.Secret,
	call func(driver.Provider) (*Response, error)) (*Response, error) {
	provider, err := r.providerOf(class, secret)
	if err != nil {
		return nil, err
	}
	start := time.Now()
	resp, err := call(provider)
	if driver.CodeOf(err) != codes.Unimplemented {
		countCall(class.Provider, operation, start, err)
	}
	if err != nil {
		return resp, redacted(err, secret)
	}
	return resp, nil
}

func redacted(err error, secret *corev1.Secret) error {
	failure := driver.AsError(err)
	return &driver.Error{Code: failure.Code, Message: driver.Redact(failure.Message, secret.Data)}
}

func (r *Router) providerOf(class *v1alpha1.MachineClass, secret *corev1.Secret) (driver.Provider, error) {
	if class == nil || secret == nil {
		return nil, driver.Errorf(codes.InvalidArgument, "the request lacks its MachineClass or Secret")
	}
	provider, ok := r.providers[class.Provider]
	if !ok {
		return nil, driver.Errorf(codes.InvalidArgument, "MachineClass %s: provider is %s and must be one of %s",
			class.Name, tags.Quote(class.Provider), strings.Join(slices.Sorted(maps.Keys(r.providers)), ", "))
	}
	return provider, nil
}

// countCall records a call in MCM's driver metrics.
func countCall(provider, operation string, start time.Time, err error) {
	provider = strings.ToLower(provider)
	if err != nil {
		metrics.DriverFailedAPIRequests.WithLabelValues(provider, operation, strconv.Itoa(int(driver.CodeOf(err)))).Inc()
		return
	}
	metrics.DriverAPIRequestDuration.WithLabelValues(provider, operation).Observe(time.Since(start).Seconds())
}
