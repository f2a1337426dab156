package aws

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
)

// noID ends an ID that no resource has.
const noID = "-00000000000000000"

// resourceTypes has each kind's name in an ARN, and the start of its IDs.
var resourceTypes = map[driver.Kind]struct{ arn, id string }{
	driver.Instance: {"instance/*", "i"}, driver.Disk: {"volume/*", "vol"}, driver.Volume: {"volume/*", "vol"}, driver.NIC: {"network-interface/*", "eni"},
}

// dryRunTarget is the resources of one kind that a dry run names, and a test that lacks only its action.
type dryRunTarget struct {
	test
	ids []string
}

// newTarget picks the resources of one kind. If there are none it makes up an ID, for which EC2 may still say that the
// call is allowed.
func newTarget(kind driver.Kind, resources []driver.Resource, clusterKeys []string) (t dryRunTarget) {
	missing := noMachine
	if t.resources = []string{resourceTypes[kind].arn}; kind == driver.Volume {
		t.scope, missing = onVolumes, noVolume
	}
	clusterKeys = slices.Clone(clusterKeys)
	for _, r := range resources {
		if r.Kind == kind {
			t.ids = append(t.ids, r.Name)
			// Tags that could not be read are taken to be as at the launch.
			clusterKeys = slices.DeleteFunc(clusterKeys, func(key string) bool { _, has := r.Tags[key]; return !has && r.Tags != nil })
		}
	}
	if len(t.ids) == 0 {
		t.ids, t.standIn = []string{resourceTypes[kind].id + noID}, missing
	}
	t.clusterKey = cmp.Or(clusterKeys...)
	return t
}

func (p *checkedPool) targetOf(kind driver.Kind) dryRunTarget {
	t := newTarget(kind, p.sample, p.keysWith(awstags.ClusterKeyPart))
	t.pools = p.names
	return t
}

func (c *regionCheck) testSourceChecks(ctx context.Context) {
	for _, pool := range c.pools {
		if !pool.disablesSourceCheck() {
			continue
		}
		t := pool.targetOf(driver.NIC)
		in := sourceCheckOff(t.ids[0])
		t.action, in.DryRun = modifyNIC.Permission, new(true)
		c.record(t.test, c.dryRun(ctx, modifyNIC, func(ctx context.Context) error {
			_, err := c.client.api.ModifyNetworkInterfaceAttribute(ctx, in)
			return err
		}))
	}
}

func (c *regionCheck) testTerminations(ctx context.Context) {
	for _, pool := range c.pools {
		t := pool.targetOf(driver.Instance)
		t.action = terminateInstances.Permission
		c.record(t.test, c.dryRun(ctx, terminateInstances, func(ctx context.Context) error {
			_, err := c.client.api.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: t.ids, DryRun: new(true)})
			return err
		}))
	}
}

// testLaunches sends each pool's real request as a dry run, because IAM conditions can name any of its fields and tags.
func (c *regionCheck) testLaunches(ctx context.Context, rootDevices map[string]string) {
	for _, pool := range c.pools {
		// Without a known root device the launch would fail anyway, but its permissions can still be tested.
		in, err := pool.runInput(pool.Next, cmp.Or(rootDevices[pool.AMI], "/dev/xvda"), nil, pool.Plan.Launch(pool.Next.Name))
		if err == nil {
			in.DryRun, in.UserData = new(true), nil
			err = c.dryRun(ctx, runInstances, func(ctx context.Context) error {
				_, err := c.client.api.RunInstances(ctx, in)
				return err
			})
		}
		for _, need := range pool.launchAnswerIsAbout(err) {
			c.record(test{allow: need, pools: pool.names}, err)
			// A denial may name a permission that is not in the table, which the launch needs all the same.
			c.results.AddNeed(driver.Permission{Name: need.action, Scope: c.region + need.scope, Uses: forLifecycle.Uses})
		}
	}
}

// launchAnswerIsAbout returns the permissions that the answer to a launch counts for. A refusal counts only for the one
// that it names, or for RunInstances if it names none.
func (p *checkedPool) launchAnswerIsAbout(err error) []allow {
	tagged := []string{"instance/*", "volume/*", "network-interface/*"}
	launch := allow{action: runInstances.Permission, resources: slices.Concat(tagged, p.launchInputs())}
	all := []allow{launch, {action: createTags.Permission, scope: atLaunch, resources: tagged}, {action: passRole}}
	if err == nil || errors.Is(err, errDryRunIgnored) {
		return all
	}
	named := deniedRequest.FindStringSubmatch(err.Error())
	if named == nil {
		return all[:1]
	}
	if i := slices.IndexFunc(all, func(a allow) bool { return a.action == named[1] }); i >= 0 {
		return all[i : i+1]
	}
	return []allow{{action: named[1]}}
}

// launchInputs returns the resources that a launch uses. The subnets and security groups tie a grant to the cluster, and
// the others are by type, because they change from one class of a pool to the next.
func (p *checkedPool) launchInputs() []string {
	resources := []string{"image/*", "snapshot/*"}
	for _, nic := range p.NetworkInterfaces {
		resources = append(resources, "subnet/"+nic.SubnetID)
		for _, group := range nic.SecurityGroupIDs {
			resources = append(resources, "security-group/"+group)
		}
	}
	where, _ := p.placementOf(p.Next) // Add has refused a pool with a bad one.
	for resource, used := range map[string]bool{
		"key-pair/*": p.KeyName != "", "spot-instances-request/*": p.marketOptions() != nil, "placement-group/*": where != nil,
		"capacity-reservation/*": p.CapacityReservation != nil,
	} {
		if used {
			resources = append(resources, resource)
		}
	}
	return resources
}
