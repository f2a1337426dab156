package aws

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
)

const (
	// pageSize keeps the memory of a lookup small.
	pageSize int32 = 500
	// newInstanceAge is how long EC2's developer guide tells callers to allow for a new instance to show in full.
	newInstanceAge = 5 * time.Minute
)

// instance is what the lifecycle calls need of an EC2 instance.
type instance struct {
	id, name, nodeName string
	pending, gone      bool
	stateReason        string
	nics               []attachedNIC
	token              string
	launchTime         time.Time
}

type attachedNIC struct {
	id, slot     string
	checksSource bool
	prefixes     int32
}

func newInstance(in *types.Instance) *instance {
	name, _ := tagValue(in.Tags, nameKey)
	vm := &instance{
		id: sdk.ToString(in.InstanceId), name: name, nodeName: sdk.ToString(in.PrivateDnsName),
		pending: isPending(in), gone: isGone(in), stateReason: stateReason(in),
		token: sdk.ToString(in.ClientToken), launchTime: sdk.ToTime(in.LaunchTime),
	}
	for _, n := range in.NetworkInterfaces {
		if n.Attachment == nil {
			continue
		}
		vm.nics = append(vm.nics, attachedNIC{
			id:           sdk.ToString(n.NetworkInterfaceId),
			slot:         nicSlot(n.Attachment.NetworkCardIndex, n.Attachment.DeviceIndex),
			checksSource: checksSource(&n),
			prefixes:     int32(len(n.Ipv6Prefixes)),
		})
	}
	return vm
}

// checksSource is false for EFA interfaces, which have no such setting.
func checksSource(n *types.InstanceNetworkInterface) bool {
	kind := sdk.ToString(n.InterfaceType)
	return *orDefault(n.SourceDestCheck, true) && kind != "efa" && kind != "efa-only"
}

func (vm *instance) isNew(now time.Time) bool {
	return vm.pending || now.Sub(vm.launchTime) < newInstanceAge
}

func isPending(in *types.Instance) bool {
	return in.State != nil && in.State.Name == types.InstanceStateNamePending
}

func isGone(in *types.Instance) bool {
	return in.State != nil && (in.State.Name == types.InstanceStateNameShuttingDown || in.State.Name == types.InstanceStateNameTerminated)
}

// stateReason says why an instance has left the running state. EC2's message starts with its code.
func stateReason(in *types.Instance) string {
	if in.StateReason == nil {
		return "EC2 gives no reason"
	}
	return sdk.ToString(in.StateReason.Message)
}

func tagValue(list []types.Tag, key string) (string, bool) {
	for _, tag := range list {
		if sdk.ToString(tag.Key) == key {
			return sdk.ToString(tag.Value), true
		}
	}
	return "", false
}

var wildcards = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`)

// filter matches any of the values literally.
func filter(name string, values ...string) types.Filter {
	f := types.Filter{Name: &name}
	for _, value := range values {
		f.Values = append(f.Values, wildcards.Replace(value))
	}
	return f
}

// describe returns the instances that the request finds and keep accepts. MCM terminates what lookups
// return, so they check each result instead of trusting a filter.
func (c *client) describe(ctx context.Context, in *ec2.DescribeInstancesInput, keep func(*types.Instance) bool) ([]*instance, error) {
	var found []*instance
	seen, tokens := map[string]bool{}, map[string]bool{}
	for pages := ec2.NewDescribeInstancesPaginator(c.api, in); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx, c.retrying)
		if err != nil {
			f := failed(describeInstances.Permission, err)
			if f.code == codeNoInstance && len(in.InstanceIds) > 0 {
				return nil, nil
			}
			return nil, f.as(codes.Internal)
		}
		// To end the list here without an error would hide the instances on its later pages.
		next := sdk.ToString(page.NextToken)
		if tokens[next] {
			return nil, driver.Errorf(codes.Internal, "ec2:DescribeInstances failed: EC2 repeated a page token")
		}
		tokens[next] = true
		for _, reservation := range page.Reservations {
			for i := range reservation.Instances {
				if id := sdk.ToString(reservation.Instances[i].InstanceId); keep(&reservation.Instances[i]) && !seen[id] {
					vm := newInstance(&reservation.Instances[i])
					found, seen[id] = append(found, vm), true
					c.noteSighting(vm, sdk.ToString(reservation.OwnerId))
				}
			}
		}
	}
	return found, nil
}

// lookupKeys returns the class's role and cluster keys. The cluster keys go last because they select fewer instances,
// and some EC2-compatible APIs apply only the last tag-key filter.
func (s *spec) lookupKeys() []string {
	return append(s.keysWith(awstags.RoleKeyPart), s.keysWith(awstags.ClusterKeyPart)...)
}

func (s *spec) clusterQuery(filters ...types.Filter) *ec2.DescribeInstancesInput {
	for _, key := range s.lookupKeys() {
		filters = append(filters, filter("tag-key", key))
	}
	filters = append(filters, filter("instance-state-name", "pending", "running", "stopping", "stopped"))
	return &ec2.DescribeInstancesInput{Filters: filters, MaxResults: new(pageSize)}
}

func idQuery(id string) *ec2.DescribeInstancesInput {
	return &ec2.DescribeInstancesInput{InstanceIds: []string{id}}
}

func tokenQuery(prefix string) *ec2.DescribeInstancesInput {
	return &ec2.DescribeInstancesInput{Filters: []types.Filter{{Name: new("client-token"), Values: []string{prefix + "*"}}}}
}

// inCluster returns the live instances that have all of the class's cluster and role keys.
func (c *client) inCluster(ctx context.Context, s *spec, filters ...types.Filter) ([]*instance, error) {
	keys := s.lookupKeys()
	return c.describe(ctx, s.clusterQuery(filters...), func(in *types.Instance) bool {
		return !isGone(in) && !slices.ContainsFunc(keys, func(key string) bool { _, ok := tagValue(in.Tags, key); return !ok })
	})
}

func (c *client) byName(ctx context.Context, s *spec, name string) (found []*instance, err error) {
	err = metrics.Call("instance_get_by_tag_and_status", func() error {
		found, err = c.inCluster(ctx, s, filter(nameFilter, name))
		return err
	})
	return slices.DeleteFunc(found, func(vm *instance) bool { return vm.name != name }), err
}

// byID returns nil if EC2 does not know the instance.
func (c *client) byID(ctx context.Context, id string) (vm *instance, err error) {
	err = metrics.Call("instance_get_by_id", func() error {
		found, err := c.describe(ctx, idQuery(id), func(in *types.Instance) bool { return sdk.ToString(in.InstanceId) == id })
		if len(found) > 0 {
			vm = found[0]
		}
		return err
	})
	if vm == nil && err == nil {
		err = c.checkAccount(ctx, id)
	}
	return vm, err
}

// byToken returns an instance whose client token has this prefix, a live one if there is any, or nil.
func (c *client) byToken(ctx context.Context, prefix string) (*instance, error) {
	found, err := c.describe(ctx, tokenQuery(prefix), func(in *types.Instance) bool { return strings.HasPrefix(sdk.ToString(in.ClientToken), prefix) })
	if len(found) == 0 {
		return nil, err
	}
	return found[max(0, slices.IndexFunc(found, func(vm *instance) bool { return !vm.gone }))], nil
}

// byMachine returns at least one live instance, or an error. It searches by tags only if the Machine has no providerID.
func (c *client) byMachine(ctx context.Context, s *spec, machine *v1alpha1.Machine) (found []*instance, err error) {
	err = metrics.Call("instance_get_by_machine", func() error {
		if machine.Spec.ProviderID == "" {
			found, err = c.byName(ctx, s, machine.Name)
			found = withoutSpares(found)
		} else {
			found, err = c.byProviderID(ctx, machine.Spec.ProviderID)
		}
		if err == nil && len(found) == 0 {
			return driver.Errorf(codes.NotFound, "EC2 shows no instance for machine %s", machine.Name)
		}
		return err
	})
	return found, err
}

func (c *client) byProviderID(ctx context.Context, providerID string) ([]*instance, error) {
	id, err := instanceID(providerID)
	if err != nil {
		return nil, err
	}
	vm, err := c.byID(ctx, id)
	if vm == nil || vm.gone {
		return nil, err
	}
	return []*instance{vm}, nil
}

// withoutSpares keeps only the latest of several instances that were launched for one Machine, as their client tokens
// show. Once the Machine has that one's providerID, MCM terminates the others as orphans.
func withoutSpares(found []*instance) []*instance {
	unrelated := func(vm *instance) bool { return !sameGeneration(vm.token, found[0].token) }
	if len(found) < 2 || slices.ContainsFunc(found, unrelated) {
		return found
	}
	return []*instance{slices.MaxFunc(found, func(a, b *instance) int {
		return cmp.Or(a.launchTime.Compare(b.launchTime), cmp.Compare(a.id, b.id))
	})}
}

func ambiguous(machine string, found []*instance) error {
	ids := make([]string, len(found))
	for i, vm := range found {
		ids[i] = vm.id
	}
	slices.Sort(ids)
	return driver.Errorf(codes.OutOfRange, "machine %s has %d instances: %s", machine, len(ids), strings.Join(ids, ", "))
}
