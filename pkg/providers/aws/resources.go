package aws

import (
	"context"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/cloud/quota"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// tagAction is an EC2 action that tagging uses. Each has a token bucket of its own, named after it.
type tagAction struct {
	quota.Quota
	// service labels the metrics.
	service string
}

var (
	describeInstances = tagAction{quota.Quota{Name: "DescribeInstances", Burst: 100, PerSecond: 20}, "tags_get_instances"}
	describeVolumes   = tagAction{quota.Quota{Name: "DescribeVolumes", Burst: 100, PerSecond: 20}, "tags_get_volumes"}
	describeNICs      = tagAction{quota.Quota{Name: "DescribeNetworkInterfaces", Burst: 100, PerSecond: 20}, "tags_get_network_interfaces"}
	createTags        = tagAction{quota.Quota{Name: "CreateTags", Burst: 100, PerSecond: 10}, "tags_create"}
	deleteTags        = tagAction{quota.Quota{Name: "DeleteTags", Burst: 100, PerSecond: 10}, "tags_delete"}
)

// resources implements driver.Resources for one machine.
type resources struct {
	provider            *Provider
	client              *client
	machine, instanceID string
	// declared holds the slots of the class's data volumes and network interfaces.
	declared []slot
}

// slot is a place where a volume or network interface is attached.
type slot struct {
	kind driver.Kind
	at   string
}

// Resources gives access to the tags of a machine's instance, volumes and network interfaces.
func (p *Provider) Resources(machine *v1alpha1.Machine, class *v1alpha1.MachineClass, secret *corev1.Secret) (driver.Resources, error) {
	s, c, err := p.connect(class, secret, (*spec).checkRegion)
	if err != nil {
		return nil, err
	}
	r := &resources{provider: p, client: c, machine: machine.Name}
	if machine.Spec.ProviderID != "" {
		if r.instanceID, err = instanceID(machine.Spec.ProviderID); err != nil {
			return nil, err
		}
	}
	for _, d := range s.BlockDevices {
		if s.isEBS(d) && !s.isRoot(d) {
			r.declared = append(r.declared, slot{driver.Disk, d.DeviceName})
		}
	}
	for i := range s.NetworkInterfaces {
		r.declared = append(r.declared, slot{driver.NIC, s.nicSlot(i)})
	}
	return r, nil
}

// tagCall makes one rate-limited request. It returns a *driver.Deferred for a throttle, a *driver.Fault for
// bad credentials, and a *failure for any other error of the request.
func (c *client) tagCall(ctx context.Context, action tagAction, request func() error) error {
	if err := c.limiter.Wait(ctx, "", action.Quota); err != nil {
		return err
	}
	err := metrics.Call(action.service, request)
	if err == nil {
		return nil
	}
	f := c.failed(action.Name, err)
	switch {
	case f.throttled():
		return c.limiter.Throttled(f.retryAfter, action.Quota)
	case f.badLogin:
		return &driver.Fault{Reason: driver.PermissionDenied, Message: f.Error()}
	}
	return f
}

func vmNotFound(id string) error {
	return &driver.Fault{Reason: driver.VMNotFound, Message: "instance " + id + " is terminated or unknown to EC2"}
}
